import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from zonodl.sparse import KSVD, LCKSVD, omp


@pytest.fixture
def two_classes(planted):
    signals = np.vstack([planted(6, 2, 2, 12, seed=seed)[1] + 2 * np.eye(6)[seed] for seed in (0, 1)])
    return signals, np.repeat(["a", "b"], 12)


@pytest.mark.parametrize("weights", [{}, {"alpha": 60_000, "beta": 15_000}])
def test_digits_with_light_and_heavy_label_terms(weights):
    X, y = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X, y, random_state=0)
    model = LCKSVD(100, 5, **weights).fit(X, y)
    assert model.score(X_test, y_test) > 0.92
    assert_allclose(np.linalg.norm(model.D_, axis=0), 1)
    assert_array_equal(model.predict(X_test), (model.W_ @ omp(model.D_, X_test.T, 5)).argmax(axis=0))
    assert_array_equal(np.bincount(model.atom_labels_), 10)


def test_the_merged_label_block_equals_the_published_stack(two_classes):
    X, y = two_classes
    model = LCKSVD(5, 2, alpha=3, beta=2, refit=False, keep_best=False, max_iter=3, tol=0, random_state=0)
    labels = model._label_terms(X, y)[0]
    D = model._stack(X, labels, model._steps(2), np.random.default_rng(0))[0][:, :6].T
    model.fit(X, y)

    H, Q = np.array([y == "a", y == "b"]), model.atom_labels_[:, None] == y
    codes = omp(D, X.T, 2).toarray()
    inverse = codes.T @ np.linalg.inv(codes @ codes.T + 1e-3 * np.sum(codes**2) / 5 * np.eye(5))
    start = np.vstack([D, 3**0.5 * Q @ inverse, 2**0.5 * H @ inverse]).T
    stack = KSVD(5, 2, initial_atoms=start, replace_atoms=False, max_iter=3, tol=0)
    atoms = stack.fit(np.vstack([X.T, 3**0.5 * Q, 2**0.5 * H]).T).D_
    D, A, W = np.vsplit(atoms / np.linalg.norm(atoms[:6], axis=0), [6, 11])
    assert_allclose(model.D_, D, atol=1e-9)
    assert_allclose(model.A_, A / 3**0.5, atol=1e-9)
    assert_allclose(model.W_, W / 2**0.5, atol=1e-9)


def test_a_solver_gives_the_same_model(two_classes):
    options = {"max_iter": 2, "tol": 0, "random_state": 0, "keep_best": False}
    kernel, program = (LCKSVD(4, 2, solver=s, **options).fit(*two_classes) for s in (None, "CLARABEL"))
    assert_allclose(program.D_, kernel.D_, atol=1e-4)
    assert_allclose(program.W_, kernel.W_, atol=1e-4)


def test_automatic_weights_are_shares_of_the_energy():
    model = LCKSVD(4, 1).fit([[3, 4], [5, 0]], [0, 1])  # energy 25, and two ones in each column of Q
    assert_allclose([model.alpha_, model.beta_], [2, 1])


def test_a_constrained_classifier_follows_the_units(two_classes):
    def fit(scale):
        bounded = {"classifier": lambda w: [w <= 0.1 / scale, w[:, 0] == 0]}
        return LCKSVD(4, 2, constraints=bounded).fit(scale * two_classes[0], two_classes[1]).W_ * scale

    assert fit(1).max() == pytest.approx(0.1)
    assert_allclose(fit(1e-9), fit(1), atol=1e-6)


def test_constraints_hold_in_the_final_model(two_classes):
    constraints = {"atoms": lambda d: [d <= 0.6, d >= -0.6], "classifier": lambda W: [W[:, 0] == 0]}
    model = LCKSVD(4, 2, constraints=constraints, max_iter=3, tol=0, random_state=0).fit(*two_classes)
    assert np.abs(model.D_).max() <= 0.6 + 1e-7
    assert_allclose(model.W_[:, 0], 0, atol=1e-7)
    assert model.score(*two_classes) > 0.8


@pytest.mark.parametrize("weight", [0, 4])
def test_a_class_of_zero_signals_and_a_class_of_one(weight):
    X, y = [[0, 0], [0, 0], [1, 0], [2, 0], [0, 3]], [0, 0, 1, 1, 2]
    model = LCKSVD(6, 1, alpha=weight, beta=weight, random_state=0).fit(X, y)
    assert_allclose(np.linalg.norm(model.D_, axis=0), 1)
    assert_array_equal(model.predict(X), y)


def test_each_class_needs_an_atom():
    with pytest.raises(ValueError, match="each of the 3 classes"):
        LCKSVD(2, 1).fit(np.eye(3), [0, 1, 2])
