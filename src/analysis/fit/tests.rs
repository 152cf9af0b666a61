mod safety;

use gpumem_core::model::{Bytes, EventId, FitReport, Phase, RecordEntry};
use gpumem_core::testing::seeded;
use gpumem_formats::testing::{Layer, MadeUpTraining, TorchRun};
use gpumem_screen::testing::draw_every_view;
use proptest::prelude::*;

use super::*;
use crate::query::{TrackAnalysis, figures};

fn usual() -> MadeUpTraining {
    MadeUpTraining::of(&[(37, 15), (53, 31), (23, 19), (41, 13)])
}

fn forecast(program: &MadeUpTraining, sizes: &[u64]) -> Result<SizePredictor, FitError> {
    let runs = sizes.iter().map(|&size| (size, program.history(size))).collect();
    SizePredictor::new(
        runs,
        &WhatIfQuestion { limit: Some(program.gpu), ..WhatIfQuestion::default() },
    )
}

fn answer(program: &MadeUpTraining, sizes: &[u64]) -> FitReport {
    forecast(program, sizes).unwrap().answer(&[])
}

/// The last size before any that fails, as trial finds it.
fn all_fit_up_to(fit: &FitReport) -> Option<u64> {
    fit.unlucky.first().map(|size| size - 1).or(fit.largest)
}

fn oom(runs: Vec<(u64, History)>) -> String {
    SizePredictor::new(runs, &WhatIfQuestion::default()).err().unwrap().to_string()
}

fn warns(fit: &FitReport, words: &str) -> bool {
    fit.warnings.iter().any(|warning| warning.contains(words))
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn the_answer_is_the_size_that_trial_finds(
        layers in prop::collection::vec((1..60u64, 1..20u64, 0..2u64), 2..7),
        has_squares: bool,
    ) {
        let layer = |&(weight, per_sample, squared)| {
            // One tensor that is purely square shows that the others may bend too.
            let per_sample_squared = if has_squares { squared } else { 0 };
            Layer { weight, per_sample, per_sample_squared }
        };
        let mut program = MadeUpTraining { layers: layers.iter().map(layer).collect(), ..usual() };
        if has_squares {
            program.layers.push(Layer { weight: 1, per_sample: 0, per_sample_squared: 1 });
        }
        let fit = answer(&program, if has_squares { &[2, 3, 5] } else { &[2, 3] });
        let real = program.largest();
        prop_assert_eq!(all_fit_up_to(&fit), Some(real));
        let predicted = fit.predictions.iter().find(|it| Some(it.size) == fit.safe).unwrap();
        let measured = figures(&program.history(predicted.size));
        prop_assert_eq!(Some(predicted.peak_requested), measured.peak_requested);
    }
}

#[test]
fn sizes_that_fail_far_below_the_largest_are_named() {
    let program = MadeUpTraining::of(&[(37, 5), (53, 11), (23, 7), (41, 3)]);
    let fit = answer(&program, &[2, 4]);
    let fails = |size| program.history(size).tracks[0].first_failure().is_some();
    let failing: Vec<_> = (1..=fit.largest.unwrap()).filter(|&size| fails(size)).collect();
    assert!(warns(&fit, "unlucky layout") && fails(fit.largest.unwrap() + 1));
    assert_eq!(fit.unlucky, failing);
}

#[test]
fn a_history_that_stops_in_its_first_passes_has_no_whole_iteration() {
    let cut_after = |end: EventId| {
        let mut left = end.0;
        let mut history = History::default();
        history.extend(usual().history(4).records().take_while(|record| {
            if matches!(record.entry, RecordEntry::Event(_)) {
                left -= 1;
            }
            left > 0
        }));
        vec![(2, usual().history(2)), (4, history)]
    };
    let whole = usual().history(4);
    let analysis = TrackAnalysis::of(&whole.tracks[0]);
    let (_, backward) =
        analysis.stages().find(|(stage, _)| stage.phase == Phase::Backward).unwrap();
    assert!(oom(cut_after(backward.start)).ends_with("before the first backward pass"));
    assert!(oom(cut_after(backward.start + 8)).ends_with("in the first backward pass"));
    let question = WhatIfQuestion { limit: Some(usual().gpu), ..WhatIfQuestion::default() };
    let fit = SizePredictor::new(cut_after(backward.end + 1), &question).unwrap().answer(&[]);
    assert_eq!((fit.largest, fit.warnings), (Some(usual().largest()), Vec::new()));
}

#[test]
fn what_is_fixed_and_what_grows_is_told_by_role_and_by_site() {
    let fit = answer(&usual(), &[2, 4]);
    let role = |name| fit.roles.iter().flatten().find(|role| role.owner == name).unwrap();
    assert_eq!(
        (role("parameter").fixed, role("parameter").per_unit),
        (Bytes::mib(154), Bytes::ZERO)
    );
    assert_eq!(role("optimizer").fixed, Bytes::mib(154));
    assert_eq!(role("activation").fixed, Bytes::ZERO);
    let fastest = &fit.sites[0];
    assert_eq!((fastest.owner.as_str(), fastest.per_unit), ("model.py:21 forward", Bytes::mib(31)));
    assert_eq!(fit.warnings, [""; 0]);
}

#[test]
fn a_run_of_one_iteration_is_repeated_on_top_of_the_optimizers_state() {
    let once = MadeUpTraining { extras: vec![0], ..usual() };
    assert!(once.largest() > usual().largest());
    assert_eq!(answer(&once, &[2, 4]).largest, Some(usual().largest()));
}

