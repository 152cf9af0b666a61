//! A job's files: its ranks together, and recordings that are capped or still growing.

use serde_json::{Value, json};

use crate::support::*;

const TRAINS: &str = "fit/gpt2-4.pickle.gz";
const TRAINS_ON_MORE: &str = "fit/gpt2-8.pickle.gz";
const FAILS: &str = "fit/gpt2-45.pickle.gz";

/// With what else lies in a job's folder.
fn job(ranks: &[&str]) -> Place {
    let place = Place::new();
    std::fs::create_dir(place.path("job")).unwrap();
    for (rank, source) in ranks.iter().enumerate() {
        std::fs::copy(fixture(source), place.path(&format!("job/rank{rank}.pickle.gz"))).unwrap();
    }
    place.write("job/config.json", r#"{"batch": 4}"#);
    place.write("job/train.py", "import torch");
    std::fs::copy(fixture("logs/torch211-fragmented.log"), place.path("job/slurm.out")).unwrap();
    place
}

fn column(report: &Value, field: &str) -> Value {
    report["ranks"]["rows"].as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

#[test]
fn a_folder_or_a_pattern_gives_each_rank_as_it_is_alone() {
    let place = job(&[TRAINS, TRAINS, TRAINS_ON_MORE, TRAINS]);
    let alone = |name| place.run(&["explain", &fixture(name), "--json"]).last();
    let (usual, odd) = (alone(TRAINS), alone(TRAINS_ON_MORE));
    assert_eq!(usual["ranks"], Value::Null);
    for path in ["job", "job/", "job/*.gz", "job/rank{rank}.pickle.gz", "job/rank{rank}*.gz"] {
        let report = place.run(&["explain", path, "--json"]).last();
        assert_eq!(report["cause"], "none", "{path}");
        assert_eq!(column(&report, "rank"), json!([0, 1, 2, 3]));
        assert_eq!(column(&report, "stands_out"), json!([false, false, true, false]));
        for (row, alone) in [(0, &usual), (2, &odd)] {
            assert_eq!(column(&report, "peak_used")[row], alone["figures"]["peak_used"]);
            let activations = &column(&report, "roles")[row]["activation"];
            assert_eq!(*activations, alone["roles"]["activation"]["bytes"]);
        }
        assert!(report["ranks"]["summary"][0].as_str().unwrap().contains("`activation`, with"));
    }
    let text = place.run(&["explain", "job", "./job/rank1.pickle.gz"]).out;
    assert!(text.contains("All 4 ranks") && text.contains("slurm.out"), "{text}");
}

#[test]
fn the_rank_that_failed_first_is_told_by_the_time_of_day() {
    let sources = [TRAINS, FAILS, "torch/oom-fragmentation.pickle"];
    let place = job(&sources);
    let failed_at = |source| {
        let rows = place.run(&["export", &fixture(source), "--to", "jsonl"]).rows();
        rows.iter().find(|row| row["event"] == "refusal").map(|row| row["time_ns"].as_u64())
    };
    let first = if failed_at(sources[1]) < failed_at(sources[2]) { 1 } else { 2 };
    let report = place.run(&["explain", "job", "--json"]).last();
    assert_eq!(column(&report, "failed_first"), json!([false, first == 1, first == 2]));
    assert_eq!(report["cause"], column(&report, "failure")[first]["cause"]);
    assert!(
        report["ranks"]["summary"][0]
            .as_str()
            .unwrap()
            .contains(&format!("rank {first} (GPU 0) was first"))
    );
}

#[test]
fn a_rank_that_cannot_be_read_is_named_and_the_others_open() {
    let place = job(&[TRAINS, TRAINS]);
    place.write("job/rank2.pickle.gz", &std::fs::read(fixture(TRAINS)).unwrap()[..5000]);
    let report = place.run(&["explain", "job", "--json"]).last();
    assert_eq!(report["cause"], "undetermined");
    assert_eq!(column(&report, "doubt"), json!([null, null, "its file was not read"]));
    assert!(report["notes"].to_string().contains("Not read: job/rank2.pickle.gz"));
}

#[test]
fn logs_count_where_there_is_nothing_else_and_nothing_is_an_error() {
    let place = job(&[]);
    assert_eq!(place.run(&["explain", "job", "--json"]).last()["cause"], "fragmentation");
    std::fs::remove_file(place.path("job/slurm.out")).unwrap();
    for (path, words) in [("job", "no file there has a history"), ("job/*.rec", "none matches")] {
        let outcome = place.run(&["explain", path]);
        assert!(outcome.code == Some(2) && outcome.err.contains(words), "{}", outcome.err);
    }
}

#[test]
fn the_table_opens_a_rank_and_compares_two() {
    let place = job(&[TRAINS, TRAINS_ON_MORE, TRAINS]);
    let mut screen = place.terminal(&["open", "job"]);
    screen.shows("All 3 ranks").shows("The peak of rank 1");
    screen.press("d").shows("Changed from").shows("activation");
    screen.press("9j\r").shows("rank2.pickle").shows("Timeline");
    assert_eq!(screen.press("q").ends(), 0);
}

#[test]
fn following_finds_new_ranks_and_a_job_that_has_started_again() {
    let place = Place::new();
    std::fs::create_dir(place.path("job")).unwrap();
    let record = |name: &str, script: &str| {
        let arguments = ["script", "-", "--sim", "t4", "--force", "--record", name];
        assert_eq!(place.feed(&arguments, script).code, Some(0));
    };
    let mut screen = place.terminal(&["open", "--follow", "job"]);
    screen.shows("Waiting for");
    record("job/r.rec", "alloc earlier 1GiB");
    screen.shows("earlier");
    record("job/r.rec", "alloc written_over 1GiB; alloc more 1GiB");
    screen.shows("written_over");
    record("other.rec", "alloc moved_in 1GiB");
    std::fs::rename(place.path("other.rec"), place.path("job/r.rec")).unwrap();
    screen.shows("moved_in");
    assert!(!screen.text().contains("written_over"));

    let mut damaged = std::fs::read(place.path("job/r.rec")).unwrap();
    damaged[40] ^= 1;
    place.write("job/s.rec", damaged);
    screen.shows("s.rec: the recording is damaged");
    assert_eq!(screen.press("q").ends(), 0);
}

#[test]
fn a_capped_recording_has_the_whole_runs_figures_and_its_peak() {
    // Telling NVML's stand-in of each block would take a write to the disk.
    let place = Place::with_standins().with("STANDIN_ACCOUNTS", "/nowhere");
    let source = format!("{ROOT}/tests/programs/churn.c");
    let driver = STANDINS.join("libcuda.so.1").display().to_string();
    assert!(
        place.command("cc", &["-g", "-o", "churn", &source, &driver]).status().unwrap().success()
    );
    let capped = ["--record", "r.rec", "--record-limit", "1MiB"];
    let outcome = place.run(&[&["run", "--json"], &capped[..], &["./churn", "150000"]].concat());
    let live: Value = serde_json::from_str(outcome.err.lines().last().unwrap()).unwrap();
    let stored = place.run(&["explain", "r.rec", "--json"]).last();
    assert!(std::fs::metadata(place.path("r.rec")).unwrap().len() <= MIB);
    assert!(stored["notes"].to_string().contains("only totals are kept"));
    assert_eq!([&stored["figures"], &stored["sites"]], [&live["figures"], &live["sites"]]);
    assert_eq!(stored["largest"][0]["bytes"], 900 * MIB);

    for (options, words) in [(&capped[2..], "needs --record"), (&["--record-limit", "5k"], "least")]
    {
        let outcome = place.run(&[&["run"], options, &["true"]].concat());
        assert!(outcome.code == Some(2) && outcome.err.contains(words), "{}", outcome.err);
    }
}

/// Six ranks under torchrun on an H200. Rank 2 has longer batches, and rank 5 keeps its outputs.
#[test]
fn a_real_job_names_the_rank_that_leaked_and_the_one_with_more_work() {
    let report = Place::new().run(&["explain", &fixture("job"), "--json"]).last();
    assert_eq!(report["cause"], "allocator-limit");
    assert_eq!(column(&report, "stands_out"), json!([false, false, true, false, false, true]));
    assert!(report["ranks"]["summary"][0].as_str().unwrap().starts_with("Only rank 5"));
    assert_eq!(report["findings"].as_array().unwrap().len(), 1);
    for row in report["ranks"]["rows"].as_array().unwrap() {
        let roles: u64 = row["roles"].as_object().unwrap().values().flat_map(Value::as_u64).sum();
        assert!(row["peak_used"].as_u64().unwrap().abs_diff(roles) < 8 * MIB, "{row}");
    }
}

/// `churn 70000` under `--record-limit 1MiB`.
#[test]
fn a_stored_capped_recording_keeps_its_figures_and_its_events_numbers() {
    let place = Place::new();
    let path = fixture("versions/2/capped.rec.gz");
    let report = place.run(&["explain", &path, "--json"]).last();
    assert_eq!(report["figures"]["allocations"], 35_000);
    assert_eq!(report["figures"]["peak_used"], (900 + 99 * 2) * MIB);
    place.terminal(&["open", &path]).shows("Timeline").press("3").shows("of 70000");
}
