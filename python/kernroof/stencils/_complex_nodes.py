"""Complex arithmetic, as nodes for the real and the imaginary part.

A complex value stands wherever a node can, as a negative number that names its parts. So all that
is built from other operations, such as `Piecewise` or `cot`, needs no rule of its own.
"""

import functools
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from kernroof._native import KernelConstraintsError
from kernroof.stencils._operations import Node, Nodes

# Beyond this a power is taken by its logarithm, as that of a real number is by `pow`.
_MAX_EXPANDED_POWER = 32
_ORDERED = ("min", "max", "lt", "le", "gt", "ge")


class Parts(NamedTuple):
    """None stands for a part that is known to be zero, so that `I * z` multiplies nothing."""

    real: Node | None
    imag: Node | None


def is_complex(node: Node) -> bool:
    return node < 0


class ComplexNodes(Nodes):
    """Nodes whose functions also take complex values."""

    def __init__(self) -> None:
        super().__init__()
        self._parts: list[Parts] = []
        self._moduli: dict[Node, Node] = {}
        # For a product with real factors, the product of its other factors.
        self._unscaled: dict[Node, Node] = {}

    def complex(self, real: Node | None, imag: Node | None) -> Node:
        self._parts.append(Parts(real, imag))
        return -len(self._parts)

    def imaginary_unit(self) -> Node:
        return self.complex(None, self.integer(1))

    def both(self, node: Node) -> tuple[Node, Node]:
        """The real and the imaginary part of any value."""
        real, imag = (self.integer(0) if part is None else part for part in self._split(node))
        return real, imag

    def real(self, node: Node, use: str) -> Node:
        """`node`, which its `use` needs to be real."""
        if is_complex(node):
            raise KernelConstraintsError(
                f"{use} takes only real numbers, but got a complex one. Take its re, im or Abs."
            )
        return node

    def cast(self, node: Node, part_dtype: str) -> Node:
        """The complex number whose parts have that type."""
        return self.complex(*(self.add("cast", [part, part_dtype]) for part in self.both(node)))

    def add(self, kind: str, content: Any) -> Node:
        if kind == "lookup":
            index, entries = self.real(content[0], "a table's index"), content[1]
            if any(map(is_complex, entries)):
                tables = zip(*map(self.both, entries), strict=True)
                return self.complex(*(self.add(kind, [index, table]) for table in tables))
        if kind == "cast":
            self.real(content[0], f"a cast to {content[1]}")
        return super().add(kind, content)

    def apply(self, function: str, *operands: Node) -> Node:
        if function in _OF_ANY_NUMBER:
            return _OF_ANY_NUMBER[function](self, *operands)
        if not any(map(is_complex, operands)):
            return super().apply(function, *operands)
        if function in _OF_COMPLEX_NUMBERS:
            return _OF_COMPLEX_NUMBERS[function](self, *operands)
        if function in _ORDERED:
            raise KernelConstraintsError(
                "complex numbers have no order, minimum or maximum. Compare their re, im or Abs."
            )
        raise KernelConstraintsError(
            f"a kernel cannot compute {function} of a complex number. "
            "Rewrite it with re, im, exp, log and sqrt."
        )

    def _split(self, node: Node) -> Parts:
        return self._parts[-node - 1] if is_complex(node) else Parts(node, None)

    def _literal(self, node: Node) -> Fraction | None:
        match {} if is_complex(node) else self.entries[node]:
            case {"integer": text}:
                return Fraction(int(text))
            case {"rational": [above, below]}:
                return Fraction(int(above), int(below))
            case {"float": text} if text not in ("inf", "-inf", "nan"):
                return Fraction(float(text))
        return None

    def _plus(self, *terms: Node | None) -> Node | None:
        present = [term for term in terms if term is not None]
        return self.apply("add", *present) if len(present) > 1 else next(iter(present), None)

    def _times(self, *factors: Node | None) -> Node | None:
        present = [factor for factor in factors if factor is not None]
        return self.apply("mul", *present) if len(present) == len(factors) else None

    def _negated(self, node: Node) -> Node:
        return self.apply("mul", self.integer(-1), node)

    def _scaled(self, node: Node, power_of_two: int) -> Node:
        return self.apply("mul", self.add("float", repr(2.0**power_of_two)), node)

    def _is_zero(self, node: Node) -> Node:
        return self.apply("eq", node, self.integer(0))

    def _with_positive_zero(self, node: Node) -> Node:
        """Unlike a literal in its place, such a zero has a derivative."""
        return self.apply("add", node, self.add("float", "0.0"))

    def _is_negated(self, node: Node | None) -> bool:
        match {} if node is None else self.entries[node]:
            case {"apply": ["mul", [first, *_]]}:
                return self._is_negated(first)
        return node is not None and (self._literal(node) or 0) < 0

    def _sum(self, *terms: Node) -> Node:
        """As in NumPy, a real term has the imaginary part +0, which counts unless it is subtracted.
        So `1 - z` lies above the negative axis if `z` lies above the positive one."""
        reals, imags = zip(*map(self._split, terms), strict=True)
        real, imag = self._plus(*reals), self._plus(*imags)
        is_subtracted = all(self._is_negated(term) for term in terms if not is_complex(term))
        is_first = all(self._is_negated(part) for part in imags if part is not None)
        if imag is not None and not all(map(is_complex, terms)) and (is_first or not is_subtracted):
            imag = self._with_positive_zero(imag)
        return self.complex(real, imag)

    def _product(self, *factors: Node) -> Node:
        """The real factors come last, where a sum can fuse their multiplication."""
        reals = [factor for factor in factors if not is_complex(factor)]
        product = functools.reduce(self._product_of_two, filter(is_complex, factors))
        if not reals:
            return product
        scaled = self.complex(*(self._times(*reals, part) for part in self._split(product)))
        if len(factors) > 2 or self._literal(reals[0]) != -1:
            self._unscaled[scaled] = product
        return scaled

    def _beside_cut(self, z: Node) -> tuple[Node, Node]:
        """The parts, for a function that tells the two sides of the negative axis apart. As in
        NumPy, a real factor takes the positive axis to the upper side, and `-z` to the lower."""
        (a, b), zero = self.both(z), self.integer(0)
        if z not in self._unscaled:
            return a, b
        was_positive = self.apply("gt", self.both(self._unscaled[z])[0], zero)
        is_above = self.apply("and", was_positive, self._is_zero(b))
        return a, self.apply("select", is_above, self._with_positive_zero(b), b)

    def _product_of_two(self, left: Node, right: Node) -> Node:
        (a, b), (c, d), times = self._split(left), self._split(right), self._times
        real = self._plus(times(a, c), times(self.integer(-1), b, d))
        return self.complex(real, self._plus(times(a, d), times(b, c)))

    def _conjugate(self, z: Node) -> Node:
        real, imag = self._split(z)
        return self.complex(real, self._times(self.integer(-1), imag)) if is_complex(z) else z

    def _by_size(self, z: Node) -> tuple[Node, Node, Node]:
        """Whether the real part is the larger, the larger part, and the smaller."""
        a, b = self.both(z)
        is_real = self.apply("ge", self.apply("abs", a), self.apply("abs", b))
        return is_real, self.apply("select", is_real, a, b), self.apply("select", is_real, b, a)

    def _reciprocal(self, z: Node) -> Node:
        """By Smith's method, which squares nothing that could overflow."""
        is_real, large, small = self._by_size(z)
        ratio = self.quotient(small, large)
        halves = (self._scaled(own, -1) for own in (large, self.apply("mul", small, ratio)))
        scale = self._scaled(self.inverse(self.apply("add", *halves)), -1)
        scaled = self.apply("mul", ratio, scale)
        imag = self._negated(self.apply("select", is_real, scaled, scale))
        return self.complex(self.apply("select", is_real, scale, scaled), imag)

    def _modulus_in_factors(self, z: Node) -> tuple[Node, Node]:
        """The larger part's size, and a factor up to √2. No square overflows or underflows."""
        a, b = (self.apply("abs", part) for part in self.both(z))
        # Of equal operands the second is taken, so both parts keep their derivatives.
        large, small, one = self.apply("max", b, a), self.apply("min", a, b), self.integer(1)
        ratio = self.quotient(small, large)
        # Two zeros have no quotient, and neither have two infinities.
        has_none = self.apply("and", self.apply("eq", a, b), self.apply("ne", ratio, one))
        ratio = self.apply("select", has_none, one, ratio)
        return large, self.square_root(self.apply("add", one, self.apply("mul", ratio, ratio)))

    def _modulus(self, z: Node) -> Node:
        modulus = self.apply("mul", *self._modulus_in_factors(z))
        self._moduli[modulus] = z
        return modulus

    def _argument(self, z: Node) -> Node:
        return self.apply("atan2", *reversed(self._beside_cut(z)))

    def _sign(self, z: Node) -> Node:
        large, rest = self._modulus_in_factors(z)
        scaled = self.apply("select", self._is_zero(z), z, self.quotient(z, large))
        return self.quotient(scaled, rest)

    def _larger_part_of_root(self, z: Node) -> Node:
        """The root of the mean of `|z|` and `|re z|`."""
        (size, rest), real = self._modulus_in_factors(z), self.both(z)[0]
        # Unlike `abs`, this has at zero the slope of the half plane that `_root` counts it to.
        is_left = self.apply("lt", real, self.integer(0))
        width = self.apply("select", is_left, self._negated(real), real)
        is_real = self.apply("eq", width, size)
        share = self.apply("select", is_real, self.integer(1), self.quotient(width, size))
        mean = self._scaled(self.apply("add", share, rest), -1)
        # A power of four keeps the product among the normal numbers, and rounds nothing.
        is_big = self.apply("gt", size, self.integer(1))
        scaled = (self._scaled(size, power) for power in (-60, 60))
        back = (self._scaled(self.integer(1), power) for power in (30, -30))
        root = self.square_root(self.apply("mul", self.apply("select", is_big, *scaled), mean))
        return self.apply("mul", self.apply("select", is_big, *back), root)

    def _root(self, z: Node) -> Node:
        """On the negative axis, the sign of the zero chooses the side."""
        (a, b), zero = self._beside_cut(z), self.integer(0)
        large = self._larger_part_of_root(z)
        small = self.quotient(b, self.apply("add", large, large))
        small = self.apply("select", self._is_zero(large), b, small)
        is_below = self.apply("or", *(self.apply("lt", own, zero) for own in (b, self.inverse(b))))
        signed = self.apply("select", is_below, self._negated(large), large)
        left, right = self.complex(self.apply("abs", small), signed), self.complex(large, small)
        return self.apply("select", self.apply("lt", a, zero), left, right)

    def _power(self, base: Node, exponent: Node) -> Node:
        if not is_complex(base) and not is_complex(exponent):
            return self._real_power(base, exponent)
        known = self._literal(exponent)
        if not known or known.denominator > 2 or abs(known) > _MAX_EXPANDED_POWER:
            return self._power_by_logarithm(base, exponent)
        # The reciprocal first, since a power may overflow although its reciprocal does not.
        whole, has_root = divmod(abs(known), 1)
        factors = [self._root(base)] if has_root else []
        if known < 0:
            base, factors = self._reciprocal(base), [*map(self._reciprocal, factors)]
        for bit in range(whole.bit_length()):
            base = self._product_of_two(base, base) if bit else base
            factors += [base] * (whole >> bit & 1)
        return self._product(*factors)

    def _real_power(self, base: Node, exponent: Node) -> Node:
        known = self._literal(exponent)
        if known and known % 2 == 0 and base in self._moduli:
            squares = (self.apply("mul", part, part) for part in self.both(self._moduli[base]))
            return self._real_power(self.apply("add", *squares), self.integer(int(known) // 2))
        # SymPy writes roots of unity so.
        if known and known.denominator > 1 and (self._literal(base) or 0) < 0:
            return self._power_by_logarithm(base, exponent)
        return super().apply("pow", base, exponent)

    def _power_by_logarithm(self, base: Node, exponent: Node) -> Node:
        zero, one = self.integer(0), self.integer(1)
        power = self._exponential(self.apply("mul", exponent, self._logarithm(base)))
        is_positive = self.apply("gt", self.both(exponent)[0], zero)
        vanishes = self.apply("and", self._is_zero(base), is_positive)
        power = self.apply("select", vanishes, zero, power)
        real, imag = self.both(power)
        unit = self.complex(real, self._with_positive_zero(imag))
        unit = self.apply("select", self._is_finite(power), unit, one)
        return self.apply("select", self._is_zero(exponent), unit, power)

    def _exponential(self, z: Node) -> Node:
        if self._split(z).real is None:
            return self.complex(*(self.apply(name, self.both(z)[1]) for name in ("cos", "sin")))
        return self._turned(z, "exp", "exp")

    def _logarithm(self, z: Node) -> Node:
        logarithms = (self.apply("log", factor) for factor in self._modulus_in_factors(z))
        return self.complex(self.apply("add", *logarithms), self._argument(z))

    def _turned(self, z: Node, first: str, second: str) -> Node:
        """`first(a) cos(b) + i second(a) sin(b)`, which stays real on the real axis even where it
        overflows, so that its reciprocal is zero."""
        a, b = self.both(z)
        real = self.apply("mul", self.apply(first, a), self.apply("cos", b))
        size = self.apply(second, a)
        bounded = self.apply("select", self._is_finite(size), size, self.apply("sign", size))
        size = self.apply("select", self._is_zero(b), bounded, size)
        return self.complex(real, self.apply("mul", size, self.apply("sin", b)))

    def _tanh(self, z: Node) -> Node:
        """By the formula for a sum, which has nothing that grows with the real part."""
        a, b = self.both(z)
        a, b = self.apply("tanh", a), self.apply("tan", b)
        divisor = self.complex(self.integer(1), self.apply("mul", a, b))
        return self.quotient(self.complex(a, b), divisor)

    def _circular(self, z: Node, hyperbolic: str) -> Node:
        """The function whose counterpart is `hyperbolic`."""
        unit = self.imaginary_unit()
        value = self.apply(hyperbolic, self._product(unit, z))
        return value if hyperbolic == "cosh" else self._product(self.integer(-1), unit, value)

    def _is_finite(self, z: Node) -> Node:
        infinity = self.add("float", "inf")
        parts = self.both(z) if is_complex(z) else [z]
        tests = [self.apply("lt", self.apply("abs", part), infinity) for part in parts]
        return self.apply("and", *tests) if is_complex(z) else tests[0]

    def _partwise(self, function: str, shared: Sequence[Node], *values: Node) -> list[Node]:
        parts = zip(*map(self.both, values), strict=True)
        return [self.apply(function, *shared, *part) for part in parts]

    def _select(self, condition: Node, then: Node, otherwise: Node) -> Node:
        shared = [self.real(condition, "a condition")]
        return self.complex(*self._partwise("select", shared, then, otherwise))


_OF_ANY_NUMBER: dict[str, Callable[..., Node]] = {
    "re": lambda nodes, z: nodes.both(z)[0],
    "im": lambda nodes, z: nodes.both(z)[1],
    "conjugate": ComplexNodes._conjugate,
    "arg": ComplexNodes._argument,
    "pow": ComplexNodes._power,
    "is_finite": ComplexNodes._is_finite,
}

_OF_COMPLEX_NUMBERS: dict[str, Callable[..., Node]] = {
    "add": ComplexNodes._sum,
    "mul": ComplexNodes._product,
    "abs": ComplexNodes._modulus,
    "sign": ComplexNodes._sign,
    "exp": ComplexNodes._exponential,
    "log": ComplexNodes._logarithm,
    "sinh": lambda nodes, z: nodes._turned(z, "sinh", "cosh"),
    "cosh": lambda nodes, z: nodes._turned(z, "cosh", "sinh"),
    "tanh": ComplexNodes._tanh,
    "sin": lambda nodes, z: nodes._circular(z, "sinh"),
    "cos": lambda nodes, z: nodes._circular(z, "cosh"),
    "tan": lambda nodes, z: nodes._circular(z, "tanh"),
    "select": ComplexNodes._select,
    "eq": lambda nodes, a, b: nodes.apply("and", *nodes._partwise("eq", [], a, b)),
    "ne": lambda nodes, a, b: nodes.apply("or", *nodes._partwise("ne", [], a, b)),
}
