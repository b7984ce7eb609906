"""The rules' phrase patterns, and the text normalization that precedes matching."""

from collections.abc import Sequence
from pathlib import Path

import regex
import yaml

from joint_slu.readers.pretokenizer import UNSPACED, Word, WordSplitter, strip_attached, to_nfc

ENGLISH = yaml.load(Path(__file__).with_name("english.yml").read_text("utf-8"), yaml.BaseLoader)
APOSTROPHES = "'’‘´`ʼ′"
NO_APOSTROPHES = str.maketrans("", "", APOSTROPHES)
INSIDE_UNSPACED = regex.compile(rf"({UNSPACED})(?={UNSPACED})")
Phrases = dict[str, regex.Pattern[str]]  # by the name of their list


def normalize_words(words: Sequence[Word], tags: Sequence[str] | None = None) -> str:
    """Normalize for phrase matching: "Don't go, Sam" becomes "dont go , sam".

    With `tags`, each slot becomes one _ or 0, so that no phrase matches inside a slot.
    """
    text = ""
    for i, word in enumerate(words):
        form = strip_attached(word.form).lower()
        if tags and tags[i] != "O" and form[0].isalnum():
            if tags[i][0] == "B" or not text.endswith(("_", "0")):
                text += " 0" if form[0].isdigit() else " _"
        elif tags and tags[i][0] == "I":  # punctuation inside a slot
            continue
        elif is_after_apostrophe(words, i):
            text += form
        elif form not in APOSTROPHES:
            text += " " + form
    return text.translate(NO_APOSTROPHES).strip()


def is_after_apostrophe(words: Sequence[Word], i: int) -> bool:
    """True for the t of "don't"."""
    if i < 2 or strip_attached(words[i - 1].form) not in APOSTROPHES:
        return False
    return words[i - 2].end == words[i - 1].start and words[i - 1].end == words[i].start


def compile_phrases(overrides: dict[str, list[str]], splitter: WordSplitter) -> Phrases:
    """Compile one pattern per list. The lists in `overrides` replace the English ones."""
    phrases = {name: compile_alternatives(entries) for name, entries in ENGLISH.items()}
    for name, entries in overrides.items():
        literals = [regex.escape(normalize_words(list(splitter(entry)))) for entry in entries]
        phrases[name] = compile_alternatives([*map(to_expression, entries), *literals])
    return phrases


def to_expression(entry: str) -> str:
    """Adapt a regular expression to normalized text, in which each Chinese character is a word."""
    return INSIDE_UNSPACED.sub(r"\1 ", to_nfc(entry).translate(NO_APOSTROPHES))


def compile_alternatives(expressions: Sequence[str]) -> regex.Pattern[str]:
    choices = "|".join(filter(None, expressions)) or "(?!)"
    return regex.compile(rf"(?<!\S)(?:{choices})(?!\S)", regex.IGNORECASE)


def remove_phrases(pattern: regex.Pattern[str], text: str) -> str:
    return " ".join(pattern.sub("", text).split())
