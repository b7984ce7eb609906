"""Invariants of every model."""

import copy
import math

import pytest
import torch
from basics import prepare_batch
from conftest import NO_REGULARIZATION, make_row
from helpers import train_run

from joint_slu import augmentation
from joint_slu.decoding import Scores
from joint_slu.runs.run_directory import Run
from joint_slu.runs.serialization import BUILT_IN_MODELS, load_model
from joint_slu.slu import Example, Labels
from joint_slu.train import create_optimizer, train_step


@pytest.mark.parametrize("name", BUILT_IN_MODELS)
def test_predictions_are_batch_invariant(trained_run, sample, name):
    model = load_model(Run(trained_run(name)), torch.device("cpu"))
    utterances = [("hi",), *(e.words for e in sample["dev"][:8]), ("play", "jazz") * 128]
    batched = model.answer(utterances)
    reverse_order = model.answer(utterances[-2::-1])[::-1]
    for i, words in enumerate(utterances):
        [unbatched] = model.answer([words])
        assert len(unbatched.tags) == len(words)
        for other in [batched[i], *reverse_order[i : i + 1]]:
            assert other.tags == unbatched.tags
            assert other.tag_scores == pytest.approx(unbatched.tag_scores, abs=1e-3)
            assert other.intents == pytest.approx(unbatched.intents, abs=1e-3)


@pytest.mark.parametrize("name", BUILT_IN_MODELS)
def test_model_overfits_twenty_examples(make_config, sample, tmp_path, name):
    examples = [e for e in sample["train"] if len(e.words) < 12][:20]
    settings = dict(epochs=1, min_steps=120, batch_size=20, mix=False, **NO_REGULARIZATION)
    if name == "spotter":
        settings["negation"] = 0.0
    config = make_config(name, lr=1e-2, encoder_lr=1e-3, **settings)
    scores = train_run(config, {"train": examples, "dev": examples}, tmp_path)
    assert scores["dev"]["overall_acc"] == 100


@pytest.mark.parametrize("name", BUILT_IN_MODELS)
def test_every_trainable_weight_gets_a_gradient(build_model, sample, name):
    model, gold = build_model(name), sample["train"][:4]
    model.loss(*prepare_batch(model, gold)).backward()
    assert [k for k, p in model.named_parameters() if p.requires_grad and p.grad is None] == []


def test_crf_loss_matches_the_reported_tag_scores(build_model):
    model = build_model(crf=True)
    torch.nn.init.normal_(model.learned)
    logits = torch.randn(2, 3, len(model.labels.tags))
    mask = torch.tensor([[True, False, False], [True, True, True]])
    no_intents = torch.zeros(2, 0)
    model.choose = lambda _: Scores(no_intents, torch.zeros(2).long(), no_intents, logits, mask)
    predictions = [(p.tags, p.tag_scores) for p in model.decode([])]
    gold = [Example(("x",) * len(tags), tuple(tags), frozenset()) for tags, _ in predictions]
    losses = model.compute_slot_losses(logits, mask, model.prepare_targets(gold))[mask]
    assert (-losses).exp().tolist() == pytest.approx(
        [p for _, scores in predictions for p in scores], abs=1e-5
    )
    losses.sum().backward()
    assert model.learned.grad.any()


def test_multi_hot_encodes_intent_sets(build_model):
    model = build_model()
    first, second, *_ = model.labels.intents
    rows = model.multi_hot([frozenset({second}), frozenset(), frozenset({first, second})])
    assert rows.nonzero().tolist() == [[0, 1], [2, 0], [2, 1]] and rows.shape == (3, 7)


def test_inference_disables_cudnn_to_avoid_tf32_rounding(build_model):
    model, cudnn_states = build_model("graph2seq", graph="window"), []
    model.gate.conv3.register_forward_hook(
        lambda *_: cudnn_states.append(torch.backends.cudnn.enabled)
    )
    model.answer([("play", "jazz")])
    assert cudnn_states == [False] and torch.backends.cudnn.enabled


def test_intent_loss_uses_each_words_clause_intent_under_mix(build_model, sample):
    model = build_model(intent_weight=1.0, slot_weight=0.0, count_weight=0.0)
    singles = [e for e in sample["train"] if len(e.intents) == 1]
    gold = [
        augmentation.concatenate_examples(singles[:2], [("and",)]),
        augmentation.concatenate_examples(singles[2:5], [(), (",",)]),
    ]
    batch = model.prepare([e.words for e in gold])
    p, losses = model(batch).intent.sigmoid().tolist(), []
    for b, e in enumerate(gold):
        for t, word_intents in enumerate(e.word_intents):
            for i, name in enumerate(model.labels.intents):
                losses.append(-math.log(p[b][t][i] if name in word_intents else 1 - p[b][t][i]))
    loss = model.loss(*prepare_batch(model, gold))
    assert loss.item() == pytest.approx(sum(losses) / len(losses), rel=1e-5)


@pytest.mark.parametrize("name, layer", [("tfmn", "w_i"), ("bert", "intent")])
@pytest.mark.parametrize(
    "recipe, intent_count, uses_prior",
    [("small", 21, True), ("small", 20, False), ("paper", 21, False)],
)
def test_intent_bias_starts_at_the_prior_with_many_intents(
    build_model, make_config, name, layer, recipe, intent_count, uses_prior
):
    labels = Labels.of(
        [make_row("hi", f"x{i}#x{(i + 1) % intent_count}") for i in range(intent_count)]
    )
    model = BUILT_IN_MODELS[name](make_config(name, recipe), labels, build_model().encoder)
    p = getattr(model, layer).bias.sigmoid().tolist()
    if uses_prior:
        assert p == pytest.approx([2 / intent_count] * intent_count)
    else:
        assert p == pytest.approx([0.5] * intent_count, abs=0.05)


@pytest.mark.parametrize("name", BUILT_IN_MODELS)
def test_loss_is_loss_of_the_heads_of_the_encoded_inputs(build_model, sample, name):
    model = build_model(name, graph="window")
    inputs, targets = prepare_batch(model, sample["train"][:4])
    assert all(map(torch.is_tensor, [*inputs, *targets]))
    assert model.loss(inputs, targets) == model.loss_of(model.heads(model.encode(inputs)), targets)


@pytest.mark.parametrize("name", BUILT_IN_MODELS)
def test_lists_raise_a_type_error_that_names_the_method(build_model, sample, name):
    model, examples = build_model(name, graph="window"), sample["train"][:2]
    inputs, targets = prepare_batch(model, examples)
    for wrong_inputs in ([e.words for e in examples], inputs[0]):
        with pytest.raises(TypeError, match=r"model.prepare\(utterances\)"):
            model.loss(wrong_inputs, targets)
    with pytest.raises(TypeError, match=r"model.prepare_targets\(examples\)"):
        model.loss(inputs, examples)


@pytest.mark.parametrize("name", BUILT_IN_MODELS)
def test_trained_model_can_be_deep_copied(build_model, sample, name):
    model = build_model(name).train()
    train_step(model, create_optimizer(model), *prepare_batch(model, sample["train"][:4]))
    duplicate, utterances = copy.deepcopy(model), [("play", "[SEP]", "jazz")]
    assert duplicate.answer(utterances) == model.answer(utterances)
    assert duplicate.tokenizer is duplicate.encoder.tokenizer is not model.tokenizer
