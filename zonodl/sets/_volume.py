r"""Exact zonotope volume, :math:`2^n \sum_S |\det G_S|`, and its derivatives in the scales.

These functions take plain generator matrices, for the packages that optimise over zonotopes.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from zonodl._core.arrays import FloatArray
from zonodl._core.errors import LimitError
from zonodl._core.parallel import thread_map

EXACT_LIMIT = 1e10  # in units of work(): several seconds
_THREADS_FROM = 1e6
_CHUNKS = 8  # fixed, so that the sum is the same on any number of threads
NO_PAIRS = np.empty((0, 0))


@dataclass(frozen=True)
class VolumeShares:
    """How a zonotope's volume is shared among its generators, which gives its derivatives.

    Attributes
    ----------
    log_volume : float
    pairs : ndarray of shape (n_generators, n_generators)
        The share of the terms that hold both i and j: ``s_i s_j (d2 vol / ds_i ds_j) / vol``.
    singles : ndarray of shape (n_generators,)
        The share of the terms that hold j: ``s_j (d vol / ds_j) / vol``. They sum to the dimension.
    error : float
        The 95% half-width of ``log_volume`` if it was sampled, otherwise 0.
    """

    log_volume: float
    pairs: FloatArray
    singles: FloatArray
    error: float = 0.0

    @classmethod
    def from_pair_sums(
        cls, log_volume: float, sums: FloatArray, dim: int, error: float = 0.0
    ) -> "VolumeShares":
        """Normalise a kernel's lower triangle: each subset holds ``dim (dim - 1) / 2`` pairs."""
        pairs = (sums + sums.T) * (math.comb(dim, 2) / sums.sum())
        return cls(log_volume, pairs, pairs.sum(axis=1) / (dim - 1), error)


@lru_cache(maxsize=256)
def work(dim: int, count: int, *, shares: bool = False) -> float:
    """Estimate the exact kernel's cost for ``count >= dim`` generators, in about nanoseconds."""
    reduction = float(dim * dim * count)
    n = dim if shares else min(dim, count - dim)
    if n < 2:
        return reduction
    if math.lgamma(count + 1) - math.lgamma(n + 1) - math.lgamma(count - n + 1) > 100:
        return math.inf
    spare = count - n
    nodes = sum(
        math.comb(spare + k, k) * (n - k) * (20 + (n - k + spare / (k + 1)) / 4) for k in range(1, n - 1)
    )
    by_pairs = math.comb(count, n) / (2 if shares else 5)
    by_sorting = math.inf if shares else 60 * math.comb(count - 1, n - 1)
    return reduction + nodes + min(by_pairs, by_sorting)


def within_exact_limit(dim: int, count: int) -> bool:
    """Say whether the exact volume of ``count`` generators in ``dim`` dimensions is affordable."""
    return count < dim or work(dim, count) <= EXACT_LIMIT


def reduce_generators(generators: FloatArray) -> tuple[float, FloatArray, FloatArray]:
    """Write ``generators = B @ reduced`` with a basis B among them, which takes out units and skew.

    Returns the log volume of B's parallelotope (``-inf`` if flat), ``reduced``, and a 0/1 flag on B's columns.
    """
    from ._volume_kernels import row_reduce

    reduced = np.array(generators, dtype=np.float64, order="C")
    basis = np.zeros(reduced.shape[1])
    return len(reduced) * math.log(2) + row_reduce(reduced, basis), reduced, basis


def fewest_rows(reduced: FloatArray, basis: FloatArray) -> FloatArray:
    """Return ``[I T]`` or ``[I T']``, whichever has fewer rows. They have the same minors, and so the same sum."""
    n, N = reduced.shape
    if n <= N - n:
        return reduced
    return np.ascontiguousarray(np.hstack([np.eye(N - n), reduced[:, basis == 0].T]))


def _subset_sum(G: FloatArray, *, shares: bool) -> tuple[float, FloatArray]:
    from ._volume_kernels import exact_sum, planar_sum

    n, N = G.shape
    chunks = _CHUNKS if n > 2 and work(n, N, shares=shares) > _THREADS_FROM else 1

    def chunk_sum(first: int) -> tuple[float, FloatArray]:
        pairs = np.zeros((N, N)) if shares else NO_PAIRS
        if n == 2:
            return planar_sum(G[0], G[1], N, 1.0, np.zeros(N), pairs), pairs
        return exact_sum(G, first, chunks, pairs), pairs

    totals, pairs = zip(*thread_map(chunk_sum, range(chunks)), strict=True)
    return sum(totals), sum(pairs[1:], pairs[0])


def log_zonotope_volume(generators: FloatArray) -> float:
    """Return the log of the exact volume, ``-inf`` if flat. Raises LimitError past the exact limit."""
    n, N = generators.shape
    if not within_exact_limit(n, N):
        generators = generators[:, generators.any(axis=0)]
        N = generators.shape[1]
    if n > N:
        return -math.inf
    if not within_exact_limit(n, N):
        raise LimitError(
            f"The exact volume of {N} generators in {n} dimensions would take too long. "
            "Use estimate_volume(), which samples it and gives an error bar."
        )
    log_basis, reduced, basis = reduce_generators(generators)
    if log_basis == -math.inf or n == N:
        return log_basis
    reduced = fewest_rows(reduced, basis)
    total = np.abs(reduced).sum() if len(reduced) == 1 else _subset_sum(reduced, shares=False)[0]
    return log_basis + math.log(total)


def zonotope_volume(generators: FloatArray) -> float:
    """Return the exact volume. Raises LimitError past the exact limit."""
    with np.errstate(over="ignore"):
        return float(np.exp(log_zonotope_volume(generators)))


def volume_shares(generators: FloatArray) -> VolumeShares:
    """Return the exact volume with its gradient and Hessian, for spanning generators in two dimensions or more."""
    log_basis, reduced, _ = reduce_generators(generators)
    total, sums = _subset_sum(reduced, shares=True)
    return VolumeShares.from_pair_sums(log_basis + math.log(total), sums, len(reduced))
