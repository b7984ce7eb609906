"""Spotter's data augmentation: typos, greetings, unfamiliar values and out-of-domain examples."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from string import digits
from typing import Any

from joint_slu import augmentation
from joint_slu.augmentation import ValueIntents, revert_overlong_examples
from joint_slu.download import SAMPLE_DIRECTORY
from joint_slu.readers.pretokenizer import WordSplitter, copy_spacing, strip_attached
from joint_slu.slu import OUTSIDE_TAGS, Example, Words, spans
from joint_slu.spotter import AnchorExample, SlotOnlyExample
from joint_slu.spotter_pipeline.roles import get_base_types
from joint_slu.tokenization import SubwordTokenizer

KEYBOARD = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
NAMES = ("Sam", "Maria", "Tom Baker", "Priya", "Chen", "Anna K.", "Dave", "J. Novak")
# The greetings of augmentation.py in which people give their name.
NAME_TEMPLATES = {
    "hello, this is.": "hello, this is {}.",
    "hi, here.": "hi, {} here.",
    ". regards,": ". regards, {}",
    "-": "- {}",
    ". thanks,": ". thanks, {}",
    ". best wishes,": ". best wishes, {}",
    ". kind regards": ". kind regards {}",
}
NEW_VALUE_RATE = 0.25  # the share of slots that may get other digits, or an unfamiliar word
REPLY_RATE = 0.1  # the probability that an example also yields one of its values as a bare reply
REPLY_PREFIX_RATE = 0.3  # the probability that such a reply starts with one of REPLY_PREFIXES
REPLY_PREFIXES = ("it's", "just", "only", "maybe", "I think", "um,")


class TypingAugmenter:
    def __init__(
        self,
        train: list[Example],
        splitter: WordSplitter,
        config: Any,
        tokenizer: SubwordTokenizer,
        rng: random.Random,
        entities: dict[str, str] | None = None,
        anchors: Sequence[AnchorExample] = (),
    ) -> None:
        self.splitter = splitter
        self.config = config
        self.tokenizer = tokenizer
        self.rng = rng
        unspaced = [Example(tuple(map(strip_attached, e.words)), e.tags, e.intents) for e in train]
        self.anchors = anchors
        self.value_intents = ValueIntents(unspaced)
        labeled_greetings = augmentation.find_labeled_greeting_words(unspaced)
        self.adds_greetings = labeled_greetings.isdisjoint(["hi", "hello", "thanks"])
        # The later half of the encoder's vocabulary holds rare words, many of them names.
        vocabulary = tokenizer.backend.get_vocab()
        tokens = (token.lstrip("▁Ġ") for token in sorted(vocabulary, key=vocabulary.__getitem__))
        letters = {letter for e in train for word in e.words for letter in word.lower()}
        words = [word for word in tokens if word.isalpha() and word[0].lower() in letters]
        self.rare_words = words[len(words) // 2 :] or ["x"]

        # Any word may be a name, but not a date or a unit. So a type's words are replaced only if
        # few of its values have a digit, and at a rate equal to its share of distinct values.
        values = defaultdict(list)
        for example in unspaced:
            for slot_type, start, end in spans(example.tags):
                values[slot_type].append(" ".join(example.words[start:end]).lower())
        bases = get_base_types(values, entities)
        self.role_types = {name for name in values if bases[name] in values.keys() - {name}}
        self.distinct_shares = {
            slot_type: len(set(texts)) / len(texts)
            for slot_type, texts in values.items()
            if fmean(any(map(str.isdigit, value)) for value in texts) < 0.1
        }

    def split_words(self, text: str) -> Words:
        return tuple(word.form for word in self.splitter(text))

    def augment_examples(self, examples: list[Example]) -> list[Example]:
        """Perturb `examples`, and append bare replies and out-of-domain examples."""
        rng = self.rng
        batch = [Example(e.words, e.tags, e.intents) for e in examples]
        if self.config.swap:
            batch = list(map(self.perturb_values, batch))
            batch += [r for e in batch if rng.random() < REPLY_RATE for r in self.sample_reply(e)]
        batch += rng.choices(self.anchors, k=round(self.config.off_topic * len(examples)))
        batch = [self.add_greetings(self.add_typos(e)) for e in batch]
        perturbed = revert_overlong_examples(batch[: len(examples)], examples, self.tokenizer)
        synthetic = batch[len(examples) :]
        return perturbed + [e for e in synthetic if not self.tokenizer.get_length_error(e.words)]

    def perturb_values(self, example: Example) -> Example:
        """Randomize the digits and names in slots, so that the model must rely on context."""
        rng = self.rng
        words = list(map(strip_attached, example.words))
        unspaced = Example(tuple(words), example.tags, example.intents)
        for span in spans(example.tags):
            allowed = self.value_intents.get_allowed(unspaced, span)
            keeps_intents = self.value_intents.get_implied(span.type) <= allowed  # any new value
            if rng.random() >= NEW_VALUE_RATE or not keeps_intents:
                continue
            for i in range(span.start, span.end):
                if words[i].isascii() and words[i].isdigit():
                    prefix = words[i][: len(words[i]) // 2]
                    words[i] = prefix + "".join(rng.choices(digits, k=len(words[i]) - len(prefix)))
                elif words[i].isalpha() and rng.random() < self.distinct_shares.get(span.type, 0):
                    word = rng.choice(self.rare_words)
                    if rng.random() < 0.5:  # a word of several subwords
                        word = word[:3] + rng.choice(self.rare_words)[-2:]
                    words[i] = word.title() if words[i].istitle() else word.lower()
        return replace(example, words=tuple(map(copy_spacing, example.words, words)))

    def sample_reply(self, example: Example) -> list[Example]:
        """Sample a bare value. "tomorrow" is a date, if that type exists, and not a date_to."""
        slots = [span for span in spans(example.tags) if span.type not in self.role_types]
        if not slots:
            return []
        _, start, end = self.rng.choice(slots)
        words = (strip_attached(example.words[start]), *example.words[start + 1 : end])
        has_prefix = self.rng.random() < REPLY_PREFIX_RATE
        prefix = self.split_words(self.rng.choice(REPLY_PREFIXES)) if has_prefix else ()
        tags = ("O",) * len(prefix) + example.tags[start:end]
        return [SlotOnlyExample(prefix + words, tags, frozenset())]

    def add_typos(self, example: Example) -> Example:
        """Each with probability `typos`: a typo, other letter case, other final punctuation."""
        rng = self.rng
        rate = self.config.typos
        words = list(map(strip_attached, example.words))
        tags = list(example.tags)
        candidates = [i for i, word in enumerate(words) if len(word) > 3 and word.isalpha()]
        if candidates and rng.random() < rate:
            i = rng.choice(candidates)
            words[i] = insert_typo(words[i], rng)
        if not self.splitter.is_lowercase and rng.random() < rate:
            words = list(map(rng.choice([str.lower, str.lower, str.upper, str.title]), words))
        words = list(map(copy_spacing, example.words, words))
        if rng.random() < rate:
            while words[1:] and strip_attached(words[-1]) in ".?!" and tags[-1] in OUTSIDE_TAGS:
                del words[-1], tags[-1]
            words += self.split_words(rng.choice(["", "", ".", "?", "!", "!!", "..."]))
        return replace(example, words=tuple(words), tags=(*tags, *"O" * (len(words) - len(tags))))

    def add_greetings(self, example: Example) -> Example:
        """Each with probability `typos`: a greeting before it, and thanks or a signature after."""
        if not self.adds_greetings or example.words[0].lower() in augmentation.GREETING_WORDS:
            return example
        before = self.sample_phrase(augmentation.OPENINGS)
        after = self.sample_phrase(augmentation.CLOSINGS)
        tags = ("O",) * len(before) + example.tags + ("O",) * len(after)
        return replace(example, words=before + example.words + after, tags=tags)

    def sample_phrase(self, phrases: Sequence[str]) -> Words:
        if self.rng.random() >= self.config.typos:
            return ()
        phrase = self.rng.choice(phrases)
        return self.split_words(NAME_TEMPLATES.get(phrase, phrase).format(self.rng.choice(NAMES)))


def load_out_of_domain(splitter: WordSplitter) -> list[Words]:
    lines = (SAMPLE_DIRECTORY / "off-topic.txt").read_text("utf-8").splitlines()
    return [tuple(word.form for word in splitter(line)) for line in lines]


def build_anchors(lines: list[Words], pretrained: Any) -> list[AnchorExample]:
    """Embed each line. Its words are tagged O, or the model would predict slots in any text."""
    pairs = zip(lines, pretrained.embed(lines), strict=True)
    return [AnchorExample(words, ("O",) * len(words), frozenset(), v) for words, v in pairs]


def insert_typo(word: str, rng: random.Random) -> str:
    """Delete, double or transpose one letter, or replace it by an adjacent key."""
    i = rng.randrange(len(word))
    row = next((row for row in KEYBOARD if word[i] in row), word[i])
    column = row.index(word[i])
    suffix = word[i + 1 :]
    neighbor = rng.choice(row[max(column - 1, 0) : column] + row[column + 1 : column + 2] or row)
    transposed = word[i : i + 2][::-1] + word[i + 2 :]
    return word[:i] + rng.choice([suffix, 2 * word[i] + suffix, transposed, neighbor + suffix])
