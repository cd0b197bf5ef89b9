"""Runs `grace-rs run example --backend gpu`."""

from pathlib import Path

from .runs import Runner, empty

# After its two checks, the tour times launches that are far too large to simulate. They are cut to
# this many blocks, which is more than the checked launches have, and their times are not shown.
BLOCKS = 8


def run(runner: Runner, folder: Path) -> list[str]:
    """Prints the two verdicts, and gives the mistakes."""
    empty(folder)
    done = runner.run(folder, ["example", "--backend", "gpu"], {"GRACE_SIM_BLOCKS": str(BLOCKS)})
    reports = done.report["reports"]
    for report, launch in zip(reports, done.launches, strict=False):
        print(
            f"example: {report['kernel']}: {report['verdict']}, {launch.cycles} cycles, "
            f"{launch.warp_instructions} warp instructions, {launch.registers} registers"
        )
    cut = sum(launch.is_cut for launch in done.launches)
    print(f"example: {cut} launches that the tour only times were cut to {BLOCKS} blocks")
    mistakes = []
    if not done.report["as_expected"]:
        mistakes.append("a verdict or the output is not as the tour expects")
    if any(launch.is_cut for launch in done.launches[: len(reports)]):
        mistakes.append("a checked launch was cut short")
    return mistakes
