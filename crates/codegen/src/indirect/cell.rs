//! One cell of an indirect nest, in either language.

use std::ops::Range;

use kernroof_ir::{Guard, Limit, LoopId, ValueId, Variable};

use crate::expression::{Dialect, Printer};
use crate::plain::PlainCell;
use crate::sweep::Sweep;
use crate::writer::{Writer, emit, list};
use crate::{indexing, names};

/// The schedule, in words.
pub const SCHEDULE: &str = "cell by cell, with each index checked";

/// The sums that a GPU's threads add their digests to, so that they seldom wait for each other.
pub const DIGESTS: usize = 512;

/// The words that follow [`Generated::layout_words`](crate::Generated::layout_words).
#[derive(Clone, Copy, Debug, Default)]
pub struct GuardWords {
    /// The address of 8-byte words, aligned to 16 and zero at first. A failed guard sets the first to
    /// `1 + cell * guards + guard`, and the second to its subscript. The digests follow: one on a CPU.
    pub notes: u64,
    /// Only check and digest.
    pub surveys: bool,
    /// Zero, or where a survey writes the byte offset of each touch of each cell.
    pub trace: u64,
}

impl GuardWords {
    pub(super) const NAMES: [&str; 3] = ["notes", "surveys", "trace"];

    /// As arguments.
    pub fn words(self) -> [i64; 3] {
        [self.notes as i64, self.surveys.into(), self.trace as i64]
    }
}

pub(super) struct Cell<'a> {
    pub printer: Printer<'a>,
    pub writer: Writer,
    /// By value.
    pub steering: Vec<bool>,
    take_terms: fn(&mut Writer, Printer),
}

impl<'a> Cell<'a> {
    pub fn new(sweep: &'a Sweep, dialect: Dialect, take_terms: fn(&mut Writer, Printer)) -> Self {
        let printer = Printer::new(dialect, sweep);
        Self {
            printer,
            writer: printer.start(SCHEDULE),
            steering: printer.body.steering(),
            take_terms,
        }
    }

    /// A survey leaves the results of reductions alone.
    pub fn end_survey(&mut self) {
        if self.printer.sweep.reduces() {
            self.writer.close_to(1);
            emit!(self.writer, "if (surveys) return;");
        }
    }

    /// Steers and checks a cell, in a scope that has the passes and counters. What follows, until
    /// [`Self::close`], is left out for a bad cell and in a survey. `collect` takes the digest.
    pub fn open(&mut self, collect: &str) {
        let Printer { sweep, body, .. } = self.printer;
        let number = (sweep.order.iter()).fold(None, |outer, LoopId(at)| match outer {
            None => Some(format!("n{at}")),
            Some(outer) => Some(format!("({outer}) * count{at} + n{at}")),
        });
        let (number, guards, mut done) = (number.unwrap_or("0".into()), body.guards(), 0);
        emit!(self.writer, "const long long cell = {number};\ndo {{");
        let address = &|at| address(sweep, at);
        for (at, guard) in guards.iter().enumerate() {
            self.walk(address, true, done..guard.before.0);
            self.guard(guard, &format!("cell * {} + {}", guards.len(), at + 1));
            done = guard.before.0;
        }
        self.walk(address, true, done..body.len());
        self.survey(collect);
    }

    /// The instructions of a cell that steer nothing.
    pub fn working(&self) -> impl Iterator<Item = ValueId> {
        let varying = self.printer.sweep.varying().map(|(value, _)| value);
        varying.filter(|value| !self.steering[value.0])
    }

    /// Writes those instructions.
    pub fn work(&mut self, address: &dyn Fn(ValueId) -> String) {
        self.walk(address, false, 0..self.printer.body.len());
    }

    /// Writes those of some instructions that steer, or those that do not.
    fn walk(&mut self, address: &dyn Fn(ValueId) -> String, steers: bool, among: Range<usize>) {
        let mut hooks = PlainCell {
            printer: self.printer,
            address,
            is_volatile: false,
            take_terms: self.take_terms,
        };
        let is_wanted = |ValueId(at)| among.contains(&at) && self.steering[at] == steers;
        (self.printer).walk_only(&mut self.writer, &mut hooks, is_wanted);
    }

    pub fn close(&mut self) {
        emit!(self.writer, "}} while (0);");
    }

    fn guard(&mut self, guard: &Guard, place: &str) {
        let index = self.printer.name(guard.index, "");
        let length = match guard.limit {
            Limit::Table(length) => length.to_string(),
            Limit::Axis(array, axis) => {
                names::variable(self.printer.kernel, Variable::Extent(array, axis))
            }
        };
        let is_outside = format!("(unsigned long long){index} >= {length}");
        let report = format!("report(notes, {place}, {index})");
        emit!(self.writer, "if ({is_outside}) {{ {report}; break; }}");
    }

    fn survey(&mut self, collect: &str) {
        let (printer, writer) = (self.printer, &mut self.writer);
        let touches = printer.body.touches();
        emit!(writer, "if (surveys) {{");
        if let count @ 1.. = touches.len() {
            let offsets = list(touches.iter().map(|touch| {
                let array = names::array(printer.kernel, touch.array);
                format!("{} - {array}", address(printer.sweep, touch.at))
            }));
            emit!(writer, "const long long offsets[] = {{{offsets}}};");
            writer.line("unsigned long long digest = (cell + 1) * 0xd6e8feb86659fd93uLL;");
            for at in 0..count {
                emit!(
                    writer,
                    "digest = (digest ^ offsets[{at}]) * 0x9e3779b97f4a7c15uLL, digest ^= digest >> 29;
                     if (trace) ((long long*)trace)[cell * {count} + {at}] = offsets[{at}];"
                );
            }
            writer.line(collect);
        }
        emit!(writer, "break;");
        writer.close(1);
    }
}

/// Where the instruction `at` loads or stores, as a `char` pointer.
pub(super) fn address(sweep: &Sweep, at: ValueId) -> String {
    let printer = Printer::new(Dialect::C, sweep);
    let op = &printer.body[at].op;
    let Some(site) = op.site() else {
        return indexing::address(sweep, op.access().expect("it loads or stores"));
    };
    let terms = site.subscripts.iter().enumerate().map(|(axis, &index)| {
        let index = printer.name(index, "");
        format!("{index} * stride{}_{axis}", site.array.0)
    });
    let array = names::array(printer.kernel, site.array);
    format!("{array} + ({})", Vec::from_iter(terms).join(" + "))
}
