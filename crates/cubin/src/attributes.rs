//! What the compiler noted about a kernel, in the sections `.nv.info` and `.nv.info.SYMBOL`.
//!
//! A record has a byte for its format, one for its attribute, and two for its value or its length.

use object::{Object, ObjectSection, ObjectSymbol};

use crate::Elf;

const WITH_LENGTH: u8 = 4;
const REQUIRED_BLOCK: u8 = 0x10;
const STACK_SIZE: u8 = 0x12;
const REGISTERS: u8 = 0x2f;
const ANNOTATIONS: u8 = 0x55;
const SPILL_OR_REFILL: u32 = 1;
/// The stack of a kernel with recursion.
const UNBOUNDED: u32 = u32::MAX;

#[derive(Default)]
pub(crate) struct Attributes {
    pub local_bytes: u32,
    pub registers: u32,
    pub required_block: Option<[u32; 3]>,
    /// The offsets of those instructions.
    pub spills: Vec<usize>,
}

struct Record {
    attribute: u8,
    words: Vec<u32>,
}

pub(crate) fn read(elf: &Elf, symbol: &str) -> Attributes {
    let number = (elf.symbol_by_name(symbol)).map(|symbol| symbol.index().0 as u32);
    let mut found = Attributes::default();
    for Record { attribute, words } in records(elf, ".nv.info") {
        match (attribute, &words[..]) {
            (_, [owner, ..]) if Some(*owner) != number => {}
            (STACK_SIZE, &[_, bytes]) if bytes != UNBOUNDED => found.local_bytes = bytes,
            (REGISTERS, &[_, count]) => found.registers = count,
            _ => {}
        }
    }
    for Record { attribute, words } in records(elf, &format!(".nv.info.{symbol}")) {
        match (attribute, &words[..]) {
            (REQUIRED_BLOCK, &[x, y, z]) => found.required_block = Some([x, y, z]),
            (ANNOTATIONS, _) => {
                // An annotation of another kind has another length.
                let spills = (words.chunks_exact(2)).take_while(|pair| pair[0] == SPILL_OR_REFILL);
                found.spills.extend(spills.map(|pair| pair[1] as usize));
            }
            _ => {}
        }
    }
    found
}

fn records<'a>(elf: &Elf<'a>, section: &str) -> impl Iterator<Item = Record> + use<'a> {
    let data = elf
        .section_by_name(section)
        .and_then(|section| section.data().ok());
    let mut rest = data.unwrap_or_default();
    std::iter::from_fn(move || {
        let (&[format, attribute, low, high], after) = rest.split_first_chunk()?;
        let length = u16::from_le_bytes([low, high]) * u16::from(format == WITH_LENGTH);
        let (body, after) = after.split_at_checked(length.into())?;
        rest = after;
        let words = body.as_chunks().0.iter().copied().map(u32::from_le_bytes);
        Some(Record {
            attribute,
            words: words.collect(),
        })
    })
}
