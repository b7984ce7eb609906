"""The files of a run directory. serialization.py handles the weights, which need torch."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from joint_slu import errors
from joint_slu.config import Config, get_config_class
from joint_slu.download import write_file_atomically
from joint_slu.errors import InputError
from joint_slu.logging_utils import logger
from joint_slu.preprocessing.lexicon import RunLabels
from joint_slu.readers.pretokenizer import WordSplitter
from joint_slu.readers.schema import RowSplits
from joint_slu.recipes import MODEL_SPECS
from joint_slu.runs import memory, migrations
from joint_slu.runs.migrations import FORMAT
from joint_slu.spotter_pipeline.config import SpotterConfig, register_spotter
from joint_slu.spotter_pipeline.resource_loader import load_descriptions, load_phrases
from joint_slu.spotter_pipeline.rule_state import Rules

CONFIG, TOKENIZER, WEIGHTS = "config.json", "tokenizer.json", "model.safetensors"
CHECKPOINT, HISTORY, SCORES = "checkpoint.safetensors", "history.json", "scores.json"
FOLDS, LOSSES = "folds.json", "losses.csv"
EXPORT, GRAPH = "export.json", "model.onnx"  # an export has these instead of WEIGHTS
EXPORT_FORMAT = 1  # of export.json and model.onnx. config.json has the run's own format
# The key in config.json of each field that is not stored under its own name.
STORED_KEYS = {
    "custom_class": "own",
    "is_lowercase": "lower",
    "inner_marks": "inner",
    "abbreviations": "whole",
    "is_fine": "fine",
    "keeps_spacing": "running",
    "character_classes": "alone",
    "clitics": "parts",
    "clitic_exceptions": "uncut",
    "disabled": "off",
    "exemptions": "exempt",
    "lookups": "lists",
    "max_lookup_words": "longest",
    "labeled_negations": "labelled",
    "single_types": "single",
}

register_spotter()  # also without torch, so that an export's config.json can be read


def to_stored_dict(instance: Any) -> dict[str, Any]:
    return {STORED_KEYS.get(name, name): value for name, value in asdict(instance).items()}


def from_stored_dict[T](dataclass_type: type[T], stored: dict[str, Any]) -> T:
    field_names = {key: name for name, key in STORED_KEYS.items()}
    return dataclass_type(**{field_names.get(key, key): value for key, value in stored.items()})


@dataclass(frozen=True)
class Header:
    """The contents of config.json."""

    config: Config
    labels: RunLabels
    splitter: WordSplitter
    data_sha256: str
    encoder: dict[str, Any]  # the encoder's own config
    tools: dict[str, str]
    format: int = FORMAT  # the format in which the run was saved
    custom_class: str = ""  # the name of a user's model class. It is checked, and never imported
    rules: Rules | None = None  # spotter's
    train_sha256: str = ""  # of the train split alone
    # `fit`'s `dev` and `test` arguments, if they were paths, in the form of `config.data`.
    split_paths: dict[str, str] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        rules = self.rules and to_stored_dict(self.rules)
        return to_stored_dict(self) | {"splitter": to_stored_dict(self.splitter), "rules": rules}

    def has_train_split(self, splits: RowSplits) -> bool:
        return migrations.has_same_data(self, splits, train_only=True)


@dataclass(frozen=True)
class Run:
    directory: Path

    @property
    def is_export(self) -> bool:
        return self.has_file(EXPORT, GRAPH) and not self.has_file(WEIGHTS)

    @contextmanager
    def open_file(self, name: str) -> Iterator[Path]:
        """Yield a file's path, and report any exception in the block as corruption of that file."""
        path = self.directory / name
        if not self.directory.is_dir():
            raise InputError(f"no run directory at {self.directory}; pass a training run's --out")
        if not path.is_file() and (seeds := self.find_seed_runs()):
            example = seeds[0].directory
            raise InputError(f"{self.directory} holds several seeds; name one, as {example}")
        if not path.is_file():
            fix = "export again" if self.is_export else "train until an epoch is saved"
            raise InputError(f"{path} is missing; restore it, or {fix}")
        try:
            with memory.translate_oom_errors():
                yield path
        except errors.EnvironmentSetupError:
            raise
        except Exception as error:  # each file format's library raises its own
            errors.raise_if_import_error(error)
            is_missing_key = isinstance(error, KeyError)
            cause = f"no {error}" if is_missing_key else errors.summarize_exception(error)
            fix = "export again" if self.is_export else "train again"
            raise InputError(f"cannot use {path} ({cause}); restore it, or {fix}") from None

    def write_json(self, name: str, value: Any) -> None:
        text = json.dumps(value, indent=1, ensure_ascii=False) + "\n"
        write_file_atomically(self.directory / name, text.encode(errors="backslashreplace"))

    def has_file(self, *names: str) -> bool:
        return any((self.directory / name).exists() for name in names)

    def find_seed_runs(self) -> list[Run]:
        """Return the runs in a directory of `train.py --seeds`, in order of seed."""
        if self.has_file(CONFIG):
            return []
        paths = [path for path in self.directory.glob("*") if re.fullmatch("seed[0-9]+", path.name)]
        runs = [Run(path) for path in sorted(paths, key=lambda path: int(path.name[4:]))]
        return [run for run in runs if run.has_file(CONFIG, WEIGHTS, SCORES)]

    def read_header(self) -> Header:
        with self.open_file(CONFIG) as path:
            stored = json.loads(path.read_text("utf-8-sig"))
            if type(version := stored["format"]) is not int or version < 1:
                raise ValueError(f"format is {json.dumps(version)}, and must be a number from 1")
            model = stored.get("config", {}).get("model")
            custom_class = stored.get(STORED_KEYS["custom_class"])
        if version > FORMAT:
            raise InputError(
                f"{path} has format {version}, and this version reads 1 to {FORMAT};"
                " upgrade joint-slu"
            )
        if custom_class and model not in MODEL_SPECS:
            raise InputError(
                f"{self.directory} was trained with the class {custom_class}, which is not loaded"
                f" as the model '{model}'; import its file first, or use that file's own commands"
                " (joint_slu.study.own.main)"
            )
        with self.open_file(CONFIG):
            stored = migrations.migrate_header(stored)
            stored["config"] = get_config_class(model)(**stored["config"])
            stored["labels"] = RunLabels(**stored["labels"])
            stored["splitter"] = from_stored_dict(WordSplitter, stored["splitter"])
            if stored.get("rules"):
                stored["rules"] = from_stored_dict(Rules, stored["rules"])
            header = from_stored_dict(Header, stored)
            if not all(isinstance(value, str) for value in header.split_paths.values()):
                raise ValueError("split_paths must map split names to paths")
            list(header.splitter(""))  # a corrupt splitter fails here, not at the first utterance
            return header

    def warn_if_unfinished(self) -> None:
        if not self.has_file(SCORES):
            logger.warning(f"{self.directory} is unfinished; train.py --resume continues it")

    def validate_reuse(self, config: Config, splits: RowSplits, resume: bool) -> None:
        """Raise if the directory holds a run, unless `resume` is set and its inputs match."""
        if not self.has_file(WEIGHTS, CHECKPOINT, SCORES):
            return
        if not resume:
            raise InputError(f"{self.directory} holds a run; add --resume, or choose another --out")
        header = self.read_header()
        changes = migrations.list_changed_settings(header.config, config, header.format)
        if not migrations.has_same_data(header, splits):  # the data may move, but not change
            changes.append("other data")
        if isinstance(config, SpotterConfig):
            if header.labels.descriptions != load_descriptions(config.labels):
                changes.append("other descriptions")
            if header.rules and header.rules.phrases != load_phrases(config.phrases):
                changes.append("other phrases")
        if changes:
            raise InputError(
                f"cannot resume {self.directory}: it was started with {'; '.join(changes)}."
                " Repeat its settings, or choose another --out"
            )

    def read_tokenizer(self) -> Tokenizer:
        with self.open_file(TOKENIZER) as path:
            return Tokenizer.from_file(str(path))

    def hash_file(self, name: str) -> str:
        with self.open_file(name) as path, path.open("rb") as file:
            if name == CONFIG:  # hash its content: git may change its line endings
                return hashlib.sha256(json.dumps(json.load(file)).encode()).hexdigest()
            return hashlib.file_digest(file, "sha256").hexdigest()

    def read_export_settings(self) -> dict[str, Any]:
        """Read export.json, and verify the hashes of the export's other files."""
        stored = self.read_json(EXPORT)
        with self.open_file(EXPORT):
            is_newer = stored["format"] > EXPORT_FORMAT
        if is_newer:
            raise InputError(
                f"{self.directory / EXPORT} has format {stored['format']}, and this version reads"
                f" {EXPORT_FORMAT}; upgrade joint-slu"
            )
        with self.open_file(EXPORT):
            digests = {name: stored["sha256"][name] for name in (CONFIG, TOKENIZER, GRAPH)}
            settings = {key: stored[key] for key in ("max_pieces", "padding", "threshold")}
        for name, expected in digests.items():
            if self.hash_file(name) != expected:
                with self.open_file(name):
                    raise ValueError("it has changed since it was exported")
        return settings

    def read_json(self, name: str) -> Any:
        with self.open_file(name) as path:
            return json.loads(path.read_text("utf-8-sig"))

    def read_scores(self) -> dict[str, Any]:
        return self.read_json(SCORES)
