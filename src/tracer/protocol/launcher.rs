//! Recognises shells and wrappers, which only start other programs.
#![allow(unsafe_code)]

use core::ffi::{CStr, c_char, c_int};

/// These start every program with `execve`.
const SHELLS: [&str; 4] = ["sh", "bash", "dash", "zsh"];
/// These start a command with `execvp`, on this machine and in this file system.
const WRAPPERS: [&str; 13] = [
    "chrt", "env", "flock", "ionice", "nice", "nohup", "numactl", "setsid", "stdbuf", "taskset",
    "time", "timeout", "xargs",
];
/// Opening with `O_NONBLOCK` keeps a FIFO from blocking us.
const O_NONBLOCK: c_int = 0o4000;
const O_RDONLY: c_int = 0;
/// The kernel reads no more of a `#!` line.
const LONGEST_SHEBANG: usize = 256;

unsafe extern "C" {
    fn open(path: *const c_char, flags: c_int, ...) -> c_int;
    fn read(file: c_int, buffer: *mut core::ffi::c_void, length: usize) -> isize;
    fn close(file: c_int) -> c_int;
}

/// A kind of program that only starts others: a shell, or a wrapper such as `env`. A library is
/// preloaded into it that adds our Python hook to the `PYTHONPATH` of each program that it starts.
#[derive(Clone, Copy, PartialEq)]
pub enum Launcher {
    /// A shell must not see the hook's folder in `PYTHONPATH`.
    Shell,
    /// A wrapper gets that folder too, in case it starts its command in some other way.
    Wrapper,
}

impl Launcher {
    pub fn named(path: &[u8]) -> Option<Self> {
        let name = path.rsplit(|&byte| byte == b'/').next();
        let is_among = |names: &[&str]| names.iter().any(|known| Some(known.as_bytes()) == name);
        is_among(&SHELLS).then_some(Self::Shell).or(is_among(&WRAPPERS).then_some(Self::Wrapper))
    }

    /// Classifies the program at a path, and a script by its interpreter. This allocates nothing,
    /// so it can run after `vfork`.
    pub fn at(path: &CStr) -> Option<Self> {
        let mut head = [0_u8; LONGEST_SHEBANG];
        // SAFETY: the path ends in NUL, the buffer has that length, and a bad descriptor only
        // fails.
        unsafe {
            let file = open(path.as_ptr(), O_RDONLY | O_NONBLOCK);
            read(file, head.as_mut_ptr().cast(), head.len());
            close(file);
        }
        let line = head.strip_prefix(b"#!").map(<[u8]>::trim_ascii_start);
        let interpreter = line.and_then(|line| line.split(u8::is_ascii_whitespace).next());
        Self::named(interpreter.unwrap_or(path.to_bytes()))
    }
}
