import os
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch
from conftest import ROOT, make_row, stop_after_one_epoch
from helpers import load_splits, write_examples

import train
from joint_slu import pretrained
from joint_slu.cli.train_arguments import parse_args
from joint_slu.config import SPIN_WAIT_LIMITS
from joint_slu.devices import resolve_device
from joint_slu.inference.predictor import Predictor
from joint_slu.logging_utils import EpochLogger
from joint_slu.runs import run_directory as runs
from joint_slu.tfmn import TFMN


@pytest.fixture
def args(tiny_encoder, small_splits, tmp_path):
    (tmp_path / "data").mkdir()
    for split, examples in small_splits.items():
        write_examples(tmp_path / "data" / f"{split}.jsonl", examples)
    return [
        "--model", "tfmn", "--data", str(tmp_path / "data"), "--encoder", tiny_encoder,
        "--device", "cpu", "--out", str(tmp_path / "run"), "--set", "min_steps=0", "swap=0.3",
    ]  # fmt: skip


def test_killed_run_resumes_to_same_bytes_without_warnings(args, run_command, tmp_path):
    args += ["--epochs", "8", "--resume"]
    script, run = [sys.executable, ROOT / "train.py", *args], tmp_path / "run"
    with subprocess.Popen(script, stderr=subprocess.DEVNULL) as process:
        while not (run / runs.HISTORY).exists() and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(signal.SIGSTOP)
        second = run_command(train, *args)
        process.kill()
    assert "in use by another training" in second.get_error_line()
    assert (run / runs.CHECKPOINT).exists() and not (run / runs.SCORES).exists()

    script[1:1] = ["-X", "importtime"]
    resumed = subprocess.run(script, capture_output=True, text=True, check=True)
    uninterrupted = run_command(train, *args, "--out", tmp_path / "uninterrupted")
    assert (run / runs.WEIGHTS).read_bytes() == (
        tmp_path / "uninterrupted" / runs.WEIGHTS
    ).read_bytes()
    assert resumed.stdout == uninterrupted.out
    assert uninterrupted.out.splitlines()[0].split() == ["dev", "test"]
    assert (run / runs.LOSSES).read_text() == (tmp_path / "uninterrupted" / runs.LOSSES).read_text()
    assert max(map(len, uninterrupted.out.splitlines())) <= 100
    assert sorted(os.listdir(run)) == sorted(os.listdir(tmp_path / "uninterrupted"))
    assert "epoch 1/8" not in resumed.stderr
    assert " spacy" not in resumed.stderr and "en_core_web_sm" not in resumed.stderr
    expected_prefixes = (
        "import time:",
        "data:",
        "model:",
        "device:",
        "steps:",
        "epoch ",
        "saved in",
    )
    assert [
        x
        for x in resumed.stderr.splitlines()
        if not (x.startswith(expected_prefixes) or "the paper" in x)
    ] == []


def test_existing_run_requires_resume_with_same_settings(args, run_command, small_splits, tmp_path):
    first = run_command(train, *args)
    assert "add --resume" in run_command(train, *args).get_error_line()
    assert "seed=1, not 2" in run_command(train, *args, "--resume", "--seed", 2).get_error_line()
    moved = (tmp_path / "data").rename(tmp_path / "moved")
    resumed = run_command(train, *args, "--resume", "--data", moved)
    assert resumed.out == first.out and "already finished" in resumed.err
    write_examples(moved / "train.jsonl", small_splits["train"][1:])
    assert "other data" in run_command(train, *args, "--resume", "--data", moved).get_error_line()


@pytest.mark.parametrize("name", [runs.CONFIG, runs.TOKENIZER])
def test_out_with_other_files_is_not_overwritten(args, run_command, tmp_path, name):
    (tmp_path / name).write_text("{}")
    assert (
        "holds other files"
        in run_command(train, *args, "--out", tmp_path, "--resume").get_error_line()
    )
    assert (tmp_path / name).read_text() == "{}"


def test_out_is_validated_before_encoder_download(run_command, tmp_path, monkeypatch):
    monkeypatch.setattr(
        pretrained.AutoConfig, "from_pretrained", lambda *_, **__: pytest.fail("fetched an encoder")
    )
    (tmp_path / runs.CONFIG).write_text("{}")
    args = ["--model", "spotter", "--data", "sample", "--out"]
    assert "holds other files" in run_command(train, *args, tmp_path).get_error_line()
    assert "is a file" in run_command(train, *args, tmp_path / runs.CONFIG).get_error_line()


