//! Arrays whose components lie side by side, and the shuffles that part and join them.
//!
//! x86 shuffles cheaply only within each 16 bytes of a vector. So each such *piece* of a vector comes
//! from memory by itself, and all of them are then shuffled alike. Where all cells are pairs, whole
//! vectors do instead: the lanes then have their cells in another order, which the stores undo.

use std::collections::BTreeSet;

use kernroof_ir::{Access, Affine, Op, Type};

use super::lanes::{Lanes, bits_of};
use crate::sweep::Sweep;
use crate::writer::{Writer, emit, list, plus};

pub(super) const PIECE_BYTES: i64 = 16;
const MOST_COMPONENTS: i64 = 32;

/// An element among those that lie side by side in its cell.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Component {
    /// The cell's first.
    pub first: Access,
    pub number: i64,
    pub count: i64,
}

impl Component {
    /// One of one, unless an axis of the array holds several that shuffles can part.
    pub fn of(sweep: &Sweep, access: &Access) -> Self {
        let (layout, size) = (sweep.placement.layout(access.array), sweep.size(access));
        let mut own = Self {
            first: access.clone(),
            number: 0,
            count: 1,
        };
        for (axis, subscript) in access.subscripts.iter().enumerate() {
            if let Some(number) = subscript.as_constant()
                && size >= 4
                && layout.strides[axis] == size
                && (2..=MOST_COMPONENTS).contains(&layout.shape[axis])
            {
                own.first.subscripts[axis] = Affine::from(0);
                (own.number, own.count) = (number, layout.shape[axis]);
                break;
            }
        }
        own
    }

    /// The places among `stores` of all components of its cell, if none is missing.
    pub fn whole_cell(&self, stores: &[Option<Self>]) -> Option<Vec<usize>> {
        let place = |number| {
            let is_wanted = |own: &Self| own.number == number && own.first == self.first;
            (stores.iter()).position(|store| store.as_ref().is_some_and(is_wanted))
        };
        (0..self.count).map(place).collect()
    }

    /// [`Self::of`], if there are several, and the cells of a row follow each other without a gap.
    pub fn in_row(sweep: &Sweep, access: &Access) -> Option<Self> {
        let own = Self::of(sweep, access);
        let pitch = own.count * sweep.size(access);
        (own.count > 1 && sweep.strides(access).last() == Some(&pitch)).then_some(own)
    }
}

impl Sweep<'_> {
    /// Whether the innermost loop moves `access` to the next cell, whose components lie side by side.
    pub fn is_side_by_side(&self, access: &Access) -> bool {
        Component::in_row(self, access).is_some()
    }

    /// Whether it loads and stores only pairs of one size, and nothing depends on a cell's lane.
    pub(super) fn has_only_pairs(&self, lanes: i64) -> bool {
        let (body, size) = (self.body(), self.size(self.anchor()));
        let is_pair = |access| self.size(access) == size && self.pitch(access) == Some(2 * size);
        if self.reduces() || lanes * size < PIECE_BYTES || !body.accesses().all(is_pair) {
            return false;
        }
        let stores = Vec::from_iter(
            body.stores()
                .map(|(store, _)| Component::in_row(self, store)),
        );
        (stores.iter().flatten()).all(|own| own.whole_cell(&stores).is_some())
            && (self.varying()).all(|(_, value)| !matches!(value.op, Op::Variable(_)))
    }

    /// The bytes by which it moves `access`, if there is nothing between the cells.
    pub(super) fn pitch(&self, access: &Access) -> Option<i64> {
        if self.is_contiguous(access) {
            return Some(self.size(access));
        }
        Some(Component::in_row(self, access)?.count * self.size(access))
    }
}

/// Vectors of one type, as pieces.
#[derive(Clone, Copy)]
pub(super) struct Pieces<'a> {
    lanes: Lanes<'a>,
    ty: Type,
}

impl<'a> Pieces<'a> {
    /// `None` unless a vector has whole pieces of two or four elements.
    pub fn new(lanes: Lanes<'a>, ty: Type) -> Option<Self> {
        (ty.size() >= 4 && lanes.vector_type(ty).bytes() >= PIECE_BYTES)
            .then_some(Self { lanes, ty })
    }

    /// Declares what all types in arrays that are not contiguous along a row need.
    pub fn prelude(writer: &mut Writer, lanes: Lanes) {
        let sweep = lanes.printer.sweep;
        let is_shuffled = |access| {
            sweep.is_side_by_side(access)
                || lanes.vectors.packed_bytes > 0 && !sweep.is_contiguous(access)
        };
        let mut types = BTreeSet::new();
        for (_, instruction) in sweep.body().iter() {
            if instruction.op.access().is_some_and(is_shuffled) {
                types.insert(instruction.ty);
            }
        }
        for ty in types {
            if let Some(pieces) = Pieces::new(lanes, ty) {
                pieces.define(writer);
            }
        }
    }

