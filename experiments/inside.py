"""Inspect trained models: accuracy against the threshold, and the PCA of Figures 3 and 4."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import torch
import torch.nn.functional as F

from experiments import record
from joint_slu import slu
from joint_slu.base_model import Model
from joint_slu.devices import resolve_device
from joint_slu.runs.run_directory import Run
from joint_slu.runs.serialization import load_model
from joint_slu.slu import Example

THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


def compute_intent_accuracy(
    model: Model, examples: Sequence[Example], threshold: float | None
) -> float:
    """With no threshold, TFMN takes the top k."""
    model.threshold = threshold
    pairs = zip(examples, model.answer([e.words for e in examples]), strict=True)
    return slu.score(examples, [answer.to_example(e) for e, answer in pairs])["intent_acc"]


@torch.no_grad()
def compute_slot_states(model: Model, examples: Sequence[Example]) -> torch.Tensor:
    """(words, width): what the slot head reads. For TFMN that is eq. 3's sum of layers."""
    batch = model.eval().prepare([e.words for e in examples])
    if model.config.model == "bert":
        [h], _, mask = model.encoder(batch, 1)
        return h[mask]
    h, _, mask = model.encoder(batch, min(model.config.layers, model.encoder.num_layers))
    return model.get_submodule("slot_layers")(h)[mask]


def compute_pca(states: torch.Tensor) -> dict[str, Any]:
    """The first two components. States crowded into a narrow cone have a mean cosine near 1."""
    U, S, _ = torch.linalg.svd(states - states.mean(0), full_matrices=False)
    unit, n = F.normalize(states, dim=1), len(states)
    return {
        "mean_cosine": ((unit @ unit.T).sum().item() - n) / (n * (n - 1)),
        "points": [[round(x, 2) for x in axis] for axis in (U[:, :2] * S[:2]).T.tolist()],
    }


def measure_model(model: Model, examples: Sequence[Example]) -> dict[str, Any]:
    curve = {t: compute_intent_accuracy(model, examples, t) for t in THRESHOLDS}
    results = {"by_threshold": curve, **compute_pca(compute_slot_states(model, examples[:40]))}
    if model.config.model == "tfmn":
        results["top_k"] = compute_intent_accuracy(model, examples, None)
    return results


def run_inspection(data: str) -> None:
    """Train TFMN and the baseline with `small`, unless that is done, and record both."""
    commit, started, results = record.get_clean_commit(), time.monotonic(), {}
    test = slu.load(data)["test"]
    for name in ("tfmn", "bert"):
        out = record.ROOT / "out" / f"{name}-{data}-small-1"
        record.run_training(["--model", name, "--data", data, "--recipe", "small"], out)
        results[name] = measure_model(load_model(Run(out), resolve_device()), test)
    command, seconds = ["experiments/reproduce.py", "tfmn-inside"], time.monotonic() - started
    record.write_record(
        f"inside_{data}", command, commit, seed=1, seconds=round(seconds), models=results
    )


def draw_figure(models: dict[str, Any], path: Path) -> None:
    figure, (curves, *clouds) = plt.subplots(1, 3, figsize=(10, 3.2), layout="constrained")
    for (name, m), cloud, color in zip(models.items(), clouds, ("C0", "C1"), strict=True):
        thresholds, accuracies = zip(*m["by_threshold"].items(), strict=True)
        curves.plot([*map(float, thresholds)], accuracies, color, label=f"{name}, threshold")
        if "top_k" in m:
            curves.axhline(m["top_k"], color=color, linestyle="--", label=f"{name}, top-k")
        cloud.scatter(*m["points"], s=6, color=color)
        cloud.set_title(f"{name}: PCA of slot states")
    curves.set(xlabel="threshold", ylabel="intent accuracy")
    curves.legend(frameon=False)
    figure.savefig(path, dpi=110)
