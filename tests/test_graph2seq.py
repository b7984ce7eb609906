"""Each equation against a reference loop over one utterance's nodes."""

import math
from functools import partial

import pytest
import torch
from basics import prepare_batch
from grading import LENGTHS, SIZES, check_function, create_inputs, create_mask, pad_with_nan
from torch.testing import assert_close

from joint_slu.graph import chebyshev, dependency_graph, laplacian, rescale
from joint_slu.graph2seq import GCLSTM, ChebyshevConv, ContextGate, Decoder, ScalarMix

E, H, K = 4, 5, 3


def build_filters(A):
    return chebyshev(rescale(laplacian(A)), K)


def build_random_filters(lengths, K=K):
    """(B, K, N, N): I, and then any symmetric matrices. So these tests need nothing of graph.py."""
    mask = create_mask(lengths)
    B, N = mask.shape
    T = 0.2 * torch.randn(B, K, N, N)
    T = (T + T.mT) * mask[:, None, None] * mask[:, None, :, None]
    T[:, 0] = torch.eye(N)
    return T


@pytest.fixture(autouse=True)
def seeded_no_grad():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@torch.no_grad()
def randomize_weights(module):
    """Draw weights large enough that every term of an equation affects the output."""
    for weight in module.parameters():
        weight.normal_(0, 0.5)
    return module


def test_scalar_mix_matches_elmos_formula():
    mix, layers = randomize_weights(ScalarMix(3)), torch.randn(1, 1, 3, E)
    s = mix.s.exp() / mix.s.exp().sum()
    assert_close(mix(layers)[0, 0], mix.gamma * sum(s[j] * layers[0, 0, j] for j in range(3)))


def compute_eq_3(conv, T, x):
    theta = conv.theta.weight.T.split(E)
    return sum(T[:, k] @ x @ theta_k for k, theta_k in enumerate(theta))


def test_eq_3_sums_the_terms():
    for order in (K, 1):
        conv = ChebyshevConv(order, E, H)
        cases = [
            {"T": build_random_filters([N] * B, order)} | create_inputs(x=(B, N, E))
            for B, N in SIZES
        ]
        expected = partial(compute_eq_3, conv)
        check_function("ChebyshevConv.forward", conv, expected, cases, ["out"], conv)


def compute_eq_4(module, squash, Ue, T, h, c, g, c_g):
    n = len(Ue)
    W = dict(zip("ifsou", module.W.theta.weight.chunk(5), strict=True))
    V = dict(zip("ifsou", module.V.weight.chunk(5), strict=True))
    word = dict(zip("ifsou", Ue.chunk(5, dim=1), strict=True))  # U e + b
    new_h, new_c = [], []
    for i in range(n):
        z = {}
        for x in "ifsou":
            theta = W[x].chunk(K, dim=1)
            conv = sum(T[k, i, j] * theta[k] @ h[j] for k in range(K) for j in range(n))
            z[x] = conv + word[x][i] + V[x] @ g
        exp_gate = {x: z[x].sigmoid().exp() for x in "ifs"}
        gate = {x: exp_gate[x] / sum(exp_gate.values()) for x in "ifs"}
        new_c.append(gate["f"] * c[i] + gate["s"] * c_g + gate["i"] * squash(z["u"]))
        new_h.append(z["o"].sigmoid() * new_c[i].tanh())
    return torch.stack(new_h), torch.stack(new_c)


def compute_eq_5(module, h, c, g, c_g):
    n = len(h)
    h_bar = sum(h) / n
    f_g = (module.W_g(g) + module.U_g(h_bar)).sigmoid().exp()
    f = [(module.W_f(g) + module.U_f(h[i])).sigmoid().exp() for i in range(n)]
    o_g = (module.W_og(g) + module.U_og(h_bar)).sigmoid()
    c_g = (f_g * c_g + sum(f[i] * c[i] for i in range(n))) / (f_g + sum(f))
    return o_g * c_g.tanh(), c_g


def compute_gclstm(module, e, T, squash, steps):
    n = len(e)
    state = [module.h0] * n, [torch.zeros(H)] * n, module.h0, torch.zeros(H)  # h, c, g and c_g
    for _ in range(steps):
        state = *compute_eq_4(module, squash, module.U(e), T, *state), *compute_eq_5(module, *state)
    return state[0], state[2]


def create_state(B, N):
    return create_inputs(h=(B, N, H), c=(B, N, H), g=(B, 1, H), c_g=(B, 1, H))


def pad_outputs(results):
    """Combine per-utterance outputs into padded batch outputs."""
    return tuple(map(pad_with_nan, zip(*results, strict=True)))


