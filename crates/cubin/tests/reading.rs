//! Cubins of each generation, held against their source and against NVIDIA's disassembler.

use std::path::Path;
use std::process::Command;

use kernroof_cubin::{Cubin, Function, INSTRUCTION_BYTES, Opcode, awaited};
use kernroof_cuda::Nvrtc;

const SOURCE: &str = include_str!("kernels.cu");
const GENERATIONS: [(u32, u32); 5] = [(7, 5), (8, 6), (9, 0), (10, 0), (12, 0)];

fn compiled(capability: (u32, u32), options: &[&str]) -> Vec<u8> {
    let compiled = Nvrtc::get().unwrap().compile(SOURCE, capability, options);
    compiled.unwrap().image
}

fn line_with(comment: &str) -> u32 {
    let mut lines = SOURCE.lines();
    lines.position(|line| line.ends_with(comment)).unwrap() as u32 + 1
}

fn lines_at(function: &Function, at: usize) -> Vec<u32> {
    function.lines.places(at).map(|place| place.line).collect()
}

fn having(function: &Function, opcode: Opcode) -> Vec<usize> {
    let all = 0..function.instructions.len();
    Vec::from_iter(all.filter(|&at| function.instructions[at].opcode == opcode))
}

#[test]
#[ignore = "needs NVRTC"]
fn loops_waits_spills_and_inlined_lines_are_those_of_the_source_needing_nvrtc() {
    for capability in GENERATIONS {
        let image = compiled(capability, &["-lineinfo"]);
        let cubin = Cubin::read(&image).unwrap();
        let [every, crowded, chase] =
            ["every", "crowded", "chase"].map(|name| cubin.function(name).unwrap());

        for at in having(&every, Opcode::Float64) {
            let found = (lines_at(&every, at), every.instructions[at].depth);
            let inlined = (vec![line_with("double"), line_with("call")], 1);
            assert!(found == inlined || found == (vec![line_with("inner")], 2));
        }
        assert!(every.local_bytes >= 160 && !every.instructions.iter().any(|one| one.is_spill));

        let local = having(&crowded, Opcode::Local);
        assert!(!local.is_empty() && local.iter().all(|&at| crowded.instructions[at].is_spill));
        assert_eq!(crowded.registers, 64);

        let waits = (0..chase.instructions.len())
            .filter_map(|at| awaited(&chase.instructions, at, |what| what == Opcode::GlobalLoad));
        let waits = Vec::from_iter(waits.flat_map(|load| lines_at(&chase, load)));
        assert!(!waits.is_empty() && waits.iter().all(|&line| line == line_with("load")));
        let declared = chase.lines.declaration().unwrap();
        assert_eq!(
            (declared.line, chase.local_bytes),
            (line_with("declaration"), 0)
        );
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn a_cubin_without_lines_has_its_instructions_needing_nvrtc() {
    let image = compiled((9, 0), &[]);
    let cubin = Cubin::read(&image).unwrap();
    let every = cubin.function("every").unwrap();
    assert!(every.lines.declaration().is_none() && !having(&every, Opcode::Float64).is_empty());
    assert!(cubin.symbols().any(|name| name == "chase") && cubin.function("absent").is_none());
}

#[test]
#[ignore = "needs NVRTC"]
fn a_damaged_cubin_is_read_as_far_as_it_goes_needing_nvrtc() {
    let (image, mut random) = (
        compiled((9, 0), &["-lineinfo"]),
        fastrand::Rng::with_seed(1),
    );
    let mut read = 0;
    for _ in 0..300 {
        let mut damaged = image.clone();
        (0..40).for_each(|_| damaged[random.usize(..image.len())] = random.u8(..));
        if let Some(every) = Cubin::read(&damaged).and_then(|cubin| cubin.function("every")) {
            for at in 0..every.instructions.len() {
                awaited(&every.instructions, at, |_| true);
                read += every.lines.places(at).count();
            }
        }
    }
    assert!(read > 0 && Cubin::read(&image[..100]).is_none());
}

fn class_of(mnemonic: &str) -> Opcode {
    match mnemonic.split('.').next().unwrap() {
        // Compilers load constants with it.
        "HFMA2" if mnemonic.contains("MMA") => Opcode::Other,
        "FADD" | "FMUL" | "FFMA" | "HADD2" | "HMUL2" | "HFMA2" => Opcode::Float,
        "DADD" | "DMUL" | "DFMA" | "DSETP" => Opcode::Float64,
        "F2F" if mnemonic.contains("F64") => Opcode::Float64Conversion,
        "MUFU" => Opcode::SpecialFunction,
        "LD" | "LDG" | "LDGSTS" => Opcode::GlobalLoad,
        "ST" | "STG" => Opcode::GlobalStore,
        "LDS" | "STS" => Opcode::Shared,
        "LDL" | "STL" => Opcode::Local,
        "ATOM" | "ATOMG" | "ATOMS" | "RED" | "REDG" => Opcode::Atomic,
        "BAR" => Opcode::Barrier,
        "NOP" => Opcode::Padding,
        _ => Opcode::Other,
    }
}

/// With inlined lines. The tool is that of NVIDIA's wheel, or else on the path.
fn disassembled(image: &[u8]) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, image).unwrap();
    let wheels = std::env::var("KERNROOF_CUDA_PATH").unwrap_or_default();
    let tool = Some(Path::new(&wheels).join("nvidia/cu13/bin/nvdisasm"));
    let tool = tool
        .filter(|tool| tool.exists())
        .unwrap_or("nvdisasm".into());
    let done = Command::new(tool)
        .args(["-c", "-gi"])
        .arg(file.path())
        .output();
    String::from_utf8(done.unwrap().stdout).unwrap()
}

#[test]
#[ignore = "needs NVRTC and nvdisasm"]
fn each_instruction_has_the_class_and_lines_that_nvidia_gives_it_needing_nvdisasm() {
    for capability in GENERATIONS {
        let image = compiled(capability, &["-lineinfo"]);
        let cubin = Cubin::read(&image).unwrap();
        let (mut function, mut lines, mut is_listing) = (Function::default(), Vec::new(), false);
        let mut compared = 0;
        for text in disassembled(&image).lines().map(str::trim) {
            if let Some(name) = text.strip_prefix(".text.") {
                function = cubin.function(name.trim_end_matches(':')).unwrap();
            } else if let Some(place) = text.strip_prefix("//## File") {
                lines.retain(|_| is_listing);
                let number = place.split(", line ").nth(1).unwrap().split(' ').next();
                lines.push(number.unwrap().parse::<u32>().unwrap());
                is_listing = true;
            } else if let Some((offset, rest)) = text
                .strip_prefix("/*")
                .and_then(|text| text.split_once("*/"))
            {
                let at = usize::from_str_radix(offset, 16).unwrap() / INSTRUCTION_BYTES;
                let mut words = rest.split([' ', ';']);
                let mnemonic = words.find(|word| word.starts_with(char::is_alphabetic));
                let expected = (class_of(mnemonic.unwrap()), lines.clone());
                let found = (function.instructions[at].opcode, lines_at(&function, at));
                assert_eq!(found, expected, "{text} for {capability:?}");
                (is_listing, compared) = (false, compared + 1);
            }
        }
        assert!(compared > 500);
    }
}
