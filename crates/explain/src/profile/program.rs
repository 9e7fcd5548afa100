//! The profile of a program that runs once, by itself, with all processes that it starts.
//!
//! Each process that uses CUDA loads the `injected` library, and leaves its trace in a folder.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, fs, io, thread};

use kernroof_cuda::NvtxRange;
use kernroof_host::{Library, copy_without_need_of_python, private, scratch_folder};
use kernroof_results::finding::Subject;
use kernroof_results::launches::{Process, SteadyStep, Stretch};
use kernroof_results::profile::Profile;
use kernroof_toolchain::cache_directory;
use kernroof_units::Seconds;
use tempfile::TempDir;

use super::advice::conclude;
use super::devices;
use super::injected::{FOLDER_VARIABLE, SETTINGS_FILE, Settings, TRACE_EXTENSION};
use super::options::Options;
use super::selection::Window;
use super::table::{Chosen, Table};
use super::trace::hints::communicates;
use super::trace::timeline::{Part, Usage};
use super::trace::times::Share;
use super::trace::{Fault, Trace};
use super::whole::{Timing, Whole};
use crate::warning::Warning;

const LIBRARY_VARIABLE: &str = "CUDA_INJECTION64_PATH";
const LIBRARY_FILE: &str = "libkernroof_trace.so";
/// A process with less of the time need not have a step for the others' to be reported.
const MINOR: f64 = 0.05;
const PATIENCE_AT_THE_END: Duration = Duration::from_secs(5);

/// The part of a program that is looked at. Without any choice, that is the step that it repeats.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    /// The name of the NVTX range that has to be open.
    pub range: Option<String>,
    /// `Some` even if it takes in everything.
    pub window: Option<Window>,
}

/// The folder for the traces of a program's processes, which is removed when it is dropped.
pub struct Recording {
    folder: TempDir,
    choice: Choice,
}

/// Why a recording has nothing to show.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum NoProfile {
    #[error(
        "the script called no kernel, on a GPU or of kernroof.stencils. Add --pystencils if it uses \
         that or lbmpy. For other code on the CPU, and for a function of as_function there, use \
         kernroof.analyze(lambda: ...) in Python"
    )]
    NoWork,

    #[error(
        "the program opened no NVTX range of that name. The name has to be the whole text, as in \
         torch.cuda.nvtx.range(\"step\")"
    )]
    NoRange,

    #[error("no GPU work was selected. The name and the range allow {0} of the program's launches")]
    NoneSelected(u64),

    #[error("{0}")]
    Untraced(String),
}

impl NoProfile {
    /// Whether the user should be told, although the program had stencils to analyse.
    pub fn is_surprising(&self) -> bool {
        !matches!(self, Self::NoWork)
    }
}

/// Lets a recording of this process follow the operators of a framework that has just been loaded.
pub fn notice_frameworks() {
    if let Some(folder) = env::var_os(FOLDER_VARIABLE) {
        call_if_loaded(folder.as_ref(), "kernroof_notice_frameworks");
    }
}

/// Ends any recording of this process, as its exit would. It gives up after a while, since a watchdog
/// may be ending a program whose GPU hangs.
pub fn end_own_trace() {
    let Some(folder) = env::var_os(FOLDER_VARIABLE).map(PathBuf::from) else {
        return;
    };
    let (done, is_done) = mpsc::channel();
    _ = thread::Builder::new().spawn(move || {
        call_if_loaded(&folder, "kernroof_end_trace");
        _ = done.send(());
    });
    _ = is_done.recv_timeout(PATIENCE_AT_THE_END);
}

fn call_if_loaded(folder: &Path, name: &str) {
    if let Some(library) = Library::already_loaded(&folder.join(LIBRARY_FILE).to_string_lossy())
        // SAFETY: both functions of `injected` have this type, and the library is held meanwhile.
        && let Some(function) = unsafe { library.symbol::<extern "C" fn()>(name) }
    {
        function();
    }
}

