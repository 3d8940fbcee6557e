"""The constraints that a user puts on each zonotope."""

import cvxpy as cp

from zonodl._core.arrays import FloatArray
from zonodl.modeling import ZonotopeExpression
from zonodl.solvers import own_constraints

from ._task import Task


class _Watched(ZonotopeExpression):
    """A zonotope with free generators, whose ``scales`` and ``generators`` show up in whatever uses them."""

    def __init__(self, dim: int, n_generators: int) -> None:
        super().__init__(cp.Variable(dim), cp.Variable((dim, n_generators)))
        self.plain = ZonotopeExpression(self.center, self.generators)
        self.scales = cp.Parameter(n_generators, nonneg=True)

    def _support(self, directions: FloatArray) -> tuple[cp.Expression, list[cp.Constraint]]:
        return self.plain._support(directions)


def needs_directions(task: Task) -> bool:
    """Say whether the user's constraints speak of scales, or are convex only for fixed directions."""
    watched = _Watched(task.region.dim, task.family.n_generators)
    try:
        items = own_constraints(task.constraints, watched)
    except (TypeError, ValueError):  # a real mistake comes up again in the first growing step
        return True
    return any(leaf is watched.scales for item in items for leaf in item.parameters())
