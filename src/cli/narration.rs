//! Plays a lesson without a screen, as plain text or JSON.

use std::process::ExitCode;

use anyhow::{Result, bail};
use gpumem_core::store::History;
use gpumem_formats::moment_row;
use gpumem_formats::script::ScriptLine;
use gpumem_sandbox::lessons::{Lesson, LessonPlayer, StepPhase};

use super::output::{Output, Tone};
use super::script::ScriptRunner;

fn print_words(player: &LessonPlayer, history: &History, output: &mut Output) -> Result<()> {
    let slide = player.slide();
    let read = |text: &str| player.read(text, player.phase, history);
    let mut paragraphs =
        read(if player.phase == StepPhase::After { &slide.after } else { &slide.before });
    if player.phase == StepPhase::Before {
        output.line("")?;
        output
            .styled_line(Tone::Strong, &format!("{}. {}", player.slide_index + 1, slide.title))?;
        if let Some(question) = &slide.question {
            paragraphs.extend(read(&format!("Predict: {}", question.text)));
        }
    }
    for paragraph in paragraphs {
        output.paragraph(Tone::Plain, &paragraph.marker, &paragraph.plain())?;
    }
    Ok(())
}

pub fn narrate(
    lesson: Lesson,
    mut runner: ScriptRunner,
    name: &str,
    output: &mut Output,
) -> Result<ExitCode> {
    let (mut player, mut lines) = LessonPlayer::start(lesson, ScriptLine::restart(), 0);
    // The session has just started, so the lesson's opening `restart` is skipped.
    lines.remove(0);
    loop {
        for line in &lines {
            runner.run(line, output)?;
        }
        player.finished(runner.session.history(), true);
        if let Some(problem) = player.failed_set_up(runner.session.history()) {
            bail!("{name}, step {}: {problem}", player.slide_index + 1);
        }
        if !output.is_json {
            print_words(&player, runner.session.history(), output)?;
        }
        if player.is_over() {
            return Ok(runner.exit_code());
        }
        lines = player.advance();
    }
}

/// Plays a lesson that steps through a recording. The JSON has one line for the start and one for
/// each move.
pub fn narrate_recording(
    mut player: LessonPlayer,
    history: &History,
    output: &mut Output,
) -> Result<()> {
    loop {
        let is_start = player.slide_index == 0 && player.phase == StepPhase::Before;
        if !output.is_json {
            print_words(&player, history, output)?;
        } else if let Some((track_number, position)) = player.moment()
            && (is_start || player.phase == StepPhase::After)
        {
            let track = &history.tracks[track_number];
            let command =
                if is_start { "start".into() } else { format!("at event {}", position.0) };
            output.json(&moment_row(&command, track.moment(&track.seek(position))))?;
        }
        if player.is_over() {
            return Ok(());
        }
        player.advance();
    }
}
