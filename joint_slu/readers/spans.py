"""Slots in a text: as character spans, or marked up as in `fly to [Oslo](city)`."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from joint_slu.errors import InputError
from joint_slu.readers.pretokenizer import FINE, MAX_CHARACTERS, list_plain_words, to_nfc
from joint_slu.readers.schema import Row, Slot, Source, create_row, strip_invisible, validate_size

SpanDict = dict[str, Any]
# Rasa's: [text](type), [text](type:value), [text]{"entity": type, ...} and [text][{...}].
MARKUP = re.compile(
    r"\[([^\[\]]+)\](?:\(([^:()]+)(?::(?!//)([^()]+))?\)|(\{[^{}]*\}|\[\s*\{[^\[\]]*\]))"
)
# A Markdown link's target, which is not a slot type, as in [my profile](www.example.com/u/4471).
LINK_TARGET = re.compile(
    r"^\s*(www\.|[./#<])|\w[@?]|\.\w+/"
    r"|\.(com|org|net|edu|gov|io|co\.\w\w|html?|php|pdf|md|png|jpe?g)($|[\s#])",
    re.IGNORECASE,
)
SCHEMES = ("mailto", "tel", "sms")  # as in [write to us](mailto:desk@example.com)
MASSIVE = re.compile(r"\[([^\[\]:]+?) : ([^\[\]]+)\]")  # [city : Oslo]
# A backslash escapes a bracket, and two before a bracket are one literal backslash. During parsing,
# an escaped bracket is replaced by a lone surrogate, which no valid text contains.
ESCAPED = re.compile(r"(?<!\\)(\\+)([\[\]])")
PLACEHOLDERS = {"[": "\ud800", "]": "\ud801"}
NO_SOURCE = Source()
PLACEHOLDER_TABLE = str.maketrans("\ud800\ud801", "[]")


def create_span_error(value: Any, location: str) -> InputError:
    return InputError(
        f'{location}: found {value!r:.80}, and need [{{"type": name, "start": int, "end": int}}].'
        " Or remove it, and mark slots in the text: fly to [Oslo](city)"
    )


def tokenize_with_slots(text: str, slots: Sequence[Slot], location: str) -> tuple[list[str], ...]:
    words: list[str] = []
    tags: list[str] = []
    cursor = 0
    for slot_type, start, end, *_ in sorted(slots, key=lambda slot: slot.start):
        slot_words = list_plain_words(text[start:end])
        if not slot_words or start < cursor:
            cause = "overlaps another; a word can be in one slot only"
            if not slot_words:
                cause = "holds no word; its end is one past its last character"
            raise InputError(f"{location}: the span {start} to {end} ({slot_type}) {cause}")
        before = list_plain_words(text[cursor:start])
        words += before + slot_words
        tags += ["O"] * len(before)
        tags += [f"B-{slot_type}"] + [f"I-{slot_type}"] * (len(slot_words) - 1)
        cursor = start + len(text[start:end].rstrip())
    after = list_plain_words(text[cursor:])
    return words + after, tags + ["O"] * len(after)


def append_role(slot_type: str, entity: SpanDict) -> str:
    """Rasa's role and group become part of the type: city.departure."""
    suffixes = [str(entity[key]) for key in ("role", "group") if entity.get(key)]
    return ".".join([slot_type, *suffixes])


def attach_entity(slot: Slot, entity: SpanDict) -> Slot:
    """Set `slot.entity` if a role or a group was appended to the slot's type."""
    name = strip_invisible(str(entity.get("entity", "")))
    return slot._replace(entity=name) if slot.type.startswith(f"{name}.") else slot


def is_span(item: Any) -> bool:
    if isinstance(item, dict):
        return "start" in item or "start_offset" in item
    return isinstance(item, list) and [type(part) for part in item] == [int, int, str]


def is_span_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(is_span, value))


def parse_spans(text: str, slots: Any, location: str, is_doccano: bool = False) -> list[Slot]:
    if isinstance(slots, dict) and all(isinstance(v, dict) and "span" in v for v in slots.values()):
        slots = [[*v["span"], k] if isinstance(v["span"], list) else v for k, v in slots.items()]
    if not isinstance(slots, list) or not all(map(is_span, slots)):
        raise create_span_error(slots, location)
    spans = [normalize_span(slot, location) for slot in slots]
    spans = [span for span in spans if span.get("answer", "accept") == "accept"]  # Prodigy's
    from_browser = any({"start_offset", "labels"} & span.keys() for span in spans)
    if from_browser or any(isinstance(slot, list) for slot in slots):
        spans = convert_offsets(text, spans, from_browser or is_doccano)
    return [validate_span(text, span, location) for span in spans]


