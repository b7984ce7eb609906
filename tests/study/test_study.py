"""Seeds, cross-validation, comparisons and custom models, through the commands."""

import json
import shutil
from dataclasses import replace
from statistics import fmean, stdev
from types import SimpleNamespace

import pytest
import torch
from conftest import make_row, stop_after_one_epoch
from helpers import train_run, write_examples
from matplotlib.colors import to_hex

import predict
import train
from joint_slu import config, evaluate
from joint_slu.errors import InputError
from joint_slu.export import command as export
from joint_slu.graph2seq import Graph2Seq
from joint_slu.inference.predictor import Predictor
from joint_slu.logging_utils import EpochLogger
from joint_slu.preprocessing.splits import get_example_key
from joint_slu.runs import run_directory as runs
from joint_slu.study import cross_validation, own
from joint_slu.tfmn import TFMN


@pytest.fixture
def args(tiny_encoder, small_splits, tmp_path):
    write_examples(tmp_path / "a.jsonl", small_splits["train"])
    return [
        "--data", tmp_path / "a.jsonl", "--encoder", tiny_encoder, "--device", "cpu",
        "--recipe", "small", "--epochs", 2, "--out", tmp_path / "run",
        "--set", "min_steps=0", "bf16=false",
    ]  # fmt: skip


def test_seeds_match_single_runs_and_resume(run_command, args, tmp_path):
    args, run = [*args, "--model", "tfmn"], tmp_path / "run"
    assert run_command(train, *args, "--seeds", 1).status == 0
    assert "add --resume" in run_command(train, *args, "--seeds", 2).err
    assert "add --seeds" in run_command(train, *args, "--resume").err
    other = run_command(train, *args, "--seed", 5, "--seeds", 2, "--resume", "--set", "lr=0.1")
    assert "lr=0.002, not 0.1" in other.err and not (run / "seed5").exists()

    both = run_command(train, *args, "--seeds", 2, "--resume")
    assert both.err.count("epoch 2/2  loss") == 1
    run_command(train, *args, "--seed", 2, "--out", single := tmp_path / "alone")
    assert (single / runs.WEIGHTS).read_bytes() == (run / "seed2" / runs.WEIGHTS).read_bytes()
    assert (
        "not a directory of seeds" in run_command(train, *args, "--seeds", 2, "--out", single).err
    )
    assert run_command(evaluate, run).out.splitlines()[1:] == both.out.splitlines()[1:]
    assert "run/seed1" in run_command(predict, run, "hi").get_error_line()


def test_seeds_report_mean_and_sd_only_for_same_data(run_command, args, trained_run, tmp_path):
    run_command(train, *args, "--model", "tfmn", "--seeds", 2)
    seeds = runs.Run(run := tmp_path / "run").find_seed_runs()
    values = [seed.read_scores()["dev"]["intent_f1"] for seed in seeds]
    assert f" {fmean(values):.2f} ± {stdev(values):.2f} (" in run_command(evaluate, run).out
    [comparison] = run_command(evaluate, seeds[0].directory, run, "--json").parse_rows()
    assert comparison["seeds"] == [1, 2]
    assert comparison["difference"]["intent_f1"]["mean"] == pytest.approx(fmean(values) - values[0])
    shutil.copytree(trained_run(), run / "seed3")
    assert "differ in data" in run_command(evaluate, run).get_error_line()


def test_seeds_load_data_once(run_command, args, small_splits, tmp_path, monkeypatch):
    def edit_then_train(*args, **kwargs):
        write_examples(tmp_path / "a.jsonl", small_splits["dev"])
        return original_train(*args, **kwargs)

    original_train = train.train
    monkeypatch.setattr(train, "train", edit_then_train)
    assert run_command(train, *args, "--model", "tfmn", "--seeds", 2).status == 0
    assert (
        len({run.read_header().data_sha256 for run in runs.Run(tmp_path / "run").find_seed_runs()})
        == 1
    )


