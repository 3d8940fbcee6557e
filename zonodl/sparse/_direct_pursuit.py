"""OMP on explicit residuals, by Gram-Schmidt.

It needs no Gram matrix, so it serves a few signals or a huge dictionary, and it stays accurate on the nearly
dependent supports that the Gram kernel declines.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from zonodl._core.arrays import FloatArray, IntArray
from zonodl._core.jit import simd_kernel

# The order-recursive score divides by a squared distance. Adding more than its rounding error sends near ties
# to the atom that is furthest from the span, not to the one whose distance is least certain.
PIVOT_DOUBT = 1e-13


_BLOCK_ENTRIES = 2**18
_BASIS_ENTRIES = 2**23

# For each signal: its atoms in the order chosen, their coefficients at unit norms, and how many there are.
Padded: TypeAlias = tuple[NDArray[np.int32], FloatArray, IntArray]


class StepRule(NamedTuple):
    """How atoms are chosen. A residual of ``floor``, relative to its signal, is rounding."""

    sparsity: int
    order_recursive: bool
    floor: float


def padded_codes(n_signals: int, sparsity: int) -> Padded:
    """Return room for the codes of a block, with no atom chosen."""
    shape = n_signals, sparsity
    return np.empty(shape, np.int32), np.empty(shape), np.zeros(n_signals, np.int64)


@simd_kernel
def _advance(
    entries: FloatArray,
    strides: tuple[int, int],
    inverse_norms: FloatArray,
    goals: FloatArray,
    floor: float,
    min_distance: float,
    residuals: FloatArray,
    correlations: FloatArray,
    outside: FloatArray | None,
    steps: FloatArray,
    basis: FloatArray,
    inverse: FloatArray,
    supports: NDArray[np.int32],
    values: FloatArray,
    counts: IntArray,
    scores: FloatArray,
    k: int,
) -> bool:
    """Give a k-th atom to each signal that still needs one, and say whether any took it.

    ``scores`` arrives holding the atoms' products with the newest direction, or at first with the signal.
    """
    n_atoms, dim = scores.shape[1], residuals.shape[1]
    advanced = False
    for signal in range(len(residuals)):
        energy = 0.0
        for t in range(dim):
            energy += residuals[signal, t] * residuals[signal, t]
        if counts[signal] < k or energy <= goals[signal] * goals[signal]:
            continue
        step = steps[signal]
        for j in range(n_atoms):
            along = scores[signal, j] * inverse_norms[j]
            correlation = correlations[signal, j] - step * along if k else along
            correlations[signal, j], score = correlation, correlation * correlation
            if outside is not None:
                pivot = outside[signal, j] - along * along if k else 1.0
                outside[signal, j] = pivot
                score = score / (pivot + PIVOT_DOUBT) if pivot > min_distance * min_distance else 0.0
            scores[signal, j] = score
        best, best_score = 0, -1.0
        for j in range(n_atoms):
            if scores[signal, j] > best_score:
                best, best_score = j, scores[signal, j]
        for t in range(dim):
            basis[k, signal, t] = entries[best * strides[0] + t * strides[1]] * inverse_norms[best]
        inverse[k, signal, k], values[signal, k] = 1.0, 0.0
        for _ in range(2):  # the second pass removes what rounding left of the first
            for i in range(k):
                overlap = 0.0
                for t in range(dim):
                    overlap += basis[i, signal, t] * basis[k, signal, t]
                for t in range(dim):
                    basis[k, signal, t] -= overlap * basis[i, signal, t]
                for t in range(i + 1):
                    inverse[k, signal, t] -= overlap * inverse[i, signal, t]
        pivot, step = 0.0, 0.0
        for t in range(dim):
            pivot += basis[k, signal, t] * basis[k, signal, t]
            step += basis[k, signal, t] * residuals[signal, t]
        distance = np.sqrt(pivot)
        growth = 0.0
        for t in range(k + 1):
            growth += abs(inverse[k, signal, t])
        # Stop before the coefficients grow so large that rounding them would spoil the fit.
        if distance <= min_distance * (growth / 10 if growth > 10 else 1.0) or abs(step) <= floor * distance:
            continue
        scale = 1.0 / distance
        step *= scale
        for t in range(dim):
            basis[k, signal, t] *= scale
            residuals[signal, t] -= step * basis[k, signal, t]
        for t in range(k + 1):
            inverse[k, signal, t] *= scale
            values[signal, t] += step * inverse[k, signal, t]
        supports[signal, k], steps[signal], counts[signal] = best, step, k + 1
        advanced = True
    return advanced


class DirectPursuit:
    """Contiguous float64 atoms of moderate size, with one over their norms."""

    def __init__(self, atoms: FloatArray, inverse_norms: FloatArray, rule: StepRule) -> None:
        self.atoms, self.rule = atoms, rule
        affordable = _BASIS_ENTRIES // (rule.sparsity * atoms.shape[1])
        self.block = max(1, min(max(32, _BLOCK_ENTRIES // sum(atoms.shape)), affordable))
        # One compiled kernel then serves atoms in either order, writable or not.
        entries = atoms.ravel("K")
        entries.setflags(write=False)
        self.data = entries, (atoms.strides[0] // 8, atoms.strides[1] // 8), inverse_norms

    def __call__(self, residuals: FloatArray, goals: FloatArray) -> Padded:
        """Code unit signals, and overwrite them with their residuals."""
        (n_signals, dim), (sparsity, order_recursive, floor) = residuals.shape, self.rule
        results = padded_codes(n_signals, sparsity)
        basis, inverse = np.zeros((sparsity, n_signals, dim)), np.zeros((sparsity, n_signals, sparsity))
        scores = residuals @ self.atoms.T
        correlations, outside = np.empty_like(scores), np.empty_like(scores) if order_recursive else None
        min_distance = max(1e-7, 100 * floor)  # from the span, below which a unit atom adds nothing
        state = residuals, correlations, outside, np.empty(n_signals), basis, inverse
        arguments = (*self.data, goals, floor, min_distance, *state, *results, scores)
        for k in range(sparsity):
            if k:
                np.matmul(basis[k - 1], self.atoms.T, out=scores)
            if not _advance(*arguments, k):
                break
        return results
