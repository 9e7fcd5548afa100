//! The accesses of one block to one array that move in step, and the lines that they cover.

use kernroof_ir::outline::{Guard, Term, Touch};

use crate::cpu::nest::{Nest, Site, array_bytes};
use crate::loops::{counter, counters};

/// How a stream moves with one loop.
#[derive(Clone, Copy, Debug)]
pub(super) struct Motion {
    /// Bytes for each pass.
    pub slope: i64,
    /// The loop's passes.
    pub trips: f64,
    /// The same, but taking in the margins of a row or plane that it covers nearly whole.
    pub padded: f64,
    /// Whether the lines at the loop's two ends are left out.
    pub is_whole: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Reference {
    /// Its address in the first pass of every loop.
    pub address: i64,
    /// By loop: how many passes it is ahead of the stream's middle reference.
    pub lead: Vec<i64>,
    pub is_load: bool,
    pub is_store: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Stream {
    pub site: usize,
    pub array: usize,
    /// By loop, outermost first.
    pub motions: Vec<Motion>,
    /// By rising address.
    pub references: Vec<Reference>,
    element: f64,
    line: f64,
    array_lines: f64,
}

/// Some lines between two addresses.
#[derive(Clone, Copy, Debug)]
pub(super) struct Region {
    pub start: f64,
    pub end: f64,
    pub lines: f64,
}

/// A site's passes and streams, if all its passes were like one.
#[derive(Default)]
pub(super) struct Sample {
    pub passes: f64,
    pub streams: Vec<Stream>,
}

/// The streams of a site, taking its loops for a box with the lengths that they have where each
/// is done to the given share. Without `edges`, rows that are covered nearly whole count as endless.
/// Guards are taken as they are at that point, unless the site `is_forced` to run.
pub(super) fn sample(
    nest: &Nest,
    at: usize,
    shares: &[f64],
    line: usize,
    edges: bool,
    is_forced: bool,
) -> Sample {
    let site = &nest.sites[at];
    let repeats = || site.loops.iter().map(|own| own.repeat);
    let (mut passes, mut trips) = (Vec::new(), Vec::new());
    let point = counters(repeats(), |depth, count| {
        trips.push(count as f64);
        passes.push((count as f64 * shares[depth]) as u64);
        passes[depth]
    });
    let guard = repeats().next_back().and_then(|inner| inner.guard.as_ref());
    if trips.contains(&0.0) || !(is_forced || Guard::admits(guard, &point)) {
        return Sample::default();
    }
    let neighbours = Vec::from_iter((0..passes.len()).map(|depth| {
        let sign = if passes[depth] + 1 < trips[depth] as u64 {
            1
        } else {
            -1
        };
        let moved = |at: usize, _| passes[at].wrapping_add_signed(sign * i64::from(at == depth));
        (sign, counters(repeats(), moved))
    }));
    let mut groups: Vec<(_, Vec<Reference>)> = Vec::new();
    for touch in &site.block.touches {
        let here = nest.address(touch, &point) as i64;
        let slope = |((sign, there), &trips): (&(i64, Vec<i64>), &f64)| {
            if trips > 1.0 {
                ((nest.address(touch, there) as i64).wrapping_sub(here)).wrapping_mul(*sign)
            } else {
                0
            }
        };
        let slopes = Vec::from_iter(neighbours.iter().zip(&trips).map(slope));
        if !is_made_in_line(site, touch, &point, slopes.last().copied(), line) {
            continue;
        }
        let back = |address: i64, (slope, &pass): (&i64, &u64)| {
            address.wrapping_sub(slope.wrapping_mul(pass as i64))
        };
        let reference = Reference {
            address: slopes.iter().zip(&passes).fold(here, back),
            lead: Vec::new(),
            is_load: !touch.is_store,
            is_store: touch.is_store,
        };
        let key = (touch.array, slopes, components(nest, touch, line));
        match groups.iter_mut().find(|(own, _)| *own == key) {
            Some((_, references)) => references.push(reference),
            None => groups.push((key, vec![reference])),
        }
    }
    let mut streams = Vec::new();
    for ((array, slopes, _), mut references) in groups {
        references.sort_by_key(|reference| reference.address);
        references.dedup_by(|next, kept| {
            let same = next.address == kept.address;
            kept.is_load |= same && next.is_load;
            kept.is_store |= same && next.is_store;
            same
        });
        let motion = |(&slope, &trips): (&i64, &f64)| Motion {
            slope,
            trips,
            padded: trips,
            is_whole: false,
        };
        let motions = Vec::from_iter(slopes.iter().zip(&trips).map(motion));
        let reach: f64 = motions
            .iter()
            .map(|motion| motion.bytes() * motion.trips)
            .sum();
        let are_near = |a: &Reference, b: &Reference| {
            (b.address.abs_diff(a.address) as f64) < (reach / 2.0).max(line as f64)
        };
        for references in references.chunk_by(are_near) {
            let mut stream = Stream {
                site: at,
                array,
                motions: motions.clone(),
                references: references.to_vec(),
                element: nest.outline.arrays[array].element_size as f64,
                line: line as f64,
                array_lines: (array_bytes(nest.outline, array) / line as f64).ceil(),
            };
            stream.find_leads();
            if !edges {
                stream.pad(nest);
            }
            streams.push(stream);
        }
    }
    let passes = trips.iter().product();
    Sample { passes, streams }
}

/// Whether `touch` is made in any of the next passes in which it would stay in one line.
fn is_made_in_line(
    site: &Site,
    touch: &Touch,
    counters: &[i64],
    slope: Option<i64>,
    line: usize,
) -> bool {
    let (Some(inner), Some(slope), Some(guard)) = (site.loops.last(), slope, &touch.guard) else {
        return true;
    };
    let (mut counters, depth) = (counters.to_vec(), counters.len() - 1);
    let here = counters[depth];
    (0..(line as u64 / slope.unsigned_abs().max(1)).max(1)).any(|pass| {
        counters[depth] = counter(inner.repeat, here, pass);
        Guard::admits(Some(guard), &counters)
    })
}

/// The constant subscripts that choose among separate parts of an array, as in `f[q][j][i]`.
fn components<'a>(nest: &Nest, touch: &'a Touch, line: usize) -> Vec<&'a Term> {
    let axes = (touch.subscripts.iter()).zip(&nest.outline.arrays[touch.array].strides);
    let chooses = |(index, stride): &(&Term, &i64)| {
        stride.unsigned_abs() >= line as u64 && index.as_constant().is_some()
    };
    axes.filter(chooses).map(|(axis, _)| axis).collect()
}

