"""Data augmentation: the settings `resample`, `swap`, `joins` and `mix`, in that order.

A language model wrote the lists of phrases.
"""

import re
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate, chain
from random import Random
from statistics import fmean

from joint_slu.config import CLAUSE_COUNTS, Config
from joint_slu.slu import OUTSIDE_TAGS, UNLABELED, Example, Span, Words, spans
from joint_slu.tokenization import SubwordTokenizer

Examples = Sequence[Example]
Intents = frozenset[str]
NO_INTENT = frozenset({""})  # "none" counts as an intent that a value can imply
# MixATIS's, by first word. It also uses a lone "and", but that is often inside one request.
BENCHMARK_CONNECTIVES: dict = {"and": [("and", "then"), ("and", "also")], ",": [(",",)]}
# Repeats are drawn more often. With "", the two requests are simply concatenated.
CONNECTIVES = (*["and"] * 3, "and then", "and also", ",", ",", ", and", "then", "also", ".", "")
OPENINGS = (
    "hi", "hi,", "hello", "hello!", "hey,", "hey there", "hi there,", "good morning,", "ok", "ok,",
    "good evening.", "please", "so", "um,", "sorry,", "dear team,", "thanks.", "quick question:",
    "hello, this is.", "hi, here.", "hope you are well.",
)  # fmt: skip
CLOSINGS = (
    "please", ", please", ", please", "pls", "thanks", ", thanks", ". thanks!", "thank you", "thx",
    ". thank you so much", "and thanks", ". cheers", ", bye", ". thanks in advance",
    ". regards,", "-", ". thanks,", ". best wishes,", ". kind regards",
    ". sent from my phone", ", if you can", ". have a nice day",
)  # fmt: skip
GREETING_WORDS = frozenset(
    "hi hello hey hiya howdy greetings good morning afternoon evening night there bye goodbye see"
    " you later thanks thank thx cheers great cool much yes yeah yep yup sure ok okay correct right"
    " true indeed absolutely no nope nah not never false wrong".split()
)
COMMON_ENGLISH_WORDS = frozenset(
    "the you your my is are it this that what how when where which can could would do does have"
    " of for with and not please want need yes".split()
)
# These teach that other words between two requests are not part of a slot.
RARE_CONNECTIVES = (
    "plus", "after that", "oh and", "and please", "next", ", then", "besides that", "afterwards",
    "one more thing", "when that is done", "before i forget", "on top of that", "by the way",
    "and if you can", "another thing", "along with that", "once you have", "finally", "", "",
)  # fmt: skip


def revert_overlong_examples(
    augmented: Examples, originals: Examples, tokenizer: SubwordTokenizer
) -> list[Example]:
    pairs = zip(augmented, originals, strict=True)
    return [old if tokenizer.get_length_error(new.words) else new for new, old in pairs]


def compute_rarities(examples: Examples) -> list[float]:
    """Each example's mean of 1 / count over its trigrams, with one centered on each word."""
    padded = [("", *e.words, "") for e in examples]
    rows = [list(zip(words, words[1:], words[2:], strict=False)) for words in padded]
    counts = Counter(trigram for row in rows for trigram in row)
    return [fmean([1 / counts[trigram] for trigram in row]) for row in rows]


def resample_by_rarity(examples: Examples, rarities: Sequence[float], rng: Random) -> list[Example]:
    """`resample`: draw len(examples), each in proportion to how rare its wording is.

    MixATIS repeats a few sentences hundreds of times and has most only once, so a short schedule
    would spend nearly all its steps on what it has already learned.
    """
    totals = list(accumulate(rarities))
    # Systematic resampling: each example's count differs from its expected count by less than 1.
    offset = rng.random()
    points = [(i + offset) * (totals[-1] / len(examples)) for i in range(len(examples))]
    return [examples[bisect(totals, point, hi=len(totals) - 1)] for point in points]


def collect_slot_values(examples: Examples) -> dict[str, Counter[Words]]:
    """The pool of values that each slot type may take, with their counts.

    `fromloc.city_name` also takes `toloc.city_name`'s: types pool their values if their names have
    the same suffix and they already have a value in common.
    """
    seen: dict[str, Counter[Words]] = defaultdict(Counter)
    for example in examples:
        for slot_type, start, end in spans(example.tags):
            seen[slot_type][example.words[start:end]] += 1
    pools: dict[str, Counter[Words]] = defaultdict(Counter)
    for slot_type, own_values in seen.items():
        has_i_tag = any(len(value) > 1 for value in own_values)
        for other_type, values in seen.items():
            has_same_suffix = other_type.split(".")[-1] == slot_type.split(".")[-1]
            if has_same_suffix and own_values.keys() & values.keys():
                usable = {v: n for v, n in values.items() if has_i_tag or len(v) == 1}
                pools[slot_type].update(usable)
    return pools


