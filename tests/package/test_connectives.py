import random

from conftest import augment_examples, make_row

from joint_slu.augmentation import augment_connectives
from joint_slu.config import configure
from joint_slu.slu import spans

SINGLE_INTENT = make_row("what is the fare to new/B-city york/I-city", "fare")
MULTI_INTENT = make_row(
    "what is the fare and then play rock/B-song ,/I-song baby/I-song", "fare#play"
)


def get_slot_values(e):
    return [(slot_type, e.words[start:stop]) for slot_type, start, stop in spans(e.tags)]


def test_connectives_decorrelate_commas_from_the_intent_count():
    augmented = augment_connectives([SINGLE_INTENT, MULTI_INTENT] * 200, 0.3, random.Random(0))
    expected = [(e.intents, get_slot_values(e)) for e in (SINGLE_INTENT, MULTI_INTENT)] * 200
    assert [(e.intents, get_slot_values(e)) for e in augmented] == expected
    texts = {" ".join(e.words) for e in augmented}
    assert {
        SINGLE_INTENT.text,
        SINGLE_INTENT.text + " , please",
        MULTI_INTENT.text.replace("and then", ","),
    } <= texts


def test_connectives_never_add_a_greeting_that_has_a_label():
    greetings = [
        make_row(f"hello what is the {name}", f"greet#{name}") for name in ("fare", "time")
    ]
    others = [make_row(f"what is the fare {n}", "fare") for n in "abc"]
    augmented = augment_connectives((greetings + others) * 100, 1, random.Random(0))
    assert all(("hello" in e.words) == ("greet" in e.intents) for e in augmented)
    assert any("hey" in e.words for e in augmented)


def test_connectives_add_only_commas_to_other_languages():
    row = make_row("wie wird das Wetter", "wetter")
    augmented = augment_connectives([row] * 50, 1, random.Random(0))
    assert {word for e in augmented for word in e.words} == {*row.words, ","}


def test_connectives_keep_word_intents_aligned_under_mix():
    song = make_row("play the song help/B-song", "play")
    config = configure("tfmn", "sample", mix=True)
    augmented = augment_examples([SINGLE_INTENT, song] * 100, config)
    assert any("thanks" in e.words and len(e.intents) == 2 for e in augmented)
    slot_intent_pairs = {
        (slot_type, *e.get_word_intents()[start])
        for e in augmented
        for slot_type, start, _ in spans(e.tags)
    }
    assert slot_intent_pairs == {("city", "fare"), ("song", "play")}
