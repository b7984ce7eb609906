"""A Markdown table with a row for each run, and its difference from the first run."""

import re
from collections.abc import Sequence
from typing import Any

from joint_slu.logging_utils import escape_control_characters
from joint_slu.reports.evaluator import EvaluationSet
from joint_slu.reports.result import METRIC_NAMES, Result
from joint_slu.study.compare import format_changes, format_interval, list_seed_notes


def format_markdown_table(
    results: Sequence[Result], comparisons: Sequence[dict[str, Any]], rows: EvaluationSet
) -> str:
    """`comparisons` has one entry for each result after the first."""
    has_slots = "slot_f1" in results[0].support
    keys = ["slot_f1", "intent_acc", "overall_acc"] if has_slots else ["intent_acc"]

    header = ["Run", "Seeds"]
    for key in keys:
        header.append(METRIC_NAMES[key][0].upper() + METRIC_NAMES[key][1:])
        if comparisons:
            header.append("Difference")
    table = [header, ["---"] * len(header)]
    for result, comparison in zip(results, [None, *comparisons], strict=True):
        cells = [escape_markdown(result.name), describe_seeds(result)]
        for key in keys:
            cells.append(format_mean(result.scores, key))
            if comparisons:
                cells.append(format_difference(comparison["difference"][key]) if comparison else "")
        table.append(cells)

    data = escape_markdown(" and ".join(rows.data.split("\n")))
    caption = f"Scores are in percent, on {data} ({rows.split}, {len(results[0].gold):,} examples)"
    has_sd = any("sd" in result.scores for result in results)
    caption += ", as mean ± sd where a row has several seeds." if has_sd else "."
    if comparisons:
        caption += " A difference is from the first row, with its 95% interval in brackets."
    for result, comparison in zip(results[1:], comparisons, strict=True):
        notes = [format_changes(comparison["settings"]), *list_seed_notes(comparison)]
        caption += "\n\n" + escape_markdown(f"{result.name}: {' '.join(notes)}")
    return "".join(f"| {' | '.join(cells)} |\n" for cells in table) + f"\n{caption}"


def describe_seeds(result: Result) -> str:
    is_ensemble = len(result.aligned_rows) < len(result.runs)
    return f"ensemble of {len(result.runs)}" if is_ensemble else str(len(result.runs))


def format_mean(scores: dict[str, Any], key: str) -> str:
    if "sd" in scores:
        return f"{scores[key]:.2f} ± {scores['sd'][key]:.2f}"
    return f"{scores[key]:.2f}"


def format_difference(difference: dict[str, Any]) -> str:
    return f"{difference['mean']:+.2f} ({format_interval(difference) or difference['verdict']})"


def escape_markdown(text: str) -> str:
    """Escape the characters that Markdown interprets, as in a directory's name."""
    return re.sub(r"[\\`*_|<>\[\]&$~]", r"\\\g<0>", escape_control_characters(text))
