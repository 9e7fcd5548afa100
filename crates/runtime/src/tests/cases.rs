//! Draws random rules, with arrays to run them on.

use fastrand::Rng;
use kernroof_ir::stencil::{Assignment, Field, FieldAccess, Node, Role, Stencil, Symbol};
use kernroof_ir::{Constant, Extent, Kernel, Layout, Reduction, Span, Type};

use super::author::{Author, REACH};
use crate::miniature::Miniature;

pub(super) struct Case {
    pub miniature: Miniature,
    pub scalars: Vec<Constant>,
}

impl Case {
    /// Without `maths`, the rule gives the same bits on every device.
    pub fn draw(random: &mut Rng, maths: bool) -> Self {
        Self::draw_with(random, maths, 0, false)
    }

    /// The same, with fields that cover only a region.
    pub fn draw_on_regions(random: &mut Rng, maths: bool) -> Self {
        Self::draw_with(random, maths, 0, true)
    }

    /// A rule for each component, on arrays whose axes lie in any order.
    pub fn draw_componentwise(random: &mut Rng, maths: bool) -> Self {
        let stencil = Stencil::default();
        let author = Author {
            random,
            stencil,
            maths,
        };
        let kernel = author.componentwise().lower().unwrap();
        let Some(&Extent::Fixed(components)) = kernel.arrays[0].shape.last() else {
            unreachable!()
        };
        let (axes, size) = (
            kernel.arrays[0].shape.len() - 1,
            kernel.arrays[0].element.size(),
        );
        let mut order = Vec::from_iter(0..axes);
        let mut shape = Vec::from_iter((0..axes).map(|_| 2 * REACH + random.i64(1..9)));
        shape[axes - 1] = random.i64(20..100);
        shape.push(components);
        let (mut layouts, mut bytes) = (Vec::new(), 0);
        for _ in 0..2 {
            let mut layout = draw_layout(random, shape.clone(), &order, size as i64);
            bytes = place_after(bytes, &mut layout, size);
            layouts.push(layout);
            random.shuffle(&mut order);
        }
        let miniature = Miniature {
            kernel,
            layouts,
            bytes: bytes + 256,
        };
        Self {
            miniature,
            scalars: Vec::new(),
        }
    }

    /// A rule with reductions, and perhaps no store.
    pub fn draw_reducing(random: &mut Rng, maths: bool) -> Self {
        let reductions = random.usize(2..5);
        Self::draw_with(random, maths, reductions, false)
    }

    /// The sum of a dense array.
    pub fn sum(ty: Type, shape: &[i64]) -> Self {
        let rank = shape.len();
        let access = FieldAccess {
            absolute: false,
            field: 0,
            offsets: vec![0; rank],
            components: Vec::new(),
        };
        let stencil = Stencil {
            fields: vec![Field {
                member: None,
                role: Default::default(),
                region: Vec::new(),
                name: "f".into(),
                dtype: Some(ty),
                axes: Vec::new(),
                spatial_dimensions: rank,
                shape: vec![None; rank],
                strides: None,
                layout: (0..rank).collect(),
            }],
            symbols: vec![Symbol {
                name: "sum".into(),
                dtype: None,
            }],
            nodes: vec![
                Node::Integer(0),
                Node::Access(access),
                Node::Reduction(Reduction::Sum, 0),
            ],
            assignments: vec![Assignment {
                target: 2,
                value: 1,
            }],
            ..Stencil::default()
        };
        let field = Layout::row_major(256, shape, ty.size());
        let miniature = Miniature {
            kernel: stencil.lower().unwrap(),
            bytes: field.addresses(ty.size()).end,
            layouts: vec![field, Layout::row_major(128, &[], ty.size())],
        };
        Self {
            miniature,
            scalars: Vec::new(),
        }
    }

    /// A copy from one type to another.
    pub fn conversion(from: Type, to: Type) -> Self {
        let field = |name: &str, ty| Field {
            member: None,
            role: Default::default(),
            region: Vec::new(),
            name: name.into(),
            dtype: Some(ty),
            axes: Vec::new(),
            spatial_dimensions: 2,
            shape: vec![None; 2],
            strides: None,
            layout: vec![0, 1],
        };
        let centre = |field| {
            Node::Access(FieldAccess {
                absolute: false,
                field,
                offsets: vec![0; 2],
                components: Vec::new(),
            })
        };
        let stencil = Stencil {
            fields: vec![field("a", from), field("b", to)],
            nodes: vec![Node::Integer(0), centre(0), centre(1)],
            assignments: vec![Assignment {
                target: 2,
                value: 1,
            }],
            ..Stencil::default()
        };
        let layouts = [(256, from), (8192, to)]
            .map(|(address, ty)| Layout::row_major(address, &[4, 64], ty.size()));
        Self {
            miniature: Miniature {
                kernel: stencil.lower().unwrap(),
                bytes: 16384,
                layouts: layouts.into(),
            },
            scalars: Vec::new(),
        }
    }

