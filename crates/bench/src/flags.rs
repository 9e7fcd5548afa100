//! NVBench's command line.
//!
//! Order matters: a benchmark's flag applies to all benchmarks if it comes before any
//! `--benchmark`, and otherwise to the latest one. So clap checks the flags, and they are then
//! replayed in the order typed.

use clap::builder::StyledStr;
use clap::{Arg, ArgAction, Command};

use crate::criterion::{PARAMETERS, Parameter};
use crate::error::listed;
use crate::specification::{self, AxisSpecification};
use crate::{Benchmark, Error, Value};

pub(crate) const AXIS_HELP: &str = "\
--axis replaces the values of an axis that the benchmark declares:
  -a N=1000                One value
  -a 'N=[1,10,100]'        A list
  -a 'N=[0:100:25]'        A range with its stop; the stride is 1 unless given
  -a 'N[pow2]=[10:20:2]'   Exponents of two, for an int64 axis
  -a 'Type=[f4,f8]'        Texts, which have no ranges
Flags before the first --benchmark apply to every benchmark, and later ones to the latest.";

fn option(name: &'static str, value: &'static str, help: impl Into<StyledStr>) -> Arg {
    let flag = Arg::new(name).long(name).action(ArgAction::Append);
    (flag.value_name(value).help(help.into())).allow_negative_numbers(true)
}

/// A value of its own gives a switch a position among the others.
fn switch(name: &'static str, help: &'static str) -> Arg {
    let flag = Arg::new(name).long(name).action(ArgAction::Append);
    flag.help(help).num_args(0).default_missing_value("1")
}

#[rustfmt::skip]
fn command() -> Command {
    Command::new("kernroof bench SCRIPT.py")
        .no_binary_name(true)
        .disable_help_flag(true)
        .override_usage("kernroof bench SCRIPT.py [FLAGS]; --help lists them")
        .after_help(AXIS_HELP)
        .next_help_heading("Choosing")
        .arg(option("benchmark", "NAME", "Run this benchmark, given by name or index; repeatable").short('b'))
        .arg(option("axis", "SPEC", "Replace the values of an axis, as shown below").short('a'))
        .arg(option("devices", "IDS", "The GPUs: all (the default), 0, [0,2] or [0:3]").short('d').visible_alias("device"))
        .next_help_heading("Output (DEST is a file, stdout or stderr)")
        .arg(option("markdown", "DEST", "Write Markdown, which goes to stdout by default").visible_alias("md"))
        .arg(option("csv", "DEST", "Write CSV"))
        .arg(option("json", "DEST", "Write JSON, which `kernroof compare` reads"))
        .arg(option("jsonbin", "FILE", "Write JSON, and every sample in files beside it"))
        .arg(option("html", "DEST", "Draw the results, as one page that needs no network"))
        .arg(switch("quiet", "Print only warnings and errors").short('q'))
        .arg(switch("color", "Colour the log, as NVBENCH_COLOR=1 does"))
        .next_help_heading("Information")
        .arg(switch("list", "List the GPUs, the benchmarks and their axes").short('l'))
        .arg(switch("jsonlist-benches", "List the benchmarks as JSON"))
        .arg(switch("jsonlist-devices", "List the GPUs as JSON"))
        .arg(switch("help-axes", "Show the syntax of --axis").visible_alias("help-axis"))
        .arg(switch("help", "Show this help").short('h'))
        .arg(switch("version", "Show the version"))
        .next_help_heading("Measuring")
        .arg(option("timeout", "SECONDS", "Stop sampling a state after this long [default: 15]"))
        .arg(option("skip-time", "SECONDS", "Skip states that are faster than this"))
        .arg(option("cold-warmup-runs", "COUNT", "Launch this often before warm-up [default: 1]"))
        .arg(option("cold-max-warmup-walltime", "SECONDS", "Cut those launches short after this long"))
        .arg(switch("no-batch", "Leave out the batch measurement"))
        .arg(switch("no-roof", "Leave out the share of the roof, with its counters and ceilings"))
        .arg(option("batch-target-time", "SECONDS", "Stop batches that are not steady by then [default: 0.5]"))
        .arg(option("throttle-threshold", "PERCENT", "Pause below this share of the GPU's clock rate; 0 is off [default: 75]"))
        .arg(option("throttle-recovery-delay", "SECONDS", "The length of that pause [default: 0.05]"))
        .arg(switch("profile", "Warm up, then launch each state once for a profiler such as Nsight"))
        .next_help_heading("Stopping (a parameter implies its criterion)")
        .arg(option("min-samples", "COUNT", "Take this many samples at least [default: 10]"))
        .arg(option("stopping-criterion", "NAME", "steady (the default), stdrel, entropy or sample-count"))
        .args(PARAMETERS.iter().map(parameter))
        // These are known only in order to be refused with advice.
        .arg(option("persistence-mode", "MODE", "").alias("pm").hide(true))
        .arg(option("lock-gpu-clocks", "RATE", "").alias("lgc").hide(true))
}

