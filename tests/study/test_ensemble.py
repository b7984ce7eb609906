"""--average: a directory of seeds as one ensemble."""

import shutil
from functools import cache

import pytest
import torch
from helpers import train_run

import predict
from joint_slu import InputError, Predictor, evaluate
from joint_slu.runs.run_directory import CONFIG, Run

WORDS = [("play", "some", "jazz", "and", "call", "a", "taxi"), ("text", "priya")]


@pytest.fixture(scope="module")
def seeds(make_config, small_splits, tmp_path_factory):
    @cache
    def train_seeds(model):
        directory = tmp_path_factory.mktemp("seeds")
        for seed in (1, 2):
            train_run(
                make_config(model, seed=seed, lr=0.01),
                small_splits,
                directory / f"seed{seed}",
                device="cpu",
            )
        return directory

    return train_seeds


@pytest.mark.parametrize("model", ["tfmn", "bert", "graph2seq"])
@torch.no_grad()
def test_ensemble_predicts_from_mean_logits(seeds, model):
    a, b = (Predictor(seeds(model) / name).model for name in ("seed1", "seed2"))
    single_predictions = a.answer(WORDS)
    *logits_a, mask = a(a.prepare(WORDS))
    *logits_b, _ = b(b.prepare(WORDS))
    a.forward = lambda _: (*((x + y) / 2 for x, y in zip(logits_a, logits_b, strict=True)), mask)
    if model == "graph2seq":  # which has a CRF
        a.learned[:] = (a.learned + b.learned) / 2

    ensemble_predictions = Predictor(seeds(model), average=True).model.answer(WORDS)
    assert ensemble_predictions != single_predictions
    for actual, expected in zip(ensemble_predictions, a.decode(WORDS), strict=True):
        assert actual.tags == expected.tags
        assert actual.tag_scores == pytest.approx(expected.tag_scores, abs=1e-4)
        assert actual.ranking == pytest.approx(expected.ranking, abs=1e-4)
        assert list(actual.intents) == list(expected.intents)


def test_commands_support_average(run_command, seeds):
    directory = seeds("bert")
    ensemble = Predictor(directory, average=True)
    assert run_command(predict, directory, "--average", "play jazz").parse_rows() == ensemble(
        ["play jazz"]
    )
    assert run_command(evaluate, directory, "--average", "--json").parse_rows() == [
        ensemble.score()
    ]
    [comparison] = run_command(
        evaluate, directory / "seed1", directory, "--average", "--json"
    ).parse_rows()
    assert comparison["second"]["intent_f1"] == pytest.approx(ensemble.score()["intent_f1"])
    assert "| ensemble of 2 |" in run_command(evaluate, directory, "--average", "--markdown").out
    assert len(Predictor(directory, threshold=0, average=True)("hi")["intents"]) == 7
    with pytest.raises(InputError, match="one seed"):
        ensemble.explain("play jazz")


def test_average_rejects_spotter_and_single_run(run_command, trained_run, seeds, tmp_path):
    for seed in (1, 2):
        run = Run(shutil.copytree(trained_run("spotter"), tmp_path / f"seed{seed}"))
        header = run.read_json(CONFIG)
        header["config"]["seed"] = seed
        run.write_json(CONFIG, header)
    for module, extra_args in ((predict, ["hi"]), (evaluate, [])):
        assert (
            "only for runs of tfmn"
            in run_command(module, tmp_path, "--average", *extra_args).get_error_line()
        )
        assert (
            "two or more"
            in run_command(module, trained_run(), "--average", *extra_args).get_error_line()
        )


@pytest.mark.parametrize("args", [[], ["--markdown"]])
def test_evaluate_deduplicates_logs_across_seeds(run_command, seeds, args):
    directory = seeds("bert")
    single_seed_log = run_command(evaluate, directory / "seed1", *args).err
    assert "examples" in single_seed_log
    assert run_command(evaluate, directory, *args).err == single_seed_log


def test_seed_group_must_be_one_experiment(run_command, seeds, make_config, small_splits, tmp_path):
    directory = shutil.copytree(seeds("bert"), tmp_path / "seeds")
    third = shutil.copytree(directory / "seed1", directory / "seed3")
    assert "are both seed 1" in run_command(evaluate, directory).get_error_line()
    (third / "config.json").unlink()
    assert "seed3/config.json is missing" in run_command(evaluate, directory).get_error_line()

    shutil.rmtree(third)
    for scores in directory.glob("*/scores.json"):
        scores.unlink()
    with pytest.raises(InputError, match="two or more finished seeds"):
        Predictor(directory, average=True)
    train_run(make_config("bert", seed=3, lr=0.02), small_splits, third)
    (third / "scores.json").unlink()
    assert "differ in lr" in run_command(evaluate, directory, "--average").get_error_line()


@pytest.mark.parametrize(
    "names, extra_args, has_sd, expected_notes",
    [
        (["seed1"], [], False, []),
        (["."], [], True, []),
        (["seed1", "seed2"], [], False, ["With one seed each"]),
        (["seed1", "."], [], True, []),
        (["seed1", "."], ["--average"], False, ["With one seed each"]),
        ([".", "."], [], True, ["Both sides have the same seeds"]),
    ],
)
def test_markdown_caption_matches_seed_counts(
    run_command, seeds, names, extra_args, has_sd, expected_notes
):
    args = [*(seeds("bert") / name for name in names), *extra_args]
    table, caption = run_command(evaluate, *args, "--markdown").out.split("\n\n", 1)
    assert ("±" in table) == ("mean ± sd" in caption) == has_sd

    prefixes = ("With one seed each", "Both sides have the same seeds")
    assert [prefix for prefix in prefixes if prefix in caption] == expected_notes
    plain_lines = run_command(evaluate, *args).out.splitlines()
    plain_notes = [line for line in plain_lines if line.startswith(prefixes)]
    assert len(plain_notes) == len(expected_notes)
    assert all(note in caption for note in plain_notes)
