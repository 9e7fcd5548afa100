//! Runs generated CUDA C on the CPU, under the address and undefined-behaviour sanitizers.
//!
//! All memory outside the arrays' spans is poisoned, and a misaligned pack is an error, as it is
//! on a GPU.

use std::fmt::Write;
use std::fs::{self, File};
use std::ops::Range;
use std::process::Command;

use kernroof_codegen::gpu::partials::{Folding, generate_fold};
use kernroof_codegen::gpu::{Grid, Schedule, generate};
use kernroof_codegen::{Generated, Sweep};
use kernroof_ir::ArrayId;

use crate::Arguments;

/// The arguments lie in one buffer, with room before the first, that nothing else is using.
pub(super) fn run(sweep: &Sweep, schedule: Schedule, arguments: &Arguments) {
    let (program, grid) = generate(sweep, schedule);
    let calls = [(arguments.clone(), program.layout_words.clone())];
    let shared_bytes = Some(schedule.shared_bytes(sweep)).filter(|&bytes| bytes > 0);
    launch(
        (&program, grid, shared_bytes),
        &spans(sweep, arguments),
        &calls,
    );
}

/// The addresses of each array.
pub(super) fn spans(sweep: &Sweep, arguments: &Arguments) -> Vec<Range<u64>> {
    let size = |array| sweep.placement().element_size(ArrayId(array));
    let layouts = arguments.layouts.iter().zip(0..);
    Vec::from_iter(layouts.map(|(layout, at)| layout.addresses(size(at))))
}

/// Launches the code of a `sweep`, and folds its partials, if it has any, in the `room`.
pub(super) fn launch_and_fold(
    sweep: &Sweep,
    code @ (_, grid, _): (&Generated, Grid, Option<i64>),
    spans: &[Range<u64>],
    (arguments, words): (Arguments, Vec<i64>),
    room: Range<u64>,
) {
    let call = |words| [(arguments.clone(), words)];
    if !sweep.reduces() {
        return launch(code, spans, &call(words));
    }
    let (folding, fold) = (Folding::new(sweep.body(), grid, 32), generate_fold(sweep));
    let scratch = room.start..room.start + folding.scratch_bytes();
    assert!(scratch.end <= room.end);
    let spans = &[spans, &[scratch]].concat();
    launch(
        code,
        spans,
        &call([words, vec![room.start as i64]].concat()),
    );
    for (grid, words) in folding.launches(room.start) {
        launch(
            (&fold, grid, Some(0)),
            spans,
            &call([&fold.layout_words[..], &words].concat()),
        );
    }
}

/// Makes `calls`, each with its layout words, on `spans` of one buffer. A kernel whose threads work
/// together comes with the size of its shared memory.
pub(super) fn launch(
    (program, grid, shared_bytes): (&Generated, Grid, Option<i64>),
    spans: &[Range<u64>],
    calls: &[(Arguments, Vec<i64>)],
) {
    let start = spans.iter().map(|span| span.start).min().unwrap() / 128 * 128;
    let bytes = (spans.iter().map(|span| span.end).max().unwrap() - start) as usize;

    let together = shared_bytes.map_or("", |_| "#define TOGETHER\n");
    let mut text = format!(
        "{together}{}\n{}\n",
        include_str!("emulator.h"),
        program.source
    );
    if let Some(bytes @ 1..) = shared_bytes {
        text += &format!("Pack<char, 16> shared[{}];\n", (bytes + 15) / 16);
    }
    let mut line = |line: String| writeln!(text, "{line}").unwrap();
    line(format!(
        "alignas(128) char all[{bytes} + 8192], *const memory = all + 4096;\nint main() {{"
    ));
    line(format!(
        "read(0, memory, {bytes});\n__asan_poison_memory_region(all, sizeof all);"
    ));
    for span in spans {
        line(format!(
            "__asan_unpoison_memory_region(memory + {}, {});",
            span.start - start,
            span.end - span.start
        ));
    }
    let ([a, b, c], [x, y, z]) = (grid.blocks, grid.threads);
    line(format!(
        "gridDim = {{{a}, {b}, {c}}}, blockDim = {{{x}, {y}, {z}}};"
    ));
    let is_address = |word: u64| (start..=start + bytes as u64).contains(&word);
    for (arguments, layout_words) in calls {
        let words = arguments.words(&[]).into_iter().enumerate();
        let words = words.map(|(at, word)| {
            if at < arguments.layouts.len() {
                format!("memory + {}", word - start)
            } else {
                format!("Word{{{word}u}}")
            }
        });
        let layout = layout_words.iter().map(|&word| {
            if is_address(word as u64) {
                format!("(long long)(memory + {})", word as u64 - start)
            } else {
                word.to_string()
            }
        });
        let layout = format!("{{{}}}", Vec::from_iter(layout).join(", "));
        let words = Vec::from_iter(words.chain((!layout_words.is_empty()).then_some(layout)));
        let call = format!("{}({});", program.entry, words.join(", "));
        line(match shared_bytes {
            Some(_) => format!("EACH(blockIdx, gridDim) run_together([] {{ {call} }});"),
            None => format!("EACH(blockIdx, gridDim) EACH(threadIdx, blockDim) {call}"),
        });
    }
    line(format!(
        "__asan_unpoison_memory_region(all, sizeof all);\nwrite(1, memory, {bytes});\n}}"
    ));

    // SAFETY: the caller's promise.
    let memory = unsafe { std::slice::from_raw_parts_mut(start as *mut u8, bytes) };
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    fs::write(path("kernel.cpp"), &text).unwrap();
    fs::write(path("input"), &memory).unwrap();
    let flags = [
        "-w",
        "-ffp-contract=off",
        "-fno-builtin",
        "-fsanitize=address,undefined",
        "-fno-sanitize-recover=all",
    ];
    succeed(
        Command::new("c++")
            .args(flags)
            .arg(path("kernel.cpp"))
            .arg("-o")
            .arg(path("kernel")),
        &program.source,
    );
    let mut kernel = Command::new(path("kernel"));
    kernel
        .env("ASAN_OPTIONS", "detect_leaks=0")
        .stdin(File::open(path("input")).unwrap());
    memory.copy_from_slice(&succeed(&mut kernel, &program.source));
}

fn succeed(command: &mut Command, source: &str) -> Vec<u8> {
    let output = command.output().expect("this test needs a C++ compiler");
    assert!(
        output.status.success(),
        "{source}\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    output.stdout
}
