//! An outline's loops, accesses and operation counts in words.

use kernroof_ir::outline::{Block, Index, Node, Outline};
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
fn spell(index: &Index, outline: &Outline, counters: &[&str]) -> String {
    let both = |pair: &[Index; 2]| pair.each_ref().map(|it| spell(it, outline, counters));
    let joined = |pair, operator| {
        both(pair)
            .map(|it| {
                if it.contains(' ') {
                    format!("({it})")
                } else {
                    it
                }
            })
            .join(operator)
    };
    match index {
        Index::Linear { constant, slopes } => {
            let terms = slopes.iter().zip(counters).filter(|it| *it.0 != 0);
            let mut terms = Vec::from_iter(terms.map(|(slope, counter)| match slope {
                1 => counter.to_string(),
                -1 => format!("-{counter}"),
                _ => format!("{slope}*{counter}"),
            }));
            if *constant != 0 || terms.is_empty() {
                terms.push(constant.to_string());
            }
            terms.join(" + ").replace("+ -", "- ")
        }
        Index::Sum(pair) => both(pair).join(" + "),
        Index::Product(pair) => joined(pair, " * "),
        Index::Quotient(pair) => joined(pair, " / "),
        Index::Remainder(pair) => joined(pair, " % "),
        Index::Minimum(pair) => format!("min({})", both(pair).join(", ")),
        Index::Maximum(pair) => format!("max({})", both(pair).join(", ")),
        Index::Loaded { array, subscripts } => {
            let subscripts = subscripts
                .iter()
                .map(|it| format!("[{}]", spell(it, outline, counters)));
            outline.arrays[*array].name.clone() + &String::from_iter(subscripts)
        }
    }
}
