//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ColorChoice, Parser, Subcommand, ValueEnum};
use gpumem_analysis::fit::{MOST_SIZE, parse_size};
use gpumem_analysis::query::compare::Allowance;
use gpumem_analysis::whatif::Cap;
use gpumem_core::model::Bytes;
use gpumem_formats::export::Format;

/// The first argument of the process that `run` starts to supervise the program.
pub const SUPERVISOR: &str = "__supervise";
/// Listing a GPU's processes can take half a millisecond, which must stay a small share of this.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
/// A track's stacks, samples and outline alone can take half of this.
const LEAST_RECORD_LIMIT: Bytes = Bytes::mib(1);
/// In cells. It is beyond any real terminal, and bounds the size of a picture.
const LONGEST_SIDE: u16 = 500;
const FIT_USAGE: &str = "gpumem-tui fit [OPTIONS] SIZE=FILE...
       gpumem-tui fit [OPTIONS] -- PROGRAM... {} ...";

/// Shows what uses a GPU's memory and addresses, and why CUDA says "out of memory" when memory is
/// free.
///
/// With no command it opens the explorer: on the GPU if there is one, else on the simulator.
#[derive(Parser)]
#[command(version, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Background {
    /// From COLORFGBG, else dark
    Auto,
    Dark,
    Light,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Options, where they apply")]
pub struct Options {
    /// A real GPU, counted within CUDA_VISIBLE_DEVICES; never falls back to the simulator
    #[arg(long, global = true, value_name = "N|UUID", conflicts_with = "sim")]
    pub gpu: Option<String>,
    /// The simulator: h100, h200, rtx6000, t4, rtx3090-wsl2, rtx4050-wsl2, windows-mcdm, or a file
    #[arg(long, global = true, value_name = "PROFILE")]
    pub sim: Option<String>,
    /// Lays out the simulator's address space
    #[arg(long, global = true, value_name = "N", default_value_t = 1)]
    pub seed: u64,
    /// Turn address-space layout randomisation off
    #[arg(long, global = true)]
    pub no_aslr: bool,
    /// Print JSON, one object a line
    #[arg(long, global = true)]
    pub json: bool,
    /// Print one reading and exit
    #[arg(long, global = true)]
    pub once: bool,
    /// Time between samples
    #[arg(long, global = true, value_name = "TIME")]
    #[arg(default_value = "500ms", value_parser = interval)]
    pub interval: Duration,
    /// Draw with ASCII only
    #[arg(long, global = true)]
    pub ascii: bool,
    /// Use colour; `auto` honours NO_COLOR
    #[arg(long, global = true, value_name = "WHEN", default_value = "auto")]
    pub color: ColorChoice,
    /// The terminal's background
    #[arg(long, global = true, default_value = "auto")]
    pub theme: Background,
    /// Write a recording; {host}, {rank} and {pid} are filled in
    #[arg(long, global = true, value_name = "PATH")]
    pub record: Option<PathBuf>,
    /// Keep the recording under this size: its start, its peak and its end stay in detail
    #[arg(long, global = true, value_name = "SIZE", value_parser = record_limit)]
    pub record_limit: Option<Bytes>,
    /// Read every event of a long recording into memory, at about 80 bytes each
    #[arg(long, global = true)]
    pub whole: bool,
    /// Allow commands that take over half of what is free on a shared GPU
    #[arg(long, global = true)]
    pub yes: bool,
    /// Overwrite existing files
    #[arg(long, global = true)]
    pub force: bool,
}

fn interval(text: &str) -> anyhow::Result<Duration> {
    let interval = gpumem_formats::script::parse_duration(text)?;
    anyhow::ensure!(
        interval >= SHORTEST_INTERVAL,
        "the shortest interval is {SHORTEST_INTERVAL:?}"
    );
    Ok(interval)
}

fn record_limit(text: &str) -> anyhow::Result<Bytes> {
    let limit: Bytes = text.parse()?;
    anyhow::ensure!(limit >= LEAST_RECORD_LIMIT, "the least limit is {LEAST_RECORD_LIMIT}");
    Ok(limit)
}

fn screen_size(text: &str) -> anyhow::Result<(u16, u16)> {
    let side = |side: &str| side.parse().ok().filter(|side| (1..=LONGEST_SIDE).contains(side));
    text.split_once('x')
        .and_then(|(width, height)| side(width).zip(side(height)))
        .ok_or_else(|| anyhow::anyhow!("write it like 80x24"))
}

#[derive(Args)]
pub struct LessonArgs {
    /// A built-in lesson or a file; without it, the course is listed
    pub name: Option<String>,
    /// Start at this step
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub step: usize,
    /// Play by itself
    #[arg(long, alias = "auto")]
    pub play: bool,
    /// Write the lesson as an asciinema cast
    #[arg(long, value_name = "FILE")]
    pub cast: Option<PathBuf>,
    /// Write each screen of the lesson as an SVG file
    #[arg(long, value_name = "FOLDER")]
    pub svg: Option<PathBuf>,
    /// The screen size for --cast and --svg
    #[arg(long, value_name = "COLSxROWS", default_value = "80x24", value_parser = screen_size)]
    pub size: (u16, u16),
    /// Print the lesson's file, as a start for your own
    #[arg(long)]
    pub source: bool,
}

