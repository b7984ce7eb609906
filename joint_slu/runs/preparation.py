"""Preprocess the rows for training: pretokenize, build values and labels, and log warnings."""

from pathlib import Path
from typing import Any

from joint_slu import download, elmo, pretrained
from joint_slu.config import Config
from joint_slu.errors import InputError
from joint_slu.logging_utils import logger
from joint_slu.preprocessing import data_validation, lexicon
from joint_slu.preprocessing.splits import describe_splits, get_held_out, validate_lengths
from joint_slu.readers.pretokenizer import WordSplitter
from joint_slu.readers.schema import Row, RowSplits
from joint_slu.runs import config_overrides, extras, migrations
from joint_slu.runs.run_directory import CONFIG, Header, Run
from joint_slu.slu import Labels
from joint_slu.spotter_pipeline.config import SpotterConfig
from joint_slu.spotter_pipeline.resource_loader import load_descriptions
from joint_slu.spotter_pipeline.roles import collect_entities, copy_across_roles, merge_role_values
from joint_slu.spotter_pipeline.tokenization import TypedTextTokenizer
from joint_slu.syntax import Parser
from joint_slu.tokenization import SubwordTokenizer

Data = dict[str, Any]  # as train.py takes it: train, dev, test and values


def prepare_new_run(config: Config, splits: RowSplits, warn: bool) -> tuple[Header, Data]:
    if config.model_spec.base == "graph2seq" and config.graph == "dependency":
        Parser()  # if it is missing, raise before an encoder is downloaded
    tokenizer = load_tokenizer(config)
    splitter = build_splitter(config, splits["train"])
    data = build_training_data(splits, splitter, config)
    validate_lengths({split: data[split] for split in splits}, tokenizer)
    labels = build_labels(data, config)

    log_run_summary(config, splits)
    data_validation.log_label_warnings(splits, labels, config.data)
    # A user cannot correct a public data set, so skip its warnings.
    if warn and config.data not in ("sample", *download.PUBLIC_DATASETS):
        data_validation.log_data_warnings(splits, tokenizer)

    data_sha256 = migrations.hash_data(splits, migrations.FORMAT)
    train_sha256 = migrations.hash_data({"train": splits["train"]}, migrations.FORMAT)
    return Header(config, labels, splitter, data_sha256, {}, {}, train_sha256=train_sha256), data


def prepare_resumed_run(run: Run, splits: RowSplits) -> tuple[Header, Data]:
    """A resumed run keeps its stored config and its word splitter."""
    header = run.read_header()
    splits = migrations.restore_splits(splits, header.format)
    migrations.validate_resumable(header, splits, run.directory)
    log_run_summary(header.config, splits)
    return header, build_training_data(splits, header.splitter, header.config)


def load_tokenizer(config: Config) -> SubwordTokenizer:
    """Load the model's tokenizer, without the encoder's weights."""
    if elmo.is_elmo(config.encoder):
        elmo.validate_elmo_config(config)
        extras.import_extra("h5py", "reading ELMo", "elmo")
        return elmo.create_word_tokenizer()
    reject_run_as_encoder(Run(Path(config.encoder)))
    tokenizer = pretrained.load_pretrained(config.encoder, "tokenizer", pretrained.read_tokenizer)
    if isinstance(config, SpotterConfig) and config.spelling:
        return TypedTextTokenizer.from_tokenizer(tokenizer)
    return tokenizer


def reject_run_as_encoder(run: Run) -> None:
    """An encoder's directory has a run's file names, but its config.json has no `data_sha256`."""
    for candidate in [run, *run.find_seed_runs()]:
        path = candidate.directory / CONFIG
        if path.is_file() and b'"data_sha256":' in path.read_bytes():
            raise InputError(
                f"--encoder {run.directory} is a run directory; save its encoder with Predictor("
                f"{str(candidate.directory)!r}).model.encoder.save_pretrained(DIRECTORY), and give"
                " --encoder DIRECTORY"
            )


def build_splitter(config: Config, train: list[Row]) -> WordSplitter:
    words = [word for row in train for word in row.words]
    if isinstance(config, SpotterConfig):
        return WordSplitter.create_for_text(words, config.spelling)
    if any(row.source.text for row in train):
        return WordSplitter.create_for_text(words)
    return WordSplitter.infer_from_words(words)


def build_training_data(splits: RowSplits, splitter: WordSplitter, config: Config) -> Data:
    data: Data = {"dev": [], "test": []} | migrations.pretokenize_splits(splits, splitter)
    train = data["train"]
    data["values"] = lexicon.build_value_examples(train + get_held_out(data), splitter)
    if isinstance(config, SpotterConfig):  # a price.min is a value for price.max too
        data["values"] += dict.fromkeys(copy_across_roles(train, collect_entities(train)))
    return data


def build_labels(data: Data, config: Config) -> lexicon.RunLabels:
    labels = Labels.of(data["train"] + data["values"])
    canonical = lexicon.build_canonical_map(data["train"] + get_held_out(data))
    descriptions = {}
    if isinstance(config, SpotterConfig):
        slot_types = [tag[2:] for tag in labels.tags[1:]]
        canonical = merge_role_values(canonical, slot_types, collect_entities(data["train"]))
        descriptions = load_descriptions(config.labels)
    return lexicon.RunLabels(**vars(labels), descriptions=descriptions, canonical=canonical)


def log_run_summary(config: Config, splits: RowSplits) -> None:
    names = ", ".join(Path(path).name for path in config.data.split("\n"))
    logger.info(f"data: {names}: {describe_splits(splits)}")
    logger.info(f"model: {config.model}, recipe {config.recipe}, encoder {config.encoder}")
    if changed := config_overrides.list_departures(config):
        name = "graph2seq" if config.model_spec.base == "graph2seq" else "tfmn"
        recipe_path = f"joint_slu/recipes/{name}.py"
        logger.info(f"{len(changed)} settings differ from the paper's: see {recipe_path}")
