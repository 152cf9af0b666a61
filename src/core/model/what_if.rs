//! The results of replaying a program's allocations under other allocator settings.

use serde::Serialize;

use super::{Bytes, EventId, ProgramFixes};

/// A saving below this fraction of the peak is not worth changing a setting for.
const NOTABLE_SAVING: f64 = 0.05;

/// One replay of a program's allocations: the allocator settings that were tried, and the result.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct WhatIfVariant {
    pub conf: String,
    pub limit: Option<Bytes>,
    pub fits: bool,
    /// How many allocations were served before the replay stopped.
    pub allocations: u64,
    pub retries: u64,
    pub peak_committed: Bytes,
    /// The memory left over after the request that originally failed, if the replay got past it.
    pub spare: Option<Bytes>,
    /// The smallest limit found to fit, where one was searched for.
    pub smallest_limit: Option<Bytes>,
    /// Whether these are the settings that the program really ran with.
    pub recorded: bool,
    /// The pool whose settings these are, in a script that has several.
    pub pool: Option<String>,
}

impl WhatIfVariant {
    fn columns([peak, fits, served, retries, settings]: [&str; 5]) -> String {
        format!("{peak:>14}  {fits:<4} {served:>9} {retries:>7}  {settings}")
    }

    pub fn heading() -> String {
        Self::columns(["predicted peak", "fits", "served", "retries", "settings"])
    }

    /// Returns a sentence about the saving, if this variant's peak is notably below that of
    /// `baseline`.
    pub fn gain_over(&self, baseline: &Self) -> Option<String> {
        let conf = if self.conf.is_empty() { "the default setting" } else { &self.conf };
        let saved = baseline.peak_committed.saturating_sub(self.peak_committed);
        (baseline.fits && saved.fraction_of(baseline.peak_committed) >= NOTABLE_SAVING)
            .then(|| format!("{conf} saves {saved} of {} in a replay.", baseline.peak_committed))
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

/// A change of allocator settings that avoided an OOM in a replay.
#[derive(Clone, Debug, PartialEq)]
pub struct SettingsFix {
    /// The change as an instruction, without a full stop.
    pub change: String,
    /// The memory left over after the request that originally failed.
    pub spare: Bytes,
    /// The other settings that also avoided the OOM.
    pub alternatives: Vec<String>,
    /// How far the replay is known to get, such as "past this request".
    pub goal: &'static str,
    /// The allocator had no limit in its replay.
    pub has_no_limit: bool,
}

/// The result of replaying an OOM under the usual alternative settings, in search of one that
/// avoids it.
#[derive(Clone, Debug, PartialEq)]
pub enum FixSearch {
    /// There are no requests to replay, or no allocator that has settings.
    NoHistory,
    /// The replays were skipped, because they would have held up the screen or a script.
    Skipped,
    /// Under the recorded settings, the replay did not fail as the run did.
    NotReproduced,
    /// The replays ran and found these fixes, best first.
    Completed(Vec<SettingsFix>),
}

/// The result of `whatif`: how a program's allocations fare under each set of allocator settings,
/// and what to change.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WhatIfReport {
    /// How well the replay under the recorded settings matches the recording.
    pub fidelity: String,
    /// The replays, best first.
    pub variants: Vec<WhatIfVariant>,
    pub conclusion: Vec<String>,
    pub line_to_paste: Option<String>,
    /// What the best variant saves in a run that had no OOM, if that is worth mentioning
    /// unprompted.
    pub saving: Option<String>,
    /// The event of the OOM that was replayed, and the result of the search for a fix.
    pub fix_search: Option<(EventId, FixSearch)>,
    /// The most memory that was live at once, below which no variant can go.
    pub floor: Bytes,
    /// The changes to the program, if its requests are known and any would save memory.
    pub program: Option<ProgramFixes>,
    pub caveats: Vec<String>,
}
