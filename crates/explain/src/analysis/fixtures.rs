//! A made-up machine and analysis with round figures, for tests.

use kernroof_ir::Type;
use kernroof_machine::{Bandwidths, Machine, Peaks, Processor};
use kernroof_runtime::Verdict;
use kernroof_timing::{Cache, Interval, Timer};
use kernroof_units::{Bytes, BytesPerSecond, FlopsPerSecond, Seconds};

use super::findings::{Analysis, Subject, Timing};
use super::prediction::Predicted;
use super::work::Work;

pub fn rates(working_set: f64, [read, write, copy, update]: [f64; 4]) -> Bandwidths {
    Bandwidths {
        working_set: Bytes(working_set),
        read: BytesPerSecond(read),
        write: BytesPerSecond(write),
        copy: BytesPerSecond(copy),
        update: BytesPerSecond(update),
    }
}

/// 100 bytes of L1 at 64 B/s, 900 of L2 at 16, and memory whose reads and writes overlap.
pub fn cpu() -> Machine {
    let cache = |level, capacity, working_set, rate| kernroof_machine::Cache {
        level,
        capacity: Bytes(capacity),
        bandwidths: rates(working_set, [rate; 4]),
    };
    Machine {
        device: "Example".into(),
        processor: Processor::Cpu { threads: 1 },
        caches: vec![cache(1, 100.0, 50.0, 64.0), cache(2, 900.0, 400.0, 16.0)],
        memory: rates(5000.0, [2.0, 1.0, 2.0, 4.0]),
        peaks: Peaks {
            float32: FlopsPerSecond(8.0),
            float64: FlopsPerSecond(4.0),
        },
        overhead: Seconds(0.25),
        doubt: None,
        details: None,
    }
}

pub fn sweep(loaded: f64, stored: f64) -> Work {
    Work {
        loaded: Bytes(loaded),
        stored: Bytes(stored),
        resident: Bytes(loaded + stored),
        ..Work::default()
    }
}

impl Analysis {
    /// A copy whose roof on the made-up CPU is 8000 s, and which took `time` seconds.
    pub fn example(time: f64) -> Self {
        let median = Seconds(time);
        Self {
            subject: Subject {
                name: "heat".into(),
                types: vec![Type::Float32],
                shape: vec![40, 50],
                scattered: None,
            },
            work: Work {
                cells: 2000,
                ..sweep(8000.0, 8000.0)
            },
            check: Verdict::Identical,
            timing: Timing {
                median,
                interval: Interval {
                    low: median * 0.99,
                    high: median * 1.01,
                },
                relative_error: 0.01,
                samples: 30,
                ranked: vec![median; 30],
                unsteadiness: None,
                source: None,
                timer: Timer::Cpu,
                cache: Cache::Warm,
                schedule: "plain loops".into(),
                warnings: vec![],
            },
            machine: cpu(),
            predicted: Ok(Predicted {
                time: median * 0.9,
                parts: vec![super::prediction::Part {
                    name: "L2-MEM".into(),
                    time: median * 0.8,
                }],
                ..Predicted::default()
            }),
            from_file: false,
            device: cpu().device,
            calls: None,
            loop_advice: None,
            borders: Vec::new(),
            stepped: None,
        }
    }

    /// The same, with a check that found this difference.
    pub fn with_difference(mut self, difference: &str) -> Self {
        self.check = Verdict::Different(difference.into());
        self
    }
}
