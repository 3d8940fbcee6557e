"""Sets as dictionaries of named arrays, which is what every file format stores."""

from typing import Any, TypeAlias

import numpy as np

from zonodl._core.arrays import FloatArray, as_floats, as_matrix, as_vector
from zonodl._core.errors import LimitError

from ._arguments import as_system
from ._base import BaseSet
from ._box import Box
from ._constrained import ConstrainedZonotope
from ._ellipsoid import Ellipsoid
from ._image_sum import ImageSum
from ._polytope import Polytope
from ._union import Union
from ._zonotope import Zonotope

Record: TypeAlias = dict[str, Any]
VERSION = 1
MATLAB_OBJECT = "a MATLAB object"  # stands in for a value that only MATLAB can read

_SPELLINGS = {
    "A": ["a"], "b": ["b"], "H": ["h"], "Ae": ["ae", "aeq"], "be": ["be", "beq"], "He": ["he"],
    "vertices": ["vertices", "v", "points"], "rays": ["rays"],
    "c": ["c", "center", "centre"], "G": ["g", "generators"], "Q": ["q", "shape"], "L": ["l", "factor"],
    "lower": ["lower", "lb"], "upper": ["upper", "ub"],
    "sets": ["sets"], "type": ["type"], "dim": ["dim"], "format": ["format"], "version": ["version"],
}  # fmt: skip
_NAMES = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings}
_LABELS = {"type", "dim", "format", "version"}
_ROWS = {"A", "b", "H", "Ae", "be", "He", "lower", "upper"}
_EXPECTED = "Give A and b; H = [A b]; vertices; c and G; lower and upper; or c and Q."


def to_record(region: BaseSet) -> Record:
    fields: Record
    if isinstance(region, Union):
        kind, fields = "Union", {"sets": [to_record(part) for part in region]}
    elif isinstance(region, ImageSum):
        parts = [to_record(W) | {"maps": np.vstack(list(maps))} for maps, W in region.parts]
        kind, fields = "ImageSum", {"c": region.center, "sets": parts}
    elif isinstance(region, Box):
        kind, fields = "Box", {"lower": region.lower, "upper": region.upper}
    elif isinstance(region, Zonotope):
        kind, fields = "Zonotope", {"c": region.center, "G": region.generators}
    elif isinstance(region, ConstrainedZonotope):
        kind, fields = (
            "ConstrainedZonotope",
            {"c": region.center, "G": region.generators, "A": region.A, "b": region.b},
        )
    elif isinstance(region, Ellipsoid):
        kind, fields = "Ellipsoid", {"c": region.center, "Q": region.shape, "L": region.factor}
    elif isinstance(region, Polytope):
        try:
            kind, fields = "Polytope", {"A": region.A, "b": region.b}
        except LimitError:
            kind, fields = "Polytope", {"vertices": region.vertices()}
    else:
        raise TypeError(f"A {type(region).__name__} has no file format.")
    return {"type": kind, "dim": region.dim} | fields


def _canonical(record: Record) -> Record:
    """Rename the fields that we know, in any letter case, and drop the others."""
    fields: Record = {}
    sources: dict[str, str] = {}
    for key, value in record.items():
        name = _NAMES.get(key.strip().lower())
        if key == "h" and "H" in record:  # H x <= h
            name = "b"
        elif key == "H" and "h" in record:
            name = "A"
        elif key == "R" and "V" in record:  # MPT3's rays
            name = "rays"
        if name in fields:
            raise ValueError(f"The fields {sources[name]!r} and {key!r} could both be {name}; keep one.")
        if name is not None and value is not None:
            fields[name], sources[name] = value, key
    return fields


def _text(value: Any) -> str:
    return str(np.asarray(value, dtype=object).ravel()[0]) if np.asarray(value, dtype=object).size else ""


def _numbers(value: Any, name: str) -> FloatArray:
    """Return an array from a matrix that may be sparse or logical, or may spell its numbers as text."""
    try:
        array = np.asarray(value.toarray() if hasattr(value, "toarray") else value)
        if not array.size and name in ("b", "be"):
            return np.zeros(0)
        numbers = (
            array.astype(float) if array.dtype.kind == "U" else value if array.dtype == object else array
        )
    except ValueError:
        numbers = value
    return as_floats(numbers, name, allow_infinite=True)


