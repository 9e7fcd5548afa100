//! Runs any executable for `kernroof analyze`, and reports on processes that have ended.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::{env, fs};

use kernroof_explain::profile::NoProfile;
use kernroof_report::text;
use kernroof_results::profile::Analyses;
use kernroof_timing::OtherProfiler;

use super::gpu::{self, Following};
use crate::console::Console;
use crate::outputs::Outputs;
use crate::status::{Outcome, Status};

const SIGINT: i32 = 2;
const SIGPIPE: i32 = 13;
const SIGTERM: i32 = 15;
/// The signals that are no news to whoever ran the command.
pub(super) const ASKED_TO_END: [i32; 3] = [SIGINT, SIGPIPE, SIGTERM];

/// The executable that `path` names, unless it is for this process's Python to run. A name that is no
/// file here is looked for on the PATH.
pub(super) fn executable(path: &Path) -> Option<PathBuf> {
    if path.extension().is_some_and(|extension| extension == "py") {
        return None;
    }
    let Ok(found) = fs::metadata(path) else {
        let is_executable = |file: &PathBuf| {
            fs::metadata(file)
                .is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
        };
        let folders = env::var_os("PATH").filter(|_| path.components().count() == 1)?;
        return env::split_paths(&folders)
            .map(|folder| folder.join(path))
            .find(is_executable);
    };
    // A pipe can be read only once.
    let mut start = Vec::new();
    found
        .is_file()
        .then(|| File::open(path).and_then(|file| file.take(200).read_to_end(&mut start)));
    let first_line = String::from_utf8_lossy(start.split(|&byte| byte == b'\n').next()?);
    let is_foreign = first_line.starts_with("#!") && !first_line.contains("python");
    (start.starts_with(b"\x7fELF") || is_foreign).then(|| Path::new(".").join(path))
}

/// Where the report goes, and how it is grouped.
pub(super) struct Report<'a> {
    pub gpu: &'a gpu::Flags,
    pub outputs: &'a Outputs,
}

pub(super) fn run(
    program: &Path,
    arguments: &[OsString],
    following: Following,
    report: Report,
    console: &mut Console,
) -> Outcome {
    let recording = (following.recording.as_ref())
        .map_err(|why| format!("an executable is analysed for its GPU kernels, but {why}"))?;
    let mut command = Command::new(program);
    command.args(arguments).envs(recording.environment());
    let ending = kernroof_host::run_supervised(&mut command).map_err(|why| {
        format!("{program:?} cannot be started ({why}): give an executable for this machine")
    })?;
    report_on(ending, following, report, console)
}

/// The name of a program, for its report.
pub(super) fn name_of(program: &Path) -> &OsStr {
    program.file_name().unwrap_or_default()
}

/// Reports what processes have left in their traces.
pub(super) fn report_on(
    ending: ExitStatus,
    following: Following,
    report: Report,
    console: &mut Console,
) -> Outcome {
    let status = match ending.signal() {
        Some(SIGINT) => Status::Interrupted,
        Some(SIGTERM) => Status::Terminated,
        _ => Status::failed_if(!ending.success()),
    };
    let profile = following.finish(OtherProfiler::Unknown);
    if !ending.success() {
        console.warning(format_args!(
            "the program did not finish: it ended with {ending}"
        ));
    }
    match &profile {
        Ok(profile) => {
            console.result(format_args!("\n{}", text::profile(profile, report.gpu.by)));
            (profile.whole.warnings.iter()).for_each(|warning| console.warning(warning));
            (report.outputs).save(|| Analyses::new(Vec::new(), Some(profile.clone())).into())?;
        }
        Err(_) => report.outputs.save_nothing(console)?,
    }
    report
        .outputs
        .save_timeline(profile.as_ref().ok(), console)?;
    let why = match profile {
        Ok(_) => return Ok(status),
        Err(NoProfile::NoWork) => "the program gave no GPU any work. Its processes have to keep the variables CUDA_INJECTION64_PATH and KERNROOF_*".into(),
        Err(why) => why.to_string(),
    };
    if ending.success() {
        return Err(format!("there is nothing to analyse: {why}").into());
    }
    Ok(status)
}
