"""Read a run directory of an older format, and decide whether it can be resumed.

Formats 1 to 7 are those of versions 0.1.0 to 0.7.0, and format 8 is the current one.
"""

import hashlib
import json
import re
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from joint_slu.augmentation import ValueIntents, collect_slot_values
from joint_slu.config import Config, configure
from joint_slu.errors import InputError
from joint_slu.logging_utils import logger
from joint_slu.preprocessing import splits as splitting
from joint_slu.preprocessing.lexicon import merge_lexicons, remove_private_values
from joint_slu.preprocessing.span_alignment import pretokenize_rows
from joint_slu.readers.pretokenizer import WordSplitter, is_abbreviation, strip_attached
from joint_slu.readers.schema import Row, RowSplits, Source
from joint_slu.recipes import get_model_spec
from joint_slu.slu import spans
from joint_slu.spotter_pipeline.balancing import compute_repeat_counts, requires_subsampling
from joint_slu.spotter_pipeline.config import SPOTTER_SETTINGS
from joint_slu.spotter_pipeline.roles import collect_entities, copy_across_roles
from joint_slu.spotter_pipeline.slot_rules import find_matches
from joint_slu.spotter_pipeline.spelling import build_vocabulary
from joint_slu.tokenization import SubwordTokenizer

FORMAT = 8
PATH_SETTINGS = ("data", "labels", "phrases")  # compared by their files' contents
CLAUSE_RULES = ("several requests", "refusal", "retraction", "background", "message")
USER_SETTINGS = ("model", "recipe", "seed", "encoder")  # settings that a user gives, not a recipe


def migrate_header(stored: dict[str, Any]) -> dict[str, Any]:
    """Convert config.json to the current format, with values that keep the run's behavior."""
    stored["config"] = migrate_settings(stored["config"], stored["format"])
    stored.pop("twins", None)
    stored.pop("own_code", None)
    if stored["format"] < 2:
        stored["splitter"] = {"fine": False} | stored["splitter"]
    if stored["format"] < 8:  # any mark that was a word in the data also split `1,000` or `7:00`
        marks = "".join(mark for mark in ":,." if mark in stored["splitter"]["whole"])
        defaults = {"split_infixes": marks, "folds_apostrophes": False}
        stored["splitter"] = defaults | stored["splitter"]
    if stored["format"] < 4:
        stored["labels"].pop("asides", None)
        stored["labels"].pop("off_topic", None)
        vocabulary = stored["labels"].pop("vocabulary", [])
        is_spotter = get_model_spec(stored["config"]["model"]).base == "spotter"
        if is_spotter and not stored.get("rules"):  # an export of it may have its own
            # The rules were never checked on its examples. Where those had several intents, the
            # data may label greetings and negations, so no clause is dropped.
            labels = stored["labels"]
            cooccurring = {name for names in labels["combinations"] if names[1:] for name in names}
            disabled = dict.fromkeys(CLAUSE_RULES, sorted(cooccurring))
            disabled["bare value"] = labels["intents"]
            stored["config"]["leeway"] = 0.1  # the stored value was for a head that was removed
            stored["rules"] = {"vocabulary": vocabulary, "off": disabled}
    if stored["format"] < 6 and stored.get("rules"):
        # The examples are unavailable, but the vocabulary holds the words that they tag as O.
        words = stored["rules"]["vocabulary"]
        for entry in stored["rules"].get("patterns", []):
            matches = [match[0] for match in find_matches(entry["pattern"], "\n".join(words))]
            entry.setdefault("adds", set(words).isdisjoint(matches))
    return stored


def migrate_settings(old: dict[str, Any], version: int) -> dict[str, Any]:
    """Return the current settings that are equivalent to those of a run of format `version`."""
    if version < 2:
        added = dict(labels="", none_intent="", shots=0, keep_last=False, typos=0.0, off_topic=0.0)
        old = added | old
        if old["model"] == "graph2seq":  # which never trained its encoder
            old["frozen"] = 1.0
    if version < 3:
        added = dict(growth=0.0, max_steps=0, joins=0.0, negation=0.0, leeway=2.0, spelling=False)
        old = added | old
    if old["swap"] > 1:  # before format 5, this encoded sentence_repeats too
        old = old | {"swap": 0.5, "sentence_repeats": 2.0 * old["swap"]}
    if old["keep_last"]:  # which used to override select_on_dev
        old = old | {"select_on_dev": False}
    # Before format 5, every model stored spotter's settings.
    if version < 5 and get_model_spec(old["model"]).base != "spotter":
        old = {key: value for key, value in old.items() if key not in SPOTTER_SETTINGS}
    return old


