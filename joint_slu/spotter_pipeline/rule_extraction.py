"""Extraction of the rules' state from the training examples, which override the rules."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import regex

from joint_slu.preprocessing.lexicon import collect_listed_values, is_private, merge_lexicons
from joint_slu.preprocessing.span_alignment import Message, fill_unlabeled_tags, to_message
from joint_slu.readers.pretokenizer import WordSplitter, strip_attached
from joint_slu.readers.schema import Row
from joint_slu.slu import Span, few_shots, spans
from joint_slu.spotter_pipeline import intent_negation, slot_rules
from joint_slu.spotter_pipeline.clauses import split_clauses
from joint_slu.spotter_pipeline.phrases import compile_phrases, normalize_words
from joint_slu.spotter_pipeline.postprocessor import Postprocessor
from joint_slu.spotter_pipeline.roles import collect_entities
from joint_slu.spotter_pipeline.rule_state import Rules
from joint_slu.spotter_pipeline.slot_negation import find_negated_slots
from joint_slu.spotter_pipeline.spelling import build_vocabulary
from joint_slu.tokenization import SubwordTokenizer

CHECK_SHOTS = 20  # examples of each intent on which the rules other than refusals are checked
EXEMPTIBLE_RULES = ("refusal", "retraction")


def extract_rules(
    train: Sequence[Row],
    splitter: WordSplitter,
    tokenizer: SubwordTokenizer,
    phrases: dict[str, list[str]],
) -> Rules:
    """Extract the state that does not depend on the classifier."""
    rules = Rules(build_vocabulary(train, tokenizer), phrases)
    rules.entities = collect_entities(train)
    rules.single_types = find_single_types(train)
    rules.lookups, rules.max_lookup_words = hash_lookup_tables(train, splitter)
    add_patterns(rules, train, splitter)

    patterns = compile_phrases(phrases, splitter)
    negated_types = defaultdict(set)
    for row in train:
        message = to_message(row, splitter)
        for slot, reason, _ in find_negated_slots(message.words, row.tags, patterns):
            negated_types[reason].add(slot.type)
        add_number_edges(rules, message, spans(row.tags))
    rules.labeled_negations = {reason: sorted(types) for reason, types in negated_types.items()}
    return rules


def find_single_types(train: Sequence[Row]) -> list[str]:
    row_counts = [Counter(slot.type for slot in spans(row.tags)) for row in train]
    repeated = {name for counts in row_counts for name in counts if counts[name] > 1}
    return sorted({name for counts in row_counts for name in counts} - repeated)


def hash_lookup_tables(
    train: Sequence[Row], splitter: WordSplitter
) -> tuple[dict[str, list[str]], int]:
    """Return the slot types by each listed value's hash, and the longest value's word count."""
    lookups = defaultdict(set)
    max_words = 0
    for slot_type, values in collect_listed_values(train).items():
        for text in values:
            if not is_private(text):
                words = list(splitter(text))
                lookups[slot_rules.hash_words(words)].add(slot_type)
                max_words = max(max_words, len(words))
    return {key: sorted(lookups[key]) for key in sorted(lookups)}, max_words


def add_patterns(rules: Rules, train: Sequence[Row], splitter: WordSplitter) -> None:
    slot_types = sorted({slot.type for row in train for slot in spans(row.tags)})
    for name, patterns in merge_lexicons(train).patterns.items():
        types = [t for t in slot_types if name in (t, t.split(".")[0])]
        for pattern in patterns if types else []:
            adds_slot = find_unlabeled_match(pattern, train, splitter) is None
            rules.patterns.append({"pattern": pattern, "types": types, "adds": adds_slot})


def find_unlabeled_match(pattern: str, train: Sequence[Row], splitter: WordSplitter) -> str | None:
    """Describe the first example in which the pattern matches a word that is in no slot."""
    for row in (row for row in train if row.source.file_is_tagged):
        message = to_message(row, splitter)
        matches = slot_rules.find_matches(pattern, message.text)
        for start, end in slot_rules.to_word_ranges(message, matches):
            if "O" in row.tags[start:end]:
                text = message.text[message.words[start].start : message.words[end - 1].end]
                return (
                    f"{row.location}: the pattern {pattern[:80]} matches '{text}', which has no"
                    " label. So it only corrects slot boundaries, and adds no slots"
                )
    return None


def add_number_edges(rules: Rules, message: Message, slots: list[Span]) -> None:
    for start, end in slot_rules.find_numbers(message):
        for slot in slots:
            for boundary in (slot.start, slot.end):
                if start < boundary < end:
                    text = "".join(map(strip_attached, message.forms[boundary - 1 : boundary + 1]))
                    separators = rules.number_edges.get(slot.type, "") + regex.sub(r"\d", "", text)
                    rules.number_edges[slot.type] = "".join(sorted(set(separators)))


def add_exceptions(postprocessor: Postprocessor, train: Sequence[Row]) -> list[str]:
    """Keep the rules from changing the examples' intents. Return a note on each exception."""
    negated_rows, other_rows = [], []
    for row in dict.fromkeys(map(fill_unlabeled_tags, train)):
        message = to_message(row, postprocessor.splitter)
        text = normalize_words(message.words, row.tags)
        if any(postprocessor.phrases[name].search(text) for name in ("refusals", "retractions")):
            negated_rows.append(row)
        has_clauses = len(split_clauses(message, row.tags, postprocessor.phrases)) > 1
        if has_clauses or row.tags.count("O") < 2 or postprocessor.phrases["quoting"].search(text):
            other_rows.append(row)
    patterns = [entry["pattern"] for entry in postprocessor.rules.patterns if not entry["adds"]]
    notes = [find_unlabeled_match(p, train, postprocessor.splitter) or "" for p in patterns]
    notes += add_exemptions(postprocessor, negated_rows)
    return notes + disable_failing_rules(postprocessor, few_shots(other_rows, CHECK_SHOTS, seed=0))


