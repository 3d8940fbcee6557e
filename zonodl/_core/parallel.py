"""Ordered parallel maps: threads for kernels, joblib for everything that may leave the process."""

import os
import signal
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from functools import cache
from threading import Thread
from typing import Literal, TypeVar

from .errors import LimitError
from .extras import require
from .progress import progress_bar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_JOBS = 1024


@cache
def _cpu_count() -> int:
    import joblib

    return int(joblib.cpu_count())


def thread_count(n_jobs: int | None = None) -> int:
    """Resolve ``n_jobs``: ``None`` and -1 mean every core, -2 all but one, and so on."""
    if n_jobs == 0:
        raise ValueError("n_jobs is 0; give a positive count, or -1 for every core.")
    n_jobs = -1 if n_jobs is None else n_jobs
    if n_jobs > _MAX_JOBS:
        raise LimitError(f"n_jobs is {n_jobs}, past the limit of {_MAX_JOBS:,}. Give -1 for every core.")
    return n_jobs if n_jobs > 0 else max(1, _cpu_count() + 1 + n_jobs)


@cache
def _pool(process_id: int, threads: int) -> ThreadPoolExecutor:
    # Keyed by process, because a forked child inherits the pool but not its threads.
    return ThreadPoolExecutor(threads, thread_name_prefix="zonodl-kernel")


def thread_map(
    function: Callable[[Item], Result], items: Iterable[Item], *, n_jobs: int | None = None
) -> list[Result]:
    """Map a function that releases the GIL over the calling thread and a standing pool of helpers."""
    items = list(items)
    helpers = thread_count(n_jobs) - 1
    if not helpers or len(items) <= 1:
        return [function(item) for item in items]
    waiting, results = deque(enumerate(items)), dict[int, Result]()

    def work() -> None:
        try:
            while job := _take(waiting):
                results[job[0]] = function(job[1])
        finally:
            waiting.clear()  # after an error or Ctrl-C, nobody starts another item

    futures = [_pool(os.getpid(), helpers).submit(work) for _ in range(min(helpers, len(items) - 1))]
    work()
    for future in futures:
        if not future.cancel():  # waiting only for helpers that have started keeps nested maps from deadlock
            future.result()
    return [results[index] for index in range(len(items))]


def _take(waiting: deque[Item]) -> Item | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


def run_aside(work: Callable[[], Result], description: str) -> Result:
    """Wait for long compiled work in another thread, as it shows no progress and is deaf to Ctrl-C."""
    result: Future[Result] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    Thread(target=run, daemon=True).start()
    with progress_bar(None, description) as bar:
        while not wait([result], timeout=1).done:
            bar.update()
    return result.result()


def parallel_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    n_jobs: int | None = None,
    prefer: Literal["processes", "threads"] = "processes",
    ordered: bool = True,
) -> Iterator[Result]:
    """Yield results in order from joblib's active back end, which may be a Dask cluster.

    ``n_jobs`` is joblib's: ``None`` is serial unless ``joblib.parallel_config`` says otherwise.
    With ``ordered=False``, each result arrives as soon as it is ready.
    The function and the items must pickle, and must not rely on the caller's files.
    """
    import joblib

    thread_count(n_jobs)  # joblib would start any number of workers
    tasks = (joblib.delayed(function)(item) for item in items)
    delivery = (
        {"return_as": "generator"} if ordered else {"return_as": "generator_unordered", "batch_size": 1}
    )
    starts_workers = prefer == "processes" and joblib.effective_n_jobs(n_jobs) > 1
    with _children_deaf_to_interrupts() if starts_workers else nullcontext():
        results = joblib.Parallel(n_jobs=n_jobs, prefer=prefer, **delivery)(tasks)
    try:
        for result in results:  # noqa: UP028, because `yield from` would close it before the filter is set
            yield result
    finally:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"\d+ tasks")  # a caller that stops early means to cancel them
            results.close()


@contextmanager
def _children_deaf_to_interrupts() -> Iterator[None]:
    """Processes started in the block inherit a blocked SIGINT, so only the parent answers Ctrl-C."""
    if sys.platform == "win32":
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # starting it would lift the block
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def use_scheduler(address: str | None) -> Iterator[None]:
    """Run every :func:`parallel_map` in the block on the Dask cluster at ``address``; ``None`` changes nothing."""
    if address is None:
        yield
        return
    import joblib

    with require("distributed", "dask").Client(address), joblib.parallel_config(backend="dask", n_jobs=-1):
        yield
