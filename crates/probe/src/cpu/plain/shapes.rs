//! The plain loops that are tried on each level, and their C.

use kernroof_machine::NearWork;

use super::compile::SOURCES;

/// Arrays that are read, updated and written.
pub(super) const MIXES: [[u8; 3]; 10] = [
    [1, 0, 0],
    [2, 0, 0],
    [5, 0, 0],
    [0, 0, 1],
    [0, 1, 0],
    [1, 1, 0],
    [1, 0, 1],
    [2, 0, 1],
    [4, 0, 1],
    [6, 0, 3],
];
/// The mix that is blended with other work.
pub(super) const BLENDED: [u8; 3] = [1, 0, 1];
const NEAR_LOADS: [u8; 5] = [2, 4, 8, 16, 32];
const OPERATIONS: [u8; 5] = [4, 8, 16, 32, 64];

/// A loop of the source.
#[derive(Clone, Copy, Debug, PartialEq, Default)]
pub(super) struct Shape {
    pub mix: [u8; 3],
    /// Loads of the elements that follow in the first array.
    pub neighbours: u8,
    pub near_loads: u8,
    pub operations: u8,
    /// Whether it prefetches, and has streaming stores.
    pub is_streamed: bool,
}

/// A loop on some data.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Case {
    pub shape: Shape,
    pub bytes: usize,
    pub near_bytes: usize,
}

impl Shape {
    pub fn of(mix: [u8; 3]) -> Self {
        Self {
            mix,
            ..Self::default()
        }
    }

    /// This copy with ever more `work`. Streaming stores wait long enough to hold up loads from other
    /// arrays at the same place in a page, so such a copy loads its own neighbours, as a stencil does.
    pub fn blends(self, work: NearWork) -> [Self; 5] {
        match work {
            NearWork::Arithmetic => OPERATIONS.map(|operations| Self { operations, ..self }),
            _ if self.is_streamed => NEAR_LOADS.map(|neighbours| Self { neighbours, ..self }),
            _ => NEAR_LOADS.map(|near_loads| Self { near_loads, ..self }),
        }
    }

    pub fn streamed(self) -> Self {
        Self {
            is_streamed: true,
            ..self
        }
    }

    pub fn cached(self) -> Self {
        Self {
            is_streamed: false,
            ..self
        }
    }

    pub fn on(self, bytes: usize) -> Case {
        Case {
            shape: self,
            bytes,
            near_bytes: 0,
        }
    }
}

impl Case {
    pub fn name(self) -> String {
        format!("{self:?}")
    }
}

pub(super) fn shapes() -> Vec<Shape> {
    let copy = Shape::of(BLENDED);
    let streamed = copy.streamed().blends(NearWork::Loads);
    let blends = [
        copy.blends(NearWork::Arithmetic),
        copy.blends(NearWork::Loads),
        streamed,
        streamed.map(Shape::cached),
    ];
    let alone = MIXES.map(Shape::of).into_iter().chain([copy.streamed()]);
    alone.chain(blends.into_iter().flatten()).collect()
}

pub(super) fn source() -> String {
    let define = |(at, shape): (usize, Shape)| {
        let ([read, updated, written], loads, operations) =
            (shape.mix, shape.near_loads, shape.operations);
        let (neighbours, streamed) = (shape.neighbours, u8::from(shape.is_streamed));
        format!(
            "STREAMS(loop{at}, {read}, {updated}, {written}, \
             {neighbours}, {loads}, {operations}, {streamed})\n"
        )
    };
    SOURCES[1].to_owned() + &String::from_iter(shapes().into_iter().enumerate().map(define))
}
