//! The environment variables through which the supervisor configures a traced program.

/// Holds the folder in which a process creates its ring, and the hook its message files.
pub const FOLDER_VARIABLE: &str = "GPUMEM_TRACE_FOLDER";
/// Holds the paths of the CUPTI libraries that the supervisor found, separated by colons.
pub const CUPTI_VARIABLE: &str = "GPUMEM_TRACE_CUPTI";
/// This value of `CUPTI_VARIABLE` leaves CUPTI's subscriber slot free.
pub const CUPTI_OFF: &str = "off";
/// NVIDIA's wheels have no unversioned `libcupti.so`, so both sides search for these names.
pub const CUPTI_NAMES: [&str; 2] = ["libcupti.so.13", "libcupti.so.12"];
/// Is set if launches and copies are not to be read for the blocks that they use.
pub const NO_USES_VARIABLE: &str = "GPUMEM_TRACE_NO_USES";
/// Holds the folder of the hook's `sitecustomize`, which a shell adds to its children's path.
pub const SITE_VARIABLE: &str = "GPUMEM_TRACE_SITE";
/// Holds the path of the shell's library.
pub const LIBRARY_VARIABLE: &str = "GPUMEM_TRACE_SHELL";
pub const LD_PRELOAD: &str = "LD_PRELOAD";
pub const PYTHONPATH: &str = "PYTHONPATH";
/// The file name of all the hook's code starts with this.
pub const OWN_CODE: &str = "<gpumem_hook/";
/// Is set in a program that `attach --allow` has started, whose Pythons then wait to be attached to.
pub const STANDBY_VARIABLE: &str = "GPUMEM_ALLOW_ATTACH";
