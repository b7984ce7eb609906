"""What every model shares.

`prepare` and `prepare_targets` turn words and labels into tensors. `forward` and `loss` take only
tensors, and `decode` turns a model's scores back into labels.

Shapes: B utterances, N words, I intents, S slot tags.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import RLock
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from joint_slu.config import Config
from joint_slu.decoding import Prediction, Scores, build_transition_mask, decode_predictions
from joint_slu.devices import move_batch, move_to_device
from joint_slu.encoder import Encoder
from joint_slu.slu import UNLABELED, Example, Labels, Words
from joint_slu.tokenization import batch_indices_by_length, pad_rows, validate_batch

INFERENCE_LOCK = RLock()  # neither transformers' hooks nor spaCy is thread-safe
TRANSITION_SCALE = 3  # lets the CRF's transitions learn as fast as the other weights
IGNORE_INDEX = -100  # cross_entropy gives this target a loss of 0


class Targets(NamedTuple):
    tag_ids: Tensor  # (B, N) IGNORE_INDEX at padding, and where the data has no slot labels
    intents: Tensor  # (B, I) multi-hot


class Model(nn.Module, ABC):
    threshold: Any = None  # the score that an intent must exceed, if the model uses one

    def __init__(self, config: Config, labels: Labels, encoder: Encoder) -> None:
        super().__init__()
        self.config = config
        self.labels = labels
        self.encoder = encoder
        self.tokenizer = encoder.tokenizer
        self.intent_ids = {name: i for i, name in enumerate(labels.intents)}
        self.tag_ids = {tag: i for i, tag in enumerate(labels.tags)}
        self.terms: dict[str, Tensor] = {}  # the last loss's terms, detached, for logging
        self.allowed = nn.Buffer(torch.from_numpy(build_transition_mask(labels)), persistent=False)
        if config.crf:
            self.learned = nn.Parameter(torch.zeros_like(self.allowed))

    @property
    def device(self) -> torch.device:
        return self.allowed.device

    def prepare(self, utterances: Sequence[Words]) -> Any:
        """One padded batch, on the model's device."""
        return move_batch(self.tokenizer(utterances), self.device)

    def prepare_targets(self, examples: Sequence[Example]) -> Any:
        ids = self.tag_ids | {UNLABELED: IGNORE_INDEX}
        tag_ids = pad_rows([[ids[tag] for tag in e.tags] for e in examples], IGNORE_INDEX)
        intents = self.multi_hot([e.intents for e in examples])
        return Targets(move_to_device(tag_ids, self.device), intents)

    def multi_hot(self, intent_sets: Sequence[frozenset[str]]) -> Tensor:
        """(len(intent_sets), I), with a one for each intent in each set."""
        y = np.zeros((len(intent_sets), len(self.intent_ids)), np.float32)
        for row, intents in enumerate(intent_sets):
            for name in intents:
                y[row, self.intent_ids[name]] = 1
        return move_to_device(y, self.device)

    def precompute(self, utterances: Sequence[Words]) -> None:
        """Cache the slow parts of `prepare` for these utterances, if the model has any."""

    def loss(self, inputs: Any, targets: Any) -> Tensor:
        return self.loss_of(self(inputs), targets)

    @abstractmethod
    def loss_of(self, logits: Any, targets: Any) -> Tensor:
        """The training loss, from the output of `forward` and of `prepare_targets`."""

    def compute_slot_losses(self, logits: Tensor, mask: Tensor, targets: Any) -> Tensor:
        """(B, N): each word's cross-entropy, from logits (B, N, S). It is 0 at padding."""
        validate_batch(targets, "prepare_targets(examples)")
        y = targets.tag_ids
        logits = logits.float()
        if self.config.crf:
            logits = crf_logits(logits, mask, self.get_transition_scores(), y.clamp(min=0))
        return F.cross_entropy(logits.flatten(0, 1), y.flatten(), reduction="none").view_as(y)

    def get_transition_scores(self) -> Tensor:
        """(S, S): each tag's score after each other."""
        return self.allowed + TRANSITION_SCALE * self.learned if self.config.crf else self.allowed

    def weighted(self, **terms: Tensor) -> Tensor:
        """Log the terms, and sum them, each times the setting NAME_weight if there is one."""
        self.terms = self.terms | self.detach_terms(**terms)
        first, *rest = (getattr(self.config, f"{name}_weight", 1.0) * terms[name] for name in terms)
        return sum(rest, first)

    def detach_terms(self, **terms: Tensor) -> dict[str, Tensor]:
        return {name: torch.as_tensor(term).detach() for name, term in terms.items()}

    def get_learning_rate(self, weight_name: str) -> float:
        return self.config.encoder_lr if weight_name.startswith("encoder.") else self.config.lr

    @abstractmethod
    def choose(self, inputs: Any) -> Scores:
        """Rank the intents, and count how many apply."""

    def decode(self, inputs: Any) -> list[Prediction]:
        """The result of `choose`, with names in place of indices."""
        arrays = [None if x is None else x.numpy(force=True) for x in self.choose(inputs)]
        transitions = self.get_transition_scores().numpy(force=True)
        return decode_predictions(Scores(*arrays), self.labels, transitions, self.config)

    def answer(self, utterances: Sequence[Words]) -> list[Prediction]:
        """Decode in batches of similar length, and return the predictions in the given order."""
        predictions: dict[int, Prediction] = {}
        self.eval()
        batch_size = 32 if self.device.type == "cpu" else 128  # a GPU would idle on small batches
        with enter_inference_mode():
            lengths = [self.tokenizer.count_tokens(words) for words in utterances]
            for indices in batch_indices_by_length(lengths, batch_size):
                inputs = self.prepare([utterances[index] for index in indices])
                predictions.update(zip(indices, self.decode(inputs), strict=True))
        return [predictions[index] for index in range(len(utterances))]


@contextmanager
def enter_inference_mode() -> Iterator[None]:
    """Run a model from one thread at a time, with no gradients, and at full precision.

    cuDNN is disabled, because on a recent GPU it rounds a convolution's inputs to TF32.
    """
    with INFERENCE_LOCK, torch.inference_mode():
        was_enabled = torch.backends.cudnn.enabled
        torch.backends.cudnn.enabled = False
        try:
            yield
        finally:
            torch.backends.cudnn.enabled = was_enabled


def crf_logits(scores: Tensor, mask: Tensor, transitions: Tensor, path: Tensor) -> Tensor:
    """(B, N, S): the logits of each word's tag, given the previous tag in `path` (B, N).

    A conditional random field (Lafferty et al., 2001) is a softmax over whole sequences of tags.
    By the chain rule, its loss is the sum of the words' cross-entropies on these logits.
    """
    beta = [torch.zeros_like(scores[:, 0])]  # (B, S) log Σ exp(score) over all continuations
    with torch.autocast(scores.device.type, enabled=False):
        weights = transitions.exp().T
        for t in range(scores.shape[1] - 1, 0, -1):
            suffix = scores[:, t] + beta[-1]  # a softmax shifts it, which changes no probability
            log_sum = (suffix.softmax(-1) @ weights).clip(min=1e-30).log()
            beta.append(torch.where(mask[:, t, None], log_sum, 0))
    previous = F.pad(path[:, :-1], (1, 0))  # every sequence starts from tag 0, "O"
    # This is transitions[previous], whose gradient would be summed in no fixed order.
    return F.embedding(previous, transitions) + scores + torch.stack(beta[::-1], 1)
