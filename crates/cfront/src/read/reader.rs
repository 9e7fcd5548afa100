//! The reader's state, and what all its parts need: names, findings, and going back.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use kernroof_ir::outline::Term;
use kernroof_ir::{Interval, Type};
use lang_c::ast::FunctionDefinition;
use lang_c::span::{Node, Span};

use super::ctype::{Base, CType, Record};
use super::findings::{Finding, Note, Requirement, Rule};
use super::names::{Binding, Declared, Meaning, Outer, Provided, Roles, plain_name};
use super::state::{Frame, State};
use super::values::{Doubt, Known};
use crate::error::{Position, Reason, Refusal, Result, within};
use crate::limits::{self, Effort};
use crate::prove::{Context, Prover};
use crate::routine::{Array, BY_DATA, Numeric, Statement, Variable};
use crate::text::{Syntax, spelled};

/// The scopes that are always open: undeclared names, and the file's declarations.
pub const UNDECLARED: usize = 0;
const FILE: usize = 1;

pub struct Reader<'a> {
    pub syntax: &'a Syntax,
    /// The values of `-D`.
    pub given: &'a BTreeMap<String, i64>,
    /// The same by their plain names.
    pub plainly_given: HashMap<String, i64>,
    pub roles: Roles,
    pub records: Vec<Record>,
    /// The structs that need their layout in the text, and those whose arrays lie apart from them.
    pub laid_out: HashSet<Arc<str>>,
    pub taken_apart: Vec<(Arc<str>, Span)>,
    /// By its array: the members of a struct that stands alone.
    pub objects: HashMap<usize, BTreeMap<String, Binding>>,
    /// The names of the members that the source uses.
    pub selected: HashSet<&'a str>,
    /// The sizes that are no variables of the source, by their plain names.
    pub unnamed: HashMap<String, Binding>,
    /// By where it starts: whether a side of a branch that is read several times stays in the text.
    pub sides: HashMap<usize, bool>,
    /// Where the cases start that stand directly in their switch.
    pub cases: HashSet<usize>,
    /// How many tests of data have been read.
    pub decisions: i64,
    pub functions: HashMap<&'a str, &'a Node<FunctionDefinition>>,
    /// The functions that have loops, or call one that has.
    pub with_loops: HashSet<&'a str>,
    pub scopes: Vec<HashMap<&'a str, Binding>>,
    pub outer: Vec<Outer>,
    pub variables: Vec<Variable>,
    /// Those of them that are globals, each with whether it is `static`.
    pub globals: Vec<(usize, bool)>,
    pub pointers: Vec<Declared>,
    /// Each outer pointer starts at the array of the same number.
    pub arrays: Vec<Array>,
    pub frame: Frame,
    pub state: State,
    pub context: Arc<Context>,
    /// The statements of the innermost open block so far.
    pub block: Vec<Statement>,
    pub log: Vec<Finding>,
    /// What each [`Doubt::Unproved`] stands for.
    unproved: Vec<Requirement>,
    effort: Effort,
    /// Counts toward [`limits::READING`].
    pub work: usize,
}

/// A place to come back to, with the lengths that the lists had there.
#[derive(Clone)]
pub struct Mark {
    pub state: State,
    pub context: Arc<Context>,
    pub frame: Frame,
    scopes: usize,
    pub block: usize,
    pub log: usize,
}

impl<'a> Reader<'a> {
    pub fn new(syntax: &'a Syntax, given: &'a BTreeMap<String, i64>, proving: usize) -> Self {
        let plain = given.iter().map(|(name, &value)| (plain_name(name), value));
        let selections = (syntax.tokens.windows(2)).filter(|pair| pair[0].is_any(&[".", "->"]));
        let mut reader = Self {
            syntax,
            given,
            plainly_given: plain.collect(),
            roles: Roles::default(),
            records: Vec::new(),
            laid_out: HashSet::new(),
            taken_apart: Vec::new(),
            objects: HashMap::new(),
            selected: selections.map(|pair| &*pair[1].text).collect(),
            unnamed: HashMap::new(),
            sides: HashMap::new(),
            cases: HashSet::new(),
            decisions: 0,
            functions: HashMap::new(),
            with_loops: HashSet::new(),
            scopes: vec![HashMap::new()],
            outer: Vec::new(),
            variables: Vec::new(),
            globals: Vec::new(),
            pointers: Vec::new(),
            arrays: Vec::new(),
            frame: Frame {
                first_scope: FILE,
                ..Frame::default()
            },
            state: State::default(),
            context: Arc::default(),
            block: Vec::new(),
            log: Vec::new(),
            unproved: Vec::new(),
            effort: Effort::new(proving),
            work: 0,
        };
        reader.new_array("", Numeric::from(Type::Int32).into(), Position::default());
        reader.arrays[BY_DATA].contents = Some(Interval::new(-1, 0));
        reader
    }