    /// Declares what this type needs.
    pub fn define(self, writer: &mut Writer) {
        (self.lanes.vector_type(self.ty)).define_pieces(writer, self.in_vector());
    }

    /// The elements in a piece.
    pub fn length(self) -> i64 {
        PIECE_BYTES / self.ty.size() as i64
    }

    fn in_vector(self) -> i64 {
        self.lanes.vectors.lanes / self.length()
    }

    /// Defines `name` from the piece at `pointer`, and those that follow it so many bytes `apart`.
    pub fn load(self, writer: &mut Writer, name: &str, pointer: &str, apart: &str) {
        let vector = self.lanes.vector(self.ty);
        emit!(
            writer,
            "const {vector} {name} = load_pieces_{vector}({pointer}, {apart});"
        );
    }

    /// One component of the cells at `pointer`. It needs some of the vectors `{stem}_{n}`, which have the
    /// `n`-th piece of each few cells, and defines those that are not yet `loaded`.
    pub fn part(
        self,
        writer: &mut Writer,
        Component { number, count, .. }: &Component,
        (pointer, stem): (&str, &str),
        loaded: &mut BTreeSet<String>,
    ) -> String {
        let mut places = Vec::new();
        for element in (0..self.length()).map(|cell| cell * count + number) {
            let piece = element / self.length();
            let name = format!("{stem}_{piece}");
            places.push((name.clone(), element % self.length()));
            if !loaded.insert(name.clone()) {
                continue;
            }
            if self.lanes.vectors.by_pairs {
                let vector = self.lanes.vector_type(self.ty);
                let whole = self
                    .lanes
                    .elements(self.ty, &plus(pointer, piece * vector.bytes()));
                emit!(writer, "const {} {name} = {whole};", vector.name);
            } else {
                let apart = (count * PIECE_BYTES).to_string();
                self.load(writer, &name, &plus(pointer, piece * PIECE_BYTES), &apart);
            }
        }
        self.picked(&places)
    }

    /// Stores the vectors of all `components` to the cells at `pointer`.
    pub fn join(self, writer: &mut Writer, components: &[&str], pointer: &str) {
        let (count, vector) = (components.len() as i64, self.lanes.vector(self.ty));
        for piece in 0..count {
            let elements = piece * self.length()..(piece + 1) * self.length();
            let place = |element| {
                let component = components[(element % count) as usize];
                (format!("({vector}){component}"), element / count)
            };
            let picked = self.picked(&Vec::from_iter(elements.map(place)));
            if self.lanes.vectors.by_pairs {
                let to = plus(pointer, piece * self.lanes.vector_type(self.ty).bytes());
                emit!(
                    writer,
                    "*({}*)({to}) = {picked};",
                    self.lanes.stored_vector(self.ty)
                );
            } else {
                let (to, apart) = (plus(pointer, piece * PIECE_BYTES), count * PIECE_BYTES);
                emit!(writer, "store_pieces_{vector}({to}, {apart}, {picked});");
            }
        }
    }

    /// The vector each of whose pieces has the elements at these `places` in the same piece of others.
    pub fn picked(self, places: &[(String, i64)]) -> String {
        let first = &places[0].0;
        let second = places
            .iter()
            .map(|(name, _)| name)
            .find(|&name| name != first);
        let second = second.unwrap_or(first);
        if places
            .iter()
            .all(|(name, _)| name == first || name == second)
        {
            let lane = |(name, at): &(String, i64)| (name != first, *at);
            return self.shuffled([first, second], &Vec::from_iter(places.iter().map(lane)));
        }
        // Whole halves of a piece come first, which then serve two components.
        let halves = places.chunks(2).flat_map(|pair| {
            let [(low, a), (high, b)] = [&pair[0], &pair[1]];
            if low == high {
                return [(low.clone(), *a), (low.clone(), *b)];
            }
            let both = [(false, a & 2), (false, a | 1), (true, b & 2), (true, b | 1)];
            let both = self.shuffled([low, high], &both);
            [(both.clone(), a & 1), (both, 2 + (b & 1))]
        });
        self.picked(&Vec::from_iter(halves))
    }

    /// Each of the `places` tells whether it is in the second vector, and where in a piece.
    fn shuffled(self, [first, second]: [&String; 2], places: &[(bool, i64)]) -> String {
        let (lanes, mask) = (
            self.lanes.vectors.lanes,
            self.lanes.vector(bits_of(self.ty)),
        );
        let order = list((0..lanes).map(|lane| {
            let (is_second, at) = places[(lane % self.length()) as usize];
            i64::from(is_second) * lanes + lane - lane % self.length() + at
        }));
        format!("SHUFFLE({first}, {second}, {mask}, {order})")
    }
}
