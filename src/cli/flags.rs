//! The groups of flags that several commands share, and the settings that each group stands for.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, ColorChoice, ValueEnum};
use gpumem_analysis::whatif::WhatIfQuestion;
use gpumem_core::model::Bytes;
use gpumem_core::store::recording::EventBudget;
use gpumem_formats::Recorder;
use gpumem_screen::app::{App, AppMessage, AppMode};
use gpumem_screen::runtime::{EventLoop, ScreenSettings};
use gpumem_screen::ui::{ColourDepth, Theme};

use super::{files, platform, sandbox};

/// Listing a GPU's processes can take half a millisecond, which must stay a small share of this.
const MIN_INTERVAL: Duration = Duration::from_millis(10);
/// A track's stacks, samples and summaries alone can take half of this.
const MIN_RECORD_LIMIT: Bytes = Bytes::mib(1);

fn is_dumb_terminal() -> bool {
    std::env::var_os("TERM").is_some_and(|term| term == "dumb")
}

/// The flags that choose the characters and colours of text.
#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Output")]
pub struct StyleFlags {
    /// Draw with ASCII only
    #[arg(long)]
    pub ascii: bool,
    /// Use colour; `auto` honours NO_COLOR
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    pub color: ColorChoice,
}

impl StyleFlags {
    pub fn wants_ascii(self) -> bool {
        self.ascii || !platform::supports_unicode()
    }

    pub fn wants_colour(self, is_terminal: bool) -> bool {
        let is_declined =
            std::env::var_os("NO_COLOR").is_some_and(|it| !it.is_empty()) || is_dumb_terminal();
        self.color == ColorChoice::Always
            || (self.color == ColorChoice::Auto && is_terminal && !is_declined)
    }

    pub fn colour_depth(self) -> ColourDepth {
        let support = supports_color::on(supports_color::Stream::Stdout);
        match support.map(|level| (level.has_16m, level.has_256)) {
            _ if !self.wants_colour(true) => ColourDepth::None,
            Some((true, _)) => ColourDepth::True,
            Some((_, true)) => ColourDepth::Palette,
            None if self.color != ColorChoice::Always => ColourDepth::None,
            _ => ColourDepth::Sixteen,
        }
    }
}

/// The flags of a command that prints its answer as text or as JSON.
#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Output")]
pub struct PrintFlags {
    /// Print JSON, one object a line
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub style: StyleFlags,
}

/// The colour behind a terminal's text.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Background {
    /// From COLORFGBG, else dark
    Auto,
    Dark,
    Light,
}

/// The flags of a command that shows a screen on a terminal, and prints otherwise.
#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Output")]
pub struct ScreenFlags {
    #[command(flatten)]
    pub print: PrintFlags,
    /// The terminal's background
    #[arg(long, default_value = "auto")]
    theme: Background,
    /// Print once and exit, without a screen
    #[arg(long)]
    pub once: bool,
    /// Overwrite existing files
    #[arg(long)]
    pub force: bool,
}

impl ScreenFlags {
    /// Whether a screen can be shown and was not declined.
    pub fn is_wanted(self) -> bool {
        io::stdout().is_terminal() && !is_dumb_terminal() && !self.print.json && !self.once
    }

    pub fn theme(self) -> Theme {
        // COLORFGBG ends with the background's number; 7 and 15 are white.
        let says_light = std::env::var("COLORFGBG")
            .is_ok_and(|colours| matches!(colours.rsplit(';').next(), Some("7" | "15")));
        let light =
            self.theme == Background::Light || (self.theme == Background::Auto && says_light);
        let style = self.print.style;
        Theme { depth: style.colour_depth(), light, ascii: style.wants_ascii() }
    }

    /// Returns the settings of a screen that records nothing. Its What-if view replays on the
    /// profile `sim`.
    pub fn settings(self, sim: Option<&str>) -> Result<ScreenSettings> {
        let question =
            WhatIfQuestion { gpu: sandbox::replay_gpu(sim)?, ..WhatIfQuestion::default() };
        let recorder = Recorder::default();
        Ok(ScreenSettings { theme: self.theme(), force: self.force, question, recorder })
    }

