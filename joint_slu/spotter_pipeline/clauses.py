"""Clause segmentation, at punctuation, line breaks and connectives."""

from collections.abc import Sequence
from dataclasses import dataclass

import regex

from joint_slu.decoding import Prediction
from joint_slu.preprocessing.span_alignment import Message
from joint_slu.readers.pretokenizer import Word, strip_attached
from joint_slu.slu import spans
from joint_slu.spotter_pipeline.phrases import Phrases, normalize_words
from joint_slu.spotter_pipeline.slot_negation import find_negated_slots
from joint_slu.spotter_pipeline.slot_rules import find_numbers, to_word_ranges

PUNCTUATION = regex.compile(r"(?!:)[\p{Terminal_Punctuation}…—&]")
LINE_BREAK = regex.compile(r"[\n\r]")
# A quotation has two marks, and the first does not follow a digit, as the inch mark of 55" does.
QUOTATION = regex.compile(r'(?<!\d)["“„«»][^"“”„«»]*["“”«»]')
AMPERSAND = regex.compile(r"&\w+")  # part of a name, as in R&B
MAX_CONNECTIVE_WORDS = 8  # words and punctuation marks in one connective
CONFIDENT_SCORE = 0.6  # a clause with a higher score is a request


@dataclass
class Clause:
    start: int  # words[start:stop]
    stop: int
    prediction: Prediction
    word_indices: Sequence[int]  # the message's words that `prediction` was computed from
    text: str = ""  # from `normalize_words`
    content: str = ""  # `text` without fillers, such as "please"
    dropped: str = ""  # the name of the rule that dropped it

    @property
    def intents(self) -> set[str]:
        return set(self.prediction.intents)

    @property
    def score(self) -> float:
        return max(self.prediction.intents.values(), default=0.0)

    @property
    def content_length(self) -> int:
        """The number of words that are neither fillers nor in a slot."""
        return sum(word[0].isalpha() for word in self.content.split())

    @property
    def can_be_request(self) -> bool:
        """A bare value is not a request, and nor is a single word, as in "sizes and prices"."""
        return self.content_length > 0 and len(self.content.split()) > 1


def split_clauses(message: Message, tags: Sequence[str], phrases: Phrases) -> list[tuple[int, int]]:
    """Return each clause's (start, stop) word indices."""
    words = message.words
    protected = find_protected_indices(message, tags, phrases)
    ranges = []
    start = 0
    for i in range(len(words)):
        can_split = i > start and not {i - 1, i} <= protected
        if can_split and LINE_BREAK.search(message.get_text_between(i, i)):
            ranges.append((start, i))
            start = i
        if (
            i >= start
            and i not in protected
            and (length := count_separator_words(words[i:], phrases))
        ):
            ranges.append((start, i))
            start = i + length
    ranges.append((start, len(words)))
    return [(start, stop) for start, stop in ranges if start < stop] or [(0, len(words))]


def find_protected_indices(message: Message, tags: Sequence[str], phrases: Phrases) -> set[int]:
    """Return the word indices inside a slot, a number, a quotation or a correction."""
    ranges = [(slot.start, slot.end) for slot in spans(tags)]
    ranges += find_numbers(message)
    ranges += to_word_ranges(message, QUOTATION.finditer(message.text))
    ranges += to_word_ranges(message, AMPERSAND.finditer(message.text))
    for negation in find_negated_slots(message.words, tags, phrases):
        ranges.append((negation.slot.start, negation.scope_end))
    return {i for start, stop in ranges for i in range(start, stop)}


def count_separator_words(words: Sequence[Word], phrases: Phrases) -> int:
    """Count the leading words that form a punctuation mark or a connective."""
    if PUNCTUATION.fullmatch(strip_attached(words[0].form)):
        return 1
    if phrases["joining"].match(normalize_words(words[:MAX_CONNECTIVE_WORDS])):
        for length in range(1, MAX_CONNECTIVE_WORDS + 1):
            if phrases["joining"].fullmatch(normalize_words(words[:length])):
                return length
    return 0
