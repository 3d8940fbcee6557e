"""Zonotopes that the constraints force flat. The root of a volume magnifies a solver's error e to ``e ** (1 / n)``."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy.linalg import null_space

from zonodl._core.arrays import FloatArray
from zonodl._core.errors import InfeasibleError, SolverError
from zonodl._core.tolerances import FLATNESS
from zonodl.solvers import solve

from ._expression import nonnegative, value_of
from ._volume_atom import VolumeRoot, nodes_of, volume_atom_of

DOUBTFUL = 1e-4  # a thin zonotope's volume root with a larger error than this is not called optimal
_THIN = 1e-4
_IN_USE = 1e-3  # of the longest generator's length


def is_thin(atom: VolumeRoot, least_size: float = 0.0) -> bool:
    """Say whether the zonotope's least width is small beside its largest, or beside ``least_size``."""
    widths = np.linalg.svd(atom.function.reduced * value_of(atom.args[0]), compute_uv=False)
    return bool(widths[-1] < _THIN * max(widths[0], least_size))


def may_be_flat(atom: VolumeRoot) -> bool:
    """Say whether the zonotope is thin or tiny, so that its volume may be no more than a solver's error."""
    return is_thin(atom, 1.0)


def priced_excess(constraints: list[Any]) -> FloatArray:
    """Return the objective that the solution owes to each broken constraint, or (negative) loses to unused room."""
    kinds = (cp.constraints.Inequality, cp.constraints.Equality)
    priced = (each for each in constraints if isinstance(each, kinds) and each.dual_value is not None)
    return np.concatenate(
        [[0.0], *(np.real(each.dual_value * np.conj(each.expr.value)).ravel() for each in priced)]
    )


def forced_flat(atoms: list[VolumeRoot], constraints: list[cp.Constraint]) -> list[VolumeRoot]:
    """Return the atoms whose volume is zero wherever the constraints hold. It overwrites the variables' values."""
    plain = [each for each in constraints if all(volume_atom_of(node) is None for node in nodes_of(each))]
    suspects = [(atom, value_of(atom.args[0])) for atom in atoms if may_be_flat(atom)]
    return [atom for atom, scales in suspects if _is_flat(atom, scales, plain)]


def _is_flat(atom: VolumeRoot, start: FloatArray, constraints: list[cp.Constraint]) -> bool:
    """Collect generators that can have a length, until they span the space or no other one can."""
    function, scales = atom.function, atom.args[0]
    directions, lengths = function.reduced / function.lengths, function.lengths * start
    in_use, is_tiny = lengths > _IN_USE * lengths.max(), lengths.max() < _IN_USE
    usable = in_use & ~is_tiny  # tiny lengths may all be a solver's error
    size = float(lengths.max())
    for _ in range(function.dim):
        normals = null_space(directions[:, usable].T, rcond=1e-12) if usable.any() else np.eye(function.dim)
        others = np.linalg.norm(normals.T @ directions, axis=0) > 1e-12
        if not others.any():
            break
        total, rules = (function.lengths * others) @ scales, constraints + nonnegative(scales)
        problem = cp.Problem(cp.Maximize(cp.minimum(total, max(size, 1.0))), rules)
        try:
            reach = solve(problem)
        except (InfeasibleError, SolverError):
            break
        owed = priced_excess(rules).clip(0).sum()
        if reach - 2 * owed <= FLATNESS * size:
            return True
        lengths = function.lengths * value_of(scales) * others
        usable |= in_use | (lengths > _IN_USE * lengths.max())
    return False
