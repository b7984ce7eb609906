"""Conversion between character spans in a text and tags on a run's words.

A file's own words are split at its slot boundaries, so they leak the labels. Training, scoring and
prediction all use the run's WordSplitter instead, which never sees a label.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import regex

from joint_slu.readers.clitics import fold_apostrophes
from joint_slu.readers.pretokenizer import UNSPACED, Word, WordSplitter, split_plain
from joint_slu.readers.schema import Row, Slot, Source
from joint_slu.readers.spans import render_markup
from joint_slu.slu import UNLABELED, Example, Words, spans

NO_SPACES = regex.compile(UNSPACED)


def split_text(text: str, splitter: WordSplitter) -> list[Word]:
    """Never empty: a text of only punctuation that `splitter` drops becomes one word."""
    return list(splitter(text)) or [Word(text, 0, len(text))]


def convert_tags_to_slots(words: Sequence[Word], tags: Sequence[str]) -> list[Slot]:
    return [Slot(name, words[i].start, words[j - 1].end) for name, i, j in spans(tags)]


def convert_slots_to_tags(words: Sequence[Word], slots: Iterable[Slot]) -> tuple[str, ...]:
    """Each slot tags every word that it overlaps and that no earlier slot has tagged."""
    tags = ["O"] * len(words)
    for slot_type, start, end, *_ in slots:
        overlapping = [i for i, w in enumerate(words) if w.start < end and start < w.end]
        for n, i in enumerate(i for i in overlapping if tags[i] == "O"):
            tags[i] = ("I-" if n else "B-") + slot_type
    return tuple(tags)


def attach_text(row: Row, keep_spacing: bool = False) -> Row:
    """Build the text of a row that has only words. If `keep_spacing`, Chinese gets no spaces.

    Chinese data often gives each character as a word, digits too: 转 3 5 0 元 is 转350元.
    """
    is_unspaced = keep_spacing and any(map(NO_SPACES.match, row.words))
    text, words = "", []
    for previous, word in pairwise(["", *row.words]):
        if previous and not (is_unspaced and is_unspaced_pair(previous, word)):
            text += " "
        words.append(Word(word, len(text), len(text) + len(word)))
        text += word
    slots = tuple(convert_tags_to_slots(words, row.tags))
    return replace(row, source=row.source._replace(text=text, slots=slots))


def is_unspaced_pair(previous: str, word: str) -> bool:
    are_characters = len(previous) == len(word) == 1
    return are_characters or bool(NO_SPACES.match(previous[-1]) or NO_SPACES.match(word))


def format_markup(example: Example) -> str:
    row = Row.of(example)
    if not row.source.text:
        row = attach_text(row)
    return render_markup(row.source.text, row.source.slots)


def assign_unspaced_offsets(words: Sequence[str]) -> list[Word]:
    """Give each word its offsets in a text with no spaces."""
    starts = accumulate(map(len, words), initial=0)
    return [Word(w, start, start + len(w)) for w, start in zip(words, starts, strict=False)]


def fold_row_apostrophes(row: Row) -> Row:
    return replace(row, words=tuple(map(fold_apostrophes, row.words)))


def pretokenize_rows(rows: Sequence[Row], splitter: WordSplitter) -> list[Row]:
    """Split each text with `splitter`. Pretokenized data only has its apostrophes normalized."""
    pretokenized = []
    for row in rows:
        if not row.source.text and splitter.is_fine:
            row = attach_text(row, keep_spacing=True)
        if row.source.text:
            row = replace_words(row, split_text(row.source.text, splitter), row.source.slots)
        elif splitter.folds_apostrophes:
            row = fold_row_apostrophes(row)
        if not row.source.file_is_tagged:  # so only its intents are trained and scored
            row = replace(row, tags=(UNLABELED,) * len(row.words))
        pretokenized.append(row)
    return pretokenized


def fill_unlabeled_tags(row: Row) -> Row:
    """Replace UNLABELED by "O", for code that only asks which words are in a slot."""
    if UNLABELED not in row.tags:
        return row
    return replace(row, tags=tuple("O" if tag == UNLABELED else tag for tag in row.tags))


def align_rows(
    rows: Sequence[Row], predictions: Sequence[Example], splitter: WordSplitter | None
) -> tuple[list[Row], list[Row]]:
    """Give gold and predicted rows the same words, so that tags agree exactly where spans do.

    `rows` come from `pretokenize_rows`. If a row's file has no slot labels, none are predicted.
    """
    pairs = []
    for gold, predicted in zip(rows, map(Row.of, predictions), strict=True):
        gold, predicted = fill_unlabeled_tags(gold), fill_unlabeled_tags(predicted)
        if not gold.source.file_is_tagged:
            predicted = replace(predicted, tags=("O",) * len(predicted.words), source=Source())
        if splitter and (text := gold.source.text):
            slots = tuple(convert_tags_to_slots(split_text(text, splitter), predicted.tags))
            boundaries = [i for slot in gold.source.slots + slots for i in (slot.start, slot.end)]
            words = split_plain(text, boundaries)
            gold = replace_words(gold, words, gold.source.slots)
            predicted = replace(replace_words(predicted, words, slots), source=Source(text, slots))
        if splitter is None:  # two files: a run saves its predictions with normalized apostrophes
            gold, predicted = fold_row_apostrophes(gold), fold_row_apostrophes(predicted)
        pairs.append((gold, predicted))
    return [gold for gold, _ in pairs], [predicted for _, predicted in pairs]


def align_boundaries(a: Row, b: Row) -> tuple[Row, Row]:
    """Split two rows with the same characters at the union of their word boundaries."""
    text, word_lists = "".join(a.words), [assign_unspaced_offsets(row.words) for row in (a, b)]
    boundaries = sorted({0, *(word.end for side in word_lists for word in side)})
    words = [Word(text[i:j], i, j) for i, j in pairwise(boundaries)]
    return (
        replace_words(a, words, convert_tags_to_slots(word_lists[0], a.tags)),
        replace_words(b, words, convert_tags_to_slots(word_lists[1], b.tags)),
    )


def replace_words(row: Row, words: Sequence[Word], slots: Iterable[Slot]) -> Row:
    forms = tuple(word.form for word in words)
    return replace(row, words=forms, tags=convert_slots_to_tags(words, slots))


class Message(NamedTuple):
    """A text, and its words."""

    text: str
    words: list[Word]

    @property
    def forms(self) -> Words:
        return tuple(word.form for word in self.words)

    def get_text_between(self, stop: int, start: int) -> str:
        """The text between words[:stop] and words[start:]."""
        return self.text[self.words[stop - 1].end : self.words[start].start]


def to_message(row: Row, splitter: WordSplitter) -> Message:
    """`row` comes from `pretokenize_rows`."""
    if row.source.text:
        return Message(row.source.text, split_text(row.source.text, splitter))
    words = []
    start = 0
    for form in row.words:
        words.append(Word(form, start, start + len(form)))
        start += len(form) + 1
    return Message(" ".join(row.words), words)
