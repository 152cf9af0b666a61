//! What replays under other allocator settings gave.

use serde::Serialize;

use super::{Bytes, EventId};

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
    /// What was left beside the request that failed, if it got past that.
    pub spare: Option<Bytes>,
    /// The smallest limit found to fit, where one was searched for.
    pub smallest_limit: Option<Bytes>,
    pub recorded: bool,
    /// The pool whose settings these are, in a script that has several.
    pub pool: Option<String>,
}

impl Variant {
    fn columns([peak, fits, served, retries, settings]: [&str; 5]) -> String {
        format!("{peak:>14}  {fits:<4} {served:>9} {retries:>7}  {settings}")
    }

    pub fn heading() -> String {
        Self::columns(["predicted peak", "fits", "served", "retries", "settings"])
    }

    /// One sentence, if this one does notably better than `own`.
    pub fn gain_over(&self, own: &Self) -> Option<String> {
        let conf = if self.conf.is_empty() { "the default setting" } else { &self.conf };
        let saved = own.peak_committed.beyond(self.peak_committed);
        (own.fits && saved.share_of(own.peak_committed) >= NOTABLE_SAVING)
            .then(|| format!("{conf} saves {saved} of {} in a replay.", own.peak_committed))
    }

    pub fn settings(&self) -> String {
        let mut settings = if self.conf.is_empty() { "default".into() } else { self.conf.clone() };
        if let Some(limit) = self.limit {
            settings += &format!(", limit {limit}");
        }
        if let Some(pool) = &self.pool {
            settings += &format!(", for pool {pool}");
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

/// A change of settings that got past a failure in a replay.
#[derive(Clone, Debug, PartialEq)]
pub struct Cure {
    /// As an instruction, without its full stop.
    pub change: String,
    /// What was left beside the request.
    pub spare: Bytes,
    /// The other settings that got past it.
    pub alternatives: Vec<String>,
    /// The allocator had no limit in its replay.
    pub has_no_limit: bool,
}

/// What came of trying the usual settings on a failure.
#[derive(Clone, Debug, PartialEq)]
pub enum Trial {
    /// There are no requests to replay, or no allocator that has settings.
    NoHistory,
    /// It would have held up the screen or a script.
    NotMade,
    /// Under the recorded settings, the replay did not fail as the run did.
    NotReproduced,
    /// The first choice comes first.
    Made(Vec<Cure>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answer {
    /// How well the replay under the recorded settings matches the recording.
    pub fidelity: String,
    /// Best first.
    pub variants: Vec<Variant>,
    pub conclusion: Vec<String>,
    pub line_to_paste: Option<String>,
    /// What the best variant saves a run that did not fail, if that is worth telling unasked.
    pub saving: Option<String>,
    /// With the failure that was replayed.
    pub trial: Option<(EventId, Trial)>,
    /// The most that was alive at once, below which no variant can go.
    pub floor: Bytes,
    pub caveats: Vec<String>,
}
