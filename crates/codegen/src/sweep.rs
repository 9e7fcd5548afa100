//! A placed nest with its loops put in the order that suits memory.

use std::collections::HashMap;

use kernroof_ir::{
    Access, Affine, ArrayId, Body, Dependences, Instruction, LoopId, Placement, Type, ValueId,
    Variable,
};

/// A body of this [`Body::weight`] takes a compiler some seconds, and a longer one far more. Those get
/// the plain schedule, which a CPU runs from a table.
const LONG_BODY: usize = 6144;

/// What every schedule starts from.
#[derive(Clone, Debug)]
pub struct Sweep<'a> {
    pub(crate) placement: Placement<'a>,
    /// Outermost first.
    pub(crate) order: Vec<LoopId>,
    /// Cells may run in any order.
    pub(crate) independent: bool,
    /// Cells are independent, and each loads before it stores.
    pub(crate) vectorisable: bool,
    /// Otherwise, if only one loop must keep its order.
    pub(crate) column: Option<Column>,
    /// Those that one launch of a GPU's shell takes, if this is the first of several.
    pub(crate) problems: Option<&'a Problems>,
}

/// Independent sweeps that differ only in the addresses of their arrays.
#[derive(Clone, Debug)]
pub struct Problems {
    /// Their number.
    pub count: u16,
    /// By array, the bytes from one's address to the next one's.
    pub steps: Vec<i64>,
}

/// The one loop along which cells depend on each other.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Column {
    pub along: LoopId,
    /// Whether each cell loads before it stores, and cells meet only at fixed distances.
    pub loads_first: bool,
}

impl<'a> Sweep<'a> {
    /// Independent cells and columns are visited in the order in which the anchor's elements lie in
    /// memory; others in the nest's own order.
    pub fn new(placement: &Placement<'a>, dependences: &'a Dependences) -> Self {
        let nest = dependences.reordered.as_ref().unwrap_or(placement.nest());
        let independent = dependences.ordered_by.is_none();
        let loads_first = dependences.reordered.is_some() && nest.body.weight() <= LONG_BODY;
        let column = (dependences.column).map(|along| Column { along, loads_first });
        Self::arranged(placement.with_nest(nest), independent, loads_first, column)
    }

    /// For cells that are independent, and whose loads find nothing that they have stored to memory.
    pub(crate) fn loading_first(placement: Placement<'a>) -> Self {
        Self::arranged(placement, true, true, None)
    }

    /// For a nest that runs as it is written.
    pub(crate) fn in_order(placement: Placement<'a>) -> Self {
        Self::arranged(placement, false, false, None)
    }

    fn arranged(
        mut placement: Placement<'a>,
        independent: bool,
        loads_first: bool,
        column: Option<Column>,
    ) -> Self {
        let mut order: Vec<_> = (0..placement.nest().loops.len()).map(LoopId).collect();
        let anchor = anchor_of(&placement).filter(|_| independent || column.is_some());
        if let Some(access) = anchor {
            let strides = placement.address(access).strides;
            // A loop that runs once has stride zero, and goes outside.
            order.sort_by_key(|counter| {
                std::cmp::Reverse(strides[counter.0].unsigned_abs().wrapping_sub(1))
            });
            let may_turn = |along: &&LoopId| column.is_none_or(|own| own.along != **along);
            for &falling in (order.iter().filter(may_turn)).filter(|along| strides[along.0] < 0) {
                placement = placement.reversed(falling);
            }
        }
        let vectorisable = independent && loads_first && anchor.is_some() && !order.is_empty();
        let mut sweep = Self {
            placement,
            order,
            independent,
            vectorisable,
            column,
            problems: None,
        };
        if independent {
            sweep.bring_transposed_loop_inward();
        }
        sweep
    }

