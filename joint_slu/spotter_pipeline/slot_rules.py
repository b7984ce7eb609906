"""Rules for slot boundaries: lookup tables, patterns, numbers and multi-part names."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import regex

from joint_slu.decoding import Prediction
from joint_slu.logging_utils import logger
from joint_slu.preprocessing.span_alignment import Message
from joint_slu.readers.pretokenizer import Word, copy_spacing, strip_attached
from joint_slu.slu import Span, Words
from joint_slu.spotter_pipeline.roles import get_role
from joint_slu.spotter_pipeline.rule_state import Rules, hash_text

NUMBER = regex.compile(r"\d+(?:[.,:/]\d+)+")
PATTERN_TIMEOUT = 5.0  # seconds per pattern and text. Only catastrophic backtracking takes so long
NAME_SEPARATORS = ("'", "’", "-")
Classify = Callable[[Sequence[Words]], list[Prediction]]


class KnownValue(NamedTuple):
    """A word range that matches a lookup table or a pattern."""

    start: int
    end: int
    types: list[str]
    adds_slot: bool  # whether it is a slot even where the classifier found none


def hash_words(words: Sequence[Word]) -> str:
    return hash_text("".join(strip_attached(word.form) for word in words))


def match_lookups(message: Message, rules: Rules) -> list[KnownValue]:
    values = []
    for start in range(len(message.words)):
        for end in range(start + 1, min(start + rules.max_lookup_words, len(message.words)) + 1):
            if types := rules.lookups.get(hash_words(message.words[start:end])):
                values.append(KnownValue(start, end, types, adds_slot=False))
    return values


def match_patterns(message: Message, rules: Rules) -> list[KnownValue]:
    values = []
    for entry in rules.patterns:
        for start, end in to_word_ranges(message, find_matches(entry["pattern"], message.text)):
            values.append(KnownValue(start, end, entry["types"], entry["adds"]))
    return values


def find_matches(pattern: str, text: str) -> list[regex.Match[str]]:
    """As in Rasa, matching is case-insensitive."""
    try:
        return list(regex.finditer(pattern, text, regex.IGNORECASE, timeout=PATTERN_TIMEOUT))
    except TimeoutError:
        logger.warning(f"the pattern {pattern[:80]} timed out on a text, and was skipped")
        return []


def to_word_ranges(message: Message, matches: Iterable[regex.Match]) -> list[tuple[int, int]]:
    """Return the (start, end) word indices of each match that is aligned with word boundaries."""
    starts = {word.start: i for i, word in enumerate(message.words)}
    ends = {word.end: i + 1 for i, word in enumerate(message.words)}
    aligned = [m for m in matches if m[0] and m.start() in starts and m.end() in ends]
    return [(starts[m.start()], ends[m.end()]) for m in aligned]


def find_numbers(message: Message) -> list[tuple[int, int]]:
    """Return the word ranges of digits with separators, such as 3.50 and 12/03/2027."""
    return to_word_ranges(message, NUMBER.finditer(message.text))


def find_overlapping(slots: list[Span], start: int, end: int) -> list[Span]:
    return [slot for slot in slots if slot.start < end and start < slot.end]


def apply_known_values(slots: list[Span], known: list[KnownValue], asked: str | None) -> list[Span]:
    """A known value replaces the slots that lie inside it. The longest comes first."""
    resolved: list[Span] = []
    for value in sorted(known, key=lambda value: value.start - value.end):
        inside = find_overlapping(slots, value.start, value.end)
        crosses_boundary = any(slot.start < value.start or value.end < slot.end for slot in inside)
        if crosses_boundary or find_overlapping(resolved, value.start, value.end):
            continue
        if slot_type := resolve_type(value, inside, asked):
            resolved.append(Span(slot_type, value.start, value.end))
            slots = [slot for slot in slots if slot not in inside] + resolved[-1:]
    return sorted(slots, key=lambda slot: slot.start)


def resolve_type(value: KnownValue, inside: list[Span], asked: str | None) -> str | None:
    if not inside and not value.adds_slot:  # "reading" is seldom the town
        return None
    if inside and (inside[0].start, inside[0].end) == (value.start, value.end):
        return inside[0].type  # the boundaries are correct: a payee may be called Charlotte
    for slot in inside:
        if slot.type in (*value.types, asked):
            return slot.type
    if len(value.types) == 1:
        return value.types[0]
    roles = [get_role(slot.type) for slot in inside]
    for slot_type in value.types:
        if get_role(slot_type) and get_role(slot_type) in roles:
            return slot_type
    return inside[0].type if inside else None  # its type is ambiguous


def merge_number_slots(
    slots: list[Span], message: Message, rules: Rules, classify: Classify
) -> list[Span]:
    """Merge the slots that overlap one number."""
    for start, end in find_numbers(message):
        parts = find_overlapping(slots, start, end)
        text = "".join(strip_attached(word.form) for word in message.words[start:end])
        separators = "".join(rules.number_edges.get(slot.type, "") for slot in parts)
        if not parts or any(separator in text for separator in separators):
            continue
        slot_type = parts[0].type
        if any(slot.type != slot_type for slot in parts):  # classify again, with 79.50 as 7950
            digits = copy_spacing(message.forms[start], regex.sub(r"\D", "", text))
            [prediction] = classify([(*message.forms[:start], digits, *message.forms[end:])])
            slot_type = prediction.tags[start][2:] or slot_type
        merged = Span(slot_type, min(start, parts[0].start), max(end, parts[-1].end))
        slots = [slot for slot in slots if slot not in parts] + [merged]
        slots.sort(key=lambda slot: slot.start)
    return slots


def merge_adjacent_slots(slots: list[Span], message: Message, rules: Rules) -> list[Span]:
    """Merge adjacent slots of one type: John Smith and O'Neill are one person each."""
    merged: list[Span] = []
    for slot in slots:
        if merged and merged[-1].type == slot.type and slot.type in rules.single_types:
            between = message.get_text_between(merged[-1].end, slot.start)
            if between in NAME_SEPARATORS or not between.strip(" "):
                merged[-1] = merged[-1]._replace(end=slot.end)
                continue
        merged.append(slot)
    return merged


def convert_spans_to_tags(slots: list[Span], length: int) -> list[str]:
    tags = ["O"] * length
    for slot_type, start, end in slots:
        tags[start:end] = [f"B-{slot_type}", *[f"I-{slot_type}"] * (end - start - 1)]
    return tags
