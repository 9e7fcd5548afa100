//! A prediction: a paragraph for each model of a CPU, or for each launch on a GPU.

use kernroof_results::prediction::{
    InCache, Launch, Link, Loop, Model, Nests, Prediction, Predictor, Traffic, Unit,
};
use kernroof_units::with_prefix;

use super::ecm::InUnit;
use super::paragraphs::{next, paragraphs};
use crate::words::{counted, dotted, said, separated, shown, size, sizes};

/// A `verbosity` of 1 adds accesses, ports and each loop to the report, and 2 the assembly.
pub fn prediction(prediction: &Prediction, unit: Unit, verbosity: u8) -> String {
    if prediction.is_for_gpu() {
        return on_gpu(prediction);
    }
    let (figures, models) = (
        InUnit {
            of: prediction,
            unit,
        },
        &prediction.models,
    );
    let mut all = vec![heading(prediction)];
    all.extend((verbosity > 0).then(|| accesses(&prediction.nests)));
    all.extend((models.contains(&Model::LayerConditions)).then(|| layer_conditions(prediction)));
    all.extend((models.iter().any(|&model| model != Model::EcmCpu)).then(|| transfers(figures)));
    all.extend((prediction.in_core.iter()).map(|loops| figures.core(loops, verbosity)));
    all.extend((prediction.rooflines.iter()).map(|roofline| figures.roofline(roofline)));
    all.extend(prediction.ecm.iter().map(|ecm| figures.ecm(ecm)));
    all.extend(
        prediction
            .benchmark
            .iter()
            .map(|run| figures.benchmark(run)),
    );
    let advice = prediction.advice.iter();
    all.push(advice.flat_map(|advice| next(&advice.text)).collect());
    all.extend((prediction.standalone.iter()).map(|[program, source]| {
        vec![format!(
            "Standalone benchmark: {program}, built from {source}"
        )]
    }));
    paragraphs(all)
}

fn heading(prediction: &Prediction) -> Vec<String> {
    let subject = dotted([
        prediction.name.clone(),
        prediction.device.clone(),
        sizes(&prediction.constants),
        shown(prediction.cores.map(|cores| counted(cores, "core"))),
        shown(prediction.streaming_stores.then_some("streaming stores")),
        shown(prediction.cold.then_some("cold caches")),
    ]);
    let [flops, unit] = [
        prediction.flops_per_iteration,
        prediction.iterations_per_line,
    ]
    .map(|figure| (figure * 100.0).round() / 100.0);
    let work =
        format!("{flops} FLOP in an iteration, {unit} iterations in a cache line of work (CL)");
    vec![subject, work]
}

fn accesses(nests: &Nests) -> Vec<String> {
    let mut lines = vec!["Loops".to_owned()];
    for Loop {
        counter,
        depth,
        first,
        last,
        step,
        ..
    } in &nests.loops
    {
        let indent = "  ".repeat(depth + 1);
        lines.push(format!(
            "{indent}{counter} from {first} to {last} by {step}"
        ));
    }
    for (verb, all) in [("reads ", &nests.reads), ("writes", &nests.writes)] {
        for (array, accesses) in all {
            let accesses =
                (accesses.iter()).map(|subscripts| format!("{array}[{}]", subscripts.join("][")));
            lines.push(format!("  {verb} {}", separated(accesses, "  ")));
        }
    }
    lines
}

fn layer_conditions(prediction: &Prediction) -> Vec<String> {
    let row = |cache: &InCache| {
        let limits = (cache.largest_sizes.iter()).map(|(name, most)| format!("{name} <= {most}"));
        let block = (cache.block.iter())
            .map(|block| format!("{} blocked to {}", block.counter, block.size));
        let ways = Some(separated(limits.chain(block), ", or ")).filter(|ways| !ways.is_empty());
        let (verdict, word) = if cache.holds {
            ("holds", "while ")
        } else {
            ("broken", "it takes ")
        };
        let capacity = size(cache.capacity_bytes.0);
        format!(
            "    {:<3} {capacity:>9}  {verdict:<8}{}",
            cache.name,
            said(word, ways, "")
        )
    };
    let whose =
        (prediction.cores > Some(1)).then_some(", for each core's share of data and caches");
    let heading = prediction
        .layer_conditions
        .first()
        .map(|_| format!("Layer conditions{}", shown(whose)));
    let mut lines = Vec::from_iter(heading);
    for condition in &prediction.layer_conditions {
        lines.push(format!(
            "  {condition} needs {}",
            size(condition.needed_bytes.0)
        ));
        lines.extend(condition.caches.iter().map(row));
    }
    lines
}

