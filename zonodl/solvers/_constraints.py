"""Constraints as users hand them over."""

from collections.abc import Callable, Iterable
from typing import Any

import cvxpy as cp


def flatten_constraints(given: object) -> list[cp.Constraint]:
    """Return one constraint, or lists of them nested to any depth, as a flat list."""
    if isinstance(given, cp.Constraint):
        return [given]
    if isinstance(given, str | cp.Expression) or not isinstance(given, Iterable):
        raise TypeError(f"Expected a CVXPY constraint, or a list of them; got {given!r:.60}.")
    return [constraint for item in given for constraint in flatten_constraints(item)]


def own_constraints(constraints: Callable[[Any], object] | None, subject: object) -> list[cp.Constraint]:
    """Call the function that a user gave as ``constraints=``, and check what comes back."""
    if constraints is None:
        return []
    if not callable(constraints):
        raise TypeError(
            f"constraints is {constraints!r:.60}; give a function that takes what is to be constrained "
            "and returns CVXPY constraints."
        )
    made = flatten_constraints(constraints(subject))
    for constraint in made:
        if not constraint.is_dcp():
            raise ValueError(f"constraints must be convex, and this one is not DCP: {constraint}")
    return made
