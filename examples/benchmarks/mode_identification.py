"""PiecewiseAffineRegressor against pyparc, on the three-mode system of Bemporad et al. (2005).

pyparc needs scikit-learn 1.5, so it runs in an environment of its own::

    python -m venv parc && parc/bin/pip install pyparc "scikit-learn==1.5.*"
    python examples/benchmarks/mode_identification.py --pyparc parc/bin/python
"""

import argparse
import json
import subprocess

import numpy as np
from _timing import best_time, duration, print_machine, print_table
from sklearn.metrics import r2_score

from zonodl import Box, Polytope
from zonodl.annealing import PiecewiseAffineRegressor

THETA = np.array([[-0.4, 1, 1.5], [0.5, -1, -0.5], [-0.3, 0.5, -1.7]])
SEEDS, PEER_SEEDS = range(100, 121), range(100, 105)
PEER = """
import json, sys, time
import numpy as np
from pyparc.parc import PARC

options, cases = json.load(sys.stdin)
results = []
for X, y, points in cases:
    start, model = time.perf_counter(), PARC(verbose=0, **options)
    model.fit(np.array(X), np.array(y)[:, None], [False])
    results.append((time.perf_counter() - start, np.ravel(model.predict(np.array(points))[0]).tolist()))
print(json.dumps(results))
"""


def true_modes(X):
    return np.where(X @ [4, -1] < -10, 0, np.where(X @ [5, 1] > 6, 2, 1))


def simulate(count, seed):
    rng = np.random.default_rng(seed)
    u, y = rng.uniform(-4, 4, count), np.zeros(count + 1)
    for t, noise in enumerate(rng.uniform(-0.2, 0.2, count)):
        y[t + 1] = THETA[true_modes(np.array([y[t], u[t]]))] @ [y[t], u[t], 1] + noise
    return np.column_stack([y[:-1], u]), y[1:]


def scores(seed, predicted):
    """R² on the training record, on the first 500 fresh samples, and on all 5,000."""
    y, fresh = DATA[seed][1], DATA[seed][3]
    return [r2_score(y, predicted[:1000]), *(r2_score(fresh[:n], predicted[1000:][:n]) for n in (500, 5000))]


def points(seed):
    return np.vstack([DATA[seed][0], DATA[seed][2]])


def medians(rows):
    return [f"{value:.4f}" for value in np.median(rows, axis=0)]


def ours(name, learn, seeds):
    rows, times, errors = [], [], []
    for seed in seeds:
        seconds, model = best_time(lambda seed=seed: learn(*DATA[seed][:2]), repeats=2, budget=0.2)
        times.append(seconds)
        rows.append(scores(seed, model.predict(points(seed))))
        if model.n_modes_ == 3:
            errors.append(np.abs(np.column_stack([model.coef_, model.intercept_]) - THETA).max())
    found = f"{len(errors)} of {len(seeds)}"
    return name, found, *medians(rows), f"{np.median(errors):.3f}", np.median(times)


def possible_borders(X, right):
    """Draw evenly from all the lines y = a + b u that have exactly the samples ``right`` above them."""
    signs = np.where(right, 1, -1)
    rows = signs[:, None] * np.column_stack([np.ones(len(X)), X[:, 1]])
    return (Polytope(rows, signs * X[:, 0]) & Box([-9, -9], [9, 9])).sample(400, seed=0)


def oracle(name, decide):
    """Given the true maps and labels, the borders' posterior shows how much 1,000 samples can tell."""
    rows = []
    for seed in SEEDS:
        X, at = DATA[seed][0], points(seed)
        lines = (possible_borders(X, true_modes(X) >= mode) for mode in (1, 2))
        chances = [np.mean(at[:, :1] > a + b * at[:, 1:], axis=1) for a, b in map(np.transpose, lines)]
        maps = THETA[0] + decide(np.transpose(chances)) @ np.diff(THETA, axis=0)
        rows.append(scores(seed, np.sum(maps[:, :2] * at, axis=1) + maps[:, 2]))
    return f"true maps and labels, {name}", "given", *medians(rows), "", None


def pyparc(python, **options):
    cases = [(DATA[seed][0].tolist(), DATA[seed][1].tolist(), points(seed).tolist()) for seed in PEER_SEEDS]
    command = [python, "-W", "ignore", "-c", PEER]
    output = subprocess.check_output(command, input=json.dumps([options, cases]), text=True)
    times, predictions = zip(*json.loads(output.splitlines()[-1]), strict=True)
    name = "pyparc, " + ", ".join(f"{key}={value}" for key, value in options.items())
    return name, "given", *medians(list(map(scores, PEER_SEEDS, predictions))), "", np.median(times)


def online(X, y):
    model = PiecewiseAffineRegressor()
    for start in range(0, len(X), 10):
        model.partial_fit(X[start : start + 10], y[start : start + 10])
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pyparc", metavar="PYTHON", help="an interpreter that has pyparc")
    python = parser.parse_args().pyparc
    print_machine("scikit-learn")
    DATA = {seed: (*simulate(1000, seed), *simulate(5000, 1000 + seed)) for seed in SEEDS}
    batch = PiecewiseAffineRegressor().fit(*simulate(200, 0)).fit
    results = [ours("fit", batch, SEEDS), ours("partial_fit, ten at a time", online, PEER_SEEDS)]
    results += [oracle("likeliest mode", np.round), oracle("posterior mean", np.asarray)]
    if python:
        results += [pyparc(python, K=3), pyparc(python, K=3, separation="Voronoi")]
    header = ["Method", "Three modes", "R², training", "R², 500 fresh", "R², 5,000 fresh", "Parameter error"]
    base = results[0][-1]
    rows = ((*row, f"{duration(t)} ({t / base:.3g}x)" if t else "") for *row, t in results)
    print_table([*header, "Time"], rows)

    X, y = simulate(100_000, 1)
    methods = {"fit": PiecewiseAffineRegressor().fit, "partial_fit": PiecewiseAffineRegressor().partial_fit}
    runs = {name: best_time(lambda learn=learn: learn(X, y), repeats=1) for name, learn in methods.items()}
    rows = (
        (name, m.n_modes_, f"{m.score(*DATA[100][2:]):.4f}", duration(t)) for name, (t, m) in runs.items()
    )
    print_table(["100,000 samples", "Modes", "R², 5,000 fresh", "Time"], rows)
