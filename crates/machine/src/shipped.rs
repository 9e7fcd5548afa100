//! The machine files that come with kernroof, so that a model needs no access to the device.

use crate::{Machine, from_json};

const FILES: [(&str, &str); 4] = [
    ("h100", include_str!("../shipped/h100.json")),
    ("h200", include_str!("../shipped/h200.json")),
    ("epyc-zen5", include_str!("../shipped/epyc-zen5.json")),
    (
        "xeon-sapphire-rapids",
        include_str!("../shipped/xeon-sapphire-rapids.json"),
    ),
];

/// The names that [`shipped`] knows.
pub fn shipped_names() -> impl Iterator<Item = &'static str> {
    FILES.iter().map(|&(name, _)| name)
}

/// The device of this name, in any letter case.
pub fn shipped(name: &str) -> Option<Machine> {
    let (_, text) = FILES
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(name))?;
    from_json(text).ok()?.pop()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_shipped_file_is_a_whole_description() {
        for name in shipped_names() {
            let details = shipped(&name.to_uppercase()).unwrap().details.unwrap();
            assert!(details.gaps.iter().all(|gap| !gap.failed), "{name}");
            let has_costs = details.gpu.is_some_and(|gpu| gpu.costs.is_some());
            assert!(
                has_costs || details.cpu.is_some_and(|cpu| cpu.core.is_some()),
                "{name}"
            );
        }
    }
}
