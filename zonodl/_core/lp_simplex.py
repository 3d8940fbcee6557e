"""The simplex method for ``max d'x`` subject to ``Ax <= b``, with few columns and many rows.

The kernels want unit rows, unit directions and ``b >= 0``, so that the origin is feasible. They take
``A`` transposed. A state is a point ``x``, the rows ``basis`` that it rests on (-1 for a free slot) and
a matrix ``edges``: row ``j`` raises ``basis[j]`` by one and leaves the other basic rows alone, and the
rows of the free slots are an orthonormal basis of the current face.

No sum is reordered and no power is taken, so the kernels give the same bits compiled and interpreted.
"""

import numpy as np

from .arrays import BoolArray, FloatArray, IntArray
from .jit import kernel

OPTIMAL, UNBOUNDED, EXCEEDED, FAILED = 0, 1, 2, 3
REDUNDANT, NEEDED, UNSURE, _WAITING = 0, 1, 2, 3
RESOLUTION = 1e-12  # slopes below this count as zero in a well-rounded problem
CHECK = 1e-10  # the largest primal or dual residual, and duality gap, that an answer may have


@kernel
def _dot(u: FloatArray, v: FloatArray) -> float:
    total = 0.0
    for k in range(u.size):
        total += u[k] * v[k]
    return total


@kernel
def _products(At: FloatArray, m: int, x: FloatArray, out: FloatArray) -> None:
    """Write ``A @ x`` for the first ``m`` rows."""
    for i in range(m):
        out[i] = 0.0
    for k in range(x.size):
        factor = x[k]
        for i in range(m):
            out[i] += At[k, i] * factor


@kernel
def _pivot(At: FloatArray, row: int, slot: int, basis: IntArray, edges: FloatArray, work: FloatArray) -> None:
    """Bring a row into the basis: in place of ``slot``, or of a free slot if ``slot`` is -1."""
    n = basis.size
    alpha, mirror = work[0], work[1]
    for j in range(n):
        total = 0.0
        for k in range(n):
            total += edges[j, k] * At[k, row]
        alpha[j] = total
    if slot < 0:
        # A Householder reflection of the free slots leaves only one of them with a part along the row.
        length = 0.0
        for j in range(n):
            mirror[j] = 0.0
            if basis[j] < 0:
                length += alpha[j] * alpha[j]
                if slot < 0 or abs(alpha[j]) > abs(alpha[slot]):
                    slot = j
        length = np.copysign(np.sqrt(length), alpha[slot])
        alpha[slot] += length
        for j in range(n):
            if basis[j] < 0:
                for k in range(n):
                    mirror[k] += alpha[j] * edges[j, k]
        scale = 1.0 / (length * alpha[slot])
        for j in range(n):
            if basis[j] < 0:
                for k in range(n):
                    edges[j, k] -= scale * alpha[j] * mirror[k]
                alpha[j] = 0.0
        alpha[slot] = -length
    for k in range(n):
        mirror[k] = edges[slot, k] / alpha[slot]
    for j in range(n):
        factor = alpha[j]
        for k in range(n):
            edges[j, k] -= factor * mirror[k]
    for k in range(n):
        edges[slot, k] = mirror[k]
    basis[slot] = row


@kernel
def _certified(
    At: FloatArray,
    b: FloatArray,
    m: int,
    d: FloatArray,
    check: float,
    x: FloatArray,
    basis: IntArray,
    work: FloatArray,
) -> bool:
    """Check a claimed optimum against the data: feasible point, valid multipliers, no gap."""
    n = d.size
    multipliers, residual, values = work[2], work[0], work[4]
    margin = check * np.sqrt(_dot(x, x))
    bound, error, excess = 0.0, 0.0, 0
    for k in range(n):
        residual[k] = d[k]
    for j in range(n):
        if basis[j] >= 0 and multipliers[j] > 0:
            bound += multipliers[j] * b[basis[j]]
            for k in range(n):
                residual[k] -= multipliers[j] * At[k, basis[j]]
    for k in range(n):
        error += abs(residual[k])
    _products(At, m, x, values)
    for i in range(m):
        excess += values[i] - b[i] > margin
    return excess == 0 and error <= check and abs(bound - _dot(d, x)) <= margin


