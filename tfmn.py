"""TFMN, from "A Transformer-based Threshold-Free Framework for Multi-Intent NLU".

An utterance can hold several intents. The usual way to pick them is to keep each one whose
probability passes a threshold. TFMN instead predicts how many there are, k, and keeps the top k.

    top j layers ─┬─ eq. 1, 2 ─ intent logits per word ─ eq. 9 ─ ranking ─┐
                  │                      │ eq. 4                          ├─ intents
    [CLS] ────────┼─ eq. 6, 7 ───────────┼─────────────────────────── k ──┘
                  └─ eq. 3 ──────────────┴─ eq. 5 ─────────────────────────── slots

Shapes: B utterances, N words, J top layers, H the encoder's width, D the heads' width,
I intents, S slot tags, K the most intents in one utterance.
The paper's "token" is a word here, and its state is that of its first subword.
Its equations have no biases, and our linear layers do.
"""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from joint_slu.base_model import Model, Targets
from joint_slu.config import CLAUSE_COUNTS, Config
from joint_slu.decoding import Scores
from joint_slu.encoder import Encoder, EncoderOutput
from joint_slu.slu import Example, Labels
from joint_slu.tokenization import TokenBatch

MIN_INTENTS_FOR_PRIOR = 21  # more than any of the papers' data sets has


class LayerSum(nn.Module):
    """Eq. 1 and 3: h = Σ_n w_n h_n. Each of the top layers gets a projection of its own.

    The paper's sum runs from L − j to L, but its Table 6 shows j layers, and so do we.
    """

    def __init__(self, layers: int, width_in: int, width_out: int) -> None:
        super().__init__()
        self.w = nn.ModuleList(nn.Linear(width_in, width_out) for _ in range(layers))

    def forward(self, h: Tensor) -> Tensor:
        """Eq. 1 and 3, (J, B, N, H) -> (B, N, D)."""
        projected = [w_n(h_n) for w_n, h_n in zip(self.w, h, strict=True)]
        return torch.stack(projected).sum(0)


class TFMNOutput(NamedTuple):
    intent: Tensor  # (B, N, I)
    slot: Tensor  # (B, N, S)
    number: Tensor  # (B, K), where class c stands for c + 1 intents
    mask: Tensor  # (B, N) false at padding


class TFMNTargets(NamedTuple):
    tag_ids: Tensor  # (B, N) IGNORE_INDEX at padding
    intents: Tensor  # (B, I) multi-hot
    word_intents: Tensor  # (B, N, I) multi-hot


