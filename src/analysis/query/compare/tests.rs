mod gate;

use gpumem_formats::testing::{Layer, MadeUpTraining, TorchRun};

use super::*;

fn compared(old: History, new: History) -> PeakComparison {
    let contender = |history| ComparedRun { name: "run".into(), history, track: 0, ran_out: false };
    compare(contender(old), contender(new)).unwrap().0
}

/// In MiB.
fn changes_by(comparison: &PeakComparison, by: Grouping) -> Vec<(&str, u64, u64)> {
    let changes = comparison.changes.iter().filter(|change| change.by == by);
    changes.map(|it| (it.owner.as_str(), it.old.0 >> 20, it.new.0 >> 20)).collect()
}

fn holding(blocks: &[(&str, u64)]) -> History {
    let mut run = TorchRun::under(Bytes::mib(4096));
    for &(stack, mebibytes) in blocks {
        run.alloc(stack, mebibytes);
    }
    run.history()
}

#[test]
fn lines_that_only_moved_are_no_change_and_one_that_was_added_is() {
    let old = MadeUpTraining::of(&[(4, 30), (4, 20), (4, 50)]);
    let mut new = MadeUpTraining { first_line: 21, ..old.clone() };
    assert_eq!(compared(old.history(2), new.history(2)).changes, []);

    new.layers.insert(1, Layer { weight: 6, per_sample: 35, per_sample_squared: 0 });
    let comparison = compared(old.history(2), new.history(2));
    assert_eq!(changes_by(&comparison, Grouping::Site)[0], ("model.py:22 forward", 0, 70));
    assert_eq!(
        changes_by(&comparison, Grouping::Role),
        [("activation", 200, 270), ("optimizer", 12, 18), ("parameter", 12, 18)]
    );
    assert!(comparison.changes.is_sorted_by_key(|it| Reverse(it.new.abs_diff(it.old))));
}

#[test]
fn a_line_that_is_gone_is_told_from_the_one_that_took_its_number_in_another_checkout() {
    let old = holding(&[("/old/a.py:1 f", 10), ("/old/a.py:2 f", 20), ("/old/a.py:3 f", 30)]);
    let new = holding(&[("/new/a.py:1 f", 10), ("/new/a.py:2 f", 30)]);
    assert_eq!(changes_by(&compared(old, new), Grouping::Site), [("a.py (old):2 f", 20, 0)]);
}

#[test]
fn the_gate_goes_by_used_memory() {
    let mut warmed_up = TorchRun::under(Bytes::mib(4096));
    for mebibytes in [60, 80, 110] {
        let block = warmed_up.alloc("a.py:1 f", mebibytes);
        warmed_up.free(block);
    }
    let comparison = compared(holding(&[("a.py:1 f", 100)]), warmed_up.history());
    assert_eq!(comparison.new.figures.peak_committed, Some(Bytes::mib(250)));
    let passes = |comparison: &PeakComparison, allowance: &str| {
        GateResult::of(comparison, allowance.parse().unwrap()).passes
    };
    for (allowance, is_enough) in
        [("10MiB", true), ("9.9MiB", false), ("10 %", true), ("9%", false)]
    {
        assert_eq!(passes(&comparison, allowance), is_enough, "{allowance}");
    }
    for wrong in ["-5%", "nan%", "%", "five"] {
        assert!(wrong.parse::<AllowedIncrease>().is_err(), "{wrong}");
    }
}

#[test]
fn a_models_layers_make_one_row() {
    assert_eq!(without_layer_numbers("model.layers.12.mlp.fc1"), "model.layers.*.mlp.fc1");
}