@kernel
def _climb(
    At: FloatArray,
    b: FloatArray,
    m: int,
    d: FloatArray,
    limit: float,
    resolution: float,
    warm: bool,
    x: FloatArray,
    basis: IntArray,
    edges: FloatArray,
    work: FloatArray,
) -> int:
    """Maximise over the first ``m`` rows, or stop at a feasible point whose value exceeds ``limit``.

    Leaves the multipliers in ``work[2]`` and, if unbounded, a ray in ``work[3]``.
    """
    n = d.size
    multipliers, p, rate, slack = work[2], work[3, :n], work[4], work[5]
    check = max(CHECK, 10 * resolution)
    none = 0 * n - 1  # a literal -1 would compile _pivot a second time
    if not warm:
        for j in range(n):
            x[j], basis[j] = 0.0, -1
            for k in range(n):
                edges[j, k] = 1.0 if j == k else 0.0
        for i in range(m):
            slack[i] = b[i]
    for _ in range(200 + 40 * n + m):
        # Follow the projected gradient while the face allows it, and then the steepest edge.
        slot, steepest, free = none, resolution * resolution, 0.0
        for k in range(n):
            p[k] = 0.0
        for j in range(n):
            slope, length = 0.0, 0.0
            for k in range(n):
                slope += edges[j, k] * d[k]
                length += edges[j, k] * edges[j, k]
            multipliers[j] = slope
            if basis[j] < 0:
                free += slope * slope
                for k in range(n):
                    p[k] += slope * edges[j, k]
            elif slope < 0 and slope * slope > steepest * length:
                slot, steepest = j, slope * slope / length
        if free > resolution * resolution:
            slot = none
        elif slot < 0:
            return OPTIMAL if _certified(At, b, m, d, check, x, basis, work) else FAILED
        else:
            for k in range(n):
                p[k] = -edges[slot, k]
        scale = 1.0 / np.sqrt(_dot(p, p))
        for k in range(n):
            p[k] *= scale
        _products(At, m, p, rate)
        for j in range(n):
            if basis[j] >= 0 and abs(rate[basis[j]]) <= check:
                rate[basis[j]] = 0.0

        # Harris's ratio test: of the rows that block at about the same step, take the most square-on.
        give, reach, row, best = resolution * np.sqrt(_dot(x, x)), 1e300, none, resolution
        for i in range(m):
            if rate[i] * reach > slack[i] + give and rate[i] > resolution:
                reach = (slack[i] + give) / rate[i]
        reach *= 1 + resolution
        for i in range(m):
            if rate[i] * reach >= slack[i] and rate[i] > best:
                row, best = i, rate[i]
        gain, room = _dot(d, p), limit - _dot(d, x)
        step = slack[row] / best if row >= 0 else np.inf
        if step * gain > room:
            step = min(step, (room + limit) / gain)
            for k in range(n):
                x[k] += step * p[k]
            return EXCEEDED
        if row < 0:
            return UNBOUNDED if gain > check else FAILED
        for k in range(n):
            x[k] += step * p[k]
        for i in range(m):
            left = slack[i] - step * rate[i]
            slack[i] = left if left > 0 else 0.0
        _pivot(At, row, slot, basis, edges, work)
    return FAILED


@kernel
def maximize(
    At: FloatArray,
    b: FloatArray,
    directions: FloatArray,
    resolution: float,
    points: FloatArray,
    status: IntArray,
    basis: IntArray,
    edges: FloatArray,
    work: FloatArray,
) -> None:
    """Write a maximiser, or a ray, for each direction. One close to the last starts from its basis."""
    n, m = At.shape
    x = work[6, :n]
    for q in range(len(directions)):
        d = directions[q]
        warm = q > 0 and status[q - 1] == OPTIMAL and _dot(d, directions[q - 1]) > 0.8
        status[q] = _climb(At, b, m, d, np.inf, resolution, warm, x, basis, edges, work)
        if warm and status[q] == FAILED:
            status[q] = _climb(At, b, m, d, np.inf, resolution, not warm, x, basis, edges, work)
        for k in range(n):
            points[q, k] = work[3, k] if status[q] == UNBOUNDED else x[k]


