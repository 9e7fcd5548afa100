//! The analysis of C loops for a person, and as JSON. Every figure is for one whole run of the loops.

use std::collections::HashSet;

use kernroof_units::text::{counted, printable};
use serde_json::{Value, json};

use super::super::report::bar;
use super::versions::Timed;
use super::{Version, Written};

impl Written {
    fn fraction_of_roof(&self) -> f64 {
        self.roof.time / self.time()
    }

    fn parts(&self) -> Vec<&(String, kernroof_units::Seconds)> {
        let mut parts = Vec::from_iter(&self.prediction.parts);
        parts.sort_by(|a, b| b.1.0.total_cmp(&a.1.0));
        parts
    }

    /// The report without its notes and warnings.
    pub fn summary(&self) -> String {
        let (measured, predicted, roof) = (&self.run.measurement, &self.prediction, &self.roof);
        let time = format!(
            "{} ± {:.1}%",
            self.time(),
            100.0 * measured.relative_error()
        );
        let model = format!(
            "{} {:+.0}%",
            predicted.time,
            100.0 * (predicted.time / self.time() - 1.0)
        );
        let busy = self
            .parts()
            .into_iter()
            .take(3)
            .filter(|it| it.1 / predicted.time >= 0.1);
        let busy = Vec::from_iter(busy.map(|(name, time)| format!("{name} {time}"))).join(", ");
        let rate = match self.flops.0 > 0.0 {
            true => (self.flops / self.time()).to_string(),
            false => (roof.bytes / self.time()).to_string(),
        };
        let reason = match (roof.limiter.as_str(), roof.is_counted) {
            ("compute", _) => format!("{} at {}", self.flops, self.flops / roof.time),
            (level, true) => format!("{} of data, bound by the bandwidth of {level}", roof.bytes),
            (level, false) => format!("{} of modelled traffic through {level}", roof.bytes),
        };
        let (name, device) = (printable(&self.name), printable(&self.device));
        let mut lines = vec![
            format!(
                "{name} as written · {device}, {} · {}\n",
                counted(self.cores as u64, "thread"),
                self.arrays
            ),
            format!("  time   {time:<17}{rate}, {} cache", self.cache),
            format!("  model  {model:<17}busy: {busy}"),
        ];
        lines.extend(
            predicted
                .worst_time
                .map(|it| format!("         {it:<17}if the indices were random")),
        );
        lines.push(format!("  roof   {:<17}{reason}", roof.time));
        lines.push(format!("  {}\n", bar(self.fraction_of_roof())));
        lines.push(format!("  Limited by {}.", predicted.limiter));
        lines.extend(predicted.advice.iter().map(|it| format!("  Next: {it}")));
        let samples = counted(measured.samples.len() as u64, "sample");
        lines.push(format!(
            "\n  method    median of {samples}; {}",
            printable(&self.run.method)
        ));
        lines.join("\n")
    }

    /// `absent` says why versions of kernroof's are missing.
    fn record(&self, absent: Vec<String>) -> Value {
        let (measured, predicted) = (&self.run.measurement, &self.prediction);
        let parts = self
            .parts()
            .into_iter()
            .map(|(name, time)| json!({"name": name, "time_s": time}));
        let notes = self
            .notes
            .iter()
            .chain(&absent)
            .map(|note| json!({"kind": "note", "message": note}));
        let warnings = self
            .warnings
            .iter()
            .map(|it| json!({"kind": "as_written", "message": it}));
        json!({
            "name": format!("{} as written", self.name),
            "version": "as_written",
            "device": self.device,
            "time_s": self.time(),
            "bytes": self.roof.bytes,
            "flops": self.flops,
            "roof_s": self.roof.time,
            "fraction_of_roof": self.fraction_of_roof(),
            "limiter": self.roof.limiter,
            "bytes_are": if self.roof.is_counted { "counted" } else { "modelled" },
            "interval": measured.interval,
            "samples": measured.samples.len(),
            "ranked_samples_s": kernroof_pictures::ranked_samples(&measured.samples),
            "unsteadiness": measured.unsteadiness,
            "source": self.source,
            "machine": self.ceilings,
            "cache": self.cache,
            "threads": self.cores,
            "method": self.run.method,
            "prediction": {"time_s": predicted.time, "worst_time_s": predicted.worst_time, "parts": Vec::from_iter(parts)},
            "verdict": format!("Limited by {}.", predicted.limiter),
            "advice": Vec::from_iter(predicted.advice.iter().map(ToString::to_string)),
            "warnings": Vec::from_iter(notes.chain(warnings)),
        })
    }
}