@pytest.mark.parametrize(
    "extra_args, message",
    [
        (["--data", "MixATYS"], "one of sample, ATIS, SNIPS, MixATIS, MixSNIPS"),
        (["--encoder", "/no/such/directory"], "cannot load the encoder '/no/such/directory'"),
        (["--set", "rate=1"], "no setting named 'rate'"),
        (["--device", "abacus"], "cannot use the device 'abacus'"),
        (["--device", "cuda:99"], "cannot use the device 'cuda:99'"),
        (["--epochs", "0"], "epochs is 0"),
        (["--out", "atis/run", "--data", "atis"], "would be read as a split of --data"),
        (["--out", __file__], "test_train.py is a file"),
    ],
)
def test_train_rejects_invalid_arguments(
    args, run_command, tmp_path, monkeypatch, extra_args, message
):
    monkeypatch.chdir(tmp_path)
    assert message in run_command(train, *args, *extra_args).get_error_line()
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["test", "valid/run", "Train.v2", "label"])
def test_out_must_not_be_read_as_split(args, run_command, tmp_path, name):
    error = run_command(train, *args, "--out", tmp_path / "data" / name).get_error_line()
    assert "read as a split of --data" in error and len(os.listdir(tmp_path / "data")) == 3


def test_unused_setting_logs_warning(args, run_command, small_splits, tmp_path):
    nested_directory = tmp_path / "data" / "out" / "test"
    result = run_command(train, *args, "--out", nested_directory, "--set", "steps=3", "layers=1")
    assert "warning: tfmn does not read steps\n" in result.err
    assert result.status == 0 and load_splits(str(tmp_path / "data")) == small_splits


def test_out_of_memory_is_one_line_error(args, run_command, monkeypatch):
    result = run_command(train, *args, "--set", "copies=1000000000")
    assert result.status == 1 and "lower copies" in result.err.splitlines()[-1]
    monkeypatch.setattr(train, "get_lr_multiplier", lambda *_: torch.empty(2**60, dtype=torch.int8))
    result = run_command(train, *args)
    assert result.status == 1 and result.err.splitlines()[-1].startswith("error: out of memory")


@pytest.mark.parametrize(
    "user_environment", [{}, {"OMP_WAIT_POLICY": "ACTIVE"}, {"GOMP_SPINCOUNT": "7"}]
)
def test_command_limits_spin_wait_unless_user_sets_it(
    run_command, trained_run, monkeypatch, user_environment
):
    directory = trained_run()
    monkeypatch.setattr(os, "environ", dict(user_environment))
    Predictor(directory)
    assert {key: value for key, value in os.environ.items() if "MP_" in key} == user_environment
    run_command(train, "--model", "tfmn", "--data", "none")
    assert {key: value for key, value in os.environ.items() if "MP_" in key} == (
        user_environment or SPIN_WAIT_LIMITS
    )


def test_overlong_example_is_rejected_before_training(args, run_command, tmp_path):
    write_examples(tmp_path / "data" / "test.jsonl", [make_row("hi"), make_row("a.b " * 200)])
    assert "test.jsonl, line 2: 602 subword tokens" in run_command(train, *args).get_error_line()


def test_missing_hub_encoder_is_one_line_error(args, tmp_path):
    class NotFoundHandler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(404)
            self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()

        do_GET = do_HEAD

    with HTTPServer(("127.0.0.1", 0), NotFoundHandler) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        env = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}
        env |= {"HF_HOME": str(tmp_path / "hub"), "no_proxy": "127.0.0.1"}
        script = [sys.executable, ROOT / "train.py", *args, "--encoder", "no/such-model"]
        result = subprocess.run(script, env=env, capture_output=True, text=True)
        hub.shutdown()
    [line] = result.stderr.splitlines()
    assert result.returncode == 1 and "'no/such-model'" in line and "the network" in line


def test_train_reports_dev_without_test_split(args, run_command, tmp_path):
    (tmp_path / "data" / "test.jsonl").unlink()
    result = run_command(train, *args)
    assert result.out.splitlines()[0].split() == ["dev"] and "slot F1" in result.out


def test_resume_detects_changed_value_or_description(run_command, tiny_encoder, tmp_path):
    data, labels = tmp_path / "a.csv", tmp_path / "labels.json"

    def run_training(value, description):
        data.write_text(f"text,intent\nto [nyc](city:{value}),go")
        labels.write_text(f'{{"go": "{description}"}}')
        args = ["--data", data, "--labels", labels, "--encoder", tiny_encoder, "--max-steps", 2]
        return run_command(train, *args, "--out", tmp_path / "run", "--resume").err

    run_training("New Yrok", "travel")
    assert "already finished" in run_training("New Yrok", "travel")
    assert "other data" in run_training("New York", "travel")
    assert "other descriptions" in run_training("New Yrok", "fly")


