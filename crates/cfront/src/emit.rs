//! Writes the user's statements out again, inside a function that takes all they need.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use kernroof_ir::{Constant, Type};

use crate::error::{Reason, Result};
use crate::read::{Axis, CType, END, Extent, Finding, OuterKind, Reading, keeper};
use crate::spelling::c_literal;
use crate::text::{File, Syntax, Token};
use crate::{ArrayArgument, AsWritten, ScalarArgument};

/// Declares `name`, which may bring qualifiers along.
pub fn declaration(ty: &CType, name: &str, length: &mut dyn FnMut(&Extent) -> String) -> String {
    let declarator = ty
        .axes
        .iter()
        .fold(name.to_owned(), |inner, axis| match axis {
            Axis::Pointer => format!("*{inner}"),
            Axis::Array(extent) => {
                let length = extent.as_ref().map_or(String::new(), &mut *length);
                match inner.starts_with('*') {
                    true => format!("({inner})[{length}]"),
                    false => format!("{inner}[{length}]"),
                }
            }
        });
    format!("{} {declarator}", ty.element.c_name())
}

/// The pieces of the translation unit.
#[derive(Default)]
struct Unit {
    scalars: Vec<ScalarArgument>,
    arrays: Vec<ArrayArgument>,
    /// The scalar that holds a length with this formula and value.
    lengths: BTreeMap<(String, i64), usize>,
    /// Each with its argument. Scalars come first, as arrays' types name them.
    parameters: [Vec<(String, String)>; 2],
    locals: String,
    write_back: String,
    before_call: String,
    after_call: String,
}

pub fn as_written(
    file: &File,
    syntax: &Syntax,
    reading: &Reading,
    results: &BTreeSet<usize>,
) -> Result<AsWritten> {
    let (mut used, mut names, mut repointed) = (BTreeSet::new(), BTreeMap::new(), BTreeSet::new());
    let (mut edits, mut called, mut library) = (BTreeMap::new(), Vec::new(), BTreeSet::new());
    let mut shared = BTreeMap::new();
    for finding in &reading.log {
        match finding {
            &Finding::Uses { outer, is_called } => {
                let it = &reading.outer[outer];
                used.insert(outer);
                if !is_called && *names.entry(&it.name).or_insert(outer) != outer {
                    let why = "this hides another variable that the function uses; rename one";
                    return Err(Reason::Invalid(why).at(it.at));
                }
            }
            Finding::Edit(tokens, text) => {
                edits.insert(tokens.start, (tokens.end, text.as_str()));
            }
            Finding::Pragma(token, text) => _ = shared.insert(*token, text),
            Finding::Calls(tokens) if !called.contains(&tokens) => called.push(tokens),
            Finding::Library(prototype) => _ = library.insert(prototype),
            Finding::Repoints(pointer) => _ = repointed.insert(*pointer),
            _ => {}
        }
    }
    let mut text = String::from("#undef linux\n#undef unix\n");
    text.extend(library.iter().map(|it| format!("{it}\n")));
    let (mut unit, inputs) = (Unit::default(), crate::results::inputs(&reading.program));
    for outer in used.iter().map(|&it| &reading.outer[it]) {
        match outer.kind {
            OuterKind::FileScope(ref definition) => text += &format!("{}\n", definition.trim_end()),
            OuterKind::Scalar { variable, is_input } => {
                let (it, is_result) = (
                    &reading.program.variables[variable],
                    results.contains(&variable),
                );
                let is_needed = is_result || it.value.is_some() || inputs.contains(&variable);
                unit.scalar(it, is_input && is_needed, is_result);
            }
            OuterKind::Pointer(it) => unit.pointer(reading, it, repointed.contains(&it)),
        }
    }
    // Only an array whose address has been handed out can be touched by what the compiler cannot see.
    if reading
        .log
        .iter()
        .any(|finding| matches!(finding, Finding::Keeps))
    {
        let keepers = unit
            .arrays
            .iter()
            .map(|array| format!("    {}\n", keeper(&array.name).trim_end()));
        unit.locals.extend(keepers);
    }
    let print =
        |tokens: &Range<usize>| print(file, &syntax.tokens, tokens.clone(), &edits, &shared);
    for tokens in called {
        let mut rest = tokens.clone();
        rest.start += syntax.tokens[rest.clone()]
            .iter()
            .take_while(|it| it.is_any(&["static", "inline", "extern"]))
            .count();
        text += &format!("\nstatic inline{}\n", print(&rest));
    }
    text += &unit.functions(&print(&reading.body));
    let Unit {
        arrays, scalars, ..
    } = unit;
    Ok(AsWritten {
        text,
        arrays,
        scalars,
    })
}

