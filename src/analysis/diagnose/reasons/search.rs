//! The input that every kind of reason is found from, and the output that each gives.

use std::cmp::Reverse;

use gpumem_core::model::{Annotation, Bytes, EventId, FixKind, Reason, ReasonKind, Symbol};
use gpumem_core::store::{LiveObject, Moment, Track};
use itertools::Itertools;

use crate::oom::OomCase;
use crate::query::{Iterations, Site, SiteWithCaller, Statements, TrackAnalysis};
use crate::whatif::{HistoryEdit, Schedule, ScheduledBlock, Tick, Workload};

/// A change that a reason suggests, before it has been replayed.
pub struct Fix {
    pub kind: FixKind,
    /// This is an instruction without a full stop, which can be understood without the reason.
    pub text: String,
    /// The edit is `None` if nothing is known of what the change would do.
    pub edit: Option<HistoryEdit>,
    /// The edit rests on an assumption, such as that activations shrink in step with the batch.
    pub is_estimate: bool,
}

impl Fix {
    pub fn exact(kind: FixKind, text: String, edit: HistoryEdit) -> Self {
        Self { kind, text, edit: Some(edit), is_estimate: false }
    }

    pub fn estimated(kind: FixKind, text: String, edit: HistoryEdit) -> Self {
        Self { kind, text, edit: Some(edit), is_estimate: true }
    }

    pub fn untried(kind: FixKind, text: &str) -> Self {
        Self { kind, text: text.trim_end_matches('.').into(), edit: None, is_estimate: true }
    }
}

/// A reason with the fixes that it suggests, before they have been ranked.
pub struct Candidate {
    pub reason: Reason,
    /// The memory is wasted, as by a leak, and is not what the work needs.
    pub is_waste: bool,
    pub fixes: Vec<Fix>,
}

impl Candidate {
    pub fn waste(reason: Reason, fixes: Vec<Fix>) -> Self {
        Self { reason, is_waste: true, fixes }
    }

    pub fn need(reason: Reason, fixes: Vec<Fix>) -> Self {
        Self { reason, is_waste: false, fixes }
    }
}

/// A run at its OOM, or else at its peak, with its history in a form that fixes can edit.
pub struct ReasonSearch<'a> {
    pub track: &'a Track,
    pub analysis: &'a TrackAnalysis,
    pub case: Option<&'a OomCase<'a>>,
    pub statements: Statements<'a>,
    pub iterations: Iterations,
    pub workload: Option<Workload>,
    /// The schedule is empty if the single requests are not known.
    pub schedule: Schedule,
    /// The event and the tick of the request that failed, or that reached the peak.
    pub focus: EventId,
    pub tick: Tick,
    /// The requested bytes after each tick of the unchanged schedule.
    pub levels: Vec<Bytes>,
    /// Whether a reason has accounted for each block, so that no byte is blamed twice.
    claimed: Vec<bool>,
}

impl<'a> ReasonSearch<'a> {
    pub fn new(
        track: &'a Track,
        analysis: &'a TrackAnalysis,
        failure: Option<(EventId, &'a OomCase<'a>)>,
    ) -> Self {
        let (oom, case) = failure.unzip();
        let workload = Workload::of_requests(track, oom).ok();
        let schedule = workload.as_ref().and_then(|it| Schedule::of(it, track, analysis));
        let mut schedule = schedule.unwrap_or_default();
        if let Some(id) = oom.filter(|_| schedule.failed.is_none()) {
            schedule.cut_at(id);
        }
        // After an OOM the levels have to wait until the iteration has been completed.
        let levels = oom.is_none().then(|| schedule.levels(&HistoryEdit::default()));
        let request = match &levels {
            Some(levels) => schedule.blocks.iter().rev().max_by_key(|block| levels[block.born]),
            None => schedule.blocks.last(),
        };
        let tick = request.map_or(0, |block| block.born);
        let focus = oom.or(request.map(|block| block.event)).unwrap_or_default();
        let statements = Statements::of(track, analysis);
        let iterations = Iterations::around(track, analysis, &statements, focus);
        schedule.complete(track, &iterations);
        let levels = levels.unwrap_or_else(|| schedule.levels(&HistoryEdit::default()));
        let claimed = vec![false; schedule.blocks.len()];
        Self {
            track,
            analysis,
            case,
            statements,
            iterations,
            workload,
            schedule,
            focus,
            tick,
            levels,
            claimed,
        }
    }

