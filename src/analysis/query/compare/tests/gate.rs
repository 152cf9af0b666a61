//! Pairs of runs that a gate must fail, beside healthy ones that it must pass.

use gpumem_core::model::{
    self, Coverage, EventId, ProcessEnd, ProcessExit, Reading, Record, RecordEntry, Sample,
    TrackInfo,
};
use gpumem_core::testing::edits::{LateStart, begun_at, with_event, with_info};
use gpumem_formats::testing::{TorchRun, fixture_history};

use crate::query::compare::*;

fn gate(old: &History, new: &History) -> GateResult {
    let contender = |history: &History| ComparedRun {
        name: "run".into(),
        history: history.clone(),
        track: 0,
        ran_out: false,
    };
    let (comparison, _) = compare(contender(old), contender(new)).unwrap();
    GateResult::of(&comparison, AllowedIncrease::Percent(5.0))
}

#[track_caller]
fn assert_passes(old: &History, new: &History) {
    let gate = gate(old, new);
    assert!(gate.passes, "{}", gate.summary);
}

#[track_caller]
fn assert_fails(old: &History, new: &History, words: &str) {
    let gate = gate(old, new);
    assert!(!gate.passes && gate.summary.contains(words), "{}", gate.summary);
}

/// Weights, and then one block after another, in MiB, on a GPU of 4 GiB.
fn run(blocks: &[u64]) -> History {
    let mut run = TorchRun::under(Bytes::mib(4096));
    run.alloc("a.py:1 build", 20);
    for &mebibytes in blocks {
        let block = run.alloc("a.py:2 step", mebibytes);
        run.free(block);
    }
    run.history()
}

/// Only its last two blocks are in its history.
fn late(blocks: &[u64], how: LateStart) -> History {
    let whole = run(blocks);
    begun_at(&whole, whole.tracks[0].end() - 4, how)
}

/// Each is a rank, a GPU and a peak.
fn job(parts: &[(Option<u32>, u32, u64)]) -> History {
    let mut job = History::default();
    for &(rank, device, peak) in parts {
        job.append(with_info(run(&[peak]), |info| (info.rank, info.device) = (rank, Some(device))));
    }
    job
}

#[test]
fn a_run_that_did_not_end_well_fails_only_as_the_new_one() {
    let whole = run(&[100]);
    let signal = |number| ProcessEnd::Exited(ProcessExit::Signal { number, dumped_core: false });
    for (ending, words) in [
        (signal(15), "stopped by a signal"),
        (signal(2), "stopped by a signal"),
        (ProcessEnd::Exited(ProcessExit::Code(143)), "stopped by a signal"),
        (signal(9), "ended with an error"),
        (ProcessEnd::Exited(ProcessExit::Code(1)), "ended with an error"),
        (ProcessEnd::OutlivedMain, "still running"),
    ] {
        let ended = with_info(whole.clone(), |info| info.ended = Some(ending));
        assert_fails(&whole, &ended, words);
        assert_fails(&ended, &ended, words);
        assert_passes(&ended, &whole);
    }
    assert_fails(&whole, &with_info(whole.clone(), |info| info.is_cut_off = true), "cut off");
    assert_fails(&whole, &with_event(&whole, 3, model::Change::Gap(Some(9))), "lost events");
}

#[test]
fn another_process_counts_only_if_it_used_the_gpu() {
    let with_helper = |process_device, ended| {
        let info = TrackInfo { covers: Coverage::SAMPLED, ended, ..TrackInfo::default() };
        let reading = Reading { process_device, ..Reading::default() };
        let sample = Sample { reading, ..Sample::default() };
        let entries = [RecordEntry::Info(Box::new(info)), RecordEntry::Sample(Box::new(sample))];
        let mut history = run(&[100]);
        history.extend(entries.map(|entry| Record { track: 1, entry }));
        history
    };
    assert_passes(&run(&[100]), &with_helper(None, Some(ProcessEnd::OutlivedMain)));
    assert_fails(&run(&[100]), &with_helper(Some(Bytes::mib(900)), None), "not traced");
}

#[test]
fn a_caught_oom_fails_unless_the_old_run_caught_the_same() {
    let probing = run(&[9000, 100]);
    assert_fails(&run(&[100]), &probing, "caught an out-of-memory error");
    assert_passes(&probing, &probing);
    assert_passes(&probing, &run(&[100]));
    assert_fails(&probing, &run(&[9000, 9000, 100]), "caught");
    assert_fails(&probing, &run(&[5000, 100]), "caught");
}

#[test]
fn late_histories_pass_only_if_nothing_can_have_been_missed() {
    let healthy = late(&[100; 3], LateStart::AfterWarmUp);
    assert_passes(&healthy, &healthy);
    assert_passes(&healthy, &run(&[100; 3]));
    assert_fails(&run(&[100; 3]), &healthy, "begins late");
    let hidden = late(&[2000, 100, 100], LateStart::AfterWarmUp);
    assert_fails(&healthy, &hidden, "before the history");
    assert_passes(&hidden, &hidden);
    let nearly_whole = begun_at(&run(&[3000]), EventId(3), LateStart::ByMaxEntries);
    assert_passes(&run(&[3000]), &nearly_whole);
    let cut = late(&[100; 3], LateStart::ByMaxEntries);
    assert_fails(&cut, &cut, "max_entries");
}

#[test]
fn each_gpu_and_rank_is_judged_whichever_gpus_the_runs_were_given() {
    let old = job(&[(None, 0, 1000), (None, 1, 1000)]);
    assert_fails(&old, &job(&[(None, 0, 400), (None, 1, 1500)]), "peak of GPU 1 rose by 500.0 MiB");
    assert_passes(&old, &job(&[(None, 4, 1000), (None, 7, 1020)]));
    assert_fails(&old, &job(&[(None, 0, 1000)]), "only 1 of");
    let spread = job(&[(None, 0, 500), (None, 1, 500), (None, 2, 500)]);
    assert_fails(&old, &spread, "peak of GPU 2");

    let ranks = job(&[(Some(0), 0, 1000), (Some(1), 0, 500)]);
    assert_passes(&ranks, &job(&[(Some(1), 0, 500), (Some(0), 0, 1000)]));
    assert_fails(&ranks, &job(&[(Some(0), 0, 500), (Some(1), 0, 1000)]), "peak of rank 1, GPU 0");
}

#[test]
fn peaks_of_different_allocators_are_not_compared() {
    let driver_only = with_info(run(&[1000]), |info| info.framework = None);
    assert_fails(&driver_only, &run(&[900]), "cannot be compared");
}

#[test]
fn memory_outside_the_framework_counts_in_a_trace() {
    let old = fixture_history("fit/llama-4.rec.gz");
    let extent = model::Extent::new(model::Address(1 << 20), Bytes::mib(4096));
    let block = model::Change::Put(model::Object::backed(ObjectKind::Block, extent));
    let ended_well =
        |it| with_info(it, |info| info.ended = Some(ProcessEnd::Exited(ProcessExit::Code(0))));
    let new = ended_well(with_event(&old, 0, block));
    assert_fails(&old, &new, "outside the framework's allocator, the peak rose by 4.0 GiB");
    assert_passes(&old, &ended_well(old.clone()));
}
