"""Compare runs, or seed groups, on the same examples, with confidence intervals."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from joint_slu import slu
from joint_slu.inference.predictor import Predictor
from joint_slu.logging_utils import escape_control_characters
from joint_slu.preprocessing.log_filters import deduplicate_logs
from joint_slu.preprocessing.span_alignment import format_markup
from joint_slu.preprocessing.splits import get_example_key, remove_intent
from joint_slu.reports import confidence_intervals as intervals
from joint_slu.reports.evaluator import EvaluationSet, evaluate_predictor, load_shared_rows
from joint_slu.reports.metric_tables import select_metrics
from joint_slu.reports.result import METRIC_NAMES, Result, merge_seeds
from joint_slu.reports.terminal_format import format_intents, format_table, wrap_line
from joint_slu.runs.run_directory import Run
from joint_slu.runs.seed_group import compare_data, compare_settings, find_runs

MAX_LISTED = 20  # fixed and broken examples, without --errors
BOOTSTRAP_SAMPLES = 4000
MIN_SUPPORT = 30  # examples for a verdict. On fewer, a bootstrap's interval is too narrow


def compare(
    first: str | Path,
    second: str | Path,
    data: Any = None,
    split: str | None = None,
    device: str | None = None,
    by: str | None = None,
) -> dict[str, Any]:
    """Return both sides' metrics and their differences, by default on `first`'s own data."""
    first_runs, second_runs = find_runs(first), find_runs(second)
    rows = load_shared_rows([first_runs, second_runs], data, split)
    results = [
        evaluate_directory(first, first_runs, rows, device),
        evaluate_directory(second, second_runs, rows, device),
    ]
    first_result, second_result = apply_none_intents(results)
    return compare_results(first_result, second_result, by)


def evaluate_directory(
    path: str | Path,
    runs: list[Run],
    rows: EvaluationSet,
    device: str | None,
    average: bool = False,
) -> Result:
    """Evaluate the `runs` in `path`: separately or, with `average`, as one ensemble."""
    with deduplicate_logs():  # the seeds would each log the same notes
        if average:
            results = [evaluate_predictor(Predictor(path, device, average=True), rows)]
        else:
            results = [evaluate_predictor(Predictor(run.directory, device), rows) for run in runs]
    return replace(merge_seeds(results), name=str(path))


def apply_none_intents(results: list[Result]) -> list[Result]:
    """Remove each run's `none_intent` from the gold and predicted labels of every result."""
    for intent in {result.runs[0].read_header().config.none_intent for result in results} - {""}:
        for i, result in enumerate(results):
            pairs = [
                (remove_intent(intent, gold), remove_intent(intent, predicted))
                for gold, predicted in result.aligned_rows
            ]
            rescored = Result.from_rows(pairs)
            metrics, support = rescored.seed_metrics, rescored.support
            results[i] = replace(result, seed_metrics=metrics, support=support, aligned_rows=pairs)
    return results


def compare_results(first: Result, second: Result, by: str | None) -> dict[str, Any]:
    seeds = [len(first.aligned_rows), len(second.aligned_rows)]
    paired = min(seeds) > 1 and list_seeds(first) == list_seeds(second)
    comparison = {"seeds": seeds, "paired": paired, **compute_differences(first, second, paired)}
    headers = first.runs[0].read_header(), second.runs[0].read_header()
    comparison["settings"] = compare_data(*headers) | compare_settings(*headers)
    if by:
        second_groups = second.group_by(by)
        comparison["by"] = {}
        for value, group in first.group_by(by).items():
            comparison["by"][value] = compute_differences(group, second_groups[value], paired)
    comparison |= {"fixed": [], "broken": []}
    for i, example in enumerate(first.gold):
        was_correct, old = describe_majority_prediction(first, i)
        is_correct, new = describe_majority_prediction(second, i)
        if was_correct != is_correct:
            entry = {"number": i + 1, "text": example.text, "first": old, "second": new}
            comparison["fixed" if is_correct else "broken"].append(entry)
    return comparison


def list_seeds(result: Result) -> list[int]:
    return [run.read_header().config.seed for run in result.runs]


def describe_majority_prediction(result: Result, index: int) -> tuple[bool, str]:
    """Return whether most seeds are correct on a row, and a prediction from that majority."""
    pairs = [(gold[index], predicted[index]) for gold, predicted in result.aligned_rows]
    matches = [slu.is_exact_match(*pair) for pair in pairs]
    is_correct = sum(matches) > len(matches) / 2
    _, prediction = pairs[matches.index(is_correct)]
    return is_correct, f"{format_markup(prediction)}  => {format_intents(prediction.intents)}"


def compute_differences(first: Result, second: Result, paired: bool) -> dict[str, Any]:
    """Return each side's metrics, as means over its seeds, and their differences."""
    result: dict[str, Any] = {"sizes": second.support, "shown": select_metrics(second)}
    result |= {"first": {}, "second": {}, "difference": {}}
    text_ids = np.unique([get_example_key(e) for e in second.gold], return_inverse=True)[1]
    a, b = sum_metric_terms(first, text_ids), sum_metric_terms(second, text_ids)
    for i, key in enumerate(METRIC_NAMES):
        if key in second.support:
            result["first"][key] = first.scores[key]
            result["second"][key] = second.scores[key]
            result["difference"][key] = compute_difference(a[:, :, i], b[:, :, i], paired)
    return result