def migrate_weights(stored: dict[str, Any], model: Any, version: int) -> dict[str, Any]:
    """Convert the stored tensors to `model`'s state dict. Only spotter's have changed."""
    initial = model.state_dict()
    if version < 5 and "floor" in initial:  # nearness was the cosine itself
        stored = stored | {"floor": initial["floor"] * 0}
    if version < 7 and "near_enough" in initial:  # it was 0.7 for every intent
        stored = stored | {"near_enough": initial["near_enough"]}
    if "calibration" not in stored:
        return stored
    stored = {name: tensor for name, tensor in stored.items() if not name.startswith("request.")}
    # Spotter used to shift its intents' logits, divide them by a temperature, and fit a
    # threshold. A setting of 0 selected that threshold.
    temperature, shift, threshold = stored.pop("calibration").tolist()
    model.threshold = model.config.threshold or threshold
    stored["intent.bias"] = (stored["intent.bias"] + shift) / temperature
    stored["intent.scale"] = initial["intent.scale"] / temperature
    stored |= {"slot.scale": initial["slot.scale"], "hint": initial["hint"] * 0}
    if version < 3:
        # It took every intent from its best word, and kept no examples. All its intents competed
        # or, if any example had two, none did.
        competing = initial["rivals"].clone().fill_(max(map(len, model.labels.combinations)) <= 1)
        stored |= {"rivals": competing.fill_diagonal_(0), "shared": initial["shared"] * 0 + 1}
        stored |= {name: initial[name] * 0 for name in ("memory", "inner")}
    return stored


