//! The bytes that one of Inductor's Triton kernels reads and writes.
//!
//! Its loops are trees: `x`, `y`, `r0_` and so on, each with a size and an index that variables such as
//! `x0` are cut from. An access reaches one element for each value of the variables that it depends on.
//! The accesses of a pointer add up, to at most the span of their addresses.

use std::collections::{BTreeMap, BTreeSet};

use kernroof_units::Bytes;

use super::index::{Interval, interval, tokens};
use crate::source::Estimate;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Direction {
    Read,
    Write,
}

const ACCESSES: [(&str, Direction); 4] = [
    ("tl.load(", Direction::Read),
    ("tl.store(", Direction::Write),
    ("tl.atomic_add(", Direction::Read),
    ("tl.atomic_add(", Direction::Write),
];
/// Other ways to address memory, and several kernels in one.
const UNKNOWN: [&str; 3] = ["make_block_ptr", "tensor_descriptor", "if pid"];

#[derive(Clone, Copy)]
struct Variable<'a> {
    tree: &'a str,
    values: Interval,
}

/// The elements of one index expression.
struct Reach {
    count: f64,
    /// `None` if it depends on data that are not checked.
    span: Option<Interval>,
}

#[derive(Default)]
struct Kernel<'a> {
    sizes: BTreeMap<&'a str, f64>,
    variables: BTreeMap<&'a str, Variable<'a>>,
    /// The variables that each other name depends on.
    dependences: BTreeMap<&'a str, BTreeSet<&'a str>>,
    /// Of indices that are data, from the checks of their bounds.
    checked: BTreeMap<&'a str, Interval>,
    /// By pointer, and then by index.
    reaches: BTreeMap<(Direction, &'a str), BTreeMap<&'a str, Reach>>,
}

pub(super) fn estimate(text: &str) -> Option<Estimate> {
    let signature = text.split_once("'signature': {")?.1.split_once('}')?.0;
    let types = BTreeMap::from_iter(signature.split(", ").filter_map(|parameter| {
        let (name, kind) = parameter.split_once(": ")?;
        Some((name.trim_matches('\''), kind.trim_matches('\'')))
    }));
    let body = text.rsplit_once("\ndef ")?.1;
    let mut kernel = Kernel::default();
    body.lines()
        .skip(1)
        .for_each(|line| kernel.read(line.trim()));

    let is_dynamic = |name: &&str| match name.strip_suffix("numel") {
        Some(tree) => !kernel.sizes.contains_key(tree),
        None => name.starts_with("ks"),
    };
    if types.keys().any(is_dynamic) || UNKNOWN.iter().any(|part| body.contains(part)) {
        return None;
    }
    let bytes = |wanted: Direction| {
        let chosen = kernel.reaches.iter().filter(|((way, _), _)| *way == wanted);
        let each = chosen.map(|((_, pointer), reaches)| {
            Some(Bytes(
                elements(reaches.values()) * element_size(types.get(pointer)?)?,
            ))
        });
        each.sum::<Option<Bytes>>()
    };
    Some(Estimate::moving(
        bytes(Direction::Read)?,
        bytes(Direction::Write)?,
    ))
}

/// Of a pointer such as `*bf16`, `*i1` or `*fp8e4nv`.
fn element_size(kind: &str) -> Option<f64> {
    let mut numbers = kind
        .strip_prefix('*')?
        .split(|letter: char| !letter.is_ascii_digit());
    let bits: f64 = numbers.find(|digits| !digits.is_empty())?.parse().ok()?;
    Some((bits / 8.0).ceil())
}

fn elements<'a>(reaches: impl Iterator<Item = &'a Reach> + Clone) -> f64 {
    let count: f64 = reaches.clone().map(|reach| reach.count).sum();
    let spans = reaches.map(|reach| reach.span.map(|span| [span.low, span.high]));
    match spans.collect::<Option<Vec<_>>>() {
        Some(spans) => {
            let ends = spans.as_flattened();
            let low = ends.iter().copied().fold(f64::INFINITY, f64::min).max(0.0);
            count.min(ends.iter().copied().fold(0.0, f64::max) - low + 1.0)
        }
        None => count,
    }
}

/// What precedes the first comma or closing bracket that is not in brackets.
fn first_argument(arguments: &str) -> &str {
    let mut depth = 0;
    let is_end = |letter: char| {
        depth += i32::from(matches!(letter, '(' | '[')) - i32::from(matches!(letter, ')' | ']'));
        depth < 0 || depth == 0 && letter == ','
    };
    arguments.split(is_end).next().unwrap_or_default()
}

/// From `"index out of bounds: 0 <= tmp4 < 32000"`.
fn checked_index(line: &str) -> Option<(&str, Interval)> {
    let (_, check) = line.split_once("out of bounds: 0 <= ")?;
    let (index, end) = check.split_once('"')?.0.rsplit_once(" < ")?;
    let name = tokens(index).find(|token| token.starts_with("tmp"))?;
    Some((name, Interval::below(end.parse().ok()?)))
}

impl<'a> Kernel<'a> {
    fn read(&mut self, line: &'a str) {
        self.checked.extend(checked_index(line));
        let assignment = line.split_once(" = ");
        let mut value = assignment.map_or("", |(_, value)| value);
        for (call, direction) in ACCESSES {
            let address = line.split_once(call).map(|(_, rest)| first_argument(rest));
            if let Some(address) = address {
                let (pointer, index) = address.split_once(" + ").unwrap_or((address, "0"));
                let reach = self.reach(index);
                (self.reaches.entry((direction, pointer)).or_default()).insert(index, reach);
                value = index;
            }
        }
        if let Some((name, _)) = assignment {
            self.assign(name, value);
        }
    }

    fn assign(&mut self, name: &'a str, value: &'a str) {
        if let Some((tree, size)) = name.strip_suffix("numel").zip(value.parse().ok()) {
            self.sizes.insert(tree, size);
        } else if name.starts_with("tmp") {
            self.dependences.insert(name, self.variables_of(value));
        } else if let Some(first) = tokens(value).find_map(|token| self.variable(token))
            && let Some(values) = self.interval(value)
        {
            self.variables.insert(name, Variable { values, ..first });
        }
    }

    fn variable(&self, name: &str) -> Option<Variable<'a>> {
        let whole = (name.strip_suffix("index")).and_then(|tree| self.sizes.get_key_value(tree));
        let whole = whole.map(|(&tree, &size)| Variable {
            tree,
            values: Interval::below(size),
        });
        whole.or_else(|| self.variables.get(name).copied())
    }

    fn interval(&self, text: &str) -> Option<Interval> {
        interval(text, &|name| {
            let values = self.variable(name).map(|variable| variable.values);
            values.or_else(|| self.checked.get(name).copied())
        })
    }

    fn variables_of(&self, text: &'a str) -> BTreeSet<&'a str> {
        let mut all = BTreeSet::new();
        for token in tokens(text) {
            // A method follows its object without a space.
            let name = token.split('.').next().unwrap_or_default();
            all.extend(self.variable(name).map(|_| name));
            all.extend(self.dependences.get(name).into_iter().flatten());
        }
        all
    }

    fn reach(&self, index: &'a str) -> Reach {
        let variables = self.variables_of(index);
        let of_tree = |(tree, size): (&&str, &f64)| {
            let all = variables.iter().filter_map(|name| self.variable(name));
            let own = all.filter(|variable| variable.tree == *tree);
            size.min(own.map(|variable| variable.values.count()).product())
        };
        Reach {
            count: self.sizes.iter().map(of_tree).product(),
            span: self.interval(index),
        }
    }
}