impl Version {
    /// The report, with the gain over the loops as written.
    pub fn summary(&self, written: &Written) -> String {
        let timed = match &self.outcome {
            Ok(timed) => timed,
            Err(reason) => {
                return format!(
                    "kernroof has no version for the {}: {}",
                    self.place,
                    printable(reason)
                );
            }
        };
        let (analysis, speedup) = (&timed.analysis, written.time() / timed.time());
        let mut device = printable(analysis.device());
        device.extend(
            analysis
                .threads()
                .map(|it| format!(", {}", counted(it as u64, "thread"))),
        );
        let check = match timed.agreement {
            _ if self.is_wrong() => "WRONG RESULT".to_owned(),
            Ok(error) if error > 0.0 => format!("same result to {error:.0e}"),
            _ => "same result".to_owned(),
        };
        let time = format!(
            "{} ± {:.1}%",
            timed.time(),
            100.0 * analysis.timing.relative_error
        );
        let gain = match speedup {
            1.0.. => format!("{speedup:.2}× as fast as written"),
            _ => format!("{:.2}× as slow as written", 1.0 / speedup),
        };
        let mut lines = vec![
            format!(
                "{} by kernroof · {device} · {check}\n",
                printable(&written.name)
            ),
            format!("  time   {time:<17}{gain}, {} cache", analysis.timing.cache),
        ];
        lines.extend(analysis.predicted_time().map(|it| {
            format!(
                "  model  {} {:+.0}%",
                it * timed.steps as f64,
                100.0 * (it / analysis.time() - 1.0)
            )
        }));
        lines.push(format!("  {}\n", bar(analysis.fraction_of_roof())));
        let (mut seen, nests) = (HashSet::new(), analysis.timing.schedule.split("; then "));
        let schedules = Vec::from_iter(nests.filter(|it| seen.insert(*it)));
        lines.push(format!("  schedule  {}", schedules.join("; elsewhere ")));
        if timed.steps > 1 {
            let step = if timed.steps == timed.time_steps {
                "time step"
            } else {
                "sweep"
            };
            lines.push(format!(
                "  method    {} times the median of one {step}",
                timed.steps
            ));
        }
        lines.join("\n")
    }
}

impl Timed {
    fn record(&self, written: &Written) -> Value {
        let mut document: Value =
            serde_json::from_str(&self.analysis.to_json()).expect("it is JSON");
        let mut record = document["results"][0].take();
        for key in [
            "time_s",
            "bytes",
            "flops",
            "roof_s",
            "interval",
            "ranked_samples_s",
            "bounds",
            "prediction",
        ] {
            scale(&mut record[key], self.steps as f64);
        }
        record["cells"] = json!(self.analysis.work.cells.saturating_mul(self.steps));
        record["name"] = json!(format!("{} by kernroof", written.name));
        record["version"] = json!("kernroof");
        record["time_steps"] = json!(self.time_steps);
        record["speedup"] = json!(written.time() / self.time());
        match self.agreement {
            Err(ref difference) => {
                record["check"] = json!("different");
                let warning = json!({"kind": "wrong_result", "message": format!("the result is WRONG: {difference}")});
                if let Some(warnings) = record["warnings"].as_array_mut() {
                    warnings.push(warning);
                }
            }
            Ok(error) if error > 0.0 && !self.analysis.is_wrong() => {
                record["check"] = json!("close")
            }
            Ok(_) => {}
        }
        record
    }
}

fn scale(value: &mut Value, factor: f64) {
    match value {
        Value::Number(number) => *value = json!(number.as_f64().map(|it| it * factor)),
        Value::Array(all) => all.iter_mut().for_each(|it| scale(it, factor)),
        Value::Object(all) => all.values_mut().for_each(|it| scale(it, factor)),
        _ => {}
    }
}

/// The JSON of all versions.
pub fn document(written: &Written, versions: &[Version]) -> String {
    let timed = versions.iter().filter_map(|it| it.outcome.as_ref().ok());
    let absent = versions.iter().filter(|version| version.outcome.is_err());
    let results = Vec::from_iter(
        [written.record(absent.map(|version| version.summary(written)).collect())]
            .into_iter()
            .chain(timed.map(|it| it.record(written))),
    );
    format!("{:#}\n", json!({ "format": 1, "results": results }))
}
