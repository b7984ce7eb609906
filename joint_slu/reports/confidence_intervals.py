"""95% confidence intervals, over the evaluation examples and over the seeds."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import fmean, stdev, variance

import numpy as np

Interval = tuple[float, float]


def compute_wilson_interval(score: float, support: int) -> Interval:
    """Wilson's (1927) interval. Unlike a bootstrap's, its width is nonzero at 0% and at 100%."""
    p, z = score / 100, 1.96**2 / support
    margin = (z * p * (1 - p) + z * z / 4) ** 0.5
    low, high = (p + z / 2 - margin) / (1 + z), (p + z / 2 + margin) / (1 + z)
    return max(0, 100 * low), min(100, 100 * high)


@cache
def compute_t_quantile(df: float) -> float:
    """The 97.5% quantile of Student's t with `df` degrees of freedom: 4.30 for df = 2."""
    # With t = √df × tan(angle), Student's density is proportional to cos(angle)^(df − 1).
    angles = np.linspace(0, np.pi / 2, 200_000)
    area = np.cumsum(np.cos(angles) ** (df - 1))
    angle = angles[np.searchsorted(area, 0.95 * area[-1])]
    return math.sqrt(df) * math.tan(angle)


def compute_mean_interval(values: Sequence[float]) -> Interval:
    """Student's interval for the mean of two or more seeds."""
    margin = compute_t_quantile(len(values) - 1) * stdev(values) / math.sqrt(len(values))
    return fmean(values) - margin, fmean(values) + margin


def compute_difference_interval(
    first: Sequence[float], second: Sequence[float], paired: bool
) -> Interval | None:
    """Welch's interval for mean(second) − mean(first), or None if a side has only one seed.

    Two runs with the same seed sample the same examples in the same order, so their scores are
    correlated. `paired` removes that shared variance by taking the difference for each seed.
    """
    if min(len(first), len(second)) < 2:
        return None
    if paired:
        return compute_mean_interval([b - a for a, b in zip(first, second, strict=True)])
    difference = fmean(second) - fmean(first)
    a = variance(first) / len(first)  # the variance of each side's mean
    b = variance(second) / len(second)
    if a + b == 0:
        return difference, difference
    df = (a + b) ** 2 / (a**2 / (len(first) - 1) + b**2 / (len(second) - 1))
    margin = compute_t_quantile(round(df, 1)) * math.sqrt(a + b)
    return difference - margin, difference + margin


def combine_intervals(center: float, over_examples: Interval, over_seeds: Interval) -> Interval:
    """The examples and the seeds are independent sources of variance, so their variances add."""
    margin = (over_seeds[1] - over_seeds[0]) / 2
    low, high = over_examples
    return center - math.hypot(center - low, margin), center + math.hypot(high - center, margin)
