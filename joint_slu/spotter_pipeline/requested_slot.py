"""A reply to the bot's own question is likely to hold the slot that it asked for."""

from collections.abc import Sequence

import numpy as np

from joint_slu.preprocessing.span_alignment import Message
from joint_slu.readers.pretokenizer import strip_attached
from joint_slu.slu import Span

LOGIT_BONUS = 2.0  # added to the logit of that type's B- tag


def get_logit_bonus(asked: str, tags: Sequence[str]) -> np.ndarray:
    """(S,): the offset that is added to every word's slot logits."""
    return np.array([LOGIT_BONUS * (tag == f"B-{asked}") for tag in tags], np.float32)


def assign_requested_type(
    message: Message, slots: list[Span], asked: str, base_types: dict[str, str]
) -> list[Span]:
    """Give the slots of a bare reply the type `asked`, if they have the same base type."""
    if not slots or any(base_types[slot.type] != base_types[asked] for slot in slots):
        return slots
    indices = [i for slot in slots for i in range(slot.start, slot.end)]
    indices += [i for i, word in enumerate(message.forms) if strip_attached(word).isdigit()]
    start = min(indices)
    end = max(indices) + 1
    text = message.text[message.words[start].start : message.words[end - 1].end]
    if len(text.split()) == 1:  # such as 2027-03-12
        return [Span(asked, start, end)]
    return [slot._replace(type=asked) for slot in slots]
