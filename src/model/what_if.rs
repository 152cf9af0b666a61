//! What replays under other allocator settings gave.

use serde::Serialize;

use super::Bytes;

/// A smaller share of the peak is not worth changing a setting for.
const NOTABLE_SAVING: f64 = 0.05;

/// One replay: its settings and how it went.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Variant {
    pub conf: String,
    pub limit: Option<Bytes>,
    pub fits: bool,
    /// Served before it stopped.
    pub allocations: u64,
    pub retries: u64,
    pub peak_committed: Bytes,
    /// The smallest limit found to fit, where one was searched for.
    pub smallest_limit: Option<Bytes>,
    pub recorded: bool,
}

impl Variant {
    fn columns([peak, fits, served, retries, settings]: [&str; 5]) -> String {
        format!("{peak:>14}  {fits:<4} {served:>9} {retries:>7}  {settings}")
    }

    pub fn heading() -> String {
        Self::columns(["predicted peak", "fits", "served", "retries", "settings"])
    }

    /// One sentence, if this one fits and does notably better than `own`. A trace that ends at its
    /// failure cannot show that the rest of the run would fit.
    pub fn gain_over(&self, own: &Self) -> Option<String> {
        let conf = if self.conf.is_empty() { "the default setting" } else { &self.conf };
        let saved = own.peak_committed.beyond(self.peak_committed);
        if !own.fits {
            return Some(format!("{conf} gets past this request in a replay."));
        }
        (saved.share_of(own.peak_committed) >= NOTABLE_SAVING)
            .then(|| format!("{conf} saves {saved} of {} in a replay.", own.peak_committed))
    }

    pub fn settings(&self) -> String {
        let mut settings = if self.conf.is_empty() { "default".into() } else { self.conf.clone() };
        if let Some(limit) = self.limit {
            settings += &format!(", limit {limit}");
        }
        if self.recorded {
            settings += " (recorded)";
        }
        settings
    }

    pub fn row(&self) -> String {
        Self::columns([
            &self.peak_committed.to_string(),
            if self.fits { "yes" } else { "no" },
            &self.allocations.to_string(),
            &self.retries.to_string(),
            &self.settings(),
        ])
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answer {
    /// How well the replay under the recorded settings matches the recording.
    pub fidelity: String,
    /// Best first.
    pub variants: Vec<Variant>,
    pub conclusion: Vec<String>,
    pub line_to_paste: Option<String>,
    /// What the best variant gains over the recorded one, if that is worth telling unasked.
    pub saving: Option<String>,
    /// The most that was alive at once, below which no variant can go.
    pub floor: Bytes,
    pub caveats: Vec<String>,
}
