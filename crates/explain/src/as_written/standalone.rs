//! A benchmark of the loops as one C file and its program, for other tools and other computers.

use std::env;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use kernroof_cfront::{Loops, RowStarts, c_literal, c_type};
use kernroof_host::{Files, Kind, Output};
use kernroof_ir::Type;
use kernroof_toolchain::{CCompiler, Cache};

use super::data::lay_out;
use super::values::{PERIOD, index_cycle};
use super::{Build, Error, Values};

const SOURCE: Kind = Kind {
    name: "the source of a standalone benchmark",
    recognises: |file| {
        let head = file.head();
        head.starts_with("/* Build with: ")
            && head.contains("/* A benchmark of the loops at the end")
    },
};

const PROGRAM: Kind = Kind {
    name: "a standalone benchmark",
    recognises: |file| {
        file.head().starts_with("\x7fELF") && file.whole().contains("s per call, over %ld calls")
    },
};

fn source_of(program: &Path) -> PathBuf {
    let mut path = program.as_os_str().to_owned();
    path.push(".c");
    path.into()
}

/// Where the source and the program go.
pub fn standalone_outputs(files: Files, program: &Path) -> Result<[Output; 2], Error> {
    let mut files = files.making_folders();
    Ok([
        files.output("--standalone", &source_of(program), SOURCE)?,
        files.output("--standalone", program, PROGRAM)?,
    ])
}

/// Writes `program` with `.c` added, builds `program` from it, and returns the source's path. With
/// several `cores`, OpenMP pragmas count. The arrays lie and start as those of [`super::run`] do.
pub fn standalone(
    loops: &Loops,
    build: &Build,
    values: Values,
    cores: usize,
    likwid: bool,
    program: &Path,
) -> Result<PathBuf, Error> {
    loops.check_bounds()?;
    let text = loops.as_written().text;
    let mut flags = build.flags_for(&text, cores);
    let mut libraries = Vec::new();
    if likwid {
        let given =
            |name| CCompiler::split_flags(&env::var(name).unwrap_or_default()).unwrap_or_default();
        flags.extend(given("LIKWID_INCLUDE"));
        flags.push("-DLIKWID_PERFMON".into());
        libraries.extend(given("LIKWID_LIB").into_iter().chain(["-llikwid".into()]));
    }
    let words = [&flags[..], &["FILE.c".into()], &libraries]
        .concat()
        .join(" ");
    let command = format!("{} {words}", build.compiler.command()).replace("*/", "* /");
    let main = include_str!("main.c").replace("@DATA@", &data(loops, values));
    let source = format!("/* Build with: {command} -lm */\n{main}{text}");

    let [source_file, program_file] = standalone_outputs(Files::default(), program)?;
    source_file.write(&source)?;
    let image = build
        .compiler
        .program(&source, &flags, &libraries, &Cache::open());
    let image = image.map_err(|error| match error {
        error if error.to_string().contains("likwid") => Error::NoLikwid(error),
        error => error.into(),
    })?;
    program_file.write_program(&image)?;
    Ok(source_of(program))
}

/// The C for number `at` of array number `array`.
fn value_at(
    ty: Type,
    indices: Option<&RangeInclusive<i64>>,
    array: usize,
    values: Values,
) -> String {
    let phase = format!("((at % {PERIOD} * 37 + {}) % {PERIOD})", array * 101);
    match indices.map(|range| index_cycle(ty, range)) {
        Some((first, cycle)) => format!("{first} + at % {cycle}"),
        None if ty.is_float() => {
            format!("{:?} + {:?} * {phase} / 256", values.lowest, values.spread)
        }
        None => format!("1 + {phase} % 7"),
    }
}

/// The C that holds, fills, passes and checks the data. It has none of the user's names.
fn data(loops: &Loops, values: Values) -> String {
    let (unit, (places, size)) = (loops.as_written(), lay_out(loops.outline()));
    let [mut declare, mut fill, mut reset, mut check] = [const { String::new() }; 4];
    let (mut arrays, mut scalars) = (String::new(), String::new());
    for (number, (array, bytes)) in unit.arrays.iter().zip(places).enumerate() {
        let (ty, size, start) = (array.element, array.element.size(), bytes.start);
        let count = bytes.len() / size;
        let each = format!("for (long long at = 0; at < {count}; at++)\n       ");
        let element = format!("(({} *)(kernroof_memory + {start}))[at]", c_type(ty));
        let value = value_at(ty, array.index_range.as_ref(), number, values);
        fill += &format!("    KERNROOF_SHARED\n    {each} {element} = {value};\n");
        for member in &array.members {
            let (count, stride, ty) = (bytes.len() / member.stride, member.stride, member.ty);
            let usual = || {
                value_at(
                    ty,
                    member.index_range.as_ref(),
                    number + member.offset,
                    values,
                )
            };
            let value = member.row_starts.map_or_else(usual, |RowStarts { first, rows, entries }| {
                let (length, longer, before) = (entries / rows, entries % rows, format!("(at - {first})"));
                format!("{first} + {before} * {length} + ({longer} && {before} < {longer} ? {before} : {longer})")
            });
            fill += &format!(
                "    for (long long at = 0; at < {count}; at++)\n        \
                 *({} *)(kernroof_memory + {} + at * {stride}) = {value};\n",
                c_type(ty),
                start + member.offset
            );
        }
        if array.is_written && ty.is_float() {
            check += &format!("    {each} odd |= kernroof_is_odd(&{element}, {size});\n");
        }
        arrays += &format!("kernroof_memory + {start}, ");
    }
    for (number, scalar) in unit.scalars.iter().enumerate() {
        let (name, ty) = (format!("kernroof_scalar{number}"), c_type(scalar.ty));
        let [real, imaginary] = values.of_scalar(scalar).map(c_literal);
        declare += &format!("static {ty} {name}[2] = {{{real}, {imaginary}}};\n");
        if scalar.is_result {
            reset += &format!("    {name}[0] = {real}, {name}[1] = {imaginary};\n");
        }
        if scalar.is_result && scalar.ty.is_float() {
            check += &format!("    odd |= kernroof_is_odd({name}, sizeof *{name});\n");
        }
        scalars += &format!("{name}, ");
    }
    format!(
        "#define KERNROOF_BYTES {}ull\nstatic char *kernroof_memory;\n{declare}\n\
         static void kernroof_fill(void) {{\n{fill}}}\n\n\
         static void kernroof_call(void) {{\n    void *arrays[] = {{{arrays}0}}, *scalars[] = {{{scalars}0}};\n\
         {reset}    kernroof_loops(arrays, scalars);\n    __asm__ volatile(\"\" : : \"r\"(arrays), \"r\"(scalars) : \"memory\");\n}}\n\n\
         static int kernroof_diverged(void) {{\n    int odd = 0;\n{check}    return odd;\n}}\n",
        size.max(1)
    )
}