def test_cross_validate_locks_output_directory(run_command, args, tmp_path, monkeypatch):
    def assert_locked(*_):
        assert (tmp_path / "run" / ".lock").exists()
        raise KeyboardInterrupt

    monkeypatch.setattr(cross_validation, "write_predictions", assert_locked)
    args += ["--model", "tfmn"]
    assert run_command(train, *args, "--folds", 2).status == 130
    assert "holds folds" in run_command(train, *args, "--resume").get_error_line()
    assert "--folds 2, not 3" in run_command(train, *args, "--folds", 3, "--resume").err


@pytest.mark.parametrize("change", ["append a copy", "append punctuation"])
def test_resume_rejects_changed_rows_of_finished_fold(
    run_command, args, small_splits, tmp_path, monkeypatch, change
):
    def interrupt_second_fold(run, *args, **kwargs):
        if run.directory.name == "fold2":
            raise KeyboardInterrupt
        return train_fold(run, *args, **kwargs)

    train_fold = cross_validation.train_run
    args += ["--model", "tfmn", "--folds", 2, "--max-steps", 2, "--resume"]
    with monkeypatch.context() as patch:
        patch.setattr(cross_validation, "train_run", interrupt_second_fold)
        assert run_command(train, *args).status == 130

    rows = list(small_splits["train"])
    index = cross_validation.assign_folds(rows, 2).index(0)
    row = rows[index]
    if change == "append a copy":
        rows.append(row)
    else:
        rows[index] = replace(row, words=(*row.words, "!"), tags=(*row.tags, "O"))
    write_examples(tmp_path / "a.jsonl", rows)
    result = run_command(train, *args)
    assert result.status == 1 and "started with other data" in result.err.splitlines()[-1]
    assert not (tmp_path / "run" / "fold2").exists()

    write_examples(tmp_path / "a.jsonl", small_splits["train"])
    assert run_command(train, *args).status == 0


@pytest.mark.parametrize("mode", [[], ["--seeds", 2], ["--folds", 2]])
def test_resume_deletes_checkpoint_left_after_scores(
    run_command, args, tmp_path, monkeypatch, mode
):
    def interrupt_after_scores(run, name, value):
        write_json(run, name, value)
        if name == runs.SCORES:
            raise KeyboardInterrupt

    write_json = runs.Run.write_json
    args += ["--model", "tfmn", "--max-steps", 2, *mode]
    with monkeypatch.context() as patch:
        patch.setattr(runs.Run, "write_json", interrupt_after_scores)
        assert run_command(train, *args).status == 130
    assert list(tmp_path.rglob(runs.CHECKPOINT))
    assert run_command(train, *args, "--resume").status == 0
    assert not list(tmp_path.rglob(runs.CHECKPOINT))


def test_comparison_uses_same_examples(
    run_command, trained_run, make_config, small_splits, tmp_path
):
    train_run(make_config(epochs=1), small_splits, weak := tmp_path / "weak")
    single = [
        run_command(evaluate, run, "--json", "--errors").parse_rows()[0]
        for run in (weak, trained_run())
    ]
    [comparison] = run_command(evaluate, weak, trained_run(), "--json").parse_rows()
    for key, d in comparison["difference"].items():
        assert d["low"] <= d["mean"] == pytest.approx(single[1][key] - single[0][key])
        assert d["mean"] <= d["high"]
    errors_before, errors_after = (
        {row["number"] for row in scores["errors"]["wrong"]} for scores in single
    )
    assert {row["number"] for row in comparison["fixed"]} == errors_before - errors_after != set()
    assert {row["number"] for row in comparison["broken"]} == errors_after - errors_before

    out = run_command(evaluate, trained_run(), weak).out
    assert max(map(len, out.splitlines()[:6])) <= 100
    assert "beyond the noise" in out
    assert f"was {comparison['fixed'][0]['second'][:60]}" in out
    assert f"now {comparison['fixed'][0]['first'][:60]}" in out
    same = run_command(evaluate, weak, weak).out
    assert "beyond" not in same and "within the noise" in same and "fixed: 0" in same


def test_comparison_rejects_different_hold_outs(run_command, args, small_splits, tmp_path):
    write_examples(tmp_path / "b.jsonl", small_splits["train"] + small_splits["dev"])
    run_command(train, *args, "--model", "bert")
    run_command(
        train, *args, "--model", "bert", "--data", tmp_path / "b.jsonl", "--out", tmp_path / "b"
    )
    pair = (tmp_path / "run", tmp_path / "b")
    assert "neither trained on" in run_command(evaluate, *pair).get_error_line()
    assert "150 examples" in run_command(evaluate, *pair, "--data", "sample").out


