"""Slot values from synonyms and lookup tables, and their canonical forms."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from joint_slu.readers.pretokenizer import WordSplitter, to_nfc
from joint_slu.readers.schema import Lexicon, Row
from joint_slu.slu import Example, Labels
from joint_slu.tokenization import MAX_WORDS

FILE_NAME = re.compile(r"\S+\.(txt|csv|ya?ml|md)")  # older Rasa let a lookup table name one
MAX_STORED_DIGITS = 3  # a longer number may be personal data, and its hash is easy to brute-force


@dataclass(frozen=True)
class RunLabels(Labels):
    """A run's labels, with their descriptions and canonical values."""

    descriptions: dict[str, str] = field(default_factory=dict)  # of intents and slot types
    canonical: dict[str, dict[str, Any]] = field(default_factory=dict)  # city: nyc: New York


def normalize_value(text: str) -> str:
    return " ".join(to_nfc(text.casefold()).split())


def get_canonical_value(
    text: str, values: dict[str, Any], index: dict[str, Any] | None = None
) -> Any:
    """Return the canonical value of `text` among one slot type's `values`, or None.

    For repeated lookups, pass `index=build_plain_i_index(values)`.
    """
    form = normalize_value(text)
    if form in values:
        return values[form]
    if index is None:
        index = build_plain_i_index(values)
    return index.get(normalize_dotted_i(form))


def build_plain_i_index(values: dict[str, Any]) -> dict[str, Any]:
    """Key `values` by `normalize_dotted_i`. A key with conflicting values maps to None."""
    index: dict[str, Any] = {}
    for form, value in values.items():
        key = normalize_dotted_i(form)
        index[key] = value if index.get(key, value) == value else None
    return index


def normalize_dotted_i(form: str) -> str:
    """Turkish pairs I with ı, and İ with i. Case folding turns I into i, and İ into i and a dot."""
    return form.replace("ı", "i").replace("i\u0307", "i")


def is_private(text: str) -> bool:
    """Whether `text` may be a card number, a phone number or an e-mail address."""
    text = unicodedata.normalize("NFKC", text)  # maps the full-width @ to ASCII
    return "@" in text or sum(map(str.isdigit, text)) > MAX_STORED_DIGITS


def remove_private_values(maps: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Copy `RunLabels.canonical` without the entries whose surface form or value `is_private`."""
    public: dict[str, dict[str, Any]] = {}
    for slot_type, values in maps.items():
        for form, value in values.items():
            if not is_private(form) and not is_private(str(value)):
                public.setdefault(slot_type, {})[form] = value
    return public


def collect_listed_values(rows: Sequence[Row]) -> dict[str, dict[str, Any]]:
    """For each slot type, map each listed or mapped surface form to its value, or to None."""
    lexicon = merge_lexicons(rows)
    listed: dict[str, dict[str, Any]] = defaultdict(dict)
    observed: dict[str, set[str]] = defaultdict(set)  # each type's values, as mapped or as written
    for text, slots, *_ in (row.source for row in rows):
        for slot_type, start, end, value, _ in slots:
            form = text[start:end]
            observed[slot_type].add(normalize_value(form if value is None else str(value)))
            if value is not None:
                listed[slot_type].setdefault(form, value)
    for slot_type, values in observed.items():
        table = lexicon.lookups.get(slot_type) or lexicon.lookups.get(slot_type.split(".")[0], [])
        table = [entry for entry in table if not FILE_NAME.fullmatch(entry)]
        listed[slot_type] = dict.fromkeys(table) | listed[slot_type]
        values |= set(map(normalize_value, table))
    types = infer_synonym_types(lexicon, observed)
    for text, value in lexicon.synonyms.items():
        for slot_type in types[value]:
            listed[slot_type][text] = listed[slot_type].get(text) or value
            listed[slot_type].setdefault(value, None)
    return listed


def merge_lexicons(rows: Sequence[Row]) -> Lexicon:
    """Merge the synonyms and lookup tables of all the files that `rows` came from."""
    merged = Lexicon()
    for lexicon in {id(row.source.lexicon): row.source.lexicon for row in rows}.values():
        if lexicon is not None:
            merged.add(lexicon)
    return merged


def infer_synonym_types(lexicon: Lexicon, observed: dict[str, set[str]]) -> dict[str, list[str]]:
    """A synonym has no type. It takes those in which its value occurs, or else its surface form.

    So "LA" as a state does not make a state of Los Angeles, which is known as a city.
    """
    forms = defaultdict(set)
    for text, value in lexicon.synonyms.items():
        forms[value].add(normalize_value(text))
    types = {}
    for value, texts in forms.items():
        certain = [name for name in observed if normalize_value(value) in observed[name]]
        bases = {name.split(".")[0] for name in certain}  # city.departure is a city
        likely = [name for name in observed if texts & observed[name] and name not in certain]
        types[value] = certain + [t for t in likely if not bases or t.split(".")[0] in bases]
    return types


def build_canonical_map(rows: Sequence[Row]) -> dict[str, dict[str, Any]]:
    """For each slot type, map each normalized form to its value, unless either `is_private`."""
    maps = {}
    for slot_type, forms in collect_listed_values(rows).items():
        mapped = {normalize_value(t): value for t, value in forms.items() if value is not None}
        identity = {normalize_value(str(value)): value for value in mapped.values()}
        if mapped:
            maps[slot_type] = identity | mapped
    return remove_private_values(maps)


def build_value_examples(rows: Sequence[Row], splitter: WordSplitter) -> list[Example]:
    """Convert the listed values to examples, from which augmentation samples slot values."""
    value_examples = []
    for slot_type, forms in collect_listed_values(rows).items():
        for text in forms:
            if 0 < len(words := tuple(word.form for word in splitter(text))) <= MAX_WORDS:
                tags = (f"B-{slot_type}", *[f"I-{slot_type}"] * (len(words) - 1))
                value_examples.append(Example(words, tags, rows[0].intents))
    return value_examples
