"""The task: an utterance goes in, and its intents and slots come out.

    play  hip      hop      and  call  a  taxi
    O     B-genre  I-genre  O    O     O  O        {play_music, call_taxi}

Each word has a BIO tag: B- begins a slot, I- continues it, and O is outside any. The intents belong
to the whole utterance. This file holds such examples, reads them, and scores predictions.
"""

import random
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from joint_slu import download
from joint_slu.errors import InputError

Words = tuple[str, ...]
TAG = re.compile("O|[BI]-.+")
UNLABELED = "?"  # the tag of a word whose data has only intents. It is neither trained nor scored
OUTSIDE_TAGS = {"O", UNLABELED}
BENCHMARKS = ("ATIS", "SNIPS", "MixATIS", "MixSNIPS", "sample")


@dataclass(frozen=True)
class Example:
    """An utterance and its frame: one tag for each word, and a set of intents, maybe empty."""

    words: Words
    tags: tuple[str, ...]
    intents: frozenset[str]

    def get_word_intents(self) -> list[frozenset[str]]:
        """The data does not say which words express which intent, so each word has them all."""
        return [self.intents] * len(self.words)


Splits = dict[str, list[Example]]  # by name: train, dev, test


class Span(NamedTuple):
    type: str
    start: int  # the slot is words[start:end]
    end: int


def spans(tags: Sequence[str]) -> list[Span]:
    """The slots in a tag sequence. As in conlleval, an I- that continues nothing opens one.

    >>> spans(["O", "B-genre", "I-genre", "I-city"])
    [Span(type='genre', start=1, end=3), Span(type='city', start=3, end=4)]
    """
    slots: list[Span] = []
    for i, tag in enumerate(tags):
        if tag in OUTSIDE_TAGS:
            continue
        slot_type = tag[2:]
        follows_its_type = i > 0 and tags[i - 1][2:] == slot_type
        if tag[0] == "I" and follows_its_type:
            slots[-1] = Span(slot_type, slots[-1].start, i + 1)
        else:
            slots.append(Span(slot_type, i, i + 1))
    return slots


@dataclass(frozen=True)
class Labels:
    """What a model can predict: the labels of its training data, in a fixed order."""

    intents: list[str]
    tags: list[str]
    combinations: list[list[str]]  # the sets of intents that occur
    openers: list[str]  # I- tags that open a slot somewhere, as they do in data with no B-

    @classmethod
    def of(cls, examples: Sequence[Example]) -> "Labels":
        """The labels that the examples use. "O" is always tag 0.

        >>> Labels.of([Example(("to", "oslo"), ("O", "B-city"), frozenset({"fly"}))]).tags
        ['O', 'B-city']
        """
        intents = {intent for e in examples for intent in e.intents}
        tags = {tag for e in examples for tag in e.tags} - OUTSIDE_TAGS
        combinations = {e.intents for e in examples}
        first_tags = {e.tags[span.start] for e in examples for span in spans(e.tags)}
        return cls(
            intents=sorted(intents),
            tags=["O", *sorted(tags)],
            combinations=sorted(sorted(combination) for combination in combinations),
            openers=sorted(tag for tag in first_tags if tag[0] == "I"),
        )


# Reading


def load(name: str) -> Splits:
    """The splits of a benchmark, which is downloaded on first use, or of the included sample.

    >>> {split: len(examples) for split, examples in load("sample").items()}
    {'train': 600, 'dev': 100, 'test': 150}
    """
    for benchmark in BENCHMARKS:
        if name.lower() == benchmark.lower():
            directory = download.download_dataset(benchmark)
            return {split: read(directory / f"{split}.txt") for split in ("train", "dev", "test")}
    raise InputError(
        f"'{name}' is not one of {', '.join(BENCHMARKS)}; joint_slu.load reads any other data"
    )


