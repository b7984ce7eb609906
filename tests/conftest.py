import json
import os
import random
import shutil
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import basics
import huggingface_hub
import pytest
import torch
from basics import build_model, make_config, tiny_encoder  # noqa: F401 (fixtures)
from helpers import load_splits, train_run
from transformers import AutoConfig, AutoModel

from joint_slu.data_loader import TrainingDataLoader
from joint_slu.encoder import Encoder
from joint_slu.readers.schema import Row
from joint_slu.recipes import MODEL_SPECS
from joint_slu.runs import preparation
from joint_slu.runs.serialization import BUILT_IN_MODELS
from joint_slu.spotter_pipeline.augmentation import build_anchors, load_out_of_domain
from joint_slu.spotter_pipeline.training import SpotterDataLoader

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # some tests import ONNX Runtime directly

ROOT = Path(__file__).parent.parent
NO_REGULARIZATION = dict(swap=0.0, resample=False, dropout=0.0)  # to overfit quickly


@pytest.fixture(scope="session")
def other_encoder(tmp_path_factory):
    """Another architecture with its pretrained tokenizer, and small random weights."""

    @cache
    def create_encoder(name):
        directory = tmp_path_factory.mktemp("encoder")
        bert_config = AutoConfig.from_pretrained(name)
        sizes = dict(hidden_size=24, num_hidden_layers=2, intermediate_size=24, hidden_dim=24)
        bert_config.update(sizes)
        if hasattr(bert_config, "layer_types"):
            bert_config.layer_types = bert_config.layer_types[:2]
        torch.manual_seed(0)
        AutoModel.from_config(bert_config).save_pretrained(directory)
        for filename in ("tokenizer.json", "tokenizer_config.json"):
            shutil.copy(huggingface_hub.hf_hub_download(name, filename), directory)
        return str(directory)

    return create_encoder


@pytest.fixture(scope="session")
def sample():
    return load_splits("sample")


@pytest.fixture(scope="session")
def model_classes():
    return BUILT_IN_MODELS


@pytest.fixture(scope="session")
def tokenizer(make_config):
    return Encoder.pretrained(make_config("spotter")).tokenizer


@pytest.fixture(scope="session")
def small_splits(sample):
    return {"train": sample["train"][:64], "dev": sample["dev"][:16], "test": sample["test"][:16]}


@pytest.fixture(scope="session")
def trained_run(make_config, sample, tmp_path_factory):
    """The directory of a run on the sample, trained on first use. Copy it to modify it."""
    directories = {}

    def get_run_directory(model="tfmn"):
        if model not in directories:
            directories[model] = tmp_path_factory.mktemp(model)
            settings = dict(epochs=1, min_steps=220, batch_size=16, lr=1e-2, encoder_lr=2e-3)
            config = make_config(model, **settings, **NO_REGULARIZATION)
            train_run(config, sample, directories[model], device="cpu")
        return directories[model]

    return get_run_directory


@pytest.fixture(scope="session")
def spotter_run(make_config, sample, tmp_path_factory):
    """A spotter run on the sample's single-intent examples and a few greetings."""
    greetings = [make_row(text, "greet") for text in ("hello", "hi", "hey there", "good morning")]
    splits = {k: [e for e in sample[k] if len(e.intents) == 1] + greetings * 3 for k in sample}
    config = make_config("spotter", mix=True, min_steps=300, batch_size=16, encoder_lr=2e-3)
    directory = tmp_path_factory.mktemp("bot")
    train_run(config, splits, directory, device="cpu")
    return directory


@pytest.fixture
def reset_registry():
    """Unregister every custom model, to simulate a new process."""
    original_specs = dict(MODEL_SPECS)

    def restore_specs():
        MODEL_SPECS.clear()
        MODEL_SPECS.update(original_specs)

    yield restore_specs
    restore_specs()


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str

    def parse_rows(self):
        return [json.loads(line) for line in self.out.splitlines()]

    def get_error_line(self):
        """Assert that the command failed with a one-line error, and return that line."""
        assert (self.status, self.out) == (1, "")
        [line] = self.err.splitlines()
        assert line.startswith("error: ")
        return line


@pytest.fixture
def run_command(monkeypatch, capfd):
    """Run train.py, evaluate.py or predict.py in this process."""

    def run_main(module, *args):
        monkeypatch.setattr(sys, "argv", [module.__name__, *map(str, args)])
        capfd.readouterr()
        status = 0
        try:
            module.main()
        except SystemExit as error:
            status = error.code or 0
        return CommandResult(status, *capfd.readouterr())

    return run_main


class StubEncoder:
    """An encoder that accepts utterances of up to `max_words` words."""

    def __init__(self, max_words=256):
        self.max_words = max_words
        self.tokenizer = self

    def get_length_error(self, words):
        return "too long" if len(words) > self.max_words else None

    def embed(self, utterances):
        return torch.zeros(len(utterances), 1)


def create_loader(examples, config, encoder=None):
    encoder = encoder or StubEncoder()
    model = SimpleNamespace(config=config, encoder=encoder, tokenizer=encoder.tokenizer)
    splitter = preparation.build_splitter(config, examples)
    values = preparation.build_training_data({"train": examples}, splitter, config)["values"]
    if config.model == "spotter":
        anchors = build_anchors(load_out_of_domain(splitter), model.encoder)
        return SpotterDataLoader(examples, model, values, splitter, anchors)
    return TrainingDataLoader(examples, model, values)


def augment_examples(examples, config, encoder=None):
    config = replace(config, min_steps=0, copies=1)
    return create_loader(examples, config, encoder).sample_epoch_examples(random.Random(0))


def stop_after_one_epoch(*_):
    """A replacement for `EpochLogger.log_epoch`, which interrupts training."""
    raise KeyboardInterrupt


def make_row(text, intents="x"):
    return Row.of(basics.make_example(text, intents))
