"""Each equation against a reference loop over one utterance's words."""

import math
from functools import partial
from statistics import fmean
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from basics import prepare_batch
from grading import LENGTHS, SIZES, check_finite, check_function, create_inputs, create_mask

from joint_slu.config import configure
from joint_slu.slu import Example, Labels
from joint_slu.tfmn import TFMN, LayerSum, TFMNOutput

J, H, D = 3, 4, 7
INTENTS = ["p", "q", "r", "s", "t"]
TAGS = ["O", "B-a", "B-b", "I-a"]
I, S, K = len(INTENTS), len(TAGS), 3
ALPHA, BETA, LAMBDA, DROPOUT = 0.37, 1.7, 2.3, 0.27  # no recipe has these


@pytest.fixture(autouse=True)
def seeded_no_grad():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def model():
    """Small heads, on a stub encoder."""
    settings = dict(intent_weight=ALPHA, slot_weight=BETA, count_weight=LAMBDA, dropout=DROPOUT)
    config = configure("tfmn", "sample", "small", layers=J, width=D, **settings)
    labels = Labels(INTENTS, TAGS, combinations=[INTENTS[:K]], openers=[])
    return TFMN(config, labels, SimpleNamespace(hidden_size=H, num_layers=J, tokenizer=None)).eval()


@pytest.fixture(scope="module")
def gold(sample):
    return sample["train"][:5]


def apply_linear(layer, x):
    return layer.weight @ x + layer.bias


def compute_eq_1_to_6(model, words):
    """Return l^I and p^S for each word, and p^IND."""
    input_ids, word_starts = model.tokenizer.encode_utterance(words)
    hidden = model.encoder.bert(torch.tensor([input_ids]), output_hidden_states=True).hidden_states
    L, j = len(hidden) - 1, model.j
    l_I, p_S = [], []
    for t in word_starts:
        top = [hidden[n][0, t] for n in range(L - j + 1, L + 1)]
        h_I = sum(apply_linear(model.intent_layers.w[n], top[n]) for n in range(j))  # eq. 1
        l_I.append(apply_linear(model.w_i, h_I))  # eq. 2
        h_temp = sum(apply_linear(model.slot_layers.w[n], top[n]) for n in range(j))  # eq. 3
        z = apply_linear(model.w_b, torch.cat([h_temp, l_I[-1]]))  # eq. 4
        p_S.append(apply_linear(model.w_a, torch.maximum(z, 0.01 * z)).softmax(0))  # eq. 5
    return torch.stack(l_I), torch.stack(p_S), apply_linear(model.w_ind, hidden[L][0, 0]).softmax(0)


def apply_per_word(equation, *inputs):
    """Apply a single-word `equation` to each word of the (B, N, ...) inputs."""
    B, N = inputs[0].shape[:2]
    rows = [[equation(*(x[b, t] for x in inputs)) for t in range(N)] for b in range(B)]
    return torch.stack([torch.stack(row) for row in rows])


def sum_layers(layers, h):
    """Eq. 1 or 3, (J, B, N, H) -> (B, N, D)."""

    def compute_word(states):  # (J, H)
        return sum(apply_linear(layers.w[n], states[n]) for n in range(len(states)))

    return apply_per_word(compute_word, h.movedim(0, 2))


def apply_fake_dropout(x, p=DROPOUT, training=True, inplace=False):
    """A deterministic dropout, whose output shows where and how often it was applied."""
    return x * (1 + p) + p if training else x


def check_head(name, model, compute_reference, cases, output_names):
    """Check a head in eval mode, and then in training mode, with dropout."""
    head = getattr(model, name)
    check_function(f"TFMN.{name}", head, compute_reference, cases, output_names, model.eval())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(F, "dropout", apply_fake_dropout)
        check_function(
            f"TFMN.{name}, with dropout",
            head,
            compute_reference,
            cases,
            output_names,
            model.train(),
        )


def test_eq_1_and_3_project_each_layer_separately():
    for depth in (J, 1):
        layers = LayerSum(depth, H, D)
        cases = [create_inputs(h=(depth, B, N, H)) for B, N in SIZES]
        expected = partial(sum_layers, layers)
        check_function("LayerSum.forward", layers, expected, cases, ["sum"], layers)


