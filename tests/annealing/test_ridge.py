import numpy as np
import pytest

from zonodl.annealing._ridge import _RIDGES, solve_ridges


def ridge_by_hat_matrix(X, Y):
    """Return the slopes with the least generalised cross-validation score, and that score."""
    X, Y, count = X - X.mean(axis=0), Y - Y.mean(axis=0), len(X)
    fits = []
    for ridge in _RIDGES * (X.var(axis=0).mean() + 1e-4):
        solver = np.linalg.solve(X.T @ X + count * ridge * np.eye(X.shape[1]), X.T)
        spare = 1 - (0.5 + 1.4 * np.trace(X @ solver)) / count
        score = np.sum((Y - X @ solver @ Y) ** 2) / count / spare**2
        fits.append((solver @ Y, score if spare > 0.05 else np.inf))
    return min(fits, key=lambda fit: fit[1])


@pytest.mark.parametrize(("dim", "outputs", "count"), [(1, 1, 30), (2, 3, 60), (7, 2, 200), (20, 1, 45)])
def test_ridges_match_the_hat_matrix(dim, outputs, count):
    rng = np.random.default_rng(dim)
    X = rng.normal(size=(count, dim)) @ rng.normal(size=(dim, dim)) * np.logspace(-2, 2, dim) + 3
    scaled, cells = X / X.std(axis=0), np.arange(count) % 3
    Y = scaled @ rng.normal(size=(dim, outputs)) + cells[:, None] * scaled[:, :1]
    Y += rng.normal(size=Y.shape) / 3
    Z = np.column_stack([np.ones(count), X, Y])
    state = np.array([Z[cells == cell].T @ Z[cells == cell] for cell in range(4)])
    slopes, intercepts, losses = solve_ridges(state, np.zeros(dim + outputs), dim, np.arange(4))
    prior = ridge_by_hat_matrix(scaled, Y)[0]
    np.testing.assert_allclose(slopes[3] * X.std(axis=0), prior.T, atol=0.1)  # the empty cell
    for cell in range(3):
        rows = cells == cell
        change, score = ridge_by_hat_matrix(scaled[rows], Y[rows] - scaled[rows] @ prior)
        np.testing.assert_allclose(slopes[cell] * X.std(axis=0), (prior + change).T, atol=1e-6)
        np.testing.assert_allclose(slopes[cell] @ X[rows].mean(0) + intercepts[cell], Y[rows].mean(0))
        assert losses[cell] == pytest.approx(score, rel=1e-6)
