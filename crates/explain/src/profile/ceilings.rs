//! The ceilings of the devices that did the work.

use std::collections::BTreeMap;

use kernroof_cuda::{Arithmetic, Device, Route};
use kernroof_machine::{GpuDetails, Machine, Processor, Topology};
use kernroof_probe::{Extra, Reuse, probe_cpu, probe_gpu_with};
use kernroof_runtime::threads;
use kernroof_units::{FlopsPerSecond, Seconds};

use super::Options;
use super::ledger::Ledger;
use super::warning::Warning;
use crate::analysis::choose;
use crate::{Error, Limiter};

/// Work that takes less of the time is not worth the seconds that its ceiling costs.
const WORTH_A_PROBE: f64 = 0.01;

/// A device, with its ceilings if they could be had.
#[derive(Clone, Debug, Default)]
pub(super) struct Place {
    pub name: String,
    pub machine: Option<Machine>,
}

/// By the number of the GPU. The CPU is alone, under 0.
pub(super) type Places = BTreeMap<u32, Place>;

impl Limiter {
    pub(super) fn of(arithmetic: Arithmetic) -> Self {
        match arithmetic {
            Arithmetic::Tensor(_) => Self::Tensor,
            _ => Self::Compute,
        }
    }
}

pub(super) fn details(machine: &Machine) -> Option<&GpuDetails> {
    machine.details.as_ref()?.gpu.as_ref()
}

pub(super) fn rate_of(machine: &Machine, arithmetic: Arithmetic) -> Option<FlopsPerSecond> {
    match arithmetic {
        // It is not measured. No architecture is faster than this.
        Arithmetic::Float16 => Some(machine.peaks.float32 * 4.0),
        Arithmetic::Float32 => Some(machine.peaks.float32),
        Arithmetic::Float64 => Some(machine.peaks.float64),
        Arithmetic::Tensor(format) => {
            let mut rates = details(machine)?.tensor_cores.iter();
            let found = rates.find(|it| it.format == format)?;
            Some(found.burst.unwrap_or(found.rate))
        }
    }
}

/// All cores that the process may use.
pub(super) fn of_cpu(options: &Options, warnings: &mut Vec<Warning>) -> Places {
    let (name, threads) = (Topology::detect().name, threads::available());
    let machine = match &options.machines {
        _ if options.declared.is_empty() => None,
        Some(all) => Some(choose(all, &name, Some(threads)).map(|it| it.0)),
        None => Some(probe_cpu(threads, Reuse::Any).map_err(Error::from)),
    };
    Places::from([(0, place(name, machine, warnings))])
}

/// The GPUs in `ledger`, or else `fallback`.
pub(super) fn of_gpus(
    ledger: &Ledger,
    fallback: u32,
    options: &Options,
    warnings: &mut Vec<Warning>,
) -> Places {
    let mut needs = needs(ledger);
    if needs.is_empty() {
        needs.entry(fallback).or_default();
    }
    // Without either, there is nothing to hold against a ceiling.
    let has_use = !options.declared.is_empty() || ledger.has_amounts();
    let place_of = |(number, mut extras): (u32, Vec<Extra>)| {
        if let Some(Arithmetic::Tensor(format)) = options.declared.arithmetic {
            extras.push(Extra::TensorCores(format));
        }
        let device = Device::get(number);
        let name = device.clone().and_then(Device::name);
        let name = name.unwrap_or_else(|_| format!("GPU {number}"));
        let probe = || probe_gpu_with(device?.primary_context()?, options.other_profiler, &extras);
        let machine = has_use.then(|| match &options.machines {
            Some(all) => choose(all, &name, None).map(|it| it.1.clone()),
            None => probe().map_err(Error::from),
        });
        (number, place(name, machine, warnings))
    };
    needs.into_iter().map(place_of).collect()
}

fn needs(ledger: &Ledger) -> BTreeMap<u32, Vec<Extra>> {
    let all: Seconds = ledger.rows().map(|it| it.1.time_spent()).sum();
    let mut times = BTreeMap::<u32, Vec<(Extra, Seconds)>>::new();
    for (work, row) in ledger.rows() {
        let kinds = row.counts().into_iter().flat_map(|it| &it.operations);
        let products = kinds.filter_map(|it| match it.0 {
            Arithmetic::Tensor(format) => Some(Extra::TensorCores(format)),
            _ => None,
        });
        let crosses = matches!(work.route, Route::ToDevice | Route::ToHost);
        let times = times.entry(work.device).or_default();
        for extra in products.chain(crosses.then_some(Extra::HostLink)) {
            match times.iter_mut().find(|it| it.0 == extra) {
                Some((_, time)) => *time = *time + row.time_spent(),
                None => times.push((extra, row.time_spent())),
            }
        }
    }
    let worthwhile = |times: Vec<(Extra, Seconds)>| {
        let long = times.into_iter().filter(|it| it.1 >= all * WORTH_A_PROBE);
        long.map(|it| it.0).collect()
    };
    times
        .into_iter()
        .map(|it| (it.0, worthwhile(it.1)))
        .collect()
}

fn place(
    name: String,
    found: Option<Result<Machine, Error>>,
    warnings: &mut Vec<Warning>,
) -> Place {
    let machine = found.transpose().unwrap_or_else(|error| {
        warnings.push(Warning::NoCeilings(error.to_string()));
        None
    });
    if let Some(machine) = &machine {
        let doubts = machine.doubt.map(crate::Warning::DoubtfulCeilings);
        let other =
            (machine.device != name).then(|| crate::Warning::OtherDevice(machine.device.clone()));
        warnings.extend(doubts.into_iter().chain(other).map(Warning::Common));
    }
    Place { name, machine }
}

impl Place {
    pub fn multiprocessors(&self) -> Option<u32> {
        match self.machine.as_ref()?.processor {
            Processor::Gpu {
                multiprocessors, ..
            } => Some(multiprocessors),
            Processor::Cpu { .. } => None,
        }
    }

    pub fn threads(&self) -> Option<usize> {
        match self.machine.as_ref()?.processor {
            Processor::Cpu { threads } => Some(threads),
            Processor::Gpu { .. } => None,
        }
    }
}
