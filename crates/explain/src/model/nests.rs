//! An outline's loops, accesses and operation counts in words.

use kernroof_ir::OperationCounts;
use kernroof_ir::outline::{Atom, Block, Compound, Condition, Node, Outline, Term};
use kernroof_results::prediction::{Array, Count, Loop, Nests, Operations};

/// What an outline does, in the order of the source.
pub(super) fn describe(outline: &Outline) -> Nests {
    let mut nests = Nests::default();
    nests
        .arrays
        .extend(outline.arrays.iter().map(|array| Array {
            name: array.name.clone(),
            dtype: array.element.clone(),
            shape: array.shape.clone(),
        }));
    visit(&mut nests, outline, &outline.body, &mut Vec::new());
    nests
}

fn visit<'a>(nests: &mut Nests, outline: &Outline, body: &'a [Node], counters: &mut Vec<&'a str>) {
    for node in body {
        match node {
            Node::Loop(repeat) => {
                nests.loops.push(Loop {
                    counter: repeat.counter.clone(),
                    depth: counters.len(),
                    line: repeat.line,
                    first: spell(&repeat.first, outline, counters),
                    last: spell(&repeat.last, outline, counters),
                    step: repeat.step,
                });
                match &repeat.body[..] {
                    [Node::Block(block)] => nests.operations.push(mean_counts(block)),
                    [] => nests.operations.push(Operations::default()),
                    _ => {}
                }
                counters.push(&repeat.counter);
                visit(nests, outline, &repeat.body, counters);
                counters.pop();
            }
            Node::Block(block) => add_accesses(nests, outline, block, counters),
        }
    }
}

fn add_accesses(nests: &mut Nests, outline: &Outline, block: &Block, counters: &[&str]) {
    for touch in &block.touches {
        let all = if touch.is_store {
            &mut nests.writes
        } else {
            &mut nests.reads
        };
        let known = (all.entry(outline.arrays[touch.array].name.clone())).or_default();
        let subscripts = touch.subscripts.iter();
        let subscripts = Vec::from_iter(subscripts.map(|term| spell(term, outline, counters)));
        if !known.contains(&subscripts) {
            known.push(subscripts);
        }
    }
}

fn mean_counts(block: &Block) -> Operations {
    let mean = |count: fn(&OperationCounts) -> u64| Count(block.mean(count));
    Operations {
        loads: mean(|counts| counts.loads),
        stores: mean(|counts| counts.stores),
        additions: mean(|counts| counts.additions),
        multiplications: mean(|counts| counts.multiplications),
        multiply_adds: mean(|counts| counts.multiply_adds),
        divisions: mean(|counts| counts.divisions),
        square_roots: mean(|counts| counts.square_roots),
        calls: mean(|counts| counts.calls),
        others: mean(|counts| counts.others),
        float32_flops: mean(|counts| counts.float32_flops),
        float64_flops: mean(|counts| counts.float64_flops),
    }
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