def normalize_span(slot: Any, location: str) -> SpanDict:
    """Convert a span in any supported format to a dict with the keys type, start and end."""
    if isinstance(slot, list):
        slot = dict(zip(("start", "end", "type"), slot, strict=True))
    slot_type = slot.get("type") or slot.get("label")
    if not slot_type and isinstance(slot.get("entity"), str):
        slot_type = append_role(slot["entity"], slot)
    if not slot_type and isinstance(slot.get("labels"), list) and len(slot["labels"]) == 1:
        [slot_type] = slot["labels"]
    start, end = (slot.get(key, slot.get(f"{key}_offset")) for key in ("start", "end"))
    if (type(slot_type), type(start), type(end)) != (str, int, int):
        raise create_span_error(slot, location)
    return slot | {"type": slot_type, "start": start, "end": end}


def convert_offsets(text: str, spans: list[SpanDict], prefer_utf16: bool) -> list[SpanDict]:
    """A browser tool counts UTF-16 units, and a script that writes its format counts code points.

    Select the interpretation that aligns better with the words. `prefer_utf16` breaks a tie.
    """

    def score_alignment(candidate: list[SpanDict]) -> int:
        starts, ends = zip(*(match.span() for match in FINE.finditer(text)), strict=True)
        covered = [text[span["start"] : span["end"]] for span in candidate]
        return (
            sum((span["start"] in starts) + (span["end"] in ends) for span in candidate)
            + sum(any(map(str.isalnum, words)) for words in covered if not prefer_utf16)
            + sum(9 for words, s in zip(covered, candidate, strict=True) if words == s.get("text"))
        )

    converted = [s | {k: count_code_points(text, s[k]) for k in ("start", "end")} for s in spans]
    if converted == spans:
        return spans
    return max([converted, spans] if prefer_utf16 else [spans, converted], key=score_alignment)


def validate_span(text: str, span: SpanDict, location: str) -> Slot:
    slot_type, start, end = span["type"], span["start"], span["end"]
    prefix = f"{location}: the span {start} to {end} ({slot_type})"
    if start < 0 or end > len(text):
        raise InputError(f"{prefix} is outside the text, which has {len(text)} characters")
    covered, quoted, value = text[start:end], span.get("text"), span.get("value")
    expected = to_nfc(covered).split()
    if isinstance(quoted, str) and to_nfc(quoted).replace("\\n", "\n").split() != expected:
        raise InputError(f"{prefix} covers '{covered}', not its value '{quoted}'")
    # A value that differs is a synonym, unless it overlaps the span: then the offsets are wrong.
    if isinstance(value, str) and to_nfc(value).strip() not in to_nfc(covered):
        context = text[max(start - len(value) + 1, 0) : end + len(value) - 1]
        if value in context:
            raise InputError(f"{prefix} covers '{covered}', not its value '{value}'")
    return attach_entity(create_slot(text, slot_type, start, end, value, location), span)


def count_code_points(text: str, units: int) -> int:
    """Convert an offset from UTF-16 code units, which JavaScript counts, to code points."""
    encoded = text.encode("utf-16-le", "surrogatepass")
    if not 0 <= 2 * units <= len(encoded):
        return units
    return len(encoded[: 2 * units].decode("utf-16-le", "surrogatepass"))


def create_slot(text: str, slot_type: str, start: int, end: int, value: Any, location: str) -> Slot:
    """Create a slot without leading or trailing spaces, which a mouse selection often includes."""
    covered = text[start:end]
    if not slot_type.strip():
        raise InputError(f"{location}: the span {start} to {end} has no type")
    validate_size(len(slot_type) + len(str(value)), location, "a type and value of ")
    if words := covered.strip():
        start += covered.index(words)
        end = start + len(words)
    is_valid = isinstance(value, str | int | float) and value == value  # NaN is not equal to itself
    if not is_valid or to_nfc(str(value)).strip() in ("", to_nfc(words)):
        value = None
    return Slot(strip_invisible(slot_type), start, end, value)


