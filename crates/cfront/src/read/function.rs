//! Reads a translation unit: its declarations, and then the function at its end.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use kernroof_ir::Type;
use lang_c::ast::{self, BlockItem, ExternalDeclaration, FunctionDefinition, Statement as S};
use lang_c::span::Node;

use super::changes::Changes;
use super::declarations::Site;
use super::findings::{Finding, Note};
use super::names::{Declared, Meaning, Outer};
use super::reader::Reader;
use super::state::Tail;
use super::tree::{function_name, infix, label_of, type_specifiers};
use crate::error::{Position, Reason, Refusal, Result};
use crate::limits;
use crate::routine::{Routine, Statement, Uses, arrays};
use crate::text::{CHOSEN, Syntax, Token, Workload, has_loop};

pub struct Reading {
    pub routine: Routine,
    pub outer: Vec<Outer>,
    pub pointers: Vec<Declared>,
    /// Their definitions, as text.
    pub structs: String,
    pub log: Vec<Finding>,
    /// Why C may leave what the loops do undefined.
    pub undefined: Option<Refusal>,
    /// The tokens of the function's body.
    pub body: Range<usize>,
}

/// `proving` is the effort for all proofs.
pub fn read(syntax: &Syntax, given: &BTreeMap<String, i64>, proving: usize) -> Result<Reading> {
    let mut reader = Reader::new(syntax, given, proving);
    let function = loop {
        let function = reader.list_functions()?;
        let outcome = reader.unit(function);
        if !std::mem::take(&mut reader.roles.are_new) {
            reader.check_sizes(outcome)?;
            break function;
        }
        let (roles, work) = (reader.roles, reader.work);
        reader = Reader::new(syntax, given, proving);
        (reader.roles, reader.work) = (roles, work);
    };
    if !reader.block.iter().any(Statement::has_loop) {
        let place = "this code, or none that runs with these sizes";
        return reader.refuse(Reason::NoLoop(place), function.declarator.span);
    }
    reader.check_structs()?;
    let undefined = reader.shape_and_prove()?;
    reader.check_made_up()?;
    Ok(Reading {
        structs: reader.struct_definitions(),
        routine: Routine {
            arrays: reader.arrays,
            variables: reader.variables,
            body: reader.block,
        },
        outer: reader.outer,
        pointers: reader.pointers,
        log: reader.log,
        undefined,
        body: syntax.range(function.statement.span),
    })
}

