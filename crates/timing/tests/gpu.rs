//! `measure` on a real GPU, against kernels that spin for a known time on the GPU's own clock.
//! Without a GPU, each test says so and passes.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use kernroof_cuda::{Context, Device, DeviceBuffer, Function, Module, Nvrtc, OwnedStream, Stream};
use kernroof_timing::*;
use kernroof_units::Bytes;

const SPIN: &str = r#"
extern "C" __global__ void spin(unsigned long long nanoseconds) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < nanoseconds);
}"#;

struct Bench {
    context: Context,
    kernel: Function,
    side: OwnedStream,
    /// A measurement counts the work of every thread, so the tests take turns.
    _turn: MutexGuard<'static, ()>,
}

impl Bench {
    fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let device = Device::get(0).unwrap();
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let context = device.primary_context().unwrap();
        let _current = context.enter().unwrap();
        let capability = device.compute_capability().unwrap();
        let compiled = Nvrtc::get()
            .unwrap()
            .compile(SPIN, capability, &[])
            .unwrap();
        let kernel = Module::load(&compiled.image)
            .unwrap()
            .function("spin")
            .unwrap();
        Self {
            context,
            kernel,
            side: OwnedStream::new().unwrap(),
            _turn: turn,
        }
    }

    fn side(&self) -> Stream {
        // SAFETY: the stream lives as long as the bench, and no test keeps it longer.
        unsafe { Stream::from_raw(self.side.raw()) }
    }

    fn spin(&self, microseconds: u64, stream: Stream) {
        let _current = self.context.enter().unwrap();
        let arguments = [1000 * microseconds];
        // SAFETY: that is the kernel's one parameter, and it touches no memory.
        unsafe { self.kernel.launch([1; 3], [1; 3], stream, arguments) }.unwrap();
    }

    fn options(&self) -> Options {
        Options::gpu(self.context, Stream::DEFAULT)
    }

    fn without_cupti(&self) -> Options {
        Options {
            other_profiler: OtherProfiler::Recording,
            ..self.options()
        }
    }
}

#[track_caller]
fn assert_reads(measurement: &Measurement, timer: Timer, microseconds: f64) {
    let slack = match timer {
        Timer::Cupti => 3.0,
        Timer::Events => 10.0,
        _ => 300.0,
    };
    let excess = 1e6 * measurement.median.0 - microseconds;
    assert_eq!(measurement.timer, timer, "{measurement}");
    assert!((-1.5..slack).contains(&excess), "{measurement}");
}

fn warns(measurement: &Measurement, kind: &str) -> bool {
    measurement
        .warnings
        .iter()
        .any(|warning| warning.kind() == kind)
}

#[test]
#[ignore = "needs a GPU"]
fn a_kernel_reads_its_length_without_setup_or_flush_needing_gpu() {
    let bench = Bench::new();
    let setup = || bench.spin(300, bench.side());
    let run = || bench.spin(20, Stream::DEFAULT);
    let measurement = measure(&mut with_setup(setup, run), &Options::default()).unwrap();
    assert_reads(&measurement, Timer::Cupti, 20.0);
    assert_eq!(measurement.cache, Cache::Cold);
    let [kernel] = &measurement.kernels[..] else {
        panic!("{measurement}")
    };
    assert_eq!((kernel.name.as_str(), kernel.launches), ("spin", 1.0));
}

#[test]
#[ignore = "needs a GPU"]
fn work_counts_on_any_stream_and_from_any_thread_needing_gpu() {
    let bench = Bench::new();
    let mut run =
        || std::thread::scope(|scope| drop(scope.spawn(|| bench.spin(500, bench.side()))));
    assert_reads(
        &measure(&mut run, &bench.options()).unwrap(),
        Timer::Cupti,
        500.0,
    );
}

