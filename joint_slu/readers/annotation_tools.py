"""The exports of doccano and Label Studio.

Both keep the columns that were imported, beside the annotation that corrects them. Only the
annotation is read. An export is recognized by keys that an ordinary table would not have, and never
by their order.
"""

from collections.abc import Iterator
from typing import Any

from joint_slu.errors import InputError
from joint_slu.readers import cell_parsing, schema
from joint_slu.readers.cell_parsing import (
    INTENT_NAMES,
    WORD_NAMES,
    Columns,
    LocatedRecords,
    Record,
    is_list,
    parse_cell,
)
from joint_slu.readers.schema import INTENT_NAME_TIERS, TEXT_NAME_TIERS, find_key, normalize_name
from joint_slu.readers.spans import is_span_list

UNLABELLED = "\0unlabelled"  # a row with this key is skipped. Its value is the empty key
LABEL_STUDIO_KEYS = {"annotation_id", "lead_time"}  # of its JSON-MIN and CSV exports
DOCCANO_CSV_KEYS = {"id", "label", "Comments"}  # an ordinary table may have these too
# Label Studio's metadata, and the documented columns that never hold intents.
NON_INTENT_NAMES = {"id", "annotator", "annotation id", "created at", "updated at", "lead time"}
NON_INTENT_NAMES |= cell_parsing.DOCUMENTED_NON_INTENT_NAMES


def apply_annotations(rows: LocatedRecords, unused: list[str]) -> LocatedRecords:
    """Drop the imported labels that the annotations replace, and append their keys to `unused`."""
    keys = {key for _, row in rows for key in row}
    is_unlabelled = cell_parsing.is_empty
    if keys >= LABEL_STUDIO_KEYS:
        intent_key = find_label_studio_intent_key(rows)
        slot_keys = find_label_studio_span_keys(rows)
        is_unlabelled = cell_parsing.is_blank  # `[]` is a choice, which means no intent
    elif all(is_from_doccano(row) for _, row in rows):
        intent_key, slot_keys = get_doccano_keys(rows)
    else:
        intent_key, slot_keys = None, []
    if not intent_key and keys >= DOCCANO_CSV_KEYS:
        validate_doccano_label(rows)
    if not intent_key and not slot_keys:
        return rows

    records = []
    for location, row in rows:
        record = {key: value for key, value in row.items() if key not in (intent_key, *slot_keys)}
        imported_keys = []
        if intent_key:
            imported_keys += [key for key in record if has_intents(key, record[key])]
        if slot_keys:
            imported_keys += [key for key in record if has_slots(key, record[key])]
        unused += [f"'{key}'" for key in imported_keys if record[key]]
        record = {key: value for key, value in record.items() if key not in imported_keys}
        if slot_keys:
            record["slots"] = concatenate_spans([row[key] for key in slot_keys if row.get(key)])
        if intent_key and is_unlabelled(row.get(intent_key)):
            record[UNLABELLED] = intent_key
        elif intent_key:
            record["intents"] = row[intent_key]
        records.append((location, record))
    return records


def concatenate_spans(cells: list[Any]) -> list[Any]:
    """A cell that is not a list is kept as it is, so that `parse_spans` raises on it."""
    return [span for cell in cells for span in (cell if isinstance(cell, list) else [cell])]


def has_intents(key: str, value: Any) -> bool:
    return normalize_name(key) in INTENT_NAMES and not is_span_list(value)


def has_slots(key: str, value: Any) -> bool:
    return normalize_name(key) in cell_parsing.SLOT_NAMES | WORD_NAMES or is_span_list(value)


def is_from_doccano(row: Record) -> bool:
    """Its older versions have no `Comments`, but call the text `data` or the intents `cats`."""
    if is_list(row.get("Comments")) or is_list(row.get("cats")):
        return True
    has_text_key = any(normalize_name(key) in cell_parsing.TEXT_NAMES for key in row)
    return isinstance(row.get("data"), str) and not has_text_key


def get_doccano_keys(rows: LocatedRecords) -> tuple[str | None, list[str]]:
    """Return the keys of the annotated intents and slots. A project may have only one."""
    keys = {key for _, row in rows for key in row}
    # A `label` that is not a list may be a column of the user's own.
    labels = [row["label"] for _, row in rows if is_list(row.get("label"))]
    if "cats" in keys:
        return "cats", ["entities"] if "entities" in keys else []
    if {"relations", "entities"} <= keys:
        return None, ["entities"]
    if any(map(is_span_list, labels)):
        return None, ["label"]
    if any(labels):
        return "label", []
    return None, []


def validate_doccano_label(rows: LocatedRecords) -> None:
    """In a table with DOCCANO_CSV_KEYS, `label` may be the annotation that corrects `intent`."""
    columns = get_label_columns(rows)
    intent_key = find_key(INTENT_NAME_TIERS, list(columns), rows[0][0])
    if intent_key and "label" in columns:
        validate_same_intents(rows, intent_key, "label")


