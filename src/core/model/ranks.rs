//! The table that compares the processes and devices of one distributed job.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::{Bytes, OomCause, Role, format_duration};

/// The roles that have a column of their own, with its heading.
const ROLE_COLUMNS: [(Role, &str); 4] = [
    (Role::Parameter, "param"),
    (Role::Optimizer, "optim"),
    (Role::Gradient, "grad"),
    (Role::Activation, "activ"),
];

/// The OOM shown for one rank of a job: the one that stopped it, or else its first.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RankFailure {
    pub cause: OomCause,
    pub requested_bytes: Option<Bytes>,
    /// The time since the job's first event. It is unknown if the file has no wall-clock times.
    pub seconds: Option<f64>,
    /// Whether the rank kept running after this OOM.
    pub survived: bool,
}

impl RankFailure {
    pub fn time(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.seconds?).ok()
    }
}

/// One row of the `RankTable`: the peak memory and the OOM, if any, of one process or device.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct RankSummary {
    /// The index of the rank's track in the history.
    #[serde(skip)]
    pub track_number: usize,
    /// The label of the rank's track.
    pub track: String,
    pub rank: Option<u32>,
    pub host: Option<String>,
    pub device: Option<u32>,
    pub peak_used: Option<Bytes>,
    pub peak_committed: Option<Bytes>,
    /// The requested bytes of each role at the rank's peak.
    pub roles: Option<BTreeMap<Role, Bytes>>,
    pub failure: Option<RankFailure>,
    /// Why the rank may have had an OOM that was not recorded.
    pub doubt: Option<String>,
    pub failed_first: bool,
    /// Whether the rank's peak is an outlier among the ranks.
    pub stands_out: bool,
    /// The rank's highest used memory in each equal slice of the job's time, or `None` while it was
    /// not running.
    #[serde(skip)]
    pub used_over_time: Vec<Option<Bytes>>,
}

impl RankSummary {
    /// Returns "rank 3", or the track's label if it has no rank number.
    pub fn name(&self) -> String {
        self.rank.map_or_else(|| self.track.clone(), |rank| format!("rank {rank}"))
    }

    /// Returns the text of the failure column, such as "at 41.2 s, device-full", or why nothing is
    /// known.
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

/// One column of the `RankTable`, formatted as text.
pub struct RankColumn {
    pub heading: &'static str,
    /// Whether the cells are numbers rather than words.
    pub is_numeric: bool,
    pub cells: Vec<String>,
}

impl RankColumn {
    pub fn width(&self) -> usize {
        let cells = self.cells.iter().map(|cell| cell.chars().count());
        cells.fold(self.heading.len(), Ord::max)
    }
}

/// A comparison of all ranks of a distributed job, with one row for each process or device.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct RankTable {
    /// Sentences that say which rank failed first and which is an outlier.
    pub summary: Vec<String>,
    pub rows: Vec<RankSummary>,
    /// The time from the job's first event to its last.
    #[serde(skip)]
    pub period: Option<Duration>,
    /// Whether the peaks are the framework allocator's, and so leave out what other libraries
    /// allocate.
    #[serde(skip)]
    pub is_allocator_only: bool,
    /// The track with the median peak.
    #[serde(skip)]
    pub typical: Option<usize>,
}

impl RankTable {
    /// Builds a column, or returns `None` if no row has a value for it.
    fn column(
        &self,
        heading: &'static str,
        is_numeric: bool,
        cell: impl Fn(&RankSummary) -> Option<String>,
    ) -> Option<RankColumn> {
        let cells: Vec<_> = self.rows.iter().map(cell).collect();
        cells.iter().any(Option::is_some).then(|| {
            let cells = cells.into_iter().map(|cell| cell.unwrap_or_else(|| "?".into())).collect();
            RankColumn { heading, is_numeric, cells }
        })
    }

    /// Returns the columns that identify each rank and give its peak.
    pub fn leading_columns(&self) -> Vec<RankColumn> {
        let is_unnumbered = self.rows.iter().any(|row| row.rank.is_none());
        let peak = |row: &RankSummary| {
            Some(format!("{}{}", if row.stands_out { "▲ " } else { "" }, row.peak_used?))
        };
        let peak_heading = if self.is_allocator_only { "allocator's peak" } else { "peak used" };
        let columns = [
            self.column("rank", true, |row| Some(row.rank?.to_string())),
            self.column("track", false, |row| is_unnumbered.then(|| row.track.clone())),
            self.column("host", false, |row| row.host.clone()),
            self.column("GPU", true, |row| Some(row.device?.to_string())),
            self.column(peak_heading, true, peak),
        ];
        columns.into_iter().flatten().collect()
    }

    pub fn failure_column(&self) -> RankColumn {
        let cells = self.rows.iter().map(RankSummary::outcome).collect();
        RankColumn { heading: "failure", is_numeric: false, cells }
    }

    /// Returns every column, for a table without charts.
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
