"""Runs grace-rs in a folder of its own, and reads what it and the driver leave there."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from . import SIMULATOR, WORK, HarnessError, digest
from .cases import Case


@dataclass(frozen=True)
class Launch:
    """One line of the driver's launches.jsonl."""

    cubin: str
    kernel: str
    is_cut: bool
    cycles: int
    warp_instructions: int
    registers: int
    shared_bytes: int
    resident_blocks: int
    # For each instruction: how often it was issued, and the cycles that warps waited for that.
    costs: list[list[int]]


@dataclass(frozen=True)
class Run:
    folder: Path

    @cached_property
    def report(self) -> dict[str, Any]:
        report: dict[str, Any] = json.loads((self.folder / "report.json").read_text())
        return report

    @cached_property
    def launches(self) -> list[Launch]:
        path = self.folder / "launches.jsonl"
        if not path.exists():
            raise HarnessError(f"no launch ran to its end in {self.folder}\n{self.messages}")
        return [Launch(**json.loads(line)) for line in path.read_text().splitlines()]

    @property
    def messages(self) -> str:
        return (self.folder / "stderr.txt").read_text().strip()

    @property
    def cycles(self) -> int:
        return sum(launch.cycles for launch in self.launches)

    @property
    def warp_instructions(self) -> int:
        return sum(launch.warp_instructions for launch in self.launches)

    def buffers(self) -> dict[str, bytes]:
        return {path.name: path.read_bytes() for path in (self.folder / "args").glob("*.bin")}


@dataclass(frozen=True)
class Runner:
    binary: Path
    # The folder of the simulator's libcuda.so.1.
    driver: Path
    config: str
    cycle_limit: int

    def reference(self, case: Case, folder: Path) -> Run:
        """The case on the `cpu` backend."""
        like_a_gpu = ["--backend", "cpu", "--check", "shared"]
        return self.run(folder, [*_prepare(case, folder), *like_a_gpu], {})

    def checked(self, case: Case, folder: Path, flags: list[str]) -> Run:
        return self.run(folder, [*_prepare(case, folder), "--backend", "gpu", *flags], {})

    def original(self, case: Case, reference: Run) -> Run:
        """The case without probes. It is run once, whichever binary asks for it."""
        launch = case.launch.read_text() if isinstance(case.launch, Path) else case.launch
        decoder = [path.read_bytes() for path in sorted(SIMULATOR.glob("decoder/*.py"))]
        ptxas = subprocess.run(["ptxas", "--version"], check=True, capture_output=True).stdout
        # The reference's buffers stand for the inputs, which the binary makes.
        buffers = [data for _, data in sorted(reference.buffers().items())]
        key = digest(case.ptx, launch, self.config, self.driver.name, ptxas, *decoder, *buffers)
        cached = WORK / "originals" / f"{case.name}-{key}"
        if not cached.exists():
            folder = cached.with_name(f"{cached.name}.{os.getpid()}")
            variables = {
                "GRACE_SIM_ORIGINAL": "kernel.ptx",
                "GRACE_SIM_ORIGINAL_SHARED": str(case.shared_bytes),
            }
            run = self.run(folder, [*_prepare(case, folder), "--backend", "gpu"], variables)
            if len(run.launches) != 1:
                raise HarnessError(f"the original was launched more than once in {folder}")
            if not cached.exists():
                folder.rename(cached)
        return Run(cached)

    def run(self, folder: Path, arguments: list[str], variables: dict[str, str]) -> Run:
        (folder / "gpgpusim.config").write_text(self.config)
        libraries = filter(None, [str(self.driver), os.environ.get("LD_LIBRARY_PATH")])
        environment = {
            **os.environ,
            "LD_LIBRARY_PATH": os.pathsep.join(libraries),
            "PYTHONPATH": str(SIMULATOR),
            "GRACE_SIM_CYCLES": str(self.cycle_limit),
            **variables,
        }
        command = [str(self.binary), "run", *arguments, "--no-fix", "--format", "json"]
        with (folder / "report.json").open("w") as out, (folder / "stderr.txt").open("w") as err:
            done = subprocess.run(
                command, cwd=folder, env=environment, stdout=out, stderr=err, check=False
            )
        run = Run(folder)
        if not (folder / "report.json").stat().st_size:
            raise HarnessError(f"grace-rs ended with {done.returncode} in {folder}\n{run.messages}")
        return run


def empty(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)


def _prepare(case: Case, folder: Path) -> list[str]:
    """Writes the case's files, and gives the arguments that run it."""
    empty(folder)
    (folder / "kernel.ptx").write_text(case.ptx)
    if isinstance(case.launch, Path):
        return [str(case.launch), "--dump-args", "args"]
    (folder / "launch.toml").write_text(case.launch)
    return ["launch.toml", "--dump-args", "args"]
