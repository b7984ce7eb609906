"""Convert records to rows. CSV columns and JSON keys follow the same rules.

A column is read by its name. If a file has no documented column of slots or of splits, one is
detected by its values. Any other column is logged as unused, and has no effect.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from joint_slu import slu
from joint_slu.errors import InputError
from joint_slu.logging_utils import logger
from joint_slu.readers import cell_parsing, schema, slot_columns, spans
from joint_slu.readers.annotation_tools import UNLABELLED, apply_annotations
from joint_slu.readers.cell_parsing import Columns, LocatedRecords, Record, is_empty, is_list
from joint_slu.readers.pretokenizer import get_dedup_key
from joint_slu.readers.schema import Lexicon, Row, Source, create_row, find_key, normalize_name
from joint_slu.readers.slot_columns import get_text_key, get_word_list_keys, split_items
from joint_slu.readers.spans import parse_text_row

PRODIGY_ANSWERS = {"accept", "reject", "ignore"}
# Of the column `checked`. A spreadsheet writes TRUE and FALSE in its own language.
TRUE_VALUES = {"x", "yes", "y", "ok", "1", "✓", "✔", "✅", "☑", "true", "wahr", "vrai", "verdadero"}
FALSE_VALUES = {"", "no", "n", "0", "☐", "false", "falsch", "faux", "falso"}
ANNOTATION_COLUMNS = {"text", "intent", "checked", "score", "count"}  # as predict.py --sheet writes
LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def convert_records(
    rows: LocatedRecords, name: object, lexicon: Lexicon | None = None, unused: Sequence[str] = ()
) -> Iterator[Row]:
    """`name` is the file's name in messages. `unused` lists what the caller has already skipped."""
    unused = list(unused)
    rows = apply_annotations(cell_parsing.parse_records(rows), unused)
    columns = cell_parsing.group_by_column(rows)
    span_keys, tag_keys = slot_columns.find_slot_keys(rows, columns)
    keys = list(dict.fromkeys(key for _, row in rows for key in row))
    keys_by_name = {normalize_name(key): key for key in keys}
    split_key = find_split_key(columns, len(rows))
    checked_key = keys_by_name.get("checked")
    answer_key = None
    if "answer" in keys and {get_cell(row, "answer") for _, row in rows} <= PRODIGY_ANSWERS:
        answer_key = "answer"

    skip_counts: Counter[str] = Counter()
    split_counts: Counter[str] = Counter()
    unused_keys: dict[str, None] = {}
    intents: set[str] = set()
    for location, row in rows:
        if checked_key and not is_marked(row, checked_key, location):
            skip_counts[f"not marked in '{checked_key}'"] += 1
            continue
        if answer_key and get_cell(row, answer_key) != "accept":
            skip_counts[f"whose 'answer' is {get_cell(row, answer_key)}"] += 1
            continue
        split = get_cell(row, split_key) if split_key else ""
        if split and split not in schema.SPLIT_VALUES:
            raise InputError(f"{location}: '{split_key}' is '{split}'; write train, dev or test")
        source = Source(lexicon=lexicon, split=schema.SPLIT_VALUES.get(split, ""), row=row)
        cells = {k: v for k, v in row.items() if k not in (split_key, checked_key, answer_key)}
        if UNLABELLED in row:
            skip_counts[f"with nothing in '{row[UNLABELLED]}'"] += 1
            continue
        example = convert_record(cells, location, source, span_keys, tag_keys)
        yield example
        intents.update(example.intents)
        split_counts[source.split or "train"] += 1
        unused_keys |= dict.fromkeys(k for k, v in cells.items() if not is_empty(v))

    if checked_key and not split_counts:
        raise InputError(f"{name}: no row is marked in '{checked_key}'; put an x in those to use")
    for reason, count in skip_counts.items():
        logger.info(f"note: {name}: skipped {count:,} {'row' if count == 1 else 'rows'} {reason}")
    if split_counts.keys() - {"train"}:
        sizes = ", ".join(f"{count:,} {split}" for split, count in split_counts.items())
        logger.info(f"note: {name}: '{split_key}' gives each row's split: {sizes}")
    if intents and all(map(str.isdigit, intents)):
        logger.info(
            f"note: {name}: the intents are numbers, such as {min(intents)}. Spotter starts from"
            " their names, so name them, or describe them with --labels"
        )
    generated_keys = ANNOTATION_COLUMNS if {"score", "count"} <= keys_by_name.keys() else set()
    unused += [f"'{key.strip()}'" for key in unused_keys if key not in generated_keys]
    schema.log_unused(name, unused)


def get_cell(row: Record, key: str) -> str:
    return "" if row.get(key) is None else str(row[key]).strip().lower()


