"""The splits that a run is trained and scored on."""

import hashlib
import json
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from joint_slu import slu
from joint_slu.augmentation import build_multi_intent_dev_split
from joint_slu.config import Config
from joint_slu.errors import InputError
from joint_slu.logging_utils import logger
from joint_slu.preprocessing.log_filters import suppress_logs
from joint_slu.readers.file_discovery import SPLITS, create_no_train_error
from joint_slu.readers.pretokenizer import get_dedup_key
from joint_slu.readers.schema import Row, RowSplits, Source
from joint_slu.slu import Example, Labels
from joint_slu.tokenization import SubwordTokenizer

MIN_HOLD_OUT_COUNT = 5  # an intent with fewer examples has none held out


def get_example_key(example: Example) -> str:
    """The same for duplicates, ignoring letter case and punctuation."""
    return get_dedup_key("".join(example.words))


def prepare_splits(splits: RowSplits, config: Config) -> RowSplits:
    """Apply `none_intent` and `shots`. Unless `keep_last`, ensure that there is a dev split."""
    if "train" not in splits:
        raise create_no_train_error(config.data)
    if config.none_intent and not any(config.none_intent in row.intents for row in splits["train"]):
        logger.warning(f"none_intent is '{config.none_intent}', and train has no such intent")
    splits = {split: remove_intent(config.none_intent, rows) for split, rows in splits.items()}
    if config.shots:
        splits["train"] = slu.few_shots(splits["train"], config.shots, config.seed)
        train_size = len(splits["train"])
        logger.info(f"keeping {train_size:,} training examples, for {config.shots} of each intent")
    if "dev" not in splits and not config.keep_last:
        splits |= split_off_dev(splits["train"])
        if get_held_out(splits):
            dev_size = len(deduplicate_rows(splits["dev"]))
            logger.info(f"no dev split: training holds out {dev_size} of the texts")
        else:
            reason = "no dev split, and too few examples to hold any out"
            logger.info(f"{reason}: dev is the train split")
    return {split: splits[split] for split in SPLITS if split in splits}


def prepare_splits_quietly(splits: RowSplits, config: Config) -> RowSplits:
    with suppress_logs():
        return prepare_splits(splits, config)


def validate_intents(splits: RowSplits, config: Config) -> None:
    if not any(row.intents for row in splits["train"]):
        raise InputError(f"{splits['train'][0].location}: no example has an intent; name some")
    no_intent = (row for rows in splits.values() for row in rows if not row.intents)
    if not config.model_spec.predicts_no_intent and (first := next(no_intent, None)):
        raise InputError(
            f"{first.location}: the example has no intent, and {config.model} always gives one;"
            " use --model spotter"
        )


def remove_intent(intent: str, rows: list[Row]) -> list[Row]:
    return [replace(r, intents=r.intents - {intent}) if intent in r.intents else r for r in rows]


def split_off_dev(rows: list[Row]) -> RowSplits:
    """Hold out a tenth of each intent's distinct texts as dev, deterministically."""
    keys = [get_example_key(row) for row in rows]
    dev_keys = sample_tenth(get_strata(rows), keys)
    # Duplicates are held out together, and one of them may be another intent's only example.
    pairs = list(zip(rows, keys, strict=True))
    trained = {name for row, key in pairs if key not in dev_keys for name in row.intents}
    dev_keys -= {key for row, key in pairs if row.intents - trained}
    return split_rows(rows, [key in dev_keys for key in keys])


def get_strata(rows: Sequence[Row]) -> list[tuple[str, ...]]:
    """Each row's stratum is its set of intents. Rare sets of common intents share one."""
    set_counts = Counter(row.intents for row in rows)
    counts = Counter(intent for row in rows for intent in row.intents)
    common = {name for name, count in counts.items() if count >= MIN_HOLD_OUT_COUNT}
    pooled = {key for key in set_counts if set_counts[key] < MIN_HOLD_OUT_COUNT and key <= common}
    return [() if row.intents in pooled else tuple(sorted(row.intents)) for row in rows]


