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

pub(super) fn hot_lines(profile: &Profile) -> Vec<String> {
    let heavy = profile.kernels.iter().filter_map(|finding| {
        let kernel = finding.kernel()?;
        let matters = kernel.all.share >= HOT || !kernel.causes.is_empty();
        Some((finding, kernel.code.as_ref().filter(|_| matters)?))
    });
    let listed = (heavy.clone()).filter_map(|(finding, code)| of_kernel(profile, finding, code));
    let hints = distinct(heavy.filter_map(|(_, code)| code.hint.as_ref()));
    let hints = hints.into_iter().map(|hint| format!("  {hint}"));
    listed.take(MOST_KERNELS).flatten().chain(hints).collect()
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
