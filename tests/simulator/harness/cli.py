"""The command line, and the table of results."""

import argparse
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from . import (
    TARGET,
    WORK,
    HarnessError,
    build,
    card,
    cases,
    digest,
    judge,
    profiles,
    self_test,
    tour,
)
from .cases import Case
from .runs import Run, Runner

DESCRIPTION = """Runs kernels on GPGPU-Sim, with and without probes, and fails if a verdict or an
output is wrong. The cycles are simulated: see docs/simulator.md."""
HEADING = (
    f"{'':<26}{'cycles':^25}{'warp instructions':^28}"
    f"{'registers':^10}{'resident':^10}{'bytes':>9}\n"
    f"{'kernel':<26}{'original':>9}{'checked':>9}{'ratio':>7}{'original':>11}{'checked':>10}"
    f"{'ratio':>7}{'':10}{'blocks':^10}{'sent':>9}  verdict"
)

# A job runs in the folder that it is given, prints its results and gives its mistakes.
Job = Callable[[Runner, Path], list[str]]
NAMED_JOBS: dict[str, Job] = {"example": tour.run, "instructions": self_test.run}


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/simulator/run", description=DESCRIPTION)
    add = parser.add_argument
    add(
        "targets",
        nargs="+",
        metavar="TARGET",
        help="a benchmark kernel, `all` for the 13, a launch file, `example` or `instructions`",
    )
    add(
        "--gpgpu-sim",
        type=Path,
        default=os.environ.get("GPGPU_SIM"),
        metavar="DIR",
        help="a build of GPGPU-Sim (default: $GPGPU_SIM)",
    )
    add(
        "--binary",
        type=Path,
        default=TARGET / "release/grace-rs",
        metavar="PATH",
        help="the grace-rs to run (default: the release build)",
    )
    add(
        "--waves",
        type=_positive,
        default=3,
        metavar="N",
        help="blocks in the grid, in eights for each multiprocessor (default: 3)",
    )
    add("--sms", type=_positive, default=5, metavar="N", help="multiprocessors (default: 5)")
    add(
        "--gemm-size",
        type=_positive,
        metavar="N",
        help="the length of the GEMMs' sums, a multiple of 64",
    )
    add(
        "--max-cycles",
        type=_positive,
        default=5_000_000,
        metavar="N",
        help="take a longer launch to hang (default: %(default)s)",
    )
    add("--no-static", action="store_true", help="instrument every site")
    add("--racy", action="store_true", help="run the benchmark kernels' racy twins")
    add("--profile", action="store_true", help="say where the checked kernel's time goes")
    options = parser.parse_args()
    if options.gpgpu_sim is None:
        parser.error("give a build of GPGPU-Sim by --gpgpu-sim or GPGPU_SIM")
    if options.gemm_size and options.gemm_size % 64:
        parser.error("--gemm-size must be a multiple of 64")
    if not options.binary.is_file():
        parser.error(f"there is no {options.binary}; run `cargo build --release`, or give --binary")
    return options


def _row(case: Case, original: Run, checked: Run) -> str:
    before, after = original.launches[-1], checked.launches[-1]
    return (
        f"{case.name:<26}{original.cycles:>9}{checked.cycles:>9}"
        f"{checked.cycles / original.cycles:>7.2f}"
        f"{original.warp_instructions:>11}{checked.warp_instructions:>10}"
        f"{checked.warp_instructions / original.warp_instructions:>7.2f}"
        f"{before.registers:>5}/{after.registers:<4}"
        f"{before.resident_blocks:>5}/{after.resident_blocks:<4}"
        f"{checked.report['stats']['bytes_copied_back']:>9}  {checked.report['verdict']}"
    )


def _measure(case: Case, options: argparse.Namespace, runner: Runner, folder: Path) -> list[str]:
    """Prints the case's results, and gives its mistakes."""
    reference = runner.reference(case, folder / "cpu")
    original = runner.original(case, reference)
    checked = runner.checked(case, folder / "checked", ["--no-static"] if options.no_static else [])
    note = "" if judge.has_same_findings(checked, reference) else " (other findings than on cpu)"
    print(_row(case, original, checked) + note, flush=True)
    if options.profile:
        print(*profiles.describe(checked), sep="\n", flush=True)
    return judge.mistakes(case, reference, original, checked)


def _cases(options: argparse.Namespace) -> list[Case]:
    kernels, found = list(cases.twin_barriers()), []
    blocks = options.sms * options.waves * card.BLOCKS_PER_WAVE
    for target in options.targets:
        if target == "all" or target in kernels:
            for kernel in kernels if target == "all" else [target]:
                found.append(cases.benchmark(kernel, blocks, options.racy, options.gemm_size))
        elif target.endswith(".toml"):
            found.append(cases.launch_file(Path(target)))
        elif target not in NAMED_JOBS:
            raise HarnessError(f"`{target}` is not known; the kernels are {', '.join(kernels)}")
    return found


def _is_right(name: str, job: Job, runner: Runner, folder: Path) -> bool:
    try:
        mistakes = [f"{mistake}; see {folder}" for mistake in job(runner, folder)]
    except HarnessError as error:
        mistakes = [str(error)]
    for mistake in mistakes:
        print(f"error: {name}: {mistake}", file=sys.stderr, flush=True)
    return not mistakes


def _run(options: argparse.Namespace) -> bool:
    """Runs every target, even after one has failed, and gives whether all were right."""
    chosen = _cases(options)
    jobs: list[tuple[str, Job]] = [(case.name, partial(_measure, case, options)) for case in chosen]
    jobs += [(name, job) for name, job in NAMED_JOBS.items() if name in options.targets]

    gpgpu_sim = build.GpgpuSim.find(options.gpgpu_sim)
    binary = options.binary.resolve()
    config = card.config(gpgpu_sim, options.sms)
    runner = Runner(binary, build.driver(gpgpu_sim), config, options.max_cycles)
    # Runs with other settings have other folders, so that they can go on at the same time.
    settings = (binary, options.sms, options.waves, options.gemm_size, options.no_static)
    folder = WORK / "runs" / digest(str(settings))[:8]

    if chosen:
        print(HEADING, flush=True)
    results = [_is_right(name, job, runner, folder / name) for name, job in jobs]
    return all(results)


def main() -> int:
    try:
        return 0 if _run(_parse()) else 1
    except HarnessError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