    /// Makes the loop along which a transposed input is contiguous the second innermost, so that the
    /// rest of its cache lines is used soon.
    fn bring_transposed_loop_inward(&mut self) {
        let Some(middle) = self.order.len().checked_sub(2) else {
            return;
        };
        let along = |load: &Access| {
            let steps = self.strides(load).into_iter().map(i64::abs).enumerate();
            let (shortest, _) = steps
                .filter(|&(_, step)| step > 0)
                .min_by_key(|&(_, step)| step)?;
            Some(shortest).filter(|&at| at <= middle && !self.stays_along_row(load))
        };
        if let Some(at) = self.body().loads().find_map(along)
            && at < middle
        {
            self.order[at..=middle].rotate_left(1);
        }
    }

    /// The same as the first of some `problems`.
    pub fn first_of(&self, problems: &'a Problems) -> Self {
        let problems = Some(problems);
        Self {
            problems,
            ..self.clone()
        }
    }

    /// The words that the layout's follow in a launch for several problems.
    pub(crate) fn steps(&self) -> &'a [i64] {
        self.problems.map_or(&[], |problems| &problems.steps)
    }

    /// The nest on its arrays.
    pub fn placement(&self) -> &Placement<'a> {
        &self.placement
    }

    /// What each cell does.
    pub fn body(&self) -> &'a Body {
        &self.placement.nest().body
    }

    /// Those of its instructions that differ from cell to cell.
    pub fn varying(&self) -> impl Iterator<Item = (ValueId, &'a Instruction)> + use<'a> {
        (self.body().iter()).filter(|(_, instruction)| instruction.varies)
    }

    /// The number of those that are no loads or stores.
    pub(crate) fn operations(&self) -> i64 {
        let computed = self.varying().filter(|(_, own)| own.op.access().is_none());
        computed.count() as i64
    }

    /// The loops, outermost first.
    pub fn order(&self) -> &[LoopId] {
        &self.order
    }

    /// Whether its body is too long to be compiled as vectors or tiles.
    pub fn is_long(&self) -> bool {
        self.body().weight() > LONG_BODY
    }

    /// Whether cells may run in any order.
    pub fn is_independent(&self) -> bool {
        self.independent
    }

    /// Whether they may, and each loads before it stores.
    pub fn is_vectorisable(&self) -> bool {
        self.vectorisable
    }

    /// If cells must keep their order along just one loop: its place in [`Self::order`].
    pub fn column_depth(&self) -> Option<usize> {
        let along = self.column?.along;
        self.order.iter().position(|&own| own == along)
    }

    /// The cells or columns that may run at the same time.
    pub fn independent_parts(&self) -> u64 {
        match self.column_depth() {
            Some(depth) => self.placement.cells() / self.counts()[depth].max(1) as u64,
            None if self.independent => self.placement.cells(),
            None => 1,
        }
    }

    /// The number of passes of each loop, outermost first.
    pub fn counts(&self) -> Vec<i64> {
        let ranges = self.placement.ranges();
        self.order
            .iter()
            .map(|counter| ranges[counter.0].count)
            .collect()
    }

    /// The bytes by which `access` moves in each loop, outermost first.
    pub fn strides(&self, access: &Access) -> Vec<i64> {
        let strides = self.placement.address(access).strides;
        self.order
            .iter()
            .map(|counter| strides[counter.0])
            .collect()
    }

    /// The address that `access` has in the first cell.
    pub fn start(&self, access: &Access) -> u64 {
        let array = self.placement.layout(access.array).address;
        array.wrapping_add_signed(self.placement.address(access).offset)
    }

    /// The size of the element that `access` touches, in bytes.
    pub fn size(&self, access: &Access) -> i64 {
        self.placement.element_size(access.array) as i64
    }

    /// Whether the innermost loop moves `access` to the next element in memory.
    pub fn is_contiguous(&self, access: &Access) -> bool {
        self.strides(access).last() == Some(&self.size(access))
    }

    /// Whether it leaves `access` where it is, as that of a coefficient along another axis.
    pub fn stays_along_row(&self, access: &Access) -> bool {
        self.strides(access).last() == Some(&0)
    }

    /// Whether it moves `access` to the next but one, as on the red cells of a chequerboard.
    pub fn skips_one(&self, access: &Access) -> bool {
        let is_number = self.placement.kernel().arrays[access.array.0].element != Type::Bool;
        is_number && self.strides(access).last() == Some(&(2 * self.size(access)))
    }

    /// Whether it stores rows whose ends are much of them, as those of a batch's small problems are.
    pub(crate) fn has_short_rows(&self) -> bool {
        const SHORT_ROW_BYTES: i64 = 768;
        let ([_, .., cells], Some((store, _))) = (&self.counts()[..], self.body().stores().next())
        else {
            return false;
        };
        self.is_contiguous(store) && cells * self.size(store) <= SHORT_ROW_BYTES
    }

    /// Whether the innermost loop moves every access to the next element.
    pub fn is_dense(&self) -> bool {
        (self.body().accesses()).all(|access| self.is_contiguous(access))
    }

    /// Whether the second innermost loop moves `access` less far than the innermost does.
    pub(crate) fn is_transposed(&self, access: &Access) -> bool {
        matches!(self.strides(access)[..], [.., row, cell] if row != 0 && row.abs() < cell.abs())
    }

    /// The bytes of the widest cell in which components of these `streams` lie side by side.
    pub(crate) fn side_by_side(&self, streams: &[&Access]) -> Option<i64> {
        let cell = |a: &&Access| {
            let cell = self.strides(a).last()?.abs();
            let strides = &self.placement.layout(a.array).strides;
            let is_beside = |b: &&Access| {
                let mut axes = a.subscripts.iter().zip(&b.subscripts).zip(strides);
                axes.any(|((a, b), stride)| {
                    a != b && a.as_constant().is_some() && stride.abs() < cell
                })
            };
            let mut others = streams.iter().filter(|b| b.array == a.array);
            others.any(is_beside).then_some(cell)
        };
        streams.iter().filter_map(cell).max()
    }

    /// The access to which vectors are aligned. Only for a vectorisable sweep.
    pub(crate) fn anchor(&self) -> &'a Access {
        anchor_of(&self.placement).expect("a vectorisable sweep has an access")
    }

    /// Whether it has reductions, and no store.
    pub(crate) fn only_reduces(&self) -> bool {
        self.reduces() && self.body().stores().next().is_none()
    }

    /// Whether it has reductions.
    pub fn reduces(&self) -> bool {
        self.body().reduces()
    }

    /// Whether `array` may share memory with one that is written, itself included.
    pub(crate) fn may_change(&self, array: ArrayId) -> bool {
        let body = self.body();
        (self.arrays())
            .any(|other| self.placement.spans_overlap(other, array) && body.writes(other))
    }

    /// The other arrays whose spans overlap that of `array`.
    pub(crate) fn overlapping(&self, array: ArrayId) -> impl Iterator<Item = ArrayId> {
        (self.arrays())
            .filter(move |&other| other != array && self.placement.spans_overlap(array, other))
    }

    /// Whether computing a cell a second time could give another result.
    pub(crate) fn is_in_place(&self) -> bool {
        self.body().loads().any(|load| self.may_change(load.array))
    }

    /// The kernel's arrays.
    pub(crate) fn arrays(&self) -> impl Iterator<Item = ArrayId> + use<> {
        (0..self.placement.kernel().arrays.len()).map(ArrayId)
    }

    /// Whether every element of every array lies at a multiple of its size.
    pub(crate) fn is_aligned(&self) -> bool {
        let placement = &self.placement;
        self.arrays().all(|array| {
            placement
                .layout(array)
                .is_aligned(placement.element_size(array))
        })
    }

    /// Of each set of loads that differ only in their offsets, the one furthest ahead in memory.
    /// These meet new data; the others find it in a cache.
    pub(crate) fn leading_loads(&self) -> Vec<&'a Access> {
        let is_new = |load: &&Access| !self.is_carried(load);
        let streams = by_stream(self.body().loads().filter(is_new), Access::clone);
        streams.iter().map(|stream| self.leader(stream)).collect()
    }

    /// Whether `load` finds what an earlier cell of its column has stored.
    pub fn is_carried(&self, load: &Access) -> bool {
        self.column.is_some() && self.placement.lag_behind_store(load).is_some()
    }

    /// The one of a `stream` that is furthest ahead in memory.
    pub(crate) fn leader<'b>(&self, stream: &[&'b Access]) -> &'b Access {
        let further =
            |a: &'b Access, &b: &&'b Access| if self.start(b) > self.start(a) { b } else { a };
        stream.iter().fold(stream[0], further)
    }

    /// For each loop, outermost first, how many passes lie between the first and the last load of
    /// an element.
    pub(crate) fn reuse_distances(&self) -> Vec<i64> {
        let streams = by_stream(self.body().loads(), Access::clone);
        let distance = |&along: &LoopId| {
            let moves = |subscript: &&Affine| subscript.coefficient(Variable::Counter(along)) != 0;
            let offset = |load: &Access| {
                load.subscripts
                    .iter()
                    .find(moves)
                    .map_or(0, Affine::constant)
            };
            let spreads = streams.iter().map(|stream| {
                let offsets = Vec::from_iter(stream.iter().copied().map(offset));
                offsets.iter().max().unwrap_or(&0) - offsets.iter().min().unwrap_or(&0)
            });
            spreads.max().unwrap_or(0) / self.placement.ranges()[along.0].step.abs()
        };
        self.order.iter().map(distance).collect()
    }

    /// The bytes of new data that each cell loads.
    pub(crate) fn loaded_bytes_per_cell(&self) -> i64 {
        self.leading_loads()
            .into_iter()
            .map(|load| self.size(load))
            .sum()
    }

    /// The bytes of new data that each cell loads or stores.
    pub fn bytes_per_cell(&self) -> i64 {
        let stores = self.body().stores();
        self.loaded_bytes_per_cell() + stores.map(|store| self.size(store.0)).sum::<i64>()
    }

    /// Those of all cells.
    pub fn bytes(&self) -> u64 {
        (self.placement.cells()).saturating_mul(self.bytes_per_cell() as u64)
    }
}

