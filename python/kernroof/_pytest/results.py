"""The plugin's half that runs in the main process: it gathers, prints and saves measurements."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path

import pytest

from kernroof._pytest import MEASUREMENTS

# The file is brought up to date at most this often, in seconds, so that a crash loses little.
SAVE_INTERVAL = 1.0


class Results:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._path: Path | None = None
        self._texts: dict[str, str] = {}
        self._records: dict[str, str] = {}
        self._next_save = 0.0
        self._failure: str | None = None

    def pytest_sessionstart(self) -> None:
        path = self._config.getoption("kernroof_json")
        if path is None or self._config.getoption("collectonly"):
            return
        self._path = self._config.invocation_params.dir / Path(path).expanduser()
        # A bad path shows now, and an earlier run's times cannot pass for this one's.
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
        if self._can_be_replaced():
            self._save()
        if self._failure:
            raise pytest.UsageError(self._failure)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        measurements = getattr(report, MEASUREMENTS, ())
        for name, text, record in measurements:
            self._texts[name] = text
            if record is not None:
                self._records[name] = record
        if measurements and time.monotonic() >= self._next_save and self._can_be_replaced():
            self._save()
            self._next_save = time.monotonic() + SAVE_INTERVAL

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._save()
        if self._failure:
            session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if not self._texts and self._path is None:
            return
        terminalreporter.section("kernroof")
        for name, text in sorted(self._texts.items()):
            headline, *details = text.splitlines()
            shown = [it for it in details if "warning:" in it or self._config.option.verbose > 0]
            terminalreporter.line("\n".join([name, f"  {headline}", *shown]))
        if self._path is not None:
            terminalreporter.line(self._failure or f"{len(self._records)} saved in {self._path}")

    def _can_be_replaced(self) -> bool:
        """A pipe or a device has to get one document."""
        return self._path is not None and not (self._path.is_fifo() or self._path.is_char_device())

    def _save(self) -> None:
        if self._path is None:
            return
        from kernroof._native import save_records

        try:
            save_records(self._path, [record for _, record in sorted(self._records.items())])
            self._failure = None
        except OSError as error:
            self._failure = f"{self._path} cannot be written ({error}): change --kernroof-json"
