"""The `Row` type, and the file reading and label parsing that all readers share."""

import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import regex

from joint_slu.errors import InputError
from joint_slu.logging_utils import logger
from joint_slu.readers.pretokenizer import MAX_CHARACTERS, to_nfc
from joint_slu.slu import Example

NO_INTENT = "[]"  # the label of an example with no intent, in every format
TAG = re.compile(r"[Oo]|[BIESLUbieslu]-.+")
INVISIBLE = re.compile("[\u200b\u200e\u200f\u2060\ufeff\u00ad\u202a-\u202e]")
SPLIT_FILES = {"train": "train", "dev": "dev", "valid": "dev", "test": "test"}
VALIDATION_STEMS = ("val", "validation")  # dev too, but in a Rasa project such a file holds a topic
SPLIT_FILES |= dict.fromkeys(VALIDATION_STEMS, "dev")
SPLIT_FILES |= {"training_data": "train", "test_data": "test"}  # as `rasa data split` names them
SPLIT_VALUES = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLIT_VALUES |= dict.fromkeys(["dev", "val", "valid", "validation"], "dev")
REPEAT = re.compile(r"(\)?)\{(\d+)[,}]")  # the minimum count, as in x{3} or (xy){2,5}
MAX_REPEATS = 100_000
MAX_LISTED_NAMES = 50  # in one message
FORMATS_ADVICE = "see the formats in docs/your-data.md; `fit` takes Parquet or Excel through pandas"
# The accepted column names. An earlier set takes precedence.
TEXT_NAME_TIERS = (
    {"text"},
    {"utterance"},
    {"texts", "utterances", "utt", "sentence", "sentences", "query", "question", "message"}
    | {"example", "examples", "phrase", "training phrase", "request", "input", "instruction"},
    {"pattern", "patterns"},
)
INTENT_NAME_TIERS = (
    {"intents"},
    {"intent", "intent name", "intent label", "label text", "cats"},
    {"label", "labels"},
    {"category", "class"},
    {"tag"},
)


class Slot(NamedTuple):
    type: str
    start: int  # text[start:end]
    end: int
    canonical: Any = None  # the value that the data maps that text to
    entity: str = ""  # the type without Rasa's role or group: city, for city.departure


@dataclass
class Lexicon:
    """Values that a file lists apart from its examples."""

    synonyms: dict[str, str] = field(default_factory=dict)  # surface form to canonical value
    lookups: dict[str, list[str]] = field(default_factory=dict)  # a slot type's values
    patterns: dict[str, list[str]] = field(default_factory=dict)  # and its regular expressions
    locations: dict[str, str] = field(default_factory=dict)  # of each table and pattern, by name

    def add_lookup(self, name: str, values: list[str], location: str) -> None:
        self.lookups.setdefault(name, []).extend(values)
        self.locations.setdefault(name, location)

    def add(self, other: "Lexicon") -> None:
        self.synonyms |= other.synonyms
        self.locations = other.locations | self.locations
        for name, values in other.lookups.items():
            self.lookups.setdefault(name, []).extend(values)
        for name, patterns in other.patterns.items():
            self.patterns.setdefault(name, []).extend(patterns)

    def add_pattern(self, name: str, pattern: str, location: str) -> None:
        try:
            regex.compile(validate_pattern(pattern))
        except (regex.error, RecursionError, OverflowError, ValueError) as error:
            raise InputError(f"{location}: not a usable regular expression ({error})") from None
        self.patterns.setdefault(name, []).append(pattern)
        self.locations.setdefault(name, location)


def validate_pattern(pattern: str) -> str:
    """Compiling unrolls each repetition, so \\d{100000000} would take gigabytes."""
    repeats = REPEAT.findall("".join(pattern.split()))
    group_total = math.prod(max(int(count), 1) for bracket, count in repeats if bracket)  # may nest
    longest = max((int(count) for bracket, count in repeats if not bracket), default=1)
    if group_total * max(longest, 1) > MAX_REPEATS:
        raise ValueError(f"its counts in braces multiply to over {MAX_REPEATS:,}; use + instead")
    return pattern


class Source(NamedTuple):
    """An example's metadata from its file, beyond its words, tags and intents."""

    text: str = ""  # the raw text, or "" if the example was pretokenized
    slots: tuple[Slot, ...] = ()
    tagged: bool = True  # false if it has no slot annotation, not even an empty one
    lexicon: Lexicon | None = None
    split: str = ""  # set if the file assigns the example to a split
    row: dict[str, Any] | None = None  # all its columns, for evaluate.py --by
    file_is_tagged: bool = True  # false if no row of its file has a slot annotation


@dataclass(frozen=True, eq=False)
class Row(Example):
    """An example from a user's data, with its source and location. Neither affects equality."""

    location: str = ""  # file and line, for messages
    source: Source = Source()
    held_out_index: int | None = None  # its index in train, if it was taken from there for dev

    @classmethod
    def of(cls, example: Example) -> "Row":
        if isinstance(example, Row):
            return example
        return cls(example.words, example.tags, example.intents)

    @property
    def text(self) -> str:
        return self.source.text or " ".join(self.words)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Example):
            return NotImplemented
        return (self.words, self.tags, self.intents) == (other.words, other.tags, other.intents)

    def __hash__(self) -> int:
        return hash((self.words, self.tags, self.intents))


