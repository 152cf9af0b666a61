//! Stubs for platforms without the tracer. Each command that needs it fails with advice.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Result, bail};
use gpumem_analysis::fit::ProgramRunner;
use gpumem_driver::doctor::TracerFacts;

use crate::cli::args::{AttachArgs, FitArgs, RunArgs};
use crate::cli::debug::DebugClient;
use crate::cli::flags::ScreenFlags;
use crate::cli::output::Output;

const ATTACH_NEEDS_LINUX: &str = "attaching to a process needs Linux";

pub fn run_helper_process(_name: &str, _pid: &str) -> Option<u8> {
    None
}

pub fn trace(
    _: &RunArgs,
    _: Option<DebugClient>,
    _pane: Option<(u16, u16)>,
    _: &mut Output,
) -> Result<ExitCode> {
    bail!("running a program needs Linux; record there, or under WSL2, and open the recording here")
}

pub fn attach(_: &AttachArgs, _is_supervisor: bool, _: &mut Output) -> Result<ExitCode> {
    bail!(ATTACH_NEEDS_LINUX)
}

pub fn show_attached(_: &[OsString], _: ScreenFlags, _: &mut Output) -> Result<ExitCode> {
    bail!(ATTACH_NEEDS_LINUX)
}

pub fn fit_runner(_: &FitArgs) -> Result<Box<dyn ProgramRunner + '_>> {
    bail!("making runs needs Linux; record them there, and give them here as SIZE=FILE")
}

pub fn tracer_facts() -> Option<TracerFacts> {
    None
}
