//! Set-associative write-back caches that evict the least recently used line.
//!
//! A store is counted on a link when it becomes certain, which is when the line turns dirty (or, for
//! a victim cache, arrives). So it is charged to the loop that caused it, and a window sees it
//! without waiting for the eviction. Evictions are counted as well.

use crate::cpu::{CacheLevel, Fill, Flow};

const DIRTY: u64 = 1;
const EMPTY: u64 = !DIRTY;
/// No address has a line with this number or a higher one.
const FOREIGN: u64 = 1 << 62;
/// Sets with more ways are split, which changes next to nothing and bounds a look-up.
const MOST_WAYS: usize = 64;

struct Level {
    /// Set by set, the most recently used first: a line's number, and then the dirty bit.
    entries: Vec<u64>,
    sets: u64,
    ways: usize,
    fill: Fill,
}

impl Level {
    #[inline(always)]
    fn set(&mut self, line: u64) -> &mut [u64] {
        let set = match self.sets & (self.sets - 1) {
            0 => line & (self.sets - 1),
            _ => line % self.sets,
        };
        &mut self.entries[set as usize * self.ways..][..self.ways]
    }
}

#[inline(always)]
fn find(set: &[u64], line: u64) -> Option<usize> {
    set.iter().position(|entry| entry >> 1 == line)
}

/// Puts `entry` first in place of the one at `way`, and returns that.
#[inline(always)]
fn to_front(set: &mut [u64], way: usize, entry: u64) -> u64 {
    (set[..=way].iter_mut()).fold(entry, |carried, slot| std::mem::replace(slot, carried))
}

pub(super) struct Caches {
    levels: Vec<Level>,
    write_allocate: bool,
    /// By link, since they were last taken.
    pub flows: Vec<Flow>,
    /// By link: the lines that did go outward.
    pub evicted: Vec<f64>,
    /// By level: the lines that it did not have.
    pub misses: Vec<f64>,
    /// The number of the next line that stands for skipped work.
    foreign: u64,
}

impl Caches {
    pub fn new(caches: &[CacheLevel]) -> Self {
        let level = |cache: &CacheLevel| {
            let ways = cache.ways.min(MOST_WAYS);
            let sets = cache.sets * cache.ways / ways;
            Level {
                entries: vec![EMPTY; sets * ways],
                sets: sets as u64,
                ways,
                fill: cache.fill,
            }
        };
        Self {
            levels: caches.iter().map(level).collect(),
            write_allocate: caches[0].write_allocate,
            flows: vec![Flow::default(); caches.len()],
            evicted: vec![0.0; caches.len()],
            misses: vec![0.0; caches.len()],
            foreign: FOREIGN,
        }
    }

    /// The lines that all levels hold together.
    pub fn lines(&self) -> usize {
        self.levels.iter().map(|level| level.entries.len()).sum()
    }

    /// A load or store by the core. Returns whether it hit L1.
    #[inline(always)]
    pub fn access(&mut self, line: u64, is_store: bool) -> bool {
        let set = self.levels[0].set(line);
        let Some(way) = find(set, line) else {
            self.miss(line, is_store);
            return false;
        };
        let entry = set[way];
        to_front(set, way, entry | u64::from(is_store));
        if is_store && entry & DIRTY == 0 {
            self.turned_dirty(0);
        }
        true
    }

    #[inline(never)]
    fn miss(&mut self, line: u64, is_store: bool) {
        self.misses[0] += 1.0;
        let dirty = if is_store && !self.write_allocate {
            0
        } else {
            self.fetch(0, line, is_store)
        };
        if is_store && dirty == 0 {
            self.turned_dirty(0);
        }
        self.arrive(0, line << 1 | dirty | u64::from(is_store));
    }

    fn is_victim(&self, level: usize) -> bool {
        (self.levels.get(level)).is_some_and(|cache| cache.fill != Fill::OnLoad)
    }

