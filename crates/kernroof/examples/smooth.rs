//! Compiles a stencil, runs it, and says how close it comes to the roof.
//!
//! `cargo run --release --example smooth -- smooth.html` also draws the result.

#![allow(clippy::print_stdout, reason = "printing is what it is for")]

use std::error::Error;

use kernroof::stencil::Stencil;
use kernroof::{Analysis, Arguments, Executable, Layout, Place, analyze};

/// `dst[0] = 0.5 * (src[-1] + src[1])`. Each node refers to earlier ones by their numbers.
const SMOOTH: &str = r#"{
    "name": "smooth",
    "fields": [
        {"name": "dst", "spatial_dimensions": 1, "shape": [null], "layout": [0]},
        {"name": "src", "spatial_dimensions": 1, "shape": [null], "layout": [0]}
    ],
    "nodes": [
        {"integer": "-1"},
        {"integer": "0"},
        {"integer": "1"},
        {"access": {"field": 0, "offsets": [1], "components": []}},
        {"access": {"field": 1, "offsets": [0], "components": []}},
        {"access": {"field": 1, "offsets": [2], "components": []}},
        {"apply": ["add", [4, 5]]},
        {"float": "0.5"},
        {"apply": ["mul", [7, 6]]}
    ],
    "assignments": [{"target": 3, "value": 8}],
    "default_dtype": "float64"
}"#;

fn smooth(src: &[f64]) -> Result<(Vec<f64>, Analysis), Box<dyn Error>> {
    let stencil: Stencil = serde_json::from_str(SMOOTH)?;
    let executable = Executable::new(stencil.lower()?, Default::default());

    let mut dst = vec![0.0; src.len()];
    let layout = |start: u64| Layout::row_major(start, &[src.len() as i64], size_of::<f64>());
    let arguments = Arguments {
        layouts: vec![layout(dst.as_mut_ptr() as u64), layout(src.as_ptr() as u64)],
        scalars: vec![],
        place: Place::Host,
    };
    // SAFETY: the layouts are those of two arrays that outlive the call, and only `dst` is written.
    unsafe { executable.run(&arguments) }?;
    // SAFETY: the same arrays, which an analysis only reads.
    let analysis = unsafe { analyze(&executable, &arguments, &Default::default(), || false) }?;
    Ok((dst, analysis))
}

fn main() -> Result<(), Box<dyn Error>> {
    let wave = Vec::from_iter((0..1 << 24).map(|at| f64::from(at).sin()));
    let (_, analysis) = smooth(&wave)?;
    println!("{analysis}");
    if let Some(path) = std::env::args_os().nth(1) {
        std::fs::write(path, analysis.to_html()?)?;
    }
    Ok(())
}

#[test]
fn a_smoothed_parabola_lies_one_higher_and_has_a_page() {
    let parabola = Vec::from_iter((0..1000).map(|at| f64::from(at * at)));
    let (smoothed, analysis) = smooth(&parabola).unwrap();
    assert!((1..999).all(|at| smoothed[at] == parabola[at] + 1.0));
    assert_eq!(analysis.flops().0, 2.0 * 998.0);
    assert!(analysis.to_html().unwrap().contains("<h1>smooth</h1>"));
}
