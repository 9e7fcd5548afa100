//! The thing that is timed.

use std::convert::Infallible;

/// Work that can be repeated. Any closure that returns `()` or a `Result` is one.
pub trait Workload {
    /// What a failed or interrupted call gives.
    type Error;

    /// The timed call. It may queue GPU work without waiting for it.
    fn run(&mut self) -> Result<(), Self::Error>;

    /// Waits for what `run` left to other threads of the host, such as an asynchronous runtime's.
    /// It follows every call. It counts as CPU time, but not as a GPU call's host time.
    fn finish(&mut self) -> Result<(), Self::Error> {
        Ok(())
    }

    /// Untimed preparation before each call. Whoever defines it also defines `has_setup`.
    fn setup(&mut self) -> Result<(), Self::Error> {
        Ok(())
    }

    /// Whether `setup` has to come before every call, which rules out an inner loop on the CPU.
    fn has_setup(&self) -> bool {
        false
    }

    /// Whether only a part of each call counts. Whoever says so also defines `run_marked`.
    fn marks_its_part(&self) -> bool {
        false
    }

    /// Like `run`, but calls `mark` once where the part that counts starts, and once where it
    /// stops. `mark` may wait for the GPU.
    fn run_marked(&mut self, mark: &mut dyn FnMut(Mark)) -> Result<(), Self::Error> {
        mark(Mark::Start);
        self.run()?;
        mark(Mark::Stop);
        Ok(())
    }

    /// Called between samples, untimed. An error ends the measurement.
    fn check_interrupt(&mut self) -> Result<(), Self::Error> {
        Ok(())
    }

    /// Is shown the GPU's work in each call that counts, if CUPTI is the timer.
    #[doc(hidden)]
    fn observe(&mut self, _call: &[kernroof_cuda::Operation]) {}

    /// Wraps each wait for the GPU, so that an interpreter can release its lock meanwhile.
    fn while_waiting<T: Send>(&mut self, wait: impl FnOnce() -> T + Send) -> T {
        wait()
    }
}

/// An end of the part of a call that counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// What follows counts.
    Start,
    /// What follows does not.
    Stop,
}

/// Makes a call, and passes on exactly one start and then one stop, whatever the workload marks.
pub(crate) fn run_part<W: Workload>(
    workload: &mut W,
    mut on_mark: impl FnMut(Mark),
) -> Result<(), W::Error> {
    let mut due = [Mark::Start, Mark::Stop].into_iter().peekable();
    workload.run_marked(&mut |mark| due.next_if_eq(&mark).into_iter().for_each(&mut on_mark))?;
    due.for_each(on_mark);
    workload.finish()
}

/// What a closure may return to be a [`Workload`].
pub trait Outcome {
    /// The error that it can hold.
    type Error;

    /// Success or that error.
    fn into_result(self) -> Result<(), Self::Error>;
}

impl Outcome for () {
    type Error = Infallible;

    fn into_result(self) -> Result<(), Infallible> {
        Ok(())
    }
}

impl<T, E> Outcome for Result<T, E> {
    type Error = E;

    fn into_result(self) -> Result<(), E> {
        // Otherwise the optimiser could drop the work along with its unused value.
        self.map(|value| drop(std::hint::black_box(value)))
    }
}

impl<F: FnMut() -> R, R: Outcome> Workload for F {
    type Error = R::Error;

    #[inline]
    fn run(&mut self) -> Result<(), R::Error> {
        self().into_result()
    }
}

/// A workload that calls `setup`, untimed, before each `run`.
pub fn with_setup<E>(
    setup: impl Workload<Error = E>,
    run: impl Workload<Error = E>,
) -> impl Workload<Error = E> {
    WithSetup { setup, run }
}

struct WithSetup<S, R> {
    setup: S,
    run: R,
}

impl<S: Workload, R: Workload<Error = S::Error>> Workload for WithSetup<S, R> {
    type Error = S::Error;

    fn setup(&mut self) -> Result<(), S::Error> {
        self.setup.run()?;
        self.setup.finish()?;
        self.run.setup()
    }

    fn has_setup(&self) -> bool {
        true
    }

    delegate::delegate! {
        to self.run {
            fn run(&mut self) -> Result<(), S::Error>;
            fn finish(&mut self) -> Result<(), S::Error>;
            fn marks_its_part(&self) -> bool;
            fn run_marked(&mut self, mark: &mut dyn FnMut(Mark)) -> Result<(), S::Error>;
            fn check_interrupt(&mut self) -> Result<(), S::Error>;
            fn while_waiting<T: Send>(&mut self, wait: impl FnOnce() -> T + Send) -> T;
        }
    }
}
