//! The processes and devices of one job, side by side.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::{Bytes, Cause, Role, format_duration};

/// The roles that have a column of their own, with its heading.
const ROLE_COLUMNS: [(Role, &str); 4] = [
    (Role::Parameter, "param"),
    (Role::Optimizer, "optim"),
    (Role::Gradient, "grad"),
    (Role::Activation, "activ"),
];

/// The one that a rank did not get past, or else its first.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RankFailure {
    pub cause: Cause,
    pub requested_bytes: Option<Bytes>,
    /// Since the job's first event. Unknown where a file does not have the time of day.
    pub seconds: Option<f64>,
    pub survived: bool,
}

impl RankFailure {
    pub fn time(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.seconds?).ok()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Rank {
    /// The number of its track.
    #[serde(skip)]
    pub run: usize,
    pub track: String,
    pub rank: Option<u32>,
    pub host: Option<String>,
    pub device: Option<u32>,
    pub peak_used: Option<Bytes>,
    pub peak_committed: Option<Bytes>,
    /// Requested bytes at its peak.
    pub roles: Option<BTreeMap<Role, Bytes>>,
    pub failure: Option<RankFailure>,
    /// Why it may have had a failure that is not known.
    pub doubt: Option<String>,
    pub failed_first: bool,
    pub stands_out: bool,
    /// The most that it used in each even slice of the job's time, while it ran.
    #[serde(skip)]
    pub levels: Vec<Option<Bytes>>,
}

impl Rank {
    /// "rank 3", or for want of a number its label.
    pub fn name(&self) -> String {
        self.rank.map_or_else(|| self.track.clone(), |rank| format!("rank {rank}"))
    }

    /// "at 41.2 s, device-full", or why nothing is known.
    pub fn outcome(&self) -> String {
        let Some(failure) = &self.failure else {
            return self.doubt.clone().unwrap_or_else(|| "none".into());
        };
        let time = failure.time().map(|time| format!("at {}", format_duration(time)));
        let parts = [
            time.map(|time| if self.failed_first { format!("FIRST, {time}") } else { time }),
            Some(failure.cause.word().into()),
            failure.survived.then(|| "survived".into()),
        ];
        parts.into_iter().flatten().collect::<Vec<String>>().join(", ")
    }

    fn role_cell(&self, is_meant: impl Fn(Role) -> bool) -> Option<String> {
        let sizes = self.roles.as_ref()?.iter().filter(|&(&role, _)| is_meant(role));
        Some(sizes.map(|(_, &size)| size).sum::<Bytes>().brief())
    }
}

/// One column of the table, as text.
pub struct RankColumn {
    pub heading: &'static str,
    pub is_figure: bool,
    pub cells: Vec<String>,
}

impl RankColumn {
    pub fn width(&self) -> usize {
        let cells = self.cells.iter().map(|cell| cell.chars().count());
        cells.fold(self.heading.len(), Ord::max)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Ranks {
    /// Which failed first, and which stands out.
    pub summary: Vec<String>,
    pub rows: Vec<Rank>,
    /// From the job's first event to its last.
    #[serde(skip)]
    pub period: Option<Duration>,
    /// The peaks leave out what libraries allocate beside the framework.
    #[serde(skip)]
    pub is_of_allocators: bool,
    /// The track with the median peak.
    #[serde(skip)]
    pub typical: Option<usize>,
}

impl Ranks {
    /// `None` if no row knows it.
    fn column(
        &self,
        heading: &'static str,
        is_figure: bool,
        cell: impl Fn(&Rank) -> Option<String>,
    ) -> Option<RankColumn> {
        let cells: Vec<_> = self.rows.iter().map(cell).collect();
        cells.iter().any(Option::is_some).then(|| {
            let cells = cells.into_iter().map(|cell| cell.unwrap_or_else(|| "?".into())).collect();
            RankColumn { heading, is_figure, cells }
        })
    }

    /// Which each is, and its peak.
    pub fn leading_columns(&self) -> Vec<RankColumn> {
        let is_unnumbered = self.rows.iter().any(|row| row.rank.is_none());
        let peak = |row: &Rank| {
            Some(format!("{}{}", if row.stands_out { "▲ " } else { "" }, row.peak_used?))
        };
        let columns = [
            self.column("rank", true, |row| Some(row.rank?.to_string())),
            self.column("track", false, |row| is_unnumbered.then(|| row.track.clone())),
            self.column("host", false, |row| row.host.clone()),
            self.column("GPU", true, |row| Some(row.device?.to_string())),
            self.column(
                if self.is_of_allocators { "allocator's peak" } else { "peak used" },
                true,
                peak,
            ),
        ];
        columns.into_iter().flatten().collect()
    }

    pub fn failure_column(&self) -> RankColumn {
        let cells = self.rows.iter().map(Rank::outcome).collect();
        RankColumn { heading: "failure", is_figure: false, cells }
    }

    /// All of them, for a table without pictures.
    pub fn columns(&self) -> Vec<RankColumn> {
        let mut columns = self.leading_columns();
        for (role, heading) in ROLE_COLUMNS {
            columns.extend(self.column(heading, true, |row| row.role_cell(|it| it == role)));
        }
        let is_rest = |role| ROLE_COLUMNS.iter().all(|&(listed, _)| listed != role);
        columns.extend(self.column("rest", true, |row| row.role_cell(is_rest)));
        columns.push(self.failure_column());
        columns
    }

    pub fn title(&self) -> String {
        let has_roles = self.rows.iter().any(|row| row.roles.is_some());
        let noun = if self.rows.iter().any(|row| row.rank.is_some()) { "ranks" } else { "tracks" };
        let roles = if has_roles { ", with the roles at each one's peak (inferred)" } else { "" };
        format!("All {} {noun}{roles}", self.rows.len())
    }
}