def test_assign_folds_stratifies_and_groups_duplicates():
    examples = [make_row(f"word {i}", "ab"[i % 2]) for i in range(12)] + [make_row("Word 3 !", "a")]
    folds = cross_validation.assign_folds(examples[:12], 3)
    assert sorted(folds[::2]) == sorted(folds[1::2]) == [0, 0, 1, 1, 2, 2]
    assert (folds := cross_validation.assign_folds(examples, 12))[3] == folds[12]
    with pytest.raises(InputError, match="12 distinct"):
        cross_validation.assign_folds(examples, 13)


def test_cross_validate_finds_label_errors_and_trains_final_run(
    run_command, args, sample, tmp_path, monkeypatch
):
    intent_sets = ({"play_music"}, {"call_taxi"})
    rows = [e for e in sample["train"] if e.intents in intent_sets]
    for i in (3, 11):
        rows[i] = replace(
            rows[i], intents=frozenset({*intent_sets[0], *intent_sets[1]} - rows[i].intents)
        )
    write_examples(tmp_path / "a.jsonl", rows)
    training_splits, original_train = [], train.train
    monkeypatch.setattr(
        train,
        "train",
        lambda k, c, s, *other_args: (
            training_splits.append(s) or original_train(k, c, s, *other_args)
        ),
    )
    args += ["min_steps=24", "batch_size=16", "--model", "tfmn", "--folds", 3]
    first = run_command(train, *args)
    assert first.out.split()[:4] == ["3", "folds", "slot", "F1"]
    held_out = [
        {get_example_key(e) for e in rows} - {get_example_key(e) for e in s["train"]}
        for s in training_splits
    ]
    assert sorted(key for part in held_out for key in part) == sorted(
        {get_example_key(e) for e in rows}
    )
    suspects = json.loads((tmp_path / "run" / runs.FOLDS).read_text())["suspects"]["intents"]
    assert {row["where"].split()[-1] for row in suspects[:2]} == {"4", "12"}
    assert rows[3].text in first.out
    assert training_splits[-1] == {
        "train": rows,
        "dev": [],
        "test": [],
        "values": [],
    }
    stored = "".join(path.read_text() for path in (tmp_path / "run").rglob("[fah]*.json"))
    assert not any(word in stored for word in ("museum", "jazz"))
    resumed = run_command(train, *args, "--resume")
    assert resumed.out == first.out and "loss" not in resumed.err


@pytest.mark.parametrize("extra_args", [["--seeds", 0], ["--folds", 1], ["--folds", 999]])
def test_invalid_seed_or_fold_count_is_one_line_error(run_command, args, extra_args):
    result = run_command(train, *args, *extra_args)
    assert result.status == 1 and result.err.splitlines()[-1].startswith(
        f"error: {extra_args[0]} is"
    )


def test_custom_model_works_in_all_commands_and_requires_class(
    run_command, args, reset_registry, tmp_path, monkeypatch
):
    @own.model("mine", shift=-1.0, size_weight=0.5, width=8)
    class Mine(TFMN):
        def loss(self, batch, gold):
            size = (self.w_i.weight - self.config.shift).square().mean()
            return super().loss(batch, gold) + self.weighted(size=size)

    base_config, custom_config = (
        config.configure(m, "SNIPS", "best", mix=True) for m in ("tfmn", "mine")
    )
    assert vars(custom_config) == vars(base_config) | dict(
        model="mine", shift=-1, size_weight=0.5, width=8
    )
    run = tmp_path / "run"
    assert run_command(own, "train", *args, "shift=-2", "--mix").status == 0
    assert "shift=-2.0, not -1.0" in run_command(own, "train", *args, "--mix", "--resume").err
    [*_, epoch] = json.loads((run / runs.HISTORY).read_text())
    weights = dict(intent=8, slot=4, count=1, size=0.5)
    assert epoch["loss"] == pytest.approx(sum(w * epoch["losses"][k] for k, w in weights.items()))
    assert type(Predictor(run).model) is Mine and Predictor(run).model.config.shift == -2
    frame = run_command(own, "predict", run, "play jazz").parse_rows()[0]
    pytest.importorskip("onnxruntime")
    assert run_command(export, run, tmp_path / "onnx", "--fp32").status == 0

    reset_registry()
    for module in (evaluate, predict):
        assert (
            "the class test_study.Mine, which is not loaded"
            in run_command(module, run).get_error_line()
        )
    exported = Predictor(tmp_path / "onnx")("play jazz")
    assert [i["name"] for i in exported["intents"]] == [i["name"] for i in frame["intents"]]
    own.model("mine", shift=0.0, size_weight=0.0)(type("Other", (TFMN,), {}))
    assert "test_study.Mine" in run_command(predict, run, "hi").get_error_line()


