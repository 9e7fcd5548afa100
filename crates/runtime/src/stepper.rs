//! One step of any block of cells: by vectors, and by the shell's code near a border.

use kernroof_codegen::cpu::{Axis, Schedule};
use kernroof_codegen::{Rule, Shell, Sweep};
use kernroof_ir::Rotation;
use kernroof_schedule::this_cpu;

use crate::arguments::Words;
use crate::cpu::{Backend, Code};
use crate::reduce::Partials;
use crate::{Arguments, Error};

/// The first cell and the one after the last, along z, y and x.
pub(crate) type Block = [[i64; 2]; 3];

pub(crate) struct Stepper {
    pub axes: [Axis; 3],
    loops: usize,
    pub vectors: Code,
    /// The code for any cell, and the cells that do not need it.
    shell: Option<(Code, Block)>,
}

/// The words of one step: for the vectors, and for the shell.
#[derive(Default)]
pub(crate) struct Turn([Words; 2]);

impl Turn {
    /// It moves only the words that are in use, which a clone would not.
    pub fn copy_from(&mut self, other: &Self) {
        for (words, others) in self.0.iter_mut().zip(&other.0) {
            words.clear();
            words.extend_from_slice(others);
        }
    }

    /// Makes the code find the array of this number at `address`.
    pub fn place(&mut self, array: usize, address: u64) {
        for words in &mut self.0 {
            words[array] = address;
        }
    }

    /// Makes the code find the array of this number so many `bytes` earlier.
    pub fn move_back(&mut self, array: usize, bytes: i64) {
        for words in &mut self.0 {
            words[array] = words[array].wrapping_add_signed(-bytes);
        }
    }
}

/// What belongs to each of up to three loops, along z, y and x. Two loops have no y, and one has only x.
pub(crate) fn by_axis<T: Copy>(by_loop: &[T], absent: T) -> [T; 3] {
    match *by_loop {
        [x] => [absent, absent, x],
        [z, x] => [z, absent, x],
        [z, y, x] => [z, y, x],
        _ => [absent; 3],
    }
}

impl Stepper {
    /// For blocks of so many `planes`, or of all if that is zero.
    pub fn new(
        backend: &Backend,
        rule: &Rule,
        shell: Option<Shell>,
        planes: i64,
    ) -> Result<Self, Error> {
        let inner = [0, 1, 2].map(|axis| {
            let ([below, above], cells) = (rule.margins(axis), rule.counts()[axis]);
            [below, cells - above]
        });
        let sweep = rule.sweep();
        Ok(Self {
            axes: Axis::all(rule, Schedule::within_caches(sweep, this_cpu(), planes)),
            ..Self::of_sweep(backend, sweep, shell.map(|shell| (shell, inner)), planes)?
        })
    }

    /// For a sweep of independent cells. The `shell` comes with the cells that do not need it.
    pub fn of_sweep(
        backend: &Backend,
        sweep: &Sweep,
        shell: Option<(Shell, Block)>,
        planes: i64,
    ) -> Result<Self, Error> {
        let schedule = Schedule::within_caches(sweep, this_cpu(), planes);
        let ([z, y, x], unit) = (by_axis(&sweep.counts(), 1), schedule.narrowest_block());
        let shell =
            shell.map(|(shell, inner)| backend.compile_shell(shell).map(|code| (code, inner)));
        Ok(Self {
            axes: [Axis::new(z, 1), Axis::new(y, 1), Axis::new(x, unit)],
            loops: sweep.order().len(),
            vectors: backend.compile(sweep, schedule)?,
            shell: shell.transpose()?,
        })
    }

    /// The words of the step that follows `steps` others, with the results of one `part` of `partials`.
    pub fn turn(
        &self,
        arguments: &Arguments,
        rotation: &Rotation,
        steps: u64,
        partials: &Partials,
        part: usize,
    ) -> Turn {
        let shell = self.shell.as_ref().map_or(&self.vectors, |(code, _)| code);
        Turn([&self.vectors, shell].map(|code| {
            let mut words = partials.words_of(part, &code.words(arguments));
            rotation.rotate(&mut words, steps);
            words
        }))
    }

    /// # Safety
    /// As for [`Code::run_words`]. Without a shell, the block has at least a unit of each axis.
    pub unsafe fn run(&self, Turn([for_vectors, for_shell]): &Turn, block: Block) {
        let call = |code: &Code, words: &Words, [z, y, x]: Block| {
            let block = match self.loops {
                1 => [x, x, x],
                2 => [z, x, x],
                _ => [z, y, x],
            };
            // SAFETY: the caller's promise; the arrays of a cycle lie alike.
            unsafe { code.run_words(words, block.as_flattened()) }
        };
        let Some((shell, inner)) = &self.shell else {
            return call(&self.vectors, for_vectors, block);
        };
        let inner = [0, 1, 2].map(|axis| {
            let ([first, end], [low, high]) = (block[axis], inner[axis]);
            [first.max(low), end.min(high)]
        });
        if (inner.iter().zip(&self.axes)).any(|([first, end], axis)| end - first < axis.unit) {
            return call(shell, for_shell, block);
        }
        call(&self.vectors, for_vectors, inner);
        let mut rest = block;
        for axis in 0..3 {
            let ([first, end], [low, high]) = (block[axis], inner[axis]);
            for side in [[first, low], [high, end]] {
                if side[0] < side[1] {
                    rest[axis] = side;
                    call(shell, for_shell, rest);
                }
            }
            rest[axis] = inner[axis];
        }
    }
}
