"""What can be run: the benchmark's kernels on a small grid, their racy twins, and launch files."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

from . import PROJECT, HarnessError

THREADS = 256
# For the kernels that work on one input and one output: the words of each for one block.
WORDS_PER_BLOCK = {
    "reduce": 256,
    "scan": 512,
    "bitonic": 512,
    "radix_split": 256,
    "compact": 1024,
    "pointer_jump": 256,
    "counting_sort": 256,
}
# The order within a block's output follows the order of its atomics.
UNORDERED = ("compact", "counting_sort")


@dataclass(frozen=True)
class Case:
    name: str
    ptx: str
    # The text of a launch file, or the path of one that exists.
    launch: str | Path
    shared_bytes: int = 0
    # If this is None, the verdict must be that of the `cpu` backend.
    verdict: str | None = None
    # Outputs are compared after sorting each run of this many words.
    unordered_words: int = 1
    # Whether its outputs are sums of floats that are added in any order.
    is_inexact: bool = False


def twin_barriers() -> dict[str, int]:
    """The benchmark's kernels, each with the barrier that its racy twin lacks."""
    suite = PROJECT / "host/cli/bench/suite.rs"
    found = re.findall(r'kernel!\("(\w+)",[^)]*barrier: (\d+)', suite.read_text())
    if not found:
        raise HarnessError(f"{suite} does not list the kernels in the form that is expected")
    return {name: int(barrier) for name, barrier in found}


def benchmark(kernel: str, blocks: int, racy: bool, gemm_size: int | None) -> Case:
    grid, block, arguments = _launch(kernel, blocks, gemm_size)
    launch = (
        f'ptx = "kernel.ptx"\nkernel = "{kernel}"\ngrid = {[*grid, 1]}\nblock = {[*block, 1]}\n'
        f"args = [{', '.join(arguments)}]\n"
    )
    return Case(
        name=f"{kernel}-racy" if racy else kernel,
        ptx=_module(kernel, twin_barriers()[kernel] if racy else None),
        launch=launch,
        verdict="race" if racy else "clean",
        unordered_words=WORDS_PER_BLOCK[kernel] if kernel in UNORDERED else 1,
        is_inexact=kernel == "kmeans",
    )


def launch_file(path: Path) -> Case:
    try:
        keys = tomllib.loads(path.read_text())
        ptx = (path.parent / keys["ptx"]).read_text()
    except (OSError, KeyError, tomllib.TOMLDecodeError) as error:
        raise HarnessError(f"cannot read the launch file {path} and its PTX: {error}") from error
    if not keys["ptx"].endswith(".ptx"):
        raise HarnessError(f"{path} must name a .ptx file, from which the original is run")
    name = path.resolve().parent.name if path.stem == "launch" else path.stem
    return Case(name, ptx, path.resolve(), keys.get("shared_bytes", 0))


def _module(kernel: str, deleted_barrier: int | None) -> str:
    """The benchmark's PTX with only this kernel."""
    ptx = (PROJECT / "tests/bench/kernels.ptx").read_text()
    ptx = re.sub(rf"(?ms)^\.visible \.entry (?!{kernel}\b).*?^\}}\n", "", ptx)
    if deleted_barrier is None:
        return ptx
    barrier = list(re.finditer(r"\bbar\.sync\s[^;]*;", ptx))[deleted_barrier]
    return ptx[: barrier.start()] + ptx[barrier.end() :]


def _input(kind: str, length: int) -> str:
    return f'{{ buffer = "{kind}", len = {length}, fill = "random" }}'


def _output(kind: str, length: int) -> str:
    return f'{{ buffer = "{kind}", len = {length}, fill = "zeros" }}'


def _rectangle(blocks: int, widest: int = 64) -> tuple[int, int]:
    """A grid of that many blocks that is nearly square."""
    width = max(w for w in range(1, widest + 1) if blocks % w == 0 and w * w <= 2 * blocks)
    return width, blocks // width


def _launch(
    kernel: str, blocks: int, gemm_size: int | None
) -> tuple[tuple[int, int], tuple[int, int], list[str]]:
    """The grid, the block and the arguments. A grid in two dimensions covers part of its matrix."""
    line, row, square = (blocks, 1), (THREADS, 1), (16, 16)
    match kernel:
        case "transpose":
            grid, n = _rectangle(blocks), 4096
            length = n * 32 * max(grid)
            return (
                grid,
                (32, 8),
                [_input("f32", length), _output("f32", length), f"{{ u32 = {n} }}"],
            )
        case "stencil":
            grid = _rectangle(blocks)
            n = 1 << (16 * max(grid) - 1).bit_length()
            return grid, square, [_input("f32", n * n), _output("f32", n * n), f"{{ u32 = {n} }}"]
        case "gemm_tiled" | "gemm_double_buffered":
            tile, n, block = (16, 1024, square) if kernel == "gemm_tiled" else (64, 128, row)
            n = gemm_size or n
            grid = _rectangle(blocks, min(64, n // tile))
            # The grid may have more rows than a square matrix would.
            length = n * max(n, tile * grid[1])
            matrices = [_input("f32", length), _input("f32", length), _output("f32", length)]
            return grid, block, [*matrices, f"{{ u32 = {n} }}"]
        case "histogram":
            return line, row, [_input("u32", blocks * 16 * THREADS), _output("u32", 256)]
        case "kmeans":
            points = _input("f32", blocks * 4 * THREADS)
            return line, row, [points, _input("f32", 64), _output("f32", blocks * 64)]
    if kernel not in WORDS_PER_BLOCK:
        raise HarnessError(f"the simulator has no launch for the benchmark's kernel `{kernel}`")
    length = blocks * WORDS_PER_BLOCK[kernel]
    return line, row, [_input("u32", length), _output("u32", length)]
