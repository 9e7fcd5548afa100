//! An outline's loops, accesses and operation counts in words.

use kernroof_ir::outline::{Atom, Block, Compound, Condition, Node, Outline, Term};
use serde::Serialize;
use serde_json::{Value, json};

/// What an outline does, in the order of the source.
#[derive(Default, Serialize)]
pub(super) struct Inspection {
    pub arrays: Vec<Array>,
    pub loops: Vec<Loop>,
    /// By array, each as its subscripts.
    pub reads: Accesses,
    pub writes: Accesses,
    /// One for each innermost loop, for a mean pass.
    pub operations: Vec<Value>,
}

type Accesses = std::collections::BTreeMap<String, Vec<Vec<String>>>;

#[derive(Serialize)]
pub(super) struct Array {
    name: String,
    dtype: String,
    shape: Vec<i64>,
}

#[derive(Serialize)]
pub(super) struct Loop {
    pub counter: String,
    pub depth: usize,
    line: Option<usize>,
    pub first: String,
    pub last: String,
    pub step: i64,
}

impl Inspection {
    pub fn of(outline: &Outline) -> Self {
        let array = |it: &kernroof_ir::outline::Storage| Array {
            name: it.name.clone(),
            dtype: it.element.clone(),
            shape: it.shape.clone(),
        };
        let mut inspection = Self {
            arrays: outline.arrays.iter().map(array).collect(),
            ..Self::default()
        };
        inspection.visit(outline, &outline.body, &mut Vec::new());
        inspection
    }

    fn visit<'a>(&mut self, outline: &Outline, body: &'a [Node], counters: &mut Vec<&'a str>) {
        for node in body {
            match node {
                Node::Loop(it) => {
                    self.loops.push(Loop {
                        counter: it.counter.clone(),
                        depth: counters.len(),
                        line: it.line,
                        first: spell(&it.first, outline, counters),
                        last: spell(&it.last, outline, counters),
                        step: it.step,
                    });
                    match &it.body[..] {
                        [Node::Block(block)] => self.operations.push(mean_counts(block)),
                        [] => self.operations.push(mean_counts(&Block::default())),
                        _ => {}
                    }
                    counters.push(&it.counter);
                    self.visit(outline, &it.body, counters);
                    counters.pop();
                }
                Node::Block(block) => {
                    for touch in &block.touches {
                        let all = if touch.is_store {
                            &mut self.writes
                        } else {
                            &mut self.reads
                        };
                        let known = all
                            .entry(outline.arrays[touch.array].name.clone())
                            .or_default();
                        let subscripts = touch
                            .subscripts
                            .iter()
                            .map(|it| spell(it, outline, counters));
                        let subscripts = Vec::from_iter(subscripts);
                        if !known.contains(&subscripts) {
                            known.push(subscripts);
                        }
                    }
                }
            }
        }
    }
}

/// Whole numbers, unless counters decide what a pass does.
fn mean_counts(block: &Block) -> Value {
    let mut counts = json!(block.operations);
    if let Some(counts) = counts
        .as_object_mut()
        .filter(|_| !block.occasional.is_empty())
    {
        for (key, count) in counts {
            *count = json!(block.mean(|part| json!(part)[key].as_u64().unwrap_or(0)));
        }
    }
    counts
}

/// As C.
fn spell(term: &Term, outline: &Outline, counters: &[&str]) -> String {
    let (mut linear, mut others) = (Vec::new(), Vec::new());
    for (atom, factor) in &term.parts {
        match (atom, factor) {
            (Atom::Counter(depth), 1) => linear.push(counters[*depth].to_owned()),
            (Atom::Counter(depth), -1) => linear.push(format!("-{}", counters[*depth])),
            (Atom::Counter(depth), _) => linear.push(format!("{factor}*{}", counters[*depth])),
            (Atom::Compound(compound, _), _) => {
                let text = spell_compound(compound, outline, counters);
                others.push(match factor {
                    1 => text,
                    _ => format!("{factor} * {}", enclosed(text)),
                });
            }
            (Atom::Passes(_) | Atom::Goal, _) => {}
        }
    }
    if term.constant != 0 || term.parts.is_empty() {
        linear.push(term.constant.to_string());
    }
    [linear, others].concat().join(" + ").replace("+ -", "- ")
}

fn spell_compound(compound: &Compound, outline: &Outline, counters: &[&str]) -> String {
    let whole = |term| spell(term, outline, counters);
    let operand = |term| enclosed(whole(term));
    match compound {
        Compound::Product(a, b) => format!("{} * {}", operand(a), operand(b)),
        Compound::Quotient(a, b) => format!("{} / {}", operand(a), operand(b)),
        Compound::Remainder(a, b) => format!("{} % {}", operand(a), operand(b)),
        Compound::Minimum(a, b) => format!("min({}, {})", whole(a), whole(b)),
        Compound::Maximum(a, b) => format!("max({}, {})", whole(a), whole(b)),
        Compound::Choice(test, a, b) => {
            let test = spell_condition(test, outline, counters);
            format!("({test} ? {} : {})", whole(a), whole(b))
        }
        Compound::Loaded(array, subscripts) => {
            let subscripts = subscripts.iter().map(|term| format!("[{}]", whole(term)));
            outline.arrays[*array].name.clone() + &String::from_iter(subscripts)
        }
    }
}

fn spell_condition(condition: &Condition, outline: &Outline, counters: &[&str]) -> String {
    let (parts, operator) = match condition {
        Condition::NotNegative(term) => return spell(term, outline, counters) + " >= 0",
        Condition::Unknown => return "?".to_owned(),
        Condition::All(parts) => (parts, " && "),
        Condition::Any(parts) => (parts, " || "),
    };
    let part = |part| enclosed(spell_condition(part, outline, counters));
    Vec::from_iter(parts.iter().map(part)).join(operator)
}

fn enclosed(text: String) -> String {
    if text.contains(' ') {
        format!("({text})")
    } else {
        text
    }
}
