//! A size is called safe only if it runs.

use gpumem_core::model::{Bytes, Change, EventId, FitReport, GIB, Pool};
use gpumem_core::testing::edits::{LateStart, begun_at, with_event};
use gpumem_core::testing::seeded;
use gpumem_formats::testing::{MadeUpTraining, fixture_history};
use proptest::prelude::*;

use crate::fit::*;

fn answer(runs: Vec<(u64, History)>, question: &WhatIfQuestion) -> FitReport {
    SizePredictor::new(runs, question).unwrap().answer(&[])
}

fn under(limit: Bytes) -> WhatIfQuestion {
    WhatIfQuestion { limit: Some(limit), ..WhatIfQuestion::default() }
}

fn runs(program: &MadeUpTraining, size: u64) -> bool {
    program.history(size).tracks[0].first_failure().is_none()
}

fn assert_consistent(fit: &FitReport) {
    assert!(fit.safe <= fit.largest && fit.safe != Some(0), "{fit:?}");
    for prediction in &fit.predictions {
        let is_answer = [fit.safe, fit.largest].contains(&Some(prediction.size));
        let fits = prediction.fits == Some(true);
        assert!(fits || !is_answer, "{prediction:?}");
        assert!(!fits || prediction.peak_committed <= fit.limit, "{prediction:?}");
    }
    assert!(fit.lucky.is_empty() || !fit.headline().contains("is the largest"));
}

proptest! {
    #![proptest_config(seeded(30))]

    #[test]
    fn the_safe_size_lasts_a_long_run_and_each_size_that_is_named_behaves_as_is_said(
        layers in prop::collection::vec((1..60u64, 1..60u64), 2..6),
        gpu in 300..3000u64,
        begins_late: bool,
    ) {
        let recorded = MadeUpTraining { extras: vec![0; 5], ..MadeUpTraining::of(&layers) };
        let history = |size| {
            let whole = recorded.history(size);
            let analysis = crate::query::TrackAnalysis::of(&whole.tracks[0]);
            let mut stages = analysis.stages();
            let (_, second) = stages.find(|(stage, _)| stage.iteration == Some(2)).unwrap();
            let start = if begins_late { second.start } else { EventId(1) };
(size, begun_at(&whole, start, LateStart::AfterWarmUp))
        };
        let gpu = Bytes::mib(gpu);
        let fit = answer(vec![history(2), history(3)], &under(gpu));
        assert_consistent(&fit);
        for prediction in fit.predictions.iter().filter(|it| it.fits == Some(true)) {
            prop_assert!(prediction.peak_requested <= gpu);
        }
        // A late history does not show the layout that the first iteration leaves at other sizes.
        if !begins_late {
            let long = MadeUpTraining { extras: vec![0; 12], gpu, ..recorded.clone() };
            prop_assert!(fit.safe.is_none_or(|safe| runs(&long, safe)));
            let short = MadeUpTraining { gpu, ..recorded.clone() };
            prop_assert!(fit.lucky.iter().all(|&size| runs(&short, size)));
        }
    }
}

#[test]
fn the_answers_for_real_networks_are_consistent_under_any_limit() {
    for name in ["gpt2-{}.pickle", "vgg-{}.pickle", "compiled-{}.rec", "jax-{}.rec"] {
        let run = |size: u64| {
            (size, fixture_history(&format!("fit/{}.gz", name.replace("{}", &size.to_string()))))
        };
        for limit in [Bytes::mib(100), GIB * 3, GIB * 7] {
            assert_consistent(&answer(vec![run(4), run(8)], &under(limit)));
        }
    }
}

