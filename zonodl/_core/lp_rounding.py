"""Coordinates in which a polyhedron is centred, full-dimensional and about as wide as it is long."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .arrays import BoolArray, FloatArray, IntArray
from .errors import SolverError
from .lp_interior import BLURRED, find_interior, lean_angle, parallel_angle, rounding_errors, slack_blur
from .lp_simplex import RESOLUTION
from .lp_solve import axis_extremes, deepest_point, maximize
from .tolerances import FLATNESS, ROUNDING, clean_product, column_scales, restrict, row_norms

MANY_AXES = 30  # past this, two LPs for each axis would cost far more than most questions do


@dataclass(frozen=True)
class Rounded:
    """The polyhedron ``{origin + basis @ y + lines @ z : At.T @ y <= offsets}``, with ``z`` free.

    The rows are of unit length and the offsets positive. They are the original rows ``rows``, divided by
    ``norms``; the others are constant on the set, and ``tight`` marks those that hold with equality.
    """

    origin: FloatArray
    basis: FloatArray
    lines: FloatArray
    At: FloatArray
    offsets: FloatArray
    norms: FloatArray
    rows: IntArray
    tight: BoolArray
    lower: FloatArray  # bounds on y, infinite where there are none; past MANY_AXES, maybe only chords' ends
    upper: FloatArray
    spokes: FloatArray  # a few points of the bounded part, in the original space, less their mean
    resolution: float  # local slopes below this are rounding error
    drift: FloatArray  # how far rounding in the equalities may have moved the origin
    turn: float = 0.0  # and by what angle it may have turned the affine hull

    @property
    def is_bounded(self) -> bool:
        """Whether ``y`` is bounded."""
        return sum(self.upper.tolist()) - sum(self.lower.tolist()) < np.inf

    @property
    def reach(self) -> FloatArray:
        """How far the set's bounded part stretches along each local axis."""
        if self.is_bounded:
            return np.maximum(-self.lower, self.upper)
        bounds = np.array([-self.lower, self.upper])
        reach: FloatArray = np.where(np.isfinite(bounds), bounds, 1.0).max(axis=0)
        return reach

    @cached_property
    def extent(self) -> FloatArray:
        """About how far the set's bounded part stretches along each original axis."""
        extent: FloatArray = np.abs(self.spokes).max(axis=0, initial=0.0)
        return extent


def _approach(A: FloatArray, b: FloatArray, local: Rounded, vertex: FloatArray) -> FloatArray | None:
    """Return a move towards the vertices if the origin is so far down a cone that it sees them as one."""
    gaps = local.offsets - vertex @ local.At
    errors = rounding_errors(A, b, local.origin, local.drift) / local.norms
    apart = gaps > 100 * errors + 10 * local.resolution * local.offsets
    if apart.any():
        wanted = np.full(len(b), np.median(gaps[apart]))
    else:
        # A cone has no size of its own, so go by its offsets. Rows that share variables shrink together,
        # which keeps the origin away from each face.
        linked = (A != 0).T @ (A != 0)
        for _ in range(len(linked).bit_length()):
            linked = linked @ linked
        groups = linked.argmax(axis=1)[(A != 0).argmax(axis=1)]
        ratios = np.zeros(len(linked))
        np.maximum.at(ratios, groups, 0.01 * np.abs(b) / local.norms / local.offsets)
        wanted = np.where(ratios > 0, ratios, 1.0)[groups] * local.offsets
    wanted = wanted.clip(1e-6 * local.offsets, local.offsets)
    if (wanted > 0.02 * local.offsets).all():
        return None
    with suppress(SolverError):
        downhill = local.At.sum(axis=1)[None]
        points, unbounded = maximize(local.At, local.offsets - wanted, downhill, local.resolution)
        if not unbounded[0] and (local.offsets - points[0] @ local.At < 0.02 * local.offsets.min()).any():
            return np.asarray(points[0])
    return None


def _leave_corner(A: FloatArray, b: FloatArray, x: FloatArray, basis: FloatArray) -> FloatArray:
    """Take Newton steps towards the analytic centre, each at most halfway to a wall."""
    for _ in range(20):
        weighted = A @ basis / (b - A @ x)[:, None]
        lengths = row_norms(weighted.T)
        step = np.linalg.lstsq(weighted / lengths, -np.ones(len(b)))[0] / lengths
        moved = x + basis @ step / max(2 * (weighted @ step).max(), 1.0)
        if (b - A @ moved <= 0).any() or np.linalg.norm(weighted @ step) < 0.5:
            break
        x = moved
    return x


