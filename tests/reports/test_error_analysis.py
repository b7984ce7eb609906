import unicodedata

import pytest
from conftest import make_row

from joint_slu.reports import error_analysis
from joint_slu.reports.terminal_format import get_display_width

GOLD = [
    make_row("to oslo/B-to", "fly"),
    make_row("to rome/B-to", "fly"),
    make_row("to san/B-to jose/I-to", "fly#eat"),
    make_row("at 5/B-time now", "eat"),
]
PREDICTED = [
    make_row("to oslo/B-to", "fly"),
    make_row("to rome/B-from", "eat"),
    make_row("to san/B-to jose", "fly"),
    make_row("at 5 now/B-date", "eat"),
]


def test_analyze_errors_scores_labels_and_counts_confusions():
    errors = error_analysis.analyze_errors(GOLD, PREDICTED)
    assert errors["intents"]["eat"] == {"precision": 50, "recall": 50, "f1": 50, "count": 2}
    assert errors["slots"]["to"] == {"precision": 50, "recall": 100 / 3, "f1": 40, "count": 3}
    assert errors["slots"]["from"] == {"precision": 0, "recall": 0, "f1": 0, "count": 0}
    assert [tuple(c.values()) for c in errors["intent_confusions"]] == [
        ("fly", "eat", 1), ("eat", "(missed)", 1),
    ]  # fmt: skip
    assert [(c["gold"], c["predicted"]) for c in errors["slot_confusions"]] == [
        ("to", "from"), ("to", "to (other words)"), ("time", "(missed)"), ("(extra)", "date"),
    ]  # fmt: skip
    assert [error["number"] for error in errors["wrong"]] == [2, 3, 4]


def test_error_report_shows_markup_and_sorts_by_confidence():
    scores = [{}, {"eat": 0.6, "fly": 0.3}, {"fly": 0.9}, {"eat": 0.7}]
    lines = error_analysis.format_error_report(
        error_analysis.analyze_errors(GOLD, PREDICTED, scores)
    ).splitlines()
    assert [line.split()[0] for line in lines[-10::4]] == ["3", "4", "2"]
    assert lines[-2:] == [
        "    2 gold  to [rome](to)  => fly 0.30",
        "      found to [rome](from)  => eat 0.60",
    ]


def test_error_report_fits_terminal_width():
    gold, predicted = (make_row("北京/B-to " * 90, name * 120) for name in "a京")
    report = error_analysis.format_error_report(error_analysis.analyze_errors([gold], [predicted]))
    assert max(map(get_display_width, report.splitlines())) <= 100


def test_error_report_escapes_control_characters():
    control_characters = "\x1b[2J\x07\x9b\u202e"
    gold = make_row(f"{control_characters}/B-{control_characters}", control_characters)
    errors = error_analysis.analyze_errors([gold], [make_row(control_characters)])
    text = error_analysis.format_error_report(errors)
    assert {c for c in text if unicodedata.category(c)[0] == "C"} == {"\n"}
    assert "\\u001b[2J" in text


def test_measure_calibration_computes_error_and_thresholds():
    top_intents = [("x", 0.92), ("y", 0.98), ("x", 0.4), ("x", 0.4)]
    calibration = error_analysis.measure_calibration(
        [make_row("w")] * 4, [make_row("w")] * 4, top_intents
    )
    assert calibration["calibration_error"] == pytest.approx(100 * (0.9 + 1.2) / 4)
    rows = {row["threshold"]: (row["answered"], row["right"]) for row in calibration["thresholds"]}
    assert (rows[0.35], rows[0.5]) == ((4, 3), (2, 1))


def test_measure_calibration_counts_false_rejects_and_accepts():
    request, out_of_scope = make_row("w"), make_row("w", "")
    gold = [request, request, out_of_scope, out_of_scope, out_of_scope]
    # A rule has dropped the intent of the last prediction.
    predicted = [request, out_of_scope, request, out_of_scope, out_of_scope]
    top_intents = [("x", score) for score in (0.9, 0.12, 0.3, 0.07, 0.8)]
    calibration = error_analysis.measure_calibration(gold, predicted, top_intents, 0.2)
    rows = {
        row["threshold"]: (row["in_scope_lost"], row["out_of_scope_let_in"])
        for row in calibration["thresholds"]
    }
    assert [rows[t] for t in (0.05, 0.1, 0.2, 0.35)] == [(0, 2), (0, 1), (1, 1), (1, 0)]
    lines = error_analysis.format_error_report(
        error_analysis.analyze_errors(gold, predicted) | calibration
    ).splitlines()
    assert "0.2 (in use) 2 1 (50.0%) 1 1".split() in map(str.split, lines)


def test_error_report_lists_only_most_frequent_errors():
    gold = [make_row(f"word{i}", f"rare{i}") for i in range(100)]
    gold += [make_row(f"to city{i}/B-to", "fly") for i in range(50)]
    predicted = [make_row(e.text, "fly") for e in gold]
    errors = error_analysis.analyze_errors(gold, predicted)
    lines = (
        error_analysis.format_error_report(errors).split("wrong utterances: 150")[1].splitlines()
    )
    assert lines[2] == "   50 × to → (missed)"
    assert (
        sum("×" in line for line in lines)
        == error_analysis.MAX_ERRORS
        < len(errors["wrong"])
        == 150
    )


@pytest.mark.parametrize("threshold", [None, 0.5])
def test_error_report_shows_thresholds_only_if_model_has_one(threshold):
    errors = error_analysis.analyze_errors(GOLD, PREDICTED)
    errors |= error_analysis.measure_calibration(GOLD, PREDICTED, [("fly", 0.9)] * 4, threshold)
    assert ("threshold" in error_analysis.format_error_report(errors)) == (threshold is not None)
