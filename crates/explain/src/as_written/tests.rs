//! Tests with the real compilers.

mod running;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use kernroof_cfront::{Loops, Source};
use kernroof_model::cpu::{self, Hierarchy};
use kernroof_model::in_core::{InCore, assumed_costs};

use super::*;

const TRIAD: &str =
    "double a[N], b[N], c[N], s;\nfor (int i = 0; i < N; i++)\n  a[i] = b[i] + s * c[i];\n";

static HOST: LazyLock<Hierarchy> =
    LazyLock::new(|| Hierarchy::from_probe(&crate::machine::probe_briefly().unwrap()).unwrap());

fn loops(text: &str, size: i64) -> Loops {
    let source = Source::parse("test.c", text.as_bytes()).unwrap();
    let sizes = BTreeMap::from_iter(source.sizes().iter().map(|name| (name.clone(), size)));
    source.with(&sizes).unwrap()
}

fn native() -> Build {
    Build::choose(None, None, &[]).unwrap()
}

/// A build for Haswell by each compiler that is installed.
fn haswell_builds() -> Vec<Build> {
    let build = |name| Build::choose(Some(name), Some("-O3 -march=haswell"), &[]).ok();
    let names = ["gcc", "clang", "clang-14"]
        .into_iter()
        .filter(|_| cfg!(target_arch = "x86_64"));
    names.filter_map(build).collect()
}

fn analyse(text: &str, build: &Build, options: InCoreOptions) -> Result<Vec<InCore>, Error> {
    let machine = Hierarchy {
        instructions: assumed_costs(4.0, 8.0, 16.0),
        overlap: None,
        ..HOST.clone()
    };
    let loops = loops(text, 4096);
    in_core(
        &loops.as_written().text,
        loops.outline(),
        build,
        &machine,
        &options,
    )
}

fn with_tool(tool: Tool) -> InCoreOptions {
    InCoreOptions {
        tool,
        ..InCoreOptions::default()
    }
}

fn bound(text: &str, build: &Build) -> Vec<InCore> {
    analyse(text, build, with_tool(Tool::Analytic)).unwrap()
}

#[test]
fn the_vector_body_is_found_among_remainders_and_copies_for_overlapping_arrays() {
    let pointers = "void f(int N, double *a, double *b, double *c, double s) {\n\
                    for (int i = 0; i < N; i++) a[i] = b[i] + s * c[i]; }";
    for (build, text) in haswell_builds()
        .iter()
        .flat_map(|build| [(build, TRIAD), (build, pointers)])
    {
        let [found] = &bound(text, build)[..] else {
            panic!()
        };
        assert!(
            found.assembly.as_ref().unwrap().contains("%ymm"),
            "{found:?}"
        );
        // A store, or two loads, in a cycle for four elements, however the loop is unrolled.
        assert!((found.non_overlapping.0 - 0.25).abs() < 1e-9, "{found:?}");
    }
}

#[test]
fn sums_of_columns_are_not_mistaken_for_the_loop_that_clears_them() {
    let text = "double a[M][N], y[N];\nfor (long i = 0; i < N; i++) {\n double sum = 0;\n\
                for (long j = 0; j < M; j++)\n  sum += a[j][i];\n y[i] = sum;\n}";
    for build in haswell_builds() {
        let found = bound(text, &build).remove(0);
        assert!(
            found.assembly.as_ref().unwrap().contains("vadd"),
            "{found:?}"
        );
    }
}

#[test]
fn vectors_across_columns_are_passes_of_the_outer_loop() {
    let text = "double a[M][N], b[M][N];\nfor (long i = 1; i < N - 1; i++)\n\
                for (long j = 1; j < M - 1; j++)\n\
                b[j][i] = a[j - 1][i] + a[j + 1][i] + a[j][i - 1] + a[j][i + 1];";
    let loops = loops(text, 3001);
    for build in haswell_builds() {
        let is_vectorised = bound(text, &build)
            .remove(0)
            .assembly
            .unwrap()
            .contains("vaddpd");
        let found = reorderings(&loops.as_written().text, loops.outline(), &build, &HOST);
        let is_merged = |change: &cpu::Reordering| change.to_string().contains("passes of loop i");
        // The vectors of clang are in a copy for rows of one element.
        let is_across = is_vectorised && build.command().starts_with("gcc");
        assert_eq!(found.unwrap().iter().any(is_merged), is_across);
    }
}

#[test]
fn each_nest_gets_its_own_loop() {
    let text = "double a[N][N], b[N][N], s;\n\
                for (int j = 0; j < N; j++)\n for (int i = 0; i < N; i++)\n  a[j][i] = s / b[j][i];\n\
                for (int i = 1; i < N; i++)\n b[0][i] = b[0][i - 1] * s;\n\
                for (int i = 0; i < N; i++)\n a[0][i] += s;\n";
    for build in haswell_builds() {
        let found = bound(text, &build);
        let has = |at: usize, word| found[at].assembly.as_ref().unwrap().contains(word);
        assert!(
            has(0, "vdivpd") && has(1, "vmulsd") && has(2, "vaddpd"),
            "{found:?}"
        );
        assert_eq!(found[0].limit, "division and roots");
        assert!(
            found[1].latency.0 >= 4.0 && found[2].latency.0 < 0.5,
            "{found:?}"
        );
    }
}

