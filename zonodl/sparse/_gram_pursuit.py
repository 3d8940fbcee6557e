"""Batch OMP on the Gram matrix: search in single precision, decide in double.

The correlations with all atoms are kept in float32, which halves the work, together with a bound on
their rounding error. Every atom that could be the best within that bound is scored again in float64,
so the choices and the coefficients are those of a double-precision pursuit.

Atoms and signals have unit norm. ``inverse`` is the inverse of the Cholesky factor of the chosen atoms'
Gram matrix: its row k gives the k-th orthonormal direction as a combination of those atoms. It is
mirrored across the diagonal, so that its columns are read as rows.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from zonodl._core.arrays import FloatArray, IntArray
from zonodl._core.jit import simd_kernel
from zonodl._core.parallel import thread_map

from ._direct_pursuit import PIVOT_DOUBT, Padded, StepRule, padded_codes

Singles = NDArray[np.float32]

MAX_ATOMS = 4096  # a power of two; the two Gram matrices then take 200 MB
DECLINED = -1  # in place of a count: the Gram matrix cannot resolve this signal
SHARED_WORK = 2**24  # multiplications; fewer are done before another thread would wake

_BLOCK_ENTRIES = 2**18
_PANEL = 128
_VECTOR = 32  # padding the atoms to a multiple of this leaves the vector loops no remainder
_ROUNDING = 2.0**-24
_MAX_GROWTH = 1e3  # coefficients lose about growth² units of rounding
_RESOLUTION = 1e-9  # the smallest energy or score that is told from zero


@simd_kernel
def _near_argmax(scores: Singles, row: int) -> int:
    """Find a magnitude within 0.05% of the largest. The index rides in the low bits, so this vectorises."""
    best = np.int32(0)
    for j in range(scores.shape[1]):
        key = np.int32((np.float32(scores[row, j]).view(np.int32) & (2**31 - MAX_ATOMS)) | j)
        best = key if key > best else best
    return int(best & (MAX_ATOMS - 1))


@simd_kernel
def _count_reaching(scores: Singles, row: int, threshold: np.float32) -> int:
    count = np.int32(0)
    for j in range(scores.shape[1]):
        count = np.int32(count + (abs(scores[row, j]) >= threshold))
    return int(count)


@simd_kernel
def _pursue(
    atoms: FloatArray,
    gram: FloatArray,
    gram32: Singles,
    signals: FloatArray,
    goals: FloatArray,
    floor: float,
    correlations: Singles,
    outside: Singles | None,
    sums: Singles,
    scores: Singles,
    work: FloatArray,
    inverse: FloatArray,
    chosen: NDArray[np.uint32],
    weights: Singles,
    supports: NDArray[np.int32],
    values: FloatArray,
    counts: IntArray,
) -> None:
    """Code each signal until its residual norm is at most its goal or its row of ``supports`` is full.

    Each step adds a combination of Gram rows to ``sums``, and then searches ``scores``. In plain OMP both are
    ``correlations`` itself, and ``outside`` is None, so that the other variant is not compiled. There, ``sums``
    takes the newest direction's overlap with each atom, and ``outside`` their squared distances from the span.
    """
    n_atoms, dim = atoms.shape
    width, sparsity = correlations.shape[1], supports.shape[1]
    # Rows of the work array. Slices would cost an atomic reference count each.
    steps, products, overlaps, best_overlaps = 0, 1, 2, 3
    for signal in range(len(signals)):
        row = signal if outside is None else 0
        energy, k, step = 1.0, 0, 0.0
        slack, outside_slack = (dim + 4) * _ROUNDING, 0.0
        if outside is not None:
            for j in range(width):
                outside[j] = 1.0

        while k < sparsity:
            if energy < _RESOLUTION:
                energy = 0.0
                for t in range(dim):
                    entry = signals[signal, t]
                    for i in range(k):
                        entry -= values[signal, i] * atoms[chosen[i], t]
                    energy += entry * entry
                k = DECLINED if energy > goals[signal] ** 2 else k
                break
            if energy <= goals[signal] ** 2:
                break

            for i in range(0, k, 4):
                a, b, c, d = chosen[i], chosen[i + 1], chosen[i + 2], chosen[i + 3]
                wa, wb, wc, wd = weights[i], weights[i + 1], weights[i + 2], weights[i + 3]
                for j in range(width):
                    sums[row, j] += (
                        wa * gram32[a, j] + wb * gram32[b, j] + wc * gram32[c, j] + wd * gram32[d, j]
                    )
            if outside is not None:
                step32, up, down = np.float32(step), np.float32(slack), np.float32(outside_slack)
                tiny = np.float32(PIVOT_DOUBT)
                for j in range(width):
                    along = sums[0, j]
                    correlation32, distance = (
                        correlations[signal, j] - step32 * along,
                        outside[j] - along * along,
                    )
                    sums[0, j], correlations[signal, j], outside[j] = 0.0, correlation32, distance
                    top, bottom = abs(correlation32) + up, distance - down
                    scores[0, j] = top * top / (bottom if bottom > tiny else tiny)

            # Score the favourite exactly, then any rival whose bound reaches that score.
            favourite = _near_argmax(scores, row)
            candidate = favourite = favourite if favourite < n_atoms else 0
            best, best_score, best_correlation, best_pivot = 0, -1.0, 0.0, 0.0
            rival = 0
            while candidate < n_atoms:
                atom = np.uint32(candidate)
                correlation, pivot = 0.0, gram[atom, atom]
                for i in range(k):
                    other = chosen[i]
                    work[products, i] = gram[other if other > atom else atom, atom if other > atom else other]
                for t in range(dim):
                    correlation += atoms[atom, t] * signals[signal, t]
                for i in range(k):
                    overlap = 0.0
                    for t in range(i + 1):
                        overlap += inverse[i, t] * work[products, t]
                    work[overlaps, i] = overlap
                    correlation -= overlap * work[steps, i]
                    pivot -= overlap * overlap
                score = abs(correlation) if outside is None else correlation**2 / (abs(pivot) + PIVOT_DOUBT)
                if score > best_score or (score == best_score and candidate < best):
                    best, best_score, best_correlation, best_pivot = candidate, score, correlation, pivot
                    overlaps, best_overlaps = best_overlaps, overlaps
                threshold = np.float32(best_score * (1 - 1e-6) - (slack if outside is None else 0.0))
                if candidate == favourite and _count_reaching(scores, row, threshold) <= 1:
                    break
                while rival < n_atoms and (rival == favourite or abs(scores[row, rival]) < threshold):
                    rival += 1
                candidate = rival
                rival += 1

            if abs(best_correlation) < floor or best_pivot < _MAX_GROWTH**-2:
                k = DECLINED
                break
            scale = 1.0 / np.sqrt(best_pivot)
            step = best_correlation * scale
            growth, values[signal, k] = 0.0, 0.0
            for t in range(k + 1):
                entry = 1.0 if t == k else 0.0
                for i in range(np.uint64(t), np.uint64(k)):
                    entry -= work[best_overlaps, i] * inverse[t, i]
                entry *= scale
                inverse[k, t] = inverse[t, k] = entry
                values[signal, t] += step * entry
                weights[t] = -step * entry if outside is None else entry
                growth += abs(entry)
            if growth > _MAX_GROWTH:
                k = DECLINED
                break
            supports[signal, k], work[steps, k] = best, step
            chosen[k] = chosen[k + 1] = chosen[k + 2] = chosen[k + 3] = best
            weights[k + 1] = weights[k + 2] = weights[k + 3] = 0.0
            energy -= step * step
            k += 1
            drift = (k + 4) * _ROUNDING * growth
            slack += abs(step) * drift + (k + 1) * _ROUNDING
            if outside is not None:
                outside_slack += 2 * drift + 2 * _ROUNDING
                outside[best] = np.inf
        counts[signal] = k


def _aligned(rows: int, columns: int) -> Singles:
    """Return an empty float32 array that starts on a cache line, so that no vector load straddles two."""
    memory = np.empty(rows * columns + 16, np.float32)
    start = -memory.ctypes.data % 64 // 4
    return memory[start : start + rows * columns].reshape(rows, columns)


class GramPursuit:
    """Unit atoms with their Gram matrix: all of it in float32, and its lower triangle in float64."""

    def __init__(self, atoms: FloatArray, rule: StepRule, n_jobs: int | None) -> None:
        n_atoms, dim = atoms.shape
        self.atoms, self.rule, self.width = atoms, rule, -(-n_atoms // _VECTOR) * _VECTOR
        self.block = max(128, _BLOCK_ENTRIES // (self.width + 2 * dim))
        self.atoms32 = np.zeros((self.width, dim), np.float32)
        self.atoms32[:n_atoms] = atoms
        stride = self.width + _VECTOR // 2  # rows a power of two apart would evict each other from the cache
        self.gram, self.gram32 = np.empty((n_atoms, stride)), _aligned(n_atoms, stride)
        self.gram32[:, n_atoms:] = 0.0
        threads = n_jobs if n_atoms**2 * dim > SHARED_WORK else 1
        thread_map(self._fill_panel, reversed(range(0, n_atoms, _PANEL)), n_jobs=threads)

    def _fill_panel(self, start: int) -> None:
        stop = min(start + _PANEL, len(self.atoms))
        rows = slice(start, stop)
        panel = np.matmul(self.atoms[rows], self.atoms[:stop].T, out=self.gram[rows, :stop])
        self.gram32[rows, :stop] = panel
        self.gram32[:start, rows] = self.gram32[rows, :start].T

    def __call__(self, signals: FloatArray, goals: FloatArray) -> Padded:
        """Code unit signals. A count of ``DECLINED`` leaves that signal to the direct pursuit."""
        n_signals, (sparsity, order_recursive, floor) = len(signals), self.rule
        singles = _aligned(n_signals + 3, self.width)
        correlations, spare = singles[:n_signals], singles[n_signals:]
        np.matmul(signals.astype(np.float32), self.atoms32.T, out=correlations)
        spare[:] = 0.0
        search = (spare[0], spare[1:2], spare[2:]) if order_recursive else (None, correlations, correlations)
        workspace = (
            np.empty((4, sparsity)),
            np.empty((sparsity, sparsity)),
            np.empty(sparsity + 3, np.uint32),
            np.empty(sparsity + 3, np.float32),
        )
        results = padded_codes(n_signals, sparsity)
        data = self.atoms, self.gram, self.gram32, signals, goals, max(floor, _RESOLUTION), correlations
        arguments: tuple[Any, ...] = (*data, *search, *workspace, *results)
        _pursue(*arguments)
        return results
