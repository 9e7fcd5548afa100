//! The arguments of a call, and the checks that they suit the kernel.

use std::fmt;
use std::ops::Range;

use kernroof_cuda::{Context, Device, Stream};
use kernroof_ir::{Array, ArrayId, Constant, Extent, Kernel, Layout, ScalarId, Type};
use smallvec::SmallVec;

use crate::error::{ArgumentError, tuple};

/// A kind of device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// The host's processor.
    Cpu,
    /// An NVIDIA GPU.
    Gpu,
}

/// Where a call's arrays are, and so where it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// Ordinary memory.
    Host,
    /// A GPU's memory.
    Gpu(Gpu),
}

/// Where a GPU's work goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gpu {
    /// The device.
    pub device: Device,
    /// The context that owns the arrays.
    pub context: Context,
    /// The stream that orders the work.
    pub stream: Stream,
}

/// An array as a caller found it.
#[derive(Clone, Debug)]
pub struct ArrayArgument {
    /// Where its elements are.
    pub layout: Layout,
    /// Their type, or a description of one that no kernel takes.
    pub element: Result<Type, String>,
    /// Whether its owner allows writing.
    pub writable: bool,
    /// Its device, and the stream that its owner works on.
    pub place: Place,
}

/// The arguments of one call.
#[derive(Clone, Debug)]
pub struct Arguments {
    /// One for each of the kernel's arrays.
    pub layouts: Vec<Layout>,
    /// One for each of the kernel's scalars, of its type.
    pub scalars: Vec<Constant>,
    /// Where all arrays are.
    pub place: Place,
}

/// The argument words of generated code; see `kernroof_codegen`.
pub(crate) type Words = SmallVec<[u64; 64]>;

impl Arguments {
    /// Those of a part, which has these of a whole's `arrays` and `scalars`.
    pub(crate) fn select(&self, arrays: &[ArrayId], scalars: &[ScalarId]) -> Self {
        Self {
            layouts: Vec::from_iter(arrays.iter().map(|at| self.layouts[at.0].clone())),
            scalars: scalars.iter().map(|at| self.scalars[at.0]).collect(),
            place: self.place,
        }
    }

    /// Those of one of the `kernel`'s arrays.
    pub(crate) fn addresses(&self, kernel: &Kernel, ArrayId(array): ArrayId) -> Range<u64> {
        self.layouts[array].addresses(kernel.arrays[array].element.size())
    }

    pub(crate) fn words(&self, layout_words: &[i64]) -> Words {
        let mut words = Words::new();
        words.extend(self.layouts.iter().map(|layout| layout.address));
        words.extend(self.scalars.iter().map(|scalar| scalar.bits()));
        words.extend(layout_words.iter().map(|&word| word as u64));
        words
    }

    /// Checks ranks, shapes and strides.
    pub(crate) fn check_layouts(&self, kernel: &Kernel) -> Result<(), ArgumentError> {
        let arrays = || kernel.arrays.iter().zip(&self.layouts);
        for (array, layout) in arrays() {
            let expected = array.shape.len();
            if layout.shape.len() != expected || layout.strides.len() != expected {
                let (field, shape) = (array.name.clone(), layout.shape.clone());
                let axes = array.batch_axes();
                if axes > 0 {
                    return Err(ArgumentError::BatchRank {
                        field,
                        axes,
                        own: expected - axes,
                        shape,
                    });
                }
                return Err(ArgumentError::Rank {
                    field,
                    expected,
                    shape,
                });
            }
        }
        arrays().try_for_each(|(array, layout)| check_fixed(array, layout))?;
        for (array, layout) in arrays() {
            for (axis, extent) in array.shape.iter().enumerate() {
                if let Extent::Like(ArrayId(other)) = *extent
                    && self.layouts[other].shape[axis] != layout.shape[axis]
                {
                    return Err(ArgumentError::UnequalShapes {
                        field: array.name.clone(),
                        other: kernel.arrays[other].name.clone(),
                        expected: self.layouts[other].shape.clone(),
                        found: layout.shape.clone(),
                    });
                }
                if let Extent::Scaled(scaled) = *extent {
                    let other = &kernel.arrays[scaled.array.0].name;
                    let expected = scaled.length(self.layouts[scaled.array.0].shape[scaled.axis]);
                    if expected != layout.shape[axis] {
                        return Err(ArgumentError::UnfitLength {
                            field: array.name.clone(),
                            axis,
                            rule: scaled.rule(other),
                            expected,
                            found: layout.shape.clone(),
                        });
                    }
                }
            }
        }
        arrays().try_for_each(|(array, layout)| self.check_region(kernel, array, layout))
    }

