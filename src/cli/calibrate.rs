//! `calibrate`.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use gpumem_driver::cuda::{RealGpu, choose};
use gpumem_sandbox::lab::calibrate;

use super::args::Options;
use super::bad_input::bad_input;
use super::files;
use super::output::Output;

pub fn run(to: Option<&Path>, options: &Options, output: &mut Output) -> Result<()> {
    if options.sim.is_some() {
        return Err(bad_input("calibrate measures a real GPU, so --sim does not apply"));
    }
    let card = choose(options.gpu.as_deref().unwrap_or("0"))
        .map_err(|problem| anyhow!("calibrate needs a GPU: {problem}"))?;
    output.remark(&format!("measuring {} with a context and about 300 MiB", card.name));
    let mut gpu = RealGpu::start(&card, true, Default::default())?;
    let profile = calibrate(&mut gpu).context("the measurement failed")?;
    Ok(files::create_or_stdout(to, options.force)?.write_all(profile.as_bytes())?)
}
