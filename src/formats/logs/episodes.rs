//! Splits a log into episodes wherever the program is seen to continue after an error. All messages
//! of one episode describe one OOM, or the cascade of errors that it caused.

use std::ops::Range;

use gpumem_core::model::FastMap;

use super::keywords;
use super::normalize::NormalizedLog;
use crate::pattern::LazyPattern;

/// A dying program may still print its progress bar or a summary a few times. Progress therefore
/// counts only once a counter has risen on this many lines, or has appeared on `MIN_LINES`.
const MIN_RISING: usize = 3;
const MIN_LINES: usize = 20;

/// Matches a progress counter, such as "step 12", or a message that says outright that the program
/// continues.
static PROGRESS: LazyPattern = LazyPattern::new(concat!(
    r#"(?<word>step|epoch|iteration|iter|batch|loss)['"]?[:=#\[]?(?<count>[0-9]+(?:\.[0-9]+)?)"#,
    r"|(?<done>[0-9]+)/[0-9]+\[[0-9]+:",
    "|retry(?:ing)?with|tryingbatchsize|skipping(?:the|this)?batch|skippingtactic",
    "|fallingbackto(?:cpu|tiled|a?smaller)",
));

/// The occurrences in a log of one progress counter, such as "step", since the last OOM keyword.
/// They show whether the program kept working after the OOM.
#[derive(Default)]
struct ProgressCounter {
    lines: usize,
    rising: usize,
    last: Option<f64>,
}

impl ProgressCounter {
    /// Records one occurrence, and returns whether the counter now shows real progress.
    fn add(&mut self, count: &str) -> bool {
        let count = count.parse().ok();
        self.lines += 1;
        self.rising += usize::from(count > self.last);
        self.last = count;
        self.rising >= MIN_RISING || self.lines >= MIN_LINES
    }
}

/// A span of the normalized log that describes at most one OOM.
pub struct LogEpisode {
    pub span: Range<usize>,
    /// Whether the program made progress after the error.
    pub is_followed_by_work: bool,
}

/// Splits the text into episodes. They cover all of it, and there is at least one.
pub fn episodes(text: &NormalizedLog) -> Vec<LogEpisode> {
    // The other ranks' lines were moved to the end, so their progress shows nothing.
    let own = &text.lower[..text.other_ranks_from];
    let mut troubles = keywords::IN_NORMALIZED_TEXT.find_iter(own).peekable();
    let mut episodes = Vec::new();
    let mut start = 0;
    let mut is_troubled = false;
    let mut marks = FastMap::<&str, ProgressCounter>::default();
    for mark in PROGRESS.captures_iter(own) {
        let at = mark.get_match().end();
        while troubles.next_if(|trouble| trouble.start() < at).is_some() {
            is_troubled = true;
            marks.clear();
        }
        let word = mark.name("word").map_or("", |word| word.as_str());
        let count = mark.name("count").or(mark.name("done"));
        // Slurm names each step of a job as it cancels it.
        let is_slurms = word == "step" && count.is_some_and(|count| count.as_str().contains('.'));
        let has_gone_on =
            !is_slurms && count.is_none_or(|it| marks.entry(word).or_default().add(it.as_str()));
        if is_troubled && has_gone_on {
            episodes.push(LogEpisode { span: start..at, is_followed_by_work: true });
            start = at;
            is_troubled = false;
        }
    }
    episodes.push(LogEpisode { span: start..text.lower.len(), is_followed_by_work: false });
    episodes
}