#[test]
fn the_programs_own_memory_fraction_bounds_the_answer_on_any_gpu() {
    let program = MadeUpTraining::of(&[(37, 15), (53, 31)]);
    let limited = |size| {
        let history = program.history(size);
        let pool = history.tracks[0].latest().pools().next().unwrap().clone();
        let pool = Pool { limit: Some(GIB), ..pool };
        (size, with_event(&history, 1, Change::Pool(Box::new(pool))))
    };
    let fit = answer(vec![limited(2), limited(4)], &WhatIfQuestion::default());
    let real = MadeUpTraining { gpu: GIB, ..program.clone() }.largest();
    assert_eq!((fit.limit, fit.largest), (Some(GIB), Some(real)));

    let gpu = Some(crate::whatif::TargetGpu { total: GIB * 16, room: GIB * 15 });
    let fit =
        answer(vec![limited(2), limited(4)], &WhatIfQuestion { gpu, ..WhatIfQuestion::default() });
    assert_eq!(fit.limit, Some(GIB * 4));
}

#[test]
fn no_size_is_safe_beside_a_leak_or_where_none_fits() {
    let mut fit =
        answer(vec![(16, fixture_history("job/rank5.rec.gz"))], &WhatIfQuestion::default());
    assert!(fit.safe.is_none() && fit.headline().starts_with("No size is safe"));
    let ran = |size, fits| gpumem_core::model::VerificationRun { size, fits, peak_committed: None };
    fit.verified = vec![ran(20, false), ran(18, true)];
    fit.apply_verification();
    assert_eq!((fit.largest, fit.safe), (Some(18), None));

    let program = MadeUpTraining::of(&[(37, 15), (53, 31)]);
    let runs = [2, 4].map(|size| (size, program.history(size)));
    let fit = answer(runs.into(), &under(Bytes::mib(100)));
    assert_eq!((fit.largest, fit.safe), (Some(0), None));
}

#[test]
fn a_leak_shows_in_three_iterations_but_state_that_is_made_once_does_not() {
    let leaks = |kept| {
        let program = MadeUpTraining { kept, ..MadeUpTraining::of(&[(37, 15), (53, 31)]) };
        let fit = answer([2, 4].map(|size| (size, program.history(size))).into(), &under(GIB));
        assert_eq!(fit.safe.is_none(), fit.leaks);
        fit.leaks
    };
    assert!(leaks(4) && !leaks(0));
}

#[test]
fn a_size_is_not_called_the_largest_beside_a_larger_one_that_fits() {
    let run = |size, name| (size, gpumem_sandbox::lessons::built_in_recording(name).unwrap());
    let runs = vec![run(4, "training-4.rec.gz"), run(8, "training.rec.gz")];
    let fit = answer(runs, &under(GIB * 10));
    assert_eq!((fit.largest, &fit.lucky[..]), (Some(20), &[23][..]));
    assert!(fit.headline().contains("OOMs begin at 21"), "{}", fit.headline());
}

#[test]
fn an_evaluation_that_failed_after_whole_iterations_is_replayed() {
    let run = (65_536, fixture_history("traces/evaluation.rec.gz"));
    let fit = answer(vec![run], &WhatIfQuestion::default());
    // 9 GiB grew with the size, and the run was 425 MiB short.
    assert!(fit.estimate.unwrap().high < 62_700, "{}", fit.headline());
    let failed = fit.predictions.last().unwrap();
    assert!(Some(failed.peak_requested) > fit.limit, "{failed:?}");
}

#[test]
fn ranks_that_share_a_gpu_share_its_room() {
    let with_second_rank_on = |gpu: &str| {
        let run = |size| {
            let mut history = fixture_history(&format!("fit/llama-{size}.rec.gz"));
            let number = crate::diagnose::main_track(&history).unwrap();
            let first = &mut history.tracks[number];
            (first.info.rank, first.info.device_uuid) = (Some(0), Some("GPU-a".into()));
            let mut second = first.clone();
            (second.info.rank, second.info.device_uuid) = (Some(1), Some(gpu.into()));
            history.tracks.push(second);
            (size, history)
        };
        answer(vec![run(4), run(8)], &WhatIfQuestion::default())
    };
    let (apart, together) = (with_second_rank_on("GPU-b"), with_second_rank_on("GPU-a"));
    assert_eq!(apart.largest, Some(20));
    assert!(together.limit.unwrap() * 2 <= apart.limit.unwrap() + GIB, "{together:?}");
    assert!((8..=10).contains(&together.largest.unwrap()), "{together:?}");
}