def _round(
    A: FloatArray,
    b: FloatArray,
    x: FloatArray,
    basis: FloatArray,
    lines: FloatArray,
    rows: IntArray,
    tight: BoolArray,
    wary: bool,
) -> tuple[Rounded, FloatArray]:
    """Centre an interior point, and take the axes of its Dikin ellipsoid.

    Also returns how far from that point the set was seen to reach along each original axis.
    If ``wary``, an optimum so far away that the rows blur there counts as a ray.
    """
    k = basis.shape[1]
    A, b = A[rows], b[rows]
    for attempt in range(12):
        slack = b - A @ x
        weighted = clean_product(A, basis) / slack[:, None]
        lengths = row_norms(weighted.T)
        _, sigma, Vt = np.linalg.svd(weighted / lengths, full_matrices=False)
        # A start that hugs a face has a needle of an ellipsoid, so stretch only so far at a time.
        basis = (basis / lengths) @ (Vt.T / np.maximum(sigma, 1e-3))
        local = A @ basis
        norms = row_norms(local)
        At, offsets = np.ascontiguousarray(local.T / norms), slack / norms
        resolution = max(lean_angle(A, basis, norms), 1e-8 if wary else RESOLUTION)
        blur = np.abs(A) @ np.abs(basis) * (FLATNESS * wary) / slack[:, None]
        # The last direction lowers the sum of the slacks, so it always ends at a vertex.
        directions = np.vstack([np.eye(k), -np.eye(k), At.sum(axis=1)])
        try:
            points, unbounded = maximize(At, offsets, directions, resolution)
        except SolverError:  # seen from deep in a corner, the set is too long for any LP solver
            if attempt == 11:
                raise
            x = _leave_corner(A, b, x, basis)
            continue
        unbounded |= (np.abs(points) @ blur.T > 0.5).any(axis=1)
        upper = np.where(unbounded[:k], np.inf, points[:k].diagonal())
        lower = np.where(unbounded[k:-1], -np.inf, points[k:-1].diagonal())
        found, radius = points[~unbounded], float(offsets.min())
        move = found.sum(axis=0) / (len(found) + 1)
        if unbounded.any():  # the optima above may lie anywhere along a ray, while these are vertices
            mixes = np.random.default_rng(0).random((2 * k, len(b))) ** 4 @ At.T
            corners, rays = maximize(At, offsets, mixes, resolution)
            found = np.vstack([points[-1], corners[~rays & (np.abs(corners) @ blur.T <= 0.5).all(axis=1)]])
        seen = np.abs(np.vstack([found, points[~unbounded]]) @ basis.T).max(axis=0)
        spokes = (found - found.sum(axis=0) / len(found)) @ basis.T
        if unbounded.any():  # far from the origin, rows are tilted by rounding, which must not open a ray
            resolution = max(resolution, min(parallel_angle(A, b, x) / 10, 1e-8))
        rounded = Rounded(
            x, basis, lines, At, offsets, norms, rows, tight, lower, upper, spokes, resolution, 0 * x
        )
        settled = sigma[-1] >= 1e-3 and rounded.reach.max() <= 30 * k * radius
        if (
            unbounded.any()
            and not unbounded[-1]
            and (closer := _approach(A, b, rounded, points[-1])) is not None
        ):
            move, settled = closer, False
        moved = x + basis @ move
        if not settled and not unbounded.any() and (b - A @ moved <= 0).any():
            # Seen from a corner, the far optima are inexact and their mean may lie outside.
            moved = _leave_corner(A, b, x, basis)
        if settled or attempt == 11 or (b - A @ moved <= 0).any():
            break
        outward = np.abs(moved).max() > 100 * np.abs(x).max()
        if unbounded.any() and outward and slack_blur(A, b, moved) > max(1e-9, 100 * slack_blur(A, b, x)):
            break  # the middle of a needle is so far away that its rows would blur there
        x = moved
    return rounded, seen


