"""What is right: the inputs, and the reference's outputs for them."""

import contextlib
import functools
import inspect
import math
import random
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from kernroof._checking import arrays, outputs, surroundings, trees, widening
from kernroof._checking.accuracy import FEW_VALUES, SINGLE, Given
from kernroof._checking.arrays import library_of
from kernroof._checking.draws import Draw, Function, differences, snapshot
from kernroof._checking.faults import ReferenceFailed, Rejected
from kernroof._checking.outputs import Judge
from kernroof._checking.tolerances import Tolerances
from kernroof._checking.trees import Leaves

#: The errors of so many draws are learnt if an output has few values.
_DRAWS_FOR_FEW = 6
_SEEDS = 1 << 32
#: So many values of a result are kept, to know it again.
_KEPT = 4096


class Reference:
    """Making one tries `function` out, and raises if it cannot serve."""

    def __init__(
        self, function: Function, make: Function, given: Given, judge: Judge | None = None
    ) -> None:
        self.function, self._make, self._judge = function, make, judge
        self._random = random.SystemRandom()
        self.tolerances = Tolerances(given, self.expected, self._in_float64)
        self.tolerances.has_float64 &= judge is None
        #: The classes of all containers and leaves in its outputs.
        self.types: set[type] = set()
        #: The inputs that it writes, which count as outputs.
        self.written: set[str] = set()
        #: The inputs and outputs that differ between draws.
        self.varying: set[str] = set()
        #: The inputs that differ before the call.
        self.varying_inputs: set[str] = set()
        #: Whether the output for other inputs lies within the tolerance.
        self.barely_varies = False
        self._python_float: Any = np.float64
        self._takes_seed = _takes_seed(make)
        self._try_out()

    def warnings(self) -> list[tuple[str, str]]:
        """Each is a kind and a text."""
        found = {}
        if (reason := self.tolerances.failure) is not None:
            found["no_float64"] = (
                f"the reference's own error is not known, as it cannot run in float64 ({reason}). "
                "The tolerance follows its types alone: give rtol or atol for another"
            )
        if self.barely_varies:
            found["output_barely_varies"] = (
                "the output for other inputs lies within the tolerance, so the timed calls prove "
                "little: draw inputs that matter to the result"
            )
        return list(found.items())

    def draw(self, seed: int | None = None) -> Draw:
        seed = self._random.randrange(_SEEDS) if seed is None else seed
        with _blaming_the_reference(seed):
            return self._draw(seed)

    def _draw(self, seed: int) -> Draw:
        surroundings.seed_generators(seed)
        values = self._make(seed) if self._takes_seed else self._make()
        if isinstance(values, Mapping):
            return Draw(seed, dict(values))
        return Draw(seed, list(values) if isinstance(values, list | tuple) else [values])

    def moved(self, draw: Draw) -> Draw:
        """Copies at other addresses."""
        shift = functools.partial(self._random.randrange, arrays.SHIFTS)
        return draw.changed(lambda library, array: library.moved(array, shift()))

    def results(self, output: Any, draw: Draw, visit: Any = None) -> Leaves:
        """What a call on `draw` has left, with numbers as arrays. No dense one is copied."""
        return self._as_arrays(trees.leaves(output, "output", visit)) | self.written_in(draw)

    def written_in(self, draw: Draw) -> Leaves:
        return self._as_arrays(
            {path: x for path, x in draw.leaves().items() if path in self.written}
        )

    def _as_arrays(self, found: Leaves) -> Leaves:
        for path, value in list(found.items()):
            if isinstance(value, np.ma.MaskedArray):
                found |= {path: value.filled(0), f"{path}.mask": np.ma.getmaskarray(value)}
        return {path: self._as_array(value) for path, value in found.items()}

    def expected(self, draw: Draw) -> Leaves:
        """The results for `draw`, which stays as it is. The next call may overwrite them."""
        if self.written or any(library.has_gradient(x) for _, library, x in draw.arrays()):
            draw = self.moved(draw)
        draw.seed_the_call()
        return self._run(draw)

    def _run(self, draw: Draw) -> Leaves:
        with _blaming_the_reference(draw.seed):
            found = self.results(draw.bound_to(self.function)(), draw)
            arrays.wait_for(list(found.values()))
        return found

    def objection(self, expected: Leaves, found: Leaves) -> Rejected | None:
        """The first one to `found`, by the tolerances that are known so far."""
        if self._judge is not None:
            return outputs.judged(self._judge, _on_host(expected), _on_host(found))
        return outputs.unlike_form(expected, found) or self.tolerances.objection([expected], found)

    def has_changed(self) -> bool:
        """Whether it now gives other results for its very first draw."""
        if self._judge is not None:
            return False
        draw = self._first if isinstance(self._first, Draw) else self.draw(self._first)
        found = _thinned(self.expected(draw))
        # It may have turned out since to write more of its inputs.
        found = {path: array for path, array in found.items() if path in self._first_results}
        objection = self.objection(self._first_results, found)
        return objection is not None and objection.kind != "precision"

    def can_judge(self, draw: Draw) -> bool:
        """Whether it takes inputs of another kind, and has finite results for them."""
        with contextlib.suppress(ReferenceFailed):
            values = trees.arrays_in(self.expected(draw))
            inexact = ((of, array) for _, of, array in values if of.epsilon(array))
            return all(of.module.isfinite(of.with_bits(array, 32)).all() for of, array in inexact)
        return False

    def input_to_keep(self, draw: Draw, given: Draw) -> str | None:
        """One that a call has changed in its copy `given`, and that the reference leaves alone."""
        changed = differences(draw.leaves(), given.leaves())
        if not self.written.issuperset(changed):
            # It may write an input in some draws only.
            with _blaming_the_reference(draw.seed):
                self._observe(draw)
        return next((path for path in changed if path not in self.written), None)

    def _try_out(self) -> None:
        first = self._draw(self._random.randrange(_SEEDS))
        first.refuse_what_cannot_be_copied()
        if any(library.epsilon(array) >= SINGLE for _, library, array in first.arrays()):
            self._python_float = np.float32
        expected = self._observe(first)
        again = self._observe_randomness(first, expected)
        if self._python_float is np.float32:
            self.tolerances.find_promoted_outputs(first, expected)
        sizes = [math.prod(array.shape) for _, _, array in trees.arrays_in(expected)]
        extra_draws = _DRAWS_FOR_FEW if min(sizes, default=0) < FEW_VALUES else 0
        for _ in range(extra_draws if self._judge is None else 0):
            # One that nearly cancels would have a huge error, if the usual size were not known.
            self.objection(self.expected(self.draw()), expected)
        self.tolerances.learn(first, expected)
        self._expect_repeat(expected, again)
        del again
        self._expect_variety(first, expected)
        self._first_results = _thinned(expected)
        # Inputs may take gigabytes, so they are kept only if their seed does not give them again.
        is_seeded = not differences(first.leaves(), self.draw(first.seed).leaves())
        self._first = first.seed if is_seeded else first
        for _ in range(extra_draws):
            other = snapshot(self.expected(draw := self.draw()))
            self.tolerances.learn(draw, other)
            # Two draws may have agreed by chance.
            self.barely_varies = self.barely_varies and self.objection(expected, other) is None

    def _observe(self, draw: Draw) -> Leaves:
        given = self.moved(draw)
        output = given.call_of(self.function)()
        returned = trees.leaves(output, "output", lambda _, value: self.types.add(type(value)))
        arrays.wait_for([*returned.values(), *given.leaves().values()])
        self.written.update(differences(draw.leaves(), given.leaves()))
        if output is None and not self.written:
            raise TypeError(
                "the reference returns None and writes no input, so there is nothing to check: "
                "return its output"
            )
        return snapshot(self.results(output, given))

    def _observe_randomness(self, draw: Draw, expected: Leaves) -> Leaves:
        """Returns the results of a second call."""
        draw.seed_the_call()
        states, again = surroundings.generator_states(), self._run(self.moved(draw))
        is_random = surroundings.generator_states() != states
        again = snapshot(again)
        if "cupy" in sys.modules and not (is_random or self._judge):
            # Its generator shows no state.
            objection = self.objection(expected, self._run(self.moved(draw)))
            is_random = objection is not None and objection.kind != "precision"
        self.tolerances.is_random = is_random
        return again

    def _expect_repeat(self, expected: Leaves, again: Leaves) -> None:
        objection = None if self._judge else self.objection(expected, again)
        # Atomic sums differ by their rounding.
        if objection is not None and objection.kind != "precision":
            raise ValueError(
                f"the reference does not repeat its own output on the same inputs: {objection}. "
                "Make its state one of the inputs"
            )

    def _expect_variety(self, first: Draw, expected: Leaves) -> None:
        second = self.draw()
        other = self.expected(second)
        self.varying_inputs = set(differences(first.leaves(), second.leaves()))
        if not self.varying_inputs:
            raise ValueError(
                "the inputs are the same in each draw, so a result that was kept would pass: draw "
                "them at random, and set no seed there"
            )
        self.varying = self.varying_inputs.union(differences(expected, other))
        self.barely_varies = self._judge is None and self.objection(expected, other) is None

    def _in_float64(self, draw: Draw, how: widening.Widening) -> Leaves:
        with widening.wide_types():
            wide = draw.changed(how.widened)
            output = widening.call_widened(wide.call_of(self.function), self.function, how)
            found = self.results(output, wide)
            del wide, output
            arrays.wait_for(list(found.values()))
            return {
                path: library.with_bits(array, how.bits) if library.epsilon(array) else array
                for path, library, array in trees.arrays_in(found)
            }

    def _as_array(self, value: Any) -> Any:
        # Python's floats are as exact as the arrays that they came from.
        if type(value) is float:
            return np.asarray(value, self._python_float)
        if library := library_of(value):
            return library.dense(value)
        is_number = isinstance(value, np.number | np.bool_ | int | complex)
        return np.asarray(value) if is_number else value


@contextlib.contextmanager
def _blaming_the_reference(seed: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise ReferenceFailed(seed) from error


def _thinned(found: Leaves) -> Leaves:
    rows = {path: array.reshape(-1) for path, _, array in trees.arrays_in(found)}
    return snapshot({path: row[:: row.shape[0] // _KEPT | 1] for path, row in rows.items()})


def _on_host(found: Leaves) -> Any:
    """A single result as it is, and several in a list."""
    values = trees.with_arrays(list(found.values()), lambda library, array: library.to_host(array))
    return values[0] if len(values) == 1 else values


def _takes_seed(make: Function) -> bool:
    with contextlib.suppress(ValueError, TypeError):
        return next(iter(inspect.signature(make).parameters), None) == "seed"
    return False
