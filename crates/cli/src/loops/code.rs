//! A time loop as the Python that replaces it, in the script's own names.
//!
//! What has no name in the script gets a new one, and a comment that says what it stands for.

use kernroof_ir::{Border, Constant};
use kernroof_units::text::counted;

use super::step::{Argument, TimeLoop, Value, distinct, is_steady, rises_by_one};
use super::trail::{Binding, Callee, Handling, Trail};
use super::variables::Variables;

pub(super) struct Writer<'a> {
    trail: &'a Trail,
    time_loop: &'a TimeLoop,
    variables: Variables<'a>,
    /// Those of each case's calls.
    borders: &'a [Vec<Border>],
    /// The new names, each with its meaning.
    legend: Vec<(String, String)>,
}

impl<'a> Writer<'a> {
    pub fn new(trail: &'a Trail, time_loop: &'a TimeLoop, borders: &'a [Vec<Border>]) -> Self {
        Self {
            trail,
            time_loop,
            borders,
            variables: Variables::of(trail, time_loop),
            legend: Vec::new(),
        }
    }

    pub fn code(mut self) -> String {
        let time_loop = self.time_loop;
        let stages = Vec::from_iter((0..time_loop.stages.len()).map(|stage| self.stage(stage)));
        let list = format!("[{}]", stages.join(", "));
        let mut lines = Vec::from_iter(self.remainder("before", &time_loop.before));
        lines.extend(match self.handling() {
            Some(handling) => self.run_steps(&handling, list),
            None => self.program(list),
        });
        if !self.is_cut() {
            lines.extend(self.remainder("after", &time_loop.after));
        }
        let legend = self
            .legend
            .iter()
            .map(|(name, meaning)| format!("# {name} is {meaning}."));
        Vec::from_iter(legend.chain(lines)).join("\n")
    }

    /// Their number, or a name for it.
    pub fn steps(&mut self) -> String {
        if self.is_cut() {
            return self.named(
                "steps",
                format!("the number of steps, {} or more", self.time_loop.steps),
            );
        }
        self.time_loop.steps.to_string()
    }

    pub fn swap(&self) -> Option<String> {
        match &Vec::from_iter(self.time_loop.swap.iter().map(tuple))[..] {
            [] => None,
            [one] => Some(format!("swap={one}")),
            several => Some(format!("swap=[{}]", several.join(", "))),
        }
    }

    fn is_cut(&self) -> bool {
        self.trail.is_cut() && self.time_loop.calls.end == self.trail.calls.len()
    }

    fn program(&mut self, list: String) -> Vec<String> {
        let [name, arrays] = ["program", "arrays"].map(|name| self.variables.unused(name));
        let options = [list].into_iter().chain(self.swap());
        let program = format!(
            "{name} = ps.Program({})",
            Vec::from_iter(options).join(", ")
        );
        let run = format!("{name}.run({})", self.keywords(&[]).join(", "));
        let turning = Vec::from_iter(self.time_loop.swap.iter().flatten());
        if turning.is_empty() {
            return vec![program, run];
        }
        let mut lines = vec![program, format!("{arrays} = {run}")];
        let variables =
            Option::<Vec<_>>::from_iter(turning.iter().map(|name| self.variables.follower(name)));
        let results = Vec::from_iter(
            turning
                .iter()
                .map(|name| format!("{arrays}[{}]", quoted(name))),
        );
        lines.push(match variables {
            Some(variables) => format!("{} = {}", variables.join(", "), results.join(", ")),
            None => format!("# The next step would take {}.", results.join(", ")),
        });
        lines
    }

    /// It refuses to leave out walls or periodic borders, unless it is told to.
    fn run_steps(&mut self, handling: &Handling, list: String) -> Vec<String> {
        let stages = (0..self.time_loop.stages.len()).map(|stage| self.binding(stage));
        let others = stages.filter(|binding| matches!(binding.callee, Callee::Stage(_)));
        let synchronises =
            |binding: &&Binding| binding.scope().is_some_and(|scope| scope.synchronises);
        let (copies, walls): (Vec<_>, Vec<_>) = others.partition(synchronises);
        let mut keywords = self.keywords(&handling.held);
        keywords.splice(1..1, self.swap());
        if handling.is_periodic && copies.is_empty() {
            keywords.push("borders=\"fixed\"".into());
        }
        if distinct(walls.iter().map(|binding| binding.callee)).len() < handling.walls {
            keywords.push("boundaries=[]".into());
        }
        vec![format!(
            "{}.run_steps({list}, {})",
            handling.variable,
            keywords.join(", ")
        )]
    }

    /// The one that can run the steps, with the names that it has in all of them. It would pass its
    /// own arrays and data in place of bound ones.
    fn handling(&self) -> Option<Handling> {
        let TimeLoop {
            turns,
            swap,
            stages,
            ..
        } = self.time_loop;
        let bindings = || turns.iter().map(|&call| self.trail.binding(call));
        let own = |binding: &'a Binding| binding.scope()?.handling.as_ref();
        let first = bindings().find_map(own)?;
        let is_held = |name: &&String| {
            let holds =
                |other: &Handling| other.variable == first.variable && other.held.contains(name);
            bindings()
                .all(|binding| binding.layout(name).is_none() || own(binding).is_some_and(holds))
        };
        let names = self
            .time_loop
            .arguments
            .iter()
            .filter(|argument| matches!(argument.value, Value::Array { .. }));
        let held = Vec::from_iter(
            names
                .map(|argument| &argument.name)
                .filter(is_held)
                .cloned(),
        );
        let suits = stages.iter().all(|stage| stage.bound.is_empty())
            && swap.iter().flatten().all(|name| held.contains(name));
        suits.then(|| Handling {
            held,
            ..first.clone()
        })
    }

