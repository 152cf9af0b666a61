//! Reads the exported symbols of an ELF file from the memory of a process that has loaded it. The
//! file itself may have been replaced since, or lie in another mount namespace.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use gpumem_core::model::FastMap;
use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64, Sym64};
use object::read::elf::{GnuHashTable, HashTable};
use object::{LittleEndian, Pod};

const LE: LittleEndian = LittleEndian;
const PAGE: u64 = 4096;
/// No table of the files that we read comes near this, so a larger size is damage.
const LARGEST_TABLE: u64 = 16 << 20;

type Header = FileHeader64<LittleEndian>;

/// An ELF file as the dynamic loader has mapped it.
pub struct LoadedImage {
    /// This is the executable segment, without the rest of its last page.
    pub code: Range<u64>,
    symbols: FastMap<Box<[u8]>, u64>,
}

fn read<T: Pod>(memory: &File, address: u64, count: u64) -> Option<Vec<T>> {
    let size = count.checked_mul(size_of::<T>() as u64).filter(|&it| it <= LARGEST_TABLE)?;
    let mut bytes = vec![0; size as usize];
    memory.read_exact_at(&mut bytes, address).ok()?;
    Some(object::pod::slice_from_all_bytes(&bytes).ok()?.to_vec())
}

impl LoadedImage {
    /// `start` is where the file's first page is mapped.
    pub fn at(memory: &File, start: u64) -> Option<Self> {
        let header: Header = read(memory, start, 1)?[0];
        let is_ours =
            header.e_ident.magic == elf::ELFMAG && header.e_ident.class == elf::ELFCLASS64;
        let table = start.checked_add(header.e_phoff.get(LE)).filter(|_| is_ours)?;
        let segments: Vec<ProgramHeader64<LittleEndian>> =
            read(memory, table, header.e_phnum.get(LE).into())?;
        let of_type = |kind| segments.iter().filter(move |it| it.p_type.get(LE) == kind);
        let bias = start.wrapping_sub(of_type(elf::PT_LOAD).next()?.p_vaddr.get(LE) / PAGE * PAGE);
        let span = |segment: &ProgramHeader64<LittleEndian>| {
            let first = bias.wrapping_add(segment.p_vaddr.get(LE));
            first..first.saturating_add(segment.p_memsz.get(LE))
        };
        let dynamic = span(of_type(elf::PT_DYNAMIC).next()?);
        let count = (dynamic.end - dynamic.start) / size_of::<Dyn64<LittleEndian>>() as u64;
        let entries: Vec<Dyn64<LittleEndian>> = read(memory, dynamic.start, count)?;
        let value = |tag| Some(entries.iter().find(|it| it.d_tag.get(LE) == tag)?.d_val.get(LE));
        // glibc makes these absolute as it loads a file.
        let address = |tag| value(tag).map(|it| if it < bias { it.wrapping_add(bias) } else { it });
        let rest_of_segment = |tag| {
            let from = address(tag)?;
            let end = of_type(elf::PT_LOAD).map(span).find(|it| it.contains(&from))?.end;
            read::<u8>(memory, from, (end - from).min(LARGEST_TABLE / 16))
        };
        let count = match rest_of_segment(elf::DT_GNU_HASH) {
            Some(table) => {
                GnuHashTable::<Header>::parse(LE, &table).ok()?.symbol_table_length(LE)?
            }
            None => {
                let table = rest_of_segment(elf::DT_HASH)?;
                HashTable::<Header>::parse(LE, &table).ok()?.symbol_table_length()
            }
        };
        let listed: Vec<Sym64<LittleEndian>> =
            read(memory, address(elf::DT_SYMTAB)?, count.into())?;
        let names: Vec<u8> = read(memory, address(elf::DT_STRTAB)?, value(elf::DT_STRSZ)?)?;
        let defined = listed.iter().filter(|it| it.st_shndx.get(LE) != elf::SHN_UNDEF);
        let symbols = defined.filter_map(|symbol| {
            let name = names.get(symbol.st_name.get(LE) as usize..)?.split(|&it| it == 0).next()?;
            Some((name.into(), bias.wrapping_add(symbol.st_value.get(LE))))
        });
        let executable =
            of_type(elf::PT_LOAD).filter(|it| it.p_flags.get(LE) & elf::PF_X == elf::PF_X);
        let code = executable.map(span).max_by_key(|it| it.end - it.start)?;
        Some(Self { code, symbols: symbols.collect() })
    }

    pub fn symbol(&self, name: &str) -> Option<u64> {
        self.symbols.get(name.as_bytes()).copied()
    }

    /// Returns the rest of the code's last page, which is executable and holds nothing.
    pub fn padding(&self) -> Range<u64> {
        self.code.end.next_multiple_of(16)..self.code.end.next_multiple_of(PAGE)
    }
}
