//! Random time-stepping rules on random layouts, and what stepping them has to give.

use fastrand::Rng;
use kernroof_ir::{
    Access, Affine, Array, ArrayId, Binary, Border, Builder, Constant, Extent, Kernel, Layout,
    Loop, LoopId, Nest, Op, Program, Reduction, Rotation, Type, Variable,
};

/// A rule with its data. The layouts' addresses are offsets into `memory`.
pub(super) struct Problem {
    pub kernel: Kernel,
    pub borders: Vec<Border>,
    pub rotation: Rotation,
    pub layouts: Vec<Layout>,
    pub memory: Vec<u8>,
    /// For each loop: the ghost cells before it, and its passes.
    axes: Vec<(i64, i64)>,
}

/// The axes of an array: a loop's, or components.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Along(usize),
    Components(i64),
}

/// What a ghost cell is filled with.
enum Source {
    Element(usize),
    Value(Constant),
}

/// Where `index` ends after turning back at the ends of `count` cells, each of which has `repeats`.
fn bounced(mut index: i64, count: i64, repeats: i64) -> i64 {
    while count > 1 && !(0..count).contains(&index) {
        index = if index < 0 {
            -repeats - index
        } else {
            2 * (count - 1) + repeats - index
        };
    }
    index.clamp(0, count - 1)
}

impl Problem {
    /// `longest` bounds the passes of each loop, by the number of loops.
    pub fn draw(random: &mut Rng, longest: [&[i64]; 3]) -> Self {
        let longest = longest[random.usize(..3)];
        let radius = random.choice([1, 1, 1, 2, 3]).unwrap();
        let count = |random: &mut Rng, most: i64| {
            if random.u8(..6) == 0 {
                random.i64(1..4)
            } else {
                random.i64(most / 2..=most)
            }
        };
        let axes = Vec::from_iter(
            longest
                .iter()
                .map(|&most| (radius + random.i64(0..2), count(random, most))),
        );
        let ty = random
            .choice([
                Type::Float32,
                Type::Float32,
                Type::Float64,
                Type::Int32,
                Type::Float16,
            ])
            .unwrap();
        let borders = [
            Border::Fixed,
            Border::Fixed,
            Border::Periodic,
            super::closed_border(random),
            super::closed_border(random),
        ];
        let mut problem = Self {
            kernel: Kernel {
                name: "rule".into(),
                arrays: Vec::new(),
                scalars: Vec::new(),
                nests: Vec::new(),
            },
            borders: axes
                .iter()
                .map(|_| random.choice(borders).unwrap())
                .collect(),
            rotation: Rotation::default(),
            layouts: Vec::new(),
            memory: Vec::new(),
            axes,
        };
        let (mut inputs, mut outputs, mut cycles) = (Vec::new(), Vec::new(), Vec::new());
        let spatial = Vec::from_iter((0..longest.len()).map(Role::Along));
        let is_awkward = random.u8(..4) == 0;
        for _ in 0..random.choice([1, 1, 2]).unwrap() {
            let mut roles = spatial.clone();
            roles.extend((random.u8(..4) == 0).then_some(Role::Components(2)));
            let levels = random.choice([2, 2, 2, 3]).unwrap();
            let cycle = problem.add_arrays(random, (&roles, ty), levels, is_awkward);
            inputs.extend(
                cycle[..levels - 1]
                    .iter()
                    .map(|&array| (array, roles.clone())),
            );
            outputs.push((cycle[levels - 1], roles));
            cycles.push(cycle);
        }
        if random.bool() {
            let roles = &spatial[random.usize(..2).min(spatial.len() - 1)..];
            let element = random.choice([ty, ty, Type::UInt8]).unwrap();
            inputs.push((
                problem.add_arrays(random, (roles, element), 1, is_awkward)[0],
                roles.into(),
            ));
        }
        let body = body(random, &problem.kernel, (&inputs, &outputs), radius);
        let along = |&(ghosts, count): &(i64, i64)| Loop {
            start: ghosts.into(),
            stop: (ghosts + count).into(),
            step: 1,
        };
        problem.kernel.nests.push(Nest {
            loops: problem.axes.iter().map(along).collect(),
            body,
        });
        problem.rotation = Rotation::new(cycles, |array| problem.kernel.writes(array)).unwrap();
        problem
    }

