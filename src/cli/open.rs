//! `open`: a script to step through, files to look at, or recordings that are still growing.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;
use gpumem_core::model::Bytes;
use gpumem_core::store::recording::Budget;
use gpumem_formats::Progress;
use gpumem_formats::follow::Following;
use gpumem_screen::app::{App, Message, Mode};
use gpumem_screen::runtime::{Feed, Screen, exit_code, lab};

use super::args::Options;
use super::bad_input::bad_input;
use super::files::{self, Input};
use super::output::Output;
use super::{explain, script, settings};

/// As often as the screen ticks.
const REPORT_EVERY: Duration = Duration::from_millis(100);

pub fn run(
    paths: Vec<PathBuf>,
    follows: bool,
    options: &Options,
    output: &mut Output,
) -> Result<ExitCode> {
    let budget = settings::usual_budget(options);
    if !settings::wants_screen(options) {
        match files::load_with_progress(&paths, budget)? {
            Input::Script(lines) => return script::run_lines(&lines, &paths[0], options, output),
            Input::History(history) => explain::print(history, options, output)?,
        }
        return Ok(ExitCode::SUCCESS);
    }
    if follows {
        let following = Following::begin(paths).map_err(bad_input)?;
        let mut screen = Screen::new(App::new(Mode::Follow), settings::screen(options)?);
        screen.feed.spawn(|feed| {
            following.carry_on(&|update| feed.send(update.into())).map_err(bad_input)
        });
        return screen.run(drop).map(exit_code);
    }
    let mut screen = Screen::new(App::new(Mode::Replay), settings::recording_screen(options)?);
    let (controls, engine) = lab::connect();
    let progress = Progress::default();
    screen.app.loading = Some((Bytes::ZERO, None));
    screen.app.bench.machine = super::target::restart_line(options);
    let options = options.clone();
    let watched = progress.clone();
    screen.feed.spawn(move |feed| match load(&paths, budget, &watched, feed)? {
        Input::Script(lines) => {
            feed.send(Message::Script(lines));
            engine.serve(settings::lab(&options)?, feed)
        }
        Input::History(mut history) => {
            explain::supply_card(&mut history, &options)?;
            feed.send(Message::Loaded(Box::new(history)));
            Ok(())
        }
    });
    let signal = screen.run(|effect| controls.handle(effect));
    progress.cancel();
    // Freeing millions of events one by one would only delay the prompt.
    screen.messages.close();
    std::mem::forget(screen);
    controls.stop();
    signal.map(exit_code)
}

fn load(paths: &[PathBuf], budget: Budget, progress: &Progress, feed: &Feed) -> Result<Input> {
    // The reports end when this function returns, and drops the sender.
    let (_done, waiting) = mpsc::channel::<()>();
    let total = files::total_size(paths);
    let watched = progress.clone();
    feed.spawn(move |feed| {
        while waiting.recv_timeout(REPORT_EVERY) == Err(mpsc::RecvTimeoutError::Timeout) {
            feed.send(Message::Loading(Bytes(watched.bytes_read()), total));
        }
        Ok(())
    });
    files::load(paths, budget, progress)
}