def _rows(
    fields: dict[str, FloatArray], matrix: str, offsets: str, joined: str
) -> list[tuple[FloatArray, FloatArray]]:
    """Return the system that is stored as two fields, as one, or as both. The list is empty if there is none."""
    found = []
    if (matrix in fields) != (offsets in fields):
        raise ValueError(f"The fields {matrix} and {offsets} go together, and only one is there.")
    if matrix in fields and (fields[matrix].size or fields[offsets].size):
        found.append(as_system(fields[matrix], fields[offsets], allow_infinite=True))
    if joined in fields and fields[joined].size:
        both = np.atleast_2d(fields[joined])
        found.append(as_system(both[:, :-1], both[:, -1], allow_infinite=True))
    if len(found) == 2 and not all(np.array_equal(*pair) for pair in zip(*found, strict=True)):
        raise ValueError(f"{joined} differs from [{matrix} {offsets}]; keep one of them.")
    return found[:1]


def _polytope(fields: dict[str, FloatArray], dim: int | None) -> Polytope:
    systems = _rows(fields, "A", "b", "H")
    for A, b in _rows(fields, "Ae", "be", "He"):
        systems += [(A, b), (-A, -b)]
    width = systems[0][0].shape[1] if systems else dim
    for name, sign in (("upper", 1), ("lower", -1)):
        if name in fields and fields[name].size:
            bound = as_vector(fields[name], name, width, allow_infinite=True)
            systems.append((sign * np.eye(len(bound)), sign * bound))
    if not systems:
        if dim is None:
            raise ValueError(f"The fields are empty. {_EXPECTED}")
        return Polytope(np.zeros((0, dim)), [])
    A = np.vstack([as_matrix(A, "Ae", columns=systems[0][0].shape[1]) for A, _ in systems])
    return Polytope(A, np.concatenate([b for _, b in systems]))


def _hull(fields: dict[str, FloatArray]) -> Polytope:
    vertices, rays = fields["vertices"], fields.get("rays", np.zeros(0))
    if vertices.ndim == 2 and vertices.shape[1] > max(len(vertices), 3) and len(vertices) in (2, 3):
        raise ValueError(
            f"vertices has shape {vertices.shape}, which looks like one point per column. Give one per row, or add "
            f'the field "dim": {vertices.shape[1]} if these are {len(vertices)} points.'
        )
    return Polytope.from_vertices(vertices, rays=rays if rays.size else None)


def _ellipsoid(fields: dict[str, FloatArray]) -> Ellipsoid:
    if "L" not in fields:
        return Ellipsoid(fields["c"], fields["Q"])
    ellipsoid = Ellipsoid.from_factor(fields["c"], fields["L"])
    if "Q" in fields:
        Q, sizes = Ellipsoid(fields["c"], fields["Q"]).shape, np.sqrt(ellipsoid.shape.diagonal())
        if (
            np.abs(Q - ellipsoid.shape)
            > 1e-7 * (np.outer(sizes, sizes) + ~np.outer(sizes > 0, sizes > 0) * sizes.max() ** 2)
        ).any():
            raise ValueError("Q differs from L L'; keep one of them.")
    return ellipsoid


def _convex(fields: dict[str, FloatArray], dim: int | None) -> BaseSet:
    names = set(fields)
    if names == {"c", "G"}:
        return Zonotope(fields["c"], fields["G"])
    if names in ({"c", "G", "A", "b"}, {"c", "G", "Ae", "be"}):
        A, b = (fields["A"], fields["b"]) if "A" in names else (fields["Ae"], fields["be"])
        return ConstrainedZonotope(
            fields["c"], fields["G"], A if A.size else np.zeros((b.size, 0)) if b.size else [], b
        )
    if {"c"} < names <= {"c", "Q", "L"}:
        return _ellipsoid(fields)
    if names == {"lower", "upper"}:
        return Box(fields["lower"], fields["upper"])
    if "vertices" in names and names <= _ROWS | {"vertices", "rays"}:
        if fields["vertices"].shape[-1:] == (dim,):
            hull = Polytope.from_vertices(fields["vertices"], rays=fields.get("rays"))
        elif fields["vertices"].size or not names & _ROWS:
            hull = _hull(fields)
        else:
            return _polytope(fields, dim)
        if any(fields[name].size for name in names & _ROWS) and not _agree(hull, _polytope(fields, dim)):
            raise ValueError("The vertices and the inequalities describe different sets; keep one of them.")
        return hull
    if names and names <= _ROWS:
        return _polytope(fields, dim)
    raise ValueError(f"The fields {', '.join(sorted(names))} do not describe one set. {_EXPECTED}")


