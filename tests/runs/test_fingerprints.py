"""A run detects an edited model by the fingerprints of its outputs and of its training step."""

import json
import os
import random
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import ROOT

from joint_slu import InputError, Predictor, fit, graph
from joint_slu.graph2seq import GCLSTM
from joint_slu.runs import serialization
from joint_slu.runs.run_directory import Run
from joint_slu.spotter import Spotter
from joint_slu.study import own
from joint_slu.syntax import Parser
from joint_slu.tfmn import TFMN, Baseline
from joint_slu.tokenization import SubwordTokenizer, TokenizedUtterance

original_top_k = TFMN.top_k
original_fuse = TFMN.fuse
original_count_head = TFMN.count_head
original_loss_of = TFMN.loss_of
original_get_learning_rate = TFMN.get_learning_rate
original_forward = Baseline.forward
original_encode_utterance = SubwordTokenizer.encode_utterance


def encode_with_last_subwords(self, words):
    ids, starts = original_encode_utterance(self, words)
    return TokenizedUtterance(ids, [start - 1 for start in [*starts[1:], len(ids) - 1]])


EDITS = [
    ("tfmn", TFMN, "fuse", lambda self, h, l_intent: torch.cat([h, 0 * l_intent], -1)),
    ("tfmn", TFMN, "count_head", lambda self, h_cls: 0.9 * self.w_ind(h_cls)),
    ("tfmn", TFMN, "top_k", lambda self, p, count: original_top_k(self, -p, count)),
    ("tfmn", TFMN, "top_k", lambda self, p, count: original_top_k(self, p, -count)),
    (
        "tfmn",
        TFMN,
        "top_k",
        lambda self, p, n: (original_top_k(self, p, n)[0], torch.ones(len(p)).long()),
    ),
    ("tfmn", TFMN, "top_k", lambda self, p, n: original_top_k(self, p.amax(1, keepdim=True), n)),
    ("tfmn", SubwordTokenizer, "encode_utterance", encode_with_last_subwords),
    ("bert", SubwordTokenizer, "encode_utterance", encode_with_last_subwords),
    ("tfmn", torch.nn.functional, "leaky_relu", torch.relu),
    (
        "bert",
        Baseline,
        "forward",
        lambda self, batch: original_forward(self, batch._make(x.flip(0) for x in batch)),
    ),
    ("graph2seq", GCLSTM, "sentence_step", lambda self, mask, h, c, g, c_g: (g, c_g)),
    ("graph2seq", graph, "rescale", lambda L: L),
    (
        "graph2seq",
        graph,
        "dependency_graph",
        lambda heads: graph.build_window_adjacency(heads >= 0, 1),
    ),
    ("spotter", Spotter, "nearness", lambda self, sentence: self.compute_max_cosine(sentence) ** 2),
]


@pytest.mark.parametrize("model, owner, name, edited", EDITS)
def test_load_rejects_edited_equation(trained_run, monkeypatch, model, owner, name, edited):
    Predictor(directory := trained_run(model))
    monkeypatch.setattr(owner, name, edited)
    with pytest.raises(InputError, match="gives other outputs than when the run was trained"):
        Predictor(directory)


@pytest.mark.parametrize(
    "change",
    [
        lambda stored: stored["config"].update(viterbi=False),
        lambda stored: stored["labels"]["intents"].reverse(),
        lambda stored: stored["labels"]["tags"].insert(1, stored["labels"]["tags"].pop(2)),
    ],
)
def test_load_rejects_config_edit_that_changes_predictions(trained_run, tmp_path, change):
    file = shutil.copytree(trained_run(), tmp_path / "run") / "config.json"
    change(stored := json.loads(file.read_text()))
    file.write_text(json.dumps(stored))
    with pytest.raises(InputError, match="gives other outputs"):
        Predictor(file.parent)


@pytest.mark.parametrize(
    "name, edited",
    [
        ("fuse", lambda self, h, l_intent: original_fuse(self, h, l_intent.detach())),
        ("count_head", lambda self, h_cls: original_count_head(self, h_cls.detach())),
        ("count_head", lambda self, h_cls: self.w_ind(F.dropout(h_cls, 0.3, self.training))),
        ("get_learning_rate", lambda self, name: 1.01 * original_get_learning_rate(self, name)),
    ],
)
def test_resume_rejects_training_only_edit(train_or_resume, tmp_path, monkeypatch, name, edited):
    frame = train_or_resume("tfmn")("play jazz")
    monkeypatch.setattr(TFMN, name, edited)
    assert Predictor(tmp_path)("play jazz") == frame
    with pytest.raises(InputError, match="gradients, dropout or learning rates of TFMN"):
        train_or_resume("tfmn")


def test_edited_model_cannot_add_seeds(train_or_resume, tmp_path, monkeypatch):
    train_or_resume("tfmn", seeds=2)
    monkeypatch.setattr(TFMN, "fuse", lambda self, h, l: original_fuse(self, h, l.detach()))
    for first in (0, 3):
        with pytest.raises(InputError, match="cannot resume .*seed1"):
            train_or_resume("tfmn", seed=first, seeds=2)
    assert sorted(os.listdir(tmp_path)) == ["seed1", "seed2"]


