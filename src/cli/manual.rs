//! `manual` and `completions`. The manual is embedded, so that it is there over SSH.

use anyhow::Result;
use clap::CommandFactory;

use super::args::Cli;
use super::bad_input::bad_input;
use super::output::Output;
use crate::model::text::suggestion;

macro_rules! pages {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../assets/manual/", $name, ".md")))),*]
    };
}

const PAGES: [(&str, &str); 20] = pages!(
    "install",
    "explorer",
    "pictures",
    "scripts",
    "memory",
    "verdicts",
    "advice",
    "fit",
    "compare",
    "owners",
    "simulator",
    "lessons",
    "writing-lessons",
    "files",
    "tracing",
    "jobs",
    "frameworks",
    "formats",
    "performance",
    "architecture"
);

pub fn run(topic: Option<&str>, man: bool, as_markdown: bool, output: &mut Output) -> Result<()> {
    if man {
        let mut page = Vec::new();
        clap_mangen::Man::new(Cli::command()).render(&mut page)?;
        return Ok(output.trusted(&page)?);
    }
    let Some(topic) = topic else {
        output.line("gpumem-tui manual TOPIC")?;
        for (name, page) in PAGES {
            let title = page.lines().next().unwrap_or_default().trim_start_matches("# ");
            output.line(&format!("  {name:<16} {title}"))?;
        }
        return Ok(());
    };
    let Some((_, page)) = PAGES.iter().find(|(name, _)| *name == topic) else {
        return Err(bad_input(format!(
            "the manual has no topic `{topic}`{}",
            suggestion(topic, PAGES.map(|(name, _)| name))
        )));
    };
    if as_markdown {
        return Ok(output.trusted(page.as_bytes())?);
    }
    Ok(super::markdown::print(page, output)?)
}

pub fn completions(shell: clap_complete::Shell, output: &mut Output) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), env!("CARGO_PKG_NAME"), &mut script);
    Ok(output.trusted(&script)?)
}
