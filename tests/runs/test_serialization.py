"""Saving a run, and loading a run directory that was moved, edited or corrupted."""

import json
import shutil

import pytest
import torch
from helpers import train_run

import predict
from joint_slu import evaluate
from joint_slu.errors import InputError
from joint_slu.inference.predictor import Predictor
from joint_slu.runs import run_directory as runs
from joint_slu.runs import serialization
from joint_slu.runs.serialization import BUILT_IN_MODELS, load_model


@pytest.fixture
def run_copy(trained_run, tmp_path):
    return shutil.copytree(trained_run(), tmp_path / "run")


def rewrite_header(directory, change):
    header = json.loads((directory / runs.CONFIG).read_text())
    change(header)
    (directory / runs.CONFIG).write_text(json.dumps(header))


@pytest.mark.parametrize("name", BUILT_IN_MODELS)
def test_moved_run_predicts_same_without_pretrained_encoder(
    make_config, tiny_encoder, small_splits, tmp_path, monkeypatch, name
):
    saved, save = [], serialization.save_model
    monkeypatch.setattr(
        serialization, "save_model", lambda r, m, x: (saved.append(m), save(r, m, x))
    )
    encoder = shutil.copytree(tiny_encoder, tmp_path / "encoder")
    train_run(
        make_config(name, encoder=str(encoder), epochs=1),
        small_splits,
        tmp_path / "run",
        device="cpu",
    )
    shutil.rmtree(encoder)
    moved = (tmp_path / "run").rename(tmp_path / "moved")

    loaded = load_model(runs.Run(moved), torch.device("cpu"))
    utterances = [("[SEP]", "Café"), *(e.words for e in small_splits["test"])]
    assert loaded.answer(utterances) == saved[0].answer(utterances)
    assert {path.name for path in moved.iterdir()} == {
        "config.json", "tokenizer.json", "model.safetensors", "history.json", "scores.json",
        "losses.csv",
    }  # fmt: skip
    assert len({path.stat().st_mode for path in moved.iterdir()}) == 1  # all equally readable


@pytest.mark.parametrize("name", [runs.CONFIG, runs.TOKENIZER, runs.WEIGHTS])
@pytest.mark.parametrize("fraction", [None, 0, 0.5])
def test_predict_names_missing_or_truncated_file(run_command, run_copy, name, fraction):
    content = (run_copy / name).read_bytes()
    (run_copy / name).unlink()
    if fraction is not None:
        (run_copy / name).write_bytes(content[: int(fraction * len(content))])
    assert str(run_copy / name) in run_command(predict, run_copy, "hi").get_error_line()


@pytest.mark.parametrize(
    "change, message",
    [
        (
            lambda header: header.update(format=99),
            "has format 99, and this version reads 1 .* upgrade",
        ),
        (
            lambda header: header.update(format="1"),
            'config.json .format is "1", and must be a number',
        ),
        (
            lambda header: header["config"].update(width=41),
            "not fit TFMN .size mismatch.*config.json",
        ),
        (
            lambda header: header["config"].update(crf=True),
            "not fit TFMN .Missing key.*config.json",
        ),
        (lambda header: header.pop("labels"), "config.json .no 'labels'"),
        (lambda header: header["config"].update(model="gpt"), "config.json .model is 'gpt'"),
        (lambda header: header["config"].update(width="wide"), "config.json .width is 'wide'"),
        (lambda header: header["labels"].update(tags=None), "config.json"),
        (lambda header: header["splitter"].update(inner=None), "config.json"),
        (lambda header: header["labels"]["tags"].pop(), "not fit TFMN .size mismatch.*config.json"),
    ],
)
def test_load_rejects_invalid_config(run_copy, change, message):
    rewrite_header(run_copy, change)
    with pytest.raises(InputError, match=message):
        Predictor(run_copy)


def test_commands_warn_once_about_unfinished_run(run_command, run_copy):
    assert "unfinished" not in run_command(predict, run_copy, "hi").err
    (run_copy / runs.SCORES).unlink()
    for result in (run_command(predict, run_copy, "hi"), run_command(evaluate, run_copy)):
        assert result.status == 0 and result.err.count(f"{run_copy} is unfinished") == 1


def test_load_warns_about_other_parser_version(trained_run, tmp_path, capsys):
    run_copy = shutil.copytree(trained_run("graph2seq"), tmp_path / "run")
    assert runs.Run(run_copy).read_header().tools == {"parser": "en_core_web_sm 3.8.0"}
    rewrite_header(run_copy, lambda header: header["tools"].update(parser="en_core_web_sm 3.0.0"))
    Predictor(run_copy)
    assert "parser was en_core_web_sm 3.0.0" in capsys.readouterr().err


def test_failed_write_keeps_previous_save(run_copy):
    resource = pytest.importorskip("resource")
    run, before = runs.Run(run_copy), {path: path.read_bytes() for path in run_copy.iterdir()}
    model, limits = load_model(run, torch.device("cpu")), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        with pytest.raises(InputError, match="cannot write .*model.safetensors.*free space"):
            serialization.save_model(run, model)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path: path.read_bytes() for path in run_copy.iterdir()} == before
