//! The layout of the scratch folder that receives what a dry run holds back.
//!
//! Its `FILES` folder is the upper layer of a copy-on-write overlay on `/`. It marks what is not an
//! ordinary file with symbolic links, since those need no privilege and are made in one step.

/// Holds the scratch folder's path, which has no symbolic link in it.
pub const SCRATCH_VARIABLE: &str = "GPUMEM_GUARD_SCRATCH";
/// Holds the real folders in which the program may change anything, separated by newlines.
pub const UNGUARDED_VARIABLE: &str = "GPUMEM_GUARD_UNGUARDED";
/// Holds the download caches, separated by newlines. New files in them are real, and those from
/// before the run are guarded.
pub const CACHES_VARIABLE: &str = "GPUMEM_GUARD_CACHES";

/// The folder that holds each changed file under its absolute path.
pub const FILES: &str = "files";
/// The folder in which files are prepared, so that they appear in `FILES` whole.
pub const WORK: &str = "work";
/// The folder with an empty file for each TCP port on which the run has listened.
pub const PORTS: &str = "ports";
/// The folder with an empty file for each host to which a request was held back.
pub const HOSTS: &str = "hosts";
/// The file that a process locks while it changes the overlay. Its time is the start of the run.
pub const LOCK: &str = "lock";

/// The name of a link to the real folder whose entries show through the folder that holds the link.
pub const LOWER_LINK: &str = ".gpumem-lower";
/// The target of a link that hides a real file.
pub const DELETED: &str = "\u{1}deleted";
/// The start of the target of a link that stands for a renamed file. Its real path follows.
pub const MOVED: &str = "\u{1}moved:";
