"""Training a run: batches, the optimizer, checkpoints, resuming and logs."""

import json
import random

import pytest
import torch
from conftest import make_row
from helpers import train_run
from safetensors.torch import load_file

import train
from joint_slu import slu
from joint_slu.config import Config
from joint_slu.data_loader import TrainingDataLoader, build_length_grouped_batches
from joint_slu.download import write_file_atomically
from joint_slu.errors import InputError
from joint_slu.inference.predictor import Predictor
from joint_slu.runs import run_directory as runs
from joint_slu.runs.serialization import BUILT_IN_MODELS, write_tensors
from joint_slu.tfmn import TFMN


def read_weights(directory):
    return load_file(directory / runs.WEIGHTS)


def read_history(directory):
    return [e | {"seconds": 0} for e in json.loads((directory / runs.HISTORY).read_text())]


def test_batches_hold_each_example_once_with_little_padding():
    rng = random.Random(0)
    lengths = [rng.randint(3, 60) for _ in range(5000)]
    batches = build_length_grouped_batches(lengths, 32, 1, rng)
    assert sorted(i for batch in batches for i in batch) == list(range(5000))
    longest = [max(lengths[i] for i in batch) for batch in batches]
    assert sum(n * len(b) for n, b in zip(longest, batches, strict=True)) < 1.05 * sum(lengths)
    assert longest[:50] != sorted(longest[:50])


def test_batches_of_repeated_small_data_are_still_varied():
    lengths = list(range(20)) * 100
    batches = build_length_grouped_batches(lengths, 16, 100, random.Random(0))
    assert min(len({lengths[i] for i in batch}) for batch in batches) >= 8


def test_optimizer_follows_lr_schedule(make_config, small_splits, tmp_path, monkeypatch):
    recorded = []

    def record_rates(optimizer):
        recorded.append(sorted({group["lr"] for group in optimizer.param_groups}))

    monkeypatch.setattr(torch.optim.AdamW, "step", record_rates)
    train_run(make_config(epochs=3, warmup=0.34, lr=0.01, encoder_lr=0.001), small_splits, tmp_path)
    assert recorded == [pytest.approx([0.001 * x, 0.01 * x]) for x in (0.5, 1, 1, 0.75, 0.5, 0.25)]


def test_optimizer_uses_encoder_lr_and_decays_only_matrices(build_model):
    model = build_model(lr=0.3, encoder_lr=0.2, weight_decay=0.1, beta2=0.8, eps=0.05, frozen=0.5)
    groups = train.create_optimizer(model).param_groups
    actual = {id(p): (g["lr"], g["weight_decay"]) for g in groups for p in g["params"]}
    top = model.encoder.layers[1].output
    parameters = [model.w_a.weight, model.w_a.bias, top.dense.weight, top.LayerNorm.weight]
    assert [actual[id(p)] for p in parameters] == [(0.3, 0.1), (0.3, 0), (0.2, 0.1), (0.2, 0)]
    assert actual.keys() == {id(p) for p in model.parameters() if p.requires_grad}
    assert {(g["betas"], g["eps"]) for g in groups} == {((0.9, 0.8), 0.05)}


