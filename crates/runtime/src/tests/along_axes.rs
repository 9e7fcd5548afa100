//! Reductions along random axes of random layouts give the interpreter's bits in all code.

use fastrand::Rng;
use kernroof_codegen::{cpu, gpu};
use kernroof_ir::stencil::{
    Assignment, Field, FieldAccess, Function, Node, NodeId, Role, Sampling, Stencil,
};
use kernroof_ir::{Constant, Kernel, Layout, Placement, Program, Reduction, Type};

use super::{emulator, on_all_cores, seeds};
use crate::along_axes::with_partials;
use crate::blocks::Blocks;
use crate::buffer::Buffer;
use crate::{Arguments, Place};

const SCRATCH_BYTES: u64 = 1 << 20;

/// A kernel, and arrays with random values for it, behind which there is scratch memory.
struct Case {
    kernel: Kernel,
    layouts: Vec<Layout>,
    input: Vec<u8>,
}

fn node(stencil: &mut Stencil, node: Node) -> NodeId {
    stencil.nodes.push(node);
    stencil.nodes.len() - 1
}

/// Declares a field with these `axes` of a grid that has so many `dimensions`, and gives its centre.
fn centre(stencil: &mut Stencil, ty: Type, axes: &[usize], dimensions: usize) -> NodeId {
    let is_shaped = axes.len() < dimensions;
    let samplings = axes.iter().map(|&along| Sampling::plain(along));
    stencil.fields.push(Field {
        name: format!("f{}", stencil.fields.len()),
        member: None,
        role: if is_shaped { Role::Shaped } else { Role::Grid },
        region: Vec::new(),
        axes: samplings.filter(|_| is_shaped).collect(),
        dtype: Some(ty),
        spatial_dimensions: axes.len(),
        shape: vec![None; axes.len()],
        strides: None,
        layout: (0..axes.len()).collect(),
    });
    let access = FieldAccess {
        field: stencil.fields.len() - 1,
        offsets: vec![node(stencil, Node::Integer(0)); axes.len()],
        components: Vec::new(),
        absolute: false,
    };
    node(stencil, Node::Access(access))
}

/// One or two results, of a field times a profile plus a coordinate.
fn draw_rule(random: &mut Rng, dimensions: usize) -> Stencil {
    use Type::*;
    let (mut stencil, all) = (Stencil::default(), Vec::from_iter(0..dimensions));
    let mut kept = all.clone();
    for _ in 0..random.usize(1..dimensions) {
        kept.remove(random.usize(..kept.len()));
    }
    let types = [[Float32; 2], [Float64; 2], [Float16, Float32], [Int16; 2]];
    let [source, result] = random.choice(types).unwrap();
    let field = centre(&mut stencil, source, &all, dimensions);
    let profile = centre(
        &mut stencil,
        source,
        &[random.usize(..dimensions)],
        dimensions,
    );
    let product = node(
        &mut stencil,
        Node::Apply(Function::Mul, vec![field, profile]),
    );
    let place = node(&mut stencil, Node::Coordinate(random.usize(..dimensions)));
    let sum = node(
        &mut stencil,
        Node::Apply(Function::Add, vec![product, place]),
    );
    let other = random.choice([Reduction::Min, Reduction::Max]).unwrap();
    for (kind, value) in [(Reduction::Sum, product), (other, sum)]
        .into_iter()
        .take(random.usize(1..3))
    {
        let element = centre(&mut stencil, result, &kept, dimensions);
        let target = node(&mut stencil, Node::AxisReduction(kind, element));
        stencil.assignments.push(Assignment { target, value });
    }
    stencil
}