#[test]
fn runs_of_different_lengths_and_with_moved_lines_still_pair() {
    let longer = MadeUpTraining { extras: vec![0; 7], first_line: 31, ..usual() };
    let runs = vec![(2, longer.history(2)), (4, usual().history(4))];
    let question = WhatIfQuestion { limit: Some(longer.gpu), ..WhatIfQuestion::default() };
    let fit = SizePredictor::new(runs, &question).unwrap().answer(&[]);
    assert_eq!(fit.largest, Some(usual().largest()));
}

#[test]
fn runs_that_cannot_show_growth_are_rejected_with_the_reason() {
    let at = |size| usual().history(size);
    assert!(oom(vec![(2, at(2)), (4, at(2))]).starts_with("no allocation grew"));
    assert!(oom(vec![(2, at(4)), (4, at(2))]).ends_with("the wrong way round?"));
    assert!(oom(vec![(2, at(2)), (2, at(4))]).starts_with("size 2 is given twice"));
    let failed = oom(vec![(2, at(2)), (900, at(900))]);
    assert!(failed.starts_with("the run at size 900 has no whole iteration"), "{failed}");

    let mut deeper = usual();
    deeper.layers.push(deeper.layers[0].clone());
    let unlike = oom(vec![(2, at(2)), (4, deeper.history(4))]);
    assert!(unlike.contains("not of the same program"), "{unlike}");
    let only_built = MadeUpTraining { extras: Vec::new(), ..usual() }.history(4);
    assert!(oom(vec![(2, at(2)), (4, only_built)]).ends_with("in its history"));
}

#[test]
fn varying_shapes_and_unproven_growth_are_warned_of() {
    let varying = MadeUpTraining { extras: vec![0, 3, 1, 0], ..usual() };
    let fit = answer(&varying, &[8, 16]);
    assert!(warns(&fit, "Shapes vary"));
    assert!(fit.safe <= Some(varying.largest()));

    let mut square = usual();
    square.layers.extend(vec![Layer { weight: 1, per_sample: 0, per_sample_squared: 1 }; 2]);
    let fit = answer(&square, &[2, 4]);
    assert!(warns(&fit, "whether growth is linear"));
    assert_eq!(fit.largest, Some(square.largest()));
    assert_eq!(answer(&square, &[2, 4, 6]).warnings, [""; 0]);

    let mislabelled = vec![(2, usual().history(2)), (8, usual().history(4))];
    let fit = SizePredictor::new(mislabelled, &WhatIfQuestion::default()).unwrap().answer(&[]);
    assert!(warns(&fit, "whether growth is linear"));
}

#[test]
fn one_run_gives_a_range_that_holds_the_answer_even_if_it_failed() {
    let real = usual().largest();
    for size in [9, real + 1, real * 3 / 2] {
        let fit = answer(&usual(), &[size]);
        let range = fit.estimate.unwrap();
        assert!((range.low..=range.high).contains(&real), "{range:?} from {size}, for {real}");
        assert!(fit.headline().starts_with("Estimate"));
    }
}

#[test]
fn a_failed_run_beside_whole_ones_says_how_much_room_there_is() {
    let runs = |sizes: &[u64]| -> Vec<_> {
        sizes.iter().map(|&size| (size, usual().history(size))).collect()
    };
    let largest = |sizes| {
        SizePredictor::new(runs(sizes), &WhatIfQuestion::default()).unwrap().answer(&[]).largest
    };
    assert_eq!(largest(&[2, 4]), None);
    assert_eq!(largest(&[2, 4, 900]), Some(usual().largest()));

    let with = |size, failed| oom([runs(&[2, 4]), vec![(size, failed)]].concat());
    assert!(with(3, usual().history(900)).ends_with("did not have the same memory"));
    let other = MadeUpTraining::of(&[(300, 20)]).history(900);
    assert!(with(900, other).contains("not of the same program"));
}

#[test]
fn a_predicted_run_has_the_figures_of_a_real_one_and_can_be_drawn() {
    let program = usual();
    let forecast = forecast(&program, &[2, 4]).unwrap();
    for size in [20, program.largest() + 1] {
        let predicted = forecast.history_at(size).unwrap();
        let real = program.history(size);
        assert_eq!(figures(&predicted), figures(&real));
        assert_eq!(predicted.tracks[0].first_failure().is_some(), size > program.largest());
        draw_every_view(predicted);
    }
    assert!(forecast.history_at(MAX_SIZE).is_none());
}

#[test]
fn a_running_program_has_shown_enough_once_its_last_wanted_iteration_is_over() {
    let after = |iterations| {
        let history = MadeUpTraining { extras: vec![0; iterations], ..usual() }.history(2);
        loop_progress(&history.tracks[0], 3)
    };
    assert_eq!(after(3), LoopProgress { iterations: Some(3), is_enough: false });
    assert_eq!(after(4), LoopProgress { iterations: Some(4), is_enough: true });
}

#[test]
fn without_a_model_it_takes_a_loop_that_is_steady_for_a_while() {
    // Each event takes a millisecond.
    let has_shown_enough = |rounds, frees| {
        let mut run = TorchRun::under(Bytes::mib(1 << 16));
        for _ in 0..rounds {
            let blocks = [run.alloc("a.py:1 f", 2), run.alloc("a.py:2 f", 4)];
            run.free(blocks.into_iter().flatten().filter(|_| frees));
        }
        loop_progress(&run.history().tracks[0], 3).is_enough
    };
    assert!(has_shown_enough(1000, true));
    assert!(!has_shown_enough(20, true));
    assert!(!has_shown_enough(2000, false));
}