fn parameter(parameter: &Parameter) -> Arg {
    let default = parameter.default * if parameter.is_percentage { 100.0 } else { 1.0 };
    let help = format!(
        "{}: {} [default: {default}]",
        parameter.rule, parameter.help
    );
    option(parameter.name, "NUMBER", help)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Markdown,
    Csv,
    Json,
    JsonWithSamples,
    Html,
}

/// What the flags ask for.
#[derive(Debug)]
pub(crate) struct Request {
    pub(crate) job: Job,
    /// Each with its position among the registered ones.
    pub(crate) benchmarks: Vec<(usize, Benchmark)>,
    /// Each with its destination, as it was written.
    pub(crate) outputs: Vec<(Format, String)>,
    pub(crate) is_quiet: bool,
    pub(crate) has_color: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Job {
    Run,
    List,
    ListBenchmarksAsJson,
    ListDevicesAsJson,
    Print(String),
}

/// The description of a suite's flags.
pub fn help() -> String {
    let mut command = command().help_template("{all-args}{after-help}");
    command.render_help().to_string()
}

/// Each of them, for a shell's completions.
#[doc(hidden)]
pub fn flags() -> impl Iterator<Item = Arg> {
    let all = Vec::from_iter(command().get_arguments().cloned());
    all.into_iter().filter(|flag| !flag.is_hide_set())
}

/// The long name and the value of each flag, in the order typed.
fn in_order(arguments: &[String]) -> Result<Vec<(String, String)>, Error> {
    let matches = command().try_get_matches_from(arguments).map_err(|error| {
        let text = error.to_string();
        Error::Usage(text.trim().trim_start_matches("error: ").into())
    })?;
    let mut flags = Vec::new();
    for name in matches.ids().map(clap::Id::as_str) {
        let positions = matches.indices_of(name).into_iter().flatten();
        let values = matches.get_many::<String>(name).into_iter().flatten();
        flags.extend(positions.zip(values).map(|(at, value)| (at, name, value)));
    }
    flags.sort();
    let flags = flags.into_iter();
    Ok(flags
        .map(|(_, name, value)| (name.into(), value.clone()))
        .collect())
}

/// `arguments` leaves out the program's name.
pub(crate) fn parse(registered: &[Benchmark], arguments: &[String]) -> Result<Request, Error> {
    let mut request = Request {
        job: Job::Run,
        benchmarks: Vec::new(),
        outputs: Vec::new(),
        is_quiet: false,
        has_color: std::env::var_os("NVBENCH_COLOR").is_some_and(|value| value == "1"),
    };
    let flags = in_order(arguments)?;
    let (mut for_all, mut chosen) = (Vec::new(), Vec::<(usize, Vec<_>)>::new());
    for (name, value) in &flags {
        let mut write = |format| request.outputs.push((format, value.clone()));
        match name.as_str() {
            "markdown" => write(Format::Markdown),
            "csv" => write(Format::Csv),
            "json" => write(Format::Json),
            "jsonbin" => write(Format::JsonWithSamples),
            "html" => write(Format::Html),
            "quiet" => request.is_quiet = true,
            "color" => request.has_color = true,
            "list" => request.job = Job::List,
            "jsonlist-benches" => request.job = Job::ListBenchmarksAsJson,
            "jsonlist-devices" => request.job = Job::ListDevicesAsJson,
            "help" => request.job = Job::Print(help()),
            "help-axes" => request.job = Job::Print(format!("{AXIS_HELP}\n")),
            "version" => {
                request.job = Job::Print(format!("kernroof {}\n", env!("CARGO_PKG_VERSION")));
            }
            "persistence-mode" | "lock-gpu-clocks" => return Err(refusal(name, value)),
            "benchmark" => chosen.push((find(registered, value)?, Vec::new())),
            _ => (chosen.last_mut().map_or(&mut for_all, |last| &mut last.1))
                .push((name.as_str(), value.as_str())),
        }
    }

    if chosen.is_empty() {
        chosen.extend((0..registered.len()).map(|index| (index, Vec::new())));
    }
    let benchmarks = chosen.iter().map(|&(index, _)| registered[index].clone());
    let mut benchmarks = Vec::from_iter(benchmarks);
    apply_scope(&for_all, &mut benchmarks)?;
    for ((index, flags), mut benchmark) in chosen.into_iter().zip(benchmarks) {
        apply_scope(&flags, std::slice::from_mut(&mut benchmark))?;
        request.benchmarks.push((index, benchmark));
    }
    Ok(request)
}

fn refusal(name: &str, value: &str) -> Error {
    let (flag, options) = match (name, value) {
        ("persistence-mode", "0") => ("--persistence-mode", "-pm 0"),
        ("persistence-mode", _) => ("--persistence-mode", "-pm 1"),
        (_, "reset" | "unlock" | "none") => ("--lock-gpu-clocks", "--reset-gpu-clocks"),
        (_, "base" | "tdp") => ("--lock-gpu-clocks", "--lock-gpu-clocks=tdp,tdp"),
        _ => ("--lock-gpu-clocks", "--lock-gpu-clocks=unlimited,unlimited"),
    };
    let command = format!("sudo nvidia-smi {options}");
    Error::DeviceSetting { flag, command }
}

fn find(registered: &[Benchmark], name: &str) -> Result<usize, Error> {
    let by_index = name.parse().ok().filter(|&index| index < registered.len());
    let by_name = registered
        .iter()
        .position(|benchmark| benchmark.name == name);
    by_name.or(by_index).ok_or_else(|| Error::UnknownBenchmark {
        name: name.into(),
        known: listed(registered.iter().map(|benchmark| benchmark.name.as_str())),
    })
}

fn apply_scope(flags: &[(&str, &str)], benchmarks: &mut [Benchmark]) -> Result<(), Error> {
    (benchmarks.iter_mut()).for_each(|benchmark| benchmark.settings.criterion.begin_scope());
    flags.iter().try_for_each(|&(name, value)| match name {
        "axis" => replace_axis(value, benchmarks),
        _ => (benchmarks.iter_mut()).try_for_each(|benchmark| apply(name, value, benchmark)),
    })
}

/// One of the benchmarks at least has to have the axis.
fn replace_axis(text: &str, benchmarks: &mut [Benchmark]) -> Result<(), Error> {
    let specification = AxisSpecification::parse(text)?;
    let axes = benchmarks.iter().flat_map(|benchmark| &benchmark.axes);
    if axes.clone().all(|axis| axis.name != specification.name) {
        return Err(Error::UnknownAxis {
            name: specification.name.into(),
            known: listed(axes.map(|axis| axis.name.as_str())),
        });
    }
    let axes = benchmarks
        .iter_mut()
        .flat_map(|benchmark| &mut benchmark.axes);
    for axis in axes.filter(|axis| axis.name == specification.name) {
        *axis = specification.axis(axis.kind)?;
    }
    Ok(())
}

fn apply(name: &str, text: &str, benchmark: &mut Benchmark) -> Result<(), Error> {
    let settings = &mut benchmark.settings;
    let parameter = PARAMETERS.iter().find(|parameter| parameter.name == name);
    let is_percentage = parameter.map_or(name == "throttle-threshold", |known| known.is_percentage);
    let value = match specification::float(text) {
        Ok(number) if is_percentage => Value::Float(number / 100.0),
        Ok(number) => Value::Float(number),
        Err(_) => Value::Text(text.into()),
    };
    match name {
        "devices" => specification::devices(text).map(|ids| benchmark.devices = ids),
        "stopping-criterion" => settings.criterion.choose(text),
        _ if parameter.is_some() => settings.criterion.set(name, &value),
        _ => settings.set(&name.replace('-', "_"), &value),
    }
    .map_err(|error| match error {
        // In the flag's own name and unit.
        Error::BadSetting { expected, .. } => Error::BadSetting {
            name: format!("--{name}"),
            expected: if is_percentage {
                "a percentage from 0 to 100, without the sign"
            } else {
                expected
            },
            found: format!("{text:?}"),
        },
        other => other,
    })
}

#[cfg(test)]
mod tests {
    use kernroof_timing::{Options, Rule};
    use kernroof_units::Seconds;