@pytest.mark.parametrize("supported, requested", [(True, True), (True, False), (False, True)])
def test_step_uses_bf16_only_if_supported_and_requested(
    build_model, small_splits, monkeypatch, supported, requested
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": supported})
    model = build_model(bf16=requested, epochs=1, keep_last=True)
    examples, recorded = small_splits["train"][:2], []
    model.w_a.register_forward_hook(lambda _, args, out: recorded.append(out.dtype))
    train.run_epochs(model, TrainingDataLoader(examples, model), lambda _: {})
    assert recorded == [torch.bfloat16 if supported and requested else torch.float32]


@pytest.mark.parametrize(
    "name, settings, trained_layers",
    [("tfmn", {}, {"1"}), ("graph2seq", {}, set()), ("graph2seq", {"frozen": 0.5}, {"1"})],
)
def test_frozen_layers_do_not_change(
    build_model, make_config, small_splits, tmp_path, name, settings, trained_layers
):
    train_run(make_config(name, "paper", **settings), small_splits, tmp_path)
    before, after = build_model(name).encoder.state_dict(), read_weights(tmp_path)
    changed = [k for k in before if not torch.equal(before[k], after[f"encoder.{k}"])]
    assert {k.split(".")[3] for k in changed} == trained_layers  # bert.encoder.layer.N


def test_training_keeps_best_epoch_and_scores_test_once(
    make_config, small_splits, tmp_path, monkeypatch
):
    recorded = []

    def score_second_epoch_best(model, examples):
        recorded.append((examples, model.w_a.weight.detach().cpu().clone()))
        return slu.score(examples, examples) if len(recorded) == 2 else score(model, examples)

    score = train.score
    monkeypatch.setattr(train, "score", score_second_epoch_best)
    scores = train_run(make_config(epochs=3, select_on_dev=True), small_splits, tmp_path)
    assert [examples for examples, _ in recorded] == [small_splits["dev"]] * 3 + [
        small_splits["test"]
    ]
    assert scores["epoch"] == 2
    kept = read_weights(tmp_path)["w_a.weight"]
    assert [torch.equal(kept, w) for _, w in recorded] == [False, True, False, True]


@pytest.mark.parametrize(
    "name, settings",
    [
        ("tfmn", {"encoder_dropout": True, "frozen": 0.5, "layers": 2, "redraw": False}),
        ("tfmn", {"mix": True}),
        ("spotter", {}),
        ("graph2seq", {"copies": 2}),
        ("graph2seq", {"frozen": 0.0, "encoder_dropout": True}),
    ],
)
def test_resume_after_any_save_is_exact(
    make_config, small_splits, tmp_path, monkeypatch, name, settings
):
    config = make_config(name, bf16=True, **settings)
    expected = train_run(config, small_splits, tmp_path / "uninterrupted", device="cpu")
    write, written = write_tensors, []

    def write_then_stop(*args, **metadata):
        written.append(write(*args, **metadata))
        if len(written) == save_count:
            raise KeyboardInterrupt

    monkeypatch.setattr("joint_slu.runs.serialization.write_tensors", write_then_stop)
    for save_count in (1, 2, 3):
        written.clear()
        interrupted = tmp_path / str(save_count)
        with pytest.raises(KeyboardInterrupt):
            train_run(config, small_splits, interrupted, device="cpu")
        assert train_run(config, small_splits, interrupted, resume=True, device="cpu") == expected
        assert read_history(interrupted) == read_history(tmp_path / "uninterrupted")
        torch.testing.assert_close(
            read_weights(interrupted), read_weights(tmp_path / "uninterrupted"), rtol=0, atol=0
        )


@pytest.mark.parametrize(
    "settings, epoch", [({}, 1), ({"intent_weight": 0}, 2), ({"slot_weight": 0}, 3)]
)
def test_select_best_epoch_uses_metric_of_trained_task(settings, epoch):
    names = ("overall_acc", "slot_f1", "intent_acc")
    history = [
        {"epoch": i, "dev": dict.fromkeys(names, 0) | {name: 1}} for i, name in enumerate(names, 1)
    ]
    assert train.select_best_epoch(history, Config(**settings))["epoch"] == epoch


def test_seed_changes_loss(make_config, small_splits, tmp_path):
    for seed in (1, 2):
        train_run(make_config(seed=seed, epochs=1), small_splits, tmp_path / str(seed))
    assert read_history(tmp_path / "1")[0]["loss"] != read_history(tmp_path / "2")[0]["loss"]


def test_non_finite_loss_stops_run_and_keeps_last_save(
    make_config, small_splits, tmp_path, monkeypatch
):
    loss = TFMN.loss

    def compute_nan_after_save(*args):
        return loss(*args) * (torch.nan if (tmp_path / runs.CHECKPOINT).exists() else 1)

    monkeypatch.setattr(TFMN, "loss", compute_nan_after_save)
    with pytest.raises(InputError, match="not finite at step 3"):
        train_run(make_config(), small_splits, tmp_path)
    assert len(read_history(tmp_path)) == 1
    assert all(w.isfinite().all() for w in read_weights(tmp_path).values())
    assert Predictor(tmp_path)("play jazz")["intents"]


@pytest.mark.parametrize("name", BUILT_IN_MODELS)
def test_min_steps_fits_tiny_intent_only_data(make_config, tmp_path, capsys, name):
    examples = [make_row("hello there", "greet"), make_row("see you", "bye")]
    config = make_config(name, min_steps=40, batch_size=4, lr=1e-2)
    assert (
        train_run(config, {"train": examples, "dev": examples}, tmp_path)["dev"]["overall_acc"]
        == 100
    )
    stderr = capsys.readouterr().err
    assert "steps: 40, with 20 in an epoch" in stderr and "slot F1" not in stderr


def test_training_logs_counts_and_unseen_labels_once(make_config, tmp_path, capsys):
    rows, test = [make_row("a/B-x", "p#q"), make_row("b", "p")], [make_row("a/B-y", "r")]
    scores = train_run(
        make_config("graph2seq"), {"train": rows, "dev": rows, "test": test}, tmp_path
    )
    stderr = capsys.readouterr().err
    assert "2 train, 2 dev, 1 test; 2 intents, 1 slot types" in stderr
    assert stderr.count("misses: B-y, r") == 1
    assert scores["test"]["overall_acc"] == 0


def test_progress_without_terminal_logs_eta(
    make_config, small_splits, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr("joint_slu.logging_utils.LOG_INTERVAL", 0)
    train_run(make_config(epochs=1), small_splits, tmp_path)
    stderr = capsys.readouterr().err
    assert "step 2/2" in stderr and "time left 00:00" in stderr and "\r" not in stderr


def test_training_respects_cpu_quota(make_config, small_splits, tmp_path, monkeypatch):
    recorded, threads = set(), torch.get_num_threads()
    monkeypatch.setattr("joint_slu.cli.training_process.count_usable_cores", lambda: 1)
    monkeypatch.setattr(
        train, "get_lr_multiplier", lambda *_: recorded.add(torch.get_num_threads()) or 1.0
    )
    torch.set_num_threads(2)
    train_run(make_config(), small_splits, tmp_path)
    assert (recorded, torch.get_num_threads()) == ({1}, 2)
    torch.set_num_threads(threads)


def test_resumed_run_builds_model_once(make_config, small_splits, tmp_path, monkeypatch):
    train_run(make_config(), small_splits, tmp_path)
    built, build = [], TFMN.__init__
    monkeypatch.setattr(TFMN, "__init__", lambda *args: built.append(build(*args)))
    train_run(make_config(), small_splits, tmp_path, resume=True)
    assert len(built) == 1


def test_locked_losses_csv_stops_nothing_and_loses_no_row(
    make_config, small_splits, tmp_path, monkeypatch, capsys
):
    def fail_first_two_writes(path, content):
        attempts.append((path.parent / runs.CHECKPOINT).exists())
        if len(attempts) <= 2:
            raise InputError("Permission denied")
        write_file_atomically(path, content)

    attempts = []
    train_run(make_config(), small_splits, tmp_path / "unlocked")
    monkeypatch.setattr("joint_slu.runs.checkpoints.write_file_atomically", fail_first_two_writes)
    train_run(make_config(), small_splits, tmp_path / "locked")
    assert all(attempts) and "close it" in capsys.readouterr().err
    assert len({(tmp_path / run / runs.LOSSES).read_text() for run in ("unlocked", "locked")}) == 1


def test_training_removes_temporary_files_of_a_killed_process(make_config, small_splits, tmp_path):
    (stale := tmp_path / ".0123456789abcdef.part").write_text("half a checkpoint")
    (unrelated := tmp_path / "video.part").write_text("not ours")
    train_run(make_config(epochs=1), small_splits, tmp_path)
    assert not stale.exists() and unrelated.exists()
