"""Sensor placement, fault isolation and leak scenarios."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from zonodl.diagnosis import FaultLocator, place_sensors
from zonodl.water import Network, simulate_leaks


def plant(n_faults, n_sensors, per_fault):
    rng = np.random.default_rng(n_faults)
    labels, common = np.repeat(np.arange(n_faults), per_fault), rng.normal(size=n_sensors)

    def noise(count):
        return 0.5 * rng.normal(size=(count, n_sensors)) + rng.normal(size=(count, 1)) * common

    clean = rng.uniform(1, 2, (len(labels), 1)) * rng.normal(size=(n_faults, n_sensors))[labels]
    return clean + noise(len(labels)), labels, noise(1000)


def ladder(n_junctions):
    """Return two parallel mains with a rung at every junction, fed from one end."""
    junctions = [f"{k} {k % 7} {20 / n_junctions}" for k in range(n_junctions)]
    ends = (
        [("R", 0)]
        + [(k - 2, k) for k in range(2, n_junctions)]
        + [(k - 1, k) for k in range(1, n_junctions, 2)]
    )
    pipes = [f"p{k} {a} {b} 20 200 120" for k, (a, b) in enumerate(ends)]
    lines = ["[JUNCTIONS]", *junctions, "[RESERVOIRS]", "R 80", "[PIPES]", *pipes, "[OPTIONS]", "Units LPS"]
    with TemporaryDirectory() as folder:
        Path(folder, "ladder.inp").write_text("\n".join(lines))
        return Network(Path(folder, "ladder.inp"))


def place(n_faults):
    residuals, labels, healthy = plant(n_faults, 100, 20)
    return lambda: place_sensors(residuals, labels, 5, healthy=healthy)


def fit(n_faults):
    data = plant(n_faults, 6, 40)
    return lambda: FaultLocator().fit(*data)


def candidates(n_rows):
    residuals, labels, healthy = plant(30, 6, 40)
    locator, rows = FaultLocator().fit(residuals, labels, healthy), np.resize(residuals, (n_rows, 6))
    return lambda: locator.candidates(rows)


def simulate(n_junctions):
    network = ladder(n_junctions)
    return lambda: simulate_leaks(network, [0.1], draws=50, n_healthy=0, junctions=network.junctions[-4:])


CASES = [
    ("`place_sensors`, 5 of 100: faults", (3, 30, 300), place),
    ("`FaultLocator.fit`, 40 rows each: faults", (3, 30, 300), fit),
    ("`FaultLocator.candidates`, 30 faults: rows", (1, 10_000, 100_000), candidates),
    ("`simulate_leaks`, 200 scenarios: junctions", (4, 300, 3000), simulate),
]
