"""Building and solving problems over sets, with CVXPY's canonicalisation, and calls of a compiled problem."""

from itertools import cycle

import cvxpy as cp
import numpy as np

import zonodl as zd


def _region(dim, faces, rng):
    A = np.vstack([rng.normal(size=(faces, dim)), np.eye(dim), -np.eye(dim)])
    return zd.Polytope(A, rng.uniform(1, 2, len(A)))


def _largest(dim, objective):
    def prepare(count):
        rng = np.random.default_rng(count)
        region, generators = _region(dim, 20, rng), rng.normal(size=(dim, count))

        def solve():
            Z = zd.ZonotopeVariable(generators)
            return zd.Problem(cp.Maximize(objective(Z)), zd.subset(Z, region)).solve()

        return solve

    return prepare


def _trajectory(steps):
    rng = np.random.default_rng(steps)
    region, pulls = _region(6, 20, rng), rng.normal(size=(steps, 6))

    def solve():
        x = cp.Variable(pulls.shape)
        return zd.Problem(cp.Maximize(cp.sum(cp.multiply(pulls, x))), zd.member(x, region)).solve()

    return solve


def _tube(steps):
    rng = np.random.default_rng(steps)
    region, A = _region(4, 8, rng), 0.9 * np.linalg.qr(rng.normal(size=(4, 4)))[0]
    W = zd.Zonotope(np.zeros(4), 1e-3 * rng.normal(size=(4, 4)))

    def solve():
        start = reached = zd.ZonotopeVariable(np.eye(4))
        inside = []
        for _ in range(steps):
            inside += zd.subset(reached, region)
            reached = A @ reached + W
        return zd.Problem(cp.Maximize(zd.volume_root(start)), inside).solve()

    return solve


def _lasso(n):
    rng = np.random.default_rng(n)
    D = rng.normal(size=(2 * n, n)) * (rng.random((2 * n, n)) < 8 / n)
    x, signal = cp.Variable(n), cp.Parameter(n)
    fast = zd.compile(cp.Problem(cp.Minimize(cp.sum_squares(D @ (x - signal)) + cp.norm1(x))))
    signals = cycle(rng.normal(size=n) + 0.1 * rng.normal(size=(8, n)))
    fast(next(signals))
    return lambda: fast(next(signals))


CASES = [
    ("Largest `volume_root` in the plane: generators", (4, 100, 1000), _largest(2, zd.volume_root)),
    ("Largest `log_volume` in 3-D: generators", (4, 30, 300), _largest(3, zd.log_volume)),
    ("`member` of a 6-D polytope, solved: points", (2, 200, 2000), _trajectory),
    ("`subset` at each step of a tube, solved: steps", (2, 20, 200), _tube),
    ("Call of a compiled lasso: variables", (4, 50, 500), _lasso),
]
