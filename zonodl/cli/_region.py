"""Reading the region that ``zonodl cover`` is given."""

import json
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from zonodl._core.arrays import FloatArray
from zonodl._core.files import check_file_size
from zonodl._core.tables import SIZE_LIMIT, Table, is_word, read_table
from zonodl.sets import Polytope, load

_LABEL = re.compile(
    r"([ #._-]|f?id|idx|index|label|name|no|nr|number|row|point|vertex|corner|node|unnamed: \d+)*",
    re.IGNORECASE,
)
# x, or x with a unit
_AXIS = re.compile(r"([xyz])(\s*[(\[/].*|[ _](in .*|[ckm]?m|coord\w*))?", re.IGNORECASE)
_INEQUALITIES = re.compile(r"(a_?\d+,)+b", re.IGNORECASE)
_GEOJSON_FIELDS = {"coordinates", "features", "geometries", "geometry"}


def read_region(path: Path) -> tuple[Any, list[str] | None]:
    """Return a set or a shapely geometry, and the names of its axes if the file gives them."""
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv", ".txt", ".dat"):
        return _from_table(read_table(path))
    if suffix in (".json", ".geojson"):
        return _read_json(path), None
    if suffix in (".npz", ".mat"):
        return load(path), None
    raise ValueError(f"{path.name} is not a region file. Give .json, .geojson, .csv, .npz or .mat.")


def _from_table(table: Table) -> tuple[Any, list[str] | None]:
    columns = _coordinate_columns(table)
    values, names = table.numbers(columns), table.header and [table.header[column] for column in columns]
    if names and _INEQUALITIES.fullmatch(",".join(names)):
        return Polytope(values[:, :-1], values[:, -1]), None
    if len(values) <= len(columns):
        raise ValueError(
            f"{table.name} has {len(values)} rows of {len(columns)} coordinates, so its region is flat. "
            "Give one vertex a row, and more vertices than coordinates."
        )
    return _outline(values, table.name) or Polytope.from_vertices(values), names


def _coordinate_columns(table: Table) -> list[int]:
    """Leave out columns that label or describe the vertices, and put x, y and z in that order."""
    header = table.header
    columns = [
        column
        for column in range(len(table.rows[0]))
        if not (header and _LABEL.fullmatch(header[column])) and not _holds_words(table, column)
    ]
    if not columns:
        raise ValueError(f"{table.name} has no columns of coordinates.")
    axes = {
        column: axis[1].lower() for column in columns if header and (axis := _AXIS.fullmatch(header[column]))
    }
    if len(columns) > 2 and len(table.rows) > 3 and columns[0] not in axes and _counts_up(table, columns[0]):
        if len(axes) == len(columns) - 1:
            del columns[0]
        elif not (header and header[columns[0]][-1].isdigit()):
            raise ValueError(
                f"The first column of {table.name} counts up, so it may number the vertices or be a "
                "coordinate. Add a header that says which, such as id,x,y or x1,x2,x3."
            )
    return sorted(columns, key=axes.__getitem__) if len(axes) == len(columns) else columns


def _holds_words(table: Table, column: int) -> bool:
    cells = [row[column] for row in table.rows if row[column]]
    return bool(cells) and all(map(is_word, cells))


def _counts_up(table: Table, column: int) -> bool:
    values = table.numbers([column])[:, 0]
    return values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def _outline(points: FloatArray, name: str) -> Any:
    """Return the polygon with notches that a closed ring of points traces, or None if their hull is meant."""
    if points.ndim != 2 or points.shape[1] != 2 or len(points) < 4:
        return None
    polygon, is_closed = shapely.Polygon(points), (points[0] == points[-1]).all()
    if polygon.area >= (1 - 1e-9) * polygon.convex_hull.area or not (is_closed or polygon.is_valid):
        return None
    if is_closed:  # one that crosses itself is refused later: its hull could hold what it leaves out
        return polygon
    warnings.warn(
        f"The vertices of {name} stand for their convex hull, although in order they trace a polygon with "
        "notches. To cover that polygon instead, repeat the first vertex at the end.",
        stacklevel=1,
    )
    return None


def _read_json(path: Path) -> Any:
    """Return the geometry of GeoJSON, or the set that other JSON holds."""
    check_file_size(path, SIZE_LIMIT, "a region")
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"Cannot read {path.name}: {error}") from None
    fields = document if isinstance(document, dict) else {"vertices": document}
    if fields.keys() & _GEOJSON_FIELDS:
        return _geometry(fields, path.name)
    if path.suffix.lower() == ".geojson":
        raise ValueError(f"{path.name} holds no Polygon, MultiPolygon or Feature.")
    region = load(path)
    vertices = [value for key, value in fields.items() if key.strip().lower() == "vertices"]
    if vertices and "type" not in fields and isinstance(region, Polytope) and region.is_bounded():
        return _outline(np.array(vertices[0], dtype=np.float64), path.name) or region
    return region


def _geometry(document: dict[str, Any], name: str) -> Any:
    try:
        geometries = [item.get("geometry", item) for item in document.get("features", [document])]
        parts = [shapely.geometry.shape(geometry) for geometry in geometries if geometry is not None]
    except (AttributeError, LookupError, TypeError, ValueError, shapely.errors.ShapelyError) as error:
        raise ValueError(
            f'{name} is not GeoJSON, in which each geometry has a "type" and "coordinates" ({error}).'
        ) from None
    return shapely.force_2d(shapely.GeometryCollection(parts))