def _axis_chords(At: FloatArray, offsets: FloatArray) -> FloatArray | None:
    """Return where the axes of the Dikin ellipsoid leave the set, if it is bounded.

    It is if Newton's step towards the analytic centre stays within that ellipsoid.
    """
    polar = At / offsets
    if np.linalg.norm(polar.sum(axis=1)) > 0.9:
        return None
    return np.vstack([np.diag(1 / polar.max(axis=1)), np.diag(1 / polar.min(axis=1))])


def _round_at_once(A: FloatArray, b: FloatArray, start: FloatArray | None) -> Rounded | None:
    """Take the short way for the common case: a bounded set with the start, or else zero, deep inside it."""
    m, n = A.shape
    x = np.zeros(n) if start is None else start
    slack = b if start is None else b - A @ x
    if not slack.min() > 1e-100:
        return None
    if n > MANY_AXES:
        start = x = _leave_corner(A, b, x, np.eye(n))
        slack = b - A @ x
    weighted = A / slack[:, None]
    lengths = np.sqrt(np.einsum("ij,ij->j", weighted, weighted))
    if not all(1e-140 < length < 1e140 for length in lengths.tolist()):
        return None
    weighted /= lengths
    values, vectors = np.linalg.eigh(weighted.T @ weighted)
    if not values[0] > 1e-4:
        return None
    basis = vectors / np.sqrt(values) / lengths[:, None]
    At = basis.T @ A.T
    norms = np.sqrt(np.einsum("ij,ij->j", At, At))
    if not norms.min() > 1e-100 or not norms.max() < 1e100:
        return None
    At /= norms
    offsets = slack / norms
    points = _axis_chords(At, offsets) if n > MANY_AXES else axis_extremes(At, offsets)
    if points is None or np.abs(points).max() > 30 * n * offsets.min():
        return None
    spokes = (points - points.sum(axis=0) / (2 * n)) @ basis.T
    bounds = points[n:].diagonal(), points[:n].diagonal()
    found = Rounded(
        x,
        basis,
        basis[:, :0],
        At,
        offsets,
        norms,
        np.arange(m),
        np.zeros(m, bool),
        *bounds,
        spokes,
        RESOLUTION,
        0 * x,
    )
    return found if start is None or (slack > 100 * rounding_errors(A, b, x, found.extent)).all() else None


def _round_about_center(A: FloatArray, b: FloatArray) -> Rounded | None:
    """Take the short way from the Chebyshev centre, if the columns are balanced enough to find it as they are."""
    norms = row_norms(A)
    units, distances = A / norms[:, None], b / norms
    if not np.abs(units).max(axis=0).min() > 1e-2:
        return None
    try:
        center = deepest_point(units, distances, cap := float(np.abs(distances).max()))
    except SolverError:
        return None
    return _round_at_once(A, b, center.point) if 1e-9 * cap < center.depth < cap else None


def _split_lines(A: FloatArray, basis: FloatArray, tilt: float) -> tuple[FloatArray, FloatArray]:
    """Split a basis, which is off by ``tilt``, into a part that the rows see and lines that they do not."""
    local = A @ basis
    sigma = np.linalg.svd(local / row_norms(local)[:, None], compute_uv=False)
    if len(sigma) == basis.shape[1] and sigma[-1] > 1e-9 * sigma[0]:
        return basis, basis[:, :0]
    _, lines, seen = restrict(A, np.zeros(len(A)), basis, max(tilt, 10 * FLATNESS))
    return seen, lines


def _null_space_error(E: FloatArray, rank: int) -> float:
    """Return the angle by which rounding may turn the null space of rows. Nearly parallel ones amplify it."""
    sigma = np.linalg.svd(E / row_norms(E)[:, None], compute_uv=False)[:rank]
    return ROUNDING / max(float(sigma.min(initial=1.0)), 1e8 * ROUNDING)