    /// Shows a finished result on the screen. Returns the signal that ended the screen, if one did.
    pub fn show(self, result: AppMessage, sim: Option<&str>) -> Result<Option<i32>> {
        let mut screen = EventLoop::new(App::new(AppMode::Replay), self.settings(sim)?);
        screen.feed.send(result);
        screen.run(drop)
    }
}

/// The flags that keep a run as a recording.
#[derive(Args, Clone)]
#[command(next_help_heading = "Recording")]
pub struct RecordFlags {
    /// Write a recording; {host}, {rank} and {pid} are filled in
    #[arg(long, value_name = "PATH")]
    pub record: Option<PathBuf>,
    /// Keep the recording under this size: its start, its peak and its end stay in detail
    #[arg(long, value_name = "SIZE", value_parser = record_limit)]
    pub record_limit: Option<Bytes>,
}

impl RecordFlags {
    pub fn recorder(&self, force: bool) -> Result<Recorder> {
        files::recorder(self.record.as_deref(), self.record_limit, force)
    }
}

fn record_limit(text: &str) -> Result<Bytes> {
    let limit: Bytes = text.parse()?;
    ensure!(limit >= MIN_RECORD_LIMIT, "the least limit is {MIN_RECORD_LIMIT}");
    Ok(limit)
}

/// The flags of a command that follows memory as it changes, on a screen or not.
#[derive(Args, Clone)]
pub struct LiveFlags {
    /// Time between samples of a real GPU
    #[arg(long, value_name = "TIME", default_value = "500ms", value_parser = interval)]
    #[arg(help_heading = "Recording")]
    pub interval: Duration,
    #[command(flatten)]
    pub recording: RecordFlags,
    #[command(flatten)]
    pub screen: ScreenFlags,
}

impl LiveFlags {
    pub fn recorder(&self) -> Result<Recorder> {
        self.recording.recorder(self.screen.force)
    }

    /// Returns the settings of a screen that obeys `--record`.
    pub fn settings(&self, sim: Option<&str>) -> Result<ScreenSettings> {
        let settings = self.screen.settings(sim)?;
        Ok(ScreenSettings { recorder: self.recorder()?, ..settings })
    }
}

fn interval(text: &str) -> Result<Duration> {
    let interval = gpumem_formats::script::parse_duration(text)?;
    ensure!(interval >= MIN_INTERVAL, "the shortest interval is {MIN_INTERVAL:?}");
    Ok(interval)
}

/// The flag that says how much of a long recording is held in memory.
#[derive(Args, Clone, Copy)]
pub struct WholeFlag {
    /// Read every event of a long recording into memory, at about 80 bytes each
    #[arg(long)]
    whole: bool,
}

impl WholeFlag {
    pub fn budget(self) -> EventBudget {
        if self.whole { EventBudget::WHOLE } else { EventBudget::USUAL }
    }
}

/// The flag that says where the source of a recorded program is now.
#[derive(Args, Clone)]
pub struct SourceFlag {
    /// Look for source files under this folder too, as in a checkout that has moved
    #[arg(long = "source", value_name = "FOLDER", value_parser = folder)]
    folders: Vec<PathBuf>,
}

impl SourceFlag {
    /// Returns all the folders to search for the source of these files.
    pub fn folders_for(&self, opened: &[PathBuf]) -> Vec<PathBuf> {
        gpumem_formats::source::search_folders(&self.folders, opened)
    }
}

fn folder(text: &str) -> Result<PathBuf> {
    let path = PathBuf::from(&*shellexpand::tilde(text));
    ensure!(path.is_dir(), "there is no such folder");
    Ok(path)
}

/// The flags of a command whose result is a file.
#[derive(Args, Clone)]
#[command(next_help_heading = "Output")]
pub struct FileFlags {
    /// Standard output by default
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Overwrite an existing file
    #[arg(long)]
    pub force: bool,
    /// Write messages in ASCII only
    #[arg(long)]
    pub ascii: bool,
}
