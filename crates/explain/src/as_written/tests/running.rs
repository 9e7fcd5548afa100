//! The loops in their child process, and as a program of their own.

use std::process::Command;

use kernroof_timing::Options;

use super::*;

fn briefly(cores: usize) -> RunOptions {
    let timing = Options {
        samples: Some(20),
        ..Options::cpu()
    };
    RunOptions {
        cores,
        timing,
        ..RunOptions::default()
    }
}

fn timed(loops: &Loops, cores: usize) -> Result<Run, Error> {
    run(loops, &native(), &briefly(cores), &mut || false)
}

fn doubles(data: &Data, array: usize) -> Vec<f64> {
    let numbers = data.array(array).chunks(8);
    numbers
        .map(|bytes| f64::from_ne_bytes(bytes.try_into().unwrap()))
        .collect()
}

#[test]
fn a_run_leaves_the_results_of_one_call() {
    let run = timed(&loops(TRIAD, 1000), 1).unwrap();
    let [a, b, c] = [0, 1, 2].map(|array| doubles(&run.data, array));
    assert!(b.iter().all(|value| (1.0..2.0).contains(value)) && b != c);
    assert!((0..1000).all(|i| a[i] == b[i] + 0.25 * c[i]));
    assert!(
        run.method.contains("elements from 1 to 2, scalars of 0.25"),
        "{}",
        run.method
    );
}

#[test]
fn values_that_would_overflow_or_fade_are_avoided() {
    let bodies = [
        "a[i] = a[i] * a[i] + b[i];",
        "a[i] *= s;",
        "a[i] = a[i - 1] * b[i] + s;",
        "a[i] = a[i - 1] * s;",
    ];
    for body in bodies {
        let text = format!("double a[N], b[N], s;\nfor (int i = 1; i < N; i++) {body}");
        let run = timed(&loops(&text, 3000), 1).unwrap();
        assert!(
            run.warnings.is_empty() && doubles(&run.data, 0).iter().all(|value| value.is_normal()),
            "{body}"
        );
    }
    let hopeless = loops(
        "double a[N];\nfor (int i = 1; i < N; i++) a[i] = 2 * a[i - 1];",
        3000,
    );
    assert!(timed(&hopeless, 1).unwrap().warnings[0].contains("infinite"));
}

#[test]
fn index_arrays_hold_valid_indices() {
    let text = "double a[N], b[10];\nint at[N];\nfor (int i = 0; i < N; i++) a[i] = b[at[i]];";
    let run = timed(&loops(text, 100), 1).unwrap();
    let [a, b] = [0, 1].map(|array| doubles(&run.data, array));
    assert!((0..100).all(|i| a[i] == b[i % 10]));
}

#[test]
fn what_cannot_run_is_refused() {
    let beyond = loops(
        "double a[N];\nfor (int i = 0; i < N; i++) a[i + 1] = 1;",
        100,
    );
    assert!(matches!(timed(&beyond, 1), Err(Error::Undefined(_))));
    let huge = loops(
        "double a[N][N];\nfor (long i = 0; i < N; i++) a[i][i] = 1;",
        1 << 24,
    );
    assert!(matches!(timed(&huge, 1), Err(Error::TooLarge { .. })));
    assert!(matches!(
        timed(&loops(TRIAD, 100), 1 << 20),
        Err(Error::TooManyCores { .. } | Error::TooLarge { .. })
    ));
}

#[test]
#[cfg_attr(
    not(target_arch = "x86_64"),
    ignore = "only x86 traps on a division by zero"
)]
fn a_division_by_data_runs_and_a_crash_is_an_error() {
    let dividing = |divisor| {
        let arrays = "double a[N], b[N]; int k[N];";
        let text = format!("{arrays} for (int i = 0; i < N; i++) a[i] = 100 / (int)({divisor});");
        timed(&loops(&text, 100), 1)
    };
    assert_eq!(doubles(&dividing("b[i]").unwrap().data, 0), [100.0; 100]);
    assert_eq!(
        doubles(&dividing("k[i] - 3").unwrap().data, 0)[..2],
        [100.0, 50.0]
    );
    let error = dividing("b[i] / 2").unwrap_err().to_string();
    assert!(
        error.contains("crashed") && error.contains("division by zero"),
        "{error}"
    );
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "the flags are those of x86")]
fn code_for_another_processor_is_an_error_that_names_the_flags() {
    // No processor has both kinds of multiply-add, so one of these builds cannot run.
    let errors = ["-mfma4 -mno-fma", "-mavx512f -mprefer-vector-width=512"].map(|flags| {
        let build = Build::choose(None, Some(&format!("-O3 {flags}")), &[]).unwrap();
        run(&loops(TRIAD, 1000), &build, &briefly(1), &mut || false).err()
    });
    let error = errors.iter().flatten().next().unwrap().to_string();
    assert!(
        error.contains("illegal instruction") && error.contains("-march=native"),
        "{error}"
    );
}

