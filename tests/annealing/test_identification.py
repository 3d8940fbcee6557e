import pickle

import numpy as np
import pytest

from zonodl.annealing import SwitchedARX, SwitchedSystem, arx_regressors
from zonodl.sets import Box

# A rotation by 60 degrees, whose sense follows the sign of the first state.
A = [0.8 * np.array([[0.5, -s], [s, 0.5]]) for s in (-np.sqrt(0.75), np.sqrt(0.75))]
B = np.array([[0.0], [1.0]])


def trajectory(count, seed, noise=0.01):
    rng = np.random.default_rng(seed)
    x, u = np.zeros((count + 1, 2)), rng.uniform(-1, 1, (count, 1))
    for t in range(count):
        x[t + 1] = A[int(x[t, 0] >= 0)] @ x[t] + B @ u[t] + rng.uniform(-noise, noise, 2)
    return x, u


@pytest.fixture(scope="module")
def system():
    return SwitchedSystem().fit(*trajectory(1000, 0))


def test_state_space_matrices_are_recovered(system):
    for mode, truth in zip(system.modes_, A, strict=True):
        np.testing.assert_allclose(
            np.column_stack([mode.A, mode.B, mode.f]), np.c_[truth, B, [0, 0]], atol=0.01
        )
    assert system.mode_at([0.5, 0], 0) == 1
    np.testing.assert_allclose(system.step([0.5, 0], 0.3), A[1] @ [0.5, 0] + [0, 0.3], atol=0.01)


def test_online_identification_from_single_transitions():
    (x, u), online = trajectory(200, 1), SwitchedSystem(max_modes=4)
    for t in range(200):
        online.partial_fit(x[t], u[t], x[t + 1])
    np.testing.assert_allclose([mode.A for mode in online.modes_], A, atol=0.02)


def test_successors_hold_the_true_next_states(system):
    rng = np.random.default_rng(2)
    states, inputs = Box([-0.02, 0.3], [0.02, 0.6]), Box([-0.1], [0.1])
    x, u = states.sample(300, seed=0), inputs.sample(300, seed=1)
    after = np.where(x[:, :1] >= 0, x @ A[1].T, x @ A[0].T) + u @ B.T + rng.uniform(-0.01, 0.01, (300, 2))
    pieces = system.successors(states, inputs)
    assert np.any([piece.contains(after) for piece in pieces], axis=0).all()
    assert sum(piece.volume() for piece in pieces) < 0.3
    assert len(system.successors(Box([0.5, 0], [0.6, 0.1]), inputs)) == 1
    with pytest.raises(ValueError, match="wider domain"):
        system.successors(Box([0, 0], [9, 1]), inputs)


def test_a_free_run_feeds_back_its_own_states(system):
    x, u = trajectory(40, 3)
    result, state = system.validate(x, u), x[0]
    for t in range(40):
        state = system.step(state, u[t])
        np.testing.assert_allclose(result.simulated[t + 1], state, atol=1e-9)
    np.testing.assert_allclose(result.rmse, np.sqrt(np.mean((result.simulated - x)[1:] ** 2, axis=0)))
    np.testing.assert_allclose(result.fit, 1 - result.rmse / x[1:].std(axis=0))
    assert np.all(result.one_step_r2 > result.r2)


def test_an_autonomous_system_and_a_run_that_diverges():
    x = np.random.default_rng(4).uniform(0, 1, 200)
    tent = SwitchedSystem().fit(x, None, 1.9 * np.minimum(x, 1 - x))
    np.testing.assert_allclose(tent.simulate(0.2, np.int64(3))[:, 0], [0.2, 0.38, 0.722, 0.5282], atol=1e-6)
    assert tent.modes_[0].B.shape == (1, 0)
    assert tent.validate(np.linspace(5, 6, 2000)).rmse == np.inf


def test_regressors_by_hand():
    X, y = arx_regressors([[1, -1], [2, -2], [3, -3], [4, -4]], [10, 20, 30, 40], na=1, nb=2, delay=2)
    assert (X.tolist(), y.tolist()) == ([[3, -3, 20, 10]], [[4, -4]])
    assert arx_regressors([1, 2, 3], [10, 20, 30], na=0, delay=0)[0].tolist() == [[10], [20], [30]]
    assert arx_regressors([1, 2, 3], na=2, delay=5)[0].tolist() == [[2, 1]]


