"""Runs pystencils' own user-level tests with the import changed, and counts the outcomes.

    python -m benchmarks.stencils.pystencils_tests CHECKOUT [--tutorials] [-k EXPRESSION]

Whether a test is user-level is read from its source, with the helpers and fixtures that it names,
before anything runs. Every test function below `tests/` is, unless:

- it is in a folder for the compiler's insides (`INTERNAL_FOLDERS`), or names a part of them
  (`INTERNAL_NAMES`) or a private attribute;
- it compares the wording of an error or of generated code (`WORDING`);
- pystencils marks it as failing.

Cases that skip themselves or need a package that is missing, such as CuPy, are not counted. A case
is refused if it ends in an error that kernroof raises on purpose, and which says what to do. Any
other end is obscure. A function passes if all its cases do.

The tests are changed in three ways: the import; a missing name at the top of a file fails only the
tests that use it; and `Target._FLAG in target`, which selects instruction sets, is false.
"""

import argparse
import ast
import json
import os
import re
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import kernroof.stencils as ps

INTERNAL_FOLDERS = ("nbackend", "jit", "types")
INTERNAL_NAMES = re.compile(
    r"\b(pystencils|ps)\.("
    r"backend\.(?!exceptions\.KernelConstraintsError)|jit|astnodes"
    r"|codegen\.(properties|gpu_indexing|config\.(ConfigBase|CpuOptions))"
    r"|types\.(Ps|quick)|sympyextensions\.typed_sympy\.TypeAtom|boundaries\.createindexlist"
    r"|flow\.(flowgraph|canonicalize_flowgraph))"
    r"|\.(get_buffer_spec|get_buffer_indices|get_iteration_limits)\b"
    r"|(?<!Target)\._[a-z]"
)
WORDING = re.compile(r"in str\(e\w*\.value\)|raises\(.*match=|in code\b|code\.count")
EXPECTED_TO_FAIL = re.compile(r"mark\.xfail|^ {4}( {4})?pytest\.xfail\(.Staggered", re.MULTILINE)
# Of a missing name, and of the extension's check of a call.
REFUSAL = re.compile(r"from-pystencils\.md|the kernel would access")
OUTCOMES = ("pass", "refused", "obscure")
QUIET = ("--continue-on-collection-errors", "--tb=no", "-qq", "-rN", "--disable-warnings")


class Redirect(ast.NodeTransformer):
    def visit_Import(self, node: ast.Import) -> Any:
        return [self._guarded(self._import(alias), alias) for alias in node.names]

    def visit_ImportFrom(self, node: ast.ImportFrom) -> Any:
        if not (node.module or "").startswith("pystencils"):
            return node
        module = _ours(node.module)
        return [self._guarded(f"from {module} import {ast.unparse(a)}", a) for a in node.names]

    def visit_Compare(self, node: ast.Compare) -> Any:
        if ast.unparse(node.left).startswith("Target._"):
            return ast.Constant(isinstance(node.ops[0], ast.NotIn))
        return self.generic_visit(node)

    def _import(self, alias: ast.alias) -> str:
        if alias.name.startswith("pystencils") and not alias.asname:
            return f"import {_ours(alias.name)}, kernroof.stencils as pystencils"
        return f"import {_ours(ast.unparse(alias))}"

    def _guarded(self, statement: str, alias: ast.alias) -> ast.stmt:
        if "kernroof" in statement:
            remember = f"_missing_[{alias.asname or alias.name!r}] = error"
            statement = f"try: {statement}\nexcept ImportError as error: {remember}"
        return ast.parse(statement).body[0]


def _ours(name: Any) -> str:
    return re.sub(r"^pystencils\b", "kernroof.stencils", name)


def redirected(source: str) -> str:
    return "_missing_ = {}\n" + ast.unparse(Redirect().visit(ast.parse(source)))


