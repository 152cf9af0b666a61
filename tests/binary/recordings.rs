use nix::sys::signal::Signal;
use serde_json::{Map, Value};

use crate::support::*;

#[test]
fn a_recording_is_never_overwritten_unasked_and_ranks_open_together() {
    let place = Place::new().with("RANK", "3");
    let arguments = ["script", "-", "--sim", "t4", "--record", "r{rank}.rec"];
    let record = |more: &[&str]| place.feed(&[&arguments, more].concat(), "alloc a 1GiB").code;
    assert_eq!([record(&[]), record(&[]), record(&["--force"])], [Some(0), Some(2), Some(0)]);
    assert_eq!(
        place.run(&["explain", "r3.rec", "r3.rec", "--json"]).last()["figures"]["final_used"],
        2048 * MIB
    );
}

#[test]
fn a_full_disk_stops_the_recording_and_not_the_script() {
    let place = Place::new();
    place.write("s.gpumem", "repeat 100; alloc a$i 4MiB; end");
    let line =
        format!("trap '' XFSZ; ulimit -f 20; {PROGRAM} script s.gpumem --sim t4 --record r.rec");
    let output = place.command("sh", &["-c", &line]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("alloc a100"));
    assert!(String::from_utf8_lossy(&output.stderr).contains("has stopped"));
    let report = place.run(&["explain", "r.rec", "--json"]).last();
    assert!((1..100).contains(&report["figures"]["allocations"].as_u64().unwrap()));
    assert!(is_cut(&report));
}

fn is_cut(report: &Value) -> bool {
    report["notes"].to_string().contains("cut short, or is still being written")
}

#[test]
fn a_finished_recording_is_told_from_a_cut_one_even_after_an_export() {
    let place = Place::new();
    let explain = |name: &str| place.run(&["explain", name, "--json"]).last();
    place.feed(&["script", "-", "--sim", "t4", "--record", "script.rec"], "alloc a 1GiB");
    place.run(&["run", "--record", "run.rec", "--", "true"]);
    place.run(&["watch", &std::process::id().to_string(), "--once", "--record", "watch.rec"]);
    for name in ["script.rec", "run.rec", "watch.rec"] {
        let bytes = std::fs::read(place.path(name)).unwrap();
        place.write("cut.rec", &bytes[..bytes.len() - 1]);
        for (name, expected) in [(name, false), ("cut.rec", true)] {
            place.run(&["export", name, "--to", "recording", "-o", "again.rec", "--force"]);
            assert_eq!([is_cut(&explain(name)), is_cut(&explain("again.rec"))], [expected; 2]);
        }
    }
}

#[test]
fn a_screen_finishes_its_recording_unless_it_is_killed() {
    let place = Place::new();
    place.write("s.gpumem", "alloc a 1GiB");
    let report = || place.run(&["explain", "r.rec", "--json"]);
    for is_killed in [true, false] {
        let _ = std::fs::remove_file(place.path("r.rec"));
        let mut screen = place.terminal(&["open", "s.gpumem", "--sim", "t4", "--record", "r.rec"]);
        eventually("the first records", || report().code == Some(0));
        if is_killed {
            signal(screen.pid(), Signal::SIGKILL);
            eventually("the end", || screen.has_ended());
        } else {
            signal(screen.pid(), Signal::SIGTERM);
            screen.ends();
        }
        assert_eq!(is_cut(&report().last()), is_killed);
    }
}

/// What users stored with an earlier release. Add a folder for each new format version, and change
/// none.
#[test]
fn files_of_every_released_version_open_whole() {
    let place = Place::new();
    let version = |name: &str| fixture(&format!("versions/1/{name}"));
    let events = |name: &str| {
        place
            .run(&["export", &version(name), "--to", "jsonl", "--sim", &version("card.toml")])
            .rows()
    };
    // all.jsonl is what release 0.1.0 exported from all.rec. Later releases may add fields.
    let released = std::fs::read_to_string(version("all.jsonl")).unwrap();
    let rows = events("all.rec");
    assert_eq!([rows.len(), events("all.gpumem").len()], [released.lines().count(); 2]);
    for (row, line) in rows.iter().zip(released.lines()) {
        for (field, value) in serde_json::from_str::<Map<_, _>>(line).unwrap() {
            assert_eq!(row[&field], value, "{field} of {line}");
        }
    }
    let report = place.run(&["explain", &version("all.rec"), "--json"]).last();
    assert_eq!(report["cause"], "oversized-request");
    let lesson = place.run(&["lesson", &version("all.lesson"), "--json"]);
    assert_eq!(lesson.last()["command"], "expect live b");
}

/// A frame of a recording that lies at `offset`.
fn frame(kind: u8, payload: &[u8], offset: usize) -> Vec<u8> {
    let (length, checksum) = (payload.len() as u32, crc32fast::hash(payload));
    let header = [&[kind][..], &length.to_le_bytes(), &checksum.to_le_bytes()].concat();
    let seal = crc32fast::hash(&[&(offset as u64).to_le_bytes()[..], &header].concat());
    [&header[..], &seal.to_le_bytes(), payload].concat()
}

#[test]
fn more_events_than_memory_allows_give_a_message_and_no_abort() {
    const EVENTS_IN_A_FRAME: u64 = 16_000;
    const POOL_GONE: [u8; 4] = [4, 2, 1, 1];
    let place = Place::new();
    let source = std::fs::read(fixture("versions/2/stretches.rec")).unwrap();
    let first_length = u32::from_le_bytes(source[13..17].try_into().unwrap()) as usize;
    let mut bytes = source[..25 + first_length].to_vec();
    for number in 0..400 {
        let track = postcard::to_stdvec(&(0u32, number * EVENTS_IN_A_FRAME)).unwrap();
        let events = POOL_GONE.repeat(EVENTS_IN_A_FRAME as usize);
        let payload = [&[0, track.len() as u8], &track[..], &events].concat();
        bytes.extend(frame(2, &payload, bytes.len()));
    }
    place.write("r.rec", bytes);
    let line = format!("ulimit -v 500000; MALLOC_ARENA_MAX=1 {PROGRAM} explain --whole r.rec");
    let outcome = Outcome::of(place.command("sh", &["-c", &line]).output().unwrap());
    assert!(outcome.code == Some(2) && outcome.err.contains("no memory for"), "{}", outcome.err);
}
