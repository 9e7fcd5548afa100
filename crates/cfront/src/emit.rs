//! Writes the user's statements out again, inside a function that takes all they need.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};

use kernroof_ir::{Constant, Type};

use crate::error::{Reason, Result};
use crate::nests::Nest;
use crate::read::{Axis, END, Finding, Provided, Reading, keeper};
use crate::results::inputs;
use crate::routine::{Array, Variable};
use crate::spelling::c_literal;
use crate::text::{File, Syntax, end_of};
use crate::unit::{ArrayArgument, ArrayMember, AsWritten, ScalarArgument};

/// What reading has found out about the text.
#[derive(Default)]
struct Needs<'a> {
    outer: BTreeSet<usize>,
    prototypes: BTreeSet<&'a str>,
    /// The tokens of each function that is called.
    called: Vec<&'a Range<usize>>,
    /// The outer names that called functions use.
    shared: BTreeSet<usize>,
    repointed: BTreeSet<usize>,
    has_keepers: bool,
    /// By its first token: where an edit ends, and its text.
    edits: BTreeMap<usize, (usize, &'a str)>,
    pragmas: BTreeMap<usize, &'a String>,
    /// What comes before a token, to tell the clock that a nest begins or ends.
    marks: BTreeMap<usize, String>,
}

/// The pieces of the two generated functions.
#[derive(Default)]
struct Unit {
    scalars: Vec<ScalarArgument>,
    arrays: Vec<ArrayArgument>,
    /// The scalar that holds a length with this formula and value.
    lengths: BTreeMap<(String, i64), usize>,
    /// Declarations, each with its argument. Scalars come first, as arrays' types name them.
    scalar_parameters: Vec<(String, String)>,
    array_parameters: Vec<(String, String)>,
    /// The declarations of what called functions use.
    globals: Vec<String>,
    locals: String,
    write_back: String,
    before_call: String,
    after_call: String,
}

/// Each of the `clocked` nests adds up its time.
pub fn as_written(
    file: &File,
    syntax: &Syntax,
    reading: &Reading,
    results: &BTreeSet<usize>,
    clocked: &[Nest],
) -> Result<AsWritten> {
    let (mut needs, variables) = (Needs::of(reading)?, &reading.routine.variables);
    needs.mark(syntax, clocked);
    let (mut unit, inputs) = (Unit::default(), inputs(&reading.routine.body));
    let mut text = String::from("#undef linux\n#undef unix\n");
    text.extend((!clocked.is_empty()).then(|| clock(clocked.len())));
    text.extend(needs.prototypes.iter().flat_map(|line| [line, "\n"]));
    text += &reading.structs;
    for outer in &needs.outer {
        let is_shared = needs.shared.contains(outer);
        match reading.outer[*outer].provided {
            Provided::Definition(ref definition) => text.extend([definition.trim_end(), "\n"]),
            Provided::Scalar(own) => {
                let (is_read, is_result) = (inputs.contains(&own), results.contains(&own));
                unit.scalar(&variables[own], is_read, is_result, is_shared);
            }
            Provided::Pointer(own) => {
                unit.pointer(reading, own, needs.repointed.contains(&own), is_shared);
            }
        }
    }
    if let Some(returned) = variables.iter().position(|variable| variable.is_returned) {
        unit.scalar(
            &variables[returned],
            false,
            results.contains(&returned),
            false,
        );
    }
    // Loops that share no work run on several cores as copies, each with its own data.
    let is_team = needs.pragmas.values().any(|line| line.contains("parallel"));
    let storage = if is_team { "static" } else { "static __thread" };
    text.extend(unit.globals.iter().map(|own| format!("{storage} {own};\n")));
    // Only an array whose address has been handed out can be touched by what the compiler cannot see.
    for array in unit.arrays.iter().filter(|_| needs.has_keepers) {
        unit.locals += &format!("    {}\n", keeper(&array.name).trim_end());
    }
    for &tokens in &needs.called {
        let is_storage = |&at: &usize| syntax.tokens[at].is_any(&["static", "inline", "extern"]);
        let start = tokens.start + tokens.clone().take_while(is_storage).count();
        let function = needs.print(file, syntax, start..tokens.end);
        text += &format!("\nstatic inline{function}\n");
    }
    Ok(AsWritten {
        text: text + &unit.functions(&needs.print(file, syntax, reading.body.clone())),
        arrays: unit.arrays,
        scalars: unit.scalars,
    })
}

