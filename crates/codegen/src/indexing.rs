//! Addressing with strides and ranges that are arguments, for code that serves many shapes.

use std::collections::BTreeSet;

use kernroof_ir::{Access, Affine, Limit, LoopId, Op, ScalarId, Variable};

use crate::expression::c_type;
use crate::names;
use crate::sweep::Sweep;
use crate::writer::linear;

/// A parameter of the generated function.
pub(crate) struct Parameter {
    pub ty: String,
    pub name: String,
}

/// The arrays and scalars, which every generated function takes first.
pub(crate) fn data_parameters(sweep: &Sweep) -> Vec<Parameter> {
    let kernel = sweep.placement.kernel();
    let arrays = sweep.arrays().map(|array| {
        let constness = if sweep.body().writes(array) {
            ""
        } else {
            "const "
        };
        let mut others = sweep.overlapping(array);
        let is_shared = others.any(|other| sweep.may_change(array) || sweep.may_change(other));
        let restrict = if is_shared { "" } else { " __restrict__" };
        Parameter {
            ty: format!("{constness}char*{restrict}"),
            name: names::array(kernel, array),
        }
    });
    let scalars = (0..kernel.scalars.len()).map(|at| Parameter {
        ty: c_type(kernel.scalars[at].ty).to_owned(),
        name: names::scalar(kernel, ScalarId(at)),
    });
    arrays.chain(scalars).collect()
}

/// The names and values of the words that follow those, in a function for many shapes.
pub(crate) fn layout_words(sweep: &Sweep) -> Vec<(String, i64)> {
    let (placement, mut words) = (&sweep.placement, Vec::new());
    for array in sweep.arrays() {
        let strides = placement.layout(array).strides.iter().enumerate();
        words.extend(strides.map(|(axis, &stride)| (format!("stride{}_{axis}", array.0), stride)));
    }
    for variable in variables(sweep) {
        if let Variable::Extent(array, axis) = variable {
            let name = names::variable(placement.kernel(), variable);
            words.push((name, placement.layout(array).shape[axis]));
        }
    }
    for (at, range) in placement.ranges().iter().enumerate() {
        let names = ["first", "step", "count"].map(|name| format!("{name}{at}"));
        words.extend(
            names
                .into_iter()
                .zip([range.first, range.step, range.count]),
        );
    }
    words
}

fn variables(sweep: &Sweep) -> BTreeSet<Variable> {
    let body = sweep.body();
    let subscripts = body.accesses().flat_map(|access| &access.subscripts);
    let values = body
        .iter()
        .filter_map(|(_, instruction)| match instruction.op {
            Op::Variable(variable) => Some(variable),
            _ => None,
        });
    let limits = body
        .guards()
        .into_iter()
        .filter_map(|guard| match guard.limit {
            Limit::Axis(array, axis) => Some(Variable::Extent(array, axis)),
            Limit::Table(_) => None,
        });
    subscripts
        .flat_map(Affine::terms)
        .map(|term| term.0)
        .chain(values)
        .chain(limits)
        .collect()
}

/// Defines a loop's counter in the given pass.
pub(crate) fn counter(LoopId(at): LoopId, pass: &str) -> String {
    format!("const long long i{at} = first{at} + {pass} * step{at};")
}

/// The address of `access`, as a `char` pointer, in a scope that has the counters.
pub(crate) fn address(sweep: &Sweep, access: &Access) -> String {
    let kernel = sweep.placement.kernel();
    // The constant parts go last, so that accesses to one array share the rest.
    let (mut terms, mut constants) = (vec![(names::array(kernel, access.array), 1)], Vec::new());
    for (axis, subscript) in access.subscripts.iter().enumerate() {
        let stride = format!("stride{}_{axis}", access.array.0);
        for &(variable, factor) in subscript.terms() {
            let is_narrow = matches!(variable, Variable::Scalar(_));
            let widening = if is_narrow { "(long long)" } else { "" };
            let name = names::variable(kernel, variable);
            terms.push((format!("{widening}{name} * {stride}"), factor));
        }
        constants.push((stride, subscript.constant()));
    }
    linear(terms.into_iter().chain(constants), 0)
}

/// The bytes by which `access` moves in each pass of a loop.
pub(crate) fn step(access: &Access, along: LoopId) -> String {
    let moves = |(axis, subscript): (usize, &Affine)| {
        let stride = format!("step{} * stride{}_{axis}", along.0, access.array.0);
        (stride, subscript.coefficient(Variable::Counter(along)))
    };
    linear(access.subscripts.iter().enumerate().map(moves), 0)
}
