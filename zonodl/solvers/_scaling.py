"""Units in which a problem's numbers are near one, whatever units it came in. Every default solve uses them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from zonodl._core.arrays import FloatArray, IntArray

from ._program import Program

MILD = 1e3  # scale factors within this ratio are left to the solver


@dataclass(frozen=True)
class Units:
    """A solver sees ``(x - origin) / column_factors``, rows times ``row_factors``, and ``objective / cost``."""

    rows: FloatArray
    columns: FloatArray
    length: float = 1.0
    cost: float = 0.0  # zero leaves it to the size of the objective's coefficients
    origin: FloatArray | None = None

    @property
    def row_factors(self) -> FloatArray:
        return self.rows / self.length

    @property
    def column_factors(self) -> FloatArray:
        return self.columns * self.length

    @property
    def is_mild(self) -> bool:
        """Whether the rows' and columns' factors are all too near one to be worth applying."""
        return bool(np.abs(np.log(np.r_[self.rows, self.columns])).max() < np.log(MILD))

    def resized(self, size: float, *, quadratic: bool) -> Units:
        """Measure the solution in units of ``size``, which leaves the scaled matrices as they are."""
        size = min(max(size, 1e-100), 1e100)  # its square must stay a float
        return replace(self, length=self.length * size, cost=self.cost * size ** (2 if quadratic else 1))


def largest_by(index: IntArray, values: FloatArray, count: int) -> FloatArray:
    """Return the largest of the values that have each index."""
    result = np.zeros(count)
    np.maximum.at(result, index, values)
    return result


def balance(i: IntArray, j: IntArray, sizes: FloatArray, shape: tuple[int, int]) -> Units:
    """Return factors that give the entries ``sizes`` at ``(i, j)`` a mean square of one in each row and column.

    The sweeps overlook entries that are only rounding noise, and move no further from the given units than they must.
    """
    m, n = shape
    counts = np.bincount(i, minlength=m), np.bincount(j, minlength=n)

    def reciprocal_norms(index: IntArray, values: FloatArray, count: IntArray) -> FloatArray:
        norms = np.bincount(index, values**2, len(count)) / np.maximum(count, 1)
        return np.where(norms > 0, norms, np.nan) ** -0.5

    rows, columns = np.ones(m), np.ones(n)
    if not sizes.size:
        return Units(rows, columns)
    for _ in range(30):
        rows = reciprocal_norms(i, sizes * columns[j], counts[0])
        previous, columns = columns, reciprocal_norms(j, sizes * rows[i], counts[1])
        if np.nanmax(np.abs(np.log(columns / previous))) < 0.3:
            break
    middle = np.nanmedian(columns)
    return Units(np.nan_to_num(rows * middle, nan=1), np.nan_to_num(columns / middle, nan=1))


def _balance_afresh(program: Program) -> Units:
    """Balance the constraints together with the objective, from a start that does not depend on the given units.

    A least-squares fit of the entries' logarithms (Curtis and Reid, 1972) is such a start, but it follows
    entries that are only rounding noise. So each fit discounts what the last round left tiny.
    """
    (m, n), A = program.A.shape, program.A.tocoo()
    # The table is A, a column for b, and a row each for the objective's curvature and slope.
    i = np.concatenate([A.row, np.arange(m), np.full(n, m), np.full(n, m + 1)])
    j = np.concatenate([A.col, np.full(m, n), np.arange(n), np.arange(n)])
    sizes = np.abs(np.concatenate([A.data, program.b, np.sqrt(np.abs(program.P.diagonal())), program.q]))
    i, j, logs = i[sizes > 0], j[sizes > 0], np.log(sizes[sizes > 0])
    # Right-hand sides and slopes change from call to call: they only settle what nothing else does.
    structural = (j < n) & (i <= m)
    weights = prior = np.where(structural, 1.0, 1e-3)
    for _ in range(3):
        rows, columns = _fit_logarithms(i, j, logs, weights, (m + 2, n + 1))
        scaled = logs + rows[i] + columns[j]
        sweeps = balance(i[structural], j[structural], np.exp(scaled[structural]), (m + 2, n + 1))
        rows, columns = rows + np.log(sweeps.rows), columns + np.log(sweeps.columns)
        scaled = np.where(structural, logs + rows[i] + columns[j], 0.0)
        if scaled.min(initial=0.0) > -7:
            break
        weights = prior / (1 + (scaled / 3) ** 4)
    return Units(np.exp(rows[:m]), np.exp(columns[:n]))


def typical_units(program: Program) -> Units:
    """Return balanced units at the length of a typical right-hand side, to serve for many solves."""
    units = _balance_afresh(program)
    curvature = (program.P.diagonal() * units.columns**2).max()
    gradient = np.abs(program.q * units.columns).max()
    cost = float(curvature or gradient or 1.0)
    sizes = np.abs(program.b * units.rows)
    if sizes[general := np.diff(program.A.indptr) > 1].any():  # simple bounds are often loose, or tiny
        sizes = sizes[general]
    if sizes.any():
        size = np.quantile(sizes[sizes > 1e-13 * sizes.max()], 0.5, method="lower")
    else:
        size = gradient / cost or 1.0
    return _widen_boxes(program, replace(units, cost=cost).resized(float(size), quadratic=curvature > 0))


def _widen_boxes(program: Program, units: Units) -> Units:
    """Keep a variable of little influence from being squeezed into a box narrower than the tolerances."""
    bounds, columns, entries = program.simple_bounds()
    limits = np.full((2, len(program.q)), np.inf)
    np.minimum.at(limits, ((entries > 0).astype(int), columns), program.b[bounds] / np.abs(entries))
    reach = np.abs(limits).max(axis=0) / units.column_factors
    shrink = np.where(reach > 0, np.minimum(1.0, 100 * reach), 1.0)
    rows = units.rows.copy()
    rows[bounds] /= shrink[columns]
    return replace(units, rows=rows, columns=units.columns * shrink)


def _fit_logarithms(
    i: IntArray, j: IntArray, logs: FloatArray, weights: FloatArray, shape: tuple[int, int]
) -> tuple[FloatArray, FloatArray]:
    """Minimise the weighted sum of ``(logs + rows[i] + columns[j]) ** 2``."""
    size = sum(shape)
    ends, others = np.concatenate([i, j + shape[0]]), np.concatenate([j + shape[0], i])
    degrees = np.bincount(ends, np.tile(weights, 2), size)
    normal = sparse.csc_array((np.tile(weights, 2), (ends, others)), shape=(size, size))
    normal = normal + sparse.diags_array(degrees * (1 + 1e-12) + (degrees == 0), format="csc")
    factors = splu(normal, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.0)
    solution = factors.solve(-np.bincount(ends, np.tile(weights * logs, 2), size).astype(float))
    return solution[: shape[0]], solution[shape[0] :]
