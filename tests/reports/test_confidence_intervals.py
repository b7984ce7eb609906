import numpy as np
import pytest
from conftest import make_row

from joint_slu import slu
from joint_slu.reports.confidence_intervals import (
    compute_difference_interval,
    compute_t_quantile,
    compute_wilson_interval,
)
from joint_slu.reports.metric_tables import format_metric, format_split_table
from joint_slu.reports.result import METRIC_NAMES, Result, count_support
from joint_slu.study import compare
from joint_slu.study.compare import compute_difference, compute_percentages

GOLD = [
    make_row("a/B-x b/I-x c/B-y", "p#q"),
    make_row("d", ""),
    make_row("e", ""),
    make_row("f/B-x"),
]
PREDICTED = [
    make_row("a/B-x b c/B-y", "p"),
    make_row("d", ""),
    make_row("e/B-y", "p"),
    make_row("f/B-x"),
]


def to_accuracy_terms(correct):
    """Convert a boolean (seeds, examples) array to an accuracy's numerators and denominators."""
    return np.stack([correct, np.ones_like(correct)], -1).astype(int)


def test_metric_terms_sum_to_scores():
    scores = slu.score(GOLD, PREDICTED)
    sums = np.sum([[*t.values()] for t in map(slu.count_metric_terms, GOLD, PREDICTED)], 0)
    assert compute_percentages(sums) == pytest.approx([scores[key] for key in METRIC_NAMES])
    assert list(count_support(GOLD).values()) == [3, 4, 4, 4, 3, 2]
    assert "slot_f1" not in count_support(GOLD[1:3])


@pytest.mark.parametrize(  # from Newcombe (1998), Table I
    "correct, n, expected", [(81, 263, (25.53, 36.62)), (0, 20, (0, 16.11)), (1, 29, (0.61, 17.18))]
)
def test_wilson_interval_matches_published_values(correct, n, expected):
    assert compute_wilson_interval(100 * correct / n, n) == pytest.approx(expected, abs=0.01)


def test_split_table_has_intervals_and_published_scores():
    gold = [make_row("a/B-x b/B-y")]
    column = Result.from_rows([(gold, gold)])
    assert format_split_table({"dev": column, "test": column}, "MixATIS").splitlines()[:-1] == [
        "                    dev                     test                   TFMN paper",
        "slot F1            100.00 (34.2 to 100.0)  100.00 (34.2 to 100.0)  88.0",
        "intent accuracy    100.00 (20.7 to 100.0)  100.00 (20.7 to 100.0)  79.8",
        "overall accuracy   100.00 (20.7 to 100.0)  100.00 (20.7 to 100.0)  50.2",
        "distinct examples   1                       1",
    ]


@pytest.mark.parametrize("seeds, seed_noise, max_coverage", [(1, 0.0, 97), (3, 0.3, 99)])
def test_difference_interval_has_95_percent_coverage(monkeypatch, seeds, seed_noise, max_coverage):
    monkeypatch.setattr(compare, "BOOTSTRAP_SAMPLES", 1000)
    rng, covered = np.random.default_rng(1), []
    for _ in range(600):
        example_logits = rng.normal(1.5, 1.5, 300)  # difficulty that both models share
        logits = example_logits + seed_noise * rng.normal(size=(2, seeds, 1))
        difference = compute_difference(
            *to_accuracy_terms(rng.logistic(size=(2, seeds, 300)) < logits)
        )
        covered.append(difference["low"] <= 0 <= difference["high"])
    assert 93 <= 100 * np.mean(covered) <= max_coverage


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("seeds", [3, 5, 10])
def test_verdict_false_positive_rate_is_bounded(monkeypatch, seeds, paired):
    monkeypatch.setattr(compare, "BOOTSTRAP_SAMPLES", 500)
    rng, verdicts = np.random.default_rng(seeds), []
    for _ in range(500):
        example_logits = rng.normal(1.5, 1.5, 200)
        model_noise = rng.normal(0, 1.5, (2, 1, 200))  # difficulty that is specific to a model
        seed_noise = rng.normal(0, 0.4, (2, seeds, 1))
        correct = rng.logistic(size=(2, seeds, 200)) < example_logits + model_noise + seed_noise
        verdicts.append(compute_difference(*to_accuracy_terms(correct), paired)["verdict"])
    assert verdicts.count("beyond the noise") <= 0.055 * len(verdicts)


def test_verdict_requires_enough_seeds_and_examples():
    wrong, correct = (
        to_accuracy_terms(np.zeros((3, 100), bool)),
        to_accuracy_terms(np.ones((3, 100), bool)),
    )
    assert compute_difference(wrong, correct)["verdict"] == "beyond the noise"
    unbounded = {"mean": 100, "low": -100, "high": 100}
    assert compute_difference(wrong[:1], correct) == unbounded | {"verdict": "too few seeds"}
    assert compute_difference(wrong[:, :30], correct[:, :30])["verdict"] == "beyond the noise"
    many_slots = 8 * wrong[:, :29], 8 * correct[:, :29]  # examples are resampled, not slots
    assert compute_difference(*many_slots) == unbounded | {"verdict": "too few examples"}


def test_welch_interval_handles_unequal_variances():
    rng = np.random.default_rng(0)
    pairs = [(rng.normal(50, 0.3, 10).tolist(), rng.normal(50, 2, 3).tolist()) for _ in range(2000)]
    intervals = [compute_difference_interval(*pair, paired=False) for pair in pairs]
    assert np.mean([not low <= 0 <= high for low, high in intervals]) < 0.07


def test_paired_bootstrap_detects_small_gain():
    first = np.arange(100_000)[None] % 2 == 0
    second = first | (np.arange(100_000) < 200)  # 100 are fixed, and none is broken
    difference = compute_difference(to_accuracy_terms(first), to_accuracy_terms(second))
    assert list(difference.values())[:3] == pytest.approx([0.1, 0.0804, 0.1196], abs=0.002)
    assert compute_difference(to_accuracy_terms(first), to_accuracy_terms(first)) == dict(
        mean=0, low=0, high=0, verdict="within the noise"
    )


@pytest.mark.parametrize("df, t", [(1, 12.706), (2, 4.303), (4, 2.776), (30, 2.042)])
def test_t_quantile_matches_published_values(df, t):
    assert compute_t_quantile(df) == pytest.approx(t, abs=0.003)


def test_difference_pairs_equal_seeds():
    def build_terms(scores):
        return to_accuracy_terms(np.arange(10_000) < 100 * np.array(scores)[:, None] - 0.5)

    first, second = build_terms([79.57, 79.96, 66.03]), build_terms([79.77, 79.90, 66.76])
    assert list(compute_difference(first, second, paired=True).values())[:3] == pytest.approx(
        [0.29, -0.71, 1.29], abs=0.01
    )
    unpaired = 0.29 + 2.776 * 7.743 * (2 / 3) ** 0.5  # Student's t, and the pooled sd
    assert compute_difference(first, second, paired=False)["high"] == pytest.approx(
        unpaired, abs=0.02
    )


@pytest.mark.parametrize(
    "seeds, expected",
    [([79.57, 79.96, 66.03], "75.19 ± 7.93 (55.4 to 94.9)"),
     ([75, 75], "75.00 ± 0.00 (73.6 to 76.3)")],
)  # fmt: skip
def test_format_metric_combines_seed_and_example_variance(seeds, expected):
    scores = [{"slot_f1": value, "count_acc_by_number": {}} for value in seeds]
    assert format_metric(Result(scores, {"slot_f1": 4000}), "slot_f1").strip() == expected
