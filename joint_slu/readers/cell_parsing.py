"""Parse a table's cells, by the same rules for a file and for a table in memory.

Spreadsheets, CSV and pandas each change a value when they serialize it. This reverts that: the cell
`'block_card` is the name block_card, `['a', 'b']` is a list, and `1.0` is 1.
"""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from numbers import Number
from typing import Any

from joint_slu.errors import InputError
from joint_slu.readers.schema import INTENT_NAME_TIERS, TEXT_NAME_TIERS, normalize_name
from joint_slu.readers.spans import is_span_list

Record = dict[str, Any]
LocatedRecords = list[tuple[str, Record]]  # each row, with its file and line
Columns = dict[str, LocatedRecords]  # each key, with the rows that have a value for it
TEXT_NAMES = set.union(*TEXT_NAME_TIERS)
INTENT_NAMES = set.union(*INTENT_NAME_TIERS)
MAX_DEPTH = 100  # of nested lists and objects
TOO_DEEP = [None]  # what `parse_cell` returns for JSON deeper than MAX_DEPTH, compared by identity
SLOT_NAMES = {"slots", "entities", "spans", "slot labels", "slot tags"}
LIST_NAMES = {"words", "tokens", "tags", "ner tags", "accept", "comments"}
WORD_NAMES = {"words", "tags", "ner tags"}
DOCUMENTED_NON_INTENT_NAMES = {"split", "partition", "checked", "tokens", "annot utt"}
DOCUMENTED_NON_INTENT_NAMES |= TEXT_NAMES | SLOT_NAMES | WORD_NAMES
DOCUMENTED_NAMES = DOCUMENTED_NON_INTENT_NAMES | INTENT_NAMES | {"accept"}
QUOTED = r"""\s*+('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")\s*+,?"""  # as Python or numpy prints it
# Values that are escaped with an apostrophe, so that a spreadsheet keeps them as text.
ESCAPED_CELL = re.compile(r"'++(?:[-=+@].*|\W*+\d[\W\d]*+|(?i:true|false))", re.DOTALL)
ANY_ESCAPED_CELL = re.compile("'.*", re.DOTALL)
INTEGRAL_FLOAT = re.compile(r"-?\d+\.0")  # pandas writes 1 as 1.0 in a column with an empty cell


def convert_table(names: Sequence[str], rows: Iterable[tuple[str, Any]]) -> LocatedRecords:
    """Key each row's cells by column name. A duplicate name gets its column's number."""
    keys: list[str] = []
    for number, name in enumerate(names, 1):
        keys.append(name if name and name not in keys else f"{name} {number}")
    records = [(location, dict(zip(keys, cells, strict=False))) for location, cells in rows]
    for name, key in zip(names, keys, strict=True):
        if key != name and normalize_name(name) in DOCUMENTED_NAMES:
            validate_duplicate_column(records, name, key)
    return clean_records(records)


def validate_duplicate_column(rows: LocatedRecords, name: str, duplicate_key: str) -> None:
    """Only the first column of a name is read, so the second may hold nothing else."""
    for location, row in rows:
        if not is_blank(row[duplicate_key]) and row[duplicate_key] != row[name]:
            raise InputError(f"{location}: two columns are called '{name}', and differ; rename one")


def clean_records(rows: LocatedRecords) -> LocatedRecords:
    """Drop empty rows and repeated headers, and strip the whitespace around cells."""
    cleaned = []
    for location, row in rows:
        cells = {key: v.strip() if isinstance(v, str) else v for key, v in row.items()}
        nonblank = {key: value for key, value in cells.items() if not is_blank(value)}
        if all(isinstance(value, str) and value == key for key, value in nonblank.items()):
            continue
        if has_spans(cells):  # their offsets count the text's spaces
            cells |= {key: row[key] for key in row if normalize_name(key) in TEXT_NAMES}
        cleaned.append((location, cells))
    if is_escaped_csv(cleaned):  # `parse_records` unescapes all of its cells
        return cleaned
    return [(location, unescape_record(row, ESCAPED_CELL)) for location, row in cleaned]


def unescape_record(row: Record, pattern: re.Pattern[str]) -> Record:
    """Strip the first apostrophe of each cell that matches `pattern`, unless spans index it."""
    unescaped = dict(row)
    for key, value in row.items():
        if isinstance(value, str) and pattern.fullmatch(value):
            has_offsets = normalize_name(key) in TEXT_NAMES and has_spans(row)
            if not has_offsets:
                unescaped[key] = value[1:]
    return unescaped