def sample_tenth(groups: Sequence[tuple[str, ...]], keys: Sequence[Any]) -> set[Any]:
    by_group = defaultdict(set)
    for group, key in zip(groups, keys, strict=True):
        by_group[group].add(key)
    rng, dev_keys = random.Random(0), set()
    for _, group_keys in sorted(by_group.items()):
        dev_keys.update(rng.sample(sorted(group_keys), (len(group_keys) + 5) // 10))
    return dev_keys


def split_rows(rows: list[Row], is_dev: Sequence[bool]) -> RowSplits:
    train = [row for row, in_dev in zip(rows, is_dev, strict=True) if not in_dev]
    dev = [replace(row, held_out_index=i) for i, row in enumerate(rows) if is_dev[i]]
    return {"train": train, "dev": dev or train}


def get_held_out(splits: RowSplits) -> list[Row]:
    return [row for row in splits.get("dev", []) if row.held_out_index is not None]


def has_own_dev(splits: RowSplits) -> bool:
    dev = splits.get("dev", splits["train"])
    return dev is not splits["train"] and not get_held_out(splits)


def get_full_train(splits: RowSplits) -> list[Row]:
    """Return the training rows, including the held-out ones, in their original order."""
    rows = list(splits["train"])
    for row in get_held_out(splits):
        rows.insert(row.held_out_index or 0, replace(row, held_out_index=None))
    return rows


def hash_splits(splits: RowSplits, lexicon: dict[str, Any]) -> str:
    """Hash everything that a run reads from its data, independently of the file paths."""

    def serialize_row(row: Row) -> tuple[Any, ...]:
        slots = [(s.type, s.start, s.end, s.canonical) for s in row.source.slots]
        return row.words, row.tags, sorted(row.intents), row.source.text, slots, row.source.tagged

    serialized = {name: list(map(serialize_row, rows)) for name, rows in splits.items()}
    return hashlib.sha256(json.dumps([serialized, lexicon]).encode()).hexdigest()


def find_intent_only_rows(splits: RowSplits) -> list[int]:
    """Return the indices of the rows whose file has no slot labels, if another file has some."""
    has_slots = [row.source.file_is_tagged for rows in splits.values() for row in rows]
    return [i for i, is_tagged in enumerate(has_slots) if not is_tagged] if any(has_slots) else []


def deduplicate_rows(rows: Sequence[Row]) -> list[Row]:
    """Keep one row per text, since duplicates are not independent samples."""
    return list({get_example_key(row): row for row in rows}.values())


def describe_splits(splits: RowSplits) -> str:
    parts = [f"{len(rows):,} {split}" for split, rows in splits.items()]
    for i, rows in enumerate(splits.values()):
        if (distinct_count := len(deduplicate_rows(rows))) < 0.9 * len(rows):
            parts[i] += f" ({distinct_count:,} distinct)"
    labels = Labels.of(splits["train"])
    types = {tag[2:] for tag in labels.tags[1:]}
    line = f"{', '.join(parts)}; {len(labels.intents)} intents, {len(types)} slot types"
    if no_intent_count := sum(not row.intents for row in splits["train"]):
        line += f"; {no_intent_count:,} in train have no intent"
    return line


def validate_lengths(splits: RowSplits, tokenizer: SubwordTokenizer) -> None:
    for rows in splits.values():
        for row in rows:
            if error := tokenizer.get_length_error(row.words):
                raise InputError(f"{row.location}: {error}; split it")


def uses_mixed_examples(config: Config) -> bool:
    """Spotter's `mix` enables a rule, and concatenates no examples."""
    return config.mix and config.model_spec.base != "spotter"


def build_dev_rows(dev: list[Row], config: Config, tokenizer: SubwordTokenizer) -> list[Row]:
    """With --mix, concatenate each row with others. It keeps its columns, for --by."""
    if not uses_mixed_examples(config):
        return dev
    return [
        Row(mixed.words, mixed.tags, mixed.intents, row.location, Source(row=row.source.row))
        for mixed, row in zip(build_multi_intent_dev_split(dev, tokenizer), dev, strict=True)
    ]
