//! Reads a translation unit: its declarations, and then the function at its end.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;

use kernroof_ir::Type;
use lang_c::ast::{self, BlockItem, ExternalDeclaration, FunctionDefinition, Statement as S};
use lang_c::span::{Node, Span};

use super::calls::parameters;
use super::declarations::Site;
use super::jumps::label_of;
use super::places::Target;
use super::safety::{Shapes, settle};
use super::statements::Tail;
use super::types::{declared_name, type_specifiers};
use super::values::Value;
use super::{Declared, FILE, Finding, Frame, Meaning, Note, Outer, OuterKind, Reader};
use crate::error::{Position, Reason, Refusal, Result};
use crate::program::{Array, Place, Program, Statement, Uses};
use crate::prove::EFFORT;
use crate::text::{Syntax, Workload, has_loop};

/// The name under which a function's result is handed back.
const RESULT: &str = "kernroof_result";

pub struct Reading {
    pub program: Program,
    pub outer: Vec<Outer>,
    pub pointers: Vec<Declared>,
    pub log: Vec<Finding>,
    pub shapes: Shapes,
    /// The tokens of the function's body.
    pub body: Range<usize>,
}

pub fn read(syntax: &Syntax, given: &BTreeMap<String, i64>) -> Result<Reading> {
    let mut definitions = Vec::from_iter(syntax.unit.0.iter().filter_map(|it| match &it.node {
        ExternalDeclaration::FunctionDefinition(function) => Some(function),
        _ => None,
    }));
    let no_loop = |at| Reason::NoLoop("this function".into()).at(at);
    let function = definitions.pop().ok_or_else(|| no_loop(Position(0)))?;
    let mut reader = Reader::new(syntax, given, &definitions);
    let outcome = reader.unit(&function.node);
    reader.check_sizes(outcome)?;
    if !reader.block.iter().any(Statement::has_loop) {
        let at = syntax.at(function.node.declarator.span);
        return Err(Reason::NoLoop("this code, or none that runs with these sizes".into()).at(at));
    }
    let shapes = settle(syntax, &reader.pointers, &reader.log, &reader.effort)?;
    let mut count = 0..;
    let arrays = reader.pointers.iter().enumerate().map(|(at, it)| Array {
        name: it.name.clone(),
        element: it.ty.element,
        shape: shapes.shapes.get(&at).cloned().unwrap_or_default(),
        public: shapes
            .shapes
            .contains_key(&at)
            .then(|| count.next())
            .flatten(),
    });
    // A `return` that was only rehearsed, or that is never reached, gives no result.
    let assigned = crate::program::variables(&Uses::of(&reader.block).writes);
    for (number, variable) in reader.variables.iter_mut().enumerate() {
        variable.is_returned &= assigned.contains(&number);
    }
    let mut program = Program {
        arrays: arrays.collect(),
        variables: reader.variables,
        body: reader.block,
    };
    crate::unroll::unroll(&mut program.body);
    remove_unread_integers(&mut program);
    Ok(Reading {
        program,
        outer: reader.outer,
        pointers: reader.pointers,
        log: reader.log,
        shapes,
        body: syntax.range(function.node.statement.span),
    })
}

fn name_of(function: &FunctionDefinition) -> &str {
    declared_name(&function.declarator.node).map_or("", |it| &it.node.name)
}

