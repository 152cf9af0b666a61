//! `doctor`: collects facts about the tracer and terminal, runs the checks and prints the results.

use std::io::{self, IsTerminal};

use anyhow::Result;
use gpumem_driver::doctor::{DoctorCheck, TerminalFacts, checks};
use gpumem_screen::ui::ColourDepth;

use super::flags::StyleFlags;
use super::output::{Output, Tone};
use super::platform::tracer_facts;

fn terminal_facts(style: StyleFlags) -> Option<TerminalFacts> {
    if !io::stdout().is_terminal() {
        return None;
    }
    let (columns, rows) = crossterm::terminal::size().ok()?;
    let colours = match style.colour_depth() {
        ColourDepth::True => "true colour",
        ColourDepth::Palette => "256 colours",
        ColourDepth::Sixteen => "16 colours",
        ColourDepth::None => "no colour",
    };
    let is_ascii = style.wants_ascii();
    Some(TerminalFacts { columns, rows, colours, is_ascii, wants_ascii: style.ascii })
}

fn print(check: &DoctorCheck, output: &mut Output) -> io::Result<()> {
    let (tone, mark) = if check.ok { (Tone::Plain, "ok") } else { (Tone::Warning, "!!") };
    let lead = format!("{mark} {:<14}", check.check);
    output.paragraph(tone, &lead, &check.found)?;
    if let Some(advice) = &check.advice {
        output.paragraph(Tone::Plain, &format!("{:>1$}", "→ ", lead.len()), advice)?;
    }
    Ok(())
}

pub fn run(gpu: &str, style: StyleFlags, output: &mut Output) -> Result<()> {
    for check in checks(gpu, tracer_facts(), terminal_facts(style)) {
        if output.is_json {
            output.json(&check)?;
        } else {
            print(&check, output)?;
        }
    }
    Ok(())
}