@pytest.fixture
def train_or_resume(tiny_encoder, tmp_path):
    def fit_model(model, **overrides):
        settings = dict(
            encoder=tiny_encoder, recipe="small", max_steps=3, out=tmp_path, resume=True
        )
        return fit("sample", model=model, **settings, **overrides)

    return fit_model


def test_edited_loss_loads_but_does_not_resume(train_or_resume, tmp_path, monkeypatch):
    frame = train_or_resume("tfmn")("play jazz")
    monkeypatch.setattr(TFMN, "loss_of", lambda *args: 1.1 * original_loss_of(*args))
    assert Predictor(tmp_path)("play jazz") == frame
    with pytest.raises(InputError, match="the loss of TFMN has changed"):
        train_or_resume("tfmn")


CELL = """
@own.model("mine")
class Mine(TFMN):
    def count_head(self, h_cls):
        return {} * super().count_head(h_cls)

    def loss(self, batch, gold):
        return {} * super().loss(batch, gold)
"""


def test_custom_class_is_identified_by_outputs_not_source(
    train_or_resume, reset_registry, tmp_path
):
    def run_cell(outputs, loss):
        exec(CELL.format(outputs, loss), {"own": own, "TFMN": TFMN, "__name__": "__main__"})
        return train_or_resume("mine")

    assert run_cell(2, 1)("hi") == run_cell("(1 + 1)", "1.0")("hi")
    with pytest.raises(InputError, match="the loss of Mine has changed"):
        run_cell(2, 3)
    with pytest.raises(InputError, match="Mine gives other outputs"):
        run_cell(3, 1)


@pytest.mark.parametrize(
    "name, key, message",
    [
        ("outputs", "logits 0", "gives other outputs"),
        ("decisions", "tags 0", "gives other outputs"),
        ("loss", "loss", "the loss of TFMN has changed"),
        ("step", "gradient slot", "gradients, dropout or learning rates"),
    ],
)
def test_built_in_model_fails_on_renamed_key(trained_run, monkeypatch, name, key, message):
    run = Run(trained_run())
    compute = serialization.FINGERPRINT_FUNCTIONS[name]

    def compute_with_renamed_key(model):
        fingerprint = compute(model)
        fingerprint["renamed"] = fingerprint.pop(key)
        return fingerprint

    monkeypatch.setitem(serialization.FINGERPRINT_FUNCTIONS, name, compute_with_renamed_key)
    with pytest.raises(InputError, match=message):
        serialization.load_model_to_resume(run)


def test_custom_class_may_drop_output(train_or_resume, reset_registry, tmp_path):
    @own.model("mine")
    class Mine(TFMN):
        def forward(self, batch):
            output = super().forward(batch)
            return *output, 2 * output.slot

        def choose(self, batch):
            with self.register_forward_hook(lambda _, __, output: output[:4]):
                return super().choose(batch)

        def loss_of(self, output, targets):
            return super().loss_of(output[:4], targets)

    frame = train_or_resume("mine")("play jazz")
    assert "logits 4" in serialization.read_fingerprints(Run(tmp_path))["outputs"]
    del Mine.forward
    assert train_or_resume("mine")("play jazz") == frame


def test_resume_accepts_random_stateful_loss_with_inner_gradients(train_or_resume, reset_registry):
    @own.model("mine")
    class Mine(TFMN):
        calls = 0

        def loss(self, batch, gold):
            self.calls += 1
            loss = super().loss(batch, gold)
            [gradient] = torch.autograd.grad(loss, self.w_i.bias, retain_graph=True)
            noise = random.random() + np.random.rand() + torch.rand(())
            return (self.calls + noise + gradient.norm()) * loss

    assert train_or_resume("mine")("hi") == train_or_resume("mine")("hi")


def test_fit_accepts_loss_that_fails_on_probe_examples(train_or_resume, reset_registry, sample):
    vocabulary = {word for e in sample["train"] for word in e.words}
    assert "balance" not in vocabulary

    @own.model("mine", swap=0.0, joins=0.0)
    class Mine(TFMN):
        def loss(self, batch, gold):
            weights = dict.fromkeys(self.tokenizer([tuple(vocabulary)]).input_ids[0].tolist(), 1.0)
            input_ids = batch.input_ids[batch.attention_mask].tolist()
            return min(weights[i] for i in input_ids) * super().loss(batch, gold)

    assert train_or_resume("mine")("hi")["intents"]


def test_load_accepts_another_parser(trained_run, monkeypatch):
    directory = trained_run("graph2seq")
    monkeypatch.setattr(Parser, "__call__", lambda self, batch: [[0] * len(w) for w in batch])
    assert Predictor(directory)("play some jazz")["intents"]


def test_fingerprints_match_with_other_kernels_and_precision(trained_run):
    code = """
import sys, torch
from pathlib import Path
from joint_slu import Predictor
from joint_slu.runs import run_directory, serialization
torch.set_float32_matmul_precision("medium")
with torch.autocast("cpu", torch.bfloat16):
    for directory in sys.argv[1:]:
        Predictor(directory, "cpu")
        serialization.load_model_to_resume(run_directory.Run(Path(directory)))
"""
    directories = [trained_run(name) for name in ("tfmn", "bert", "graph2seq", "spotter")]
    environment = os.environ | {"ATEN_CPU_CAPABILITY": "default", "MKL_CBWR": "COMPATIBLE"}
    subprocess.run(
        [sys.executable, "-c", code, *directories], cwd=ROOT, env=environment, check=True
    )
