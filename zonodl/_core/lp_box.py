"""Linear programs with few equations and many bounded variables: ``max q'x`` with ``Ex = f``, ``|x| <= 1``."""

import numpy as np

from .arrays import BoolArray, FloatArray, IntArray
from .jit import kernel, simd_kernel
from .lp_simplex import CHECK
from .lp_solve import highs
from .tolerances import row_norms

_SOLVED, _INFEASIBLE, _FAILED = 0, 1, 2
_NOISE = 1e-13


@simd_kernel
def _combine(weights: FloatArray, E: FloatArray, out: FloatArray) -> None:
    """Write ``weights @ E``."""
    for j in range(E.shape[1]):
        out[j] = 0.0
    for i in range(E.shape[0]):
        weight = weights[i]
        for j in range(E.shape[1]):
            out[j] += weight * E[i, j]


@kernel
def _weighted_median(keys: FloatArray, weights: FloatArray, order: IntArray, count: int, need: float) -> int:
    """Partly sort ``order`` by key, and return the place at which the weights first add up to ``need``."""
    low, high = 0, count - 1
    while low < high:
        middle = (low + high) // 2
        pivot = order[middle]
        order[middle] = order[high]
        place, below = low, 0.0
        for i in range(low, high):
            j = order[i]
            smaller = keys[j] < keys[pivot]
            order[i] = order[place]
            order[place] = j
            place += smaller
            below += smaller * weights[j]
        order[high] = order[place]
        order[place] = pivot
        if below >= need and place > low:
            high = place - 1
        elif below + weights[pivot] >= need or place == high:
            return place
        else:
            need, low = need - below - weights[pivot], place + 1
    return low


@simd_kernel
def _dual_simplex(
    E: FloatArray,
    u: FloatArray,
    f: FloatArray,
    q: FloatArray,
    x: FloatArray,
    inverse: FloatArray,
    work: FloatArray,
    index: IntArray,
) -> int:
    """Run the dual simplex method with bound flipping, for ``|x| <= u``. ``E`` ends in an identity block.

    Every basis is dual feasible once each other variable sits at the bound that its reduced cost favours,
    so there is no first phase. The verdict is checked against the data before it is returned.
    """
    r, count = E.shape
    reduced, alpha, keys, weights = work[0], work[1], work[2], work[3]
    left, column, y, basis, order = work[4], work[5], work[6], index[0], index[1]
    for j in range(count):
        reduced[j], x[j] = q[j], 0.0 if j >= count - r else np.copysign(u[j], q[j])
    for i in range(r):
        basis[i], y[i] = count - r + i, 0.0
        for k in range(r):
            inverse[i, k] = 1.0 if i == k else 0.0
    for _ in range(100 + 20 * r):
        # Basic variables are held at zero in x, so this is what they must make up.
        for i in range(r):
            total = f[i]
            for j in range(count):
                total -= E[i, j] * x[j]
            left[i] = total
        leaving, worst, need, side, floor = -1, _NOISE, 0.0, 0.0, 0.0
        for i in range(r):
            value, length = 0.0, 0.0
            for k in range(r):
                value += inverse[i, k] * left[k]
                length += inverse[i, k] ** 2
            column[i], length = value, np.sqrt(length)
            excess = abs(value) - u[basis[i]]
            if excess > worst * length:
                leaving, worst, side = i, excess / length, np.copysign(1.0, value)
                need, floor = excess - 0.5 * _NOISE * length, 10 * _NOISE * length
        if leaving < 0:
            for i in range(r):
                x[basis[i]] = min(max(column[i], -u[basis[i]]), u[basis[i]])
            _combine(y, E, alpha)
            gap, error = 0.0, 0.0
            for i in range(r):
                total = f[i]
                for j in range(count):
                    total -= E[i, j] * x[j]
                gap, error = gap + y[i] * total, error + abs(total)
            for j in range(count):
                gap += abs(q[j] - alpha[j]) * u[j] - (q[j] - alpha[j]) * x[j]
            return _SOLVED if error <= CHECK and abs(gap) <= CHECK else _FAILED

        _combine(inverse[leaving], E, alpha)
        reach, target, candidates = 0.0, 0.0, 0
        for j in range(count):
            size = abs(alpha[j]) * u[j]
            reach += size
            keys[j], weights[j] = abs(reduced[j] / alpha[j]), 2 * size
        for k in range(r):
            target += inverse[leaving, k] * f[k]
        if abs(target) > reach + 0.01 * floor:
            return _INFEASIBLE  # this row of the inverse separates f from everything that E can reach
        for j in range(count):
            order[candidates] = j
            candidates += (side * alpha[j] * x[j] < 0) & (abs(alpha[j]) > floor)
        if candidates == 0:
            return _FAILED
        place = _weighted_median(keys, weights, order, candidates, need)
        for i in range(place):
            x[order[i]] = -x[order[i]]
        entering = order[place]
        step = reduced[entering] / alpha[entering]
        for j in range(count):
            reduced[j] -= step * alpha[j]
        x[basis[leaving]], x[entering], basis[leaving] = side * u[basis[leaving]], 0.0, entering
        for k in range(r):
            y[k] += step * inverse[leaving, k]
            left[k], column[k] = inverse[leaving, k] / alpha[entering], E[k, entering]
        for i in range(r):
            factor = 0.0
            for k in range(r):
                factor += inverse[i, k] * column[k]
            for k in range(r):
                inverse[i, k] -= factor * left[k]
        for k in range(r):
            inverse[leaving, k] = left[k]
    return _FAILED


