//! `calibrate`: measures a real GPU, and writes a simulator profile of it.

use std::io::Write;

use anyhow::{Context, Result, anyhow};
use gpumem_driver::cuda::{RealGpu, choose};
use gpumem_sandbox::lab::calibrate;

use super::files;
use super::flags::FileFlags;
use super::output::Output;

pub fn run(gpu: &str, file: &FileFlags, output: &mut Output) -> Result<()> {
    let card = choose(gpu).map_err(|problem| anyhow!("calibrate needs a GPU: {problem}"))?;
    output.remark(&format!("measuring {} with a context and about 300 MiB", card.name));
    let mut gpu = RealGpu::start(&card, true, Default::default())?;
    let profile = calibrate(&mut gpu).context("the measurement failed")?;
    Ok(files::create_or_stdout(file.output.as_deref(), file.force)?
        .write_all(profile.as_bytes())?)
}
