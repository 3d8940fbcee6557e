"""A cone program that can be restated in other units, and can measure how good an answer is."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from zonodl._core.arrays import FloatArray

from ._program import Program
from ._scaling import MILD, Units, balance, largest_by, typical_units

_ROUNDING = 1e-13  # a row or column with nothing larger is taken for rounding error, and is not magnified
_UNPAID = 100  # the most that terms at zero may count, as a multiple of the others
_TINY = 1e-9
NO_BOUND = 1e20  # Clarabel's infinity


@dataclass(frozen=True)
class Verdict:
    """How far an answer is from optimal, and the units in which to improve it."""

    gap: float  # in the objective's units
    violation: float  # relative to the problem's size
    units: Units

    @property
    def error(self) -> float:
        """The larger of the relative gap and the relative violation."""
        return max(self.gap / (self.units.cost or np.inf), self.violation)


class ConeProgram:
    """Minimise ``x'Px / 2 + c'x`` with ``b - Ax`` in the cones."""

    def __init__(self, data: dict[str, Any], no_bound: float = NO_BOUND) -> None:
        dims = self.dims = data["dims"]
        self.c, self.A = data["c"], sp.csc_array(data["A"])
        self.P = sp.csc_array(data.get("P", (len(self.c), len(self.c))))
        sizes = [*[1] * (dims.zero + dims.nonneg), *dims.soc, *(n * (n + 1) // 2 for n in dims.psd)]
        self.logs = sum(sizes) + 3 * np.arange(dims.exp)  # an exponential cone holds (y log(z / y), y, z)
        sizes += [*[3] * (dims.exp + len(dims.p3d)), *(len(powers) + 1 for powers in dims.pnd)]
        self.cones = np.repeat(np.arange(len(sizes)), sizes)  # the rows of one cone share a scale factor
        self.inequalities = slice(dims.zero, dims.zero + dims.nonneg)
        b = data["b"]
        largest = np.maximum(largest_by(self.A.indices, np.abs(self.A.data), len(b)), np.abs(b))
        self.kept = largest > _ROUNDING / 10 * min(1.0, np.abs(self.A.data).max(initial=0))
        self.kept[self.inequalities] &= b[self.inequalities] < no_bound
        self.kept[self.inequalities.stop :] = True
        self.b = np.where(self.kept, b, np.arange(len(b)) >= dims.zero)  # the others read 0 = 0 or 0 <= 1
        if not self.kept.all():
            self.A = _scale(self.A, self.kept, np.ones(len(self.c)))
        self.magnitudes = abs(self.A)
        self.magnitudes.eliminate_zeros()
        self.row, self.entries = self.magnitudes.indices, self.magnitudes.data
        self.column = np.repeat(np.arange(len(self.c)), np.diff(self.magnitudes.indptr))
        # Logarithms do not follow the problem's size.
        self.linear_rows = np.ones(len(self.b), dtype=bool)
        self.linear_rows[self.logs] = self.linear_rows[self.logs + 1] = False
        self.linear_columns = np.ones(len(self.c), dtype=bool)
        self.linear_columns[self.column[np.isin(self.row, self.logs)]] = False

    def objective(self, x: FloatArray) -> float:
        """Return the objective's value at a point."""
        return float(self.c @ x + x @ (self.P @ x) / 2)

    def given_units(self) -> Units:
        """Return the units that the data came in."""
        return Units(np.ones(len(self.b)), np.ones(len(self.c)))

    def balanced_units(self) -> Units:
        """Return units that bring the entries of A near one, or the given ones if they nearly do."""
        (m, n), cone = self.A.shape, self.cones[self.row]
        heights, widths = largest_by(cone, self.entries, m), largest_by(self.column, self.entries, n)
        real = np.minimum(heights[cone], widths[self.column]) > _ROUNDING
        units = balance(cone[real], self.column[real], self.entries[real], (m, n))
        units = replace(units, rows=units.rows[self.cones])
        return self.given_units() if units.is_mild else units

    def fitted_units(self) -> Units:
        """Return units that take every entry at its word, however small."""
        count = len(self.b)
        A = sp.csr_array((self.entries, (self.cones[self.row], self.column)), shape=self.A.shape)
        b = largest_by(self.cones, np.abs(self.b) * self.kept, count)
        units = typical_units(Program(sp.csr_array(self.P), self.c, A, b, count))
        return replace(units, rows=units.rows[self.cones])

    def lengths(self, units: Units) -> FloatArray:
        """Return the lengths that the data name: the distance to each wall, and to each free minimum."""
        slopes = largest_by(self.row, self.entries * units.columns[self.column], len(self.b))
        with np.errstate(divide="ignore", invalid="ignore"):
            walls, minima = self.b / slopes, self.c / self.P.diagonal() / units.columns
        lengths = np.abs(np.r_[walls[self.linear_rows], minima])
        return np.asarray(lengths[np.isfinite(lengths) & (lengths > 1e-100)])

    def restated(self, units: Units, *, damp: bool) -> tuple[dict[str, Any], Any]:
        """Return the data in these units, and the function that takes its ``(x, z)`` back.

        ``damp`` shrinks the rows of remote bounds, which would otherwise set the solver's idea of size.
        """
        origin = np.zeros(len(self.c)) if units.origin is None else units.origin
        slack, A, recentre = self.b - self.A @ origin, self.A, None
        columns, rows = units.column_factors, units.row_factors
        if self.logs.size and (units.origin is not None or units.length != 1):
            recentre = self._recentre_logs(slack, units.length / units.rows[self.logs])
            A, slack = sp.csc_array(recentre @ A), recentre @ slack
            rows[self.logs] = rows[self.logs + 1] = rows[self.logs + 2] = 1
            slopes = abs(A[self.logs]).max(axis=0).toarray().ravel()
            columns[slopes > 0] = 1 / slopes[slopes > 0]
        if damp:
            remote = np.maximum(largest_by(self.cones, rows * slack / MILD, len(rows)), 1)
            remote[: self.dims.zero] = 1
            rows /= remote[self.cones]
        c, P = columns * (self.c + self.P @ origin), _scale(self.P, columns, columns)
        size = max(np.abs(c).max(initial=0), np.abs(P.data).max(initial=0)) or 1.0
        cost = units.cost or size / float(np.clip(size, 1, MILD))
        data = {"dims": self.dims, "A": _scale(A, rows, columns), "b": rows * slack, "c": c / cost}
        P.data /= cost

        def restore(x: FloatArray, z: FloatArray) -> tuple[FloatArray, FloatArray]:
            z = rows * z * cost * self.kept
            return origin + columns * x, z if recentre is None else recentre.T @ z

        return data | {"P": P, "cost": cost}, restore

    def _recentre_logs(self, slack: FloatArray, guess: FloatArray) -> Any:
        """Return the map that keeps each exponential cone and takes its slack to about (0, 1, 1)."""
        y, z = slack[self.logs + 1], slack[self.logs + 2]
        y, z = np.where(y > 0, y, guess), np.where(z > 0, z, guess)
        diagonal = np.ones(len(slack))
        diagonal[self.logs], diagonal[self.logs + 1], diagonal[self.logs + 2] = 1 / y, 1 / y, 1 / z
        shear = sp.csc_array((np.log(y / z) / y, (self.logs, self.logs + 1)), shape=(len(slack),) * 2)
        return sp.diags_array(diagonal) + shear

    def judge(self, x: FloatArray, z: FloatArray, units: Units, least_length: float) -> Verdict:
        """Measure an answer against the part of the problem that its duals show to matter.

        A variable's width is its magnitude, or the room that its rows leave it if that is less, so a
        far origin does not count as size. One that is zero is taken to be ``least_length`` long.
        """
        slack, gradient = self.b - self.A @ x, self.c + self.P @ x
        rounding = 1e-15 * (self.magnitudes @ np.abs(x) + np.abs(self.b))
        least = np.minimum(least_length * units.columns, 0.1)
        magnitude = np.maximum(np.abs(x), least)
        room = largest_by(self.column, np.abs(slack * self.linear_rows)[self.row] / self.entries, len(x))
        width = np.clip(room, 1e-7 * magnitude, magnitude)
        length = float((width / units.columns)[self.linear_columns].max(initial=0)) or units.length
        width = np.maximum(width, np.minimum(least, length / 10 * units.columns))

        excess = np.zeros(len(slack))
        excess[: self.dims.zero] = np.abs(slack[: self.dims.zero])
        excess[self.inequalities] = -slack[self.inequalities]
        allowed = length / units.rows + self.magnitudes @ width
        violation = float(((excess - 10 * rounding) / allowed).max(initial=0))
        if not self.c.any() and not self.P.data.any():
            return Verdict(0.0, violation, Units(units.rows, units.columns, length, 0.0, x))

        curvature = abs(self.P) @ width
        forces = np.abs(gradient) + curvature + self.magnitudes.T @ np.abs(z)
        logs = np.abs(z[self.logs] * slack[self.logs + 1]).sum()  # these count in absolute terms
        local = (forces * width)[self.linear_columns].sum()
        terms = (np.abs(gradient) + curvature) * magnitude * self.linear_columns
        own, paid = terms.sum(), terms[np.abs(x) > least].sum()
        # A heavy penalty on a slack that stays at zero must not hide an error in the costs that are paid.
        cost = float(logs + min(np.clip(own, 1e-4 * local, local), _UNPAID * (logs + paid) or np.inf))
        gap = np.abs(np.bincount(self.cones, z * slack)).sum() + np.abs(gradient + self.A.T @ z) @ width
        force = (forces * units.columns)[self.linear_columns].max(initial=0)
        if force > 0:
            length = min(length, cost / force)
        noise = float(np.abs(z) @ rounding)  # forgiven, unless the objective is itself made of it
        gap = max(float(gap) - noise, 0.0) if noise < 1e-3 * (logs + own) else float(gap) + noise
        reach = np.minimum(width, cost / np.maximum(forces, 1e-300))
        return Verdict(
            gap, violation, self._widened(Units(units.rows, units.columns, length, cost, x), reach)
        )

    def _widened(self, units: Units, reach: FloatArray) -> Units:
        """Enlarge the unit of each variable that has far more room than the others, and of its rows."""
        columns = np.maximum(units.columns, reach / (30 * units.length))
        cone, count = self.cones[self.row], len(self.b)
        before, after = (
            largest_by(cone, self.entries * each[self.column], count) for each in (units.columns, columns)
        )
        shrinkage = np.divide(before, after, out=np.ones(count), where=after > 0)
        return replace(units, rows=units.rows * shrinkage[self.cones], columns=columns)

    def refutes(self, x: FloatArray, certificate: FloatArray) -> bool:
        """Say whether x meets the constraints that a certificate of infeasibility combines, to eight digits."""
        terms = self.magnitudes @ np.abs(x) + np.abs(self.b)
        return bool(certificate @ (self.b - self.A @ x) >= -1e-8 * (np.abs(certificate) @ terms))

    def blocks(self, x: FloatArray, z: FloatArray, ray: FloatArray) -> bool:
        """Say whether the forces at a point cancel most of the objective's slope along a ray."""
        return bool((self.c + self.P @ x + self.A.T @ z) @ ray > -abs(self.c @ ray) / 2)


def has_tiny_data(data: dict[str, Any]) -> bool:
    """Say whether most of the distinct coefficients are small enough for a solver to overlook."""
    sizes = np.abs(data["A"].data)
    is_tiny = (sizes > 0) & (sizes <= _TINY)
    return bool(is_tiny.any()) and np.unique(sizes[is_tiny]).size > np.unique(sizes[sizes > _TINY]).size


def _scale(matrix: Any, rows: Any, columns: FloatArray) -> Any:
    scaled = matrix.copy()
    scaled.data = matrix.data * rows[matrix.indices] * np.repeat(columns, np.diff(matrix.indptr))
    return scaled
