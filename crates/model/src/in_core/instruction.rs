//! What the analysis needs to know of an instruction, in any instruction set.

/// The unit that an instruction computes on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Kind {
    Add,
    Multiply,
    MultiplyAdd,
    Divide,
    Root,
    /// Also minimum and maximum.
    Compare,
    Convert,
    Shuffle,
    /// A load or store of each lane at an address of its own.
    Gather,
    /// Any simple operation on vector registers.
    Logic,
    #[default]
    Integer,
    IntegerMultiply,
    IntegerDivide,
    /// A copy, load or store with no arithmetic.
    Move,
    Branch,
    Call(String),
}

/// A register, under one name for all its widths.
pub(super) type Register = String;

/// `constant + Σ factor × register`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Linear {
    pub constant: i64,
    pub terms: Vec<(Register, i64)>,
}

/// A load or a store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Access {
    pub address: Linear,
    pub bytes: usize,
    pub is_store: bool,
}

/// Where control goes after an instruction.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Flow {
    #[default]
    Next,
    /// To a label, or else on.
    Branch(String),
    Jump(String),
    Leave,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Instruction {
    pub text: String,
    /// The line of the source that it came from.
    pub line: Option<usize>,
    pub kind: Kind,
    /// The bytes that it computes on.
    pub bytes: usize,
    /// Those of each lane.
    pub element: usize,
    pub accesses: Vec<Access>,
    /// Apart from those in addresses.
    pub reads: Vec<Register>,
    pub writes: Vec<Register>,
    /// An integer register's new value, where that is linear in the old ones.
    pub sets: Option<(Register, Linear)>,
    pub flow: Flow,
}

impl Instruction {
    pub fn lanes(&self) -> usize {
        (self.bytes / self.element.max(1)).max(1)
    }

    pub fn flops(&self) -> usize {
        match self.kind {
            Kind::MultiplyAdd => 2 * self.lanes(),
            Kind::Add | Kind::Multiply | Kind::Divide | Kind::Root => self.lanes(),
            _ => 0,
        }
    }

    pub fn callee(&self) -> Option<&str> {
        match &self.kind {
            Kind::Call(name) => Some(name),
            _ => None,
        }
    }
}

impl Linear {
    pub fn of(register: &str, factor: i64, constant: i64) -> Self {
        Self {
            constant,
            terms: vec![(register.into(), factor)],
        }
    }

    #[must_use]
    pub fn plus(mut self, register: &str, factor: i64) -> Self {
        self.terms.push((register.into(), factor));
        self
    }
}

/// The operands of an instruction: its parts between commas that are in no brackets.
pub(super) fn split_operands(text: &str) -> Vec<&str> {
    let mut depth = 0;
    let parts = text.split(|letter| {
        match letter {
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => depth -= 1,
            _ => {}
        }
        letter == ',' && depth == 0
    });
    parts
        .map(str::trim)
        .filter(|part| !part.is_empty())
        .collect()
}

/// A decimal or hexadecimal number, with any mark of an immediate.
pub(super) fn number(text: &str) -> Option<i64> {
    let text = text.trim().trim_start_matches(['$', '#']);
    match text.strip_prefix("0x") {
        Some(digits) => i64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}
