"""Clauses that negate a request (refusals) or retract one. An ambiguous request is dropped."""

from itertools import pairwise

import regex

from joint_slu.preprocessing.span_alignment import Message
from joint_slu.spotter_pipeline.clauses import CONFIDENT_SCORE, Clause
from joint_slu.spotter_pipeline.phrases import Phrases, normalize_words, remove_phrases
from joint_slu.spotter_pipeline.rule_state import hash_text
from joint_slu.spotter_pipeline.slot_rules import Classify

LEADING_SYMBOLS = regex.compile(r"^[^\p{L}_]+")  # a dash, a bullet or an emoji
SENTENCE_END = regex.compile(r"[\p{Sentence_Terminal};\n\r]")


def get_exemption_key(clause: Clause) -> str:
    """Hash the clause's words, without fillers, punctuation and slot values."""
    return hash_text(regex.sub(r"\W", "", clause.content))


def is_retraction(clause: Clause, phrases: Phrases) -> bool:
    return bool(phrases["retractions"].fullmatch(LEADING_SYMBOLS.sub("", clause.content)))


def strip_negation(clause: Clause, phrases: Phrases) -> str | None:
    """Return the text after the clause's leading refusal phrase, or None if it has none."""
    for text in (clause.text, clause.content):
        text = LEADING_SYMBOLS.sub("", text)
        if match := phrases["refusals"].match(text):
            return remove_phrases(phrases["fillers"], text[match.end() :])
    return None


def is_negation_ignored(
    message: Message, clause: Clause, phrases: Phrases, classify: Classify, margin: float
) -> bool:
    """Whether the classifier gives the clause the same intent without its "don't"."""
    if not clause.intents:
        return True
    text = LEADING_SYMBOLS.sub("", normalize_words(message.words[clause.start : clause.stop]))
    positive = remove_phrases(phrases["negations"], text)
    if not positive:
        return False
    [prediction] = classify([tuple(positive.split())])
    return any(prediction.intents.get(name, -1) > clause.score - margin for name in clause.intents)


def drop_negated_clauses(
    message: Message, clauses: list[Clause], is_cut_off: bool, phrases: Phrases
) -> None:
    """Drop the first clause and the rest of its sentence, up to a request with another intent.

    A refusal `is_cut_off` from its verb in "do not, under any circumstances, send it".
    """
    clauses[0].dropped = "refusal"
    negated = set() if is_cut_off else clauses[0].intents
    for previous, clause in pairwise(clauses):
        separator = message.get_text_between(previous.stop, clause.start)
        if SENTENCE_END.search(separator) and (negated or not is_cut_off):
            return
        is_request = clause.score > CONFIDENT_SCORE and clause.content_length > 0
        is_new_request = is_request and negated and negated.isdisjoint(clause.intents)
        if is_new_request and not phrases["continuing"].match(clause.content):
            return
        clause.dropped = "refusal"
        if is_request:
            negated |= clause.intents
