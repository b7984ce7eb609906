"""Spotter: our own model, for requests as people type them and data of ten examples an intent.

Ten examples are too few to train a randomly initialized head. But a sentence encoder already embeds
"lost card" well. So each label is a vector v in the encoder's embedding space, initialized from the
label's name, and the model spots the word whose hidden state is most similar to it.

    label's name, examples ─ encoder ─ v ─┐       ┌─ log odds ─ × similarity ─ intents
                                          cos(h, v)
    utterance ─────────────── encoder ─ h ─┘       └─ each word ─ CRF ───────── slots

If no intent passes the threshold, the prediction is "none". This file is the classifier. Its data
augmentation and its post-processing rules are in joint_slu/spotter_pipeline/.

Shapes: B utterances, N words, P subwords, H the hidden size, I intents, S slot tags.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from joint_slu.base_model import Model, enter_inference_mode
from joint_slu.config import Config
from joint_slu.decoding import Prediction, Scores
from joint_slu.devices import move_to_device
from joint_slu.encoder import Encoder
from joint_slu.slu import UNLABELED, Example, Labels, Words, few_shots
from joint_slu.spotter_pipeline.config import register_spotter
from joint_slu.spotter_pipeline.requested_slot import get_logit_bonus
from joint_slu.spotter_pipeline.sentence_encoder import SentenceEncoder
from joint_slu.tokenization import TokenBatch

SIMILARITY_SCALE = 15.0  # the weight of `nearness` in an intent's logit
DEFAULT_SIMILARITY = 0.7  # the similarity that leaves a logit unchanged, for a one-example intent
MAX_SIMILARITY = 0.8  # its upper bound for an intent with more examples
ANCHOR_WEIGHT = 10.0  # the weight of the loss 1 − cos(current, pretrained) on out-of-domain text
MAX_UNRELATED = 0.5  # the upper bound on the median similarity of out-of-domain texts
MEMORY_SIZE = 40  # stored embeddings per intent
# By parameter name. `intent.v` is initialized close to its optimum, and these are not.
LR_MULTIPLIERS = {"intent.bias": 5, "slot.v": 2, "slot.bias": 3}
LR_MULTIPLIERS |= {"learned": 3, "inner": 10, "hint": 10}  # CRF transitions and slot logit offsets

register_spotter()


class SlotOnlyExample(Example):
    """A synthetic example with no intent labels, such as a bare slot value."""


@dataclass(frozen=True)
class AnchorExample(SlotOnlyExample):
    """An out-of-domain example. It may be in this bot's domain after all, so it has no intent."""

    embedding: Tensor  # (H,) from the pretrained encoder


class SpotterStates(NamedTuple):
    words: Tensor  # (B, N, H)
    sentence: Tensor  # (B, H) the sentence embedding
    mask: Tensor  # (B, N) false at padding
    shares_subword: Tensor  # (B, N) true if a word starts in the previous word's subword


class SpotterTargets(NamedTuple):
    tag_ids: Tensor  # (B, N)
    intents: Tensor  # (B, I) multi-hot
    has_intents: Tensor  # (B,) false if the example has no intent labels
    anchors: Tensor  # (B, H) an out-of-domain example's pretrained embedding, or else zeros


class SpotterOutput(NamedTuple):
    intent: Tensor  # (B, I)
    word_intent: Tensor  # (B, N, I)
    slot: Tensor  # (B, N, S)
    mask: Tensor  # (B, N) false at padding
    sentence: Tensor  # (B, H) the sentence embedding


class CosineClassifier(nn.Module):
    """A linear layer on L2-normalized vectors: scale × cos(h, v) + bias, for each label's v."""

    def __init__(self, H: int, label_count: int, scale: float, bias: float) -> None:
        super().__init__()
        self.scale = nn.Buffer(torch.tensor(scale))  # a cosine's range is too small for a logit
        self.v = nn.Parameter(normalize_l2(torch.randn(label_count, H)))
        self.bias = nn.Parameter(torch.full((label_count,), bias))

    def forward(self, h: Tensor) -> Tensor:  # (..., H) -> (..., label_count)
        with torch.autocast(h.device.type, enabled=False):  # bf16 is too imprecise for a cosine
            return self.scale * normalize_l2(h) @ normalize_l2(self.v).T + self.bias


