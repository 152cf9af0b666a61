//! Lists a run's fixes for `whatif`, alone and combined, each with the timeline that results.

use gpumem_core::model::{Bytes, FixKind, ProgramFixes, ReplayedFix, WhatIfReport};
use gpumem_core::store::{History, Track};
use itertools::Itertools;

use super::ranking::Ranking;
use super::replays::EditReplayer;
use super::search::{Fix, ReasonSearch};
use super::{of_blocks, outside};
use crate::oom::{decide, with_case};
use crate::query::TrackAnalysis;
use crate::whatif::{self, HistoryEdit, WhatIfError, WhatIfQuestion};

/// A timeline has at most this many points, which is more than a terminal has columns.
const TIMELINE_POINTS: usize = 480;
/// Fixes up to this cost leave the program's results and its speed nearly as they are.
const DEAREST_BY_DEFAULT: FixKind = FixKind::Donate;

fn replayed(search: &ReasonSearch, replayer: &EditReplayer, fixes: &[&Fix]) -> ReplayedFix {
    let mut edit = HistoryEdit::default();
    fixes.iter().filter_map(|fix| fix.edit.as_ref()).for_each(|it| edit.add(it));
    let outcome = replayer.replay(&edit);
    let levels = search.schedule.levels(&edit);
    let slices = levels.chunks(levels.len().div_ceil(TIMELINE_POINTS).max(1));
    ReplayedFix {
        kinds: fixes.iter().map(|fix| fix.kind).unique().collect(),
        fix: fixes.iter().map(|fix| &fix.text).join(". "),
        peak_requested: outcome.peak,
        saves: outcome.saves,
        fits: outcome
            .passes
            .map(|passes| passes && !outcome.needs_expandable)
            .filter(|&it| !it || replayer.reaches_the_end()),
        estimated: fixes.iter().any(|fix| fix.is_estimate),
        timeline: slices.map(|slice| slice.iter().copied().max().unwrap_or_default()).collect(),
    }
}

fn of_search(mut search: ReasonSearch, question: &WhatIfQuestion) -> Option<ProgramFixes> {
    search.blocks().first()?;
    let cause = search.case.map(|case| decide(case).cause).unwrap_or_default();
    let mut candidates = of_blocks(&mut search, cause);
    candidates.extend(outside::local_memory(&search));
    let search = &search;
    let has_bound = search.case.is_some() || !question.keeps_limits();
    let replayer = EditReplayer::new(search, has_bound).under(question);
    let ranking = Ranking { search, replayer, is_allocators_fault: false };
    let tried = ranking.rank(candidates).into_iter().flat_map(|reason| reason.fixes);
    let replayer = &ranking.replayer;
    let tried = tried.filter(|it| it.outcome.is_some_and(|outcome| !outcome.saves.is_zero()));
    let fixes = tried.map(|it| it.fix).unique_by(|fix| fix.text.clone());
    let fixes = fixes.sorted_by_key(|fix| fix.kind).collect_vec();
    fixes.first()?;
    let mut each = fixes.iter().map(|fix| replayed(search, replayer, &[fix])).collect_vec();
    each.sort_by_key(|fix| fix.fits == Some(false));

    // Unless the user chooses, the cheap fixes are combined, and then others until the run fits.
    let mut chosen = Vec::new();
    for fix in &fixes {
        let is_wanted = match &question.fixes {
            None => {
                fix.kind <= DEAREST_BY_DEFAULT
                    || replayed(search, replayer, &chosen).fits == Some(false)
            }
            Some(kinds) => kinds.contains(&fix.kind),
        };
        chosen.extend(is_wanted.then_some(fix));
    }
    let recorded_ticks =
        if search.case.is_some() { search.tick + 1 } else { search.schedule.length };
    Some(ProgramFixes {
        recorded: replayed(search, replayer, &[]),
        each,
        combined: (!chosen.is_empty()).then(|| replayed(search, replayer, &chosen)),
        capacity: replayer.capacity(Bytes::ZERO),
        recorded_share: recorded_ticks as f64 / search.schedule.length as f64,
    })
}

fn program_fixes(track: &Track, question: &WhatIfQuestion) -> Option<ProgramFixes> {
    let analysis = TrackAnalysis::of(track);
    match whatif::failure_to_get_past(track) {
        Some(id) => with_case(track, id, |case| {
            of_search(ReasonSearch::new(track, &analysis, Some((id, &case))), question)
        })?,
        None => of_search(ReasonSearch::new(track, &analysis, None), question),
    }
}

/// Answers a what-if question about one track: under other settings, and with changes to the program.
pub fn what_if(
    history: &History,
    track_number: usize,
    question: &WhatIfQuestion,
) -> Result<WhatIfReport, WhatIfError> {
    let answer = whatif::answer(history, track_number, question)?;
    let track = &history.tracks[track_number];
    let question =
        question.resolve_share(track.info.device_total).unwrap_or_else(|_| question.clone());
    let program =
        (!track.info.covers.is_rerunnable()).then(|| program_fixes(track, &question)).flatten();
    let offered = program.iter().flat_map(|it| &it.each).flat_map(|fix| &fix.kinds).collect_vec();
    if let Some(&missing) = question.fixes.iter().flatten().find(|kind| !offered.contains(kind)) {
        let offered = offered.iter().map(|kind| kind.to_string()).unique().join(", ");
        return Err(WhatIfError::NoSuchFix(
            missing,
            if offered.is_empty() { "none".into() } else { offered },
        ));
    }
    Ok(WhatIfReport { program, ..answer })
}
