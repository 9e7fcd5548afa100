"""The unevaluated derivative, and ways to find and remove it in an expression."""

from collections.abc import Callable, Iterable
from typing import Any

import sympy as sp

from kernroof.stencils._dataflow import map_right_sides
from kernroof.stencils._shapes import axes_of

# The target or superscript of a derivative that has none.
UNLABELLED = -1


def as_expression(value: Any) -> Any:
    """A SymPy object, where a field stands for its current cell."""
    return value.center if hasattr(value, "spatial_dimensions") else sp.sympify(value, strict=True)


class Diff(sp.Expr):
    """The derivative of `argument` along `target`, which is an axis or a symbol.

    `superscript` is a further label, such as the order in a multi-scale expansion.
    """

    is_number = False
    _diff_wrt = True

    def __new__(cls, argument: Any, target: Any = UNLABELLED, superscript: Any = UNLABELLED) -> Any:
        argument = as_expression(argument)
        if isinstance(argument, sp.MatrixBase):
            return argument.applyfunc(lambda element: cls(element, target, superscript))
        if argument == 0:
            return sp.S.Zero
        return super().__new__(cls, argument, _label(target), _label(superscript))

    def _eval_is_commutative(self) -> bool:
        return bool(self.arg.is_commutative)

    @property
    def arg(self) -> sp.Expr:
        return self.args[0]

    @property
    def target(self) -> sp.Expr:
        return self.args[1]

    @property
    def superscript(self) -> sp.Expr:
        return self.args[2]

    def of(self, argument: Any) -> sp.Expr:
        """This derivative of another argument."""
        return Diff(argument, self.target, self.superscript)

    def get_arg_recursive(self) -> sp.Expr:
        """The argument of the innermost of directly nested derivatives."""
        return diff_args(self)[0]

    def change_arg_recursive(self, new_arg: Any) -> sp.Expr:
        """These nested derivatives of another argument."""
        is_nested = isinstance(self.arg, Diff)
        return self.of(self.arg.change_arg_recursive(new_arg) if is_nested else new_arg)

    def split_linear(self, functions: Iterable[Any]) -> sp.Expr:
        """Moves the factors that hold none of `functions` in front of the derivative."""
        functions = [as_expression(function) for function in functions]
        return self._with_constants_in_front(lambda factor: factor.has(*functions))

    def _with_constants_in_front(self, varies: Callable[[sp.Expr], bool]) -> sp.Expr:
        varying, constant = sp.sift(sp.Mul.make_args(self.arg), varies, binary=True)
        return sp.Mul(*constant) * self.of(sp.Mul(*varying)) if varying else sp.S.Zero

    def _sympystr(self, printer: Any) -> str:
        shown = 3 if self.superscript != UNLABELLED else 2 if self.target != UNLABELLED else 1
        return f"Diff({', '.join(map(printer.doprint, self.args[:shown]))})"

    def _latex(self, printer: Any) -> str:
        argument = printer.doprint(self.arg)
        if not isinstance(self.arg, sp.Symbol | Diff):
            argument = rf"\left({argument}\right)"
        return f"{{{_partial(printer, self.target, self.superscript)} {argument}}}"


class DiffOperator(sp.Expr):
    """A derivative without an argument yet. Products and powers of them stand for nesting."""

    is_commutative = True
    is_number = False

    def __new__(cls, target: Any = UNLABELLED, superscript: Any = UNLABELLED) -> Any:
        return super().__new__(cls, _label(target), _label(superscript))

    @property
    def target(self) -> sp.Expr:
        return self.args[0]

    @property
    def superscript(self) -> sp.Expr:
        return self.args[1]

    @staticmethod
    def apply(expr: Any, argument: Any, apply_to_constants: bool = True) -> sp.Expr:
        """A polynomial of operators applied to `argument`. Terms without an operator multiply
        it, or are left alone if `apply_to_constants` is false."""
        terms = []
        for term in sp.Add.make_args(sp.expand(expr)):
            coefficient, operators = term.as_independent(DiffOperator, as_Add=False)
            applied = as_expression(argument) if operators != 1 or apply_to_constants else 1
            for factor in reversed(operators.as_ordered_factors() if operators != 1 else []):
                operator, count = factor.as_base_exp()
                if not (isinstance(operator, DiffOperator) and count.is_Integer and count > 0):
                    raise ValueError(f"expected a polynomial of DiffOperators, found {factor}")
                for _ in range(count):
                    applied = Diff(applied, *operator.args)
            terms.append(coefficient * applied)
        return sp.Add(*terms)

    def _latex(self, printer: Any) -> str:
        return f"{{{_partial(printer, self.target, self.superscript)}}}"


