"""Rewrites of collections keep their meaning, also where assignments overwrite what others read."""

import copy
import pickle
import random

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal

import kernroof.stencils as ps
from kernroof.stencils import Assignment, AssignmentCollection, simp

f, g, m = ps.fields("f, g, m(3): float64[2D]")
a, b, c, x, y, z = sp.symbols("a b c x y z")


def example(library):
    f, g, k = library.fields("f, g, k: float64[2D]")
    pair = f[1, 0] + f[0, 1]
    return library.AssignmentCollection(
        {g.center: pair**2 / x + c + 2.5 * a + z, k.center: pair * a / x + sp.sqrt(b) / 3},
        {a: x * y + 1, b: x * y + a, c: b, z: 0},
    )


def shape_of(rule):
    """What is assigned and how much is computed, whatever the library's spelling of accesses."""
    rule = AssignmentCollection(rule)
    names = {
        s: sp.Symbol(f"{s.field.name}{s.offsets}") for s in rule.atoms() if hasattr(s, "field")
    }
    temporaries = {a.lhs: a.rhs for a in rule if str(a.lhs).startswith("xi_")}
    return {
        (a.lhs.xreplace(temporaries).xreplace(names), a.rhs.xreplace(temporaries).xreplace(names))
        for a in rule
    }


@pytest.mark.parametrize(
    "script",
    [
        "simp.sympy_cse(ac)",
        "simp.sympy_cse_on_assignment_list(ac.all_assignments)",
        "simp.add_subexpressions_for_divisions(ac)",
        "simp.add_subexpressions_for_field_reads(ac)",
        "simp.apply_to_all_assignments(sp.expand)(ac)",
        "simp.apply_on_all_subexpressions(lambda e: 2 * e)(ac)",
        "simp.insert_zeros(simp.insert_aliases(ac))",
        "simp.insert_constants(ac, skip={z})",
        "ac.new_filtered([b])",
        "ac.new_filtered([ac.main_assignments[1].lhs])",
        "ac.new_without_subexpressions({a})",
        "ac.new_with_inserted_subexpression(b)",
        "ac.new_with_substitutions({x * y: sp.Symbol('p')}, True)",
        "ac.copy(ac.main_assignments[1:]).new_without_unused_subexpressions()",
        "ac.new_merged(AC({sp.Symbol('p'): a + b}, {a: x * y + 1, b: 7}))",
        "simp.subexpression_substitution_in_main_assignments(AC({z: 2*x + 2*y + c}, {a: x + y}))",
        "simp.subexpression_substitution_in_existing_subexpressions(AC({}, {a: x+y, b: x+y+c}))",
    ],
)
def test_a_rewrite_gives_what_pystencils_does(script):
    peer = pytest.importorskip("pystencils", minversion="2")
    ours, theirs = (
        eval(script, globals() | {"ac": example(p), "simp": p.simp, "AC": p.AssignmentCollection})
        for p in (ps, peer)
    )
    assert shape_of(ours) == shape_of(theirs)


def test_counts_dependencies_and_values_are_those_of_pystencils():
    ours, theirs = example(ps), example(pytest.importorskip("pystencils", minversion="2"))
    assert ours.operation_count == theirs.operation_count
    assert ours.dependent_symbols([b]) == theirs.dependent_symbols([b])
    values = []
    for rule in (ours, theirs):
        field = next(iter(rule.free_fields))
        values.append(list(rule.lambdify([x, field[1, 0], field[0, 1]], {y: 2})(1, 2, 3).values()))
    assert_allclose(*values)


def random_program(rng):
    """Few symbols, so that parts repeat and are overwritten between their uses."""
    known = [x, m(0), m(1), m(2)]
    parts = [m(0) + m(1), m(1) * x, 1 / (1 + m(2) ** 2), sp.cos(m(0) + m(1))]

    def assignment(targets):
        value = rng.choice([*known, *parts]) * rng.choice([1, -1, 2, *known])
        value += rng.choice([0, 0, 1, *parts])
        target = rng.choice(targets)
        is_update = target in known and rng.random() < 0.2
        known.append(target)
        return (ps.AddAugmentedAssignment if is_update else Assignment)(target, value)

    temporaries = [assignment([a, b, c, sp.Symbol("xi_0")]) for _ in range(4)]
    return AssignmentCollection([assignment([m(0), m(1), m(2), a]) for _ in range(5)], temporaries)


def run(rule):
    values = {x: 0.7, m(0): 0.3, m(1): -1.1, m(2): 0.9}
    for assignment in rule:
        before = values[assignment.lhs] if hasattr(assignment, "binop") else 0
        values[assignment.lhs] = before + float(assignment.rhs.xreplace(values))
    return [values[component] for component in m.center_vector]


REWRITES = [
    *(getattr(simp, n) for n in simp.__all__ if n.startswith(("insert_", "subexpression_"))),
    simp.sympy_cse,
    simp.add_subexpressions_for_constants,
    simp.add_subexpressions_for_divisions,
    simp.add_subexpressions_for_sums,
    lambda rule: simp.sympy_cse_on_assignment_list(rule.all_assignments),
    lambda rule: simp.sort_assignments_topologically(rule.all_assignments),
    lambda rule: rule.new_filtered(m.center_vector),
    AssignmentCollection.new_without_subexpressions,
    AssignmentCollection.new_without_unused_subexpressions,
]
REWRITES.remove(simp.insert_subexpressions)