def is_marked(row: Record, key: str, location: str) -> bool:
    mark = get_cell(row, key).rstrip("\ufe0f")  # the emoji variation selector
    if mark not in TRUE_VALUES | FALSE_VALUES:
        cause = f"'{key}' is '{mark[:40]}', which is no known mark"
        raise InputError(f"{location}: {cause}; write x, or leave it blank")
    return mark in TRUE_VALUES


def find_split_key(columns: Columns, row_count: int) -> str | None:
    """Return the documented key, or else that of a column of split names that includes train."""
    documented = {normalize_name(key): key for key in columns}
    if key := documented.get("split") or documented.get("partition"):
        return key
    keys_by_splits: dict[tuple[str | None, ...], str] = {}
    reserved_names = cell_parsing.TEXT_NAMES | cell_parsing.INTENT_NAMES
    for key, column in columns.items():
        if len(column) < row_count or normalize_name(key) in reserved_names:
            continue
        splits = tuple(schema.SPLIT_VALUES.get(get_cell(row, key)) for _, row in column)
        if all(splits) and "train" in splits:
            keys_by_splits.setdefault(splits, key)
    keys = list(keys_by_splits.values())
    if len(keys) > 1:
        raise InputError(
            f"{columns[keys[0]][0][0]}: both '{keys[0]}' and '{keys[1]}' could be the split;"
            " call the right one 'split'"
        )
    return keys[0] if keys else None


def find_intent_key(row: Record, location: str) -> str | None:
    if isinstance(row.get("accept"), list):  # Prodigy's choices, which supersede `label`
        return "accept"
    keys = [key for key in row if not spans.is_span_list(row[key])]
    return find_key(schema.INTENT_NAME_TIERS, keys, location)


def convert_record(
    row: Record, location: str, source: Source, span_keys: set[str], tag_keys: set[str]
) -> Row:
    """Convert `row`, and remove from it each key that is used."""
    all_keys = list(row)
    tag_cells, span_cells = pop_slot_cells(row, span_keys, tag_keys)  # `labels` may be either
    text_key = find_key(schema.TEXT_NAME_TIERS, tuple(row), location) or get_text_key(row)
    key = find_intent_key(row, location)
    if not text_key and not get_word_list_keys(row):
        raise schema.create_missing_key_error("text", all_keys, location)
    if not key:
        raise schema.create_missing_key_error("intent", all_keys, location)
    intents = parse_intent_cell(row.pop(key), key, location)
    template = create_row((), (), intents, location, source)

    if has_raw_text(row, text_key, has_tags=bool(tag_cells)):
        parses = parse_text(row, text_key, span_cells, template)
    elif key := next((key for key in span_cells if not is_empty(span_cells[key])), None):
        raise InputError(f"{location}: '{key}' would be lost; spans need a 'text' that is a string")
    elif tag_cells:
        parses = {}
    else:
        parses = parse_word_list(row, template)
    parses |= parse_tags(row, tag_cells, template)
    row.pop(text_key, None)

    example = select_parse(parses)
    validate_unicode("".join([*example.words, *example.tags, *example.intents]), location)
    return example


def validate_unicode(text: str, location: str) -> None:
    if LONE_SURROGATE.search(text):
        raise InputError(f"{location}: half of a \\u surrogate pair; write the whole character")


def pop_slot_cells(row: Record, span_keys: set[str], tag_keys: set[str]) -> tuple[Record, Record]:
    """Remove and return the row's cells of tags and its cells of spans."""
    tag_cells, span_cells = {}, {}
    for key, value in list(row.items()):
        if key in tag_keys and split_items(value):
            tag_cells[key] = row.pop(key)
        elif key in span_keys:
            span_cells[key] = row.pop(key)
        elif key in tag_keys and not is_empty(value):  # which parse_tags rejects
            tag_cells[key] = row.pop(key)
    return tag_cells, span_cells


def has_raw_text(row: Record, text_key: str, has_tags: bool) -> bool:
    """Whether the row is read as a text, and not only as a list of words."""
    text = row.get(text_key)
    if not has_tags:  # then a word list beside a text may hold keywords
        return bool(text_key) and not (is_list(text) and get_word_list_keys(row))
    is_word_list = is_list(cell_parsing.parse_cell(text)) and bool(split_items(text))
    return isinstance(text, str) and bool(text) and not is_word_list


