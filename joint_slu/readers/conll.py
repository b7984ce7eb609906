"""Files of words and their tags: the papers' two formats, and CoNLL's columns under # comments.

CoNLL's first example shows which column is which, unless CoNLL-U Plus's comment names them:
`# global.columns = ID FORM TAG INTENT`.
"""

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from joint_slu.errors import InputError
from joint_slu.logging_utils import logger
from joint_slu.readers import schema
from joint_slu.readers.schema import TAG, Row, Source, create_row, log_unused, parse_intents

NumberedLines = list[tuple[int, str]]
THREE_FILES = ("seq.in", "seq.out", "label")
COMMENT = re.compile(r"#+\s*([\w.-]+)\s*[=:]\s*(.*)")
NON_WORD_ID = re.compile(r"\d+[-.]\d+\s")
USED_COLUMNS = ("ID", "FORM", "TAG", "INTENT")
MAX_TAGS = 3  # on a word's line. A line with more is a whole sentence
COLUMNS_ADVICE = "name the columns in a first line, such as: # global.columns = ID FORM TAG INTENT"


def iter_paragraphs(path: Path) -> Iterator[NumberedLines]:
    """Yield each run of nonblank lines, with their line numbers."""
    numbered = groupby(enumerate(schema.read_lines(path), 1), key=lambda row: bool(row[1]))
    return (list(group) for is_nonblank, group in numbered if is_nonblank)


def validate_block(lines: NumberedLines, path: Path) -> tuple[list[list[str]], list[str]]:
    """Require `word tag` lines and then a line of intents. Return their fields and locations."""
    rows = [line.split() for _, line in lines]
    locations = [f"{path}, line {number}" for number, _ in lines]
    has_intents = len(rows[-1]) == 1
    for fields, location in zip(rows[:-1] if has_intents else rows, locations, strict=False):
        if len(fields) == 1:
            raise InputError(
                f"{location}: '{fields[0][:80]}' is a word with no tag,"
                " or an intent with no blank line after it"
            )
        if len(fields) > 2:
            raise InputError(
                f"{location}: {len(fields)} fields; a line holds one word and its tag,"
                " or the intents with no spaces"
            )
    if not has_intents:
        raise InputError(
            f"{path}, lines {lines[0][0]} to {lines[-1][0]}: the example has no intent line;"
            " add one last"
        )
    return rows, locations


def read_blocks(path: Path) -> Iterator[Row]:
    """Read a user's file in the benchmarks' format. slu.py reads only the benchmarks' own files."""
    for lines in iter_paragraphs(path):
        yield parse_block(lines, path)


def parse_block(lines: NumberedLines, path: Path) -> Row:
    rows, locations = validate_block(lines, path)
    *word_rows, [label] = rows
    words = [word for word, _ in word_rows]
    tags = schema.parse_bio_tags([tag for _, tag in word_rows], locations)
    return create_row(words, tags, parse_intents(label), locations[0], Source())


def read_three_files(directory: Path) -> Iterator[Row]:
    """Line n of seq.in, seq.out and label holds example n's words, tags and intents."""
    for name in THREE_FILES:
        if not (directory / name).is_file():
            raise InputError(f"{directory}: no {name}; it needs seq.in, seq.out and label")
    names = {path.name for path in directory.glob("[!.]*")}
    log_unused(directory, sorted(names - set(THREE_FILES)))
    columns = [list(schema.read_lines(directory / name)) for name in THREE_FILES]
    for name, column in zip(THREE_FILES, columns, strict=True):
        if len(column) != len(columns[0]):
            raise InputError(
                f"{directory / name} has {len(column)} lines, and seq.in has {len(columns[0])};"
                " each needs one line per example"
            )
    seq_in, seq_out = (str(directory / name) for name in THREE_FILES[:2])
    for number, (words, tags, intents) in enumerate(zip(*columns, strict=True), 1):
        if words or tags or intents:
            bio_tags = schema.parse_bio_tags(tags.split(), f"{seq_out}, line {number}")
            location = f"{seq_in}, line {number}"
            yield create_row(words.split(), bio_tags, parse_intents(intents), location, Source())


def read_conll(path: Path) -> Iterator[Row]:
    columns: list[str] = []
    comments: dict[str, str] = {}
    unused: set[str] = set()
    dev_test_count = 0
    is_first = True
    for lines in iter_paragraphs(path):
        word_lines = extract_word_lines(lines, comments)
        if not word_lines:
            continue
        columns = comments.pop("global.column", "").upper().split() or columns
        label = comments.pop("intent" if "intent" in comments else "label", None)
        source = Source(split=schema.SPLIT_VALUES.get(comments.pop("split", "").lower(), ""))
        unused.update(f"# {name}" for name in comments)
        comments = {}
        rows = [split_fields(line) for _, line in word_lines]
        if is_first and not columns:
            validate_tagged_lines(word_lines, path)
        is_first = False
        if label is None and not columns and min(map(len, rows)) < 3:
            yield parse_block(word_lines, path)
            continue

        locations = [f"{path}, line {number}" for number, _ in word_lines]
        for location, (_, line) in zip(locations, word_lines, strict=True):
            validate_column_count(line, columns or [""] * len(rows[0]), location)
        columns = columns or infer_columns(rows, label is None, locations[0])
        cells_by_column = dict(zip(columns, zip(*rows, strict=True), strict=True))
        yield build_row(cells_by_column, label, locations, source)
        dev_test_count += source.split in ("dev", "test")
    if dev_test_count:
        logger.info(f"note: {path}: '# split' puts {dev_test_count:,} examples in dev or test")
    unused.update(f"column {n}" for n, name in enumerate(columns, 1) if name not in USED_COLUMNS)
    log_unused(path, sorted(unused))


