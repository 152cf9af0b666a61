//! Limits on the memory that a damaged or hostile pickle can consume. Each is reached within 2 GB,
//! and assets/manual/files.md lists them.

use anyhow::{Error, Result, anyhow};
use gpumem_core::model::{Bytes, GIB};
use gpumem_core::store::History;

pub const LATEST_PROTOCOL: usize = 5;
/// A snapshot nests only a few levels deep.
pub const MAX_DEPTH: usize = 100;
pub const MAX_STRING_LEN: Bytes = Bytes::mib(16);
pub const MAX_STRING_BYTES: Bytes = GIB;
/// The limit on strings and containers. PyTorch writes up to five per event.
pub const MAX_OBJECTS: usize = 5 * History::MOST_EVENTS;
/// The limit on stored container items, in units of one `PickleValue`. Traces and repeated stacks
/// use almost none.
pub const MAX_ITEMS: usize = 100 * MILLION;

const MILLION: usize = 1_000_000;
/// Tables grow by their length divided by this. Doubling could reserve twice what a limit allows.
const GROWTH_PARTS: usize = 4;
const MIN_GROWTH: usize = 4;

/// A limit on a pickle's size or version that a file can exceed.
#[derive(Clone, Copy, Debug)]
pub enum PickleLimit {
    Protocol,
    Depth,
    String,
    Strings,
    Objects,
    Items,
    Events,
}

impl PickleLimit {
    /// Returns the error for a file that exceeds this limit.
    #[cold]
    pub fn exceeded(self) -> Error {
        let most = match self {
            Self::Protocol => {
                return anyhow!("its pickle protocol is later than {LATEST_PROTOCOL}, the limit");
            }
            Self::Depth => format!("{MAX_DEPTH} levels of nesting"),
            Self::String => format!("{} MiB in one string", MAX_STRING_LEN.0 >> 20),
            Self::Strings => format!("{} GiB of strings", MAX_STRING_BYTES.0 >> 30),
            Self::Objects => format!("{} million objects", MAX_OBJECTS / MILLION),
            Self::Items => format!("{} million items in lists and dicts", MAX_ITEMS / MILLION),
            Self::Events => format!("{} million events", History::MOST_EVENTS / MILLION),
        };
        anyhow!("it has more than {most}, which is the limit for a snapshot")
    }
}

#[cold]
pub fn malformed() -> Error {
    anyhow!("the pickle is damaged")
}

#[cold]
pub fn out_of_memory<Cause>(_: Cause) -> Error {
    anyhow!("there is not enough memory to read it")
}

/// Reserves room for `extra` more items. It returns an error if allocation fails, where
/// `Vec::reserve` would abort.
#[inline]
pub fn try_grow<T>(table: &mut Vec<T>, extra: usize) -> Result<()> {
    if table.capacity() - table.len() >= extra {
        return Ok(());
    }
    let growth = extra.max(table.len() / GROWTH_PARTS).max(MIN_GROWTH);
    table.try_reserve_exact(growth).map_err(out_of_memory)
}

/// Copies a slice into a box. It returns an error if allocation fails, where `Box::from` would
/// abort.
pub fn try_boxed<T: Copy>(items: &[T]) -> Result<Box<[T]>> {
    let mut copy = Vec::new();
    copy.try_reserve_exact(items.len()).map_err(out_of_memory)?;
    copy.extend_from_slice(items);
    Ok(copy.into())
}
