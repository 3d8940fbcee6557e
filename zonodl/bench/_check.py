"""How good a point is, worked out from the user's own model."""

import math
from collections.abc import Iterable
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.atom import Atom
from cvxpy.constraints import Equality, Inequality

from zonodl.solvers import worst_residual

from ._instance import nodes

_PROBES = 3
_NUDGE = 1e-6
_NEGLIGIBLE = 1e-13
_STRAY = 1e-3  # a negative entry up to this size may be rounding at the edge of a function's domain


class Checker:
    """Measures the point that a problem's variables hold, or that ``sources`` gives as expressions."""

    def __init__(
        self, problem: cp.Problem, sources: Iterable[tuple[cp.Variable, cp.Expression]] = ()
    ) -> None:
        self.sources = list(sources)
        self.problem, self.variables = problem, problem.variables()
        rules = [*problem.constraints, *(rule for node in nodes(problem) for rule in _implied(node))]
        self.rows = [rule for rule in rules if isinstance(rule, Equality | Inequality) and rule.size]
        cones = [rule for rule in rules if not isinstance(rule, Equality | Inequality)]
        self.cones = cp.Problem(cp.Minimize(0), cones)

    def measure(self) -> tuple[float, float]:
        """Return the objective and the largest relative residual, which is infinite if there is no point."""
        for variable, source in self.sources:
            variable.save_value(source.value)
        if any(each.value is None or not np.isfinite(_dense(each.value)).all() for each in self.variables):
            return math.nan, math.inf
        with np.errstate(all="ignore"):
            moved = self._move(_projected, only_discrete=True)
            objective, residual = self._evaluate()
            if not math.isfinite(objective + residual):
                moved = max(moved, self._move(_projected), self._move(_without_stray_signs))
                objective, residual = self._evaluate()
        return (objective, max(moved, residual)) if math.isfinite(objective) else (math.nan, math.inf)

    def _move(self, target: Any, *, only_discrete: bool = False) -> float:
        """Move variables to a target, and return the longest distance to it. Integrality is absolute at any size."""
        longest = 0.0
        for variable in self.variables:
            old, new = _dense(variable.value), _dense(target(variable))
            size = 1 if variable.attributes["integer"] else np.maximum(1, np.abs(new))
            longest = max(longest, float(np.max(np.abs(new - old) / size, initial=0)))
            if not only_discrete or variable.attributes["integer"] or variable.attributes["boolean"]:
                variable.save_value(new)
        return longest

    def _evaluate(self) -> tuple[float, float]:
        objective = float(np.asarray(self.problem.objective.value).real.item())
        return objective, max(self._row_residual(), worst_residual(self.cones))

    def _row_residual(self) -> float:
        """Divide each row's violation by the size of its terms, or else by its coefficients, up to one.

        Both sizes are found by nudging the point, so a row cannot hide behind tiny coefficients.
        """
        broken = []
        for rule in self.rows:
            left, right = map(_value, rule.args)
            excess = np.abs(left - right) if isinstance(rule, Equality) else np.maximum(left - right, 0)
            if np.isnan(excess).any() or np.isinf(excess).any():
                return math.inf
            if excess.any():
                broken.append((rule, left - right, excess, np.maximum(np.abs(left), np.abs(right))))
        rules, values = [each[0] for each in broken], [each[1] for each in broken]
        terms, coefficients = self._slopes(rules, values, floor=0), self._slopes(rules, values, floor=1)
        worst = 0.0
        for (_, _, excess, sides), term, coefficient in zip(broken, terms, coefficients, strict=True):
            floor = np.where(coefficient > _NEGLIGIBLE, np.minimum(coefficient, 1), 1)
            worst = max(worst, float(np.max(excess / np.maximum(np.maximum(sides, term), floor))))
        return worst

    def _slopes(self, rules: list[Any], values: list[Any], floor: float) -> list[Any]:
        """Return how fast each row changes as every entry moves by its own size, or by at least ``floor``."""
        rng, point = np.random.default_rng(0), [_dense(each.value) for each in self.variables]
        slopes = [np.zeros(np.shape(value)) for value in values]
        for _ in range(_PROBES if rules else 0):
            for variable, value in zip(self.variables, point, strict=True):
                direction = rng.uniform(-1, 1, value.shape)
                if variable.ndim == 2 and variable.is_hermitian():
                    direction = (direction + direction.T) / 2
                direction += np.sign(direction) / 2
                variable.save_value(value + _NUDGE * direction * np.maximum(np.abs(value), floor))
            for slope, rule, value in zip(slopes, rules, values, strict=True):
                change = np.abs(_value(rule.args[0]) - _value(rule.args[1]) - value) / _NUDGE
                np.maximum(slope, np.nan_to_num(change, posinf=0), out=slope)
        for variable, value in zip(self.variables, point, strict=True):
            variable.save_value(value)
        return slopes


def _implied(node: Any) -> list[cp.Constraint]:
    """Return the constraints that a part of a model brings with it."""
    if isinstance(node, Atom):
        return node._domain()
    if isinstance(node, cp.Variable) and node.attributes["bounds"] is not None:
        return node.domain
    return list(node.args) if isinstance(node, cp.transforms.indicator) else []


def _dense(value: Any) -> Any:
    return value.toarray() if sp.issparse(value) else np.asarray(value)


def _value(expression: cp.Expression) -> Any:
    """The value of some atoms, such as ``upper_tri``, does not come in the atom's shape."""
    value = _dense(expression.value)
    return value.reshape(expression.shape) if value.size == expression.size else value


def _projected(variable: Any) -> Any:
    return variable.project(variable.value, strict=False)


def _without_stray_signs(variable: cp.Variable) -> Any:
    value = _dense(variable.value)
    return np.where((value.real < 0) & (np.abs(value) < _STRAY), 0, value)
