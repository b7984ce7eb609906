import random
from itertools import product

import pytest
from basics import make_example
from grading import fail_gap
from seqeval.metrics import f1_score
from seqeval.metrics.sequence_labeling import get_entities

from joint_slu import slu
from joint_slu.errors import InputError
from joint_slu.slu import Example, Span, few_shots, score, spans

# One type ends in another, and one holds every letter and prefix that a tag has.
TYPES = ["city", "to-city", "IOB-API-ID"]
TAGS = ["O", "O", *(f"{prefix}-{slot_type}" for slot_type in TYPES for prefix in "BI")]


def test_the_spans_match_seqeval_on_every_short_tag_sequence():
    for tags in (tags for n in range(5) for tags in product(TAGS[1:], repeat=n)):
        entities = get_entities(list(tags))
        expected = [Span(slot_type, first, last + 1) for slot_type, first, last in entities]
        actual = spans(tags)
        if actual != expected or not all(isinstance(span, Span) for span in actual):
            fail_gap("spans", "values", f"{tags} gives {actual}, and should give {expected}.")


@pytest.mark.parametrize("seed", range(50))
def test_slot_f1_agrees_with_seqeval(seed):
    rng = random.Random(seed)
    pool = ["O"] if seed % 10 == 0 else TAGS
    gold = [rng.choices(pool, k=rng.randint(1, 9)) for _ in range(rng.randint(1, 12))]
    predicted = [[t if rng.random() < 0.8 else rng.choice(TAGS) for t in tags] for tags in gold]
    for tags in predicted:
        assert spans(tags) == [(slot_type, a, b + 1) for slot_type, a, b in get_entities(tags)]
    sides = [
        [Example(tuple(t), tuple(t), frozenset("x")) for t in side] for side in (gold, predicted)
    ]
    assert score(*sides)["slot_f1"] == pytest.approx(
        100 * f1_score(gold, predicted, zero_division=0)
    )


def count_reference_terms(gold, predicted):
    true_slots, predicted_slots = get_entities(list(gold.tags)), get_entities(list(predicted.tags))
    correct_slot_count = sum(slot in true_slots for slot in predicted_slots)
    correct_intent_count = sum(name in gold.intents for name in predicted.intents)
    sizes = len(gold.intents), len(predicted.intents)
    same_intents = sorted(gold.intents) == sorted(predicted.intents)
    return {
        "slot_f1": (2 * correct_slot_count, len(true_slots) + len(predicted_slots)),
        "intent_acc": (int(same_intents), 1),
        "overall_acc": (int(same_intents and gold.tags == predicted.tags), 1),
        "count_acc": (int(sizes[0] == sizes[1]), 1),
        "intent_f1": (2 * correct_intent_count, sum(sizes)),
        "out_of_scope_recall": (int(sizes == (0, 0)), int(sizes[0] == 0)),
    }


def test_the_scores_match_the_reference_on_near_misses():
    texts = ["x x x", "x/B-a x x", "x/I-a x x", "x/B-b x x", "x x/B-a x", "x/B-a x/I-a x"]
    texts += ["x/B-a x/B-a x", "x/B-a x x/B-b", "x/B-a x x/B-a", "x/B-A x x"]
    intents = ["", "p", "P", "p#q", "q#r", "p#q#r"]
    examples = [make_example(text, names) for text in texts for names in intents]
    for gold, predicted in product(examples, repeat=2):
        expected, actual = (
            count_reference_terms(gold, predicted),
            slu.count_metric_terms(gold, predicted),
        )
        if set(actual) != set(expected):
            detail = f"They are {list(actual)}, and should be {list(expected)}."
            fail_gap("count_metric_terms", "keys", detail)
        for key in expected:
            if tuple(actual[key]) != expected[key]:
                case = f"For the gold {gold} and the prediction {predicted},"
                detail = f"{case} it is {actual[key]}, and not {expected[key]}."
                fail_gap("count_metric_terms", key, detail)


