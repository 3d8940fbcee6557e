import numpy as np
import pytest
from scipy.optimize import linprog

import zonodl as zd
from zonodl._core import lp_box, lp_simplex, lp_solve
from zonodl._core.lp import LinearOracle


def random_rows(n, m, rng):
    A = rng.normal(size=(m, n))
    return A, np.linalg.norm(A, axis=1) * rng.uniform(1, 2, m)


def highs_value(direction, A, b):
    result = linprog(-direction, A, b, bounds=(None, None))
    return -result.fun if result.status == 0 else np.inf


@pytest.mark.parametrize(("n", "m"), [(1, 4), (2, 50), (6, 8), (12, 300)])
@pytest.mark.parametrize("spread", [0, 7])
def test_values_agree_with_highs_in_any_units(n, m, spread):
    rng = np.random.default_rng(n)
    (A, b), D = random_rows(n, m, rng), rng.normal(size=(6, n))
    axes, rows = 10 ** rng.uniform(-spread, spread, n), 10 ** rng.uniform(-spread, spread, m)
    shift = spread * 1e5 * rng.normal(size=n)
    values, points = LinearOracle(A * axes * rows[:, None], (b + A @ shift) * rows).maximize(D * axes)
    np.testing.assert_allclose(values - D @ shift, [highs_value(d, A, b) for d in D], atol=1e-7)
    finite = np.isfinite(values)
    assert ((points * axes - shift)[finite] @ A.T <= b + 1e-7).all()
    assert ((points * axes)[~finite] @ A.T <= 1e-9).all()


def test_needed_rows_agree_with_one_lp_each():
    A, b = random_rows(4, 40, np.random.default_rng(0))
    expected = [highs_value(A[i], np.delete(A, i, axis=0), np.delete(b, i)) > b[i] for i in range(40)]
    oracle = LinearOracle(A, b)
    touching = np.ones((1, 4)), oracle.maximize(np.ones((1, 4)))[0]
    assert oracle.extended(3 * A, 3 * b).extended(*touching).needed_rows().tolist() == expected + [False] * 41


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_emptiness_is_relative(scale):
    A = np.array([[1.0, 1], [-1, -1], [1, -1], [-1, 1]])
    verdicts = [LinearOracle(A, scale * np.array([1, gap - 1, 1, 1])) for gap in (1e-9, 1e-16, -1e-16, -1e-9)]
    assert [-1 if v.is_empty else v.rounded.basis.shape[1] for v in verdicts] == [2, 1, 1, -1]


def test_a_point_has_support():
    oracle = LinearOracle(np.vstack([np.eye(2), -np.eye(2)]), np.array([1.0, 0, -1, 0]))
    assert oracle.maximize(np.array([[2.0, 5]]))[0].tolist() == [2]


def test_highs_takes_what_the_kernels_fail(monkeypatch):
    def fail_dense(At, b, directions, resolution, points, status, *scratch):
        status[:] = lp_simplex.FAILED

    def fail_box(E, u, targets, costs, solutions, status, *scratch):
        status[:] = lp_box._FAILED

    monkeypatch.setattr(lp_simplex, "maximize", fail_dense)
    monkeypatch.setattr(lp_box, "_solve_all", fail_box)
    points, unbounded = lp_solve.maximize(np.eye(2), np.array([1.0, 2]), np.array([[1.0, 1], [-1, 0]]))
    assert (points[0].tolist(), unbounded.tolist()) == ([1, 2], [False, True])
    assert lp_solve.deepest_point(np.array([[1.0], [-1]]), np.array([5.0, -1]), 10).depth == pytest.approx(2)
    best = lp_box.BoxProgram(np.array([[1.0, 1, 1]])).maximize(
        np.array([[3.0, 2, 1]]), np.zeros(1), 1, np.zeros(1)
    )
    np.testing.assert_allclose(best, [[1, 0, -1]], atol=1e-9)


@pytest.mark.parametrize(("n", "m"), [(2, 30), (3, 25), (5, 14)])
def test_interpreted_kernels_give_the_same_bits(monkeypatch, n, m):
    def answers(work):
        for kernel in (lp_solve._maximize, lp_solve._screen_rows, lp_solve._walk_edges):
            monkeypatch.setattr(kernel, "_work_left", work)
        rng = np.random.default_rng(n)
        A, b = random_rows(n, m, rng)
        P = zd.Polytope(A, b + A @ np.full(n, 7.0))
        return P.minimal().A, P.vertices(), P.support(rng.normal(size=(9, n)))

    compiled, interpreted = answers(0), answers(10**9)
    assert 0 < lp_solve._screen_rows._work_left < 10**9
    for pair in zip(compiled, interpreted, strict=True):
        np.testing.assert_array_equal(*pair)


@pytest.mark.parametrize(("m", "distance"), [(50, 0), (130, 0), (130, 1e3)])
def test_many_axes_agree_with_highs(m, distance):
    rng = np.random.default_rng(m)
    (A, b), D, shift = random_rows(35, m, rng), rng.normal(size=(2, 35)), distance * rng.normal(size=35)
    oracle = LinearOracle(np.vstack([A, A[:3]]), np.append(b, b[:3] + 1) + np.vstack([A, A[:3]]) @ shift)
    assert oracle.is_bounded == (m > 70)
    np.testing.assert_allclose(oracle.maximize(D)[0] - D @ shift, [highs_value(d, A, b) for d in D])
    assert oracle.needed_rows().tolist() == [True] * m + [False] * 3


def test_a_long_screening_keeps_the_facets():
    A = np.random.default_rng(0).uniform(-1, 1, (12_000, 3)) / 3.1  # no such row reaches the unit cube
    needed = LinearOracle(np.vstack([A, np.eye(3), -np.eye(3)]), np.ones(12_006)).needed_rows()
    assert np.flatnonzero(needed).tolist() == list(range(12_000, 12_006))
