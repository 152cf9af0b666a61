//! Has the kernel deny writes that bypass the guard's library, such as a static binary's.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use landlock::{
    ABI, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr,
    path_beneath_rules,
};

/// Returns the files that the program inherits open for writing. It may open them again, as a shell
/// does for `> /dev/stderr`.
fn inherited_files() -> impl Iterator<Item = PathBuf> {
    let streams = ["/proc/self/fd/1", "/proc/self/fd/2"].map(PathBuf::from);
    streams.into_iter().filter(|stream| stream.is_file())
}

/// Returns `None` before Linux 5.19, whose Landlock would forbid every move to another folder.
fn ruleset<'a>(writable: impl Iterator<Item = &'a Path>) -> Option<OwnedFd> {
    let writing = AccessFs::from_write(ABI::V3);
    let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let lenient =
        strict.handle_access(AccessFs::Refer).ok()?.set_compatibility(CompatLevel::BestEffort);
    // The C library opens shared memory and semaphores by itself.
    let places = writable.map(Path::to_owned).chain(["/dev".into()]).chain(inherited_files());
    let created = lenient.handle_access(writing).ok()?.create().ok()?;
    created.add_rules(path_beneath_rules(places, writing)).ok()?.into()
}

pub fn confine<'a>(command: &mut Command, writable: impl Iterator<Item = &'a Path>) {
    let Some(ruleset) = ruleset(writable) else { return };
    // SAFETY: the closure makes only system calls without pointers, which are safe after `fork`.
    unsafe {
        command.pre_exec(move || {
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize);
            libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0);
            Ok(())
        });
    }
}
