//! The roof of the work that a kernel needs: one that no mended form of it can beat.
//!
//! Its bytes are those of its operator's shapes, or else those that its instructions ask for. Its
//! arithmetic goes to the fastest unit that a cause could lead to. The rates are the physical limits.
//! Counters cannot see that an operation is needless, or that a stream of data is read a second time.

use kernroof_causes::may_be_a_product;
use kernroof_cuda::{Arithmetic, Counts};
use kernroof_machine::Machine;
use kernroof_origins::Estimate;
use kernroof_results::causes::{Cause, CauseKind};
use kernroof_results::roof::{Bound, Limiter};
use kernroof_units::{Bytes, Flops};

use crate::roof::{Traffic, physical_bounds};

/// Instructions that ask for this multiple of what memory moves come back to their data.
const COMING_BACK: f64 = 1.25;
/// Divisions of integers and conversions use the special-function unit too, but less for each instruction.
const SPECIAL_FOR_AN_INSTRUCTION: f64 = 2.0;
const SECTOR_BYTES: f64 = 32.0;

/// What is known of a kernel's work.
pub(super) struct Known<'a> {
    pub counts: Option<&'a Counts>,
    pub estimate: Option<Estimate>,
    pub causes: &'a [Cause],
    /// Whether L2 holds none of its data when it starts.
    pub is_cold: bool,
}

impl Known<'_> {
    /// `None` if neither shapes nor accesses say what it needs.
    pub fn needed_roof(&self, machine: &Machine) -> Option<Bound> {
        let cache = machine.caches.last()?;
        let [read, written] = self.data(cache.capacity)?;
        let beyond = |bytes: Bytes| (bytes - cache.capacity).max(Bytes(0.0));
        let from_memory = if self.is_cold { read } else { beyond(read) };
        let traffic = [
            Traffic::new(Limiter::Memory, from_memory, beyond(written)),
            Traffic::new(Limiter::Cache(cache.level), read, written),
        ];
        let all = physical_bounds(machine, &traffic, &self.arithmetic());
        let all = all.into_iter().chain(self.special_functions());
        all.reduce(|a, b| if b.time_s > a.time_s { b } else { a })
    }

    /// The least that the distinct bytes can be, read and written.
    fn data(&self, cache: Bytes) -> Option<[Bytes; 2]> {
        if let Some(Estimate { read, written, .. }) = self.estimate {
            // An estimate has the whole sectors of a tensor with gaps.
            let asked = self.counts.and_then(Counts::useful_bytes);
            let [loaded, stored] = asked.unwrap_or([read, written]);
            return Some([read.min(loaded), written.min(stored)]);
        }
        let counts = self.counts?;
        let [loaded, stored] = counts.useful_bytes()?;
        // Memory moves data twice only if there is too much of it for one half of L2.
        let distinct = |asked: Bytes, moved: Bytes, staying: Bytes| {
            if asked > (moved + staying) * COMING_BACK {
                moved.min(cache / 4.0)
            } else {
                asked.min(moved + staying)
            }
        };
        let staying = cache.min(counts.memory_written);
        Some([
            distinct(loaded, read_for_loads(counts, stored), Bytes(0.0)),
            distinct(stored, counts.memory_written, staying),
        ])
    }

    fn has(&self, kind: CauseKind) -> bool {
        self.causes.iter().any(|cause| cause.kind == kind)
    }

    fn arithmetic(&self) -> Vec<(Arithmetic, Flops)> {
        // The tensor cores do float64 at the rate of float32.
        let on_tensor_cores = |(kind, flops)| match kind {
            Arithmetic::Float16 | Arithmetic::Float32 => (Arithmetic::Tensor("fp16"), flops),
            Arithmetic::Float64 => (Arithmetic::Float32, flops),
            Arithmetic::Tensor(_) => (kind, flops),
        };
        if let Some(estimate) = self.estimate {
            let product = estimate
                .product
                .map(|product| (product.unit.arithmetic(), product.flops));
            return product.map(on_tensor_cores).into_iter().collect();
        }
        let mut all = Vec::from_iter(
            self.counts
                .into_iter()
                .flat_map(|counts| counts.operations.clone()),
        );
        // A function of float64 takes several times the operations of its like for float32.
        all.retain(|&(kind, _)| kind != Arithmetic::Float64 || !self.has(CauseKind::Float64));
        if self.counts.is_some_and(may_be_a_product) {
            all = all.into_iter().map(on_tensor_cores).collect();
        }
        all
    }

    /// For a kernel that does little else, with all lanes on.
    fn special_functions(&self) -> Option<Bound> {
        let counts = self.counts.filter(|_| self.estimate.is_none())?;
        let (pipes, accesses) = counts.pipes.zip(counts.accesses)?;
        let lanes = accesses.lane_instructions / (32.0 * accesses.instructions);
        let converts = accesses.conversions > 0.01 * accesses.lane_instructions;
        (pipes.special > SPECIAL_FOR_AN_INSTRUCTION * counts.issue_share && !converts).then(|| {
            Bound {
                limiter: Limiter::Special,
                time_s: counts.time * pipes.special * lanes,
                bytes: None,
            }
        })
    }
}

