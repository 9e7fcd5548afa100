//! Instruction costs for a machine of which only the peaks are known.

use kernroof_machine::{Cost, InstructionCosts, WidthCosts};
use kernroof_units::Cycles;

/// The costs of a typical server core that does so many `float64` operations in a cycle with
/// additions alone, multiplications alone, and fused multiply-adds (zero if it has none).
///
/// The vector width follows from the peaks, for two fused units or else one adder. The rest is
/// assumed: two loads and one store in a cycle, four instructions, and a latency of four.
pub fn assumed_costs(additions: f64, multiplications: f64, fused: f64) -> InstructionCosts {
    let lanes = if fused > 0.0 { fused / 4.0 } else { additions };
    let widest = (8 * (lanes as usize).clamp(1, 32).next_power_of_two()) as f64;
    let cost = |latency, interval| Cost {
        latency: Cycles(latency),
        interval: Cycles(interval),
    };
    let interval = |flops: f64| widest / 8.0 / flops.max(1.0);
    let (add, multiply) = (interval(additions), interval(multiplications));
    let width = |bytes: usize| {
        // Dividers are 16 bytes wide.
        let steps = (bytes as f64 / 16.0).max(1.0);
        WidthCosts {
            bytes,
            load: Cycles(0.5),
            split_load: Cycles(1.0),
            store: Cycles(1.0),
            unaligned_store: Cycles(1.0 + bytes as f64 / 64.0),
            access: Cycles(1.0 / 3.0),
            arithmetic: Cycles(0.5),
            add: cost(4.0, add),
            multiply: cost(4.0, multiply),
            multiply_add: if fused > 0.0 {
                cost(4.0, interval(fused / 2.0))
            } else {
                cost(8.0, add.max(multiply))
            },
            shuffle: cost(3.0, 1.0),
            divide: [cost(11.0, 3.0 * steps), cost(14.0, 4.0 * steps)],
            root: [cost(12.0, 3.0 * steps), cost(18.0, 6.0 * steps)],
        }
    };
    let widths = (3..=8).map(|power| 1 << power);
    InstructionCosts {
        issue: Cycles(0.25),
        pass: Cycles(1.0),
        forwarding: Cycles(5.0),
        window: 0.0,
        widths: (widths.filter(|&bytes| bytes as f64 <= widest).map(width)).collect(),
        calls: Vec::new(),
    }
}
