"""Exact-node accuracy under the Hanoi protocol, averaged over fresh seeds.

Usage: python leak_accuracy.py [--seeds N] [--residuals hanoi-residuals.mat]

The optional file holds the noise-free residuals of Dumitrescu and Irofti (2018), from
github.com/pirofti/dl-box. With it, strategy (a) is compared with the sensors that they chose.
"""

import argparse
from functools import cache

import numpy as np
from _timing import print_machine, print_table
from scipy.io import loadmat

from zonodl.diagnosis import FaultLocator, place_sensors
from zonodl.water import hanoi, simulate_leaks

NETWORK = hanoi(demand_scale=0.5)
AUTHORS = {2: [3, 11], 3: [11, 14, 28], 5: [7, 8, 11, 28, 30]}
ROWS = [
    (5, "most_used", "published"),
    (5, "most_used", "lcksvd"),
    (5, "most_used_per_fault", "lcksvd"),
    (5, "projection", "graph"),
    (5, "separation", "lcksvd"),
    (5, "most_used", "gaussian"),
    (5, "projection", "gaussian"),
    (5, "qr", "gaussian"),
    (5, "joint", "gaussian"),
    (5, "separation", "dictionary"),
    (5, "separation", "gaussian"),
    (3, "most_used", "published"),
    (3, "separation", "gaussian"),
]


@cache
def scenarios(uncertainty, seed):
    train = simulate_leaks(NETWORK, np.arange(8, 31, 2), uncertainty=uncertainty, seed=5000 + 2 * seed)
    return train, simulate_leaks(NETWORK, np.arange(9, 32, 2), uncertainty=uncertainty, seed=5001 + 2 * seed)


@cache
def sensors(uncertainty, seed, count, method):
    train = scenarios(uncertainty, seed)[0]
    options = {"method": method, "healthy": train.healthy, "distances": NETWORK.distances()}
    return place_sensors(train.residuals, train.labels, count, **options).sensors


def make_locator(method, sensors, seed=0):
    if method == "published":  # its weights hold for residuals in metres only
        return FaultLocator("lcksvd", learner_params={"alpha": 16, "beta": 4}, random_state=seed)
    pipes = NETWORK.laplacian(np.array(NETWORK.junctions)[sensors])
    return FaultLocator(
        method, learner_params={"laplacian": pipes} if method == "graph" else None, random_state=seed
    )


def trial(uncertainty, seed, count, placement, method):
    """Return the accuracy, the coverage and mean size of the candidate sets, and the false-alarm rate."""
    (train, test), s = scenarios(uncertainty, seed), sensors(uncertainty, seed, count, placement)
    locator = make_locator(method, s, seed).fit(train.residuals[:, s], train.labels, train.healthy[:, s])
    sets = locator.candidates(test.residuals[:, s])
    return (
        locator.score(test.residuals[:, s], test.labels),
        sets[test.labels[:, None] == locator.classes_].mean(),
        sets.sum(axis=1).mean(),
        locator.detect(test.healthy[:, s]).mean(),
    )


def protocol_rows(n_seeds):
    for row in ROWS:
        cells = list(row)
        for uncertainty in ("mild", "hard"):
            seeds = range(n_seeds if row[2] in ("gaussian", "dictionary") else min(n_seeds, 2))
            accuracy, coverage, size, alarms = np.mean(
                [trial(uncertainty, seed, *row) for seed in seeds], axis=0
            )
            cells += [f"{accuracy:.1%}", f"{coverage:.1%} of {size:.1f}"]
        yield [*cells, f"{alarms:.1%}"]


def other_size_rows():
    """Yield the coverage and mean size of the default and the conformal sets, for leaks outside the trained 8 to 30."""
    for uncertainty in ("mild", "hard"):
        train, s = scenarios(uncertainty, 0)[0], sensors(uncertainty, 0, 5, "separation")
        locator = FaultLocator().fit(train.residuals[:, s], train.labels, train.healthy[:, s])
        for size in (1, 2, 4, 6, 19, 45, 90):
            test = simulate_leaks(NETWORK, [size], draws=60, uncertainty=uncertainty, seed=size)
            truth = test.labels[:, None] == locator.classes_
            both = (locator.candidates(test.residuals[:, s], any_size=each) for each in (True, False))
            yield (
                uncertainty,
                size,
                *(f"{sets[truth].mean():.1%} of {sets.sum(axis=1).mean():.1f}" for sets in both),
            )


def published_rows(path):
    data = loadmat(path)
    R, labels = data["R"].T, data["H_train"].argmax(axis=0)
    for count, theirs in AUTHORS.items():
        cells = [count, theirs]
        for placement, method in (("most_used", "published"), ("separation", "gaussian")):
            s = place_sensors(R, labels, count, method=placement).sensors
            locator = make_locator(method, s).fit(R[:, s], labels)
            cells += [
                s.tolist(),
                f"{locator.score(data['R_test'].T[:, s], data['H_test'].argmax(axis=0)):.1%}",
            ]
        yield cells


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=8, help="at most 2 are used for the slow locators")
    parser.add_argument("--residuals")
    arguments = parser.parse_args()
    print_machine("epanet-plus")
    if arguments.residuals:
        header = ["sensors", "authors' rows", "strategy (a)", "as published", "separation", "with gaussian"]
        print_table(header, published_rows(arguments.residuals))
    header = [
        "sensors",
        "placement",
        "locator",
        "mild",
        "95% sets",
        "hard",
        "95% sets",
        "false alarms (hard)",
    ]
    print_table(header, protocol_rows(arguments.seeds))
    print_table(["uncertainty", "emitter", "95% sets", "with any_size=False"], other_size_rows())
