"""Values that a text excludes or corrects: "without a pool", and "Tuesday, no sorry, Wednesday"."""

from collections.abc import Sequence
from typing import NamedTuple

import regex

from joint_slu.readers.pretokenizer import Word
from joint_slu.slu import Span, spans
from joint_slu.spotter_pipeline.phrases import Phrases, normalize_words, remove_phrases

CONTEXT_WORDS = 12  # words before a value that are searched for a negating phrase


class NegatedSlot(NamedTuple):
    slot: Span
    reason: str  # "excluded" or "corrected"
    scope_end: int  # where the correcting value starts, or else the slot's own start


def find_negated_slots(
    words: Sequence[Word], tags: Sequence[str], phrases: Phrases
) -> list[NegatedSlot]:
    slots = spans(tags)
    negated: dict[Span, NegatedSlot] = {}
    for i, slot in enumerate(slots):
        start = max(slot.start - CONTEXT_WORDS, 0)
        context = normalize_words(words[start : slot.start + 1], tags[start : slot.start + 1])
        if is_linked_to_value("excluding", context, phrases, skip_punctuation=False):
            negated[slot] = NegatedSlot(slot, "excluded", slot.start)
        elif i and slots[i - 1] in negated and is_continuation(words, slots[i - 1], slot, phrases):
            negated[slot] = negated[slots[i - 1]]._replace(slot=slot)
        elif is_linked_to_value("correcting", context, phrases, skip_punctuation=True):
            matches = [other for other in slots[:i] if other.type == slot.type]
            if matches:
                negated.setdefault(matches[-1], NegatedSlot(matches[-1], "corrected", slot.start))
    return list(negated.values())


def is_linked_to_value(name: str, context: str, phrases: Phrases, skip_punctuation: bool) -> bool:
    """Whether `context` ends with one of `phrases[name]`, any linking words, and the value."""
    for match in phrases[name].finditer(context):
        between = remove_phrases(phrases["linking"], context[match.end() : -1])
        if skip_punctuation:
            between = regex.sub(r"\W", "", between)
        if not between and match.end() < len(context):
            return True
    return False


def is_continuation(words: Sequence[Word], previous: Span, slot: Span, phrases: Phrases) -> bool:
    between = remove_phrases(phrases["linking"], normalize_words(words[previous.end : slot.start]))
    return bool(phrases["continuing"].fullmatch(between))
