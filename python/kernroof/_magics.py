"""The magics that `%load_ext kernroof` gives IPython.

Options are taken off the front of the line, and the rest is code exactly as it was typed: no
argument parser or variable expansion ever sees it.
"""

import ast
import functools
import re
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import needs_local_scope, no_var_expand

from kernroof._timers import ArgumentError, BenchmarkResult, time_each_call

_USAGE = "%gpu_timeit [-n N_REPEAT] [-w N_WARMUP] [--max-duration SECONDS] [-o] [--] CODE"
_OPTION = re.compile(
    r"""\s*(?:
          (?:-n\s*|--n-repeat(?:=|\s+)) (?P<n_repeat>\d+)
        | (?:-w\s*|--n-warmup(?:=|\s+)) (?P<n_warmup>\d+)
        | --max-duration(?:=|\s+) (?P<max_duration>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|inf)
        | (?P<output>-o)
        | (?P<end>--)
    )(?=\s|$)""",
    re.VERBOSE,
)


def load_ipython_extension(shell: Any) -> None:
    """Registers the magics. `%load_ext kernroof` calls this."""

    def gpu_timeit(
        line: str, cell: str | None = None, local_ns: dict[str, Any] | None = None
    ) -> BenchmarkResult | None:
        """Times code on the host and on the GPU, through `kernroof.benchmark`.

            %gpu_timeit [OPTIONS] CODE

            %%gpu_timeit [OPTIONS] [SETUP, which runs once, untimed]
            CODE

        -n, --n-repeat N        time exactly N runs; by default, stop once the median is steady
        -w, --n-warmup N        make N untimed runs first; 10 by default
        --max-duration SECONDS  stop timing after this long
        -o                      return the result, besides printing it
        --                      end the options, before code that looks like one
        """
        options, returns, rest = _split(line)
        first_line = _parse_after_options(shell, rest)
        setup, timed = (None, first_line) if cell is None else (first_line, _parse(shell, cell))
        if not timed.body:
            raise UsageError(f"there is no code to time: {_USAGE}")

        namespace = _namespace_of(shell, local_ns)
        call = _as_callable(timed, namespace)
        if setup is not None:
            exec(_compile(setup), namespace)
        try:
            result = time_each_call(call, "run", **options)
        except ArgumentError as error:
            raise UsageError(str(error)) from None
        print(result)
        for warning in result.measurement.warnings:
            print(f"warning: {warning}", file=sys.stderr)
        return result if returns else None

    shell.register_magic_function(no_var_expand(needs_local_scope(gpu_timeit)), "line_cell")


def _namespace_of(shell: Any, local_ns: dict[str, Any] | None) -> dict[str, Any]:
    """One dictionary, since a lambda or a comprehension would not see separate locals."""
    shared: dict[str, Any] = shell.user_global_ns
    return shared if local_ns is None or local_ns is shared else {**shared, **local_ns}


def _split(line: str) -> tuple[dict[str, Any], bool, str]:
    """The options for the timer, whether to return the result, and the code."""
    options: dict[str, Any] = {}
    returns = False
    while found := _OPTION.match(line):
        name, line = str(found.lastgroup), line[found.end() :]
        if name == "end":
            break
        if name == "output":
            returns = True
        else:
            options[name] = (float if name == "max_duration" else int)(found[name])
    return options, returns, line.strip()


def _parse_after_options(shell: Any, code: str) -> ast.Module:
    try:
        return _parse(shell, code)
    except SyntaxError:
        if code.startswith("-"):
            raise UsageError(f"{code!r} is neither a valid option nor code: {_USAGE}") from None
        raise


def _parse(shell: Any, code: str) -> ast.Module:
    tree: ast.Module = shell.transform_ast(ast.parse(shell.transform_cell(code), "<timed code>"))
    return tree


def _compile(tree: ast.Module | ast.Expression) -> CodeType:
    return compile(tree, "<timed code>", "exec" if isinstance(tree, ast.Module) else "eval")


def _as_callable(tree: ast.Module, namespace: dict[str, Any]) -> Callable[[], object]:
    """The call returns what the code computes, so that the timer can wait for JAX's arrays."""
    *leading, last = tree.body
    if not isinstance(last, ast.Expr):
        leading, last = tree.body, ast.Expr(ast.parse("None", mode="eval").body)
    evaluate = functools.partial(eval, _compile(ast.Expression(last.value)), namespace)
    if not leading:
        return evaluate
    statements = _compile(ast.Module(leading, type_ignores=[]))
    assigned = {
        node.id
        for node in ast.walk(tree)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    }

    def run() -> object:
        exec(statements, namespace)
        return evaluate(), *map(namespace.get, assigned)

    return run
