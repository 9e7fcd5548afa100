//! Checks a nest whose reads wrap around the ends of its loops, stop there or turn back.
//!
//! Such a read lands on an element that the same read without its offset finds in some cell. So bounds
//! and dependences are judged on the *centred* nest, which has no offsets along those loops.

use crate::{
    Access, Affine, Body, Border, BoundsError, Constant, Dependences, Kernel, Layout, LoopId, Nest,
    Op, Placement, Race, Type, Variable,
};

/// A border has no meaning for a nest.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum BorderError {
    #[error(
        "the kernel writes '{array}' at an offset on axis {axis}, but a border says only what reads find; give that axis a fixed border, or read from the neighbours in place of writing to them"
    )]
    Store { array: String, axis: usize },
    #[error(
        "the subscript of '{array}' on axis {axis} is not the cell's own plus an offset, so a border has no meaning for it; give that axis a fixed border"
    )]
    Subscript { array: String, axis: usize },
    #[error(
        "the kernel reads neighbours in '{array}' on axis {axis}, where iteration_slice skips cells, so there is no range to wrap or clamp them into; give that axis a fixed border"
    )]
    Skips { array: String, axis: usize },
    #[error(
        "the kernel reads neighbours on axis {axis}, where '{array}' covers only the region {region}, so a border would wrap or clamp them inside that region; give that axis a fixed border, with kernel.bind(borders=...) for a stage of a program"
    )]
    Region {
        array: String,
        region: String,
        axis: usize,
    },
    #[error(
        "the kernel reads neighbours along axis {axis} of '{array}', where its fields differ in faces or refinement, so they have no common border; give that axis a fixed border and ghost layers or, if it is periodic, as many faces as cells"
    )]
    OtherCells { array: String, axis: usize },
    #[error(
        "the reduction into '{0}' runs along axes, so it cannot read across a border; give it fixed borders, or store its terms in a stage before it"
    )]
    AxisReduction(String),
    #[error(
        "'{array}' has dtype {element}, which cannot hold the value of the border \"{border}\"; choose one that it can"
    )]
    Value {
        array: String,
        element: Type,
        border: Border,
    },
}

/// A nest with its arguments, and borders that have a meaning for it.
pub struct Bordered<'a> {
    kernel: &'a Kernel,
    layouts: &'a [Layout],
    scalars: &'a [Constant],
    centred: Nest,
    /// The centred form of each load that had an offset, with each loop along which it had one.
    moved: Vec<(Access, LoopId)>,
    margins: Vec<[i64; 2]>,
}

impl<'a> Bordered<'a> {
    /// The arguments are those of [`Placement::new`], with the borders of a [`crate::Program`].
    pub fn new(
        kernel: &'a Kernel,
        nest: &Nest,
        layouts: &'a [Layout],
        scalars: &'a [Constant],
        borders: &[Border],
    ) -> Result<Self, BorderError> {
        let empty = Nest {
            loops: nest.loops.clone(),
            body: Body::default(),
        };
        let loops = Placement::new(kernel, &empty, layouts, scalars).expect("it has no access");
        let (mut centred, mut moved) = (nest.clone(), Vec::new());
        let mut margins = vec![[0; 2]; nest.loops.len()];
        for instruction in &mut centred.body.0 {
            let is_store = matches!(instruction.op, Op::Store(..));
            let (Op::Load(access) | Op::Store(access, _)) = &mut instruction.op else {
                continue;
            };
            let (declared, mut loops_moved) = (&kernel.arrays[access.array.0], Vec::new());
            for (axis, subscript) in access.subscripts.iter_mut().enumerate() {
                let counters = Vec::from_iter(subscript.counters());
                let border = |along: LoopId| borders.get(along.0).copied().unwrap_or_default();
                if counters
                    .iter()
                    .all(|&(along, _)| border(along) == Border::Fixed)
                {
                    continue;
                }
                let array = declared.name.clone();
                let [(along, 1)] = counters[..] else {
                    return Err(BorderError::Subscript { array, axis });
                };
                let (offset, range) = (loops.evaluate(subscript, |_| 0), loops.ranges()[along.0]);
                match offset {
                    0 => continue,
                    _ if declared.is_cut(axis) => return Err(declared.no_border(axis)),
                    _ if is_store => return Err(BorderError::Store { array, axis }),
                    _ if range.step.abs() != 1 => return Err(BorderError::Skips { array, axis }),
                    _ if !border(along).suits(declared) => {
                        return Err(BorderError::Value {
                            array,
                            element: declared.element,
                            border: border(along),
                        });
                    }
                    _ => loops_moved.push(along),
                }
                let margin = &mut margins[along.0][usize::from(offset > 0)];
                *margin = (*margin).max(offset.abs().min(range.count.into()) as i64);
                *subscript = Affine::from(Variable::Counter(along));
            }
            moved.extend(loops_moved.into_iter().map(|along| (access.clone(), along)));
        }
        Ok(Self {
            kernel,
            layouts,
            scalars,
            centred,
            moved,
            margins,
        })
    }

    /// For each loop: how many of its first cells, and of its last, read across a border.
    pub fn margins(&self) -> &[[i64; 2]] {
        &self.margins
    }

    /// The centred nest.
    pub fn centred(&self) -> &Nest {
        &self.centred
    }

    /// That of the centred nest, which touches every element that the nest does.
    pub fn placement(&self) -> Result<Placement<'_>, BoundsError> {
        Placement::new(self.kernel, &self.centred, self.layouts, self.scalars)
    }

    /// Those of the nest as it is written, from [`Self::placement`].
    pub fn dependences(&self, placement: &Placement) -> Result<Dependences, Race> {
        let mut meetings = placement.meetings()?;
        // A centred load of any cell's result stands for a load of another cell's.
        for (store, _) in (self.centred.body.stores()).filter(|_| placement.cells() > 0) {
            for (load, along) in self.moved.iter() {
                if placement.meet(store, load) {
                    placement.check_one_field(store.array, load.array)?;
                    meetings.field = Some(store.array);
                    meetings.loops.insert(*along);
                }
            }
        }
        Ok(meetings.as_written())
    }
}