    /// With a sum of integers, which any cell that is missed or taken twice changes, and a maximum.
    pub fn reducing(mut self) -> Self {
        let (old, mut body) = (&self.kernel.nests[0].body, Builder::default());
        for (value, instruction) in old.iter() {
            assert_eq!(body.add(instruction.op.clone(), instruction.ty), value);
        }
        let (_, stored) = old.stores().next().unwrap();
        let ty = old[stored].ty.computed();
        let stored = body.convert(stored, ty);
        let factor = body.integer(ty, 1000);
        let scaled = body.binary(Binary::Multiply, stored, factor);
        let whole = body.convert(scaled, Type::Int64);
        for (kind, term, element) in [
            (Reduction::Sum, whole, Type::Int64),
            (Reduction::Max, stored, ty),
        ] {
            body.add(Op::Reduce(kind, ArrayId(self.layouts.len()), term), element);
            let address = self.memory.len().next_multiple_of(8);
            self.memory.resize(address + 8, 0);
            self.layouts
                .push(Layout::row_major(address as u64, &[], element.size()));
            self.kernel.arrays.push(Array {
                name: kind.name().into(),
                member: None,
                is_complex: false,
                element,
                shape: Vec::new(),
                strides: None,
            });
        }
        self.kernel.nests[0].body = body.finish();
        self
    }

    /// Arrays that lie alike, and hold different random values, also in their ghost cells.
    fn add_arrays(
        &mut self,
        random: &mut Rng,
        (roles, element): (&[Role], Type),
        count: usize,
        is_awkward: bool,
    ) -> Vec<ArrayId> {
        let extent = |role: &Role| match *role {
            Role::Along(axis) => 2 * self.axes[axis].0 + self.axes[axis].1,
            Role::Components(count) => count,
        };
        let (shape, size) = (Vec::from_iter(roles.iter().map(extent)), element.size());
        let mut order = Vec::from_iter(0..shape.len());
        order.sort_by_key(|&axis| matches!(roles[axis], Role::Along(_)));
        let mut padded = shape.clone();
        if is_awkward {
            random.shuffle(&mut order);
        } else if random.bool() {
            padded[order[shape.len() - 1]] = (shape[order[shape.len() - 1]] + 3) / 4 * 4;
        }
        let mut layout = Layout {
            shape,
            ..Layout::dense(0, &padded, size, &order)
        };
        if is_awkward {
            layout.strides[random.usize(..roles.len())] *= -1;
        }
        let (span, shift) = (layout.span(size), random.usize(..2) * size);
        let mut add = |_| {
            let start = self.memory.len().next_multiple_of(128) + 128 + shift;
            self.memory
                .resize(start + (span.end - span.start) as usize, 0);
            for bytes in self.memory[start..].chunks_mut(size) {
                let whole = Constant::from_integer(element, random.i128(0..100));
                let value =
                    Constant::from_bits(Type::Float64, random.f64().to_bits()).convert(element);
                if element.is_float() { value } else { whole }.write(bytes);
            }
            self.layouts.push(Layout {
                address: (start as i64 - span.start) as u64,
                ..layout.clone()
            });
            let (name, shape) = (
                format!("a{}", self.layouts.len()),
                vec![Extent::Any; roles.len()],
            );
            self.kernel.arrays.push(Array {
                name,
                member: None,
                is_complex: false,
                element,
                shape,
                strides: None,
            });
            ArrayId(self.layouts.len() - 1)
        };
        (0..count).map(&mut add).collect()
    }

    /// The loop that runs along each axis of an array.
    fn loops(&self, array: usize) -> Vec<Option<usize>> {
        let access = self.kernel.nests[0]
            .body
            .accesses()
            .find(|access| access.array.0 == array);
        let along = |subscript: &Affine| {
            (0..self.axes.len())
                .find(|&at| subscript.coefficient(Variable::Counter(LoopId(at))) != 0)
        };
        access.map_or(vec![None; self.layouts[array].shape.len()], |access| {
            access.subscripts.iter().map(along).collect()
        })
    }

