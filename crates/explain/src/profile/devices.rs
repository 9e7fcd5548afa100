//! The ceilings of the devices that did the work.

use std::collections::BTreeMap;

use kernroof_causes::Gpu;
use kernroof_cuda::{Arithmetic, Route};
use kernroof_machine::{Machine, Processor, Topology};
use kernroof_origins::Unit;
use kernroof_probe::{Extra, probe_gpu_with, stated};
use kernroof_runtime::threads;
use kernroof_units::Seconds;

use super::options::Options;
use super::sourced::mean;
use super::table::Table;
use crate::ceilings::{self, NoCeilings, choose};
use crate::roof::{gpu_details, nominal_rate, rate_of};
use crate::warning::Warning;

/// Work that takes less of the time is not worth the seconds that its ceiling costs.
const WORTH_A_PROBE: f64 = 0.01;
/// The tensor cores reach about this share of their nominal rate.
const OF_NOMINAL: f64 = 0.7;

/// A device, with its ceilings if they could be had.
#[derive(Clone, Debug, Default)]
pub(super) struct Device {
    pub name: String,
    pub machine: Option<Machine>,
    /// What the causes need to know of a GPU, which takes no probe.
    pub gpu: Option<Gpu>,
}

/// By the number of the GPU. The CPU is alone, under 0.
pub(super) type Devices = BTreeMap<u32, Device>;

/// All cores that the process may use.
pub(super) fn of_cpu(options: &Options, warnings: &mut Vec<Warning>) -> Devices {
    let (name, threads) = (Topology::detect().name, threads::available());
    let ceilings = || ceilings::of_cpu(options.machines.as_deref(), &name, threads);
    let machine = (!options.declared.is_empty()).then(ceilings);
    Devices::from([(0, with_ceilings(name, machine, warnings))])
}

/// The GPUs in `table`, or else `fallback`.
pub(super) fn of_gpus(
    table: &Table,
    fallback: u32,
    options: &Options,
    warnings: &mut Vec<Warning>,
) -> Devices {
    let mut needs = needs(table);
    if needs.is_empty() {
        needs.entry(fallback).or_default();
    }
    // Without either, there is nothing to hold against a ceiling.
    let has_use = !options.declared.is_empty() || table.has_amounts();
    let device_of = |(number, mut extras): (u32, Vec<Extra>)| {
        if let Some(Arithmetic::Tensor(format)) = options.declared.arithmetic {
            extras.push(Extra::TensorCores(format));
        }
        let name = table.gpus.get(&number).cloned().or_else(|| name_of(number));
        let name = name.unwrap_or_else(|| format!("GPU {number}"));
        let probe = |here| {
            let context = kernroof_cuda::Device::get(here)?.primary_context()?;
            probe_gpu_with(context, options.other_profiler, &extras)
        };
        let machine = has_use.then(|| match &options.machines {
            Some(all) => choose(all, &name, None).map(|chosen| chosen.described.clone()),
            None => Ok(probe(number_here(number, &name)?)?),
        });
        let mut device = with_ceilings(name, machine, warnings);
        let from_file = || {
            Some(
                choose(options.machines.as_ref()?, &device.name, None)
                    .ok()?
                    .described,
            )
        };
        device.gpu = match device.machine.as_ref().or_else(from_file) {
            Some(machine) => described(machine),
            None => asked(number, &device.name),
        };
        (number, device)
    };
    needs.into_iter().map(device_of).collect()
}

fn described(machine: &Machine) -> Option<Gpu> {
    let Processor::Gpu {
        multiprocessors, ..
    } = machine.processor
    else {
        return None;
    };
    let tf32 = Arithmetic::Tensor("tf32");
    let estimated = nominal_rate(machine, tf32).map(|rate| rate * OF_NOMINAL);
    let limits = gpu_details(machine)?.multiprocessor;
    (multiprocessors > 0 && limits.threads > 0).then(|| Gpu {
        multiprocessors,
        limits,
        tf32: rate_of(machine, tf32).or(estimated),
    })
}

fn asked(number: u32, name: &str) -> Option<Gpu> {
    let device = kernroof_cuda::Device::get(number_here(number, name).ok()?).ok()?;
    let properties = device
        .properties()
        .ok()
        .filter(|all| all.multiprocessors > 0)?;
    Some(Gpu {
        multiprocessors: properties.multiprocessors,
        limits: stated(device.compute_capability().ok()?, &properties).multiprocessor,
        tf32: None,
    })
}

fn name_of(number: u32) -> Option<String> {
    kernroof_cuda::Device::get(number).ok()?.name().ok()
}

/// A traced process may number its GPUs otherwise than this one, or have others.
fn number_here(traced: u32, name: &str) -> Result<u32, NoCeilings> {
    let count = kernroof_cuda::Device::count().map_err(kernroof_probe::Error::from)?;
    let mut numbers = std::iter::once(traced).chain(0..count);
    let found = numbers.find(|&number| name_of(number).is_some_and(|other| other == name));
    found.ok_or_else(|| NoCeilings::NotHere(name.into()))
}

fn needs(table: &Table) -> BTreeMap<u32, Vec<Extra>> {
    let all: Seconds = table.rows().map(|row| row.all.total).sum();
    let mut times = BTreeMap::<u32, Vec<(Extra, Seconds)>>::new();
    for row in table.rows() {
        let work = &row.work;
        let counted = (row.counts()).map(|counts| counts.operations.iter().map(|&(kind, _)| kind));
        let mut kinds = Vec::from_iter(counted.into_iter().flatten());
        let product = mean(row, &table.sources).and_then(|mean| mean.work.product);
        // The advice for a product in float32 needs the rate that it could have.
        let unit = product.map(|product| match product.unit {
            Unit::Float32 => Unit::Tf32.arithmetic(),
            unit => unit.arithmetic(),
        });
        kinds.extend(unit.filter(|kind| !kinds.contains(kind)));
        let products = kinds.into_iter().filter_map(|kind| match kind {
            Arithmetic::Tensor(format) => Some(Extra::TensorCores(format)),
            _ => None,
        });
        let crosses = matches!(work.route, Route::ToDevice | Route::ToHost);
        let times = times.entry(work.device).or_default();
        for extra in products.chain(crosses.then_some(Extra::HostLink)) {
            match times.iter_mut().find(|(known, _)| *known == extra) {
                Some((_, time)) => *time = *time + row.all.total,
                None => times.push((extra, row.all.total)),
            }
        }
    }
    let worthwhile = |times: Vec<(Extra, Seconds)>| {
        let long = times
            .into_iter()
            .filter(|&(_, time)| time >= all * WORTH_A_PROBE);
        long.map(|(extra, _)| extra).collect()
    };
    times
        .into_iter()
        .map(|(device, times)| (device, worthwhile(times)))
        .collect()
}

fn with_ceilings(
    name: String,
    found: Option<Result<Machine, NoCeilings>>,
    warnings: &mut Vec<Warning>,
) -> Device {
    let machine = found.transpose().unwrap_or_else(|error| {
        warnings.push(Warning::NoCeilings(error.to_string()));
        None
    });
    if let Some(machine) = &machine {
        warnings.extend(Warning::about(machine, &name));
    }
    Device {
        name,
        machine,
        gpu: None,
    }
}

impl Device {
    pub fn threads(&self) -> Option<usize> {
        match self.machine.as_ref()?.processor {
            Processor::Cpu { threads } => Some(threads),
            Processor::Gpu { .. } => None,
        }
    }
}
