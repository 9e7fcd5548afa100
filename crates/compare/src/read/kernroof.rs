//! kernroof's own documents: measurements, and the findings of `kernroof analyze`.

use kernroof_results::Document;
use kernroof_results::comparison::{Kind, Origin};
use kernroof_results::finding::{Finding, Kernel, KernelTimer};
use kernroof_results::measured::{Measured, Measurements};
use kernroof_results::profile::Analyses;
use kernroof_timing::{Cache, Timer, Unsteadiness};
use kernroof_units::text::joined;

use crate::error::Fault;
use crate::estimate::Estimate;
use crate::results::{Case, Results, Timing};

const TOOL: &str = "kernroof";
/// A profile keeps no spread of its kernels, so this one is assumed. They find the caches and the
/// clock as the program left them, and may be a handful.
const DEVIATION: f64 = 0.02;
/// That of a launch that only the counters timed, in seconds. Counting adds up to twice this.
const DEVIATION_BY_COUNTERS: f64 = 2e-6;

pub(super) fn read(json: &str) -> Result<Results, Fault> {
    match Document::parse(json).map_err(|error| Fault::of_document(error, TOOL))? {
        Document::Empty => Ok(Results::default()),
        Document::Measurements(measurements) => Ok(of_measurements(measurements)),
        Document::Analyses(analyses) => Ok(of_analyses(&analyses)),
        _ => Err(Fault::Foreign),
    }
}

/// `cache` is `None` for the work of a program.
fn timings(
    timer: &str,
    cache: Option<Cache>,
    median: Option<Estimate>,
    unsteadiness: &Option<Unsteadiness>,
) -> Vec<Timing> {
    let kind = match cache {
        Some(_) if timer == Timer::Cpu.to_string() => Kind::Cpu,
        Some(Cache::Cold) => Kind::Cold,
        _ => Kind::Warm,
    };
    let timer = match cache {
        Some(cache) => format!("{timer} with a {cache} cache"),
        None => format!("{timer} as the program ran"),
    };
    Vec::from_iter(
        Timing::new(kind, &timer, median, None).map(|timing| Timing {
            unsteadiness: unsteadiness.clone(),
            ..timing
        }),
    )
}

fn of_measurements(Measurements { results, failed }: Measurements) -> Results {
    let mut all = Results::default();
    for Measured {
        name,
        provenance,
        samples_s,
        timer,
        cache,
        unsteadiness,
        ..
    } in results
    {
        all.add_origin((&provenance).into());
        let median = Estimate::of_samples(&Vec::from_iter(samples_s.iter().map(|time| time.0)));
        all.cases.push(Case {
            timings: timings(&timer, cache, median, &unsteadiness),
            ..Case::named(name, provenance.device)
        });
    }
    for failure in failed {
        let mut test = Case::named(failure.name, None);
        test.fail(&failure.reason);
        all.failed_tests.push(test);
    }
    all
}

fn of_analyses(Analyses { results, profile }: &Analyses) -> Results {
    let mut all = Results::default();
    all.add_origin(Origin::of_tool(TOOL));
    for finding in results.iter().filter(|finding| finding.whole().is_none()) {
        all.cases
            .push(match finding.kernel().zip(profile.as_ref()) {
                Some((kernel, whole)) => of_kernel(finding, kernel, whole, results),
                None => of_samples(finding),
            });
    }
    if let Some(whole) = profile {
        // Beside other results, it goes by what it is and not by the name of its script.
        let name = if all.cases.is_empty() {
            &whole.name
        } else {
            "all GPU work"
        };
        all.cases.push(of_part(name, whole, whole, 0.0));
    }
    all
}

/// A stencil, or a version of C loops.
fn of_samples(finding: &Finding) -> Case {
    let stencil = finding.stencil();
    let arrays = stencil.map(|stencil| {
        format!(
            " {} {}",
            stencil.dtypes.join(","),
            joined(&stencil.shape, "×")
        )
    });
    let device = match finding.threads {
        Some(threads @ 2..) => format!("{} on {threads} threads", finding.device),
        _ => finding.device.clone(),
    };
    let label = finding.name.clone() + arrays.unwrap_or_default().trim_end();
    let mut case = Case::named(label, Some(device).filter(|_| !finding.device.is_empty()));
    if finding.is_wrong() {
        case.fail("its result is wrong");
        return case;
    }
    let count = finding.samples.unwrap_or(1) as f64;
    let median =
        (finding.interval).and_then(|ends| Estimate::of_interval(finding.time_s.0, ends, count));
    let timer = stencil
        .and_then(|stencil| stencil.timer)
        .unwrap_or(Timer::Cpu);
    case.timings = timings(
        &timer.to_string(),
        finding.cache,
        median,
        &finding.unsteadiness,
    );
    case
}

/// A kernel goes by its name, and so may change its launch shape, unless several share the name.
fn of_kernel(finding: &Finding, kernel: &Kernel, whole: &Finding, all: &[Finding]) -> Case {
    let overhead = match kernel.timer {
        KernelTimer::Counters => DEVIATION_BY_COUNTERS,
        KernelTimer::Cupti => 0.0,
    };
    let mut case = of_part(&finding.name, finding, whole, overhead);
    case.key.gpu = Some(kernel.all.gpu.into());
    let namesakes =
        (all.iter().filter(|other| other.name == finding.name)).filter_map(Finding::kernel);
    if namesakes
        .filter(|other| other.all.gpu == kernel.all.gpu)
        .count()
        > 1
    {
        if let Some((grid, block)) = kernel.grid.zip(kernel.block) {
            case.label += &format!(" <<<{}, {}>>>", joined(&grid, "×"), joined(&block, "×"));
        }
        case.key.name = case.label.clone();
        (case.key.parameters).push(("symbol".into(), kernel.symbol.clone()));
    }
    case
}

/// A part of a profile, which was timed as the `whole` was.
fn of_part(name: &str, part: &Finding, whole: &Finding, overhead: f64) -> Case {
    let (time, device) = (part.time_s.0, Some(part.device.clone()));
    let median = Estimate::assumed(time, DEVIATION * time + overhead);
    Case {
        timings: timings(
            &timer_of(whole).to_string(),
            whole.cache,
            median,
            &whole.unsteadiness,
        ),
        ..Case::named(name.into(), device.filter(|name| !name.is_empty()))
    }
}

/// The first release named it only among the words of the method.
fn timer_of(finding: &Finding) -> Timer {
    let whole = finding.whole();
    let mut timers = [Timer::Cupti, Timer::Events].into_iter();
    let named = timers.find(|timer| finding.method.contains(timer.source()));
    let by_host =
        (whole.and_then(|whole| whole.host_s)).map_or(Timer::Cpu, |_| Timer::Synchronized);
    (whole.and_then(|whole| whole.timer).or(named)).unwrap_or(by_host)
}
