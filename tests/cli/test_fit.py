"""Training from Python."""

import logging
import os
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from conftest import ROOT

import joint_slu
import train
from joint_slu import InputError, evaluate, fit
from joint_slu.readers import loader

ROWS = [{"text": f"play [{genre}](genre)", "intent": "play"} for genre in ("jazz", "blues", "pop")]
ROWS += [{"text": text, "intent": "taxi"} for text in ("call a cab", "get me a taxi")]


def test_fit_matches_command_weights_and_scores(run_command, tiny_encoder, tmp_path):
    pd.DataFrame(ROWS).to_csv(data := tmp_path / "a.csv", index=False)
    args = ["--encoder", tiny_encoder, "--max-steps", 5, "--seed", 3, "--set", "lr=0.01"]
    run_command(train, "--data", data, "--out", tmp_path / "a", *args)
    predictor = fit(ROWS, out=tmp_path / "b", encoder=tiny_encoder, max_steps=5, seed=3, lr=0.01)
    assert len({(tmp_path / run / "model.safetensors").read_bytes() for run in "ab"}) == 1
    assert [predictor.score(ROWS)] == run_command(
        evaluate, tmp_path / "a", "--data", data, "--json"
    ).parse_rows()
    with pytest.raises(InputError, match="is not here"):
        predictor.score()


def test_fit_accepts_dev_and_test_and_restores_process_state(tiny_encoder, tmp_path):
    def get_process_state():
        loggers = [logging.getLogger(name).level for name in ("transformers", "huggingface_hub")]
        return dict(os.environ), torch.get_rng_state().tolist(), torch.get_num_threads(), loggers

    before = get_process_state()
    options = dict(model="tfmn", recipe="small", encoder=tiny_encoder, max_steps=2, seeds=2)
    predictor = fit(ROWS, dev=pd.DataFrame(ROWS[:2]), test=ROWS[3:], out=tmp_path, **options)
    assert get_process_state() == before
    assert (
        predictor.run.directory == tmp_path / "seed1"
        and {"dev", "test"} <= predictor.run.read_scores().keys()
    )


def test_load_accepts_dataframe_and_dataset():
    slots = np.array([dict(type="genre", start=np.int64(5), end=9.0)])
    frame = pd.DataFrame(
        [
            dict(text="play jazz", intents=np.array(["play"]), slots=slots),
            dict(text="call a cab", intents=["taxi"]),
        ]
    )
    expected = loader.load([ROWS[0], ROWS[3]])
    assert loader.load(frame) == expected
    dataset = datasets.Dataset.from_list([ROWS[0], ROWS[3]]).class_encode_column("intent")
    assert dataset[1]["intent"] == 1 and loader.load(dataset) == expected


@pytest.mark.parametrize(
    "data, options, message",
    [
        (pd.DataFrame([*ROWS, {"text": "hi"}]), {}, r"data\[5\]: the example has no intent"),
        (pd.DataFrame([*ROWS, {"intent": "x"}]), {}, r"data\[5\]: 'text' is None"),
        ([("hi", "greet")] * 999, {}, r"data\[0\]: found \['hi', 'greet'\]; expected"),
        (ROWS, {"test": [{"texto": "hi"}]}, r"test\[0\]: found 'texto', but no 'text'"),
        (ROWS[0], {}, "data is a dict"),
        ([], {}, "no examples"),
        (pd.Series(["hi"]), {}, "data is a Series"),
        (ROWS, {"labels": "absent.json"}, "absent.json: No such file"),
        (ROWS, {"phrases": "absent.yml"}, "absent.yml: No such file"),
        (ROWS, {"epoch": 1}, "no setting named 'epoch'; try epochs"),
        (ROWS, {"model": "gpt"}, "model is 'gpt'"),
        (ROWS, {"seeds": "2"}, "seeds is '2'"),
    ],
)
def test_fit_raises_short_error_on_invalid_input(tmp_path, data, options, message):
    with pytest.raises(InputError, match=message) as error:
        fit(data, out=tmp_path, **options)
    assert len(str(error.value)) < 200


def test_import_is_lazy_and_works_from_script_named_train(tmp_path):
    (tmp_path / "train.py").write_text(
        "import sys, joint_slu; assert 'numpy' not in sys.modules\n"
        "from joint_slu import Predictor, fit; assert 'torch' not in sys.modules\n"
        "from joint_slu.train import run_epochs"
    )
    subprocess.run(
        [sys.executable, "train.py"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": ROOT},
        check=True,
    )


def test_version_matches_pyproject(run_command):
    for file in ("pyproject.toml", "export/pyproject.toml"):
        assert (
            tomllib.loads((ROOT / file).read_text())["project"]["version"] == joint_slu.__version__
        )
    assert run_command(train, "--version").out == f"joint-slu {joint_slu.__version__}\n"


def test_fit_serializes_threads_and_accepts_numpy_scalars(tiny_encoder, tmp_path):
    def train_predictor(name):
        settings = dict(max_steps=np.int64(5), lr=np.float32(0.5), mix=np.True_)
        return fit(ROWS, out=tmp_path / name, encoder=tiny_encoder, **settings)

    with ThreadPoolExecutor(3) as pool:
        calls = [pool.submit(train_predictor, name) for name in "aab"]
    [error] = [call.exception() for call in calls if call.exception()]
    assert isinstance(error, InputError) and "holds a run" in str(error)
    assert len({(tmp_path / run / "model.safetensors").read_bytes() for run in "ab"}) == 1


@pytest.mark.parametrize("table", [pd.DataFrame(ROWS), ROWS[0]])
def test_predictor_rejects_table(trained_run, table):
    with pytest.raises(InputError, match="not a table"):
        joint_slu.Predictor(trained_run())(table)


def test_import_error_is_reported_as_installation_error(
    run_command, tiny_encoder, trained_run, tmp_path, monkeypatch
):
    def raise_import_error(*_, **__):
        raise ModuleNotFoundError("Could not import") from RuntimeError("no torchvision::nms")

    run = trained_run()
    monkeypatch.setattr("joint_slu.pretrained.AutoModel.from_pretrained", raise_import_error)
    monkeypatch.setattr("joint_slu.pretrained.AutoModel.from_config", raise_import_error)
    with pytest.raises(InputError, match=r"^a package failed to import \(no torchvision::nms"):
        fit(ROWS, out=tmp_path, encoder=tiny_encoder)
    assert "a package failed to import" in run_command(evaluate, run).get_error_line()
