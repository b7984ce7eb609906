"""The runs and exports of every release load, predict, score and resume as they did."""

import json
import re
import runpy
import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest
from conftest import ROOT, stop_after_one_epoch
from helpers import read_json, with_tolerance
from released import make

import train
from joint_slu import InputError, evaluate, fit
from joint_slu.inference.predictor import Predictor
from joint_slu.recipes import MODEL_SPECS
from joint_slu.reports.evaluator import load_evaluation_set
from joint_slu.runs import migrations
from joint_slu.runs import run_directory as runs
from joint_slu.runs.serialization import load_model, load_model_to_resume

RELEASED = ROOT / "tests" / "released"
RELEASES = [RELEASED / f"format-{n}" for n in range(1, 8)]
FORMAT_1, FORMAT_2, FORMAT_3, FORMAT_4, *_ = RELEASES
RUN_DIRECTORIES = [
    release / name for release in RELEASES for name in read_json(release / "frames.json")
]
SPOTTERS = ("spotter", "spotter-mix", "folds", "unfinished-spotter", "export")
# A stored spotter uses the current rules. These frames differ, by their index in make.TEXTS.
# In 0, "6:30" is now one slot. In 0 and 2, the clauses are two requests. 7 is now negated.
CHANGED_FRAMES = {
    **{FORMAT_2 / name: [0] for name in ("folds", "unfinished-spotter", "export")},
    **{FORMAT_3 / name: [0, 2, 7] for name in SPOTTERS},
    FORMAT_2 / "spotter-mix": [0, 2],  # in 2, each slot's score is now that of its own clause
    FORMAT_4 / "unfinished-spotter": [0],
}
# In these, only `requests` differs, since a request is now a whole clause.
CHANGED_REQUESTS = {
    **{FORMAT_2 / name: [1, 2, 3] for name in ("spotter-mix", "export")},
    **{FORMAT_3 / name: [1] for name in SPOTTERS},
}


@pytest.fixture(autouse=True)
def user_environment(reset_registry, monkeypatch):
    runpy.run_path(RELEASED / "mine.py")
    monkeypatch.chdir(FORMAT_2)  # the runs' data paths are relative to this


@pytest.fixture(params=[2, 3, 5, 6, 7])
def release_copy(tmp_path, monkeypatch, request):
    shutil.copytree(RELEASED, tmp_path / "released")
    monkeypatch.chdir(tmp_path / "released" / f"format-{request.param}")


def test_every_older_format_has_stored_runs():
    assert all((RELEASED / f"format-{n}").is_dir() for n in range(1, migrations.FORMAT))


@pytest.mark.parametrize(
    "directory", RUN_DIRECTORIES, ids=lambda path: str(path.relative_to(RELEASED))
)
def test_stored_run_predicts_same_frames_and_finds_dev_split(directory):
    if directory.name == "export":
        pytest.importorskip("onnxruntime")
    release, *name = directory.relative_to(RELEASED).parts
    expected = read_json(RELEASED / release / "frames.json")["/".join(name)]
    predictor = Predictor(directory, "cpu")
    tolerance = 0.05 if predictor.run.is_export else 2e-3  # int8 magnifies another CPU's rounding
    actual = [predictor(frame["text"]) for frame in expected]
    stored = read_json(directory / runs.CONFIG)["labels"]
    assert all(
        stored.get(key, value) == value for key, value in vars(predictor.header.labels).items()
    )
    for i, (frame, expected_frame) in enumerate(zip(actual, expected, strict=True)):
        if i in CHANGED_REQUESTS.get(directory, []):
            del frame["requests"], expected_frame["requests"]
        if i not in CHANGED_FRAMES.get(directory, []):
            assert frame == with_tolerance(expected_frame, tolerance)
    no_path = directory.name == "export" and directory.parent != FORMAT_2
    no_dev = (
        directory.parent in RELEASES[3:] and directory.name in SPOTTERS
    )  # it trained on every row
    if not no_path and not no_dev:
        assert load_evaluation_set(predictor.header, None, "dev").split == "held-out dev"


@pytest.mark.parametrize("release", RELEASES[1:], ids=lambda path: path.name)
@pytest.mark.parametrize("name", read_json(FORMAT_2 / "scores.json"))
def test_stored_run_scores_same_or_for_spotter_no_worse(run_command, monkeypatch, release, name):
    if name == "export":
        pytest.importorskip("onnxruntime")
    monkeypatch.chdir(release)
    for args, expected in zip(
        make.EVALUATE_ARGS, read_json(release / "scores.json")[name], strict=True
    ):
        actual = run_command(evaluate, name, "--json", *args).parse_rows()
        if expected and name in SPOTTERS:
            assert all(actual[0][key] >= expected[key] - 1e-6 for key in ("slot_f1", "intent_acc"))
        elif expected:
            assert actual == [with_tolerance(expected)]


@pytest.mark.parametrize(
    "path", sorted(RELEASED.rglob(runs.WEIGHTS)), ids=lambda path: str(path.relative_to(RELEASED))
)
def test_stored_run_matches_all_fingerprints(path):
    load_model_to_resume(runs.Run(path.parent))


def resume_run(run_command, name, *args):
    return run_command(train, *make.get_train_args(name), "--out", name, "--resume", *args)


