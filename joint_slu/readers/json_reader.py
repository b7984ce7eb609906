"""JSON files and JSON Lines, including objects that contain several rows."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from joint_slu.errors import InputError, summarize_exception
from joint_slu.readers import record_parsing, schema
from joint_slu.readers.annotation_tools import UNLABELLED, parse_task
from joint_slu.readers.cell_parsing import TEXT_NAMES, Record, is_too_deep
from joint_slu.readers.schema import Lexicon, Row, find_key, parse_intents, read_text
from joint_slu.readers.spans import parse_text_row

Records = Iterable[tuple[str, Record]]  # each with its location
SEPARATOR = re.compile(r"[\s,]*")  # between two objects
NLUPP_FOLDS = {"train": range(14), "dev": range(14, 16), "test": range(16, 20)}  # our own split
CLINC_FILE = "data_full.json"


def parse_number(number: str | float) -> int | float:
    """Data frames hold an offset of 5 as 5.0."""
    return int(value) if (value := float(number)).is_integer() else value


DECODER = json.JSONDecoder(parse_float=parse_number)


def read_json(path: Path, lexicon: Lexicon | None = None) -> Iterator[Row]:
    """Read an array of objects, or a sequence of concatenated objects."""
    items = iter_json_values(read_text(path).replace("\r\n", "\n").replace("\r", "\n"), path)
    if re.fullmatch(r"fold\d+", path.stem):  # NLU++ leaves the key out where there is no intent
        items = ((k, {"intents": []} | v if isinstance(v, dict) else v) for k, v in items)
    return parse_json_rows(items, path, lexicon or Lexicon())


def iter_json_values(text: str, path: Path) -> Iterator[tuple[str, Any]]:
    """Decode one value at a time, which gives each its line number and takes little memory."""

    def skip_separator(position: int) -> int:
        return SEPARATOR.match(text, position).end()  # type: ignore[union-attr]

    offset, line, previous_offset, in_array = skip_separator(0), 1, 0, False
    while offset < len(text) or in_array:
        line, previous_offset = line + text.count("\n", previous_offset, offset), offset
        if text.startswith("]" if in_array else "[", offset):
            offset, in_array = skip_separator(offset + 1), not in_array
            continue
        try:
            row, offset = DECODER.raw_decode(text, offset)
            if is_too_deep(row):
                raise RecursionError  # as the decoder does for a still deeper row
        except (ValueError, RecursionError) as error:
            line = line if path.suffix == ".jsonl" else getattr(error, "lineno", line)
            raise create_json_error(error, f"{path}, line {line}") from None
        yield f"{path}, line {line}", row
        offset = skip_separator(offset)


def create_json_error(error: Exception, location: str) -> InputError:
    cause = "nested too deeply" if isinstance(error, RecursionError) else error
    return InputError(f"{location}: not JSON ({getattr(error, 'msg', cause)})")


def parse_json_rows(items: Iterable[tuple[str, Any]], name: Any, lexicon: Lexicon) -> Iterator[Row]:
    records: list[tuple[str, Record]] = []
    unused: list[str] = []
    for location, item in items:
        if not isinstance(item, dict):
            expected = "an object with text and intent"
            raise InputError(f"{location}: found {item!r:.40}; expected {expected}")
        records += extract_records(item, location, lexicon, unused)
    return record_parsing.convert_records(records, name, lexicon, unused)


def is_public_set(root: Path) -> bool:
    """Detect NLU++ and CLINC150, whose splits have no files, only virtual paths: `root/train`."""
    is_clinc = root.name == CLINC_FILE or (root / CLINC_FILE).is_file()
    return is_clinc or all((root / f"fold{n}.json").is_file() for n in range(20))


def read_public_split(root: Path, split: str) -> Iterator[Row]:
    path = root if root.name == CLINC_FILE else root / CLINC_FILE
    if not path.is_file():
        for n in NLUPP_FOLDS.get(split, []):
            yield from read_json(root / f"fold{n}.json")
        return
    try:
        parts, name = json.loads(read_text(path)), split.replace("dev", "val")
        for part in (name, f"oos_{name}"):
            for n, (text, intent) in enumerate(parts[part], 1):
                intents = [] if intent == "oos" else [intent]
                yield parse_text_row(text, None, intents, f"{path}, {part} {n}")
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise InputError(f"{path}: not CLINC150's file ({summarize_exception(error)})") from None


def extract_records(item: Record, location: str, lexicon: Lexicon, unused: list[str]) -> Records:
    """Return the rows in `item`. Add its synonyms to `lexicon`, and its other keys to `unused`."""
    intents = item.get("intents")
    is_nested = isinstance(intents, list) and any(isinstance(entry, dict) for entry in intents)
    if isinstance(item.get("data"), dict) and {"annotations", "predictions"} & item.keys():
        expected_format = "a task of Label Studio's JSON export"
        records: Records = parse_task(item, location, unused)
    elif "rasa_nlu_data" in item:
        expected_format = "Rasa's JSON"
        records = extract_rasa_records(item, location, lexicon, unused)
    elif isinstance(item.get("patterns"), list) or (is_nested and "text" not in item):
        expected_format = '{"intents": [{"tag": name, "patterns": [text, ...]}]}'
        records = extract_pattern_records(item, location, unused)
    elif item and all(map(is_row, item.values())):
        cause = "the rows are keyed by id, and must be a list"
        raise InputError(f"{location}: {cause}; save the values")
    else:
        return [(location, item)]
    try:
        return list(records)
    except (LookupError, TypeError, AttributeError):
        raise InputError(f"{location}: expected {expected_format}") from None


def is_row(value: Any) -> bool:
    names = set(map(schema.normalize_name, value)) if isinstance(value, dict) else set()
    return bool(names & (TEXT_NAMES | {"words", "tokens"}))


def extract_pattern_records(item: Record, location: str, unused: list[str]) -> Records:
    for intent in [item] if "patterns" in item else item["intents"]:
        intent_key = find_key(schema.INTENT_NAME_TIERS, tuple(intent), location)
        text_key = find_key(schema.TEXT_NAME_TIERS, tuple(intent), location)
        if not (intent_key and text_key):
            missing_key = "text" if intent_key else "intent"
            raise schema.create_missing_key_error(missing_key, list(intent), location)
        unused += [f"'{k}'" for k in intent | item if k not in ("intents", intent_key, text_key)]
        texts = [text for text in extract_texts(intent[text_key]) if text.strip()]
        if not texts:
            unused.append(f"the intent '{intent[intent_key]}', which has no texts")
        for n, text in enumerate(texts, 1):
            row = {"text": text, "intents": [str(intent[intent_key])]}
            yield f"{location}, {str(intent[intent_key])[:80]} {n}", row


def extract_rasa_records(
    item: Record, location: str, lexicon: Lexicon, unused: list[str]
) -> Records:
    data = dict(item["rasa_nlu_data"])
    for synonym in data.pop("entity_synonyms", None) or []:
        lexicon.synonyms |= dict.fromkeys(extract_texts(synonym["synonyms"]), str(synonym["value"]))
    for table in data.pop("lookup_tables", None) or []:
        lexicon.add_lookup(str(table["name"]), extract_texts(table["elements"]), location)
    for feature in data.pop("regex_features", None) or []:
        lexicon.add_pattern(str(feature["name"]), str(feature["pattern"]), location)
    for part in ("common_examples", "intent_examples", "entity_examples"):
        for n, row in enumerate(data.pop(part, None) or [], 1):
            name = row.pop("intent", None)  # Rasa lets a row have none
            label = {"intents": parse_intents(name, "+")} if name else {UNLABELLED: "intent"}
            yield f"{location}, {part} {n}", row | label
    unused += [f"'{key}'" for key, value in data.items() if value]


def extract_texts(value: Any) -> list[str]:
    texts = [value] if isinstance(value, str) else value
    if any(isinstance(text, dict | list) for text in texts):
        raise TypeError
    return list(map(str, texts))