/// One axis has up to the `longest` number of cells.
fn draw(random: &mut Rng, longest: i64) -> Case {
    let dimensions = random.usize(2..4);
    let stencil = draw_rule(random, dimensions);
    let mut lengths = [longest >> (2 * random.u32(..4)), random.i64(1..20), 3];
    lengths[0] = random.i64(lengths[0] / 2..=lengths[0]);
    random.shuffle(&mut lengths[..dimensions]);
    let (mut layouts, mut input) = (Vec::new(), vec![0; 128]);
    for field in &stencil.fields {
        let (ty, along) = (
            field.dtype.unwrap(),
            field.axes.iter().map(|own| lengths[own.along]),
        );
        let shape = match field.role {
            Role::Shaped => along.collect(),
            _ => lengths[..dimensions].to_vec(),
        };
        let mut order = Vec::from_iter(0..shape.len());
        random.shuffle(&mut order);
        let layout = Layout::dense(input.len() as u64, &shape, ty.size(), &order);
        input.resize(
            layout.addresses(ty.size()).end.next_multiple_of(256) as usize,
            0,
        );
        for (_, at) in layout.elements() {
            Constant::from_float(ty, 20.0 * random.f64() - 10.0).write(&mut input[at..]);
        }
        layouts.push(layout);
    }
    Case {
        kernel: stencil.lower().unwrap(),
        layouts,
        input,
    }
}

/// `run` gets the placement, its arguments and the address of the scratch memory.
fn check(seed: u64, longest: i64, run: impl Fn(&Placement, &Arguments, u64)) -> bool {
    let Case {
        kernel,
        mut layouts,
        input,
    } = draw(&mut Rng::with_seed(seed), longest);
    let mut expected = input.clone();
    (Program::of(kernel.clone()).interpret(&mut expected, &layouts, &[], 1)).unwrap();
    let padded = [input, vec![0; SCRATCH_BYTES as usize]].concat();
    let buffer = &mut Buffer::new(Place::Host, padded.len(), 0).unwrap();
    buffer.write(&padded).unwrap();
    layouts
        .iter_mut()
        .for_each(|own| own.address += buffer.address());
    let arguments = Arguments {
        layouts,
        scalars: Vec::new(),
        place: Place::Host,
    };
    let placement = Placement::new(&kernel, &kernel.nests[0], &arguments.layouts, &[]).unwrap();
    run(
        &placement,
        &arguments,
        buffer.address() + expected.len() as u64,
    );
    assert!(buffer.read().unwrap().starts_with(&expected), "seed {seed}");
    true
}

#[test]
fn a_cpu_gives_the_interpreters_bits_with_vectors_of_any_width() {
    on_all_cores(seeds(23 << 20, 15), |seed| {
        check(seed, 2500, |placement, arguments, scratch| {
            let cpu = cpu::Cpu {
                vector_bytes: 16 << (seed % 3),
                core_cache_bytes: 1 << 20,
            };
            let code = cpu::axis_passes(placement, cpu).unwrap();
            assert!(code.scratch_bytes <= SCRATCH_BYTES);
            let all = with_partials(arguments, &code.partials, scratch);
            for pass in code.passes {
                let blocks = Blocks::new(&pass.counts, &pass.counts, pass.narrowest, 3);
                let compiled = crate::cpu::Backend::new().load_alone(pass.code).unwrap();
                // SAFETY: the arguments lie in the test's buffer, and the code is for them.
                unsafe { compiled.run(&all, &blocks) };
            }
        })
    });
}

#[test]
fn emulated_cuda_gives_the_interpreters_bits() {
    on_all_cores(seeds(24 << 20, 8), |seed| {
        check(seed, 1200, |placement, arguments, scratch| {
            let code = gpu::axis_passes(placement).unwrap();
            let arrays = (0..arguments.layouts.len()).map(kernroof_ir::ArrayId);
            let spans = arrays.map(|own| arguments.addresses(placement.kernel(), own));
            let spans = Vec::from_iter(spans.chain(Some(scratch..scratch + code.scratch_bytes)));
            let all = with_partials(arguments, &code.partials, scratch);
            for (pass, grid) in &code.passes {
                let call = (all.clone(), pass.layout_words.clone());
                emulator::launch((pass, *grid, Some(0)), &spans, &[call]);
            }
        })
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn passes_compile_needing_nvrtc() {
    for seed in seeds(25 << 20, 4) {
        let Case {
            kernel, layouts, ..
        } = draw(&mut Rng::with_seed(seed), 5000);
        let placement = Placement::new(&kernel, &kernel.nests[0], &layouts, &[]).unwrap();
        for (pass, _) in gpu::axis_passes(&placement).unwrap().passes {
            let cubin = kernroof_toolchain::compile_cuda(&pass.source, (9, 0)).unwrap();
            assert_eq!(cubin.spilled_bytes.unwrap_or(0), 0);
        }
    }
}
