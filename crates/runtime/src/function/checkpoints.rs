//! Which states to keep, and which steps to take again, so that the way back fits a budget.
//!
//! The way there saves the state at even intervals. The way back takes the intervals from last to first. It
//! cuts each from its end into stretches that the tape has room for, and finds their first states by binomial
//! checkpointing (Griewank and Walther, 2000) in spare states of its own. So it changes nothing that was
//! saved, and can be gone again.

use std::iter::successors;

/// Restoring a state and starting a run take as long as so many steps: plain ones, and fused ones.
const RESTART_STEPS: [f64; 2] = [1.0, 4.0];
/// Taping and going back take several times as long as all steps. So this share of them hardly counts, and
/// is worth less memory.
const TOLERATED_SHARE: f64 = 0.05;

/// What the memory for the way back is spent on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Checkpoints {
    pub steps: u64,
    /// The states that the way there saves, beside the first.
    pub saved: u64,
    /// The states that the way back can keep.
    pub spare: u64,
    /// The steps that the tape holds.
    pub taped: u64,
}

/// The bytes that they are chosen by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Room {
    pub state: u64,
    /// For one step.
    pub tape: u64,
    /// For all steps.
    pub least_tape: u64,
    pub budget: u64,
    /// Whether the way there may pause to save.
    pub may_save: bool,
    pub is_fused: bool,
}

/// Where a state is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kept {
    Given,
    Saved(u64),
    Spare(u64),
}

/// What the way back does next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Action {
    /// Makes that state, which precedes this step, the current one.
    Restore(Kept, u64),
    Keep(Kept, u64),
    Advance(std::ops::Range<u64>),
    /// Tapes these steps, and goes back through them.
    Reverse(std::ops::Range<u64>),
}

impl Checkpoints {
    /// The least that works.
    pub fn least(steps: u64) -> Self {
        Self {
            steps,
            saved: 0,
            spare: 0,
            taped: 1,
        }
    }

    /// The smallest of the nearly quickest that fit, or else the least.
    pub fn within(steps: u64, room: Room) -> Self {
        let counts = |most: u64| {
            let rising = successors(Some(0), |&count: &u64| {
                Some((count + 1).max(count + count / 8))
            });
            rising.take_while(move |&count| count < most).chain([most])
        };
        let mut all = vec![Self::least(steps)];
        for taped in counts(steps.min(room.budget / room.tape.max(1))).skip(1) {
            let left = (room.budget).saturating_sub((taped * room.tape).max(room.least_tape));
            let states = left / room.state.max(1);
            let most = states.min(steps.div_ceil(taped) - 1);
            for saved in counts(most * u64::from(room.may_save)) {
                let own = Self {
                    steps,
                    saved,
                    spare: 0,
                    taped,
                }
                .without_empty_intervals();
                let useful = own.interval().div_ceil(taped).saturating_sub(2);
                let spares = counts(useful.min(most - own.saved));
                all.extend(spares.map(|spare| Self { spare, ..own }));
            }
        }
        let cost = |own: &Self| own.cost(RESTART_STEPS[usize::from(room.is_fused)]);
        let best = all.iter().map(cost).fold(f64::INFINITY, f64::min);
        all.retain(|own| cost(own) <= best + TOLERATED_SHARE * steps as f64);
        (all.into_iter().min_by_key(|own| own.bytes(room))).unwrap_or(Self::least(steps))
    }

    pub fn bytes(&self, room: Room) -> u64 {
        (self.saved + self.spare) * room.state + (self.taped * room.tape).max(room.least_tape)
    }

    /// The steps from one saved state to the next.
    pub fn interval(&self) -> u64 {
        self.steps.div_ceil(self.saved + 1).max(1)
    }

    fn without_empty_intervals(self) -> Self {
        let saved = self.steps.div_ceil(self.interval()).saturating_sub(1);
        Self { saved, ..self }
    }

    /// In steps, apart from those that are taped.
    fn cost(&self, restart: f64) -> f64 {
        let of_interval = |steps: u64| {
            let (stretches, states) = (steps.div_ceil(self.taped) as f64, self.spare + 1);
            let repeats = repeats(stretches, states);
            let again = repeats as f64 * stretches - reach(states + 1, repeats - 1);
            // The first stretch is the short one, and is passed at least once unless it is the only one.
            let passes = if self.spare == 0 {
                repeats
            } else {
                repeats.min(1)
            };
            let lacking = passes as u64 * (steps.next_multiple_of(self.taped) - steps);
            let restarts = stretches + f64::from(u8::from(self.saved > 0));
            again * self.taped as f64 - lacking as f64 + restarts * restart
        };
        let (interval, saved) = (self.interval(), self.saved);
        saved as f64 * of_interval(interval) + of_interval(self.steps - saved * interval)
    }

