//! NVBench's files, and those of kernroof's suites. The summaries say all that is needed, so the
//! sample files may be missing.

use kernroof_results::comparison::{Kind, Origin};
use kernroof_results::suite::{State, Suite};
use kernroof_timing::Timer;
use kernroof_units::Seconds;

use crate::error::Fault;
use crate::estimate::Estimate;
use crate::results::{Case, Results, Timing};

const TOOL: &str = "NVBench";
/// Below this, events round a batch may show how fast the host launches, and not the kernel.
const LAUNCH_BOUND: Seconds = Seconds(20e-6);

pub(super) fn read(json: &str) -> Result<Results, Fault> {
    let suite = Suite::parse(json).map_err(|error| Fault::of_document(error, TOOL))?;
    let mut results = Results::default();
    results.add_origin((suite.meta.kernroof.as_ref()).map_or(Origin::of_tool(TOOL), Origin::from));
    for benchmark in &suite.benchmarks {
        let states = benchmark.states.iter();
        (results.cases).extend(states.map(|state| case(&suite, &benchmark.name, state)));
    }
    Ok(results)
}

fn case(suite: &Suite, benchmark: &str, state: &State) -> Case {
    let timings = timings(state, suite.meta.kernroof.is_some());
    let is_on_gpu = (timings.first()).map_or(state.name_on_gpu().is_some(), |first| {
        first.kind != Kind::Cpu
    });
    let device = if is_on_gpu {
        suite.gpu(state).map(|gpu| gpu.name.clone())
    } else {
        // Only kernroof names the processor, and only if no GPU was used.
        let provenance = (suite.meta.kernroof.as_ref()).filter(|own| own.driver.is_none());
        provenance.and_then(|own| own.device.clone())
    };
    let mut case = Case::named(benchmark.into(), device);
    let axes = state.name_on_gpu().unwrap_or(&state.name);
    case.label = format!("{benchmark} {axes}").trim_end().into();
    case.timings = timings;
    case.key.gpu = (state.device.filter(|_| is_on_gpu)).and_then(|id| id.try_into().ok());
    let values = state.axis_values.iter();
    let values =
        values.filter_map(|axis| Some((axis.name.clone(), axis.value.as_ref()?.to_string())));
    case.key.parameters = values.collect();
    case.key.parameters.sort();
    let reason = state.skip_reason.as_deref().unwrap_or("?");
    if state.has_failed() {
        case.fail(reason);
    } else if state.is_skipped {
        case.excuse = Some(format!("skipped: {reason}"));
    }
    case
}

fn timings(state: &State, is_kernroofs: bool) -> Vec<Timing> {
    let (count, alone) = (
        state.single("sample_size").unwrap_or(1.0),
        state.time("mean"),
    );
    let quartiles = state.time("q1").zip(state.time("q3"));
    let median =
        (state.time("median")).and_then(|median| Estimate::of_median(median, quartiles, count));
    let deviation = state
        .time("stdev/relative")
        .zip(alone)
        .map(|(share, mean)| share * mean);
    let mean = alone.and_then(|mean| Estimate::of_mean(mean, deviation, count));
    let (kind, timer) = match state.timer() {
        // kernroof takes the cost of reading the clock out, and NVBench leaves it in.
        Timer::Cpu if !is_kernroofs => (Kind::Cpu, "NVBench's clock".into()),
        Timer::Cpu => (Kind::Cpu, Timer::Cpu.to_string()),
        timer => (Kind::Cold, timer.to_string()),
    };
    let single = Timing::new(kind, &timer, median, mean).map(|timing| Timing {
        unsteadiness: state.unsteadiness.clone().filter(|_| kind == Kind::Cpu),
        ..timing
    });
    let mean = state.batch_time().and_then(Estimate::of_loop);
    let mut batch = Timing::new(Kind::Batch, &timer, None, mean);
    if let (Some(batch), Some(mean), Timer::Events) = (&mut batch, mean, state.timer()) {
        // A warm kernel that takes much longer than a cold one was waiting for its launch.
        batch.on_host =
            mean.time < LAUNCH_BOUND || alone.is_some_and(|cold| mean.time.0 > 1.2 * cold);
    }
    single.into_iter().chain(batch).collect()
}
