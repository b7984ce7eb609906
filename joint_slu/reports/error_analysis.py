"""Error analysis: metrics per label, the most frequent confusions, and wrong predictions."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from joint_slu.preprocessing.span_alignment import format_markup
from joint_slu.readers.schema import Row
from joint_slu.reports.terminal_format import (
    EMPTY_LABEL,
    format_intents,
    format_table,
    truncate_middle,
    wrap_line,
)
from joint_slu.slu import compute_percentage, is_exact_match, spans

MAX_CONFUSIONS = 10  # listed for intents, and again for slots
MAX_ERRORS = 20  # groups of errors that are printed
THRESHOLDS = (0.0, 0.02, 0.05, 0.1, 0.15, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95)


def analyze_errors(
    gold: Sequence[Row], predicted: Sequence[Row], rankings: Sequence[dict[str, float]] = ()
) -> dict[str, Any]:
    """`rankings` has the scores of each utterance's top intents, if a model predicted them."""
    errors = []
    for i, (g, p) in enumerate(zip(gold, predicted, strict=True)):
        if not is_exact_match(g, p):
            error = dict(number=i + 1, words=g.words, gold=to_record(g), predicted=to_record(p))
            error["scores"] = rankings[i] if rankings else {}
            error["mistakes"] = sorted({*iter_intent_confusions(g, p), *iter_slot_confusions(g, p)})
            errors.append(error)
    return {
        "intents": score_labels(index_intents(gold), index_intents(predicted)),
        "slots": score_labels(index_slots(gold), index_slots(predicted)),
        **count_confusions(gold, predicted, MAX_CONFUSIONS),
        "wrong": errors,
    }


def count_confusions(
    gold: Sequence[Row], predicted: Sequence[Row], limit: int | None = None
) -> dict[str, Any]:
    intents: Counter[tuple[str, str]] = Counter()
    slots: Counter[tuple[str, str]] = Counter()
    for g, p in zip(gold, predicted, strict=True):
        intents.update(iter_intent_confusions(g, p))
        slots.update(iter_slot_confusions(g, p))
    return {
        "intent_confusions": list_confusions(intents, limit),
        "slot_confusions": list_confusions(slots, limit),
    }


def index_intents(examples: Sequence[Row]) -> set[Any]:
    return {(name, i) for i, e in enumerate(examples) for name in e.intents}


def index_slots(examples: Sequence[Row]) -> set[Any]:
    return {(*span, i) for i, e in enumerate(examples) for span in spans(e.tags)}


def measure_calibration(
    gold: Sequence[Row],
    predicted: Sequence[Row],
    top_intents: Sequence[tuple[str, float]],
    threshold: float | None = None,
) -> dict[str, Any]:
    """Compute the expected calibration error of the top intent, and the effect of each threshold.

    The calibration error is the gap between score and accuracy, averaged over ten bins of scores.
    """
    gaps = [0.0] * 10
    candidates = []
    for g, p, (name, score) in zip(gold, predicted, top_intents, strict=True):
        gaps[min(int(10 * score), 9)] += score - (name in g.intents)
        # An utterance that one of spotter's rules has dropped gets no intent at any threshold.
        is_dropped = threshold is not None and score > threshold and not p.intents
        if not is_dropped:
            candidates.append((g, name, score))
    rows = [score_threshold(t, candidates, gold) for t in sorted({*THRESHOLDS, threshold or 0.0})]
    error = 100 * sum(map(abs, gaps)) / len(gold)
    return {"calibration_error": error, "thresholds": rows, "threshold": threshold}


def score_threshold(
    threshold: float, candidates: list[tuple[Row, str, float]], gold: Sequence[Row]
) -> dict[str, Any]:
    accepted = [(g, name) for g, name, score in candidates if score > threshold]
    false_accepts = sum(not g.intents for g, _ in accepted)
    in_scope = sum(bool(g.intents) for g in gold)
    return {
        "threshold": threshold,
        "answered": len(accepted),
        "right": sum(name in g.intents for g, name in accepted),
        "in_scope_lost": in_scope - (len(accepted) - false_accepts),
        "out_of_scope_let_in": false_accepts,
    }


def to_record(example: Row) -> dict[str, Any]:
    return dict(tags=example.tags, intents=sorted(example.intents), markup=format_markup(example))


def list_confusions(counts: Counter[tuple[str, str]], limit: int | None) -> list[dict[str, Any]]:
    return [{"gold": g, "predicted": p, "count": n} for (g, p), n in counts.most_common(limit)]


