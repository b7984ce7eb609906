"""Which columns of a file hold its slots, as spans or as a tag for each word ("O O B-city").

Documented names and markup take precedence. Only a file with neither is searched by its values.
"""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from joint_slu.errors import InputError
from joint_slu.readers import cell_parsing
from joint_slu.readers.cell_parsing import Columns, LocatedRecords, Record, is_blank
from joint_slu.readers.schema import TAG, TEXT_NAME_TIERS, normalize_name
from joint_slu.readers.spans import has_markup, is_span_list

WORD_LIST_NAMES = ("words", "tokens")
SEPARATOR = re.compile(r"[\s,;|]+")


def find_slot_keys(rows: LocatedRecords, columns: Columns) -> tuple[set[str], set[str]]:
    """Return the keys that hold spans and the keys that hold tags. A key can be in both sets."""
    span_keys = {key for key in columns if normalize_name(key) in cell_parsing.SLOT_NAMES}
    tag_keys = {key for key, column in columns.items() if is_documented_tag_column(key, column)}
    if span_keys or tag_keys or any(has_inline_slots(row) for _, row in rows):
        return span_keys, tag_keys
    key = find_undocumented_slot_key(columns)
    return ({key}, {key}) if key else (set(), set())


def is_documented_tag_column(key: str, column: LocatedRecords) -> bool:
    name = normalize_name(key)
    if name in ("slots", "slot labels", "slot tags"):  # which hold either spans or tags
        cells = filter(None, (split_items(row[key]) for _, row in column))
        return any(all(map(TAG.fullmatch, items)) or is_number_list(items) for items in cells)
    if name == "tags":  # which may hold keywords instead
        if any(has_adjacent_tags(split_items(row[key])) for _, row in column):
            return True
        return bool(get_aligned_cells(key, column, is_tag_candidate))
    return name == "ner tags"


def has_adjacent_tags(items: list[str]) -> bool:
    """Whether a tag is next to O, or to a tag of its own type. `e-mail e-book` has no such pair."""
    for first, second in pairwise(SEPARATOR.split(" ".join(items))):
        slot_types = {first[2:], second[2:]} - {""}
        if TAG.fullmatch(first) and TAG.fullmatch(second) and len(slot_types) < 2:
            return True
    return False


def is_tag_candidate(items: list[str]) -> bool:
    """Whether one item for each word is meant as tags, including tags that are then rejected."""
    if "O" in items or (len(items) > 1 and is_number_list(items)):
        return True
    return all(is_tag(item) or item == "o" or item.startswith("b-") for item in items)


def has_inline_slots(row: Record) -> bool:
    if not is_blank(row.get("annot_utt")):
        return True
    text = row.get(get_text_key(row))
    return isinstance(text, str) and has_markup(text)


def find_undocumented_slot_key(columns: Columns) -> str | None:
    """A column of ids such as U-1002 looks like the tags of texts that have one word each."""
    if get_aligned_cells("labels", columns.get("labels", []), is_number_list, min_length=2):
        raise create_numeric_tags_error(columns["labels"][0][0])
    keys = []
    for key, column in columns.items():
        cells = get_aligned_cells(key, column, is_tag_list, min_length=2)
        has_tags = any(set(tags) != {"O"} for tags in cells)
        has_spans = any(is_span_list(row[key]) for _, row in column)
        if has_tags or (has_spans and key != "tokens"):  # Prodigy's tokens have offsets too
            keys.append(key)
    if len(keys) > 1:
        raise InputError(
            f"{columns[keys[1]][0][0]}: both '{keys[0]}' and '{keys[1]}' could be the slots;"
            " call the right one 'slots'"
        )
    return keys[0] if keys else None


def get_aligned_cells(
    key: str, column: LocatedRecords, is_valid: Callable[[list[str]], bool], min_length: int = 1
) -> list[list[str]]:
    """Return the valid cells that have one item for each word, if most of the cells do.

    One of them must have `min_length` items. A cell that is left out raises when its row is read.
    """
    cells = []
    for _, row in column:
        items = split_items(row[key])
        if items and is_valid(items) and find_words_key(row, len(items)):
            cells.append(items)
    is_majority = len(cells) > len(column) / 2
    return cells if is_majority and max(map(len, cells)) >= min_length else []


def is_tag_list(items: list[str]) -> bool:
    return all(map(is_tag, items))


def is_tag(text: str) -> bool:
    return bool(TAG.fullmatch(text)) and text[0].isupper()  # "e-mail" is a keyword


def is_number_list(items: list[str]) -> bool:
    return all(item.removeprefix("-").isdecimal() for item in items)


def create_numeric_tags_error(location: str) -> InputError:
    cause = "the tags are numbers, and their names are missing"
    return InputError(f'{location}: {cause}; give strings, such as "B-city"')


def get_text_key(row: Record) -> str:
    """Return the key of the row's text, or "". Older versions of doccano call it `data`."""
    for names in TEXT_NAME_TIERS:
        for key in row:
            if normalize_name(key) in names:
                return key
    return "data" if "data" in row and not get_word_list_keys(row) else ""


def get_word_list_keys(row: Record) -> list[str]:
    """Return the row's `words` key and then its `tokens` key, of those that are not blank."""
    keys = (key for name in WORD_LIST_NAMES for key in row if normalize_name(key) == name)
    return [key for key in keys if not is_blank(row[key])]


def find_words_key(row: Record, word_count: int) -> str | None:
    """Return the key of the word list, or else of the text, that has `word_count` words."""
    keys = [*get_word_list_keys(row), get_text_key(row)]
    return next((key for key in keys if len(split_items(row.get(key))) == word_count), None)


def split_items(cell: Any) -> list[str]:
    """Return a flat list's items as strings, or split a string at whitespace."""
    value = cell_parsing.parse_cell(cell)
    if isinstance(value, list):
        is_flat = all(isinstance(item, str | int) for item in value)
        return list(map(str, value)) if is_flat else []
    return cell.split() if isinstance(cell, str) else []
