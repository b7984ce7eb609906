import itertools
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from conftest import make_row

from joint_slu import decoding
from joint_slu.base_model import crf_logits
from joint_slu.config import Config
from joint_slu.slu import Labels

LABELS = Labels.of([make_row("a/B-x b/I-x c/B-y d/I-y")])
LENGTHS = [4, 1, 2, 3] * 5
MASK = torch.arange(4) < torch.tensor(LENGTHS)[:, None]


def build_transitions(labels):
    return torch.from_numpy(decoding.build_transition_mask(labels))


def run_viterbi(*tensors):
    return torch.from_numpy(decoding.viterbi(*(tensor.numpy() for tensor in tensors)))


def is_valid(path):
    tags = ["O", *(LABELS.tags[i] for i in path)]
    return all(b[0] != "I" or a[2:] == b[2:] for a, b in itertools.pairwise(tags))


def score_valid_paths(scores, n, learned):
    """Map each valid sequence of n tags to its score."""
    return {
        path: sum(
            scores[t][b] + learned[a][b] for t, (a, b) in enumerate(itertools.pairwise((0, *path)))
        )
        for path in filter(is_valid, itertools.product(range(5), repeat=n))
    }


def draw_scores(scale):
    generator = torch.Generator().manual_seed(0)
    scores = scale * torch.randn(20, 4, 5, generator=generator)
    return scores, torch.randn(5, 5, generator=generator)


def test_viterbi_finds_the_best_valid_sequence():
    scores, learned = draw_scores(1)
    actual = run_viterbi(scores, MASK, build_transitions(LABELS) + learned).tolist()
    for row, n, path in zip(scores.tolist(), LENGTHS, actual, strict=True):
        path_scores = score_valid_paths(row, n, learned.tolist())
        assert tuple(path[:n]) == max(path_scores, key=path_scores.get)
    assert not all(map(is_valid, scores.argmax(-1).tolist()))


@pytest.mark.parametrize("scale", [1, 10])
@pytest.mark.parametrize("bf16", [False, True])
def test_crf_word_probabilities_multiply_to_the_path_probability(scale, bf16):
    scores, learned = draw_scores(scale)
    transitions = build_transitions(LABELS) + learned
    paths = run_viterbi(scores.flip(0), MASK, transitions)  # valid, and mostly not the best
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        logits = crf_logits(scores, MASK, transitions, paths)
    log_p = logits.log_softmax(-1).gather(-1, paths[..., None]).squeeze(-1)
    for row, n, path, actual in zip(scores.tolist(), LENGTHS, paths.tolist(), log_p, strict=True):
        path_scores = score_valid_paths(row, n, learned.tolist())
        expected = path_scores[tuple(path[:n])] - torch.tensor([*path_scores.values()]).logsumexp(0)
        assert actual[:n].sum().item() == pytest.approx(expected.item(), abs=1e-4)


def test_crf_gradient_is_finite_for_extreme_scores():
    scores, learned = (x.requires_grad_() for x in draw_scores(1000))
    paths = torch.zeros(20, 4).long()
    logits = crf_logits(scores, MASK, build_transitions(LABELS) + learned, paths)
    torch.nn.functional.cross_entropy(logits[MASK], paths[MASK]).backward()
    assert scores.grad.isfinite().all() and learned.grad.isfinite().all()


def test_viterbi_allows_i_tags_that_open_slots_in_the_data():
    labels = Labels.of([make_row("to oslo/I-city")])
    log_p = torch.tensor([[[0.9, 0.1], [0.1, 0.9]]]).log()
    paths = run_viterbi(log_p, torch.ones(1, 2).bool(), build_transitions(labels))
    assert paths.tolist() == [[0, 1]]


def test_viterbi_runs_only_on_rows_whose_greedy_path_is_invalid(monkeypatch):
    scores, _ = draw_scores(1)
    transitions = build_transitions(LABELS)
    expected = run_viterbi(scores, MASK, transitions).tolist()
    greedy = [path[:n] for path, n in zip(scores.argmax(-1).tolist(), LENGTHS, strict=True)]
    monkeypatch.setattr(decoding, "viterbi", spy := Mock(wraps=decoding.viterbi))
    no_intents = np.zeros((20, 0), int)
    arrays = decoding.Scores(no_intents, [0] * 20, no_intents, scores.numpy(), MASK.numpy())
    config = Config(viterbi=True)
    predictions = decoding.decode_predictions(arrays, LABELS, transitions.numpy(), config)
    for prediction, path, n in zip(predictions, expected, LENGTHS, strict=True):
        assert prediction.tags == [LABELS.tags[index] for index in path[:n]]
    assert 0 < len(spy.call_args.args[0]) == sum(not is_valid(path) for path in greedy) < 20
