"""A model's metrics and predictions on some rows. Every report is built from a `Result`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, stdev
from typing import Any

from joint_slu import slu
from joint_slu.config import Config
from joint_slu.errors import InputError
from joint_slu.preprocessing.span_scoring import AlignedRows
from joint_slu.preprocessing.splits import build_dev_rows, deduplicate_rows
from joint_slu.readers.schema import Row, RowSplits, normalize_name
from joint_slu.runs.run_directory import Run
from joint_slu.tokenization import SubwordTokenizer

Metrics = dict[str, Any]
Support = dict[str, int]
METRIC_NAMES = {  # the metrics of slu.count_metric_terms, in its order
    "slot_f1": "slot F1",
    "intent_acc": "intent accuracy",
    "overall_acc": "overall accuracy",
    "count_acc": "intent count accuracy",
    "intent_f1": "intent F1",
    "out_of_scope_recall": "out-of-scope recall",
}


@dataclass(frozen=True)
class Result:
    """The result of one run, or of a seed group. An ensemble counts as one seed."""

    seed_metrics: list[Metrics]
    support: Support
    # The other fields keep their defaults if the metrics were read from a run directory.
    aligned_rows: list[AlignedRows] = field(default_factory=list)  # (gold, predicted) per seed
    name: str = ""
    runs: list[Run] = field(default_factory=list)
    rankings: list[dict[str, float]] = field(default_factory=list)  # the first seed's, for each row
    threshold: float | None = None
    trained_row_count: int = 0  # how many of the rows were in its training data

    @classmethod
    def from_rows(cls, pairs: list[AlignedRows], **fields: Any) -> "Result":
        gold, _ = pairs[0]
        return cls([slu.score(*pair) for pair in pairs], count_support(gold), pairs, **fields)

    @property
    def scores(self) -> Metrics:
        return average_metrics(self.seed_metrics)

    @property
    def gold(self) -> list[Row]:
        return self.aligned_rows[0][0]

    @property
    def predicted(self) -> list[Row]:
        """The first seed's predictions."""
        return self.aligned_rows[0][1]

    @property
    def top_intents(self) -> list[tuple[str, float]]:
        """Each row's highest-scoring intent and its score, whether or not it was predicted."""
        return [max(r.items(), key=lambda item: item[1], default=("", 0.0)) for r in self.rankings]

    def group_by(self, column: str | None) -> dict[str, "Result"]:
        """Return a result for each value of the data's `column`."""
        results = {}
        for value, indices in group_rows(self.gold, column).items() if column else []:
            pairs = []
            for gold, predicted in self.aligned_rows:
                pairs.append(([gold[i] for i in indices], [predicted[i] for i in indices]))
            results[value] = replace(Result.from_rows(pairs), support=count_group_support(pairs))
        return results


def build_split_results(
    scores: Metrics, splits: RowSplits, config: Config, tokenizer: SubwordTokenizer
) -> dict[str, Result]:
    """Pair a finished run's dev and test `scores` with their support in pretokenized `splits`."""
    gold = {"dev": build_dev_rows(splits["dev"], config, tokenizer), "test": splits["test"]}
    return {
        split: Result([scores[split]], count_support(rows)) for split, rows in gold.items() if rows
    }


def merge_seeds(results: Sequence[Result]) -> Result:
    return replace(
        results[0],
        seed_metrics=[scores for result in results for scores in result.seed_metrics],
        aligned_rows=[pair for result in results for pair in result.aligned_rows],
        runs=[run for result in results for run in result.runs],
        trained_row_count=max(result.trained_row_count for result in results),
    )


def count_support(gold: Sequence[Row]) -> Support:
    """Count the slots, examples or intents that each metric is measured on, without duplicates."""
    row_terms = [slu.count_metric_terms(row, row) for row in deduplicate_rows(gold)]
    support = {key: sum(terms[key][1] for terms in row_terms) for key in METRIC_NAMES}
    for key in ("slot_f1", "intent_f1"):  # an F1's denominator counts gold and predicted labels
        support[key] //= 2
    return {key: count for key, count in support.items() if count}


def count_group_support(pairs: Sequence[AlignedRows]) -> Support:
    """Like `count_support`, but an F1 with only false positives also has a support."""
    support = count_support(pairs[0][0])
    for gold, predicted in pairs:
        row_terms = [slu.count_metric_terms(*pair) for pair in zip(gold, predicted, strict=True)]
        for key in ("slot_f1", "intent_f1"):
            if denominator := sum(terms[key][1] for terms in row_terms):
                support.setdefault(key, denominator)
    return {key: support[key] for key in METRIC_NAMES if key in support}


def average_metrics(scores: Sequence[Metrics]) -> Metrics:
    """Return one seed's metrics or, for several, their mean with the keys `sd` and `seeds`."""
    if len(scores) == 1:
        return scores[0]
    shared_keys = [key for key in METRIC_NAMES if all(key in s for s in scores)]
    values = {key: [s[key] for s in scores] for key in shared_keys}
    by_number = [s["count_acc_by_number"] for s in scores]
    return {key: fmean(row) for key, row in values.items()} | {
        "count_acc_by_number": {k: fmean(s[k] for s in by_number if k in s) for k in by_number[0]},
        "sd": {key: stdev(row) for key, row in values.items()},
        "seeds": list(scores),
    }


def group_rows(gold: list[Row], column: str) -> dict[str, list[int]]:
    """Map each value of `column` to the indices of the rows that have it."""
    records = [row.source.row or {} for row in gold]
    normalized = [{normalize_name(k): v for k, v in record.items()} for record in records]
    if not any(normalize_name(column) in record for record in normalized):
        names = ", ".join(dict.fromkeys(key for record in records for key in record))
        raise InputError(f"--by {column}: the data has no such column; it has {names or 'none'}")
    groups = defaultdict(list)
    for index, record in enumerate(normalized):
        value = record.get(normalize_name(column))
        groups["(blank)" if value in (None, "") else str(value)].append(index)
    return dict(sorted(groups.items()))