#[test]
fn a_sum_waits_for_each_addition_unless_it_may_be_reordered() {
    let text = "double a[N], s;\nfor (int i = 0; i < N; i++)\n s += a[i];";
    for build in haswell_builds() {
        assert_eq!(bound(text, &build)[0].latency.0, 4.0);
        let flags = Some("-O3 -march=haswell -ffast-math");
        let fast = Build::choose(Some(build.compiler.command()), flags, &[]).unwrap();
        assert!(bound(text, &fast)[0].latency.0 <= 1.0);
    }
}

#[test]
fn library_calls_count_except_that_which_only_sets_errno() {
    let text =
        |call| format!("double a[N], b[N];\nfor (int i = 0; i < N; i++)\n a[i] = {call}(b[i]);");
    for build in haswell_builds() {
        assert_eq!(bound(&text("exp"), &build)[0].limit, "the maths library");
        assert_eq!(bound(&text("sqrt"), &build)[0].limit, "division and roots");
    }
}

#[test]
fn a_loop_that_became_memset_is_labelled() {
    for build in haswell_builds() {
        let rows = "double a[N][N];\nfor (int j = 0; j < N; j++)\n for (int i = 1; i < N; i++)\n a[j][i] = 0;";
        for text in [
            "double a[N];\nfor (int i = 0; i < N; i++)\n a[i] = 0;",
            rows,
        ] {
            let found = bound(text, &build);
            assert!(found[0].method.contains("calls memset"), "{found:?}");
        }
    }
}

#[test]
fn a_loop_that_is_unrolled_completely_costs_what_a_flat_one_does() {
    let flat = "double a[N], b[N];\nfor (int i = 0; i < N; i++)\n a[i] = 1 / b[i];";
    let nested = "double a[N][4], b[N][4];\nfor (int i = 0; i < N; i++)\n\
                  for (int k = 0; k < 4; k++)\n a[i][k] = 1 / b[i][k];";
    for build in haswell_builds() {
        let [flat, nested] = [flat, nested].map(|text| bound(text, &build).remove(0));
        assert_eq!(flat.overlapping, nested.overlapping, "{nested:?}");
    }
}

#[test]
fn a_block_and_an_increment_can_be_named() {
    for build in haswell_builds() {
        let with = |block, increment| {
            analyse(
                TRIAD,
                &build,
                InCoreOptions {
                    block,
                    increment,
                    tool: Tool::Analytic,
                },
            )
        };
        let listed = with(AsmBlock::Manual, None).unwrap_err().to_string();
        assert!(
            listed.contains("  0: .L") && listed.contains("pointer increment"),
            "{listed}"
        );
        assert!(
            with(AsmBlock::Number(99), None)
                .unwrap_err()
                .to_string()
                .contains("no loop 99")
        );
        let [near, far] =
            [8, 16].map(|bytes| with(AsmBlock::Number(0), Some(bytes)).unwrap()[0].non_overlapping);
        assert_eq!(near / far, 2.0);
    }
}

#[test]
#[ignore = "needs llvm-mca"]
fn llvm_mca_gives_the_ports_and_the_latency_of_the_named_processor_needing_mca() {
    for build in haswell_builds() {
        let text = "double a[N], s;\nfor (int i = 0; i < N; i++)\n s += a[i];";
        let found = analyse(text, &build, InCoreOptions::default())
            .unwrap()
            .remove(0);
        // Haswell adds in three cycles.
        assert!((found.latency.0 - 3.0).abs() < 0.1, "{found:?}");
        assert!(
            found.method.contains("for haswell (")
                && found.ports.iter().any(|(port, _)| port == "HWPort1")
        );
    }
    // Whatever this host is, some model stands in for it.
    assert!(
        analyse(TRIAD, &native(), with_tool(Tool::Mca)).unwrap()[0]
            .method
            .starts_with("llvm-mca")
    );
}

#[test]
#[ignore = "needs llvm-mca"]
fn loads_are_told_from_arithmetic_whatever_llvm_calls_the_ports_needing_mca() {
    // One load and five integer operations for each element.
    let text = "long a[N], s;\nfor (int i = 0; i < N; i++)\n s = ((s ^ a[i]) + 7 | 2) ^ 9 + s;";
    for core in [
        "haswell",
        "skylake-avx512",
        "sapphirerapids",
        "alderlake",
        "znver3",
    ] {
        let build = Build::choose(None, Some(&format!("-O1 -march={core}")), &[]).unwrap();
        match analyse(text, &build, with_tool(Tool::Mca)) {
            // These cores make two or three loads in a cycle.
            Ok(found) => assert!(
                (0.3..0.55).contains(&found[0].non_overlapping.0),
                "{found:?}"
            ),
            // An old compiler or llvm-mca lacks the newer cores, but each has the first.
            Err(Error::Toolchain(reason)) if core != "haswell" => {
                eprintln!("skipped {core}: {reason}");
            }
            Err(other) => panic!("{other}"),
        }
    }
}