class TFMN(Model):
    def __init__(self, config: Config, labels: Labels, encoder: Encoder) -> None:
        super().__init__(config, labels, encoder)
        H, D = encoder.hidden_size, config.width
        I, S = len(labels.intents), len(labels.tags)
        K = self.get_max_intent_count()
        self.threshold = None if config.top_k else config.threshold
        self.j = min(config.layers, encoder.num_layers)
        self.dropout = nn.Dropout(config.dropout)
        self.intent_layers = LayerSum(self.j, H, D)  # w_n^I
        self.w_i = nn.Linear(D, I)
        init_prior_bias(self.w_i, config, labels)  # not in the paper
        self.slot_layers = LayerSum(self.j, H, D)  # w_n^S
        self.w_b = nn.Linear(D + I, D)
        self.w_a = nn.Linear(D, S)
        self.w_ind = nn.Linear(H, K)

    def forward(self, inputs: TokenBatch) -> TFMNOutput:
        """Two words in one utterance give intent (1, 2, I), slot (1, 2, S) and number (1, K)."""
        return self.heads(self.encode(inputs))

    def encode(self, inputs: TokenBatch) -> EncoderOutput:
        """Run BERT: the words' states (J, B, N, H), [CLS]'s state (B, H), and the mask (B, N)."""
        return self.encoder(inputs, self.j)

    def heads(self, states: EncoderOutput) -> TFMNOutput:
        h, h_cls, mask = states
        l_intent = self.intent_head(h)
        l_slot = self.slot_head(h, l_intent)
        l_count = self.count_head(h_cls)
        return TFMNOutput(l_intent.float(), l_slot.float(), l_count.float(), mask)

    def intent_head(self, h: Tensor) -> Tensor:
        """Eq. 1 and 2, (J, B, N, H) -> (B, N, I): every word gets a logit for every intent."""
        h_intent = self.dropout(self.intent_layers(h))  # eq. 1 (B, N, D)
        return self.w_i(h_intent)  # eq. 2

    def slot_head(self, h: Tensor, l_intent: Tensor) -> Tensor:
        """Eq. 3 to 5, (J, B, N, H) and (B, N, I) -> (B, N, S): tag logits, before the softmax."""
        h_temp = self.dropout(self.slot_layers(h))  # eq. 3 (B, N, D)
        h_slot = self.fuse(h_temp, l_intent)  # eq. 4 (B, N, D + I)
        return self.w_a(F.leaky_relu(self.w_b(h_slot)))  # eq. 5

    def fuse(self, h_temp: Tensor, l_intent: Tensor) -> Tensor:
        """Eq. 4. The slot head reads the intent logits, which is what makes the model joint.

        (B, N, D) and (B, N, I) -> (B, N, D + I).
        """
        return torch.cat([h_temp, l_intent], dim=-1)

    def count_head(self, h_cls: Tensor) -> Tensor:
        """Eq. 6, (B, H) -> (B, K): the logits of the number of intents, before the softmax."""
        return self.w_ind(self.dropout(h_cls))

    def prepare_targets(self, examples: Sequence[Example]) -> TFMNTargets:
        """Each word's intent target is the set of its utterance's intents."""
        tag_ids, intents = super().prepare_targets(examples)
        B, N = tag_ids.shape
        rows = [e.get_word_intents() + [frozenset()] * (N - len(e.words)) for e in examples]
        word_intents = self.multi_hot([intent_set for row in rows for intent_set in row])
        return TFMNTargets(tag_ids, intents, word_intents.view(B, N, -1))

    def loss_of(self, logits: TFMNOutput, targets: TFMNTargets) -> Tensor:
        """Eq. 8 and 10, logits and targets -> one number: α L_ID + β L_SF + λ L_IND."""
        l_intent, l_slot, l_count, mask = logits
        word_count = mask.sum()

        # L_SF is each word's cross-entropy for its tag.
        loss_sf = self.compute_slot_losses(l_slot, mask, targets).sum() / word_count
        # L_ID is each word's binary cross-entropy for each intent.
        bce = F.binary_cross_entropy_with_logits(l_intent, targets.word_intents, reduction="none")
        loss_id = bce.mean(-1).masked_fill(~mask, 0).sum() / word_count
        # L_IND. The number of intents needs no new annotation: we count them.
        y_count = targets.intents.sum(1).long() - 1  # (B,)
        loss_ind = F.cross_entropy(l_count, y_count)  # eq. 8

        self.terms = self.detach_terms(intent=loss_id, slot=loss_sf, count=loss_ind)
        alpha = self.config.intent_weight
        beta = self.config.slot_weight
        lambda_ = self.config.count_weight
        return alpha * loss_id + beta * loss_sf + lambda_ * loss_ind  # eq. 10

    def choose(self, inputs: TokenBatch) -> Scores:
        l_intent, l_slot, l_count, mask = self(inputs)
        p = l_intent.sigmoid() * mask[..., None]  # each word's vote for each intent (B, N, I)
        ranking, k = self.top_k(p, l_count)
        score = self.pool_intent_probabilities(p, mask)
        if self.threshold is not None:  # Table 2's ablation
            k = (score > self.threshold).sum(-1)
            ranking = score.argsort(dim=-1, descending=True, stable=True)
        # `decode` then takes each word's likeliest tag or, with `viterbi`, the best valid path.
        return Scores(ranking, k, score, l_slot, mask, p)

    def top_k(self, p: Tensor, l_count: Tensor) -> tuple[Tensor, Tensor]:
        """Eq. 7 and 9, (B, N, I) and (B, K) -> the intents, the best first (B, I), and k (B,).

        Summed votes of (0.9, 0.1, 0.4) give the ranking (0, 2, 1). With k = 2, 0 and 2 apply.
        """
        k = l_count.argmax(-1) + 1  # eq. 7
        total = p.sum(1)  # eq. 9, P^I (B, I)
        return total.argsort(dim=-1, descending=True, stable=True), k

    # The rest is not in the paper.

    def pool_intent_probabilities(self, p: Tensor, mask: Tensor) -> Tensor:
        """(B, I): the score that a user sees for each intent, which is its words' mean vote."""
        if self.config.mix:  # only the words of an intent's own request are trained to vote for it
            return p.amax(1)
        return p.sum(1) / mask.sum(1, keepdim=True)

    def get_max_intent_count(self) -> int:
        """K: the largest number of intents in a training example."""
        max_count = max(map(len, self.labels.combinations))
        if self.config.mix:  # synthetic examples have more intents than the data's own
            max_count = max(max_count, *CLAUSE_COUNTS)
        return min(max_count, len(self.labels.intents))