    /// Gets a line that `level` lacks. Returns its dirty bit.
    fn fetch(&mut self, level: usize, line: u64, for_store: bool) -> u64 {
        let (mut dirty, mut crosses) = (0, true);
        if let Some(next) = self.levels.get_mut(level + 1) {
            let fill = next.fill;
            let set = next.set(line);
            match (find(set, line), fill) {
                (Some(way), Fill::OnLoad) => _ = to_front(set, way, set[way]),
                (Some(way), Fill::Victims { .. }) => {
                    dirty = std::mem::replace(&mut set[way], EMPTY) & DIRTY;
                    set[way..].rotate_left(1);
                }
                (None, _) => {
                    self.misses[level + 1] += 1.0;
                    dirty = self.fetch(level + 1, line, for_store);
                    crosses = fill != Fill::Victims { bypassed: true };
                    if fill == Fill::OnLoad {
                        self.arrive(level + 1, line << 1 | std::mem::take(&mut dirty));
                    }
                }
            }
        }
        if crosses {
            self.flows[level].loaded += 1.0;
            self.flows[level].allocated += f64::from(u8::from(for_store));
        }
        dirty
    }

    /// Puts a line into a level that lacks it.
    fn arrive(&mut self, level: usize, entry: u64) {
        let keeps_victims = self.is_victim(level + 1);
        if keeps_victims {
            self.flows[level].stored += 1.0;
        }
        let set = self.levels[level].set(entry >> 1);
        let old = to_front(set, set.len() - 1, entry);
        if is_data(old) && (keeps_victims || old & DIRTY != 0) {
            self.evicted[level] += 1.0;
            self.hand_down(level + 1, old);
        }
    }

    /// Gives `level` a line that the one before has evicted. That is no use of the line.
    fn hand_down(&mut self, level: usize, entry: u64) {
        let Some(cache) = self.levels.get_mut(level) else {
            return;
        };
        let is_victim = cache.fill != Fill::OnLoad;
        let set = cache.set(entry >> 1);
        let was_dirty = match find(set, entry >> 1) {
            Some(way) => {
                let was_dirty = set[way] & DIRTY != 0;
                set[way] |= entry & DIRTY;
                was_dirty
            }
            None => {
                // A copy that went to a victim cache may have been counted already.
                let is_counted = self.is_victim(level + 1)
                    && (self.levels[level + 1].set(entry >> 1)).contains(&(entry | DIRTY));
                self.arrive(level, entry);
                is_counted
            }
        };
        if !was_dirty && !is_victim {
            self.turned_dirty(level);
        }
    }

    /// The line will be written to the first level further out that is no victim cache.
    fn turned_dirty(&mut self, mut level: usize) {
        while self.is_victim(level + 1) {
            level += 1;
        }
        self.flows[level].stored += 1.0;
    }

    /// Makes the stores count that the dirty lines of `level` will cause further out.
    pub fn drain(&mut self, level: usize) {
        let Some(next) = (level + 1..self.levels.len()).find(|&next| !self.is_victim(next)) else {
            return;
        };
        for at in 0..self.levels[level].entries.len() {
            let entry = self.levels[level].entries[at];
            if entry & DIRTY != 0 {
                self.hand_down(next, entry);
            }
        }
    }

    /// Stands in for skipped work that would have missed `level` so often.
    pub fn age(&mut self, level: usize, misses: f64) {
        self.misses[level] += misses;
        let lines = self.levels[level].entries.len();
        let is_flushed = misses >= lines as f64;
        for at in 0..lines.min(misses as usize) {
            let cache = &mut self.levels[level];
            let old = if is_flushed {
                std::mem::replace(&mut cache.entries[at], EMPTY)
            } else {
                self.foreign += 1;
                let set = cache.set(self.foreign);
                to_front(set, set.len() - 1, self.foreign << 1)
            };
            if is_data(old) && (self.is_victim(level + 1) || old & DIRTY != 0) {
                self.hand_down(level + 1, old);
            }
        }
    }
}

/// Whether an entry is neither empty nor a stand-in.
fn is_data(entry: u64) -> bool {
    entry >> 1 < FOREIGN
}
