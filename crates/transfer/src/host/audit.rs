//! Whether a mapping's pages are on the node and of the size asked for, by what `/proc` says.

use kernroof_host::{Mapping, PageSizes, System};

use crate::kinds::Placement;
use crate::{Error, PageType, Result, Warning};

/// Linux falls back to small pages one fault at a time. This few of them do not show in a rate.
const TOLERATED: f64 = 0.02;

/// Checks a mapping whose pages have all been touched. The warnings say what could not be read.
pub(crate) fn audit(mapping: &Mapping, placement: Placement) -> Result<Vec<Warning>> {
    let (address, Placement { node, pages }) = (mapping.start().addr(), placement);
    let (system, mut warnings) = (System::this(), Vec::new());
    if let Some(counts) = system.pages_by_node(address) {
        let (right, total) = (
            counts.get(&node).copied().unwrap_or(0),
            counts.values().sum(),
        );
        if right < total {
            return Err(Error::WrongNode { node, right, total });
        }
    } else {
        warnings.push(Warning::Unchecked("/proc/self/numa_maps"));
    }
    if pages == PageType::Default {
        return Ok(warnings);
    }
    if let Some(sizes) = system.pages_of(address) {
        let (right, bytes) = (bytes_in(pages, sizes), mapping.len());
        if (right as f64) < (1.0 - TOLERATED) * bytes as f64 {
            return Err(Error::WrongPages {
                pages,
                right,
                bytes,
            });
        }
    } else {
        warnings.push(Warning::Unchecked("/proc/self/smaps"));
    }
    Ok(warnings)
}

/// How much of a mapping is in such pages.
fn bytes_in(pages: PageType, sizes: PageSizes) -> usize {
    match (pages, pages.reserved_bytes()) {
        (_, Some(page)) if sizes.page == page => sizes.total,
        (_, Some(_)) => 0,
        (PageType::TransparentHuge, _) => sizes.transparent,
        _ => sizes.total.saturating_sub(sizes.transparent),
    }
}

#[cfg(test)]
mod tests {
    use super::super::{check_placement, touch};
    use super::*;

    #[test]
    fn only_pages_of_the_size_that_was_asked_for_count() {
        use PageType::*;
        let sizes = |page, transparent| PageSizes {
            total: 6 << 20,
            page,
            transparent,
        };
        let mebibytes = |sizes| {
            [Small, TransparentHuge, Huge2MB, Huge1GB].map(|pages| bytes_in(pages, sizes) >> 20)
        };
        assert_eq!(mebibytes(sizes(4096, 4 << 20)), [2, 4, 0, 0]);
        assert_eq!(mebibytes(sizes(2 << 20, 0))[1..], [0, 6, 0]);
    }

    fn touched(pages: PageType) -> Result<(Mapping, Placement)> {
        let (system, bytes) = (System::this(), (3 << 20) + 1);
        let node = system.node_near("");
        let placement = Placement { node, pages };
        let mapping = crate::host::map(
            bytes,
            check_placement(&system, placement, bytes)?,
            placement,
        )?;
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
            let audited =
                touched(pages).and_then(|placed| Ok((audit(&placed.0, placed.1)?, placed)));
            let (mapping, placement) = match audited {
                Ok((warnings, placed)) if warnings.is_empty() => placed,
                Err(error) if matches!(pages, Small | Default) => panic!("{error}"),
                outcome => {
                    eprintln!(
                        "{pages} skipped: {:?}",
                        outcome.map(|(warnings, _)| warnings)
                    );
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
