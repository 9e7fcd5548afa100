//! Where an array's elements lie in memory.

use smallvec::SmallVec;

/// An array as its owner describes it. The address may be on any device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Layout {
    /// The address of the element whose subscripts are all zero.
    pub address: u64,
    /// The length of each axis.
    pub shape: Vec<i64>,
    /// The distance between neighbours along each axis, in bytes. Any value is valid.
    pub strides: Vec<i64>,
}

impl Layout {
    /// A dense array with the last axis fastest.
    pub fn row_major(address: u64, shape: &[i64], element_size: usize) -> Self {
        let order: Vec<_> = (0..shape.len()).collect();
        Self::dense(address, shape, element_size, &order)
    }

    /// A dense array whose axes run from slowest to fastest in `order`.
    pub fn dense(address: u64, shape: &[i64], element_size: usize, order: &[usize]) -> Self {
        let mut strides = vec![0; shape.len()];
        let mut stride = element_size as i64;
        for &axis in order.iter().rev() {
            strides[axis] = stride;
            stride = stride.saturating_mul(shape[axis].max(1));
        }
        Self {
            address,
            shape: shape.to_vec(),
            strides,
        }
    }

    /// A dense array at address zero, of this shape and with its axes in this one's order.
    pub fn packed(&self, element_size: usize) -> Self {
        let mut order = Vec::from_iter(0..self.shape.len());
        order.sort_by_key(|&axis| std::cmp::Reverse(self.strides[axis].unsigned_abs()));
        Self::dense(0, &self.shape, element_size, &order)
    }

    /// The bytes from the lowest element to the end of the highest, relative to the address.
    /// Empty if the array is.
    pub fn span(&self, element_size: usize) -> std::ops::Range<i64> {
        let mut span = 0..element_size as i64;
        for (&extent, &stride) in self.shape.iter().zip(&self.strides) {
            if extent <= 0 {
                return 0..0;
            }
            let reach = stride.saturating_mul(extent - 1);
            span.start = span.start.saturating_add(reach.min(0));
            span.end = span.end.saturating_add(reach.max(0));
        }
        span
    }

    /// [`Self::span`] as addresses.
    pub fn addresses(&self, element_size: usize) -> std::ops::Range<u64> {
        let span = self.span(element_size);
        let at = |offset| self.address.saturating_add_signed(offset);
        at(span.start)..at(span.end)
    }

    /// The address of the element with these subscripts.
    pub fn address_of(&self, index: &[i64]) -> usize {
        let offsets = index
            .iter()
            .zip(&self.strides)
            .map(|(at, stride)| at * stride);
        self.address.wrapping_add_signed(offsets.sum()) as usize
    }

    /// Each element's subscripts and address, with the last axis fastest.
    pub fn elements(&self) -> impl Iterator<Item = (SmallVec<[i64; 6]>, usize)> {
        (0..self.shape.iter().product()).map(|mut rest: i64| {
            let mut index = SmallVec::from_elem(0, self.shape.len());
            for (at, length) in index.iter_mut().zip(&self.shape).rev() {
                (*at, rest) = (rest % length, rest / length);
            }
            let address = self.address_of(&index);
            (index, address)
        })
    }

    /// Whether every element lies at a multiple of its size.
    pub fn is_aligned(&self, element_size: usize) -> bool {
        let mut axes = self.shape.iter().zip(&self.strides);
        self.address.is_multiple_of(element_size as u64)
            && axes.all(|(&extent, &stride)| extent <= 1 || stride % element_size as i64 == 0)
    }
}