@kernel
def _solve_all(
    E: FloatArray, u: FloatArray, targets: FloatArray, costs: FloatArray, solutions: FloatArray, status: IntArray,
    inverse: FloatArray, work: FloatArray, index: IntArray,
) -> None:  # fmt: skip
    """Solve one program for each entry of ``status``. An array with a single row serves them all."""
    for p in range(len(status)):
        f, q, x = targets[p % len(targets)], costs[p % len(costs)], solutions[p % len(solutions)]
        status[p] = _dual_simplex(E, u, f, q, x, inverse, work, index)


class BoxProgram:
    """Programs over ``{x : Ex = f, |x| <= radius}``, for a well-conditioned ``E`` of full row rank.

    ``blur`` is how far each equation may be off. HiGHS takes any answer that fails its check.
    """

    def __init__(self, E: FloatArray) -> None:
        self._scales = np.abs(E).sum(axis=1)
        scaled = E / self._scales[:, None]
        self._lengths = row_norms(scaled.T)
        self._E = np.ascontiguousarray(np.hstack([scaled / self._lengths, np.eye(len(E))]))
        self._generic: FloatArray = np.random.default_rng(0).uniform(0.5, 1, E.shape[1] + len(E))
        Q, R = np.linalg.qr(E.T)
        self._whitened = np.ascontiguousarray(Q.T), np.linalg.inv(R.T)

    def _solve(
        self, targets: FloatArray, costs: FloatArray, solutions: FloatArray, radius: float, blur: FloatArray
    ) -> BoolArray:
        r, count = self._E.shape
        u = np.concatenate([radius * self._lengths, blur / self._scales + 1e-300])
        targets = np.ascontiguousarray(targets / self._scales)
        status = np.empty(len(targets) * len(costs), np.int64)
        scratch = np.empty((r, r)), np.empty((7, count)), np.empty((2, count + 1), np.int64)
        _solve_all(self._E, u, targets, costs, solutions, status, *scratch)
        for p in np.flatnonzero(status == _FAILED):
            f, q = targets[p % len(targets)], costs[p % len(costs)]
            result = highs(-q, A_eq=self._E, b_eq=f, bounds=np.column_stack([-u, u]))
            status[p] = _SOLVED if result.status == 0 else _INFEASIBLE
            if result.status == 0:
                solutions[p % len(solutions)] = result.x
        solved: BoolArray = status == _SOLVED
        return solved

    def reaches(self, targets: FloatArray, radius: float, blur: FloatArray) -> BoolArray:
        """Tell for which rows ``f`` of ``targets`` the equations have a solution within the bounds."""
        inside, waiting = np.zeros(len(targets), bool), []
        step = max(1, 2**15 // len(self._lengths))
        for start in range(0, len(targets), step):
            block = slice(start, start + step)
            waiting.append(start + self._screen(targets[block], radius, blur, inside[block]))
        if waiting and (rest := np.concatenate(waiting)).size:
            costs = self._generic[None] / (1 + self._lengths.sum())
            inside[rest] = self._solve(targets[rest], costs, np.empty(costs.shape), radius, blur)
        return inside

    def _screen(self, targets: FloatArray, radius: float, blur: FloatArray, inside: BoolArray) -> IntArray:
        """Settle the easy targets with a few accelerated dual ascent steps, and return the indices of the rest.

        A solution within the bounds proves a target inside, and a separating direction proves it outside.
        """
        Q, whiten = self._whitened
        f, margin, waiting = whiten @ targets.T, np.abs(whiten) @ blur + _NOISE, np.arange(len(targets))
        y, velocity = 1.5 * f, np.zeros(f.shape)
        for _ in range(12):
            z = Q.T @ y
            x = z.clip(-0.98, 0.98)
            residual = f - Q @ x
            solved = np.abs(x + Q.T @ residual).max(axis=0) <= 1
            separated = (y * f).sum(axis=0) > radius * np.abs(z).sum(axis=0) + margin @ np.abs(y)
            inside[waiting[solved]] = True
            left = ~(solved | separated)
            waiting, f, velocity = waiting[left], f[:, left], 0.8 * velocity[:, left] + 3 * residual[:, left]
            if len(waiting) * len(z) < 300:
                break
            y = y[:, left] + velocity
        return waiting

    def maximize(
        self, costs: FloatArray, target: FloatArray, radius: float, blur: FloatArray
    ) -> FloatArray | None:
        """Return a maximiser for each row of ``costs``, or ``None`` if there is no feasible point."""
        count = len(self._lengths)
        sizes = np.abs(costs).sum(axis=1, keepdims=True)
        padded = np.zeros((len(costs), self._E.shape[1]))
        # Tiny distinct costs break the ties on which the method could stall.
        padded[:, :count] = (
            costs / np.where(sizes > 0, sizes, 1) + _NOISE / count * self._generic[:count]
        ) / self._lengths
        solutions = np.empty(padded.shape)
        solved = self._solve(target[None], padded, solutions, radius, blur)
        return solutions[:, :count] / self._lengths if solved.all() else None
