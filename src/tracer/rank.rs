//! A process's number in a distributed job, which its launcher leaves in its environment.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};

use gpumem_driver::observe::process::rank_from;

/// The variables with which a process's present program began.
pub struct Environment(HashMap<OsString, OsString>);

impl Environment {
    /// `None` if it cannot be read. It also reads as empty in the middle of an exec and after the
    /// process has ended, so an empty one tells nothing either.
    pub fn of(pid: u32) -> Option<Self> {
        let process = procfs::process::Process::new(pid.try_into().ok()?).ok()?;
        let variables = process.environ().ok()?;
        (!variables.is_empty()).then_some(Self(variables))
    }

    pub fn rank(&self) -> Option<u32> {
        rank_from(|name| Some(self.0.get(OsStr::new(name))?.to_str()?.into()))
    }
}
