//! How each stage of a call runs.

use kernroof_codegen::indirect::SCHEDULE;

use crate::along_axes::AxisReduction;
use crate::backends::Backends;
use crate::batch::Reducing;
use crate::borders::BorderedSweep;
use crate::stage::StageCall;
use crate::sweep::{Description, PlannedSweep};
use crate::{Error, indirect};

/// How to run calls whose arguments are alike. Making one has checked those arguments.
pub struct Plan {
    /// One for each of the program's.
    pub(crate) stages: Vec<PlannedStage>,
}

pub(crate) enum PlannedStage {
    Direct(PlannedSweep),
    Bordered(Box<BorderedSweep>),
    Indirect(Box<indirect::Stage>),
    AlongAxes(AxisReduction),
    /// A batch that reduces.
    Reducing(Box<Reducing>),
}

impl Plan {
    /// Whether calls have stopped trying out schedules, and run at their lasting speed.
    pub fn is_settled(&self) -> bool {
        self.stages.iter().all(|stage| match stage {
            PlannedStage::Indirect(list) => list.surveyed().is_none_or(PlannedSweep::is_settled),
            _ => stage.inner().is_settled(),
        })
    }

    /// Whether a call is over within microseconds, and cannot block.
    pub fn is_brief(&self) -> bool {
        let is_brief =
            |inner: &PlannedSweep| matches!(inner, PlannedSweep::Cpu(sweep) if sweep.is_brief());
        self.stages.iter().all(|stage| match stage {
            PlannedStage::Direct(sweep) => {
                matches!(sweep, PlannedSweep::Nothing) || is_brief(sweep)
            }
            PlannedStage::Bordered(split) => split.threads() == 1 && is_brief(&split.inner),
            PlannedStage::Indirect(list) => list.is_brief(),
            PlannedStage::AlongAxes(_) | PlannedStage::Reducing(_) => false,
        })
    }

    /// Whether a call reads values back from a GPU, which a graph cannot do.
    pub(crate) fn reads_scalars(&self) -> bool {
        self.stages.iter().any(|stage| {
            matches!(stage, PlannedStage::Reducing(batch) if batch.is_in_turn() && batch.single.reads_scalars())
        })
    }

    /// The most that a call runs on.
    pub(crate) fn threads(&self) -> usize {
        let threads = self.stages.iter().map(|stage| match stage {
            PlannedStage::Direct(sweep) => sweep.threads(),
            PlannedStage::Bordered(split) => split.threads().max(split.inner.threads()),
            _ => stage.describe().threads,
        });
        threads.fold(1, usize::max)
    }
}

impl PlannedStage {
    pub fn new(backends: Backends, call: StageCall) -> Result<Self, Error> {
        Ok(if !call.borders.is_empty() {
            Self::Bordered(BorderedSweep::new(backends, call)?.into())
        } else if call.nest.body.reduces_along_axes() {
            let reduction = AxisReduction::new(backends, call)?;
            reduction.map_or(Self::Direct(PlannedSweep::Nothing), Self::AlongAxes)
        } else if call.nest.body.is_indirect() {
            let list = indirect::Stage::new(backends, call)?;
            list.map_or(Self::Direct(PlannedSweep::Nothing), |list| {
                Self::Indirect(list.into())
            })
        } else {
            Self::Direct(PlannedSweep::new(backends, call)?)
        })
    }

    /// What runs the cells that reach no border, and need no check.
    pub fn inner(&self) -> &PlannedSweep {
        match self {
            Self::Direct(sweep) => sweep,
            Self::Bordered(split) => &split.inner,
            Self::Indirect(_) | Self::AlongAxes(_) | Self::Reducing(_) => &PlannedSweep::Nothing,
        }
    }

    /// The call of [`Self::inner`].
    pub fn inner_call<'a>(&'a self, call: StageCall<'a>) -> StageCall<'a> {
        match self {
            Self::Bordered(split) => call.with_nest(&split.inner_nest),
            _ => call,
        }
    }

    /// # Safety
    /// As for [`crate::Executable::run_plan`].
    #[inline]
    pub unsafe fn run(&self, backends: Backends, call: StageCall) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Direct(sweep) => sweep.run(backends, call),
                Self::Bordered(split) => split.run(backends, call),
                Self::Indirect(list) => list.run(backends, call),
                Self::AlongAxes(reduction) => reduction.run(call.arguments),
                Self::Reducing(batch) => batch.run(call),
            }
        }
    }

    pub fn describe(&self) -> Description {
        match self {
            Self::Direct(sweep) => sweep.describe(),
            Self::Bordered(split) => split.describe(),
            Self::AlongAxes(reduction) => reduction.describe(),
            Self::Reducing(batch) => batch.description.clone(),
            Self::Indirect(list) => {
                let (threads, schedule) = match list.surveyed().map(PlannedSweep::describe) {
                    Some(Description { threads, schedule }) => {
                        (threads, format!("{schedule}, after a check of each index"))
                    }
                    None => (list.threads(), SCHEDULE.to_owned()),
                };
                Description { threads, schedule }
            }
        }
    }
}
