"""The plugin's half that runs in the main process: it gathers, prints and saves measurements."""

from __future__ import annotations

import time
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from kernroof._pytest.names import MEASUREMENTS

if TYPE_CHECKING:
    from kernroof._native import RecordFile

# The file is brought up to date at most this often, in seconds, so that a crash loses little.
SAVE_INTERVAL = 1.0


class Results:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._path: Path | None = None
        self._file: RecordFile | None = None
        self._texts: dict[str, str] = {}
        self._records: dict[str, str] = {}
        self._failed_tests: dict[str, str] = {}
        self._next_save = 0.0
        # What the summary says in place of the number saved.
        self._trouble: str | None = None

    def pytest_sessionstart(self) -> None:
        path = self._config.getoption("kernroof_json")
        if path is None or self._config.getoption("collectonly"):
            return
        from kernroof._native import RecordFile

        self._path = self._config.invocation_params.dir / Path(path).expanduser()
        try:
            self._file = RecordFile(self._path)
        except OSError as error:
            raise pytest.UsageError(str(error)) from None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._note_failure(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._note_failure(report)
        measurements = getattr(report, MEASUREMENTS, ())
        for name, text, record in measurements:
            self._texts[name] = text
            if record is not None:
                self._records[name] = record
        if (measurements or report.failed) and time.monotonic() >= self._next_save:
            self._save(is_last=False)
            if self._records:
                self._next_save = time.monotonic() + SAVE_INTERVAL

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self._save(is_last=True):
            session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if not self._texts and self._path is None:
            return
        terminalreporter.section("kernroof")
        for name, text in sorted(self._texts.items()):
            headline, *details = text.splitlines()
            shown = [
                line for line in details if "warning:" in line or self._config.option.verbose > 0
            ]
            terminalreporter.line("\n".join([name, f"  {headline}", *shown]))
        if self._path is not None:
            terminalreporter.line(self._trouble or f"{len(self._records)} saved in {self._path}")

    def _note_failure(self, report: pytest.CollectReport | pytest.TestReport) -> None:
        if report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            reason = crash.message if crash else report.longreprtext.strip().rpartition("\n")[2]
            name, reason = map(_encodable, (report.nodeid, reason.partition("\n")[0]))
            self._failed_tests.setdefault(name, reason)

    def _save(self, *, is_last: bool) -> bool:
        """Whether that went well."""
        if self._file is None or not (is_last or self._records):
            return True
        records = [record for _, record in sorted(self._records.items())]
        failures = sorted(self._failed_tests.items())
        try:
            self._trouble = self._file.save(records, failures, is_last=is_last)
        except OSError as error:
            self._trouble = str(error)
            return False
        return True


def _encodable(text: str) -> str:
    """A message may hold the surrogates of a file's name."""
    return text.encode(errors="backslashreplace").decode()
