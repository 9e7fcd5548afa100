//! A CPU as the models see it, whichever kind of machine file it came from.
//!
//! Only the caches are needed by every model. Any other part may be [`Missing`], which is an error
//! only once a model asks for it.

use kernroof_machine::InstructionCosts;
use kernroof_units::{BytesPerSecond, Cycles, Hertz};

use super::leaps::Reach;
use super::{Flow, LeapCosts, Overlap};

/// A part of the description that the machine file may lack.
pub type Known<T> = Result<T, Missing>;

/// What a machine file lacks, or holds in a form that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the machine file's `{key}` {problem}")]
pub struct Missing {
    /// The path to the entry.
    pub key: String,
    /// What is wrong with it, and what to do.
    pub problem: String,
}

/// The cores, caches and memory of a CPU.
#[derive(Clone, Debug, PartialEq)]
pub struct Hierarchy {
    /// The product name.
    pub name: String,
    /// The bytes in a cache line: a power of two.
    pub line: usize,
    /// Innermost first; at least one.
    pub caches: Vec<CacheLevel>,
    /// From each cache to the next level out.
    pub links: Vec<Known<Link>>,
    /// Whether loads and stores go on while lines move between caches.
    pub registers_overlap: Known<bool>,
    /// The measured loops of each cache and then of memory. None of the lists is empty.
    pub benchmarks: Vec<Known<Vec<Benchmark>>>,
    /// The clock of a busy core.
    pub clock: Known<Hertz>,
    /// All cores.
    pub cores: Known<usize>,
    /// The cores that share one memory interface.
    pub cores_per_domain: Known<usize>,
    /// The most `float32` operations of one core in a cycle.
    pub float32_per_cycle: Known<f64>,
    /// The same for `float64`.
    pub float64_per_cycle: Known<f64>,
    /// Compilers with their flags, the preferred one first. Empty for a probed machine.
    pub compilers: Vec<(String, String)>,
    /// What llvm-mca needs to know, if the file says.
    pub mca: Option<Mca>,
    /// What instructions cost: measured if `overlap` is, and else assumed from the peaks.
    pub instructions: InstructionCosts,
    /// For each link, how far it was measured to overlap with other work. It replaces the rules.
    pub overlap: Option<Vec<Overlap>>,
    /// The last link and its overlap for loops that prefetch and stream, if those were measured.
    pub prefetched: Option<(Link, Overlap)>,
    /// What accesses cost that no prefetcher follows, if that was measured.
    pub leaps: Option<LeapCosts>,
}

/// One instance of a cache.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CacheLevel {
    /// Such as `L1`.
    pub name: String,
    /// Not zero, and not always a power of two.
    pub sets: usize,
    /// Not zero.
    pub ways: usize,
    /// How many cores share it.
    pub sharers: usize,
    /// How lines get into it.
    pub fill: Fill,
    /// Whether a store that misses it loads the line first.
    pub write_allocate: bool,
}

/// How lines get into a cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fill {
    /// On their way to the core.
    OnLoad,
    /// When the cache before it evicts them, changed or not. A hit moves the line back.
    Victims {
        /// Whether lines from further out reach the cache before it over another path.
        bypassed: bool,
    },
}

/// The path between two levels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Link {
    /// What a line costs.
    pub throughput: Throughput,
    /// Whether both directions work at once.
    pub full_duplex: bool,
    /// Whether it works while the other links do.
    pub overlaps: Option<bool>,
    /// Latency that is added for each loaded line, and that does not occupy the link.
    pub load_penalty: Cycles,
    /// The same for each stored line.
    pub store_penalty: Cycles,
}

/// The speed of a link.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Throughput {
    /// So many bytes in a cycle.
    BytesPerCycle(f64),
    /// The best that one memory domain reached in the most similar benchmark.
    Saturated,
    /// What one core was measured to take. Several cores are held to the benchmarks' rates.
    PerLine(LineCosts),
}

/// The time that a link adds for one line.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LineCosts {
    /// Loaded to be read.
    pub load: Cycles,
    /// Loaded only because a store missed.
    pub allocate: Cycles,
    /// Written back or evicted.
    pub store: Cycles,
    /// Written by streaming stores, which cross the first and the last link.
    pub stream: Cycles,
}

/// A simple loop, measured with its data in one level.
#[derive(Clone, Debug, PartialEq)]
pub struct Benchmark {
    /// Such as `copy`.
    pub name: String,
    /// The arrays that it reads.
    pub read: f64,
    /// The arrays that it writes.
    pub written: f64,
    /// The arrays that are among both.
    pub updated: f64,
    /// Whether its stores bypass the caches.
    pub is_streaming: bool,
    /// By rising number of cores, without write-allocate traffic. Not empty.
    pub rates: Vec<(usize, BytesPerSecond)>,
}

