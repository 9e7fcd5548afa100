//! What one thread of the tiled schedule touches: its cells, and the packs that hold their elements.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use kernroof_ir::{Access, ArrayId, Type, ValueId};

use super::geometry::{Geometry, of_outer};
use super::interleave::in_load_order;
use super::packs::{Alignment, Elements};
use super::schedule::{Tile, VECTOR_BYTES};
use crate::sweep::{Sweep, three};

/// The accesses to one array that move alike, and so lie at constant distances from one pointer.
pub(super) struct Stream {
    pub array: ArrayId,
    pub ty: Type,
    pub strides: [i64; 3],
    /// Those of the outer loops.
    pub outer: Vec<i64>,
    alignment: Alignment,
    /// The offsets of all elements that the tile loads.
    loaded: BTreeSet<i64>,
}

/// A cell of the tile.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Cell {
    /// Along z and y.
    pub row: [i64; 2],
    pub lane: i64,
}

impl Cell {
    pub const CORNER: Self = Self {
        row: [0, 0],
        lane: 0,
    };
}

/// What one instruction loads or stores.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Pack {
    pub stream: usize,
    /// From the stream's pointer.
    pub bytes: Range<i64>,
}

pub(super) struct Thread<'a> {
    pub sweep: &'a Sweep<'a>,
    pub tile: Tile,
    pub geometry: Geometry,
    pub streams: Vec<Stream>,
    /// For each access, its stream and its offset in the corner's cell.
    places: HashMap<&'a Access, (usize, i64)>,
}

impl Stream {
    fn elements<'a>(&self, offsets: &'a BTreeSet<i64>) -> Elements<'a> {
        Elements {
            offsets,
            size: self.ty.size() as i64,
            alignment: self.alignment,
        }
    }
}

impl<'a> Thread<'a> {
    pub fn new(sweep: &'a Sweep, tile: Tile) -> Self {
        let mut thread = Self {
            sweep,
            tile,
            geometry: Geometry::new(sweep, tile),
            streams: Vec::new(),
            places: HashMap::new(),
        };
        for access in sweep.body().accesses() {
            let place = (
                thread.stream_of(access),
                sweep.placement.address(access).offset,
            );
            thread.places.insert(access, place);
        }
        for cell in thread.batches().concat() {
            for load in sweep.body().loads() {
                let (stream, offset) = thread.locate(load, cell);
                thread.streams[stream].loaded.insert(offset);
            }
        }
        thread
    }

    /// It is added if it is new.
    fn stream_of(&mut self, access: &Access) -> usize {
        let (array, strides) = (access.array, three(&self.sweep.strides(access), 0));
        let outer = of_outer(&self.sweep.strides(access)).to_vec();
        let is_same =
            |own: &Stream| own.array == array && own.strides == strides && own.outer == outer;
        self.streams.iter().position(is_same).unwrap_or_else(|| {
            let placement = &self.sweep.placement;
            let (modulus, corner) = self.geometry.alignment(&outer, strides, VECTOR_BYTES);
            let remainder = (placement.layout(array).address % modulus as u64) as i64 + corner;
            self.streams.push(Stream {
                array,
                ty: placement.kernel().arrays[array.0].element,
                strides,
                outer,
                alignment: Alignment { modulus, remainder },
                loaded: BTreeSet::new(),
            });
            self.streams.len() - 1
        })
    }

    /// Its cells row by row, in batches that are computed before any of them is stored.
    pub fn batches(&self) -> Vec<Vec<Cell>> {
        let cells = |row| Vec::from_iter((0..self.tile.lanes).map(|lane| Cell { row, lane }));
        let rows = Vec::from_iter(self.geometry.rows().map(cells));
        if self.tile.stores_last {
            vec![rows.concat()]
        } else {
            rows
        }
    }

    /// The values of `cells`, in the order in which they are computed.
    pub fn steps(&self, cells: &[Cell]) -> Vec<(Cell, ValueId)> {
        if !self.tile.interleaves {
            let values = |&cell| self.sweep.varying().map(move |(value, _)| (cell, value));
            return cells.iter().flat_map(values).collect();
        }
        let distances = Vec::from_iter(cells.iter().map(|&cell| self.distance(cell)));
        let steps = in_load_order(self.sweep, &distances).into_iter();
        steps.map(|(at, value)| (cells[at], value)).collect()
    }

    /// How far `cell` is from the corner along z, y and x.
    pub fn distance(&self, Cell { row, lane }: Cell) -> [i64; 3] {
        [row[0], row[1], lane - self.geometry.skew(row)]
    }

    /// The stream of `access`, and its offset from that stream's pointer in `cell`.
    pub fn locate(&self, access: &Access, cell: Cell) -> (usize, i64) {
        let (stream, offset) = self.places[access];
        let (distance, strides) = (self.distance(cell), self.streams[stream].strides);
        let moved: i64 = (0..3).map(|axis| distance[axis] * strides[axis]).sum();
        (stream, offset + moved)
    }

    /// The pack that the element of `access` in `cell` is loaded with.
    pub fn loaded(&self, access: &Access, cell: Cell) -> Pack {
        let (stream, offset) = self.locate(access, cell);
        let own = &self.streams[stream];
        let bytes = own.elements(&own.loaded).load(offset);
        Pack { stream, bytes }
    }

    /// The packs that the results of `cells` are stored with.
    pub fn stored(&self, cells: &[Cell]) -> Vec<Pack> {
        let mut offsets = vec![BTreeSet::new(); self.streams.len()];
        for (store, _) in self.sweep.body().stores() {
            for (stream, offset) in cells.iter().map(|&cell| self.locate(store, cell)) {
                offsets[stream].insert(offset);
            }
        }
        let mut packs = Vec::new();
        for (stream, offsets) in offsets.iter().enumerate() {
            let elements = self.streams[stream].elements(offsets);
            let spans = offsets.iter().map(|&offset| elements.store(offset));
            packs.extend(spans.map(|bytes| Pack { stream, bytes }));
        }
        packs.dedup();
        packs
    }
}
