"""Clitics, which a data set splits off at an apostrophe or a hyphen: `l' eau`, `do n't`."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

import regex

MARK = regex.compile("['’-]")
LETTERS_AND_MARKS = regex.compile(r"[\p{L}\p{M}'’-]+")
LETTERS = r"[\p{L}\p{M}]"
# A clitic is a mark with the letters before it or after it, or a mark by itself.
CLITIC_PATTERNS = [
    regex.compile(rf"(?<!{LETTERS}){LETTERS}++['’-]"),
    regex.compile(rf"(?i)n['’]t(?!{LETTERS})"),
    regex.compile(rf"['’-]{LETTERS}+"),
    regex.compile(rf"(?<={LETTERS})-(?={LETTERS})"),
    regex.compile("['’]"),
]
MIN_SPLIT_COUNT = 2  # a single occurrence may be a mistake in the data


def fold_apostrophes(text: str) -> str:
    """Replace the typographic apostrophe with the ASCII one. Character offsets do not change."""
    return text.replace("’", "'")


def hash_word(word: str) -> str:
    """A run stores hashes, since such a word may be a name."""
    return hashlib.sha256(fold_apostrophes(word.lower()).encode()).hexdigest()[:12]


def extract_clitics(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the hashes of the clitics that the data usually splits off, and of the exceptions.

    `words` are in the data's order, with folded apostrophes. A clitic counts if it occurs at least
    as often as there are distinct words that keep its mark: Snips has one `-blue`, and over a
    hundred words such as `top-rated`.
    """
    lowercased = [word.lower() for word in words if word != "'"]
    counts = Counter(lowercased)
    marked = {word for word in counts if MARK.search(word) and LETTERS_AND_MARKS.fullmatch(word)}
    candidates = {word for word in marked if is_clitic(word)} | {"-", "'"}
    joined = marked - candidates
    # A lone apostrophe may be a quotation mark, so count `i m` where the data also has `i'm`.
    counts["'"] = sum(f"{left}'{right}" in joined for left, right in pairwise(lowercased))
    joined_counts = {mark: sum(mark in word for word in joined) for mark in "'-"}
    split_off = set()
    for clitic in candidates:
        joined_count = joined_counts["'" if "'" in clitic else "-"]
        if counts[clitic] >= max(MIN_SPLIT_COUNT, joined_count):
            split_off.add(clitic)
    clitics = set(map(hash_word, split_off))
    exceptions = {word for word in joined if any(find_clitics(word, clitics, set()))}
    exceptions |= marked - joined - split_off - {"-"}
    return sorted(clitics), sorted(map(hash_word, exceptions))


def is_clitic(word: str) -> bool:
    return any(pattern.fullmatch(word) for pattern in CLITIC_PATTERNS)


def find_clitics(text: str, clitics: set[str], exceptions: set[str]) -> Iterator[tuple[int, int]]:
    """Yield the (start, end) of each clitic, in order. `clitics` and `exceptions` hold hashes."""
    for run in LETTERS_AND_MARKS.finditer(text):
        if not MARK.search(run[0]) or hash_word(run[0].strip("'’-")) in exceptions:
            continue
        if hash_word(run[0]) in exceptions and is_clitic(run[0]):  # a rare clitic, by itself
            neighbors = text[run.start() - 1 : run.start()] + text[run.end() : run.end() + 1]
            if not any(map(str.isdigit, neighbors)):
                yield run.span()
                continue
        matches = [match for p in CLITIC_PATTERNS for match in p.finditer(text, *run.span())]
        cursor = 0
        for match in sorted(matches, key=lambda match: match.start()):
            if match.start() >= cursor and hash_word(match[0]) in clitics:
                yield match.span()
                cursor = match.end()
