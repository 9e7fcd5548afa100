//! The machine that a prediction is for.

use std::path::Path;

use kernroof_model::cpu::Hierarchy;
use kernroof_timing::OtherProfiler;

use super::error::Error;
use crate::machine::{self, Device, Observer, Processor};

/// A CPU, GPUs or both, from a machine file or a probe.
#[derive(Clone, Debug)]
pub struct Machine {
    cpu: Option<Result<Hierarchy, kernroof_model::cpu::Missing>>,
    pub(super) gpus: Vec<machine::Machine>,
}

impl Machine {
    /// Reads a file of `kernroof probe --json`, or one of kerncraft's.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let refuse = |reason: &dyn ToString| Error::MachineFile(path.into(), reason.to_string());
        let Ok(bytes) = machine::read_bounded(path) else {
            return Ok(machine::read(path)?.into());
        };
        let text = kernroof_results::encoding::decode(bytes);
        let start = text.trim_start_matches('\u{feff}').trim_start();
        if start.starts_with('{') && !text.contains("memory hierarchy") {
            let json = kernroof_results::encoding::strict_json(text.into_bytes());
            return Ok(machine::from_json(&json)
                .map_err(|error| refuse(&error))?
                .into());
        }
        Ok(Self {
            cpu: Some(Ok(
                Hierarchy::from_kerncraft(&text).map_err(|error| refuse(&error))?
            )),
            gpus: Vec::new(),
        })
    }

    /// A device of this computer. It is probed once, which takes some seconds, and then cached.
    pub fn probed(device: Device, observer: Observer) -> Result<Self, Error> {
        match machine::probe(device, true, OtherProfiler::Unknown, observer) {
            Ok(found) => Ok(vec![found].into()),
            Err(machine::Error::Interrupted) => Err(Error::Interrupted),
            Err(error) => Err(Error::Probe(error)),
        }
    }

    /// A warning for times that were measured here, if its CPU is not this computer's.
    #[doc(hidden)]
    pub fn warning_if_elsewhere(&self) -> Option<String> {
        let (name, host) = (
            &self.cpu().ok()?.name,
            kernroof_machine::Topology::detect().name,
        );
        (*name != host)
            .then(|| format!("the prediction is for {name}, but the loops ran on {host}"))
    }

    pub(super) fn has_cpu(&self) -> bool {
        self.cpu.is_some()
    }

    #[doc(hidden)]
    pub fn cpu(&self) -> Result<&Hierarchy, Error> {
        let cpu = self.cpu.as_ref().ok_or(Error::NoSuchDevice("CPU"))?;
        cpu.as_ref().map_err(|missing| missing.clone().into())
    }
}

impl From<Vec<machine::Machine>> for Machine {
    fn from(devices: Vec<machine::Machine>) -> Self {
        let is_cpu = |device: &machine::Machine| matches!(device.processor, Processor::Cpu { .. });
        let (cpus, gpus): (Vec<_>, _) = devices.into_iter().partition(is_cpu);
        Self {
            cpu: cpus.first().map(Hierarchy::from_probe),
            gpus,
        }
    }
}