#[derive(Args, Clone)]
pub struct RunArgs {
    /// Leave CUPTI's one slot free for torch.profiler or Nsight; the driver's calls are then not
    /// seen
    #[arg(long)]
    pub no_cupti: bool,
    /// Do not hook into Python; tensors and JAX's allocator are then not seen
    #[arg(long)]
    pub no_python: bool,
    /// Pass the output through and report at the end, even on a terminal
    #[arg(long)]
    pub plain: bool,
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    pub program: Vec<OsString>,
}

pub fn size(text: &str) -> anyhow::Result<u64> {
    parse_size(text)
        .ok_or_else(|| anyhow::anyhow!("a size is a whole number from 1 to {MOST_SIZE}, such as 8"))
}

#[derive(Args)]
pub struct FitArgs {
    /// Snapshots or recordings, each with the batch size or length that it ran at
    #[arg(value_name = "SIZE=FILE", conflicts_with = "program")]
    #[arg(required_unless_present = "program")]
    pub runs: Vec<OsString>,
    /// Cap the allocator, as per_process_memory_fraction does: 24GiB, or 50% or 0.5 of the card
    #[arg(long, value_name = "SIZE", value_parser = str::parse::<Cap>)]
    pub limit: Option<Cap>,
    /// As in PYTORCH_CUDA_ALLOC_CONF, or XLA_PYTHON_CLIENT_MEM_FRACTION=F
    #[arg(long, value_name = "SETTINGS")]
    pub conf: Option<String>,
    /// Predict these sizes too
    #[arg(long, value_name = "N,N", value_delimiter = ',', value_parser = size)]
    pub at: Vec<u64>,
    /// Show the answer in the What-if view, where keys change the size
    #[arg(long, conflicts_with_all = ["json", "once"])]
    pub open: bool,
    /// Run the program at these sizes, and not at 4 and 8; give three for a length
    #[arg(long = "try", value_name = "N,N", value_delimiter = ',', value_parser = size)]
    #[arg(conflicts_with = "runs")]
    pub tries: Vec<u64>,
    /// End each run after so many steps of the optimizer
    #[arg(long, value_name = "N", default_value_t = 3, conflicts_with = "runs")]
    #[arg(value_parser = clap::value_parser!(u16).range(2..))]
    pub iterations: u16,
    /// Then run the answer for real, and the size after it
    #[arg(long, conflicts_with_all = ["runs", "sim"])]
    pub verify: bool,
    /// The program to run, with {} where the size goes
    #[arg(last = true, value_name = "PROGRAM")]
    pub program: Vec<OsString>,
}

#[derive(Args)]
pub struct CompareArgs {
    pub old: PathBuf,
    pub new: PathBuf,
    /// Exit with 1 if the peak of used memory rose by more, such as 200MiB or 5%
    #[arg(long, value_name = "SIZE|PERCENT", value_parser = str::parse::<Allowance>)]
    pub fail_above: Option<Allowance>,
    /// Print Markdown, for a pull request
    #[arg(long, conflicts_with = "json")]
    pub markdown: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a script without a screen
    Script {
        /// `-` is standard input
        file: PathBuf,
    },
    /// Step through a script, a recording, a snapshot, a profile, a dump or a log
    Open {
        /// Files, or a job's as a folder or a pattern
        #[arg(required = true)]
        files: Vec<PathBuf>,
        /// Show recordings as they grow
        #[arg(long)]
        follow: bool,
    },
    /// List the course, or play a lesson
    Lesson(LessonArgs),
    /// Show every GPU and its processes, and one process's address space; read-only
    Watch { pid: Option<u32> },
    /// Trace a program
    Run(RunArgs),
    /// Say what ran out, from a log or any file that `open` reads
    Explain {
        /// Files, or a job's as a folder or a pattern; standard input by default
        files: Vec<PathBuf>,
    },
    /// Replay a history under other allocator settings, a limit or another card
    Whatif {
        file: PathBuf,
        /// As in PYTORCH_CUDA_ALLOC_CONF; '' is the default settings
        #[arg(long, value_name = "SETTINGS")]
        conf: Option<String>,
        /// Cap the allocator, as per_process_memory_fraction does: 24GiB, or 50% or 0.5 of the card
        #[arg(long, value_name = "SIZE", value_parser = str::parse::<Cap>)]
        limit: Option<Cap>,
        /// Of a file with several devices, ranks or runs, the one to replay, from 1; --gpu N
        /// chooses by device
        #[arg(long, value_name = "N")]
        track: Option<usize>,
    },
    /// Find the largest batch or length that fits, from runs at small ones
    #[command(override_usage = FIT_USAGE)]
    Fit(FitArgs),
    /// Show what changed between two runs, by role, module and site
    Compare(CompareArgs),
    /// Write another tool's format
    Export {
        file: PathBuf,
        #[arg(long, value_name = "FORMAT")]
        to: Format,
        /// Standard output by default
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Say what works on this machine, and what to do about the rest
    Doctor,
    /// Measure a simulator profile from this GPU
    Calibrate {
        /// Standard output by default
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Read the manual
    Manual {
        topic: Option<String>,
        /// Print the man page
        #[arg(long, conflicts_with = "topic")]
        man: bool,
        /// Print the topic as Markdown
        #[arg(long, requires = "topic")]
        markdown: bool,
    },
    /// Print shell completions
    Completions { shell: clap_complete::Shell },
}
