//! An outline in the form that the simulator runs, and the running of its innermost loops.

use std::cell::Cell;

use kernroof_ir::outline::{Guard, Node, Repeat, Term, Touch};

use super::caches::Caches;
use crate::cpu::Indirect;
use crate::cpu::nest::{Nest, guard_uses};

pub(super) enum Statement<'a> {
    /// The number of a site.
    Block(usize),
    Loop(Loop<'a>),
}

pub(super) struct Loop<'a> {
    pub repeat: &'a Repeat,
    pub body: Vec<Statement<'a>>,
    /// The sites inside it, at any depth.
    pub sites: std::ops::Range<usize>,
    /// Its stage, if it is an innermost loop.
    pub stage: Option<usize>,
    /// After so many passes, every access is at the same place in a line again.
    pub period: u64,
    /// Whether a guard inside it tests its counter.
    pub decides_branches: bool,
}

pub(super) fn statements<'a>(nest: &Nest<'a>, line: usize) -> Vec<Statement<'a>> {
    fn build<'a>(
        nest: &Nest<'a>,
        body: &'a [Node],
        (depth, line): (usize, u64),
        (site, stage): (&mut usize, &mut usize),
    ) -> Vec<Statement<'a>> {
        let statement = |node: &'a Node| {
            let first = *site;
            let Node::Loop(repeat) = node else {
                *site += 1;
                return Statement::Block(first);
            };
            let body = build(nest, &repeat.body, (depth + 1, line), (site, stage));
            let is_innermost = body
                .iter()
                .all(|statement| matches!(statement, Statement::Block(_)));
            *stage += usize::from(is_innermost);
            let strides = nest.sites[first..*site].iter().flat_map(|site| {
                let touches = site.block.touches.iter();
                touches.map(|touch| nest.stride(site, touch, depth).unsigned_abs())
            });
            let periods = strides.filter(|stride| (1..line).contains(stride));
            let mut guards = nest.sites[first..*site].iter().flat_map(|site| {
                let of_touches = site.block.touches.iter().map(|touch| &touch.guard);
                of_touches.chain(site.loops.last().map(|own| &own.repeat.guard))
            });
            Statement::Loop(Loop {
                decides_branches: guards.any(|guard| guard_uses(guard.as_ref(), depth)),
                repeat,
                body,
                sites: first..*site,
                stage: is_innermost.then(|| *stage - 1),
                period: periods
                    .map(|stride| line >> stride.trailing_zeros())
                    .max()
                    .unwrap_or(1),
            })
        };
        body.iter().map(statement).collect()
    }
    build(nest, &nest.outline.body, (0, line as u64), (&mut 0, &mut 0))
}

/// An access that moves by the same bytes in every pass.
struct Cursor {
    address: u64,
    stride: i64,
    is_store: bool,
}

impl Cursor {
    /// Moves on by a pass, and gives the bits of its address that have changed.
    #[inline(always)]
    fn advance(&mut self) -> u64 {
        let next = self.address.wrapping_add_signed(self.stride);
        next ^ std::mem::replace(&mut self.address, next)
    }
}

/// Turns touches into accesses.
pub(super) struct Core<'a> {
    pub nest: &'a Nest<'a>,
    pub caches: Caches,
    pub counters: Vec<i64>,
    /// Roughly in proportion to the time spent.
    pub effort: f64,
    line_bits: u32,
    indirect: Indirect,
    cursors: Vec<Cursor>,
}

/// What a miss of L1, or a subscript that has to be evaluated, costs beside a hit.
const SLOW: u64 = 8;

impl<'a> Core<'a> {
    pub fn new(nest: &'a Nest<'a>, caches: Caches, line: usize, indirect: Indirect) -> Self {
        Self {
            nest,
            caches,
            counters: Vec::new(),
            effort: 0.0,
            line_bits: line.ilog2(),
            indirect,
            cursors: Vec::new(),
        }
    }

