//! Merges the entries that a folder has in the two layers.

use std::collections::BTreeSet;

use gpumem_protocol::guard::{DELETED, LOWER_LINK};

use crate::lookup::{Entry, Upper};
use crate::system::{File, O_DIRECTORY, Result, join, read_link};

const DT_UNKNOWN: u8 = 0;
const DT_LNK: u8 = 10;

/// The C library's `struct dirent64`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Dirent {
    inode: u64,
    offset: i64,
    length: u16,
    kind: u8,
    name: [u8; 256],
}

impl Dirent {
    /// Takes one of the kernel's records off the front of `records`.
    fn take(records: &mut &[u8]) -> Option<Self> {
        let length = u16::from_ne_bytes(*records.get(16..)?.first_chunk()?);
        let record = records.split_off(..length.into())?;
        let (inode, mut name) = (u64::from_ne_bytes(*record.first_chunk()?), [0; 256]);
        name.iter_mut().zip(record.get(19..)?).take(255).for_each(|(to, from)| *to = *from);
        Some(Self { inode, offset: 0, length, kind: *record.get(18)?, name })
    }

    pub fn name(&self) -> &[u8] {
        self.name.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    pub fn is_dots(&self) -> bool {
        matches!(self.name(), b"." | b"..")
    }
}

/// Lists a folder as the kernel has it.
pub fn read_folder(path: &[u8]) -> Result<Vec<Dirent>> {
    let (folder, mut entries) = (File::open(&join(path, "."), O_DIRECTORY)?, Vec::new());
    loop {
        let records = folder.read_entries()?;
        if records.is_empty() {
            return Ok(entries);
        }
        let mut rest = &*records;
        entries.extend(std::iter::from_fn(|| Dirent::take(&mut rest)));
    }
}

/// Lists a folder as the program is to see it.
pub fn list(folder: &Entry) -> Result<Vec<Dirent>> {
    let upper = folder.upper_path();
    let mut own = if folder.upper == Upper::Copy { read_folder(&upper)? } else { Vec::new() };
    let mut entries = folder.real.as_deref().map_or(Ok(Vec::new()), read_folder)?;
    let covered: BTreeSet<_> = own.iter().map(Dirent::name).collect();
    entries.retain(|entry| !covered.contains(entry.name()));
    own.retain_mut(|entry| {
        if !matches!(entry.kind, DT_LNK | DT_UNKNOWN) {
            return true;
        }
        // The link may stand for a renamed file, whose kind the program will have to ask for.
        entry.kind = DT_UNKNOWN;
        entry.name() != LOWER_LINK.as_bytes()
            && read_link(&join(&upper, entry.name())).as_deref() != Ok(DELETED.as_bytes())
    });
    entries.append(&mut own);
    Ok(entries)
}
