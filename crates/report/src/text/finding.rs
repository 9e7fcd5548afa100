//! A finding: its time, its roof, and what follows from them.

use kernroof_results::finding::{BytesAre, Check, Finding, Stencil, Subject, Whole};
use kernroof_results::roof::{Bound, Limiter};
use kernroof_timing::Timer;
use kernroof_units::with_prefix;

use super::paragraphs::{next, paragraphs};
use crate::lists::distinct;
use crate::table::Align;
use crate::words::{counted, device, dotted, said, separated, shown};
use crate::{nests, stages};

const BAR_WIDTH: usize = 20;
/// Traffic is said to stay in the caches in part once less than this share gets past them.
const NEARLY_ALL: f64 = 0.98;

/// The report on a stencil, or on one version of C loops.
pub fn finding(finding: &Finding) -> String {
    let mut headline = vec![
        finding.name.clone(),
        device(&finding.device, finding.threads),
    ];
    let (mut conclusions, mut method) = (conclusions(finding), Vec::new());
    let mut samples = shown(finding.samples.map(|count| counted(count, "sample")));
    match finding.stencil() {
        None => headline.push(finding.arrays()),
        // Its figures are those of the loops as written.
        Some(stencil) if stencil.is_kept && stencil.speedup == Some(1.0) => {
            headline.push("no gain".into());
            let why = format!("  Keep {}.", stencil.schedule);
            return paragraphs([vec![dotted(headline)], vec![why]]);
        }
        Some(stencil) => {
            headline.extend(stencil.is_kept.then(|| "the C compiler's code".into()));
            if stencil.version.is_some() {
                // The loops as written have the verdict.
                conclusions.clear();
            } else {
                headline.push(finding.arrays());
                headline.extend(how_it_was_called(stencil));
            }
            headline.push(check(stencil));
            method.push(format!("  schedule  {}", stencil.schedule));
            let steps = (finding.iterate()).map(|run| counted(run.steps_per_sample, "step"));
            samples += &said(" of ", steps, "");
            samples += &said(" by ", stencil.timer.map(Timer::source), "");
        }
    }
    method.push(format!(
        "  method    median of {samples}; {}",
        finding.method
    ));
    let nests = nests::table(finding);
    let words = if nests.is_some() { 2 } else { 3 };
    let table = nests.or_else(|| stages::table(finding.iterate()?));
    let align = |column| {
        if column < words {
            Align::Left(0)
        } else {
            Align::Right(0)
        }
    };
    let passes = finding.iterate().into_iter().flat_map(stages::sentences);
    paragraphs([
        vec![dotted(headline)],
        figures(finding, false),
        table.map_or_else(Vec::new, |table| table.indented(align)),
        passes.map(|pass| format!("  {pass}")).collect(),
        conclusions,
        method,
    ])
}

fn how_it_was_called(stencil: &Stencil) -> [String; 3] {
    let borders = match &distinct(&stencil.borders)[..] {
        [] => None,
        [all] => Some(all.to_string()),
        _ => Some(stencil.borders.join("/")),
    };
    let run = stencil.iterate.as_ref().map(|run| match run.stages.len() {
        0 => format!("iterate, {}", counted(run.steps, "step")),
        stages => format!(
            "{}, {}",
            counted(stages, "stage"),
            counted(run.steps, "step")
        ),
    });
    let calls = stencil.calls.map(|calls| counted(calls, "call"));
    [said("", borders, " borders"), shown(run), shown(calls)]
}

fn check(stencil: &Stencil) -> String {
    let within = said(
        " to ",
        stencil.largest_error.map(|error| format!("{error:.0e}")),
        "",
    );
    match stencil.check {
        Some(Check::Different) => "WRONG RESULT".into(),
        _ if stencil.version.is_some() => format!("same result{within}"),
        Some(Check::Identical | Check::Close) => format!("result checked{within}"),
        Some(Check::Unchecked) | None => "result NOT checked".into(),
    }
}

