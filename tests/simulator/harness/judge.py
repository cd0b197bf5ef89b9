"""Holds a simulated run against the `cpu` backend's."""

import math
from array import array

from .cases import Case
from .runs import Run

# How far sums of floats may differ when they are added in another order.
TOLERANCE = 1e-4


def mistakes(case: Case, reference: Run, original: Run, checked: Run) -> list[str]:
    found = []
    expected, verdict = case.verdict or reference.report["verdict"], checked.report["verdict"]
    if verdict != expected:
        found.append(f"the verdict is {verdict}, and should be {expected}")
    # What a racy kernel leaves depends on the order in which its threads ran.
    if expected == "clean":
        for name, run in ("original", original), ("checked", checked):
            if not _has_same_buffers(case, run, reference):
                found.append(f"the {name} kernel's output differs from that of the cpu backend")
    return found


def has_same_findings(one: Run, other: Run) -> bool:
    """A race can change later addresses, so a difference is not always a mistake."""
    return _findings(one) == _findings(other)


def _findings(run: Run) -> list[str]:
    return sorted(
        f"{f['kind']} {f['severity']} {sorted(str((a['file'], a['line'])) for a in f['accesses'])}"
        for f in run.report["findings"]
    )


def _has_same_buffers(case: Case, run: Run, reference: Run) -> bool:
    buffers, expected = run.buffers(), reference.buffers()
    if buffers.keys() != expected.keys():
        return False
    return all(_is_same(case, buffers[name], expected[name]) for name in expected)


def _is_same(case: Case, one: bytes, other: bytes) -> bool:
    if one == other:
        return True
    if case.is_inexact:
        pairs = zip(array("f", one), array("f", other), strict=True)
        return all(math.isclose(a, b, rel_tol=TOLERANCE, abs_tol=TOLERANCE) for a, b in pairs)
    size = case.unordered_words
    return size > 1 and _sorted_runs(one, size) == _sorted_runs(other, size)


def _sorted_runs(data: bytes, size: int) -> list[list[int]]:
    words = array("I", data)
    return [sorted(words[at : at + size]) for at in range(0, len(words), size)]
