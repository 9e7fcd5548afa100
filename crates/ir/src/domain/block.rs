//! A stencil rewritten for the arrays that one rank stores, with the bits that it has on the whole.
//!
//! Coordinates and lengths become global, and the bounds of the loops become parameters.

use super::{Cells, Domain};
use crate::Type;
use crate::stencil::{Assignment, Function, Node, NodeId, Role, Slice, Space, Stencil, Symbol};

/// Runs on any cells of a rank's block and its halos.
pub struct BlockStencil {
    /// Its further parameters have spaces in their names, as no keyword of a user's is likely to.
    pub stencil: Stencil,
    constants: Vec<(String, i64)>,
    /// By axis, the first cell of the arrays.
    origins: Vec<i64>,
}

impl BlockStencil {
    /// With `wraps`, a cell beyond a periodic end has the coordinates of its original.
    pub fn new(whole: &Stencil, domain: &Domain, ghost: i64, wraps: bool) -> Self {
        let (dimensions, is_on_grid) = (domain.axes.len(), |field: usize| {
            whole.fields[field].role == Role::Grid
        });
        let mut block = Self {
            stencil: whole.clone(),
            constants: Vec::new(),
            origins: (0..dimensions)
                .map(|axis| domain.origin(axis, ghost))
                .collect(),
        };
        for field in block
            .stencil
            .fields
            .iter_mut()
            .filter(|field| field.role == Role::Grid)
        {
            field.shape[..dimensions].fill(None);
            field.strides = None;
        }
        for (at, node) in whole.nodes.iter().enumerate() {
            block.stencil.nodes[at] = match *node {
                Node::Coordinate(axis) if axis < dimensions && domain.axes[axis].is_split() => {
                    let own = &domain.axes[axis];
                    block.coordinate(
                        axis,
                        ghost,
                        (wraps && own.wraps_between_ranks()).then(|| own.length()),
                    )
                }
                Node::Extent(field, axis) if axis < dimensions && is_on_grid(field) => block
                    .constant(
                        format!("block size {field} {axis}"),
                        domain.axes[axis].length() + 2 * ghost,
                    ),
                _ => continue,
            };
        }
        if !matches!(whole.space, Space::List(_)) {
            block.stencil.space = Space::Slices(
                (0..dimensions)
                    .map(|axis| block.slice(axis, &whole.space))
                    .collect(),
            );
        }
        block
    }

    /// The values of the further parameters for these cells. A list has its own, and needs none.
    pub fn arguments(&self, cells: &Cells) -> Vec<(String, i64)> {
        let mut arguments = self.constants.clone();
        for (axis, (cells, origin)) in cells.iter().zip(&self.origins).enumerate() {
            let bounds = [cells.first - origin, cells.last() + 1 - origin];
            arguments.extend(bound_names(axis).into_iter().zip(bounds));
        }
        arguments
    }

    /// A temporary, which is as opaque to the order of operations as a coordinate is.
    fn coordinate(&mut self, axis: usize, ghost: i64, period: Option<i64>) -> Node {
        let origin = self.origins[axis] + if period.is_some() { 0 } else { ghost };
        let (local, origin) = (
            self.node(Node::Coordinate(axis)),
            self.constant(format!("block origin {axis}"), origin),
        );
        let mut value = self.apply(Function::Add, local, origin);
        if let Some(period) = period {
            value = self.apply(Function::Mod, value, Node::Integer(period.into()));
            value = self.apply(Function::Add, value, Node::Integer(ghost.into()));
        }
        let symbol = self.symbol(format!("block coordinate {axis}"));
        let target = self.node(symbol.clone());
        self.stencil
            .assignments
            .insert(0, Assignment { target, value });
        symbol
    }

    fn slice(&mut self, axis: usize, whole: &Space) -> Slice {
        let step = if let Space::Slices(slices) = whole
            && let Slice::Range { step, .. } = slices[axis]
        {
            step
        } else {
            1
        };
        let [low, high] = bound_names(axis).map(|name| {
            let symbol = self.symbol(name);
            self.node(symbol)
        });
        let bounds = if step < 0 {
            [high, low].map(|bound| self.apply(Function::Add, bound, Node::Integer(-1)))
        } else {
            [low, high]
        };
        let [start, stop] = bounds.map(Some);
        Slice::Range { start, stop, step }
    }

    fn constant(&mut self, name: String, value: i64) -> Node {
        self.constants.push((name.clone(), value));
        self.symbol(name)
    }

    fn symbol(&mut self, name: String) -> Node {
        let symbol = self.stencil.symbols.len();
        self.stencil.positions.push(symbol);
        self.stencil.symbols.push(Symbol {
            name,
            dtype: Some(Type::Int64),
        });
        Node::Symbol(symbol)
    }

    fn apply(&mut self, function: Function, first: NodeId, second: Node) -> NodeId {
        let second = self.node(second);
        self.node(Node::Apply(function, vec![first, second]))
    }

    fn node(&mut self, node: Node) -> NodeId {
        self.stencil.nodes.push(node);
        self.stencil.nodes.len() - 1
    }
}

fn bound_names(axis: usize) -> [String; 2] {
    ["start", "stop"].map(|end| format!("block {end} {axis}"))
}
