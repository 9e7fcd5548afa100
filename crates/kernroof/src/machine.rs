//! Descriptions of devices: measuring them, and the files that carry them to other computers.

pub use kernroof_explain::machine::{
    Bandwidths, Cache, Device, Doubt, Error, FormatError, Machine, Observer, Peaks, Processor,
    Progress, ReadError, from_json, probe, read, shipped, shipped_names, to_json,
};
pub use kernroof_report::text::{machine as report, machine_warnings as warnings};
