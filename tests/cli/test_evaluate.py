import json

import pytest
from conftest import make_row
from helpers import load_splits, parse_metrics, to_jsonl, train_run, write_examples

import train
from joint_slu import evaluate, fit
from joint_slu.config import Config
from joint_slu.download import SAMPLE_DIRECTORY
from joint_slu.preprocessing.span_alignment import format_markup
from joint_slu.readers.file_discovery import find_split_paths
from joint_slu.reports.result import METRIC_NAMES
from joint_slu.runs import run_directory as runs
from joint_slu.runs.serialization import BUILT_IN_MODELS


@pytest.mark.parametrize("name", BUILT_IN_MODELS)
def test_evaluate_matches_training_scores(run_command, trained_run, name):
    scores = runs.Run(trained_run(name)).read_scores()
    assert run_command(evaluate, trained_run(name), "--json").parse_rows() == [scores["test"]]
    assert run_command(evaluate, trained_run(name), "--json", "--split", "dev").parse_rows() == [
        scores["dev"]
    ]
    assert scores["test"]["slot_f1"] > 30


def test_evaluate_rebuilds_mixed_hold_out(run_command, make_config, sample, tmp_path):
    write_examples(tmp_path / "train.jsonl", [e for e in sample["train"] if len(e.intents) == 1])
    config = Config(**vars(make_config(mix=True, lr=1e-2)) | {"data": str(tmp_path)})
    scores = train_run(config, load_splits(config.data), tmp_path / "run")
    assert run_command(evaluate, tmp_path / "run", "--json").parse_rows() == [scores["dev"]]
    assert set(scores["dev"]["count_acc_by_number"]) == {"1", "2", "3"}


def test_saved_predictions_have_same_scores(run_command, trained_run, tmp_path):
    gold, pred = SAMPLE_DIRECTORY / "test.txt", tmp_path / "pred.jsonl"
    direct = run_command(evaluate, trained_run(), "--data", gold, "--save", pred)
    assert direct.out == run_command(evaluate, "--gold", gold, "--pred", pred).out
    assert "slot F1" in parse_metrics(direct.out)
    assert list(json.loads(pred.read_text().splitlines()[0])) == ["words", "tags", "intents"]


def test_gold_and_pred_must_align_and_allow_no_intent(run_command, tmp_path):
    gold, pred = tmp_path / "gold.jsonl", tmp_path / "pred.jsonl"
    write_examples(gold, [make_row("a"), make_row("b")])

    def evaluate_predictions(*predicted):
        write_examples(pred, predicted)
        return run_command(evaluate, "--gold", gold, "--pred", pred, "--json", "--errors")

    [scores] = evaluate_predictions(make_row("a"), make_row("b", "")).parse_rows()
    assert (scores["intent_acc"], len(scores["errors"]["wrong"])) == (50, 1)
    assert "has 1 examples" in evaluate_predictions(make_row("a")).get_error_line()
    assert (
        "pred.jsonl, line 1: not the words"
        in evaluate_predictions(make_row("b"), make_row("a")).get_error_line()
    )


def test_evaluate_rejects_invalid_arguments(run_command, trained_run, tmp_path):
    data = tmp_path / "train.jsonl"
    write_examples(data, [make_row("a")])
    for args, message in [
        ([], "either a run directory"),
        (["--gold", data], "either a run directory"),
        (["--gold", data, "--pred", tmp_path / "gone.txt"], "gone.txt"),
        (["--gold", data, "--pred", data, "--split", "dev"], "go with a run directory"),
        ([tmp_path / "gone"], "no run directory"),
        ([trained_run(), "--data", tmp_path, "--split", "test"], "no test split"),
        ([trained_run(), "--data", data, "--save", data], "would overwrite the data"),
        ([trained_run(), "--save", tmp_path / "gone" / "a.jsonl"], "an existing directory"),
    ]:
        assert message in run_command(evaluate, *args).get_error_line()