    /// The layouts in a buffer at `address`. If it is `bare`, they end with the last inner cell on each
    /// axis whose border needs no ghost cells.
    pub fn layouts_at(&self, address: u64, bare: bool) -> Vec<Layout> {
        let mut layouts = self.layouts.clone();
        for cycle in self.rotation.cycles() {
            let loops = self.loops(cycle[cycle.len() - 1].0);
            for (axis, along) in loops.into_iter().enumerate() {
                if let Some(own) = along.filter(|&own| bare && self.borders[own] != Border::Fixed) {
                    cycle
                        .iter()
                        .for_each(|array| layouts[array.0].shape[axis] -= self.axes[own].0);
                }
            }
        }
        layouts
            .iter_mut()
            .for_each(|layout| layout.address += address);
        layouts
    }

    /// Calls `visit` with the offset of each element, what it stands for under the borders, and whether
    /// it is an inner cell.
    fn elements(&self, array: usize, layout: &Layout, mut visit: impl FnMut(usize, Source, bool)) {
        let loops = self.loops(array);
        for mut number in 0..layout.shape.iter().product() {
            let (mut own, mut source, mut is_inner) =
                (layout.address as i64, layout.address as i64, true);
            let mut constant = None;
            for ((&extent, stride), along) in layout.shape.iter().zip(&layout.strides).zip(&loops) {
                let (index, (ghosts, count)) = (
                    number % extent,
                    along.map_or((0, extent), |own| self.axes[own]),
                );
                let is_inside = (ghosts..ghosts + count).contains(&index);
                let mapped = match along.map(|own| self.borders[own]) {
                    Some(Border::Periodic) => ghosts + (index - ghosts).rem_euclid(count),
                    Some(Border::ZeroGradient) => index.clamp(ghosts, ghosts + count - 1),
                    Some(Border::Reflect) => ghosts + bounced(index - ghosts, count, 1),
                    Some(Border::Mirror) => ghosts + bounced(index - ghosts, count, 0),
                    Some(Border::Constant(value)) if !is_inside => {
                        constant = Some(Source::Value(value));
                        index
                    }
                    _ => index,
                };
                is_inner &= is_inside;
                (own, source, number) = (
                    own + index * stride,
                    source + mapped * stride,
                    number / extent,
                );
            }
            visit(
                own as usize,
                constant.unwrap_or(Source::Element(source as usize)),
                is_inner,
            );
        }
    }

    /// The memory after `steps` steps of the interpreter, each on a copy whose ghost cells are filled.
    pub fn stepped(&self, steps: u64) -> Vec<u8> {
        let (mut memory, mut layouts) = (self.memory.clone(), self.layouts.clone());
        let size = |array: usize| self.kernel.arrays[array].element.size();
        for _ in 0..steps {
            let mut copy = memory.clone();
            for (array, layout) in layouts.iter().enumerate() {
                let ty = self.kernel.arrays[array].element;
                self.elements(array, layout, |own, source, _| {
                    let value = match source {
                        Source::Element(at) => Constant::read(ty, &memory[at..]),
                        Source::Value(value) => value.convert(ty),
                    };
                    value.write(&mut copy[own..]);
                });
            }
            Program::of(self.kernel.clone())
                .interpret(&mut copy, &layouts, &[], 1)
                .unwrap();
            for array in (0..layouts.len()).filter(|&array| self.kernel.writes(ArrayId(array))) {
                self.elements(array, &layouts[array], |own, _, is_inner| {
                    if is_inner {
                        memory[own..][..size(array)].copy_from_slice(&copy[own..][..size(array)]);
                    }
                });
            }
            self.rotation.rotate(&mut layouts, 1);
        }
        memory
    }

    /// The first offset at which `found` is not the memory after `steps` steps. The inner cells of
    /// the arrays that the next step would write may hold anything.
    pub fn difference(&self, steps: u64, mut found: Vec<u8>) -> Option<usize> {
        let (expected, mut layouts) = (self.stepped(steps), self.layouts.clone());
        self.rotation.rotate(&mut layouts, steps);
        let written = (0..layouts.len()).filter(|&array| self.kernel.writes(ArrayId(array)));
        for array in written.filter(|&array| !layouts[array].shape.is_empty()) {
            let size = self.kernel.arrays[array].element.size();
            self.elements(array, &layouts[array], |own, _, is_inner| {
                if is_inner {
                    found[own..][..size].copy_from_slice(&expected[own..][..size]);
                }
            });
        }
        expected.iter().zip(&found).position(|(a, b)| a != b)
    }
}

