//! Every compiler that is installed takes the vector schedules, for processors that the host may not be.
//!
//! `KERNROOF_TEST_COMPILERS` names further ones, separated by colons.

use kernroof_codegen::cpu::{Cpu, Schedule, generate};
use kernroof_toolchain::CCompiler;

use super::cases::Case;
use super::{layouts, on_all_cores, seeds};
use crate::verify::MiniatureRun;
use crate::{Arguments, Place};

const PROCESSORS: [(&str, usize); 2] = [("haswell", 32), ("skylake-avx512", 64)];

fn compilers() -> Vec<CCompiler> {
    let named = std::env::var("KERNROOF_TEST_COMPILERS").unwrap_or_default();
    let named = named
        .split_terminator(':')
        .map(|name| CCompiler::from_command(name).unwrap());
    let usual = ["gcc", "clang"]
        .into_iter()
        .flat_map(CCompiler::from_command);
    usual.chain(named).collect()
}

/// Whether the case had any vectors to compile.
fn compiles(Case { miniature, scalars }: Case, random: &mut fastrand::Rng) -> bool {
    let like = Arguments {
        layouts: Vec::new(),
        scalars,
        place: Place::Host,
    };
    let mut has_vectors = false;
    let _ = MiniatureRun::new(&miniature, &[], &like)
        .unwrap()
        .run(|sweep, _| {
            for (architecture, vector_bytes) in PROCESSORS {
                let cpu = Cpu {
                    vector_bytes,
                    core_cache_bytes: random.choice([0, 1 << 20]).unwrap(),
                };
                let schedule = random.choice(Schedule::candidates(sweep, cpu, 1)).unwrap();
                if schedule == Schedule::Plain {
                    continue;
                }
                has_vectors = true;
                let source = generate(sweep, schedule).source;
                for compiler in compilers() {
                    if let Err(error) = compiler.check_for(architecture, &source) {
                        panic!("{source}\n{architecture}: {error}");
                    }
                }
            }
            Ok(())
        });
    has_vectors
}

#[test]
fn random_rules_compile_for_avx2_and_avx512() {
    on_all_cores(seeds(9 << 20, 12), |seed| {
        let random = &mut fastrand::Rng::with_seed(seed);
        (0..20).any(|_| match seed % 4 {
            _ if seed % 6 == 5 => compiles(super::columns::draw(random, true), random),
            0 => compiles(Case::draw_reducing(random, true), random),
            1 => compiles(layouts::draw(random), random),
            _ => compiles(Case::draw(random, true), random),
        })
    });
}

#[test]
fn floats_to_integers_compile_for_avx2_and_avx512() {
    use kernroof_ir::Type::*;
    for (from, to) in [(Float32, Int64), (Float32, UInt64), (Float64, Int8)] {
        let random = &mut fastrand::Rng::with_seed(0);
        assert!(compiles(Case::conversion(from, to), random));
    }
}