def parse_records(rows: LocatedRecords) -> LocatedRecords:
    if is_escaped_csv(rows):
        rows = [(location, unescape_record(row, ANY_ESCAPED_CELL)) for location, row in rows]
    return [(location, parse_record(row, location)) for location, row in rows]


def parse_record(row: Record, location: str) -> Record:
    parsed: Record = {}
    for key, value in row.items():
        name = normalize_name(key)
        if name in TEXT_NAMES:
            parsed[key] = str(value) if isinstance(value, Number) else value
        elif name in INTENT_NAMES or name == "checked":
            parsed[key] = parse_label(value)
        elif name in SLOT_NAMES or name in LIST_NAMES or is_span_list(parse_cell(value)):
            parsed[key] = parse_cell(value)
        else:
            parsed[key] = value
        if parsed[key] is TOO_DEEP:
            raise create_depth_error(f"{location}, '{key}'")
    return parsed


def create_depth_error(location: str) -> InputError:
    return InputError(f"{location}: nested more than {MAX_DEPTH} deep; flatten or remove the value")


def group_by_column(rows: LocatedRecords) -> Columns:
    """Map each key to the rows where its cell is not blank, in time linear in the cell count."""
    columns: Columns = {}
    for location, row in rows:
        for key, value in row.items():
            if not is_blank(value):
                columns.setdefault(key, []).append((location, row))
    return columns


def is_escaped_csv(rows: LocatedRecords) -> bool:
    """Whether `predict.py --sheet` wrote it, with an apostrophe before each text and intent."""
    names = {normalize_name(key) for _, row in rows for key in row}
    if "checked" in names or {"score", "count"} <= names:
        return True
    texts, intents = [], []
    for _, row in rows:
        texts += [is_escaped(row[key]) for key in row if normalize_name(key) in TEXT_NAMES]
        intents += [is_escaped(row[key]) for key in row if normalize_name(key) in INTENT_NAMES]
    return any(intents) or (len(texts) > 1 and all(texts))


def is_escaped(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("'") and not value.endswith("'")


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value)


def is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, str | list | dict) and not value)


def is_list(value: Any) -> bool:
    return isinstance(value, list)


def has_spans(row: Record) -> bool:
    return any(
        is_span_list(parse_cell(row[key])) for key in row if normalize_name(key) not in TEXT_NAMES
    )


def parse_label(value: Any) -> Any:
    if isinstance(value, Number):
        return str(value)
    if isinstance(value, str) and INTEGRAL_FLOAT.fullmatch(value):
        return value.removesuffix(".0")
    return parse_cell(value)


def parse_cell(cell: Any) -> Any:
    """Parse a list or a dict as JSON, Python or numpy prints it. Return other cells unchanged."""
    if not isinstance(cell, str) or cell[:1] + cell[-1:] not in ("[]", "{}", "()"):
        return cell
    with suppress(ValueError):
        try:
            value = json.loads(cell)
        except RecursionError:
            return TOO_DEEP
        return TOO_DEEP if is_too_deep(value) else value
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        if re.fullmatch(f"(?:{QUOTED})++", cell[1:-1]):  # numpy puts no commas between them
            return list(map(parse_literal, re.findall(QUOTED, cell[1:-1])))
        if cell[0] != "(":
            return parse_literal(cell)
    if cell[0] == "[" and cell.count("]") == 1:
        return [None]  # a list, but not of names
    return cell


def is_too_deep(root: Any) -> bool:
    """Whether JSON is nested deeper than MAX_DEPTH. Python can decode more than it can print."""
    level = [root]
    for _ in range(MAX_DEPTH + 1):
        children: list[Any] = []
        for value in level:
            if isinstance(value, dict):
                children += value.values()
            elif isinstance(value, list):
                children += value
        if not children:
            return False
        level = children
    return True


def parse_literal(text: str) -> Any:
    with warnings.catch_warnings(action="ignore"):  # an invalid escape sequence warns
        value = ast.literal_eval(text)
    if isinstance(value, list):  # a span may be a tuple
        return [list(part) if isinstance(part, tuple) else part for part in value]
    return value
