//! Chooses the function to read, and takes along what it uses.
//!
//! This works on tokens. The rest of a file is never parsed, so it may use whatever its headers
//! declare. A fragment, whose loops stand outside any function, is wrapped in one.

use std::collections::BTreeMap;

use super::items::{Item, split, used_by};
use super::lexer::{Token, has_loop};
use super::preprocess::Preprocessed;
use super::work::Workload;
use crate::error::{Position, Reason, Result};

#[derive(Clone)]
pub struct Choice {
    /// A translation unit that ends in the function.
    pub tokens: Vec<Token>,
    /// None for a fragment.
    pub function: Option<String>,
    /// The other functions that have loops.
    pub others: Vec<String>,
}

impl Choice {
    pub fn has_code_of(&self, other: &Self) -> bool {
        let are_same = |(a, b): (&Token, &Token)| a.text == b.text && a.pragmas == b.pragmas;
        self.tokens.len() == other.tokens.len()
            && self.tokens.iter().zip(&other.tokens).all(are_same)
    }
}

pub fn choose(
    file: &Preprocessed,
    wanted: Option<&str>,
    given: &BTreeMap<String, i64>,
) -> Result<Choice> {
    let (items, workload) = (split(&file.tokens)?, Workload::new(&file.tokens, given));
    let candidates = with_loops(file, &items, &workload);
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
    Ok(Choice {
        tokens: [&used_by(chosen.tokens, &rest), chosen.tokens].concat(),
        function: chosen.function.map(str::to_owned),
        others: others.map(str::to_owned).collect(),
    })
}

/// What a header defines counts only if it is used, or if there is nothing else.
fn with_loops<'a>(
    file: &Preprocessed,
    items: &'a [Item],
    workload: &Workload,
) -> Vec<&'a Item<'a>> {
    let all = Vec::from_iter(items.iter().filter(|item| has_loop(item.tokens)));
    let mut own = all.clone();
    own.retain(|item| {
        let end = item.tokens[item.tokens.len() - 1].at;
        !file.includes.contains(&end) || item.function.is_some_and(|name| workload.is_used(name))
    });
    if own.is_empty() { all } else { own }
}

fn named<'a>(
    items: &'a [Item],
    name: &str,
    names: &[&str],
) -> std::result::Result<&'a Item<'a>, Reason> {
    let choices = match names {
        [] => "leave out --function".to_owned(),
        _ => format!("choose one of {}", names.join(", ")),
    };
    let found = items.iter().find(|item| item.function == Some(name));
    let name = name.to_owned();
    found.ok_or(Reason::NoSuchFunction { name, choices })
}

/// For a file that has a loop outside its functions.
fn fragment(file: &Preprocessed, items: &[Item], functions: &[&str]) -> Choice {
    let (pieces, rest): (Vec<_>, Vec<_>) = items.iter().partition(|item| {
        let is_of_header = file.includes.contains(&item.tokens[0].at) && !has_loop(item.tokens);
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
