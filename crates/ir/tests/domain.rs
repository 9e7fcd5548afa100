//! The copies of ranks leave what the interpreter's border rule does on the whole array.

use fastrand::Rng;
use kernroof_ir::domain::{Axis, Domain, Wrap};
use kernroof_ir::{
    Array, ArrayId, Border, BorderRule, Extent, Kernel, Layout, Program, Stage, Type,
};

const HALO: i64 = 3;

/// The domain as each rank sees it.
fn random_ranks(random: &mut Rng) -> Vec<Domain> {
    let mut ranks = vec![Domain {
        axes: Vec::new(),
        halo: HALO,
    }];
    for _ in 0..random.usize(1..4) {
        let length = random.i64(1..6);
        let blocks = random.i64(1..=length.min(3));
        let cuts = Vec::from_iter((0..=blocks).map(|at| length * at / blocks));
        let border = [Border::Fixed, Border::Periodic][random.usize(..2)];
        let cut = |rank: &Domain| {
            Vec::from_iter((0..blocks as usize).map(|place| {
                let mut rank = rank.clone();
                rank.axes.push(Axis {
                    cuts: cuts.clone(),
                    place,
                    border,
                });
                rank
            }))
        };
        ranks = ranks.iter().flat_map(cut).collect();
    }
    ranks
}

fn interpreted(whole: &Layout, rule: BorderRule, mut memory: Vec<u8>) -> Vec<u8> {
    let field = Array {
        name: "u".into(),
        member: None,
        is_complex: false,
        element: Type::UInt8,
        shape: vec![Extent::Any; whole.shape.len()],
        strides: None,
    };
    let kernel = Kernel {
        name: String::new(),
        arrays: vec![field],
        scalars: Vec::new(),
        nests: Vec::new(),
    };
    let mut program = Program::of(kernel);
    program.stages.push(Stage::BorderRule(rule));
    program
        .interpret(&mut memory, std::slice::from_ref(whole), &[], 1)
        .unwrap();
    memory
}

/// Each cell of a box that starts at `first`.
fn cells(first: &[i64], shape: &[i64]) -> Vec<Vec<i64>> {
    let moved =
        |index: &[i64]| Vec::from_iter(index.iter().zip(first).map(|(at, first)| at + first));
    Layout::row_major(0, shape, 1)
        .elements()
        .map(|(index, _)| moved(&index))
        .collect()
}

#[test]
fn copies_between_blocks_fill_what_a_border_rule_fills() {
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let (ranks, ghost, fills_walls) = (
            random_ranks(&mut random),
            random.i64(0..=HALO),
            random.bool(),
        );
        let axes = &ranks[0].axes;
        let shape = Vec::from_iter(axes.iter().map(|axis| axis.length() + 2 * ghost));
        let whole = Layout::row_major(0, &shape, 1);
        let address =
            |cell: &[i64]| whole.address_of(&Vec::from_iter(cell.iter().map(|at| at + ghost)));
        let mut before = vec![0; whole.span(1).end as usize];
        random.fill(&mut before);

        // Each rank has room for the whole array, and starts with the cells that it owns.
        let near = |rank: &Domain, halo: i64| {
            let ends = rank.axes.iter().map(|axis| {
                let (start, end) = (axis.cuts[axis.place], axis.cuts[axis.place + 1]);
                let start = start - if start == 0 { ghost } else { halo };
                (
                    start,
                    end + if end == axis.length() { ghost } else { halo } - start,
                )
            });
            let (first, shape): (Vec<_>, Vec<_>) = ends.unzip();
            cells(&first, &shape)
        };
        let mut stored = vec![vec![None; before.len()]; ranks.len()];
        for (rank, own) in ranks.iter().zip(&mut stored) {
            for cell in near(rank, 0) {
                own[address(&cell)] = Some(before[address(&cell)]);
            }
        }
        let wrap = if fills_walls { Wrap::All } else { Wrap::Inner };
        for round in 0..=axes.len() {
            for (number, rank) in ranks.iter().enumerate() {
                let copies = rank
                    .copies(ghost, &vec![ghost; axes.len()], wrap)
                    .remove(round);
                for copy in copies.iter().filter(|copy| copy.receiver == number) {
                    let (first, shape): (Vec<_>, Vec<_>) = copy
                        .target
                        .iter()
                        .map(|cells| (cells.start, cells.end - cells.start))
                        .unzip();
                    for cell in cells(&first, &shape) {
                        let source =
                            Vec::from_iter(cell.iter().zip(&copy.shift).map(|(at, by)| at + by));
                        stored[number][address(&cell)] = stored[copy.sender][address(&source)];
                    }
                }
            }
        }

        let borders = axes.iter().map(|axis| axis.border).collect();
        let rule = BorderRule {
            fields: vec![ArrayId(0)],
            ghost,
            borders,
            fills_walls,
        };
        let expected = interpreted(&whole, rule, before);
        for (rank, own) in ranks.iter().zip(&stored) {
            for cell in near(rank, ghost) {
                assert_eq!(
                    own[address(&cell)],
                    Some(expected[address(&cell)]),
                    "seed {seed}, cell {cell:?}"
                );
            }
        }
    }
}
