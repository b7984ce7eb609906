"""A model's scores to intents and tags: the last step of prediction. It needs only numpy.

A tag sequence's score is the sum of its words' scores for their tags, and of a transition score
from each tag to the next. Every sequence starts from tag 0, "O".

Shapes: B utterances, N words, I intents, S slot tags.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from joint_slu.config import Config
from joint_slu.slu import UNLABELED, Example, Labels

RANKING_LENGTH = 5  # intents in a prediction's ranking


class Scores(NamedTuple):
    """The result of a model's `choose`: tensors there, and arrays here."""

    ranking: Any  # (B, I) the intents, the best first
    k: Any  # (B,) how many of them apply
    intent: Any  # (B, I) each intent's score, in [0, 1]
    slot: Any  # (B, N, S) logits
    mask: Any  # (B, N) false at padding
    word_intent: Any = None  # (B, N, I) each word's vote for each intent


@dataclass(frozen=True)
class Prediction:
    intents: dict[str, float]  # each predicted intent's score, in [0, 1]
    tags: list[str]
    tag_scores: list[float]
    word_intents: dict[str, list[float]] = field(default_factory=dict)  # per intent, per word
    ranking: dict[str, float] = field(default_factory=dict)  # the best few, predicted or not

    def to_example(self, gold: Example) -> Example:
        """If `gold` has no slot labels, its tags are copied, so that no slot error is counted."""
        tags = gold.tags if UNLABELED in gold.tags else self.tags
        return Example(gold.words, tuple(tags), frozenset(self.intents))


@np.errstate(invalid="ignore")  # a diverged model is reported when it is saved
def decode_predictions(
    scores: Scores, labels: Labels, transitions: np.ndarray, config: Config
) -> list[Prediction]:
    """`transitions` is (S, S). It is used only with `config.viterbi`."""
    logits = scores.slot
    mask = scores.mask
    path = logits.argmax(-1)  # (B, N) the greedy path
    if config.crf:
        path = viterbi(logits, mask, transitions)
        logits = crf_logits(logits, mask, transitions, path)
    elif config.viterbi:  # a valid greedy path is already the best one
        is_invalid = (np.isinf(transitions[shift_right(path), path]) & mask).any(1)  # (B,)
        if is_invalid.any():
            path[is_invalid] = viterbi(logits[is_invalid], mask[is_invalid], transitions)
    p = np.take_along_axis(softmax(logits), path[..., None], -1)[..., 0]  # (B, N)

    predictions = []
    for b, n in enumerate(mask.sum(1).tolist()):
        order = scores.ranking[b].tolist()
        chosen = order[: scores.k[b]]
        intents = {labels.intents[i]: float(scores.intent[b, i]) for i in chosen}
        ranking = {labels.intents[i]: float(scores.intent[b, i]) for i in order[:RANKING_LENGTH]}
        votes = {}
        if scores.word_intent is not None:
            votes = {labels.intents[i]: scores.word_intent[b, :n, i].tolist() for i in chosen}
        tags = [labels.tags[i] for i in path[b, :n].tolist()]
        predictions.append(Prediction(intents, tags, p[b, :n].tolist(), votes, ranking))
    return predictions


def build_transition_mask(labels: Labels) -> np.ndarray:
    """(S, S): 0 where one tag may follow another, else −inf. I-x must follow B-x or I-x."""
    types = np.array([tag[2:] for tag in labels.tags])
    may_open = np.array([tag[0] != "I" or tag in labels.openers for tag in labels.tags])
    return np.where(may_open | (types[:, None] == types), np.float32(0), np.float32(-np.inf))


def viterbi(scores: np.ndarray, mask: np.ndarray, transitions: np.ndarray) -> np.ndarray:
    """(B, N): the tag sequence with the highest score, from the words' scores (B, N, S)."""
    best = [transitions[0] + scores[:, 0]]  # per word, (B, S): the best path that ends in each tag
    for t in range(1, scores.shape[1]):
        extended = np.amax(best[-1][:, :, None] + transitions, 1) + scores[:, t]
        best.append(np.where(mask[:, t, None], extended, best[-1]))  # padding changes nothing
    path = [best.pop().argmax(-1)]
    for t in range(scores.shape[1] - 1, 0, -1):  # backtrack
        previous = (best.pop() + transitions.T[path[-1]]).argmax(-1)
        path.append(np.where(mask[:, t], previous, path[-1]))
    return np.stack(path[::-1], 1)


def crf_logits(scores: Any, mask: np.ndarray, transitions: np.ndarray, path: np.ndarray) -> Any:
    """The function of this name in base_model.py, on numpy."""
    beta = [np.zeros_like(scores[:, 0])]
    weights = np.exp(transitions).T
    for t in range(scores.shape[1] - 1, 0, -1):
        log_sum = np.log((softmax(scores[:, t] + beta[-1]) @ weights).clip(min=1e-30))
        beta.append(np.where(mask[:, t, None], log_sum, 0))
    return transitions[shift_right(path)] + scores + np.stack(beta[::-1], 1)


def shift_right(path: np.ndarray) -> np.ndarray:
    """(B, N): the tag before each word."""
    return np.pad(path[:, :-1], [(0, 0), (1, 0)])


def softmax(x: np.ndarray) -> np.ndarray:
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)
