//! Analyses as the JSON document that programs read. Keys may be added, but never changed.

use kernroof_ir::Type;
use kernroof_machine::Machine;
use kernroof_runtime::Verdict;
use kernroof_timing::{Cache, Interval, Timer, Unsteadiness};
use kernroof_units::{Bytes, Flops, Seconds};
use serde::Serialize;
use serde_json::Value;

use super::findings::Analysis;
use super::prediction::Predicted;
use super::roof::{Bound, Limiter};
use crate::Profile;

const FORMAT: u32 = 1;

#[derive(Serialize)]
struct Document<'a> {
    format: u32,
    results: Vec<Either<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    profile: Option<Value>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Either<'a> {
    Analysed(Box<Record<'a>>),
    Profiled(Value),
}

#[derive(Serialize)]
struct Record<'a> {
    name: &'a str,
    device: &'a str,
    time_s: Seconds,
    bytes: Bytes,
    flops: Flops,
    roof_s: Seconds,
    fraction_of_roof: f64,
    limiter: Limiter,
    check: &'static str,
    cells: u64,
    shape: &'a [i64],
    dtypes: &'a [Type],
    calls: Option<u64>,
    borders: Vec<&'static str>,
    iterate: Option<super::steps::Record>,
    interval: Interval,
    samples: usize,
    timer: Timer,
    cache: Cache,
    threads: Option<usize>,
    schedule: &'a str,
    bounds: Vec<Bound>,
    prediction: Option<&'a Predicted>,
    verdict: String,
    advice: Vec<String>,
    warnings: Vec<Message>,
    machine: &'a Machine,
    ranked_samples_s: &'a [Seconds],
    unsteadiness: Option<&'a Unsteadiness>,
    source: Option<&'a str>,
}

#[derive(Serialize)]
struct Message {
    kind: &'static str,
    message: String,
}

impl<'a> Record<'a> {
    fn of(analysis: &'a Analysis) -> Self {
        let Analysis {
            subject, timing, ..
        } = analysis;
        let warnings = analysis.warnings().into_iter().map(|it| Message {
            kind: it.kind(),
            message: it.to_string(),
        });
        Self {
            name: analysis.name(),
            device: analysis.device(),
            time_s: analysis.time(),
            bytes: analysis.bytes(),
            flops: analysis.flops(),
            roof_s: analysis.roof(),
            fraction_of_roof: analysis.fraction_of_roof(),
            limiter: analysis.limiter(),
            check: match analysis.check {
                Verdict::Identical => "identical",
                Verdict::Close { .. } => "close",
                Verdict::Different(_) => "different",
                Verdict::Unchecked(_) => "unchecked",
            },
            cells: analysis.work.cells,
            shape: &subject.shape,
            dtypes: &subject.types,
            calls: analysis.calls,
            borders: analysis.borders.iter().map(|it| it.name()).collect(),
            iterate: analysis.steps_record(),
            interval: timing.interval,
            samples: timing.samples,
            timer: timing.timer,
            cache: timing.cache,
            threads: analysis.threads(),
            schedule: &timing.schedule,
            bounds: analysis.bounds(),
            prediction: analysis.predicted.as_ref().ok(),
            verdict: analysis.verdict(),
            advice: analysis.advice_in_words(),
            warnings: warnings.collect(),
            machine: &analysis.machine,
            ranked_samples_s: &timing.ranked,
            unsteadiness: timing.unsteadiness.as_ref(),
            source: timing.source.as_deref(),
        }
    }
}

/// The JSON of all that one program ran.
pub fn document(analyses: &[Analysis], profile: Option<&Profile>) -> String {
    let analysed = analyses
        .iter()
        .map(|it| Either::Analysed(Box::new(Record::of(it))));
    let (profiled, profile) = profile.map(|it| it.records(!analyses.is_empty())).unzip();
    let profiled = profiled.into_iter().flatten().map(Either::Profiled);
    let document = Document {
        format: FORMAT,
        results: analysed.chain(profiled).collect(),
        profile,
    };
    serde_json::to_string_pretty(&document).expect("every key is a string") + "\n"
}

impl Analysis {
    /// The document that `kernroof analyze --json` writes, with this as its one result.
    pub fn to_json(&self) -> String {
        document(std::slice::from_ref(self), None)
    }

    /// The page that `kernroof analyze --html` writes. [`crate::pictures`] gives single charts.
    pub fn to_html(&self) -> Result<String, crate::pictures::Error> {
        Ok(crate::pictures::Page::of(&self.to_json())?.to_html())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_promised_keys_hold_base_units() {
        let document: Value = serde_json::from_str(&Analysis::example(10000.0).to_json()).unwrap();
        let promised = json!({
            "name": "heat", "device": "Example", "time_s": 10000.0, "bytes": 16000.0, "flops": 0.0,
            "roof_s": 8000.0, "fraction_of_roof": 0.8, "limiter": "memory",
        });
        assert_eq!(document["format"], 1);
        for (key, value) in promised.as_object().unwrap() {
            assert_eq!(&document["results"][0][key], value, "{key}");
        }
    }
}
