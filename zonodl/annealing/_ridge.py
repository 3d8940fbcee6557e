"""Ridge regressions from moments, with the ridge chosen by generalised cross-validation.

The inputs' covariance is reduced to tridiagonal form once, after which each ridge costs O(n_features). A stream
solves a cell for every prediction, and an eigendecomposition would take ten times as long.
"""

import math

import numpy as np

from zonodl._core.arrays import FloatArray, IntArray
from zonodl._core.jit import simd_kernel

_RIDGES = np.array([1e100, *np.logspace(1.5, -4, 12), 1e-7, 1e-11])  # times the mean variance
_COUNT = len(_RIDGES)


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


@simd_kernel
def _improve(moments: FloatArray, scales: FloatArray, slopes: FloatArray) -> float:
    """Add to ``slopes`` the ridge regression of what they leave unexplained, and return its criterion."""
    outputs, d = slopes.shape
    count, A = moments[0, 0], np.zeros((d + outputs + 1, d))
    weight, unexplained, variance = 1 / count, 0.0, 0.0
    for i in range(d + outputs):
        mean = moments[0, 1 + i] * weight
        for j in range(d):
            A[i, j] = (moments[1 + i, 1 + j] - mean * moments[0, 1 + j]) * weight
        if i >= d:
            unexplained += moments[1 + i, 1 + i] * weight - mean * mean
            for j in range(d):
                explained = 0.0
                for column in range(d):
                    explained += A[j, column] * slopes[i - d, column]
                unexplained -= (2 * A[i, j] - explained) * slopes[i - d, j]
                A[i, j] -= explained
    for i in range(d + outputs):
        scale = scales[i] if i < d else 1.0
        for j in range(d):
            A[i, j] *= scale * scales[j]
        variance += A[i, i] / d if i < d else 0.0
    _tridiagonalize(A)

    # Solve for each ridge. The pivots' rates of change with the ridge give the degrees of freedom.
    inverses, solutions = np.zeros((d, _COUNT)), np.zeros((outputs * d, _COUNT))
    best, least = 0, np.inf
    for r in range(_COUNT):
        ridge = (max(variance, 0.0) + 1e-4) * _RIDGES[r]
        freedom, residual, inverse, rate = 0.0, unexplained, 0.0, 0.0
        for i in range(d):
            factor = A[i - 1, i] * inverse
            pivot = A[i, i] + ridge - factor * A[i - 1, i]
            inverse = inverses[i, r] = 1 / pivot
            rate = 1 + factor * factor * rate
            freedom += 1 - ridge * rate * inverse if pivot > ridge / 2 else np.inf  # or rounding has won
        for o in range(outputs):
            carry = 0.0
            for i in range(d):
                carry = solutions[o * d + i, r] = (A[d + o, i] - A[i - 1, i] * carry) * inverses[i, r]
            carry = 0.0
            for i in range(d - 1, -1, -1):
                value = solutions[o * d + i, r] = solutions[o * d + i, r] - carry * inverses[i, r]
                carry = A[i - 1, i] * value
                residual -= value * (A[d + o, i] + ridge * value)
        # Counting each slope 1.4 times is the usual guard against this criterion's taste for overfitting.
        spare = 1 - (0.5 + 1.4 * freedom) / max(count, 1.0) if d else 1.0
        if spare > 0.05 and max(residual, 0.0) / (spare * spare) < least:
            best, least = r, max(residual, 0.0) / (spare * spare)
    for o in range(outputs):
        for j in range(d):
            A[d + o, j] = solutions[o * d + j, best]
        for i in range(1, d):
            _reflect(A, i, d + o)
        for j in range(d):
            slopes[o, j] += A[d + o, j] * scales[j]
    return least


@simd_kernel
def solve_ridges(
    state: FloatArray,
    origin: FloatArray,
    cells: IntArray,
    slopes: FloatArray,
    intercepts: FloatArray,
    losses: FloatArray,
) -> None:
    """Write the models of some cells, shrunk towards that of all cells together, which empty ones get.

    ``state`` holds each cell's sums of outer products of (1, x, y), with (x, y) measured from ``origin``.
    """
    (_, outputs, d), width = slopes.shape, state.shape[1]
    overall, scales, prior = np.zeros((width, width)), np.empty(d), np.zeros((outputs, d))
    for cell in range(len(state)):
        for i in range(width):
            for j in range(width):
                overall[i, j] += state[cell, i, j]
    for j in range(d):
        square, mean = overall[1 + j, 1 + j] / overall[0, 0], overall[0, 1 + j] / overall[0, 0]
        scales[j] = 1 / math.sqrt(square - mean * mean) if square - mean * mean > 1e-12 * square else 0.0
    _improve(overall, scales, prior)
    for index in range(len(cells)):
        moments = state[cells[index]] if state[cells[index], 0, 0] > 0 else overall
        for o in range(outputs):
            for j in range(d):
                slopes[index, o, j] = prior[o, j]
        losses[index] = _improve(moments, scales, slopes[index])
        for o in range(outputs):
            intercept = origin[d + o] + moments[0, 1 + d + o] / moments[0, 0]
            for j in range(d):
                intercept -= slopes[index, o, j] * (origin[j] + moments[0, 1 + j] / moments[0, 0])
            intercepts[index, o] = intercept
