import math

import pytest
import torch
from grading import check_function

from joint_slu.graph import build_window_adjacency, chebyshev, dependency_graph, laplacian, rescale


def build_path_graph(n):
    return build_window_adjacency(torch.ones(n, dtype=torch.bool), 1).double()


def build_star_graph(n):
    A = torch.zeros(n, n).double()
    A[0, 1:] = A[1:, 0] = 1
    return A


def build_random_graph(n, seed):
    upper = (torch.rand(n, n, generator=torch.Generator().manual_seed(seed)) < 0.35).triu(1)
    return (upper | upper.T).double()


def get_edges(A):
    assert torch.equal(A, A.T) and set(A.unique().tolist()) <= {0, 1}
    return {tuple(pair) for pair in A.triu().nonzero().tolist()}


def test_dependency_graph_is_the_tree_plus_adjacent_words():
    # "show cheap flights to oslo", and one padding position
    A = dependency_graph(torch.tensor([0, 2, 0, 2, 3, -1]))
    assert get_edges(A) == {(0, 2), (0, 1), (1, 2), (2, 3), (3, 4)}


@pytest.mark.parametrize("window", [0, 1, 2, 3])
def test_window_adjacency_links_words_within_the_window(window):
    A = build_window_adjacency(torch.arange(7) < 5, window)
    assert get_edges(A) == {(i, j) for j in range(5) for i in range(j) if j - i <= window}


def apply_per_graph(equation, M):
    """Apply a single-matrix `equation` to M, or to each matrix if M is a batch."""
    return equation(M) if M.dim() == 2 else torch.stack([equation(matrix) for matrix in M])


def compute_laplacian(A):
    L = torch.eye(len(A))
    for i, j in A.nonzero().tolist():
        L[i, j] = -1 / math.sqrt(A[i].sum() * A[j].sum())
    return L


def rescale_laplacian(L):
    return 2 * L / torch.linalg.eigvalsh(L).max() - torch.eye(len(L))


def build_graphs():
    """One node and then three, unbatched and batched. Then batches with isolated nodes."""
    single_node, line, triangle = torch.zeros(1, 1), build_star_graph(3).float(), 1 - torch.eye(3)
    edge = torch.tensor([[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, 0.0]])
    pair = torch.stack([edge, triangle])
    larger = torch.stack([build_random_graph(7, seed) for seed in range(4)]).float()
    return [single_node, single_node[None], line, triangle[None], pair, larger]


def test_the_laplacian_is_symmetrically_normalized():
    def compute_reference(A):
        return apply_per_graph(compute_laplacian, A)

    check_function(
        "laplacian", laplacian, compute_reference, [{"A": A} for A in build_graphs()], ["L"]
    )


def test_the_rescaled_laplacian_uses_each_graphs_own_largest_eigenvalue():
    def compute_reference(L):
        return apply_per_graph(rescale_laplacian, L)

    cases = [{"L": apply_per_graph(compute_laplacian, A)} for A in build_graphs()]
    check_function("rescale", rescale, compute_reference, cases, ["L_tilde"])


def test_eq_2s_polynomials_match_the_closed_form():
    def compute_reference(L_tilde, K):
        def compute_polynomials(M):  # T_k(cos a) = cos(k a), for each eigenvalue cos a
            values, U = torch.linalg.eigh(M.double())
            angles = values.clamp(-1, 1).acos()
            return torch.stack([U @ torch.cos(k * angles).diag() @ U.T for k in range(K)]).float()

        return apply_per_graph(compute_polynomials, L_tilde)

    matrices = [
        apply_per_graph(lambda A: rescale_laplacian(compute_laplacian(A)), A)
        for A in build_graphs()
    ]
    cases = [{"L_tilde": L_tilde, "K": K} for L_tilde in matrices for K in (1, 2, 3, 5)]
    check_function("chebyshev", chebyshev, compute_reference, cases, ["T"])


@pytest.mark.parametrize("n", [2, 3, 8])
def test_laplacian_has_the_known_spectrum(n):
    spectra = [
        (build_path_graph(n), [1 - math.cos(math.pi * k / (n - 1)) for k in range(n)]),
        (build_star_graph(n), [0] + [1] * (n - 2) + [2]),
        (1 - torch.eye(n).double(), [0] + [n / (n - 1)] * (n - 1)),
    ]
    for A, expected in spectra:
        L = laplacian(A)
        assert torch.linalg.eigvalsh(L).tolist() == pytest.approx(expected, abs=1e-9)
        rescaled = [2 * value / max(expected) - 1 for value in expected]
        assert torch.linalg.eigvalsh(rescale(L)).tolist() == pytest.approx(rescaled, abs=1e-9)


@pytest.mark.parametrize("K", [1, 2, 3, 6])
@pytest.mark.parametrize("seed", range(5))
def test_eq_3_equals_eq_1_with_eq_2s_filter(K, seed):
    torch.manual_seed(seed)
    L, theta, x = (
        laplacian(build_random_graph(9, seed)),
        torch.randn(K).double(),
        torch.randn(9).double(),
    )
    lam, U = torch.linalg.eigh(L)
    angle = (2 * lam / lam.max() - 1).clamp(-1, 1).acos()
    g = sum(theta[k] * torch.cos(k * angle) for k in range(K))  # T_k(cos a) = cos(k a)
    T = chebyshev(rescale(L), K)
    torch.testing.assert_close(sum(theta[k] * T[k] @ x for k in range(K)), U @ g.diag() @ U.T @ x)


@pytest.mark.parametrize("A", [build_path_graph(9), build_star_graph(5), build_random_graph(12, 1)])
def test_chebyshev_term_k_reaches_exactly_k_hops(A):
    reachable = previous = torch.eye(len(A)).bool()
    for T_k in chebyshev(rescale(laplacian(A)), 6):
        assert (T_k[~reachable] == 0).all()
        assert (T_k[reachable & ~previous] != 0).all()
        previous, reachable = reachable, reachable | (reachable.double() @ A > 0)


def test_filters_are_padding_invariant_and_finite_for_one_word():
    trees = [[0], [1, 1], [1, 1, 1], [0, 2, 0, 2, 3]]
    padded_heads = torch.tensor([tree + [-1] * (5 - len(tree)) for tree in trees])
    batch = chebyshev(rescale(laplacian(dependency_graph(padded_heads))), 3)
    for T, tree in zip(batch, trees, strict=True):
        unbatched = chebyshev(rescale(laplacian(dependency_graph(torch.tensor(tree)))), 3)
        torch.testing.assert_close(T[:, : len(tree), : len(tree)], unbatched)
        assert not T[:, : len(tree), len(tree) :].any()