    pub fn at(&self, span: Span) -> Position {
        self.syntax.at(span)
    }

    /// The tokens of a node.
    pub fn spell(&self, span: Span) -> String {
        spelled(self.syntax.tokens(span))
    }

    /// The same with the number in the place of each `sizeof`.
    pub fn edited(&self, span: Span) -> String {
        let range = self.syntax.range(span);
        let mut words = Vec::from_iter(self.syntax.tokens(span).iter().map(|own| &*own.text));
        if !words.contains(&"sizeof") {
            return words.join(" ");
        }
        for finding in &self.log {
            if let Finding::Edit(tokens, text) = finding
                && (range.contains(&tokens.start) && tokens.end <= range.end)
            {
                words[tokens.start - range.start..tokens.end - range.start].fill("");
                words[tokens.start - range.start] = text;
            }
        }
        words.join(" ")
    }

    pub fn mentions(&self, span: Span, words: &[&str]) -> bool {
        let mut tokens = self.syntax.tokens(span).iter();
        tokens.any(|token| token.is_any(words))
    }

    pub fn refuse<T>(&self, reason: Reason, span: Span) -> Result<T> {
        Err(reason.at(self.at(span)))
    }

    pub fn unsupported<T>(&self, what: &'static str, fix: &'static str, span: Span) -> Result<T> {
        self.refuse(Reason::Unsupported { what, fix }, span)
    }

    /// The value of `what`, or else a refusal.
    pub fn followed<T>(&self, value: Option<T>, what: &'static str, span: Span) -> Result<T> {
        value.ok_or_else(|| Reason::NotFollowed(what).at(self.at(span)))
    }

    pub fn spend(&mut self, work: usize, span: Span) -> Result<()> {
        self.work += work;
        let at = self.at(span);
        within(self.work, limits::READING, "steps of reading", at)
    }

    pub fn mark(&mut self) -> Mark {
        self.work += self.state.integers.len() + self.state.pointers.len();
        Mark {
            state: self.state.clone(),
            context: self.context.clone(),
            frame: self.frame,
            scopes: self.scopes.len(),
            block: self.block.len(),
            log: self.log.len(),
        }
    }

    pub fn undo(&mut self, mark: Mark) {
        self.restore(mark.state);
        (self.context, self.frame) = (mark.context, mark.frame);
        self.scopes.truncate(mark.scopes);
        self.block.truncate(mark.block);
        self.log.truncate(mark.log);
    }

    /// Gives the state that it replaces.
    pub fn restore(&mut self, mut state: State) -> State {
        state.integers.resize(self.variables.len(), None);
        state.pointers.resize(self.pointers.len(), None);
        std::mem::replace(&mut self.state, state)
    }

