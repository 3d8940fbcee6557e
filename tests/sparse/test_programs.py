from itertools import combinations

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog, nnls
from scipy.sparse import csr_array
from sklearn.linear_model import Lasso, Ridge

from zonodl import sparse
from zonodl._core.errors import LimitError
from zonodl.solvers import solve
from zonodl.sparse._graphs import SmoothAtom, SmoothCoefficients, learn_laplacian
from zonodl.sparse._steps import Steps
from zonodl.sparse._updates import singular_pair


@pytest.fixture
def normal():
    rng = np.random.default_rng(0)
    return lambda *shape: rng.standard_normal(shape)


def solved(problem, name):
    assert problem.is_dpp()
    solve(problem)
    return problem.var_dict[name].value


def test_least_squares_on_a_support(normal):
    D, y = normal(6, 9), normal(6)
    expected = np.zeros(9)
    expected[[2, 7]] = np.linalg.lstsq(D[:, [2, 7]], y)[0]
    assert_allclose(solved(sparse.least_squares_problem(D, y, [7, 2]), "x"), expected, atol=1e-7)


@pytest.mark.parametrize("offset", [0, 3])
def test_best_subset_matches_brute_force(normal, offset):
    pytest.importorskip("pyscipopt")
    D, y = (normal(6, 9) + offset) * np.logspace(-1, 1, 9), normal(6)
    D[:, 0], D[:, 1] = 0, D[:, 2]
    fits = (D[:, S] @ np.linalg.lstsq(D[:, S], y)[0] for S in combinations(range(9), 3))
    best = min(np.sum((y - fit) ** 2) for fit in fits)
    x = solved(sparse.best_subset_problem(D, y, 3), "x")
    assert np.sum((y - D @ x) ** 2) == pytest.approx(best, rel=1e-4)
    assert np.sum(np.abs(x) > 1e-4) <= 3
    assert np.sum((y - D @ sparse.omp(D, y, 3)) ** 2) >= best - 1e-9


def test_best_subset_keeps_an_optimum_with_large_coefficients():
    pytest.importorskip("pyscipopt")
    D = [[1, 1, 0], [0.01, -0.01, 1], [0, 0, 0.5]]
    assert_allclose(solved(sparse.best_subset_problem(D, [0, 1, 0], 2), "x"), [50, -50, 0], atol=0.1)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_best_subset_and_its_constraints_work_in_any_units(scale):
    pytest.importorskip("pyscipopt")
    D, y = np.diag([1, 2, 1, 1]), scale * np.array([3, 8, -5, 1])
    cases = [
        (None, [0, 4, -5, 0]),
        (lambda x: [x >= 0, cp.abs(x) <= 2 * scale], [2, 2, 0, 0]),
        (lambda x: [x[1] == 0, cp.sum_squares(x) <= 8.5 * scale**2], [1.5, 0, -2.5, 0]),
    ]
    for constraints, expected in cases:
        x = solved(sparse.best_subset_problem(D, y, 2, constraints=constraints), "x")
        assert_allclose(x / scale, expected, atol=0.02)


def test_a_loose_bound_never_lets_more_atoms_in(normal):
    pytest.importorskip("pyscipopt")
    D, y = normal(6, 8), normal(6)
    assert np.sum(np.abs(solved(sparse.best_subset_problem(D, y, 2, bound=1e8), "x")) > 1e-3) == 2
    loose, tight = (
        solved(sparse.best_subset_problem(D, y, 2, bound=bound, constraints=lambda x: [x[0] >= 0]), "x")
        for bound in (1e7, 100)
    )
    assert_allclose(loose, tight, atol=1e-5)


def test_least_squares_on_a_large_signal(normal):
    D, y = normal(8, 12), 1e8 * normal(8)
    x = solved(sparse.least_squares_problem(D, y, range(5), constraints=lambda x: [x >= 0]), "x")
    assert_allclose(x[:5], nnls(D[:, :5], y)[0], atol=100)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_least_squares_in_a_ball_in_any_units(scale):
    problem = sparse.least_squares_problem(
        np.eye(3),
        scale * np.array([6, 8, 1]),
        [0, 1],
        constraints=lambda x: [cp.sum_squares(x) <= 25 * scale**2],
    )
    assert_allclose(solved(problem, "x") / scale, [3, 4, 0], atol=1e-4)


def test_basis_pursuit_on_a_large_signal():
    x = solved(sparse.l1_problem([[1, 0, 0.6], [0, 1, 0.8]], [3e12, 4e12]), "x")
    assert_allclose(x / 1e12, [0, 0, 5], atol=1e-6)


def test_best_subset_asks_for_a_bound_that_it_cannot_prove(normal):
    with pytest.raises(LimitError, match="Give bound="):
        sparse.best_subset_problem(normal(10, 100), normal(10), 6)
    assert sparse.best_subset_problem(normal(10, 100), normal(10), 6, bound=5).is_mixed_integer()


