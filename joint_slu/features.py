"""Graph-to-Seq's inputs: word vectors, and the Chebyshev polynomials of each utterance's graph.

Shapes: B utterances, N words, P tokens, J layers, E the encoder's width, K Chebyshev terms.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from joint_slu import graph
from joint_slu.config import Config
from joint_slu.devices import move_batch
from joint_slu.elmo import Elmo
from joint_slu.encoder import Encoder
from joint_slu.errors import InputError
from joint_slu.logging_utils import create_progress_bar
from joint_slu.slu import Words
from joint_slu.syntax import Parser
from joint_slu.tokenization import batch_indices_by_length, pad_rows, validate_batch

Rewire = Callable[[Words, Tensor], Tensor]  # from an utterance's adjacency (N, N) to a custom one


class GraphBatch(NamedTuple):
    """A padded batch, for a frozen encoder."""

    T: Tensor  # (B, K, N, N) the Chebyshev polynomials
    A: Tensor  # (B, N, N) the adjacency matrices
    mask: Tensor  # (B, N) false at padding
    word_vectors: Tensor  # (B, N, J, E) in fp16


class GraphTokenBatch(NamedTuple):
    """A padded batch, for an encoder that is fine-tuned, and so must run at every step."""

    T: Tensor
    A: Tensor
    mask: Tensor
    input_ids: Tensor  # (B, P)
    attention_mask: Tensor  # (B, P)
    word_starts: Tensor  # (B, N)


class GraphFeatureExtractor:
    def __init__(self, config: Config, encoder: Encoder) -> None:
        self.config = config
        self.encoder = encoder
        if config.frozen == 1:
            encoder.requires_grad_(False)
        self.parser = Parser() if config.graph == "dependency" else None
        self.cache: dict[Words, Any] = {}  # from `extract_features`
        # Evenly spaced from the embeddings to the top, as ELMo's are. layers=0 is the embeddings.
        top = encoder.num_layers
        J = min(config.layers, top + 1)
        self.layer_indices = sorted(top - j * top // max(J - 1, 1) for j in range(J)) or [0]

    def __call__(self, utterances: Sequence[Words], rewire: Rewire | None = None) -> Any:
        """A GraphBatch or a GraphTokenBatch, on the encoder's device."""
        tokens = self.encoder.tokenizer(utterances)
        mask = torch.from_numpy(tokens.word_starts > 0)
        # Cached vectors may have been computed in bf16, so a prediction never uses them.
        cache = {} if torch.is_inference_mode_enabled() else self.cache
        extracted = self.extract_features([words for words in utterances if words not in cache])
        trees, vectors = zip(*(cache.get(w) or extracted[w] for w in utterances), strict=True)

        if self.parser:
            A = graph.dependency_graph(torch.from_numpy(pad_rows(trees, -1)))
        else:
            A = graph.build_window_adjacency(mask, self.config.window)
        if rewire:
            for words, A_b, n in zip(utterances, A, map(len, utterances), strict=True):
                A_b[:n, :n] = validate_adjacency(rewire(words, A_b[:n, :n].clone()), n)
        with torch.autocast("cpu", enabled=False):  # the graph stays in fp32
            T = graph.chebyshev(graph.rescale(graph.laplacian(A)), self.config.order)
        T = T * mask[:, None, None]

        if self.config.frozen < 1:
            return move_batch(GraphTokenBatch(T, A, mask, *tokens), self.encoder.device)
        word_vectors = pad_sequence(list(vectors), batch_first=True)
        return move_batch(GraphBatch(T, A, mask, word_vectors), self.encoder.device)

    def extract_features(self, utterances: Sequence[Words]) -> dict[Words, Any]:
        """Each utterance's dependency tree, and its word vectors if the encoder is frozen."""
        distinct = list(dict.fromkeys(utterances))
        features: dict[Words, Any] = {}
        with create_progress_bar("parsing and embedding", len(distinct)) as bar:
            for indices in batch_indices_by_length([len(words) for words in distinct], 64):
                batch = [distinct[index] for index in indices]
                unused: Any = [None] * len(batch)
                trees = self.parser(batch) if self.parser else unused
                vectors = self.embed_frozen(batch) if self.config.frozen == 1 else unused
                features.update(zip(batch, zip(trees, vectors, strict=True), strict=True))
                bar.update(len(batch))
        return features

    @torch.no_grad()
    def embed_frozen(self, utterances: Sequence[Words]) -> list[Tensor]:
        """(N, J, E) for each utterance, on the CPU. fp16 halves the cache's memory."""
        self.encoder.eval()
        if isinstance(self.encoder, Elmo):
            return [x[:, self.layer_indices].half().cpu() for x in self.encoder(utterances)]
        tokens = move_batch(self.encoder.tokenizer(utterances), self.encoder.device)
        vectors = self.pool_subwords(tokens).half().cpu()
        return [x[: len(words)] for x, words in zip(vectors, utterances, strict=True)]

    def get_word_vectors(self, inputs: Any) -> Tensor:
        """(B, N, J, E) from either kind of batch."""
        validate_batch(inputs)
        if self.config.frozen < 1:
            return self.pool_subwords(inputs)
        return inputs.word_vectors.float()

    def pool_subwords(self, tokens: Any) -> Tensor:
        """Run the transformer. A word's vector (B, N, J, E) is its mean subword, layer-normed."""
        hidden = self.encoder.compute_hidden_states(tokens)
        states = torch.stack([hidden[j] for j in self.layer_indices], dim=2).float()  # (B, P, J, E)
        starts = tokens.word_starts[..., None]  # (B, N, 1)
        ends = F.pad(starts, (0, 0, 0, 1))[:, 1:]  # a word ends where the next one starts,
        sep_index = tokens.attention_mask.sum(1)[:, None, None] - 1
        ends = torch.where(ends > 0, ends, sep_index)  # and the last word at [SEP]
        position = torch.arange(states.shape[1], device=states.device)
        in_word = (starts > 0) & (starts <= position) & (position < ends)  # (B, N, P)
        weights = in_word / in_word.sum(-1, keepdim=True).clamp(min=1)
        with torch.autocast(states.device.type, enabled=False):
            means = torch.einsum("bnp,bpje->bnje", weights, states)
        return F.layer_norm(means, means.shape[-1:])


def validate_adjacency(A: Tensor, n: int) -> Tensor:
    """The Laplacian's spectrum is real and in [0, 2], with λmax ≥ 1, only for such a graph."""
    if A.shape != (n, n) or not A.equal(A.T) or (A < 0).any() or A.diagonal().any():
        raise InputError(
            f"a graph of {n} words must be {n} by {n} and symmetric, with no negative edge,"
            " and none from a word to itself"
        )
    return A
