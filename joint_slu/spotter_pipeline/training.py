"""How spotter trains, where that differs from the papers' models."""

import math
import random
from collections.abc import Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

import torch

from joint_slu import augmentation
from joint_slu.augmentation import substitute_slot_values
from joint_slu.data_loader import TrainingDataLoader
from joint_slu.logging_utils import logger
from joint_slu.preprocessing.data_validation import log_first_messages
from joint_slu.preprocessing.span_scoring import score_texts
from joint_slu.readers.pretokenizer import WordSplitter, copy_spacing, strip_attached
from joint_slu.readers.schema import Row
from joint_slu.slu import Example, Labels, spans
from joint_slu.spotter import AnchorExample, Spotter
from joint_slu.spotter_pipeline import augmentation as spotter_augmentation
from joint_slu.spotter_pipeline.balancing import sample_balanced_indices
from joint_slu.spotter_pipeline.config import SpotterConfig
from joint_slu.spotter_pipeline.postprocessor import Postprocessor
from joint_slu.spotter_pipeline.resource_loader import load_descriptions, load_phrases
from joint_slu.spotter_pipeline.roles import collect_entities, copy_across_roles
from joint_slu.spotter_pipeline.rule_extraction import add_exceptions, extract_rules
from joint_slu.spotter_pipeline.sentence_encoder import SentenceEncoder
from joint_slu.train import run_epochs

MAX_GROWN_STEPS = 1000  # data large enough to pass this gets its steps from `epochs` alone


def train_spotter(
    model_class: Any,
    config: SpotterConfig,
    data: dict[str, Any],
    splitter: WordSplitter,
    device: str,
    checkpoints: Any,
) -> Spotter:
    """train.py's `train`, with spotter's initialization, data augmentation and rules."""
    train = data["train"]
    lines = spotter_augmentation.load_out_of_domain(splitter)
    pretrained = SentenceEncoder.pretrained(config).to(device)
    anchors = spotter_augmentation.build_anchors(lines, pretrained)

    model: Any = checkpoints.saved_model
    if not model:
        torch.manual_seed(config.seed)
        model = model_class(config, Labels.of(train + data["values"]), pretrained)
        model.to(device).eval()
        model.begin(train, load_descriptions(config.labels))
        model.calibrate_similarity(train, unrelated=lines)
    model.to(device)
    phrases = load_phrases(config.phrases)
    notes: list[str] = []  # on the last epoch's exceptions to the rules

    def score_dev(model: Any) -> dict[str, Any]:
        """First update the stored embeddings and the rules' exceptions for the current weights."""
        model.remember(train, unrelated=lines)
        checkpoints.rules = extract_rules(train, splitter, model.tokenizer, phrases)
        postprocessor = Postprocessor(config, model, splitter, checkpoints.rules)
        notes[:] = add_exceptions(postprocessor, train)
        return score_texts(data["dev"], model, splitter, postprocessor) if data["dev"] else {}

    loader = SpotterDataLoader(train, model, data["values"], splitter, anchors)
    run_epochs(model, loader, score_dev, checkpoints)
    log_first_messages(lambda note: logger.info(f"note: {note}"), notes, "like these")
    return model


class PoolEntry(NamedTuple):
    example: Example
    row_index: int | None  # the index of its source row in `train`, or None if it is synthetic


def include_every_row(sample: list[PoolEntry], pool: list[PoolEntry]) -> list[PoolEntry]:
    """Replace duplicates and synthetic examples in `sample` by the rows that it lacks."""
    missing = {entry.row_index: entry for entry in pool if entry.row_index is not None}
    replaceable = []
    for index, entry in enumerate(sample):
        if entry.row_index is not None and entry.row_index in missing:
            del missing[entry.row_index]
        else:
            replaceable.append(index)
    sample = list(sample)
    for index, entry in zip(replaceable, missing.values(), strict=False):  # max_steps may omit some
        sample[index] = entry
    return sample


class SpotterDataLoader(TrainingDataLoader):
    config: Any

    def __init__(
        self,
        train: Sequence[Example],
        model: Any,
        values: Sequence[Example],
        splitter: WordSplitter,
        anchors: Sequence[AnchorExample],
    ) -> None:
        super().__init__(train, model, values)
        self.splitter = splitter
        self.anchors = anchors
        self.entities = collect_entities(map(Row.of, train))
        self.value_intents = augmentation.ValueIntents(list(map(normalize_slot_spacing, train)))

    def compute_epoch_size(self) -> int:
        """With `growth`, the step count is proportional to the square root of the data's size."""
        # An example with k intents counts k², each slot three, and each distinct intent ten.
        data_size = sum(max(len(e.intents), 1) ** 2 + 3 * len(spans(e.tags)) for e in self.train)
        data_size += 10 * len({name for e in self.train for name in e.intents})
        steps = min(self.config.growth * math.sqrt(data_size), MAX_GROWN_STEPS)
        min_size = self.config.batch_size * math.ceil(steps / self.config.epochs)
        return max(super().compute_epoch_size(), min_size)

    def should_resample_each_epoch(self) -> bool:
        return self.config.redraw

    def sample_epoch_examples(self, rng: random.Random) -> list[Example]:
        tokenizer = self.model.tokenizer
        augmenter = spotter_augmentation.TypingAugmenter(
            self.train, self.splitter, self.config, tokenizer, rng, self.entities, self.anchors
        )
        pool: list[PoolEntry] = []
        while len(pool) < self.epoch_size:
            indices = sample_balanced_indices(self.train, self.epoch_size, rng)
            examples = self.augment_examples([self.train[i] for i in indices], rng)
            examples = augmenter.augment_examples(examples)
            pool += map(PoolEntry, examples, chain(indices, repeat(None)))
        sample = rng.sample(pool, self.epoch_size)
        return [entry.example for entry in include_every_row(sample, pool)]

    def augment_examples(self, originals: list[Example], rng: random.Random) -> list[Example]:
        examples = originals
        if self.config.swap:
            examples = self.substitute_values(examples, rng)
        if self.config.joins:
            examples = augmentation.augment_connectives(examples, self.config.joins, rng)
        return augmentation.revert_overlong_examples(examples, originals, self.model.tokenizer)

    def substitute_values(self, examples: list[Example], rng: random.Random) -> list[Example]:
        """Substitute slot values, and preserve the space before each slot, or its absence."""
        spaced = list(map(normalize_slot_spacing, examples))
        values = [*self.values, *copy_across_roles(spaced, self.entities)]
        substituted = substitute_slot_values(spaced, self.config, rng, self.value_intents, values)
        return [
            copy_slot_spacing(new, [old.words[span.start] for span in spans(old.tags)])
            for new, old in zip(substituted, examples, strict=True)
        ]


def normalize_slot_spacing(example: Example) -> Example:
    """Put a space before each slot, so that a value is the same in any context."""
    return copy_slot_spacing(example, [""] * len(spans(example.tags)))


def copy_slot_spacing(example: Example, templates: Sequence[str]) -> Example:
    """Give each slot's first word the spacing of the corresponding word in `templates`."""
    words = list(example.words)
    for span, template in zip(spans(example.tags), templates, strict=True):
        words[span.start] = copy_spacing(template, strip_attached(words[span.start]))
    return Example(tuple(words), example.tags, example.intents)