def test_eq_4_updates_the_words():
    def compute_reference(module, squash, Ue, T, h, c, g, c_g):
        rows = zip(Ue, T, h, c, g[:, 0], c_g[:, 0], strict=True)
        return pad_outputs(compute_eq_4(module, squash, *row) for row in rows)

    def create_case(B, N):
        inputs = create_inputs(Ue=(B, N, 5 * H)) | {"T": build_random_filters([N] * B)}
        return inputs | create_state(B, N)

    for squash in (torch.sigmoid, torch.tanh):
        module = randomize_weights(GCLSTM(E, H, K, steps=1, tanh=squash is torch.tanh))
        cases = [create_case(B, N) for B, N in SIZES]
        expected = partial(compute_reference, module, squash)
        check_function("GCLSTM.word_step", module.word_step, expected, cases, ["h", "c"], module)


def test_eq_5_updates_the_sentence_and_ignores_padding():
    module = randomize_weights(GCLSTM(E, H, K, steps=1, tanh=False))

    def compute_reference(mask, h, c, g, c_g):
        lengths = enumerate(mask.sum((1, 2)))
        outputs = [compute_eq_5(module, h[b, :n], c[b, :n], g[b, 0], c_g[b, 0]) for b, n in lengths]
        return [part[:, None] for part in pad_outputs(outputs)]

    masks = map(create_mask, LENGTHS)
    cases = [{"mask": mask[..., None]} | create_state(*mask.shape) for mask in masks]
    check_function(
        "GCLSTM.sentence_step", module.sentence_step, compute_reference, cases, ["g", "c_g"], module
    )


@pytest.mark.parametrize("tanh", [False, True])
def test_gclstm_forward_iterates_eq_4_and_5(tanh):
    module = randomize_weights(GCLSTM(E, H, K, steps=3, tanh=tanh))
    squash = torch.tanh if tanh else torch.sigmoid

    def compute_reference(e, T, mask):
        lengths = enumerate(mask.sum(1))
        h, g = pad_outputs(compute_gclstm(module, e[b, :n], T[b], squash, 3) for b, n in lengths)
        return h, g[:, None]

    lengths = [5, 3, 1]
    case = create_inputs(e=(3, 5, E)) | {
        "T": build_random_filters(lengths),
        "mask": create_mask(lengths),
    }
    check_function("GCLSTM.forward", module, compute_reference, [case], ["h", "g"], module)


@pytest.mark.parametrize("steps, tanh, window", [(1, True, 0), (2, False, 2)])
def test_config_reaches_the_gclstm_and_the_graph(build_model, steps, tanh, window):
    model = build_model(
        "graph2seq", width=H, order=K, steps=steps, tanh=tanh, graph="window", window=window
    )
    module, captured = randomize_weights(model.gclstm), []
    module.register_forward_hook(lambda _, args, out: captured.extend([args[0][0], *out]))
    model(model.prepare([("play", "some", "hip", "hop")]))
    e, h, g = captured
    A = torch.tensor([[float(0 < abs(i - j) <= window) for j in range(4)] for i in range(4)])
    expected = compute_gclstm(
        module, e, build_filters(A), torch.tanh if tanh else torch.sigmoid, steps
    )
    assert_close((h[0], g[0, 0]), expected)


def test_permuting_the_nodes_permutes_the_output():
    module, e = randomize_weights(GCLSTM(E, H, K, steps=3, tanh=True)), torch.randn(1, 5, E)
    A, order = dependency_graph(torch.tensor([[0, 2, 0, 2, 3]])), [3, 0, 4, 2, 1]
    h, g = module(e, build_filters(A), create_mask([5]))
    assert_close(
        module(e[:, order], build_filters(A[:, order][:, :, order]), create_mask([5])),
        (h[:, order], g),
    )


def compute_eq_6_and_7(module, words):
    def apply_convolution(conv, x, i):
        radius = conv.kernel_size[0] // 2
        window_indices = [j for j in range(len(x)) if abs(j - i) <= radius]
        return (
            conv.bias + sum(conv.weight[:, :, j - i + radius] @ x[j] for j in window_indices)
        ).relu()

    n = len(words)
    a, b, c = (layer(words).relu() for layer in module.narrow)
    branches = [
        [a[i], apply_convolution(module.conv3, b, i), apply_convolution(module.conv5, c, i)]
        for i in range(n)
    ]
    local = torch.stack([words[i] + module.merge(torch.cat(branches[i])) for i in range(n)])
    q, k, v = (local @ module.attention.in_proj_weight.T + module.attention.in_proj_bias).chunk(
        3, 1
    )
    heads = zip(q.chunk(5, 1), k.chunk(5, 1), v.chunk(5, 1), strict=True)
    attended = [(q_a @ k_a.T / math.sqrt(H / 5)).softmax(1) @ v_a for q_a, k_a, v_a in heads]
    z = local + module.attention.out_proj(torch.cat(attended, 1))
    return words * z.sigmoid()