/// How llvm-mca is to see the core.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mca {
    /// Such as `-mcpu=haswell`.
    pub flags: String,
    /// The resources that cannot work while lines move between caches.
    pub non_overlapping_ports: Vec<String>,
}

impl Hierarchy {
    /// The name of a cache, or `MEM` for the level after the last.
    pub fn level_name(&self, level: usize) -> &str {
        self.caches.get(level).map_or("MEM", |cache| &cache.name)
    }

    /// Such as `L1-L2`.
    pub fn link_name(&self, link: usize) -> String {
        format!("{}-{}", self.level_name(link), self.level_name(link + 1))
    }

    /// The part of each cache that one of `cores` busy cores has.
    pub fn caches_of_one(&self, cores: usize) -> Vec<CacheLevel> {
        let part = |cache: &CacheLevel| CacheLevel {
            sets: (cache.sets / cores.min(cache.sharers).max(1)).max(1),
            ..cache.clone()
        };
        self.caches.iter().map(part).collect()
    }

    /// The same with the TLB's reaches for caches, and pages for lines.
    pub(super) fn of_pages(&self) -> Option<Self> {
        let costs = self.leaps.as_ref()?;
        let cache = |reach: &Reach| CacheLevel {
            name: "TLB".into(),
            sets: 1,
            ways: reach.pages,
            sharers: 1,
            fill: Fill::OnLoad,
            write_allocate: true,
        };
        Some(Self {
            line: costs.page,
            caches: costs.reaches.iter().map(cache).collect(),
            ..self.clone()
        })
    }

    /// The bytes that one of `cores` busy cores can keep at or inside each level. A victim cache
    /// adds to the one before it.
    pub fn capacities(&self, cores: usize) -> Vec<f64> {
        let add = |inside: &mut f64, cache: CacheLevel| {
            let own = (cache.sets * cache.ways * self.line) as f64;
            *inside = match cache.fill {
                Fill::OnLoad => own.max(*inside),
                Fill::Victims { .. } => own + *inside,
            };
            Some(*inside)
        };
        (self.caches_of_one(cores).into_iter().scan(0.0, add)).collect()
    }
}

impl Benchmark {
    /// The lines that it loads for each array's line, those for write-allocate among them.
    fn loaded(&self) -> f64 {
        if self.is_streaming {
            self.read
        } else {
            self.read + self.written - self.updated
        }
    }

    /// The one whose ratio of loaded to stored lines is nearest; the first of equals.
    pub(super) fn most_like<'a>(all: &'a [Self], flow: &Flow) -> &'a Self {
        let (loaded, stored, streaming) =
            (flow.loaded, flow.outward(), flow.streamed > flow.stored);
        let distance = |benchmark: &Self| match (stored > 0.0, benchmark.written > 0.0) {
            // Rounding must not decide a tie.
            (true, true) => {
                ((benchmark.loaded() / benchmark.written - loaded / stored).abs() * 1e6).round()
            }
            (false, false) => 0.0,
            _ => f64::MAX,
        };
        // A few stores among many loads are closer to none than to a triad's share.
        let few = stored * 32.0 < loaded;
        let rank = |benchmark: &Self| {
            let is_nearest = few && benchmark.written == 0.0;
            let distance = if is_nearest {
                -1.0
            } else {
                distance(benchmark)
            };
            (benchmark.is_streaming != streaming, distance)
        };
        let nearer = |a: &&Self, b: &&Self| rank(a).partial_cmp(&rank(b)).expect("no NaN");
        all.iter().min_by(nearer).expect("no list is empty")
    }

    /// All bytes that cross the link for each byte that the rates count.
    pub(super) fn write_allocate_factor(&self) -> f64 {
        (self.loaded() + self.written) / (self.read + self.written)
    }

    /// The rate of so many cores: between measurements on a straight line, and flat beyond them.
    pub(super) fn rate(&self, cores: usize) -> BytesPerSecond {
        let mut below = (0, BytesPerSecond(0.0));
        for &(count, rate) in &self.rates {
            if count >= cores {
                let share = (cores - below.0) as f64 / (count - below.0) as f64;
                return below.1 + (rate - below.1) * share;
            }
            below = (count, rate);
        }
        below.1
    }

    /// The best rate of at most so many cores.
    pub(super) fn best_rate(&self, cores: usize) -> BytesPerSecond {
        let within = self.rates.iter().filter(|&&(count, _)| count <= cores);
        within.fold(self.rate(cores), |best, rate| best.max(rate.1))
    }
}