#[test]
fn the_interpreter_of_programs_gives_what_filling_ghost_cells_before_each_step_does() {
    for seed in super::seeds(9500, 40) {
        let mut random = Rng::with_seed(seed);
        let problem = Problem::draw(&mut random, [&[20], &[6, 9], &[3, 4, 5]]);
        let program = Program::of(problem.kernel.clone())
            .with_borders(&problem.borders)
            .with_rotation(problem.rotation.clone());
        let (steps, mut memory) = (random.u64(..8), problem.memory.clone());
        let layouts = problem.layouts_at(0, random.bool());
        program
            .interpret(&mut memory, &layouts, &[], steps)
            .unwrap();
        assert!(memory == problem.stepped(steps), "seed {seed}");
    }
}

type Operands<'a> = &'a [(ArrayId, Vec<Role>)];

/// Each output is a mean of a few neighbours, some changed by a counter, a minimum or a table.
fn body(
    random: &mut Rng,
    kernel: &Kernel,
    (inputs, outputs): (Operands, Operands),
    radius: i64,
) -> kernroof_ir::Body {
    let (mut body, element) = (Builder::default(), kernel.arrays[0].element);
    let ty = element.computed();
    let access = |(array, roles): &(ArrayId, Vec<Role>), offset: &mut dyn FnMut(Role) -> i64| {
        let subscript = |&role: &Role| match role {
            Role::Along(axis) => {
                Affine::from(Variable::Counter(LoopId(axis))).with_constant(offset(role))
            }
            Role::Components(_) => offset(role).into(),
        };
        Access {
            array: *array,
            subscripts: roles.iter().map(subscript).collect(),
        }
    };
    let (is_star, mut stores) = (random.bool(), Vec::new());
    for output in outputs {
        for component in 0..1 + i64::from(output.1.contains(&Role::Components(2))) {
            let is_box = !is_star && random.bool();
            let terms = inputs.len() + random.usize(0..5) + if is_box { 8 } else { 0 };
            let mut sum = body.integer(ty, 0);
            for term in 0..terms {
                let axis = Role::Along(random.usize(..3));
                let mut offset = |role| match role {
                    Role::Components(count) => random.i64(..count).rem_euclid(count),
                    _ if is_star && role != axis => 0,
                    // Plane by plane, as lowering orders it.
                    Role::Along(0) if is_box => {
                        (2 * radius + 1) * term as i64 / terms as i64 - radius
                    }
                    _ => random.i64(-radius..=radius),
                };
                let input = &inputs[term % inputs.len()];
                let loaded = body.add(
                    Op::Load(access(input, &mut offset)),
                    kernel.arrays[input.0.0].element,
                );
                let mut value = body.convert(loaded, ty);
                if random.u8(..8) == 0 {
                    let counter = body.add(Op::Variable(Variable::Counter(LoopId(0))), Type::Int64);
                    let counter = body.convert(counter, ty);
                    value = body.binary(Binary::Add, value, counter);
                } else if random.u8(..6) == 0 {
                    value = body.minimum(value, sum);
                } else if !is_box && random.u8(..6) == 0 {
                    let [factor, length] =
                        [(ty, 97), (Type::Int64, 5)].map(|(ty, value)| body.integer(ty, value));
                    let scaled = body.binary(Binary::Multiply, value, factor);
                    let whole = body.convert(scaled, Type::Int64);
                    let table = [3, 1, 4, 0, 5].map(|entry| Constant::from_integer(ty, entry));
                    let index = body.modulo(whole, length);
                    value = body.add(Op::Lookup(table.into(), index), ty);
                }
                sum = body.binary(Binary::Add, sum, value);
            }
            let divisor = body.integer(ty, terms as i128);
            let mut centre = |role| {
                if role == Role::Components(2) {
                    component
                } else {
                    0
                }
            };
            stores.push((
                access(output, &mut centre),
                body.binary(Binary::Divide, sum, divisor),
            ));
        }
    }
    for (access, value) in stores {
        let stored = body.convert(value, element);
        body.add(Op::Store(access, stored), element);
    }
    body.finish()
}
