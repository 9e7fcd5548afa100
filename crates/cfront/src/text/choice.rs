//! Chooses the function to read, and takes along what it uses.
//!
//! This works on tokens. The rest of a file is never parsed, so it may use whatever its headers
//! declare. A fragment, whose loops stand outside any function, is wrapped in one.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::file::File;
use super::fixed::Values;
use super::flags::Options;
use super::items::{Item, split, used_by};
use super::lexer::{Token, has_loop};
use super::nest;
use super::output::Preprocessed;
use super::work::Workload;
use crate::error::{Position, Reason, Result, listed};

/// The loops in what starts like this are those of methods, and make no fragment.
const CLASSES: [&str; 3] = ["class", "struct", "template"];

#[derive(Clone)]
pub struct Choice {
    /// A translation unit that ends in the function.
    pub tokens: Vec<Token>,
    /// None for a fragment.
    pub function: Option<String>,
    /// The other functions that have loops.
    pub others: Vec<String>,
    /// Whether only one loop of the function is left.
    pub is_by_line: bool,
}

impl Choice {
    pub fn has_code_of(&self, other: &Self) -> bool {
        let are_same = |(a, b): (&Token, &Token)| {
            a.text == b.text && a.pragmas == b.pragmas && a.fixed == b.fixed
        };
        self.tokens.len() == other.tokens.len()
            && self.tokens.iter().zip(&other.tokens).all(are_same)
    }
}

pub fn choose(
    text: &File,
    file: &Preprocessed,
    options: &Options,
    given: &BTreeMap<String, i64>,
) -> Result<Choice> {
    let Some(line) = options.line else {
        return function(file, options.function.as_deref(), given);
    };
    let span = text.parts[0].span_of(line);
    let items = split(&file.tokens)?;
    let reaches = |item: &&Item| {
        let end = item.tokens[item.tokens.len() - 1].at;
        file.is_own(end) && span.start <= end
    };
    let around = items.iter().find(reaches).and_then(|item| item.function);
    let mut choice = function(file, options.function.as_deref().or(around), given)?;
    choice.tokens = nest::only_loop_at(&choice.tokens, line, text)?;
    choice.is_by_line = true;
    Ok(choice)
}

fn function(
    file: &Preprocessed,
    wanted: Option<&str>,
    given: &BTreeMap<String, i64>,
) -> Result<Choice> {
    let (items, workload) = (split(&file.tokens)?, Workload::new(&file.tokens, given));
    let candidates = with_loops(file, &items);
    let names = Vec::from_iter(candidates.iter().filter_map(|item| item.function));
    let chosen = match wanted {
        Some(name) => named(&items, name, &names),
        None if names.len() < candidates.len() => return Ok(fragment(file, &items, &names)),
        None => heaviest(&candidates, &workload).ok_or(Reason::NoLoop("this file")),
    };
    let start = file.tokens.first().map_or(Position(0), |first| first.at);
    let chosen = chosen.map_err(|reason| reason.at(start))?;
    let rest = Vec::from_iter(items.iter().filter(|item| item.function != chosen.function));
    let others = names
        .into_iter()
        .filter(|&name| Some(name) != chosen.function);
    let mut tokens = [&used_by(chosen.tokens, &rest), chosen.tokens].concat();
    let values = Values::new(&file.tokens, given).linked_with(&file.library);
    values.mark(&mut tokens, chosen.function.unwrap_or_default());
    Ok(Choice {
        tokens,
        function: chosen.function.map(str::to_owned),
        others: others.map(str::to_owned).collect(),
        is_by_line: false,
    })
}

