"""Linear programs over a squeezed, unbounded polyhedron, checked against its original rows.

Rounding tilts parallel faces until they meet very far away, and a slanted squeeze magnifies the tilt.
No one resolution then ignores every false slope and follows every true one.
"""

from contextlib import suppress

import numpy as np

from .arrays import BoolArray, FloatArray
from .errors import SolverError
from .lp_interior import BLURRED
from .lp_rounding import Rounded
from .lp_solve import maximize
from .tolerances import FLATNESS, ROUNDING


def maximize_squeezed(
    A: FloatArray, local: Rounded, directions: FloatArray, slopes: FloatArray
) -> tuple[FloatArray, BoolArray]:
    """Return for each direction the best local step that the rows ``A`` bear out, and whether it is a ray."""
    slack = local.offsets * local.norms

    def solve(which: BoolArray, resolution: float) -> tuple[FloatArray, BoolArray, FloatArray]:
        """Also return the gains less their rounding errors, with -inf for any that rounding may have made."""
        steps, rays = maximize(local.At, local.offsets, slopes[which], resolution)
        moves, sizes = steps @ local.basis.T, np.abs(steps) @ np.abs(local.basis.T)
        gains, terms = (
            (directions[which] * moves).sum(axis=1),
            (np.abs(directions[which]) * sizes).sum(axis=1),
        )
        inside = (moves @ A.T + ROUNDING * sizes @ np.abs(A.T) <= 1.01 * slack).all(axis=1)
        sound = np.where(rays, gains > 10 * FLATNESS * terms, inside)
        return steps, rays, np.where(sound, np.where(rays, np.inf, gains - ROUNDING * terms), -np.inf)

    def retry(which: BoolArray, resolution: float) -> bool:
        """Keep any better optima, and tell whether a true ray turned up."""
        if which.any():
            with suppress(SolverError):
                others, endless, gains = solve(which, resolution)
                better = (gains > best[which]) & ~endless
                at = np.flatnonzero(which)[better]
                steps[at], rays[at], best[at] = others[better], False, gains[better]
                return bool((gains == np.inf).any())
        return False

    steps, rays, best = solve(np.ones(len(slopes), bool), local.resolution)
    missed_ray = local.resolution > 1e-9 and retry(~rays, local.resolution / 1000)
    retry(best == -np.inf, min(1000 * local.resolution, 1e-5))
    # At a finer resolution than 1e-7, such a ray is more likely the work of rounding.
    if (missed_ray and local.resolution > 1e-7) or (best[~rays] == -np.inf).any():
        raise SolverError(BLURRED.format("A support value"))
    return steps, rays
