use kernroof_ir::outline::{Node, Outline};
use kernroof_model::cpu::{Caveat, Error, Fill, Hierarchy, Indirect, Options, traffic};

use crate::notation::{STAR_2D, STAR_3D, TRIAD, outline, random};
use crate::{are_close, assert_lines, find, lines, small, with_victim_cache};

/// Every access of every pass, with a time stamp on every line, counting lines as they move.
struct Naive<'a> {
    machine: &'a Hierarchy,
    /// By level and set: line, last use and whether it is dirty.
    sets: Vec<Vec<Vec<(u64, u64, bool)>>>,
    now: u64,
    moved: Vec<[f64; 2]>,
}

impl<'a> Naive<'a> {
    fn new(machine: &'a Hierarchy) -> Self {
        Self {
            machine,
            sets: machine
                .caches
                .iter()
                .map(|cache| vec![Vec::new(); cache.sets])
                .collect(),
            now: 0,
            moved: vec![[0.0; 2]; machine.caches.len()],
        }
    }

    fn set(&mut self, level: usize, line: u64) -> &mut Vec<(u64, u64, bool)> {
        &mut self.sets[level][(line % self.machine.caches[level].sets as u64) as usize]
    }

    fn fill(&self, level: usize) -> Option<Fill> {
        self.machine.caches.get(level).map(|cache| cache.fill)
    }

    /// Takes a line out of a level or from beyond it, and says whether it is dirty.
    fn take(&mut self, level: usize, line: u64) -> bool {
        let set = self.set(level, line);
        if let Some(at) = set.iter().position(|entry| entry.0 == line) {
            return set.remove(at).2;
        }
        self.moved[level][0] += 1.0;
        match self.fill(level + 1) {
            None => false,
            Some(Fill::OnLoad) => {
                let dirty = self.take(level + 1, line);
                self.put(level + 1, line, dirty);
                false
            }
            Some(Fill::Victims { bypassed }) => {
                if bypassed
                    && self
                        .set(level + 1, line)
                        .iter()
                        .all(|entry| entry.0 != line)
                {
                    self.moved[level][0] -= 1.0;
                }
                self.take(level + 1, line)
            }
        }
    }

    fn put(&mut self, level: usize, line: u64, dirty: bool) {
        self.now += 1;
        let (now, ways) = (self.now, self.machine.caches[level].ways);
        let set = self.set(level, line);
        if let Some(known) = set.iter_mut().find(|entry| entry.0 == line) {
            return known.2 |= dirty;
        }
        set.push((line, now, dirty));
        if set.len() > ways {
            let (old, _, dirty) = set.remove((0..ways).min_by_key(|&way| set[way].1).unwrap());
            if dirty || matches!(self.fill(level + 1), Some(Fill::Victims { .. })) {
                self.moved[level][1] += 1.0;
                if level + 1 < self.sets.len() {
                    self.put(level + 1, old, dirty);
                }
            }
        }
    }

    fn run(&mut self, outline: &Outline, body: &[Node], counters: &mut Vec<i64>) {
        for node in body {
            match node {
                Node::Loop(repeat) => {
                    let [first, last] =
                        [&repeat.first, &repeat.last].map(|end| end.value(counters));
                    counters.push(first);
                    while (last - counters.last().unwrap()) * repeat.step >= 0 {
                        self.run(outline, &repeat.body, counters);
                        *counters.last_mut().unwrap() += repeat.step;
                    }
                    counters.pop();
                }
                Node::Block(block) => {
                    for touch in &block.touches {
                        let array = &outline.arrays[touch.array];
                        let offsets = (touch.subscripts.iter().zip(&array.strides))
                            .map(|(subscript, stride)| subscript.value(counters) * stride);
                        let line = (array.address.unwrap() + offsets.sum::<i64>() as u64) / 64;
                        let dirty = self.take(0, line);
                        self.put(0, line, dirty || touch.is_store);
                    }
                }
            }
        }
    }

    /// The lines of a second run, and those that the simulator finds.
    fn beside_simulator(mut outline: Outline, machine: &Hierarchy) -> [Vec<[f64; 2]>; 2] {
        for (at, array) in outline.arrays.iter_mut().enumerate() {
            array.address = Some(((at as u64) << 33) + 1208 * at as u64);
        }
        let mut naive = Naive::new(machine);
        for _ in 0..2 {
            naive.moved.fill([0.0; 2]);
            naive.run(&outline, &outline.body, &mut Vec::new());
        }
        let found = find(&outline, machine, Options::default());
        let units = found.passes() / found.passes_per_line();
        [
            naive
                .moved
                .iter()
                .map(|link| link.map(|lines| lines / units))
                .collect(),
            lines(&found),
        ]
    }
}

fn tiny(rng: &mut fastrand::Rng, sets: [usize; 3]) -> Hierarchy {
    let mut machine =
        [small(), with_victim_cache(true), with_victim_cache(false)][rng.usize(..3)].clone();
    for (cache, sets) in machine.caches.iter_mut().zip(sets) {
        (cache.sets, cache.ways) = (rng.usize(sets..2 * sets), rng.usize(2..6));
    }
    machine
}

