//! Prints the answer of `fit` as text, with its chart.

use std::io;

use gpumem_core::model::{Bytes, DryRunNotes, FitReport, OwnerGrowth, SizePrediction};
use gpumem_formats::document::{DocBlock, DocRow, DocTable};
use gpumem_screen::ui;

use crate::cli::args::FitArgs;
use crate::cli::output::{Output, Tone};

const CHART_ROWS: u16 = 15;
/// Roles with a smaller share of the peak are not listed, since they are lost in rounding.
const MIN_LISTED_SHARE: f64 = 0.0005;

fn cell(size: Bytes, sign: &str) -> String {
    if size.is_zero() { "-".into() } else { format!("{sign}{size}") }
}

fn growth_table<'a>(
    title: &str,
    growers: impl IntoIterator<Item = &'a OwnerGrowth>,
    size: u64,
) -> DocTable {
    let row = |OwnerGrowth { owner, bytes, fixed, per_unit }: &OwnerGrowth| {
        let cells = [bytes.to_string(), cell(*fixed, ""), cell(*per_unit, "+"), owner.clone()];
        DocRow::new(Tone::Plain, cells)
    };
    let rows = growers.into_iter().map(row).collect();
    DocTable::of_figures([&format!("at size {size}"), "fixed", "one more", title], rows)
}

fn predictions(fit: &FitReport) -> DocTable {
    let mut rows = Vec::new();
    for &SizePrediction { size, fits, peak_requested, peak_committed } in &fit.predictions {
        let measured = fit.verified.iter().find(|run| run.size == size).map(|run| run.fits);
        let (tone, outcome) = match fits {
            Some(true) if measured == Some(false) => (Tone::Bad, "fits, but did not when run"),
            Some(false) if measured == Some(true) => (Tone::Warning, "fails, but fitted when run"),
            Some(false) => (Tone::Bad, "runs out of memory"),
            Some(true) if fit.largest.is_some_and(|largest| size > largest) => {
                (Tone::Warning, "gets through, by a lucky layout")
            }
            Some(true) => (Tone::Plain, "fits"),
            None => (Tone::Plain, ""),
        };
        let committed = peak_committed.filter(|_| fits != Some(false));
        let committed = committed.map_or_else(|| "-".into(), |size| size.to_string());
        let cells = [size.to_string(), peak_requested.to_string(), committed, outcome.into()];
        rows.push(DocRow::new(tone, cells));
    }
    DocTable::of_figures(["size", "requested", "committed", "at the peak, in a replay"], rows)
}

pub fn answer(fit: &FitReport, arguments: &FitArgs, output: &mut Output) -> io::Result<()> {
    let tone = if fit.safe.is_some() { Tone::Good } else { Tone::Warning };
    output.paragraph(tone, "", &fit.headline())?;
    let notes = [
        fit.lucky_sizes_note(),
        fit.verification_note(),
        fit.alternative_note(),
        fit.margin_note(),
    ];
    for note in notes.iter().flatten() {
        output.paragraph(Tone::Plain, "", note)?;
    }
    if let Some(DryRunNotes { doubts, held_back }) = &fit.dry_run {
        let sim = arguments.dry.sim(arguments.sandbox.sim.as_deref());
        let gpu = sim.filter(|_| arguments.dry.dry_run).unwrap_or("GPU");
        output.paragraph(
            Tone::Warning,
            "Dry run: ",
            &format!("The runs were on a simulated {gpu}."),
        )?;
        output.paragraphs(Tone::Warning, "  Doubt: ", doubts)?;
        output.paragraphs(Tone::Plain, "  ", held_back)?;
    }
    output.paragraphs(Tone::Warning, "Beware: ", &fit.warnings)?;
    // A chart of a refuted prediction would only mislead.
    if fit.verified.first().is_none_or(|run| run.fits) {
        output.line("")?;
        let size = (output.width as u16, CHART_ROWS);
        output.picture(&ui::fit_chart(fit, &arguments.screen.theme(), size))?;
    }
    let is_notable =
        |role: &&OwnerGrowth| role.bytes.fraction_of(fit.total.bytes) >= MIN_LISTED_SHARE;
    let roles = fit.roles.iter().flatten().filter(is_notable).chain([&fit.total]);
    let title = if fit.roles.is_some() { "by role (inferred), at the peak" } else { "at the peak" };
    let sites = growth_table("the sites that grow fastest", &fit.sites, fit.detailed);
    for table in [growth_table(title, roles, fit.detailed), sites, predictions(fit)] {
        output.document(&[DocBlock::Break, DocBlock::Table(table)])?;
    }
    output.line("")?;
    output.paragraphs(Tone::Faint, "Note: ", &fit.notes)?;
    if arguments.screen.is_wanted() && !arguments.open {
        let hint = "With --open, keys change the size and a timeline shows that run.";
        output.styled_line(Tone::Faint, hint)?;
    }
    Ok(())
}
