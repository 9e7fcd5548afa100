//! An analysis as the few lines that a person reads.

use std::fmt;

use kernroof_machine::Doubt;
use kernroof_runtime::Verdict;
use kernroof_units::text::{counted, joined, printable};
use kernroof_units::with_prefix;

use super::findings::Analysis;
use super::roof::Limiter;

const BAR_WIDTH: usize = 20;
/// Traffic is said to stay in the caches in part once less than this share gets past them.
const NEARLY_ALL: f64 = 0.98;

pub(crate) fn bar(fraction: f64) -> String {
    let filled = ((fraction * BAR_WIDTH as f64).round() as usize).min(BAR_WIDTH);
    let decimals = usize::from(fraction < 0.1);
    let (full, empty) = ("█".repeat(filled), "░".repeat(BAR_WIDTH - filled));
    format!(
        "{full}{empty}  {:.decimals$}% of the roof",
        100.0 * fraction
    )
}

impl Analysis {
    /// The report without the warnings.
    #[doc(hidden)]
    pub fn summary(&self) -> String {
        let timing = &self.timing;
        let time = format!("{} ± {:.1}%", self.time(), 100.0 * timing.relative_error);
        let rate =
            with_prefix(self.work.cells as f64 / self.time().0, " cells/s").replace("  ", " ");
        let mut lines = vec![
            format!("{}\n", self.headline()),
            match self.stepped {
                None => format!("  time   {time:<17}{rate}, {} cache", timing.cache),
                Some(_) => format!("  time   {time:<17}for each step, {rate}"),
            },
        ];
        lines.extend(self.model_line());
        lines.push(format!(
            "  roof   {:<17}{}",
            self.roof(),
            self.reason_for_roof()
        ));
        lines.extend(self.fused().map(|_| {
            let (roof, gain) = (self.sweep_roof(), self.sweep_roof() / self.time());
            format!("  sweep  {roof:<17}the roof without fusion; the run is {gain:.2}× as fast")
        }));
        lines.extend([
            format!("  {}\n", bar(self.fraction_of_roof())),
            format!("  {}", self.verdict()),
        ]);
        lines.extend(
            self.advice_in_words()
                .iter()
                .map(|it| format!("  Next: {it}")),
        );
        lines.push(format!("\n  schedule  {}", timing.schedule));
        lines.push(format!("  method    {}", self.method()));
        lines.join("\n")
    }

    fn headline(&self) -> String {
        let mut device = printable(self.device());
        if let Some(threads) = self.threads() {
            device += &format!(", {}", counted(threads as u64, "thread"));
        }
        let (types, shape) = (&self.subject.types, &self.subject.shape);
        let arrays = format!("{} {}", joined(types, "/"), joined(shape, "×"));
        let check = match self.check {
            Verdict::Identical => "result checked".into(),
            Verdict::Close { largest_error } => format!("result checked to {largest_error:.0e}"),
            Verdict::Different(_) => "WRONG RESULT".into(),
            Verdict::Unchecked(_) => "result NOT checked".into(),
        };
        let mut parts = vec![printable(self.name()), device, arrays];
        let mut borders = Vec::from_iter(self.borders.iter().map(|it| it.name()));
        if borders.iter().all(|it| *it == borders[0]) {
            borders.truncate(1);
        }
        parts.extend((!borders.is_empty()).then(|| format!("{} borders", borders.join("/"))));
        parts.extend(
            (self.stepped.as_ref()).map(|it| format!("iterate, {}", counted(it.steps, "step"))),
        );
        parts.extend(self.calls.map(|calls| counted(calls, "call")));
        parts.push(check);
        parts.join(" · ")
    }

    /// The prediction, and the resources that are busy for longest.
    fn model_line(&self) -> Option<String> {
        let predicted = self.predicted.as_ref().ok()?;
        let parts = (predicted.parts.iter().take(3)).filter(|it| it.time / predicted.time >= 0.1);
        let parts = Vec::from_iter(parts.map(|it| format!("{} {}", it.name, it.time)));
        let time = format!(
            "{} {:+.0}%",
            predicted.time,
            100.0 * (predicted.time / self.time() - 1.0)
        );
        Some(match predicted.plain_step {
            Some(plain) => format!("  model  {time:<17}{plain} for a plain step"),
            None => format!("  model  {time:<17}busy: {}", parts.join(", ")),
        })
    }

