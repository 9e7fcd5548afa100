//! How the loops run, and how their traffic is found.

/// How the traffic is found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Predictor {
    /// The classical closed form, which omits the margins of rows and planes.
    LayerConditions,
    /// The closed form with those margins.
    LayersAndMargins,
    /// The cache simulator.
    #[default]
    Simulator,
}

/// What index arrays are taken to hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Indirect {
    /// Evenly rising values.
    #[default]
    Best,
    /// Random values.
    Worst,
}

/// How the loops run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    /// The cores that share the outermost loop that moves through the data.
    pub cores: usize,
    /// How the traffic is found.
    pub predictor: Predictor,
    /// Whether arrays that are only written, row by row, bypass the caches.
    pub streaming_stores: bool,
    /// Whether the caches are empty at the start, and not as the run before left them.
    pub cold: bool,
    /// What index arrays hold.
    pub indirect: Indirect,
    /// Whether a prediction looks for advice.
    pub advice: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            cores: 1,
            predictor: Predictor::default(),
            streaming_stores: false,
            cold: false,
            indirect: Indirect::default(),
            advice: true,
        }
    }
}
