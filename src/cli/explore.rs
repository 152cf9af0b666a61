//! The explorer, which is also where lessons play.

use std::process::ExitCode;

use anyhow::Result;
use gpumem_core::model::Bytes;
use gpumem_formats::step_row;
use gpumem_sandbox::lab::Target;
use gpumem_screen::app::{App, Mode};
use gpumem_screen::runtime::{Screen, exit_code, lab};

use super::args::Options;
use super::output::{Output, Tone};
use super::{settings, target, watch};

pub fn run(options: &Options, output: &mut Output) -> Result<ExitCode> {
    if settings::wants_screen(options) {
        return show(App::new(Mode::Explore), options);
    }
    let (on, reason) = target::resolve(options)?;
    if let Target::Gpu(_) = on {
        return watch::run(None, &Options { once: true, ..options.clone() }, output);
    }
    if let Some(reason) = &reason {
        output.remark(reason);
    }
    let session = target::start(on, options, Default::default())?;
    let info = &session.track().info;
    let reading = session.track().latest().reading();
    if options.json {
        output.json(&step_row(session.track(), None, &[]))?;
    } else {
        output.toned(Tone::Strong, &format!("{} (simulated)", info.device_name))?;
        output.line(&format!(
            "  device memory: {} used of {}",
            Bytes::or_unknown(reading.device_used),
            Bytes::or_unknown(info.device_total)
        ))?;
        for note in &info.notes {
            output.paragraph(Tone::Faint, "  ", note)?;
        }
        output.line(
            "The explorer needs a terminal; `gpumem-tui script FILE` runs commands without one.",
        )?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn show(mut app: App, options: &Options) -> Result<ExitCode> {
    app.bench.machine = target::restart_line(options);
    let mut screen = Screen::new(app, settings::recording_screen(options)?);
    let (controls, engine) = lab::connect();
    let options = options.clone();
    screen.feed.spawn(move |feed| engine.serve(settings::lab(&options)?, feed));
    let signal = screen.run(|effect| controls.handle(effect));
    drop(screen);
    controls.stop();
    signal.map(exit_code)
}
