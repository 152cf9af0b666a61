use gpumem_core::model::Bytes;
use gpumem_formats::testing::MadeUpTraining;

use super::*;
use crate::diagnose::has_run_out;

struct Program {
    training: MadeUpTraining,
    /// Above this size it takes four times the batch, which no small run shows.
    turns_at: u64,
    tried: Vec<u64>,
}

impl ProgramRunner for Program {
    fn run(&mut self, size: u64, _: Option<(&str, &str)>) -> Result<SizedRunResult> {
        self.tried.push(size);
        let history = self.training.history(if size > self.turns_at { size * 4 } else { size });
        Ok(SizedRunResult { fits: !has_run_out(&history.tracks[0]), history })
    }

    fn go_on_after(&self, _: anyhow::Error) -> Result<()> {
        Ok(())
    }
}

fn program(per_sample: u64) -> Program {
    let training = MadeUpTraining::of(&[(30, per_sample), (50, per_sample)]);
    Program { training, turns_at: u64::MAX, tried: Vec::new() }
}

#[test]
fn it_goes_lower_until_two_sizes_fit_or_none_can() {
    for (per_sample, tried) in [(10, &[4, 8][..]), (200, &[4, 8, 2]), (500, &[4, 2, 1])] {
        let mut program = program(per_sample);
        run_and_predict(&mut program, &[], &WhatIfQuestion::default()).unwrap();
        assert_eq!(program.tried, tried);
    }
    let problem =
        run_and_predict(&mut program(5000), &[], &WhatIfQuestion::default()).err().unwrap();
    assert!(problem.to_string().contains("even at size 1"));
}

#[test]
fn a_prediction_that_real_runs_refute_is_withdrawn() {
    let question = WhatIfQuestion { limit: Some(Bytes::mib(4096)), ..WhatIfQuestion::default() };
    let verified = |turns_at| {
        let mut program = Program { turns_at, ..program(10) };
        let forecast = run_and_predict(&mut program, &[], &question).unwrap();
        let mut fit = forecast.answer(&[]);
        verify(&mut program, &forecast, &question, &mut fit).unwrap();
        fit.apply_verification();
        fit
    };
    let real = program(10).training.largest();
    let fit = verified(u64::MAX);
    let outcomes: Vec<_> = fit.verified.iter().map(|run| (run.size, run.fits)).collect();
    assert_eq!((fit.largest, outcomes), (Some(real), vec![(real, true), (real + 1, false)]));

    let fit = verified(real - 5);
    assert!(fit.largest <= Some(real - 5) && fit.safe == fit.largest && fit.safe.is_some());
    assert!(fit.headline().contains("too high"));
    let fit = verified(10);
    assert_eq!((fit.largest, fit.safe), (None, None));
    assert!(fit.headline().contains("no size was found"));
}
