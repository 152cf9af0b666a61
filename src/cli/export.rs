//! `export`.

use std::io::{BufWriter, IsTerminal, Write};
use std::path::Path;

use anyhow::Result;
use gpumem_analysis::diagnose;
use gpumem_formats::export::{Format, export};

use super::args::Options;
use super::output::Output;
use super::{bad_input, explain, files, settings};

pub fn run(
    file: &Path,
    format: Format,
    to: Option<&Path>,
    options: &Options,
    messages: &Output,
) -> Result<()> {
    if format == Format::Recording && to.is_none() && std::io::stdout().is_terminal() {
        return Err(bad_input("a recording is binary; name a file with --output"));
    }
    let has_each_event = !matches!(format, Format::Folded | Format::Markdown);
    let read = if has_each_event { settings::history } else { settings::history_in_brief };
    let mut history = read(&[file.into()], options)?;
    let left_out: u64 =
        history.tracks.iter().map(|track| track.thinned).fold(0, u64::saturating_add);
    if has_each_event && left_out > 0 {
        messages.remark(&format!("{left_out} events are known only in outline, and are left out"));
    }
    explain::supply_card(&mut history, options)?;
    let mut output = BufWriter::new(files::create_or_stdout(to, options.force)?);
    export(&history, || diagnose::report(&history), format, &mut output)?;
    Ok(output.flush()?)
}
