"""The checks on each call of a compiled problem: whether its units still suit, and how good an answer is."""

import numpy as np
from scipy import sparse

from zonodl._core.arrays import FloatArray, IntArray
from zonodl._core.jit import kernel

from ._program import Program


def has_drifted(matrix: sparse.csr_array, reference: FloatArray) -> bool:
    """Tell whether a row or column has changed too much in size since ``reference = extents(matrix)``."""
    now = extents(matrix)
    return bool(((now > 100 * reference) | ((now > 0) & (now < reference / 100))).any())


def extents(matrix: sparse.csr_array) -> FloatArray:
    """Return the largest magnitude in each row and then in each column."""
    largest = np.zeros(sum(matrix.shape))
    _extents(matrix.indptr, matrix.indices, matrix.data, largest)
    return largest


@kernel
def _extents(starts: IntArray, columns: IntArray, entries: FloatArray, largest: FloatArray) -> None:
    m = len(starts) - 1
    for i in range(m):
        for k in range(starts[i], starts[i + 1]):
            largest[i] = max(largest[i], abs(entries[k]))
            largest[m + columns[k]] = max(largest[m + columns[k]], abs(entries[k]))


def assess(program: Program, x: FloatArray, y: FloatArray) -> tuple[float, float]:
    """Return the objective and the largest relative error in feasibility, stationarity and slackness."""
    P, A = program.P, program.A
    return _assess(
        P.indptr, P.indices, P.data, program.q, A.indptr, A.indices, A.data, program.b,
        program.n_equalities, x, y, np.empty((2, len(x))),
    )  # fmt: skip


@kernel
def _assess(
    p_starts: IntArray, p_columns: IntArray, p_entries: FloatArray, q: FloatArray,
    a_starts: IntArray, a_columns: IntArray, a_entries: FloatArray, b: FloatArray,
    n_equalities: int, x: FloatArray, y: FloatArray, work: FloatArray,
) -> tuple[float, float]:  # fmt: skip
    gradient, terms = work[0], work[1]
    objective = size = curvature = slope = 0.0
    for j in range(len(x)):
        total = 0.0
        for k in range(p_starts[j], p_starts[j + 1]):
            total += p_entries[k] * x[p_columns[k]]
            curvature = max(curvature, abs(p_entries[k]))
        objective += x[j] * (0.5 * total + q[j])
        gradient[j], terms[j] = total + q[j], 0.0
        size, slope = max(size, abs(x[j])), max(slope, abs(q[j]))
    # A solution at the origin has no size of its own; the smallest datum lends it one.
    smallest = slope / curvature if slope > 0 and curvature > 0 else np.inf
    for i in range(len(b)):
        if b[i] != 0:
            smallest = min(smallest, abs(b[i]))
    size = max(size, min(smallest, 1.0))
    slope = max(slope, curvature * size)
    if slope == 0:  # a feasibility problem
        slope = 1.0

    error = 0.0
    for i in range(len(b)):
        excess, reach, largest = -b[i], abs(b[i]), 0.0
        multiplier = y[i] if i < n_equalities else max(y[i], 0.0)
        for k in range(a_starts[i], a_starts[i + 1]):
            entry, j = a_entries[k], a_columns[k]
            excess += entry * x[j]
            reach += abs(entry * x[j])
            largest = max(largest, abs(entry))
            gradient[j] += entry * multiplier
            terms[j] += abs(entry * multiplier)
        if largest == 0:  # a constraint on the parameters alone
            largest = 1.0
        reach += 1e-4 * largest * size  # each row answers to its own terms, unless they all vanish
        if i < n_equalities or excess > 0:
            error = max(error, abs(excess) / reach)
        else:
            error = max(error, -excess * min(multiplier / (slope * size), 1 / (reach + largest * size)))
        objective += 0.0 * y[i]  # carries a NaN through
    for j in range(len(x)):
        error = max(error, abs(gradient[j]) / (slope + 1e-3 * terms[j]))
    return objective, error if abs(objective) < np.inf else np.inf