#[test]
fn a_machine_file_chooses_among_compilers_but_cannot_run_other_programs() {
    let listed = |name: &str, flags: &str| (name.to_owned(), flags.to_owned());
    let files = [
        listed("true", "-O1"),
        listed("clang-999", "-O2"),
        listed("cc", "-O3 -fplugin=x.so -wrapper a"),
    ];
    let build = Build::choose(None, None, &files).unwrap();
    assert_eq!((build.command().as_str(), build.notes.len()), ("cc -O3", 1));
    assert!(matches!(
        Build::choose(None, Some("'-O3"), &[]),
        Err(Error::OpenQuote(_))
    ));
}

#[test]
fn a_walk_down_columns_in_memory_is_flagged_if_the_probe_has_no_costs_for_it() {
    use kernroof_model::cpu::{Caveat, Options, Predictor, traffic};
    let of_release = Hierarchy {
        leaps: None,
        ..HOST.clone()
    };
    let is_flagged_on = |machine, read: &str, size| {
        let nest =
            "double a[N][N], b[N][N];\nfor (int j = 0; j < N; j++) for (int i = 0; i < N; i++)";
        let loops = loops(&format!("{nest} a[j][i] = {read};"), size);
        let options = Options {
            predictor: Predictor::LayerConditions,
            ..Options::default()
        };
        let found = traffic(loops.outline(), machine, &options, &mut || false).unwrap();
        found.caveats.contains(&Caveat::Leaps)
    };
    assert!(!is_flagged_on(&HOST, "b[i][j]", 20_001));
    let is_flagged = |read, size| is_flagged_on(&of_release, read, size);
    assert!(is_flagged("b[i][j]", 20_001));
    assert!(!is_flagged("b[j][i]", 20_001) && !is_flagged("b[i][j]", 30));
}

#[test]
fn the_brief_probe_describes_every_level() {
    assert_eq!(HOST.links.len(), HOST.caches.len());
    let scalar = HOST.instructions.widths[0];
    assert!(
        scalar.bytes == 8
            && HOST
                .instructions
                .calls
                .iter()
                .any(|call| call.name == "exp")
    );
}

#[test]
fn freestanding_flags_make_no_call_of_an_instruction() {
    let text = "double a[N], b[N];\nfor (int i = 0; i < N; i++)\n  a[i] = sqrt(fabs(b[i]));\n";
    let build = Build::choose(None, Some("-O3 -ffreestanding"), &[]).unwrap();
    assert_eq!(bound(text, &build)[0].limit, "division and roots");
}

#[test]
fn a_compiler_that_was_asked_for_and_is_missing_names_the_flag() {
    let error = Build::choose(Some("no-such-compiler"), None, &[]).unwrap_err();
    assert!(error.to_string().contains("give -C another"), "{error}");
}

#[test]
fn a_kernel_for_this_cpu_is_modelled_by_its_compiled_loop() {
    use crate::model::{Machine, Options, of_kernel};
    let compiled = loops(TRIAD, 1000).kernel().unwrap();
    let scalars = compiled.kernel.scalars.iter();
    let arguments = kernroof_runtime::Arguments {
        scalars: Vec::from_iter(
            scalars.map(|scalar| kernroof_ir::Constant::from_integer(scalar.ty, 1)),
        ),
        layouts: compiled.layouts,
        place: kernroof_runtime::Place::Host,
    };
    let executable = kernroof_runtime::Executable::new(compiled.kernel, Default::default());
    let probed = crate::machine::probe_briefly().unwrap();
    let (machine, options) = (Machine::from(vec![probed.clone()]), Options::default());
    let found = of_kernel(
        &executable,
        &arguments,
        None,
        &machine,
        &options,
        &mut || false,
    )
    .unwrap();
    let warm = (&probed, kernroof_timing::Cache::Warm);
    let analysed =
        crate::analysis::prediction::Predicted::of(&executable, &arguments, warm, &|| false);
    let ratio = (found.time_s.unwrap() + probed.overhead) / analysed.unwrap().time;
    assert!((ratio - 1.0).abs() < 0.01, "{ratio}");
    assert!(
        kernroof_report::text::prediction(&found, Default::default(), 0)
            .contains("from the compiled loop"),
        "{found:?}"
    );
}

#[test]
fn a_short_loop_that_is_unrolled_counts_its_own_passes() {
    let text = "double v[N][7], x[N], y[N]; int c[N][7];\nfor (int i = 0; i < N; i++) {\n\
        double s = 0;\nfor (int k = 0; k < 7; k++)\n  s += v[i][k] * x[c[i][k]];\ny[i] = s;\n}";
    let build = Build::choose(None, Some("-O3 -fno-tree-vectorize"), &[]).unwrap();
    let method = bound(text, &build).remove(0).method;
    assert!(method.contains("for 7 iterations"), "{method}");
}