def _label(label: Any) -> sp.Expr:
    # sympify would run the text as code.
    return sp.Symbol(label) if isinstance(label, str) else sp.sympify(label, strict=True)


def _partial(printer: Any, target: sp.Expr, superscript: sp.Expr) -> str:
    above = f"^{{({printer.doprint(superscript)})}}" if superscript != UNLABELLED else ""
    below = f"_{{{printer.doprint(target)}}}" if target != UNLABELLED else ""
    return rf"\partial{above}{below}"


def rewrite_diffs(expr: Any, rewrite: Callable[[Diff], sp.Expr]) -> Any:
    """`expr` with every derivative rewritten, from the innermost outwards."""

    def visit(part: sp.Basic) -> sp.Basic:
        if not part.has(Diff):
            return part
        rebuilt = part.func(*map(visit, part.args))
        return rewrite(rebuilt) if isinstance(part, Diff) and rebuilt != 0 else rebuilt

    return map_right_sides(visit, expr)


def diff(expr: Any, *args: Any) -> Any:
    """Nested derivatives: `diff(f, 0, 1)` is `Diff(Diff(f, 1), 0)`."""
    expr = as_expression(expr)
    for target in reversed(args):
        expr = Diff(expr, target)
    return expr


def diff_args(expr: Any) -> tuple[Any, ...]:
    """The inverse of `diff`: the innermost argument, then the targets."""
    targets = []
    while isinstance(expr, Diff):
        targets.append(expr.target)
        expr = expr.arg
    return (expr, *targets)


def diff_terms(expr: Any) -> set[Diff]:
    """The derivatives that are inside no other."""
    if isinstance(expr, Diff):
        return {expr}
    parts = expr if isinstance(expr, sp.MatrixBase) else expr.args
    return {term for part in parts for term in diff_terms(part)}


def collect_diffs(expr: Any) -> Any:
    """`expr` as a sum with one term for each derivative."""
    return map_right_sides(lambda e: sp.collect(e, list(sp.ordered(diff_terms(e)))), expr)


def zero_diffs(expr: Any, label: Any) -> Any:
    """`expr` with the derivatives along `label` set to zero."""
    return rewrite_diffs(expr, lambda term: sp.S.Zero if term.target == _label(label) else term)


def evaluate_diffs(expr: Any, var: sp.Symbol | None = None) -> Any:
    """Carries out each derivative with SymPy, with respect to `var` or else to its own target."""

    def evaluate(term: Diff) -> sp.Expr:
        if var is None and not term.target.is_Symbol:
            raise ValueError(
                f"the target of {term} is no symbol. Name one with var=, "
                "or use discretize_spatial for a derivative along an axis."
            )
        return sp.diff(term.arg, term.target if var is None else var)

    return rewrite_diffs(expr, evaluate)


def replace_generic_laplacian(expr: Any, dim: int | None = None) -> Any:
    """Writes `Diff(Diff(f))` as the sum of second derivatives along the axes of `f`, or `dim`."""

    def replace(term: Diff) -> sp.Expr:
        inner = term.arg
        if not (isinstance(inner, Diff) and term.target == inner.target == UNLABELLED):
            return term
        axes = max((1 + axes_of(s.field)[-1] for s in accesses_in(inner)), default=dim)
        if not axes:
            raise ValueError(f"{term} reads no field, so give the number of axes as dim=")
        return sp.Add(*(diff(inner.arg, axis, axis) for axis in range(axes)))

    return rewrite_diffs(expr, replace)


def accesses_in(expr: sp.Basic) -> set[Any]:
    """The field accesses that `expr` reads."""
    return {symbol for symbol in expr.free_symbols if hasattr(symbol, "field")}