@kernel
def screen_rows(
    At: FloatArray,
    b: FloatArray,
    tolerances: FloatArray,
    skip: BoolArray,
    resolution: float,
    verdicts: IntArray,
    kept: FloatArray,
    basis: IntArray,
    edges: FloatArray,
    work: FloatArray,
) -> None:
    """Clarkson's redundancy removal, for ``b > 0``. ``kept`` is scratch of shape (n + 1, m).

    Each row is tested against the rows kept so far. If they let a point past it, the first row on the
    way from the origin to that point is kept. Near ties get a second test against all the other rows.
    """
    n, m = At.shape
    x, d, values, offsets = work[6, :n], work[7, :n], work[4], kept[n]
    sources = np.empty(m, np.int64)
    count, warm = 0 * m, m < 0  # plain False and 0 would compile _climb a second time
    for i in range(m):
        verdicts[i] = REDUNDANT if skip[i] else _WAITING
    for i in range(m):
        for k in range(n):
            d[k] = At[k, i]
        while verdicts[i] == _WAITING:
            limit = b[i] + tolerances[i]
            outcome = _climb(kept, offsets, count, d, limit, resolution, warm, x, basis, edges, work)
            if outcome == OPTIMAL:
                verdicts[i] = REDUNDANT
                break
            hit, first, second = i, 0.0, 1.0
            if outcome == EXCEEDED:
                _products(At, m, x, values)
                for j in range(m):
                    if verdicts[j] == _WAITING and values[j] > second * b[j]:
                        share = values[j] / b[j]
                        if share > first * (1 + resolution):  # of equal rows, the first
                            hit, first, second = j, share, max(first, second)
                        else:
                            second = share
            verdicts[hit] = NEEDED if b[hit] * (first / second - 1) > tolerances[hit] else UNSURE
            for k in range(n):
                kept[k, count] = At[k, hit]
            offsets[count], sources[count] = b[hit], hit
            count += 1
    for place in range(count - 1, -1, -1):
        i = sources[place]
        if verdicts[i] == UNSURE:
            for k in range(n):
                d[k], kept[k, place] = At[k, i], 0.0
            limit = b[i] + tolerances[i]
            outcome = _climb(kept, offsets, count, d, limit, resolution, warm, x, basis, edges, work)
            if outcome == OPTIMAL:
                verdicts[i] = REDUNDANT
            else:
                verdicts[i] = NEEDED if outcome == EXCEEDED else UNSURE
                for k in range(n):
                    kept[k, place] = d[k]


@kernel
def walk_edges(
    At: FloatArray,
    b: FloatArray,
    d: FloatArray,
    margin: float,
    labels: IntArray,
    seen: IntArray,
    points: FloatArray,
    bases: IntArray,
    edges: FloatArray,
    work: FloatArray,
) -> int:
    """List the vertices of a simple polytope by walking down its edges from the top along ``d``.

    The top vertex is in the first row of ``points``, ``bases`` and ``edges``. Returns the number of
    vertices, or 0 if they do not fit or one lies within ``margin`` of a row outside its basis.
    ``seen`` is an empty hash table for bases, each known by the sum of its rows' ``labels``.
    """
    n, m = At.shape
    rate, nearness, count, v = work[4], work[5], 1, 0
    while v < count:
        _products(At, m, points[v], rate)
        key, touching = 0, 0
        for i in range(m):
            touching += b[i] - rate[i] < margin
            nearness[i] = 1 / (b[i] - rate[i])
        for j in range(n):
            row = bases[v, j]
            if abs(b[row] - rate[row]) > CHECK / 10 * b[row] or touching != n:
                return 0
            key, nearness[row] = key + labels[row], 0.0
        if v == 0:
            seen[key & (len(seen) - 1)] = key
        for j in range(n):
            if _dot(edges[v, j], d) < -margin:
                continue
            _products(At, m, edges[v, j], rate)
            row, first = 0 * n - 1, 0.0
            for i in range(m):
                if rate[i] * nearness[i] < first:
                    row, first = i, rate[i] * nearness[i]
            if row < 0:
                return 0
            neighbour = key - labels[bases[v, j]] + labels[row]
            place = neighbour & (len(seen) - 1)
            while seen[place] != 0 and seen[place] != neighbour:
                place = (place + 1) & (len(seen) - 1)
            if seen[place] == 0:
                if count == len(points):
                    return 0
                seen[place] = neighbour
                for k in range(n):
                    points[count, k], bases[count, k] = points[v, k] + edges[v, j, k] / first, bases[v, k]
                    for axis in range(n):
                        edges[count, k, axis] = edges[v, k, axis]
                _pivot(At, row, j, bases[count], edges[count], work)
                count += 1
        v += 1
    return count