class Baseline(Model):
    """Section 4.3's baseline: slots from the last layer, intents from [CLS] and a threshold."""

    def __init__(self, config: Config, labels: Labels, encoder: Encoder) -> None:
        super().__init__(config, labels, encoder)
        self.threshold = config.threshold
        self.dropout = nn.Dropout(config.dropout)
        self.intent = nn.Linear(encoder.hidden_size, len(labels.intents))
        init_prior_bias(self.intent, config, labels)
        self.slot = nn.Linear(encoder.hidden_size, len(labels.tags))

    def forward(self, inputs: TokenBatch) -> tuple[Tensor, Tensor, Tensor]:
        return self.heads(self.encode(inputs))

    def encode(self, inputs: TokenBatch) -> EncoderOutput:
        return self.encoder(inputs, 1)

    def heads(self, states: EncoderOutput) -> tuple[Tensor, Tensor, Tensor]:
        [h], h_cls, mask = states  # (B, N, H), (B, H), (B, N)
        l_intent = self.intent(self.dropout(h_cls))  # (B, I)
        l_slot = self.slot(self.dropout(h))  # (B, N, S)
        return l_intent.float(), l_slot.float(), mask

    def loss_of(self, logits: tuple[Tensor, Tensor, Tensor], targets: Targets) -> Tensor:
        l_intent, l_slot, mask = logits
        loss_sf = self.compute_slot_losses(l_slot, mask, targets).sum() / mask.sum()
        loss_id = F.binary_cross_entropy_with_logits(l_intent, targets.intents)
        self.terms = self.detach_terms(intent=loss_id, slot=loss_sf)
        return self.config.intent_weight * loss_id + self.config.slot_weight * loss_sf

    def choose(self, inputs: TokenBatch) -> Scores:
        l_intent, l_slot, mask = self(inputs)
        p = l_intent.sigmoid()  # (B, I)
        # Nothing stops the threshold from letting too many intents through, or none.
        k = (p > self.threshold).sum(-1)
        return Scores(p.argsort(dim=-1, descending=True, stable=True), k, p, l_slot, mask)


def init_prior_bias(layer: nn.Linear, config: Config, labels: Labels) -> None:
    """Initialize each intent's bias at the log odds that an intent applies.

    From even odds, a short schedule with 150 intents is spent on learning that most are absent.
    """
    if config.prior_bias and len(labels.intents) >= MIN_INTENTS_FOR_PRIOR:
        positives = fmean(map(len, labels.combinations))  # in a typical utterance
        negatives = max(len(labels.intents) - positives, 1)
        nn.init.constant_(layer.bias, math.log(positives / negatives))
