//! Prints the answer of `fit` as text, with its chart.

use std::io;

use gpumem_core::model::{Bytes, Fit, Grower, Prediction};
use gpumem_formats::document::{Block, Row, Table};
use gpumem_screen::ui;

use crate::cli::args::FitArgs;
use crate::cli::output::{Output, Tone};

const CHART_ROWS: u16 = 15;
/// Roles with a smaller share of the peak are not listed, since they are lost in rounding.
const LEAST_LISTED: f64 = 0.0005;

fn cell(size: Bytes, sign: &str) -> String {
    if size.is_zero() { "-".into() } else { format!("{sign}{size}") }
}

fn growers<'a>(title: &str, growers: impl IntoIterator<Item = &'a Grower>, size: u64) -> Table {
    let row = |Grower { owner, bytes, fixed, per_unit }: &Grower| {
        Row::new(
            Tone::Plain,
            [bytes.to_string(), cell(*fixed, ""), cell(*per_unit, "+"), owner.clone()],
        )
    };
    let rows = growers.into_iter().map(row).collect();
    Table::of_figures([&format!("at size {size}"), "fixed", "one more", title], rows)
}

fn predictions(fit: &Fit) -> Table {
    let mut rows = Vec::new();
    for &Prediction { size, fits, peak_requested, peak_committed } in &fit.predictions {
        let measured = fit.verified.iter().find(|run| run.size == size).map(|run| run.fits);
        let (tone, outcome) = match fits {
            Some(true) if measured == Some(false) => (Tone::Bad, "fits, but did not for real"),
            Some(false) if measured == Some(true) => (Tone::Warning, "fails, but ran for real"),
            Some(false) => (Tone::Bad, "runs out of memory"),
            Some(true) if fit.largest.is_some_and(|largest| size > largest) => {
                (Tone::Warning, "gets through, by a lucky layout")
            }
            Some(true) => (Tone::Plain, "fits"),
            None => (Tone::Plain, ""),
        };
        let committed = peak_committed.filter(|_| fits != Some(false));
        let committed = committed.map_or_else(|| "-".into(), |size| size.to_string());
        rows.push(Row::new(
            tone,
            [size.to_string(), peak_requested.to_string(), committed, outcome.into()],
        ));
    }
    Table::of_figures(["size", "requested", "committed", "at the peak, in a replay"], rows)
}

pub fn answer(fit: &Fit, arguments: &FitArgs, output: &mut Output) -> io::Result<()> {
    let tone = if fit.safe.is_some() { Tone::Good } else { Tone::Warning };
    output.paragraph(tone, "", &fit.headline())?;
    for sentence in
        [fit.about_luck(), fit.about_verification(), fit.about_alternative(), fit.about_margin()]
            .iter()
            .flatten()
    {
        output.paragraph(Tone::Plain, "", sentence)?;
    }
    for warning in &fit.warnings {
        output.paragraph(Tone::Warning, "Beware: ", warning)?;
    }
    // A chart of a refuted prediction would only mislead.
    if fit.verified.first().is_none_or(|run| run.fits) {
        output.line("")?;
        let size = (output.width as u16, CHART_ROWS);
        output.picture(&ui::fit_chart(fit, &arguments.screen.theme(), size))?;
    }
    let is_notable = |role: &&Grower| role.bytes.share_of(fit.total.bytes) >= LEAST_LISTED;
    let roles = fit.roles.iter().flatten().filter(is_notable).chain([&fit.total]);
    let title = if fit.roles.is_some() { "by role (inferred), at the peak" } else { "at the peak" };
    let sites = growers("the sites that grow fastest", &fit.sites, fit.detailed);
    for table in [growers(title, roles, fit.detailed), sites, predictions(fit)] {
        output.document(&[Block::Break, Block::Table(table)])?;
    }
    output.line("")?;
    for note in &fit.notes {
        output.paragraph(Tone::Faint, "Note: ", note)?;
    }
    if arguments.screen.is_wanted() && !arguments.open {
        output.toned(
            Tone::Faint,
            "With --open, keys change the size and a timeline shows that run.",
        )?;
    }
    Ok(())
}