def test_save_rejects_data_paths(run_command, make_config, small_splits, tmp_path):
    (data := tmp_path / "data").mkdir()
    write_examples(data / "train.jsonl", small_splits["train"])
    (tmp_path / "link.jsonl").symlink_to(data / "train.jsonl")
    config = Config(**vars(make_config(epochs=1)) | {"data": str(data)})
    train_run(config, load_splits(config.data), tmp_path / "run")
    for path in ("data/train.jsonl", "data/test.jsonl", "data/Valid.jsonl", "link.jsonl"):
        result = run_command(
            evaluate, tmp_path / "run", "--data", "sample", "--save", tmp_path / path
        )
        assert "would overwrite the data" in result.get_error_line()
    for path in ("data/predicted.jsonl", "test.jsonl"):
        assert run_command(evaluate, tmp_path / "run", "--save", tmp_path / path).status == 0
    assert find_split_paths(str(data)) == {"train": data / "train.jsonl"}


def test_evaluate_omits_slot_f1_without_slots(run_command, tmp_path):
    write_examples(path := tmp_path / "a.jsonl", [make_row("hi")])
    assert parse_metrics(run_command(evaluate, "--gold", path, "--pred", path).out) == {
        "intent accuracy": 100
    }
    assert (
        run_command(evaluate, "--gold", path, "--pred", path, "--json").parse_rows()[0]["slot_f1"]
        == 0
    )


@pytest.fixture
def grouped_data_args(tmp_path):
    rows = ["play jazz,play_music,easy", "call a taxi,call_taxi,easy", "play blues,call_taxi,odd"]
    (tmp_path / "a.csv").write_text("\n".join(["text,intent,Kind", *rows]))
    return ["--data", tmp_path / "a.csv"]


def test_by_groups_scores_for_one_or_two_runs(run_command, trained_run, grouped_data_args):
    [scores] = run_command(
        evaluate, trained_run(), *grouped_data_args, "--by", "kind", "--json"
    ).parse_rows()
    assert {group: s["intent_acc"] for group, s in scores["by"].items()} == {"easy": 100, "odd": 0}
    [comparison] = run_command(
        evaluate, trained_run("bert"), trained_run(), *grouped_data_args, "--by", "kind", "--json"
    ).parse_rows()
    assert {group: s["second"]["intent_acc"] for group, s in comparison["by"].items()} == {
        "easy": 100,
        "odd": 0,
    }
    assert "odd   1" in run_command(evaluate, trained_run(), *grouped_data_args, "--by", "kind").out
    assert (
        "it has text, intent, Kind"
        in run_command(evaluate, trained_run(), *grouped_data_args, "--by", "x").err
    )


@pytest.mark.parametrize("runs", [1, 2])
def test_require_applies_to_every_group(run_command, trained_run, grouped_data_args, runs):
    args = [*[trained_run()] * runs, *grouped_data_args, "--require", "intent_acc=60"]
    assert run_command(evaluate, *args).status == 0
    failed = run_command(evaluate, *args, "--by", "kind")
    assert failed.status == 1 and "intent_acc is 0.00 in the group 'odd'" in failed.err
    assert "intent_f1 is 66.67" in run_command(evaluate, *args, "--require", "intent_f1=70").err
    assert run_command(evaluate, *args, "--require", "slot_f1=1").status == 1
    assert (
        "write SCORE=PERCENT" in run_command(evaluate, *args, "--require", "acc=1").get_error_line()
    )


def test_errors_shows_threshold_in_use(run_command, trained_run, grouped_data_args):
    assert (
        "0.2 (in use)"
        in run_command(evaluate, trained_run("spotter"), *grouped_data_args, "--errors").out
    )


@pytest.mark.parametrize("fraction, percent", [("0.95", "95"), ("1.0", "100")])
def test_require_rejects_fraction(run_command, fraction, percent):
    result = run_command(evaluate, "run", "--require", f"intent_acc={fraction}")
    assert result.get_error_line().endswith(f"write intent_acc={percent}")


