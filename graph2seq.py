"""Graph-to-Seq, from "A Graph-to-Sequence Model for Joint Intent Detection and Slot Filling in
Task-Oriented Dialogue Systems".

    word vectors ─ GC-LSTM, eq. 4, 5 ─┬─ h per word ─ context gate, eq. 6, 7 ─┬─ LSTM, eq. 8
    word graph ───────┘               └─ g, the sentence node ────────────────┘    │
                                        a slot per word, eq. 9, then the intent, eq. 10

graph.py explains the graph convolution, eq. 1 to 3. Read it first.

Shapes: B utterances, N words, J encoder layers, E the word vectors' width, K Chebyshev terms,
H the GC-LSTM's width, D the decoder's, S slot tags, C intent classes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from joint_slu.base_model import Model
from joint_slu.config import Config
from joint_slu.decoding import Scores
from joint_slu.devices import move_to_device
from joint_slu.encoder import Encoder
from joint_slu.features import GraphBatch, GraphFeatureExtractor
from joint_slu.recipes.graph2seq import ATTENTION_HEADS
from joint_slu.slu import Example, Labels, Words


class ScalarMix(nn.Module):
    """ELMo's word vectors: a learned average of a frozen model's layers, times a learned scale.

    The recipes depart from the paper, and have a transformer supply the layers. `best` fine-tunes
    it. With --encoder elmo they are ELMo's own, from joint_slu/elmo.py.
    """

    def __init__(self, J: int) -> None:
        super().__init__()
        self.s = nn.Parameter(torch.zeros(J))
        self.gamma = nn.Parameter(torch.ones(()))

    def forward(self, layers: Tensor) -> Tensor:  # (B, N, J, E) -> (B, N, E)
        return (layers * (self.gamma * self.s.softmax(0))[:, None]).sum(2)


class ChebyshevConv(nn.Module):
    """Eq. 3: W *_G x = Σ_k T_k(L̃) x θ_k. With a vector per node, each θ_k is a matrix."""

    def __init__(self, K: int, width_in: int, width_out: int) -> None:
        super().__init__()
        self.theta = nn.Linear(K * width_in, width_out, bias=False)  # θ_0 to θ_K−1, side by side

    def forward(self, T: Tensor, x: Tensor) -> Tensor:
        """Eq. 3, T (B, K, N, N) and x (B, N, in) -> (B, N, out)."""
        return self.theta(torch.einsum("bkij,bjh->bikh", T, x).flatten(2))


class GCLSTM(nn.Module):
    """Section 3.3. A time step is not a word: all words step at once, and exchange messages along
    the graph's edges and with one extra node, g, that stands for the sentence."""

    def __init__(self, E: int, H: int, K: int, steps: int, tanh: bool) -> None:
        super().__init__()
        self.steps = steps
        # Eq. 4 puts u through a sigmoid. S-LSTM, which it extends, uses tanh.
        self.squash = torch.tanh if tanh else torch.sigmoid
        self.h0 = nn.Parameter(torch.zeros(H))
        # Eq. 4, with the weights of the gates i, f, s and o and of the new input u side by side.
        self.W = ChebyshevConv(K, H, 5 * H)
        self.U = nn.Linear(E, 5 * H)  # holds b
        self.V = nn.Linear(H, 5 * H, bias=False)
        # Eq. 5
        self.W_g, self.U_g = nn.Linear(H, H), nn.Linear(H, H, bias=False)
        self.W_f, self.U_f = nn.Linear(H, H), nn.Linear(H, H, bias=False)
        self.W_og, self.U_og = nn.Linear(H, H), nn.Linear(H, H, bias=False)

    def forward(self, e: Tensor, T: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        B, N, _ = e.shape
        h = self.h0.expand(B, N, -1)  # (B, N, H)
        g = self.h0.expand(B, 1, -1)  # (B, 1, H)
        c = torch.zeros_like(h)  # the paper gives initial values only for h and g
        c_g = torch.zeros_like(g)
        Ue = self.U(e)  # the words are the same at every step (B, N, 5H)
        for _ in range(self.steps):  # both updates read the states of the step before
            new_h, new_c = self.word_step(Ue, T, h, c, g, c_g)
            g, c_g = self.sentence_step(mask[..., None], h, c, g, c_g)
            h, c = new_h, new_c
        return h, g

    def word_step(
        self, Ue: Tensor, T: Tensor, h: Tensor, c: Tensor, g: Tensor, c_g: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Eq. 4. A word's cell is a blend of its old cell, the sentence's cell and new input.

        Ue is (B, N, 5H), T is (B, K, N, N), h and c are (B, N, H), and g and c_g are (B, 1, H).
        It returns the new h and c.
        """
        i, f, s, o, u = (self.W(T, h) + Ue + self.V(g)).chunk(5, dim=-1)  # each (B, N, H)
        i, f, s = torch.stack([i, f, s]).sigmoid().softmax(0)  # they sum to 1 in each dimension
        c = f * c + s * c_g + i * self.squash(u)
        return o.sigmoid() * c.tanh(), c

    def sentence_step(
        self, mask: Tensor, h: Tensor, c: Tensor, g: Tensor, c_g: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Eq. 5. The sentence's cell is a blend of its old cell and every word's.

        `mask` (B, N, 1) is false at padding. It returns the new g and c_g, both (B, 1, H).
        """
        h_bar = (h * mask).sum(1, keepdim=True) / mask.sum(1, keepdim=True)  # (B, 1, H)
        f_g = (self.W_g(g) + self.U_g(h_bar)).sigmoid()  # (B, 1, H)
        f_i = (self.W_f(g) + self.U_f(h)).sigmoid().masked_fill(~mask, -torch.inf)  # (B, N, H)
        o_g = (self.W_og(g) + self.U_og(h_bar)).sigmoid()  # (B, 1, H)
        f = torch.cat([f_i, f_g], dim=1).softmax(1)  # (B, N + 1, H)
        c_g = (f * torch.cat([c, c_g], dim=1)).sum(1, keepdim=True)
        return o_g * c_g.tanh(), c_g


class ContextGate(nn.Module):
    """Eq. 6 and 7. The paper leaves the details to Zhang et al. (2020): convolutions of three
    widths see a word's phrase, then self-attention sees the whole utterance.

    Eq. 6 gives it g too, but eq. 7 gates only the words, and ours sees only them."""

    def __init__(self, H: int) -> None:
        super().__init__()
        self.narrow = nn.ModuleList(nn.Linear(H, H) for _ in range(3))  # convolutions of width 1
        self.conv3 = nn.Conv1d(H, H, 3, padding=1)
        self.conv5 = nn.Conv1d(H, H, 5, padding=2)
        self.merge = nn.Linear(3 * H, H)
        self.attention = nn.MultiheadAttention(H, ATTENTION_HEADS, batch_first=True)

    def forward(self, h: Tensor, mask: Tensor) -> Tensor:
        """Eq. 6 and 7, h (B, N, H) and the mask (B, N) -> h̃ (B, N, H)."""
        # Padding is zeroed, so that it looks to a convolution like the end of the utterance.
        one, three, five = (layer(h).relu() * mask[..., None] for layer in self.narrow)
        three = self.conv3(three.mT).mT.relu()
        five = self.conv5(five.mT).mT.relu()
        local = h + self.merge(torch.cat([one, three, five], dim=-1))
        attended, _ = self.attention(local, local, local, key_padding_mask=~mask)
        z = local + attended  # eq. 6
        return h * z.sigmoid()  # eq. 7


class Decoder(nn.Module):
    """Section 3.4. One LSTM reads the words and emits their slots, then reads g and emits the
    intent, which is therefore conditioned on every slot."""

    def __init__(self, H: int, D: int, S: int, C: int) -> None:
        super().__init__()
        self.W_0 = nn.Linear(H, D)  # unlike the paper's, these three W have biases
        self.lstm = nn.LSTMCell(S + H, D)
        self.W_slot = nn.Linear(D, S)
        self.W_intent = nn.Linear(D, C)

    def forward(self, words: Tensor, g: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Eq. 8 to 10, h̃ (B, N, H) and g (B, 1, H) -> the logits (B, N, S) and (B, C)."""
        rows = torch.arange(len(mask), device=mask.device)
        n = mask.sum(1)  # each utterance's number of words (B,)
        # Eq. 7: U = [h̃_1 … h̃_n ‖ g]. g fills the padding, so it follows each utterance's own end.
        U = torch.cat([torch.where(mask[..., None], words, g), g], dim=1)  # (B, N + 1, H)

        h = self.W_0(U[rows, n - 1]).tanh()  # (B, D)
        c = torch.zeros_like(h)
        y = h.new_zeros(len(h), self.W_slot.out_features)  # (B, S)
        states, l_slots = [], []
        for u in U.unbind(1):
            h, c = self.lstm(torch.cat([y, u], dim=-1), (h, c))  # eq. 8
            l_slot = self.W_slot(h)  # (B, S)
            y = l_slot.softmax(-1)  # eq. 9. Autoregressive, with no teacher forcing
            states.append(h)
            l_slots.append(l_slot)
        after_g = torch.stack(states, dim=1)[rows, n]  # (B, D)
        l_intent = self.W_intent(after_g)  # eq. 10, before its softmax
        return torch.stack(l_slots[:-1], dim=1), l_intent  # (B, N, S), (B, C)


class GraphEncoderOutput(NamedTuple):
    h: Tensor  # (B, N, H) the words
    g: Tensor  # (B, 1, H) the sentence
    mask: Tensor  # (B, N) false at padding


class Graph2SeqOutput(NamedTuple):
    slot: Tensor  # (B, N, S)
    intent: Tensor  # (B, C)
    mask: Tensor  # (B, N) false at padding


class Graph2SeqTargets(NamedTuple):
    tag_ids: Tensor  # (B, N) IGNORE_INDEX at padding
    intents: Tensor  # (B, I) multi-hot
    class_ids: Tensor  # (B,) each utterance's set of intents, as one class


class Graph2Seq(Model):
    def __init__(self, config: Config, labels: Labels, encoder: Encoder) -> None:
        super().__init__(config, labels, encoder)
        self.featurize = GraphFeatureExtractor(config, encoder)
        # An utterance has one class, so "flight and airfare" is a class of its own. Only the
        # combinations of intents that training has can ever be predicted.
        self.classes = {frozenset(intents): i for i, intents in enumerate(labels.combinations)}

        E, H = encoder.hidden_size, config.width
        S, C = len(labels.tags), len(self.classes)
        self.dropout = nn.Dropout(config.dropout)
        self.mix = ScalarMix(len(self.featurize.layer_indices))
        self.gclstm = GCLSTM(E, H, config.order, config.steps, config.tanh)
        self.gate = ContextGate(H)
        self.norm = nn.LayerNorm(H) if config.norm else nn.Identity()  # not in the paper
        self.decoder = Decoder(H, config.decoder_width, S, C)
        if config.decoder != "joint":  # Table 3: linear layers take over from the decoder
            self.plain_slot = nn.Linear(H, S)
            self.plain_intent = nn.Linear(H, C)

    def prepare(self, utterances: Sequence[Words]) -> GraphBatch:
        """Each graph's filters T (B, K, N, N), with word vectors or with token IDs."""
        return self.featurize(utterances)

    def precompute(self, utterances: Sequence[Words]) -> None:
        """Parse and embed each distinct utterance once, and not once an epoch."""
        self.featurize.cache = {}  # frees the old features first
        self.featurize.cache = self.featurize.extract_features(utterances)

    def prepare_targets(self, examples: Sequence[Example]) -> Graph2SeqTargets:
        tag_ids, intents = super().prepare_targets(examples)
        class_ids = move_to_device([self.classes[e.intents] for e in examples], self.device)
        return Graph2SeqTargets(tag_ids, intents, class_ids)

    def forward(self, inputs: GraphBatch) -> Graph2SeqOutput:
        return self.heads(self.encode(inputs))

    def encode(self, inputs: GraphBatch) -> GraphEncoderOutput:
        """Eq. 3 to 5: the state of each word, and of the sentence."""
        layers = self.featurize.get_word_vectors(inputs)  # (B, N, J, E)
        e = self.dropout(self.mix(layers))  # (B, N, E)
        h, g = self.gclstm(e, inputs.T, inputs.mask)
        return GraphEncoderOutput(h, g, inputs.mask)

    def heads(self, nodes: GraphEncoderOutput) -> Graph2SeqOutput:
        """Eq. 6 to 10: the context gate, and then the decoder."""
        h, g, mask = nodes
        h_tilde = self.gate(h, mask)  # eq. 6, 7 (B, N, H)
        h_tilde = self.dropout(self.norm(h_tilde))
        g = self.dropout(self.norm(g))
        if self.config.decoder == "none":  # Table 3's ablations
            l_slot = self.plain_slot(h_tilde)
        else:
            l_slot, l_intent = self.decoder(h_tilde, g, mask)  # eq. 8 to 10
        if self.config.decoder != "joint":
            l_intent = self.plain_intent(g[:, 0])
        return Graph2SeqOutput(l_slot.float(), l_intent.float(), mask)

    def loss_of(self, logits: Graph2SeqOutput, targets: Graph2SeqTargets) -> Tensor:
        """Eq. 11 to 13, logits and targets -> one number: α L_1 + L_2.

        α is `intent_weight`. We also multiply L_2 by `slot_weight`, which is 1 in every recipe.
        """
        l_slot, l_intent, mask = logits
        # Eq. 12 sums each word's cross-entropy. With `crf`, as in every recipe but `paper`, the
        # sum is a CRF's loss instead, in which a word's tag also depends on the tags around it.
        loss_2 = self.compute_slot_losses(l_slot, mask, targets).sum() / len(mask)
        loss_1 = F.cross_entropy(l_intent, targets.class_ids)  # eq. 11
        self.terms = self.detach_terms(intent=loss_1, slot=loss_2)
        return self.config.intent_weight * loss_1 + self.config.slot_weight * loss_2  # eq. 13

    def choose(self, inputs: GraphBatch) -> Scores:
        """If the class "flight and airfare" wins with 0.8, those two intents apply, each at 0.8.

        Any other intent is a runner-up, and scores the summed probability of its classes."""
        l_slot, l_intent, mask = self(inputs)
        p = l_intent.softmax(-1)  # eq. 10 (B, C)
        p_best, best = p.max(-1)  # (B,)
        members = self.multi_hot(list(self.classes))  # (C, I) ones for each class's intents
        chosen = members[best]  # (B, I) ones for the winning class's intents
        runners_up = (p @ members) * (1 - chosen)  # (B, I) each below 1, so the chosen rank first
        ranking = (chosen + runners_up).argsort(dim=-1, descending=True, stable=True)
        score = p_best[:, None] * chosen + runners_up
        return Scores(ranking, chosen.sum(1).long(), score, l_slot, mask)
