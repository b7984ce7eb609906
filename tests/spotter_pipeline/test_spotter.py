"""Spotter against slow, literal loops."""

import math

import pytest
import torch
from basics import prepare_batch
from conftest import make_row

from joint_slu import slu
from joint_slu.encoder import Encoder
from joint_slu.spotter import (
    DEFAULT_SIMILARITY,
    LR_MULTIPLIERS,
    SIMILARITY_SCALE,
    AnchorExample,
    Spotter,
    split_label_name,
)

SINGLE_INTENT = [
    make_row("play jazz/B-genre", "PlayMusic"),
    make_row("call a cab", "x_7"),
    make_row("hm", ""),
]
MULTI_INTENT = [*SINGLE_INTENT, make_row("jazz/B-genre and a cab", "PlayMusic#x_7")]


@pytest.fixture
def make_spotter(make_config):
    def build_spotter(examples, descriptions=None, crf=False, **settings):
        config = make_config("spotter", crf=crf, **settings)
        labels = slu.Labels.of(examples)
        torch.manual_seed(0)
        model = Spotter(config, labels, Encoder.pretrained(config)).eval().requires_grad_(False)
        model.begin(examples, descriptions)
        return model

    return build_spotter


def compute_states(model, words):
    ids, starts = model.tokenizer.encode_utterance(words)
    [h] = model.encoder.bert(torch.tensor([ids])).last_hidden_state
    return h, starts


def compute_cosine(a, b):
    return float(a @ b / a.norm() / b.norm())


def compute_logits(head, h):
    return [
        float(head.scale) * compute_cosine(h, v) + float(b)
        for v, b in zip(head.v, head.bias, strict=True)
    ]


def test_begin_initializes_labels_from_names_descriptions_and_examples(make_spotter):
    def normalize_l2(x):
        return x / x.norm()

    def embed_text(text):
        return normalize_l2(compute_states(model, tuple(text.split()))[0].mean(0))

    model = make_spotter(SINGLE_INTENT, {"x_7": "Wants a taxi."})
    e = [embed_text(" ".join(x.words)) for x in SINGLE_INTENT]
    names = [embed_text("play music"), normalize_l2(embed_text("x 7") + embed_text("wants a taxi"))]
    for i, name in enumerate(names):
        torch.testing.assert_close(
            model.intent.v[i], normalize_l2(name + normalize_l2(e[i] - sum(e) / 3))
        )
    torch.testing.assert_close(model.slot.v[1], embed_text("genre"))
    assert split_label_name("faq/ask-CardFee") == ("faq", "ask", "card", "fee")


@pytest.mark.parametrize("gold, shared", [(SINGLE_INTENT, 0), (MULTI_INTENT, 0.5)])
def test_loss_and_scores_match_reference_loop(make_spotter, gold, shared):
    model, expected = make_spotter(gold, intent_weight=0.7, slot_weight=1.3, mix=False), 0
    model.intent.bias -= 4
    model.remember(gold)
    batch, names = model.prepare([e.words for e in gold]), model.labels.intents

    def compute_probabilities(l):
        if shared:  # the two intents co-occur, so each has a sigmoid
            return [1 / (1 + math.exp(-x)) for x in l]
        return [math.exp(x) / (1 + sum(map(math.exp, l))) for x in l]

    for e, prediction in zip(gold, model.decode(batch), strict=True):
        h, starts = compute_states(model, e.words)
        l_word = map(max, zip(*(compute_logits(model.intent, h[t]) for t in starts), strict=True))
        l_sentence, w = compute_logits(model.intent, h.mean(0)), (1 + shared) / 2
        l = [w * a + (1 - w) * b for a, b in zip(l_word, l_sentence, strict=True)]
        for name, p in zip(names, compute_probabilities(l), strict=True):
            expected -= 0.7 * math.log(p if name in e.intents else 1 - p)
        for t, tag in zip(starts, e.tags, strict=True):
            p = torch.tensor(compute_probabilities(l))
            hint = (p / max(p.sum(), 1) @ model.hint).tolist()
            row = [a + b for a, b in zip(compute_logits(model.slot, h[t]), hint, strict=True)]
            expected += 1.3 * (math.log(sum(map(math.exp, row))) - row[model.tag_ids[tag]])

        similarities = [
            max(
                compute_cosine(h.mean(0), compute_states(model, x.words)[0].mean(0))
                for x in gold
                if name in x.intents
            )
            for name in names
        ]
        l = [
            x + SIMILARITY_SCALE * (n - DEFAULT_SIMILARITY) * (1 - shared)
            for x, n in zip(l, similarities, strict=True)
        ]
        scores = [
            p * n ** (1 - shared)
            for p, n in zip(compute_probabilities(l), similarities, strict=True)
        ]
        assert prediction.ranking == pytest.approx(dict(zip(names, scores, strict=True)), abs=1e-4)
        assert set(prediction.intents) == {
            k for k, s in prediction.ranking.items() if s > model.threshold
        }
    assert model.loss(*prepare_batch(model, gold)).item() == pytest.approx(
        expected / len(gold), rel=1e-4
    )


