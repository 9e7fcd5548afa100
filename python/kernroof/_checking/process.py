"""The process in which `kernroof check` judges one candidate.

It is a fork of the command, which has imported the reference's libraries but has not touched a GPU.
So each candidate starts afresh, and yet only the first waits for PyTorch to load.
"""

import contextlib
import faulthandler
import functools
import importlib
import os
import re
import resource
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

from kernroof import _native, _profile, _script
from kernroof._checking import bounds, extras
from kernroof._checking.accuracy import Given
from kernroof._checking.faults import ReferenceFailed, Rejected
from kernroof._checking.files import Function, Problem, Source, Unusable
from kernroof._checking.reference import Reference
from kernroof._checking.trial import Trial

#: These can be imported before a fork.
_IMPORTS = re.compile(rb"^(?:import|from) (torch|jax)\b", re.MULTILINE)
#: A compiler's complaint may run to pages. All of it goes to standard error.
_MOST_LINES, _LONGEST_LINE = 8, 300
_PRECISION = 0.01


@dataclass(frozen=True)
class _Options:
    budget: float
    threshold: float
    seed: int | None
    rtol: float | None
    atol: float | None
    device: str | None
    dtype: str | None
    keeps_signs: bool
    keeps_weights: bool
    profiles: bool
    machine: Path | None


def start(
    reference: tuple[Path, str | None],
    candidate: tuple[Path, str | None],
    progress: Path,
    **options: Any,
) -> int:
    """Returns the number of the process."""
    for name in _IMPORTS.findall(reference[0].read_bytes()):
        # The reference then fails in the same way, and says so.
        with contextlib.suppress(Exception):
            importlib.import_module(name.decode())
    _script.flush()
    with warnings.catch_warnings():
        # Python warns of the idle threads of NumPy's BLAS, which survives a fork.
        warnings.simplefilter("ignore")
        child = os.fork()
    if child:
        return child
    status = 1
    try:
        report = _native.Progress(progress)
        _set_apart()
        _run(Source(*reference), Source(*candidate), _Options(**options), report)
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        _script.flush()
        os._exit(status)


def _set_apart() -> None:
    """Standard output is for verdicts, and a crash or a timeout shows where it was."""
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    signal.signal(signal.SIGINT, signal.default_int_handler)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable(2)


def _run(reference: Source, candidate: Source, options: _Options, report: _native.Progress) -> None:
    sys.argv = [str(reference.path)]
    try:
        problem = Problem(reference, options.device, options.dtype)
        given = Given(options.rtol, options.atol)
        trial = Trial(Reference(problem.function, problem.inputs, given), options.seed, report.turn)
    except (Exception, SystemExit) as error:
        report.refuse(_described(error, reference))
        return
    try:
        is_right = _judge(problem, trial, candidate, options, report)
    except ReferenceFailed as error:
        report.refuse(_described(error, reference))
        return
    profile = _profile_of(problem, trial, options) if is_right and options.profiles else None
    report.finish(profile, trial.reference.tolerances.allowed_error())


def _judge(
    problem: Problem, trial: Trial, source: Source, options: _Options, report: _native.Progress
) -> bool:
    """Reports the verdict, and returns whether the candidate is right."""
    failure, compiled = "load", []
    outcome: _native.Comparison | str
    try:
        report.enter("loading")
        with trial.candidates_turn():
            build = problem.load_candidate(source)
            trial.candidate = build()
        failure = "exception"
        report.enter("compiling")
        build = _check_first_call(problem, trial, build, lambda: compiled.append(perf_counter()))
        report.enter("running")
        outcome = trial.time(
            cache=None,
            device="cpu" if options.device == "cpu" else None,
            stream=None,
            budget=options.budget,
            precision=_PRECISION,
            threshold=options.threshold,
        )
        extras.check_values(trial)
        if problem.is_model and not options.keeps_signs:
            extras.check_negative_values(trial)
        if not options.keeps_weights:
            extras.check_weights(trial, build)
        bounds.check(trial)
    except Rejected as rejected:
        outcome = rejected._to_json()
    except (Exception, SystemExit) as error:
        outcome = _fault_of(error, failure, trial, source)._to_json()
    report.judge(
        outcome,
        calls=trial.calls,
        seconds=perf_counter() - compiled[-1] if compiled else None,
        gpu=trial.traffic.gpu,
        warnings=trial.reference.warnings(),
    )
    return not isinstance(outcome, str)


def _check_first_call(
    problem: Problem, trial: Trial, build: Callable[[], Function], compiled: Callable[[], object]
) -> Callable[[], Function]:
    """Returns what builds the candidate with the reference's weights."""
    try:
        trial.check_first_call(compiled)
        return build
    except Rejected as rejected:
        if rejected.kind != "values" or not (name := problem.unlike_weight(trial.candidate)):
            raise
        undecided = rejected._undecided(f"its {name} differs too: create weights in the same order")
    build = functools.partial(problem.with_own_weights, build)
    with trial.candidates_turn():
        trial.candidate = build()
    try:
        trial.check_first_call(compiled)
    except Rejected:
        raise undecided from None
    return build


def _fault_of(error: BaseException, kind: str, trial: Trial, source: Source) -> Rejected:
    """Raises the error if it is the reference's own."""
    if trial.is_candidates_turn and not isinstance(error, ReferenceFailed):
        return Rejected(kind, _described(error, source))
    try:
        trial.expect_own_functions()
    except Rejected as rejected:
        return rejected
    # The candidate may have taken the memory.
    cause = error.__cause__
    is_full = isinstance(cause, MemoryError) or "out of memory" in str(cause).lower()
    if isinstance(error, ReferenceFailed) and not is_full:
        raise error
    reason = f"it cannot be judged, as the check itself fails: {_described(error, source)}"
    return Rejected("undecided", reason)


def _profile_of(problem: Problem, trial: Trial, options: _Options) -> str:
    calls: list[Any] = []

    def draw() -> None:
        calls.clear()
        calls.append(trial.reference.draw().call_of(trial.candidate))

    needed = trial.traffic.needed + problem.weight_bytes()
    run = functools.partial(_profile.profile, setup=draw, bytes=needed, machine=options.machine)
    with trial.candidates_turn():
        return run(lambda: calls[0]()).to_json()


def _is_checks(file: str) -> bool:
    """Whether it is one of the check's own files."""
    return file.startswith(os.path.dirname(__file__))


def _described(error: BaseException, source: Source) -> str:
    """Shows the traceback, and returns its gist with the last line in `source`."""
    if isinstance(error, ReferenceFailed) and error.__cause__ is not None:
        return f"{_described(error.__cause__, source)} (seed {error.seed})"
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(source.path.resolve())]
    is_own = _is_checks(frames[-1].filename)
    if isinstance(error, Unusable) or (is_own and type(error) in (ValueError, TypeError)):
        return str(error)
    shown = error.__traceback__
    while shown and _is_checks(shown.tb_frame.f_code.co_filename):
        shown = shown.tb_next
    is_inside = shown is None and not isinstance(error, SyntaxError)
    traceback.print_exception(type(error), error, error.__traceback__ if is_inside else shown)
    first, *rest = f"{type(error).__name__}: {error}".strip().splitlines()
    complaints = [line for line in rest if "error" in line.lower()] or rest[-_MOST_LINES:]
    # PyTorch follows a GPU's fault with hints that are always the same.
    complaints = [] if "CUDA error" in first else complaints
    place = f"{source.path}:{lines[-1]}: " if lines else ""
    return place + "\n".join(line[:_LONGEST_LINE] for line in [first, *complaints[:_MOST_LINES]])
