//! `measure` on the real clock. Nothing here depends on how fast the machine is.

use std::time::Duration;

use kernroof_timing::{Cache, Error, Options, Stop, Timer, Warning, measure};
use kernroof_units::Seconds;

fn with_samples(count: usize) -> Options {
    Options {
        samples: Some(count),
        ..Options::default()
    }
}

#[test]
fn a_sleep_is_timed_on_the_cpu_without_initialising_cuda() {
    let mut sleep = || std::thread::sleep(Duration::from_millis(1));
    let measurement = measure(&mut sleep, &with_samples(5)).unwrap();
    assert_eq!(
        (measurement.timer, measurement.stop),
        (Timer::Cpu, Stop::Count)
    );
    assert_eq!(measurement.samples.len(), 5);
    assert!(measurement.interval.low >= Seconds(0.99e-3));
    assert!(!kernroof_cuda::driver_is_initialised());
}

#[test]
fn an_empty_call_still_gives_a_result() {
    let measurement = measure(&mut || (), &with_samples(3)).unwrap();
    assert!(measurement.calls_per_sample > 1);
    assert!(measurement.median >= Seconds(0.0));
}

#[test]
fn the_workloads_error_ends_the_measurement_and_comes_back_unchanged() {
    for failing_call in [1, 2, 25] {
        let mut calls = 0;
        let mut run = || {
            calls += 1;
            if calls == failing_call {
                Err("stop")
            } else {
                Ok(())
            }
        };
        assert_eq!(
            measure(&mut run, &with_samples(100)),
            Err(Error::Workload("stop"))
        );
        assert_eq!(calls, failing_call);
    }
}

#[test]
fn a_cold_cache_means_single_calls_or_is_not_claimed() {
    let options = Options {
        cache: Some(Cache::Cold),
        budget: Seconds(0.0),
        ..with_samples(2)
    };
    let measurement = measure(&mut || (), &options).unwrap();
    match measurement.cache {
        Cache::Cold => assert_eq!(measurement.calls_per_sample, 1),
        Cache::Warm => assert!(matches!(
            measurement.warnings[..],
            [Warning::CacheNotFlushed { .. }]
        )),
    }
}

#[test]
fn a_bad_option_is_named_before_any_call() {
    let message = |options| {
        let mut never = || -> Result<(), String> { Err("called".into()) };
        measure(&mut never, &options).unwrap_err().to_string()
    };
    let defaults = Options::default();
    assert_eq!(
        message(with_samples(0)),
        "samples must be from 1 to 100 million, not 0"
    );
    assert!(
        message(Options {
            precision: f64::NAN,
            ..defaults
        })
        .starts_with("precision")
    );
    assert!(
        message(Options {
            budget: Seconds(f64::INFINITY),
            ..defaults
        })
        .starts_with("budget")
    );
}