def score_labels(gold: set[Any], predicted: set[Any]) -> dict[str, dict[str, float]]:
    """Compute each label's metrics, from sets of (label, *position)."""
    correct_counts = Counter(label for label, *_ in gold & predicted)
    predicted_counts = Counter(label for label, *_ in predicted)
    gold_counts = Counter(label for label, *_ in gold)
    metrics = {}
    for label in sorted(gold_counts | predicted_counts):
        correct, support = correct_counts[label], gold_counts[label]
        metrics[label] = {
            "precision": compute_percentage([(correct, predicted_counts[label])]),
            "recall": compute_percentage([(correct, support)]),
            "f1": compute_percentage([(2 * correct, predicted_counts[label] + support)]),
            "count": support,
        }
    return metrics


def iter_intent_confusions(gold: Row, predicted: Row) -> Iterator[tuple[str, str]]:
    """Yield one (gold, predicted) pair if the intents differ. It omits the shared intents."""
    if gold.intents == predicted.intents:
        return
    missed = gold.intents - predicted.intents
    extra = predicted.intents - gold.intents
    gold_side = format_intents(missed) if missed or not gold.intents else "(extra)"
    predicted_side = format_intents(extra) if extra or not predicted.intents else "(missed)"
    yield gold_side, predicted_side


def iter_slot_confusions(gold: Row, predicted: Row) -> Iterator[tuple[str, str]]:
    """Pair each missed slot with what was predicted over its words."""
    gold_spans, predicted_spans = spans(gold.tags), spans(predicted.tags)
    extra = [span for span in predicted_spans if span not in gold_spans]
    paired = set()
    for span in (span for span in gold_spans if span not in predicted_spans):
        overlaps = [other for other in extra if other.start < span.end and span.start < other.end]
        paired.update(overlaps)
        if not overlaps:
            yield span.type, "(missed)"
        elif (overlaps[0].start, overlaps[0].end) == (span.start, span.end):
            yield span.type, overlaps[0].type
        else:
            yield span.type, f"{overlaps[0].type} (other words)"
    yield from (("(extra)", span.type) for span in extra if span not in paired)


def format_error_report(report: dict[str, Any]) -> str:
    lines = []
    if report.get("threshold") is not None:
        rows = [["threshold", "answered", "right", "in scope, lost", "out of scope, let in"]]
        for threshold, accepted, correct, *error_counts in map(dict.values, report["thresholds"]):
            name = f"{threshold:g}" + (" (in use)" if threshold == report["threshold"] else "")
            precision = f"{correct} ({correct / accepted:.1%})" if accepted else ""
            rows.append([name, str(accepted), precision, *map(str, error_counts)])
        lines += ["", f"calibration error of the best intent: {report['calibration_error']:.2f}"]
        lines += format_table(rows)
    for key, title in (("intents", "intent"), ("slots", "slot type")):
        rows = [[title, "precision", "recall", "F1", "count"]]
        for label, metrics in report[key].items():
            cells = [f"{metrics[name]:.2f}" for name in ("precision", "recall", "f1")]
            rows.append([truncate_middle(label, 60), *cells, str(metrics["count"])])
        lines += ["", *format_table(rows)]
    for task in ("intent", "slot"):
        rows = [
            [truncate_middle(c["gold"], 44), truncate_middle(c["predicted"], 44), str(c["count"])]
            for c in report[f"{task}_confusions"]
        ]
        if rows:
            lines += ["", *format_table([[f"gold {task}", "predicted", "count"], *rows])]
    return "\n".join(lines + format_top_errors(report["wrong"]))


def format_top_errors(errors: list[dict[str, Any]]) -> list[str]:
    """Group the errors by their confusions, and show the most confident error of each group."""
    groups = defaultdict(list)
    for error in sorted(errors, key=get_confidence, reverse=True):
        groups[tuple(error["mistakes"])].append(error)
    lines = ["", f"wrong utterances: {len(errors):,}"]
    if errors:
        lines[-1] += ". The most frequent errors follow, and --json lists every one."
    for group in sorted(groups.values(), key=len, reverse=True)[:MAX_ERRORS]:
        title = "; ".join(f"{gold} → {predicted}" for gold, predicted in group[0]["mistakes"])
        lines += ["", *wrap_line(title or "the same slots, with other tags", f"{len(group):>5} × ")]
        lines += format_error(group[0])
    return lines


def get_confidence(error: dict[str, Any]) -> float:
    scores, intents = error["scores"], error["predicted"]["intents"]
    no_intent_score = 1 - max(scores.values(), default=1)
    return min((scores.get(name, 0) for name in intents), default=no_intent_score)


def format_error(error: dict[str, Any]) -> list[str]:
    """The gold text above the predicted one, each with its intents and their scores."""
    lines = []
    for side, title in (("gold", f"{error['number']:>5} gold  "), ("predicted", "      found ")):
        scores = error["scores"]
        names = [f"{k} {scores[k]:.2f}" if k in scores else k for k in error[side]["intents"]]
        lines += wrap_line(f"{error[side]['markup']}  => {', '.join(names) or EMPTY_LABEL}", title)
    return lines