def create_row(
    words: Iterable[str], tags: Iterable[str], intents: Iterable[str], location: str, source: Source
) -> Row:
    return Row(tuple(words), tuple(tags), frozenset(intents), location, source)


RowSplits = dict[str, list[Row]]  # by name: train, dev, test


def parse_intents(label: str, separator: str = "#") -> list[str]:
    """Split `a#b` or `a # b` into intent names. NO_INTENT gives an empty list.

    A `separator` that is not between two names is part of a name: `FAQ #1`, `C# help`, `18+ only`.
    """
    label = label.strip()
    if label == NO_INTENT:
        return []
    parts = label.split(f" {separator} " if f" {separator} " in label else separator)
    are_names = all(part[:1].isalnum() and part == part.strip() for part in parts)
    is_numbered = any(map(str.isdigit, parts)) and not all(map(str.isdigit, parts))
    if are_names and not is_numbered:
        return parts
    return [label if label.strip(separator) else ""]


def strip_invisible(label: str) -> str:
    """Remove the surrounding spaces and zero-width characters that a pasted label may have."""
    return to_nfc(INVISIBLE.sub("", label).strip().rstrip("\u200c\u200d"))


def get_split_name(stem: str) -> str | None:
    return SPLIT_FILES.get(stem.lower())


def log_unused(path: object, unused: Iterable[str]) -> None:
    """Log the files, columns or keys that a reader did not use, in one line."""
    if names := [name[:80] for name in dict.fromkeys(unused)]:
        more = f", and {len(names) - MAX_LISTED_NAMES:,} more" if names[MAX_LISTED_NAMES:] else ""
        logger.info(f"note: {path}: not used: {', '.join(names[:MAX_LISTED_NAMES])}{more}")


def read_text(path: Path) -> str:
    encoding = '"CSV UTF-8"' if path.suffix.lower() == ".csv" else "UTF-8"
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8; save the file as {encoding}") from None
    if "\0" in text:  # UTF-16 with no byte order mark decodes to text with NULs
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text; save the file as {encoding}")
    return text.replace("\n\ufeff", "\n")  # files joined with `cat` carry their byte order marks


def iter_lines(text: str, newline: str | None = None) -> Iterator[str]:
    """Not splitlines(), which also breaks at characters that a JSON string may hold."""
    return io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline=newline)


def read_lines(path: Path) -> Iterator[str]:
    """Yield the file's stripped lines, without trailing blank lines."""
    return (line.lstrip("\ufeff").strip() for line in iter_lines(read_text(path).rstrip()))


def validate_size(size: int, location: str, prefix: str = "") -> None:
    if size > MAX_CHARACTERS:
        cause = f"{prefix}{size:,} characters, and the limit is {MAX_CHARACTERS:,}"
        raise InputError(f"{location}: {cause}; shorten it")


def parse_tag(tag: str, location: str) -> str:
    """Convert a BIO, BIOES or BILOU tag to BIO."""
    if tag in ("O", "o"):
        return "O"
    validate_size(len(tag), location, "a tag of ")
    if TAG.fullmatch(tag):
        return ("B-" if tag[0] in "BSUbsu" else "I-") + strip_invisible(tag[2:])
    raise InputError(f"{location}: the tag '{tag}' is not O, B-<type> or I-<type>")


def parse_bio_tags(tags: Sequence[str], location: Sequence[str] | str) -> list[str]:
    """`location` is one location for all tags, or a list with one for each."""
    bio_tags = list(tags)
    for i, tag in enumerate(tags):
        if tag != "O":
            bio_tags[i] = parse_tag(tag, location if isinstance(location, str) else location[i])
            if i and tags[i - 1][0] in "ELSUelsu" and bio_tags[i] != "O":  # that slot has ended
                bio_tags[i] = "B" + bio_tags[i][1:]
    return bio_tags


@lru_cache(maxsize=10_000)
def normalize_name(name: str) -> str:
    return strip_invisible(name).replace("_", " ").strip().lower()


def find_key(tiers: Sequence[set[str]], names: Sequence[str], location: str) -> str | None:
    """Return the one of `names` that is in the earliest of `tiers`, and raise if two tie."""
    for tier in tiers:
        matches = [name for name in names if normalize_name(name) in tier]
        if len(matches) > 1:
            field_name = "text" if tiers is TEXT_NAME_TIERS else "intent"
            raise InputError(
                f"{location}: both '{matches[0]}' and '{matches[1]}' could be the {field_name};"
                f" call one '{field_name}', and the other something else"
            )
        if matches:
            return matches[0]
    return None


def create_missing_key_error(key: str, names: Sequence[str], location: str) -> InputError:
    listing = ", ".join(f"'{name[:40]}'" for name in names[:MAX_LISTED_NAMES])
    return InputError(
        f"{location}: found {listing}, but no '{key}'. Name a 'text' and an 'intent' in the header"
        f" or keys, or {FORMATS_ADVICE}"
    )


def create_format_error(location: object, text: str) -> InputError:
    return InputError(f"{location}: found {text}, which is an unsupported format; {FORMATS_ADVICE}")
