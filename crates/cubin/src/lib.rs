//! The machine code of GPU kernels, read without a GPU or a toolkit.
//!
//! A cubin is an ELF file with a section of `sass` for each kernel, `attributes` that the compiler noted,
//! and perhaps a DWARF `line_table`. What cannot be read is left out, since a cubin is only looked at.

mod attributes;
mod line_table;
mod sass;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};

pub use line_table::{File, LineTable, Place};
pub use sass::{INSTRUCTION_BYTES, Instruction, Opcode, awaited};

type Elf<'a> = ElfFile64<'a, LittleEndian>;

const CODE_PREFIX: &str = ".text.";
/// Volta, with which instructions got their present form.
const OLDEST_ARCHITECTURE: u32 = 70;
const FIRST_ABI_WITH_NEW_FLAGS: u8 = 8;

/// The image of a module, as the driver loads it.
pub struct Cubin<'a> {
    elf: Elf<'a>,
    /// Such as 90.
    architecture: u32,
}

/// A kernel, with the functions that are local to it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Function {
    /// In the order of their addresses.
    pub instructions: Vec<Instruction>,
    /// The local memory of each thread.
    pub local_bytes: u32,
    /// Those of each thread.
    pub registers: u32,
    /// The one size of block that it runs with, if it has one.
    pub required_block: Option<[u32; 3]>,
    /// Empty without line information.
    pub lines: LineTable,
}

impl<'a> Cubin<'a> {
    /// `None` unless it is a cubin for Volta or later.
    pub fn read(image: &'a [u8]) -> Option<Self> {
        let elf = Elf::parse(image).ok()?;
        let header = elf.elf_header();
        let flags = header.e_flags.get(LittleEndian).0;
        let is_new = header.e_ident.abi_version >= FIRST_ABI_WITH_NEW_FLAGS;
        let architecture = if is_new { flags >> 8 } else { flags } & 0xff;
        let is_cuda = header.e_machine.get(LittleEndian) == object::elf::EM_CUDA;
        (is_cuda && architecture >= OLDEST_ARCHITECTURE).then_some(Self { elf, architecture })
    }

    /// Those of its kernels, and of any functions that were compiled apart.
    pub fn symbols(&self) -> impl Iterator<Item = &'a str> {
        let names = self
            .elf
            .sections()
            .filter_map(|section| section.name().ok());
        names.filter_map(|name| name.strip_prefix(CODE_PREFIX))
    }

    /// The kernel with that symbol.
    pub fn function(&self, symbol: &str) -> Option<Function> {
        let section = (self.elf).section_by_name(&format!("{CODE_PREFIX}{symbol}"))?;
        let mut instructions = sass::decode(section.data().ok()?, self.architecture);
        let noted = attributes::read(&self.elf, symbol);
        for offset in noted.spills {
            if let Some(instruction) = instructions.get_mut(offset / INSTRUCTION_BYTES) {
                instruction.is_spill = true;
            }
        }
        let lines = LineTable::read(&self.elf, section.index(), instructions.len());
        Some(Function {
            instructions,
            local_bytes: noted.local_bytes,
            registers: noted.registers,
            required_block: noted.required_block,
            lines: lines.unwrap_or_default(),
        })
    }
}