    use super::*;
    use crate::Axis;

    fn parsed(line: &str) -> Result<Vec<Benchmark>, String> {
        let mut registered = ["copy", "fill"].map(Benchmark::new);
        registered[0].add_axis(Axis::integers("N", &[1])).unwrap();
        let arguments = Vec::from_iter(line.split_whitespace().map(String::from));
        let request = parse(&registered, &arguments).map_err(|error| error.to_string())?;
        Ok(request
            .benchmarks
            .into_iter()
            .map(|(_, benchmark)| benchmark)
            .collect())
    }

    #[test]
    fn a_flag_applies_to_all_before_a_benchmark_and_to_that_one_after_it() {
        let line = "--timeout 2 -b fill --no-batch -b 0 --timeout=3 -b fill --skip-time -1";
        let found = Vec::from_iter(parsed(line).unwrap().into_iter().map(|benchmark| {
            let settings = benchmark.settings;
            (benchmark.name, settings.timeout.0, settings.no_batch)
        }));
        let expected = [
            ("fill", 2.0, true),
            ("copy", 3.0, false),
            ("fill", 2.0, false),
        ];
        assert_eq!(
            found,
            expected.map(|(name, timeout, no_batch)| (name.to_owned(), timeout, no_batch))
        );
    }

    #[test]
    fn an_axis_for_all_benchmarks_changes_those_that_have_it() {
        let found = parsed("-a N=[2,3]").unwrap();
        assert_eq!(found[0].axes, [Axis::integers("N", &[2, 3])]);
        assert_eq!(found[1].axes, []);
    }

