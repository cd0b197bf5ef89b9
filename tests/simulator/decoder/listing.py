"""Reads a kernel's code from nvdisasm's listing."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

INSTRUCTION_BYTES = 16


@dataclass(frozen=True)
class Line:
    pc: int
    text: str
    function: str
    # As `file:line`, or empty if the function has no line information.
    source: str


@dataclass(frozen=True)
class Listing:
    lines: list[Line]
    labels: dict[str, int]


def read(cubin: Path, kernel: str) -> Listing:
    """The kernel's instructions, followed by those of the functions that it calls."""
    command = ["nvdisasm", "--print-code", "--print-line-info", str(cubin)]
    text = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    section = text.partition(f"\n.text.{kernel}:\n")[2].partition("\n//-")[0]
    listing = Listing([], {kernel: 0})
    function, source = kernel, ""
    for row in section.splitlines():
        pc = INSTRUCTION_BYTES * len(listing.lines)
        if label := re.fullmatch(r"(\S+):", row):
            listing.labels[label[1]] = pc
            if not label[1].startswith("."):
                function, source = label[1].split("$")[-1], ""
        elif place := re.match(r'\s*//## File "(.*?)", line (\d+)', row):
            source = f"{Path(place[1]).name}:{place[2]}"
        elif instruction := re.match(r"\s+/\*[0-9a-f]{4,}\*/\s+(.*?)\s*(\(\*.*\*\))?\s*;", row):
            listing.lines.append(Line(pc, instruction[1].replace(".reuse", ""), function, source))
    return listing