def test_eq_1_and_2_give_per_word_intent_logits(model):
    def compute_reference(h):
        h_I = model.dropout(sum_layers(model.intent_layers, h))  # eq. 1
        return apply_per_word(partial(apply_linear, model.w_i), h_I)  # eq. 2

    cases = [create_inputs(h=(J, B, N, H)) for B, N in SIZES]
    check_head("intent_head", model, compute_reference, cases, ["l_intent"])


def test_eq_4_puts_the_intent_logits_after_the_state(model):
    def compute_reference(h_temp, l_intent):
        return apply_per_word(lambda h, l_I: torch.stack([*h, *l_I]), h_temp, l_intent)

    cases = [create_inputs(h_temp=(B, N, D), l_intent=(B, N, I)) for B, N in SIZES]
    check_function("TFMN.fuse", model.fuse, compute_reference, cases, ["h_slot"])


def test_eq_3_to_5_give_per_word_tag_logits(model):
    def compute_word(h_temp, l_I):
        h_S = torch.cat([h_temp, l_I])  # eq. 4
        return apply_linear(model.w_a, F.leaky_relu(apply_linear(model.w_b, h_S)))  # eq. 5

    def compute_reference(h, l_intent):
        h_temp = model.dropout(sum_layers(model.slot_layers, h))  # eq. 3
        return apply_per_word(compute_word, h_temp, l_intent)

    cases = [create_inputs(h=(J, B, N, H), l_intent=(B, N, I)) for B, N in SIZES]
    check_head("slot_head", model, compute_reference, cases, ["l_slot"])


def test_eq_6_gives_the_logits_of_the_count(model):
    def compute_reference(h_cls):
        return torch.stack([apply_linear(model.w_ind, model.dropout(h)) for h in h_cls])

    cases = [create_inputs(h_cls=(B, H)) for B in (1, 2)]
    check_head("count_head", model, compute_reference, cases, ["l_count"])


def test_eq_7_and_9_rank_by_the_summed_votes(model):
    def compute_reference(p, l_count):
        totals = sum(p.unbind(1)).tolist()
        ranking = [sorted(range(I), key=lambda i: -row[i]) for row in totals]
        k = [row.index(max(row)) + 1 for row in l_count.tolist()]
        return torch.tensor(ranking), torch.tensor(k)

    cases = []
    # The last has so many utterances that an approximate ranking fails on some.
    for lengths in [*LENGTHS, [4, 2, 3] * 100]:
        B, N = len(lengths), max(lengths)
        p = torch.rand(B, N, I) * create_mask(lengths)[..., None]
        cases.append({"p": p, "l_count": torch.randn(B, K)})
    check_function("TFMN.top_k", model.top_k, compute_reference, cases, ["ranking", "k"])


def compute_eq_10(model, l_intent, l_slot, l_count, gold):
    intent_losses, slot_losses, count_losses = [], [], []
    for b, example in enumerate(gold):
        count_losses.append(-l_count[b].softmax(0)[len(example.intents) - 1].log())
        for t, tag in enumerate(example.tags):
            slot_losses.append(-l_slot[b, t].softmax(0)[model.labels.tags.index(tag)].log())
            for i, name in enumerate(model.labels.intents):
                p = l_intent[b, t, i].sigmoid()
                intent_losses.append(-(p if name in example.intents else 1 - p).log())
    terms = [(ALPHA, intent_losses), (BETA, slot_losses), (LAMBDA, count_losses)]
    return sum(weight * sum(losses) / len(losses) for weight, losses in terms)


def test_eq_8_and_10_weight_the_three_losses(model):
    def loss_of(l_intent, l_slot, l_count, mask, gold):
        logits = TFMNOutput(l_intent, l_slot, l_count, mask)
        return model.loss_of(logits, model.prepare_targets(gold))

    def compute_reference(l_intent, l_slot, l_count, mask, gold):
        return compute_eq_10(model, l_intent, l_slot, l_count, gold)

    def create_case(lengths, scale=1):
        B, N = len(lengths), max(lengths)
        logits = create_inputs(l_intent=(B, N, I), l_slot=(B, N, S), l_count=(B, K))
        for x in logits.values():
            x *= scale
        tags = ("B-a", "I-a", "O", "B-b", "O", "B-a")
        rows = zip(lengths, ["qs", "t", "prs"], strict=False)
        gold = [Example(("w",) * n, tags[:n], frozenset(intents)) for n, intents in rows]
        return logits | {"mask": create_mask(lengths), "gold": gold}

    cases = [create_case(lengths) for lengths in LENGTHS]
    check_function("TFMN.loss_of", loss_of, compute_reference, cases, ["loss"], model)
    for lengths in LENGTHS:
        check_finite("TFMN.loss_of", loss_of, create_case(lengths, scale=200))


