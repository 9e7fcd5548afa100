"""Runs the tests or tutorials of lbmpy or pystencils unchanged, under `install()`, and counts.

    python -m benchmarks.stencils.routed_tests CHECKOUT [--tutorials] [--cases N] [--seconds S]

The library comes from the checkout's `src`. Only cases that make a kernel count. Of each function
`--cases` are taken, spread evenly over its parameters, and none after one that makes no kernel or
needs more than `--seconds` of the processor. Cases that are marked `longrun`, skip themselves or
need a missing package are left out. A case that fails runs once more, without kernroof.
"""

import argparse
import contextlib
import itertools
import os
import shutil
import signal
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

import kernroof.stencils as ps
from benchmarks.stencils.pystencils_tests import QUIET, notebook_as_script

TUTORIALS = ("doc/notebooks", "docs/source/tutorials")
COUNTED = ("pass", "fail", "fail without kernroof too", "too long")
RUNS_ITS_SCRIPT = "import runpy\ndef test_runs(): runpy.run_path({!r})"


class TooLong(BaseException):
    """No test catches it."""


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    def stop(*_: object) -> None:
        raise TooLong

    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds, 1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def function_of(item: Any) -> str:
    return item.nodeid.partition("[")[0]


class Count:
    """A plugin of pytest."""

    def __init__(self, cases: int, seconds: float) -> None:
        self.cases, self.seconds = cases, seconds
        self.outcomes: Counter[str] = Counter()
        self.routed = 0
        self.fell_back: Counter[str] = Counter()
        self.given_up: set[str] = set()

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        short = [item for item in items if not item.get_closest_marker("longrun")]
        functions = [list(cases) for _, cases in itertools.groupby(short, function_of)]
        items[:] = [
            cases[number * len(cases) // taken]
            for cases in functions
            for taken in [min(self.cases, len(cases))]
            for number in range(taken)
        ]

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            print(f"cannot be imported: {report.nodeid}: {str(report.longrepr).splitlines()[-1]}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: Any) -> bool:
        if function_of(pyfuncitem) in self.given_up:
            return True
        with ps.install() as routing:
            error = self._error_of(pyfuncitem)
        self.routed += len(routing.routed)
        self.fell_back.update(fallback.reason for fallback in routing.fell_back)
        outcome = self._outcome(pyfuncitem, error, bool(routing.routed or routing.fell_back))
        if outcome in ("too long", "no kernel"):
            self.given_up.add(function_of(pyfuncitem))
        self.outcomes[outcome] += 1
        print(f"{outcome}: {pyfuncitem.nodeid}", f"{error!r:.300}" if error else "", flush=True)
        return True

    def _error_of(self, item: Any) -> BaseException | None:
        arguments = {name: item.funcargs[name] for name in item._fixtureinfo.argnames}
        try:
            with time_limit(self.seconds), contextlib.redirect_stdout(sys.stderr):
                item.obj(**arguments)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            return error
        return None

    def _outcome(self, item: Any, error: BaseException | None, has_kernels: bool) -> str:
        if isinstance(error, ModuleNotFoundError | pytest.skip.Exception | pytest.xfail.Exception):
            return "skipped"
        if isinstance(error, TooLong):
            return "too long"
        if error is None:
            return "pass" if has_kernels else "no kernel"
        alone = self._error_of(item)
        return "fail" if alone is None or isinstance(alone, TooLong) else COUNTED[2]


def copy(source: Path, folder: Path, notebooks: str) -> None:
    """Each of those notebooks becomes a test."""
    shutil.copytree(source, folder, dirs_exist_ok=True)
    for path in list(folder.rglob(notebooks)):
        script = path.with_suffix(".script")
        script.write_text(notebook_as_script(path), "utf-8")
        test = path.with_name(f"test_notebook_{path.stem}.py")
        test.write_text(RUNS_ITS_SCRIPT.format(str(script)), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=Path, help="a clone of lbmpy's or pystencils' repository")
    parser.add_argument("--tutorials", action="store_true", help="run its tutorials instead")
    parser.add_argument("--cases", type=int, default=4, help="the most cases of one function")
    parser.add_argument("--seconds", type=float, default=20, help="the most for one case")
    parser.add_argument("--files", nargs="+", default=["test_*.py"], help="patterns of names")
    parser.add_argument("-k", default="", help="as for pytest")
    options = parser.parse_args()
    checkout, count = options.checkout.resolve(), Count(options.cases, options.seconds)
    folders = [checkout / name for name in (TUTORIALS if options.tutorials else ["tests"])]
    os.environ["MPLBACKEND"] = "Agg"
    with tempfile.TemporaryDirectory() as name:
        for folder in filter(Path.is_dir, folders):
            copy(folder, Path(name), "*.ipynb" if options.tutorials else "test_*.ipynb")
        os.chdir(name)
        sys.path[:0] = [str(checkout / "src"), name]
        files = ["-o", f"python_files={' '.join(options.files)}", "-k", options.k]
        pytest.main([*QUIET, "-s", *files], plugins=[count])
    if not count.outcomes:
        sys.exit(f"found no tests to run in {options.checkout}")
    print(", ".join(f"{count.outcomes[outcome]} {outcome}" for outcome in COUNTED))
    print(f"kernroof took {count.routed} of {count.routed + count.fell_back.total()} kernels")
    for reason, number in count.fell_back.most_common():
        print(f"  {number} fell back: {reason}")


if __name__ == "__main__":
    main()
