import json

import pytest
import torch
from conftest import stop_after_one_epoch
from helpers import train_run

from joint_slu.devices import resolve_device
from joint_slu.runs import run_directory as runs
from joint_slu.runs.serialization import BUILT_IN_MODELS, load_model

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def test_resolve_device_defaults_to_cuda():
    assert resolve_device().type == "cuda"


@pytest.mark.parametrize("name, frozen", [*((n, 0.0) for n in BUILT_IN_MODELS), ("graph2seq", 1.0)])
def test_run_trained_on_cuda_predicts_same_on_cpu(make_config, sample, tmp_path, name, frozen):
    settings = dict(min_steps=200, lr=5e-3, encoder_lr=1e-3, bf16=True, graph="window")
    settings["frozen"] = frozen
    assert train_run(make_config(name, **settings), sample, tmp_path)["dev"]["slot_f1"] > 30
    utterances = [e.words for e in sample["dev"][:20]]
    on_gpu, on_cpu = (
        load_model(runs.Run(tmp_path), device).answer(utterances) for device in ("cuda", "cpu")
    )
    for a, b in zip(on_gpu, on_cpu, strict=True):
        assert a.tags == b.tags
        assert a.intents == pytest.approx(b.intents, abs=1e-2)


@pytest.mark.parametrize(
    "first_device, second_device", [("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")]
)
def test_run_resumes_on_either_device(
    make_config, small_splits, tmp_path, monkeypatch, first_device, second_device
):
    monkeypatch.setattr("joint_slu.logging_utils.EpochLogger.log_epoch", stop_after_one_epoch)
    with pytest.raises(KeyboardInterrupt):
        train_run(make_config(), small_splits, tmp_path / "interrupted", device=first_device)
    monkeypatch.undo()
    train_run(
        make_config(), small_splits, tmp_path / "interrupted", resume=True, device=second_device
    )
    history = json.loads((tmp_path / "interrupted" / runs.HISTORY).read_text())
    assert [entry["epoch"] for entry in history] == [1, 2]
    assert history[1]["loss"] < history[0]["loss"]
