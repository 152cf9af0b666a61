//! Points the functions of NVIDIA's libraries at their simulated forms, in the running process.
//!
//! The libraries stay loaded, wherever pip or conda has put them. Their symbol tables are changed,
//! so that whatever is loaded later finds the simulated functions, and so are the addresses that
//! other libraries have already resolved.

use std::ffi::{CStr, c_char, c_int};

use crate::abi::{PROT_EXEC, PROT_READ, PROT_WRITE, getpagesize};
use crate::symbols::replacement;

/// The file names of the replaced libraries start with these. The others, such as cuSOLVER, stay
/// real, and fail cleanly when they find no real driver.
const REPLACED: [&str; 5] = ["libcudart", "libcublas", "libcudnn.so", "libnccl", "libcupti"];
const PT_LOAD: u32 = 1;
const PT_DYNAMIC: u32 = 2;
const PT_GNU_RELRO: u32 = 0x6474_e552;
const PF_X: u32 = 1;
const PF_W: u32 = 2;
const DT_PLTRELSZ: u64 = 2;
const DT_HASH: u64 = 4;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_RELA: u64 = 7;
const DT_RELASZ: u64 = 8;
const DT_JMPREL: u64 = 23;
const DT_GNU_HASH: u64 = 0x6fff_fef5;
const DT_RELACOUNT: u64 = 0x6fff_fff9;
const STT_FUNC: u8 = 2;
/// These relocations store a symbol's address: `R_*_64`, `R_*_GLOB_DAT` and `R_*_JUMP_SLOT`.
const ADDRESS_RELOCATIONS: [u32; 3] =
    if cfg!(target_arch = "aarch64") { [257, 1025, 1026] } else { [1, 6, 7] };

/// An `Elf64_Phdr`.
#[repr(C)]
struct ProgramHeader {
    kind: u32,
    flags: u32,
    offset: u64,
    address: usize,
    physical_address: u64,
    file_size: u64,
    size: usize,
    alignment: u64,
}

/// An `Elf64_Sym`.
#[repr(C)]
struct Symbol {
    name: u32,
    info: u8,
    other: u8,
    section: u16,
    value: usize,
    size: u64,
}

/// An `Elf64_Rela`.
#[repr(C)]
struct Relocation {
    offset: usize,
    kind: u32,
    symbol: u32,
    addend: i64,
}

/// The leading fields of `dl_phdr_info`, which describes one loaded library.
#[repr(C)]
#[derive(Clone, Copy)]
struct Library {
    base: usize,
    path: *const c_char,
    headers: *const ProgramHeader,
    header_count: u16,
}

// The C library only passes the pointer to the list on.
#[allow(improper_ctypes)]
unsafe extern "C" {
    safe fn dl_iterate_phdr(
        visit: extern "C" fn(&Library, usize, &mut Vec<Library>) -> c_int,
        found: &mut Vec<Library>,
    ) -> c_int;
    fn mprotect(start: usize, length: usize, protection: c_int) -> c_int;
}

impl Library {
    fn headers(&self) -> &[ProgramHeader] {
        // SAFETY: the loader keeps so many headers for as long as the library is loaded.
        unsafe { std::slice::from_raw_parts(self.headers, self.header_count.into()) }
    }

    fn is_replaced(&self) -> bool {
        // SAFETY: the loader keeps the path for as long as the library is loaded.
        let path = unsafe { CStr::from_ptr(self.path) }.to_string_lossy();
        let name = path.rsplit('/').next().unwrap_or_default();
        REPLACED.iter().any(|start| name.starts_with(start))
    }