class ValueIntents:
    """The intents that a slot's value implies, as in "turn it [off](state)".

    A slot type signals intents if most of its mentions are of a value that recurs, always with
    the same intent. The values of any other type imply nothing.
    """

    def __init__(self, examples: Examples) -> None:
        mentions: dict[str, dict[str, list[Intents]]] = defaultdict(lambda: defaultdict(list))
        for example in dict.fromkeys(examples):
            for slot_type, start, end in spans(example.tags):
                value = " ".join(example.words[start:end]).lower()
                mentions[slot_type][value].append(example.intents or NO_INTENT)
        self.implied: dict[tuple[str, str], Intents] = {}  # by slot type and value
        self.implied_in_other_type: dict[str, Intents] = {}  # by value
        self.implied_by_unseen: dict[str, Intents] = {}  # by slot type: all that its values imply
        for slot_type, by_value in mentions.items():
            implied = {value: frozenset.intersection(*sets) for value, sets in by_value.items()}
            counts = {value: len(sets) for value, sets in by_value.items()}
            signal_count = sum(n for value, n in counts.items() if n > 1 and implied[value])
            if 2 * signal_count > sum(counts.values()):
                self.implied_in_other_type |= implied
            else:
                implied = dict.fromkeys(implied, frozenset())
            self.implied |= {(slot_type, value): intents for value, intents in implied.items()}
            self.implied_by_unseen[slot_type] = frozenset().union(*implied.values())

    def get_implied(self, slot_type: str, words: Sequence[str] = ()) -> Intents:
        """The intents that the value `words` implies. The default stands for an unseen value."""
        value = " ".join(words).lower()
        if (slot_type, value) in self.implied:
            return self.implied[slot_type, value]
        unseen = self.implied_by_unseen.get(slot_type, frozenset())
        return self.implied_in_other_type.get(value, unseen)

    def get_allowed(self, example: Example, span: Span) -> Intents:
        """The intents that a replacement may imply: the old value's, or else the example's."""
        intents = example.intents or NO_INTENT
        implied = self.get_implied(span.type, example.words[span.start : span.end])
        return (implied & intents) or intents


def substitute_slot_values(
    examples: Examples, config: Config, rng: Random, value_intents: ValueIntents, values: Examples
) -> list[Example]:
    """`swap`: give each slot, with that probability, another value from its type's pool.

    The model then has to read a slot's type from its context rather than recall the value.
    A value is drawn by the square root of its count, so that rare ones are drawn too.
    `values` are more examples to take values from.
    """
    pools = collect_slot_values([*examples, *values])
    rates = {t: get_substitution_rate(pool, config) for t, pool in pools.items()}
    implied = {t: {v: value_intents.get_implied(t, v) for v in pool} for t, pool in pools.items()}
    any_implied = {t: frozenset().union(*implied[t].values()) for t in pools}

    @cache
    def get_candidates(slot_type: str, allowed: Intents) -> tuple[list[Words], list[float]]:
        pool = pools[slot_type]
        candidates = [value for value in pool if implied[slot_type][value] <= allowed]
        return candidates, list(accumulate(pool[value] ** 0.5 for value in candidates))

    augmented = []
    for example in examples:
        words = list(example.words)
        tags = list(example.tags)
        for span in reversed(spans(example.tags)):  # so that earlier indices stay valid
            if rng.random() < rates[span.type]:
                allowed = value_intents.get_allowed(example, span) & any_implied[span.type]
                candidates, weights = get_candidates(span.type, allowed)
                [value] = rng.choices(candidates, cum_weights=weights)
                words[span.start : span.end] = value
                tags[span.start + 1 : span.end] = [f"I-{span.type}"] * (len(value) - 1)
        augmented.append(Example(tuple(words), tuple(tags), example.intents))
    return augmented


def get_substitution_rate(pool: Counter[Words], config: Config) -> float:
    """A closed-class value is often a cue: in "play the album X", "album" says what X is."""
    if not config.swap_open:
        return config.swap
    return config.swap * config.sentence_repeats * len(pool) / pool.total()


def augment_connectives(examples: Examples, rate: float, rng: Random) -> list[Example]:
    """`joins`: replace connectives, and insert commas and greetings, each with probability `rate`.

    In MixATIS, an utterance has a comma if and only if it has three intents. This stops a model
    from counting intents that way.
    """
    english = is_english(examples)
    openings, closings = [], []
    if english:
        labeled = find_labeled_greeting_words(examples)
        openings = [words for words in map(tokenize_phrase, OPENINGS) if labeled.isdisjoint(words)]
        closings = [words for words in map(tokenize_phrase, CLOSINGS) if labeled.isdisjoint(words)]
    augmented = []
    for e in examples:
        if english and len(e.intents) > 1:
            e = replace_connectives(e, rate, rng)
        if rng.random() < rate:  # a comma, anywhere but inside a slot
            indices = [i for i, tag in enumerate(e.tags) if i > 0 and not tag.startswith("I-")]
            index = rng.choice(indices or [len(e.words)])
            e = replace_word_range(e, index, index, (",",))
        if openings and rng.random() < rate:
            e = replace_word_range(e, 0, 0, rng.choice(openings))
        if closings and rng.random() < rate:
            e = replace_word_range(e, len(e.words), len(e.words), rng.choice(closings))
        augmented.append(e)
    return augmented