def validate_column_count(line: str, columns: list[str], location: str) -> None:
    field_count = len(split_fields(line))
    cells = line.split("\t")
    if field_count < len(columns) == len(cells) and "" in cells:
        empty_index = cells.index("")
        field_name = "the word" if columns[empty_index] == "FORM" else f"column {empty_index + 1}"
        raise InputError(f"{location}: {field_name} is empty; fill it in, or remove the line")
    if field_count != len(columns):
        raise InputError(f"{location}: {field_count} columns, not {len(columns)}")


def validate_tagged_lines(lines: NumberedLines, path: Path) -> None:
    """At least half of an example's lines must look like a word with its tags."""
    tag_counts = [sum(bool(TAG.fullmatch(cell)) for cell in line.split()[1:]) for _, line in lines]
    tagged_count = sum(0 < count <= MAX_TAGS for count in tag_counts)
    word_count = max(len(lines) - 1, 1)  # the last line may hold the intents
    if 2 * tagged_count < word_count:
        number, line = lines[0]
        location = f"{path}, line {number}"
        raise schema.create_format_error(location, f"'{line[:60]}', not a word and its tag")


def extract_word_lines(lines: NumberedLines, comments: dict[str, str]) -> NumberedLines:
    """Return a paragraph's lines that hold a word, and add its `# key = value` to `comments`."""
    candidates = []
    for number, line in lines:
        if line[0] == "#" and not is_hashtag(line) and (match := COMMENT.fullmatch(line)):
            comments[match[1].lower().removesuffix("s")] = match[2]
        elif line.startswith("-DOCSTART-"):
            continue
        elif line[0] != "#" or any(map(TAG.fullmatch, line.split()[1:])):  # the word "#"
            candidates.append((number, line))
    # CoNLL-U numbers its words. An ID such as 2-3 or 2.1 is a multiword token or an empty node.
    word_lines = [row for row in candidates if not NON_WORD_ID.match(row[1])]
    is_numbered = all(line.split()[0] == str(n) for n, (_, line) in enumerate(word_lines, 1))
    return word_lines if word_lines and is_numbered else candidates


def is_hashtag(line: str) -> bool:
    """`#oslo: B-city` is a word with its tag, though it looks like a comment."""
    word, *fields = line.split()
    tags = [cell for cell in fields[-MAX_TAGS:] if cell[0].isupper() and TAG.fullmatch(cell)]
    is_known_comment = word.strip("#:=").lower() in ("", "intent", "intents", "label", "text")
    return bool(tags) and not is_known_comment


def build_row(
    columns: dict[str, tuple[str, ...]], label: str | None, locations: list[str], source: Source
) -> Row:
    if not {"FORM", "TAG"} <= columns.keys():
        raise InputError(f"{locations[0]}: no column is FORM, or none is TAG; {COLUMNS_ADVICE}")
    if label is None:
        labels = set(columns.get("INTENT", ())) - {"_", "-"}
        if len(labels) != 1:
            raise InputError(
                f"{locations[0]}: the example has {len(labels) or 'no'} intent labels; give it one,"
                " in a column or a comment such as: # intent = play#pause"
            )
        [label] = labels
    tags = schema.parse_bio_tags(columns["TAG"], locations)
    return create_row(list(columns["FORM"]), tags, parse_intents(label), locations[0], source)


def split_fields(line: str) -> list[str]:
    return [cell.strip() for cell in line.split("\t") if cell] if "\t" in line else line.split()


def infer_columns(rows: list[list[str]], needs_intent: bool, location: str) -> list[str]:
    """Return each column's name, or "" for an unused column."""
    columns = list(zip(*rows, strict=True))
    tag_counts = [sum(bool(TAG.fullmatch(cell)) for cell in column) for column in columns]
    word_index = 1 if all(map(str.isdigit, columns[0])) and any(tag_counts[2:]) else 0
    indices = range(word_index + 1, len(columns))
    max_count = max(tag_counts[word_index + 1 :], default=0)
    candidates = {"TAG": [i for i in indices if tag_counts[i] == max_count > 0]}
    if needs_intent:
        constant = (i for i in indices if len(set(columns[i]) - {"_", "-"}) == 1)
        candidates["INTENT"] = [i for i in constant if i not in candidates["TAG"]]
    names = {0: "ID"} | {word_index: "FORM"}
    for name, matches in candidates.items():
        if len(matches) > 1:
            both = f"both columns {matches[0] + 1} and {matches[1] + 1}"
            raise InputError(f"{location}: {both} could be the {name.lower()}; {COLUMNS_ADVICE}")
        names |= dict.fromkeys(matches, name)
    return [names.get(i, "") for i in range(len(columns))]