    /// Has the way back gone, unless `act` fails.
    pub fn go_back<E>(&self, mut act: impl FnMut(Action) -> Result<(), E>) -> Result<(), E> {
        let saved =
            (1..=self.saved).map(|number| (Kept::Saved(number - 1), number * self.interval()));
        let mut kept = Vec::from_iter([(Kept::Given, 0)].into_iter().chain(saved));
        let (mut end, mut spare, mut current) = (self.steps, 0, None);
        while let Some(&(state, start)) = kept.last().filter(|_| end > 0) {
            if current.take() != Some(start) {
                act(Action::Restore(state, start))?;
            }
            let (stretches, free) = ((end - start).div_ceil(self.taped), self.spare - spare);
            let skipped = if free == 0 {
                stretches - 1
            } else {
                split(stretches, free + 1)
            };
            let middle = start.max(end.saturating_sub((stretches - skipped) * self.taped));
            if skipped > 0 {
                act(Action::Advance(start..middle))?;
            }
            if skipped + 1 < stretches {
                act(Action::Keep(Kept::Spare(spare), middle))?;
                kept.push((Kept::Spare(spare), middle));
                (spare, current) = (spare + 1, Some(middle));
                continue;
            }
            act(Action::Reverse(middle..end))?;
            end = middle;
            if end == start {
                spare -= u64::from(matches!(kept.pop(), Some((Kept::Spare(_), _))));
            }
        }
        Ok(())
    }
}

/// The most stretches that so many `states` serve, if each is passed at most `repeats` times.
fn reach(states: u64, repeats: i64) -> f64 {
    let Ok(repeats) = u64::try_from(repeats) else {
        return 0.0;
    };
    let (few, many) = (states.min(repeats), states.max(repeats));
    let factors = (1..=few).map(|count| (many + count) as f64 / count as f64);
    factors.product::<f64>().round()
}

fn repeats(stretches: f64, states: u64) -> i64 {
    if states == 1 {
        return stretches as i64 - 1;
    }
    (0..)
        .find(|&repeats| reach(states, repeats) >= stretches)
        .unwrap_or(0)
}

/// The stretches to pass before the next state is kept.
fn split(stretches: u64, states: u64) -> u64 {
    let repeats = repeats(stretches as f64, states);
    let rest = stretches as f64 - reach(states - 1, repeats);
    (reach(states, repeats - 2).max(rest).max(1.0) as u64).min(stretches - 1)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    /// Checks each action against the states, and gives the steps that are taken again.
    fn advanced(own: Checkpoints) -> u64 {
        let saved = (0..own.saved)
            .map(|number| (format!("Saved({number})"), (number + 1) * own.interval()));
        let mut states = HashMap::<_, _>::from_iter(saved.chain([("Given".into(), 0)]));
        let (mut current, mut end, mut advanced) = (None, own.steps, 0);
        let Ok(()) = own.go_back(|action| {
            match action {
                Action::Restore(kept, step) => {
                    current = Some(step).filter(|_| states[&format!("{kept:?}")] == step)
                }
                Action::Keep(kept, step) => {
                    assert!(
                        current == Some(step) && matches!(kept, Kept::Spare(at) if at < own.spare)
                    );
                    states.insert(format!("{kept:?}"), step);
                }
                Action::Advance(steps) => {
                    assert_eq!(current.replace(steps.end), Some(steps.start));
                    advanced += steps.end - steps.start;
                }
                Action::Reverse(steps) => {
                    assert_eq!((current.take(), end), (Some(steps.start), steps.end));
                    assert!((1..=own.taped).contains(&(steps.end - steps.start)));
                    end = steps.start;
                }
            }
            Ok::<_, std::convert::Infallible>(())
        });
        assert_eq!(end, 0);
        advanced
    }

    #[test]
    fn every_budget_goes_back_through_each_step_once_from_its_true_state() {
        for (steps, may_save) in (1..70)
            .chain([500, 1001])
            .zip([true, false].into_iter().cycle())
        {
            for budget in [0, 2, 7, 12, 30, 110, 5000] {
                let room = Room {
                    state: 5,
                    tape: 2,
                    least_tape: 2,
                    budget,
                    may_save,
                    is_fused: steps % 3 == 0,
                };
                let own = Checkpoints::within(steps, room);
                assert!(own.bytes(room) <= budget.max(2) && (may_save || own.saved == 0));
                advanced(own);
            }
        }
    }

    #[test]
    fn only_the_steps_that_the_tape_has_no_room_for_are_taken_again() {
        let own = Checkpoints {
            steps: 57,
            saved: 2,
            spare: 0,
            taped: 13,
        };
        assert_eq!(advanced(own), 3 * (19 - 13));
        assert_eq!(own.cost(0.5), 18.0 + 9.0 * 0.5);
    }

    #[test]
    fn no_other_order_takes_fewer_steps_again() {
        // By spare states and steps, from trying every place for the first state.
        let mut fewest = vec![Vec::from_iter(
            (0..40u64).map(|steps| steps * steps.saturating_sub(1) / 2),
        )];
        for spare in 1..5 {
            let mut row = vec![0, 0];
            for steps in 2..40 {
                let with =
                    |first: usize| first as u64 + row[first] + fewest[spare - 1][steps - first];
                let least = (1..steps).map(with).min().unwrap();
                let own = Checkpoints {
                    spare: spare as u64,
                    ..Checkpoints::least(steps as u64)
                };
                assert_eq!(advanced(own), least);
                assert_eq!(own.cost(4.0), (least + 4 * steps as u64) as f64);
                row.push(least);
            }
            fewest.push(row);
        }
    }
}
