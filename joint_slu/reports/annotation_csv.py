"""Convert a log of messages to a CSV file of predictions, to be corrected and trained on."""

import csv
import io
import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from joint_slu.augmentation import COMMON_ENGLISH_WORDS, GREETING_WORDS
from joint_slu.download import write_file_atomically
from joint_slu.errors import InputError
from joint_slu.logging_utils import logger
from joint_slu.readers.pretokenizer import list_plain_words
from joint_slu.readers.schema import NO_INTENT, parse_intents
from joint_slu.readers.spans import render_markup

STOP_WORDS = COMMON_ENGLISH_WORDS | GREETING_WORDS  # ignored when messages are grouped


class AnnotationRow(NamedTuple):
    markup: str
    intents: list[str]
    score: float  # the lowest of its intents' scores or, with no intent, the highest rejected score
    certainty: float  # from 0, at the threshold, to 1


def to_annotation_row(frame: dict[str, Any], threshold: float) -> AnnotationRow:
    # Training treats a marked value as requested, so a retracted value gets no markup.
    requested = [slot for request in frame.get("requests", []) for slot in request["slots"]]
    marked = [slot for slot in frame["slots"] if slot in requested or not slot.get("negated")]
    markup = render_markup(frame["text"], [(s["type"], s["start"], s["end"]) for s in marked])
    if intents := frame["intents"]:
        score = intents[-1]["score"]
        certainty = (score - threshold) / max(1 - threshold, 1e-9)
    else:
        score = max((intent["score"] for intent in frame.get("ranking", [])), default=0.0)
        certainty = 1 - score / max(threshold, 1e-9)
    return AnnotationRow(markup, [intent["name"] for intent in intents], score, certainty)


def validate_new_path(path: Path) -> None:
    if path.suffix.lower() != ".csv" or not path.parent.is_dir():
        raise InputError(f"--sheet {path}: name a .csv file in an existing directory")
    if path.exists():
        raise InputError(f"{path} exists, and may contain corrections; name a new file")


def write_annotation_csv(predictor: Any, batches: Iterable[list[str]], path: Path) -> int:
    """Return the exit status: 1 if any message was invalid."""
    threshold = predictor.model.threshold or 0.0
    counts, rows, status = Counter[str](), {}, 0
    for batch in batches:
        messages = [text for text in map(str.strip, batch) if text]
        for frame in predictor([text for text in dict.fromkeys(messages) if text not in counts]):
            if "error" in frame:
                logger.error(f"skipped '{frame['text'][:40]}': {frame['error']}")
                status = 1
            else:
                rows[frame["text"]] = to_annotation_row(frame, threshold)
        counts.update(messages)
    if not rows:
        raise InputError(f"no message is valid, so {path} was not written")
    validate_new_path(path)  # again: the file may have been created during inference
    write_rows(path, [(rows[text], counts[text]) for text in sort_by_uncertainty(rows)])
    logger.info(f"{len(rows):,} distinct messages are in {path}, the least certain first")
    logger.info("correct a row, and put an x in its `checked` column to train on it")
    return status


def sort_by_uncertainty(rows: dict[str, AnnotationRow]) -> list[str]:
    """Sort the texts by certainty. Out-of-scope texts that share a keyword stay adjacent."""
    keywords = {text: extract_keywords(text) for text in rows}
    total = Counter(word for words in keywords.values() for word in words)
    out_of_scope = Counter(w for text in rows if not rows[text].intents for w in keywords[text])

    def score_keyword(word: str) -> tuple[float, str]:
        """High for a word that is frequent in out-of-scope texts and rare in the others."""
        return (out_of_scope[word] - 1) * (out_of_scope[word] / total[word]) ** 2, word

    groups = defaultdict(list)
    for text in sorted(rows, key=lambda text: rows[text].certainty):
        shared = [w for w in keywords[text] if out_of_scope[w] > 1 and not rows[text].intents]
        groups[("word", max(shared, key=score_keyword)) if shared else ("text", text)].append(text)
    ranked = sorted(groups.values(), key=lambda group: median(rows[t].certainty for t in group))
    return [text for group in ranked for text in group]


def extract_keywords(text: str) -> tuple[str, ...]:
    words = {word for word in list_plain_words(text.casefold()) if word[0].isalpha()} - STOP_WORDS
    return tuple(word for word in words if len(word) > 2 or not word.isascii())


def write_rows(path: Path, rows: Iterable[tuple[AnnotationRow, int]]) -> None:
    writer = csv.writer(content := io.StringIO(), quoting=csv.QUOTE_ALL)
    writer.writerow(["text", "intent", "checked", "score", "count"])
    for row, count in rows:
        label = "#".join(row.intents) or NO_INTENT
        if parse_intents(label) != row.intents or (row.intents and label[0] in "[{("):
            label = json.dumps(row.intents, ensure_ascii=False)  # names that # cannot join
        # A leading apostrophe stops a spreadsheet from parsing a formula, a number or a date.
        writer.writerow([f"'{row.markup}", f"'{label}", "", f"{row.score:.2f}", count])
    write_file_atomically(path, content.getvalue().encode("utf-8-sig"))  # Excel needs the BOM