def find_label_studio_intent_key(rows: LocatedRecords) -> str | None:
    """Return the documented intent key, and raise if another column could be the annotation.

    A flat export does not mark its imported keys, and a Choices control may have any name. So any
    column could be the annotation, unless `intent_key` has "intent" in its name. Then only one with
    a documented name, or with some of the same values, could be.
    """
    columns = get_label_columns(rows)
    intent_key = find_key(INTENT_NAME_TIERS, list(columns), rows[0][0])
    if not intent_key:
        return None
    intents = collect_labels(columns, intent_key)
    is_generic_name = "intent" not in normalize_name(intent_key)
    for key in columns:
        shares_values = not intents.isdisjoint(collect_labels(columns, key))
        if is_generic_name or shares_values or normalize_name(key) in INTENT_NAMES:
            validate_same_intents(rows, intent_key, key)
    return intent_key


def get_label_columns(rows: LocatedRecords) -> Columns:
    return {
        key: column
        for key, column in cell_parsing.group_by_column(rows).items()
        if normalize_name(key) not in NON_INTENT_NAMES
        and not any(is_span_list(row[key]) for _, row in column)
        and any(extract_intent_names(row[key]) for _, row in column)
    }


def collect_labels(columns: Columns, key: str) -> set[str]:
    return {label for _, row in columns[key] for label in extract_intent_names(row[key])}


def validate_same_intents(rows: LocatedRecords, intent_key: str, other_key: str) -> None:
    for location, row in rows:
        if extract_intent_names(row.get(intent_key)) != extract_intent_names(row.get(other_key)):
            raise InputError(
                f"{location}: '{intent_key}' and '{other_key}' disagree, and either could be the"
                " annotation; remove the one that does not hold the intents, and call the other"
                " 'intent'"
            )


def select_intent_control(choices: list[str], location: str) -> str:
    """Return the project's only Choices control, or else the one whose name contains "intent"."""
    controls = [name for name in choices if "intent" in name.lower()] or choices
    if len(controls) > 1:
        controls = [name for name in controls if normalize_name(name) in INTENT_NAMES] or controls
    if len(controls) != 1:
        raise InputError(
            f"{location}: the task has {' and '.join(controls) or 'no'} choices;"
            ' its intents go in one <Choices name="intent">'
        )
    return controls[0]


def find_label_studio_span_keys(rows: LocatedRecords) -> list[str]:
    """Return the key of each Labels control. Only Label Studio's spans have a `labels` field."""
    keys = set()
    for _, row in rows:
        for key, value in row.items():
            if is_span_list(value) and isinstance(value[0], dict) and "labels" in value[0]:
                keys.add(key)
    return sorted(keys)


def extract_intent_names(cell: Any) -> set[str]:
    cell = cell_parsing.parse_label(cell)
    if isinstance(cell, dict):  # Label Studio's format for multiple choices
        cell = cell.get("choices")
    labels = cell if isinstance(cell, list) else [cell]
    texts = [label for label in labels if isinstance(label, str) and label]
    return {name for text in texts for name in schema.parse_intents(text)}


def parse_task(task: Record, location: str, unused: list[str]) -> Iterator[tuple[str, Record]]:
    """Yield a Label Studio task's distinct annotations, or only those marked as ground truth."""
    valid = [a for a in task.get("annotations", []) if a["result"] and not a.get("was_cancelled")]
    rows: list[Record] = [] if valid else [{UNLABELLED: "annotations"}]
    for annotation in [a for a in valid if a.get("ground_truth")] or valid:
        row = parse_annotation(task["data"], annotation["result"], location, unused)
        if row not in rows:
            rows.append(row)
    yield from ((location, row) for row in rows)


def parse_annotation(data: Record, results: list[Any], location: str, unused: list[str]) -> Record:
    """A task's Choices are its intents, and its Labels are its slots."""
    unused_types = {result["type"] for result in results} - {"labels", "choices"}
    unused += [f"results of the type {name}" for name in sorted(unused_types)]
    text_keys = [key for key, value in data.items() if isinstance(value, str)]
    targets = [result.get("to_name") for result in results if result["type"] not in unused_types]
    default_key = text_keys[0] if len(text_keys) == 1 else None
    key = next((target for target in targets if target in text_keys), default_key)
    if key is None:
        key = find_key(TEXT_NAME_TIERS, text_keys, location)
    if not key:
        raise schema.create_missing_key_error("text", list(data), location)

    slots = [result["value"] for result in results if result["type"] == "labels"]
    choices = {
        result["from_name"]: result["value"]["choices"]
        for result in results
        if result["type"] == "choices" and "start" not in result["value"]  # not a per-span choice
    }
    control = select_intent_control(list(choices), location)
    unused += [f"the choices '{name}'" for name in choices if name != control]
    imported = [k for k, v in data.items() if has_intents(k, v) or has_slots(k, parse_cell(v))]
    unused += [f"'{name}'" for name in imported]
    metadata = {name: value for name, value in data.items() if name not in (key, *imported)}
    slots.sort(key=lambda slot: slot["start"])
    return metadata | {"text": data[key], "intents": sorted(choices[control]), "slots": slots}
