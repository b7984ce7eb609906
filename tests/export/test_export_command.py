"""`python -m export`, and predicting from the directory that it writes."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import ROOT, make_row
from helpers import assert_batch_invariant, read_json, train_run, with_tolerance

import predict
import train
from joint_slu import evaluate
from joint_slu.export import command as export
from joint_slu.export import onnx_graph, verification
from joint_slu.inference.predictor import Predictor
from joint_slu.preprocessing.span_alignment import attach_text
from joint_slu.runs import locking
from joint_slu.runs import run_directory as runs
from joint_slu.runs.serialization import BUILT_IN_MODELS

pytest.importorskip("onnxruntime")

RELEASED = ROOT / "tests" / "released"
TEXTS = [
    "hi",
    "play jazz and call a taxi, then set the lamp to red",
    "",
    "Book a table for two at 8 pm, thanks!",
    "play some jazz " * 80,
    "jazz " * 257,
    "play some jazz and then play some blues",
]


@pytest.fixture
def export_copy(tmp_path):
    return shutil.copytree(RELEASED / "export-1", tmp_path / "export")


def test_export_of_format_1_predicts_like_source_run():
    expected = read_json(RELEASED / "format-1" / "frames.json")["tfmn-mix"]
    assert Predictor(RELEASED / "export-1")([f["text"] for f in expected]) == with_tolerance(
        expected
    )


@pytest.mark.parametrize("name, overrides", [("tfmn-mix", {}), ("bert", {"threshold": 0.01})])
def test_run_of_format_1_exports_with_same_frames(run_command, tmp_path, name, overrides):
    run = RELEASED / "format-1" / name
    result = run_command(export, run, tmp_path / "out", "--fp32", "--data", RELEASED / "data.jsonl")
    assert result.out.startswith("agreement: 220 of 220 frames")
    expected = read_json(run.parent / "frames.json")[name]
    texts = [frame["text"] for frame in expected]
    assert Predictor(tmp_path / "out")(texts) == with_tolerance(expected)
    assert Predictor(tmp_path / "out", **overrides)(texts) == with_tolerance(
        Predictor(run, **overrides)(texts)
    )
    assert os.listdir(tmp_path) == ["out"]
    assert str(ROOT).encode() not in (tmp_path / "out" / runs.GRAPH).read_bytes()


def test_spotter_export_is_invariant_to_batch_and_thread(run_command, spotter_run, tmp_path):
    assert run_command(export, spotter_run, tmp_path, "--fp32").status == 0
    expected, predictor = Predictor(spotter_run)(TEXTS), Predictor(tmp_path, threads=1)
    assert any(len(frame["requests"]) > 1 for frame in expected)
    assert predictor(TEXTS * 7) == with_tolerance(expected * 7)
    for backend in (predictor, Predictor(spotter_run)):
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(backend, TEXTS * 3)) == with_tolerance(expected * 3)


def test_int8_export_is_small_and_scores_like_source_run(
    run_command, trained_run, sample, tmp_path, monkeypatch
):
    monkeypatch.setattr(verification, "MAX_ACCURACY_LOSS", -100)
    result = run_command(export, trained_run(), tmp_path)
    assert "warning: int8 costs" in result.err
    assert (tmp_path / runs.GRAPH).stat().st_size < 0.3 * (
        trained_run() / runs.WEIGHTS
    ).stat().st_size
    assert_batch_invariant(Predictor(tmp_path), [e.text for e in sample["test"]], 0)
    [actual] = run_command(evaluate, tmp_path, "--json").parse_rows()
    expected = runs.Run(trained_run()).read_scores()["test"]
    assert actual["slot_f1"] == pytest.approx(expected["slot_f1"], abs=2)
    assert actual["intent_f1"] == pytest.approx(expected["intent_f1"], abs=2)


def test_export_supports_encoder_without_bert_attention(
    run_command, other_encoder, make_config, small_splits, tmp_path
):
    config = make_config(
        "bert", encoder=other_encoder("sentence-transformers/all-mpnet-base-v2"), threshold=0.0
    )
    train_run(config, small_splits, tmp_path / "run")
    assert run_command(export, tmp_path / "run", tmp_path / "out").status == 0
    actual, expected = (
        [{i["name"]: i["score"] for i in f["intents"]} for f in Predictor(tmp_path / name)(TEXTS)]
        for name in ("out", "run")
    )
    assert (
        actual == [pytest.approx(scores, abs=0.01) for scores in expected] and len(actual[0]) == 7
    )


def test_failed_export_prints_one_line_and_leaves_nothing(
    run_command, export_copy, tmp_path, monkeypatch
):
    run, out = RELEASED / "format-1" / "tfmn", tmp_path / "out"
    assert "spaCy" in run_command(export, run.parent / "graph2seq", out).get_error_line()
    assert "an export already" in run_command(export, export_copy, out).get_error_line()
    assert "exists; remove it" in run_command(export, run, export_copy).get_error_line()
    assert "no data at" in run_command(export, run, out, "--data", "nowhere").get_error_line()
    assert (
        "holds an export"
        in run_command(train, "--data", "sample", "--out", export_copy).get_error_line()
    )

    def write_and_interrupt(model, path, int8):
        path.write_text("half")
        raise KeyboardInterrupt

    monkeypatch.setattr(onnx_graph, "write_graph", write_and_interrupt)
    assert run_command(export, run, out).status == 130
    assert os.listdir(tmp_path) == ["export"]


@pytest.mark.parametrize("name", [runs.CONFIG, runs.TOKENIZER, runs.GRAPH, runs.EXPORT])
@pytest.mark.parametrize("damage", ["missing", "cut", "changed"])
def test_predict_names_corrupt_export_file(run_command, export_copy, name, damage):
    content = (export_copy / name).read_bytes()
    (export_copy / name).unlink()
    if damage == "cut":
        (export_copy / name).write_bytes(content[: len(content) // 2])
    if damage == "changed":
        changed = content.replace(b"play", b"plax").replace(
            b"padding", b"padduck", name == runs.EXPORT
        )
        (export_copy / name).write_bytes(
            content[:-999] + bytes(999) if name == runs.GRAPH else changed
        )
    message = run_command(predict, export_copy, "hi").get_error_line()
    assert str(export_copy / name) in message and "export again" in message


def test_newer_export_format_asks_for_upgrade(run_command, export_copy):
    (export_copy / runs.EXPORT).write_text(json.dumps({"format": 2}))
    assert (
        "has format 2, and this version reads 1; upgrade"
        in run_command(predict, export_copy, "hi").get_error_line()
    )


def test_loading_run_without_torch_suggests_export(run_command, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    message = run_command(predict, RELEASED / "format-1" / "tfmn", "hi").get_error_line()
    assert "needs torch" in message and "slu-export" in message


def test_released_export_is_batch_invariant(sample):
    predictor = Predictor(RELEASED / "format-2" / "export")
    assert_batch_invariant(predictor, [e.text for e in sample["dev"]], 0)


def test_export_has_no_local_path_and_scores_like_source_run(run_command, tiny_encoder, tmp_path):
    data = shutil.copy(RELEASED / "bot.yml", tmp_path), "--labels", RELEASED / "labels.json"
    run_command(
        train,
        "--data",
        *data,
        "--encoder",
        tiny_encoder,
        "--out",
        tmp_path / "run",
        "--max-steps",
        4,
    )
    (tmp_path / ".old.x.part" / "export").mkdir(parents=True)  # as a killed export leaves it
    assert run_command(export, tmp_path / "run", tmp_path / "out", "--fp32").status == 0
    assert sorted(os.listdir(tmp_path)) == ["bot.yml", "out", "run"]
    content = b"".join(path.read_bytes() for path in (tmp_path / "out").iterdir())
    assert not any(str(path).encode() in content for path in (tmp_path.parent, ROOT, sys.prefix))
    [comparison] = run_command(
        evaluate, tmp_path / "out", tmp_path / "run", "--json", "--data", data[0]
    ).parse_rows()
    assert comparison["first"] == comparison["second"]
    assert "bot.yml, is not here" in run_command(evaluate, tmp_path / "out").get_error_line()


def test_export_rejects_disagreement_with_run(run_command, tmp_path, monkeypatch):
    def write_other_model(run, directory, *_):
        shutil.copytree(RELEASED / "format-2" / "export", directory, dirs_exist_ok=True)

    monkeypatch.setattr(export, "write_export", write_other_model)
    result = run_command(export, RELEASED / "format-1" / "tfmn", tmp_path / "out")
    assert result.status == 1 and "frames differ" in result.err and not os.listdir(tmp_path)


@pytest.mark.parametrize("quota, cores", [("150000 100000", 2), ("max 100000", 64)])
def test_cgroup_quota_limits_threads(tmp_path, monkeypatch, quota, cores):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(locking, "CGROUP", tmp_path)
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    assert locking.count_usable_cores() == cores
    assert Predictor(RELEASED / "export-1").model.threads == min(cores, 8)


SECRETS = ["okonkwo", "hunterzwei", "margaret", "447700900123", "jdoe", "4111"]
ROWS = [
    "this is okonkwo , call +447700900123/B-phone",
    "okonkwo here , mail jdoe@acme.com./B-mail for margaret/B-name",
    "password hunterzwei for @jdoe , card 4111-",
    "hunterzwei is wrong , ask margaret/B-name",
]


def find_secrets(directory):
    """Skip the tokenizer, which comes from the encoder and is the same for any data."""
    files = (p for p in directory.rglob("*") if p.is_file() and p.name != runs.TOKENIZER)
    content = b"".join(path.read_bytes() for path in files).lower()
    return [
        secret
        for secret in SECRETS
        if secret.encode() in content.replace(b"\x00", b"")
        and (secret != "4111" or b"4111-" in content)
    ]


@pytest.mark.parametrize("name", BUILT_IN_MODELS)
@pytest.mark.parametrize("as_text", [False, True])
def test_run_holds_no_personal_data(make_config, tmp_path, name, as_text):
    rows = [make_row(row, intent) for row, intent in zip(ROWS, "abab", strict=True)]
    rows = list(map(attach_text, rows)) if as_text else rows
    train_run(make_config(name, graph="window"), {"train": rows, "dev": rows}, tmp_path)
    assert find_secrets(tmp_path) == []


def test_export_of_format_3_drops_personal_data(run_command, tmp_path):
    run = runs.Run(shutil.copytree(RELEASED / "format-3" / "spotter", tmp_path / "run"))
    header = run.read_json(runs.CONFIG)
    header["labels"]["vocabulary"] += ["okonkwo", "margaret"]
    header["splitter"]["whole"] += ["+447700900123"]
    run.write_json(runs.CONFIG, header)
    args = ["--fp32", "--data", RELEASED / "data.jsonl"]
    assert run_command(export, run.directory, tmp_path / "out", *args).status == 0
    assert len(find_secrets(run.directory)) == 3 and find_secrets(tmp_path / "out") == []
    vocabulary = Predictor(tmp_path / "out").header.rules.vocabulary
    assert "play" in vocabulary and "jazz" not in vocabulary  # which is a slot's value


def test_modernbert_exports_and_matches_source_run(
    run_command, other_encoder, make_config, small_splits, tmp_path
):
    train_run(
        make_config(encoder=other_encoder("answerdotai/ModernBERT-base")),
        small_splits,
        tmp_path / "run",
    )
    assert run_command(export, tmp_path / "run", tmp_path / "out", "--fp32").status == 0
    assert Predictor(tmp_path / "out")(TEXTS) == with_tolerance(Predictor(tmp_path / "run")(TEXTS))


@pytest.mark.parametrize("entry_point", ["predict", "export"])
def test_onnx_runtime_writes_no_telemetry_to_the_home_directory(tmp_path, entry_point):
    arguments = {
        "predict": ["predict.py", RELEASED / "export-1", "play jazz"],
        "export": ["-m", "export", RELEASED / "format-1" / "tfmn", tmp_path / "out", "--fp32"],
    }
    (home := tmp_path / "home").mkdir()
    # ONNX Runtime also disables telemetry if it finds a variable such as CI.
    environment = {"HOME": str(home), "PATH": os.environ["PATH"]}
    subprocess.run([sys.executable, *arguments[entry_point]], cwd=ROOT, env=environment, check=True)
    assert list(home.rglob("*")) == []
