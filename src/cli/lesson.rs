//! `lesson`: lists the course, or plays one lesson on the screen or as text, JSON, a cast or SVG
//! files.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, bail};
use gpumem_core::model::text::suggestion;
use gpumem_core::store::History;
use gpumem_core::store::recording::EventBudget;
use gpumem_formats::screenshot::cast;
use gpumem_sandbox::lessons::{CLASS, COURSE, Lesson, LessonPlayer, built_in, built_in_recording};
use gpumem_screen::app::{App, AppMessage, AppMode, HeadlessApp, LessonAction, UserAction};
use gpumem_screen::runtime::{sandbox_thread, screenshot};
use serde_json::json;

use super::args::{ExplorerArgs, LessonArgs};
use super::errors::bad_input;
use super::narration::{narrate, narrate_recording};
use super::output::{Output, Tone};
use super::sandbox::SandboxFlags;
use super::script::ScriptRunner;
use super::usage::Invocation;
use super::{explore, files};

fn list(output: &mut Output) -> Result<()> {
    let mut class_minutes = 0;
    for (name, text) in COURSE {
        let Ok(lesson) = Lesson::parse(text, false) else { continue };
        let is_for_class = CLASS.contains(&name);
        let Lesson { title, about, minutes, profile, .. } = &lesson;
        class_minutes += if is_for_class { *minutes } else { 0 };
        if output.is_json {
            output.json(&json!({
                "name": name,
                "title": title,
                "about": about,
                "minutes": minutes,
                "profile": profile,
                "steps": lesson.slides.len(),
                "class": is_for_class,
            }))?;
        } else {
            output.paragraph(Tone::Plain, &format!("{name:<22} {minutes:>2} min  "), about)?;
        }
    }
    if !output.is_json {
        let names = CLASS.join(", ");
        let class = format!(
            "For a 50-minute class ({class_minutes} minutes, and the rest for questions): {names}."
        );
        let hint = "Play one with `gpumem-tui lesson NAME`. It runs on the simulator; add `--gpu 0` \
                    for a real GPU.";
        output.line("")?;
        output.paragraph(Tone::Strong, "", &class)?;
        output.paragraph(Tone::Plain, "", hint)?;
    }
    Ok(())
}

fn source(name: &str) -> Result<String> {
    match built_in(name) {
        Some(text) => Ok(text.into()),
        None if name == "-" || Path::new(name).exists() => files::read_text(name.as_ref()),
        None => Err(bad_input(format!(
            "`{name}` is neither a lesson nor a file{}",
            suggestion(name, COURSE.map(|(name, _)| name))
        ))),
    }
}

/// Loads a lesson's recording: the file beside the lesson if there is one, or else the built-in
/// recording of that name.
fn recording(lesson_name: &str, name: &str, sandbox: &SandboxFlags) -> Result<History> {
    let path = Path::new(lesson_name).with_file_name(name);
    let is_own = built_in(lesson_name).is_none() && path.exists();
    match built_in_recording(name).filter(|_| !is_own) {
        Some(history) => Ok(history),
        None => sandbox.history(files::load_with_progress(&[path], EventBudget::WHOLE)?),
    }
}

