from unittest.mock import Mock

import pytest
import torch
import torch.nn.functional as F

from joint_slu import train
from joint_slu.data_loader import TrainingDataLoader
from joint_slu.features import GraphFeatureExtractor
from joint_slu.graph import chebyshev, dependency_graph, laplacian, rescale

WORDS = ("show", "flights", "to", "san", "luis", "obispo")


@pytest.fixture(scope="module")
def model(build_model):
    return build_model("graph2seq", order=3)


def test_word_vector_is_the_normalized_mean_of_its_subwords(model):
    input_ids, word_starts = model.tokenizer.encode_utterance(WORDS)
    hidden = model.encoder.bert(torch.tensor([input_ids]), output_hidden_states=True).hidden_states
    assert len(input_ids) - 1 - word_starts[-1] > 1  # "obispo" has several subwords
    expected = [F.layer_norm(h[0, word_starts[-1] : -1].mean(0), (128,)) for h in hidden]
    word_vectors = model.prepare([WORDS, WORDS * 2]).word_vectors
    torch.testing.assert_close(word_vectors[0, len(WORDS) - 1], torch.stack(expected).half())


def test_fine_tuned_encoder_recomputes_the_same_vectors(model, build_model):
    tuned = build_model("graph2seq", order=3, frozen=0.0)
    utterances = [WORDS, ("hi",), WORDS[2:]]
    inputs = tuned.prepare(utterances)
    before = tuned.featurize.get_word_vectors(inputs)
    frozen = model.featurize.get_word_vectors(model.prepare(utterances))
    torch.testing.assert_close(before, frozen, atol=1e-3, rtol=1e-3)
    tuned.encoder.layers[-1].output.dense.weight.data.zero_()
    assert not torch.allclose(tuned.featurize.get_word_vectors(inputs), before, atol=0.1)


def test_filters_follow_the_parse_tree_in_fp32_under_autocast(model):
    with torch.autocast("cpu", torch.bfloat16):
        T = model.prepare([WORDS, WORDS * 2]).T
    [heads] = model.featurize.parser([WORDS])
    expected = chebyshev(rescale(laplacian(dependency_graph(torch.tensor(heads)))), 3)
    torch.testing.assert_close(T[0], F.pad(expected, (0, len(WORDS)) * 2))


@pytest.mark.parametrize("frozen, embedded_count", [(1.0, 20), (0.0, 0)])
def test_training_parses_and_embeds_each_distinct_utterance_once(
    build_model, sample, frozen, embedded_count
):
    model = build_model("graph2seq", frozen=frozen, swap=0.0, epochs=3, batch_size=8)
    parser = model.featurize.parser = Mock(wraps=model.featurize.parser)
    embed = model.featurize.embed_frozen = Mock(wraps=model.featurize.embed_frozen)
    examples = list({e.words: e for e in sample["train"]}.values())[:20]
    train.run_epochs(model, TrainingDataLoader(examples * 2, model), lambda _: {})
    assert sum(len(call.args[0]) for call in parser.call_args_list) == 20
    assert sum(len(call.args[0]) for call in embed.call_args_list) == embedded_count
    assert model.featurize.cache == {}


def test_predictions_do_not_use_the_training_cache(build_model):
    model = build_model("graph2seq", graph="window")
    expected = model.answer([WORDS])
    with torch.autocast("cpu", torch.bfloat16):
        model.precompute([WORDS])
    assert model.answer([WORDS]) == expected


@pytest.mark.parametrize("J, indices", [(1, [12]), (3, [0, 6, 12]), (99, list(range(13)))])
def test_layers_are_evenly_spaced(build_model, make_config, J, indices):
    encoder = build_model().encoder
    encoder.num_layers = 12
    config = make_config("graph2seq", layers=J, graph="window")
    assert GraphFeatureExtractor(config, encoder).layer_indices == indices


def test_word_vectors_have_no_context_with_zero_layers(build_model, model):
    sentences = [("show", "flights", "to", "boston"), ("book", "flights", "from", "denver")]
    first, second = build_model("graph2seq", layers=0).prepare(sentences).word_vectors
    assert torch.equal(first[1], second[1])
    assert not torch.equal(first[0], second[0])
    first, second = model.prepare(sentences).word_vectors
    assert not torch.equal(first[1], second[1])