impl Motion {
    pub fn bytes(&self) -> f64 {
        self.slope.unsigned_abs() as f64
    }
}

fn spread(references: &[&Reference], depth: usize) -> f64 {
    let leads = || references.iter().map(|reference| reference.lead[depth]);
    (leads().max().unwrap_or(0)).abs_diff(leads().min().unwrap_or(0)) as f64
}

impl Stream {
    /// The loops from `depth` inward that move the stream, by rising slope.
    fn by_slope(&self, depth: usize) -> Vec<usize> {
        let moving = (depth..self.motions.len()).filter(|&inner| self.motions[inner].slope != 0);
        let mut order = Vec::from_iter(moving);
        order.sort_by_key(|&inner| self.motions[inner].slope.unsigned_abs());
        order
    }

    fn find_leads(&mut self) {
        let middle = self.references[self.references.len() / 2].address;
        let order = self.by_slope(0);
        for reference in &mut self.references {
            let mut rest = reference.address.wrapping_sub(middle) as f64;
            reference.lead = vec![0; self.motions.len()];
            for &depth in order.iter().rev() {
                let Motion { slope, trips, .. } = self.motions[depth];
                // Not quite the nearest, since with a step of two, half of the rows lie midway.
                let lead = (rest / slope as f64 + 0.54).floor();
                if lead.abs() < trips {
                    reference.lead[depth] = lead as i64;
                    rest -= lead * slope as f64;
                }
            }
        }
    }

    fn pad(&mut self, nest: &Nest) {
        /// The widest margins, in passes, that go without a reference into them.
        const MARGINS: f64 = 16.0;
        let motions = self.motions.clone();
        let strides = nest.outline.arrays[self.array].strides.iter();
        let strides = strides.map(|stride| stride.unsigned_abs() as f64);
        let strides = Vec::from_iter(strides.chain([array_bytes(nest.outline, self.array)]));
        let all = Vec::from_iter(&self.references);
        for (depth, own) in motions
            .iter()
            .enumerate()
            .filter(|(_, motion)| motion.slope != 0)
        {
            // A loop over tiles continues a row only after another loop has left it.
            let continues = |&other: &usize| {
                let between = &motions[depth.min(other)..depth.max(other)];
                between
                    .iter()
                    .skip(1)
                    .all(|motion| motion.bytes() <= motions[other].bytes())
            };
            let slopes = (0..motions.len())
                .filter(continues)
                .map(|other| motions[other].bytes());
            let lengths = slopes
                .chain(strides.iter().copied())
                .map(|length| length / own.bytes());
            let full = lengths
                .filter(|&length| length >= own.trips)
                .fold(f64::MAX, f64::min);
            let allowed = (full / 8.0).max(MARGINS + spread(&all, depth));
            let is_covered = full - own.trips <= allowed && full <= 4.0 * own.trips;
            let is_outermost = motions.iter().all(|motion| motion.bytes() <= own.bytes());
            self.motions[depth].is_whole = is_covered || is_outermost;
            if is_covered {
                self.motions[depth].padded = full;
            }
        }
    }

