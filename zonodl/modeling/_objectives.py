"""True volume as a concave CVXPY expression."""

import math
from typing import Any, cast

import cvxpy as cp
import numpy as np

from zonodl._core.arrays import FloatArray, as_count
from zonodl._core.tolerances import FLATNESS
from zonodl.sets import ConvexSet
from zonodl.sets._volume import log_zonotope_volume, reduce_generators, within_exact_limit

from ._ellipsoid import EllipsoidExpression
from ._expression import SetExpression, as_set_expression
from ._scaled import ScaledSet
from ._volume_atom import RootFunction, VolumeRoot
from ._zonotope import ZonotopeExpression

_MAX_GENERATORS = 5000  # the Hessian in the scales is dense


def volume_root(Z: SetExpression | ConvexSet, *, seed: int = 0) -> cp.Expression:
    r"""Return :math:`\operatorname{vol}(Z)^{1/n}`, which is concave in a zonotope's scales.

    The volume is :math:`2^n \sum_S |\det G_S| \prod_{j \in S} s_j`, over the subsets S of n generators.
    Its root is concave by the Brunn-Minkowski inequality, so a maximum is global.

    The expression is plain DCP, and solves in ``cp.Problem``, in one or two dimensions, with n generators,
    and with one common scale. Otherwise it needs :class:`Problem`, which samples the volume where
    the subsets are too many to list (past 33 generators in 12 dimensions, or 137 in 6).

    Parameters
    ----------
    Z : ZonotopeVariable, or a sum or linear image of such
        A scaled set ``S * a + x`` also works.
    seed : int, default 0
        Seeds the samples, if any are needed.

    Returns
    -------
    Expression
        Scalar, concave, non-negative and increasing in the scales.

    Examples
    --------
    >>> import zonodl as zd
    >>> Z = zd.ZonotopeVariable([[1, 0, 0, 1], [0, 1, 0, 1], [0, 0, 1, 1]])
    >>> Z.scales.value = np.ones(4)
    >>> round(volume_root(Z).value ** 3, 9).item()
    32.0
    """
    root: cp.Expression = _root(as_set_expression(Z), seed)
    return root


def _root(S: SetExpression, seed: int) -> Any:
    if isinstance(S, ScaledSet):
        if not 0 < (volume := S.base.volume()) < math.inf:
            raise ValueError(
                f"The set has volume {volume}, whatever its scale; give a bounded set with an interior."
            )
        return volume ** (1 / S.dim) * S.factor
    if not isinstance(S, ZonotopeExpression):
        hint = (
            "Use zd.log_volume." if isinstance(S, EllipsoidExpression) else "Give a zonotope or a scaled set."
        )
        raise TypeError(f"volume_root does not take a {type(S).__name__}. {hint}")
    if not S.has_fixed_directions:
        raise ValueError("Volume is concave only in the scales: the generators must be a fixed array.")
    used = S.generators.any(axis=0)
    G, scales = S.generators[:, used], S.scales if used.all() else S.scales[np.flatnonzero(used)]
    n, N = G.shape
    log_basis, reduced, _ = reduce_generators(G)
    if log_basis == -math.inf:
        raise ValueError(
            f"The {S.generators.shape[1]} generators do not span the {n}-dimensional space, so the volume is "
            "zero at every scale. Generators are columns; add some that point in the missing directions."
        )
    if S.common_scale is not None and within_exact_limit(n, N):
        return math.exp(log_zonotope_volume(G) / n) * S.common_scale
    if n == 1:
        return 2 * np.abs(G[0]) @ scales
    function = RootFunction(G, seed)
    if S.common_scale is not None:
        return function(np.ones(N)) * S.common_scale
    as_count(N, "The number of generators with scales of their own", limit=_MAX_GENERATORS)
    atom = VolumeRoot(scales, function)
    if n == N:
        return atom.standing_behind(math.exp(log_basis / n) * _geo_mean(scales))
    if n == 2:
        return atom.standing_behind(math.exp(log_basis / 2) * _planar_root(reduced, scales))
    return atom


def log_volume(Z: SetExpression | ConvexSet, *, seed: int = 0) -> cp.Expression:
    r"""Return :math:`\log \operatorname{vol}(Z)`, which is concave.

    It is ``n * cp.log(volume_root(Z))``, and has the same maximiser and the same needs. Prefer it in a
    sum over several sets, to keep any of them from vanishing. It also takes an ``EllipsoidVariable``.

    Parameters
    ----------
    Z : ZonotopeVariable, EllipsoidVariable, or a set built from one
    seed : int, default 0
        Seeds the samples, if any are needed.

    Returns
    -------
    Expression

    Examples
    --------
    >>> import zonodl as zd
    >>> Z = zd.ZonotopeVariable(np.eye(2))
    >>> Z.scales.value = np.array([1.0, 2.0])
    >>> round(math.exp(log_volume(Z).value), 9)
    8.0
    """
    if isinstance(Z, EllipsoidExpression):
        if not Z.factor.is_symmetric():
            raise ValueError("Take the log volume before the linear map, which only adds log |det M| to it.")
        unit_ball = Z.dim / 2 * math.log(math.pi) - math.lgamma(Z.dim / 2 + 1)
        return cast(cp.Expression, cp.log_det(Z.factor) + unit_ball)
    root = volume_root(Z, seed=seed)
    return cast(cp.Expression, Z.dim * cp.log(root))


def _geo_mean(x: cp.Expression) -> cp.Expression:
    """Take the mean in pairs: CVXPY compiles a long one slowly, and warns past four cones even if they are exact."""
    if x.size <= 4:
        return cp.geo_mean(x)
    if x.size % 2:
        return cp.geo_mean(cp.hstack([_geo_mean(x[:-1]), x[-1]]), p=[x.size - 1, 1])
    return _geo_mean(cp.geo_mean(x.reshape((2, -1), order="C"), axis=0))


def _planar_root(G: FloatArray, scales: cp.Expression) -> cp.Expression:
    """Write the sum over pairs as width times mean height, in one pass over the generators by slope.

    With widths t, their total T and running sum L, it is the sum of ``L (T - L)`` times each rise in slope.
    """
    angles = np.arctan2(G[1], G[0]) % np.pi
    ordered = np.sort(angles)
    gaps = np.diff(ordered, append=ordered[0] + np.pi)
    # The vertical lies in the widest gap, which keeps the slopes small.
    angles = (angles - ordered[gaps.argmax()] - gaps.max() / 2) % np.pi - np.pi / 2
    order = np.argsort(angles)
    slopes = np.tan(angles[order])
    widths = cp.multiply((np.linalg.norm(G, axis=0) * np.cos(angles))[order], scales[order])
    # L (T - L) is symmetric, so the sums run inwards from both ends, and steep slopes meet small sums.
    middle = max(1, min(int(np.searchsorted(slopes, 0)), len(order) - 1))
    halves = [np.arange(middle), np.arange(len(order) - 1, middle, -1)]
    running = cp.hstack([cp.cumsum(widths[half]) for half in halves if half.size])
    rises = np.diff(slopes) * (np.diff(angles[order]) > FLATNESS)
    rises = rises[np.r_[halves[0], halves[1] - 1]]
    # The two nudges keep the value from being NaN at a segment or a point.
    width = cp.sum(widths) + 1e-200
    height = (1 + 1e-13) * rises @ running - cp.quad_over_lin(cp.multiply(np.sqrt(rises), running), width)
    return cp.geo_mean(cp.hstack([width, height]))
