"""Finds data races in the GPU kernels that a block of Python launches.

    import grace_rs

    with grace_rs.check():
        kernel[grid](x, y)

Importing this package puts grace-rs between the process and CUDA, so that arrays can be made before
the block. With no GPU, kernels then run on the emulator. The variable `GRACE_OPTIONS` may hold
options of `grace-rs run`. PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from _grace_rs_check import session, start
from _grace_rs_check.session import Unavailable

__all__ = ["CheckError", "FindingError", "IncompleteError", "Unavailable", "check"]


class CheckError(AssertionError):
    """A block did not pass. The message is the text report."""

    def __init__(self, text: str, report: dict[str, Any] | None = None) -> None:
        super().__init__(text)
        #: The report, as `--format json` gives it.
        self.report = report or {}

    @property
    def verdict(self) -> str:
        """`race`, `hang`, `fault` or `incomplete`."""
        return str(self.report["verdict"])


class FindingError(CheckError):
    """A kernel raced, hung or faulted."""


class IncompleteError(CheckError):
    """Nothing was found, but something was not checked."""


def _start() -> session.Session | str:
    """The session, or the reason why there is none. Only `check` needs one."""
    try:
        return session.current() or start.load([])
    except Unavailable as error:
        return str(error)


_session = _start()


@contextlib.contextmanager
def check(*, require_launch: bool = True) -> Iterator[None]:
    """Checks the kernels that any thread or new process launches in the block, and waits for them.

    Raises `FindingError` for a race, a hang or a fault, even if the block itself raised. Raises
    `IncompleteError` if something was not checked, or, with `require_launch`, if nothing was
    launched. It also serves as a decorator.
    """
    __tracebackhide__ = True
    if isinstance(_session, str):
        raise Unavailable(_session)
    scope = session.new_scope()
    _session.enter_block(scope)
    failure = None
    try:
        yield
    except Exception as error:
        failure = error
    finally:
        _session.leave_block(scope)
    judgement = _session.judge([scope], require_launch=require_launch and failure is None)
    if judgement is not None and judgement.has_error:
        raise FindingError(judgement.text, judgement.report) from failure
    if judgement is not None and not judgement.passes:
        raise IncompleteError(judgement.text, judgement.report) from failure
    if failure is not None:
        raise failure