def _agree(hull: Polytope, rows: Polytope) -> bool:
    """Compare two descriptions loosely, as one of them may have been rounded for print."""
    if hull.dim != rows.dim or rows.is_empty():
        return False
    return bool(
        rows.contains(hull.vertices(), tol=1e-4).all() and hull.contains(rows.vertices(), tol=1e-4).all()
    )


def _image_sum(fields: Record, depth: int) -> ImageSum:
    """Read a centre and sets, each of which holds its matrices one below the other as ``maps``."""
    listed = fields.get("sets", [])
    records = listed if isinstance(listed, list) else [listed]
    if "c" not in fields or not all(isinstance(part, dict) and "maps" in part for part in records):
        raise ValueError("An ImageSum needs the fields c and sets, and each of its sets the field maps.")
    center = as_vector(_numbers(fields["c"], "c"), "c")
    parts: list[Any] = []
    for part in records:
        W = from_record(part, depth + 1)
        maps = as_matrix(_numbers(part["maps"], "maps"), "maps", columns=W.dim)
        if len(maps) % len(center):
            raise ValueError(f"maps has {len(maps)} rows; give {len(center)} for each term.")
        parts.append((maps.reshape(-1, len(center), W.dim), W))
    return ImageSum(center, parts)


def from_record(record: Any, depth: int = 0) -> BaseSet:
    """Build the set that a file's contents describe, or raise ValueError with the cause."""
    if depth > 8:
        raise ValueError("The sets are nested too deeply.")
    if isinstance(record, list) and record and all(isinstance(part, dict) for part in record):
        return Union(from_record(part, depth + 1) for part in record)
    if isinstance(record, list) and record:
        record = {"vertices": record}
    if not isinstance(record, dict):
        raise ValueError(f"There are no named fields. {_EXPECTED}")
    fields = _canonical(record)
    ours = _text(fields.get("format", "")) == "zonodl"
    if ours and (version := _text(fields.get("version", VERSION))) not in (f"{VERSION}", f"{VERSION}.0"):
        raise ValueError(
            f"The format has version {version}, and this zonodl reads version {VERSION}; upgrade it."
        )
    dim = int(as_vector(_numbers(fields["dim"], "dim"), "dim", 1)[0]) if "dim" in fields else None
    kind = _text(fields.get("type", ""))
    arrays = {name: value for name, value in fields.items() if name not in _LABELS}
    structs = [
        value
        for value in record.values()
        if isinstance(value, dict) or (isinstance(value, list) and value and isinstance(value[0], dict))
    ]
    region: BaseSet
    if kind == "ImageSum":
        region = _image_sum(arrays, depth)
    elif "sets" in arrays or kind == "Union":
        parts = arrays.get("sets", [])
        if not isinstance(parts, list | dict):
            raise ValueError("The field sets must hold a list of sets.")
        region = Union(
            [from_record(part, depth + 1) for part in (parts if isinstance(parts, list) else [parts])],
            dim=dim,
        )
    elif len(structs) == 1 and all(value is structs[0] for value in arrays.values()):
        return from_record(structs[0], depth + 1)  # one struct wraps the fields
    elif not arrays and any(value is MATLAB_OBJECT for value in record.values()):
        raise ValueError("It holds a MATLAB object; save its plain matrices instead, as in A = P.A; b = P.b.")
    elif not arrays:
        raise ValueError(f"No field describes a set; found {', '.join(record) or 'none'}. {_EXPECTED}")
    else:
        region = _convex({name: _numbers(value, name) for name, value in arrays.items()}, dim)
    if ours and kind and kind != type(region).__name__:
        raise ValueError(f"The type is {kind!r}, but the fields describe a {type(region).__name__}.")
    if dim not in (None, region.dim):
        raise ValueError(f"dim is {dim}, but the fields describe a set in {region.dim} dimensions.")
    return region