def sum_metric_terms(result: Result, text_ids: np.ndarray) -> np.ndarray:
    """Return each metric's numerator and denominator, as (seeds, texts, metrics, 2).

    The duplicates of a text are summed, since the bootstrap must resample them together.
    """
    sums = np.zeros((len(result.aligned_rows), text_ids.max() + 1, len(METRIC_NAMES), 2), int)
    for seed_sums, (gold, predicted) in zip(sums, result.aligned_rows, strict=True):
        row_terms = [list(terms.values()) for terms in map(slu.count_metric_terms, gold, predicted)]
        np.add.at(seed_sums, text_ids, row_terms)
    return sums


def compute_percentages(sums: np.ndarray) -> np.ndarray:  # (..., 2) -> (...)
    return 100 * sums[..., 0] / np.maximum(sums[..., 1], 1)


def compute_difference(
    first: np.ndarray, second: np.ndarray, paired: bool = False
) -> dict[str, Any]:
    """Return second − first, from one metric's terms on each side, (seeds, examples, 2).

    The interval covers the variance across examples and, with several seeds, across seeds.
    """
    first_scores = compute_percentages(first.sum(1)).tolist()
    second_scores = compute_percentages(second.sum(1)).tolist()
    mean = float(np.mean(second_scores) - np.mean(first_scores))
    over_seeds = intervals.compute_difference_interval(first_scores, second_scores, paired)
    unbounded = {"mean": mean, "low": -100.0, "high": 100.0}  # where there is no verdict
    # An example counts if it is in the score's denominator, as one with a slot is in slot F1's.
    has_support = first[..., 1].any(0) | second[..., 1].any(0)
    if has_support.sum() < MIN_SUPPORT:
        return unbounded | {"verdict": "too few examples"}
    if not over_seeds and len(first) != len(second):  # a single seed has no variance estimate
        return unbounded | {"verdict": "too few seeds"}

    low, high = run_bootstrap(first.sum(0), second.sum(0))
    if over_seeds:
        low, high = intervals.combine_intervals(mean, (low, high), over_seeds)
    conclusion = "within the noise" if low <= 0 <= high else "beyond the noise"
    return {"mean": mean, "low": max(low, -100.0), "high": min(high, 100.0), "verdict": conclusion}


def run_bootstrap(first: np.ndarray, second: np.ndarray) -> intervals.Interval:
    """Paired bootstrap over the examples. `first` and `second` are metric terms, (examples, 2).

    Examples with equal terms are sampled as one multinomial count, so large data costs no more.
    """
    rng = np.random.default_rng(0)
    terms, counts = np.unique(np.hstack([first, second]), axis=0, return_counts=True)
    n = counts.sum()
    batches = [rng.multinomial(n, counts / n, 100) @ terms for _ in range(BOOTSTRAP_SAMPLES // 100)]
    sums = np.vstack(batches)  # (samples, 4)
    differences = compute_percentages(sums[:, 2:]) - compute_percentages(sums[:, :2])
    low, high = np.percentile(differences, [2.5, 97.5])
    return float(low), float(high)


def verdict(change: dict[str, Any]) -> str:
    return change["verdict"]


def format_interval(change: dict[str, Any]) -> str:
    """Return "" if there are too few seeds or examples for a verdict."""
    if change["verdict"].startswith("too few"):
        return ""
    return f"{change['low']:+.2f} to {change['high']:+.2f}"


def format_changes(settings: dict[str, list[Any]]) -> str:
    """List the settings that differ, since any of them may explain a difference in the scores."""
    changes = []
    for name, values in settings.items():
        old, new = ("unset" if value is None else value for value in values)
        changes.append(f"{name} {old} → {new}")
    return escape_control_characters(f"Settings that differ: {', '.join(changes) or 'none'}.")


def score_table(result: dict[str, Any], title: str = "all") -> str:
    title = f"{title}, {result['sizes']['intent_acc']:,} examples"
    rows = [[title, " first", "second", "change", "95% interval", ""]]
    for key in result["shown"]:
        change = result["difference"][key]
        scores = (f"{result[side][key]:6.2f}" for side in ("first", "second"))
        mean = f"{change['mean']:+6.2f}"
        rows.append([METRIC_NAMES[key], *scores, mean, format_interval(change), verdict(change)])
    lines = format_table(rows)
    if "settings" in result:  # absent for a group of --by
        lines.append(format_changes(result["settings"]))
    return "\n".join(lines)


def list_seed_notes(result: dict[str, Any]) -> list[str]:
    if result["seeds"] == [1, 1]:
        return ["With one seed each, this omits the variance across seeds: see --seeds."]
    if result["paired"]:
        return ["Both sides have the same seeds, so they are compared seed by seed."]
    return []


def format_comparison(result: dict[str, Any], list_all: bool = False) -> str:
    lines = [score_table(result), *list_seed_notes(result)]
    for value, group in result.get("by", {}).items():
        lines += ["", score_table(group, value)]
    for name in ("fixed", "broken"):
        rows = result[name][: None if list_all else MAX_LISTED]
        suffix = f" (the first {MAX_LISTED}; --errors lists all)" if rows != result[name] else ""
        lines += ["", f"{name}: {len(result[name]):,}{suffix}"]
        for row in rows:
            lines += wrap_line(row["first"], f"{row['number']:>5} was ")
            lines += wrap_line(row["second"], "      now ")
    return "\n".join(lines)
