"""Sentence boundary markers, as in `BOS play jazz EOS`, which typed text does not have."""

import re
from dataclasses import replace

from joint_slu.errors import InputError
from joint_slu.logging_utils import logger
from joint_slu.readers.schema import Row
from joint_slu.readers.spans import parse_text_row

MARKER_PAIRS = {("bos", "eos"), ("<s>", "</s>")}
TOKEN = re.compile(r"</?s>|(?:(?!</?s>)\S)+", re.IGNORECASE)  # <s> needs no space beside it


def drop_boundary_markers(rows: list[Row], path: object, predictions: bool) -> list[Row]:
    """Remove the markers if every row has them. Only `predictions` may have one in a slot."""
    if not all(map(has_markers, rows)):
        return rows
    stripped_rows = []
    for row in rows:
        if len(get_tokens(row)) == 2:
            raise InputError(f"{row.location}: the example has no words between its markers")
        stripped = strip_text(row) if row.source.text else strip_words(row)
        if not predictions and count_slot_words(stripped) != count_slot_words(row):
            raise InputError(f"{row.location}: a slot includes a boundary marker; leave it out")
        stripped_rows.append(stripped)
    first, *_, last = get_tokens(rows[0])
    logger.info(f"note: {path}: dropped {first} and {last} from every example")
    return stripped_rows


def get_tokens(row: Row) -> list[str]:
    return TOKEN.findall(row.source.text) or list(row.words)


def has_markers(row: Row) -> bool:
    tokens = get_tokens(row)
    return (tokens[0].lower(), tokens[-1].lower()) in MARKER_PAIRS


def count_slot_words(row: Row) -> int:
    return sum(tag != "O" for tag in row.tags)


def strip_words(row: Row) -> Row:
    return replace(row, words=row.words[1:-1], tags=row.tags[1:-1])


def strip_text(row: Row) -> Row:
    """Remove the first and last token of the text, and clip the slots to the rest."""
    tokens = list(TOKEN.finditer(row.text))
    start, end = tokens[1].start(), tokens[-2].end()
    slots = [
        slot._replace(start=max(slot.start, start) - start, end=min(slot.end, end) - start)
        for slot in row.source.slots
        if slot.start < end and slot.end > start
    ]
    text = row.text[start:end]
    stripped = parse_text_row(text, slots, list(row.intents), row.location, row.source)
    return replace(stripped, source=stripped.source._replace(tagged=row.source.tagged))
