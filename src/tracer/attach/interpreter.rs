//! Finds a process's CPython and C library, and checks that the agent can run in them.

use std::fs::File;
use std::ops::{Range, RangeInclusive};
use std::os::unix::fs::FileExt;

use procfs::process::{MMPermissions, MMapPath, MemoryMap, Process};

use super::decline::Decline;
use super::image::LoadedImage;
use super::stub::{self, StubFunctions};

/// These minor versions of Python 3 have passed the stress test.
const VERSIONS: RangeInclusive<u64> = 10..=15;
/// Before this minor version, a child hangs if it is forked while a thread state is being made.
const FIRST_FORK_SAFE: u64 = 12;
/// These files are never unloaded. The first three have the C library's threads.
const SYSTEM_FILES: [&str; 8] =
    ["libc.so.6", "libc-2.", "libpthread", "libm.so", "libm-2.", "ld-", "libdl", "libgcc_s"];

/// What is needed to start a thread in a process, and to run Python on it.
pub struct Interpreter {
    pub functions: StubFunctions,
    /// A thread that is running this code holds no lock of the C library's.
    pub safe_code: Range<u64>,
    /// These are the unused ends of executable pages.
    paddings: Vec<Range<u64>>,
}

fn path_of(map: &MemoryMap) -> Option<&str> {
    let is_start = map.offset == 0 && map.perms.contains(MMPermissions::PRIVATE);
    if let MMapPath::Path(path) = &map.pathname { path.to_str().filter(|_| is_start) } else { None }
}

/// Returns the minor version. `Py_Version` came with 3.11, and `Py_NewRef` with 3.10.
fn check_version(python: &LoadedImage, memory: &File) -> Result<u64, Decline> {
    let mut word = [0; 8];
    let minor = match python.symbol("Py_Version") {
        Some(address) => {
            memory.read_exact_at(&mut word, address)?;
            u64::from_le_bytes(word) >> 16 & 0xff
        }
        None if python.symbol("Py_NewRef").is_some() => 10,
        None => return Err(Decline::OtherPython("a Python before 3.10".into())),
    };
    if python.symbol("_Py_MergeZeroLocalRefcount").is_some() {
        return Err(Decline::OtherPython("a free-threaded Python".into()));
    }
    Some(minor)
        .filter(|it| VERSIONS.contains(it))
        .ok_or_else(|| Decline::OtherPython(format!("Python 3.{minor}")))
}

impl Interpreter {
    pub fn of(process: &Process, maps: &[MemoryMap], memory: &File) -> Result<Self, Decline> {
        let images = |is_wanted: &dyn Fn(&str) -> bool| -> Vec<LoadedImage> {
            let wanted = maps.iter().filter(|map| path_of(map).is_some_and(is_wanted));
            wanted.filter_map(|map| LoadedImage::at(memory, map.address.0)).collect()
        };
        let named = |start: &str| {
            images(&|path| path.rsplit('/').next().is_some_and(|name| name.starts_with(start)))
        };
        let program = process.exe()?;
        let mut candidates = images(&|path| program.to_str() == Some(path));
        candidates.extend(named("libpython"));
        let python = candidates.iter().find(|it| it.symbol("Py_IsInitialized").is_some());
        let python = python.ok_or(Decline::NoPython)?;
        let minor = check_version(python, memory)?;
        let system: Vec<_> = SYSTEM_FILES.into_iter().flat_map(named).collect();
        let of_c = |name| system.iter().find_map(|it| it.symbol(name)).ok_or(Decline::NoGlibc);
        let of_python = |name| {
            python
                .symbol(name)
                .ok_or_else(|| Decline::OtherPython(format!("a Python without {name}")))
        };
        // glibc's `fork` takes this lock. Later Pythons hold their own across it, and need none.
        let [block_fork, unblock_fork] = match minor < FIRST_FORK_SAFE {
            true => ["_IO_list_lock", "_IO_list_unlock"],
            false => ["pthread_self"; 2],
        };
        let functions = StubFunctions {
            errno_location: of_c("__errno_location")?,
            pthread_create: of_c("pthread_create")?,
            pthread_detach: of_c("pthread_detach")?,
            block_fork: of_c(block_fork)?,
            unblock_fork: of_c(unblock_fork)?,
            Py_IsInitialized: of_python("Py_IsInitialized")?,
            PyInterpreterState_Main: of_python("PyInterpreterState_Main")?,
            PyThreadState_New: of_python("PyThreadState_New")?,
            PyEval_RestoreThread: of_python("PyEval_RestoreThread")?,
            PyDict_New: of_python("PyDict_New")?,
            PyRun_StringFlags: of_python("PyRun_StringFlags")?,
            Py_DecRef: of_python("Py_DecRef")?,
            PyThreadState_Clear: of_python("PyThreadState_Clear")?,
            PyThreadState_DeleteCurrent: of_python("PyThreadState_DeleteCurrent")?,
        };
        // An allocator that is linked into Python has its locks in that code too.
        let safe_code = if python.symbol("malloc").is_some() { 0..0 } else { python.code.clone() };
        let paddings = system.iter().chain(&candidates).map(LoadedImage::padding).collect();
        Ok(Self { functions, safe_code, paddings })
    }

    /// Puts the stub into the program's private copy of a page of code, and returns its address.
    pub fn place_stub(&self, memory: &File) -> Result<u64, Decline> {
        let code = stub::marked_code();
        let mut present = vec![0; code.len()];
        for padding in self.paddings.iter().filter(|it| it.start + code.len() as u64 <= it.end) {
            memory.read_exact_at(&mut present, padding.start)?;
            if present == code {
                return Ok(padding.start);
            } else if !present.starts_with(stub::MARK) {
                memory.write_all_at(&code, padding.start)?;
                return Ok(padding.start);
            }
        }
        Err(Decline::NoRoomForCode)
    }
}