def test_custom_model_builds_custom_graph(build_model, reset_registry):
    def build_star_graph(words, A):
        A[0, 1:] = A[1:, 0] = 1
        return A

    @own.model("star", graph="window", window=0)
    class Star(Graph2Seq):
        def prepare(self, utterances, reused=False):
            return self.featurize(utterances, build_star_graph)

    model = build_model("star")
    T = model.prepare([("a", "b", "c"), ("a",) * 5]).T
    r = -(0.5**0.5)
    assert torch.allclose(
        T[0, 1, :3, :3], torch.tensor([[0, r, r], [r, 0, 0], [r, 0, 0]]), atol=1e-6
    )
    with pytest.raises(InputError, match="symmetric"):
        model.featurize([("a", "b")], lambda words, A: torch.ones(2, 2).triu(1))


@pytest.mark.parametrize(
    "name, settings, parent",
    [
        ("tfmn", {}, TFMN),
        ("x", {"a": [1]}, TFMN),
        ("x", {"model_spec": 1}, TFMN),
        ("x", {}, object),
    ],
)
def test_model_rejects_invalid_declaration(reset_registry, name, settings, parent):
    with pytest.raises(InputError):
        own.model(name, **settings)(type("Mine", (parent,), {}))


def test_export_rejects_custom_decode(reset_registry):
    own.model("mine")(type("Mine", (TFMN,), {"decode": lambda self, batch: []}))
    with pytest.raises(InputError, match="its own prepare or decode"):
        export.validate_exportable(SimpleNamespace(config=config.configure("mine", "sample")))


def test_evaluate_combines_runs_in_table_plot_and_require(run_command, args, trained_run, tmp_path):
    base, other = tmp_path / "base", tmp_path / "a|b"
    for directory, model in ((base, "tfmn"), (other, "bert")):
        run_command(train, *args, "--model", model, "--seeds", 2, "--out", directory)
    directories = [base, other, trained_run(), "--data", "sample"]
    [comparison] = run_command(evaluate, *directories, "--json").parse_rows()
    assert [entry["paired"] for entry in comparison["comparisons"]] == [True, False]
    [pairwise] = run_command(
        evaluate, base, trained_run(), "--data", "sample", "--json"
    ).parse_rows()
    assert comparison["comparisons"][1] == pairwise

    result = run_command(evaluate, *directories, "--markdown", "--plot", tmp_path / "a.svg")
    header, _, *rows = [
        line[2:-2].split(" | ") for line in result.out.split("\n\n")[0].splitlines()
    ]
    assert header[:4] == ["Run", "Seeds", "Slot F1", "Difference"]
    assert [(len(row), row[1]) for row in rows] == [(8, "2"), (8, "2"), (8, "1")]
    assert rows[1][0].endswith(r"a\|b") and rows[0][3] == ""
    assert rows[0][2].startswith(f"{pairwise['first']['slot_f1']:.2f} ± ")
    change = comparison["comparisons"][0]["difference"]["slot_f1"]
    assert rows[1][3] == "{mean:+.2f} ({low:+.2f} to {high:+.2f})".format(**change)
    assert rows[2][3] == f"{pairwise['difference']['slot_f1']['mean']:+.2f} (too few seeds)"
    plot = (tmp_path / "a.svg").read_text()
    assert [to_hex(f"C{i}") in plot for i in range(5)] == [True, True, True, False, False]
    assert plot.count("mean and range of 2 seeds") == 2

    checked = run_command(evaluate, *directories, "--require", "slot_f1=40")
    [failure] = [line for line in checked.err.splitlines() if line.startswith("failed")]
    assert checked.status == 1 and f"for {other}," in failure
    assert "Difference" not in run_command(evaluate, base, "--markdown").out