def test_max_steps_scales_schedule(args, run_command, tmp_path, monkeypatch):
    calls, schedule = [], train.get_lr_multiplier
    monkeypatch.setattr(
        train,
        "get_lr_multiplier",
        lambda c, *position: calls.append(position) or schedule(c, *position),
    )
    result = run_command(train, *args, "batch_size=16", "--recipe", "paper", "--max-steps", 6)
    assert sorted(set(calls)) == [(step, 6) for step in range(7)]  # LambdaLR computes one ahead
    assert "settings differ from the paper's: see joint_slu/recipes/tfmn.py" in result.err
    rows = (tmp_path / "run" / runs.LOSSES).read_text().splitlines()
    assert [row.split(",")[:2] for row in rows[1:]] == [["4", "1"], ["6", "2"]]
    assert rows[0] == "step,epoch,loss,intent,slot,count" and Predictor(tmp_path / "run")("hi")


@pytest.mark.parametrize("available", [True, False], ids=["no kernels", "old driver"])
def test_unusable_gpu_falls_back_to_cpu(monkeypatch, capsys, available):
    ones = torch.ones
    monkeypatch.setattr(torch.cuda, "is_available", lambda: available)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", lambda n, device: ones(-1))
    assert resolve_device().type == "cpu"
    stderr = capsys.readouterr().err
    assert "the device 'cuda'" in stderr and 'see "On a GPU" in the README' in stderr
    assert "# On a GPU\n" in (ROOT / "README.md").read_text("utf-8")


def test_out_of_memory_on_resume_is_not_reported_as_corruption(args, run_command, monkeypatch):
    def raise_out_of_memory(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB")

    with monkeypatch.context() as patch:
        patch.setattr(EpochLogger, "log_epoch", stop_after_one_epoch)
        run_command(train, *args)
        patch.setattr(torch.optim.AdamW, "load_state_dict", raise_out_of_memory)
        last_line = run_command(train, *args, "--resume").err.splitlines()[-1]
    assert last_line == "error: out of memory; free some, or try --device cpu"
    assert run_command(train, *args, "--resume").status == 0


@pytest.mark.parametrize(
    "extra_args, has_note",
    [(["mixatis"], True), (["sample"], False), (["ATIS", "--model", "spotter"], False)],
)
def test_default_model_note_appears_only_for_benchmarks(monkeypatch, capsys, extra_args, has_note):
    monkeypatch.setattr(sys, "argv", ["train.py", "--check", "--data", *extra_args])
    _, config = parse_args()
    assert config.model == "spotter"
    assert ("--model tfmn or --model graph2seq" in capsys.readouterr().err) == has_note


@pytest.mark.parametrize("value", [torch.nan, torch.inf, 1e30])
def test_diverged_last_step_saves_no_weights(args, run_command, tmp_path, monkeypatch, value):
    """With 1e30 the weights are finite, and only the slot logits overflow: 1e30 × 1e30."""

    def corrupt_weights(model, examples):
        model.w_b.bias.data.fill_(value)
        model.w_a.weight.data.fill_(value)
        return {}

    # `score` is called between the last step and the save.
    monkeypatch.setattr(train, "score", corrupt_weights)
    result = run_command(train, *args, "--max-steps", 1)
    assert result.status == 1 and "not finite, so they were not saved" in result.err
    assert not (tmp_path / "run" / runs.WEIGHTS).exists()


def test_nan_at_first_step_does_not_suggest_lower_lr(args, run_command, monkeypatch):
    monkeypatch.setattr(TFMN, "count_head", lambda self, h_cls: self.w_ind(h_cls) * torch.nan)
    message = run_command(train, *args).err.splitlines()[-1]
    assert "not finite at step 1" in message and "lr" not in message


@pytest.mark.parametrize(
    "extra_args, may_change",
    [("--model tfmn", True), ("--model bert --recipe small", True), ("", True),
     ("--model tfmn --recipe paper", False), ("--model tfmn --data ATIS", False),
     ("--model tfmn --encoder mine", False), ("--model graph2seq", False)],
)  # fmt: skip
def test_choose_encoder_depends_on_model_recipe_and_data(
    monkeypatch, tmp_path, extra_args, may_change
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("text,intent\nmua dưa,buy", "utf-8")
    monkeypatch.setattr(sys, "argv", ["train.py", "--data", "a.csv", *extra_args.split()])
    assert parse_args()[0].choose_encoder == may_change