    fn reason_for_roof(&self) -> String {
        let roof = self.bounds()[0];
        match (roof.limiter, roof.bytes) {
            (level, Some(bytes)) if self.fused().is_some() => format!(
                "{} through {level} at {}, once in {} steps",
                bytes * self.depth() as f64,
                bytes / roof.time,
                self.depth()
            ),
            (level, Some(bytes)) if bytes / self.bytes() >= NEARLY_ALL => {
                format!("{bytes} through {level} at {}", bytes / roof.time)
            }
            (level, Some(bytes)) => format!(
                "{bytes} of {} through {level} at {}; the rest can stay in cache",
                self.bytes(),
                bytes / roof.time
            ),
            (Limiter::Compute, None) => format!("{} at {}", self.flops(), self.flops() / roof.time),
            (_, None) => "the time of a kernel with nothing to do".into(),
        }
    }

    fn method(&self) -> String {
        let timer = self.timing.timer.source();
        let ceilings = match self.machine.doubt {
            Some(Doubt::NominalMemory) => "memory bandwidth nominal",
            _ if self.from_file => "ceilings from the machine file",
            _ => "ceilings measured",
        };
        let mut samples = counted(self.timing.samples as u64, "sample");
        if let Some(stepped) = &self.stepped {
            samples += &format!(" of {}", counted(stepped.timed_steps, "step"));
        }
        format!("median of {samples} by {timer}; bytes and FLOPs counted; {ceilings}")
    }
}

impl fmt::Display for Analysis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary())?;
        let mut warnings = self.warnings().into_iter();
        warnings.try_for_each(|it| write!(f, "\n  warning: {}", printable(&it.to_string())))
    }
}

#[cfg(test)]
mod tests {
    use kernroof_units::Bytes;

    use super::super::fixtures::sweep;
    use super::*;

    #[test]
    fn the_report_gives_time_roof_share_and_how_they_were_obtained() {
        let expected = "\
heat · Example, 1 thread · float32 40×50 · result checked

  time   8511 s ± 1.0%    235 m cells/s, warm cache
  model  7660 s -10%      busy: L2-MEM 6809 s
  roof   8000 s           16.0 kB through memory at 2.00 B/s
  ███████████████████░  94% of the roof

  Limited by memory bandwidth: one sweep cannot get much faster.

  schedule  plain loops
  method    median of 30 samples by the host's clock; bytes and FLOPs counted; ceilings measured";
        assert_eq!(Analysis::example(8511.0).to_string(), expected);
    }

    #[test]
    fn a_share_above_the_roof_is_shown_as_it_is_and_flagged() {
        let report = Analysis::example(4000.0).to_string();
        assert!(report.contains("████████████████████  200% of the roof"));
        assert!(report.contains("warning: the kernel is 2.00× as fast as its roof allows"));
        assert_eq!(Analysis::example(7990.0).warnings()[0].kind(), "above_roof");
    }

    #[test]
    fn data_that_fits_in_part_is_reported_with_both_amounts() {
        let mut analysis = Analysis::example(1000.0);
        analysis.work = sweep(1000.0, 1000.0);
        assert_eq!(analysis.bytes(), Bytes(2000.0));
        assert!(
            analysis
                .summary()
                .contains("1.25 kB of 2.00 kB through memory at 2.00 B/s")
        );
    }

    #[test]
    fn a_wrong_result_is_loud_and_gets_no_praise() {
        let mut analysis = Analysis::example(8100.0);
        analysis.check = Verdict::Different("dst[1, 2] is 0, not 1".into());
        let report = analysis.to_string();
        assert!(report.lines().next().unwrap().ends_with("WRONG RESULT"));
        assert!(report.contains("dst[1, 2] is 0, not 1") && !report.contains("cannot get"));
    }

    #[test]
    fn a_name_cannot_steer_the_terminal() {
        let mut analysis = Analysis::example(8100.0);
        analysis.subject.name = "ρ\x1b[2J\n".into();
        assert!(analysis.summary().starts_with("ρ\\u{1b}[2J\\n · "));
    }
}