def test_eq_6_and_7_gate_the_words_and_ignore_padding():
    module = randomize_weights(ContextGate(H))

    def compute_reference(h, mask):
        return pad_with_nan(compute_eq_6_and_7(module, h[b, :n]) for b, n in enumerate(mask.sum(1)))

    cases = [
        create_inputs(h=(*mask.shape, H)) | {"mask": mask} for mask in map(create_mask, LENGTHS)
    ]
    check_function("ContextGate.forward", module, compute_reference, cases, ["h_tilde"], module)


def compute_eq_8_to_10(module, words, g):
    h, c, y = module.W_0(words[-1]).tanh(), torch.zeros(7), torch.zeros(4)
    l_slots = []
    for word in words:
        h, c = module.lstm(torch.cat([y, word]), (h, c))
        l_slots.append(module.W_slot(h))
        y = l_slots[-1].softmax(0)
    h, c = module.lstm(torch.cat([y, g]), (h, c))
    return torch.stack(l_slots), module.W_intent(h)


def test_eq_8_to_10_and_the_intent_step_follows_the_last_word():
    module = randomize_weights(Decoder(H, 7, 4, 2))

    def compute_reference(words, g, mask):
        lengths = enumerate(mask.sum(1))
        return pad_outputs(compute_eq_8_to_10(module, words[b, :n], g[b, 0]) for b, n in lengths)

    cases = []
    for mask in map(create_mask, LENGTHS):
        B, N = mask.shape
        cases.append(create_inputs(words=(B, N, H), g=(B, 1, H)) | {"mask": mask})
    check_function(
        "Decoder.forward", module, compute_reference, cases, ["l_slot", "l_intent"], module
    )


@pytest.mark.parametrize(
    "decoder, uses_decoder",
    [("joint", [True, True]), ("slots", [True, False]), ("none", [False, False])],
)
@torch.enable_grad()
def test_decoder_ablations_bypass_the_lstm(build_model, decoder, uses_decoder):
    model = build_model("graph2seq", decoder=decoder, graph="window")
    l_slot, l_intent, _ = model(model.prepare([("play", "jazz")]))
    weight = model.decoder.lstm.weight_ih
    gradients = [
        torch.autograd.grad(logits.sum(), weight, retain_graph=True, allow_unused=True)[0]
        for logits in (l_slot, l_intent)
    ]
    assert [gradient is not None for gradient in gradients] == uses_decoder


def test_loss_matches_eq_11_to_13(build_model, sample):
    model = build_model("graph2seq", intent_weight=2.5, crf=False, graph="window")
    gold = sample["train"][:4]
    expected = 0
    for example in gold:
        [l_slot], [l_intent], _ = model(model.prepare([example.words]))
        y_slot, y_intent = l_slot.softmax(-1), l_intent.softmax(-1)
        L1 = -math.log(y_intent[model.labels.combinations.index(sorted(example.intents))])
        tag_ids = [model.labels.tags.index(tag) for tag in example.tags]
        L2 = -sum(math.log(y_slot[i, tag_id]) for i, tag_id in enumerate(tag_ids))
        expected += (2.5 * L1 + L2) / len(gold)
    assert model.loss(*prepare_batch(model, gold)).item() == pytest.approx(expected, rel=1e-4)


def test_decode_ranks_runners_up_by_summed_class_probability(build_model):
    model = build_model("graph2seq", graph="window")
    batch, classes = model.prepare([("play", "jazz")]), model.labels.combinations
    [p] = model(batch)[1].softmax(-1).tolist()
    winner = classes[p.index(max(p))]
    totals = {
        name: sum(q for q, intents in zip(p, classes, strict=True) if name in intents)
        for name in model.labels.intents
        if name not in winner
    }
    runners_up = sorted(totals.items(), key=lambda item: -item[1])
    expected = [*((name, max(p)) for name in winner), *runners_up][:5]
    [prediction] = model.decode(batch)
    assert list(prediction.intents) == winner
    assert list(prediction.ranking.items()) == [(name, pytest.approx(q)) for name, q in expected]
