//! Replays each reason's fixes, and orders the reasons: waste first, then what a setting mends, and
//! then what the work needs, by what helps and by what the fix costs the user.

use std::cmp::Reverse;

use gpumem_core::model::{Bytes, FixKind, Reason, ReasonKind};
use itertools::Itertools;

use super::replays::{EditOutcome, EditReplayer};
use super::search::{Candidate, Fix, ReasonSearch};
use crate::diagnose::advice::MAX_ADVICE;
use crate::whatif::{Completion, HistoryEdit};

/// After an OOM, waste is a reason from this share of the memory, or from the smaller share if
/// ending it is enough.
const WASTE_SHARE: f64 = 0.10;
const SUFFICIENT_WASTE_SHARE: f64 = 0.03;
/// In a run that did not fail, waste is reported only if its fix saves this share of the peak.
const WORTHWHILE_SHARE: f64 = 0.05;
/// In a run that did not fail, waste is reported only if its fix saves this many bytes too.
const WORTHWHILE_SAVING: Bytes = Bytes::mib(32);
/// What the work needs is a main reason from this share, and is listed from the smaller one.
const NEED_SHARE: f64 = 0.15;
const LISTED_SHARE: f64 = 0.05;

/// A fix is dropped unless it saves more than this share of the peak.
const LEAST_SAVING: f64 = 0.01;

/// How much a reason matters. The first variant matters most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Waste,
    /// The program would fit but for its allocator's limit or fragmentation.
    Allocator,
    Need,
    Minor,
    /// This is waste too small to be a reason, whose fix only `whatif` lists.
    Slight,
}

/// A fix with the result of its replay, if it has one.
pub struct TriedFix {
    pub fix: Fix,
    pub outcome: Option<EditOutcome>,
}

/// A reason with its fixes, the best first.
pub struct RankedReason {
    reason: Reason,
    standing: Standing,
    pub fixes: Vec<TriedFix>,
}

impl TriedFix {
    fn fails(&self) -> bool {
        self.outcome.is_some_and(|outcome| outcome.passes == Some(false))
    }

    fn saves(&self) -> Option<Bytes> {
        self.outcome.map(|outcome| outcome.saves)
    }

    /// Returns what tells this fix from others: the environment variable that it sets, or its text.
    fn identity(&self) -> &str {
        let text = &self.fix.text;
        let first = text.strip_prefix("Set ").and_then(|rest| rest.split(' ').next());
        first.filter(|word| word.contains('=')).unwrap_or(text)
    }

    /// Fixes that may be enough come first, the cheapest leading. The others follow by their saving.
    fn order(&self) -> impl Ord + use<> {
        (self.fails(), Reverse(self.saves().filter(|_| self.fails())), self.fix.kind)
    }

    /// Returns the instruction, followed by what it is expected to do.
    fn sentence(&self, search: &ReasonSearch, replayer: &EditReplayer) -> String {
        let text = &self.fix.text;
        let Some(outcome) = self.outcome.filter(|it| !it.saves.is_zero()) else {
            return format!("{text}.");
        };
        let how = if self.fix.is_estimate { "By an estimate" } else { "In a replay" };
        let effect = match self.fix.kind {
            FixKind::Release => format!("frees {}", outcome.saves),
            _ if search.case.is_some() => {
                let need = match search.schedule.completion {
                    Completion::None => "needed",
                    _ => "needed to finish",
                };
                format!("saves {} of the {} {need}", outcome.saves, replayer.peak())
            }
            _ => {
                let percent = outcome.saves.fraction_of(replayer.peak()) * 100.0;
                format!("lowers the peak by {} ({percent:.0}%)", outcome.saves)
            }
        };
        let result = match (outcome.passes, search.schedule.completion) {
            (Some(false), _) => ", which is not enough alone",
            (Some(true), Completion::FromEarlierIteration) => ", and the iteration fits",
            (Some(true), Completion::FromRoles) => ", and the rest of the pass should fit",
            (Some(true), Completion::None) if search.case.is_some() => ", and the request fits",
            _ => "",
        };
        let setting = if outcome.needs_expandable { " with expandable_segments:True" } else { "" };
        format!("{text}. {how}, that {effect}{result}{setting}.")
    }
}

