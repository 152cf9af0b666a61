//! Reads from the environment where the scratch folder is, and which places are not guarded.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::sync::OnceLock;

use gpumem_protocol::guard::{CACHES_VARIABLE, FILES, LOCK, SCRATCH_VARIABLE, UNGUARDED_VARIABLE};

use crate::system::{Status, join, lstat};

/// Nothing can be created under this, so writes fail in a process that has lost the variables.
const NO_SCRATCH: &[u8] = b"/dev/null/scratch";

unsafe extern "C" {
    static environ: *const *const c_char;
}

pub struct Places {
    pub scratch: Vec<u8>,
    /// The root of the overlay's upper layer.
    pub upper: Vec<u8>,
    unguarded: Vec<Vec<u8>>,
    caches: Vec<Vec<u8>>,
    start: Option<[i64; 2]>,
}

pub fn is_within(path: &[u8], folder: &[u8]) -> bool {
    path.strip_prefix(folder).is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
}

/// Bash replaces `getenv` with a function that finds nothing until the shell has started.
fn variable(name: &str) -> Option<Vec<u8>> {
    let prefix = [name.as_bytes(), b"="].concat();
    // SAFETY: `environ` is null or an array of C strings that ends with a null pointer. This runs
    // before `main`, so no thread is changing it.
    unsafe {
        let pointers = (0..).map_while(|index| environ.as_ref().map(|_| *environ.add(index)));
        let mut entries = pointers.take_while(|it| !it.is_null()).map(|it| CStr::from_ptr(it));
        entries.find_map(|entry| entry.to_bytes().strip_prefix(&*prefix)).map(<[u8]>::to_vec)
    }
}

fn folders_in(name: &str) -> Vec<Vec<u8>> {
    let text = variable(name).unwrap_or_default();
    let lines = text.split(|&byte| byte == b'\n');
    lines.filter(|line| !line.is_empty()).map(<[u8]>::to_vec).collect()
}

pub fn places() -> &'static Places {
    static PLACES: OnceLock<Places> = OnceLock::new();
    PLACES.get_or_init(|| {
        let scratch = variable(SCRATCH_VARIABLE).unwrap_or(NO_SCRATCH.into());
        Places {
            upper: join(&scratch, FILES),
            unguarded: folders_in(UNGUARDED_VARIABLE),
            caches: folders_in(CACHES_VARIABLE),
            start: lstat(&join(&scratch, LOCK)).ok().map(|lock| lock.modified),
            scratch,
        }
    })
}

impl Places {
    /// Returns whether the real file at a path may be changed, or created if it has no status.
    pub fn is_unguarded(&self, path: &[u8], status: Option<&Status>) -> bool {
        let is_among = |folders: &[Vec<u8>]| folders.iter().any(|folder| is_within(path, folder));
        let is_new = |status: &Status| self.start.is_some() && status.birth() > self.start;
        is_among(&self.unguarded) || (is_among(&self.caches) && status.is_none_or(is_new))
    }
}

/// Reads the environment before the program can change it.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn at_load() {
        places();
    }
    at_load
};
