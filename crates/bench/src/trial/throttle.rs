//! Watching the GPU's clock rate between samples, and pausing while it is throttled.
//!
//! A GPU whose clock is locked low, or that idles at a low one, gains nothing from a pause. So
//! pausing ends once it has proved useless, and the state is measured anyway, with a warning.

use kernroof_units::{Hertz, Seconds};

/// Pauses in a row after which the rate is taken as it is.
const MOST_PAUSES: usize = 3;

#[derive(Debug)]
pub(super) struct Throttle {
    lowest: Hertz,
    delay: Seconds,
    pauses_in_a_row: usize,
    pauses: usize,
}

impl Throttle {
    pub(super) fn new(lowest: Hertz, delay: Seconds) -> Self {
        Self {
            lowest,
            delay,
            pauses_in_a_row: 0,
            pauses: 0,
        }
    }

    /// How long to pause before reading the rate again, or `None` to take a sample now.
    pub(super) fn pause_at(&mut self, rate: Hertz) -> Option<Seconds> {
        if rate >= self.lowest {
            self.pauses_in_a_row = 0;
            return None;
        }
        (self.pauses_in_a_row < MOST_PAUSES).then(|| {
            self.pauses_in_a_row += 1;
            self.pauses += 1;
            self.delay
        })
    }

    /// What to tell the user, given the rates at which the samples were taken.
    pub(super) fn warning(&self, rates: &[Hertz]) -> Option<String> {
        const FIX: &str =
            "Lock the clocks with nvidia-smi, and lower --throttle-threshold to match";
        let (lowest, pauses) = (self.lowest, self.pauses);
        match rates.iter().filter(|&&rate| rate < lowest).count() {
            0 if pauses == 0 => None,
            0 => Some(format!(
                "the GPU's clock fell below {lowest}, and sampling paused {pauses} times for it to \
                 recover, so sustained work would be slower. {FIX}"
            )),
            slow => Some(format!(
                "{slow} of {} samples were taken with the GPU's clock below {lowest}, and pausing \
                 did not raise it. {FIX}",
                rates.len()
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pausing_ends_while_it_does_not_help() {
        let mut throttle = Throttle::new(Hertz(1.5e9), Seconds(0.05));
        assert_eq!(throttle.warning(&[Hertz(2e9)]), None);
        let rates = [2.0, 1.0, 2.0, 1.0, 1.0, 1.0, 1.0, 1.0, 2.0, 1.0];
        let pauses = rates.map(|rate| u8::from(throttle.pause_at(Hertz(1e9 * rate)).is_some()));
        assert_eq!(pauses, [0, 1, 0, 1, 1, 1, 0, 0, 0, 1]);
        let warning = |rates: &[Hertz]| throttle.warning(rates).unwrap();
        assert!(warning(&[Hertz(2e9)]).contains("paused 5 times"));
        assert!(warning(&[Hertz(2e9), Hertz(1e9)]).starts_with("1 of 2 samples"));
    }
}