def test_unfinished_run_resumes_to_completion(run_command, release_copy):
    before = read_json(Path("unfinished", runs.HISTORY))
    result = resume_run(run_command, "unfinished")
    assert result.status == 0 and "epoch 1/2" not in result.err
    first, second = read_json(Path("unfinished", runs.HISTORY))
    assert [first] == before and second["loss"] < first["loss"]
    assert "error" not in Predictor("unfinished")("play jazz")


@pytest.mark.parametrize("name", ["unfinished-spotter", "folds"])
def test_incompatible_run_does_not_resume_but_predicts(run_command, release_copy, name):
    if name == "unfinished-spotter" and Path.cwd().name == "format-7":
        pytest.skip("it trains as it began: see test_unfinished_spotter_of_format_7_resumes")
    Path(name, runs.SCORES).unlink(missing_ok=True)
    result = resume_run(run_command, name)
    assert result.status == 1 and "an older release began it" in result.err.splitlines()[-1]
    assert Predictor(name)("play jazz")["ranking"]


def test_older_seed_group_rejects_new_seeds_but_evaluates(run_command, release_copy):
    result = resume_run(run_command, "seeds", "--seeds", 3)
    assert result.status == 1 and "an older release began it" in result.err.splitlines()[-1]
    assert not Path("seeds", "seed3").exists()
    assert "2 seeds" in run_command(evaluate, "seeds").out


def test_unfinished_run_of_format_1_resumes(run_command, release_copy):
    run = "../format-1/unfinished"
    result = run_command(train, *make.get_train_args("unfinished"), "--out", run, "--resume")
    assert result.status == 0 and "epoch 1/2" not in result.err and "epoch 2/2" in result.err
    assert Predictor(run)("play jazz")["intents"]


@pytest.mark.parametrize("name", ["seeds", "folds", "spotter-mix"])
def test_finished_run_resumes_without_training(run_command, release_copy, name):
    result = run_command(train, *make.get_train_args(name), "--out", name, "--resume")
    assert result.status == 0 and "already finished" in result.err and "loss" not in result.err


def test_graph2seq_of_format_1_ignores_frozen_setting(tmp_path):
    run = runs.Run(shutil.copytree(FORMAT_1 / "graph2seq", tmp_path / "run"))
    header = run.read_json(runs.CONFIG)
    header["config"]["frozen"] = 0.5
    run.write_json(runs.CONFIG, header)
    assert not any(weight.requires_grad for weight in load_model(run, "cpu").encoder.parameters())


def test_resume_keeps_stored_recipe_but_rejects_changed_setting(
    run_command, release_copy, monkeypatch
):
    assert "lr=0.01, not 0.5" in resume_run(run_command, "unfinished", "--set", "lr=0.5").err
    monkeypatch.setitem(MODEL_SPECS["tfmn"].recipes["small"], "swap", 0.1)
    assert re.search("keeps its own .*swap=0.5", resume_run(run_command, "unfinished").err)


def test_unfinished_spotter_of_format_7_resumes(run_command, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "released") / "format-7")
    make.save_tiny_encoder("encoder")
    result = resume_run(run_command, "unfinished-spotter")
    assert result.status == 0 and "epoch 1/2" not in result.err and "epoch 2/2" in result.err


def set_format(directory, version):
    header = read_json(directory / runs.CONFIG)
    (directory / runs.CONFIG).write_text(json.dumps(header | {"format": version}))


@pytest.mark.parametrize("swap", [0.0, 0.5])
def test_format_7_resumes_unless_swap_is_now_restricted(tiny_encoder, tmp_path, monkeypatch, swap):
    rows = [
        {"text": f"turn {device} [{state}](state)", "intent": state}
        for device in ("it", "them")
        for state in ("on", "off")
    ]
    options = dict(
        model="tfmn", encoder=tiny_encoder, min_steps=0, swap=swap, out=tmp_path, resume=True
    )
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("joint_slu.logging_utils.EpochLogger.log_epoch", stop_after_one_epoch)
        fit(rows, **options)
    set_format(tmp_path, 7)
    with pytest.raises(InputError, match="cannot resume") if swap else nullcontext():
        fit(rows, **options)
    assert (tmp_path / runs.SCORES).exists() == (not swap)


def test_format_7_is_not_scored_on_a_split_column_that_it_ignored(tiny_encoder, tmp_path):
    data = tmp_path / "data.csv"
    content = "text,intent,set\nplay jazz,play,{}\nstop it,stop,{}\nplay rock,play,{}\n"
    data.write_text(content.format("a", "b", "c"))
    fit(data, encoder=tiny_encoder, max_steps=1, out=tmp_path / "run")
    set_format(tmp_path / "run", 7)
    data.write_text(content.format("train", "val", "test"))
    with pytest.raises(InputError, match="split column .* other training rows"):
        Predictor(tmp_path / "run").score()


@pytest.mark.parametrize("name", ["spotter-mix", "tfmn", "own"])
def test_header_is_written_with_the_keys_that_it_was_read_from(name):
    run = runs.Run(RELEASED / "format-7" / name)
    stored, written = run.read_json(runs.CONFIG), run.read_header().to_json()
    assert stored["splitter"].items() <= written.pop("splitter").items()
    assert all(written[key] == value for key, value in stored.items() if key != "splitter")
