//! Where a function's arrays lie in the memory that its caller brings, and those that it keeps itself.

use std::sync::Arc;

use kernroof_cuda::Device;
use kernroof_ir::adjoint::Role;
use kernroof_ir::{ArrayId, Layout};

use super::checkpoints::{Checkpoints, Room};
use super::derived::{Declared, Derived};
use super::{Definition, Sizes};
use crate::buffer::Buffer;
use crate::loan::ALIGNMENT;
use crate::memo::Memo;
use crate::{ArgumentError, Error, Lender, Place};

/// Each array starts so much further into its page than the last, where their streams get less in each
/// other's way. It is a multiple of a GPU's lines.
const SKEW: u64 = 11 * 128;

/// Arrays side by side.
#[derive(Clone, Default)]
pub(super) struct Shelf {
    offsets: Vec<(ArrayId, u64)>,
    pub bytes: u64,
}

impl Shelf {
    fn of<'a>(arrays: impl Iterator<Item = (ArrayId, &'a Declared)>) -> Self {
        let mut shelf = Self::default();
        for (array, own) in arrays {
            let offset = shelf.bytes + (array.0 as u64 + 1) * SKEW % ALIGNMENT;
            shelf.offsets.push((array, offset));
            shelf.bytes =
                (offset + own.form.span(own.element.size()).end as u64).next_multiple_of(ALIGNMENT);
        }
        shelf
    }

    /// Each array with its layout, if the shelf starts at `address`.
    pub fn at(&self, derived: &Derived, address: u64) -> impl Iterator<Item = (ArrayId, Layout)> {
        self.offsets.iter().map(move |&(array, offset)| {
            let form = derived.arrays[array.0].form.clone();
            (
                array,
                Layout {
                    address: address + offset,
                    ..form
                },
            )
        })
    }
}

/// The parts of the memory, each of which starts on a page.
pub(super) struct Floor {
    /// What changes on the way there, and is not the memory of an output.
    pub forward: Shelf,
    /// What changes when steps are taken again.
    pub again: Shelf,
    /// The adjoints that have no memory of the caller's, what is spread, and the totals.
    pub backward: Shelf,
    pub state: Shelf,
    /// That of one step.
    pub tape: Shelf,
    /// What fused steps may borrow. Those that are taken again find it where the tape lies at other times.
    pub loan: u64,
    /// The same for those that tape or go back.
    pub taping_loan: u64,
}

impl Floor {
    pub fn new(derived: &Derived, definition: &Definition) -> Self {
        let (settings, is_taped) = (&definition.settings, derived.taping.is_some());
        let changing = || derived.all(|own| own.role == Role::Primal && own.changes);
        let sources = settings.swap.sources(derived.arrays.len(), settings.count);
        let is_output = |array: ArrayId| {
            definition
                .outputs
                .iter()
                .any(|own| sources[own.0] == array.0)
        };
        let is_lodged = |own: &Declared| match own.role {
            Role::Adjoint(primal) => {
                let is_gradient = definition.wanted.contains(&primal);
                let is_seed = definition.outputs.contains(&primal);
                own.element == derived.arrays[primal.0].element
                    && (is_gradient || is_seed && !own.changes)
            }
            _ => !matches!(own.role, Role::Spread | Role::Total),
        };
        let again = Shelf::of(changing().filter(|_| is_taped));
        let primals =
            Shelf::of(changing().filter(|(array, _)| !settings.temporaries.contains(array)));
        let adjoints = Shelf::of(
            derived.all(|own| matches!(own.role, Role::Adjoint(_) | Role::Total) && own.changes),
        );
        let copies = |shelf: &Shelf| {
            let bytes = shelf.bytes + (shelf.offsets.len() as u64 + 2) * ALIGNMENT;
            bytes * u64::from(definition.may_fuse_on_gpu())
        };
        Self {
            forward: Shelf::of(changing().filter(|&(array, _)| !is_output(array))),
            backward: Shelf::of(derived.all(|own| !is_lodged(own))),
            state: Shelf::of(derived.all(|own| is_taped && own.carries)),
            tape: Shelf::of(derived.all(|own| own.role == Role::Tape)),
            loan: copies(&primals),
            taping_loan: (copies(&adjoints) * u64::from(derived.backward.may_fuse)).max(
                copies(&primals)
                    * u64::from(derived.taping.as_ref().is_some_and(|own| own.may_fuse)),
            ),
            again,
        }
    }

