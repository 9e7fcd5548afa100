//! The source line of each instruction, and the lines at which that was inlined.
//!
//! NVIDIA extends DWARF's line program by an opcode that names the row of the call, counted from one
//! within its sequence. Every function starts at address zero, and only relocations tell them apart.

use std::path::Path;

use gimli::{DebugLine, DebugLineOffset, EndianSlice, LineInstruction, LineRow, Reader};
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionIndex};

use crate::{Elf, INSTRUCTION_BYTES};

const INLINED_CALL: gimli::DwLne = gimli::DwLne(0x90);
const ADDRESS_BYTES: u8 = 8;
/// The code of the function that is read gets this address, which sets it apart from the others.
const BASE: u64 = 1 << 48;

type Slice<'a> = EndianSlice<'a, gimli::LittleEndian>;
type Program<'a> = gimli::IncompleteLineProgram<Slice<'a>>;

/// A source, as the compiler knew it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    /// It need not exist.
    pub path: String,
    /// Zero if the compiler did not note it.
    pub bytes: u64,
}

/// A line of a source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// Its place among the table's `files`.
    pub file: usize,
    /// Counted from one.
    pub line: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Row {
    /// `None` for code that belongs to no line.
    place: Option<Place>,
    /// An earlier row.
    caller: Option<usize>,
}

/// That of one function.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LineTable {
    /// Those that it has code from.
    pub files: Vec<File>,
    rows: Vec<Row>,
    /// The row of each instruction.
    row_of: Vec<Option<usize>>,
}

impl LineTable {
    /// The line of an instruction, and then those of the calls that were inlined, from the inside out.
    pub fn places(&self, instruction: usize) -> impl Iterator<Item = Place> {
        let first = self.row_of.get(instruction).copied().flatten();
        let rows = std::iter::successors(first, |&row| self.rows[row].caller);
        rows.filter_map(|row| self.rows[row].place)
    }

    /// The line at which the function is declared.
    pub fn declaration(&self) -> Option<Place> {
        self.places(0).last()
    }

    pub(crate) fn read(elf: &Elf, code: SectionIndex, instructions: usize) -> Option<Self> {
        let data = relocated(elf, code)?;
        let section = DebugLine::new(&data, gimli::LittleEndian);
        let mut table = Self {
            row_of: vec![None; instructions],
            ..Self::default()
        };
        let mut offset = 0;
        while let Ok(program) = section.program(DebugLineOffset(offset), ADDRESS_BYTES, None, None)
        {
            let header = program.header();
            offset += header.unit_length() + usize::from(header.format().initial_length_size());
            table.run(program).ok()?;
        }
        Some(table)
    }

    fn run(&mut self, mut program: Program) -> gimli::Result<()> {
        let header = program.header().clone();
        let (mut steps, mut row) = (header.instructions(), LineRow::new(&header));
        let (mut first, mut context, mut start) = (self.rows.len(), 0, 0);
        while let Some(step) = steps.next_instruction(&header)? {
            if let LineInstruction::UnknownExtended(INLINED_CALL, mut operands) = step {
                context = operands.read_uleb128()? as usize;
            }
            if !row.execute(step, &mut program)? {
                continue;
            }
            if let Some(offset) = row.address().checked_sub(BASE) {
                let end = offset as usize / INSTRUCTION_BYTES;
                let latest = (first..self.rows.len()).last();
                let covered = self.row_of.iter_mut().take(end).skip(start);
                covered
                    .filter(|_| latest.is_some())
                    .for_each(|slot| *slot = latest);
                let caller = (context.checked_sub(1))
                    .and_then(|number| (first..self.rows.len()).nth(number));
                let place = self.place_of(&row, &program);
                self.rows.push(Row { place, caller });
                start = end;
            }
            if row.end_sequence() {
                (first, context) = (self.rows.len(), 0);
            }
            row.reset(&header);
        }
        Ok(())
    }

    fn place_of(&mut self, row: &LineRow, program: &Program) -> Option<Place> {
        let (header, line) = (program.header(), row.line()?.get().try_into().ok()?);
        let entry = row.file(header)?;
        let text = |value| match value {
            gimli::AttributeValue::<Slice>::String(text) => Some(text.to_string_lossy()),
            _ => None,
        };
        let folder = entry.directory(header).and_then(text).unwrap_or_default();
        let path = Path::new(&*folder).join(&*text(entry.path_name())?);
        let file = File {
            path: path.to_string_lossy().into(),
            bytes: entry.size(),
        };
        let known = self.files.iter().position(|known| *known == file);
        let file = known.unwrap_or_else(|| {
            self.files.push(file);
            self.files.len() - 1
        });
        Some(Place { file, line })
    }
}

/// The section of line programs, with the addresses of `code` moved to `BASE`.
fn relocated(elf: &Elf, code: SectionIndex) -> Option<Vec<u8>> {
    let section = elf.section_by_name(".debug_line")?;
    let mut data = section.data().ok()?.to_vec();
    for (offset, relocation) in section.relocations() {
        let RelocationTarget::Symbol(symbol) = relocation.target() else {
            continue;
        };
        let symbol = elf.symbol_by_index(symbol).ok()?;
        let slot = data.get_mut(offset as usize..)?.first_chunk_mut()?;
        let addend = if relocation.has_implicit_addend() {
            u64::from_le_bytes(*slot)
        } else {
            relocation.addend() as u64
        };
        let address = BASE.wrapping_add(symbol.address()).wrapping_add(addend);
        let is_meant = symbol.section_index() == Some(code);
        *slot = if is_meant { address } else { 0 }.to_le_bytes();
    }
    Some(data)
}