#[test]
fn ctrl_c_ends_one_call_that_would_take_days() {
    let text = "double a[9], s;\n\
                for (long t = 0; t < N; t++) for (int i = 0; i < 9; i++) s = 1 + a[i] / s;";
    let mut patience = 0..3;
    let mut interrupted = || patience.next().is_none();
    let stopped = run(
        &loops(text, 1 << 38),
        &native(),
        &briefly(1),
        &mut interrupted,
    );
    assert!(matches!(stopped, Err(Error::Interrupted)), "{stopped:?}");
}

#[test]
fn a_complex_sum_comes_back_from_the_child() {
    let text = "double a[N]; double _Complex z, w; for (int i = 0; i < N; i++) z += w * w * a[i];";
    let loops = loops(text, 100);
    let scalars = loops.as_written().scalars;
    let sum = scalars.iter().position(|scalar| scalar.is_result).unwrap();
    // The square of `w` is imaginary, so the real part keeps its first value.
    assert_eq!(timed(&loops, 1).unwrap().data.scalar(sum).to_float(), 0.25);
}

#[test]
#[ignore = "needs two CPUs and gcc"]
fn several_cores_share_a_parallel_loop_and_copy_any_other_needing_openmp() {
    // The child has none of the threads that this process has started, its own or OpenMP's.
    kernroof_runtime::threads::run(2, &|_| {});
    let team = "int team(void) { int count = 0;\n\
                #pragma omp parallel num_threads(2) reduction(+:count)\ncount++;\nreturn count; }";
    let cache = kernroof_toolchain::Cache::open();
    let library = native()
        .compiler
        .compile_with(team, &["-fopenmp".into()], &cache)
        .unwrap();
    // SAFETY: this is the function's signature.
    let threads = unsafe { library.symbol::<extern "C" fn() -> i32>("team") };
    assert_eq!(threads.unwrap()(), 2);

    let parallel = TRIAD.replace("for", "#pragma omp parallel for\nfor");
    let [copied, shared] = [TRIAD, &parallel].map(|text| timed(&loops(text, 1000), 2).unwrap());
    assert_eq!((copied.copies, shared.copies), (2, 1));
    assert_eq!(copied.data.array(0), shared.data.array(0));
}

#[test]
fn counters_give_a_count_for_each_call_or_a_reason() {
    let faults = vec![(
        "page faults",
        perf_event::events::Software::PAGE_FAULTS.into(),
    )];
    let touch = || kernroof_host::Mapping::new(1).unwrap()[0] = 1;
    match counters::count(faults, 1000, touch) {
        Ok(counts) => assert!((1.0..1.1).contains(&counts[0].1), "{counts:?}"),
        Err(reason) => assert!(reason.contains("perf events") || reason.contains("no hardware")),
    }
}

#[test]
fn the_standalone_benchmark_builds_and_runs() {
    let folder = tempfile::tempdir().unwrap();
    let text = "double a[N], s, time;\nint at[N];\nfor (int i = 0; i < N; i++) { a[at[i]] *= s; time += a[i]; }";
    let has_likwid = std::path::Path::new("/usr/include/likwid-marker.h").exists();
    for likwid in [false, has_likwid] {
        let program = folder.path().join("new folder/bench");
        let source = standalone(
            &loops(text, 100),
            &native(),
            Values::default(),
            1,
            likwid,
            &program,
        )
        .unwrap();
        assert_eq!(source, folder.path().join("new folder/bench.c"));
        // A child that another test has just forked may still hold the program open for writing.
        let is_busy =
            |error: &std::io::Error| error.kind() == std::io::ErrorKind::ExecutableFileBusy;
        let mut tries = (0..100).map(|tried| {
            std::thread::sleep(std::time::Duration::from_millis(tried));
            Command::new(&program).arg("10").output()
        });
        let output = tries.find(|own| !own.as_ref().is_err_and(is_busy));
        let output = output.expect("the program stays busy").unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        assert!(
            output.status.success() && printed.contains("s per call, over 10 calls"),
            "{output:?}"
        );
    }
}