    /// The track's state at the OOM, or else at its end.
    pub fn moment(&self) -> Moment<'a> {
        self.case.and_then(|case| case.moment).unwrap_or_else(|| self.track.latest())
    }

    pub fn blocks(&self) -> &[ScheduledBlock] {
        &self.schedule.blocks
    }

    /// The requested bytes at the focus, with a request that failed.
    pub fn total(&self) -> Bytes {
        self.levels.get(self.tick).copied().unwrap_or_default()
    }

    /// Returns the indexes of the schedule's blocks that pass the test.
    pub fn all_where(&self, is_wanted: impl Fn(&ScheduledBlock) -> bool) -> Vec<usize> {
        self.blocks().iter().positions(is_wanted).collect()
    }

    /// Keeps the blocks that are alive at the focus and that no reason has accounted for.
    pub fn unclaimed(&self, blocks: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let is_open = |&it: &usize| !self.claimed[it] && self.blocks()[it].is_alive_at(self.tick);
        blocks.into_iter().filter(is_open).collect()
    }

    pub fn claim(&mut self, blocks: &[usize]) {
        blocks.iter().for_each(|&index| self.claimed[index] = true);
    }

    pub fn size_of(&self, blocks: &[usize]) -> Bytes {
        blocks.iter().map(|&index| self.blocks()[index].size).sum()
    }

    fn object(&self, index: usize) -> Option<LiveObject<'a>> {
        let born = self.blocks()[index].event;
        Some(LiveObject { object: self.track.object_at(born)?, born })
    }

    pub fn annotation(&self, index: usize) -> Option<&'a Annotation> {
        self.track.annotation(self.object(index)?.object.id)
    }

    pub fn text(&self, symbol: Symbol) -> Option<&'a str> {
        Some(self.track.names.text(symbol)).filter(|text| !text.is_empty())
    }

    /// Returns a block's dtype and shape, if a heap scan saw it.
    pub fn array_type(&self, index: usize) -> Option<String> {
        let note = self.annotation(index).filter(|_| self.blocks()[index].is_recorded)?;
        Some(format!("{}{:?}", self.track.names.text(note.dtype), note.shape.as_ref()?))
    }

    /// Returns the line of the user's own code that a block was allocated for, or else the best
    /// site that it has.
    pub fn site(&self, index: usize) -> Site<'a> {
        let found = match self.object(index) {
            Some(block) => Some(self.analysis.site_with_caller(self.track, block)),
            None => {
                let ScheduledBlock { event, origin, .. } = self.blocks()[index];
                self.analysis.oom_site(self.track, event, origin)
            }
        };
        found.map_or(Site::Unknown, |SiteWithCaller { site, caller }| caller.unwrap_or(site))
    }

    /// Returns the key under which these blocks have the most bytes, with those bytes.
    pub fn commonest<K: Ord + Copy + std::hash::Hash>(
        &self,
        blocks: &[usize],
        key: impl Fn(usize) -> Option<K>,
    ) -> Option<(K, Bytes)> {
        let sizes = blocks.iter().filter_map(|&it| Some((key(it)?, self.blocks()[it].size)));
        let totals = sizes.into_grouping_map().fold(Bytes::ZERO, |sum, _, size| sum + size);
        totals.into_iter().max_by_key(|&(key, size)| (size, Reverse(key)))
    }

    /// Returns the block that stands for the stack with the most bytes among these.
    pub fn main_block(&self, blocks: &[usize]) -> Option<usize> {
        let (origin, _) = self.commonest(blocks, |it| Some(self.blocks()[it].origin))?;
        let alike = blocks.iter().copied().filter(|&it| self.blocks()[it].origin == origin);
        alike.rev().max_by_key(|&it| self.blocks()[it].size)
    }

    /// Starts a reason about these blocks, with the site and the holder that have most of them. Its
    /// summary is left to the caller.
    pub fn reason_about(&self, kind: ReasonKind, blocks: &[usize]) -> Reason {
        let bytes = self.size_of(blocks);
        let holder = self.commonest(blocks, |it| self.text(self.annotation(it)?.held_because));
        Reason {
            site: self.main_block(blocks).map(|index| self.site(index).to_string()),
            holder: holder.filter(|&(_, held)| held > bytes / 2).map(|(holder, _)| holder.into()),
            ..Reason::new(kind, Some(bytes), String::new())
        }
    }

    /// Returns the end of a sentence that gives a size as a part of the total at the focus.
    pub fn out_of_total(&self, size: Bytes) -> String {
        let when = if self.case.is_some() { "needed at the failure" } else { "at the peak" };
        format!("{size} of the {} {when}", self.total())
    }
}
