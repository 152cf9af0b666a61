//! `doctor`: gathers what the checks cannot see for themselves, and prints them.

use std::io::{self, IsTerminal};

use anyhow::Result;
use gpumem_driver::cuda::{choose, driver_version};
use gpumem_driver::observe::doctor::{Check, DriverFacts, TerminalFacts, TracerFacts, checks};
use gpumem_screen::ui::Depth;

use super::args::Options;
use super::output::{Output, Tone};
use super::settings;

fn driver_facts(options: &Options) -> DriverFacts {
    let version = match driver_version() {
        Ok(version) => version,
        Err(error) => return DriverFacts::NotLoaded { reason: error.to_string() },
    };
    match choose(options.gpu.as_deref().unwrap_or("0")) {
        Ok(card) => DriverFacts::Ready { version, name: card.name, uuid: card.uuid },
        Err(error) => DriverFacts::NoGpu { version, reason: error.to_string() },
    }
}

#[cfg(target_os = "linux")]
fn tracer_facts() -> Option<TracerFacts> {
    use gpumem_tracer::{Folder, INSTALL_ADVICE, find_cupti};
    Some(TracerFacts {
        folder_problem: Folder::new().err(),
        is_injection_taken: gpumem_tracer::is_injection_taken(),
        cupti: find_cupti("python3".as_ref()),
        how_to_install: INSTALL_ADVICE,
    })
}

#[cfg(not(target_os = "linux"))]
fn tracer_facts() -> Option<TracerFacts> {
    None
}

fn terminal_facts(options: &Options) -> Option<TerminalFacts> {
    if !io::stdout().is_terminal() {
        return None;
    }
    let (columns, rows) = crossterm::terminal::size().ok()?;
    let theme = settings::theme(options);
    let colours = match theme.depth {
        Depth::True => "true colour",
        Depth::Palette => "256 colours",
        Depth::Sixteen => "16 colours",
        Depth::None => "no colour",
    };
    Some(TerminalFacts {
        columns,
        rows,
        colours,
        is_ascii: theme.ascii,
        wants_ascii: options.ascii,
    })
}

fn print(check: &Check, output: &mut Output) -> io::Result<()> {
    let (tone, mark) = if check.ok { (Tone::Plain, "ok") } else { (Tone::Warning, "!!") };
    let lead = format!("{mark} {:<14}", check.check);
    output.paragraph(tone, &lead, &check.found)?;
    if let Some(advice) = &check.advice {
        output.paragraph(Tone::Plain, &format!("{:>1$}", "→ ", lead.len()), advice)?;
    }
    Ok(())
}

pub fn run(options: &Options, output: &mut Output) -> Result<()> {
    for check in checks(|| driver_facts(options), tracer_facts(), terminal_facts(options)) {
        if options.json {
            output.json(&check)?;
        } else {
            print(&check, output)?;
        }
    }
    Ok(())
}
