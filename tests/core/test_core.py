import io
import subprocess
import sys
import time
from fractions import Fraction

import numpy as np
import pytest

from zonodl._core.arrays import as_count, as_matrix, as_number, as_vector
from zonodl._core.extras import require
from zonodl._core.files import atomic_write
from zonodl._core.jit import kernel
from zonodl._core.parallel import parallel_map, thread_map
from zonodl._core.progress import progress_bar, status_line


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([[1, np.nan]], r"NaN at index \[0, 1\]"),
        ([[np.inf]], "infinite"),
        ([[1, 2], [3]], "rectangular"),
        ([[1j]], "real numbers"),
        ([["1"]], "real numbers"),
        ([[1, None]], "real numbers"),
        (np.ma.masked_equal([[1, 2]], 2), "masked"),
        ([1, 2], "2-D"),
    ],
)
def test_bad_matrices_name_the_cause(values, cause):
    with pytest.raises(ValueError, match=cause):
        as_matrix(values, "A")


def test_numbers_held_as_objects_are_numbers():
    assert as_matrix([[Fraction(1, 2), 10**30]], "A").tolist() == [[0.5, 1e30]]


def test_columns_and_scalars_are_vectors():
    assert as_vector([[1], [2]], "b", 2).tolist() == [1, 2]
    assert as_vector(3, "b").tolist() == [3]
    with pytest.raises(ValueError, match="give a vector"):
        as_vector(np.eye(2), "b")


@pytest.mark.parametrize("value", [0, 1.5, True, "2"])
def test_counts_are_positive_integers(value):
    with pytest.raises(ValueError, match="integer"):
        as_count(value, "count")


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "kept"
    path.write_bytes(b"old")

    def fail_midway():
        with atomic_write(path) as file:
            file.write(b"new")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail_midway()
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_maps_keep_order_and_nest():
    assert thread_map(lambda n: sum(thread_map(abs, range(n), n_jobs=2)), [3, 4, 5], n_jobs=2) == [3, 6, 10]
    assert list(parallel_map(abs, [-1, 2, -3], n_jobs=2, prefer="threads")) == [1, 2, 3]


@pytest.mark.parametrize("bad", [0, 1, 2])
def test_an_error_in_any_thread_ends_the_map(bad):
    seen = []

    def visit(item):
        seen.append(item)
        time.sleep(0.002)
        return 1 / (item - bad)

    with pytest.raises(ZeroDivisionError):
        thread_map(visit, range(5000), n_jobs=3)
    assert len(seen) < 5000


@pytest.mark.skipif(sys.platform == "win32", reason="needs signal masks")
def test_only_the_parent_hears_ctrl_c_and_stopping_early_is_quiet():
    script = """
import signal
from zonodl._core.parallel import parallel_map
def is_deaf(_=None):
    return signal.SIGINT in signal.pthread_sigmask(signal.SIG_BLOCK, [])
answers = parallel_map(is_deaf, range(1000), n_jobs=2)
print(next(answers), is_deaf())
answers.close()
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert (run.stdout, run.stderr) == ("True False\n", "")


def test_compiling_our_kernels_is_announced_on_a_terminal(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    for module, notices in (("elsewhere", 0), ("zonodl.trial", 1)):
        names = {"__name__": module}
        exec("def double(x): return 2 * x", names)
        compiled = kernel(names["double"])
        assert compiled(1) + compiled(2) == 6
        assert terminal.getvalue().count("Compiling") == notices


@pytest.mark.parametrize("value", [-1, np.nan, np.inf, True, "1", None, [1, 2], 1j])
def test_bad_numbers_are_named(value):
    with pytest.raises(ValueError, match=r"rate is .*give a finite number of at least 0"):
        as_number(value, "rate")


def test_bounds_on_a_number_are_open_or_closed_as_asked():
    assert [as_number(each, "x", at_most=1) for each in (0, np.float32(0.5), np.array([1]))] == [0, 0.5, 1]
    with pytest.raises(ValueError, match="positive number"):
        as_number(0, "x", positive=True)
    with pytest.raises(ValueError, match="below 1"):
        as_number(1, "x", below=1)


def test_progress_is_silent_in_a_program_without_a_console(monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    with status_line("Compiling") as line, progress_bar(1, "Working") as bar:
        assert line.disable
        assert bar.disable


def test_a_missing_extra_gives_the_install_command():
    with pytest.raises(ImportError, match=r'pip install ".\[water\]"'):
        require("not_a_module", "water")
