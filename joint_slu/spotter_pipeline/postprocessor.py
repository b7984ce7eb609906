"""Spotter's rules at prediction time, which wrap the classifier of a run or of an export.

    "don't call a taxi,  play some jazz  and  set an alarm"
     refusal             play_music           set_alarm

The classifier is trained on the user's examples as they are. These rules split a message into
clauses, classify each, and decide which clauses are requests.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from joint_slu.decoding import Prediction
from joint_slu.preprocessing.span_alignment import Message
from joint_slu.readers.pretokenizer import WordSplitter, copy_spacing, strip_attached
from joint_slu.slu import Words, spans
from joint_slu.spotter_pipeline import intent_negation, slot_rules, spelling
from joint_slu.spotter_pipeline.clauses import CONFIDENT_SCORE, Clause, split_clauses
from joint_slu.spotter_pipeline.phrases import compile_phrases, normalize_words, remove_phrases
from joint_slu.spotter_pipeline.requested_slot import assign_requested_type
from joint_slu.spotter_pipeline.result import SpotterResult, merge_requests
from joint_slu.spotter_pipeline.roles import get_base_types
from joint_slu.spotter_pipeline.rule_state import Rules
from joint_slu.spotter_pipeline.slot_negation import find_negated_slots

REQUEST_SCORE = 0.6  # each of several requests needs a higher score
MAX_EXTRA_WORDS = 2  # a clause with at most this many content words may be part of another


class Postprocessor:
    def __init__(self, config: Any, model: Any, splitter: WordSplitter, rules: Rules) -> None:
        """`model` is a Spotter, or its ONNX export."""
        self.config = config
        self.model = model
        self.splitter = splitter
        self.rules = rules
        self.phrases = compile_phrases(rules.phrases, splitter)
        self.corrector = spelling.SpellCorrector(rules.vocabulary, model.tokenizer)
        self.bases = get_base_types((tag[2:] for tag in model.labels.tags[1:]), rules.entities)
        self.disabled: set[str] = set()  # the names of the rules that are never applied
        if not config.negation:
            self.disabled |= {"refusal", "retraction", "negated value"}
        if not config.mix:
            self.disabled |= {"several requests", "background"}
        if not config.spelling:
            self.disabled.add("typo")

    def __call__(
        self, messages: Sequence[Message], asked: str | None = None
    ) -> list[SpotterResult]:
        """`asked` is the slot type that the bot has just asked for."""
        messages = list(map(spelling.normalize_apostrophes, messages))
        baselines = self.model.answer([message.forms for message in messages], asked)
        results = []
        for message, baseline in zip(messages, baselines, strict=True):
            result = MessageParser(self, message, baseline, asked).build_result()
            if "typo" not in self.disabled and not baseline.intents and not result.intents:
                result = self.correct_typos(message, result, asked) or result
            results.append(result)
        return results

    def correct_typos(
        self, message: Message, original: SpotterResult, asked: str | None
    ) -> SpotterResult | None:
        """Return the result for the corrected text, or None if it still has no intent."""
        words = list(message.words)
        corrections = {}
        addresses = spelling.find_address_offsets(message.text)
        for i, word in enumerate(message.words):
            if original.tags[i] != "O" or word.start in addresses:
                continue
            typed = strip_attached(word.form)
            correction = self.corrector(typed)
            if correction and not self.phrases["negations"].search(f"{typed} {correction}"):
                corrections[i] = correction
                words[i] = word._replace(form=copy_spacing(word.form, correction))
        if not corrections:
            return None
        corrected = Message(message.text, words)
        [baseline] = self.model.answer([corrected.forms], asked)
        result = MessageParser(self, corrected, baseline, asked).build_result()
        return replace(result, corrections=corrections) if result.intents else None


class MessageParser:
    """Applies the rules to one message. `baseline` is the prediction for its full text."""

    def __init__(
        self, parent: Postprocessor, message: Message, baseline: Prediction, asked: str | None
    ) -> None:
        self.postprocessor = parent
        self.rules = parent.rules
        self.phrases = parent.phrases
        self.message = message
        self.asked = asked
        self.known_values = []
        if "listed value" not in parent.disabled:
            self.known_values += slot_rules.match_lookups(message, self.rules)
        if "pattern" not in parent.disabled:
            self.known_values += slot_rules.match_patterns(message, self.rules)
        tags = self.correct_boundaries(baseline.tags, self.known_values)
        self.baseline = replace(baseline, tags=tags)

    def is_enabled(self, rule: str, intents: Iterable[str] | None = None) -> bool:
        """Examples may have disabled `rule` for some `intents`, which default to the baseline's."""
        skipped = set(self.rules.disabled.get(rule, []))
        intents = self.baseline.intents if intents is None else intents
        return rule not in self.postprocessor.disabled and skipped.isdisjoint(intents)

    def classify(self, utterances: Sequence[Words]) -> list[Prediction]:
        return self.postprocessor.model.answer(utterances, self.asked)

    def correct_boundaries(self, tags: list[str], values: list[slot_rules.KnownValue]) -> list[str]:
        slots = slot_rules.apply_known_values(spans(tags), values, self.asked)
        if "whole number" not in self.postprocessor.disabled:
            slots = slot_rules.merge_number_slots(slots, self.message, self.rules, self.classify)
        if "name in parts" not in self.postprocessor.disabled:
            slots = slot_rules.merge_adjacent_slots(slots, self.message, self.rules)
        tags = slot_rules.convert_spans_to_tags(slots, len(tags))
        if self.asked and self.is_only_values(tags, is_reply=True):
            slots = assign_requested_type(self.message, slots, self.asked, self.postprocessor.bases)
        return slot_rules.convert_spans_to_tags(slots, len(tags))

    def build_result(self) -> SpotterResult:
        clauses = self.build_clauses()
        if self.is_bare_value():
            clause = self.build_clause(0, len(self.message.words), self.baseline)
            clause.dropped = "bare value"
            return self.merge_clauses([clause], [], [clause])

        self.drop_negated(clauses)
        self.drop_background(clauses)
        kept = [clause for clause in clauses if not clause.dropped]
        if len(kept) < 2:
            return self.merge_clauses(clauses, kept, kept)
        joined = Clause(kept[0].start, kept[-1].stop, self.baseline, range(len(self.message.words)))
        if len(kept) < len(clauses):  # classify the kept clauses again, each with its next word
            indices = [i for c in kept for i in range(c.start, c.stop + 1) if i < joined.stop]
            joined.word_indices = list(dict.fromkeys(indices))
            words = tuple(self.message.forms[i] for i in joined.word_indices)
            [joined.prediction] = self.classify([words])
        if self.is_enabled("several requests") and (requests := self.select_requests(kept, joined)):
            return self.merge_clauses(clauses, requests, [joined, *requests])
        return self.merge_clauses(clauses, [joined], [joined])

    def build_clause(self, start: int, stop: int, prediction: Prediction) -> Clause:
        text = normalize_words(self.message.words[start:stop], self.baseline.tags[start:stop])
        content = remove_phrases(self.phrases["fillers"], text)
        indices = range(len(prediction.tags)) if prediction is self.baseline else range(start, stop)
        return Clause(start, stop, prediction, indices, text, content)

    def build_clauses(self) -> list[Clause]:
        ranges = split_clauses(self.message, self.baseline.tags, self.phrases)
        predictions = [self.baseline]
        if len(ranges) > 1:
            predictions = self.classify([self.message.forms[i:j] for i, j in ranges])
        pairs = zip(ranges, predictions, strict=True)
        clauses = [self.build_clause(*bounds, prediction) for bounds, prediction in pairs]
        if self.is_enabled("message"):
            return [part for clause in clauses for part in self.split_off_quotation(clause)]
        return clauses

    def split_off_quotation(self, clause: Clause) -> list[Clause]:
        """In "tell Sam to call a taxi", split off the quoted part if it adds an intent."""
        if not self.phrases["quoting"].search(clause.text):
            return [clause]
        for i in range(clause.start + 1, clause.stop):
            head = self.build_clause(clause.start, i, clause.prediction)
            if self.phrases["quoting"].search(head.text) and self.baseline.tags[i][0] != "I":
                [prediction] = self.classify([self.message.forms[clause.start : i]])
                head = self.build_clause(clause.start, i, prediction)
                if head.score > CONFIDENT_SCORE and clause.intents - head.intents:
                    return [head, Clause(i, clause.stop, clause.prediction, (), dropped="message")]
                break
        return [clause]

    def is_bare_value(self) -> bool:
        """A reply such as "tomorrow" has its slot, and no intent."""
        slots = spans(self.baseline.tags)
        is_reply = bool(slots) and all(slot.type == self.asked for slot in slots)
        if not self.is_enabled("bare value") or not (is_reply or len(slots) == 1):
            return False
        return self.is_only_values(self.baseline.tags, is_reply)

    def is_only_values(self, tags: list[str], is_reply: bool) -> bool:
        """A reply to the bot's question may have a few words around its value."""
        text = normalize_words(self.message.words, tags)
        if is_reply:
            text = remove_phrases(self.phrases["fillers"], text)
            text = remove_phrases(self.phrases["replying"], text)
        return not any(map(str.isalpha, text))

    def drop_negated(self, clauses: list[Clause]) -> None:
        for i, clause in enumerate(clauses):
            if clause.dropped == "message":
                continue
            earlier = [c for c in clauses[:i] if not c.dropped]
            is_retraction = intent_negation.is_retraction(clause, self.phrases)
            has_request = any(c.intents for c in earlier)
            if is_retraction and has_request and self.is_applicable("retraction", clause):
                for retracted in [*earlier, clause]:
                    retracted.dropped = "retraction"
            negated_text = intent_negation.strip_negation(clause, self.phrases)
            if negated_text is None or not self.is_applicable("refusal", clause):
                continue
            margin = self.postprocessor.config.negation
            if not negated_text and clauses[i + 1 :]:
                intent_negation.drop_negated_clauses(self.message, clauses[i:], True, self.phrases)
            elif negated_text and intent_negation.is_negation_ignored(
                self.message, clause, self.phrases, self.classify, margin
            ):
                intent_negation.drop_negated_clauses(self.message, clauses[i:], False, self.phrases)
        if any(clause.dropped == "refusal" for clause in clauses):
            for clause in clauses:  # the "nope" of "Nope. Don't book it" is not a request either
                if not clause.content and not clause.dropped:
                    clause.dropped = "refusal"

    def is_applicable(self, rule: str, clause: Clause) -> bool:
        """Whether `rule` is enabled for `clause`, and no example has its text and its intent."""
        uses_clause = rule == "refusal" and clause.intents
        intents = clause.intents if uses_clause else set(self.baseline.intents)
        exempt = self.rules.exemptions.get(intent_negation.get_exemption_key(clause), [])
        return self.is_enabled(rule, intents) and intents.isdisjoint(exempt)

    def drop_background(self, clauses: list[Clause]) -> None:
        if self.is_enabled("background"):
            for previous, clause in pairwise([c for c in clauses if not c.dropped]):
                if self.has_back_reference(previous, clause):
                    previous.dropped = "background"

    def has_connective(self, previous: Clause, clause: Clause) -> bool:
        between = slice(previous.stop, clause.start)
        text = normalize_words(self.message.words[between], self.baseline.tags[between])
        return bool(self.phrases["joining"].search(text))

    def has_back_reference(self, previous: Clause, clause: Clause) -> bool:
        """As in "the door is unlocked, lock it": a pronoun, another intent, and no connective."""
        if self.has_connective(previous, clause) or clause.score <= CONFIDENT_SCORE:
            return False
        has_pronoun = self.phrases["pronouns"].search(clause.content, pos=1)
        return bool(has_pronoun and previous.intents - clause.intents)

    def select_requests(self, clauses: list[Clause], joined: Clause) -> list[Clause]:
        """Return the requests among `clauses`, or [] if `joined` should stay a single request."""
        min_score = max(REQUEST_SCORE, joined.score - self.postprocessor.config.leeway)
        requests = [c for c in clauses if c.score > min_score and c.can_be_request]
        uncertain = [c for c in clauses if c not in requests and c.content_length > MAX_EXTRA_WORDS]
        if uncertain or len(requests) < 2 or not joined.intents:
            return []
        if not self.has_connective(requests[-2], requests[-1]):
            return []  # "I'm going to York, can you find me a hotel?" is one request
        intents = {name for clause in requests for name in clause.intents}
        if len(joined.intents) > 1 and joined.intents - intents:
            return []  # splitting would lose one of its intents
        # "send $50 to John and send $20 to Lisa" has one intent, but fills a slot twice.
        types = [t for c in requests for t in {slot.type for slot in spans(c.prediction.tags)}]
        has_repeated_type = len(set(types)) < len(types)
        return requests if len(intents) > 1 or has_repeated_type else []

    def merge_clauses(
        self, clauses: list[Clause], requests: list[Clause], tagged: list[Clause]
    ) -> SpotterResult:
        """Each word gets its tag from the last clause in `tagged` that covers it."""
        words = self.message.words
        tags = ["O"] * len(words)
        tag_scores = [1.0] * len(words)
        for clause in clauses:  # these are not requests, but may hold a request's slot values
            if clause.dropped in ("background", "message"):
                span = slice(clause.start, clause.stop)
                tags[span] = self.baseline.tags[span]
                tag_scores[span] = self.baseline.tag_scores[span]
        for clause in tagged:
            pairs = zip(clause.prediction.tags, clause.prediction.tag_scores, strict=True)
            for i, (tag, score) in zip(clause.word_indices, pairs, strict=True):
                tags[i] = tag
                tag_scores[i] = score
        covered = {i for clause in tagged for i in clause.word_indices}
        tags = self.correct_boundaries(tags, [v for v in self.known_values if v.start in covered])

        result = merge_requests(self.baseline, tags, tag_scores, requests)
        result = replace(result, words=self.message.forms, clauses=clauses)
        if self.is_enabled("negated value"):
            for slot, reason, _ in find_negated_slots(words, tags, self.phrases):
                result.negated.add(slot.start)
                if slot.type not in self.rules.labeled_negations.get(reason, []):
                    result.withdrawn.add(slot.start)
        return result
