"""Says where a launch's warp instructions and its warps' time went.

An instruction's time is the cycles since its warp's previous issue. So a stall counts against the
instruction that was held up: the user of a load, or whatever follows a barrier.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from decoder import listing
from decoder.listing import Line

from .runs import Launch, Run

LONGEST_TABLE = 12


def describe(run: Run) -> Iterator[str]:
    """Gives the tables, and writes each launch's code with its counts beside it."""
    for number, launch in enumerate(run.launches):
        lines = listing.read(run.folder / launch.cubin, launch.kernel).lines
        yield from _table("function", launch, lines, lambda line: line.function, None)
        yield from _table("source line", launch, lines, _place, LONGEST_TABLE)
        yield from _table("opcode", launch, lines, _opcode, LONGEST_TABLE)
        path = run.folder / f"profile{number}.txt"
        _write_listing(path, launch, lines)
        yield f"  every instruction: {path}\n"


def _place(line: Line) -> str:
    """The runtime has no lines. Where it is inlined, it counts towards the line before it."""
    return line.source or f"({line.function})"


def _opcode(line: Line) -> str:
    return next(word for word in line.text.split() if word[0] != "@").split(".")[0]


def _table(
    title: str, launch: Launch, lines: list[Line], key: Callable[[Line], str], rows: int | None
) -> Iterator[str]:
    issues, cycles = Counter[str](), Counter[str]()
    for line, (issued, waited) in zip(lines, launch.costs, strict=True):
        issues[key(line)] += issued
        cycles[key(line)] += waited
    yield f"\n  {title:<40}{'warp instructions':>18}{'share':>8}{'warp time':>11}"
    for name, count in (+issues).most_common(rows):
        share, time = count / issues.total(), cycles[name] / cycles.total()
        yield f"  {name:<40}{count:>18}{share:>8.1%}{time:>11.1%}"


def _write_listing(path: Path, launch: Launch, lines: list[Line]) -> None:
    rows = [f"{'pc':>6}{'issues':>10}{'cycles':>12}  {'source':<24}instruction"]
    function = None
    for line, (issued, waited) in zip(lines, launch.costs, strict=True):
        if line.function != function:
            function = line.function
            rows.append(f"{function}:")
        rows.append(f"{line.pc:>6x}{issued:>10}{waited:>12}  {line.source:<24}{line.text}")
    path.write_text("\n".join(rows) + "\n")