#[test]
fn whole_runs_move_exactly_the_lines_of_a_naive_simulator() {
    let mut compared = 0;
    for seed in 0..120 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let (text, m, machine) = (random(rng), rng.i64(8..24), tiny(rng, [2, 4, 10]));
        // One that is too large for the caches is not loaded beforehand, so both start alike.
        let text = text.replace(" |", " z:8:9999 | z[0]");
        let [naive, found] =
            Naive::beside_simulator(outline(&text, m, m + rng.i64(0..30)), &machine);
        assert!(
            are_close(&found, &naive, 1e-9, 1e-9),
            "{seed}: {text}\n{found:?}\n{naive:?}"
        );
        compared += usize::from(naive[2][0] > 0.0);
    }
    assert!(compared > 60);
}

#[test]
fn windows_stand_for_the_whole_run() {
    for seed in 0..8 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let (text, m, machine) = (random(rng), rng.i64(400..500), tiny(rng, [16, 32, 64]));
        let [naive, found] =
            Naive::beside_simulator(outline(&text, m, m + rng.i64(0..60)), &machine);
        assert!(
            are_close(&found, &naive, 0.07, 0.1),
            "{seed}: {text}\n{found:?}\n{naive:?}"
        );
    }
}

#[test]
fn arrays_of_terabytes_take_no_longer_than_the_caches_need() {
    let mut looks = 0;
    let mut give_up = || {
        looks += 1;
        looks > 20
    };
    let huge = outline(STAR_3D, 100_000, 100_000);
    let found = traffic(&huge, &small(), &Options::default(), &mut give_up).unwrap();
    assert_lines(&found, &[[6.0, 1.0]; 3], 0.02);
}

#[test]
fn addresses_four_gibibytes_apart_are_different_lines() {
    let mut apart = outline(TRIAD, 0, 1_000_000);
    for (at, array) in apart.arrays.iter_mut().enumerate() {
        array.address = Some((at as u64) << 32);
    }
    assert_lines(
        &find(&apart, &small(), Options::default()),
        &[[4.0, 1.0]; 3],
        0.01,
    );
}

#[test]
fn a_victim_cache_writes_each_changed_line_to_memory_once() {
    let stencil = outline(STAR_2D, 5000, 2500);
    let found = find(&stencil, &with_victim_cache(false), Options::default());
    assert_lines(&found, &[[4.0, 1.0], [2.0, 2.0], [2.0, 1.0]], 0.01);
}

#[test]
fn conflicts_between_sets_show_as_a_disagreement() {
    let reads = String::from_iter((0..9).map(|row| format!("a[{row},i] ")));
    let text = format!("a:8:9,N | i=0..N-1 {{ {reads} }}");
    let crowded = find(&outline(&text, 0, 1 << 20), &small(), Options::default());
    assert_eq!(lines(&crowded)[0][0].round(), 72.0);
    assert!(matches!(&crowded.caveats[..], [Caveat::Disagreement { link, .. }] if link == "L1-L2"));
    let padded = find(
        &outline(&text, 0, (1 << 20) + 40),
        &small(),
        Options::default(),
    );
    assert_lines(&padded, &[[9.0, 0.0]; 3], 0.01);
    assert_eq!(padded.caveats, []);
}

#[test]
fn a_gather_streams_at_best_and_misses_every_time_at_worst() {
    let gather = outline("c:8:N x:8:N | i=0..N-1 { c[i] x[@c] }", 0, 50_000_000);
    let with = |indirect| {
        find(
            &gather,
            &small(),
            Options {
                indirect,
                ..Options::default()
            },
        )
    };
    assert_lines(&with(Indirect::Best), &[[2.0, 0.0]; 3], 0.01);
    assert_lines(&with(Indirect::Worst), &[[9.0, 0.0]; 3], 0.01);
}

#[test]
fn ctrl_c_stops_a_simulation() {
    let found = traffic(
        &outline(TRIAD, 0, 1 << 30),
        &small(),
        &Options::default(),
        &mut || true,
    );
    assert_eq!(found, Err(Error::Interrupted));
}

#[test]
fn skipped_passes_do_not_empty_a_victim_cache_that_holds_all_data() {
    let product = "a:8:N,N b:8:N,N c:8:N,N | t=0..9 { i=0..N-1 { k=0..N-1 { j=0..N-1 { \
        a[i,k] b[k,j] c[i,j] !c[i,j] } } } }";
    let found = find(
        &outline(product, 0, 220),
        &with_victim_cache(true),
        Options::default(),
    );
    assert!(found.per_line(2).lines() < 1e-4, "{:?}", lines(&found));
}

#[test]
fn a_shrinking_matrix_leaves_memory_when_it_fits() {
    let elimination = "a:8:N,N | k=0..N-1 { j=k..N-1 { i=k..N-1 { a[j,i] !a[j,i] } } }";
    let found = find(&outline(elimination, 0, 701), &small(), Options::default());
    let fitting = (1_310_720.0_f64 / 8.0).sqrt();
    let expected = 1.0 - (fitting / 701.0).powi(3);
    assert!(
        (lines(&found)[2][0] - expected).abs() < 0.08,
        "{:?}",
        lines(&found)
    );
}