impl<'a> Needs<'a> {
    fn of(reading: &'a Reading) -> Result<Self> {
        let (mut needs, mut names) = (Self::default(), BTreeMap::new());
        for finding in &reading.log {
            match finding {
                &Finding::Uses { outer, is_called } => {
                    let own = &reading.outer[outer];
                    needs.outer.insert(outer);
                    let is_global = is_called && !matches!(own.provided, Provided::Definition(_));
                    needs.shared.extend(is_global.then_some(outer));
                    if (!is_called || is_global)
                        && *names.entry(&own.name).or_insert(outer) != outer
                    {
                        let why = "this hides another variable that the function uses; rename one";
                        return Err(Reason::Invalid(why).at(own.at));
                    }
                }
                Finding::Edit(tokens, text) => {
                    needs.edits.insert(tokens.start, (tokens.end, text));
                }
                Finding::Pragma(token, text) => _ = needs.pragmas.insert(*token, text),
                Finding::Calls(tokens) if !needs.called.contains(&tokens) => {
                    needs.called.push(tokens);
                }
                Finding::Library(prototype) => _ = needs.prototypes.insert(prototype),
                Finding::Repoints(pointer) => _ = needs.repointed.insert(*pointer),
                Finding::Keeps => needs.has_keepers = true,
                _ => {}
            }
        }
        Ok(needs)
    }

    fn mark(&mut self, syntax: &Syntax, nests: &[Nest]) {
        let loops = syntax.tokens.iter().enumerate();
        for (start, token) in loops.filter(|(_, token)| token.is_any(&["for", "while", "do"])) {
            let number = nests
                .iter()
                .position(|nest| nest.starts.contains(&token.at));
            let is_inside = self.marks.range(start + 1..).next().is_some();
            if let (Some(number), false) = (number, is_inside) {
                let (clock, slot) = (AsWritten::CLOCK, number + 1);
                *self.marks.entry(start).or_default() += &format!(" {{ {clock}({slot});");
                self.marks
                    .insert(end_of(&syntax.tokens, start), format!(" {clock}(0); }}"));
            }
        }
    }

    /// The tokens, with their edits, on their lines in the file.
    fn print(&self, file: &File, syntax: &Syntax, tokens: Range<usize>) -> String {
        let (mut text, mut line, mut next, mut depth) = (String::new(), 0, tokens.start, 1);
        while next < tokens.end {
            let token = &syntax.tokens[next];
            text.extend(self.marks.get(&next).map(String::as_str));
            let edit = self.edits.get(&next).filter(|(end, _)| *end > next);
            let (end, word) = edit.copied().unwrap_or((next + 1, &token.text));
            let stays = |pragma: &&String| edit.is_none() && token.is("for") && is_hint(pragma);
            let pragmas = match self.pragmas.get(&next) {
                Some(&shared) => vec![shared],
                None => token.pragmas().iter().filter(stays).collect(),
            };
            for pragma in pragmas {
                text += &format!("\n#pragma {pragma}");
                line = 0;
            }
            depth -= usize::from(word == "}");
            let own = file.line(token.at);
            let clings = matches!(word, "" | ";" | "," | ")" | "]" | "[");
            if own > line && !word.is_empty() {
                if own != line + 1 || line == 0 {
                    text += &format!("\n#line {own}");
                }
                text += &format!("\n{}", "    ".repeat(depth.min(8)));
                line = own;
            } else if !clings && !text.ends_with(['(', '[']) {
                text.push(' ');
            }
            depth += usize::from(word == "{");
            text += word;
            next = end;
        }
        text
    }
}

impl Unit {
    /// Gives a name its first value. A member or an element needs no declaration, and that of a name
    /// that `is_shared` with called functions stands outside.
    fn define(&mut self, name: &str, declaration: &str, value: &str, is_shared: bool) {
        let is_part = is_part(name);
        self.globals
            .extend((is_shared && !is_part).then(|| declaration.to_owned()));
        let left = if is_shared || is_part {
            name
        } else {
            declaration
        };
        self.locals += &format!("    {left} = {value};\n");
    }

