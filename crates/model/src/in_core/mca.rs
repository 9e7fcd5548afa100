//! Reading what llvm-mca prints. Its text has kept its form from version 7 on; its JSON has not.

use kernroof_machine::InstructionCosts;
use kernroof_units::Cycles;

use super::demand::Prices;
use super::{Compiled, InCore};

/// llvm-mca's simulation of one pass of a compiled loop.
#[derive(Clone, Debug, PartialEq)]
pub struct McaReport {
    /// The simulated time.
    pub total: Cycles,
    /// The busy time of each port. The units of one group are ports of one name.
    pub ports: Vec<(String, Cycles)>,
}

impl McaReport {
    /// `None` if `text` is no report.
    pub fn parse(text: &str) -> Option<Self> {
        let field = |name: &str| {
            let rest = text.lines().find_map(|line| line.strip_prefix(name))?;
            rest.trim().parse::<f64>().ok().filter(|&value| value > 0.0)
        };
        let section = |title: &'static str| {
            text.lines()
                .skip_while(move |line| !line.starts_with(title))
                .skip(1)
        };
        let names = section("Resources:").map_while(|line| Some(line.split_once(" - ")?.1.trim()));
        let pressures = section("Resource pressure per iteration")
            .nth(1)?
            .split_whitespace();
        let port =
            |(name, pressure): (&str, &str)| (name.into(), Cycles(pressure.parse().unwrap_or(0.0)));
        Some(Self {
            total: Cycles(field("Total Cycles:")? / field("Iterations:")?),
            ports: names.zip(pressures).map(port).collect(),
        })
    }

    /// The ports that are busy both here and in `other`.
    pub fn ports_shared_with(&self, other: &Self) -> Vec<String> {
        let names = self.ports.iter().map(|(name, _)| name);
        let is_busy = |report: &Self, name: &str| report.busiest(|port| port == name).1.0 > 0.0;
        let shared = names.filter(|name| is_busy(self, name) && is_busy(other, name));
        shared.cloned().collect()
    }

    /// The busiest of the ports that `counts`.
    pub(super) fn busiest(&self, counts: impl Fn(&str) -> bool) -> (&str, Cycles) {
        let ports = self.ports.iter().filter(|(port, _)| counts(port));
        ports.fold(
            ("", Cycles(0.0)),
            |a, b| if b.1 > a.1 { (&b.0, b.1) } else { a },
        )
    }
}

/// A load of an integer and one of a vector. The ports that both use are a model's load ports,
/// whose names change from core to core and from version to version.
pub fn sample_loads(is_arm: bool) -> [&'static str; 2] {
    if is_arm {
        ["ldr x1, [x0]\n", "ldr q0, [x0]\n"]
    } else {
        ["movq (%rax), %rbx\n", "movups (%rax), %xmm0\n"]
    }
}

impl Compiled<'_> {
    /// The figures from llvm-mca's `report`, which `method` names. `data_ports` are those whose time
    /// does not overlap with transfers.
    pub fn simulated(
        &self,
        report: &McaReport,
        method: &str,
        data_ports: &[String],
        costs: &InstructionCosts,
    ) -> InCore {
        let (prices, passes) = (Prices(costs), self.passes());
        let is_data = |port: &str| data_ports.iter().any(|name| name == port);
        let (moving, computing) = (
            report.busiest(is_data),
            report.busiest(|port| !is_data(port)),
        );
        let pressure = moving.1.max(computing.1);
        // The simulation has the model's latencies, but takes every load to be independent of stores.
        let chain = self.latency(prices) * passes;
        let is_chained = chain > pressure && report.total > pressure * 1.1;
        let through_memory = self
            .site
            .chain()
            .is_some_and(|chain| chain.operations.loads > 0);
        let latency = match (is_chained, through_memory && chain > report.total * 2.0) {
            (_, true) => chain,
            (true, _) => report.total,
            _ => chain.min(report.total),
        };
        let calls = self
            .usual()
            .iter()
            .filter(|instruction| instruction.callee().is_some());
        let calls: Cycles = calls.map(|call| prices.of(&call.kind, 8, 8).interval).sum();
        let overlapping = if report.total > moving.1 * 1.1 {
            report.total
        } else {
            computing.1
        };
        let limit = match () {
            () if calls > report.total => "the maths library".into(),
            () if latency >= report.total && latency > pressure * 1.1 => {
                "a dependency chain".into()
            }
            () if report.total > pressure * 1.1 => "instruction issue".into(),
            () if moving.1 >= computing.1 => format!("loads and stores, on {}", moving.0),
            () if computing.0.contains("Div") => format!("division and roots, on {}", computing.0),
            () => format!("port {}", computing.0),
        };
        let busy = report.ports.iter().filter(|(_, time)| time.0 > 0.0);
        InCore {
            overlapping: (overlapping + calls).max(latency) / passes,
            non_overlapping: moving.1 / passes,
            latency: latency / passes,
            ports: busy
                .map(|(name, time)| (name.clone(), *time / passes))
                .collect(),
            limit,
            method: format!("{method} ({})", self.shape()),
            assembly: Some(self.text()),
            simulation: None,
        }
    }
}
