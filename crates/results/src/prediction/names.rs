//! The models, predictors and units. Names are kerncraft's, and are read in any letter case.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A performance model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Model {
    /// Which reuse each cache keeps.
    #[serde(rename = "LC")]
    LayerConditions,
    /// The time of each link.
    #[serde(rename = "ECMData")]
    EcmData,
    /// The time in the core.
    #[serde(rename = "ECMCPU")]
    EcmCpu,
    /// Both together, with scaling and advice.
    #[serde(rename = "ECM")]
    Ecm,
    /// With the peak rate of arithmetic.
    #[serde(rename = "RooflineFLOP")]
    RooflineFlop,
    /// With the time in the core.
    #[serde(rename = "RooflineASM")]
    RooflineAsm,
    /// Runs the loops, beside the ECM model.
    Benchmark,
}

/// How traffic is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Predictor {
    #[serde(rename = "LC")]
    LayerConditions,
    #[serde(rename = "SIM")]
    Simulator,
}

/// What a report gives times in. JSON is not affected.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum Unit {
    #[default]
    #[serde(rename = "cy/CL")]
    CyclesPerLine,
    #[serde(rename = "cy/It")]
    CyclesPerIteration,
    #[serde(rename = "It/s")]
    IterationsPerSecond,
    #[serde(rename = "FLOP/s")]
    FlopsPerSecond,
}

prints_as_in_json!(Model, Predictor, Unit);

/// The one of `all` that `text` names in any letter case. `kind` says what they are.
fn by_name<T: Copy + fmt::Display>(text: &str, kind: &str, all: &[T]) -> Result<T, String> {
    let is_meant = |one: &&T| one.to_string().eq_ignore_ascii_case(text.trim());
    let names = kernroof_units::text::joined(all, ", ");
    let found = all.iter().find(is_meant).copied();
    found.ok_or_else(|| format!("{text:?} is no {kind}: give one of {names}"))
}

impl FromStr for Model {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        use Model::*;
        let all = [
            LayerConditions,
            EcmData,
            EcmCpu,
            Ecm,
            RooflineFlop,
            RooflineAsm,
            Benchmark,
        ];
        match text.trim().to_lowercase().as_str() {
            "roofline" => Ok(RooflineFlop),
            "rooflineiaca" => Ok(RooflineAsm),
            _ => by_name(text, "model", &all),
        }
    }
}

impl FromStr for Predictor {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        by_name(
            text,
            "cache predictor",
            &[Self::LayerConditions, Self::Simulator],
        )
    }
}

impl FromStr for Unit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        use Unit::*;
        by_name(
            text,
            "unit",
            &[
                CyclesPerLine,
                CyclesPerIteration,
                IterationsPerSecond,
                FlopsPerSecond,
            ],
        )
    }
}