/// Orders the reasons of one run, and writes their advice.
pub struct Ranking<'a> {
    pub search: &'a ReasonSearch<'a>,
    pub replayer: EditReplayer<'a>,
    /// The program would get through if its allocator had no limit, or wasted nothing.
    pub is_allocators_fault: bool,
}

impl Ranking<'_> {
    /// Returns a size as a share of all that the process needed at the focus.
    fn share(&self, size: Option<Bytes>, is_outside: bool) -> f64 {
        let size = size.unwrap_or_default();
        let used = self
            .search
            .case
            .and_then(|case| case.moment)
            .map(|it| it.totals().used)
            .unwrap_or_default();
        let blocks = self.search.total().max(used);
        let gpu = self.search.case.and_then(|case| case.gpu_size());
        size.fraction_of(if is_outside { gpu.unwrap_or(blocks + size) } else { blocks.max(size) })
    }

    fn standing(
        &self,
        reason: &Reason,
        is_waste: bool,
        best: Option<&TriedFix>,
    ) -> Option<Standing> {
        let is_outside = best.is_some_and(|it| it.fix.kind == FixKind::Release);
        let share = self.share(reason.bytes, is_outside);
        let saves = best.and_then(TriedFix::saves);
        let is_material = match (self.search.case, reason.kind) {
            (None, ReasonKind::Leak) | (_, ReasonKind::OtherProcess) => true,
            (None, _) => {
                saves >= Some(WORTHWHILE_SAVING)
                    && self.share(saves, is_outside) >= WORTHWHILE_SHARE
            }
            (Some(_), _) => {
                let is_enough = best.and_then(|it| it.outcome?.passes) == Some(true)
                    && self.replayer.reaches_the_end();
                share >= if is_enough { SUFFICIENT_WASTE_SHARE } else { WASTE_SHARE }
            }
        };
        Some(match reason.kind {
            ReasonKind::Limit | ReasonKind::Fragmentation if self.is_allocators_fault => {
                Standing::Allocator
            }
            ReasonKind::Limit | ReasonKind::Fragmentation => Standing::Minor,
            _ if is_waste && is_material => Standing::Waste,
            _ if is_waste && self.search.case.is_none() => best.map(|_| Standing::Slight)?,
            _ if !is_waste && share >= NEED_SHARE => Standing::Need,
            _ => (share >= LISTED_SHARE).then_some(Standing::Minor)?,
        })
    }

    fn try_fixes(&self, Candidate { reason, is_waste, fixes }: Candidate) -> Option<RankedReason> {
        let has_requests = !self.search.blocks().is_empty();
        let is_from_roles = self.search.schedule.completion == Completion::FromRoles;
        let tried = |fix: Fix| {
            let fix = Fix { is_estimate: fix.is_estimate || is_from_roles, ..fix };
            let edit = fix.edit.as_ref().filter(|_| has_requests);
            TriedFix { outcome: edit.map(|edit| self.replayer.replay(edit)), fix }
        };
        let mut fixes = fixes.into_iter().map(tried).collect_vec();
        // A leak is worth ending even if the peak came before it had grown.
        let least = self.replayer.peak().scaled(LEAST_SAVING);
        fixes.retain(|it| {
            it.saves().is_none_or(|saves| saves > least)
                || it.fix.kind == FixKind::EndLeak
                || (is_waste && self.search.case.is_some())
        });
        fixes.sort_by_key(TriedFix::order);
        let standing = self.standing(&reason, is_waste, fixes.first())?;
        Some(RankedReason { reason, standing, fixes })
    }

    pub fn rank(&self, candidates: Vec<Candidate>) -> Vec<RankedReason> {
        let order = |it: &RankedReason| {
            let helpful = it.fixes.first().filter(|best| !best.fails());
            let is_by_cost = it.standing == Standing::Need && self.search.case.is_some();
            let cost = helpful.map(|best| best.fix.kind).filter(|_| is_by_cost);
            // A large input is no fault while other waste has taken its room.
            let is_outlier = it.reason.kind == ReasonKind::Outlier;
            (
                it.standing,
                is_outlier,
                is_by_cost && helpful.is_none(),
                cost,
                Reverse(it.reason.bytes),
            )
        };
        candidates.into_iter().filter_map(|it| self.try_fixes(it)).sorted_by_key(order).collect()
    }

    /// Chooses the fixes to advise, as indexes of a reason and of its fix. Once ending the waste is
    /// enough, nothing that costs more is advised.
    fn chosen(&self, ranked: &[RankedReason]) -> Vec<(usize, usize)> {
        let is_settled = self.search.case.is_none()
            || ranked.iter().any(|it| {
                it.standing == Standing::Waste && it.fixes.first().is_some_and(|best| !best.fails())
            });
        // A setting changes no code, but against a leak it only delays the OOM.
        let has_leak = ranked.first().is_some_and(|it| it.reason.kind == ReasonKind::Leak);
        let is_cheap = |it: &RankedReason| {
            let is_setting = it.fixes.first().is_some_and(|best| best.fix.kind == FixKind::Setting);
            it.standing == Standing::Waste || (is_setting && !has_leak)
        };
        let all = ranked.iter().enumerate().filter(|(_, it)| !is_settled || is_cheap(it));
        let all = all.flat_map(|(number, it)| (0..it.fixes.len()).map(move |fix| (number, fix)));
        let all = all.unique_by(|&(number, fix)| ranked[number].fixes[fix].identity()).filter(
            |&(number, fix)| !is_settled || fix == 0 || ranked[number].standing == Standing::Waste,
        );
        let is_useless = |&(number, fix): &(usize, usize)| {
            let (tried, standing) = (&ranked[number].fixes[fix], ranked[number].standing);
            let is_a_guess =
                tried.outcome.is_none() && standing == Standing::Need && self.is_allocators_fault;
            (tried.fails() && standing != Standing::Waste) || is_a_guess
        };
        let (useless, useful): (Vec<_>, Vec<_>) = all.partition(is_useless);
        let is_major = |&(number, _): &(usize, usize)| ranked[number].standing != Standing::Minor;
        let pool = if useful.iter().any(is_major) { useful } else { [useless, useful].concat() };
        let best_first = pool.into_iter().sorted_by_key(|it| (!is_major(it), it.1.min(1), it.0));
        best_first.take(MAX_ADVICE).sorted().collect()
    }

    /// Returns a sentence on the chosen fixes together, if none is enough alone.
    fn together<'f>(
        &self,
        fixes: impl Iterator<Item = &'f TriedFix> + Clone,
    ) -> Option<&'static str> {
        (fixes.clone().count() > 1 && fixes.clone().all(TriedFix::fails)).then_some(())?;
        let mut edit = HistoryEdit::default();
        fixes.filter_map(|it| it.fix.edit.as_ref()).for_each(|it| edit.add(it));
        self.replayer.replay(&edit).passes?.then_some(" These changes are enough together.")
    }

    /// Returns the reasons as a report gives them, and the advice in their order.
    pub fn conclude(&self, mut ranked: Vec<RankedReason>) -> (Vec<Reason>, Vec<String>) {
        ranked.retain(|it| it.standing != Standing::Slight);
        let sentence = |fix: &TriedFix| fix.sentence(self.search, &self.replayer);
        let chosen = self.chosen(&ranked);
        let fixes = chosen.iter().map(|&(number, fix)| &ranked[number].fixes[fix]);
        let mut advice = fixes.clone().map(sentence).collect_vec();
        if let Some((last, together)) = advice.last_mut().zip(self.together(fixes)) {
            *last += together;
        }
        // A limit does not say what filled the memory below it, so the next reason is stated too.
        let is_limit = ranked.first().is_some_and(|it| it.reason.kind == ReasonKind::Limit);
        let leading = 1 + usize::from(is_limit);
        let reason = |(number, RankedReason { reason, standing, fixes }): (usize, RankedReason)| {
            let best = fixes.first();
            let outcome = best.and_then(|it| it.outcome);
            let is_decided = |&passes: &bool| {
                self.search.case.is_some() && (!passes || self.replayer.reaches_the_end())
            };
            Reason {
                fix: best.map(sentence),
                saves: outcome.map(|it| it.saves),
                estimated: outcome.is_some() && best.is_some_and(|it| it.fix.is_estimate),
                fits: outcome.and_then(|it| it.passes).filter(is_decided),
                is_notable: standing == Standing::Waste
                    || (number < leading && self.search.case.is_some()),
                ..reason
            }
        };
        (ranked.into_iter().enumerate().map(reason).collect(), advice)
    }
}