def round_polyhedron(A: FloatArray, b: FloatArray, near: Rounded | None = None) -> Rounded | None:
    """Find well-rounded coordinates for ``{x : Ax <= b}``, or ``None`` if it is empty.

    ``near`` is a full-dimensional set of similar shape whose centre is tried first.
    """
    m, n = A.shape
    start = None if near is None else near.origin
    if m > n and (found := _round_at_once(A, b, start) or _round_about_center(A, b)):
        return found
    x = np.zeros(n) if start is None else start
    scales = column_scales(A)
    found = _round_in_units(A, b, x, scales)
    if found is not None and not found.is_bounded and found.resolution > 1e-8:
        # The origin may be so far down a cone that the rows blur. A start at a vertex stays near the vertices.
        vertex = maximize(found.At, found.offsets, found.At.sum(axis=1)[None], found.resolution)[0][0]
        with suppress(SolverError):
            again = _round_in_units(A, b, found.origin + found.basis @ vertex, scales)
            if again and again.basis.shape == found.basis.shape and again.resolution < found.resolution / 3:
                found = again
    if found is None or (found.is_bounded and not found.lines.size) or not _has_faint_entries(A, 1e-9):
        return found
    # A faint entry is a sign of small units, or else the rounding error of a zero. Taken for the first, it
    # can lead far along an unbounded set, where the rows are less exact. So try the given units too.
    with suppress(SolverError):
        plain = _round_in_units(A, b, x, np.ones(n))
        if plain is not None and plain.tight.sum() <= found.tight.sum():
            far, close = (np.abs(local.origin) + local.extent for local in (found, plain))
            before, after = (np.log10(np.abs(A) @ point + np.abs(b) + 1e-300) for point in (far, close))
            gains = before - after
            if not _has_faint_entries(A * scales, 1e-4):  # units explain them, so only a clear loss counts
                gains = np.where(b != 0, gains, 0.0) / 4
            if far.max() > 10 * close.max() and gains.max() + gains.min() > 1:
                return plain
    return found


def _has_faint_entries(A: FloatArray, share: float) -> bool:
    sizes = np.abs(A)
    return bool(((sizes > 0) & (sizes < share * sizes.max(axis=1, keepdims=True))).any())


def _round_in_units(
    A: FloatArray, b: FloatArray, x: FloatArray, scales: FloatArray, wary: bool = False
) -> Rounded | None:
    """Take the long way, from any starting point.

    Rows that cannot all be slack are taken as equalities, and the search goes on in their null space.
    The set is empty if the point where this ends breaks a row by more than rounding error.
    """
    (m, n), span = A.shape, np.diag(scales)
    tilt, turn, extent, needle = 0.0, 0.0, np.zeros(n), None
    start, length = x, 0.0
    active, tight = np.count_nonzero(A, axis=1) > 0, np.zeros(m, bool)
    for _ in range(2 * n + 4):
        rows = np.flatnonzero(active)
        if not rows.size:
            nothing = np.zeros(0)
            found = Rounded(
                x,
                span[:, :0],
                span,
                np.zeros((0, 0)),
                nothing,
                nothing,
                rows,
                tight,
                nothing,
                nothing,
                np.zeros((0, n)),
                RESOLUTION,
                0 * x,
            )
            break
        basis, lines = _split_lines(A[rows], span, turn)
        x, conflict = find_interior(A[rows], b[rows], x, basis, extent)
        if not conflict.any():
            slack = (b - A @ x)[rows]
            conflict = slack <= 0
        if not conflict.any():
            inner = x
            found, seen = _round(A, b, x, basis, lines, rows, tight, wary)
            x = found.origin
            conflict = found.offsets * found.norms <= rounding_errors(A[rows], b[rows], x, seen)
            too_long = conflict.any()
            if tight.any() and not too_long:
                blur = _inherited_blur(A * scales, rounding_errors(A, b, x, 0 * x), found)
                conflict = blur >= max(1, blur.max() / 2)
            if not conflict.any():
                break
            nearby = np.minimum(seen, 1e6 * np.abs(x).max(initial=1.0))
            clear = found.offsets * found.norms > 1e3 * rounding_errors(A[rows], b[rows], x, nearby)
            if clear.all() and not found.is_bounded:
                break  # however far off its tip is, a cone is solid if some point is clearly inside it
            if needle is None and slack_blur(A[rows], b[rows], x) < 1:
                needle = replace(found, tight=tight.copy())
            if slack_blur(A[rows], b[rows], inner) < 0.1 and too_long:  # only its length makes it flat
                length = max(length, float(seen.max()))
            if not extent.any():  # the set reaches farther than was assumed, so its rows are less exact
                extent = seen
                continue
        equalities, first = rows[conflict], not tight.any()
        active[equalities], tight[equalities] = False, True
        tilt = max(tilt, parallel_angle(A, b, x))
        shift, span, _ = restrict(A[equalities], (b - A @ x)[equalities], span, tilt)
        x = x + shift
        if first and needle is None and _clearly_breaks(A[tight] * scales, b[tight], x / scales):
            return None  # far enough along the span, rounding error would hide the gap
        turn = _null_space_error(A[tight] * scales, n - span.shape[1])
        tilt = max(tilt, turn)
        active &= clean_product(A, span, tilt).any(axis=1)
    else:
        raise SolverError("The affine hull of this polytope could not be determined.")
    if active.all():
        return found
    found = replace(found, turn=turn)
    # A needle may be too long to count as solid and too wide to count as flat. It is not empty for that.
    settled = _settle(A, b, found) or (needle and _settle(A, b, needle))
    if not length or (settled and (settled.is_bounded or settled.extent.max() > 1e-3 * length)):
        return settled
    # The length that made the set flat is gone, so it led to where rounding lets parallel faces meet.
    if wary:
        raise SolverError(BLURRED.format("The affine hull"))
    return _round_in_units(A, b, start, scales, wary=True)


