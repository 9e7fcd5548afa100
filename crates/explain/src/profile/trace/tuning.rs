//! Keeping the counters away from the launches that an autotuner times.
//!
//! Counting would slow some of its candidates, and the program would go on with another than the fastest.
//! A launch's provenance says whether it is such a trial. XLA's also lie between a gate and the reading of
//! a timer. Tuners take turns with other new kernels, and a session is dear to open again, so each time
//! that one is cut short, the next waits for longer.

use kernroof_cuda::Submission;

use super::hints::is_gate;

const PAUSE_FACTOR: usize = 4;
const LONGEST_PAUSE: usize = 1024;

#[derive(Default)]
pub struct Tuning {
    is_behind_gate: bool,
    /// The sessions that trials have ended.
    interruptions: u32,
    /// The calls that are still to be left alone.
    pause: usize,
}

impl Tuning {
    pub fn note_timer_reading(&mut self) {
        self.is_behind_gate = false;
    }

    /// Takes note of a call, and says whether it has to be made without any session.
    pub fn protects(&mut self, submission: Submission, is_trial: bool, has_session: bool) -> bool {
        self.is_behind_gate |= matches!(submission, Submission::Kernel(kernel) if is_gate(kernel));
        if is_trial || self.is_behind_gate {
            self.interruptions += u32::from(has_session);
            let pause = PAUSE_FACTOR.saturating_pow(self.interruptions.saturating_sub(1));
            self.pause = pause.min(LONGEST_PAUSE) - 1;
            return true;
        }
        let is_paused = self.pause > 0;
        self.pause -= usize::from(is_paused);
        is_paused
    }
}
