"""The tables of metrics that the commands print, with a 95% confidence interval for each."""

from joint_slu.reports import confidence_intervals
from joint_slu.reports.result import METRIC_NAMES, Result
from joint_slu.reports.terminal_format import format_table, truncate_middle

# Each benchmark's paper, and its slot F1, intent accuracy and overall accuracy on test.
PUBLISHED = {
    "MixATIS": ("TFMN", (88.0, 79.8, 50.2)),
    "MixSNIPS": ("TFMN", (96.4, 97.7, 84.7)),
    "ATIS": ("Graph-to-Seq", (96.37, 97.88, 88.69)),
    "SNIPS": ("Graph-to-Seq", (95.89, 98.43, 90.57)),
}
LEGEND = "Scores are in percent, with 95% intervals in brackets."


def select_metrics(result: Result) -> list[str]:
    """Overall accuracy requires slots. Count accuracy and intent F1 require multi-intent rows."""
    excluded = [] if "slot_f1" in result.support else ["overall_acc"]
    if max(map(int, result.scores["count_acc_by_number"])) < 2:
        excluded += ["count_acc", "intent_f1"]
    return [key for key in result.support if key in result.scores and key not in excluded]


def format_metric(result: Result, key: str) -> str:
    """Format a metric with its interval, which covers the variance across examples and seeds."""
    scores = result.scores
    if key not in result.support or key not in scores:
        return ""
    text = f"{scores[key]:6.2f}"
    low, high = confidence_intervals.compute_wilson_interval(scores[key], result.support[key])
    if "seeds" in scores:
        text += f" ± {scores['sd'][key]:.2f}"
        over_seeds = confidence_intervals.compute_mean_interval([s[key] for s in scores["seeds"]])
        low, high = confidence_intervals.combine_intervals(scores[key], (low, high), over_seeds)
    return f"{text} ({max(low, 0):.1f} to {min(high, 100):.1f})"


def format_split_table(columns: dict[str, Result], data: str = "") -> str:
    """A row per metric and a column per split. A benchmark's test split adds its paper's scores."""
    results = columns.values()
    keys = [key for key in METRIC_NAMES if any(key in select_metrics(r) for r in results)]
    rows = [["", *(f" {name}" for name in columns)]]
    for key in keys:
        rows.append([METRIC_NAMES[key], *(format_metric(result, key) for result in results)])
    rows.append(["distinct examples", *(f" {r.support['intent_acc']:,}" for r in results)])
    if data in PUBLISHED and "test" in columns:
        paper, paper_scores = PUBLISHED[data]
        cells = [f"{paper} paper", *map(str, paper_scores)]
        rows = [[*row, cells[i] if i < len(cells) else ""] for i, row in enumerate(rows)]
    seed_count = max(len(result.seed_metrics) for result in results)
    legend = f"{LEGEND} Mean ± sd of {seed_count} seeds." if seed_count > 1 else LEGEND
    return "\n".join([*format_table(rows), legend])


def format_group_table(column: str, groups: dict[str, Result]) -> str:
    """A row for each value of `column`, with the papers' three metrics."""
    has_slots = any("slot_f1" in group.support for group in groups.values())
    keys = list(METRIC_NAMES)[:3] if has_slots else ["intent_acc"]
    rows = [[column, "examples", *(f" {METRIC_NAMES[key]}" for key in keys)]]
    for value, group in groups.items():
        cells = (format_metric(group, key) for key in keys)
        rows.append([truncate_middle(value, 40), f"{group.support['intent_acc']:,}", *cells])
    return "\n".join(format_table(rows))
