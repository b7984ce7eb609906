"""Typo correction: "blaance" becomes "balance", if that is in the training vocabulary."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from joint_slu.preprocessing.edit_distance import generate_deletions, is_one_edit_apart
from joint_slu.preprocessing.span_alignment import Message
from joint_slu.preprocessing.splits import get_example_key
from joint_slu.readers.pretokenizer import copy_spacing, strip_attached
from joint_slu.readers.schema import Row
from joint_slu.slu import spans
from joint_slu.spotter_pipeline.phrases import is_after_apostrophe
from joint_slu.tokenization import SubwordTokenizer

MIN_LETTERS, MAX_LETTERS = 4, 30  # the length of a correction. Shorter words are too similar
ADDRESS = re.compile(r"@|://|\w\.\w")  # as in ann@gmail.com, @ann and example.com/help


def build_vocabulary(train: Sequence[Row], tokenizer: SubwordTokenizer) -> list[str]:
    """Return the candidates for typo correction, by descending frequency.

    A run stores them, so none may be personal data. Each is in two different examples, is a single
    token for the encoder, is in no slot, and occurs in lower case outside an address.
    """
    counts: Counter[str] = Counter()
    in_slots, in_lower_case = set(), set()
    for row in {get_example_key(row): row for row in train}.values():
        counts.update({strip_attached(word).lower() for word in row.words})
    for row in train:
        words = list(map(strip_attached, row.words))
        in_slots |= {word.lower() for _, i, j in spans(row.tags) for word in words[i:j]}
        addresses = " ".join(token for token in row.text.split() if ADDRESS.search(token))
        address_words = re.split(r"[\W\d_]+", addresses)
        in_lower_case |= {word for word in words if word == word.lower()} - set(address_words)
    public = in_lower_case - in_slots
    common = [word for word, count in counts.items() if count > 1 and word in public]
    vocabulary = [word for word in common if word.isalpha() and is_single_token(word, tokenizer)]
    return sorted(vocabulary, key=lambda word: (-counts[word], word))


def is_single_token(word: str, tokenizer: SubwordTokenizer) -> bool:
    token_ids = tokenizer.encode_word(word)
    return len(token_ids) == 1 and token_ids != [tokenizer.unk_id]


def find_address_offsets(text: str) -> set[int]:
    """Return the offset of each character in an e-mail address, a handle or a link."""
    offsets: set[int] = set()
    for token in re.finditer(r"\S+", text):
        if ADDRESS.search(token[0]):
            offsets.update(range(*token.span()))
    return offsets


def normalize_apostrophes(message: Message) -> Message:
    """Replace the apostrophe of don´t by that of don't, so that both get the same tokens."""
    words = list(message.words)
    for i in range(len(words) - 1):
        if is_after_apostrophe(words, i + 1):
            words[i] = words[i]._replace(form=copy_spacing(words[i].form, "'"))
    return Message(message.text, words)


class SpellCorrector:
    def __init__(self, vocabulary: Sequence[str], tokenizer: SubwordTokenizer) -> None:
        """The most frequent words come first in `vocabulary`, and win a tie."""
        self.rank = {word: i for i, word in enumerate(vocabulary)}
        self.tokenizer = tokenizer
        self.index = defaultdict(list)  # single-character deletion -> words
        for word in vocabulary:
            if MIN_LETTERS <= len(word) <= MAX_LETTERS:
                for form in generate_deletions(word):
                    self.index[form].append(word)

    def __call__(self, word: str) -> str | None:
        """Return the correction, or None. A word that is a single token is never corrected."""
        typed = word.lower()
        if typed in self.rank or len(word) > MAX_LETTERS or not word.isalpha():
            return None
        candidates = [w for key in generate_deletions(typed) for w in self.index.get(key, [])]
        matches = [candidate for candidate in candidates if is_one_edit_apart(typed, candidate)]
        if not matches or is_single_token(word, self.tokenizer):
            return None
        return min(matches, key=self.rank.__getitem__)