pub fn run(arguments: &LessonArgs, usage: &Invocation, output: &mut Output) -> Result<ExitCode> {
    let Some(name) = &arguments.name else {
        return list(output).map(|()| ExitCode::SUCCESS);
    };
    let ExplorerArgs { mut sandbox, live } = arguments.explorer.clone();
    let text = source(name)?;
    let in_lesson = |mistake| bad_input(format!("{name}:{mistake}"));
    let lesson = Lesson::parse(&text, sandbox.gpu.is_some()).map_err(in_lesson)?;
    if arguments.source {
        for line in gpumem_formats::script::lines(&text) {
            output.line(line)?;
        }
        return Ok(ExitCode::SUCCESS);
    }
    let (step, steps) = (arguments.step, lesson.slides.len());
    if !(1..=steps).contains(&step) {
        return Err(bad_input(format!("--step {step}: this lesson has steps 1 to {steps}")));
    }
    let load = |file: &str| recording(name, file, &sandbox);
    let fit = lesson.fit_spec.as_ref().map(|fitting| fitting.answer(load)).transpose();
    let fit = fit.map_err(|problem| bad_input(format!("{name}: {problem:#}")))?.map(Arc::new);
    let recording = lesson.recording.as_ref().map(|file| load(file));
    let recording = recording.transpose()?.map(Arc::new);
    let makes_pictures = arguments.cast.is_some() || arguments.svg.is_some();
    let narrates = !live.screen.is_wanted() && !makes_pictures;
    if narrates {
        usage.reject("--step --play", "without a screen")?;
    }
    if narrates && live.screen.once {
        usage.reject("--theme", "with --once")?;
    }
    if let Some(history) = &recording {
        let player = LessonPlayer::on_recording(lesson.clone(), history, fit.clone(), 0)
            .map_err(in_lesson)?;
        if narrates {
            usage.reject("--record --record-limit", "in a lesson that only shows a recording")?;
            return narrate_recording(player, history, output).map(|()| ExitCode::SUCCESS);
        }
    }
    if sandbox.gpu.is_none() {
        sandbox.sim.get_or_insert_with(|| lesson.profile.clone());
    }
    let keeps_machine = sandbox.sim.as_ref() != Some(&lesson.profile);
    let prepare = |app: &mut App| {
        app.lesson.open_with(&text, step - 1);
        if keeps_machine {
            app.lesson.keep_machine();
        }
        if let Some(history) = &recording {
            app.lesson.supply_recording(Arc::clone(history), fit.clone());
        }
    };
    if live.screen.is_wanted() && !makes_pictures {
        let mut app = App::new(AppMode::Explore);
        prepare(&mut app);
        app.playback.set_playing(arguments.play);
        return explore::show(app, &ExplorerArgs { sandbox, live });
    }
    let (target, _) = sandbox.target()?;
    let gpu = sandbox_thread::named_gpu(&target, sandbox.gpu.is_some());
    if let Some(obstacle) = gpu.and_then(|gpu| lesson.why_not_on_gpu(gpu.free)) {
        bail!(
            "{name} cannot run on this GPU. {obstacle} Leave out --gpu to play it on the simulator"
        );
    }
    let session = sandbox.start(target)?;
    if narrates {
        let runner =
            ScriptRunner::new(session, name.into(), sandbox.yes, live.recorder()?, output)?;
        return narrate(lesson, runner, name, output);
    }
    write_pictures(HeadlessApp::new(session, gpu, sandbox.yes, prepare), &lesson.title, arguments)
        .map(|()| ExitCode::SUCCESS)
}

fn write_pictures(mut headless: HeadlessApp, title: &str, arguments: &LessonArgs) -> Result<()> {
    let flags = arguments.explorer.live.screen;
    let theme = gpumem_screen::ui::Theme { ascii: flags.print.style.ascii, ..flags.theme() };
    let mut frames = Vec::new();
    loop {
        let app = &headless.app;
        let notice = app.outbox.notice.as_ref();
        if app.overlay.is_some() || notice.is_some_and(|notice| notice.is_problem) {
            let reason = notice.map_or("a command needs confirming; pass --yes", |it| &it.text);
            bail!("the lesson stopped: {reason}");
        }
        frames.push((screenshot(app, &theme, arguments.size), app.lesson.reading_time()));
        if app.lesson.player().is_none_or(LessonPlayer::is_over) {
            break;
        }
        headless.send(AppMessage::Act(UserAction::Lesson(LessonAction::Advance)));
    }
    if let Some(path) = &arguments.cast {
        files::create_or_stdout(Some(path), flags.force)?
            .write_all(cast(title, &frames).as_bytes())?;
    }
    if let Some(folder) = &arguments.svg {
        std::fs::create_dir_all(folder)
            .map_err(|error| bad_input(format!("{}: {error}", folder.display())))?;
        for ((screen, _), number) in frames.iter().zip(1..) {
            files::create(&folder.join(format!("{number:02}.svg")), flags.force)?
                .write_all(screen.svg().as_bytes())?;
        }
    }
    Ok(())
}