impl Unit {
    /// Gives the expression for the caller's copy.
    fn argument(&mut self, argument: ScalarArgument, ty: &str) -> String {
        self.scalars.push(argument);
        format!("*({ty} *)kernroof_scalars[{}]", self.scalars.len() - 1)
    }

    fn scalar(&mut self, variable: &crate::program::Variable, is_input: bool, is_result: bool) {
        let (name, ty) = (&variable.name, variable.ty.c_name());
        // What is written back cannot also hand in a fixed value.
        let fixed = variable.value.filter(|_| is_result);
        let is_parameter = is_input && fixed.is_none();
        if !is_parameter {
            self.locals += &format!(
                "    {ty} {name} = {};\n",
                fixed.map_or("0".to_owned(), c_literal)
            );
        }
        if is_parameter || is_result {
            let argument = ScalarArgument {
                name: name.clone(),
                ty: variable.ty.part,
                is_complex: variable.ty.is_complex,
                value: variable.value.filter(|_| !is_result),
                is_result,
            };
            let slot = self.argument(argument, ty);
            if is_result {
                self.write_back += &format!("    {slot} = {name};\n");
            }
            if is_parameter {
                self.parameters[0].push((format!("{ty} {name}"), slot));
            }
        }
    }

    /// A scalar for a length that depends on the sizes, which `formula` tells from the others.
    fn length(&mut self, formula: &str, value: i64) -> (String, String) {
        let (key, next) = ((formula.to_owned(), value), self.scalars.len());
        let at = *self.lengths.entry(key).or_insert(next);
        let (name, slot) = (
            format!("kernroof_length{at}"),
            format!("*(long *)kernroof_scalars[{at}]"),
        );
        if at == next {
            self.scalars.push(ScalarArgument {
                name: name.clone(),
                ty: Type::Int64,
                is_complex: false,
                value: Some(Constant::from_integer(Type::Int64, value.into())),
                is_result: false,
            });
            self.parameters[0].push((format!("long {name}"), slot.clone()));
        }
        (name, slot)
    }

    fn pointer(&mut self, reading: &Reading, pointer: usize, is_repointed: bool) {
        let (declared, array) = (&reading.pointers[pointer], &reading.program.arrays[pointer]);
        let mut ty = declared.ty.clone();
        ty.axes[0] = Axis::Pointer;
        let name = match declared.is_restricted && !is_repointed {
            true => format!("__restrict__ {}", declared.name),
            false => declared.name.clone(),
        };
        let text = declaration(&ty, &name, &mut |it| match &it.formula {
            Some(formula) => self.length(formula, it.length).0,
            None => it.length.to_string(),
        });
        let Some(public) = array.public else {
            self.locals += &format!("    {text} = 0;\n");
            return;
        };
        let mut argument = format!("kernroof_arrays[{public}]");
        if ty.has_row_pointers() {
            argument = self.row_pointers(public, array, argument);
        }
        self.parameters[1].push((text, argument));
        let contents = reading.shapes.contents.get(&pointer);
        self.arrays.push(ArrayArgument {
            name: array.name.clone(),
            element: array.element.part,
            is_complex: array.element.is_complex,
            is_written: reading.shapes.written.contains(&pointer),
            index_range: contents.map(|it| it.low as i64..=it.high as i64),
        });
    }

