"""Spotter's data augmentation and oversampling."""

import random
from collections import Counter

import pytest
from conftest import augment_examples, create_loader, make_row

from joint_slu.runs.preparation import build_splitter
from joint_slu.slu import spans
from joint_slu.spotter import AnchorExample, SlotOnlyExample
from joint_slu.spotter_pipeline.augmentation import TypingAugmenter
from joint_slu.spotter_pipeline.balancing import sample_balanced_indices
from joint_slu.spotter_pipeline.sentence_encoder import SentenceEncoder

PAY = make_row("can you send 50/B-sum to Ann/B-payee .", "pay")
TAXI = make_row("call a taxi for me", "taxi")


@pytest.fixture(scope="module")
def encoder(make_config):
    return SentenceEncoder.pretrained(make_config("spotter"))


@pytest.fixture
def make_augmenter(make_config, encoder):
    def build_augmenter(*rows, **settings):
        config = make_config("spotter", **settings)
        return TypingAugmenter(
            list(rows),
            build_splitter(config, rows),
            config,
            encoder.tokenizer,
            random.Random(0),
        )

    return build_augmenter


def test_typos_and_greetings_preserve_slot_values(make_augmenter):
    augmenter = make_augmenter(PAY, typos=1.0)
    augmented = [augmenter.add_greetings(augmenter.add_typos(PAY)) for _ in range(50)]
    for e in augmented:
        assert len(e.words) == len(e.tags) and e.intents == {"pay"}
        assert [(t, e.words[i].lower()) for t, i, _ in spans(e.tags)] == [
            ("sum", "50"),
            ("payee", "ann"),
        ]
    assert len(set(augmented)) > 40


def test_augmentation_does_not_negate_or_concatenate_requests(make_config, encoder):
    for e in augment_examples([PAY, TAXI] * 200, make_config("spotter", typos=0.0), encoder):
        assert ("send" in e.words) == (e.intents == {"pay"}) or not e.intents
        assert len(e.intents) <= 1 and not ("taxi" in e.words and not e.intents)


def test_substitution_keeps_values_within_slot_type(make_config, encoder):
    rows = [
        make_row(f"from {city}/B-origin at {n}/B-departure")
        for n, city in enumerate(["Oslo", "Rome"])
    ]
    for e in augment_examples(rows * 100, make_config("spotter", typos=0.0), encoder):
        assert all(
            e.words[i].isdigit() == (slot_type == "departure") for slot_type, i, _ in spans(e.tags)
        )


def test_sample_reply_returns_slot_only_examples(make_augmenter):
    row, role_row = make_row("send 50/B-sum", "pay"), make_row("since May/B-date_from")
    augmenter = make_augmenter(row, role_row, make_row("on Monday/B-date"))
    replies = {reply for _ in range(200) for reply in augmenter.sample_reply(row)}
    assert SlotOnlyExample(("50",), ("B-sum",), frozenset()) in replies
    assert SlotOnlyExample(("just", "50"), ("O", "B-sum"), frozenset()) in replies
    assert augmenter.sample_reply(role_row) == []  # alone, it is a date


def test_add_greetings_is_disabled_if_greetings_are_labeled_with_requests(make_augmenter):
    greeted = [make_row(f"hello , can you {name}", f"greet#{name}") for name in ("pay", "stop")]
    others = [make_row(f"can you pay and stop {n}", "pay#stop") for n in "abc"]
    assert make_augmenter(*greeted, *others, typos=1.0).add_greetings(TAXI) == TAXI
    assert (
        make_augmenter(make_row("hello", "greet"), *others, typos=1.0).add_greetings(TAXI) != TAXI
    )


def test_balancing_oversamples_small_intent():
    rows = [make_row(f"pizza {i}", "order") for i in range(100)] + [make_row("where", "status")] * 4
    counts = Counter(
        min(rows[i].intents) for i in sample_balanced_indices(rows, 100, random.Random(0))
    )
    assert counts["order"] == 100 and counts["status"] in range(52, 57)  # 4 × 25^0.8


def test_balancing_does_not_oversample_rare_set_of_large_intents():
    rows = [make_row(f"{name} {i}", name) for name in ("pay", "stop") for i in range(50)]
    rows.append(make_row("pay and stop", "pay#stop"))
    assert sample_balanced_indices(rows, 100, random.Random(0)) == list(range(len(rows)))


def test_distinct_share_is_low_for_closed_class_slot(make_augmenter):
    rows = [
        make_row(f"rate {letter}/B-book {n} stars/B-unit", "rate")
        for n, letter in enumerate("abcd")
    ]
    assert make_augmenter(*rows).distinct_shares == {"book": 1.0, "unit": 0.25}


def test_synthetic_examples_are_never_labeled_as_no_intent(make_config, encoder):
    config = make_config("spotter", typos=0.5, min_steps=40)
    examples = create_loader([PAY, TAXI], config, encoder).sample_epoch_examples(random.Random(0))
    assert all(isinstance(e, SlotOnlyExample) for e in examples if not e.intents)
    anchors = [e for e in examples if isinstance(e, AnchorExample)]
    assert len(anchors) > 40 and all(set(e.tags) == {"O"} for e in anchors)


def test_epoch_includes_every_row_of_unbalanced_data(make_config, encoder):
    rows = [make_row(f"request {n}", f"intent{n % 20}") for n in range(200)]
    rows += [make_row(f"other {n}", "") for n in range(500)]
    examples = augment_examples(rows, make_config("spotter", typos=0.0), encoder)
    assert {e.words for e in rows} <= {e.words for e in examples}


def test_oversampling_is_bounded_by_epoch_size():
    rows = [make_row(f"other {n}", "") for n in range(3000)]
    rows += [make_row(f"request {n}", f"intent{n % 200}") for n in range(1000)]
    indices = sample_balanced_indices(rows, 8000, random.Random(0))
    assert len(indices) == len(rows) + 8000 and set(indices) == set(range(len(rows)))
    assert sum(not rows[index].intents for index in indices) == 3000


def test_value_of_another_role_does_not_change_intent(make_config, encoder):
    rows = [make_row(f"{word} on/B-state.now", "enable") for word in "abc"]
    rows += [make_row(f"{word} off/B-state.now", "disable") for word in "abc"]
    rows += [make_row(f"{word} standby/B-state.later", "schedule") for word in "abc"]
    examples = augment_examples(rows * 20, make_config("spotter", typos=0.0), encoder)
    assert {(e.words, e.intents) for e in examples if e.intents} == {
        (e.words, e.intents) for e in rows
    }
