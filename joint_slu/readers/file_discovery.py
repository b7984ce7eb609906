"""Find each split's file, select its reader, and validate its rows."""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from joint_slu import download
from joint_slu.errors import InputError
from joint_slu.logging_utils import logger
from joint_slu.readers import conll, csv_reader, json_reader, rasa, schema
from joint_slu.readers.conll import THREE_FILES
from joint_slu.readers.markers import drop_boundary_markers
from joint_slu.readers.pretokenizer import to_nfc
from joint_slu.readers.schema import FORMATS_ADVICE, NO_INTENT, Row, get_split_name
from joint_slu.tokenization import MAX_WORDS

ReadFile = Callable[[Path], Iterator[Row]]
READERS: dict[str, ReadFile] = {
    **dict.fromkeys([".csv", ".tsv"], csv_reader.read_csv),
    **dict.fromkeys([".json", ".jsonl"], json_reader.read_json),
    **dict.fromkeys(rasa.SUFFIXES, rasa.read_rasa),
    **dict.fromkeys([".txt", ".conll", ".conllu", ".iob", ".bio"], conll.read_conll),
}
SPLITS = ("train", "dev", "test")
PREFERRED_SUFFIXES = (".txt", ".jsonl")  # these and directories take precedence over other formats


def iter_file_rows(path: Path) -> Iterator[Row]:
    if not path.exists() and json_reader.is_public_set(path.parent):
        return json_reader.read_public_split(path.parent, path.name)
    if path.is_dir():
        if any((path / name).exists() for name in THREE_FILES) or not rasa.assign_splits(path):
            return conll.read_three_files(path)
        return rasa.read_rasa(path)
    suffix = path.suffix.lower()
    if suffix not in READERS:
        raise InputError(
            f"{path}: found the suffix '{suffix}', and need one of {' '.join(READERS)};"
            f' unpack an archive, save a workbook as "CSV UTF-8", or {FORMATS_ADVICE}'
        )
    if suffix == ".txt":  # the first line distinguishes its three formats
        first_line = next(filter(None, schema.read_lines(path)), "")
        fields = first_line.split()
        if len(fields) == 2 and first_line[0] != "#" and schema.TAG.fullmatch(fields[1]):
            return conll.read_blocks(path)
        if csv_reader.find_header(first_line, path):
            return csv_reader.read_csv(path)
    return READERS[suffix](path)


def validate_rows(
    rows: Iterable[Row], path: object, predictions: bool = False, limited: bool = True
) -> list[Row]:
    """Return normalized rows. `predictions` allows blank intents. For `limited`, see `load`."""
    validated: list[Row] = []
    for row in rows:
        words, tags, intents = row.words, row.tags, row.intents
        location, source = row.location, row.source
        if limited:
            schema.validate_size(len(source.text or "".join(words)), location)
        schema.validate_size(sum(map(len, intents)), location, "intents of ")
        names = tuple(filter(None, map(schema.strip_invisible, intents)))
        error = ""
        if not words or not all(words):
            error = f"the example has {'an empty word' if words else 'no words'}"
        elif len(words) != len(tags):
            error = f"{len(words)} words and {len(tags)} tags; give one per word"
        elif len(words) > MAX_WORDS and limited:
            error = f"{len(words)} words, and the limit is {MAX_WORDS}; split it"
        elif intents and not names and not predictions:
            error = f"the example has no intent; name one, or write {NO_INTENT}"
        elif validated and bool(source.split) != bool(validated[0].source.split):
            location = validated[0].location if source.split else location
            error = "no split, though others have one; write train, dev or test"
        if error:
            raise InputError(f"{location}: {error}")
        words, tags, names = map(normalize_and_intern, (words, tags, names))
        validated.append(schema.create_row(words, tags, names, location, source))
    if not validated:
        raise InputError(f"{path}: no examples")
    return drop_boundary_markers(validated, path, predictions)


def mark_if_untagged(rows: list[Row]) -> list[Row]:
    """Clear `file_is_tagged` if none of `rows`, a whole file or table, has a slot annotation."""
    if any(row.source.tagged for row in rows):  # then a row with no markup has no slots
        return rows
    return [replace(row, source=row.source._replace(file_is_tagged=False)) for row in rows]


