//! All that there is to say about a history. The screen, the text, the JSON and the Markdown each
//! render this, and work nothing out themselves.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    Bytes, FailureCount, Finding, Framework, Gaps, Gauge, HostAccount, Phase, Ranks, Role, Topic,
    Verdict, text,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Figures {
    pub allocations: Option<u64>,
    pub peak_requested: Option<Bytes>,
    /// With the allocator's rounding, as it counts its own peak.
    pub peak_used: Option<Bytes>,
    pub peak_committed: Option<Bytes>,
    pub final_used: Option<Bytes>,
    pub final_committed: Option<Bytes>,
    pub final_pinned: Option<Bytes>,
    /// How many devices, processes or runs have a part in them.
    pub tracks: usize,
    /// They are this framework's, and leave out what libraries allocate for themselves.
    #[serde(skip)]
    pub only_of: Option<Framework>,
}

impl Figures {
    fn title(&self) -> String {
        let title = match self.only_of {
            Some(framework) => format!("Figures for {framework}'s allocator"),
            None => "Figures".into(),
        };
        match self.tracks {
            ..=1 => title,
            tracks => format!("{title}, over all {tracks} devices, processes or runs"),
        }
    }

    /// `None` if no figure is known.
    pub fn sentence(&self) -> Option<String> {
        let phrases = self.phrases();
        (!phrases.is_empty()).then(|| format!("{}: {}", self.title(), phrases.join(", ")))
    }

    /// Those that are known, each as a phrase.
    fn phrases(&self) -> Vec<String> {
        let sizes = [
            ("peak requested", self.peak_requested),
            ("peak used", self.peak_used.filter(|_| self.peak_requested.is_none())),
            ("peak committed", self.peak_committed),
            ("final used", self.final_used),
            ("final committed", self.final_committed),
            ("still pinned", self.final_pinned.filter(|pinned| !pinned.is_zero())),
        ];
        let sizes = sizes.into_iter().filter_map(|(word, size)| Some(format!("{word} {}", size?)));
        sizes.chain(self.allocations.map(|count| text::count(count, "allocation"))).collect()
    }
}

/// Requested bytes, before the allocator's rounding.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct RoleFigures {
    /// At the report's moment; unknown if that has been evicted.
    pub bytes: Option<Bytes>,
    /// At any time.
    pub most: Bytes,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LargeBlock {
    pub bytes: Bytes,
    pub site: String,
    /// The user's own line, where that is not the site.
    pub called_from: Option<String>,
    pub role: Option<Role>,
    pub module: Option<String>,
    pub shape: Option<Box<[u64]>>,
    pub dtype: Option<String>,
    /// As the program would write it.
    pub name: Option<String>,
    pub operation: Option<String>,
    pub held_by: Option<String>,
}

impl LargeBlock {
    /// "float32[8, 128]".
    pub fn array_type(&self) -> Option<String> {
        Some(format!("{}{:?}", self.dtype.as_deref().unwrap_or_default(), self.shape.as_ref()?))
    }
}

/// The blocks that one thing keeps alive.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Keeper {
    pub held_by: String,
    pub bytes: Bytes,
    pub blocks: usize,
    /// Where most of those bytes were asked for.
    pub site: String,
}

/// Like ranges of addresses, taken together.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Reservation {
    pub name: String,
    pub call: Option<String>,
    pub count: usize,
    pub reserved: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct HostFigures {
    #[serde(flatten)]
    pub then: HostAccount,
    pub most_pinned: Option<Bytes>,
}

/// Whose bytes were there at the failure, or else at the peak.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Holdings {
    /// The label of the track that these are of.
    pub track: Option<String>,
    pub iteration: Option<u32>,
    pub phase: Option<Phase>,
    pub roles: Option<BTreeMap<Role, RoleFigures>>,
    pub roles_inferred: bool,
    pub largest: Vec<LargeBlock>,
    /// What a request that XLA refused was to hold.
    pub temporaries: Vec<LargeBlock>,
    pub sites: Vec<(String, Bytes)>,
    pub modules: Vec<(String, Bytes)>,
    pub keepers: Vec<Keeper>,
    /// Only where addresses ran out.
    pub reservations: Option<Vec<Reservation>>,
    /// Only where host memory ran out, or the run pins some.
    pub host: Option<HostFigures>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TableRow {
    pub size: Option<Bytes>,
    pub label: String,
    pub remark: String,
    /// It is a part of the row above.
    pub is_part: bool,
}

/// A piece of the holdings, in words.
#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    pub title: String,
    pub rows: Vec<TableRow>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub verdict: Verdict,
    pub figures: Figures,
    pub findings: Vec<Finding>,
    pub failures: Vec<FailureCount>,
    /// Where several processes or devices have a part.
    pub ranks: Option<Ranks>,
    #[serde(flatten)]
    pub holdings: Holdings,
    /// What the source cannot tell.
    pub notes: Vec<String>,
    #[serde(skip)]
    pub gauge: Option<Gauge>,
    #[serde(skip)]
    pub gaps: Option<Gaps>,
    #[serde(skip)]
    pub tables: Vec<Table>,
}

impl Report {
    /// The verdict's evidence, less what the tables say better.
    pub fn evidence(&self) -> impl Iterator<Item = &str> {
        let facts = self.verdict.evidence.iter().filter(|fact| fact.topic != Topic::Holders);
        facts.map(|fact| fact.text.as_str())
    }
}
