"""Oversampling of small intents, so that a large intent does not dominate spotter's training."""

import random
from collections import Counter
from collections.abc import Sequence

from joint_slu.readers.schema import NO_INTENT
from joint_slu.slu import Example, spans

BALANCE = 0.8  # at 1, every intent would be drawn equally often, and at 0 every example
MAX_MEAN_REPEATS = 4  # above this, the oversampled data is subsampled before it is augmented


def compute_repeat_counts(train: Sequence[Example]) -> list[float]:
    """The expected number of copies of each example."""
    sizes = Counter(name for example in train for name in example.intents or [NO_INTENT])
    largest = max(sizes.values())
    counts = []
    for example in train:
        # Of several intents, the largest counts: repeating the example repeats them all.
        size = max(sizes[name] for name in example.intents or [NO_INTENT])
        count = (largest / size) ** BALANCE
        if spans(example.tags):
            count *= 2  # slots take longer to learn than intents
        counts.append(count)
    return counts


def requires_subsampling(repeat_counts: Sequence[float]) -> bool:
    return sum(repeat_counts) > MAX_MEAN_REPEATS * len(repeat_counts)


def sample_balanced_indices(
    train: Sequence[Example], epoch_size: int, rng: random.Random
) -> list[int]:
    """Indices into `train`. Each occurs at least once, and those of small intents more often."""
    counts = compute_repeat_counts(train)
    if requires_subsampling(counts):
        indices = range(len(train))
        return [*indices, *rng.choices(indices, [count - 1 for count in counts], k=epoch_size)]
    return [index for index, count in enumerate(counts) for _ in range(int(count + rng.random()))]
