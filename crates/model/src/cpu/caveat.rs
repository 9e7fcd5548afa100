//! What a reader has to know before trusting a prediction.

use std::fmt;

/// A reason why the figures may be off.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Caveat {
    /// A subscript of this array has no closed form, so the simulator answered.
    NotAffine(String),
    /// The loop with this counter starts at a quotient or a remainder, so the simulator answered.
    Jumps(String),
    /// The outline is too large for layer conditions, so the simulator answered.
    TooManyAccesses,
    /// Layer conditions were averaged over loops of varying length.
    VaryingBounds,
    /// Loops go through the same array in different orders.
    UnlikeSweeps,
    /// Lines crowd into few sets of this cache.
    Conflicts(String),
    /// A condition needs about as much as this cache has.
    Borderline(String),
    /// The margins that layer conditions omit add this share to the traffic.
    Edges(f64),
    /// The two predictors differ, in lines for each cache line of work.
    Disagreement {
        /// Where.
        link: String,
        /// By the simulator.
        simulated: f64,
        /// By layer conditions, with the margins.
        by_conditions: f64,
    },
    /// The simulator cut its windows short.
    Rough,
    /// Both sides of a branch on data were counted.
    Conditional,
    /// A loop leaps through memory, and only the costs of streams could be counted.
    Leaps,
}

impl Caveat {
    /// Whether layer conditions may be far off for a reason that the simulator sees.
    pub fn needs_simulator(&self) -> bool {
        matches!(
            self,
            Self::Conflicts(_) | Self::Borderline(_) | Self::UnlikeSweeps
        )
    }
}

impl fmt::Display for Caveat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotAffine(array) => write!(
                f,
                "a subscript of {array:?} is indirect or not linear, so there are no layer \
                 conditions: the traffic is simulated"
            ),
            Self::Jumps(counter) => write!(
                f,
                "loop {counter:?} starts at a quotient or a remainder of other counters, so there are \
                 no layer conditions: the traffic is simulated"
            ),
            Self::Leaps => write!(
                f,
                "an innermost loop leaps through memory further than prefetchers follow, so it may \
                 take several times as long as predicted: check with -p Benchmark"
            ),
            Self::TooManyAccesses => write!(
                f,
                "there are too many loops or accesses for layer conditions: the traffic is simulated"
            ),
            Self::VaryingBounds => write!(
                f,
                "loop bounds vary, so the layer conditions' traffic is a mean over sample lengths: \
                 -P SIM follows the real ones"
            ),
            Self::UnlikeSweeps => write!(
                f,
                "an array is swept in different orders, so layer conditions only estimate what one \
                 sweep leaves for the next: check with -P SIM"
            ),
            Self::Conflicts(cache) => write!(
                f,
                "at these sizes lines crowd into few sets of {cache}, which layer conditions do not \
                 see: use -P SIM, or pad the rows"
            ),
            Self::Borderline(cache) => write!(
                f,
                "a condition needs about as much as {cache} has, so it will hold only in part: -P SIM \
                 says how far"
            ),
            Self::Edges(share) => write!(
                f,
                "layer conditions omit the margins of rows and planes, which add {:.0}% to the \
                 traffic here: -P SIM counts them",
                share * 100.0
            ),
            Self::Disagreement {
                link,
                simulated,
                by_conditions,
            } => write!(
                f,
                "the predictors disagree on {link}: {simulated:.2} lines simulated, \
                 {by_conditions:.2} by layer conditions. The simulator also sees conflicts between \
                 sets, and conditions that hold in part"
            ),
            Self::Rough => write!(
                f,
                "the simulator ran out of time to warm up every loop, so its traffic is rough: \
                 compare with -P LC"
            ),
            Self::Conditional => write!(
                f,
                "data decide a branch, so the operations and accesses of both its sides are counted"
            ),
        }
    }
}