    /// The steps and the arguments of a run, without those that are `held`.
    fn keywords(&mut self, held: &[String]) -> Vec<String> {
        let (time_loop, mut keywords) = (self.time_loop, vec![self.steps()]);
        if time_loop.first_step != 0 {
            keywords.push(format!("first_step={}", time_loop.first_step));
        }
        let passed = time_loop
            .arguments
            .iter()
            .filter(|argument| !held.contains(&argument.name));
        keywords.extend(passed.map(|argument| self.keyword(argument, "")));
        keywords
    }

    fn stage(&mut self, number: usize) -> String {
        let (stage, whose) = (
            &self.time_loop.stages[number],
            format!(" of stage {number}"),
        );
        let mut keywords = Vec::from_iter(
            stage
                .bound
                .iter()
                .map(|argument| self.keyword(argument, &whose)),
        );
        if let Callee::Kernel(case) = stage.callee
            && !self.borders[case].is_empty()
        {
            keywords.push(format!(
                "borders={}",
                tuple(self.borders[case].iter().map(Border::to_string))
            ));
        }
        let callee = self.callee(self.time_loop.turns[number]);
        if keywords.is_empty() {
            return callee;
        }
        format!("{callee}.bind({})", keywords.join(", "))
    }

    fn callee(&mut self, call: usize) -> String {
        let (callee, scope) = (
            self.trail.binding(call).callee,
            self.trail.binding(call).scope(),
        );
        if let Some(variable) = self.variables.callee(call) {
            return variable.into();
        }
        let number = self
            .time_loop
            .stages
            .iter()
            .position(|stage| stage.callee == callee)
            .unwrap_or(0);
        let place = scope.map_or("the loop", |scope| &scope.place);
        self.named(
            &format!("stage_{number}"),
            format!("what {place} calls as stage {number}"),
        )
    }

    fn remainder(&mut self, side: &str, calls: &[usize]) -> Option<String> {
        let callees = Vec::from_iter(calls.iter().map(|&call| self.callee(call)));
        let (count, callees) = (counted(calls.len(), "call"), callees.join(", "));
        (!calls.is_empty()).then(|| {
            format!("# Keep {count} {side} the whole steps, with any swap of its own: {callees}.")
        })
    }

    fn keyword(&mut self, Argument { name, value }: &Argument, whose: &str) -> String {
        let value = match value {
            &Value::Array { stage, .. } => self
                .variables
                .array(stage, name)
                .map(String::from)
                .unwrap_or_else(|| {
                    let meaning =
                        format!("the array for {}{whose} in the first step", quoted(name));
                    self.named(&format!("{name}{whose}"), meaning)
                }),
            &Value::Number(number) => literal(number),
            Value::Series(values) => format!("ps.Series({})", self.series(name, whose, values)),
        };
        if identifier(name) == *name && name != "lambda" {
            format!("{name}={value}")
        } else {
            format!("**{{{}: {value}}}", quoted(name))
        }
    }

    fn series(&mut self, name: &str, whose: &str, values: &[Constant]) -> String {
        let (first_step, first) = (self.time_loop.first_step, values[0]);
        let length = first_step + values.len() as i128;
        if !self.is_cut() && rises_by_one(values) {
            let start = first.to_integer() - first_step;
            return format!("range({start}, {})", start + length);
        }
        if !self.is_cut() && is_steady(values) {
            return format!("[{}] * {length}", literal(first));
        }
        let meaning = format!(
            "the list of {}{whose} for each step from 0 on. It has to be known beforehand, so it cannot depend on the fields",
            quoted(name)
        );
        self.named(&format!("{name}{whose}_by_step"), meaning)
    }

    fn named(&mut self, name: &str, meaning: String) -> String {
        let name = self.variables.unused(&identifier(name));
        if self.legend.iter().all(|(known, _)| *known != name) {
            self.legend.push((name.clone(), meaning));
        }
        name
    }

    fn binding(&self, stage: usize) -> &'a Binding {
        self.trail.binding(self.time_loop.turns[stage])
    }
}

fn identifier(name: &str) -> String {
    let letter = |(at, letter): (usize, char)| {
        if letter.is_alphabetic() || (at > 0 && letter.is_ascii_digit()) {
            letter
        } else {
            '_'
        }
    };
    name.chars().enumerate().map(letter).collect()
}

pub(super) fn quoted(text: &str) -> String {
    let escape = |letter: char| match letter {
        '"' | '\\' => format!("\\{letter}"),
        _ if letter.is_control() => format!("\\u{:04x}", u32::from(letter)),
        _ => letter.into(),
    };
    format!("\"{}\"", String::from_iter(text.chars().map(escape)))
}

fn tuple(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    match &Vec::from_iter(names.into_iter().map(|name| quoted(name.as_ref())))[..] {
        [one] => one.clone(),
        several => format!("({})", several.join(", ")),
    }
}

fn literal(number: Constant) -> String {
    if number.to_float().is_finite() {
        return number.to_string();
    }
    format!("float(\"{number}\")")
}
