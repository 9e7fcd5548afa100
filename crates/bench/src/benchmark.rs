//! A benchmark as it was declared, without its function.

use crate::{Axis, Error, Settings};

/// A name, axes and settings.
#[derive(Clone, Debug, PartialEq)]
pub struct Benchmark {
    /// What flags and results call it.
    pub name: String,
    /// Whether it is timed on the host's clock, with no GPU and no driver.
    pub is_cpu_only: bool,
    /// What its states start with.
    pub settings: Settings,
    pub(crate) axes: Vec<Axis>,
    /// The numbers of its GPUs. `None` is all of them.
    pub(crate) devices: Option<Vec<u32>>,
}

impl Benchmark {
    /// One for the GPU, with no axes.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            is_cpu_only: false,
            settings: Settings::default(),
            axes: Vec::new(),
            devices: None,
        }
    }

    /// Adds an axis, which varies more slowly than those before it.
    pub fn add_axis(&mut self, axis: Axis) -> Result<(), Error> {
        if self.axes.iter().any(|other| other.name == axis.name) {
            return Err(Error::RepeatedAxis(axis.name));
        }
        self.axes.push(axis);
        Ok(())
    }

    /// The number of states on each GPU. It saturates.
    pub(crate) fn combinations(&self) -> usize {
        (self.axes.iter()).fold(1, |count, axis| count.saturating_mul(axis.values.len()))
    }
}
