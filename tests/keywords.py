"""Spotter's rules around a mock classifier that matches keywords and ignores negation."""

from types import SimpleNamespace

from joint_slu.config import configure
from joint_slu.decoding import Prediction
from joint_slu.preprocessing.span_alignment import Message, pretokenize_rows
from joint_slu.readers.loader import load
from joint_slu.readers.pretokenizer import WordSplitter, strip_attached
from joint_slu.slu import spans
from joint_slu.spotter_pipeline.postprocessor import Postprocessor
from joint_slu.spotter_pipeline.rule_extraction import add_exceptions, extract_rules
from joint_slu.spotter_pipeline.rule_state import Rules

SPLITTER = WordSplitter(False, True, "", [], is_fine=True, keeps_spacing=True)
INTENTS = dict(hi="greet", send="pay", taxi="taxi", play="play", unlocked="unlock", lock="lock")
INTENTS |= dict(tell="message", balance="balance", emails="subscribe", parcel="parcel")
INTENTS |= dict(add="add", eggs="add", cancel="cancel", order="cancel", perhaps="doubt")
SLOTS = dict(ann="name", bo="name", balanc="name", door="thing", pool="thing", gym="thing")
SLOTS |= dict(monday="date", friday="date", full="size", english="drink", upon="city.to")
SONGS = ("rock and taxi", "don ' t stop me now")
SLOT_TYPES = {*SLOTS.values(), "sum", "song", "city.from", "dish", "code"}


def classify_by_keywords(words):
    lowercase = [strip_attached(word).lower() for word in words]
    name = next((INTENTS[word] for word in lowercase if word in INTENTS), None)
    if name == "subscribe" and "t" in lowercase:  # the one negation that it has learned
        name = "unsubscribe"
    slot_types = ["sum" if word.isdigit() else SLOTS.get(word) for word in lowercase]
    tags = [f"B-{slot_type}" if slot_type else "O" for slot_type in slot_types]
    for song in map(str.split, SONGS):
        for i in range(len(lowercase)):
            if lowercase[i : i + len(song)] == song:
                tags[i : i + len(song)] = ["B-song"] + ["I-song"] * (len(song) - 1)
    intents = {name: 0.55 if name == "doubt" else 0.9} if name else {}
    return Prediction(intents, tags, [1.0] * len(tags), {k: [0.5] * len(tags) for k in intents})


def create_postprocessor(tokenizer, rules=None, classify=classify_by_keywords, **settings):
    model = SimpleNamespace(
        tokenizer=tokenizer,
        labels=SimpleNamespace(tags=["O", *(f"B-{slot_type}" for slot_type in sorted(SLOT_TYPES))]),
        answer=lambda texts, asked=None: list(map(classify, texts)),
    )
    config = configure("spotter", "sample", **settings)
    return Postprocessor(config, model, SPLITTER, rules or Rules(["balance", "want", "never"]))


def build_postprocessor(tokenizer, data, classify=classify_by_keywords):
    """Return a Postprocessor with the rules extracted from `data`, and its notes."""
    train = pretokenize_rows(load(data)["train"], SPLITTER)
    postprocessor = create_postprocessor(
        tokenizer, extract_rules(train, SPLITTER, tokenizer, {}), classify
    )
    return postprocessor, add_exceptions(postprocessor, train)


def process_text(postprocessor, text, asked=None):
    [result] = postprocessor([Message(text, list(SPLITTER(text)))], asked)
    return result


def extract_slots(postprocessor, text, asked=None):
    """Each slot as type=value, by the index of its first word."""
    words = list(SPLITTER(text))
    slots = spans(process_text(postprocessor, text, asked).tags)
    return {
        i: f"{slot_type}={text[words[i].start : words[j - 1].end]}" for slot_type, i, j in slots
    }


def extract_requests(postprocessor, text):
    """Each request's intent, with its slots' values."""
    result = process_text(postprocessor, text)
    values = {i: slot.partition("=")[2] for i, slot in extract_slots(postprocessor, text).items()}
    starts = [i for i in values if i not in result.withdrawn]
    return "; ".join(
        " ".join([name, *(values[i] for i in starts if request.start <= i < request.stop)])
        for request in result.requests
        for name in request.prediction.intents
    )
