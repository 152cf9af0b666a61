//! `open`: a script to step through, files to look at, or recordings that are still growing.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use gpumem_core::model::Bytes;
use gpumem_formats::Progress;
use gpumem_formats::follow::Following;
use gpumem_screen::app::{App, Message, Mode};
use gpumem_screen::runtime::{Screen, exit_code, lab};

use super::args::{ExplorerArgs, OpenArgs};
use super::errors::bad_input;
use super::files::{self, Input};
use super::output::Output;
use super::script;
use super::usage::{SCRIPT_FLAGS, Usage};

/// The interval between progress updates, equal to the screen's tick.
const REPORT_EVERY: Duration = Duration::from_millis(100);

pub fn run(arguments: &OpenArgs, usage: &Usage, output: &mut Output) -> Result<ExitCode> {
    let OpenArgs { files: paths, follow, whole, explorer } = arguments.clone();
    let ExplorerArgs { sandbox, live } = explorer;
    let budget = whole.budget();
    let for_scripts = format!("{SCRIPT_FLAGS} --interval --record --record-limit");
    if !live.screen.is_wanted() {
        usage.reject("--follow", "without a screen")?;
        match usage.checked(files::load_with_progress(&paths, budget)?, &for_scripts)? {
            Input::Script(lines) => {
                return script::run_lines(&lines, &paths[0], &sandbox, || live.recorder(), output);
            }
            input => output.report(&sandbox.history_with_card(input)?)?,
        }
        return Ok(ExitCode::SUCCESS);
    }
    let sim = sandbox.sim.as_deref();
    if follow {
        let following = Following::begin(paths).map_err(bad_input)?;
        let mut screen = Screen::new(App::new(Mode::Follow), live.screen.settings(sim)?);
        screen.feed.spawn(|feed| {
            following.carry_on(&|update| feed.send(update.into())).map_err(bad_input)
        });
        return screen.run(drop).map(exit_code);
    }
    let mut screen = Screen::new(App::new(Mode::Replay), live.settings(sim)?);
    let (controls, engine) = lab::connect();
    let progress = Progress::default();
    screen.app.loading = Some((Bytes::ZERO, None));
    screen.app.bench.machine = sandbox.restart_line();
    let usage = usage.clone();
    let watched = progress.clone();
    screen.feed.spawn(move |feed| {
        let input =
            files::load_reporting(&paths, budget, &watched, REPORT_EVERY, |read, total| {
                feed.send(Message::Loading(read, total));
            })?;
        if let Input::Script(lines) = input {
            feed.send(Message::Script(lines));
            return engine.serve(sandbox.lab(live.interval)?, feed);
        }
        let input = usage.checked(input, &for_scripts)?;
        feed.send(Message::Loaded(Box::new(sandbox.history_with_card(input)?)));
        Ok(())
    });
    let signal = screen.run(|effect| controls.handle(effect));
    progress.cancel();
    // Freeing millions of events one by one would only delay the prompt.
    screen.messages.close();
    std::mem::forget(screen);
    controls.stop();
    signal.map(exit_code)
}
