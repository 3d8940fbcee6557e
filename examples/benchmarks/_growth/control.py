"""Invariant sets, reachability, MPC and estimation."""

import numpy as np
from _plants import cube, stable_matrix

from zonodl.control import SetEstimator, TubeMPC, maximal_invariant, minimal_rpi, reachable_tube


def minimal_set(states):
    A, W = stable_matrix(states, 0.9, 1), cube(1, states)
    return lambda: minimal_rpi(A, W)


def maximal_set(states):
    A, X, W = stable_matrix(states, 0.9, 2), cube(1, states), cube(1e-3 / states, states)
    return lambda: maximal_invariant(A, X, W)


def tube(steps):
    A = stable_matrix(6, 0.95, 3)
    return lambda: reachable_tube(A, cube(1, 6), cube(0.1, 6), steps=steps, order=10)


def mpc_step(horizon):
    A, B = stable_matrix(6, 1.05, 4), np.random.default_rng(4).normal(size=(6, 2))
    mpc, x = TubeMPC(A, B, 1, 1, cube(5, 6), cube(1, 2), cube(0.005, 6), horizon=horizon), np.full(6, 0.7)
    mpc.step(x)
    return lambda: mpc.step(x)


def estimation(method):
    def prepare(steps):
        rng, A = np.random.default_rng(5), stable_matrix(8, 0.9, 5)
        C, outputs = rng.normal(size=(2, 8)), rng.uniform(-0.1, 0.1, (steps, 2))
        return lambda: SetEstimator(A, C, cube(0.01, 8), cube(0.1, 2), cube(1, 8), method=method).run(outputs)

    return prepare


CASES = [
    ("`minimal_rpi`: states", (2, 12, 120), minimal_set),
    ("`maximal_invariant`: states", (2, 6, 60), maximal_set),
    ("`reachable_tube`: steps", (5, 100, 1000), tube),
    ("`TubeMPC.step`: horizon", (5, 20, 200), mpc_step),
    ("`SetEstimator.run`: steps", (5, 100, 1000), estimation("zonotope")),
    ("`SetEstimator.run`, exact: steps", (5, 100, 1000), estimation("exact")),
]
