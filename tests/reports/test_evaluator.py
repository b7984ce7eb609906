"""A run's default evaluation rows: the hold-out, and `fit`'s `dev` and `test` paths."""

import json

import pytest
from helpers import to_jsonl

from joint_slu import InputError, evaluate, fit
from joint_slu.export.command import build_portable_config
from joint_slu.export.verification import load_verification_rows
from joint_slu.runs.run_directory import CONFIG

HASH_MISMATCH = "cannot draw the held-out dev split.*give --data"


def make_rows(start, stop):
    return [
        {"text": f"{verb} item {index}", "intent": verb}
        for index in range(start, stop)
        for verb in ("buy", "sell")
    ]


@pytest.fixture
def paths(tmp_path):
    rows_by_split = dict(train=make_rows(0, 20), dev=make_rows(20, 23), test=make_rows(23, 27))
    paths = {split: tmp_path / f"my-{split}.jsonl" for split in rows_by_split}
    for split, rows in rows_by_split.items():
        paths[split].write_text(to_jsonl(rows))
    return paths


@pytest.fixture
def options(tiny_encoder, tmp_path):
    return dict(
        model="tfmn", recipe="small", encoder=tiny_encoder, max_steps=1, out=tmp_path / "run"
    )


@pytest.mark.parametrize("cause", ["dev in memory", "appended rows"])
def test_hold_out_requires_matching_train_hash(run_command, paths, options, cause):
    if cause == "dev in memory":
        predictor = fit(paths["train"], dev=make_rows(20, 23), **options)
    else:
        predictor = fit(paths["train"], **options)
        assert predictor.score() == predictor.run.read_scores()["dev"]
        paths["train"].write_text(to_jsonl(make_rows(0, 30)))

    run = options["out"]
    for args in ([], [run], ["--data", paths["train"], "--split", "dev"]):
        result = run_command(evaluate, run, *args, "--require", "intent_acc=0")
        assert "cannot draw the held-out dev split" in result.get_error_line()
    for method in (predictor.score, predictor.plot_training):
        with pytest.raises(InputError, match=HASH_MISMATCH):
            method()
    assert load_verification_rows(predictor.header, None) is None
    assert run_command(evaluate, run, "--data", paths["test"]).status == 0


def test_hold_out_is_drawn_from_moved_or_in_memory_data(paths, options, tmp_path):
    predictor = fit(paths["train"], test=make_rows(23, 27), **options)
    expected = predictor.run.read_scores()["dev"]
    assert predictor.score() == expected
    assert predictor.score(paths["train"].rename(tmp_path / "moved.jsonl"), "dev") == expected
    assert predictor.score(make_rows(0, 20), "dev") == expected


def test_train_split_is_not_scored_as_hold_out_of_small_data(run_command, paths, options):
    paths["train"].write_text(to_jsonl(make_rows(0, 3)))
    fit(paths["train"], **options)
    assert "trained on every row" in run_command(evaluate, options["out"]).get_error_line()


def test_require_detects_train_rows_after_fit_with_dev(run_command, paths, options):
    fit(paths["train"], dev=make_rows(20, 23), **options)
    args = ["--data", paths["train"], "--require", "intent_acc=0"]
    result = run_command(evaluate, options["out"], *args)
    assert result.status == 1 and "trained on 40 of these 40" in result.err


def test_ensemble_is_not_scored_on_one_seeds_hold_out(run_command, paths, options):
    fit(paths["train"], seeds=2, shots=10, **options)
    result = run_command(evaluate, run := options["out"], "--average")
    assert "may have trained on what another held out" in result.get_error_line()

    def count_trained_rows(*args):
        stderr = run_command(evaluate, *args, "--data", paths["train"]).err
        return int(stderr.split("trained on ")[1].split()[0])

    assert count_trained_rows(run, "--average") > count_trained_rows(run / "seed1")


@pytest.mark.parametrize("settings", [{}, {"seeds": 2}, {"folds": 2}, {"mix": True}])
def test_fit_records_dev_and_test_paths(run_command, paths, options, settings):
    predictor = fit(paths["train"], dev=paths["dev"], test=[paths["test"]], **options, **settings)
    expected = predictor.run.read_scores()
    assert (predictor.score(), predictor.score(split="dev")) == (expected["test"], expected["dev"])
    assert f"{paths['test']}, test: 8 examples" in run_command(evaluate, options["out"]).err

    paths["test"].unlink()
    assert f"{paths['test']}, is not here" in run_command(evaluate, options["out"]).get_error_line()
    assert load_verification_rows(predictor.header, None).data == str(paths["dev"])


def test_recorded_dev_path_is_scored_when_train_was_in_memory(run_command, paths, options):
    predictor = fit(make_rows(0, 20), dev=paths["dev"], **options)
    assert predictor.score() == predictor.run.read_scores()["dev"]
    assert f"{paths['dev']}, dev: 6 examples" in run_command(evaluate, options["out"]).err


@pytest.mark.parametrize("split_paths", [["a.csv"], {"dev": 1}])
def test_invalid_split_paths_is_one_line_error(run_command, paths, options, split_paths):
    fit(paths["train"], **options)
    path = options["out"] / CONFIG
    path.write_text(json.dumps(json.loads(path.read_text()) | {"split_paths": split_paths}))
    assert f"cannot use {path}" in run_command(evaluate, options["out"]).get_error_line()


def test_export_config_omits_split_paths(paths, options, tmp_path):
    predictor = fit(paths["train"], dev=paths["dev"], test=paths["test"], **options)
    assert tmp_path.name not in json.dumps(build_portable_config(predictor.header))
