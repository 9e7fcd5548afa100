//! Generated CUDA compiles, and the chosen tiles fit the registers. This needs NVRTC but no GPU.

use kernroof_ir::stencil::{Assignment, Field, FieldAccess, Function, Node, Stencil};
use kernroof_ir::{Layout, Type};
use kernroof_runtime::{Arguments, Executable, Options, Place, Target};
use kernroof_toolchain::compile_cuda;

/// `dst(q)` is a weighted sum of `src(q)` at `offsets`, for each of `components` components.
fn weighted_sum(ty: Type, offsets: &[[i128; 3]], components: i64) -> Executable {
    let field = |name: &str| Field {
        name: name.to_owned(),
        member: None,
        role: Default::default(),
        region: Vec::new(),
        dtype: Some(ty),
        axes: Vec::new(),
        spatial_dimensions: 3,
        shape: vec![None, None, None, Some(components)],
        strides: None,
        layout: vec![0, 1, 2],
    };
    let mut nodes = Vec::new();
    let mut add = |node| {
        nodes.push(node);
        nodes.len() - 1
    };
    let mut assignments = Vec::new();
    for component in 0..components {
        let components = vec![add(Node::Integer(component.into()))];
        let mut accesses = Vec::new();
        for (field, offset) in offsets
            .iter()
            .map(|offset| (0, offset))
            .chain([(1, &[0; 3])])
        {
            let offsets = offset.map(|by| add(Node::Integer(by))).to_vec();
            let components = components.clone();
            accesses.push(add(Node::Access(FieldAccess {
                absolute: false,
                field,
                offsets,
                components,
            })));
        }
        let target = accesses.pop().unwrap();
        let terms = accesses.into_iter().map(|access| {
            let weight = add(Node::Float(0.01 * access as f64));
            add(Node::Apply(Function::Mul, vec![weight, access]))
        });
        let terms = terms.collect();
        assignments.push(Assignment {
            target,
            value: add(Node::Apply(Function::Add, terms)),
        });
    }
    let fields = vec![field("src"), field("dst")];
    let stencil = Stencil {
        fields,
        nodes,
        assignments,
        ..Stencil::default()
    };
    Executable::new(stencil.lower().unwrap(), Options::default())
}

fn neighbours(radius: i128, most_axes: usize) -> Vec<[i128; 3]> {
    let range = || -radius..=radius;
    let cube = range().flat_map(|z| range().flat_map(move |y| range().map(move |x| [z, y, x])));
    cube.filter(|offset| offset.iter().filter(|&&step| step != 0).count() <= most_axes)
        .collect()
}

#[test]
#[ignore = "needs NVRTC"]
fn common_stencils_spill_at_most_a_few_registers_needing_nvrtc() {
    let cases = [
        (Type::Float32, neighbours(1, 1), 1, 511),
        (Type::Float64, neighbours(1, 3), 1, 512),
        (Type::Float32, neighbours(4, 1), 1, 512),
        (Type::Float32, vec![[1, 0, -1]], 19, 258),
        (Type::Float64, vec![[1, 0, -1]], 19, 258),
    ];
    for (ty, offsets, components, edge) in cases {
        let executable = weighted_sum(ty, &offsets, components);
        let shape = [edge, edge, edge, components];
        let layouts =
            [1 << 40, 2 << 40].map(|at| Layout::dense(at, &shape, ty.size(), &[3, 0, 1, 2]));
        let arguments = Arguments {
            layouts: layouts.to_vec(),
            scalars: Vec::new(),
            place: Place::Host,
        };
        let tiled = executable.source(Target::Gpu, &arguments).unwrap();
        assert!(tiled.contains("threads per block"), "{tiled}");
        for source in [tiled, executable.generic_source(Target::Gpu).unwrap()] {
            let spilled = compile_cuda(&source, (9, 0))
                .unwrap()
                .spilled_bytes
                .unwrap();
            assert!(spilled <= 32, "{spilled} bytes spilled by\n{source}");
        }
    }
}