def normalize_and_intern(strings: Iterable[str]) -> tuple[str, ...]:
    """Normalize to NFC. Words and labels repeat, so each distinct one is stored once."""
    return tuple([sys.intern(text if text.isascii() else to_nfc(text)) for text in strings])


def resolve_data_name(data: str) -> str:
    """Return the data set's canonical name, or its absolute path."""
    path = Path(data).expanduser()
    if data and path.exists():
        path = path.resolve()
        return "sample" if path == download.SAMPLE_DIRECTORY.resolve() else str(path)
    names = ["sample", *download.PUBLIC_DATASETS]
    for name in names:
        if name.lower() == data.lower():
            return name
    raise InputError(f"no data at '{data}'; give --data a path, or one of {', '.join(names)}")


def find_split_paths(data: str) -> dict[str, Path]:
    """Map each split to its path. A single file, or a directory of one split, is train."""
    data = resolve_data_name(data)
    if data == "sample":
        return {split: download.SAMPLE_DIRECTORY / f"{split}.txt" for split in SPLITS}
    root = download.download_dataset(data) if data in download.PUBLIC_DATASETS else Path(data)
    entries = sorted(root.glob("[!.]*"))
    paths = {split: select_split_path(entries, split) for split in SPLITS}
    if not paths["train"] and json_reader.is_public_set(root):
        return {split: root / split for split in SPLITS}
    if root.is_file() or any((root / name).exists() for name in THREE_FILES):
        return {"train": root}
    if not paths["train"] and rasa.assign_splits(root):
        return {"train": root}  # Rasa's reader finds the splits inside
    if not any(paths.values()):
        listing = ", ".join(path.name for path in entries[:5]) or "nothing"
        raise InputError(f"{create_no_train_error(root)}. Found {listing}; {FORMATS_ADVICE}")
    schema.log_unused(root, (path.name for path in entries if path not in paths.values()))
    return {split: path for split, path in paths.items() if path}


def find_all_paths(data: str) -> list[tuple[str, Path]]:
    """`data` has one data set per line. If it has several, test.csv is the test split."""
    names, split_paths = data.split("\n"), list[tuple[str, Path]]()
    for name in names:
        paths, split = find_split_paths(name), get_split_name(Path(name).stem)
        if names[1:] and paths == {"train": Path(name)} and split in ("dev", "test"):
            logger.info(f"note: {name} is the {split} split, by its name")
            paths = {split: Path(name)}
        split_paths += paths.items()
    return split_paths


def select_split_path(entries: list[Path], split: str) -> Path | None:
    matches = [path for path in entries if get_split_name(path.stem) == split]
    # A directory named test may hold a program's tests.
    directories = filter(Path.is_dir, matches)
    paths = [p for p in directories if (p / "seq.in").exists() or rasa.assign_splits(p)]
    paths += [p for p in matches if p.suffix.lower() in PREFERRED_SUFFIXES]
    paths = paths or [p for p in matches if p.suffix.lower() in READERS]
    if len(paths) > 1:
        names = f"{paths[0].name} and {paths[1].name}"
        raise InputError(f"{paths[0].parent}: {names} are both {split}; keep one")
    return paths[0] if paths else None


def create_no_train_error(data: Path | str) -> InputError:
    cause = "no train.txt, train.csv or other train split"
    return InputError(f"{data}: {cause}; add one, or name a file")


def has_train_file(data: str | Path) -> bool:
    return select_split_path(list(Path(data).glob("*")), "train") is not None


def is_data_path(path: Path, data: str) -> bool:
    """Whether writing `path` would overwrite a data set's files, or change how they are found."""
    if "\n" in data:
        return any(is_data_path(path, name) for name in data.split("\n"))
    root = Path(data).expanduser()
    if path.is_file() and any(p.is_file() and p.samefile(path) for p in (root, *root.glob("*"))):
        return True
    for candidate in (path.absolute(), path.resolve()):  # they differ if there is a symlink
        for new_path in (part for part in (candidate, *candidate.parents) if not part.is_dir()):
            if new_path.parent == Path.cwd() and new_path.name.lower() == data.lower():
                return True  # a path takes precedence over a data set's name
            if not get_split_name(new_path.stem) and new_path.name not in THREE_FILES:
                continue
            if new_path.parent.resolve() == root.resolve() or has_train_file(new_path.parent):
                return True
    return False