#[test]
#[ignore = "needs a GPU"]
fn overlap_counts_once_needing_gpu() {
    let bench = Bench::new();
    let mut run = || {
        bench.spin(2000, bench.side());
        bench.spin(100, Stream::DEFAULT);
    };
    let measurement = measure(&mut run, &bench.options()).unwrap();
    assert_reads(&measurement, Timer::Cupti, 2000.0);
    assert!(measurement.kernels[0].time.0 > 2095e-6, "{measurement}");
}

#[test]
#[ignore = "needs a GPU"]
fn host_work_is_left_out_by_both_gpu_timers_needing_gpu() {
    let bench = Bench::new();
    let mut run = || {
        std::thread::sleep(Duration::from_micros(300));
        bench.spin(5, Stream::DEFAULT);
    };
    for (options, timer) in [
        (bench.options(), Timer::Cupti),
        (bench.without_cupti(), Timer::Events),
    ] {
        let measurement = measure(&mut run, &options).unwrap();
        assert_reads(&measurement, timer, 5.0);
        assert!(warns(&measurement, "host_bound"), "{measurement}");
        assert_eq!(warns(&measurement, "no_cupti"), timer == Timer::Events);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_call_that_synchronizes_never_hangs_needing_gpu() {
    let bench = Bench::new();
    let mut run = || {
        bench.spin(100, Stream::DEFAULT);
        bench.context.synchronize()
    };
    assert_reads(
        &measure(&mut run, &bench.options()).unwrap(),
        Timer::Cupti,
        100.0,
    );
    let fallback = measure(&mut run, &bench.without_cupti()).unwrap();
    assert_reads(&fallback, Timer::Synchronized, 100.0);
    assert!(warns(&fallback, "call_synchronizes"), "{fallback}");
}

#[test]
#[ignore = "needs a GPU"]
fn work_that_escapes_the_events_is_flagged_and_still_counted_needing_gpu() {
    let bench = Bench::new();
    let measurement = measure(
        &mut || bench.spin(500, bench.side()),
        &bench.without_cupti(),
    )
    .unwrap();
    assert_reads(&measurement, Timer::Synchronized, 500.0);
    assert!(warns(&measurement, "escaped_work"), "{measurement}");
}

#[test]
#[ignore = "needs a GPU"]
fn a_call_without_gpu_work_gets_cpu_time_and_a_warning_needing_gpu() {
    let bench = Bench::new();
    for options in [bench.options(), bench.without_cupti()] {
        let measurement = measure(&mut || (), &options).unwrap();
        assert_eq!(measurement.timer, Timer::Cpu, "{measurement}");
        assert_eq!(measurement.warnings[0], Warning::NoGpuWork);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_fill_is_listed_with_its_bytes_and_a_false_byte_count_is_flagged_needing_gpu() {
    let bench = Bench::new();
    let _current = bench.context.enter().unwrap();
    let buffer = DeviceBuffer::allocate(1 << 20).unwrap();
    let options = Options {
        bytes: Some(Bytes(1e12)),
        ..bench.options()
    };
    let measurement = measure(&mut || buffer.fill(1, Stream::DEFAULT), &options).unwrap();
    let [fill] = &measurement.kernels[..] else {
        panic!("{measurement}")
    };
    assert_eq!(
        (fill.kind, fill.bytes),
        (OperationKind::Fill, Some(Bytes(1048576.0)))
    );
    assert!(warns(&measurement, "beyond_hardware"), "{measurement}");
}

#[test]
#[ignore = "needs a GPU"]
fn an_error_while_tracing_releases_cupti_needing_gpu() {
    let bench = Bench::new();
    let mut calls = 0;
    let mut run = || {
        bench.spin(10, Stream::DEFAULT);
        calls += 1;
        if calls < 500 { Ok(()) } else { Err("stop") }
    };
    let options = Options {
        samples: Some(1000),
        ..bench.options()
    };
    assert_eq!(measure(&mut run, &options), Err(Error::Workload("stop")));
    let next = measure(&mut || bench.spin(10, Stream::DEFAULT), &bench.options()).unwrap();
    assert_reads(&next, Timer::Cupti, 10.0);
}
