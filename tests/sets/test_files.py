import json
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from scipy import sparse
from scipy.io import loadmat, savemat

import zonodl as zd

A, B = np.array([[-1.0, 0], [0, -1], [1, 1]]), np.array([0.0, 0, 2])
TRIANGLE = zd.Polytope(A, B)
SAMPLES = [
    TRIANGLE,
    zd.Box([0, -np.inf], [1 / 3, 2]),
    zd.Zonotope([1, 2], [[1, 0, 0.1], [0, 1, 1]]),
    zd.ConstrainedZonotope([0, 0], [[1, 0, 1], [0, 1, 1]], [[1, 1, 1]], [0.5]),
    zd.Ellipsoid([0, 1], [[2, 1], [1, 2]]),
]
CORNER_CASES = [
    zd.Union([], dim=3),
    zd.Union([TRIANGLE]),
    zd.Polytope(np.zeros((0, 2)), []),
    zd.Polytope.empty(2),
    zd.Polytope([[1], [-1]], [3, 2]),
    zd.Zonotope([1, 2], []),
    zd.Zonotope([1], [[1, 2]]),
    zd.Ellipsoid([1, 2], np.zeros((2, 2))),
    zd.ConstrainedZonotope([0, 0], np.eye(2), [], []),
]
SUFFIXES = [".json", ".npz", ".mat"]


def assert_identical(found, expected):
    assert (type(found), found.dim) == (type(expected), expected.dim)
    for name in ("A", "b", "center", "generators", "lower", "upper", "factor"):
        np.testing.assert_array_equal(getattr(found, name, 0), getattr(expected, name, 0))
    for pair in zip(getattr(found, "sets", ()), getattr(expected, "sets", ()), strict=True):
        assert_identical(*pair)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_round_trips_are_exact(suffix, tmp_path):
    for region in [*SAMPLES, *CORNER_CASES, zd.Union(SAMPLES * 3)]:
        zd.save(region, tmp_path / f"set{suffix}")
        assert_identical(zd.load(tmp_path / f"set{suffix}"), region)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_version_1_still_opens(suffix):
    stored = zd.load(Path(__file__).parent / "files" / f"version_1{suffix}")
    for found, expected in zip(stored, SAMPLES, strict=True):
        assert type(found) is type(expected)
        assert found == expected


def test_matlab_sees_plain_fields(tmp_path):
    zd.save(TRIANGLE, tmp_path / "P.mat")
    fields = loadmat(tmp_path / "P.mat")
    np.testing.assert_array_equal(fields["H"], np.hstack([fields["A"], fields["b"]]))
    np.testing.assert_array_equal(fields["H"], np.column_stack([A, B]))


@pytest.mark.parametrize(
    "fields",
    [
        {"A": sparse.csc_matrix(A), "b": B[:, None], "note": "made by hand"},
        {"a": A.astype(np.int8), "B": B},
        {"H": np.column_stack([A, B]), "He": np.zeros((0, 3))},
        {"H": A, "h": B},
        {"P": {"A": A, "b": B}},
        {"A": [[1, 1]], "b": 2, "lb": [0, 0], "Aeq": [], "beq": []},
        {"V": [[0, 0], [2, 0], [0, 2]], "R": np.zeros((0, 2))},
        {"V": [[0, 0], [2, 0], [0, 2]], "A": A, "b": B},
    ],
)
def test_files_made_in_matlab(fields, tmp_path):
    savemat(tmp_path / "P.MAT", fields, appendmat=False)
    assert zd.load(tmp_path / "P.MAT") == TRIANGLE


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_as_editors_save_it(encoding, tmp_path):
    (tmp_path / "P.json").write_text('{"Vertices": [[0, 0], ["2", 0], [0, 2e0]]}\r\n', encoding)
    assert zd.load(tmp_path / "P.json") == TRIANGLE


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"A": [[1, 0]]}, "go together"),
        ({"A": [[1, 0]], "b": [1], "H": [[1, 0, 2]]}, "H differs"),
        ({"A": [[1, 0]], "a": [[0, 1]], "b": [1]}, "could both be"),
        ({"A": [[1, 0], [1]], "b": [1, 1]}, "rectangular"),
        ({"vertices": [[0, 1, 1, 0], [0, 0, 1, 1]]}, "one point per column"),
        ({"vertices": [[0, 0], [1, 0], [0, 1]], "A": A.tolist(), "b": B.tolist()}, "different sets"),
        ({"format": "zonodl", "version": 2}, "upgrade"),
        ({"x": 1}, "found x"),
    ],
)
def test_ambiguous_files_name_the_cause(fields, message, tmp_path):
    (tmp_path / "P.json").write_text(json.dumps(fields))
    with pytest.raises(ValueError, match=message):
        zd.load(tmp_path / "P.json")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_damaged_files_are_refused(suffix, tmp_path):
    path = tmp_path / f"P{suffix}"
    zd.save(TRIANGLE, path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match="Cannot read"):
        zd.load(path)


def test_nothing_is_unpickled(tmp_path):
    np.savez(tmp_path / "P.npz", vertices=np.array([[0, 0], None], dtype=object))
    with pytest.raises(ValueError, match="allow_pickle"):
        zd.load(tmp_path / "P.npz")


def test_matlab_objects_are_named_or_passed_over(tmp_path):
    written_by_matlab = Path(scipy.io.__file__).parent / "matlab/tests/data/parabola.mat"
    if not written_by_matlab.exists():
        pytest.skip("this SciPy has no test data")
    with pytest.raises(ValueError, match="MATLAB object"):
        zd.load(written_by_matlab)
    path, content = tmp_path / "workspace.mat", written_by_matlab.read_bytes()
    scipy.io.savemat(path, {"lb": [0, 0], "ub": [1, 2]})
    path.write_bytes(content + path.read_bytes()[128:])  # variables follow a header of this length
    assert zd.load(path) == zd.Box([0, 0], [1, 2])