def migrate_fingerprints(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 5 stored only `outputs` and `loss`, and older ones nothing. None is not checked."""
    return dict.fromkeys(("labels", "outputs", "decisions", "loss", "step")) | stored


def remove_personal_data(header: Any, train: list[Row], tokenizer: SubwordTokenizer) -> Any:
    """Return the Header to export, without the text that only older formats stored.

    `train` is empty if the run's training data was not found.
    """
    from joint_slu.spotter_pipeline import rule_extraction  # lazy: it imports all spotter's rules

    labels = replace(header.labels, canonical=remove_private_values(header.labels.canonical))
    abbreviations = list(filter(is_abbreviation, header.splitter.abbreviations))
    splitter = replace(header.splitter, abbreviations=abbreviations)
    rules = header.rules
    if rules and header.format < 8:  # only the data shows which vocabulary words are names
        if rules.vocabulary and not train:
            logger.warning("the export corrects no typos; to keep that, pass the run's --data")
        vocabulary = build_vocabulary(pretokenize_rows(train, splitter), tokenizer)
        rules = replace(rules, vocabulary=vocabulary)
    # Lookup tables may hold hashes of e-mail addresses and, before format 6, of long numbers. Only
    # the latter can be brute-forced, so later tables are kept if they cannot be rebuilt.
    if rules and header.format < (8 if train else 6):
        if rules.lookups and not train:
            logger.warning("the export has no lookup tables; to keep them, pass the run's --data")
        rules.lookups, rules.max_lookup_words = rule_extraction.hash_lookup_tables(train, splitter)
    return replace(header, labels=labels, splitter=splitter, rules=rules)


def has_trained_on_dev(header: Any, splits: RowSplits) -> bool:
    """Before format 4, the last epoch of a `keep_last` run trained on its held-out rows too."""
    return header.format < 4 and header.config.keep_last and bool(splitting.get_held_out(splits))


def has_unreliable_split_column(header: Any, rows: list[Row]) -> bool:
    """Before format 8, a split column with `val` was unused, so all its rows were trained on."""
    return header.format < 8 and any(row.source.split for row in rows)


def validate_resumable(header: Any, splits: RowSplits, directory: Path) -> None:
    """Raise if the current code would train an unfinished run differently than it began."""
    train = pretokenize_splits(splits, header.splitter)["train"]
    if header.config.model_spec.base == "spotter":
        is_subsampled = requires_subsampling(compute_repeat_counts(train))  # since format 8
        is_incompatible = header.format < 7 or (header.format < 8 and is_subsampled)
    else:
        stored = json.loads((directory / "config.json").read_text("utf-8-sig"))["config"]
        had_growth = bool(stored.get("growth"))  # only spotter has this setting now
        # Before format 6, the rows of a file with only intents were trained as having no slots.
        intent_only_rows = splitting.find_intent_only_rows({"train": splits["train"]})
        had_empty_slots = header.format < 6 and bool(intent_only_rows)
        is_incompatible = had_growth or had_empty_slots or has_trained_on_dev(header, splits)
    if is_incompatible or (header.format < 8 and header.config.swap and is_swap_restricted(train)):
        raise InputError(
            f"cannot resume {directory}: an older release began it (format {header.format}), and"
            " training has changed since; its saved model still predicts, so train into a new --out"
        )


def validate_extendable(header: Any, directory: Path) -> None:
    """Raise if `header`, of a seed or fold in `directory`, is from an older release."""
    if header.format < FORMAT:
        raise InputError(
            f"cannot add seeds or folds to {directory}: an older release began it, and training"
            " may have changed; its runs still predict, so train into a new --out"
        )


def is_swap_restricted(train: list[Row]) -> bool:
    """Whether some slot cannot take every value of its pool, as it could before format 8."""
    examples = [replace(row, words=tuple(map(strip_attached, row.words))) for row in train]
    value_intents = ValueIntents(examples)
    pools = collect_slot_values([*examples, *copy_across_roles(examples, collect_entities(train))])
    implied = {
        slot_type: frozenset().union(*(value_intents.get_implied(slot_type, v) for v in pool))
        for slot_type, pool in pools.items()
    }
    mentions = ((e, span) for e in examples for span in spans(e.tags))
    return not all(implied[span.type] <= value_intents.get_allowed(e, span) for e, span in mentions)


def list_changed_settings(stored: Config, requested: Config, version: int) -> list[str]:
    """List the settings in which a command differs from the run that it would resume.

    If only the recipe has changed since an older run began, the run keeps its stored value.
    """
    old = asdict(stored)
    new = migrate_settings(asdict(requested), version)
    shared = [key for key in old if key in new and key not in PATH_SETTINGS]
    changed = [key for key in shared if old[key] != new[key]]
    if version < FORMAT:
        recipe = configure(requested.model, requested.data, requested.recipe)
        with_mix = configure(requested.model, requested.data, requested.recipe, mix=requested.mix)
        defaults = asdict(with_mix) | {"mix": recipe.mix}
        kept = [key for key in changed if new[key] == defaults[key] and key not in USER_SETTINGS]
        if kept:
            kept_values = ", ".join(f"{key}={old[key]}" for key in kept)
            logger.info(f"note: the run keeps its own {kept_values}")
        changed = [key for key in changed if key not in kept]
    return [f"{key}={old[key]}, not {new[key]}" for key in changed]


def restore_splits(splits: RowSplits, version: int) -> RowSplits:
    """Split as format `version` did. Before format 4, every run had a dev split."""
    if version >= 4 or splitting.has_own_dev(splits):
        return splits
    rows = splitting.get_full_train(splits)
    if version >= 2:
        groups = splitting.get_strata(rows)
        keys: list[Any] = [splitting.get_example_key(e) for e in rows]
    else:  # format 1 held out a text without its duplicates
        groups = [tuple(sorted(e.intents)) for e in rows]
        keys = [e.words for e in rows]
    dev_keys = splitting.sample_tenth(groups, keys)
    test = {"test": splits["test"]} if "test" in splits else {}
    return splitting.split_rows(rows, [key in dev_keys for key in keys]) | test


def hash_data(splits: RowSplits, version: int) -> str:
    """Hash the splits. Before format 3, the hash omitted the texts and their values."""
    lexicon = vars(merge_lexicons(splits["train"]))
    del lexicon["locations"]  # the files may move
    # Patterns were not read before format 5. Data that has none keeps the hash that it had.
    if version < 5 or not lexicon["patterns"]:
        del lexicon["patterns"]
    intent_only_rows = splitting.find_intent_only_rows(splits)
    if version >= 7 and intent_only_rows:
        lexicon["intents only"] = intent_only_rows
    if version >= 3:
        return splitting.hash_splits(splits, lexicon)
    rows = {name: [(e.words, e.tags, sorted(e.intents)) for e in s] for name, s in splits.items()}
    lexicon_entry = {"lexicon": lexicon} if any(lexicon.values()) else {}
    return hashlib.sha256(json.dumps(rows | lexicon_entry).encode()).hexdigest()


def get_hash_scheme(header: Any) -> tuple[bool, bool, str]:
    """Two runs' data hashes are comparable only if this is the same for both."""
    return header.format < 3, header.config.keep_last, header.config.none_intent


def has_same_data(header: Any, splits: RowSplits, train_only: bool = False) -> bool:
    """Compare with the run's hash. Before format 7, the train split had no hash of its own."""
    if train_only and header.train_sha256:
        return hash_data({"train": splits["train"]}, header.format) == header.train_sha256
    return hash_data(restore_splits(splits, header.format), header.format) == header.data_sha256


def pretokenize_splits(splits: RowSplits, splitter: WordSplitter) -> RowSplits:
    """Apply the run's splitter. A run of format 1 keeps splitting texts at slot boundaries."""
    pretokenized = {split: pretokenize_rows(rows, splitter) for split, rows in splits.items()}
    if not splitter.is_fine and any(e.source.text for e in splits["train"]):
        for split in ("train", "dev"):
            pretokenized[split] = [replace(e, source=Source()) for e in splits[split]]
    return pretokenized


def get_fold_count(stored: dict[str, Any], directory: Path) -> int:
    """Format 2 did not store the count in folds.json."""
    return stored.get("folds") or len(list(directory.glob("fold[0-9]*")))


def read_loss_rows(metadata: dict[str, str], path: Path, epoch_count: int) -> list[str]:
    """Return a checkpoint's lines of losses.csv. Before format 6, only that file had them."""
    if "losses" in metadata:
        return metadata["losses"].splitlines()
    if not path.is_file():  # formats 1 and 2 had no losses.csv
        return []
    header, *rows = path.read_text("utf-8-sig", "replace").splitlines() or [""]
    row_pattern = re.compile(rf"\d+,({'|'.join(str(n + 1) for n in range(epoch_count))}),")
    return [header, *filter(row_pattern.match, rows)]