    /// Builds the tables of a `double **` over the dense array, and gives the outermost.
    fn row_pointers(
        &mut self,
        public: usize,
        array: &crate::program::Array,
        mut rows: String,
    ) -> String {
        let axes = array.shape.iter().enumerate();
        let lengths =
            Vec::from_iter(axes.map(|(axis, &it)| self.length(&format!("{public}:{axis}"), it).1));
        let mut size = array.element.size();
        for axis in (1..lengths.len()).rev() {
            let (table, count) = (
                format!("kernroof_rows{public}_{axis}"),
                lengths[..axis].join(" * "),
            );
            self.before_call += &format!(
                "    void **{table} = __builtin_malloc(sizeof(void *) * {count});\n    \
                 for (long row = 0; row < {count}; row++)\n        \
                 {table}[row] = (char *){rows} + row * {size} * {};\n",
                lengths[axis]
            );
            self.after_call += &format!("    __builtin_free({table});\n");
            (rows, size) = (table, size_of::<usize>());
        }
        format!("(void *){rows}")
    }

    fn functions(&self, body: &str) -> String {
        let (entry, function) = (AsWritten::ENTRY, AsWritten::FUNCTION);
        let (mut parameters, mut arguments): (Vec<_>, Vec<_>) =
            self.parameters.concat().into_iter().unzip();
        parameters.push("void *const *kernroof_scalars".to_owned());
        arguments.push("kernroof_scalars".to_owned());
        let (parameters, arguments) = (parameters.join(",\n    "), arguments.join(",\n        "));
        let Self {
            locals,
            write_back,
            before_call,
            after_call,
            ..
        } = self;
        let end = if body.contains(END) {
            format!("{END}: ;\n")
        } else {
            String::new()
        };
        format!(
            "\n__attribute__((noinline)) void {function}(\n    {parameters})\n{{\n{locals}{body}\n{end}{write_back}}}\n\n\
             void {entry}(void *const *kernroof_arrays, void *const *kernroof_scalars)\n{{\n\
             {before_call}    {function}(\n        {arguments});\n{after_call}}}\n"
        )
    }
}

/// The tokens on their lines in the file.
fn print(
    file: &File,
    tokens: &[Token],
    range: Range<usize>,
    edits: &BTreeMap<usize, (usize, &str)>,
    shared: &BTreeMap<usize, &String>,
) -> String {
    let (mut text, mut line, mut next, mut depth) = (String::new(), 0, range.start, 1);
    while next < range.end {
        let token = &tokens[next];
        let edit = edits.get(&next).filter(|it| it.0 > next);
        let (end, word) = edit.copied().unwrap_or((next + 1, &token.text));
        let pragmas = token.pragmas.iter().flat_map(|it| it.iter());
        let hints = pragmas.filter(|it| edit.is_none() && token.is("for") && is_hint(it));
        for pragma in shared
            .get(&next)
            .map_or_else(|| hints.collect(), |&it| vec![it])
        {
            text += &format!("\n#pragma {pragma}");
            line = 0;
        }
        depth -= usize::from(word == "}");
        let own = file.line(token.at);
        if own > line && !word.is_empty() {
            if own != line + 1 || line == 0 {
                text += &format!("\n#line {own}");
            }
            text += &format!("\n{}", "    ".repeat(depth.min(8)));
            line = own;
        } else if !matches!(word, "" | ";" | "," | ")" | "]" | "[") && !text.ends_with(['(', '[']) {
            text.push(' ');
        }
        depth += usize::from(word == "{");
        text += word;
        next = end;
    }
    text
}

/// Whether a pragma only tells the compiler how to arrange one loop.
fn is_hint(pragma: &str) -> bool {
    let is_plain = pragma
        .chars()
        .all(|it| it.is_ascii_alphanumeric() || " _(),:+*".contains(it));
    let words = Vec::from_iter(pragma.split(' '));
    let is_count = |it: &str| it.parse::<u8>().is_ok();
    is_plain
        && match words[..] {
            ["GCC", "ivdep"] | ["ivdep" | "unroll" | "nounroll" | "novector"] => true,
            ["GCC", "unroll", count] | ["unroll", count] | ["unroll", "(", count, ")"] => {
                is_count(count)
            }
            ["clang", "loop", ..] => true,
            _ => false,
        }
}
