//! The overview's one-line alerts: a possible leak, or an allocator setting that does better.

use gpumem_core::model::Finding;

use super::canvas::{StyledLine, faint, fit_width, plain, styled};
use super::theme::TextStyle;
use crate::app::App;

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
    let saving = app.saving().map(|words| line(TextStyle::Good, "Tried: ", words, "8"));
    // In the sandbox, memory rises because the user asked for it.
    let has_user_names = app.covers().has_user_names();
    app.leaks().filter(|_| !has_user_names).map(leak).chain(saving).collect()
}