@pytest.mark.parametrize("layers, expected_layer_count", [(1, 1), (4, 2)])
def test_forward_matches_eq_1_to_6(build_model, gold, layers, expected_layer_count):
    model = build_model(layers=layers)
    assert model.j == expected_layer_count
    output = model(model.prepare([example.words for example in gold]))
    for b, example in enumerate(gold):
        l_I, p_S, p_IND = compute_eq_1_to_6(model, example.words)
        torch.testing.assert_close(output.intent[b, : len(example.words)], l_I)
        torch.testing.assert_close(output.slot[b, : len(example.words)].softmax(-1), p_S)
        torch.testing.assert_close(output.number[b].softmax(-1), p_IND)


def test_loss_applies_eq_10_to_the_forward_output(build_model, gold):
    model = build_model(intent_weight=ALPHA, slot_weight=BETA, count_weight=LAMBDA)
    batch = model.prepare([example.words for example in gold])
    expected = compute_eq_10(model, *model(batch)[:3], gold)
    loss = model.loss(*prepare_batch(model, gold))
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize("k", [1, 2, 3])
def test_decode_returns_exactly_the_top_k(build_model, gold, k):
    model = build_model()
    model.w_ind.bias[k - 1] = 100
    model.w_i.bias -= 3  # no intent is anywhere near a threshold of 0.5
    predictions = model.decode(model.prepare([example.words for example in gold]))
    for example, prediction in zip(gold, predictions, strict=True):
        P = sum(l_t.sigmoid() for l_t in compute_eq_1_to_6(model, example.words)[0])
        ranked = sorted(zip(P.tolist(), model.labels.intents, strict=True), reverse=True)
        expected = {name: p / len(example.words) for p, name in ranked[:k]}
        assert prediction.intents == pytest.approx(expected, rel=1e-4)
        assert max(prediction.intents.values()) < 0.5


def test_decode_uses_the_threshold_without_top_k(build_model, gold):
    model = build_model(top_k=False)
    model.w_i.bias[:] = torch.tensor([9.0] * 5 + [-9.0] * 2)
    [prediction] = model.decode(model.prepare([gold[0].words]))
    assert set(prediction.intents) == set(model.labels.intents[:5])


@pytest.mark.parametrize("threshold, expected_count", [(0.5, 2), (0.3, 3), (0.95, 0)])
def test_baseline_predicts_intents_above_the_threshold(
    build_model, gold, threshold, expected_count
):
    model = build_model("bert", threshold=threshold)
    model.intent.weight.zero_()
    model.intent.bias[:] = torch.tensor([0.9, 0.6, 0.4, 0.1, 0.1, 0.1, 0.1]).logit()
    [prediction] = model.decode(model.prepare([gold[0].words]))
    assert list(prediction.intents) == model.labels.intents[:expected_count]


def test_baseline_loss_matches_the_reference(build_model, gold):
    model = build_model("bert", intent_weight=0.6, slot_weight=0.9)
    intent_losses, slot_losses = [], []
    for example in gold:
        input_ids, word_starts = model.tokenizer.encode_utterance(example.words)
        [h] = model.encoder.bert(torch.tensor([input_ids])).last_hidden_state
        p_intent = apply_linear(model.intent, h[0]).sigmoid()
        for name, p in zip(model.labels.intents, p_intent, strict=True):
            intent_losses.append(-math.log(p if name in example.intents else 1 - p))
        for t, tag in zip(word_starts, example.tags, strict=True):
            p_slot = apply_linear(model.slot, h[t]).softmax(0)
            slot_losses.append(-math.log(p_slot[model.labels.tags.index(tag)]))
    expected = 0.6 * fmean(intent_losses) + 0.9 * fmean(slot_losses)
    loss = model.loss(*prepare_batch(model, gold))
    assert loss.item() == pytest.approx(expected, rel=1e-5)
