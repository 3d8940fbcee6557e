"""A point well inside a polyhedron, or the rows that leave no room for one."""

import numpy as np

from .arrays import BoolArray, FloatArray
from .errors import SolverError
from .lp_solve import DeepestPoint, deepest_point
from .tolerances import FLATNESS, ROUNDING, clean_product, row_norms

BLURRED = (
    "{} of this polytope cannot be found, because some of its faces are so nearly parallel that rounding error "
    "decides where they meet. Use coordinates in which it is less squeezed, or intersect it with a Box."
)


def rounding_errors(A: FloatArray, b: FloatArray, point: FloatArray, extent: FloatArray) -> FloatArray:
    """Return what rounding may add to ``A @ x - b`` for ``x`` within ``extent`` of ``point``."""
    errors: FloatArray = np.abs(A) @ (ROUNDING * np.abs(point) + FLATNESS * extent) + ROUNDING * np.abs(b)
    return errors


def slack_blur(A: FloatArray, b: FloatArray, x: FloatArray) -> float:
    """Return the largest share of an interior point's slack that rounding error may take."""
    return float((rounding_errors(A, b, x, np.zeros(len(x))) / (b - A @ x)).max())


def parallel_angle(A: FloatArray, b: FloatArray, x: FloatArray) -> float:
    """Return the angle below which rows count as parallel: far from the origin, a small set cannot tell."""
    slack, errors = b - A @ x, rounding_errors(A, b, x, np.zeros(len(x)))
    clear = slack > 1000 * errors
    share = float(np.median(errors[clear] / slack[clear])) if clear.any() else 1e-9
    return min(max(10 * share, 10 * FLATNESS), 1e-6)


def _unsqueeze(A: FloatArray, basis: FloatArray) -> FloatArray:
    """Turn and stretch the basis if the rows crowd around a slanted subspace."""
    for _ in range(3):
        local = clean_product(A, basis)
        _, sigma, Vt = np.linalg.svd(local / row_norms(local)[:, None], full_matrices=False)
        if not 1e-11 < sigma[-1] / sigma[0] < 1e-2:
            break
        basis = basis @ (Vt.T * (sigma[0] / sigma))
    return basis


def lean_angle(A: FloatArray, basis: FloatArray, norms: FloatArray) -> float:
    """Return the angle by which cancellation may turn the rows of ``A @ basis``, whose lengths are given."""
    return min(float((row_norms(np.abs(A) @ np.abs(basis)) / norms).max()) * ROUNDING, 1e-6)


def _deep_point(A: FloatArray, b: FloatArray, cap: float, noise: float, blur: float) -> DeepestPoint:
    """Find the deepest point, or a shallower one if that saves a journey down a needle that would cost digits."""
    try:
        deepest = deepest_point(A, b, cap, noise)
    except SolverError:  # the journey is too long for any LP solver
        if (near := deepest_point(A, b, cap, 1e-7)).depth > 0:
            return near
        raise
    journey = np.abs(deepest.point).max()
    if 1000 * noise * journey > cap:  # it followed a slope that rounding error may have made
        near = deepest_point(A, b, cap, 1000 * noise)
        if near.depth >= -3 * blur - 1000 * noise * np.abs(near.point).max():
            return near
    if deepest.depth > 0 and journey > 1e4 * cap:
        for share in (1e-2, 1e-4, 1e-6):
            shallow = deepest_point(A, b, share * deepest.depth, noise)
            if np.abs(shallow.point).max() < 1e-2 * share * journey:
                return shallow
    return deepest


def find_interior(
    A: FloatArray, b: FloatArray, x: FloatArray, basis: FloatArray, extent: FloatArray
) -> tuple[FloatArray, BoolArray]:
    """Move ``x`` within the basis until every slack is positive, or else mark rows that cannot all be slack.

    Each round solves for the Chebyshev centre about the last one, which wins back the digits that a
    distant start costs.
    """
    conflict = np.zeros(len(b), bool)
    basis = _unsqueeze(A, basis)
    for attempt in range(8):
        slack, errors = b - A @ x, rounding_errors(A, b, x, extent)
        if attempt and (slack > errors).all():
            return x, np.zeros(len(b), bool)
        local = clean_product(A, basis)
        norms = row_norms(local)
        distances, blur = slack / norms, errors / norms
        cap = max(float(np.abs(distances).mean()), 1e6 * float(blur.min())) or 1.0
        lean = lean_angle(A, basis, norms)
        y, depth, multipliers = _deep_point(
            local / norms[:, None], distances - 2 * blur, cap, lean, float(blur.max())
        )
        x = x + basis @ y
        conflict = multipliers > max(1e-9, parallel_angle(A, b, x)) * multipliers.max()
        if not conflict.any():
            continue
        weights = np.where(conflict, multipliers, 0.0)
        doubt = 1e-13 * float(np.abs(y).max())
        if depth > doubt:
            continue
        # The multipliers prove the conflict only if they cancel the rows in every column, however small.
        terms = (weights / norms) @ np.abs(local)
        rounding = ROUNDING * (weights / norms) @ np.abs(A) @ np.abs(basis)
        leftover = np.abs((weights / norms) @ local) > 1e-6 * terms + rounding
        if leftover.any() and attempt < 4:
            basis = basis / np.where(leftover, terms, 1.0)
        elif doubt <= weights @ blur or depth < -1e3 * doubt:
            break
    # A small multiplier may be rounding error. If it is not, a later round finds its row again.
    faint = max(1e3 * lean, 1e3 * parallel_angle(A, b, x), 1e-6)
    return x, conflict & (multipliers > faint * multipliers.max())
