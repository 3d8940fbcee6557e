"""Benchmark reports, exports and tables."""

import tempfile
from pathlib import Path

import numpy as np

from zonodl import bench
from zonodl._core.tables import read_table

FOLDER = tempfile.TemporaryDirectory()


def run(count):
    problems = bench.suite("lasso", sizes=[20], variants="plain", seeds=range(count))
    return lambda: bench.run(problems, ["CLARABEL", "PIQP"], tolerances=1e-6)


def export(horizon):
    problem = bench.instance("tube_mpc", horizon, seed=11)
    return lambda: bench.export(problem, Path(FOLDER.name, "mpc.npz"))


def table(rows):
    path = Path(FOLDER.name, "readings.csv")
    np.savetxt(path, np.random.default_rng(11).normal(50, 5, (rows, 30)), fmt="%.4f", delimiter=",")
    return lambda: read_table(path).numbers()


CASES = [
    ("`bench.run`: problems", (1, 20, 200), run),
    ("`bench.export` of an MPC problem: horizon", (8, 100, 1000), export),
    ("A CSV table of 30 columns: rows", (10, 10_000, 100_000), table),
]