def test_require_fails_group_with_only_false_positive_slots(run_command, tmp_path):
    easy = "play [jazz](genre),play,easy\n" * 30
    for name, hard in (("gold", "play it"), ("pred", "play [it](genre)")):
        (tmp_path / f"{name}.csv").write_text(f"text,intent,kind\n{easy}{hard},play,hard")
    args = ["--gold", tmp_path / "gold.csv", "--pred", tmp_path / "pred.csv"]
    args += ["--require", "slot_f1=90"]
    assert run_command(evaluate, *args).status == 0
    result = run_command(evaluate, *args, "--by", "kind")
    assert result.status == 1 and "slot_f1 is 0.00 in the group 'hard'" in result.err


def test_save_never_overwrites(run_command, trained_run, tmp_path):
    assert run_command(evaluate, trained_run(), "--save", path := tmp_path / "a.jsonl").status == 0
    assert len([json.loads(line) for line in path.read_text().splitlines()]) == 150
    path.write_text(corrected := path.read_text().replace('"O"', '"B-genre"', 1))
    assert (
        "exists; remove it" in run_command(evaluate, trained_run(), "--save", path).get_error_line()
    )
    assert path.read_text() == corrected


@pytest.mark.parametrize("change", ["edited", "deleted"])
def test_require_detects_training_rows_after_test_file_changes(
    run_command, tiny_encoder, small_splits, tmp_path, change
):
    write_examples(data := tmp_path / "a.jsonl", small_splits["train"])
    write_examples(test := tmp_path / "test.jsonl", small_splits["test"])
    fit(
        [data, test], model="tfmn", encoder=tiny_encoder, max_steps=1, out=(run := tmp_path / "run")
    )
    if change == "edited":
        write_examples(test, small_splits["dev"])
    else:
        test.unlink()
    write_examples(copy := tmp_path / "copy.jsonl", small_splits["train"][:20])
    result = run_command(evaluate, run, "--data", copy, "--require", "intent_acc=0")
    assert result.status == 1 and "the run trained on" in result.err


@pytest.mark.parametrize("runs", [1, 2])
@pytest.mark.parametrize("trained_count, status", [(5, 0), (6, 1)])
def test_require_fails_if_most_rows_were_trained_on(
    run_command, trained_run, sample, tmp_path, runs, trained_count, status
):
    write_examples(
        data := tmp_path / "a.jsonl",
        sample["train"][:trained_count] + sample["test"][: 10 - trained_count],
    )
    result = run_command(
        evaluate, *[trained_run()] * runs, "--data", data, "--require", "intent_acc=0"
    )
    assert result.status == status
    assert ("failed: the scores are invalid, since the run trained on 6 of" in result.err) == status


@pytest.mark.parametrize("model, extra_args", [("tfmn", []), ("tfmn", ["--mix"]), ("spotter", [])])
def test_output_formats_report_same_scores(
    run_command, tiny_encoder, sample, tmp_path, model, extra_args
):
    for split in ("train", "dev"):
        rows = [e for e in sample[split] if len(e.intents) == 1]
        records = [dict(text=format_markup(e), intents=sorted(e.intents), kind="all") for e in rows]
        (tmp_path / f"{split}.jsonl").write_text(to_jsonl(records))
    run = tmp_path / "run"
    args = ["--model", model, "--data", tmp_path, "--encoder", tiny_encoder, "--max-steps", 40]
    args += extra_args
    trained = run_command(train, *args, "--out", run, "--set", "lr=0.01", "encoder_lr=0.002")

    [scores] = run_command(evaluate, run, "--json", "--by", "kind").parse_rows()
    [comparison] = run_command(evaluate, run, run, "--json").parse_rows()
    assert run_command(evaluate, run).out == trained.out
    assert scores.pop("by") == {"all": scores} and scores == runs.Run(run).read_scores()["dev"]
    row = run_command(evaluate, run, "--markdown").out.splitlines()[2].strip("| ").split(" | ")
    for key, cell in zip(("slot_f1", "intent_acc", "overall_acc"), row[2:], strict=True):
        assert float(cell) == parse_metrics(trained.out)[METRIC_NAMES[key]] == round(scores[key], 2)
        assert comparison["first"][key] == scores[key]
    assert scores["slot_f1"] > 0
