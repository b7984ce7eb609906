"""The number of training steps, and each epoch's augmented examples in length-grouped batches."""

import math
import random
from collections.abc import Sequence

import torch

from joint_slu import augmentation
from joint_slu.augmentation import Examples
from joint_slu.base_model import Model
from joint_slu.devices import create_autocast_context
from joint_slu.errors import InputError
from joint_slu.slu import Example

MAX_EPOCH_SIZE = 20_000_000  # examples, if an epoch holds several copies of the data
BATCHES_PER_CHUNK = 50  # examples are sorted by length within a chunk


class TrainingDataLoader:
    def __init__(self, train: Examples, model: Model, values: Examples = ()) -> None:
        """`values` are more examples for `swap` to take slot values from."""
        self.train = list(train)
        self.model = model
        self.config = config = model.config
        self.values = values
        self.value_intents = augmentation.ValueIntents(train)
        self.rarities = augmentation.compute_rarities(train) if config.resample else []

        max_steps = config.max_steps or math.inf
        self.epoch_size = int(min(self.compute_epoch_size(), config.batch_size * max_steps))
        if self.epoch_size > max(MAX_EPOCH_SIZE, len(train)):
            raise InputError(
                f"an epoch would hold {self.epoch_size:,} examples; lower copies or min_steps"
            )
        self.steps_per_epoch = math.ceil(self.epoch_size / config.batch_size)
        self.total_steps = int(min(self.steps_per_epoch * config.epochs, max_steps))
        self.epoch_count = math.ceil(self.total_steps / self.steps_per_epoch)
        self.examples: list[Example] = []  # the last epoch's, which the next one may reuse

    def compute_epoch_size(self) -> int:
        """An epoch repeats small data several times, so that the run has `min_steps`."""
        min_size = self.config.min_steps * self.config.batch_size / self.config.epochs
        copies = max(self.config.copies, math.ceil(min_size / len(self.train)))
        return copies * len(self.train)

    def should_resample_each_epoch(self) -> bool:
        config = self.config
        return config.redraw and any([config.resample, config.swap, config.joins, config.mix])

    def build_batches(self, epoch: int) -> list[list[Example]]:
        """All randomness follows from the seed and the epoch, so any epoch can be repeated."""
        seed = self.config.seed
        if self.should_resample_each_epoch() or not self.examples:
            draw = epoch if self.should_resample_each_epoch() else 0
            self.examples = self.sample_epoch_examples(random.Random(f"examples {seed} {draw}"))
            with create_autocast_context(self.model):
                self.model.precompute([e.words for e in self.examples])

        rng = random.Random(f"batches {seed} {epoch}")
        torch.manual_seed(rng.getrandbits(63))  # for dropout
        lengths = [self.model.tokenizer.count_tokens(e.words) for e in self.examples]
        copies = math.ceil(self.epoch_size / len(self.train))
        batches = build_length_grouped_batches(lengths, self.config.batch_size, copies, rng)
        steps_left = self.total_steps - epoch * self.steps_per_epoch
        return [[self.examples[index] for index in indices] for indices in batches[:steps_left]]

    def sample_epoch_examples(self, rng: random.Random) -> list[Example]:
        examples: list[Example] = []
        while len(examples) < self.epoch_size:
            examples += self.augment_dataset(rng)
        if len(examples) > self.epoch_size:
            return rng.sample(examples, self.epoch_size)
        return examples

    def augment_dataset(self, rng: random.Random) -> list[Example]:
        """One augmented copy of the train split."""
        config = self.config
        originals = self.train
        if config.resample:
            originals = augmentation.resample_by_rarity(originals, self.rarities, rng)
        examples = originals
        if config.swap:
            examples = augmentation.substitute_slot_values(
                examples, config, rng, self.value_intents, self.values
            )
        if config.joins:
            examples = augmentation.augment_connectives(examples, config.joins, rng)
        if config.mix:
            examples = augmentation.synthesize_multi_intent(examples, rng)
        return augmentation.revert_overlong_examples(examples, originals, self.model.tokenizer)


def build_length_grouped_batches(
    lengths: Sequence[int], batch_size: int, copies: int, rng: random.Random
) -> list[list[int]]:
    """Random batches of similar length: shuffle, sort within large chunks, shuffle the batches.

    Fully random batches would be about half padding. A chunk never holds more than one copy of
    the data. Otherwise sorting would put an example's copies in one batch.

    >>> build_length_grouped_batches([9, 2, 8, 3], batch_size=2, copies=1, rng=random.Random(0))
    [[2, 0], [1, 3]]
    """
    shuffled = rng.sample(range(len(lengths)), len(lengths))
    batches_per_copy = max(1, len(lengths) // copies // batch_size)
    chunk_size = batch_size * min(BATCHES_PER_CHUNK, batches_per_copy)
    order = []
    for start in range(0, len(shuffled), chunk_size):
        order += sorted(shuffled[start : start + chunk_size], key=lengths.__getitem__)
    batches = [order[start : start + batch_size] for start in range(0, len(order), batch_size)]
    return rng.sample(batches, len(batches))
