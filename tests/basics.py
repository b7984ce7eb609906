"""Fixtures that need only the lessons. conftest.py adds those of the tools."""

import os

import pytest
import torch
from huggingface_hub import constants
from transformers import AutoModel, AutoTokenizer

from joint_slu import slu
from joint_slu.config import configure, get_config_class
from joint_slu.encoder import Encoder
from joint_slu.pretrained import MAX_CLIENT_TIMEOUT
from joint_slu.train import MODEL_CLASSES

TINY_ENCODER = "google/bert_uncased_L-2_H-128_A-2"
constants.HF_HUB_ETAG_TIMEOUT = MAX_CLIENT_TIMEOUT  # the fixtures call the hub client directly

if "PYTEST_XDIST_WORKER" in os.environ:  # each worker has a core of its own
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """A directory with the two-layer encoder, so that the hub is queried only once."""
    directory = tmp_path_factory.mktemp("tiny")
    AutoModel.from_pretrained(TINY_ENCODER).save_pretrained(directory)
    AutoTokenizer.from_pretrained(TINY_ENCODER).save_pretrained(directory)
    return str(directory)


@pytest.fixture(scope="session")
def sample():
    return slu.load("sample")


@pytest.fixture(scope="session")
def model_classes():
    return MODEL_CLASSES


@pytest.fixture(scope="session")
def make_config(tiny_encoder):
    """Settings that train in seconds."""

    def create_config(model="tfmn", recipe="small", **overrides):
        settings = dict(encoder=tiny_encoder, epochs=2, min_steps=0, copies=1, width=40, bf16=False)
        settings |= dict(steps=2, decoder_width=40, batch_size=32)
        if hasattr(get_config_class(model), "growth"):
            settings["growth"] = 0.0
        return configure(model, "sample", recipe, **settings | overrides)

    return create_config


@pytest.fixture(scope="session")
def build_model(make_config, sample, model_classes):
    """An untrained model with the sample's labels."""

    def create_model(model="tfmn", **overrides):
        config = make_config(model, **overrides)
        torch.manual_seed(0)
        labels = slu.Labels.of(sample["train"])
        model_class = config.model_spec.custom_class or model_classes[model]
        return model_class(config, labels, Encoder.pretrained(config)).eval()

    return create_model


def make_example(text, intents="x"):
    """Parse word/tag pairs, as in make_example("to san/B-city jose/I-city", "a#b")."""
    rows = [(token.split("/") + ["O"])[:2] for token in text.split()]
    words, tags = zip(*rows, strict=True)
    return slu.Example(words, tags, frozenset(filter(None, intents.split("#"))))


def prepare_batch(model, examples):
    """The arguments of `model.loss`."""
    return model.prepare([e.words for e in examples]), model.prepare_targets(examples)
