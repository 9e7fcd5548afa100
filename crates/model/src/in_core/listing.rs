//! A compiler's assembly, and the innermost loops in it.
//!
//! Loops come from the flow of control, not from the order of the text: compilers put a loop's head
//! last, and its rare paths after the function's end. `.loc` directives tell their source lines.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use super::instruction::{Flow, Instruction, Kind};
use super::syntax::{aarch64, x86};

/// The branches on a comparison that has met a NaN.
const NAN_TESTS: [&str; 6] = ["jp", "jnp", "bvs", "b.vs", "bvc", "b.vc"];

/// The assembly of a translation unit, for x86-64 in AT&T syntax or for 64-bit Arm.
#[derive(Debug)]
pub struct Listing {
    pub(super) instructions: Vec<Instruction>,
    /// In the order of the text.
    pub(super) loops: Vec<AssemblyLoop>,
    is_arm: bool,
}

/// A loop with no other inside it.
#[derive(Debug)]
pub(super) struct AssemblyLoop {
    pub label: String,
    /// From its head on. Both sides of a branch are here.
    pub body: Vec<Instruction>,
    /// For each of those, the places in the body that can come next. The head's is zero.
    pub successors: Vec<Vec<usize>>,
    /// The shortest way round. Where each side of a branch steps the pointers, this does it once.
    pub round: Vec<Instruction>,
    /// The shortest way from its end to its next start, if it is in another loop.
    pub restart: Vec<Instruction>,
}

impl Listing {
    /// Finds the loops in `text`. What is not understood is passed over. Scalable vectors have
    /// `vector_bytes`.
    pub fn parse(text: &str, vector_bytes: usize) -> Self {
        let is_arm = !text.contains('%') || text.contains("\t.arch armv");
        let is_arm = is_arm || text.contains("%function") || text.contains("// %bb");
        let (mut instructions, mut labels) = (Vec::new(), HashMap::new());
        let (mut functions, mut line) = (BTreeMap::new(), None);
        for row in text.lines() {
            let comment = if is_arm { "//" } else { "#" };
            let row = row.split(comment).next().unwrap_or_default().trim();
            let (word, rest) = row.split_once(char::is_whitespace).unwrap_or((row, ""));
            if let Some(label) = word.strip_suffix(':') {
                labels.insert(label, instructions.len());
                if !label.starts_with(".L") {
                    functions.insert(instructions.len(), label);
                }
            } else if word == ".loc" {
                let number = rest.split_whitespace().nth(1);
                line = number
                    .and_then(|number| number.parse().ok())
                    .filter(|&line| line > 0);
            } else if word.starts_with(|letter: char| letter.is_ascii_alphabetic()) {
                let parsed = if is_arm {
                    aarch64::parse(word, rest, vector_bytes)
                } else {
                    x86::parse(word, rest)
                };
                instructions.push(Instruction {
                    text: format!("{word:<15} {}", rest.trim()).trim_end().into(),
                    line,
                    ..parsed
                });
            }
        }
        let graph = Graph::new(&instructions, &labels, &functions);
        let copied = |places: &[usize]| {
            places
                .iter()
                .map(|&place| instructions[place].clone())
                .collect()
        };
        let describe = |(head, members): (usize, Vec<usize>)| {
            let mut targets =
                instructions
                    .iter()
                    .filter_map(|instruction| match &instruction.flow {
                        Flow::Branch(label) | Flow::Jump(label) => Some(label),
                        _ => None,
                    });
            let label = targets.find(|label| labels.get(label.as_str()) == Some(&head));
            let places = HashMap::<usize, usize>::from_iter(members.iter().copied().zip(0..));
            let place = |next: &usize| places.get(next).copied();
            let inside = |&at: &usize| graph.0[at].iter().filter_map(place).collect();
            let set = BTreeSet::from_iter(members.iter().copied());
            AssemblyLoop {
                successors: members.iter().map(inside).collect(),
                label: label.cloned().unwrap_or_default(),
                body: copied(&members),
                round: copied(&graph.way_round(head, &set)),
                restart: copied(&graph.way_back(&set)),
            }
        };
        let loops = graph.innermost_loops(functions.keys().copied());
        Self {
            loops: loops.into_iter().map(describe).collect(),
            instructions,
            is_arm,
        }
    }

    /// Whether it is for 64-bit Arm.
    pub fn is_arm(&self) -> bool {
        self.is_arm
    }
}

/// The successors of each instruction.
struct Graph(Vec<Vec<usize>>);