    /// It `is_read` if its first value counts.
    fn scalar(&mut self, variable: &Variable, is_read: bool, is_result: bool, is_shared: bool) {
        let (name, ty) = (&variable.name, variable.ty.c_name());
        let slot = format!("*({ty} *)kernroof_scalars[{}]", self.scalars.len());
        // What is written back cannot also hand in a fixed value.
        let is_needed = variable.value.map_or(is_read || is_result, |_| !is_result);
        let is_parameter = variable.is_input && is_needed;
        if is_result {
            self.write_back += &format!("    {slot} = {name};\n");
        }
        let declaration = format!("{ty} {name}");
        if is_parameter && !is_shared && !is_part(name) {
            self.scalar_parameters.push((declaration, slot));
        } else {
            let fixed = variable.value.filter(|_| is_result);
            let first = if is_parameter {
                slot
            } else {
                fixed.map_or("0".to_owned(), c_literal)
            };
            self.define(name, &declaration, &first, is_shared);
        }
        if is_parameter || is_result {
            self.scalars.push(ScalarArgument {
                name: name.clone(),
                ty: variable.ty.part,
                is_complex: variable.ty.is_complex,
                value: variable.value.filter(|_| !is_result),
                is_result,
            });
        }
    }

    /// The number of a scalar for a length that depends on the sizes, which `formula` tells from others.
    fn length(&mut self, formula: &str, value: i64) -> usize {
        let (key, next) = ((formula.to_owned(), value), self.scalars.len());
        let number = *self.lengths.entry(key).or_insert(next);
        if number == next {
            let mut length = Variable::new(&format!("kernroof_length{next}"), Type::Int64.into());
            length.is_input = true;
            length.value = Some(Constant::from_integer(Type::Int64, value.into()));
            self.scalar(&length, true, false, false);
        }
        number
    }

    fn pointer(&mut self, reading: &Reading, pointer: usize, is_repointed: bool, is_shared: bool) {
        let (declared, array) = (&reading.pointers[pointer], &reading.routine.arrays[pointer]);
        let (mut ty, name) = (declared.ty.clone(), &array.name);
        let element = ty.element.c_name();
        let Some(first) = ty.axes.first_mut() else {
            let zero = format!("({element}){{0}}");
            return self.define(name, &format!("{element} {name}"), &zero, is_shared);
        };
        *first = Axis::Pointer;
        let is_restricted = declared.is_restricted && !is_repointed;
        let restrict = if is_restricted { "__restrict__ " } else { "" };
        let is_copied = is_shared || is_part(name);
        let mut declare = |name: &str| {
            ty.declare(&format!("{restrict}{name}"), |extent| {
                match &extent.formula {
                    Some(formula) if !is_copied => {
                        format!("kernroof_length{}", self.length(formula, extent.length))
                    }
                    _ => extent.length.to_string(),
                }
            })
        };
        let parameter = format!("kernroof_array{pointer}");
        let [own, copied] = [name, &parameter].map(|name| declare(name));
        let Some(public) = array.public else {
            // The compiler must not see where it points, as it does not in the user's program.
            let hidden = declared.storage.map(|count| {
                self.locals += &format!("    {element} {parameter}[{count}];\n");
                format!("({{ void *own = {parameter}; __asm__ (\"\" : \"+r\"(own)); own; }})")
            });
            return self.define(name, &own, hidden.as_deref().unwrap_or("0"), is_shared);
        };
        let mut argument = format!("kernroof_arrays[{public}]");
        if let [_, Axis::Pointer, ..] = ty.axes[..] {
            argument = self.row_pointers(public, array, argument);
        }
        if is_copied {
            self.define(name, &own, &parameter, is_shared);
        }
        self.array_parameters
            .push((if is_copied { copied } else { own }, argument));
        self.arrays.push(ArrayArgument {
            name: array.name.clone(),
            element: array.element.part,
            is_complex: array.element.is_complex,
            is_written: array.is_written,
            index_range: index_range(array),
            members: members(&reading.routine.arrays, pointer),
        });
    }

    /// Builds the tables of a `double **` over the dense array, and gives the outermost.
    fn row_pointers(&mut self, public: usize, array: &Array, mut rows: String) -> String {
        let axes = &array.shape[..array.shape.len() - usize::from(array.width.is_some())];
        let lengths = Vec::from_iter(axes.iter().enumerate().map(|(axis, &length)| {
            let number = self.length(&format!("{public}:{axis}"), length);
            format!("*(long *)kernroof_scalars[{number}]")
        }));
        let mut size = array.element.size() * array.width.unwrap_or(1) as usize;
        for axis in (1..lengths.len()).rev() {
            let table = format!("kernroof_rows{public}_{axis}");
            let (count, length) = (lengths[..axis].join(" * "), &lengths[axis]);
            self.before_call += &format!(
                "    void **{table} = __builtin_malloc(sizeof(void *) * {count});\n    \
                 for (long row = 0; row < {count}; row++)\n        \
                 {table}[row] = (char *){rows} + row * {size} * {length};\n"
            );
            self.after_call += &format!("    __builtin_free({table});\n");
            (rows, size) = (table, size_of::<usize>());
        }
        format!("(void *){rows}")
    }