def reasons_to_leave_out(path: Path) -> Iterator[tuple[str, str | None]]:
    """Each test function of a file, with why it is not user-level or else None."""
    tree = ast.parse(path.read_text("utf-8"))
    functions = {node.name: node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    imported = {
        alias.asname or alias.name: ".".join(
            filter(None, [getattr(node, "module", ""), alias.name])
        )
        for node in ast.walk(tree)
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }

    def text(name: str, seen: set[str]) -> str:
        own = ast.unparse(functions[name])
        words = set(re.findall(r"\w+", own)) - seen
        seen |= words
        helpers = [text(word, seen) for word in words & functions.keys() - {name}]
        names = {node.id for node in ast.walk(functions[name]) if isinstance(node, ast.Name)}
        return "\n".join([own, *helpers, *(imported[word] for word in names & imported.keys())])

    for name in (name for name in functions if name.startswith("test_")):
        source = text(name, set())
        if set(path.parts[-3:]) & {*INTERNAL_FOLDERS}:
            yield name, "the compiler's insides"
        elif EXPECTED_TO_FAIL.search(source):
            yield name, "marked as failing"
        elif INTERNAL_NAMES.search(source.replace("self._", "self.")):
            yield name, "the compiler's insides"
        else:
            yield name, "wording" if WORDING.search(source) else None


def notebook_as_script(path: Path) -> str:
    cells = json.loads(path.read_text("utf-8"))["cells"]
    sources = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    code = "\n".join(source for source in sources if not source.startswith("%%"))
    return "is_test_run = True\n" + re.sub(r"(?m)^( *)[%!].*", r"\1pass", code)


def _last_frame(error: BaseException) -> Any:
    return list(traceback.walk_tb(error.__traceback__))[-1][0]


def _cause(error: BaseException) -> BaseException:
    if isinstance(error, pytest.Collector.CollectError):
        return _cause(error.__cause__) if error.__cause__ else error
    if isinstance(error, NameError):
        missing = _last_frame(error).f_globals.get("_missing_", {})
        return missing.get(error.name) or missing.get("*") or error
    return error


def _is_refusal(error: BaseException) -> bool:
    if isinstance(error, ps.KernelConstraintsError) or REFUSAL.search(str(error)):
        return True
    is_raised = (traceback.extract_tb(error.__traceback__)[-1].line or "").startswith("raise ")
    return is_raised and _last_frame(error).f_globals["__name__"].startswith("kernroof.")


class Count:
    """A plugin of pytest, with pystencils' fixtures less their choice of a compiler."""

    def __init__(self, chosen: dict[str, set[str]]) -> None:
        self.chosen = chosen
        self.cases: dict[str, str] = {}
        self.errors: dict[str, BaseException] = {}

    @pytest.fixture(params=ps.Target.available_targets(), ids=lambda target: target.name)
    def target(self, request: Any) -> Any:
        return request.param

    @pytest.fixture
    def gen_config(self, target: Any) -> Any:
        return ps.CreateKernelConfig(target=target)

    @pytest.fixture
    def xp(self, target: Any) -> Any:
        return pytest.importorskip("cupy") if target.is_gpu() else np

    @pytest.fixture
    def array_module(self) -> Any:
        return np

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        items[:] = [item for item in items if item.originalname in self.chosen[str(item.path)]]

    def pytest_exception_interact(self, node: Any, call: Any) -> None:
        error = _cause(call.excinfo.value)
        if isinstance(error, ModuleNotFoundError) and error.name:
            return
        in_file = [f"{node.nodeid}::{name}" for name in self.chosen[str(node.path)]]
        for case in in_file if isinstance(node, pytest.Collector) else [node.nodeid]:
            self.cases[case] = "refused" if _is_refusal(error) else "obscure"
            self.errors[case] = error

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" and report.passed:
            self.cases[report.nodeid] = "pass"


def copy_tests(checkout: Path, folder: Path) -> dict[str, set[str]]:
    """The user-level functions in each file that is written."""
    chosen, left_out = {}, Counter()
    for path in sorted((checkout / "tests").rglob("test_*.py")):
        reasons = dict(reasons_to_leave_out(path))
        left_out.update(filter(None, reasons.values()))
        if names := {name for name, reason in reasons.items() if reason is None}:
            copy = folder / f"{path.stem}_of_{path.parent.name}.py"
            copy.write_text(redirected(path.read_text("utf-8")), "utf-8")
            chosen[str(copy)] = names
    for data in (checkout / "tests").glob("*/test_data/*.npz"):
        (folder / "test_data").mkdir(exist_ok=True)
        (folder / "test_data" / data.name).write_bytes(data.read_bytes())
    print("functions left out:", ", ".join(f"{n} for {why}" for why, n in left_out.items()))
    return chosen


def copy_tutorials(checkout: Path, folder: Path) -> dict[str, set[str]]:
    chosen = {}
    for path in sorted((checkout / "docs/source/tutorials").glob("*.ipynb")):
        script, test = folder / f"{path.stem}.py", folder / f"test_{path.stem}.py"
        script.write_text(redirected(notebook_as_script(path)), "utf-8")
        test.write_text(f"def test_runs(): __import__({path.stem!r})", "utf-8")
        chosen[str(test)] = {"test_runs"}
    return chosen


def summary(unit: str, outcomes: list[str]) -> str:
    counts = ", ".join(f"{outcomes.count(outcome)} {outcome}" for outcome in OUTCOMES)
    return f"{len(outcomes)} {unit}: {counts} ({outcomes.count('pass') / len(outcomes):.0%} pass)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=Path, help="a clone of pystencils' repository")
    parser.add_argument("--tutorials", action="store_true", help="run its tutorials instead")
    parser.add_argument("-k", default="", help="as for pytest")
    options = parser.parse_args()
    os.environ["MPLBACKEND"] = "Agg"
    with tempfile.TemporaryDirectory() as name:
        copy = copy_tutorials if options.tutorials else copy_tests
        count = Count(copy(options.checkout.resolve(), Path(name).resolve()))
        os.chdir(name)
        if count.chosen:
            pytest.main([*count.chosen, *QUIET, "-k", options.k], plugins=[count])
    if not count.cases:
        sys.exit(f"found no tests to run in {options.checkout}")
    functions: dict[str, str] = {}
    for case, outcome in sorted(count.cases.items(), key=lambda pair: OUTCOMES.index(pair[1])):
        functions[case.partition("[")[0]] = outcome
        if outcome != "pass":
            print(f"{outcome}: {case}: {count.errors[case]!r:.200}")
    print(summary("cases", list(count.cases.values())))
    print(summary("functions", list(functions.values())))


if __name__ == "__main__":
    main()
