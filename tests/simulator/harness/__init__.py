"""Builds the driver, runs grace-rs on it, and judges and prints the results."""

import hashlib
import os
from pathlib import Path

SIMULATOR = Path(__file__).resolve().parent.parent
PROJECT = SIMULATOR.parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", PROJECT / "target")).resolve()
WORK = TARGET / "simulator"


class HarnessError(Exception):
    """Something that ends a run, with a message for the user."""


def digest(*parts: str | bytes) -> str:
    """A short name for a cache's entry, which changes with any of the parts."""
    whole = hashlib.sha256()
    for part in parts:
        whole.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return whole.hexdigest()[:16]
