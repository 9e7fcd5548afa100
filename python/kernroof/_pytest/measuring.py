"""The plugin's half that runs where the tests run: it measures, and attaches that to reports."""

import tempfile
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import pytest

from kernroof import _native
from kernroof._pytest.names import FIXTURE, MEASUREMENTS
from kernroof._pytest.turns import Turns


class Measuring:
    def __init__(self, config: pytest.Config) -> None:
        self._recorder = _native.Recorder(config.rootpath)
        self._is_saved = config.getoption("kernroof_json") is not None
        # The name, the text and the record of each measurement since the last report.
        self._unreported: list[tuple[str, str, str | None]] = []
        self._turns = None
        if worker := getattr(config, "workerinput", None):
            # xdist gives each worker a folder within one that pytest clears away in time.
            own = config.getoption("basetemp", None)
            folder = Path(own).parent if own else Path(tempfile.gettempdir())
            self._turns = Turns(folder / f"kernroof-{worker['testrunuid']}")

    def fixture(self, test: pytest.Item) -> Callable[..., _native.Measurement]:
        # The turn is already this test's, unless it asked for the fixture only while running.
        if self._turns:
            self._turns.take(alone=True)
        counts: dict[str, int] = {}

        def measure(
            fn: Callable[[], object], /, *, name: str | None = None, **options: Any
        ) -> _native.Measurement:
            measurement = _native.measure(fn, **options)
            name = test.nodeid if name is None else f"{test.nodeid}::{name}"
            count = counts[name] = counts.get(name, 0) + 1
            name += f" #{count}" if count > 1 else ""
            record = None
            if self._is_saved:
                record = self._recorder.record(name, measurement)
            self._unreported.append((name, str(measurement), record))
            return measurement

        return measure

    # Outermost, so that fixtures run within the turn and waiting counts towards no timeout.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        if self._turns:
            self._turns.take(alone=FIXTURE in getattr(item, "fixturenames", ()))
        yield
        if self._turns:
            self._turns.end()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if report.when == "setup" and report.passed:
            return
        # The time of a wrong result is worth nothing.
        if report.passed and self._unreported:
            setattr(report, MEASUREMENTS, self._unreported)
        self._unreported = []