    /// Whether it leaves each place after a few lines, and for more others than prefetchers keep track of.
    pub fn leaps(&self) -> bool {
        const TRACKED_STREAMS: f64 = 32.0;
        const SHORT_RUN_LINES: f64 = 4.0;
        let gap = 2.0 * self.line;
        let apart = |a: &Reference, b: &Reference| a.address.abs_diff(b.address) as f64;
        let groups = self.references.chunk_by(|a, b| apart(a, b) <= gap);
        let widths = groups.map(|group| apart(&group[0], &group[group.len() - 1]));
        let (mut run, mut places) = (widths.fold(0.0, f64::max) + self.element, 1.0);
        for motion in self.motions.iter().rev() {
            if motion.bytes() <= run + gap {
                run += motion.bytes() * (motion.trips - 1.0);
            } else {
                places *= motion.trips;
            }
            if places > TRACKED_STREAMS {
                return run <= SHORT_RUN_LINES * self.line;
            }
        }
        false
    }

    /// The same stream with only some references, if any is left.
    pub fn only(&self, keep: impl Fn(&Reference) -> bool) -> Option<Self> {
        let mut part = self.clone();
        part.references.retain(keep);
        (!part.references.is_empty()).then_some(part)
    }

    /// The passes of the block in one run of the loop at `depth`.
    pub fn passes(&self, depth: usize) -> f64 {
        self.motions[depth..].iter().map(|own| own.trips).product()
    }

    /// The same with the margins that it covers.
    pub fn period(&self, depth: usize) -> f64 {
        self.motions[depth..]
            .iter()
            .map(|motion| motion.padded)
            .product()
    }

    /// What one run of the loop at `depth` touches, in parts that share no line.
    pub fn regions(&self, depth: usize) -> Vec<Region> {
        let origin = |reference: &Reference| {
            let moves = (reference.lead.iter().zip(&self.motions)).skip(depth);
            moves.fold(reference.address, |address, (lead, motion)| {
                address.wrapping_sub(lead.wrapping_mul(motion.slope))
            })
        };
        let mut references = Vec::from_iter(&self.references);
        references.sort_by_key(|reference| origin(reference));
        let apart = |a: &Reference, b: &Reference| origin(a).abs_diff(origin(b)) as f64;
        let classes = references.chunk_by(|a, b| apart(a, b) < self.line);
        let region = |group: &[&Reference]| {
            self.region(group, apart(group[0], group[group.len() - 1]), depth)
        };
        classes.map(region).collect()
    }

    /// The lines of a single reference in one run of the loop at `depth`.
    pub fn lines_of_one(&self, depth: usize) -> f64 {
        self.region(&[&self.references[0]], 0.0, depth).lines
    }

    /// Builds runs of adjacent lines from the smallest slopes, and repeats them by the others.
    fn region(&self, references: &[&Reference], width: f64, depth: usize) -> Region {
        let addresses = || references.iter().map(|reference| reference.address);
        let mut start = addresses().min().unwrap_or(0) as f64;
        let mut end = addresses().max().unwrap_or(0) as f64 + self.element;
        let (mut run, mut is_endless, mut rows) = (width + self.element, false, Vec::new());
        let mut moves =
            (self.motions[..depth].iter()).fold(self.line as i64, |all, motion| all | motion.slope);
        for at in self.by_slope(depth) {
            let motion = self.motions[at];
            let (slope, reach) = (motion.bytes(), motion.slope as f64 * (motion.trips - 1.0));
            (start, end) = (start + reach.min(0.0), end + reach.max(0.0));
            let margin = if motion.is_whole {
                0.0
            } else {
                spread(references, at)
            };
            let count = motion.padded + margin;
            match rows.last_mut() {
                None if slope < run + self.line => {
                    is_endless |= motion.is_whole;
                    run =
                        slope * (count - 1.0) + if motion.is_whole { run.max(slope) } else { run };
                    continue;
                }
                Some((gap, rows)) if slope % *gap == 0.0 && slope <= *gap * *rows => {
                    *rows += (count - 1.0) * slope / *gap;
                }
                _ => rows.push((slope, count)),
            }
            moves |= motion.slope;
        }
        // Runs start at every multiple of this within a line, equally often.
        let grain = (1_u64 << moves.trailing_zeros()) as f64;
        let bytes = if is_endless {
            run
        } else {
            ((start.rem_euclid(grain) + run) / grain).ceil() * grain + self.line - grain
        };
        let lines = bytes / self.line * rows.iter().map(|(_, count)| count).product::<f64>();
        Region {
            start,
            end,
            lines: lines.min(self.array_lines + 1.0),
        }
    }
}
