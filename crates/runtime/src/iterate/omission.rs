//! What the lean steps of a run leave out of its stages, for an analysis to tell.

use kernroof_ir::shortcut::Edit;
use kernroof_ir::{ArrayId, Kernel};

use crate::part::LinkedPart;

/// Work of one stage that only the steps at the ends of a run do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Omission {
    /// That of its kernel.
    pub name: String,
    /// Its number in the lean steps, if they have the rest of it.
    pub stage: Option<usize>,
    /// The arrays that they do not write for it.
    pub unwritten: Vec<String>,
    /// Why they need not.
    pub cause: Needless,
}

/// Each message says why the middle of a run can do without some work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Needless {
    #[error("each step writes it anew, and no later one needs it")]
    Unread,
    #[error("periodic borders stand in for the copies")]
    Wrapped,
    #[error("it would write what is there already, or what no sweep reads")]
    Idle,
}

impl Omission {
    /// In the order of the `parts` of a `whole` step, each of which has an edit.
    pub(super) fn all(whole: &Kernel, parts: &[LinkedPart], edits: &[Edit]) -> Vec<Self> {
        let (mut all, mut lean_stages) = (Vec::new(), 0..);
        for (linked, edit) in parts.iter().zip(edits) {
            let executable = &linked.part.executable;
            let stage = if edit.is_dropped {
                None
            } else {
                lean_stages.next()
            };
            let arrays = linked.arrays.iter().zip(executable.written());
            let written = arrays.filter_map(|(array, is_written)| is_written.then_some(array));
            let is_unread = |array: &&ArrayId| edit.unwritten.contains(array);
            let left_out = written.filter(|array| edit.is_dropped || is_unread(array));
            let left_out = Vec::from_iter(left_out);
            let cause = if left_out.iter().all(is_unread) {
                Needless::Unread
            } else if executable.kernel().nests[0].body.has_sites() {
                Needless::Idle
            } else {
                Needless::Wrapped
            };
            let names = left_out
                .iter()
                .map(|array| whole.arrays[array.0].name.clone());
            let mut unwritten = Vec::from_iter(names);
            // The members of a struct share theirs.
            unwritten.dedup();
            if edit.is_dropped || !unwritten.is_empty() {
                all.push(Self {
                    name: executable.kernel().name.clone(),
                    stage,
                    unwritten,
                    cause,
                });
            }
        }
        all
    }
}