    fn draw_with(random: &mut Rng, maths: bool, reductions: usize, has_regions: bool) -> Self {
        let (mut stencil, mut kernel) = loop {
            let stencil = Author {
                random,
                stencil: Stencil::default(),
                maths,
            }
            .stencil(reductions);
            // Some draws are refused, such as a quotient stored to an integer.
            if let Ok(kernel) = stencil.lower() {
                break (stencil, kernel);
            }
        };
        let dimensions = stencil.fields[0].spatial_dimensions;
        let mut grid: Vec<_> = (0..dimensions)
            .map(|_| 2 * REACH + random.i64(1..8))
            .collect();
        let mut order: Vec<_> = (0..dimensions).collect();
        random.shuffle(&mut order);
        let widths = [random.i64(5..20), random.i64(20..400), 64, 96];
        grid[order[dimensions - 1]] = random.choice(widths).unwrap();
        if reductions > 0 && dimensions < 3 && random.bool() {
            grid[order[dimensions - 1]] = random.i64(1000..2300);
        }
        if has_regions {
            cut_to_regions(random, &mut stencil, &grid);
            kernel = stencil.lower().unwrap();
        }
        Self::on_grid(random, &stencil, kernel, &grid, &order)
    }

    /// Draws the arguments. Most arrays have their axes in this `order`.
    pub fn on_grid(
        random: &mut Rng,
        stencil: &Stencil,
        kernel: Kernel,
        grid: &[i64],
        order: &[usize],
    ) -> Self {
        let dimensions = grid.len();
        let (mut layouts, mut bytes) = (Vec::<Layout>::new(), 0);
        for (field, array) in stencil.fields.iter().zip(&kernel.arrays) {
            let span = |axis| field.region.get(axis).copied().unwrap_or_default();
            let shape: Vec<_> = (0..dimensions)
                .map(|axis| Span::cells(span(axis), grid[axis]).unwrap())
                .chain(field.shape[dimensions..].iter().flatten().copied())
                .collect();
            let mut earlier = layouts.iter().zip(&kernel.arrays);
            let twin = earlier.find(|(layout, other)| {
                layout.shape == shape && other.element.size() == array.element.size()
            });
            if let Some((twin, _)) = twin.filter(|_| random.u8(0..8) == 0) {
                layouts.push(twin.clone());
                continue;
            }
            let mut layout = draw_layout(random, shape, order, array.element.size() as i64);
            bytes = place_after(bytes, &mut layout, array.element.size());
            layouts.push(layout);
        }
        while layouts.len() < kernel.arrays.len() {
            bytes = bytes.next_multiple_of(8) + 16;
            layouts.push(Layout::row_major(bytes, &[], 8));
        }
        let scalars = kernel
            .scalars
            .iter()
            .map(|scalar| Constant::from_float(scalar.ty, 7.0 * random.f64() - 3.0))
            .collect();
        Self {
            miniature: Miniature {
                kernel,
                layouts,
                bytes: bytes + 256,
            },
            scalars,
        }
    }
}

/// Moves `layout` past so many `bytes`, and gives its end.
pub(super) fn place_after(bytes: u64, layout: &mut Layout, size: usize) -> u64 {
    let span = layout.span(size);
    layout.address += (bytes + 256 + span.start.unsigned_abs()).next_multiple_of(128);
    layout.address + span.end as u64
}

/// Leaves each field but the first only the cells that are accessed, counted from either end.
fn cut_to_regions(random: &mut Rng, stencil: &mut Stencil, grid: &[i64]) {
    let nodes = &stencil.nodes;
    for (at, field) in stencil.fields.iter_mut().enumerate().skip(1) {
        field.role = Role::Region;
        for (axis, &length) in grid.iter().enumerate() {
            let offset = |node: &Node| match node {
                Node::Access(access) if access.field == at => match nodes[access.offsets[axis]] {
                    Node::Integer(offset) => Some(offset as i64),
                    _ => None,
                },
                _ => None,
            };
            let start = REACH + nodes.iter().filter_map(offset).min().unwrap_or(0);
            let stop = length - REACH + nodes.iter().filter_map(offset).max().unwrap_or(0);
            field.region.push(Span {
                start: start - random.i64(0..2) * length,
                stop: (stop < length).then(|| stop - random.i64(0..2) * length),
                ..Span::default()
            });
        }
    }
}

/// Mostly dense in the common order, and now and then each of the other things that a view can be.
fn draw_layout(random: &mut Rng, shape: Vec<i64>, common_order: &[usize], size: i64) -> Layout {
    let mut order = common_order.to_vec();
    if random.u8(0..10) == 0 {
        random.shuffle(&mut order);
    }
    for component in order.len()..shape.len() {
        order.insert(if random.bool() { 0 } else { order.len() }, component);
    }
    let (mut strides, mut stride) = (vec![0; shape.len()], size);
    for &axis in order.iter().rev() {
        let (factor, padding) = match random.u8(0..40) {
            0 | 1 => (-1, 0),
            2 | 3 => (2, 0),
            4 => (0, 0),
            5..10 => (1, size * random.i64(1..4)),
            10 => (1, 1),
            _ => (1, 0),
        };
        strides[axis] = stride * factor;
        stride = stride * shape[axis] * factor.abs().max(1) + padding;
    }
    let address = match random.u8(0..20) {
        0 => 1,
        1..8 => size * random.i64(0..16),
        _ => 0,
    };
    Layout {
        address: address as u64,
        shape,
        strides,
    }
}