def test_seeds_with_shots_use_own_hold_out(run_command, args, tmp_path):
    run_command(train, *args, "--model", "tfmn", "--seeds", 2, "--shots", 9)
    [scores] = run_command(evaluate, run := tmp_path / "run", "--json").parse_rows()
    assert scores["seeds"] == [seed.read_scores()["dev"] for seed in runs.Run(run).find_seed_runs()]


def test_comparison_lists_changed_settings(run_command, args, tmp_path):
    run_command(train, *args, "--model", "tfmn")
    other = ["--seed", 2, "--max-steps", 3, "--set", "lr=0.01", "--out", tmp_path / "b"]
    run_command(train, *args, "--model", "tfmn", *other)
    pair = [tmp_path / "run", tmp_path / "b", "--data", "sample"]
    assert (
        "\nSettings that differ: max_steps 0 → 3, lr 0.002 → 0.01.\n"
        in run_command(evaluate, *pair).out
    )
    assert "lr 0.002 → 0.01." in run_command(evaluate, *pair, "--markdown").out


def test_seeds_with_shots_resume_after_data_is_renamed(run_command, args, tmp_path):
    args = [*args, "--model", "tfmn", "--shots", 9, "--resume"]
    run_command(train, *args, "--seeds", 1)
    moved = (tmp_path / "a.jsonl").rename(tmp_path / "b.jsonl")
    assert run_command(train, *args, "--seeds", 2, "--data", moved).status == 0
    assert "2 seeds" in run_command(evaluate, tmp_path / "run", "--data", "sample").out


def test_comparison_lists_custom_settings(run_command, args, reset_registry, tmp_path):
    own.model("mine", epsilon=1.0)(type("Mine", (TFMN,), {}))
    run_command(train, *args, "--model", "tfmn")
    for name in ("0.5", "2.0"):
        run_command(train, *args, f"epsilon={name}", "--model", "mine", "--out", tmp_path / name)
    directories = [tmp_path / name for name in ("run", "0.5", "2.0")]
    table = run_command(evaluate, *directories, "--data", "sample", "--markdown").out
    assert "epsilon unset → 0.5" in table and "epsilon unset → 2.0" in table
    assert "epsilon 0.5 → 2.0" in run_command(evaluate, *directories[1:], "--data", "sample").out


def test_shared_weights_are_saved_and_resumed(
    run_command, args, reset_registry, tmp_path, monkeypatch
):
    @own.model("tied")
    class Tied(TFMN):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.slot_layers = self.intent_layers

    args = [*args, "--model", "tied", "--resume"]
    assert (
        run_command(train, *args, "--out", uninterrupted := tmp_path / "uninterrupted").status == 0
    )
    with monkeypatch.context() as patch:
        patch.setattr(EpochLogger, "log_epoch", stop_after_one_epoch)
        assert run_command(train, *args).status != 0
    assert run_command(train, *args).status == 0
    assert (uninterrupted / runs.WEIGHTS).read_bytes() == (
        tmp_path / "run" / runs.WEIGHTS
    ).read_bytes()
    assert Predictor(uninterrupted)("play jazz")["intents"]


def test_renamed_class_or_weight_is_reported(run_command, args, reset_registry, tmp_path):
    def register_model(class_name, weight_name):
        def __init__(self, *arguments):
            TFMN.__init__(self, *arguments)
            self.register_parameter(weight_name, torch.nn.Parameter(torch.zeros(1)))

        reset_registry()
        own.model("mine")(type(class_name, (TFMN,), {"__init__": __init__}))

    register_model("Mine", "gain")
    run_command(train, *args, "--model", "mine")
    register_model("Better", "gain")
    assert (
        "is now the class Better" in run_command(predict, tmp_path / "run", "hi").get_error_line()
    )
    register_model("Mine", "scale")
    error = run_command(predict, tmp_path / "run", "hi").get_error_line()
    assert '"scale"' in error and "its layers or their names" in error
