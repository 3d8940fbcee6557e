"""Progress bars that appear only on a terminal, and only for long work."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from tqdm import tqdm


def progress_bar(total: float | None, description: str, *, show: bool = True) -> tqdm[NoReturn]:
    """Return a context manager with ``update(n)``. The bar goes to stderr and is erased at the end."""
    from tqdm import tqdm

    return tqdm(
        total=total, desc=description, disable=None if show and sys.stderr else True, delay=0.5, leave=False
    )


def status_line(text: str) -> tqdm[NoReturn]:
    """Return a context manager that shows the text at once, and erases it at the end."""
    from tqdm import tqdm

    return tqdm(desc=text, bar_format="{desc}", disable=None if sys.stderr else True, leave=False)
