//! The Roofline model: a pass takes as long as the slowest of arithmetic and each level's traffic.

use kernroof_units::{Bytes, BytesPerSecond, Seconds};

use super::ecm::benchmark;
use super::{Error, Flow, Hierarchy, LoopTraffic};
use crate::in_core::InCore;

/// One bound on a pass.
#[derive(Clone, Debug, PartialEq)]
pub struct Roof {
    /// `CPU`, or a level's name.
    pub name: String,
    /// What the level delivers and takes.
    pub bytes: Bytes,
    /// The benchmark and the rate that gave the level's speed.
    pub measured: Option<(String, BytesPerSecond)>,
    /// The least time, on all the cores together.
    pub time: Seconds,
}

/// The bounds on a pass of a loop. With `in_core`, that stands for arithmetic and L1; without, the
/// peak of each precision and L1's load rate do.
pub fn roofline(
    traffic: &LoopTraffic,
    in_core: Option<&InCore>,
    machine: &Hierarchy,
    cores: usize,
) -> Result<Vec<Roof>, Error> {
    let mut cycles = 0.0;
    if let Some(in_core) = in_core {
        cycles = in_core.overlapping.max(in_core.non_overlapping).0;
    } else {
        let single = (traffic.float32_flops, &machine.float32_per_cycle);
        for (flops, peak) in [single, (traffic.float64_flops, &machine.float64_per_cycle)] {
            if flops > 0.0 {
                cycles += flops / peak.clone()?;
            }
        }
    }
    let mut roofs = vec![Roof {
        name: "CPU".into(),
        bytes: Bytes(0.0),
        measured: None,
        time: Seconds(cycles / machine.clock.clone()?.0 / cores as f64),
    }];
    let registers = Flow {
        loaded: traffic.register_bytes / machine.line as f64,
        ..Flow::default()
    };
    let flows = [&registers].into_iter().chain(&traffic.flows).enumerate();
    for (level, flow) in flows.skip(in_core.is_some().into()) {
        let benchmark = benchmark(machine, level, flow)?;
        // Beyond the measured cores lie further sockets like the measured one.
        let measured = benchmark.rates[benchmark.rates.len() - 1].0;
        let sockets = (cores as f64 / measured as f64).max(1.0);
        let rate = benchmark.rate(cores) * benchmark.write_allocate_factor() * sockets;
        let bytes = Bytes(flow.lines() * machine.line as f64);
        roofs.push(Roof {
            name: machine.level_name(level).into(),
            bytes,
            measured: Some((benchmark.name.clone(), rate)),
            time: bytes / rate,
        });
    }
    Ok(roofs)
}