def test_l1_forms(normal):
    D, y = normal(6, 12), normal(6)
    lasso = Lasso(0.5 / (2 * 6), fit_intercept=False, tol=1e-12, max_iter=10**5).fit(D, y).coef_
    assert_allclose(solved(sparse.l1_problem(D, y, penalty=0.5), "x"), lasso, atol=1e-5)
    radius = np.linalg.norm(y - D @ lasso)
    assert_allclose(solved(sparse.l1_problem(D, y, residual_norm=radius), "x"), lasso, atol=1e-3)
    parts = linprog(np.ones(24), A_eq=np.hstack([D, -D]), b_eq=y).x
    assert_allclose(solved(sparse.l1_problem(D, y), "x"), parts[:12] - parts[12:], atol=1e-6)


@pytest.mark.parametrize("n_users", [3, 12])
def test_alternating_the_atom_problem_reaches_the_singular_pair(normal, n_users):
    E = normal(5, n_users) + 2
    U, S, Vt = np.linalg.svd(E)
    x = np.ones(n_users)
    for _ in range(8):
        d = solved(sparse.atom_problem(E, x), "d")
        x = E.T @ d
    assert_allclose(np.outer(d, x), S[0] * np.outer(U[:, 0], Vt[0]), atol=1e-5)
    atom, coefficients = singular_pair(E.T, np.ones(5), x, np.arange(n_users), 0.0)
    assert_allclose(np.outer(atom, coefficients), S[0] * np.outer(U[:, 0], Vt[0]), atol=1e-12)


@pytest.mark.parametrize("gamma", [0, 1, 30])
def test_smooth_atom_matches_its_program(normal, path_laplacian, gamma):
    E, x, L = normal(7, 4), normal(4), path_laplacian(7)
    expected = solved(sparse.atom_problem(E, x, laplacian=L, gamma=gamma), "d")
    assert_allclose(SmoothAtom(gamma * L)(E @ x), expected, atol=1e-4)


def test_smooth_atom_has_norm_one_when_the_pull_has_zero_mean(path_laplacian):
    atom = SmoothAtom(path_laplacian(2))(np.array([0.5, -0.5]))
    assert atom[0] - atom[1] == pytest.approx(0.5)
    assert np.linalg.norm(atom) == pytest.approx(1)


def test_smooth_coefficients_solve_the_restricted_system(normal, path_laplacian):
    L = 5 * path_laplacian(9)
    smooth = SmoothCoefficients(csr_array(L))
    for users in (np.array([0, 1, 2, 5, 6]), np.array([3, 4, 8])):
        b = normal(len(users))
        assert_allclose(smooth(users, b, 2.0), np.linalg.solve(2 * np.eye(len(b)) + L[users][:, users], b))


def test_ridge_matches_its_program_and_scikit_learn(normal):
    X, T = normal(4, 15), normal(3, 15)
    expected = Ridge(0.7, fit_intercept=False).fit(X.T, T.T).coef_
    assert_allclose(solved(sparse.ridge_problem(X, T, 0.7), "M"), expected, atol=1e-7)
    assert_allclose(Steps(1).ridge(csr_array(X.T), T.T, 0.7).T, expected)


@pytest.mark.parametrize(("gamma", "mu"), [(0, 1), (1, 100), (1, 1), (1, 0.01), (1, 1e-5)])
def test_learned_laplacian_matches_its_program(normal, gamma, mu):
    D = normal(8, 5)
    expected = solved(sparse.laplacian_problem(D, gamma, mu), "L")
    assert_allclose(learn_laplacian(D.T, gamma, mu), expected, atol=1e-4)


def test_checking_a_laplacian_takes_no_more_memory_than_it_does(normal):
    problem = sparse.laplacian_problem(normal(12, 3), 1, 1)
    solve(problem)
    assert max(np.size(constraint.residual) for constraint in problem.constraints) <= 12**2


def test_learned_laplacian_is_valid_at_any_scale(normal):
    for dim in (2, 3, 10, 50):
        for mu in np.logspace(-9, 6, 6):
            for atoms in (normal(6, dim), normal(2, dim).round(), np.ones((1, dim))):
                L = learn_laplacian(atoms, 1.0, mu)
                assert np.trace(L) == pytest.approx(dim, rel=1e-5)
                assert np.triu(L, 1).max() <= 0


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: sparse.least_squares_problem(np.eye(2), [1, 2], [2]), "indices from 0 to 1"),
        (lambda: sparse.least_squares_problem(np.eye(2), [1, 2, 3], [0]), "y has 3 entries"),
        (lambda: sparse.best_subset_problem(np.eye(2), [1, 2], 3), "only 2 atoms"),
        (lambda: sparse.l1_problem(np.eye(2), [1, 2], penalty=1, residual_norm=1), "not both"),
        (lambda: sparse.atom_problem(np.eye(2), [1, 2], laplacian=[[0, 1], [1, 0]]), "positive entry"),
        (lambda: sparse.ridge_problem(np.eye(2), np.eye(2), -1), "ridge is -1"),
        (lambda: sparse.laplacian_problem([[1, 2]], 1, 1), "at least 2 rows"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(ValueError, match=message):
        build()