/// What a header defines counts only if the file leads to it, or if there is nothing else.
fn with_loops<'a>(file: &Preprocessed, items: &'a [Item]) -> Vec<&'a Item<'a>> {
    let is_own = |item: &&Item| file.is_own(item.tokens[item.tokens.len() - 1].at);
    let functions = items.iter().filter_map(|item| Some((item.function?, item)));
    let (mut uncalled, mut called) = (HashMap::<_, _>::from_iter(functions), HashSet::new());
    let mut unread = Vec::from_iter(items.iter().filter(is_own));
    while let Some(item) = unread.pop() {
        for callee in (item.tokens.iter()).filter_map(|token| uncalled.remove(&*token.text)) {
            called.insert(callee.function);
            unread.push(callee);
        }
    }
    let is_class = |item: &Item| item.function.is_none() && item.tokens[0].is_any(&CLASSES);
    let has_loops = |item: &&Item| has_loop(item.tokens) && !is_class(item);
    let all = Vec::from_iter(items.iter().filter(has_loops));
    let mut own = all.clone();
    own.retain(|item| is_own(item) || called.contains(&item.function));
    if own.is_empty() { all } else { own }
}

fn named<'a>(
    items: &'a [Item],
    name: &str,
    names: &[&str],
) -> std::result::Result<&'a Item<'a>, Reason> {
    let choices = match names {
        [] => "leave out --function".to_owned(),
        _ => format!("choose one of {}", listed(names)),
    };
    let found = items.iter().find(|item| item.function == Some(name));
    let name = name.to_owned();
    found.ok_or(Reason::NoSuchFunction { name, choices })
}

/// For a file that has a loop outside its functions.
fn fragment(file: &Preprocessed, items: &[Item], functions: &[&str]) -> Choice {
    let (pieces, rest): (Vec<_>, Vec<_>) = items.iter().partition(|item| {
        let is_of_header = !file.is_own(item.tokens[0].at) && !has_loop(item.tokens);
        item.function.is_none() && !item.stands_alone() && !is_of_header
    });
    let [start, end] = [0, file.tokens.len() - 1].map(|at| file.tokens[at].at);
    let mut body = Vec::from_iter(Token::words("void fragment ( void ) {", start));
    body.extend(pieces.iter().flat_map(|item| item.tokens).cloned());
    body.extend(Token::words("}", end));
    Choice {
        tokens: [used_by(&body, &rest), body].concat(),
        function: None,
        others: functions.iter().map(ToString::to_string).collect(),
        is_by_line: false,
    }
}

/// The function that computes most. One that is negligible beside another comes last, then one
/// that seems to be a chore, and then one that `main` leaves unused.
fn heaviest<'a>(functions: &[&'a Item], workload: &Workload) -> Option<&'a Item<'a>> {
    const NEGLIGIBLE: f64 = 1e-4;
    /// `main` also fills and checks the arrays of the function that it calls.
    const CHORES_OF_MAIN: f64 = 16.0;
    let is_main = |item: &&Item| item.function == Some("main");
    let main = functions.iter().copied().find(is_main);
    let others = functions.iter().copied().filter(|item| !is_main(item));
    let others = Vec::from_iter(others.map(|item| (item, workload.own(item.range()))));
    let most = (others.iter()).fold(0.0, |most, (_, work)| work.operations.max(most));
    let is_used = |item: &Item| item.function.is_some_and(|name| workload.is_used(name));
    let has_arrays = |item: &Item| item.has(&["[", "*"]);
    let best = others.iter().rev().max_by_key(|(item, work)| {
        let matters = work.is_guessed || work.operations >= most * NEGLIGIBLE;
        let is_run = main.is_some() && is_used(item);
        let rank = (matters, !item.is_chore(), has_arrays(item), is_run);
        (rank, work.operations as u128)
    });
    let (Some(main), Some(&(best, _))) = (main, best) else {
        return main.or(best.map(|&(item, _)| item));
    };
    let of_main = workload.own(main.range());
    let of_best = workload.at_most(best.range(), of_main.longest_loop);
    let is_rival =
        !best.is_chore() && (has_arrays(best) || of_best.operations > of_main.operations);
    let allowance = if is_used(best) { CHORES_OF_MAIN } else { 0.0 };
    let wins = is_rival && of_main.subscripts <= allowance * of_best.operations;
    Some(if wins { best } else { main })
}