/// The first store or, if there are only reductions, the first load that the most loops move.
fn anchor_of<'a>(placement: &Placement<'a>) -> Option<&'a Access> {
    let body = &placement.nest().body;
    let idle_loops = |load: &&Access| {
        let strides = placement.address(load).strides;
        strides.iter().filter(|&&stride| stride == 0).count()
    };
    (body.stores().next().map(|(store, _)| store)).or_else(|| body.loads().min_by_key(idle_loops))
}

/// The sets of `accesses` whose `cell`s differ only in their offsets, in the order of their first ones.
pub(crate) fn by_stream<'a>(
    accesses: impl IntoIterator<Item = &'a Access>,
    cell: impl Fn(&Access) -> Access,
) -> Vec<Vec<&'a Access>> {
    let (mut streams, mut numbers) = (Vec::<Vec<_>>::new(), HashMap::new());
    for access in accesses {
        let Access { array, subscripts } = cell(access);
        let axis = |own: &Affine| (own.terms().to_vec(), own.as_constant());
        let key = (array, Vec::from_iter(subscripts.iter().map(axis)));
        let number = *numbers.entry(key).or_insert(streams.len());
        streams.resize(streams.len().max(number + 1), Vec::new());
        streams[number].push(access);
    }
    streams
}

/// Whether they differ only in their offsets.
pub(crate) fn same_stream(a: &Access, b: &Access) -> bool {
    let mut axes = a.subscripts.iter().zip(&b.subscripts);
    a.array == b.array
        && axes.all(|(a, b)| a.terms() == b.terms() && (a == b || a.as_constant().is_none()))
}

/// The last three values, with `fill` for missing ones.
pub(crate) fn three(values: &[i64], fill: i64) -> [i64; 3] {
    std::array::from_fn(|axis| {
        (axis + values.len())
            .checked_sub(3)
            .map_or(fill, |at| values[at])
    })
}

/// For positive numbers.
pub(crate) fn divide_up(a: i64, b: i64) -> i64 {
    (a + b - 1) / b
}
