"""Word graphs and the spectral filters on them, dense and batched (Graph-to-Seq, section 3.2).

A convolution over a sentence mixes each word with its neighbours to the left and right. A graph
has no left or right, so a graph convolution is built in three steps instead.

1. The adjacency matrix A says which nodes are joined.
2. The Laplacian L, made from A, turns a signal x (a number per node) into how far each node
   stands out from its neighbours. Its eigenvectors U are the graph Fourier basis: a small
   eigenvalue λ belongs to a smooth one and a large λ to an oscillating one. To filter x is to scale
   each component by some g(λ), which is eq. 1:  U g(Λ) Uᵀ x.
3. If g is a polynomial, then U g(Λ) Uᵀ = g(L), and no eigenvector is needed. Each power of L
   reaches one hop further, so K terms reach K − 1 hops. That is eq. 2 and 3, and a network learns
   the K coefficients.

Every function takes any leading batch axes. N is the number of nodes. Padding is a node with no
edges, and changes nothing for the others.
"""

import torch
from torch import Tensor


def build_window_adjacency(mask: Tensor, window: int) -> Tensor:
    """(..., N) -> (..., N, N): join each word to those at most `window` positions away.

    These are the n-gram graphs of Tables 4 and 5. `mask` is false at padding.

    >>> build_window_adjacency(torch.tensor([True, True, True]), 1).int().tolist()
    [[0, 1, 0], [1, 0, 1], [0, 1, 0]]
    """
    position = torch.arange(mask.shape[-1], device=mask.device)
    distance = (position[:, None] - position).abs()
    return ((distance > 0) & (distance <= window) & mask[..., None] & mask[..., None, :]).float()


def dependency_graph(heads: Tensor) -> Tensor:
    """(..., N) -> (..., N, N): the paper's dialogue graph (section 3.3 and Figure 2).

    `heads[i]` is the word that word i depends on: itself for the root, and -1 for padding.
    The tree's edges run both ways, each word is joined to the next and the previous one, and no
    word is joined to itself. In "play some jazz", "some" depends on "jazz", and "jazz" on "play":

    >>> dependency_graph(torch.tensor([0, 2, 0])).int().tolist()
    [[0, 1, 1], [1, 0, 1], [1, 1, 0]]
    """
    position = torch.arange(heads.shape[-1], device=heads.device)
    to_head = (heads[..., None] == position) & (heads != position)[..., None]
    return (to_head | to_head.mT).float().maximum(build_window_adjacency(heads >= 0, 1))


def build_identity_like(M: Tensor) -> Tensor:
    return torch.eye(M.shape[-1], dtype=M.dtype, device=M.device).expand_as(M)


def laplacian(A: Tensor) -> Tensor:
    """The normalised Laplacian, L = I − D^-½ A D^-½, where D holds each node's number of edges.

    Dividing by the degrees keeps a high-degree node from dominating its neighbours, and puts every
    eigenvalue in [0, 2]. A and L are (..., N, N). For a node with no edges, D^-½ is 0.

    >>> laplacian(torch.tensor([[0.0, 1.0], [1.0, 0.0]])).tolist()
    [[1.0, -1.0], [-1.0, 1.0]]
    """
    degree = A.sum(-1)
    d = torch.where(degree > 0, degree.rsqrt(), 0)  # an isolated node has no neighbours to average
    return build_identity_like(A) - d[..., :, None] * A * d[..., None, :]


def rescale(L: Tensor) -> Tensor:
    """L̃ = 2 L / λmax − I, which moves the eigenvalues into [−1, 1], where T_k is bounded.

    λmax is each graph's own. It is at least 1, the mean of L's diagonal, so the division is safe,
    and the eigenvalue 1 that each padding node adds never displaces it. L and L̃ are (..., N, N).

    >>> rescale(torch.tensor([[1.0, -1.0], [-1.0, 1.0]])).round().tolist()
    [[0.0, -1.0], [-1.0, 0.0]]
    """
    lambda_max = torch.linalg.eigvalsh(L)[..., -1, None, None]
    return 2 * L / lambda_max - build_identity_like(L)


def chebyshev(L_tilde: Tensor, K: int) -> Tensor:
    """Eq. 2, (..., N, N) -> (..., K, N, N): T_0 = I, T_1 = L̃, T_k = 2 L̃ T_k−1 − T_k−2.

    Plain powers of L would span the same filters, but they grow and become nearly collinear. These
    stay within [−1, 1] and distinct, so their coefficients are easy to learn.

    >>> chebyshev(torch.tensor([[0.5]]), 4).flatten().tolist()
    [1.0, 0.5, -0.5, -1.0]
    """
    T = [build_identity_like(L_tilde), L_tilde]
    while len(T) < K:
        T.append(2 * L_tilde @ T[-1] - T[-2])
    return torch.stack(T[:K], dim=-3)