impl Recording {
    /// `library` is one that holds this crate.
    pub fn prepare(library: &Path, options: &Options, choice: Choice) -> Result<Self, NoProfile> {
        let untraced = |error: kernroof_cuda::Error| NoProfile::Untraced(error.to_string());
        kernroof_cuda::driver_library().map_err(untraced)?;
        if env::var_os(LIBRARY_VARIABLE).is_some_and(|other| !other.is_empty()) {
            return Err(untraced(kernroof_cuda::Error::CuptiTaken));
        }
        let is_plain =
            choice.range.is_none() && choice.window.is_none() && options.kernels.is_none();
        let settings = Settings {
            counters: options.counters,
            pattern: options
                .kernels
                .as_ref()
                .map(|filter| filter.pattern().into()),
            window: choice.window.unwrap_or_default(),
            finds_steps: is_plain && options.declared.is_empty(),
            search_roots: kernroof_cuda::search_roots(),
        };
        let fill = |parent: PathBuf| -> io::Result<TempDir> {
            private::create_folder(&parent)?;
            let folder = scratch_folder(&parent)?;
            fs::write(
                folder.path().join(SETTINGS_FILE),
                serde_json::to_vec(&settings)?,
            )?;
            copy_without_need_of_python(library, &folder.path().join(LIBRARY_FILE)).map(|()| folder)
        };
        // The cache may hold code, and the nodes of a cluster share it.
        let cache = Some(cache_directory()).filter(|cache| {
            private::create_folder(cache)
                .and_then(|()| private::check_folder(cache))
                .is_ok()
        });
        let folder = cache
            .and_then(|cache| fill(cache).ok())
            .map_or_else(|| fill(env::temp_dir()), Ok);
        let folder = folder.map_err(|error| {
            NoProfile::Untraced(format!(
                "no folder takes the traces ({error}): set KERNROOF_CACHE_DIR"
            ))
        })?;
        Ok(Self { folder, choice })
    }

    /// The variables that the program has to start with.
    pub fn environment(&self) -> Vec<(&'static str, OsString)> {
        let library = OsString::from(self.folder.path().join(LIBRARY_FILE));
        let mut all = vec![
            (LIBRARY_VARIABLE, library.clone()),
            (FOLDER_VARIABLE, self.folder.path().into()),
        ];
        // Origins have their ranges, unless another tool has asked for NVTX.
        if self.choice.range.is_some() || env::var_os(NvtxRange::LIBRARY_VARIABLE).is_none() {
            all.push((NvtxRange::LIBRARY_VARIABLE, library));
        }
        all.extend(
            self.choice
                .range
                .iter()
                .map(|name| (NvtxRange::NAME_VARIABLE, name.into())),
        );
        all
    }

    /// Follows this process as well, although it has initialised CUDA. It has the environment.
    pub fn join_late(&self) {
        // SAFETY: it is kernroof's own, and stays loaded.
        std::mem::forget(unsafe { Library::open(&self.folder.path().join(LIBRARY_FILE)) });
        call_if_loaded(self.folder.path(), "InitializeInjection");
    }

    /// Ends the trace of this process, if it has one.
    pub fn leave(&self) {
        call_if_loaded(self.folder.path(), "kernroof_end_trace");
    }

    /// Whether no copy of this process has finished it.
    pub fn is_unfinished(&self) -> bool {
        self.folder.path().join(SETTINGS_FILE).exists()
    }

    /// Merges the traces, and finds the ceilings of their GPUs.
    pub fn finish(self, options: &Options) -> Result<Profile, NoProfile> {
        let mut traces = self.read();
        let Self { folder, choice } = self;
        // The folder itself may stay: NFS keeps a library for as long as it is loaded.
        _ = fs::remove_file(folder.path().join(SETTINGS_FILE));
        drop(folder);
        let faults = Vec::from_iter(traces.iter().filter_map(|trace| trace.fault.clone()));
        let (has_work, eligible) = (
            !traces.is_empty(),
            traces.iter().map(|trace| trace.eligible).sum(),
        );
        let lacks_range =
            choice.range.is_some() && !traces.iter().any(|trace| trace.has_opened_range);
        traces.retain(|trace| {
            !trace.whole.times.is_empty() && !matches!(trace.fault, Some(Fault::Useless(_)))
        });
        let mut faults = BTreeSet::from_iter(
            faults
                .into_iter()
                .map(|(Fault::Incomplete(why) | Fault::Useless(why))| why),
        );
        if traces.is_empty() {
            return Err(match faults.pop_first() {
                Some(why) => NoProfile::Untraced(why),
                None if !has_work => NoProfile::NoWork,
                None if lacks_range => NoProfile::NoRange,
                None => NoProfile::NoneSelected(eligible),
            });
        }
        Ok(merge(
            &traces,
            options,
            faults.into_iter().map(Warning::IncompleteTrace).collect(),
        ))
    }

