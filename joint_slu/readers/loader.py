"""`joint_slu.load`: read data in any supported format as rows."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from joint_slu import slu
from joint_slu.errors import InputError
from joint_slu.readers import dataframe_reader, file_discovery, rasa, record_parsing, schema, spans
from joint_slu.readers.benchmarks import convert_to_rows, is_benchmark
from joint_slu.readers.schema import Lexicon, Row, RowSplits

IN_MEMORY = "rows"  # a run's `data`, if it was given rows and not files


def load(data: Any, title: str = "data", limited: bool = True) -> RowSplits:
    """Return the splits of a named data set, of files, or of rows in memory (`title` in messages).

    Unless `limited`, an example that is too long is kept, for a scorer to count as a miss.
    """
    name = get_data_name(data)
    if is_benchmark(name):
        return convert_to_rows(name, slu.load(name))
    if name == IN_MEMORY:
        parts = [("train", read_in_memory(data, title, limited))]
    else:
        parts = read_files(name, limited)

    splits: RowSplits = {split: [] for split in file_discovery.SPLITS}
    for file_split, rows in parts:
        for row in rows:
            split = file_split
            if file_split == "train" and row.source.split:  # a row may name its own split
                split = row.source.split
            splits[split].append(row)
    return {split: rows for split, rows in splits.items() if rows}


def load_split(data: Any, split: str, limited: bool = True) -> list[Row]:
    """Load `fit`'s `dev` or `test` argument: its split of that name, or else all its rows."""
    splits = load(data, split, limited)
    return splits.get(split) or [row for rows in splits.values() for row in rows]


def read_in_memory(data: Any, title: str, limited: bool) -> list[Row]:
    data = list(data) if isinstance(data, Iterator) else data
    if isinstance(data, list | tuple) and any(isinstance(item, slu.Example) for item in data):
        # Each row keeps its `file_is_tagged`: a subset of a tagged file may have no slot in it.
        rows = [convert_example(item, f"{title}[{index}]") for index, item in enumerate(data)]
        return file_discovery.validate_rows(rows, title, limited=limited)
    table = dataframe_reader.read_table(data, title)
    rows = file_discovery.validate_rows(table, title, limited=limited)
    return file_discovery.mark_if_untagged(rows)


def convert_example(example: Any, location: str) -> Row:
    """Copy an `Example` or a `Row`, without its split and its `held_out_index`."""
    if not isinstance(example, slu.Example):
        cause = f"found a {type(example).__name__} in a list of examples"
        raise InputError(f"{location}: {cause}; give only examples, or only dicts")
    words = get_strings(example, "words", (tuple, list), location)
    tags = get_strings(example, "tags", (tuple, list), location)
    intents = get_strings(example, "intents", (frozenset, set, tuple, list), location)
    source = Row.of(example).source._replace(split="")
    # `dataclasses.replace` keeps the old text, which later steps would read in place of the words.
    is_current = (words, tags) == spans.tokenize_with_slots(source.text, source.slots, location)
    if not is_current:
        words = [word.strip() for word in words]
        tags = schema.parse_bio_tags(tags, location)
        source = source._replace(text="", slots=())
    if any(tag != "O" for tag in tags):
        source = source._replace(tagged=True, file_is_tagged=True)
    return schema.create_row(words, tags, set(intents) - {schema.NO_INTENT}, location, source)


def get_strings(example: Any, field: str, types: tuple[type, ...], location: str) -> list[str]:
    value = getattr(example, field)
    if type(value) not in types or not all(isinstance(item, str) for item in value):
        expected = f"a {types[0].__name__} of strings"
        actual = " ".join(repr(value).split())[:40]  # a numpy array's repr has line breaks
        raise InputError(f"{location}: '{field}' is {actual}, and must be {expected}")
    record_parsing.validate_unicode("".join(value), location)
    return list(map(str, value))  # `sys.intern` rejects numpy's subclass of str


def read_files(name: str, limited: bool) -> list[tuple[str, list[Row]]]:
    """Return each file's split and rows. A lexicon-only file adds to every other file's lexicon."""
    parts = []
    lexicon_files = []
    for split, path in file_discovery.find_all_paths(name):
        try:
            parts.append((split, read_file(path, limited=limited)))
        except rasa.NoExamplesError as error:
            lexicon_files.append(error)
    if not parts:
        raise lexicon_files[0]
    if not lexicon_files:
        return parts

    for _, rows in parts:
        lexicon = rows[0].source.lexicon or Lexicon()  # shared by all rows of a file
        for lexicon_file in lexicon_files:
            lexicon.add(lexicon_file.lexicon)
        rows[:] = [replace(row, source=row.source._replace(lexicon=lexicon)) for row in rows]
    return parts


def read_file(path: str | Path, predictions: bool = False, limited: bool = True) -> list[Row]:
    rows = file_discovery.iter_file_rows(Path(path))
    validated = file_discovery.validate_rows(rows, path, predictions, limited)
    return file_discovery.mark_if_untagged(validated)


def get_data_name(data: Any) -> str:
    """Return the `data` that a run stores: a name or a path on each line, or else IN_MEMORY."""
    paths = data if isinstance(data, list | tuple) else [data]
    if paths and all(isinstance(path, str | Path) for path in paths):
        names = [name for path in paths for name in str(path).split("\n")]
        return "\n".join(map(file_discovery.resolve_data_name, names))
    return IN_MEMORY
