//! The lines at which the longest of a user's own kernels spend their time, or how to get those.

use kernroof_results::code::{Code, Line};
use kernroof_results::finding::Finding;
use kernroof_results::profile::Profile;

use crate::listing::{measure, noun};
use crate::lists::distinct;
use crate::profile_rows::cut;
use crate::words::{percent, shown};

const MOST_KERNELS: usize = 3;
const MOST_LINES: usize = 3;
/// The least share of a line in its kernel, and of a kernel in the whole.
const HOT: f64 = 0.05;
const MORE_LAUNCHES: &str = "For the line of each cause, its kernel needs a few more launches \
                             outside a graph, of up to 20 ms each.";
const FEWER_KERNELS: &str = "The time for finding lines ran out. For those of each cause, choose \
                             its kernel with --kernel or kernel=.";

pub(super) fn hot_lines(profile: &Profile) -> Vec<String> {
    let heavy = profile.kernels.iter().filter_map(|finding| {
        let kernel = finding.kernel()?;
        let matters = kernel.all.share >= HOT || !kernel.causes.is_empty();
        Some((finding, kernel.code.as_ref().filter(|_| matters)?))
    });
    let listed = (heavy.clone()).filter_map(|(finding, code)| of_kernel(profile, finding, code));
    let hints = distinct(heavy.filter_map(|(finding, code)| hint(finding, code)));
    let hints = hints.into_iter().map(|hint| format!("  {hint}"));
    listed.take(MOST_KERNELS).flatten().chain(hints).collect()
}

fn hint<'a>(finding: &Finding, code: &'a Code) -> Option<&'a str> {
    let lacks_a_line = finding
        .kernel()?
        .causes
        .iter()
        .any(|cause| cause.line.is_none());
    let lacks_counts = lacks_a_line && !code.lines.is_empty() && !code.is_counted;
    let remedy = if code.is_passed_over {
        FEWER_KERNELS
    } else {
        MORE_LAUNCHES
    };
    code.hint.as_deref().or(lacks_counts.then_some(remedy))
}

fn of_kernel(profile: &Profile, finding: &Finding, code: &Code) -> Option<Vec<String>> {
    let symptom = measure(code)?;
    let mut hot = Vec::from_iter(code.lines.iter().filter(|line| line.share(symptom) >= HOT));
    hot.sort_by(|a, b| b.share(symptom).total_cmp(&a.share(symptom)));
    hot.truncate(MOST_LINES);
    let width = hot.iter().map(|line| place(line).chars().count()).max()?;
    let heading = format!("  {} in {}", noun(symptom), profile.label(finding));
    let rows = hot.into_iter().map(|line| {
        let (share, text) = (percent(line.share(symptom)), line.code.as_deref().map(cut));
        format!("  {share:>5}  {:<width$}  {}", place(line), shown(text))
    });
    Some([heading].into_iter().chain(rows).collect())
}

fn place(line: &Line) -> String {
    let name = line.file.rsplit('/').next();
    format!("{}:{}", shown(name), line.line)
}
