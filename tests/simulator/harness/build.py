"""Compiles `driver/` and `sass/`, and links them with a GPGPU-Sim that is already built."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from . import SIMULATOR, WORK, HarnessError, digest

FLAGS = ["-std=c++20", "-O2", "-fPIC", "-frounding-math", "-Wall", "-Wextra"]
TESTED_CONFIG = "configs/tested-cfgs/SM7_QV100/gpgpusim.config"


@dataclass(frozen=True)
class GpgpuSim:
    """A build of GPGPU-Sim. docs/simulator.md says what it must hold."""

    sources: Path
    build: Path

    @staticmethod
    def find(folder: Path) -> "GpgpuSim":
        found = GpgpuSim(folder.resolve() / "gs", folder.resolve() / "build")
        for needed in found.sources / TESTED_CONFIG, found.build / "gpu-sim.o":
            if not needed.is_file():
                raise HarnessError(f"{needed} is missing; docs/simulator.md says what is needed")
        return found

    def objects(self) -> list[Path]:
        """Its object files, without a driver that may have been built beside them."""
        return sorted(path for path in self.build.glob("*.o") if path.name != "driver.o")

    def flags(self) -> list[str]:
        """Its headers come after the system's, since it has a file named `new`."""
        source = self.sources / "src"
        folders = [self.build, self.sources, source, source / "cuda-sim", source / "gpgpu-sim"]
        defines = ["-DCUDART_VERSION=11000", "-DDEBUG=0", "-DYYDEBUG"]
        return ["-fpermissive", *defines, *(f"-idirafter{folder}" for folder in folders)]


def driver(gpgpu_sim: GpgpuSim) -> Path:
    """Gives the folder of `libcuda.so.1`. Only what has changed is compiled."""
    for tool in "g++", "ptxas", "nvdisasm":
        _find_tool(tool)
    flags = [*FLAGS, f"-isystem{_cuda_headers()}"]
    stamps = [f"{path} {path.stat().st_mtime_ns}" for path in gpgpu_sim.objects()]
    headers = [path.read_bytes() for path in sorted(SIMULATOR.glob("*/*.h"))]
    objects = []
    for source in sorted(SIMULATOR.glob("*/*.cc")):
        own_flags = flags + (gpgpu_sim.flags() if source.name == "card.cc" else [])
        name = digest(source.read_bytes(), *headers, *own_flags, *stamps)
        objects.append(WORK / "objects" / f"{source.stem}-{name}.o")
        _make(objects[-1], [*own_flags, "-c", str(source)])
    library = WORK / "drivers" / digest(*(path.name for path in objects)) / "libcuda.so.1"
    inputs = map(str, objects + gpgpu_sim.objects())
    _make(library, ["-shared", "-Wl,-z,defs", "-Wl,-Bsymbolic", *inputs, "-lz", "-pthread"])
    return library.parent


def _find_tool(name: str) -> Path:
    if found := shutil.which(name):
        return Path(found).resolve()
    raise HarnessError(f'{name} is not on PATH; for CUDA\'s tools, eval "$(.ci/install-tools)"')


def _cuda_headers() -> Path:
    toolkit = _find_tool("ptxas").parent.parent
    for header in *toolkit.glob("include/cuda.h"), *toolkit.glob("targets/*/include/cuda.h"):
        return header.parent
    raise HarnessError(f"there is no cuda.h in {toolkit}")


def _make(output: Path, arguments: list[str]) -> None:
    if output.exists():
        return
    print(f"building {output.name}", file=sys.stderr)
    output.parent.mkdir(parents=True, exist_ok=True)
    # Renaming keeps another run from seeing half a file.
    unfinished = output.with_name(f"{output.name}.{os.getpid()}")
    if subprocess.run(["g++", *arguments, "-o", str(unfinished)], check=False).returncode:
        raise HarnessError(f"cannot build {output.name}")
    unfinished.rename(output)
