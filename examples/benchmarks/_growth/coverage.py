"""Covering, inscribing and enclosing."""

import numpy as np
from cover_quality import COMPASS, polygon_on_ellipse, random_polytope, scattered

import zonodl as zd


def cover_by_count(count):
    polygon = polygon_on_ellipse(9, 7)
    return lambda: zd.cover(polygon, count, COMPASS, effort=0.25, progress=False)


def cover_by_obstacles(count):
    obstacles = scattered(count, 2)
    return lambda: zd.cover(zd.Box([0, 0], [10, 10]), 6, obstacles=obstacles, effort=0.25, progress=False)


def inscribe_by_facets(count):
    region = random_polytope(4, count, 7)
    return lambda: zd.inscribe(zd.Polytope(region.A, region.b))


def enclose_by_points(count):
    points = np.random.default_rng(7).exponential(size=(count, 3))
    return lambda: zd.enclose(points)


def enclose_by_generators(count):
    rng = np.random.default_rng(7)
    points, generators = rng.exponential(size=(500, 3)), rng.normal(size=(3, count))
    return lambda: zd.enclose(points, generators)


CASES = [
    ("`cover` of a polygon at effort 0.25: zonotopes", (1, 4, 40), cover_by_count),
    ("`cover` of a square at effort 0.25: obstacles", (1, 20, 200), cover_by_obstacles),
    ("`inscribe` in 4-D: facets", (8, 40, 400), inscribe_by_facets),
    ("`enclose` in 3-D: points", (10, 10_000, 100_000), enclose_by_points),
    ("`enclose` in 3-D: given generators", (3, 12, 120), enclose_by_generators),
]