    fn check_region(
        &self,
        kernel: &Kernel,
        array: &Array,
        layout: &Layout,
    ) -> Result<(), ArgumentError> {
        let Some(&Extent::Part(ArrayId(grid), _)) = array.shape.get(array.batch_axes()) else {
            return Ok(());
        };
        let whole = &self.layouts[grid].shape;
        let length = |(axis, extent): (usize, &Extent)| match *extent {
            Extent::Part(_, span) => span.cells(whole[axis]),
            _ => Some(layout.shape[axis]),
        };
        let expected: Option<Vec<_>> = array.shape.iter().enumerate().map(length).collect();
        if expected.as_ref() == Some(&layout.shape) {
            return Ok(());
        }
        let (field, region) = (array.name.clone(), array.region().unwrap_or_default());
        let other = kernel.arrays[grid].name.clone();
        Err(match expected {
            Some(expected) => ArgumentError::RegionShape {
                field,
                region: format!("{other}{region}"),
                expected,
                found: layout.shape.clone(),
            },
            None => ArgumentError::RegionOutside {
                field,
                region,
                other,
                shape: whole.clone(),
            },
        })
    }
}

fn check_fixed(array: &Array, layout: &Layout) -> Result<(), ArgumentError> {
    let field = array.name.clone();
    let mut extents = array.shape.iter().zip(&layout.shape);
    if extents.any(|(extent, &found)| matches!(*extent, Extent::Fixed(fixed) if fixed != found)) {
        let text = |extent: &Extent| match extent {
            Extent::Fixed(length) => length.to_string(),
            _ => "any".to_owned(),
        };
        let expected = tuple(&array.shape.iter().map(text).collect::<Vec<_>>());
        return Err(ArgumentError::Shape {
            field,
            expected,
            found: layout.shape.clone(),
        });
    }
    let Some(strides) = array
        .strides
        .as_ref()
        .filter(|_| !layout.shape.contains(&0))
    else {
        return Ok(());
    };
    let in_bytes = |stride: &i64| stride.saturating_mul(array.element.size() as i64);
    let of_batch = layout.strides[..array.batch_axes()].iter().copied();
    let expected: Vec<_> = of_batch.chain(strides.iter().map(in_bytes)).collect();
    // Libraries disagree about the stride of an axis of length one, and it is never used.
    if (0..expected.len())
        .any(|axis| layout.shape[axis] > 1 && layout.strides[axis] != expected[axis])
    {
        return Err(ArgumentError::Strides {
            field,
            expected,
            found: layout.strides.clone(),
        });
    }
    Ok(())
}

impl Place {
    /// The GPU, if it is one.
    pub fn device(self) -> Option<Device> {
        match self {
            Self::Host => None,
            Self::Gpu(gpu) => Some(gpu.device),
        }
    }

    /// Copies the `bytes` at an `address`, once the work that is queued has finished.
    ///
    /// # Safety
    /// They can be read.
    pub(crate) unsafe fn read(self, address: u64, bytes: &mut [u8]) -> kernroof_cuda::Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                _ if bytes.is_empty() => {}
                Self::Host => bytes.copy_from_slice(std::slice::from_raw_parts(
                    address as *const u8,
                    bytes.len(),
                )),
                Self::Gpu(gpu) => {
                    let _context = gpu.context.enter()?;
                    gpu.stream.synchronize()?;
                    kernroof_cuda::download(bytes, address)?;
                }
            }
        }
        Ok(())
    }

    /// The kind of device.
    pub fn target(self) -> Target {
        self.device().map_or(Target::Cpu, |_| Target::Gpu)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.device() {
            None => write!(f, "the CPU"),
            Some(device) => write!(f, "GPU {}", device.ordinal()),
        }
    }
}
