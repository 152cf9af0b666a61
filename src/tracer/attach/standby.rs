//! Attaches without ptrace, to a Python that `attach --allow` has started with a thread to wake.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::io;
use std::process::Command;

use gpumem_protocol::environment::STANDBY_VARIABLE;
use procfs::process::Process;

use super::decline::Decline;
use super::folder::AttachFolder;
use super::{permission, targets};
use crate::environment::{self, PythonPaths};
use crate::folder::{self, SHELL_LIBRARY_NAME};

/// The hook's standby.py has the same values.
const THREAD_NAME: &str = "gpumem-standby";
const SIGNAL: i32 = 61;

/// Returns the command that runs a program so that its Pythons wait for us. `words` are the program
/// and its arguments.
pub fn standby_command(words: &[OsString]) -> io::Result<Command> {
    let (program, arguments) = words.split_first().ok_or(io::ErrorKind::NotFound)?;
    let site = folder::standby_site()?;
    let paths = PythonPaths { site: &site, shell_library: site.join(SHELL_LIBRARY_NAME) };
    let mut command = Command::new(program);
    command.args(arguments).env(STANDBY_VARIABLE, "1");
    environment::apply(environment::for_python(&paths, words, true), &mut command);
    Ok(command)
}

pub fn thread_of(process: &Process) -> Option<i32> {
    targets::thread_named(process.pid as u32, THREAD_NAME)
}

/// Has the waiting thread run `source`. That takes only the right to send the process a signal.
pub fn start_agent(
    process: &Process,
    thread: i32,
    folder: &AttachFolder,
    source: &str,
) -> Result<(), Decline> {
    let status = permission::check_running(process)?;
    let own_pid = status.nspid.and_then(|pids| pids.last().copied()).unwrap_or(process.pid);
    folder.add(&format!("{own_pid}.request"), source)?;
    // SAFETY: the call takes no pointer. The thread blocks this signal and waits for it.
    match unsafe { libc::syscall(libc::SYS_tgkill, process.pid, thread, SIGNAL) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error().into()),
    }
}
