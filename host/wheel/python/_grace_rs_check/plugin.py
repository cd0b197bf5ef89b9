"""The pytest plugin: a test whose launches race, hang or fault fails with the report.

Each phase of a test is a scope, and is judged as pytest makes its report. What is found outside
every test, as while modules are imported, fails the session.
"""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Generator
from typing import Any

import pytest

from . import session, start
from .session import Judgement, Session, Unavailable, new_scope

_RUINED = "a kernel's fault has made the GPU's context unusable; `--grace-backend cpu` goes on"
_FORMATS = {".json": "json", ".sarif": "sarif", ".xml": "junit", ".html": "html"}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("grace-rs", "races in GPU kernels")
    group.addoption(
        "--grace", action="store_true", help="check every kernel; a test that races fails"
    )
    group.addoption(
        "--grace-backend",
        choices=["auto", "gpu", "cpu", "gpu-sim"],
        help="where kernels run (default: the GPU if there is one, else cpu)",
    )
    group.addoption(
        "--grace-check",
        metavar="LIST",
        help="any of shared, global, streams and undefined (default: all that the backend can do)",
    )
    group.addoption(
        "--grace-suppressions",
        action="append",
        default=[],
        metavar="FILE",
        help="accept the findings that this TOML file matches; may be repeated",
    )
    group.addoption("--grace-baseline", metavar="FILE", help="accept the findings recorded in FILE")
    group.addoption(
        "--grace-update-baseline", action="store_true", help="record this run's errors there first"
    )
    group.addoption(
        "--grace-report",
        metavar="FILE",
        help="write the whole run's report: .json, .sarif, .xml (JUnit), .html, or else text",
    )
    group.addoption(
        "--grace-option",
        action="append",
        default=[],
        metavar="OPTION",
        help="any other option of `grace-rs run`, as in --grace-option=--timeout=60",
    )


def _report_options(options: argparse.Namespace) -> list[str]:
    """The options of `grace-rs run` that concern only reports."""
    flags = [f"--suppressions={os.path.abspath(path)}" for path in options.grace_suppressions]
    if options.grace_baseline:
        flags.append(f"--baseline={os.path.abspath(options.grace_baseline)}")
    if options.grace_update_baseline:
        flags.append("--update-baseline")
    if options.grace_report:
        form = _FORMATS.get(os.path.splitext(options.grace_report)[1].lower(), "text")
        flags += [f"--output={os.path.abspath(options.grace_report)}", f"--format={form}"]
    return flags


def _run_options(options: argparse.Namespace) -> list[str]:
    backend = [f"--backend={options.grace_backend}"] if options.grace_backend else []
    checks = [f"--check={options.grace_check}"] if options.grace_check else []
    return [*backend, *checks, *_report_options(options), *options.grace_option]


def _is_whole_process(config: pytest.Config) -> bool:
    """Whether pytest is the command, and was not called by a program that has other work."""
    spec = getattr(sys.modules["__main__"], "__spec__", None)
    is_command = os.path.basename(sys.argv[0]) in ("pytest", "py.test")
    is_module = spec is not None and spec.name == "pytest.__main__"
    return (is_command or is_module) and list(config.invocation_params.args) == sys.argv[1:]


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Starts checking before a `conftest.py` can import anything that uses CUDA."""
    options = early_config.known_args_namespace
    if not options.grace or session.current() is not None:
        return
    try:
        if start.is_own():
            raise Unavailable("this Python does not load the libraries in LD_PRELOAD")
        if _is_whole_process(early_config):
            capture = early_config.pluginmanager.getplugin("capturemanager")
            if capture is not None:
                # This also gives standard input back.
                capture.suspend_global_capture(in_=True)
            start.restart(_run_options(options))
        start.load(_run_options(options))
    except Unavailable as error:
        raise pytest.UsageError(f"grace-rs: {error}") from None


def pytest_configure(config: pytest.Config) -> None:
    options, run = config.option, session.current()
    if run is None:
        if options.grace:
            raise pytest.UsageError("grace-rs: this process was started without its libraries")
        return
    # With no `--grace`, tests are judged only under `grace-rs run`, and not after a mere import.
    if not options.grace and "GRACE_HOLDER" in os.environ:
        return
    if options.grace_backend not in (None, "auto", run.backend):
        raise pytest.UsageError(f"grace-rs: this run already has the backend {run.backend}")
    if "GRACE_HOLDER" not in os.environ:
        if options.grace_option:
            raise pytest.UsageError("grace-rs: give --grace-option's value to `grace-rs run`")
        run.options = _report_options(options)
    config.pluginmanager.register(_Checker(run, config), "grace-rs-checker")


class _Checker:
    def __init__(self, run: Session, config: pytest.Config) -> None:
        self.run = run
        # Otherwise `grace-rs run` alone says what was not checked, with its own exit code.
        self.is_strict: bool = config.option.grace
        is_worker = hasattr(config, "workerinput")
        self.has_last_word = start.is_own() and not is_worker
        self.writes_files = not is_worker and (self.has_last_word or bool(run.options))
        self.scope = new_scope()
        self.has_run_tests = False
        self.closing: list[str] = []
        run.enter_test(self.scope)

    def next_scope(self) -> str:
        """Ends the current scope, and returns its name."""
        ended, self.scope = self.scope, new_scope()
        self.run.enter_test(self.scope)
        return ended

    def fails(self, judgement: Judgement) -> bool:
        return judgement.has_error or (self.is_strict and not judgement.passes)

    def pytest_report_header(self) -> str:
        return f"grace-rs: checking kernels on the backend {self.run.backend}"

    def pytest_runtest_logstart(self) -> None:
        self.has_run_tests = True
        self.next_scope()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, None]:
        judgement = self.run.judge([self.next_scope()])
        if self.run.is_ruined:
            item.session.shouldfail = _RUINED
        if judgement is None or not self.fails(judgement):
            yield
            return
        # As an exception of the test's, it meets `xfail` and other plugins as any failure does.
        failure = None
        if call.excinfo is None:
            try:
                pytest.fail(judgement.text, pytrace=False)
            except pytest.fail.Exception:
                failure = call.excinfo = pytest.ExceptionInfo.from_current()
        report = (yield).get_result()
        if failure is not None and call.excinfo is failure:
            return
        if hasattr(report.longrepr, "addsection"):
            report.longrepr.addsection("grace-rs", judgement.text)
        elif not hasattr(report, "wasxfail"):
            own = f"{report.longrepr}\n\n" if report.failed else ""
            report.outcome, report.longrepr = "failed", own + judgement.text

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self.next_scope()
        if not self.writes_files:
            return
        fails = False
        try:
            whole = self.run.judge_all()
            if self.has_last_word:
                rest = self.run.judge(self.run.unjudged_scopes())
                if rest is not None and not rest.passes:
                    fails = True
                    self.closing += ["Outside the tests:", "", rest.text]
                has_run = self.has_run_tests or bool(whole.report["kernels"])
                if has_run and not whole.passes and not self.run.has_any_failed():
                    # Nothing was launched, or the cause is in a process that had no scope.
                    fails = True
                    self.closing.append(whole.text.rstrip())
                elif has_run or fails:
                    self.closing += [f"warning: {text}" for text in whole.report["warnings"]]
                    self.closing.append(whole.summary)
        except Unavailable as error:
            fails = True
            self.closing.append(str(error))
        if fails and session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self.closing:
            terminalreporter.section("grace-rs")
            terminalreporter.line("\n".join(self.closing))