    fn dynamic_value(&self, tag: u64) -> Option<usize> {
        let header = self.headers().iter().find(|header| header.kind == PT_DYNAMIC)?;
        let start = (self.base + header.address) as *const [u64; 2];
        // SAFETY: the dynamic section is loaded, and consists of pairs of words.
        let entries = unsafe { std::slice::from_raw_parts(start, header.size / 16) };
        let found = entries.iter().take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag);
        found.map(|entry| entry[1] as usize)
    }

    /// The loader has made these addresses absolute, unless the dynamic section is read-only.
    fn table<T>(&self, tag: u64) -> Option<*mut T> {
        let address = self.dynamic_value(tag)?;
        Some(if address < self.base { self.base + address } else { address } as *mut T)
    }

    /// Only the hash tables tell how many symbols there are.
    fn symbol_count(&self) -> Option<usize> {
        // SAFETY: both tables are read as the ELF specification and GNU's linker lay them out.
        unsafe {
            if let Some(table) = self.table::<u32>(DT_HASH) {
                return Some(*table.add(1) as usize);
            }
            let table = self.table::<u32>(DT_GNU_HASH)?;
            let [bucket_count, first, bloom_words] = [0, 1, 2].map(|it| *table.add(it) as usize);
            let buckets = table.add(4 + 2 * bloom_words);
            let last_chain = (0..bucket_count).map(|it| *buckets.add(it) as usize).max()?;
            let hashes = buckets.add(bucket_count);
            last_chain.checked_sub(first)?;
            // The low bit of a hash marks the end of its chain.
            (last_chain..).find(|index| *hashes.add(index - first) & 1 == 1).map(|last| last + 1)
        }
    }

    /// Returns the protection that the loader has left on the page of an address.
    fn protection_at(&self, address: usize, page: usize) -> c_int {
        let offset = address - self.base;
        let is_protected = self.headers().iter().any(|it| {
            it.kind == PT_GNU_RELRO
                && (it.address..(it.address + it.size) & !(page - 1)).contains(&offset)
        });
        let holds = |it: &&ProgramHeader| (it.address..it.address + it.size).contains(&offset);
        let segment = self.headers().iter().filter(holds).find(|it| it.kind == PT_LOAD);
        let has = |flag| segment.is_some_and(|it| it.flags & flag != 0);
        let write = if has(PF_W) && !is_protected { PROT_WRITE } else { 0 };
        PROT_READ | write | if has(PF_X) { PROT_EXEC } else { 0 }
    }

    /// # Safety
    /// `place` must be an aligned word of this library that holds a function's address or offset.
    unsafe fn overwrite(&self, place: *mut usize, value: usize) -> Option<()> {
        let page = getpagesize() as usize;
        let (start, before) =
            (place as usize & !(page - 1), self.protection_at(place as usize, page));
        // SAFETY: the page only gains a permission for a moment, and a word is written at once.
        unsafe {
            if *place != value {
                (mprotect(start, page, before | PROT_WRITE) == 0).then_some(())?;
                place.write_volatile(value);
                mprotect(start, page, before);
            }
        }
        Some(())
    }

    /// Returns a symbol and its name.
    ///
    /// # Safety
    /// The library must have a symbol with this index.
    unsafe fn symbol(&self, index: usize) -> Option<(*mut Symbol, &CStr)> {
        // SAFETY: the caller guarantees the index, and a symbol's name lies in the string table.
        unsafe {
            let symbol = self.table::<Symbol>(DT_SYMTAB)?.add(index);
            let name = self.table::<c_char>(DT_STRTAB)?.add((*symbol).name as usize);
            Some((symbol, CStr::from_ptr(name)))
        }
    }

    /// Redirects the functions that this library defines, and adds their names to `replaced`.
    fn redirect_exports<'a>(&'a self, replaced: &mut Vec<(&'a CStr, usize)>) -> Option<()> {
        for index in 0..self.symbol_count()? {
            // SAFETY: the index is below the count. The loader adds the base to a symbol's value,
            // with wrapping, so the value can stand for any address.
            unsafe {
                let (symbol, name) = self.symbol(index)?;
                let is_defined = (*symbol).info & 0xf == STT_FUNC && (*symbol).section != 0;
                if let Some(address) = is_defined.then(|| replacement(name)).flatten() {
                    self.overwrite(&raw mut (*symbol).value, address.wrapping_sub(self.base))?;
                    replaced.push((name, address));
                }
            }
        }
        Some(())
    }

    /// Redirects this library's references to the replaced functions, which are sorted by name.
    fn redirect_imports(&self, replaced: &[(&CStr, usize)]) -> Option<()> {
        // Relative relocations come first and name no symbol, and PyTorch has very many.
        let relative = self.dynamic_value(DT_RELACOUNT).unwrap_or(0);
        for (tag, size, skipped) in [(DT_RELA, DT_RELASZ, relative), (DT_JMPREL, DT_PLTRELSZ, 0)] {
            let Some((table, size)) = self.table::<Relocation>(tag).zip(self.dynamic_value(size))
            else {
                continue;
            };
            for index in skipped..size / size_of::<Relocation>() {
                // SAFETY: the index lies in the table. The loader has applied each relocation, so
                // its symbol exists, and its place is a word of this library.
                unsafe {
                    let Relocation { offset, kind, symbol, .. } = *table.add(index);
                    let (symbol, name) = self.symbol(symbol as usize)?;
                    if ADDRESS_RELOCATIONS.contains(&kind)
                        && (*symbol).section == 0
                        && let Ok(found) = replaced.binary_search_by_key(&name, |it| it.0)
                    {
                        self.overwrite((self.base + offset) as *mut usize, replaced[found].1)?;
                    }
                }
            }
        }
        Some(())
    }
}

extern "C" fn collect(library: &Library, _size: usize, found: &mut Vec<Library>) -> c_int {
    found.push(*library);
    0
}

/// Redirects all that is loaded now. Returns false if the system forbade it.
///
/// # Safety
/// No thread may unload a library meanwhile.
#[unsafe(no_mangle)]
unsafe extern "C" fn gpumem_redirect_libraries() -> bool {
    let mut libraries = Vec::new();
    dl_iterate_phdr(collect, &mut libraries);
    let (nvidias, others): (Vec<_>, Vec<_>) = libraries.into_iter().partition(Library::is_replaced);
    let mut replaced = Vec::new();
    let has_exports = nvidias.iter().all(|it| it.redirect_exports(&mut replaced).is_some());
    replaced.sort();
    has_exports && others.iter().all(|it| it.redirect_imports(&replaced).is_some())
}
