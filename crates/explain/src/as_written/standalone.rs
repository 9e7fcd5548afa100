//! A benchmark of the loops as one C file and its program, for other tools and other computers.

use std::env;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use kernroof_cfront::Loops;
use kernroof_host::{Files, Kind, Output};
use kernroof_ir::{Constant, Type};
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
        flags.extend(
            given("LIKWID_INCLUDE")
                .into_iter()
                .chain(["-DLIKWID_PERFMON".into()]),
        );
        libraries.extend(given("LIKWID_LIB").into_iter().chain(["-llikwid".into()]));
    }
    let command = [
        &[build.compiler.command().to_owned()],
        &flags[..],
        &["FILE.c".into()],
        &libraries,
    ]
    .concat();
    let command = command.join(" ").replace("*/", "* /");
    let main = include_str!("main.c").replace("@DATA@", &data(loops, values));
    let source = format!("/* Build with: {command} -lm */\n{main}{text}");

    let [source_file, program_file] = standalone_outputs(Files::default(), program)?;
    source_file.write(&source)?;
    let image = build
        .compiler
        .program(&source, &flags, &libraries, &Cache::open());
    let image = image.map_err(|error| match error.to_string().contains("likwid") {
        true => Error::NoLikwid(error),
        false => error.into(),
    })?;
    program_file.write_program(&image)?;
    Ok(source_of(program))
}

/// The C that holds, fills, passes and checks the data. It has none of the user's names.
fn data(loops: &Loops, values: Values) -> String {
    let (unit, (places, size)) = (loops.as_written(), lay_out(loops.outline()));
    let [
        mut declare,
        mut fill,
        mut reset,
        mut check,
        mut arrays,
        mut scalars,
    ] = [(); 6].map(|()| String::new());
    for (at, (array, (start, bytes))) in unit.arrays.iter().zip(places).enumerate() {
        let (ty, size) = (array.element, array.element.size());
        let each = format!(
            "for (long long at = 0; at < {}; at++)\n       ",
            bytes / size
        );
        let element = format!("(({} *)(kernroof_memory + {start}))[at]", c_type(ty));
        let step = format!("((at % {PERIOD} * 37 + {}) % {PERIOD})", at * 101);
        let value = match (&array.index_range, ty) {
            (Some(range), _) => {
                let (first, cycle) = index_cycle(ty, range);
                format!("{first} + at % {cycle}")
            }
            _ if ty.is_float() => {
                format!("{:?} + {:?} * {step} / 256", values.lowest, values.spread)
            }
            _ => format!("1 + {step} % 7"),
        };
        let _ = writeln!(fill, "    KERNROOF_SHARED\n    {each} {element} = {value};");
        if array.is_written && ty.is_float() {
            let _ = writeln!(
                check,
                "    {each} odd |= kernroof_is_odd(&{element}, {size});"
            );
        }
        let _ = write!(arrays, "kernroof_memory + {start}, ");
    }
    for (at, scalar) in unit.scalars.iter().enumerate() {
        let (name, value) = (
            format!("kernroof_scalar{at}"),
            scalar.value.unwrap_or(values.scalar(scalar.ty)),
        );
        let (real, ty) = (literal(value), c_type(scalar.ty));
        let imaginary = if scalar.is_complex && scalar.value.is_none() {
            &real
        } else {
            "0"
        };
        let _ = writeln!(declare, "static {ty} {name}[2] = {{{real}, {imaginary}}};");
        if scalar.is_result {
            let _ = writeln!(reset, "    {name}[0] = {real}, {name}[1] = {imaginary};");
        }
        if scalar.is_result && scalar.ty.is_float() {
            let _ = writeln!(check, "    odd |= kernroof_is_odd({name}, sizeof *{name});");
        }
        let _ = write!(scalars, "{name}, ");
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

fn c_type(ty: Type) -> String {
    match ty {
        Type::Bool => "_Bool".into(),
        Type::Float32 => "float".into(),
        Type::Float64 => "double".into(),
        _ => format!(
            "__{}INT{}_TYPE__",
            if ty.is_signed() { "" } else { "U" },
            ty.bits()
        ),
    }
}

fn literal(value: Constant) -> String {
    match (value.ty().is_float(), value.to_float()) {
        (false, _) => format!("{:#x}ull", value.to_integer() as u64),
        (true, number) if number.is_finite() => format!("{number:?}"),
        (true, number) if number.is_nan() => "__builtin_nan(\"\")".into(),
        (true, number) => format!("{:?} * __builtin_inf()", number.signum()),
    }
}
