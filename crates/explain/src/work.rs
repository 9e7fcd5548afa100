//! What one call has to do, counted from the kernel and the layouts of its arrays.

use std::collections::BTreeSet;

use kernroof_ir::{Access, ArrayId, Extent, Footprint, Kernel, Placement};
use kernroof_runtime::inspect::Scattered;
use kernroof_units::{Bytes, Flops};

/// The least that any schedule must move and compute.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Work {
    pub cells: u64,
    /// Distinct bytes read.
    pub loaded: Bytes,
    /// Distinct bytes written.
    pub stored: Bytes,
    /// The part of both that is the same bytes.
    pub updated: Bytes,
    /// What a cache would have to hold.
    pub resident: Bytes,
    pub float32: Flops,
    pub float64: Flops,
    /// Divisions, roots and library calls, each of which is counted as one operation.
    pub slow_operations: u64,
}

impl Work {
    pub fn of(sweeps: &[Placement]) -> Self {
        let of_sweep = |sweep: &Placement| {
            let (cells, counts) = (sweep.cells(), sweep.nest().body.operation_counts());
            let (phases, slow) = (
                phases(sweep),
                counts.divisions + counts.square_roots + counts.calls,
            );
            let flops = |per_cell: u64| Flops(per_cell as f64 * cells as f64);
            let operations = Self {
                cells: cells.saturating_mul(phases),
                float32: flops(counts.float32_flops),
                float64: flops(counts.float64_flops),
                slow_operations: slow.div_ceil(phases),
                ..Self::default()
            };
            operations.moving(sweep.footprint())
        };
        sweeps
            .iter()
            .map(of_sweep)
            .fold(Self::default(), Self::then)
    }

    /// With other work after it.
    pub fn then(self, next: Self) -> Self {
        Self {
            cells: self.cells.saturating_add(next.cells),
            loaded: self.loaded + next.loaded,
            stored: self.stored + next.stored,
            updated: self.updated + next.updated,
            resident: self.resident.max(next.resident),
            float32: self.float32 + next.float32,
            float64: self.float64 + next.float64,
            slow_operations: self.slow_operations + next.slow_operations,
        }
    }

    /// The same operations on other bytes.
    pub fn moving(self, footprint: Footprint) -> Self {
        let [loaded, stored, resident] = [footprint.loaded, footprint.stored, footprint.resident]
            .map(|bytes| Bytes(bytes as f64));
        Self {
            loaded,
            stored,
            updated: loaded + stored - resident,
            resident,
            ..self
        }
    }

    /// With the elements that only the data could tell.
    pub fn with_scattered<'a>(
        mut self,
        kernel: &Kernel,
        arrays: impl Iterator<Item = &'a Scattered>,
    ) -> Self {
        for listed in arrays {
            let size = kernel.arrays[listed.array.0].element.size() as f64;
            let [loaded, stored, resident] = [listed.loaded, listed.stored, listed.resident]
                .map(|count| Bytes(count as f64 * size));
            self.loaded = self.loaded + loaded;
            self.stored = self.stored + stored;
            self.updated = self.updated + loaded + stored - resident;
            self.resident = self.resident + resident;
        }
        self
    }

    pub fn bytes(&self) -> Bytes {
        self.loaded + self.stored
    }

    pub fn flops(&self) -> Flops {
        self.float32 + self.float64
    }
}

/// The cells in each pass of the loops, which are several if it writes a finer field than it reads.
fn phases(sweep: &Placement) -> u64 {
    let stores = || sweep.nest().body.stores().map(|(store, _)| store);
    let of_first = stores().filter(|own| {
        stores()
            .next()
            .is_some_and(|first| first.array == own.array)
    });
    let fine_part = |store: &Access| {
        let axes = (store.subscripts.iter()).zip(&sweep.kernel().arrays[store.array.0].shape);
        let fine =
            axes.filter(|(_, extent)| matches!(extent, Extent::Scaled(own) if own.times > 1));
        Vec::from_iter(fine.map(|(subscript, _)| subscript.constant()))
    };
    BTreeSet::from_iter(of_first.map(fine_part)).len().max(1) as u64
}

/// Whether a call may change what the next one reads.
pub(crate) fn reads_what_it_writes(sweeps: &[Placement]) -> bool {
    let loads = || sweeps.iter().flat_map(|sweep| sweep.nest().body.inputs());
    sweeps.iter().any(|sweep| {
        let mut stores = sweep.nest().body.stores();
        sweep.nest().body.is_indirect()
            || stores
                .any(|(store, _)| loads().any(|load| sweep.spans_overlap(store.array, load.array)))
    })
}

/// An array whose elements lie apart along the axis on which the first result is densest.
pub(crate) fn scattered_array(sweep: &Placement) -> Option<ArrayId> {
    let body = &sweep.nest().body;
    // No layout makes the elements of a list dense, and all suit a reduction along axes.
    if body.is_indirect() || body.reduces_along_axes() {
        return None;
    }
    let first = (body.stores().next().map(|(store, _)| store)).or(body.loads().next());
    let strides = sweep.address(first?).strides;
    let moving = (0..strides.len()).filter(|&axis| strides[axis] != 0);
    let innermost = moving.min_by_key(|&axis| strides[axis].unsigned_abs())?;
    let scattered = body.accesses().find(|access| {
        let stride = sweep.address(access).strides[innermost];
        // A finer field has several elements for each pass.
        let extents = sweep.kernel().arrays[access.array.0].shape.iter();
        let elements = extents.map(|extent| match extent {
            Extent::Scaled(own) => own.times as u64,
            _ => 1,
        });
        stride.unsigned_abs() > elements.fold(1, u64::max) * sweep.element_size(access.array) as u64
    });
    Some(scattered?.array)
}
