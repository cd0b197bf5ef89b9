"""The driver runs this as `python3 -m decoder CUBIN KERNEL OUTPUT`.

Each line of the output starts with a word that says what it holds:

    resources REGISTERS SHARED_BYTES STACK_BYTES
    parameter OFFSET BYTES
    bank NUMBER HEX                     a constant bank
    variables SECTION HEX               global variables
    pointer PLACE OFFSET SECTION ADDEND a variable's address, to be put in a bank or a section
    instruction ...                     see `instructions.encode`
"""

import sys
from collections.abc import Iterator
from pathlib import Path

from . import instructions, listing
from .cubin import Cubin

NO_SUCH_KERNEL = 3


def describe(path: Path, cubin: Cubin, kernel: str) -> Iterator[str]:
    registers, shared = cubin.registers(kernel), cubin.shared_bytes(kernel)
    yield f"resources {registers} {shared} {cubin.stack_bytes(kernel)}"
    for offset, size in cubin.parameters(kernel):
        yield f"parameter {offset} {size}"
    banks, variables = cubin.constant_banks(kernel), cubin.variable_sections()
    for number, section in banks.items():
        yield f"bank {number} {section.data.hex()}"
    for section in variables:
        yield f"variables {section.name} {section.data.hex()}"
    places = [(str(number), section) for number, section in banks.items()]
    for place, section in places + [(section.name, section) for section in variables]:
        for offset, target, addend in cubin.pointers(section):
            yield f"pointer {place} {offset} {target} {addend}"
    code = listing.read(path, kernel)
    for line in code.lines:
        immediate = cubin.immediate(kernel, line.pc)
        yield "instruction " + instructions.encode(line.text, code.labels, immediate)


def main() -> int:
    path, kernel, output = sys.argv[1:]
    cubin = Cubin(Path(path))
    if not cubin.has_kernel(kernel):
        return NO_SUCH_KERNEL
    Path(output).write_text("".join(f"{line}\n" for line in describe(Path(path), cubin, kernel)))
    return 0


if __name__ == "__main__":
    sys.exit(main())
