"""Polytopes with fixed normals and offsets that are CVXPY expressions."""

from typing import Any

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike

from zonodl._core.arrays import FloatArray, as_matrix
from zonodl._core.errors import InfeasibleError
from zonodl.sets import Polytope
from zonodl.solvers import solve

from ._expression import Operand, SetExpression, as_vector_expression, each_row, impossible, map_rows


class PolytopeVariable(SetExpression):
    r"""The polytope :math:`\{x : Ax \le b\}` with fixed normals and offsets that are expressions.

    As the outer set of ``subset``, and in ``member``, it is exact. As the inner set it is exact when
    b holds only parameters, when b describes one polytope that is scaled and moved
    (``a * b0 + A @ c``), and when A describes a box or a simplex. Otherwise inclusion is not convex in b,
    and the constraints are only sufficient: they bound each support by the facets that attain it when
    all facets are equally far from the origin.

    Parameters
    ----------
    A : array of shape (n_faces, dim)
    b : Expression of shape (n_faces,), optional
        The default is a new variable.

    Examples
    --------
    >>> import zonodl as zd
    >>> P = PolytopeVariable([[1, 1], [-1, 0], [0, -1]])
    >>> _ = zd.Problem(cp.Minimize(cp.sum(P.b)), zd.subset(zd.Box([1, 1], [2, 3]), P)).solve()
    >>> P.b.value.round(6)
    array([ 5., -1., -1.])
    """

    def __init__(self, A: ArrayLike, b: Operand | None = None) -> None:
        self.A = as_matrix(A, "A")
        if self.A.size == 0:
            raise ValueError(f"A has shape {self.A.shape}; give at least one face, as a row.")
        self.b = cp.Variable(len(self.A)) if b is None else as_vector_expression(b, "b", len(self.A))

    @property
    def dim(self) -> int:
        return int(self.A.shape[1])

    @property
    def value(self) -> Polytope | None:
        return None if self.b.value is None else Polytope(self.A, self.b.value)

    def _support(self, directions: FloatArray) -> tuple[cp.Expression, list[cp.Constraint]]:
        # By duality, multipliers >= 0 with multipliers @ A == directions bound the support by multipliers @ b.
        multipliers = cp.Variable((len(directions), len(self.A)), nonneg=True)
        dual_feasible = [map_rows(self.A.T, multipliers) == directions]
        if not self.b.variables():
            return multipliers @ self.b, dual_feasible
        try:
            solve(
                cp.Problem(cp.Minimize(cp.sum(multipliers @ self._typical_offsets())), dual_feasible),
                solver="HIGHS",
            )
        except InfeasibleError:  # the polytope is unbounded in one of the directions
            return cp.Constant(np.zeros(len(directions))), impossible()
        return multipliers.value @ self.b, []

    def _typical_offsets(self) -> FloatArray:
        """Return b's one shape if it only scales and moves a polytope, and otherwise equidistant facets."""
        lengths = np.linalg.norm(self.A, axis=1)
        lengths[lengths == 0] = 1
        normals = self.A / lengths[:, None]
        random = np.random.default_rng(0)
        probes = np.column_stack([_value_at_random(self.b, random) / lengths for _ in range(3)])
        shapes = probes - normals @ np.linalg.lstsq(normals, probes)[0]  # with the translation taken out
        left, sizes, _ = np.linalg.svd(shapes, full_matrices=False)
        noise = 1e-13 * np.linalg.norm(probes)
        if sizes[0] > noise and (sizes[1:] <= noise + 1e-9 * sizes[0]).all():
            for shape in (left[:, 0] * lengths, -left[:, 0] * lengths):
                if not Polytope(self.A, shape).is_empty():
                    return np.asarray(shape)
        return np.asarray(lengths)

    def _member(self, points: cp.Expression) -> list[cp.Constraint]:
        return [map_rows(self.A, points) <= each_row(self.b, points)]

    def _translate(self, offset: cp.Expression) -> "PolytopeVariable":
        return PolytopeVariable(self.A, self.b + self.A @ offset)

    def _map(self, M: FloatArray) -> SetExpression:
        return PolytopeImage(M, self, cp.Constant(np.zeros(len(M))))

    def _scale(self, factor: cp.Expression) -> "PolytopeVariable":
        return PolytopeVariable(self.A, factor * self.b)


class PolytopeImage(SetExpression):
    """The set ``M @ polytope + offset``, kept implicit because its normals depend on the offsets."""

    def __init__(self, M: FloatArray, polytope: PolytopeVariable, offset: cp.Expression) -> None:
        self.M, self.polytope, self.offset = M, polytope, offset

    @property
    def dim(self) -> int:
        return len(self.M)

    @property
    def value(self) -> Any:
        polytope, offset = self.polytope.value, self.offset.value
        return None if polytope is None or offset is None else self.M @ polytope + offset

    def _support(self, directions: FloatArray) -> tuple[cp.Expression, list[cp.Constraint]]:
        support, conditions = self.polytope._support(directions @ self.M)
        return support + directions @ self.offset, conditions

    def _member(self, points: cp.Expression) -> list[cp.Constraint]:
        sources = cp.Variable((*points.shape[:-1], self.polytope.dim))
        return [
            points == map_rows(self.M, sources) + each_row(self.offset, points),
            *self.polytope._member(sources),
        ]

    def _translate(self, offset: cp.Expression) -> "PolytopeImage":
        return PolytopeImage(self.M, self.polytope, self.offset + offset)

    def _map(self, M: FloatArray) -> "PolytopeImage":
        return PolytopeImage(M @ self.M, self.polytope, M @ self.offset)

    def _scale(self, factor: cp.Expression) -> "PolytopeImage":
        return PolytopeImage(self.M, self.polytope._scale(factor), factor * self.offset)


def _value_at_random(expression: cp.Expression, random: np.random.Generator) -> FloatArray:
    """Evaluate a copy of the expression with positive numbers for its variables and parameters."""
    leaves = [*expression.variables(), *expression.parameters()]
    numbers = {id(leaf): cp.Constant(random.uniform(1, 2, leaf.shape)) for leaf in leaves}
    return np.asarray(expression.tree_copy(numbers).value)