fn transfers(figures: InUnit) -> Vec<String> {
    let Prediction {
        links,
        worst_links,
        predictor,
        ..
    } = figures.of;
    let by = match predictor {
        Some(Predictor::Simulator) => "simulated",
        _ => "by layer conditions",
    };
    let row = |link: &Link| {
        let Link {
            name,
            loaded_lines,
            stored_lines,
            cycles,
            ..
        } = link;
        let cycles = shown(cycles.map(|cycles| figures.term(cycles)));
        let source = link.bytes_per_s.zip(link.benchmark.as_ref());
        let source = shown(source.map(|(rate, like)| format!("  at {rate}, like {like}")));
        format!("  {name:<8}{loaded_lines:>8.2}{stored_lines:>8.2}{cycles:>8}{source}")
    };
    let unit = shown(
        links
            .iter()
            .find_map(|link| link.cycles)
            .map(|_| figures.term_unit()),
    );
    let mut lines = vec![
        format!("Cache lines per CL, {by}"),
        format!("{:>18}{:>8}{unit:>8}", "loaded", "stored"),
    ];
    lines.extend(links.iter().map(row));
    if let Some(worst) = worst_links {
        lines.push("  That is with rising index arrays. With random ones:".into());
        lines.extend(worst.iter().map(row));
    }
    lines
}

/// The time on a GPU, its rate and what limits it.
pub(super) fn gpu_totals(prediction: &Prediction) -> [String; 3] {
    let rate = (prediction.time_s)
        .map(|time| with_prefix(prediction.iterations / time.0, " iterations/s"));
    let rate = shown(rate).replace("  ", " ");
    [
        shown(prediction.time_s),
        rate,
        shown(prediction.limiter.as_ref()),
    ]
}

fn on_gpu(prediction: &Prediction) -> String {
    let cache = if prediction.cold { "cold" } else { "warm" };
    let (sizes, method) = (
        sizes(&prediction.constants),
        format!("{cache} cache · modelled"),
    );
    let mut all = vec![vec![dotted([
        &prediction.name,
        &prediction.device,
        &sizes,
        &method,
    ])]];
    all.extend(prediction.launches.iter().map(launch));
    let [time, rate, limiter] = gpu_totals(prediction);
    all.push(vec![format!(
        "  time      {time}, {rate}; limited by {limiter}"
    )]);
    paragraphs(all)
}

fn launch(
    Launch {
        schedule,
        prediction,
    }: &Launch,
) -> Vec<String> {
    let both = |moved: Traffic| {
        format!(
            "{} read, {} written",
            moved.loaded_bytes, moved.stored_bytes
        )
    };
    let lines = prediction.busy_s.iter().map(|(resource, busy)| {
        let what = match resource.as_str() {
            "memory" => both(prediction.memory),
            "L2" => both(prediction.l2),
            "L1" => format!("{} in passes of a line", prediction.l1_bytes),
            "instructions" => format!(
                "{} issued by warps",
                with_prefix(prediction.instructions, "").trim_end()
            ),
            "latency" => {
                let (percent, registers) = (100.0 * prediction.occupancy, prediction.registers);
                format!("{percent:.0}% occupancy, with {registers} registers")
            }
            "launch" => "the kernel and its blocks".into(),
            _ => String::new(),
        };
        format!("  {resource:<14}{busy:>8}   {what}")
    });
    [format!("  {schedule}")].into_iter().chain(lines).collect()
}
