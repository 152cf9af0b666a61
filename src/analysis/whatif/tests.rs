//! What must hold of every answer, over all fixtures and over random histories.

mod limits;
mod xla;

use gpumem_core::model::{Bytes, EventId, WhatIfVariant};
use gpumem_core::testing::edits::{LateStart, begun_at};
use gpumem_formats::testing::TorchRun;
use gpumem_formats::{FileContents, LoadProgress, load};

use super::*;
use crate::diagnose::{main_track, report};
use crate::query::track_figures;

const RANDOM_HISTORIES: u64 = 60;

fn ask(
    history: &History,
    conf: Option<&str>,
    limit: Option<Bytes>,
) -> Result<WhatIfReport, WhatIfError> {
    let asked = conf.map(str::parse).transpose()?;
    answer(
        history,
        main_track(history).unwrap_or(0),
        &WhatIfQuestion { asked, limit, ..WhatIfQuestion::default() },
    )
}

/// `survey` is the answer with no question.
fn assert_nothing_fits_below_the_live_peak(history: &History, survey: &WhatIfReport, name: &str) {
    let track = &history.tracks[main_track(history).unwrap()];
    let Some(peak) = track_figures(track).peak_requested else { return };
    // The figures are those of all of a script's pools together.
    if survey.variants[0].pool.is_some() {
        return;
    }
    let is_xla = survey.variants[0].conf.starts_with("XLA");
    let confs = if is_xla {
        ["XLA_PYTHON_CLIENT_PREALLOCATE=true", "XLA_PYTHON_CLIENT_PREALLOCATE=false"]
    } else {
        ["", "expandable_segments:True"]
    };
    for conf in confs {
        let variant = ask(history, Some(conf), Some(peak.saturating_sub(Bytes(1))))
            .unwrap()
            .variants
            .remove(0);
        assert!(!variant.fits, "{name}: {variant:?}");
    }
    for variant in &survey.variants {
        assert!(variant.smallest_limit.is_none_or(|it| it >= peak), "{name}: {variant:?}");
    }
}

/// The row of the line to paste, as asking about that line gives it.
fn advised(history: &History, answer: &WhatIfReport) -> Option<WhatIfVariant> {
    ask(history, Some(answer.line_to_paste.as_deref()?), None).unwrap().variants.pop()
}

/// Says whether anything was advised.
fn assert_advice_does_better(history: &History, answer: &WhatIfReport, name: &str) -> bool {
    let Some(advised) = advised(history, answer) else { return false };
    assert!(advised.fits, "{name}: {advised:?}");
    let Some(own) = answer.variants.iter().find(|it| it.recorded) else { return true };
    let listed = answer.variants.iter().find(|it| it.conf == advised.conf).unwrap();
    if own.fits {
        assert!(listed.peak_committed < own.peak_committed, "{name}: {listed:?}");
    }
    if let Some((need, own_need)) = listed.smallest_limit.zip(own.smallest_limit) {
        assert!(need <= own_need, "{name}: {listed:?} against {own:?}");
    }
    true
}

fn assert_explain_agrees(history: &History, answer: &WhatIfReport, name: &str) {
    let Some((index, FixSearch::Completed(cures))) = &answer.fix_search else { return };
    let track = &history.tracks[main_track(history).unwrap()];
    let FixSearch::Completed(explained) = trial(track, *index) else {
        panic!("{name} was not tried")
    };
    assert_eq!(&explained, cures, "{name}");
    assert_eq!(answer.variants.iter().any(|it| it.fits), !cures.is_empty(), "{name}");
    if let Some(line) = &answer.line_to_paste {
        let advice = report(history).verdict.advice.join(" ");
        let assignment = line.split(' ').next_back().unwrap().trim_matches('"');
        assert!(advice.contains(assignment), "{name}: {line} against {advice}");
    }
}

/// Says whether anything was advised.
fn assert_invariants(history: &History, name: &str) -> bool {
    let survey = ask(history, None, None).unwrap();
    assert_nothing_fits_below_the_live_peak(history, &survey, name);
    assert_explain_agrees(history, &survey, name);
    assert_advice_does_better(history, &survey, name)
}

fn assert_invariants_of_fixtures(folders: &[&str]) {
    let mut replayed = 0;
    for folder in folders {
        let pattern = format!("{}/{folder}/*", gpumem_core::testing::FIXTURES);
        for path in glob::glob(&pattern).unwrap().flatten() {
            let bytes = std::fs::read(&path).unwrap();
            if let Ok(FileContents::History(history)) =
                load(&bytes[..], &LoadProgress::default(), |_| false)
                && main_track(&history)
                    .is_some_and(|run| Workload::of(&history.tracks[run], None).is_ok())
            {
                assert_invariants(&history, &path.display().to_string());
                replayed += 1;
            }
        }
    }
    assert!(replayed >= 20, "only {replayed} could be replayed");
}

#[test]
fn answers_about_every_snapshot_are_consistent() {
    assert_invariants_of_fixtures(&["torch", "training"]);
}

#[test]
fn answers_about_every_recording_are_consistent() {
    assert_invariants_of_fixtures(&["traces", "fit", "job", "versions/1", "versions/2"]);
}

/// On a GPU that some of them overfill. It goes on after an OOM, or ends there.
fn random_history(random: &mut fastrand::Rng) -> History {
    let mut run = TorchRun::under(Bytes::mib(random.u64(1500..6000)));
    let goes_on = random.bool();
    let mut live = Vec::new();
    for _ in 0..200 {
        if !live.is_empty() && random.u8(..100) < 47 {
            run.free([live.swap_remove(random.usize(..live.len()))]);
            continue;
        }
        let stack = format!("a.py:{} f", random.u8(..));
        match run.alloc(&stack, 2_f64.powf(9.5 * random.f64()) as u64) {
            Some(block) => live.push(block),
            None if goes_on => {}
            None => break,
        }
    }
    run.history()
}

#[test]
fn answers_about_random_histories_are_consistent_wherever_they_begin() {
    let mut advised = 0;
    for seed in 0..RANDOM_HISTORIES {
        let mut random = fastrand::Rng::with_seed(seed);
        let whole = random_history(&mut random);
        let start = random.usize(1..whole.tracks[0].events_in_memory() - 1);
        let cut = begun_at(&whole, EventId(start as u64), LateStart::ByMaxEntries);
        advised += u64::from(assert_invariants(&whole, &format!("seed {seed}")));
        advised += u64::from(assert_invariants(&cut, &format!("seed {seed} from {start}")));
    }
    assert!((RANDOM_HISTORIES / 2..RANDOM_HISTORIES * 2).contains(&advised), "{advised} advised");
}
