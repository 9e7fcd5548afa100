//! A cell as it is written: each load and store goes to memory, in program order.

use kernroof_ir::{Access, LoopId, ValueId, Variable};

use crate::expression::{Dialect, Printer, c_type};
use crate::names;
use crate::walk::Hooks;
use crate::writer::{Writer, emit};

/// The hooks of the plain schedules, for a scope that has the counters.
pub(crate) struct PlainCell<'a> {
    pub printer: Printer<'a>,
    /// Where an instruction loads or stores, as a `char` pointer.
    pub address: &'a dyn Fn(ValueId) -> String,
    /// Whether a GPU's compiler must leave loads and stores in their order, whatever their types.
    pub is_volatile: bool,
    /// Takes the terms of the reductions.
    pub take_terms: fn(&mut Writer, Printer),
}

impl PlainCell<'_> {
    fn volatile(&self) -> &'static str {
        if self.is_volatile { "volatile " } else { "" }
    }
}

impl Hooks for PlainCell<'_> {
    fn counter(&self, writer: &mut Writer, value: ValueId, counter: LoopId) {
        let name = names::variable(self.printer.kernel, Variable::Counter(counter));
        self.printer.define(writer, value, "", &name);
    }

    fn load(&mut self, writer: &mut Writer, value: ValueId, _: &Access) {
        self.gather(writer, value);
    }

    fn gather(&self, writer: &mut Writer, value: ValueId) {
        let (ty, address) = (self.printer.body[value].ty, (self.address)(value));
        let element = match self.printer.dialect {
            Dialect::C => format!("*({ty}_element*)({address})"),
            Dialect::Cuda if self.printer.sweep.is_aligned() => {
                format!("*(const {}{}*)({address})", self.volatile(), c_type(ty))
            }
            Dialect::Cuda => format!("read_bytes<{}>({address})", c_type(ty)),
        };
        self.printer.define(writer, value, "", &element);
    }

    fn compute(&self, writer: &mut Writer, value: ValueId) {
        self.printer.compute(writer, value, "");
    }

    fn store(&self, writer: &mut Writer, at: ValueId, stored: ValueId) {
        let (ty, address) = (self.printer.body[at].ty, (self.address)(at));
        let (volatile, value) = (self.volatile(), self.printer.name(stored, ""));
        match self.printer.dialect {
            Dialect::C => emit!(writer, "*({ty}_element*)({address}) = {value};"),
            Dialect::Cuda if self.printer.sweep.is_aligned() => {
                emit!(writer, "*({volatile}{}*)({address}) = {value};", c_type(ty));
            }
            Dialect::Cuda => emit!(writer, "write_bytes<{}>({address}, {value});", c_type(ty)),
        }
    }

    fn reduce(&self, writer: &mut Writer) {
        (self.take_terms)(writer, self.printer);
    }
}