@pytest.mark.parametrize("seed", range(30))
def test_every_rewrite_keeps_the_result_of_a_program_that_works_in_place(seed):
    program = random_program(random.Random(seed))
    expected = run(program)
    for rewrite in REWRITES:
        assert_allclose(run(rewrite(program)), expected, atol=1e-12, err_msg=rewrite.__name__)


def test_cse_keeps_rounded_quotients_and_products_of_integers_exact(device):
    n, count = ps.fields("n, count: int32[2D]")
    total = ps.TypedSymbol("total", "float64")
    chosen = sp.Piecewise((f.center / x, f.center / x >= 1), (0, True))
    rule = AssignmentCollection(
        [
            Assignment(m(0), sp.floor(f.center / x) + 2 / x),
            Assignment(m(1), chosen + y * n.center**3),
            Assignment(m(2), x * n.center**3),
            Assignment(count.center, f.center / x),
            ps.AddReductionAssignment(total, 3 / x),
        ]
    )
    results = []
    for version in (rule, simp.sympy_cse(rule), simp.add_subexpressions_for_divisions(rule)):
        out = {"m": np.zeros((1, 1, 3)), "count": np.zeros((1, 1), "i4"), "total": np.zeros(1)}
        given = {"f": np.full((1, 1), 49.0), "n": np.full((1, 1), 5000, "i4"), "x": 49, "y": 0}
        device.run(ps.create_kernel(version).compile(), **given, **out)
        results.append(np.concatenate([array.ravel() for array in out.values()]))
    assert_allclose(results, [[1 + 2 / 49, 1, results[0][2], 1, 3 / 49]] * 3)


def test_an_inserted_symbol_still_converts_to_its_type():
    whole = ps.TypedSymbol("whole", "int32")
    rule = AssignmentCollection({g.center: whole}, {whole: f.center}).new_without_subexpressions()
    result = np.zeros((1, 1))
    ps.create_kernel(rule).compile()(f=np.full((1, 1), 2.75), g=result)
    assert_array_equal(result, 2)


def test_a_symbol_in_an_offset_keeps_its_definition():
    n = ps.TypedSymbol("n", "int64")
    rule = AssignmentCollection({g.center: f[n, 0]}, {n: 1, a: 2})
    for trimmed in (rule.new_without_subexpressions(), rule.new_without_unused_subexpressions()):
        assert trimmed.subexpressions == [Assignment(n, 1)]


def test_merging_renames_a_temporary_that_is_the_others_parameter():
    first, second = AssignmentCollection({m(0): x}), AssignmentCollection({m(1): x}, {x: 5})
    assert run(first.new_merged(second)) == [0.7, 5, 0.9]
    with pytest.raises(ValueError, match="both assign"):
        first.new_merged(first)


def test_definitions_are_sorted_before_their_uses_and_a_cycle_is_refused():
    rule = AssignmentCollection({m(0): a}, {a: b + 1})
    name = rule.add_subexpression(2 * x)
    rule.add_subexpression(name + 1, b)
    assert run(rule)[0] == pytest.approx(3.4)
    with pytest.raises(ValueError, match="a, b depend on each other"):
        simp.sort_assignments_topologically([Assignment(a, b), Assignment(b, a)])


def test_a_strategy_applies_its_rules_in_order_and_reports_them():
    strategy = simp.SimplificationStrategy()
    strategy.add(simp.apply_to_all_assignments(sp.expand))
    strategy.add(simp.sympy_cse)
    rule = AssignmentCollection({m(0): x * (y + 1), m(1): x * y + 2})
    assert strategy(rule).subexpressions_dict == {sp.Symbol("xi_0"): x * y}
    rows = [line.split() for line in str(strategy.create_simplification_report(rule)).splitlines()]
    assert [(row[0], row[-1]) for row in rows[1:]] == [
        ("original", "4"),
        ("expand", "4"),
        ("sympy_cse", "3"),
    ]
    assert "m[0,0](1)" not in str(strategy.show_intermediate_results(rule, [m(0)]))


def test_a_collection_can_be_copied_and_pickled_after_cse():
    rule = simp.sympy_cse(example(ps))
    assert pickle.loads(pickle.dumps(rule)) == copy.deepcopy(rule) == rule


def test_shared_terms_and_constant_factors_are_computed_once():
    rule = AssignmentCollection({a: x / 3 - y / 3 + z**2, b: z**2 + 1})
    third, square = sp.symbols("xi_0 xi_1")
    named = simp.add_subexpressions_for_constants(rule)
    assert named.subexpressions_dict == {third: sp.Rational(1, 3)}
    assert named.main_assignments_dict[a] == third * (x - y) + z**2
    named = simp.add_subexpressions_for_sums(rule.new_filtered([b]))
    assert (named.subexpressions_dict, named.main_assignments_dict) == (
        {square: z**2},
        {b: square + 1},
    )


def test_a_dict_may_assign_to_vectors_and_a_pattern_finds_its_assignment():
    rule, wild = AssignmentCollection({sp.Matrix([a, b]): sp.Matrix([1, sp.sin(x)])}), sp.Wild("w")
    assert rule.main_assignments_dict == {a: 1, b: sp.sin(x)}
    assert rule.match(Assignment(b, sp.sin(wild))) == {wild: x}
    assert rule.match(Assignment(c, wild)) is None
