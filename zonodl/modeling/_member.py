"""Membership as a constraint."""

from typing import Any

import cvxpy as cp
import numpy as np

from zonodl._core.arrays import as_floats
from zonodl.sets import ConvexSet, Union

from ._expression import SetExpression, as_vector_expression, impossible, map_rows
from ._scaled import member_of_multiple


def member(x: Any, S: ConvexSet | Union | SetExpression) -> list[cp.Constraint]:
    r"""Constrain a point, or each row of a trajectory, to a set. Exact.

    A polytope gives :math:`Ax \le b`. Zonotopes and ellipsoids add a variable for each generator,
    and a hull of points above three dimensions one for each point.
    A ``Union`` adds a binary variable for each point and part, in the convex-hull formulation
    (Balas), which needs no big-M constant but does need bounded parts.

    Parameters
    ----------
    x : Expression or array of shape (dim,) or (n_points, dim)
    S : set
        Any numeric set, or one that depends on variables or parameters.

    Returns
    -------
    list of Constraint

    Examples
    --------
    >>> import zonodl as zd
    >>> x = cp.Variable(2)
    >>> rooms = zd.Union([zd.Box([0, 0], [1, 1]), zd.Box([3, 0], [4, 1])])
    >>> _ = zd.Problem(cp.Minimize(cp.norm1(x - np.array([2.2, 0.5]))), member(x, rooms)).solve()
    >>> x.value.round(6)
    array([3. , 0.5])
    """
    if not isinstance(S, ConvexSet | Union | SetExpression):
        raise TypeError(f"member(x, S) needs a set as S; got {type(S).__name__}.")
    points = _as_points(x, S.dim)
    if points.size == 0:
        return []
    if isinstance(S, SetExpression):
        return S._member(points)
    if isinstance(S, Union):
        return _member_of_union(points, [part for part in S if not part.is_empty()])
    return member_of_multiple(points, S, np.ones(points.shape[:-1]))


def _as_points(x: Any, dim: int) -> cp.Expression:
    if isinstance(x, list | tuple) and any(isinstance(entry, cp.Expression) for entry in x):
        x = cp.vstack(list(x)) if any(np.size(entry) > 1 for entry in x) else as_vector_expression(x, "x")
    points: cp.Expression = x if isinstance(x, cp.Expression) else cp.Constant(as_floats(x, "x"))
    if points.shape == (dim,) or (points.ndim == 2 and points.shape[1] == dim):
        return points
    if (dim == 1 and points.ndim < 2) or points.shape == (dim, 1):
        return points.reshape((-1, dim), order="C")
    hint = " Points are rows: pass x.T." if points.ndim == 2 and points.shape[0] == dim else ""
    raise ValueError(f"x has shape {points.shape}; give ({dim},) or (n_points, {dim}) for this set.{hint}")


def _member_of_union(points: cp.Expression, parts: list[ConvexSet]) -> list[cp.Constraint]:
    if len(parts) <= 1:
        return member(points, parts[0]) if parts else impossible()
    for index, part in enumerate(parts):
        if not part.is_bounded():
            raise ValueError(
                f"Part {index} of the union is unbounded, which binary variables cannot express. "
                "Intersect the union with a Box that holds every point of interest."
            )
    rows = points.reshape((-1, parts[0].dim), order="C")
    chosen = cp.Variable((rows.shape[0], len(parts)), boolean=True)
    # Each share is measured from its part's middle, so the coefficients stay small far from the origin.
    boxes = [part.bounding_box() for part in parts]
    middles = np.array([(box.lower + box.upper) / 2 for box in boxes])
    shares = [cp.Variable(rows.shape) for _ in parts]
    position = sum(
        shares, map_rows((middles - middles[0]).T, chosen) + np.tile(middles[0], (rows.shape[0], 1))
    )
    constraints = [rows == position, cp.sum(chosen, axis=1) == 1]
    for index, (part, share) in enumerate(zip(parts, shares, strict=True)):
        constraints += member_of_multiple(share, part + -middles[index], chosen[:, index])
    return constraints