    pub fn checkpoints(&self, derived: &Derived, definition: &Definition) -> Checkpoints {
        let steps = definition.settings.count;
        if derived.taping.is_none() || steps < 2 {
            return Checkpoints {
                taped: steps.max(1),
                ..Checkpoints::least(steps)
            };
        }
        let least = self.sizes(Checkpoints::least(steps));
        let fixed = least.forward.max(least.backward) - self.tape_bytes(Checkpoints::least(steps));
        let room = Room {
            state: self.state.bytes,
            tape: self.tape.bytes,
            least_tape: self.loan,
            budget: (definition.memory).saturating_sub(fixed + ALIGNMENT),
            may_save: !derived.has_sums,
            is_fused: derived.taping.as_ref().is_some_and(|own| own.may_fuse),
        };
        let choose = || Ok::<_, std::convert::Infallible>(Checkpoints::within(steps, room));
        let Ok(checkpoints) = derived.checkpoints.get_or_make((steps, room), choose);
        checkpoints
    }

    /// With room for the loan, if steps are taken again.
    pub fn tape_bytes(&self, Checkpoints { steps, taped, .. }: Checkpoints) -> u64 {
        (taped * self.tape.bytes).max(self.loan * u64::from(taped < steps))
    }

    /// With room to start on a page.
    pub fn sizes(&self, checkpoints @ Checkpoints { saved, spare, .. }: Checkpoints) -> Sizes {
        let again = self.again.bytes + self.taping_loan;
        let kept = spare * self.state.bytes + self.tape_bytes(checkpoints);
        let [saved, forward, backward] = [
            saved * self.state.bytes,
            self.forward.bytes + self.loan,
            self.backward.bytes + again + kept,
        ]
        .map(|bytes| bytes + ALIGNMENT * u64::from(bytes > 0));
        Sizes {
            saved,
            forward,
            backward,
        }
    }
}

/// Lends a part of the room to work in, to one run at a time.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reserve {
    pub address: u64,
    pub bytes: u64,
}

impl Lender for Reserve {
    fn lend(&self, bytes: u64) -> Option<(u64, Box<dyn Send>)> {
        (bytes <= self.bytes).then(|| (self.address, Box::new(()) as _))
    }
}

/// Given arrays that are the same in every call, such as the lists of sources and walls.
pub struct Constants {
    arrays: Vec<Held>,
    copies: Memo<Option<Device>, Arc<Vec<Placed>>>,
}

/// A constant where it is used, with its copy there, if it needs one.
type Placed = (ArrayId, Layout, Option<Buffer>);

struct Held {
    array: ArrayId,
    name: String,
    layout: Layout,
    /// Its device, or else the bytes of its span.
    home: Result<Device, Vec<u8>>,
}

impl Default for Constants {
    fn default() -> Self {
        Self {
            arrays: Vec::new(),
            copies: Memo::new(usize::MAX),
        }
    }
}

impl Constants {
    /// One on the host is copied, and so goes wherever the function runs.
    ///
    /// # Safety
    /// It can be read. On a GPU it lives as long as the function, and no queued work writes it.
    pub unsafe fn add(
        &mut self,
        array: ArrayId,
        declared: &kernroof_ir::Array,
        mut layout: Layout,
        place: Place,
    ) {
        let (size, name) = (declared.element.size(), declared.name.clone());
        let home = place.device().ok_or_else(|| {
            let span = layout.addresses(size);
            layout.address -= span.start;
            // SAFETY: the caller's promise.
            let read = || unsafe {
                std::slice::from_raw_parts(
                    span.start as *const u8,
                    (span.end - span.start) as usize,
                )
            };
            if span.is_empty() {
                Vec::new()
            } else {
                read().to_vec()
            }
        });
        self.arrays.push(Held {
            array,
            name,
            layout,
            home,
        });
    }

    pub(super) fn has(&self, array: ArrayId) -> bool {
        self.arrays.iter().any(|own| own.array == array)
    }

    /// Where each lies at this `place`.
    pub(super) fn at(&self, place: Place) -> Result<Vec<(ArrayId, Layout)>, Error> {
        let copy = |Held {
                        array,
                        name,
                        layout,
                        home,
                    }: &Held| match home {
            Ok(device) if place.device() == Some(*device) => Ok((*array, layout.clone(), None)),
            Ok(device) => Err(Error::from(ArgumentError::Devices {
                field: name.clone(),
                found: format!("GPU {}", device.ordinal()),
                other: "the arguments".into(),
                expected: place.to_string(),
            })),
            Err(bytes) => {
                let mut buffer = Buffer::new(place, bytes.len(), 0)?;
                buffer.write(bytes)?;
                let address = buffer.address() + layout.address;
                Ok((
                    *array,
                    Layout {
                        address,
                        ..layout.clone()
                    },
                    Some(buffer),
                ))
            }
        };
        let copy_all = || {
            self.arrays
                .iter()
                .map(copy)
                .collect::<Result<_, _>>()
                .map(Arc::new)
        };
        let copies = self.copies.get_or_make(place.device(), copy_all)?;
        Ok(Vec::from_iter(
            copies
                .iter()
                .map(|(array, layout, _)| (*array, layout.clone())),
        ))
    }
}
