//! Loading files, and exporting them as recordings.

mod damage;
pub(crate) mod logs;
mod message_examples;
mod messages;
mod tracebacks;

use std::io::Read;

use gpumem_analysis::diagnose;
use gpumem_core::model::Bytes;
use gpumem_core::store::History;
use gpumem_core::testing::fixture;
use gpumem_sandbox::testing::played;

use self::logs::{MESSAGES, diagnosis};
use super::export::{ExportFormat, export};
use super::*;

pub(super) fn read(bytes: &[u8]) -> anyhow::Result<History> {
    match load(bytes, &LoadProgress::default(), |_| false)? {
        FileContents::History(history) => Ok(history),
        FileContents::Text(_) => unreachable!("no text is claimed"),
    }
}

pub(super) fn unpacked(name: &str) -> Vec<u8> {
    let bytes = fixture(name);
    let mut unpacked = Vec::new();
    let is_packed = flate2::read::GzDecoder::new(&bytes[..]).read_to_end(&mut unpacked).is_ok();
    if is_packed { unpacked } else { bytes }
}

fn recorded(history: &History) -> Vec<u8> {
    let mut bytes = Vec::new();
    export(history, ExportFormat::Recording, &mut bytes).unwrap();
    bytes
}

#[test]
fn an_exported_recording_holds_everything_and_is_finished() {
    let script = "pool t kind=torch; alloc a 3MiB pool=t; host h 1MiB; copy h a; alloc b 1TiB; \
        restart; sync";
    let session = played("h100", script);
    let files = ["versions/1/all.rec", "traces/train.rec.gz", "torch/leak-truncated.pickle"];
    let histories = files.map(|name| read(&fixture(name)).unwrap());
    for history in histories.iter().chain([session.history()]) {
        assert!(read(&recorded(history)).unwrap().records().eq(history.records()));
        assert!(history.tracks.iter().all(|track| !track.info.is_cut_off));
    }
    assert!(recorded(&histories[1]).len() <= unpacked(files[1]).len());
}

#[test]
fn old_and_partial_snapshots_give_the_same_final_state() {
    for name in ["torch-2.0", "protocol-2", "no-frees", "no-segments", "two-devices"] {
        let report = diagnose::report(&read(&fixture(&format!("torch/{name}.pickle"))).unwrap());
        let devices = if name == "two-devices" { 2 } else { 1 };
        assert_eq!(
            (report.figures.final_used, report.figures.final_committed),
            (Some(Bytes(2_516_582_400) * devices), Some(Bytes(3_632_267_264) * devices)),
            "{name}"
        );
    }
}

#[test]
fn utf_16_is_read_with_a_byte_order_mark_and_named_without_one() {
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let wide = |text: &str| text.encode_utf16().flat_map(order).collect::<Vec<u8>>();
        for prefix in ["", "\n", "2026-01-02 ", "显存不足 "] {
            let log = format!("{prefix}{}", MESSAGES[2].0);
            let marked = wide(&format!("\u{feff}{log}"));
            assert_eq!(diagnosis(&marked), ("device-full", Some(512)));
            assert_eq!(read_text(&marked[..]).unwrap(), log);
            let unmarked = wide(&log);
            for error in [read(&unmarked).unwrap_err(), read_text(&unmarked[..]).unwrap_err()] {
                let message = error.to_string();
                assert!(message.contains("binary data") && message.contains("(BOM)"), "{message}");
            }
        }
    }
}

#[test]
fn a_usage_report_with_a_row_for_each_allocation_is_read() {
    let report = "Total bytes used: 3072 (3.0KiB)\n\
        cumulative_size; total_size - cumulative_size; allocation\n\
        2.0KiB( 67%); 1.0KiB; allocation 0: size 2.0KiB, parameter 0, shape |f32[512]| at {}:\n\
        3.0KiB(100%); 0B; allocation 1: size 1.0KiB, preallocated-temp:\n";
    let report = diagnose::report(&read(report.as_bytes()).unwrap());
    assert_eq!(report.figures.peak_requested, Some(Bytes(3072)));
    assert_eq!(report.holdings.sites[0], ("buffer f32[512]".into(), Bytes(2048)));
}

#[test]
fn a_cancelled_load_stops() {
    let progress = LoadProgress::default();
    progress.cancel();
    assert!(
        load(&b"text"[..], &progress, |_| false)
            .is_err_and(|error| error.to_string() == "cancelled")
    );
}

#[test]
fn a_script_is_told_by_its_content_whatever_ends_its_lines() {
    for end in ["\n", "\r\n", "\r"] {
        let text = ["# Two steps.", "alloc a 1GiB", "free a"].join(end);
        assert!(super::detect::is_script("steps.txt".as_ref(), &text), "{end:?}");
    }
}
