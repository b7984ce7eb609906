"""Split raw text into words with character offsets. A mark is punctuation or a symbol."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import regex

from joint_slu.readers import clitics
from joint_slu.readers.clitics import find_clitics, fold_apostrophes

MAX_CHARACTERS = 10_000  # in an utterance or a label
MARK = r"(?!\s)[\p{P}\p{S}\p{Cc}\p{Cf}]"  # whatever is neither a space nor part of a plain word
DROPPED_MARK = regex.compile(r"[\p{P}\p{Cc}\p{Cf}]")  # dropped unless the data has it
NO_LETTER = regex.compile(r"[^\p{L}\p{M}\p{N}]+")
# A letter of a script that is written without spaces.
UNSPACED = r"(?=\p{L})[\p{scx=Han}\p{scx=Hira}\p{scx=Kana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
# Data that gives each such letter as a word may do so with these too.
CHARACTER_CLASSES = {"digits": r"\p{N}", "letters": rf"(?!{UNSPACED})\p{{L}}"}
# Where a mark belongs to its word: `7:00`, `1,000`, `a.m`.
INFIX_PATTERNS = {
    ":": r"(?<=\d):(?=\d)",
    ",": r"(?<=\d),(?=\d{3})",
    ".": r"(?<=\b\p{L})\.(?=\p{L}\b)",
}

# As in WordPiece, this starts a word that has no space before it: "5kg" is ("5", "##kg").
ATTACHED = "##"


def strip_attached(word: str) -> str:
    return word.removeprefix(ATTACHED)


def copy_spacing(old: str, new: str) -> str:
    """Return the unprefixed word `new`, with the ATTACHED prefix if `old` has it."""
    return ATTACHED + new if old.startswith(ATTACHED) else new


class Word(NamedTuple):
    form: str  # what the model reads
    start: int  # text[start:end] is what the user wrote
    end: int


def to_nfc(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def get_size_error(text: str) -> str | None:
    if len(text) > MAX_CHARACTERS:
        return f"{len(text):,} characters, and the limit is {MAX_CHARACTERS:,}"
    return None


def build_word_pattern(joiner: str, standalone: str = "(?!)") -> str:
    """Match one `standalone` character, or runs of letters and digits separated by `joiner`.

    \\X keeps vowel signs attached.
    """
    run = rf"(?:(?!\s|{MARK}|{standalone})\X)+"
    return rf"(?={standalone})\X|{run}(?:(?:{joiner}){run})*"


def compile_fine_pattern(standalone: str) -> regex.Pattern[str]:
    """Match one `standalone` letter, a run of digits, a run of other letters, or one mark."""
    letters = rf"(?:(?!\s|\p{{N}}|{MARK}|{standalone})\X)+"
    return regex.compile(rf"(?={standalone})\X|(?:(?=\p{{N}})\X)+|{letters}|(?!\s)\X")


PLAIN = regex.compile(rf"{build_word_pattern(MARK, UNSPACED)}|(?!\s)\X")
FINE = compile_fine_pattern(UNSPACED)
FINEST = compile_fine_pattern(rf"{UNSPACED}|\p{{Hangul}}")  # a Korean noun ends inside its word
# Equivalent on ASCII text, and ten times as fast.
PLAIN_ASCII = re.compile(r"[^\W_]+(?:(?:[^\w\s]|_)[^\W_]+)*|\S", re.ASCII)
FINE_ASCII = re.compile(r"[A-Za-z]+|\d+|\S", re.ASCII)


def split_plain(text: str, offsets: Iterable[int] = ()) -> list[Word]:
    """Split at whitespace, around leading and trailing punctuation, and at each of `offsets`."""
    boundaries = sorted({0, len(text), *offsets})
    return [
        Word(to_nfc(match[0]), *match.span())
        for start, end in zip(boundaries, boundaries[1:], strict=False)
        for match in (PLAIN_ASCII if text.isascii() else PLAIN).finditer(text, start, end)
    ]


def list_plain_words(text: str) -> list[str]:
    return PLAIN_ASCII.findall(text) if text.isascii() else list(map(to_nfc, PLAIN.findall(text)))


def is_abbreviation(word: str) -> bool:
    """Whether a word with marks, such as `st.` or `c++`, is too short to be personal data."""
    letters = NO_LETTER.sub("", word)
    return len(letters) <= 2 and not any(map(str.isnumeric, letters))


def get_dedup_key(text: str) -> str:
    """Return `text` case-folded, without marks and spaces. Duplicates have the same key."""
    return NO_LETTER.sub("", to_nfc(text.casefold())) or text


def find_split_infixes(words: Sequence[str]) -> str:
    """Return the marks of INFIX_PATTERNS that `words` repeatedly split at, as in `1 , 000`."""
    counts = dict.fromkeys(INFIX_PATTERNS, 0)
    for left, mark, right in zip(words, words[1:], words[2:], strict=False):
        if mark in counts and regex.search(INFIX_PATTERNS[mark], left + mark + right):
            counts[mark] += 1
    return "".join(mark for mark, count in counts.items() if count >= clitics.MIN_SPLIT_COUNT)


@dataclass(frozen=True)
class WordSplitter:
    """A run's pretokenizer, which splits text into words.

    For raw-text data it is fine-grained and ignores the labels: a word is a run of letters, a run
    of digits or one mark. For pretokenized data it follows the data's conventions. ATIS has `st.`,
    `i'd` and `700`; Snips has `st`, `i d` and `7:00`.
    """

    is_lowercase: bool  # the data has no capitals
    by_character: bool  # each character of Chinese, Japanese, Thai and the like is a word
    inner_marks: str  # marks that occur inside words
    abbreviations: list[str]  # short words with a mark that is not inner: `st.`, `c++`, `,`
    is_fine: bool = False  # if true, only `is_lowercase` and `keeps_spacing` apply
    keeps_spacing: bool = False  # prefix words with ATTACHED, and split Korean by character
    character_classes: list[str] = field(default_factory=list)  # also split by character
    clitics: list[str] = field(default_factory=list)  # hashes of what is split off: `l'`, `'s`
    clitic_exceptions: list[str] = field(default_factory=list)  # hashes of words that keep a clitic
    split_infixes: str = ""  # marks of INFIX_PATTERNS that the data splits at: `1 , 000`
    folds_apostrophes: bool = True  # whether ’ is read as ', in the data's words and in text

    @classmethod
    def create_for_text(cls, words: Iterable[str], keeps_spacing: bool = False) -> "WordSplitter":
        is_lowercase = all(word == word.lower() for word in words)
        return cls(is_lowercase, True, "", [], is_fine=True, keeps_spacing=keeps_spacing)

    @classmethod
    def infer_from_words(cls, words: Iterable[str]) -> "WordSplitter":
        words = list(map(fold_apostrophes, words))
        vocabulary = sorted(set(words))
        clitic_hashes, exception_hashes = clitics.extract_clitics(words)
        plain = regex.compile(build_word_pattern(MARK))
        regular = [word for word in vocabulary if plain.fullmatch(word)]
        by_character = all(PLAIN.fullmatch(word) for word in regular)
        character_classes = []
        if by_character and regex.search(UNSPACED, "".join(regular)):
            long_words = "".join(word for word in regular if len(word) > 1)
            for name, pattern in CHARACTER_CLASSES.items():
                if not regex.search(pattern, long_words):
                    character_classes.append(name)
        return cls(
            is_lowercase=all(word == word.lower() for word in vocabulary),
            by_character=by_character,
            character_classes=character_classes,
            clitics=clitic_hashes,
            clitic_exceptions=exception_hashes,
            split_infixes=find_split_infixes(words),
            inner_marks="".join(sorted(set(regex.findall(MARK, "".join(regular))))),
            abbreviations=sorted(filter(is_abbreviation, set(vocabulary) - set(regular))),
        )

    @cached_property
    def omitted_infixes(self) -> str:
        """A pattern for marks that the data leaves out of words: `7:00`, `1,000`, `a.m`."""
        retained = self.inner_marks + self.split_infixes
        patterns = [pattern for mark, pattern in INFIX_PATTERNS.items() if mark not in retained]
        return "|".join(patterns) or "(?!)"

    @cached_property
    def pattern(self) -> regex.Pattern[str]:
        inner = self.inner_marks + "’" if "'" in self.inner_marks else self.inner_marks
        decimal = r"(?<=\d)\.(?=\d)"
        joiner = "|".join([*map(regex.escape, inner), decimal, self.omitted_infixes])
        word = build_word_pattern(joiner)
        if self.by_character:
            classes = [CHARACTER_CLASSES[name] for name in self.character_classes]
            word = build_word_pattern(joiner, "|".join([UNSPACED, *classes]))
        return regex.compile(
            rf"\L<abbreviations>(?!\w)|{word}|(?P<mark>(?!\s)\X)",
            regex.IGNORECASE,
            abbreviations=self.abbreviations or ["\0"],  # an empty list would match ""
        )

    def __call__(self, text: str) -> Iterator[Word]:
        return self.split_fine(text) if self.is_fine else self.split_by_convention(text)

    def split_fine(self, text: str) -> Iterator[Word]:
        pattern: Any = FINEST if self.keeps_spacing else FINE
        if text.isascii():
            pattern = FINE_ASCII
        last_end = -1
        for match in pattern.finditer(text):
            form = to_nfc(match[0].lower() if self.is_lowercase else match[0])
            form = "'" if form == "’" else form
            if self.keeps_spacing and match.start() == last_end:
                form = ATTACHED + form
            yield Word(form, *match.span())
            last_end = match.end()

    def split_by_convention(self, text: str) -> Iterator[Word]:
        if self.folds_apostrophes:
            text = fold_apostrophes(text)
        cursor = 0
        for start, end in find_clitics(text, set(self.clitics), set(self.clitic_exceptions)):
            yield from self.split_range(text, cursor, start)
            clitic = to_nfc(text[start:end].lower() if self.is_lowercase else text[start:end])
            is_curly = "’" in self.inner_marks + "".join(self.abbreviations)
            if clitic != "'" or clitic in self.abbreviations:  # Snips drops it: `i m`
                yield Word(clitic if is_curly else fold_apostrophes(clitic), start, end)
            cursor = end
        yield from self.split_range(text, cursor, len(text))

    def split_range(self, text: str, start: int, end: int) -> Iterator[Word]:
        for match in self.pattern.finditer(text, start, end):
            form = to_nfc(match[0].lower() if self.is_lowercase else match[0])
            if form not in self.abbreviations:
                if match["mark"] and DROPPED_MARK.match(form):
                    continue
                form = form if form.isalnum() else regex.sub(self.omitted_infixes, "", form)
                if "’" not in self.inner_marks:  # phone keyboards type ’ for '
                    form = form.replace("’", "'")
            yield Word(form, *match.span())