def add_exemptions(postprocessor: Postprocessor, rows: list[Row]) -> list[str]:
    """Exempt the text of each example that looks like a refusal, for that example's intents."""
    exemptions = postprocessor.rules.exemptions
    results = postprocessor([to_message(row, postprocessor.splitter) for row in rows])
    notes = []
    for row, result in zip(rows, results, strict=True):
        if row.intents <= result.intents.keys():
            continue
        for clause in result.clauses:
            is_refusal = intent_negation.strip_negation(clause, postprocessor.phrases) is not None
            is_retraction = intent_negation.is_retraction(clause, postprocessor.phrases)
            if clause.dropped in EXEMPTIBLE_RULES and (is_refusal or is_retraction):
                key = intent_negation.get_exemption_key(clause)
                exemptions[key] = sorted(row.intents.union(exemptions.get(key, [])))
                label = "#".join(sorted(row.intents))
                notes.append(f"{row.location}: it looks like a {clause.dropped}, but stays {label}")
    return notes


def disable_failing_rules(postprocessor: Postprocessor, rows: list[Row]) -> list[str]:
    """Disable any other rule for the intents of an example whose prediction it makes wrong."""
    messages = [to_message(row, postprocessor.splitter) for row in rows]
    baselines = postprocessor.model.answer([message.forms for message in messages])
    notes = []
    for row, baseline, result in zip(rows, baselines, postprocessor(messages), strict=True):
        if row.intents != baseline.intents.keys() or row.intents == result.intents.keys():
            continue
        applied_rules = {clause.dropped for clause in result.clauses if clause.dropped}
        for rule in sorted(applied_rules) or ["several requests"]:
            skipped = set(postprocessor.rules.disabled.get(rule, []))
            if rule not in EXEMPTIBLE_RULES and row.intents - skipped:
                postprocessor.rules.disabled[rule] = sorted(skipped | row.intents)
                cause = f"the {rule} rule misclassifies this example"
                intents = ", ".join(sorted(row.intents))
                notes.append(f"{row.location}: {cause}, so it is off for {intents}")
    return notes
