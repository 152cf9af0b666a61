//! The simulated GPUs: which of them this process sees, and what every process holds on them.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};
use std::{env, process};

use gpumem_protocol::simulated::{
    ACCOUNTS_VARIABLE, GpuUuid, MAX_DEVICES, NODE_VARIABLE, NOTES_FILE, SimulatedNode, held_in,
};

use crate::abi::{INVALID_DEVICE, OUT_OF_MEMORY, Status, locked};

const VISIBLE_VARIABLE: &str = "CUDA_VISIBLE_DEVICES";

pub static NODE: LazyLock<SimulatedNode> = LazyLock::new(|| {
    let text = env::var(NODE_VARIABLE).unwrap_or_default();
    SimulatedNode::parse(text.leak()).unwrap_or_default()
});
static ACCOUNTS: LazyLock<Option<PathBuf>> =
    LazyLock::new(|| env::var_os(ACCOUNTS_VARIABLE).map(PathBuf::from));
/// This has the index of the GPU behind each ordinal. As in CUDA, it is read once, and the list
/// ends at the first entry that names no GPU.
pub static VISIBLE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let Ok(list) = env::var(VISIBLE_VARIABLE) else { return (0..NODE.devices).collect() };
    let named = |entry: &str| {
        let is_uuid_of = |index| entry.len() > 4 && GpuUuid(index).to_string().starts_with(entry);
        (0..NODE.devices).find(|&index| entry.parse() == Ok(index) || is_uuid_of(index))
    };
    let visible: Vec<_> = list.split(',').map(str::trim).map_while(named).collect();
    if visible.is_empty() {
        note(&format!(
            "The program set {VISIBLE_VARIABLE} to {list:?}, which hides every simulated GPU; \
             --devices adds more."
        ));
    }
    visible
});
/// This is what this process holds on each GPU, by index.
static HELD: Mutex<[u64; MAX_DEVICES as usize]> = Mutex::new([0; MAX_DEVICES as usize]);

/// Adds a sentence to the report.
pub fn note(sentence: &str) {
    let open = |folder: &PathBuf| File::options().append(true).open(folder.join(NOTES_FILE)).ok();
    if let Some(mut file) = ACCOUNTS.as_ref().and_then(open) {
        let _ = file.write_all(format!("{sentence}\n").as_bytes());
    }
}

pub fn index_of(ordinal: i32) -> Result<u8, Status> {
    usize::try_from(ordinal).ok().and_then(|it| VISIBLE.get(it)).copied().ok_or(INVALID_DEVICE)
}

/// Returns each other live process that holds memory on a GPU, with its bytes.
fn others_on(index: u8) -> impl Iterator<Item = (u32, u64)> {
    let accounts = ACCOUNTS.iter().flat_map(fs::read_dir).flatten().flatten();
    accounts.filter_map(move |account| {
        let pid: u32 = account.file_name().to_str()?.parse().ok()?;
        // A process that has ended has no `exe`, even before its parent has waited for it.
        let is_live = || fs::read_link(Path::new("/proc").join(format!("{pid}/exe"))).is_ok();
        (pid != process::id() && is_live()).then_some(())?;
        Some((pid, held_in(&fs::read(account.path()).ok()?, index)))
    })
}

/// Returns each process that holds memory on a GPU, with its bytes.
pub fn processes_on(index: u8) -> Vec<(u32, u64)> {
    let own = (process::id(), locked(&HELD)[usize::from(index)]);
    others_on(index).chain([own]).filter(|&(_, bytes)| bytes > 0).collect()
}

pub fn free_on(index: u8) -> u64 {
    NODE.total.saturating_sub(processes_on(index).into_iter().map(|(_, bytes)| bytes).sum())
}

fn change(index: u8, changed: impl FnOnce(u64) -> u64) {
    let mut held = locked(&HELD);
    held[usize::from(index)] = changed(held[usize::from(index)]);
    let Some(folder) = &*ACCOUNTS else { return };
    let path = folder.join(process::id().to_string());
    // The account is overwritten in place, so that no reader finds it empty.
    if let Ok(account) = File::options().write(true).create(true).truncate(false).open(path) {
        let _ = account.write_all_at(held.map(u64::to_le_bytes).as_flattened(), 0);
    }
}

/// Takes memory from a GPU, if so much is free.
pub fn take(index: u8, size: u64) -> Result<(), Status> {
    if size > free_on(index) {
        return Err(OUT_OF_MEMORY);
    }
    change(index, |held| held + size);
    Ok(())
}

pub fn give_back(index: u8, size: u64) {
    change(index, |held| held.saturating_sub(size));
}