    /// Runs `read`, and takes back all that it did if it fails.
    pub fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mark = self.mark();
        read(self).inspect_err(|_| self.undo(mark))
    }

    /// Runs `read` only for its result.
    pub fn rehearse<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let mark = self.mark();
        let result = read(self);
        self.undo(mark);
        result
    }

    /// Runs `read`, and gives the statements that it made too.
    pub fn collect<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> (T, Vec<Statement>) {
        let around = std::mem::take(&mut self.block);
        (read(self), std::mem::replace(&mut self.block, around))
    }

    pub fn scoped<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        self.scopes.push(HashMap::new());
        let result = read(self);
        self.scopes.pop();
        result
    }

    /// Runs `read` as if no jump were under way.
    pub fn without_jumps<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let jumps = std::mem::take(&mut self.state.jumps);
        let result = read(self);
        self.state.jumps = jumps;
        result
    }

    /// For the current place.
    pub fn prover(&self) -> Prover<'_> {
        Prover {
            context: &self.context,
            arrays: &self.arrays,
            effort: &self.effort,
        }
    }

    pub fn find(&self, name: &str) -> Option<&Binding> {
        let own = self.scopes[self.frame.first_scope..].iter().rev();
        let mut visible = own.chain([&self.scopes[FILE], &self.scopes[UNDECLARED]]);
        visible.find_map(|scope| scope.get(name))
    }

    pub fn meaning(&self, name: &str) -> Option<&Meaning> {
        Some(&self.find(name)?.meaning)
    }

    /// The meaning of a name that the text uses.
    pub fn look_up(&mut self, name: &str, span: Span) -> Result<Meaning> {
        match self.find(name).cloned() {
            Some(binding) => self.used(binding),
            None => self.refuse(Reason::Undeclared(name.into()), span),
        }
    }

    pub fn used(&mut self, Binding { meaning, outer }: Binding) -> Result<Meaning> {
        if let Meaning::Unusable(refusal) = meaning {
            return Err(refusal);
        }
        let is_called = self.frame.calls > 0;
        (self.log).extend(outer.map(|outer| Finding::Uses { outer, is_called }));
        Ok(meaning)
    }

    /// Whether the log asks for a size from `start` on.
    pub fn lacks_size(&self, start: usize) -> bool {
        let mut findings = self.log[start..].iter();
        findings.any(|finding| matches!(finding, Finding::Missing(..)))
    }

    /// Whether an outer name is used in the log from `start` on.
    pub fn is_used(&self, wanted: usize, start: usize) -> bool {
        let mut findings = self.log[start..].iter();
        findings.any(|finding| matches!(*finding, Finding::Uses { outer, .. } if outer == wanted))
    }

    pub fn binding(
        &mut self,
        name: &str,
        meaning: Meaning,
        how: Option<Provided>,
        at: Position,
    ) -> Binding {
        let outer = how.map(|provided| {
            let name = name.to_owned();
            self.outer.push(Outer { name, provided, at });
            self.outer.len() - 1
        });
        Binding { meaning, outer }
    }

    pub fn bind(&mut self, name: &'a str, meaning: Meaning, how: Option<Provided>, at: Position) {
        let mut binding = self.binding(name, meaning, how, at);
        if name.starts_with("kernroof_") || name.starts_with("__") {
            let reserved = Reason::Invalid("this name is reserved; rename it");
            binding.meaning = Meaning::Unusable(reserved.at(at));
        }
        let innermost = self.scopes.len() - 1;
        self.scopes[innermost].insert(name, binding);
    }

    /// Puts a refusal off until the name is used.
    pub fn bind_unusable(&mut self, name: &'a str, refusal: Refusal) {
        let at = refusal.at;
        self.bind(name, Meaning::Unusable(refusal), None, at);
    }

    pub fn new_variable(&mut self, name: &str, ty: Numeric, at: Position) -> Result<usize> {
        within(self.variables.len(), limits::VARIABLES, "variables", at)?;
        self.variables.push(Variable::new(name, ty));
        self.state.integers.push(None);
        Ok(self.variables.len() - 1)
    }

    /// An array, and the variable of the same number, which has no value yet.
    pub fn new_array(&mut self, name: &str, ty: CType, at: Position) -> usize {
        let element = match ty.element {
            Base::Number(number) => number,
            Base::Struct(_) => Type::UInt8.into(),
        };
        self.arrays.push(Array::new(name, element));
        self.pointers.push(Declared {
            ty,
            is_restricted: false,
            is_assignable: false,
            storage: None,
            at,
        });
        self.state.pointers.push(None);
        self.arrays.len() - 1
    }

    /// The values that a rule admits.
    pub fn allowed(&self, rule: Rule) -> Interval {
        match rule {
            Rule::Counter(ty) | Rule::Fits(ty) => Interval::of_type(ty),
            Rule::Subscript { array, axis } => Interval::new(0, self.arrays[array].shape[axis] - 1),
            Rule::Table(length) => Interval::new(0, length - 1),
            Rule::Within(allowed, _) => allowed,
            Rule::Divisor => Interval::new(1, u64::MAX),
        }
    }

    fn requirement(&self, term: &Term, rule: Rule, span: Span) -> Requirement {
        Requirement {
            term: term.clone(),
            rule,
            context: self.context.clone(),
            span,
        }
    }

    pub fn require(&mut self, term: &Term, rule: Rule, span: Span) {
        let requirement = self.requirement(term, rule, span);
        self.log.push(Finding::Requires(requirement));
    }

    /// Adds a doubt, unless the term is sure to obey the rule.
    pub fn doubt(&mut self, Known { term, doubts }: &mut Known, rule: Rule, span: Span) {
        self.work += term.size() + doubts.len();
        let escape = if term.loads().is_empty() {
            self.prover().escape(term, self.allowed(rule))
        } else {
            self.prover().interval(term).outside(self.allowed(rule))
        };
        if escape.is_some() {
            doubts.push(Doubt::Unproved(self.unproved.len()));
            self.unproved.push(self.requirement(term, rule, span));
        }
    }

    /// For a term that the figures rest on: its doubts must be settled.
    pub fn rely_on(&mut self, doubts: &[Doubt], span: Span) {
        self.work += doubts.len();
        for doubt in doubts {
            self.log.push(match *doubt {
                Doubt::Missing(variable) => Finding::Missing(variable, self.at(span)),
                Doubt::Unproved(number) => Finding::Requires(self.unproved[number].clone()),
            });
        }
    }

    /// The same for the missing sizes alone.
    pub fn ask_for_sizes(&mut self, doubts: &[Doubt], span: Span) {
        let missing = doubts.iter().filter(|doubt| doubt.is_missing());
        self.rely_on(&Vec::from_iter(missing.copied()), span);
    }

    pub fn note(&mut self, note: Note, span: Span) {
        self.log.push(Finding::Note(note, self.at(span)));
    }

    pub fn edit(&mut self, span: Span, text: &str) {
        let tokens = self.syntax.range(span);
        self.log.push(Finding::Edit(tokens, text.to_owned()));
    }
}
