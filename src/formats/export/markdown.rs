//! Exports Markdown: a report for a bug tracker, or a comparison for a pull request.

use gpumem_analysis::query::compare::PeakComparison;
use gpumem_analysis::{diagnose, whatif};
use gpumem_core::model::TrackInfo;
use gpumem_core::store::History;

use crate::document::{self, DocBlock, Tone};

const PROGRAM_VERSION: &str = concat!("gpumem-tui ", env!("CARGO_PKG_VERSION"));

pub fn report_page(history: &History) -> String {
    let report = diagnose::report(history);
    let mut blocks = document::of_report(&report, whatif::saving(history).as_deref());
    let TrackInfo { provenance, source, device_name, .. } =
        history.tracks.first().map(|track| track.info.clone()).unwrap_or_default();
    let origin = format!("From a {provenance} {source}, by {PROGRAM_VERSION}. {device_name}");
    blocks.push(DocBlock::paragraph(Tone::Faint, &origin));
    document::markdown(&blocks)
}

pub fn comparison_page(comparison: &PeakComparison) -> String {
    let body = document::markdown(&document::of_comparison(comparison));
    format!("## GPU memory\n\n{body}\nBy {PROGRAM_VERSION}.\n")
}
