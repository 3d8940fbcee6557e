"""The results file: JSON lines with checksums, which are only ever appended."""

import json
import os
import re
import sys
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, BinaryIO

from zonodl._core.files import PathLike, check_file_size

from ._records import Answer, Description, Record, Trial

VERSION = 1
SIZE_LIMIT = 2**30
_OPENING = '{"type": "'
_HEADER = "zonodl.bench"


def _checksum(entry: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(entry, sort_keys=True).encode())


def _line(kind: str, fields: dict[str, Any]) -> bytes:
    entry = {"type": kind, **fields}
    return json.dumps(entry | {"crc": _checksum(entry)}).encode() + b"\n"


_CUT = _line("cut", {})  # follows a line that a dying run left unfinished


def is_results_file(path: PathLike) -> bool:
    """Tell whether a file begins like a results file."""
    if not Path(path).is_file():
        return False
    with open(path, "rb") as file:
        return (_OPENING + _HEADER).encode() in file.read(40)


def _parse(line: str) -> dict[str, Any] | None:
    try:
        entry: dict[str, Any] = json.loads(line)
        return entry if entry.pop("crc") == _checksum(entry) else None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None


def _is_cut_short(line: str) -> bool:
    return _OPENING.startswith(line[: len(_OPENING)]) and not re.search(r'"crc": \d+}', line)


def read(path: PathLike) -> Record:
    """Return the run in a results file, or name the first damaged line."""
    return _read(path)[0]


def _read(path: PathLike) -> tuple[Record, bytes]:
    """Also return what must be appended before the next entry."""
    check_file_size(path, SIZE_LIMIT, "a results file")
    advice = "It was left as it is."
    if not is_results_file(path):
        raise ValueError(
            f"{path} is not a zonodl results file (JSON lines), or its start is damaged. {advice}"
        )
    lines = Path(path).read_text(encoding="utf-8-sig", errors="replace").split("\n")
    entries, ending = [], b"\n" if lines[-1] else b""
    for number, (line, following) in enumerate(zip(lines, [*lines[1:], None], strict=True), 1):
        if (entry := _parse(line)) is not None:
            entries.append(entry)
        elif not line.strip() or (entries and following == _CUT.decode().strip()):
            continue
        elif entries and following is None and _is_cut_short(line):
            warnings.warn(f"The last line of {path} was cut short, and is passed over.", stacklevel=4)
            ending += _CUT
        else:
            remedy = "Remove that line to keep the other rows, or start" if entries else "Start"
            raise ValueError(f"{path} is damaged at line {number}. {advice} {remedy} another file.")
    if entries[0].get("version") != VERSION:
        raise ValueError(f"{path} has format version {entries[0].get('version')}; it needs a newer zonodl.")
    try:
        return _assemble(entries), ending
    except (KeyError, TypeError, IndexError) as error:
        raise ValueError(f"{path} is damaged: an entry is missing or malformed ({error}). {advice}") from None


def _assemble(entries: list[dict[str, Any]]) -> Record:
    record = Record(entries[0]["started"], entries[0]["time_limit"], entries[0]["machine"])
    for entry in entries[1:]:
        kind = entry.pop("type")
        if kind == "problem":
            record.problems[entry["name"]] = Description(**entry)
        elif kind == "solver":
            record.solvers[entry["label"]] = entry["description"]
        elif kind == "trial":
            entry["answers"] = [Answer(*answer) for answer in entry["answers"]]
            trial = Trial(**entry | {"machine": record.machine | entry["machine"]})
            record.trials.setdefault(trial.key, trial)
        elif kind != "cut":
            raise KeyError(kind)
    return record


class Journal:
    """A run that saves each trial as it is added, if it has a file."""

    def __init__(self, record: Record, file: BinaryIO | None = None) -> None:
        self.record, self.file = record, file

    def add(self, trial: Trial) -> None:
        self.record.trials[trial.key] = trial
        own = {name: value for name, value in trial.machine.items() if self.record.machine.get(name) != value}
        self.write(_line("trial", asdict(replace(trial, machine=own))))

    def write(self, data: bytes) -> None:
        if self.file is not None:
            self.file.write(data)
            self.file.flush()


@contextmanager
def open_journal(path: PathLike | None, plan: Record) -> Iterator[Journal]:
    """Start the planned run, or take up the one in the file if it measured the same things."""
    if path is None:
        yield Journal(plan)
        return
    with open(path, "ab") as file:
        _lock(file, path)
        if os.fstat(file.fileno()).st_size:
            saved, pending = _read(path)
            _require_same(saved, plan, path)
        else:
            saved = Record(plan.started, plan.time_limit, plan.machine)
            facts = {"started": plan.started, "time_limit": plan.time_limit, "machine": plan.machine}
            pending = _line(_HEADER, {"version": VERSION, **facts})
        for name, problem in plan.problems.items():
            if name not in saved.problems:
                pending += _line("problem", asdict(problem))
        for label, description in plan.solvers.items():
            if label not in saved.solvers:
                pending += _line("solver", {"label": label, "description": description})
        problems = {name: saved.problems.get(name, problem) for name, problem in plan.problems.items()}
        journal = Journal(replace(saved, problems=problems, solvers=plan.solvers), file)
        journal.write(pending)
        yield journal
        os.fsync(file.fileno())


def _lock(file: BinaryIO, path: PathLike) -> None:
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RuntimeError(
                f"Another run is writing {path}. Wait for it, or choose another file."
            ) from None


def _require_same(saved: Record, plan: Record, path: PathLike) -> None:
    differences = [
        f"{name} {saved.machine[name]}, not {value}"
        for name, value in plan.machine.items()
        if name not in ("cpu", "cores") and saved.machine.get(name, value) != value
    ]
    if saved.time_limit != plan.time_limit:
        differences.append(f"a time limit of {saved.time_limit:g} s, not {plan.time_limit:g} s")
    differences += [
        f"another problem called {name!r}"
        for name, problem in plan.problems.items()
        if saved.problems.get(name, problem).fingerprint != problem.fingerprint
    ]
    differences += [
        f"{label} as {saved.solvers[label]}, not {description}"
        for label, description in plan.solvers.items()
        if saved.solvers.get(label, description) != description
    ]
    if differences:
        raise ValueError(
            f"{path} holds a run with {differences[0]}, so this one cannot continue it. "
            "It was left as it is; save this run elsewhere."
        )
