"""Slot types that are one type in several roles, such as price.min and price.max."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from joint_slu.readers.pretokenizer import strip_attached
from joint_slu.readers.schema import Row
from joint_slu.slu import Example, spans

# A role that is part of the type's name, as in from_account, date_to and price.max.
KNOWN_ROLE = re.compile(r"^(from|to|min|max)[\W_]|[\W_](from|to|min|max)$")
Entities = dict[str, str] | None


def get_role(slot_type: str) -> str:
    if match := KNOWN_ROLE.search(slot_type):
        return match[1] or match[2]
    return slot_type.partition(".")[2]


def collect_entities(rows: Iterable[Row]) -> dict[str, str]:
    """Map each slot type that has a Rasa role or group to its entity: size.1 -> size."""
    return {slot.type: slot.entity for row in rows for slot in row.source.slots if slot.entity}


def get_base_types(slot_types: Iterable[str], entities: Entities = None) -> dict[str, str]:
    """Map each slot type to its name without the role, from `entities` or else from the name.

    A role comes after a dot, as in city.departure. But ATIS has it first, in fromloc.city_name and
    toloc.city_name. So a suffix that two types share is not treated as a role.
    """
    slot_types = list(dict.fromkeys(slot_types))
    suffix_counts = Counter(slot_type.split(".")[-1] for slot_type in slot_types)
    bases = {}
    for slot_type in slot_types:
        if entities and slot_type in entities:
            bases[slot_type] = entities[slot_type]
        elif KNOWN_ROLE.search(slot_type):
            bases[slot_type] = KNOWN_ROLE.sub("", slot_type)
        elif suffix_counts[slot_type.split(".")[-1]] == 1:
            bases[slot_type] = slot_type.split(".")[0]
        else:
            bases[slot_type] = slot_type
    return bases


def copy_across_roles(train: Sequence[Example], entities: Entities = None) -> list[Example]:
    """Copy each price.min value as a price.max, so that only context distinguishes them."""
    slot_values = []
    for example in train:
        for slot_type, start, end in spans(example.tags):
            words = (strip_attached(example.words[start]), *example.words[start + 1 : end])
            slot_values.append((slot_type, words))
    bases = get_base_types((slot_type for slot_type, _ in slot_values), entities)
    copies = []
    for slot_type, words in slot_values:
        for other in bases:
            if other != slot_type and bases[other] == bases[slot_type]:
                tags = (f"B-{other}", *[f"I-{other}"] * (len(words) - 1))
                copies.append(Example(words, tags, train[0].intents))
    return copies


def merge_role_values(
    canonical: dict[str, dict[str, Any]], slot_types: Iterable[str], entities: Entities
) -> dict[str, Any]:
    """If "NYC" is New York as a city.to, it is New York as a city.from too."""
    bases = get_base_types(slot_types, entities)
    merged = {}
    for slot_type in bases:
        values: dict[str, Any] = {}
        for other in bases:
            if bases[other] == bases[slot_type]:
                values |= canonical.get(other, {})
        if values:
            merged[slot_type] = values | canonical.get(slot_type, {})
    return merged