pub(super) fn conclusions(finding: &Finding) -> Vec<String> {
    let advice = finding.advice.iter().flat_map(|advice| next(advice));
    let advice = advice.map(|line| format!("  {line}"));
    let verdict = format!("  {}", finding.verdict);
    [verdict].into_iter().chain(advice).collect()
}

pub(super) fn line(label: &str, figure: impl ToString, note: impl AsRef<str>) -> String {
    format!("  {label:<7}{:<17}{}", figure.to_string(), note.as_ref())
}

/// The time, the prediction and the roof, which has a tilde if it `is_estimated`.
pub(super) fn figures(finding: &Finding, is_estimated: bool) -> Vec<String> {
    let time = finding.time_s;
    let error = finding.interval.map(|ends| 100.0 * ends.relative_to(time));
    let error = said(" ± ", error.map(|error| format!("{error:.1}")), "%");
    let mut lines = vec![line(
        "time",
        format!("{time}{error}"),
        remarks_on_time(finding),
    )];
    lines.extend(model(finding));
    lines.extend(finding.copy_time().map(|copy| {
        let rate = said(" at ", finding.bytes.map(|bytes| bytes / copy), "");
        line(
            "copy",
            copy,
            format!("as many bytes{rate}, by a plain loop timed in turns with it"),
        )
    }));
    let counted = finding.whole().filter(|whole| whole.is_counted);
    if let Some((moved, needed)) = finding
        .bytes
        .zip(counted.and_then(|whole| whole.declared_bytes))
    {
        let note = format!("through memory, {:.2}× the {needed} needed", moved / needed);
        lines.push(line("moved", moved, note));
    }
    let Some((roof, fraction)) = finding.roof_s.zip(finding.fraction_of_roof) else {
        return lines;
    };
    let reason = finding
        .bounds
        .first()
        .map(|&roof| reason_for_roof(finding, roof));
    let reason = reason.unwrap_or_else(|| "with each kernel on its own roof".into());
    let roof = said(if is_estimated { "~" } else { "" }, Some(roof), "");
    lines.push(line("roof", roof, reason));
    let undeclared = finding.whole().filter(|_| finding.bounds.is_empty());
    if let Some(needed) = undeclared.and_then(|whole| whole.needed_roof_s) {
        lines.push(line(
            "needed",
            needed,
            "for the work that each needs, at the hardware's limits",
        ));
    }
    if let Some(run) = finding.iterate().filter(|_| finding.is_fused()) {
        let gain = run.speedup_over_sweep_roof;
        let note = format!("the roof without fusion; the run is {gain:.2}× as fast");
        lines.push(line("sweep", run.sweep_roof_s, note));
    }
    if let Some(run) = finding.iterate().filter(|run| run.stages.len() > 1) {
        let floor = run.floor.zip(stages::floor(run));
        lines.extend(floor.map(|(floor, note)| line("floor", floor.roof_s, note)));
    }
    let of_copy = (finding.copy_time()).map(|copy| format!("{:.0}", 100.0 * (copy / time)));
    lines.push(bar(fraction) + &said(", ", of_copy, "% of the copy"));
    lines
}

/// The figures of C loops are for all steps of their run, and those of a stencil for one.
fn steps_in_figures(finding: &Finding) -> f64 {
    let run = finding.iterate().filter(|_| !finding.is_for_a_step());
    run.map_or(1.0, |run| run.steps as f64)
}