def _clearly_breaks(A: FloatArray, b: FloatArray, x: FloatArray) -> bool:
    norms = row_norms(A)
    return bool(((A @ x - b) / norms).max() > 1e6 * ROUNDING * (np.abs(x).max() + np.abs(b / norms).max()))


def _truncated_inverse(A: FloatArray, rank: int) -> FloatArray:
    left, sigma, right = np.linalg.svd(A, full_matrices=False)
    rank = min(rank, int((sigma > ROUNDING * sigma[0]).sum()))
    inverse: FloatArray = (right[:rank].T / sigma[:rank]) @ left[:, :rank].T
    return inverse


def _inherited_blur(A: FloatArray, errors: FloatArray, found: Rounded) -> FloatArray:
    """Return the share of each slack that the equalities' errors may take, wherever the origin is moved."""
    norms, rank = row_norms(A[found.tight]), A.shape[1] - found.basis.shape[1] - found.lines.shape[1]
    moves = _truncated_inverse(A[found.tight] / norms[:, None], rank) * errors[found.tight] / norms
    shares = A[found.rows] @ moves / (found.offsets * found.norms)[:, None]
    undone = np.linalg.qr((found.At / found.offsets).T)[0]
    blur: FloatArray = np.abs(shares - undone @ (undone.T @ shares)).sum(axis=1)
    return blur


def _settle(A: FloatArray, b: FloatArray, found: Rounded) -> Rounded | None:
    """Check the rows that are constant on the affine hull, and mark those that touch it."""
    x, drift, E, f = found.origin, found.drift, A[found.tight], b[found.tight]
    if len(E):
        # Share out the equalities' disagreement by their rounding errors. That also removes the error that x
        # gathered on its way here.
        scales, rank = column_scales(E), len(x) - found.basis.shape[1] - found.lines.shape[1]
        norms = row_norms(E * scales)
        blur = rounding_errors(E, f, x, found.extent) / norms
        weights = 1 / norms / np.maximum(blur / (blur.max() or 1.0), 1e-4)
        inverse = scales[:, None] * _truncated_inverse(E * scales * weights[:, None], rank) * weights
        inverse[
            np.abs(inverse) <= ROUNDING * np.abs(inverse / weights).max(axis=1, keepdims=True) * weights
        ] = 0.0
        for _ in range(2):
            x = x + inverse @ (f - E @ x)
        drift = np.abs(inverse) @ rounding_errors(E, f, np.abs(x) + 1e-6 * np.abs(found.origin), found.extent)
        x = np.where(np.abs(x) <= drift / 16, 0.0, x)
    slack, errors = b - A @ x, rounding_errors(A, b, x, found.extent) + np.abs(A) @ drift
    constant = np.ones(len(b), bool)
    constant[found.rows] = False
    if (slack < -errors)[constant].any():
        return None
    offsets = slack[found.rows] / found.norms
    if (offsets <= 0).any():
        x, offsets = found.origin, found.offsets
    tight = found.tight | (constant & (slack <= errors) & A.any(axis=1))
    return replace(found, origin=x, offsets=offsets, tight=tight, drift=drift)