    fn functions(&self, body: &str) -> String {
        let (entry, function) = (AsWritten::ENTRY, AsWritten::FUNCTION);
        let (mut parameters, mut arguments) = (String::new(), String::new());
        for (parameter, argument) in self.scalar_parameters.iter().chain(&self.array_parameters) {
            parameters += &format!("\n    {parameter},");
            arguments += &format!("\n        {argument},");
        }
        let end = body.contains(END).then(|| format!("{END}: ;\n"));
        let statements = format!(
            "{}{body}\n{}{}",
            self.locals,
            end.unwrap_or_default(),
            self.write_back
        );
        let (before, after) = (&self.before_call, &self.after_call);
        format!(
            "\n__attribute__((noinline)) void {function}({parameters}\n    void *const *kernroof_scalars)\n\
             {{\n{statements}}}\n\n\
             void {entry}(void *const *kernroof_arrays, void *const *kernroof_scalars)\n\
             {{\n{before}    {function}({arguments}\n        kernroof_scalars);\n{after}}}\n"
        )
    }
}

/// Whether a name is that of a member or an element, such as `grid->nx`.
fn is_part(name: &str) -> bool {
    name.contains(['.', '>', '[', '*'])
}

fn index_range(array: &Array) -> Option<RangeInclusive<i64>> {
    array.contents.map(|all| all.low as i64..=all.high as i64)
}

/// The numbers in an array that need other values than its elements get.
fn members(arrays: &[Array], home: usize) -> Vec<ArrayMember> {
    let whole = &arrays[home];
    let stride = whole.element.size() * whole.width.unwrap_or(1) as usize;
    let member = |offset, ty, own: Option<&Array>| ArrayMember {
        offset,
        stride,
        ty,
        index_range: own.and_then(index_range),
        row_starts: own.and_then(|own| own.row_starts),
    };
    let mut all = vec![member(
        0,
        whole.element.part,
        Some(whole).filter(|own| own.row_starts.is_some()),
    )];
    for leaf in &whole.leaves {
        let name = format!("{}[]{}", whole.name, leaf.path);
        let own = arrays
            .iter()
            .find(|own| own.home == Some(home) && own.name == name);
        let parts = (0..leaf.ty.size()).step_by(leaf.ty.part.size());
        all.extend(parts.map(|part| member(leaf.offset as usize + part, leaf.ty.part, own)));
    }
    all.retain(|own| {
        own.ty != whole.element.part || own.index_range.is_some() || own.row_starts.is_some()
    });
    all
}

/// C that charges the time since its last call to the slot that was named then.
fn clock(nests: usize) -> String {
    let (clock, slots, count) = (AsWritten::CLOCK, AsWritten::SLOTS, nests + 1);
    format!(
        "int kernroof_now(int, long *) __asm__(\"clock_gettime\");\n\
         long {slots}[{count}][2];\n\
         __attribute__((noinline)) void {clock}(int next)\n{{\n    \
         static long last, slot;\n    \
         long parts[2];\n    \
         kernroof_now(1, parts);\n    \
         long now = parts[0] * 1000000000 + parts[1];\n    \
         {slots}[slot][0] += now - last, {slots}[next][1]++, last = now, slot = next;\n}}\n"
    )
}

/// Whether a pragma only tells the compiler how to arrange one loop.
fn is_hint(pragma: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || " _(),:+*".contains(letter);
    match Vec::from_iter(pragma.split(' '))[..] {
        ["GCC", "ivdep"] | ["ivdep" | "unroll" | "nounroll" | "novector"] => true,
        ["GCC", "unroll", count] | ["unroll", count] | ["unroll", "(", count, ")"] => {
            count.parse::<u8>().is_ok()
        }
        ["clang", "loop", ..] => pragma.chars().all(is_plain),
        _ => false,
    }
}
