//! The analytic bound of a compiled loop, over a whole run: the passes of its vector body, those that
//! are left over, and the way to its next start.

use std::collections::HashMap;

use kernroof_machine::InstructionCosts;
use kernroof_units::Cycles;

use super::demand::{Demand, Prices};
use super::dependences::{carried_latency, movements};
use super::instruction::{Instruction, Kind};
use super::{Compiled, InCore};

/// Instructions that run together.
struct Part<'a> {
    code: &'a [Instruction],
    /// In a run of the loop.
    times: f64,
    /// The most that they use.
    lanes: usize,
}

impl Compiled<'_> {
    /// The figures for one pass of the source, by these costs.
    pub fn bound(&self, costs: &InstructionCosts) -> InCore {
        let (prices, mut demand) = (Prices(costs), Demand::default());
        for part in self.parts() {
            if self.ways.is_empty() || !std::ptr::eq(part.code, &self.code.body[..]) {
                self.add(&mut demand, part, prices);
                continue;
            }
            for way in &self.ways {
                let (code, times) = (&way.code[..], part.times * way.share);
                self.add(
                    &mut demand,
                    Part {
                        code,
                        times,
                        ..part
                    },
                    prices,
                );
            }
        }
        let shape = self.shape();
        let method = format!("an analytic bound from the compiled loop ({shape})");
        let latency = self.latency(prices) * (1.0 - self.hidden_share(prices));
        InCore {
            assembly: Some(self.text()),
            ..demand.in_core(self.site.length(), latency, method)
        }
    }

    fn parts(&self) -> Vec<Part<'_>> {
        let (body, along) = (&self.code.body[..], (self.along as u64).max(1));
        let mean =
            |of: &dyn Fn(u64) -> u64| self.site.mean(|passes| of(passes) as f64) / self.across;
        let part = |code, times, lanes| Part { code, times, lanes };
        if self.is_outer() || self.along.fract() != 0.0 {
            return vec![part(body, self.site.length() / self.passes(), usize::MAX)];
        }
        let restarts = f64::from(self.site.is_nested()) / self.across;
        let mut parts = vec![
            part(body, mean(&|passes| passes / along), usize::MAX),
            part(&self.code.restart, restarts, usize::MAX),
        ];
        let vectors = body.iter().filter(|instruction| instruction.bytes > 8);
        let lanes = vectors.map(Instruction::lanes).max().unwrap_or(1);
        // gcc, whose labels are plain numbers, follows a vector body with one step of half its width.
        let halves = !self.code.label.starts_with(".LBB") && lanes >= 4;
        let step = if halves { (along / 2).max(1) } else { along };
        parts.extend(halves.then(|| part(body, mean(&|passes| passes % along / step), lanes / 2)));
        let left = mean(&|passes| passes % along % step);
        parts.push(match self.remainder {
            Some((code, passes)) => part(&code.body, left * self.across / passes, usize::MAX),
            None => part(body, left * (lanes as f64 / self.along).min(1.0), 1),
        });
        parts
    }

    fn add(&self, demand: &mut Demand, Part { code, times, lanes }: Part, prices: Prices) {
        let (mut movements, mut shares) = (movements(code).into_iter(), HashMap::new());
        demand.repeat(prices, times);
        for instruction in code {
            let narrowed =
                |bytes: usize| bytes.min(lanes.saturating_mul(instruction.element.max(1)));
            let count = if instruction.kind == Kind::Gather {
                instruction.lanes().min(lanes) as f64 * times
            } else {
                times
            };
            // Scalar code has no use for the shuffles of the vector body.
            if lanes > 1 || instruction.kind != Kind::Shuffle {
                demand.operate(
                    prices,
                    &instruction.kind,
                    narrowed(instruction.bytes),
                    instruction.element,
                    count,
                );
            }
            // A branch is fused with the comparison before it.
            demand.issue(
                prices,
                if instruction.kind == Kind::Branch {
                    0.0
                } else {
                    count
                },
            );
            for (access, movement) in movements.by_ref().take(instruction.accesses.len()) {
                let (is_store, bytes) = (access.is_store, narrowed(access.bytes));
                let unaligned = match movement {
                    Some(0) => 0.0,
                    _ => *(shares.entry((is_store, bytes)))
                        .or_insert_with(|| self.site.unaligned_share(is_store, bytes)),
                };
                demand.access(prices, is_store, bytes, unaligned, count);
            }
        }
    }

    /// The longest chain, for one pass of the source.
    pub(super) fn latency(&self, prices: Prices) -> Cycles {
        // Every loop has a chain of one cycle, in its counter.
        let seen = Some(carried_latency(self.usual(), prices)).filter(|latency| latency.0 > 1.001);
        let seen = seen.unwrap_or_default() / self.passes();
        // A store and a load through two pointers look unrelated in the assembly.
        let unseen = self
            .site
            .chain()
            .filter(|chain| chain.operations.loads > 0 && !chain.is_reduction);
        let unseen = unseen.filter(|&chain| seen < prices.chain(chain) * 0.5);
        unseen.map_or(seen, |chain| {
            prices.chain(chain) + prices.0.forwarding / chain.distance.max(1) as f64
        })
    }

    /// The share of a chain that runs beside the next run's, if each run starts a chain of its own.
    fn hidden_share(&self, prices: Prices) -> f64 {
        let (body, restart) = (self.usual(), &self.code.restart);
        let round = [body, restart].concat();
        let starts_afresh = carried_latency(&round, prices) < carried_latency(body, prices) * 0.75;
        let waiting = body
            .iter()
            .filter(|instruction| instruction.flops() > 0)
            .count()
            .max(1) as f64;
        let run = waiting * self.site.length() / self.along;
        if self.site.is_nested() && !restart.is_empty() && starts_afresh {
            // Several short chains fit the window at once.
            (prices.0.window / run)
                .min(0.5)
                .max(1.0 - run / prices.0.window.max(1.0))
        } else {
            0.0
        }
    }
}