def record(na, nb, delay, count=400):
    u, y = np.random.default_rng(5).uniform(-1, 1, count), np.zeros(count)
    for t in range(5, count):
        y[t] = 0.3 * y[t - na : t].sum() + abs(u[t - delay]) - 0.5 * (nb > 1) * u[t - delay - nb + 1]
    return y[5:], u[5:]


@pytest.mark.parametrize(("na", "nb", "delay"), [(1, 1, 1), (2, 2, 1), (2, 2, 3), (1, 2, 0), (0, 1, 2)])
def test_arx_models_and_their_state_space_form_reproduce_the_record(na, nb, delay):
    y, u = record(na, nb, delay)
    model = SwitchedARX(na, nb, delay=delay, max_modes=4).fit(y, u)
    np.testing.assert_allclose(model.validate(y, u).simulated, y, atol=0.02)
    modes, outputs = model.modes_, max(na, 1)
    assert len(modes) == 2
    assert all(mode.region.is_bounded() == (na > 0) for mode in modes)  # with na=0, y is free
    u = np.roll(u, -1) if delay == 0 else u

    def state(t):
        return np.append(y[t - np.arange(outputs)], u[t - 1 - np.arange(len(modes[0].A) - outputs)])

    for t in range(10, 30):
        (mode,) = (mode for mode in modes if mode.region.contains(np.append(state(t), u[t])))
        np.testing.assert_allclose(mode.A @ state(t) + mode.B @ [u[t]] + mode.f, state(t + 1), atol=0.02)


def test_online_arx_keeps_its_lags_between_calls():
    (y, u), model = record(2, 2, 1, count=200), SwitchedARX(2, 2, max_modes=4)
    for pair in zip(y, u, strict=True):
        model.partial_fit(*pair)
    slopes = sorted(model.regressor.coef_, key=lambda row: row[2])
    np.testing.assert_allclose(slopes, [[0.3, 0.3, -1, -0.5], [0.3, 0.3, 1, -0.5]], atol=0.01)


def test_arx_with_two_outputs_and_two_inputs_in_unlike_units():
    rng = np.random.default_rng(7)
    u, y = rng.uniform(-1, 1, (600, 2)), rng.normal(0, 0.01, (600, 2))
    for t in range(3, 600):
        y[t] += 0.4 * y[t - 1, ::-1] - 0.2 * y[t - 2] + [abs(u[t - 2, 0]), u[t - 2, 1] - u[t - 3, 0]]
    record = y[3:] * [1e6, 1e-6], u[3:] * [1e-6, 1e6]
    model = pickle.loads(pickle.dumps(SwitchedARX(2, 2, delay=2).fit(*record)))
    assert [mode.B.shape for mode in model.modes_] == [(8, 2)] * 2
    assert np.all(model.validate(*record).fit > 0.95)


def test_arx_without_inputs():
    y = [0.3]
    for _ in range(300):
        y.append(1.9 * min(y[-1], 1 - y[-1]))
    model = SwitchedARX(nb=2, delay=3).fit(y)
    np.testing.assert_allclose(model.simulate([0.2], 3), [0.2, 0.38, 0.722], atol=1e-6)
    np.testing.assert_allclose([mode.A.item() for mode in model.modes_], [1.9, -1.9], atol=1e-6)


def test_bad_records_are_named(system):
    x, u = trajectory(20, 6)
    for call, message in [
        (lambda: SwitchedSystem().fit(x, u[:5]), "20 transitions"),
        (lambda: SwitchedSystem().fit(x[:-1], u, x), "next_states"),
        (lambda: SwitchedSystem().fit(x * np.nan, u), "states holds NaN"),
        (lambda: SwitchedSystem().modes_, "not fitted"),
        (lambda: system.simulate(x[0], x), r"one per input \(1\)"),
        (lambda: system.simulate(x[0], np.int64(5)), r"one per input \(1\)"),
        (lambda: system.step([1, 2, 3], 0), "3 entries"),
        (lambda: arx_regressors([1, 2], [1, 2], na=2), "2 samples"),
        (lambda: arx_regressors([1, 2, 3], [1, 2]), "one row of each"),
        (lambda: SwitchedARX(2).fit(x[1:, 0], u).simulate([0.0], u), "from 2"),
        (lambda: SwitchedARX().fit(x[1:], u).partial_fit(x[0], [1, 2]), "Rows are times"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
