use kernroof_cuda::{OriginId, Work};

use super::super::sites::Numbering;
use super::*;

/// Takes microseconds.
fn launch(site: SiteId, start: f64, end: f64, period: Option<usize>) -> Logged {
    let serial = start as u32;
    let [start, time] = [start, end - start].map(|time| Seconds(time * 1e-6));
    Logged {
        site,
        serial,
        start,
        time,
        period,
        ..Logged::default()
    }
}

fn microseconds(usage: Usage) -> [f64; 3] {
    [usage.busy, usage.launching, usage.waiting].map(|time| (time.0 * 1e6).round())
}

#[test]
fn overlap_counts_once_and_no_gap_crosses_a_period() {
    let launches = [
        launch(0, 115.0, 120.0, Some(0)),
        launch(0, 0.0, 10.0, Some(0)),
        launch(0, 2.0, 4.0, Some(0)),
        launch(0, 14.0, 15.0, Some(0)),
        launch(0, 0.0, 900.0, None),
        launch(0, 2000.0, 2003.0, Some(1)),
    ];
    assert_eq!(microseconds(Usage::of(&launches)), [19.0, 4.0, 100.0]);
}

#[test]
fn the_idle_time_is_that_of_a_host_that_is_not_followed() {
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..200 {
        // For each launch: whether the host first waits, its own work, the delay, and the kernel.
        let mut time = |most: f64| most * random.f64().powi(3);
        let calls =
            Vec::from_iter((0..60).map(|_| (time(1.0) > 0.8, time(90.0), time(40.0), time(150.0))));
        let idle = |is_followed: bool| {
            let (mut host, mut gpu) = (0.0_f64, 0.0);
            let launches = calls.iter().map(|&(follows_wait, work, delay, kernel)| {
                let delay = if is_followed { delay } else { 0.0 };
                host = if follows_wait { gpu } else { host } + work + delay;
                let start = host.max(gpu + 2.0);
                gpu = start + kernel;
                let time = Seconds(1e-6 * delay);
                Logged {
                    delay: Delay { time, follows_wait },
                    ..launch(0, start, gpu, Some(0))
                }
            });
            // The first launch has no gap, so both runs start from one that the host waits for.
            let first = launch(0, -1.0, 0.0, Some(0));
            Usage::of(&Vec::from_iter([first].into_iter().chain(launches))).idle()
        };
        assert!((idle(true) - idle(false)).0.abs() < 1e-12);
    }
}

#[test]
fn a_long_program_has_its_step_although_its_buffers_arrive_out_of_order() {
    let mut numbering = Numbering::default();
    let work = numbering.of_work(&Work::default());
    (0..8).for_each(|place| _ = numbering.of_site(work, OriginId::UNKNOWN, place));
    let mut timeline = Timeline::new(true);
    for at in (0..100).flat_map(|buffer: usize| (buffer ^ 1) * 3000..((buffer ^ 1) + 1) * 3000) {
        let start = 5.0 * at as f64;
        timeline.add(launch(
            if at < 5 { 7 } else { (at - 5) % 7 },
            start,
            start + 2.0,
            Some(0),
        ));
        assert!(timeline.log.len() < LOG && timeline.whole.spans.len() <= MOST_SPANS);
    }
    let (whole, steady) = timeline.finish(&numbering.sites);
    assert_eq!(microseconds(whole.usage)[0], 600_000.0);
    let Steady { step, part } = steady.unwrap();
    assert!((step.period_s.0 / 35e-6 - 1.0).abs() < 1e-4 && part.times.len() == 7);
    assert_eq!(
        step.startup.launches + 7 * step.repeats + step.other.launches,
        300_000
    );
    assert!(step.startup.launches + step.other.launches < 30);
}
