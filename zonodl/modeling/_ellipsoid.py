"""Ellipsoids whose centre and shape are CVXPY expressions."""

import cvxpy as cp

from zonodl._core.arrays import FloatArray, as_count
from zonodl.sets import Ellipsoid

from ._expression import SetExpression, value_of

_MAX_DIM = 2000  # the factor is a dense matrix of variables


class EllipsoidExpression(SetExpression):
    r"""The ellipsoid :math:`\{c + B u : \|u\|_2 \le 1\}` for expressions ``center`` and ``factor``."""

    def __init__(self, center: cp.Expression, factor: cp.Expression) -> None:
        self.center, self.factor = center, factor

    @property
    def dim(self) -> int:
        return self.center.size

    @property
    def value(self) -> Ellipsoid | None:
        if self.center.value is None or self.factor.value is None:
            return None
        return Ellipsoid(value_of(self.center), value_of(self.factor @ self.factor.T))

    def _support(self, directions: FloatArray) -> tuple[cp.Expression, list[cp.Constraint]]:
        return directions @ self.center + cp.norm(directions @ self.factor, 2, axis=1), []

    def _member(self, points: cp.Expression) -> list[cp.Constraint]:
        raise ValueError("A point in an ellipsoid with a free factor is not a convex constraint.")

    def _translate(self, offset: cp.Expression) -> "EllipsoidExpression":
        return EllipsoidExpression(self.center + offset, self.factor)

    def _map(self, M: FloatArray) -> "EllipsoidExpression":
        return EllipsoidExpression(M @ self.center, M @ self.factor)

    def _scale(self, factor: cp.Expression) -> "EllipsoidExpression":
        return EllipsoidExpression(factor * self.center, factor * self.factor)


class EllipsoidVariable(EllipsoidExpression):
    r"""An ellipsoid :math:`\{c + B u : \|u\|_2 \le 1\}` to be placed and shaped, with B positive semidefinite.

    Parameters
    ----------
    dim : int

    Attributes
    ----------
    center : Variable of shape (dim,)
    factor : Variable of shape (dim, dim)
    value : Ellipsoid or None

    Examples
    --------
    >>> import zonodl as zd
    >>> E = EllipsoidVariable(2)
    >>> _ = zd.Problem(cp.Maximize(zd.log_volume(E)), zd.subset(E, zd.Box([0, 0], [2, 2]))).solve()
    >>> round(E.value.volume(), 4)
    3.1416
    """

    def __init__(self, dim: int) -> None:
        dim = as_count(dim, "dim", limit=_MAX_DIM)
        super().__init__(cp.Variable(dim), cp.Variable((dim, dim), PSD=True))
