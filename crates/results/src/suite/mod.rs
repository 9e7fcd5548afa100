//! NVBench's JSON, as it and kernroof's suites write it. kernroof writes version 1.0.0, with
//! `meta.kernroof` and each state's `gpu_timer`, `ranked_samples_s` and `unsteadiness` added.

mod layouts;
mod state;
mod value;

use std::collections::HashMap;

use kernroof_timing::Provenance;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};
pub use state::{Datum, GpuTimer, Hint, Samples, Settings, State, Summary};
pub use value::{Kind, Value};

use self::layouts::list;
use crate::error::{Error, typed};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Suite {
    #[serde(default)]
    pub meta: Meta,
    #[serde(default, deserialize_with = "list")]
    pub devices: Vec<Gpu>,
    #[serde(deserialize_with = "list")]
    pub benchmarks: Vec<Benchmark>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Meta {
    #[serde(skip_deserializing)]
    argv: Vec<String>,
    version: Json,
    /// Present if kernroof ran it.
    pub kernroof: Option<Provenance>,
}

/// The units are bytes, hertz and bits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gpu {
    pub id: u32,
    pub name: String,
    pub sm_version: u32,
    pub ptx_version: u32,
    pub sm_default_clock_rate: u64,
    pub number_of_sms: u32,
    pub max_blocks_per_sm: u32,
    pub max_threads_per_sm: u32,
    pub max_threads_per_block: u32,
    pub registers_per_sm: u32,
    pub registers_per_block: u32,
    pub global_memory_size: usize,
    pub global_memory_bus_peak_clock_rate: u64,
    pub global_memory_bus_width: u32,
    pub global_memory_bus_bandwidth: u64,
    pub l2_cache_size: usize,
    pub shared_memory_per_sm: usize,
    pub shared_memory_per_block: usize,
    pub ecc_state: bool,
    #[serde(flatten)]
    pub others: Map<String, Json>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Benchmark {
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub index: usize,
    #[serde(flatten, skip_deserializing)]
    pub settings: Option<Settings>,
    #[serde(default, deserialize_with = "list")]
    pub devices: Vec<u32>,
    #[serde(default, deserialize_with = "list")]
    pub axes: Vec<Axis>,
    #[serde(deserialize_with = "list")]
    pub states: Vec<State>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Axis {
    pub name: String,
    /// That of a [`Kind`], or `type` for the types of a C++ template.
    pub r#type: String,
    pub flags: String,
    #[serde(deserialize_with = "list")]
    pub values: Vec<AxisValue>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AxisValue {
    /// As it would be typed in `--axis`, so the exponent of a power of two.
    pub input_string: String,
    pub description: String,
    /// A C++ type has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Value>,
    #[serde(flatten)]
    pub others: Map<String, Json>,
}

/// A state's value on one axis.
pub struct Coordinate<'a> {
    pub axis: &'a str,
    pub is_power_of_two: bool,
    pub value: &'a Value,
    /// As it would be typed in `--axis`.
    pub input: String,
}

impl Suite {
    pub fn parse(json: &str) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Header {
            #[serde(default)]
            meta: Json,
        }
        let meta = serde_json::from_str(json).map_or(Json::Null, |Header { meta }| meta);
        if let Some(version @ 2..) = meta["version"]["json"]["major"].as_u64() {
            return Err(Error::TooNew(version));
        }
        serde_json::from_str::<serde::de::IgnoredAny>(json)?;
        typed(&mut serde_json::Deserializer::from_str(json)).map_err(Error::Invalid)
    }

    pub fn gpu(&self, state: &State) -> Option<&Gpu> {
        (self.devices.iter()).find(|gpu| state.device == Some(gpu.id.into()))
    }
}

impl Meta {
    pub fn new(argv: &[String], kernroof: Provenance) -> Self {
        let version = json!({
            "json": {"major": 1, "minor": 0, "patch": 0, "string": "1.0.0"},
            // Readers expect the section, though no NVBench has written the file.
            "nvbench": {
                "major": 0, "minor": 0, "patch": 0, "string": "0.0.0",
                "git_branch": "", "git_sha": "", "git_is_dirty": false,
                "git_version": concat!("kernroof-", env!("CARGO_PKG_VERSION")),
            },
        });
        Self {
            argv: argv.into(),
            version,
            kernroof: Some(kernroof),
        }
    }
}

impl Axis {
    /// The flags of an axis whose inputs are exponents.
    pub const POWER_OF_TWO: &str = "pow2";

    pub fn is_power_of_two(&self) -> bool {
        self.flags == Self::POWER_OF_TWO
    }

    /// The type of its values, if they are numbers.
    pub fn numeric_kind(&self) -> Option<Kind> {
        let mut kinds = [Kind::Integer, Kind::Float].into_iter();
        kinds.find(|kind| kind.to_string() == self.r#type)
    }

    /// How each value was typed, by the value's own text.
    fn inputs(&self) -> HashMap<String, &str> {
        let entries = self.values.iter().filter_map(|entry| {
            let value = Value::parse(Some(&self.r#type), &entry.value.as_ref()?.to_string());
            Some((value.ok()?.to_string(), entry.input_string.as_str()))
        });
        entries.collect()
    }
}

impl Benchmark {
    /// Each state with its coordinates.
    pub fn located_states(&self) -> impl Iterator<Item = (&State, Vec<Coordinate<'_>>)> {
        let axes = self
            .axes
            .iter()
            .map(|axis| (&*axis.name, (axis, axis.inputs())));
        let axes = HashMap::<_, _>::from_iter(axes);
        self.states.iter().map(move |state| {
            let coordinates = state.axis_values.iter().filter_map(|datum| {
                let (value, axis) = (datum.value.as_ref()?, axes.get(&*datum.name));
                let input = axis.and_then(|(_, inputs)| inputs.get(&value.to_string()));
                Some(Coordinate {
                    axis: &datum.name,
                    is_power_of_two: axis.is_some_and(|(axis, _)| axis.is_power_of_two()),
                    value,
                    input: input.map_or_else(|| value.to_string(), |&input| input.into()),
                })
            });
            (state, coordinates.collect())
        })
    }
}