/// Memory is also read to complete the sectors that were `stored` in part, each time that L2 evicts one.
fn read_for_loads(counts: &Counts, stored: Bytes) -> Bytes {
    let sectors = counts.accesses.map_or(0.0, |all| all.stored_sectors);
    let evicted = counts.memory_written.min(Bytes(sectors * SECTOR_BYTES));
    let completing = (evicted - stored).max(Bytes(0.0));
    ((counts.memory_read - completing).min(counts.l2_read)).max(Bytes(0.0))
}

#[cfg(test)]
mod tests {
    use kernroof_cuda::Accesses;
    use kernroof_units::Seconds;

    use super::*;

    /// The data sheet's, for an H100.
    const BANDWIDTH: f64 = 3.35232e12;
    const TENSOR_RATE: f64 = 1.0698e15;

    /// A kernel whose loads ask for `loaded` bytes, and make memory deliver `read`.
    fn reading(loaded: f64, read: f64) -> Counts {
        Counts {
            memory_read: Bytes(read),
            l2: Bytes(read),
            l2_read: Bytes(read),
            accesses: Some(Accesses {
                global_bytes: loaded,
                global_sectors: loaded / 32.0,
                loaded_bytes: loaded,
                ..Accesses::default()
            }),
            ..Counts::default()
        }
    }

    fn roof(counts: &Counts, is_cold: bool) -> Bound {
        let known = Known {
            counts: Some(counts),
            estimate: None,
            causes: &[],
            is_cold,
        };
        known
            .needed_roof(&kernroof_machine::shipped("h100").unwrap())
            .unwrap()
    }

    fn is_about(roof: Bound, seconds: f64) -> bool {
        (roof.time_s / Seconds(seconds) - 1.0).abs() < 1e-3
    }

    #[test]
    fn spills_are_not_needed_but_the_traffic_of_the_tensor_memory_accelerator_is() {
        let mut counts = reading(1e9, 9e9);
        assert!(is_about(roof(&counts, true), 9e9 / BANDWIDTH));
        counts.accesses.as_mut().unwrap().local_sectors = 8e9 / 32.0;
        assert!(is_about(roof(&counts, true), 1e9 / BANDWIDTH));
    }

    #[test]
    fn the_gaps_in_an_operators_tensor_are_not_needed() {
        let mut counts = reading(1e9, 8e9);
        counts.accesses.as_mut().unwrap().global_sectors = 8e9 / 32.0;
        let known = Known {
            counts: Some(&counts),
            estimate: Some(Estimate {
                read: Bytes(8e9),
                ..Estimate::default()
            }),
            causes: &[],
            is_cold: true,
        };
        let roof = known.needed_roof(&kernroof_machine::shipped("h100").unwrap());
        assert!(is_about(roof.unwrap(), 1e9 / BANDWIDTH));
    }

    #[test]
    fn data_that_fits_l2_need_not_come_from_memory_unless_that_is_cold() {
        let counts = reading(4e7, 4e7);
        assert_eq!(roof(&counts, true).limiter, Limiter::Memory);
        assert_eq!(roof(&counts, false).limiter, Limiter::Cache(2));
    }

    #[test]
    fn what_is_read_to_complete_scattered_stores_is_not_needed() {
        let mut counts = reading(1e9, 1e9);
        (counts.memory_written, counts.l2) = (Bytes(3e9), Bytes(9e9));
        let accesses = counts.accesses.as_mut().unwrap();
        (accesses.stored_bytes, accesses.global_bytes) = (1e9, 2e9);
        (accesses.stored_sectors, accesses.global_sectors) = (8e9 / 32.0, 9e9 / 32.0);
        assert!(roof(&counts, true).time_s < Seconds(1e9 / BANDWIDTH));
    }

    #[test]
    fn a_product_whose_lanes_share_their_factors_needs_only_the_tensor_cores() {
        let mut counts = reading(4e9, 1e8);
        counts.accesses.as_mut().unwrap().global_requests = 1.5e9;
        counts.add_operations(Arithmetic::Float32, Flops(1e11));
        assert!(is_about(roof(&counts, true), 1e11 / TENSOR_RATE));
    }

    #[test]
    fn a_product_with_small_tiles_needs_only_its_operations_on_the_tensor_cores() {
        let mut counts = reading(1e11, 1e10);
        counts.add_operations(Arithmetic::Float32, Flops(1e11));
        assert!(is_about(roof(&counts, true), 1e11 / TENSOR_RATE));
    }
}
