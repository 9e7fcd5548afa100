//! Whether a mapping's pages are on the node and of the size asked for, by what `/proc` says.
//!
//! The files answer where a container forbids `move_pages`.

use std::fs;

use kernroof_host::Mapping;

use super::system::{after, kibibytes};
use crate::kinds::Placement;
use crate::{Error, PageType, Result, Warning};

const NODES: &str = "/proc/self/numa_maps";
const SIZES: &str = "/proc/self/smaps";

/// Linux falls back to small pages one fault at a time. This few of them do not show in a rate.
const TOLERATED: f64 = 0.02;

/// Checks a mapping whose pages have all been touched. The warnings say what could not be read.
pub(crate) fn audit(mapping: &Mapping, placement: Placement) -> Result<Vec<Warning>> {
    let (address, Placement { node, pages }) = (mapping.start().addr(), placement);
    // The names of mapped files can be any bytes.
    let read = |path| Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned());
    let mut warnings = Vec::new();
    match read(NODES).and_then(|text| pages_on(node, &text, address)) {
        Some((right, total)) if right < total => {
            return Err(Error::WrongNode { node, right, total });
        }
        Some(_) => {}
        None => warnings.push(Warning::Unchecked(NODES)),
    }
    if pages == PageType::Default {
        return Ok(warnings);
    }
    let bytes = mapping.len();
    match read(SIZES).and_then(|text| bytes_in(pages, &text, address)) {
        Some(right) if (right as f64) < (1.0 - TOLERATED) * bytes as f64 => {
            return Err(Error::WrongPages {
                pages,
                right,
                bytes,
            });
        }
        Some(_) => {}
        None => warnings.push(Warning::Unchecked(SIZES)),
    }
    Ok(warnings)
}

/// How many pages of the mapping at `address` are on `node`, and how many it has.
fn pages_on(node: u32, numa_maps: &str, address: usize) -> Option<(usize, usize)> {
    let head = format!("{address:08x} ");
    let line = numa_maps.lines().find(|line| line.starts_with(&head))?;
    let counts = line.split(' ').filter_map(|word| {
        let (node, count) = word.strip_prefix('N')?.split_once('=')?;
        Some((node.parse::<u32>().ok()?, count.parse::<usize>().ok()?))
    });
    let right = counts.clone().filter(|it| it.0 == node).map(|it| it.1);
    Some((right.sum(), counts.map(|it| it.1).sum())).filter(|&(_, total)| total > 0)
}

/// How much of the mapping at `address` is in such pages.
fn bytes_in(pages: PageType, smaps: &str, address: usize) -> Option<usize> {
    let entry = smaps.split_once(&format!("\n{address:08x}-"))?.1;
    let field = |name: &str| kibibytes(after(entry, &format!("\n{name}:"))?);
    match (pages, pages.reserved_bytes()) {
        (_, Some(page)) if field("KernelPageSize")? == page => field("Size"),
        (_, Some(_)) => Some(0),
        (PageType::TransparentHuge, _) => field("AnonHugePages"),
        _ => field("Size")?.checked_sub(field("AnonHugePages")?),
    }
}

#[cfg(test)]
mod tests {
    use super::super::{System, touch};
    use super::*;

    #[test]
    fn pages_are_counted_by_node_for_the_right_mapping() {
        let text = "7f0000000000 default anon=9 N0=9\n7f0000200000 bind:1 anon=8 N0=3 N1=5 x=4\n";
        assert_eq!(pages_on(1, text, 0x7f00_0020_0000), Some((5, 8)));
        assert_eq!(pages_on(1, text, 0x7f00_0000_0000), Some((0, 9)));
        assert_eq!(pages_on(1, text, 0x7f00_0000), None);
    }

    #[test]
    fn page_sizes_are_read_from_the_right_entry() {
        let entry = |address: &str, page: u32, huge: u32| {
            format!(
                "\n{address}-7fff00000000 rw-p 00000000 00:00 0\nSize:  6144 kB\n\
                 KernelPageSize:  {page} kB\nAnonHugePages:  {huge} kB"
            )
        };
        let text = entry("10000000", 4, 4096) + &entry("20000000", 2048, 0);
        let mebibytes = |pages, address| bytes_in(pages, &text, address).map(|it| it >> 20);
        assert_eq!(mebibytes(PageType::TransparentHuge, 1 << 28), Some(4));
        assert_eq!(mebibytes(PageType::Small, 1 << 28), Some(2));
        assert_eq!(mebibytes(PageType::Huge2MB, 1 << 28), Some(0));
        assert_eq!(mebibytes(PageType::Huge2MB, 2 << 28), Some(6));
        assert_eq!(mebibytes(PageType::Huge1GB, 2 << 28), Some(0));
        assert_eq!(mebibytes(PageType::Small, 3 << 28), None);
    }

    fn touched(pages: PageType) -> Result<(Mapping, Placement)> {
        let (system, bytes) = (System::this(), (3 << 20) + 1);
        let node = system.node_near("");
        let placement = Placement { node, pages };
        let mapping =
            crate::host::map(bytes, system.check_placement(placement, bytes)?, placement)?;
        // SAFETY: the range is the new mapping.
        unsafe { touch(mapping.start(), mapping.len()) };
        Ok((mapping, placement))
    }

    #[test]
    fn real_pages_pass_as_what_they_are_and_as_nothing_else() {
        use PageType::*;
        for (pages, other) in [
            (Small, TransparentHuge),
            (TransparentHuge, Small),
            (Huge2MB, Huge1GB),
            (Default, Huge2MB),
        ] {
            let audited = touched(pages).and_then(|it| Ok((audit(&it.0, it.1)?, it)));
            let (mapping, placement) = match audited {
                Ok((warnings, it)) if warnings.is_empty() => it,
                Err(error) if matches!(pages, Small | Default) => panic!("{error}"),
                outcome => {
                    eprintln!("{pages} skipped: {:?}", outcome.map(|it| it.0));
                    continue;
                }
            };
            assert!(mapping.len() > 3 << 20);
            let node = placement.node;
            let resized = audit(&mapping, Placement { node, pages: other });
            assert!(matches!(resized, Err(Error::WrongPages { .. })), "{pages}");
            let node = node + 1;
            let moved = audit(&mapping, Placement { node, pages });
            assert!(matches!(moved, Err(Error::WrongNode { right: 0, .. })));
        }
    }
}