def parse_text(row: Record, text_key: str, span_cells: Record, template: Row) -> dict[str, Row]:
    """Parse the text with its spans or markup, and with `annot_utt`. Remove the markup in `row`."""
    text, location = row[text_key], template.location
    if not isinstance(text, str):
        raise InputError(f"{location}: '{text_key}' is {text!r:.40}, and must be a string")
    validate_unicode(text, location)
    intents = list(template.intents)
    parses = {}
    if isinstance(row.get("annot_utt"), str) and row["annot_utt"]:
        unmarked = spans.parse_massive(row.pop("annot_utt"), text, location)
        parses["annot_utt"] = parse_text_row(*unmarked, intents, location, template.source)

    keys = [key for key in span_cells if not cell_parsing.is_blank(span_cells[key])]
    is_doccano = is_list(row.get("Comments"))
    slots = []
    for key in keys:
        slots += spans.parse_spans(text, span_cells[key], f"{location}, '{key}'", is_doccano)
    parse = parse_text_row(text, slots if keys else None, intents, location, template.source)
    row[text_key] = parse.text
    return parses | {keys[0] if keys else text_key: parse}


def parse_word_list(row: Record, template: Row) -> dict[str, Row]:
    """Parse a row with no text and no tag column. Here `tags` is never a list of keywords."""
    if not cell_parsing.is_blank(row.get("tags")):
        return parse_tags(row, {"tags": row.pop("tags")}, template)
    key = get_word_list_keys(row)[0]
    words = tuple(validate_strings(row.pop(key), key, template.location))
    source = template.source._replace(tagged=False)
    return {key: replace(template, words=words, tags=("O",) * len(words), source=source)}


def parse_tags(row: Record, tag_cells: Record, template: Row) -> dict[str, Row]:
    """Align each cell of tags with the row's words. Remove the word list that is used."""
    location = template.location
    parses = {}
    words_keys = set()
    for key, value in tag_cells.items():
        tags = [tag.strip() for tag in split_items(value)]
        if not tags:
            raise InputError(f'{location}: "{key}" must be a list of strings, such as "B-city"')
        if slot_columns.is_number_list(tags):
            raise slot_columns.create_numeric_tags_error(location)
        tags = schema.parse_bio_tags(tags, location)
        words_key = slot_columns.find_words_key(row, len(tags))
        if not words_key:
            raise create_length_error(row, key, len(tags), location)
        words = tuple(word.strip() for word in split_items(row[words_key]))
        parses[key] = replace(template, words=words, tags=tuple(tags))
        words_keys.add(words_key)
    for key in words_keys:
        del row[key]
    return parses


def create_length_error(row: Record, tags_key: str, tag_count: int, location: str) -> InputError:
    words_key = [*get_word_list_keys(row), get_text_key(row)][0]
    words = row[words_key]
    if words and not split_items(words):
        return InputError(f'{location}: "{words_key}" must be a list of strings')
    cause = f'{len(split_items(words))} words and {tag_count} tags, so "{tags_key}" would be lost'
    advice = 'give one tag per word, and separate the words by spaces or list them in "words"'
    return InputError(f"{location}: {cause}; {advice}")


def select_parse(parses: dict[str, Row]) -> Row:
    """Return one of a row's parses, and raise if two keys give different slots.

    A text with no markup, or with an empty list of spans, contradicts nothing.
    """
    if len(parses) == 1:
        return next(iter(parses.values()))
    values = {key: get_slot_values(parse) for key, parse in parses.items()}
    keys = [key for key, parse in parses.items() if values[key] or not parse.source.text]
    expected = values[keys[0]] if keys else []
    for key in keys:
        if values[key] != expected:
            raise InputError(
                f"{parses[key].location}: '{keys[0]}' and '{key}' give different slots;"
                " correct one, or remove it"
            )
    matching = [parse for key, parse in parses.items() if values[key] == expected]
    return max(matching, key=lambda parse: parse.source.tagged)


def get_slot_values(parse: Row) -> list[tuple[str, str]]:
    """Return each slot's type and value, ignoring case, punctuation and tokenization."""
    return [
        (slot_type, get_dedup_key("".join(parse.words[start:end])))
        for slot_type, start, end in slu.spans(parse.tags)
    ]


def parse_intent_cell(value: Any, key: str, location: str) -> list[str]:
    if isinstance(value, dict) and "choices" in value:  # Label Studio's
        value = value["choices"]
    if value is None or isinstance(value, str):
        return schema.parse_intents(value or "")
    if not isinstance(value, list | dict):
        raise InputError(f"{location}: '{key}' is {value!r:.40}; give a string, a number or a list")
    return [name for name in validate_strings(value, key, location) if name != schema.NO_INTENT]


def validate_strings(value: Any, key: str, location: str) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        is_word_list = normalize_name(key) in ("words", "tokens")
        expected = "strings" if is_word_list else 'names, such as ["refund"]'
        raise InputError(f'{location}: "{key}" must be a list of {expected}')
    return [item.strip() for item in value]