def parse_text_row(
    text: str,
    slots: list[Slot] | None,
    intents: list[str],
    location: str,
    source: Source = NO_SOURCE,
) -> Row:
    """If `slots` is None, parse them from the markup in `text`."""
    if len(text) > 10 * MAX_CHARACTERS:  # a shorter overlong row can be scored as a miss
        validate_size(len(text), location)
    tagged = slots is not None
    if slots is None:
        text, slots = parse_markup(text, location)
    source = source._replace(text=text, slots=tuple(slots), tagged=tagged or bool(slots))
    words, tags = tokenize_with_slots(text, slots, location)
    return create_row(words, tags, intents, location, source)


def mask_escape(match: re.Match[str]) -> str:
    pairs, odd = divmod(len(match[1]), 2)
    return "\\" * pairs + (PLACEHOLDERS[match[2]] if odd else match[2])


def parse_markup(markup: str, location: str) -> tuple[str, list[Slot]]:
    markup = ESCAPED.sub(mask_escape, markup)
    text, slots, cursor = "", [], 0
    for match in MARKUP.finditer(markup):
        words, slot_type, value, entity_json = match.groups()
        has_scheme = value and slot_type.lower() in SCHEMES
        if has_scheme or (slot_type and LINK_TARGET.search(slot_type)):
            continue
        entity: Any = {}
        if entity_json:
            try:
                entity = json.loads(entity_json)
                [entity] = entity if isinstance(entity, list) else [entity]
                slot_type, value = append_role(entity["entity"], entity), entity.get("value")
            except (ValueError, LookupError, TypeError, RecursionError):
                raise InputError(
                    f"{location}: cannot read {match[0]}; a slot has one type,"
                    ' as in [Oslo]{"entity": "city"}'
                ) from None
        text += (markup[cursor : match.start()] + words).translate(PLACEHOLDER_TABLE)
        slot = create_slot(text, slot_type, len(text) - len(words), len(text), value, location)
        slots.append(attach_entity(slot, entity))
        cursor = match.end()
    return text + markup[cursor:].translate(PLACEHOLDER_TABLE), slots


def has_markup(text: str) -> bool:
    try:
        return bool(parse_markup(text, "")[1])
    except InputError:  # invalid markup raises later, if the row's markup is parsed
        return False


def parse_massive(markup: str, raw_text: str, location: str) -> tuple[str, list[Slot]]:
    """Align MASSIVE's slots with `raw_text`, because its markup adds spaces to Chinese."""
    text, slots = parse_markup(MASSIVE.sub(r"[\2](\1)", markup), location)
    indices = [i for i, character in enumerate(text) if not character.isspace()]
    raw_indices = [i for i, character in enumerate(raw_text) if not character.isspace()]
    if [text[i] for i in indices] != [raw_text[i] for i in raw_indices]:
        return text, slots
    to_raw = dict(zip(indices, raw_indices, strict=True))
    slots = [slot for slot in slots if slot.start in to_raw]
    return raw_text, [s._replace(start=to_raw[s.start], end=to_raw[s.end - 1] + 1) for s in slots]


def render_markup(text: str, slots: Iterable[Any]) -> str:
    """The inverse of `parse_markup`. Each slot starts with its type, start and end."""

    def escape_text(part: str, bracket: str = "") -> str:
        part = re.sub(r"(?<!\\)(\\*)([\[\]])", r"\1\1\\\2", part)
        backslashes = part[len(part.rstrip("\\")) :]
        return part + backslashes + bracket if bracket else part

    markup, cursor = "", 0
    for slot_type, start, end, *_ in sorted(slots, key=lambda slot: slot[1]):
        label = f"({slot_type})"
        if re.search(r"[:()\[\]\\]", slot_type) or LINK_TARGET.search(slot_type):  # needs JSON
            name = "".join(f"\\u{ord(c):04x}" if c in '{}[]"\\' else c for c in slot_type)
            label = '{"entity": "' + name + '"}'
        markup += escape_text(text[cursor:start], "[") + escape_text(text[start:end], "]") + label
        cursor = end
    return markup + escape_text(text[cursor:])
