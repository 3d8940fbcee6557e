"""Sets in JSON, NumPy and MATLAB files. Nothing is pickled."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from zonodl._core.errors import LimitError
from zonodl._core.files import PathLike, atomic_write, check_file_size

from ._base import BaseSet
from ._records import MATLAB_OBJECT, VERSION, Record, from_record, to_record

_SIZE_LIMIT = 2**31


def _suffix(path: PathLike) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in (".json", ".npz", ".mat"):
        raise ValueError(f"Cannot tell the format of {path}; its name must end in .json, .npz or .mat.")
    return suffix


def _for_json(value: Any) -> Any:
    """Return lists for arrays, with "inf" and "-inf" as text because JSON has no such numbers."""
    if isinstance(value, dict):
        return {key: _for_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_for_json(item) for item in value]
    if isinstance(value, np.ndarray):
        return (
            value.tolist()
            if np.isfinite(value).all()
            else [x if np.isfinite(x) else str(x) for x in value.tolist()]
        )
    return value


def _for_npz(record: Record) -> Record:
    flat = {key: value for key, value in record.items() if key != "sets"}
    for i, part in enumerate(record.get("sets", [])):
        flat |= {f"sets/{i}/{key}": value for key, value in _for_npz(part).items()}
    return flat


def _for_mat(record: Record) -> Record:
    fields = {key: float(value) if isinstance(value, int) else value for key, value in record.items()}
    if record["type"] == "Polytope" and "A" in record:
        fields["H"] = np.column_stack([record["A"], record["b"]])
    if "sets" in record:
        fields["sets"] = np.array([_for_mat(part) for part in record["sets"]], dtype=object)
    return fields


def save(obj: BaseSet, path: PathLike) -> None:
    """Write a set to a ``.json``, ``.npz`` or ``.mat`` file. An existing file is replaced only on success.

    The fields are plain arrays: ``A`` and ``b`` for a polytope (with MPT3's ``H = [A b]`` in a ``.mat``
    file), ``c`` and ``G`` for a zonotope, and so on. Numbers are stored exactly.
    """
    if not isinstance(obj, BaseSet):
        hint = "; pass its .set" if hasattr(obj, "set") else ""
        raise TypeError(f"save(obj, path) writes a set, and obj is a {type(obj).__name__}{hint}.")
    suffix, record = _suffix(path), {"format": "zonodl", "version": VERSION} | to_record(obj)
    with atomic_write(path) as file:
        if suffix == ".json":
            lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in _for_json(record).items())
            file.write(("{\n" + ",\n".join(lines) + "\n}\n").encode())
        elif suffix == ".npz":
            np.savez(file, **_for_npz(record))
        else:
            from scipy.io import savemat

            savemat(file, _for_mat(record), oned_as="column")
        if file.tell() > _SIZE_LIMIT:  # never write what `load` would refuse
            raise LimitError(
                f"The set takes more than the {_SIZE_LIMIT >> 20:,} MB that a set file may have."
            )


def _without_repeats(pairs: list[tuple[str, Any]]) -> Record:
    if len(record := dict(pairs)) < len(pairs):
        names = [name for name, _ in pairs]
        raise ValueError(f"the field {max(names, key=names.count)!r} appears twice")
    return record


def _read_json(file: BinaryIO) -> Any:
    return json.loads(file.read(), object_pairs_hook=_without_repeats)


def _from_npz(flat: Record) -> Record:
    record: Record = {}
    parts: dict[int, Record] = {}
    for name, value in flat.items():
        if nested := re.fullmatch(r"sets/(\d+)/(.+)", name):
            parts.setdefault(int(nested[1]), {})[nested[2]] = value
        else:
            record[name] = value
    return record | ({"sets": [_from_npz(parts[i]) for i in sorted(parts)]} if parts else {})


def _read_npz(file: BinaryIO) -> Record:
    with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        return _from_npz(dict(archive))


def _from_mat(value: Any) -> Any:
    """Turn structs into dictionaries and cell arrays into lists, leaving the shapes of matrices alone."""
    if isinstance(value, Mapping):
        return {key: _from_mat(item) for key, item in value.items() if not key.startswith("__")}
    if type(value).__name__ in ("MatlabOpaque", "MatlabFunction"):
        return MATLAB_OBJECT
    if isinstance(value, np.ndarray) and value.dtype.names:
        structs = [{name: _from_mat(item[name]) for name in value.dtype.names} for item in value.ravel()]
        return structs[0] if len(structs) == 1 else structs
    if isinstance(value, np.ndarray) and value.dtype == object:
        return [_from_mat(item) for item in value.ravel()]
    return value


def _read_mat(file: BinaryIO) -> Any:
    from scipy.io import loadmat

    try:
        return _from_mat(loadmat(file, spmatrix=False))
    except NotImplementedError:
        raise ValueError("it is in MATLAB's HDF5 format; save it again with the option -v7") from None


def load(path: PathLike) -> Any:
    """Read a set from a ``.json``, ``.npz`` or ``.mat`` file.

    It may come from :func:`save`, or hold only plain fields: ``A`` and ``b``, ``H``, ``vertices``,
    ``c`` and ``G``, ``lower`` and ``upper``, or ``c`` and ``Q``.

    Examples
    --------
    >>> import zonodl as zd
    >>> path = getfixture("tmp_path") / "square.mat"
    >>> zd.save(zd.Box([0, 0], [1, 1]), path)
    >>> zd.load(path)
    Box([0.0, 0.0], [1.0, 1.0])
    """
    suffix = _suffix(path)
    check_file_size(path, _SIZE_LIMIT, "a set file")
    with Path(path).open("rb") as file:
        try:
            record = {".json": _read_json, ".npz": _read_npz, ".mat": _read_mat}[suffix](file)
        except Exception as error:  # the three parsers signal damage with a dozen unrelated classes
            raise ValueError(f"Cannot read {path} as a {suffix} file: {str(error).rstrip('.')}.") from error
    try:
        return from_record(record)
    except ValueError as error:
        raise type(error)(f"{path}: {error}") from None
