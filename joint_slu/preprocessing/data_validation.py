"""Warnings about probable mistakes in a user's data."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from joint_slu.logging_utils import logger
from joint_slu.preprocessing.edit_distance import generate_deletions, is_one_edit_apart
from joint_slu.preprocessing.lexicon import FILE_NAME, RunLabels, merge_lexicons, normalize_value
from joint_slu.preprocessing.splits import get_example_key, get_full_train, has_own_dev
from joint_slu.readers.file_discovery import has_train_file
from joint_slu.readers.pretokenizer import FINE_ASCII, FINEST, get_dedup_key
from joint_slu.readers.schema import Row, RowSplits, get_split_name
from joint_slu.slu import spans
from joint_slu.tokenization import SubwordTokenizer

# An encoder for data that is not English.
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MAX_MESSAGES = 10  # warnings per category
MIN_EXAMPLES = 5  # examples of an intent
UNPARSED_MARKUP = re.compile(r'\] ?[({]|\[\w+ : |\[[^\[\]]*\(\w+\)|\)\[\w|"entity"')


def log_data_warnings(splits: RowSplits, tokenizer: SubwordTokenizer | None) -> None:
    """`splits` are the rows as they were read from their files."""
    train = get_full_train(splits)
    dev = splits["dev"] if has_own_dev(splits) else []
    rows = train + dev + splits.get("test", [])
    for category, messages in {
        "texts with two labellings": find_label_conflicts(rows),
        "spans that cut a word": find_misaligned_spans(rows),
        "texts with markup": find_unparsed_markup(rows),
        "intents that look like several": find_joined_intents(rows),
        "labels that look alike": find_similar_labels(rows),
        "synonyms with two values": find_value_conflicts(train),
        "errors in lookup tables": find_unused_lookups(train),
        "dev examples that are in train too": find_train_overlap(train, dev),
        "test examples that are in train too": find_train_overlap(train, splits.get("test", [])),
        "intents with few examples": find_small_intents(train),
        "": find_unknown_words(train, tokenizer) if tokenizer else iter([]),
    }.items():
        log_first_messages(logger.warning, list(messages), category)


def log_first_messages(log: Callable[[str], None], messages: list[str], category: str) -> None:
    for message in messages[:MAX_MESSAGES]:
        log(message)
    if messages[MAX_MESSAGES:]:
        log(f"and {len(messages) - MAX_MESSAGES:,} more {category}")


def log_label_warnings(splits: RowSplits, labels: RunLabels, data: str) -> None:
    if labels.tags == ["O"]:  # they may be in a file that is not read, as in train_slots.tsv
        files = sorted(p.name for p in Path(data).glob("*.*") if not get_split_name(p.stem))
        unread = f"; not used: {format_names(files)}" if files and has_train_file(data) else ""
        logger.info(f"note: no slots were read, so only intents are learned{unread}")
    train_labels = {*labels.intents, *labels.tags}
    for split, rows in splits.items():
        unseen = [new for row in rows if (new := row.intents.union(row.tags) - train_labels)]
        if unseen:
            logger.warning(
                f"{len(unseen)} in {split} have a label that train lacks,"
                f" and will count as misses: {format_names(sorted(frozenset().union(*unseen)))}"
            )
    if unknown := labels.descriptions.keys() - {*labels.intents, *(t[2:] for t in labels.tags)}:
        logger.warning(f"--labels describes what train lacks: {format_names(sorted(unknown))}")


def format_names(names: list[str]) -> str:
    return ", ".join([*names[:8], "..."] if len(names) > 8 else names)


def format_text(row: Row) -> str:
    return f"'{row.text[:60]}...'" if len(row.text) > 60 else f"'{row.text}'"


def find_label_conflicts(rows: Sequence[Row]) -> Iterator[str]:
    def get_slots(row: Row) -> list[tuple[str, str]]:
        return [(name, get_dedup_key("".join(row.words[i:j]))) for name, i, j in spans(row.tags)]

    first_rows: dict[str, Row] = {}
    for row in rows:
        other = first_rows.setdefault(get_example_key(row), row)
        if row.intents != other.intents:
            yield f"{row.location}: {format_text(row)} has other intents at {other.location}"
        elif row.source.tagged and other.source.tagged and get_slots(row) != get_slots(other):
            yield f"{row.location}: {format_text(row)} has other slots at {other.location}"


def find_misaligned_spans(rows: Sequence[Row]) -> Iterator[str]:
    for row in rows:
        text, pattern = row.source.text, FINE_ASCII if row.source.text.isascii() else FINEST
        for slot_type, start, end, *_ in row.source.slots:
            if any(pattern.fullmatch(text[i - 1 : i + 1]) for i in {start, end} - {0, len(text)}):
                yield f"{row.location}: the span '{text[start:end]}' ({slot_type}) cuts a word"


def find_unparsed_markup(rows: Sequence[Row]) -> Iterator[str]:
    for row in rows:
        location = row.location
        if UNPARSED_MARKUP.search(row.source.text):
            yield f"{location}: {format_text(row)} seems to hold markup, which is read as text here"
        for slot_type in (slot.type for slot in row.source.slots if slot.type[0] in "\"'"):
            yield f"{location}: the slot type {slot_type} has quotes, which are read as part of it"


def find_joined_intents(rows: Sequence[Row]) -> Iterator[str]:
    locations = {name: row.location for row in reversed(rows) for name in row.intents}
    for name, location in locations.items():
        parts = [part.strip() for part in re.split(r"[|,;/&+#]", name)]
        if len(parts) == 1:
            parts = name.split()
        if parts[1:] and all(part in locations for part in parts):
            yield f"{location}: '{name}' looks like {len(parts)} intents; write {'#'.join(parts)}"


def find_similar_labels(rows: Sequence[Row]) -> Iterator[str]:
    """Find labels that differ from another only by letter case or, if they are rare, by a typo."""
    types = [(span.type, row.location) for row in rows for span in spans(row.tags)]
    for uses in (types, [(name, row.location) for row in rows for name in sorted(row.intents)]):
        counts, locations = Counter(name for name, _ in uses), dict(reversed(uses))
        first_names: dict[str, str] = {}
        for name in counts:
            if (other := first_names.setdefault(name.casefold(), name)) != name:
                earlier = f"'{other}' at {locations[other]}"
                yield f"{locations[name]}: '{name}' differs only by case from {earlier}"
        for name, other in find_misspelled_labels(counts):
            yield f"{locations[name]}: '{name}' is nearly '{other}'"


def find_misspelled_labels(counts: Counter[str]) -> Iterator[tuple[str, str]]:
    """Pair each rare label with a more frequent one that is one edit away, ignoring digits."""
    normalized = {name: re.sub(r"\d", "", name[:100].lower()) for name in counts}
    most_frequent: dict[str, str] = {}  # normalized form -> label
    for name, _ in counts.most_common():
        most_frequent.setdefault(normalized[name], name)
    index = defaultdict(list)  # single-character deletion -> labels, by descending count
    for form, name in most_frequent.items():
        for deletion in generate_deletions(form):
            index[deletion].append(name)

    def find_neighbor(name: str) -> str | None:
        for deletion in sorted(generate_deletions(normalized[name])):
            for other in index[deletion]:
                if counts[other] <= counts[name]:
                    break
                if is_one_edit_apart(normalized[name], normalized[other]):
                    return other
        return None

    for name, count in counts.items():
        if count <= 2 and 4 < len(name) < 100 and (other := find_neighbor(name)):
            yield name, other


def find_value_conflicts(rows: Sequence[Row]) -> Iterator[str]:
    first_values: dict[tuple[str, str], tuple[object, str]] = {}
    for row in rows:
        for slot in (slot for slot in row.source.slots if slot.canonical is not None):
            text, value = row.source.text[slot.start : slot.end], slot.canonical
            key = (slot.type, normalize_value(text))
            other, location = first_values.setdefault(key, (value, row.location))
            if other != value:
                conflict = f"'{value}' here, and '{other}' at {location}"
                yield f"{row.location}: '{text}' has the value {conflict}"


def find_unused_lookups(rows: Sequence[Row]) -> Iterator[str]:
    types = {span.type for row in rows for span in spans(row.tags)}
    types |= {slot_type.split(".")[0] for slot_type in types}
    lexicon = merge_lexicons(rows)
    for name, location in lexicon.locations.items():
        category = "lookup table" if name in lexicon.lookups else "regex"
        if name not in types:
            yield f"{location}: the {category} '{name}' is not used, since no slot has that type"
        for entry in filter(FILE_NAME.fullmatch, lexicon.lookups.get(name, [])):
            yield f"{location}: '{entry}' in the lookup table '{name}' is a path, and is not read"


def find_train_overlap(train: Sequence[Row], rows: Sequence[Row]) -> Iterator[str]:
    locations = {get_example_key(row): row.location for row in reversed(train)}
    for row in rows:
        if (key := get_example_key(row)) in locations:
            yield f"{row.location}: {format_text(row)} is in train too, at {locations[key]}"


def find_small_intents(train: Sequence[Row]) -> Iterator[str]:
    texts = dict.fromkeys((name, get_example_key(r)) for r in train for name in sorted(r.intents))
    sizes = Counter(name for name, _ in texts)
    locations = {name: row.location for row in reversed(train) for name in row.intents}
    for name, size in sizes.items():
        if size < MIN_EXAMPLES:
            count = "1 example" if size == 1 else f"{size} examples"
            yield f"{locations[name]}: '{name}' has only {count}; ten do far better"


def find_unknown_words(train: Sequence[Row], tokenizer: SubwordTokenizer) -> Iterator[str]:
    """Warn if many words are out of vocabulary, or are tokenized into single characters."""

    def is_unknown(word: str) -> bool:
        ids = tokenizer.encode_word(word)
        by_letter = not word.isascii() and len(ids) >= max(0.8 * len(word), 3)
        return tokenizer.unk_id in ids or by_letter

    sample = train[:: len(train) // 2000 + 1]
    words = [(row, word) for row in sample for word in row.words if word[0].isalpha()]
    locations = [row.location for row, word in words if is_unknown(word)]
    if len(locations) > 0.1 * len(words):
        share = len(locations) / len(words)
        yield (
            f"{locations[0]}: the encoder has unknown subwords for {share:.0%}"
            f" of the words, from here on; try --encoder {MULTILINGUAL_ENCODER}"
        )
