//! Divides a log where the program is seen to go on. All the messages of one episode are about one
//! failure, or about a cascade that one began.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::signs;
use super::squeeze::{Text, pattern};
use crate::model::FastMap;

/// A dying program may still print its progress bar, or a summary.
const FEWEST_MARKS: usize = 3;

/// A mark of progress has its word in a group. The others say outright that the program goes on.
static GOING_ON: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        "(step|epoch|iteration|iter|batch)[:=#]?[0-9]|[0-9](it/s|s/it)",
        "|retrying|tryingbatchsize|skipping(?:the|this)?batch|skippingtactic|fallingback",
    ))
});

pub struct Episode {
    pub span: Range<usize>,
    pub is_followed_by_work: bool,
}

/// They cover the whole text, and there is at least one.
pub fn episodes(text: &Text) -> Vec<Episode> {
    // The other ranks' lines were moved to the end, so their progress shows nothing.
    let own = &text.lower[..text.other_ranks_from];
    let mut troubles = signs::SQUEEZED.find_iter(own).peekable();
    let mut episodes = Vec::new();
    let mut start = 0;
    let mut is_troubled = false;
    let mut marks = FastMap::<&str, usize>::default();
    for mark in GOING_ON.captures_iter(own) {
        let at = mark.get_match().end();
        while troubles.next_if(|trouble| trouble.start() < at).is_some() {
            is_troubled = true;
            marks.clear();
        }
        let has_gone_on = mark.get(1).or(mark.get(2)).is_none_or(|word| {
            let count = marks.entry(word.as_str()).or_default();
            *count += 1;
            *count >= FEWEST_MARKS
        });
        if is_troubled && has_gone_on {
            episodes.push(Episode { span: start..at, is_followed_by_work: true });
            start = at;
            is_troubled = false;
        }
    }
    episodes.push(Episode { span: start..text.lower.len(), is_followed_by_work: false });
    episodes
}
