"""How each interface's time grows, from a tiny input to ten times the usual one.

Run ``python examples/benchmarks/growth.py [AREA ...]``. An area is a module in ``_growth``. Its ``CASES`` are
``(name, sizes, prepare)``: three sizes, and a function that builds the input of one size and returns the call to time.
"""

import sys
from importlib import import_module
from pathlib import Path

from _timing import best_time, duration, print_machine, print_table

AREAS = sorted(path.stem for path in (Path(__file__).parent / "_growth").glob("*.py"))


def rows(areas):
    for area in areas:
        for name, sizes, prepare in import_module(f"_growth.{area}").CASES:
            prepare(sizes[0])()  # compiles the kernels
            times = [best_time(prepare(size), budget=0.5)[0] for size in sizes]
            yield (
                name,
                " / ".join(f"{size:,}" for size in sizes),
                *map(duration, times),
                f"{times[2] / times[1]:.1f}",
            )


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(AREAS):
        sys.exit(f"There is no area {unknown.pop()!r}. Choose from {', '.join(AREAS)}.")
    print_machine()
    print_table(
        ["Call, and what grows", "Sizes", "Tiny", "Usual", "Ten times", "Growth"], rows(sys.argv[1:] or AREAS)
    )