def read(path: str | Path) -> list[Example]:
    """A file in the benchmarks' form. An example's last line has its intents, joined by #.

    play O
    jazz B-genre
    play_music#set_volume
    """
    try:
        lines = Path(path).read_text("utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8; save the file as UTF-8") from None
    examples = []
    words: list[str] = []
    tags: list[str] = []
    for number, (line, next_line) in enumerate(pairwise([*lines, ""]), 1):
        cells = line.split()
        ends_example = not next_line.strip()
        if len(cells) == 2 and TAG.fullmatch(cells[1]):
            words.append(cells[0])
            tags.append(cells[1])
        elif len(cells) == 1 and words and ends_example:
            intents = frozenset(cells[0].split("#"))
            examples.append(Example(tuple(words), tuple(tags), intents))
            words, tags = [], []
        elif cells or words:  # a blank line may stand only between two examples
            raise InputError(
                f"{path}, line {number}: expected a word and its tag, or the intents and then a"
                " blank line"
            )
    if words:
        raise InputError(f"{path}, line {len(lines)}: the last example has no line of intents")
    return examples


def few_shots[E: Example](examples: Sequence[E], shots: int, seed: int) -> list[E]:
    """Draw examples until each intent, and "none", has `shots`. One with several may overshoot."""
    counts: Counter[str] = Counter()
    kept = []
    for i in random.Random(seed).sample(range(len(examples)), len(examples)):
        names = examples[i].intents or {""}
        if any(counts[name] < shots for name in names):
            counts.update(names)
            kept.append(i)
    return [examples[i] for i in sorted(kept)]


# Scoring


def is_exact_match(gold: Example, predicted: Example) -> bool:
    return gold.intents == predicted.intents and gold.tags == predicted.tags


def count_metric_terms(gold: Example, predicted: Example) -> dict[str, tuple[int, int]]:
    """Each metric is a fraction. This returns one example's numerator and denominator.

    F1 is 2 × correct / (true + predicted), which is the harmonic mean of precision and recall.
    """
    true_slots = set(spans(gold.tags))
    pred_slots = set(spans(predicted.tags))
    true = gold.intents
    pred = predicted.intents
    return {
        # The papers' three
        "slot_f1": (2 * len(true_slots & pred_slots), len(true_slots) + len(pred_slots)),
        "intent_acc": (true == pred, 1),
        "overall_acc": (is_exact_match(gold, predicted), 1),
        # TFMN's Table 3
        "count_acc": (len(true) == len(pred), 1),
        # Credit for part of a set, and for predicting no intent where none applies
        "intent_f1": (2 * len(true & pred), len(true) + len(pred)),
        "out_of_scope_recall": (not true and not pred, not true),
    }


def compute_percentage(fractions: Sequence[tuple[int, int]]) -> float:
    numerator = sum(top for top, _ in fractions)
    denominator = sum(bottom for _, bottom in fractions)
    return 100 * numerator / max(denominator, 1)


def score(gold: Sequence[Example], predicted: Sequence[Example]) -> dict[str, Any]:
    """Every metric, in percent. Half a slot earns nothing:

    >>> gold = Example(("hip", "hop"), ("B-genre", "I-genre"), frozenset({"play"}))
    >>> short = Example(("hip", "hop"), ("B-genre", "O"), frozenset({"play"}))
    >>> scores = score([gold, gold], [gold, short])
    >>> scores["slot_f1"], scores["intent_acc"], scores["overall_acc"]
    (50.0, 100.0, 50.0)
    """
    terms = [count_metric_terms(g, p) for g, p in zip(gold, predicted, strict=True)]
    scores: dict = {name: compute_percentage([t[name] for t in terms]) for name in terms[0]}
    if all(e.intents for e in gold):
        del scores["out_of_scope_recall"]
    scores["count_acc_by_number"] = {}
    for k in sorted({len(e.intents) for e in gold}):
        with_k = [t["count_acc"] for t, e in zip(terms, gold, strict=True) if len(e.intents) == k]
        scores["count_acc_by_number"][str(k)] = compute_percentage(with_k)
    return scores
