"""Ridge regressions from moments, with the ridge chosen by generalised cross-validation.

The inputs' covariance is reduced to tridiagonal form once, after which each ridge costs O(n_features). A stream
solves a cell for every prediction, and an eigendecomposition would take ten times as long.
"""

import math

import numpy as np

from zonodl._core.arrays import FloatArray, IntArray
from zonodl._core.jit import kernel, simd_kernel

_RIDGES = np.array([1e100, *np.logspace(1.5, -4, 12), 1e-7, 1e-11])  # times the mean variance


@simd_kernel
def _dot(A: FloatArray, first: int, second: int, length: int) -> float:
    total = 0.0
    for j in range(length):
        total += A[first, j] * A[second, j]
    return total


@simd_kernel
def _reflect(A: FloatArray, mirror: int, row: int) -> None:
    """Apply to a row the reflection I - v v', where v is the part of row ``mirror`` left of the diagonal."""
    along = _dot(A, mirror, row, mirror)
    for j in range(mirror):
        A[row, j] -= along * A[mirror, j]


@simd_kernel
def _tridiagonalize(A: FloatArray) -> None:
    """Reduce the symmetric matrix at the top of A by Householder's reflections, and reflect the rows below it.

    The reflections are left under the diagonal, and the off-diagonal just above it. The last row is scratch.
    """
    d, last = A.shape[1], len(A) - 1
    for i in range(d - 1, 0, -1):
        norm = math.copysign(math.sqrt(_dot(A, i, i, i)), A[i, i - 1])
        A[i - 1, i] = -norm
        A[i, i - 1] += norm
        scale = 1 / math.sqrt(norm * A[i, i - 1]) if abs(norm) > 1e-100 else 0.0
        for j in range(i):
            A[i, j] *= scale
        for j in range(i):
            A[last, j] = _dot(A, i, j, i)
        half = _dot(A, i, last, i) / 2
        for j in range(i):
            A[last, j] -= half * A[i, j]
        for row in range(i):
            v, q = A[i, row], A[last, row]
            for j in range(i):
                A[row, j] -= v * A[last, j] + q * A[i, j]
        for row in range(d, last):
            _reflect(A, i, row)


@kernel
def _best_ridge(A: FloatArray, unexplained: float, count: float, solutions: FloatArray) -> float:
    """Replace the rows under a tridiagonal covariance by their best ridge solutions, and return the criterion.

    ``solutions`` is scratch, of shape (n_ridges, n_outputs + 1, n_features).
    """
    outputs, d = solutions.shape[1] - 1, A.shape[1]
    variance, best, least = 1e-4, 0, np.inf
    for i in range(d):
        variance += max(A[i, i], 0.0) / d
    for r in range(len(_RIDGES)):
        ridge, freedom, residual, inverse, rate = variance * _RIDGES[r], 0.0, unexplained, 0.0, 0.0
        for i in range(d):  # the pivots' rates of change with the ridge give the degrees of freedom
            factor = A[i - 1, i] * inverse
            pivot = A[i, i] + ridge - factor * A[i - 1, i]
            inverse = solutions[r, outputs, i] = 1 / pivot
            rate = 1 + factor * factor * rate
            freedom += 1 - ridge * rate * inverse if pivot > ridge / 2 else np.inf  # or rounding has won
        for o in range(outputs):
            carry = 0.0
            for i in range(d):
                carry = solutions[r, o, i] = (A[d + o, i] - A[i - 1, i] * carry) * solutions[r, outputs, i]
            carry = 0.0
            for i in range(d - 1, -1, -1):
                value = solutions[r, o, i] = solutions[r, o, i] - carry * solutions[r, outputs, i]
                carry = A[i - 1, i] * value
                residual -= value * (A[d + o, i] + ridge * value)
        # Counting each slope 1.4 times is the usual guard against this criterion's taste for overfitting.
        spare = 1 - (0.5 + 1.4 * freedom) / max(count, 1.0) if d else 1.0
        criterion = max(residual, 0.0) / (spare * spare)
        if spare > 0.05 and criterion < least:
            best, least = r, criterion
    for o in range(outputs):
        for i in range(d):
            A[d + o, i] = solutions[best, o, i]
    return least


@kernel
def _solve(
    state: FloatArray,
    origin: FloatArray,
    cells: IntArray,
    slopes: FloatArray,
    intercepts: FloatArray,
    losses: FloatArray,
    solutions: FloatArray,
) -> None:
    """Write the model of all cells together, and after it those of ``cells``. ``slopes`` starts at zero."""
    (_, outputs, d), width = slopes.shape, state.shape[1]
    overall, A = np.zeros((width, width)), np.zeros((width, d))
    for cell in range(len(state)):
        for i in range(width):
            for j in range(width):
                overall[i, j] += state[cell, i, j]
    scales = np.zeros(d)
    for j in range(d):
        square, mean = overall[1 + j, 1 + j] / overall[0, 0], overall[0, 1 + j] / overall[0, 0]
        if square - mean * mean > 1e-12 * square:
            scales[j] = 1 / math.sqrt(square - mean * mean)
    for index in range(len(slopes)):
        moments = state[cells[index - 1]] if index and state[cells[index - 1], 0, 0] > 0 else overall
        weight, unexplained = 1 / moments[0, 0], 0.0
        for i in range(d + outputs):  # the covariances with the standardised inputs
            mean, scale = moments[0, 1 + i] * weight, weight * (scales[i] if i < d else 1.0)
            for j in range(d):
                A[i, j] = (moments[1 + i, 1 + j] - mean * moments[0, 1 + j]) * scale * scales[j]
        for o in range(outputs):  # less what the overall model explains
            unexplained += (moments[1 + d + o, 1 + d + o] - moments[0, 1 + d + o] ** 2 * weight) * weight
            for j in range(d):
                A[-1, j] = slopes[0, o, j] / scales[j] if scales[j] else 0.0
            for j in range(d):
                explained = _dot(A, j, width - 1, d)
                unexplained -= (2 * A[d + o, j] - explained) * A[-1, j]
                A[d + o, j] -= explained
        _tridiagonalize(A)
        losses[index] = _best_ridge(A, unexplained, moments[0, 0], solutions)
        for o in range(outputs):
            for i in range(1, d):
                _reflect(A, i, d + o)
            intercepts[index, o] = origin[d + o] + moments[0, 1 + d + o] * weight
            for j in range(d):
                slopes[index, o, j] = slopes[0, o, j] + A[d + o, j] * scales[j]
                intercepts[index, o] -= slopes[index, o, j] * (origin[j] + moments[0, 1 + j] * weight)


def solve_ridges(
    state: FloatArray, origin: FloatArray, n_features: int, cells: IntArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the slopes, intercepts and criteria of some cells, shrunk towards the model of all cells together.

    ``state`` holds each cell's sums of outer products of (1, x, y), with (x, y) measured from ``origin``.
    An empty cell gets the overall model.
    """
    count, outputs = 1 + len(cells), len(origin) - n_features
    slopes, intercepts, losses = (
        np.zeros((count, outputs, n_features)),
        np.empty((count, outputs)),
        np.empty(count),
    )
    _solve(
        state, origin, cells, slopes, intercepts, losses, np.empty((len(_RIDGES), outputs + 1, n_features))
    )
    return slopes[1:], intercepts[1:], losses[1:]