impl<'a> Reader<'a> {
    fn new(
        syntax: &'a Syntax,
        given: &'a BTreeMap<String, i64>,
        functions: &[&'a Node<FunctionDefinition>],
    ) -> Self {
        let mut with_loops = HashSet::new();
        for _ in 0..crate::limits::DEPTH {
            for function in functions {
                let tokens = syntax.tokens(function.node.statement.span);
                if has_loop(tokens) || tokens.iter().any(|it| with_loops.contains(&*it.text)) {
                    with_loops.insert(name_of(&function.node));
                }
            }
        }
        Self {
            syntax,
            given,
            functions: functions
                .iter()
                .map(|&it| (name_of(&it.node), it))
                .collect(),
            with_loops,
            scopes: vec![HashMap::new()],
            frame: Frame {
                first_scope: FILE,
                ..Frame::default()
            },
            outer: Vec::new(),
            variables: Vec::new(),
            pointers: Vec::new(),
            state: Default::default(),
            context: Default::default(),
            passes: 1,
            block: Vec::new(),
            log: Vec::new(),
            unproved: Vec::new(),
            effort: Cell::new(EFFORT),
            steps: 0,
        }
    }

    /// Missing sizes come before a refusal that their stand-ins may have caused.
    fn check_sizes(&self, outcome: Result<()>) -> Result<()> {
        let mut missing = BTreeMap::new();
        for finding in &self.log {
            if let Finding::Missing(variable, at) = finding {
                missing
                    .entry(self.variables[*variable].name.clone())
                    .or_insert(*at);
            }
        }
        let is_sure =
            |it: &Refusal| !matches!(*it.reason, Reason::BadSize { .. } | Reason::PointerType(_));
        match missing.values().min().copied() {
            Some(at) if !outcome.as_ref().is_err_and(is_sure) => {
                Err(Reason::MissingSizes(missing.into_keys().collect()).at(at))
            }
            _ => outcome,
        }
    }

    fn unit(&mut self, function: &'a FunctionDefinition) -> Result<()> {
        let syntax = self.syntax;
        let mut seen = HashSet::new();
        for token in syntax
            .tokens
            .iter()
            .filter(|it| it.is_word() && seen.insert(&it.text))
        {
            let is_wide = self
                .given
                .get(&*token.text)
                .is_some_and(|&it| i32::try_from(it).is_err());
            let ty = if is_wide { Type::Int64 } else { Type::Int32 };
            let variable = self.new_input(&token.text, ty.into(), None, token.at)?;
            let kind = OuterKind::Scalar {
                variable,
                is_input: true,
            };
            self.bind(
                &token.text,
                Meaning::Undeclared(variable),
                Some(kind),
                token.at,
            );
        }
        self.scopes.push(HashMap::new());
        for item in &syntax.unit.0 {
            if let ExternalDeclaration::Declaration(it) = &item.node {
                self.declaration(it, Site::File)?;
            }
        }
        self.scopes.push(HashMap::new());
        for parameter in parameters(function) {
            let Some(entry) = self.parameter_entry(parameter, Site::Parameter) else {
                continue;
            };
            let (specifiers, declarator) = (
                type_specifiers(&parameter.node.specifiers),
                parameter.node.declarator.as_ref(),
            );
            let ty = self.full_type(&specifiers, declarator, entry.span);
            if let Err(refusal) = ty.and_then(|ty| self.define(&entry, ty)) {
                self.bind(
                    entry.name,
                    Meaning::Unusable(refusal),
                    None,
                    self.at(entry.span),
                );
            }
        }
        match &function.statement.node {
            S::Compound(items) => self.top(function, items),
            _ => Ok(()),
        }
    }

    /// Of `main`, which also sets up and checks, only the weightiest nest counts.
    fn top(
        &mut self,
        function: &'a FunctionDefinition,
        items: &'a [Node<BlockItem>],
    ) -> Result<()> {
        let workload = Workload::new(&self.syntax.tokens, self.given);
        let nests = (0..items.len()).filter(|&at| has_loop(self.syntax.tokens(items[at].span)));
        let work = |&at: &usize| workload.with_calls(self.syntax.range(items[at].span)) as u128;
        let only = nests
            .filter(|_| name_of(function) == "main")
            .max_by_key(work);
        let returned = self.base_type(&type_specifiers(&function.specifiers));
        self.frame.returns = returned.ok().flatten().map(|ty| ty.element);
        self.expect_labels(items);
        for (index, item) in items.iter().enumerate() {
            // Outside all loops, a jump that is under way is always made.
            self.arrive_at(item);
            match &item.node {
                _ if only.is_some_and(|it| index > it) => self.drop_item(item),
                _ if !self.state.jumps.is_empty() && self.state.labels.is_empty() => {
                    self.drop_item(item)
                }
                BlockItem::Declaration(it) => {
                    let jumps = std::mem::take(&mut self.state.jumps);
                    self.declaration(it, Site::Top)?;
                    self.state.jumps = jumps;
                }
                _ if !self.state.jumps.is_empty() => self.drop_item(item),
                BlockItem::StaticAssert(_) => self.edit(item.span, ""),
                BlockItem::Statement(it) if self.sets_given(&it.node) => self.edit(item.span, ""),
                BlockItem::Statement(it) if only.is_some_and(|it| index < it) => {
                    self.preparation(it)
                }
                BlockItem::Statement(it) => {
                    if only.is_some() {
                        self.note(Note::OnlyThisNest, it.span);
                    }
                    self.statement(it, Tail::Nothing)?;
                }
            }
        }
        Ok(())
    }

    /// Its label stays, since a `goto` in the text may name it.
    fn drop_item(&mut self, item: &Node<BlockItem>) {
        self.edit(
            item.span,
            &label_of(item).map_or(String::new(), |label| format!("{label}: ;")),
        );
    }

    /// Whether it is `n = ...;` for a size that `-D` gives.
    fn sets_given(&self, statement: &S) -> bool {
        let S::Expression(Some(it)) = statement else {
            return false;
        };
        let tokens = self.syntax.tokens(it.span);
        let is_one = matches!(it.node, ast::Expression::BinaryOperator(_));
        is_one
            && matches!(tokens, [name, equals, rest @ ..]
            if equals.is("=") && self.given.contains_key(&*name.text) && !rest.iter().any(|it| it.text == name.text))
    }

    /// Keeps a statement only if it merely sets scalars or pointers.
    fn preparation(&mut self, node: &'a Node<S>) {
        let mark = self.mark();
        let is_read = !self.has_loops(node.span) && self.statement(node, Tail::Nothing).is_ok();
        let made = Uses::of(&self.block[mark.lengths[1]..]);
        let is_memory = |it: &&Place| matches!(it, Place::Memory(_));
        if !is_read
            || !self.state.jumps.is_empty()
            || made.writes.iter().chain(&made.reads).any(is_memory)
        {
            self.undo(mark);
            self.edit(node.span, "");
        }
    }

    /// Assigns what the outermost function returns, and gives the text that does the same.
    pub(super) fn result(&mut self, node: &'a Node<ast::Expression>) -> Result<String> {
        let (span, number): (Span, _) = (node.span, self.number(node)?);
        let at = self.at(span);
        let known = self
            .outer
            .iter()
            .enumerate()
            .find_map(|(outer, found)| match found.kind {
                OuterKind::Scalar { variable, .. } if self.variables[variable].is_returned => {
                    Some((outer, variable))
                }
                _ => None,
            });
        let (outer, variable) = match known {
            Some(known) => known,
            None => {
                let variable =
                    self.new_variable(RESULT, self.frame.returns.unwrap_or(number.ty), at)?;
                self.variables[variable].is_outer = true;
                self.variables[variable].is_returned = true;
                let kind = OuterKind::Scalar {
                    variable,
                    is_input: false,
                };
                let name = RESULT.to_owned();
                self.outer.push(Outer { name, kind, at });
                (self.outer.len() - 1, variable)
            }
        };
        let target = Target::Place(Place::Variable(variable));
        self.assign(target, Value::Number(number), span)?;
        self.log.push(Finding::Uses {
            outer,
            is_called: false,
        });
        Ok(format!("{RESULT} = ({});", self.spell(span)))
    }
}

/// Counters and subscripts live on as terms, so their assignments are no work.
fn remove_unread_integers(program: &mut Program) {
    fn remove(statements: &mut Vec<Statement>, is_needed: &dyn Fn(usize) -> bool) {
        statements.retain_mut(|statement| match statement {
            Statement::Assign(Place::Variable(it), ..) if !is_needed(*it) => {
                !Uses::of(std::slice::from_ref(statement)).reads.is_empty()
            }
            Statement::Assign(..) => true,
            Statement::Loop(it) => {
                remove(&mut it.body, is_needed);
                true
            }
            Statement::Branch { sides, .. } => {
                sides.iter_mut().for_each(|it| remove(it, is_needed));
                !sides.iter().all(Vec::is_empty)
                    || !Uses::of(std::slice::from_ref(statement)).reads.is_empty()
            }
        });
    }
    let read: BTreeSet<_> = crate::program::variables(&Uses::of(&program.body).reads);
    let variables = &program.variables;
    let is_needed =
        |it: usize| read.contains(&it) || variables[it].ty.is_float() || variables[it].is_returned;
    remove(&mut program.body, &is_needed);
}