    /// Makes up the contents of index arrays: rising evenly at best, and random at worst.
    fn address(&self, touch: &Touch) -> u64 {
        let arrays = &self.nest.outline.arrays;
        let target = &arrays[touch.array];
        let mut address = self.nest.addresses[touch.array];
        for (index, (&length, &stride)) in
            (touch.subscripts.iter()).zip(target.shape.iter().zip(&target.strides))
        {
            let (length, is_indirect) = (length.max(1), Cell::new(false));
            let loaded = |array: usize, subscripts: &[i64]| {
                is_indirect.set(true);
                let (mut place, mut count) = (0_i64, 1_f64);
                for (&subscript, &length) in subscripts.iter().zip(&arrays[array].shape) {
                    place = place.wrapping_mul(length).wrapping_add(subscript);
                    count *= length as f64;
                }
                match self.indirect {
                    Indirect::Best => (place as f64 * (length as f64 / count).min(1.0)) as i64,
                    Indirect::Worst => {
                        (scramble(place as u64 ^ scramble(array as u64 + 1)) % length as u64) as i64
                    }
                }
            };
            let mut subscript = index.evaluate(&self.counters, &loaded);
            if is_indirect.get() {
                subscript = subscript.rem_euclid(length);
            }
            address = address.wrapping_add_signed(subscript.wrapping_mul(stride));
        }
        address
    }

    pub fn run_block(&mut self, site: usize) {
        for touch in &self.nest.sites[site].block.touches {
            self.effort += touch.guard.as_ref().map_or(0, |_| 2 * SLOW) as f64;
            if !Guard::admits(touch.guard.as_ref(), &self.counters) {
                continue;
            }
            let line = self.address(touch) >> self.line_bits;
            let hit = self.caches.access(line, touch.is_store);
            self.effort += if hit { SLOW / 2 } else { SLOW } as f64;
        }
        self.effort += 1.0;
    }

    /// Runs `count` passes of an innermost loop, whose counter is the last.
    pub fn run_innermost(&mut self, inner: &Loop, count: u64) {
        let (nest, depth, step) = (self.nest, self.counters.len() - 1, inner.repeat.step);
        let sites = &nest.sites[inner.sites.clone()];
        let touches = || sites.iter().flat_map(|site| &site.block.touches);
        let is_steady = |term: &Term| term.is_linear() || !term.uses_counter(depth);
        self.effort += SLOW as f64;
        if inner.decides_branches || !touches().all(|touch| touch.subscripts.iter().all(is_steady))
        {
            for _ in 0..count {
                inner.sites.clone().for_each(|site| self.run_block(site));
                self.counters[depth] = self.counters[depth].wrapping_add(step);
            }
            return;
        }
        self.cursors.clear();
        for touch in touches() {
            if !Guard::admits(touch.guard.as_ref(), &self.counters) {
                continue;
            }
            let address = self.address(touch);
            self.counters[depth] = self.counters[depth].wrapping_add(step);
            let stride = self.address(touch).wrapping_sub(address) as i64;
            self.counters[depth] = self.counters[depth].wrapping_sub(step);
            self.cursors.push(Cursor {
                address,
                stride,
                is_store: touch.is_store,
            });
        }
        self.effort += (SLOW * self.cursors.len() as u64 + self.run_cursors(count)) as f64;
    }

    /// Returns the effort. A pass that only hit L1 leaves the caches as a repeat of it would, so
    /// the passes up to the next change of line are left out.
    fn run_cursors(&mut self, count: u64) -> u64 {
        let (bits, mut left, mut effort) = (self.line_bits, count, 0);
        while left > 0 {
            let (mut misses, mut moved) = (0, 0);
            for cursor in &mut self.cursors {
                misses += u64::from(!self.caches.access(cursor.address >> bits, cursor.is_store));
                moved |= cursor.advance();
            }
            left -= 1;
            effort += 1 + self.cursors.len() as u64 + SLOW * misses;
            while misses == 0 && moved >> bits == 0 && left > 0 {
                moved = (self.cursors.iter_mut()).fold(moved, |all, cursor| all | cursor.advance());
                left -= 1;
                effort += 1;
            }
        }
        effort
    }
}

/// SplitMix64's finaliser.
fn scramble(number: u64) -> u64 {
    let number = (number ^ (number >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let number = (number ^ (number >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    number ^ (number >> 31)
}
