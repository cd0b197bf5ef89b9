"""The run that this process is part of, and reports on parts of it.

The library in the process keeps a journal for each scope that it is in. Only if a journal has
something to say is the binary asked for a report.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import subprocess
import threading
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple


class Unavailable(RuntimeError):
    """grace-rs cannot check this process, or was given bad options."""


class Judgement(NamedTuple):
    """A report, as JSON and as text, and the line with its verdict."""

    report: dict[str, Any]
    text: str
    summary: str

    @property
    def has_error(self) -> bool:
        return self.report["verdict"] in ("race", "hang", "fault")

    @property
    def passes(self) -> bool:
        return self.report["verdict"] in ("clean", "benign")


def new_scope() -> str:
    """A name that no process has used."""
    return uuid.uuid4().hex


class Session:
    """There is one for each process: see `current`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        settings = json.loads((folder / "settings.json").read_bytes())
        self.backend: str = {"Gpu": "gpu", "Cpu": "cpu", "GpuSim": "gpu-sim"}[settings["mode"]]
        #: More options of `grace-rs run`, for every report.
        self.options: list[str] = []
        #: Whether a fault has made a GPU's context unusable.
        self.is_ruined = False
        self._binary: str = settings["invocation"]["binary"]
        self._enter = ctypes.CDLL(str(folder / "libgrace.so")).grace_session_enter
        self._lock = threading.Lock()
        self._test = os.environ.get("GRACE_SCOPES", "")
        self._blocks: list[str] = []

    def enter_test(self, scope: str) -> None:
        """Waits for all launches. Later ones belong to `scope`, unless they are in a block."""
        with self._lock:
            self._test = scope
            self._switch()

    def enter_block(self, scope: str) -> None:
        """Waits for all launches. Later ones belong to `scope`, and to any other open block."""
        with self._lock:
            self._blocks.append(scope)
            self._switch()

    def leave_block(self, scope: str) -> None:
        """Waits for all launches, and ends a block."""
        with self._lock:
            self._blocks.remove(scope)
            self._switch()

    def _switch(self) -> None:
        os.environ["GRACE_SCOPES"] = scopes = ",".join(self._blocks) or self._test
        self.is_ruined = self._enter(scopes.encode()) != 0

    def unjudged_scopes(self) -> list[str]:
        """The scopes, of any process, that have journals left."""
        return sorted({path.parent.name for path in self.folder.glob("scopes/*/*.journal")})

    def judge(self, scopes: Sequence[str], *, require_launch: bool = False) -> Judgement | None:
        """Reports on scopes that have been left, and forgets them. `None` means all was clean."""
        folders = [self.folder / "scopes" / scope for scope in scopes]
        journals = [path for folder in folders for path in folder.glob("*.journal")]
        judgement = None
        if (require_launch and not journals) or not all(map(_is_clean, journals)):
            flags = ["--require-launch"] if require_launch else []
            judgement = self._ask(["--scopes", ",".join(scopes), *flags])
            if not judgement.passes:
                (self.folder / "judged").touch()
            if self.backend != "gpu" and not judgement.passes:
                # The library has cleared any fault, but the runtime would still tell of it once.
                ctypes.CDLL(str(self.folder / "libcudart.so.13")).cudaGetLastError()
        for path in journals:
            pid = int(path.name.split("-")[0])
            # A process that is still running may yet crash, and its journal will show that.
            if pid == os.getpid() or not Path(f"/proc/{pid}").exists():
                with contextlib.suppress(OSError):
                    path.unlink()
                    path.parent.rmdir()
        return judgement

    def has_any_failed(self) -> bool:
        """Whether any process has judged a scope that did not pass."""
        return (self.folder / "judged").exists()

    def judge_all(self) -> Judgement:
        """Reports on the whole run so far, and writes the report file and the baseline."""
        return self._ask([])

    def _ask(self, flags: Sequence[str]) -> Judgement:
        command = [self._binary, "session", "judge", str(self.folder), *flags, "--", *self.options]
        environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
        answer = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, env=environment, check=False
        )
        if answer.returncode != 0:
            raise Unavailable(answer.stderr.decode(errors="replace").strip())
        return Judgement(**json.loads(answer.stdout))


def _is_clean(journal: Path) -> bool:
    try:
        entry = json.loads(journal.read_bytes())
    except (OSError, ValueError):
        return False
    return bool(entry["is_closed"] and entry["report"]["verdict"] == "clean")


_current: Session | None = None


def current() -> Session | None:
    """This process's session, if it has the libraries of grace-rs."""
    global _current
    if _current is None:
        locate = getattr(ctypes.CDLL(None), "grace_session_folder", None)
        if locate is not None:
            locate.restype = ctypes.c_char_p
            _current = Session(Path(os.fsdecode(locate())))
    return _current
