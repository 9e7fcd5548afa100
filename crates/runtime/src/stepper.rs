//! One step of any block of cells: by vectors, and by the shell's code near a border.

use kernroof_codegen::cpu::{Axis, Schedule};
use kernroof_codegen::{Rule, Shell};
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
pub(crate) struct Turn([Words; 2]);

impl Stepper {
    /// For blocks of so many `planes`, or of all if that is zero.
    pub fn new(
        backend: &Backend,
        rule: &Rule,
        shell: Option<Shell>,
        planes: i64,
    ) -> Result<Self, Error> {
        let schedule = Schedule::within_caches(rule, this_cpu(), planes);
        let inner = [0, 1, 2].map(|axis| {
            let ([below, above], cells) = (rule.margins(axis), rule.counts()[axis]);
            [below, cells - above]
        });
        let shell = shell.map(|shell| backend.compile_shell(shell));
        Ok(Self {
            axes: Axis::all(rule, schedule),
            loops: rule.sweep().order().len(),
            vectors: backend.compile(rule.sweep(), schedule)?,
            shell: shell.transpose()?.map(|code| (code, inner)),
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
    /// As for [`Code::run_words`]. The block has at least a unit of each axis.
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