class Spotter(Model):
    encoder: SentenceEncoder
    asked: str | None = None  # a parameter would break users' overrides of `choose` and `decode`

    def __init__(self, config: Config, labels: Labels, encoder: Encoder) -> None:
        super().__init__(config, labels, SentenceEncoder(encoder.bert, encoder.tokenizer, config))
        H = encoder.hidden_size
        I, S = len(labels.intents), len(labels.tags)
        self.threshold = config.threshold
        self.dropout = nn.Dropout(config.dropout)
        self.intent = CosineClassifier(H, I, scale=20.0, bias=-8.0)  # positive if cos > 0.4
        self.slot = CosineClassifier(H, S, scale=10.0, bias=0.0)
        self.hint = nn.Parameter(torch.zeros(I, S))  # what each intent adds to each tag's logit
        # Words in one subword, such as 北 and 京, share its state. Bias the later ones towards I-.
        inner_bias = [{"B": -3.0, "I": 3.0, "O": 0.0}[tag[0]] for tag in labels.tags]
        self.inner = nn.Parameter(torch.tensor(inner_bias))
        self.rivals = nn.Buffer(torch.zeros(I, I))  # 1 where two intents are mutually exclusive
        self.shared = nn.Buffer(torch.zeros(I))  # each intent's share of multi-intent examples
        self.memory = nn.Buffer(torch.zeros(I, MEMORY_SIZE, H))  # each intent's example embeddings
        self.floor = nn.Buffer(torch.zeros(()))  # the cosine that is rescaled to a similarity of 0
        self.near_enough = nn.Buffer(torch.full((I,), DEFAULT_SIMILARITY))  # similarity thresholds

    def get_learning_rate(self, weight_name: str) -> float:
        return super().get_learning_rate(weight_name) * LR_MULTIPLIERS.get(weight_name, 1)

    @torch.no_grad()
    def begin(self, train: Sequence[Example], descriptions: dict[str, str] | None = None) -> None:
        """Initialize each intent from its name and examples, and each tag from its type's name."""
        intents = self.labels.intents
        tags = self.labels.tags
        sample = few_shots(train, min(30, 1 + 3000 // len(intents)), seed=0)
        e = self.encoder.embed([x.words for x in sample])  # (len(sample), H)
        y = self.multi_hot([x.intents for x in sample])  # (len(sample), I)
        # The centered mean of each intent's examples makes up for a name like intent_7.
        centroids = normalize_l2(y.T @ (e - e.mean(0)))  # (I, H)
        self.intent.v[:] = normalize_l2(self.embed_labels(intents, descriptions or {}) + centroids)
        self.slot.v[1:] = self.embed_labels([tag[2:] for tag in tags[1:]], descriptions or {})
        self.slot.bias[0] = 3.0  # most words are O

        counts = Counter(name for x in train for name in x.intents)
        multi_counts = Counter(name for x in train if len(x.intents) > 1 for name in x.intents)
        self.shared[:] = y.new_tensor([multi_counts[name] / counts[name] for name in intents])
        can_cooccur = (self.shared[:, None] > 0) & (self.shared > 0)
        self.rivals[:] = (~can_cooccur).float().fill_diagonal_(0)
        # An intent that occurs alone starts with a penalty on the slots that its examples lack.
        tagged = [x for x in train if UNLABELED not in x.tags]
        seen = {(name, tag) for x in tagged for name in x.intents for tag in x.tags}
        untagged = set(intents) - {name for name, _ in seen}  # their examples have no slot labels
        seen |= {(name, tag) for name in untagged for tag in tags}
        unseen = [[tag[0] == "B" and (name, tag) not in seen for tag in tags] for name in intents]
        self.hint[:] = -5 * y.new_tensor(unseen) * (1 - self.shared[:, None])

    def embed_labels(self, names: Sequence[str], descriptions: dict[str, str]) -> Tensor:
        """(len(names), H): embed each label's name, plus its description if it has one."""
        name_words = [split_label_name(name) for name in names]
        description_words = [split_label_name(descriptions.get(name, name)) for name in names]
        return normalize_l2(self.encoder.embed(name_words) + self.encoder.embed(description_words))

    def forward(self, inputs: TokenBatch) -> SpotterOutput:
        """For "play jazz", the logits are intent (1, I) and slot (1, 2, S)."""
        return self.heads(self.encode(inputs))

    def encode(self, inputs: TokenBatch) -> SpotterStates:
        tokens = self.encoder.compute_hidden_states(inputs)[-1].float()  # (B, P, H)
        sentence = normalize_l2((tokens * inputs.attention_mask[..., None]).sum(1))
        starts = inputs.word_starts
        shares_subword = starts == F.pad(starts, (1, 0))[:, :-1]
        words = tokens.gather(1, starts[..., None].expand(-1, -1, tokens.shape[-1]))  # (B, N, H)
        return SpotterStates(words, sentence, starts > 0, shares_subword)

    def heads(self, states: SpotterStates) -> SpotterOutput:
        h, sentence, mask, shares_subword = states
        h = self.dropout(h)

        # Average the sentence's logit and the best word's. In a multi-intent utterance, an intent
        # may depend on a single word, so `shared` increases the word's weight.
        l_word = self.intent(h).masked_fill(~mask[..., None], -torch.inf)  # (B, N, I)
        l_intent = torch.lerp(self.intent(sentence), l_word.amax(1), (1 + self.shared) / 2)

        # As in TFMN's eq. 4, slots depend on the intent: "48213" after "where is" is no amount.
        p = self.odds(l_intent).detach().sigmoid()  # (B, I)
        hint = p / p.sum(1, keepdim=True).clamp(min=1) @ self.hint  # (B, S)
        l_slot = self.slot(h) + hint[:, None] + shares_subword[..., None] * self.inner
        return SpotterOutput(l_intent, l_word, l_slot, mask, sentence)

    def odds(self, l_intent: Tensor) -> Tensor:
        """(B, I): each intent's log odds against its `rivals` and "none", whose logit is 0.

        Their sigmoid is a softmax if all intents are rivals, and independent if none are.
        """
        with torch.autocast(self.device.type, enabled=False):
            return l_intent - (1 + l_intent.exp() @ self.rivals).log()

    def prepare_targets(self, examples: Sequence[Example]) -> SpotterTargets:
        tag_ids, intents = super().prepare_targets(examples)
        has_intents = [not isinstance(e, SlotOnlyExample) for e in examples]
        zeros = intents.new_zeros(self.encoder.hidden_size)
        rows = [e.embedding if isinstance(e, AnchorExample) else zeros for e in examples]
        anchors = torch.stack(rows)
        return SpotterTargets(tag_ids, intents, move_to_device(has_intents, self.device), anchors)

    def loss_of(self, logits: SpotterOutput, targets: SpotterTargets) -> Tensor:
        l_intent, _, l_slot, mask, sentence = logits
        slot = self.compute_slot_losses(l_slot, mask, targets).sum()
        weights = targets.has_intents[:, None].float()
        odds = self.odds(l_intent)
        intent = F.binary_cross_entropy_with_logits(odds, targets.intents, weights, reduction="sum")

        # Fine-tuning would pull every text towards the intents, so regularize out-of-domain text
        # towards its pretrained embedding: "rain" stays close to the weather, and "pandas" far.
        is_anchor = targets.anchors.any(1)  # (B,)
        hold = ANCHOR_WEIGHT * ((1 - (sentence * targets.anchors).sum(1)) * is_anchor).sum()
        B = len(mask)
        return self.weighted(intent=intent / B, slot=slot / B, hold=hold / B)

    @torch.no_grad()
    def remember(self, train: Sequence[Example], unrelated: Sequence[Words] = ()) -> None:
        """Store the current embeddings of each intent's examples in `memory`."""
        sample = few_shots([x for x in train if x.intents], MEMORY_SIZE, seed=0)
        e = self.encoder.embed([x.words for x in sample])  # (len(sample), H)
        for i, column in enumerate(self.multi_hot([x.intents for x in sample]).T):
            vectors = e[column > 0][:MEMORY_SIZE]
            self.memory[i, : len(vectors)] = vectors
        if unrelated:  # some encoders give even unrelated texts a cosine of 0.7
            typical = self.compute_max_cosine(self.encoder.embed(unrelated)).amax(1).median()
            self.floor.copy_(((typical - MAX_UNRELATED) / (1 - MAX_UNRELATED)).clamp(0, 0.99))

    @torch.no_grad()
    def calibrate_similarity(self, train: Sequence[Example], unrelated: Sequence[Words]) -> None:
        """Before training, set `near_enough` per intent: names vary widely, greetings little."""
        self.remember(list(dict.fromkeys(train)), unrelated)  # a duplicate is not a neighbor
        for i, embeddings in enumerate(self.memory):
            vectors = embeddings[embeddings.any(1)]  # without the rows that were never filled
            if len(vectors) > 1:
                neighbor_cosines = (vectors @ vectors.T).fill_diagonal_(-1).amax(1)
                typical = self.rescale_cosine(neighbor_cosines.mean())
                self.near_enough[i] = typical.clamp(max=MAX_SIMILARITY)

    def compute_max_cosine(self, sentence: Tensor) -> Tensor:
        """(B, I): the cosine between a text and the nearest example of each intent."""
        cosines = sentence @ self.memory.flatten(0, 1).T
        return cosines.unflatten(1, (-1, MEMORY_SIZE)).amax(-1)

    def nearness(self, sentence: Tensor) -> Tensor:
        """(B, I): that cosine, rescaled to a similarity that is comparable across encoders."""
        return self.rescale_cosine(self.compute_max_cosine(sentence))

    def rescale_cosine(self, cosine: Tensor) -> Tensor:
        return ((cosine - self.floor) / (1 - self.floor)).clamp(0.001, 1.0)

    def choose(self, inputs: TokenBatch) -> Scores:
        """An intent with a probability of 0.9 and a `nearness` of 0.5 scores 0.45."""
        l_intent, l_word, l_slot, mask, sentence = self(inputs)
        if self.asked:
            l_slot = l_slot + l_slot.new_tensor(get_logit_bonus(self.asked, self.labels.tags))
        similarity = self.nearness(sentence)
        # A classifier is overconfident on unfamiliar text, so add the nearest example's similarity.
        offset = SIMILARITY_SCALE * (similarity - self.near_enough) * (1 - self.shared)
        odds = self.odds(l_intent + offset)
        log_score = -F.softplus(-odds) + (1 - self.shared) * similarity.log()  # log(p × similarity)
        score = log_score.exp()
        selected = (score > self.threshold) & (score > (score[:, None] * self.rivals).amax(-1))
        # Selected intents come first. `log_score` orders the rest, even where a score underflows.
        order = score.where(selected, log_score).argsort(dim=-1, descending=True, stable=True)
        return Scores(order, selected.sum(-1), score, l_slot, mask, l_word.sigmoid())

    def answer(self, utterances: Sequence[Words], asked: str | None = None) -> list[Prediction]:
        """`asked` is the slot type that the bot has just asked for, which is then more likely."""
        with enter_inference_mode():  # one thread at a time
            self.asked = asked
            try:
                return super().answer(utterances)
            finally:
                self.asked = None


def normalize_l2(x: Tensor) -> Tensor:
    return F.normalize(x, dim=-1)


def split_label_name(name: str) -> Words:
    """lost_card, LostCard and lost-card are all ("lost", "card")."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name)
    return tuple(re.findall(r"[^\W_]+", spaced.lower()) or [name])
