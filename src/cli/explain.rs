//! `explain`: prints the report of what ran out of memory, and why.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::Result;

use super::args::ExplainArgs;
use super::files;
use super::output::Output;
use super::usage::{Invocation, SCRIPT_FLAGS};

pub fn run(arguments: &ExplainArgs, usage: &Invocation, output: &mut Output) -> Result<()> {
    let standard_input = [PathBuf::from("-")];
    let paths = if arguments.files.is_empty() { &standard_input } else { &arguments.files[..] };
    if arguments.files.is_empty() && io::stdin().is_terminal() {
        output.print_stderr("paste the error, then press Ctrl-D");
    }
    let input = files::load_with_progress(paths, arguments.whole.budget())?;
    let history = arguments.sandbox.history_with_capacity(usage.checked(input, SCRIPT_FLAGS)?)?;
    Ok(output.report(&history)?)
}
