"""Brings a process that `grace-rs run` did not start under grace-rs.

`grace-rs session hold` unpacks the libraries, and prints the environment that a checked program
gets. It removes them when its standard input ends, which is when this process does.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import importlib.metadata
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from . import session
from .session import Session, Unavailable

#: Has the id of the process that started the holder, and the descriptor of the holder's input.
_HOLDER = "GRACE_HOLDER"

# Python would warn of a process that is never waited for.
_holders: list[subprocess.Popen[bytes]] = []


def _binary() -> str:
    """The one that was installed with this package, whether or not its folder is on the path."""
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("grace-rs") or []:
            if file.name == "grace-rs" and os.access(str(file.locate()), os.X_OK):
                return str(file.locate())
    found = shutil.which("grace-rs")
    if found is None:
        raise Unavailable("the grace-rs command was not found; reinstall the package grace-rs")
    return found


def _hold(options: Sequence[str]) -> int:
    """Starts the holder, takes over its environment, and returns the descriptor of its input."""
    given = shlex.split(os.environ.get("GRACE_OPTIONS", ""))
    command = [_binary(), "session", "hold", *given, *options, "--", sys.executable]
    with tempfile.TemporaryFile() as errors:
        # In a session of its own it outlives a Ctrl-C, for the report that follows.
        holder = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            start_new_session=True,
        )
        assert holder.stdin is not None and holder.stdout is not None
        printed = b""
        with holder.stdout:
            while not printed.endswith(b"\0\0"):
                more = os.read(holder.stdout.fileno(), 1 << 16)
                if not more:
                    holder.stdin.close()
                    holder.wait()
                    errors.seek(0)
                    raise Unavailable(errors.read().decode(errors="replace").strip())
                printed += more
    _holders.append(holder)
    for assignment in printed.split(b"\0"):
        name, _, value = assignment.partition(b"=")
        if name:
            os.environb[name] = value
    os.environ[_HOLDER] = f"{os.getpid()} {holder.stdin.fileno()}"
    return holder.stdin.fileno()


def is_own() -> bool:
    """Whether this process started its session, so that no other will report on the whole run."""
    pid, _, descriptor = os.environ.get(_HOLDER, "").partition(" ")
    if pid != str(os.getpid()):
        return False
    with contextlib.suppress(OSError):
        os.set_inheritable(int(descriptor), False)
    return True


def restart(options: Sequence[str]) -> NoReturn:
    """Replaces this process by the same command, exactly as `grace-rs run` would start it."""
    arguments = Path("/proc/self/cmdline").read_bytes().split(b"\0")[1:-1]
    os.set_inheritable(_hold(options), True)
    sys.stdout.flush()
    sys.stderr.flush()
    os.execv(sys.executable, [os.fsencode(sys.executable), *arguments])


def _loaded(name: str) -> list[str]:
    """The paths of the loaded libraries whose names start so."""
    rows = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    paths = {row[row.index("/") :] for row in rows if "/" in row}
    return sorted(path for path in paths if os.path.basename(path).startswith(name))


def load(options: Sequence[str]) -> Session:
    """Loads the libraries into this process. The loader then takes them for NVIDIA's by name."""
    if _loaded("libcuda.so"):
        raise Unavailable(
            "NVIDIA's driver was loaded before grace-rs, so launches would go unseen; import "
            "grace_rs before any CUDA package, or run this under `grace-rs run --`"
        )
    runtimes = _loaded("libcudart.so")
    before = os.environ.get("LD_PRELOAD", "")
    _hold(options)
    added = os.environ["LD_PRELOAD"].removesuffix(before)
    for path in filter(None, added.split(":")):
        ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    started = session.current()
    assert started is not None
    if started.backend != "gpu":
        # PyTorch loads NVIDIA's runtime as it is imported, and is bound to that one.
        redirect = ctypes.CDLL(str(started.folder / "libgrace.so")).grace_session_redirect_runtime
        for path in runtimes:
            redirect(ctypes.CDLL(path).cudaMalloc)
    sys.path.append(str(started.folder / "python"))
    importlib.import_module("_grace_rs").start()
    return started