    #[test]
    fn percentages_become_fractions() {
        let settings = parsed("--max-noise 2 --throttle-threshold 50").unwrap()[0].settings;
        let (min_time, max_noise) = (Seconds(0.5), 0.02);
        let rule = settings.criterion.applied_to(Options::default()).rule;
        assert_eq!(
            rule,
            Rule::RelativeDeviation {
                min_time,
                max_noise
            }
        );
        assert_eq!(settings.throttle_threshold, 0.5);
    }

    #[test]
    fn every_flag_in_the_help_is_understood() {
        for flag in flags() {
            let name = flag.get_id().as_str();
            let value = match name {
                "axis" => "N=1",
                "stopping-criterion" => "entropy",
                _ => flag.get_value_names().map_or("", |_| "1"),
            };
            assert_eq!(parsed(&format!("--{name} {value}")).err(), None);
        }
        assert!(
            crate::criterion::RULES
                .iter()
                .all(|rule| help().contains(rule))
        );
    }

    #[test]
    fn a_mistake_is_named_with_its_fix() {
        for (line, expected) in [
            ("--timout 1", "--timeout"),
            ("--timeout", "value is required"),
            (
                "--timeout 1s",
                "--timeout must be finite and not negative, not \"1s\"",
            ),
            ("--target-samples 0", "from 1 to"),
            ("--throttle-threshold 101", "percentage"),
            ("-b 2", "one of \"copy\", \"fill\""),
            ("-a M=1", "the axes are \"N\""),
            ("-b fill -a N=1", "the axes are none"),
            ("-d -1", "not the number of a GPU"),
            ("--stopping-criterion entropy --min-time 1", "belongs to"),
            ("--pm 1", "`sudo nvidia-smi -pm 1`"),
            ("--lgc reset", "`sudo nvidia-smi --reset-gpu-clocks`"),
        ] {
            let message = parsed(line).unwrap_err();
            assert!(message.contains(expected), "{message}");
        }
    }
}
