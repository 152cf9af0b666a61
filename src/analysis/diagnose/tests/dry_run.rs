//! A dry run says that a program fits only if it got to its end.

use gpumem_core::model::ProcessEnd::{Exited, Preempted};
use gpumem_core::model::ProcessExit::{Code, Signal};
use gpumem_core::model::{DryRunNotes, GIB};
use gpumem_formats::testing::TorchRun;

use super::growth::FORWARD;
use crate::diagnose::report;

#[test]
fn the_summary_follows_how_the_program_ended() {
    let by_signal = |number| Some(Exited(Signal { number, dumped_core: false }));
    for (ended, start) in [
        (Some(Exited(Code(0))), "It fits on"),
        (None, "So far, it fits on"),
        (by_signal(2), "So far, it fits on"),
        (Some(Exited(Code(130))), "So far, it fits on"),
        (Some(Preempted), "So far, it fits on"),
        (Some(Exited(Code(1))), "It failed (exit status: 1)"),
        (by_signal(11), "It failed (signal: 11"),
    ] {
        let mut run = TorchRun::under(GIB * 8);
        run.alloc(FORWARD, 100);
        let mut history = run.history();
        let info = &mut history.tracks[0].info;
        (info.dry_run, info.ended) = (Some(DryRunNotes::default()), ended);
        info.device_total = Some(GIB * 8);
        let summary = report(&history).dry_run.unwrap().summary;
        assert!(summary.starts_with(start), "{ended:?}: {summary}");
    }
}
