//! The overview's one-line alerts: the current event, a dry run's outcome, a possible leak, unused
//! memory, or an allocator setting that does better.

use gpumem_analysis::debug::{event_number, one_line};
use gpumem_analysis::diagnose::DryRunOutcome;
use gpumem_core::model::Finding;

use super::canvas::{StyledLine, faint, fit_width, join_caption, plain, styled};
use super::theme::TextStyle;
use crate::app::{App, View};

/// Returns the current event's number and its description, for a history that the cursor moves
/// through by events.
fn current_event(app: &App) -> Option<(String, String)> {
    let (track, analysis) = app.track().zip(app.analysis())?;
    let covers = track.info.covers;
    let has_events = covers.has_time() && !covers.advances_by_command() && covers.blocks;
    (has_events && app.has_view(View::Step)).then_some(())?;
    let number = event_number(track, app.position());
    let parts =
        app.position().previous().filter(|_| number > 0).map(|id| one_line(track, analysis, id));
    Some((
        format!("Event {number}: "),
        parts.map_or_else(|| "nothing has happened yet".into(), join_caption),
    ))
}

/// Returns one line for each alert, ending with the key that shows more.
pub fn lines(app: &App, room: usize) -> Vec<StyledLine> {
    let line = |style, lead: &str, words: &str, key: &str| {
        let key = format!("  {key}: more");
        let words = fit_width(words, room.saturating_sub(lead.len() + key.len()));
        vec![styled(style, lead), plain(words.trim_end()), faint(key)]
    };
    let leak = |found: &Finding| {
        let site = found.site.as_ref().map(|site| format!(", from {site}")).unwrap_or_default();
        let words =
            format!("{} memory keeps rising, by {} so far{site}.", found.memory, found.bytes);
        line(TextStyle::Warning, "Leak? ", &words, "6")
    };
    // After an OOM, the verdict above says it.
    let unused = app.unused_at_peak().filter(|_| app.diagnosis.failure().is_none()).map(|size| {
        line(
            TextStyle::Warning,
            "Unused: ",
            &format!("{size} at the peak is held but not used."),
            "3",
        )
    });
    let saving = app.saving().map(|words| line(TextStyle::Good, "Tried: ", words, "8"));
    // In the sandbox, memory rises because the user asked for it.
    let has_user_names = app.covers().has_user_names();
    let event = current_event(app).map(|(lead, words)| line(TextStyle::Strong, &lead, &words, "e"));
    let dry_run = app.track().and_then(|track| track.info.dry_run.as_ref()).map(|notes| {
        let lead = match DryRunOutcome::of(&app.history) {
            DryRunOutcome::Fits => "Dry run: it fits. ",
            DryRunOutcome::OutOfMemory => "Dry run: out of memory. ",
            DryRunOutcome::Failed(_) => "Dry run: it failed. ",
            DryRunOutcome::FitsSoFar | DryRunOutcome::Unused => "Dry run: ",
        };
        let words = notes.doubts.first().map_or("No kernel runs, so values are made up.", |it| it);
        line(TextStyle::Warning, lead, words, "6")
    });
    event
        .into_iter()
        .chain(dry_run)
        .chain(app.leaks().filter(|_| !has_user_names).map(leak))
        .chain(unused)
        .chain(saving)
        .collect()
}