def tokenize_phrase(phrase: str) -> Words:
    return tuple(re.findall(r"\w+|\S", phrase))


def replace_word_range(e: Example, start: int, stop: int, words: Words) -> Example:
    """Replace e.words[start:stop] by `words`, which are in no slot."""
    tags = e.tags[:start] + ("O",) * len(words) + e.tags[stop:]
    return Example(e.words[:start] + words + e.words[stop:], tags, e.intents)


def replace_connectives(e: Example, rate: float, rng: Random) -> Example:
    for start in range(len(e.words) - 2, 0, -1):  # from the end, so that earlier indices stay valid
        for connective in BENCHMARK_CONNECTIVES.get(e.words[start], ()):
            stop = start + len(connective)
            is_match = e.words[start:stop] == connective and set(e.tags[start:stop]) <= OUTSIDE_TAGS
            if is_match and rng.random() < rate:
                e = replace_word_range(e, start, stop, tokenize_phrase(rng.choice(CONNECTIVES)))
                break
    return e


def is_english(train: Examples) -> bool:
    """In English, these few words are a quarter of all. Keywords alone have far fewer."""
    counts = Counter(chain.from_iterable(e.words for e in train))
    common_count = sum(n for word, n in counts.items() if word.lower() in COMMON_ENGLISH_WORDS)
    return common_count >= 0.05 * sum(n for word, n in counts.items() if word.isalpha())


def find_labeled_greeting_words(train: Examples) -> set[str]:
    """The greeting words that carry a label beside a request, and so must not be inserted.

    In NLU++, "hi, I lost my card" also has `greet`, and in ATIS "morning" is a slot. Such a word
    has the label in nearly all of its examples, and most other examples lack it.
    """
    labels = {e: e.intents | {tag[2:] for tag in set(e.tags) - OUTSIDE_TAGS} for e in train}
    label_counts = Counter(name for names in labels.values() for name in names)
    label_sets_by_word = defaultdict(list)
    for e, names in labels.items():
        if len(names) > 1:
            for word in GREETING_WORDS.intersection(map(str.lower, e.words)):
                label_sets_by_word[word].append(names)
    labeled = set()
    for word, label_sets in label_sets_by_word.items():
        for name, count in Counter(name for names in label_sets for name in names).items():
            if count >= max(2, 0.8 * len(label_sets)) and label_counts[name] < len(labels) / 2:
                labeled.add(word)
    return labeled


@dataclass(frozen=True)
class MultiIntentExample(Example):
    """Several requests in one utterance. Each word's target is only its own request's intent."""

    word_intents: tuple[Intents, ...]

    def get_word_intents(self) -> list[Intents]:
        return list(self.word_intents)


def concatenate_examples(clauses: Examples, connectives: Sequence[Words]) -> Example:
    words: Words = ()
    tags: tuple[str, ...] = ()
    word_intents: list[Intents] = []
    for connective, clause in zip([(), *connectives], clauses, strict=True):
        words += connective + clause.words
        tags += ("O",) * len(connective) + clause.tags
        word_intents += [frozenset()] * len(connective) + clause.get_word_intents()
    return MultiIntentExample(words, tags, frozenset().union(*word_intents), tuple(word_intents))


def synthesize_multi_intent(examples: Examples, rng: Random) -> list[Example]:
    """`mix`: concatenate each example with up to two others, in any order, as MixATIS was made.

    A partner's intent is drawn first, uniformly, so that rare intents are drawn as often as common
    ones. It may repeat one already there: "play jazz and play rock" has one intent, not two.
    An example that already has several intents gets no partner: its clauses are not known.
    """
    by_intent = defaultdict(list)
    for example in examples:
        if len(example.intents) == 1:
            by_intent[example.intents].append(example)
    groups = list(by_intent.values())
    phrases = CONNECTIVES * 4 + RARE_CONNECTIVES

    synthetic = []
    for example in examples:
        [clause_count] = rng.choices(list(CLAUSE_COUNTS), list(CLAUSE_COUNTS.values()))
        partner_count = clause_count - 1 if len(example.intents) == 1 else 0
        clauses = [example, *(rng.choice(rng.choice(groups)) for _ in range(partner_count))]
        rng.shuffle(clauses)
        connectives = [tuple(rng.choice(phrases).split()) for _ in range(partner_count)]
        synthetic.append(concatenate_examples(clauses, connectives))
    return synthetic


def build_multi_intent_dev_split(dev: Examples, tokenizer: SubwordTokenizer) -> list[Example]:
    """The same in every run. If one request has no slot labels, only the intents are scored."""
    mixed = revert_overlong_examples(synthesize_multi_intent(dev, Random(0)), dev, tokenizer)
    return [
        replace(e, tags=(UNLABELED,) * len(e.tags)) if UNLABELED in e.tags else e for e in mixed
    ]
