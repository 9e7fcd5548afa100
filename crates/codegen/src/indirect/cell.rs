//! One cell of an indirect nest, in either language.

use std::ops::Range;

use kernroof_ir::{Guard, Limit, ValueId, Variable};

use super::SCHEDULE;
use crate::expression::{Dialect, Printer};
use crate::plain::PlainCell;
use crate::writer::{Writer, emit};
use crate::{Program, Sweep, indexing, names};

pub(super) struct Cell<'a> {
    sweep: &'a Sweep<'a>,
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
            sweep,
            printer,
            writer: printer.start(SCHEDULE),
            steering: printer.body.steering(),
            take_terms,
        }
    }

    /// A survey leaves the results of reductions alone.
    pub fn end_survey(&mut self) {
        if self.sweep.reduces() {
            self.writer.close_to(1);
            emit!(self.writer, "if (surveys) return;");
        }
    }

    pub fn finish(self, layout_words: Vec<i64>) -> Program {
        Program {
            source: self.writer.finish(),
            entry: names::entry(self.printer.kernel),
            layout_words,
        }
    }

    /// Steers and checks a cell, in a scope that has the passes and counters. What follows, until
    /// [`Self::close`], is left out for a bad cell and in a survey. `collect` takes the digest.
    pub fn open(&mut self, collect: &str) {
        let body = self.printer.body;
        let number = (self.sweep.order.iter().map(|it| it.0)).fold(None, |outer, it| match outer {
            None => Some(format!("n{it}")),
            Some(outer) => Some(format!("({outer}) * count{it} + n{it}")),
        });
        emit!(
            self.writer,
            "const long long cell = {};",
            number.unwrap_or("0".into())
        );
        emit!(self.writer, "do {{");
        let (sweep, guards, mut done) = (self.sweep, body.guards(), 0);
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
        let instructions = self.printer.body.iter();
        (instructions.filter(|it| it.1.varies && !self.steering[it.0.0])).map(|it| it.0)
    }

    /// Writes those instructions.
    pub fn work(&mut self, address: &dyn Fn(ValueId) -> String) {
        self.walk(address, false, 0..self.printer.body.len());
    }

    /// Writes those of some instructions that steer, or those that do not.
    fn walk(&mut self, address: &dyn Fn(ValueId) -> String, steers: bool, among: Range<usize>) {
        let mut hooks = PlainCell {
            sweep: self.sweep,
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
        emit!(
            self.writer,
            "if ((unsigned long long){index} >= {length}) {{ report(notes, {place}, {index}); break; }}"
        );
    }

    fn survey(&mut self, collect: &str) {
        let touches = self.printer.body.touches();
        emit!(self.writer, "if (surveys) {{");
        if !touches.is_empty() {
            let offsets = Vec::from_iter(touches.iter().map(|it| {
                let array = names::array(self.printer.kernel, it.array);
                format!("{} - {array}", address(self.sweep, it.at))
            }));
            let (writer, count) = (&mut self.writer, touches.len());
            emit!(
                writer,
                "const long long offsets[] = {{{}}};",
                offsets.join(", ")
            );
            emit!(
                writer,
                "unsigned long long digest = (cell + 1) * 0xd6e8feb86659fd93uLL;"
            );
            for at in 0..count {
                emit!(
                    writer,
                    "digest = (digest ^ offsets[{at}]) * 0x9e3779b97f4a7c15uLL, digest ^= digest >> 29;"
                );
                emit!(
                    writer,
                    "if (trace) ((long long*)trace)[cell * {count} + {at}] = offsets[{at}];"
                );
            }
            writer.line(collect);
        }
        emit!(self.writer, "break;");
        self.writer.close(1);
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
        format!(
            "{} * stride{}_{axis}",
            printer.name(index, ""),
            site.array.0
        )
    });
    let array = names::array(printer.kernel, site.array);
    format!("{array} + ({})", Vec::from_iter(terms).join(" + "))
}
