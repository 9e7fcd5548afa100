//! What runs inside a traced process.
//!
//! The CUDA driver loads the library that `CUDA_INJECTION64_PATH` names, and calls its entry point when it
//! is initialised. From then on the process is followed, and its trace is saved to a file of its own.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant, SystemTime};
use std::{env, fs, panic, process};

use kernroof_cuda::{Device, Watch, add_search_roots, during_initialisation};
use kernroof_host::{Draft, SaveFor, file_of, keep_saving, lock};
use kernroof_origins::{Following, Repeats};
use kernroof_results::launches::Process;
use kernroof_units::Seconds;
use serde::{Deserialize, Serialize};

use super::follower::Follower;
use super::selection::{Selection, Window};
use super::trace::Trace;

/// Names the folder that holds the [`Settings`], and takes the traces.
pub(super) const FOLDER_VARIABLE: &str = "KERNROOF_TRACE_FOLDER";
pub(super) const SETTINGS_FILE: &str = "settings";
pub(super) const TRACE_EXTENSION: &str = "trace";
/// Those of torchrun, Open MPI, MPICH, PMIx and Slurm.
const RANK_VARIABLES: [&str; 5] = [
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "PMIX_RANK",
    "SLURM_PROCID",
];
const LONGEST_COMMAND: usize = 200;
/// A trace is saved this often, unless that would take more than one part in so many of the time.
const SAVING_INTERVAL: Duration = Duration::from_millis(250);
const REST_AFTER_SAVING: u32 = 40;

/// What every traced process is asked to do.
#[derive(Serialize, Deserialize)]
pub(super) struct Settings {
    pub counters: bool,
    pub pattern: Option<String>,
    pub window: Window,
    pub finds_steps: bool,
    /// Where CUPTI may be.
    pub search_roots: Vec<PathBuf>,
}

struct Recorder {
    watch: kernroof_cuda::Result<Watch<Follower>>,
    following: Following,
    file: PathBuf,
    process: Process,
    epoch: Seconds,
    gpus: BTreeMap<u32, String>,
    /// Those of the follower at the last saving.
    events: u64,
}

static RECORDER: Mutex<Option<Recorder>> = Mutex::new(None);
/// A forked child has its parent's recorder, and perhaps the lock of a thread that it lacks.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// The file that holds this code.
pub fn own_library() -> PathBuf {
    file_of(start as *const c_void)
}

#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> c_int {
    let started = panic::catch_unwind(|| during_initialisation(start));
    if let Ok(Err(error)) = &started {
        let _ = writeln!(
            io::stderr(),
            "warning: kernroof cannot follow process {}: {error}",
            process::id()
        );
    }
    1
}

/// Saves the trace for the last time, and lets go of CUPTI.
#[unsafe(no_mangle)]
extern "C" fn kernroof_end_trace() {
    if OWNER.load(Ordering::Relaxed) == process::id() {
        let _ = panic::catch_unwind(|| {
            lock(&RECORDER)
                .take()
                .map(|mut ended| ended.save(SaveFor::Exit))
        });
    }
}

#[unsafe(no_mangle)]
extern "C" fn kernroof_notice_frameworks() {
    let _ = panic::catch_unwind(kernroof_origins::notice_frameworks);
}

fn start() -> Result<(), Box<dyn std::error::Error>> {
    let Some(folder) = env::var_os(FOLDER_VARIABLE).map(PathBuf::from) else {
        return Ok(());
    };
    if OWNER.swap(process::id(), Ordering::Relaxed) != 0 {
        return Ok(());
    }
    let settings: Settings = serde_json::from_slice(&fs::read(folder.join(SETTINGS_FILE))?)?;
    add_search_roots(&settings.search_roots);
    let filter = settings.pattern.as_deref().map(str::parse).transpose()?;
    let follower = Follower::new(
        Selection::new(filter, settings.window),
        settings.counters,
        settings.finds_steps,
    );
    let watch = Watch::start(follower);
    let epoch = SystemTime::UNIX_EPOCH.elapsed()?;
    *lock(&RECORDER) = Some(Recorder {
        watch,
        following: Following::start(Repeats::Foreseen),
        // Processes on several computers may share the folder.
        file: folder.join(format!(
            "{}-{}.{TRACE_EXTENSION}",
            process::id(),
            epoch.as_nanos()
        )),
        process: this_process(),
        epoch: epoch.into(),
        gpus: BTreeMap::new(),
        events: 0,
    });
    Ok(keep_saving(|reason| {
        let started = Instant::now();
        let _ = panic::catch_unwind(|| {
            lock(&RECORDER)
                .as_mut()
                .map(|recorder| recorder.save(reason))
        });
        SAVING_INTERVAL.max(started.elapsed() * REST_AFTER_SAVING)
    })?)
}

fn this_process() -> Process {
    let words = fs::read("/proc/self/cmdline").unwrap_or_default();
    let command = String::from_utf8_lossy(&words).replace('\0', " ");
    Process {
        pid: process::id(),
        rank: RANK_VARIABLES
            .iter()
            .find_map(|name| env::var(name).ok()?.parse().ok()),
        command: command.trim().chars().take(LONGEST_COMMAND).collect(),
        ..Process::default()
    }
}

impl Recorder {
    fn save(&mut self, reason: SaveFor) -> io::Result<()> {
        let watch = match &self.watch {
            Ok(watch) => watch,
            Err(_) if self.events > 0 => return Ok(()),
            Err(error) => {
                self.events = 1;
                return self.write(Trace {
                    has_work: true,
                    fault: Some(error.clone().into()),
                    ..Trace::default()
                });
            }
        };
        let events = || watch.with(|follower| follower.events);
        let soundness = match reason {
            SaveFor::Exit => watch.settle(),
            // Before its first call, CUDA may still be starting.
            SaveFor::Safety if events() == Some(0) => return Ok(()),
            SaveFor::Safety | SaveFor::Signal => {
                if reason == SaveFor::Signal || events() == Some(self.events) {
                    watch.read_counters();
                }
                watch.catch_up();
                Ok(())
            }
        };
        if reason == SaveFor::Safety && events() == Some(self.events) {
            return Ok(());
        }
        let taken = watch.with(|follower| {
            follower.review();
            (follower.snapshot(), follower.events)
        });
        let Some((snapshot, events)) = taken else {
            return Ok(());
        };
        self.events = events;
        self.process.is_cut_short = reason != SaveFor::Exit;
        self.write(Trace {
            fault: soundness.err().map(Into::into),
            ..snapshot.into_trace()
        })?;
        // With that much safe, the work that is still queued may be waited for.
        if reason == SaveFor::Signal
            && let Ok(watch) = &self.watch
        {
            let _ = watch.settle();
            if let Some(snapshot) = watch.with(|follower| follower.snapshot()) {
                self.write(snapshot.into_trace())?;
            }
        }
        Ok(())
    }

    fn write(&mut self, mut trace: Trace) -> io::Result<()> {
        for work in &trace.sites.works {
            if !self.gpus.contains_key(&work.device) {
                let name = Device::get(work.device).and_then(Device::name);
                self.gpus.extend(name.map(|name| (work.device, name)));
            }
        }
        trace.process = self.process.clone();
        (trace.epoch, trace.gpus, trace.sources) =
            (self.epoch, self.gpus.clone(), self.following.sources());
        let draft = Draft::new(&self.file, 0o600)?;
        let mut writer = BufWriter::new(draft.file());
        serde_json::to_writer(&mut writer, &trace)?;
        writer.flush()?;
        drop(writer);
        draft.put_in_place().map(drop)
    }
}
