//! Choosing a stopping rule, by its name or by one of its parameters.
//!
//! The script, the flags for all benchmarks and the flags for one are three *scopes*, and a later
//! one overrules an earlier one. Within a scope, a parameter of another rule is a contradiction.

use kernroof_timing::{Options, Rule};
use kernroof_units::Seconds;

use crate::error::listed;
use crate::range::Range;
use crate::{Error, Value};

/// The first is the default.
pub(crate) const RULES: [&str; 4] = ["steady", "stdrel", "entropy", "sample-count"];

pub(crate) struct Parameter {
    pub(crate) name: &'static str,
    pub(crate) rule: &'static str,
    pub(crate) default: f64,
    /// The flag takes percent, and a script a fraction.
    pub(crate) is_percentage: bool,
    pub(crate) help: &'static str,
    range: Range,
}

pub(crate) const PARAMETERS: [Parameter; 7] = [
    Parameter {
        name: "precision",
        rule: "steady",
        default: 0.0025,
        is_percentage: true,
        help: "how closely the median has to be known, in percent",
        range: Range::Fraction,
    },
    Parameter {
        name: "max-time",
        rule: "steady",
        default: 0.5,
        is_percentage: false,
        help: "the seconds after which a looser result will do",
        range: Range::NotNegative,
    },
    Parameter {
        name: "min-time",
        rule: "stdrel",
        default: 0.5,
        is_percentage: false,
        help: "the seconds that the samples have to add up to",
        range: Range::NotNegative,
    },
    Parameter {
        name: "max-noise",
        rule: "stdrel",
        default: 0.005,
        is_percentage: true,
        help: "the relative standard deviation to get below, in percent",
        range: Range::NotNegative,
    },
    Parameter {
        name: "max-angle",
        rule: "entropy",
        default: 0.048,
        is_percentage: false,
        help: "the slope of the entropy to get below, in degrees",
        range: Range::Finite,
    },
    Parameter {
        name: "min-r2",
        rule: "entropy",
        default: 0.36,
        is_percentage: false,
        help: "how well a line has to fit the entropy",
        range: Range::Fraction,
    },
    Parameter {
        name: "target-samples",
        rule: "sample-count",
        default: 100.0,
        is_percentage: false,
        help: "the number of samples",
        range: Range::PositiveCount,
    },
];

/// A stopping rule with its parameters.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Criterion {
    rule: &'static str,
    /// One for each of [`PARAMETERS`].
    values: [f64; PARAMETERS.len()],
    choice: Choice,
}

/// How the present scope has chosen the rule.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Choice {
    NotYet,
    ByName,
    ByParameter(&'static str),
}

impl Default for Criterion {
    fn default() -> Self {
        Self {
            rule: RULES[0],
            values: PARAMETERS.map(|parameter| parameter.default),
            choice: Choice::NotYet,
        }
    }
}

impl Criterion {
    /// The rule's name.
    pub fn name(&self) -> &'static str {
        self.rule
    }

    /// Chooses a rule with its defaults. Parameters that have just implied it are kept.
    pub fn choose(&mut self, name: &str) -> Result<(), Error> {
        let rule = RULES.into_iter().find(|rule| *rule == name);
        let rule = rule.ok_or_else(|| Error::UnknownName {
            what: "stopping criterion",
            name: name.into(),
            known: listed(RULES),
        })?;
        match self.choice {
            Choice::ByParameter(parameter) if rule != self.rule => {
                return Err(Error::ForeignParameter {
                    parameter,
                    owner: self.rule,
                    chosen: rule,
                });
            }
            Choice::ByParameter(_) => {}
            Choice::NotYet | Choice::ByName => *self = Self::default(),
        }
        (self.rule, self.choice) = (rule, Choice::ByName);
        Ok(())
    }

    /// Sets a parameter, which chooses its rule unless one has been chosen.
    pub fn set(&mut self, name: &str, value: &Value) -> Result<(), Error> {
        let index = PARAMETERS.iter().position(|known| known.name == name);
        let index = index.ok_or_else(|| Error::UnknownName {
            what: "parameter of a stopping criterion",
            name: name.into(),
            known: listed(PARAMETERS.map(|known| known.name)),
        })?;
        let parameter = &PARAMETERS[index];
        if self.choice != Choice::NotYet && parameter.rule != self.rule {
            return Err(Error::ForeignParameter {
                parameter: parameter.name,
                owner: parameter.rule,
                chosen: self.rule,
            });
        }
        self.values[index] = parameter.range.check(name, value)?;
        if self.choice == Choice::NotYet {
            (self.rule, self.choice) = (parameter.rule, Choice::ByParameter(parameter.name));
        }
        Ok(())
    }

    pub(crate) fn begin_scope(&mut self) {
        self.choice = Choice::NotYet;
    }

    pub(crate) fn applied_to(&self, options: Options) -> Options {
        let [
            precision,
            max_time,
            min_time,
            max_noise,
            max_angle,
            min_r2,
            count,
        ] = self.values;
        let rule = match self.rule {
            "stdrel" => Rule::RelativeDeviation {
                min_time: Seconds(min_time),
                max_noise,
            },
            "entropy" => Rule::Entropy { max_angle, min_r2 },
            "sample-count" => Rule::Count(count as usize),
            _ => Rule::Steady {
                patience: Seconds(max_time),
            },
        };
        Options {
            rule,
            precision,
            ..options
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(criterion: &Criterion) -> Rule {
        criterion.applied_to(Options::default()).rule
    }

    #[test]
    fn a_parameter_chooses_its_rule_before_or_after_the_name() {
        let mut criterion = Criterion::default();
        criterion.set("target-samples", &Value::Integer(7)).unwrap();
        assert_eq!(rule(&criterion), Rule::Count(7));
        criterion.choose("sample-count").unwrap();
        assert_eq!(rule(&criterion), Rule::Count(7));
        criterion.choose("sample-count").unwrap();
        assert_eq!(rule(&criterion), Rule::Count(100));
    }

    #[test]
    fn two_rules_contradict_each_other_only_within_a_scope() {
        let mut criterion = Criterion::default();
        criterion.set("min-time", &Value::Float(0.1)).unwrap();
        assert!(criterion.choose("entropy").is_err());
        assert!(criterion.set("min-r2", &Value::Float(0.5)).is_err());
        criterion.begin_scope();
        criterion.set("min-r2", &Value::Float(0.5)).unwrap();
        let (max_angle, min_r2) = (0.048, 0.5);
        assert_eq!(rule(&criterion), Rule::Entropy { max_angle, min_r2 });
    }
}
