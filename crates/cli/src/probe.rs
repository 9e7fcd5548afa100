//! `kernroof probe`: measures this machine's devices, or shows a machine file.
//!
//! The file is written after each device, and a device that fails does not stop the next.

use std::ops::ControlFlow;
use std::path::PathBuf;

use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use kernroof_explain::machine::{self, Device, Error, Machine, Progress};
use kernroof_host::Files;
use kernroof_report::{kinds, text};
use kernroof_results::Document;
use kernroof_timing::OtherProfiler;

use crate::console::Console;
use crate::outputs::Outputs;
use crate::status::{Outcome, Status};

const EXAMPLES: &str = "\
Examples:
  kernroof probe
  kernroof probe --device gpu:1 --json node.json
  kernroof probe -m node.json --html node.html";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Flags {
    /// cpu, gpu or gpu:N, or a list of them [default: the CPU and every GPU]
    #[arg(short, long, value_delimiter = ',')]
    device: Vec<Device>,

    /// Also write the machine file, which -m reads on any computer
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,

    /// Also draw the results, as one page that needs no network
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// Show the last probe of each device, and measure only one that has none
    #[arg(long)]
    cached: bool,

    /// Show this machine file, and measure nothing
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["device", "cached"])]
    machine: Option<PathBuf>,
}

pub(super) fn run(flags: &Flags, interrupted: &dyn Fn() -> bool, console: &mut Console) -> Outcome {
    let mut files = Files::default().reading("the machine file", flags.machine.as_deref());
    let (json, html) = (flags.json.as_deref(), flags.html.as_deref());
    let outputs = Outputs::new(&mut files, kinds::MACHINES, json, html)?;
    if let Some(path) = &flags.machine {
        let machines = machine::read(path)?;
        machines.iter().for_each(|machine| show(machine, console));
        outputs.save(|| Document::Machines(machines))?;
        return Ok(Status::Done);
    }
    let (mut machines, mut status) = (Vec::new(), Status::Done);
    for device in devices(flags, console)? {
        match probe(device, flags.cached, interrupted) {
            Ok(machine) => {
                show(&machine, console);
                let mut gaps = machine.details.iter().flat_map(|details| &details.gaps);
                if gaps.any(|gap| gap.failed) {
                    status = status.max(Status::Failed);
                }
                machines.push(machine);
                outputs.save_progress(|| Document::Machines(machines.clone()));
            }
            // Ctrl-C also stops a running compiler, whose failure is then not the cause.
            Err(_) if interrupted() => {
                console.error(Error::Interrupted);
                status = Status::Interrupted;
                break;
            }
            Err(error) => {
                console.error(format_args!(
                    "{} could not be probed: {error}",
                    name(device)
                ));
                status = Status::Refused;
            }
        }
    }
    if !machines.is_empty() {
        outputs.save(|| Document::Machines(machines))?;
    }
    Ok(status)
}

/// Those that were named, once it is clear that they exist, or else all.
fn devices(flags: &Flags, console: &mut Console) -> Result<Vec<Device>, kernroof_cuda::Error> {
    use kernroof_cuda::Error::{NoDevice, NoDriver};
    for device in &flags.device {
        if let Device::Gpu(ordinal) = device {
            kernroof_cuda::Device::get(*ordinal)?;
        }
    }
    if !flags.device.is_empty() {
        return Ok(flags.device.clone());
    }
    let gpus = kernroof_cuda::Device::count().unwrap_or_else(|error| {
        if !matches!(error, NoDriver { .. } | NoDevice) {
            console.warning(format_args!("no GPU is probed: {error}"));
        }
        0
    });
    Ok([Device::Cpu]
        .into_iter()
        .chain((0..gpus).map(Device::Gpu))
        .collect())
}

fn name(device: Device) -> String {
    match device {
        Device::Cpu => "the CPU".into(),
        Device::Gpu(ordinal) => format!("GPU {ordinal}"),
    }
}

/// The bar shows only on a terminal. It has no thread of its own, which would disturb the samples.
pub(super) fn probe(
    device: Device,
    cached: bool,
    interrupted: &dyn Fn() -> bool,
) -> Result<Machine, Error> {
    let style = ProgressStyle::with_template("Probing {prefix} {bar:20} {msg}");
    let bar = ProgressBar::new(1)
        .with_style(style.expect("the template is well formed"))
        .with_prefix(name(device))
        .with_finish(ProgressFinish::AndClear);
    let mut observer = |progress: Progress| {
        bar.set_length(progress.total as u64);
        bar.set_position(progress.done as u64);
        bar.set_message(progress.part.to_owned());
        if interrupted() {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    };
    machine::probe(device, cached, OtherProfiler::Unknown, &mut observer)
}

fn show(machine: &Machine, console: &mut Console) {
    console.result(format_args!("\n{}", text::machine(machine)));
    text::machine_warnings(machine)
        .into_iter()
        .for_each(|warning| console.warning(warning));
}
