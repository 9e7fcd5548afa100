//! Stand-ins for the arrays that a kernel writes, so that it can be timed without harm.

use std::ops::Range;

use crate::buffer::Buffer;
use crate::{Arguments, Error, Executable, Place};

/// A call's arguments, with copies in place of all arrays that it could change. Copies have the
/// strides and alignment of their originals, and overlap as they do.
pub struct Scratch {
    arguments: Arguments,
    /// Each copy, with the address of its original if the kernel changes it.
    copies: Vec<(Buffer, Option<u64>)>,
    threads: usize,
}

impl Scratch {
    /// Makes the copies.
    ///
    /// # Safety
    /// The layouts describe arrays at the arguments' place that outlive the result.
    pub unsafe fn copy_of(executable: &Executable, arguments: &Arguments) -> Result<Self, Error> {
        let threads = executable.describe(arguments)?.threads;
        // SAFETY: the caller's promise.
        unsafe { Self::changing(executable, arguments, executable.written(), threads) }
    }

    /// [`Self::copy_of`] for work that changes these arrays, on so many threads.
    pub(crate) unsafe fn changing(
        executable: &Executable,
        arguments: &Arguments,
        changed: &[bool],
        threads: usize,
    ) -> Result<Self, Error> {
        let arrays = executable.kernel().arrays.iter().zip(&arguments.layouts);
        let spans: Vec<_> = arrays
            .map(|(array, layout)| layout.addresses(array.element.size()))
            .collect();
        let mut scratch = Self {
            arguments: arguments.clone(),
            copies: Vec::new(),
            threads,
        };
        for region in regions(&spans) {
            let members = || {
                (0..spans.len()).filter(|&array| {
                    !spans[array].is_empty() && region.contains(&spans[array].start)
                })
            };
            // A host array that was never written is one page of zeros, which would be read too fast.
            if arguments.place == Place::Host || members().any(|array| changed[array]) {
                let copy = Buffer::new(
                    arguments.place,
                    (region.end - region.start) as usize,
                    region.start,
                )?;
                for member in members() {
                    let address = &mut scratch.arguments.layouts[member].address;
                    *address = *address - region.start + copy.address();
                }
                // SAFETY: the caller's promise; a region is a union of spans that overlap.
                unsafe { copy.copy_from(region.start, threads)? };
                let written = members().any(|array| changed[array]);
                scratch.copies.push((copy, written.then_some(region.start)));
            }
        }
        Ok(scratch)
    }

    /// The arguments to call the kernel with.
    pub fn arguments(&self) -> &Arguments {
        &self.arguments
    }

    /// The share of the arrays that the kernel changes which is cache lines of zeros. It is 0 on a GPU.
    pub fn share_of_zeros(&self) -> f64 {
        let (mut zeros, mut all) = (0.0, 0.0);
        for (copy, _) in self
            .copies
            .iter()
            .filter(|(_, original)| original.is_some())
        {
            let [own_zeros, bytes] = copy.zeros_among_bytes();
            (zeros, all) = (zeros + own_zeros, all + bytes);
        }
        zeros / f64::max(all, 1.0)
    }

    /// Copies again the arrays that the kernel changes. On a GPU, it is ordered on the stream.
    ///
    /// # Safety
    /// The originals are still alive.
    pub unsafe fn restore(&self) -> Result<(), Error> {
        for (copy, original) in &self.copies {
            if let Some(original) = *original {
                // SAFETY: the caller's promise.
                unsafe { copy.copy_from(original, self.threads)? };
            }
        }
        Ok(())
    }
}

/// The unions of the spans that overlap.
fn regions(spans: &[Range<u64>]) -> Vec<Range<u64>> {
    let mut spans: Vec<_> = spans
        .iter()
        .filter(|span| !span.is_empty())
        .cloned()
        .collect();
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, region| {
        let overlaps = next.start < region.end;
        if overlaps {
            region.end = region.end.max(next.end);
        }
        overlaps
    });
    spans
}
