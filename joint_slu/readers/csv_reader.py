"""CSV and TSV, as spreadsheets save them: a column of marked-up texts, and one of intents."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from joint_slu.errors import InputError
from joint_slu.readers import record_parsing, schema
from joint_slu.readers.cell_parsing import INTENT_NAMES, SLOT_NAMES, TEXT_NAMES, convert_table
from joint_slu.readers.schema import INTENT_NAME_TIERS, TEXT_NAME_TIERS, Row, find_key

CsvRow = tuple[str, list[str]]  # a location and its cells
SEPARATORS = ",;\t|"


def iter_csv_rows(text: str, path: Path, **dialect: Any) -> Iterator[CsvRow]:
    """Yield each nonempty row, with the location of its first line."""
    dialect.setdefault("skipinitialspace", True)
    reader = csv.reader(schema.iter_lines(text, ""), **dialect)
    line = 1
    try:
        for row in reader:
            if any(map(str.strip, row)):
                yield f"{path}, line {line}", row
            line = reader.line_num + 1
    except csv.Error as error:
        advice = "look for a stray quote, or a very long cell"
        raise InputError(f"{path}, line {line}: {error}; {advice}") from None


def find_header(text: str, path: Path) -> tuple[str, str, list[str]] | None:
    """Return the separator, location and cells of the first row that names a text and an intent."""
    for separator in SEPARATORS:
        rows = iter_csv_rows(text[:100_000], path, delimiter=separator)
        with suppress(InputError):
            for location, cells in islice(rows, 30):
                names = set(map(schema.normalize_name, cells))
                if names & INTENT_NAMES and names & (TEXT_NAMES | {"words", "tokens"}):
                    return separator, location, [cell.strip() for cell in cells]
    return None


def read_csv(path: Path) -> Iterator[Row]:
    content = schema.read_text(path)
    if not (header := find_header(content, path)):
        first_line, location = content.lstrip().split("\n")[0][:200], f"{path}, line 1"
        separator = max(SEPARATORS, key=first_line.count)
        names = [cell.strip('" \r') for cell in first_line.split(separator)]
        tiers = {"text": TEXT_NAME_TIERS, "intent": INTENT_NAME_TIERS}
        missing = [key for key in tiers if not find_key(tiers[key], names, location)]
        raise schema.create_missing_key_error("' and '".join(missing), names, location)
    separator, header_location, names = header
    find_key(TEXT_NAME_TIERS, names, header_location)  # raises if two columns could be the text
    intent_index = names.index(find_key(INTENT_NAME_TIERS, names, header_location) or "")
    column_count = max(i for i, name in enumerate(names) if name) + 1
    # A space after a separator is skipped, unless the offsets of spans may count it.
    is_padded = any(f"{separator} {name}" in content[:10_000] for name in names if name)
    skip_spaces = is_padded or SLOT_NAMES.isdisjoint(map(schema.normalize_name, names))

    dialect = dict(delimiter=separator, skipinitialspace=skip_spaces)
    table = parse_table(content, path, intent_index, dialect)
    body = table[[location for location, _ in table].index(header_location) + 1 :]
    for location, cells in body:
        if len(cells) > len(names) and any(map(str.strip, cells[column_count:])):
            raise InputError(
                f"{location}: {len(cells)} cells, and the header has {len(names)};"
                f" put quotes around a text that holds a {separator!r}"
            )
        cells += [""] * (len(names) - len(cells))
    return record_parsing.convert_records(convert_table(names, body), path)


def parse_table(text: str, path: Path, intent_index: int, dialect: dict[str, Any]) -> list[CsvRow]:
    """Excel quotes TSV cells and other tools never do, so a stray quote in a TSV is literal."""
    separator = dialect["delimiter"]
    try:
        table = list(iter_csv_rows(text, path, strict=True, **dialect))
        labels = {cells[intent_index].strip() for _, cells in table if cells[intent_index:]} - {""}
        for location, cells in table:
            inner_lines = (line.strip() for cell in cells for line in cell.strip().split("\n")[:-1])
            parts = (line.split(separator) for line in inner_lines if separator in line)
            if any(separator == "\t" or labels.intersection(part) for part in parts):
                raise InputError(f"{location}: a stray quote makes one cell of several rows")
        return table
    except InputError:
        if separator != "\t":
            raise
        return list(iter_csv_rows(text, path, quoting=csv.QUOTE_NONE, **dialect))