def test_multi_intent_row_does_not_affect_other_intents(make_spotter):
    rows = [make_row(f"{name} {i}", name) for name in "abcd" for i in range(9)]
    before, after = make_spotter(rows), make_spotter([*rows, make_row("a b", "a#b")])
    assert after.shared.tolist() == pytest.approx([0.1, 0.1, 0, 0])
    assert (before.rivals != after.rivals).nonzero().tolist() == [[0, 1], [1, 0]]


def test_choose_selects_one_of_mutually_exclusive_intents(make_spotter):
    model = make_spotter(SINGLE_INTENT, threshold=1e-9)
    assert [len(p.intents) for p in model.decode(model.prepare([("play", "a", "cab")]))] == [1]


def test_begin_penalizes_slots_unseen_with_intent(make_spotter):
    model = make_spotter(SINGLE_INTENT)
    assert model.labels.tags == ["O", "B-genre"] and model.hint.tolist() == [[0, 0], [0, -5]]


def test_zero_threshold_is_not_replaced_by_default(make_spotter):
    assert make_spotter(SINGLE_INTENT, threshold=0.0).threshold == 0


def test_lr_multipliers_name_parameters(make_spotter):
    """`get_learning_rate` ignores an unknown key, so a renamed parameter would go unnoticed."""
    parameters = dict(make_spotter(SINGLE_INTENT, crf=True).named_parameters())
    assert LR_MULTIPLIERS.keys() <= parameters.keys()


def test_anchor_example_adds_cosine_loss_and_no_intent_loss(make_spotter):
    model, words = make_spotter(SINGLE_INTENT, slot_weight=0.0), ("play", "with", "pandas")
    gold = SINGLE_INTENT[:1]
    base_loss = model.loss(*prepare_batch(model, gold)).item()
    same, different = model.encoder.embed([words, ("good", "night")])
    for embedding in (same, different):
        anchor = AnchorExample(words, ("O",) * 3, frozenset(), embedding)
        expected = (base_loss + 10 * (1 - compute_cosine(same, embedding))) / 2
        assert model.loss(*prepare_batch(model, [*gold, anchor])).item() == pytest.approx(
            expected, abs=1e-4
        )


@pytest.mark.parametrize("unrelated", [[], [("good", "night")]])
def test_calibrate_similarity_sets_threshold_per_intent(make_spotter, unrelated):
    diverse = ["Oluwaseun", "17 ?", "the committee has been dissolved"]
    rows = [make_row(text, "a_far") for text in diverse * 2]
    rows += [make_row(text, "b_close") for text in ("hello there", "hello there !")]
    rows += [make_row("stop", "c_alone")] * 2
    model = make_spotter(rows)
    model.calibrate_similarity(rows, unrelated)

    e = [compute_states(model, tuple(text.split()))[0].mean(0) for text in diverse]
    mean_cosine = sum(max(compute_cosine(a, b) for b in e if b is not a) for a in e) / 3
    floor = float(model.floor)
    assert (floor > 0) == bool(unrelated) and mean_cosine < 0.8
    expected = [
        max((mean_cosine - floor) / (1 - floor), 0.001),
        0.8,
        0.7,
    ]  # a similarity is above 0
    assert model.near_enough.tolist() == pytest.approx(expected, abs=1e-4)