fn remarks_on_time(finding: &Finding) -> String {
    let (time, cache) = (finding.time_s, said("", finding.cache, " cache"));
    let remarks = match &finding.subject {
        Subject::Stencil(stencil) => {
            let rate = with_prefix(stencil.cells as f64 / time.0, " cells/s").replace("  ", " ");
            match stencil.speedup {
                Some(gain @ 1.0..) => vec![format!("{gain:.2}× as fast as written"), cache],
                Some(gain) => vec![format!("{:.2}× as slow as written", 1.0 / gain), cache],
                None if stencil.iterate.is_some() => vec!["for each step".into(), rate],
                None => vec![rate, cache],
            }
        }
        Subject::Whole(whole) => {
            let what = match whole.timer {
                Some(Timer::Cpu) => "",
                _ if whole.is_filtered => "in the chosen kernels",
                _ if whole.processes.len() > 1 => "GPU busy, summed over the processes",
                _ => "GPU busy",
            };
            let idle = whole.idle_s.filter(|_| whole.timer.is_none());
            let (host, idle) = (
                said("host ", whole.host_s, ""),
                said("idle for ", idle, " in between"),
            );
            vec![what.into(), cache, host, idle]
        }
        _ => match finding.flops.filter(|flops| flops.0 > 0.0) {
            Some(flops) => vec![(flops / time).to_string(), cache],
            None => vec![shown(finding.bytes.map(|bytes| bytes / time)), cache],
        },
    };
    separated(remarks, ", ")
}

/// The prediction, and the resources that are busy for longest.
fn model(finding: &Finding) -> Vec<String> {
    let Some(predicted) = &finding.prediction else {
        return Vec::new();
    };
    let time = predicted.time_s;
    let parts = (predicted.parts.iter().take(3)).filter(|part| part.time_s / time >= 0.1);
    let parts = parts.map(|part| format!("{} {}", part.name, part.time_s));
    let note = match predicted.plain_step_s {
        Some(plain) => format!("{plain} with plain steps"),
        None if predicted.parts.is_empty() => String::new(),
        None => format!("busy: {}", separated(parts, ", ")),
    };
    let error = 100.0 * (time / finding.time_s - 1.0);
    let worst = (predicted.worst_time_s).map(|worst| line("", worst, "if the indices were random"));
    let usual = line("model", format!("{time} {error:+.0}%"), note);
    [usual].into_iter().chain(worst).collect()
}

fn reason_for_roof(
    finding: &Finding,
    Bound {
        limiter,
        time_s,
        bytes,
    }: Bound,
) -> String {
    let (whose, needed, flops, dtype) = match finding.whole() {
        Some(Whole {
            declared_bytes,
            declared_flops,
            dtype,
            ..
        }) => (
            "the declared ",
            *declared_bytes,
            *declared_flops,
            dtype.as_ref(),
        ),
        None => ("", finding.bytes, finding.flops, None),
    };
    let Some(bytes) = bytes else {
        return match flops.filter(|_| limiter != Limiter::Overhead) {
            Some(flops) => format!(
                "{whose}{flops} at {}{}",
                flops / time_s,
                said(" in ", dtype, "")
            ),
            None => "the time of a kernel with nothing to do".into(),
        };
    };
    let through = format!("through {limiter} at {}", bytes / time_s);
    match (&finding.subject, finding.fused_steps(), needed) {
        (Subject::AsWritten(loops), ..) if loops.bytes_are == BytesAre::Modelled => {
            format!("{bytes} of modelled traffic {through}")
        }
        (_, Some(steps), _) if finding.iterate().is_some_and(|run| run.passes.len() < 2) => {
            let of_a_pass = bytes * steps as f64 / steps_in_figures(finding);
            format!("{of_a_pass} {through}, once in {steps} steps")
        }
        (.., Some(all)) if bytes < all * NEARLY_ALL => {
            format!("{bytes} of {whose}{all} {through}; the rest can stay in cache")
        }
        _ => format!("{whose}{bytes} {through}"),
    }
}

fn bar(fraction: f64) -> String {
    let filled = ((fraction * BAR_WIDTH as f64).round() as usize).min(BAR_WIDTH);
    let (full, empty) = ("█".repeat(filled), "░".repeat(BAR_WIDTH - filled));
    let (percent, decimals) = (100.0 * fraction, usize::from(fraction < 0.1));
    format!("  {full}{empty}  {percent:.decimals$}% of the roof")
}
