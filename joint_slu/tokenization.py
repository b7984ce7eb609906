"""Words to padded arrays of subword IDs. Nothing here needs torch or an encoder's weights.

("to", "obispo") becomes [CLS] to ob ##is ##po [SEP], and its words start at tokens 1 and 2.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from tokenizers import Encoding, Tokenizer

from joint_slu.slu import Words

MAX_WORDS = 256  # in an utterance
MAX_CACHED_WORDS = 50_000


class TokenizedUtterance(NamedTuple):
    input_ids: list[int]  # [CLS], each word's subwords, [SEP]
    word_starts: list[int]  # the index in `input_ids` of each word's first subword


class TokenBatch(NamedTuple):
    """B utterances, padded to P tokens and N words: arrays here, and tensors after `prepare`."""

    input_ids: Any  # (B, P)
    attention_mask: Any  # (B, P) false at padding
    word_starts: Any  # (B, N) 0 at padding


class SubwordTokenizer:
    def __init__(self, backend: Tokenizer, max_tokens: int, pad_id: int = 0) -> None:
        self.backend = backend
        self.max_tokens = max_tokens
        self.pad_id = pad_id
        backend.no_padding()
        backend.no_truncation()
        self.cls_id, self.sep_id = backend.encode("").ids
        added = backend.get_added_tokens_decoder()
        self.special_tokens = {i: token.content for i, token in added.items() if token.special}
        # MPNet has two unknown tokens, and its tokenizer names the one that it uses. A byte-level
        # tokenizer can encode anything, and may have none.
        unk_id = backend.token_to_id(getattr(backend.model, "unk_token", None) or "")
        unk_ids = (i for i, token in self.special_tokens.items() if "unk" in token.lower())
        self.unk_id: int = next(unk_ids, self.sep_id) if unk_id is None else unk_id
        self.word_cache: dict[str, list[int]] = {}

    def __call__(self, utterances: Sequence[Words]) -> TokenBatch:
        validate_pretokenized(utterances)
        rows = [self.encode_utterance(words) for words in utterances]
        input_ids = pad_rows([row.input_ids for row in rows], -1)
        word_starts = pad_rows([row.word_starts for row in rows], 0)
        attention_mask = input_ids >= 0
        input_ids[~attention_mask] = self.pad_id
        return TokenBatch(input_ids, attention_mask, word_starts)

    def encode_utterance(self, words: Words) -> TokenizedUtterance:
        input_ids = [self.cls_id]
        word_starts = []
        for word in words:
            word_starts.append(len(input_ids))
            input_ids += self.encode_word(word)
        return TokenizedUtterance([*input_ids, self.sep_id], word_starts)

    def encode_word(self, word: str) -> list[int]:
        """A word's subwords. Each word needs a state, so one that the backend drops is [UNK]."""
        if not (ids := self.word_cache.get(word)):
            ids = self.encode_text(word).ids or [self.unk_id]
            ids = [self.unk_id if i in self.special_tokens else i for i in ids]
            if len(self.word_cache) < MAX_CACHED_WORDS and len(word) < 100:
                self.word_cache[word] = ids
        return ids

    def encode_text(self, text: str) -> Encoding:
        # "[SEP]" in an utterance is text. A copy of the backend loses this flag, so set it here.
        if not self.backend.encode_special_tokens:
            self.backend.encode_special_tokens = True
        return self.backend.encode(text, add_special_tokens=False)

    def count_tokens(self, words: Words) -> int:
        """The length of `input_ids`, from the cached words and without building it."""
        return 2 + sum(map(len, map(self.encode_word, words)))

    def get_length_error(self, words: Words) -> str | None:
        """The limit that the utterance exceeds, if any."""
        if len(words) > MAX_WORDS:
            return f"more words than the limit of {MAX_WORDS}"
        if (token_count := self.count_tokens(words)) > self.max_tokens:
            return f"{token_count} subword tokens, and the encoder's limit is {self.max_tokens}"
        return None


def pad_rows(rows: Sequence[Sequence[int]], value: int) -> np.ndarray:
    padded = np.full((len(rows), max(map(len, rows))), value, np.int64)
    for index, row in enumerate(rows):
        padded[index, : len(row)] = row
    return padded


def batch_indices_by_length(lengths: Sequence[int], batch_size: int = 32) -> Iterator[list[int]]:
    """Indices into `lengths`, in batches of similar length, which need little padding."""
    order = sorted(range(len(lengths)), key=lengths.__getitem__)
    return (order[start : start + batch_size] for start in range(0, len(order), batch_size))


def validate_pretokenized(utterances: Iterable[object]) -> None:
    if isinstance(utterances, str) or any(isinstance(words, str) for words in utterances):
        raise TypeError('give each utterance as its words, as in [("play", "jazz")], not as a str')


def validate_batch(batch: object, call: str = "prepare(utterances)") -> None:
    """`call` is the model's method that returns such a batch."""
    if not hasattr(batch, "_fields"):
        raise TypeError(f"expected the tensors of model.{call}, and got a {type(batch).__name__}")
