"""The pytest plugin: the `kernroof_measure` fixture and the `--kernroof-json` option.

pytest loads this wherever kernroof is installed. So the extension is loaded, and tests take turns,
only once a test has asked for the fixture or the option was given.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import pytest

from kernroof._pytest.names import FIXTURE

if TYPE_CHECKING:
    from kernroof._native import Measurement
    from kernroof._pytest.measuring import Measuring


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("kernroof").addoption(
        "--kernroof-json",
        metavar="FILE",
        help=f"save the measurements of the {FIXTURE} fixture, for `kernroof compare`",
    )


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):
        from kernroof._pytest.results import Results

        config.pluginmanager.register(Results(config))


def pytest_collection_finish(session: pytest.Session) -> None:
    if any(FIXTURE in getattr(item, "fixturenames", ()) for item in session.items):
        _measuring(session.config)


def _measuring(config: pytest.Config) -> Measuring:
    from kernroof._pytest.measuring import Measuring

    plugin: Measuring | None = config.pluginmanager.get_plugin("kernroof-measuring")
    if plugin is None:
        plugin = Measuring(config)
        config.pluginmanager.register(plugin, "kernroof-measuring")
    return plugin


@pytest.fixture
def kernroof_measure(request: pytest.FixtureRequest) -> Callable[..., Measurement]:
    """`kernroof.measure`, with the result reported and saved under the test's name.

    `name=` tells apart several measurements of one test. Under xdist, no other worker runs a test
    on the same GPU meanwhile.
    """
    return _measuring(request.config).fixture(request.node)