    /// Those that had work, by rank.
    fn read(&self) -> Vec<Trace> {
        let files = fs::read_dir(self.folder.path())
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        let files = files.filter(|file| {
            file.extension()
                .is_some_and(|extension| extension == TRACE_EXTENSION)
        });
        let read = |file| -> io::Result<Trace> { Ok(serde_json::from_slice(&fs::read(file)?)?) };
        let unread = |error| Trace {
            has_work: true,
            fault: Some(Fault::Useless(format!(
                "the trace of a process cannot be read ({error})"
            ))),
            ..Trace::default()
        };
        let mut traces = Vec::from_iter(
            files
                .map(|file| read(file).unwrap_or_else(unread))
                .filter(|trace| trace.has_work),
        );
        traces.sort_by_key(|trace| {
            (
                trace.process.rank.is_none(),
                trace.process.rank,
                trace.process.pid,
            )
        });
        traces
    }
}

fn merge(traces: &[Trace], options: &Options, mut warnings: Vec<Warning>) -> Profile {
    let time = |trace: &Trace| sum(trace, &trace.whole, |_| true).total;
    let all: Seconds = traces.iter().map(time).sum();
    let has_steps = traces.iter().any(|trace| trace.steady.is_some())
        && (traces.iter()).all(|trace| trace.steady.is_some() || time(trace) < all * MINOR);
    let parts = traces.iter().filter_map(|trace| {
        let part = if has_steps {
            &trace.steady.as_ref()?.part
        } else {
            &trace.whole
        };
        Some((trace, part))
    });
    let chosen = Vec::from_iter(parts.map(|(trace, part)| Chosen { trace, part }));
    let mut usage = Usage::default();
    (chosen.iter()).for_each(|one| usage.add(one.part.usage, 1.0 / one.part.repeats as f64));
    let table = Table::new(&chosen, options.counters);
    let devices = devices::of_gpus(&table, 0, options, &mut warnings);
    let mut profile = conclude(&Whole::new(
        options,
        &table,
        Timing::Program {
            usage,
            is_steady: has_steps,
        },
        devices,
        warnings,
    ));
    if let Subject::Whole(whole) = &mut profile.whole.subject {
        whole.processes = chosen.iter().map(process_of).collect();
        whole.step = has_steps.then(|| common_step(traces));
    }
    profile
}

/// The launches of the chosen kernels and transfers, in one repeat of a part.
fn sum(trace: &Trace, part: &Part, is_chosen: fn(&kernroof_cuda::Work) -> bool) -> Share {
    let mut all = Share::default();
    for (_, times) in part
        .times
        .iter()
        .filter(|&(&site, _)| is_chosen(trace.sites.work(site)))
    {
        times
            .classes()
            .iter()
            .for_each(|class| all.add(class.share()));
    }
    all.scaled(1.0 / part.repeats as f64)
}

fn process_of(&Chosen { trace, part }: &Chosen) -> Process {
    let gpus = BTreeSet::from_iter(part.times.keys().map(|&site| trace.sites.work(site).device));
    let (repeats, talking) = (part.repeats as f64, sum(trace, part, communicates));
    let counted = part
        .times
        .values()
        .flat_map(|times| times.classes())
        .map(|class| class.time * class.counted);
    Process {
        gpus: gpus.into_iter().collect(),
        launches: sum(trace, part, |_| true).launches,
        time_s: (part.usage.busy + counted.sum()) / repeats,
        idle_s: Some(part.usage.idle() / repeats),
        communication_s: (talking.launches > 0.0).then_some(talking.total),
        ..trace.process.clone()
    }
}

/// The slowest process sets the pace. What a process without a step did is no part of one.
fn common_step(traces: &[Trace]) -> SteadyStep {
    let add = |sum: &mut Stretch, part: Stretch| {
        (sum.launches, sum.time_s) = (sum.launches + part.launches, sum.time_s + part.time_s);
        sum.elapsed_s = sum
            .elapsed_s
            .into_iter()
            .chain(part.elapsed_s)
            .reduce(Seconds::max);
    };
    let mut common = SteadyStep::default();
    for trace in traces {
        let step = trace.steady.as_ref().map_or_else(
            || {
                let all = sum(trace, &trace.whole, |_| true);
                let other = Stretch {
                    launches: all.launches.round() as u64,
                    time_s: all.total,
                    elapsed_s: None,
                };
                SteadyStep {
                    other,
                    ..SteadyStep::default()
                }
            },
            |steady| steady.step,
        );
        (common.repeats, common.period_s) = (
            common.repeats.max(step.repeats),
            common.period_s.max(step.period_s),
        );
        add(&mut common.startup, step.startup);
        add(&mut common.other, step.other);
    }
    common
}