impl Graph {
    fn new(
        instructions: &[Instruction],
        labels: &HashMap<&str, usize>,
        functions: &BTreeMap<usize, &str>,
    ) -> Self {
        let has_root = instructions
            .iter()
            .any(|instruction| instruction.kind == Kind::Root);
        let is_nan_test =
            |own: &Instruction| NAN_TESTS.contains(&own.text.split(' ').next().unwrap_or(""));
        let tests_for_nan = instructions.iter().any(is_nan_test);
        let local = |label: &str| {
            labels
                .get(label)
                .copied()
                .filter(|_| label.starts_with(".L"))
        };
        let successors = |(at, own): (usize, &Instruction)| {
            let next = Some(at + 1).filter(|next| !functions.contains_key(next));
            let all = match (&own.flow, own.callee()) {
                // Beside the instruction, this call only sets errno for a negative argument.
                (_, Some("sqrt" | "sqrtf")) if has_root => [None, None],
                // This one only mends a complex product that came out as NaN.
                (_, Some("__muldc3" | "__mulsc3")) if tests_for_nan => [None, None],
                (Flow::Next, _) => [next, None],
                (Flow::Branch(label), _) => [local(label), next],
                (Flow::Jump(label), _) => [local(label), None],
                (Flow::Leave, _) => [None, None],
            };
            let all = all.into_iter().flatten();
            Vec::from_iter(all.filter(|&next| next < instructions.len()))
        };
        Self(instructions.iter().enumerate().map(successors).collect())
    }

    /// The head of each, and its members in an order in which they can run.
    fn innermost_loops(&self, entries: impl Iterator<Item = usize>) -> Vec<(usize, Vec<usize>)> {
        let (rank, back_edges) = self.search(entries);
        let mut predecessors = vec![Vec::new(); self.0.len()];
        for (from, successors) in self.0.iter().enumerate() {
            successors
                .iter()
                .for_each(|&to| predecessors[to].push(from));
        }
        let cycle = |head: usize, latch: usize| {
            let (mut members, mut open) = (BTreeSet::from([head]), vec![latch]);
            while let Some(at) = open.pop() {
                // A jump into the middle of the loop comes from something that ends later.
                if rank[at] > 0 && rank[at] < rank[head] && members.insert(at) {
                    if back_edges.contains_key(&at) {
                        return None;
                    }
                    open.extend(&predecessors[at]);
                }
            }
            Some(members)
        };
        // An outer loop may share the head, so each way back is judged alone.
        let body = |(&head, latches): (&usize, &Vec<usize>)| {
            let cycles = latches.iter().filter_map(|&latch| cycle(head, latch));
            let mut members = Vec::from_iter(BTreeSet::from_iter(cycles.flatten()));
            members.sort_by_key(|&member| std::cmp::Reverse(rank[member]));
            (!members.is_empty()).then_some((head, members))
        };
        back_edges.iter().filter_map(body).collect()
    }

    /// The fewest of `members` that lead from `head` back to it.
    fn way_round(&self, head: usize, members: &BTreeSet<usize>) -> Vec<usize> {
        self.shortest_way(
            [head],
            |next| members.contains(&next),
            |_, next| next == head,
        )
    }

    /// The fewest instructions outside `members` that lead from them back to them.
    fn way_back(&self, members: &BTreeSet<usize>) -> Vec<usize> {
        let is_outside = |at| !members.contains(&at);
        let returns = |at, next| is_outside(at) && !is_outside(next);
        let mut way = self.shortest_way(members.iter().copied(), is_outside, returns);
        way.retain(|&at| is_outside(at));
        way
    }

    /// A breadth-first search from any of `starts`, up to the first edge that `arrives`.
    fn shortest_way(
        &self,
        starts: impl IntoIterator<Item = usize>,
        may_pass: impl Fn(usize) -> bool,
        arrives: impl Fn(usize, usize) -> bool,
    ) -> Vec<usize> {
        let (mut came_from, mut open) = (HashMap::new(), VecDeque::from_iter(starts));
        while let Some(at) = open.pop_front() {
            for &next in &self.0[at] {
                if arrives(at, next) {
                    let way = std::iter::successors(Some(at), |at| came_from.get(at).copied());
                    return Vec::from_iter(way).into_iter().rev().collect();
                } else if may_pass(next) && !came_from.contains_key(&next) {
                    came_from.insert(next, at);
                    open.push_back(next);
                }
            }
        }
        Vec::new()
    }

    /// A depth-first search: when each instruction was finished, from 1, and for each head of a
    /// loop the instructions that go back to it.
    fn search(
        &self,
        entries: impl Iterator<Item = usize>,
    ) -> (Vec<usize>, BTreeMap<usize, Vec<usize>>) {
        let (mut rank, mut seen) = (vec![0; self.0.len()], vec![false; self.0.len()]);
        let (mut back_edges, mut finished) = (BTreeMap::<_, Vec<_>>::new(), 0);
        for entry in entries.chain([0]).filter(|&entry| entry < self.0.len()) {
            let is_new = !std::mem::replace(&mut seen[entry], true);
            let mut path = Vec::from_iter(is_new.then_some((entry, 0)));
            while let Some((at, tried)) = path.pop() {
                let Some(&next) = self.0[at].get(tried) else {
                    finished += 1;
                    rank[at] = finished;
                    continue;
                };
                path.push((at, tried + 1));
                if !std::mem::replace(&mut seen[next], true) {
                    path.push((next, 0));
                } else if rank[next] == 0 {
                    back_edges.entry(next).or_default().push(at);
                }
            }
        }
        (rank, back_edges)
    }
}

impl AssemblyLoop {
    pub fn text(&self) -> String {
        let rows = self
            .body
            .iter()
            .map(|instruction| format!("    {}\n", instruction.text));
        format!("{}:\n{}", self.label, String::from_iter(rows))
    }
}