def test_score_matches_a_worked_example():
    rows = [  # the gold text and intents, and then the predicted ones
        ("to oslo/B-city", "a#b", "to oslo/B-city", "b#a"),  # an exact match
        ("to oslo/B-city", "a#b", "to oslo/B-city", "a"),  # a missing intent
        ("san/B-city jose/I-city", "a", "san/B-city jose", "a"),  # half a slot
        ("hello", "a", "hello", "b"),  # the correct count, the wrong intent
        ("hello", "a", "hello", ""),
    ]
    pairs = [(make_example(*cells[:2]), make_example(*cells[2:])) for cells in rows]
    for intents, expected in [("", (1, 1)), ("a", (0, 1))]:
        terms = slu.count_metric_terms(make_example("hi", ""), make_example("hi", intents))
        assert terms["out_of_scope_recall"] == expected
    assert score(*zip(*pairs, strict=True)) == {
        "slot_f1": pytest.approx(100 * 2 / 3),
        "intent_acc": 40,
        "overall_acc": 20,
        "count_acc": 60,
        "count_acc_by_number": {"1": pytest.approx(100 * 2 / 3), "2": 50},
        "intent_f1": pytest.approx(100 * 8 / 12),
    }


def test_spans_opens_a_slot_at_an_orphan_i_tag():
    tags = ["I-a", "I-a", "B-a", "I-to-city", "O", "I-to-city"]
    assert spans(tags) == [
        Span("a", 0, 2), Span("a", 2, 3), Span("to-city", 3, 4), Span("to-city", 5, 6),
    ]  # fmt: skip


def test_overall_accuracy_requires_identical_tags():
    scores = score([make_example("oslo/B-city")], [make_example("oslo/I-city")])
    assert (scores["slot_f1"], scores["overall_acc"]) == (100, 0)


def test_score_reports_intent_f1_and_out_of_scope_recall():
    gold = [make_example("w", intents) for intents in ("a#b", "", "")]
    predicted = [make_example("w", intents) for intents in ("a", "c", "")]
    assert score(gold, predicted).items() >= {"intent_f1": 50, "out_of_scope_recall": 50}.items()
    assert "out_of_scope_recall" not in score(gold[:1], gold[:1])


def test_labels_are_sorted_with_o_first():
    labels = slu.Labels.of([make_example("a/B-z b/I-z c/I-y", "q#p"), make_example("a/B-y", "p")])
    assert labels == slu.Labels(
        ["p", "q"], ["O", "B-y", "B-z", "I-y", "I-z"], [["p"], ["p", "q"]], openers=["I-y"]
    )


def test_few_shots_keeps_the_order_of_the_examples():
    interleaved = [make_example(f"w{i}", f"x{i % 10}") for i in range(100)]
    assert few_shots(interleaved, 30, seed=0) == interleaved


def test_read_parses_the_benchmark_format(tmp_path):
    (tmp_path / "a.txt").write_text("play O\njazz B-genre\nplay#loud\n\nhi O\ngreet")
    expected = [make_example("play jazz/B-genre", "play#loud"), make_example("hi", "greet")]
    assert slu.read(tmp_path / "a.txt") == expected


@pytest.mark.parametrize(
    "text",
    ["hi O\nsan jose B-city", "hi O\nrome city\nx", "hi O\n\nx", "hi O\nyo O", "a O\nb\nc O\nx"],
)
def test_read_rejects_a_malformed_line(tmp_path, text):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(InputError, match="a.txt, line 2"):
        slu.read(tmp_path / "a.txt")


def test_read_rejects_a_file_that_is_not_utf_8(tmp_path):
    (tmp_path / "a.txt").write_bytes("café O\norder".encode("cp1252"))
    with pytest.raises(InputError, match="a.txt: not UTF-8"):
        slu.read(tmp_path / "a.txt")