impl<'a> Reader<'a> {
    /// Gives the last, which may call the others.
    fn list_functions(&mut self) -> Result<&'a FunctionDefinition> {
        let items = self.syntax.unit.0.iter();
        let mut all = Vec::from_iter(items.filter_map(|item| match &item.node {
            ExternalDeclaration::FunctionDefinition(function) => Some(function),
            _ => None,
        }));
        let last = all.pop();
        for function in std::iter::repeat_n(all, limits::DEPTH).flatten() {
            let name = function_name(&function.node);
            self.functions.insert(name, function);
            let tokens = self.syntax.tokens(function.node.statement.span);
            let mut words = tokens.iter().map(|token| &*token.text);
            if has_loop(tokens) || words.any(|word| self.with_loops.contains(word)) {
                self.with_loops.insert(name);
            }
        }
        let no_loop = Reason::NoLoop("this function").at(Position(0));
        Ok(&last.ok_or(no_loop)?.node)
    }

    /// Missing sizes come before a refusal that their stand-ins may have caused.
    fn check_sizes(&self, outcome: Result<()>) -> Result<()> {
        let mut missing = BTreeMap::new();
        for finding in &self.log {
            if let Finding::Missing(variable, at) = *finding {
                let name = self.variables[variable].name.clone();
                missing.entry(name).or_insert(at);
            }
        }
        let is_sure = |refusal: &Refusal| !refusal.reason.depends_on_sizes();
        match missing.values().min().copied() {
            Some(at) if !outcome.as_ref().is_err_and(is_sure) => {
                Err(Reason::MissingSizes(missing.into_keys().collect()).at(at))
            }
            _ => outcome,
        }
    }

    fn unit(&mut self, function: &'a FunctionDefinition) -> Result<()> {
        self.declare_all_words()?;
        self.scopes.push(HashMap::new());
        for item in &self.syntax.unit.0 {
            if let ExternalDeclaration::Declaration(declaration) = &item.node {
                self.declaration(declaration, Site::File)?;
            }
        }
        self.scopes.push(HashMap::new());
        for entry in self.parameter_entries(function, Site::Parameter) {
            if let Err(refusal) = self.define(&entry) {
                self.bind_unusable(entry.name, refusal);
            }
        }
        let returned = self.base_type(&type_specifiers(&function.specifiers));
        self.frame.returns = returned.ok().flatten().and_then(|ty| ty.as_number());
        match &function.statement.node {
            S::Compound(items) => self.top(items, function_name(function) == "main"),
            _ => Ok(()),
        }
    }

    /// Any word may be a size or a counter that nothing declares.
    fn declare_all_words(&mut self) -> Result<()> {
        let (mut seen, tokens) = (HashSet::new(), self.syntax.tokens.iter());
        for token in tokens.filter(|token| token.is_word() && seen.insert(&token.text)) {
            let ty = match self.given.get(&*token.text) {
                Some(&value) if i32::try_from(value).is_err() => Type::Int64,
                _ => Type::Int32,
            };
            self.bind_input(&token.text, ty.into(), None, token.at)?;
        }
        Ok(())
    }

    /// Of `main`, which also sets up and checks, only the heaviest nest counts, unless one is chosen.
    fn top(&mut self, items: &'a [Node<BlockItem>], is_main: bool) -> Result<()> {
        let first = |item: &Node<BlockItem>| self.syntax.tokens(item.span).first();
        let is_chosen = |token: &Token| token.has_pragma(CHOSEN);
        let chosen = items
            .iter()
            .position(|item| first(item).is_some_and(is_chosen));
        let only = chosen.or_else(|| is_main.then(|| self.heaviest_nest(items)).flatten());
        self.expect_labels(items);
        for (index, item) in items.iter().enumerate() {
            self.arrive_at(item);
            // Outside all loops, a jump that is under way is always made.
            let is_skipped = !self.state.jumps.is_empty();
            let is_over = is_skipped && self.state.labels.is_empty();
            match &item.node {
                _ if is_over || only.is_some_and(|nest| index > nest) => self.drop_item(item),
                BlockItem::Declaration(declaration) => {
                    self.without_jumps(|reader| reader.declaration(declaration, Site::Top))?;
                }
                _ if is_skipped => self.drop_item(item),
                BlockItem::Statement(statement) if !self.sets_given(statement) => match only {
                    Some(nest) if index < nest => {
                        self.preparation(statement);
                        self.ask_for_target(statement);
                    }
                    Some(_) => {
                        self.note(Note::OnlyThisNest, statement.span);
                        self.statement(statement, Tail::Nothing)?;
                    }
                    None => {
                        self.statement(statement, Tail::Nothing)?;
                        self.ask_for_target(statement);
                    }
                },
                _ => self.edit(item.span, ""),
            }
        }
        Ok(())
    }

    fn heaviest_nest(&self, items: &[Node<BlockItem>]) -> Option<usize> {
        let workload = Workload::new(&self.syntax.tokens, self.given);
        let nests = (0..items.len()).filter(|&at| has_loop(self.syntax.tokens(items[at].span)));
        nests.max_by_key(|&at| workload.with_calls(self.syntax.range(items[at].span)) as u128)
    }

    /// Its label stays, since a `goto` in the text may name it.
    fn drop_item(&mut self, item: &Node<BlockItem>) {
        let label = label_of(item).map(|label| format!("{label}: ;"));
        self.edit(item.span, &label.unwrap_or_default());
    }

    /// The `n` of `n = ...;`, unless the value has it too.
    fn target_of(&self, statement: &Node<S>) -> Option<String> {
        let S::Expression(Some(expression)) = &statement.node else {
            return None;
        };
        let (operator, target, value) = infix(expression)?;
        let name = self.spell(target.span);
        (*operator == ast::BinaryOperator::Assign && !self.mentions(value.span, &[&name]))
            .then_some(name)
    }

    fn sets_given(&self, statement: &Node<S>) -> bool {
        self.target_of(statement)
            .is_some_and(|name| self.is_given(&name))
    }

    fn ask_for_target(&mut self, statement: &Node<S>) {
        let meaning = self
            .target_of(statement)
            .and_then(|name| self.meaning(&name));
        if let Some(&Meaning::Variable(variable)) = meaning
            && !self.calls_loops(statement.span)
        {
            self.ask_if_unknown(variable);
        }
    }

    /// Keeps a statement only if it merely sets scalars or pointers.
    fn preparation(&mut self, node: &'a Node<S>) {
        let mark = self.mark();
        let is_read = !self.has_loops(node.span) && self.statement(node, Tail::Nothing).is_ok();
        let uses_arrays = !arrays(&Uses::of(&self.block[mark.block..]).places()).is_empty();
        // A check of the arguments has passed, if the loops are reached.
        let is_check = self.may_leave(node.span) && self.lacks_size(mark.log);
        if !is_read || !self.state.jumps.is_empty() || uses_arrays || is_check {
            self.undo(mark);
            self.edit(node.span, "");
            self.forget_overwritten(node);
            // What a branch or a loop gets from a call, as an option does, keeps its default.
            if !self.calls_outside(node.span) {
                self.forget_what_changes_in(node);
            }
        }
    }

    fn forget_what_changes_in(&mut self, node: &'a Node<S>) {
        for name in Changes::of(std::iter::empty(), node).names.into_keys() {
            if let Some(&Meaning::Variable(variable)) = self.meaning(name) {
                self.ask_again(variable);
            }
        }
    }
}
