//! Reads C, and compares what comes out with what the C compiler makes of the same text.

mod against_compiler;
mod choices;
mod counters;
mod counts;
mod fixed;
mod fuzz;
mod headers;
mod idioms;
mod random;
mod refusals;
mod rewrites;
mod rounding;
mod spellings;
mod structs;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use kernroof_cfront::{Error, Loops, Options, Source};
use kernroof_ir::outline::{Block, Guard, Node, Outline};

fn sizes() -> BTreeMap<String, i64> {
    [("N", 40), ("M", 30), ("n", 40)]
        .map(|(name, value)| (name.to_owned(), value))
        .into()
}

fn read(text: &str) -> Result<Loops, Error> {
    Source::parse("loop.c", text.as_bytes())?.with(&sizes())
}

fn loops(text: &str) -> Loops {
    read(text).unwrap_or_else(|error| panic!("{error}\nin {text}"))
}

fn source(name: &str, text: &str, function: Option<&str>) -> Result<Source, Error> {
    let mut options = Options::default();
    options.function = function.map(str::to_owned);
    Source::parse_with(name, text.as_bytes(), &options)
}

/// The loops of `f`.
fn with(text: &str, sizes: &[(&str, i64)]) -> Result<Loops, String> {
    let sizes = sizes.iter().map(|&(name, value)| (name.to_owned(), value));
    let loops = source("loop.c", text, Some("f"))
        .unwrap()
        .with(&sizes.collect());
    loops.map_err(|error| error.to_string())
}

fn proved(text: &str, sizes: &[(&str, i64)]) -> Loops {
    in_bounds(with(text, sizes).unwrap_or_else(|error| panic!("{error}\nin {text}")))
}

fn in_bounds(loops: Loops) -> Loops {
    (loops.check_bounds()).unwrap_or_else(|error| panic!("{error}"));
    loops
}

fn flops(loops: &Loops) -> u64 {
    let mut sum = 0;
    walk(&loops.outline().body, &mut Vec::new(), &mut |block, _| {
        sum += block.operations.float64_flops + block.operations.float32_flops;
    });
    sum
}

/// Calls `visit` with each pass through a block, and the counters.
fn walk(nodes: &[Node], counters: &mut Vec<i64>, visit: &mut impl FnMut(&Block, &[i64])) {
    for node in nodes {
        match node {
            Node::Block(block) => visit(block, counters),
            Node::Loop(repeat) if !Guard::admits(repeat.guard.as_ref(), counters) => {}
            Node::Loop(repeat) => {
                let [mut counter, last] =
                    [&repeat.first, &repeat.last].map(|end| end.value(counters));
                while (last - counter) * repeat.step.signum() >= 0 {
                    counters.push(counter);
                    walk(&repeat.body, counters, visit);
                    counters.pop();
                    counter += repeat.step;
                }
            }
        }
    }
}

/// Each access in order: the array, the element's place in it, and whether it is a store.
fn accesses(outline: &Outline) -> Vec<(&str, i64, bool)> {
    let mut all = Vec::new();
    walk(&outline.body, &mut Vec::new(), &mut |block, counters| {
        let touches = block.touches.iter();
        for touch in touches.filter(|touch| Guard::admits(touch.guard.as_ref(), counters)) {
            let array = &outline.arrays[touch.array];
            let subscripts = touch.subscripts.iter().map(|term| term.value(counters));
            let bytes: i64 = subscripts.zip(&array.strides).map(|(a, b)| a * b).sum();
            all.push((
                array.name.as_str(),
                bytes / array.element_size as i64,
                touch.is_store,
            ));
        }
    });
    all
}

/// Compiles `text` into `a.out`.
fn cc(text: &str, arguments: &[&str], folder: &Path) {
    std::fs::write(folder.join("unit.c"), text).unwrap();
    let mut command = Command::new("cc");
    succeed(
        command.arg("unit.c").args(arguments).current_dir(folder),
        text,
    );
}

/// What the program `text` prints.
fn output(text: &str, flags: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    cc(text, flags, folder.path());
    succeed(&mut Command::new(folder.path().join("a.out")), text)
}

fn succeed(command: &mut Command, text: &str) -> String {
    let done = command.output().unwrap();
    let errors = String::from_utf8_lossy(&done.stderr);
    assert!(done.status.success(), "{errors}\n{text}");
    String::from_utf8(done.stdout).unwrap()
}

/// How many times more cases to draw.
fn effort() -> u64 {
    std::env::var("KERNROOF_TEST_EFFORT").map_or(1, |text| text.parse().unwrap())
}
