//! Seeds, fixtures and made-up histories for the tests of every crate.

pub mod edits;
mod random;

use proptest::test_runner::{Config, RngSeed};

pub use self::random::{Plot, history_of, random_records};
use crate::model::{Change, Oom, TrackInfo, TrackSource};
use crate::store::{History, Journal};

/// The folder of the files that tests read.
pub const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures");

/// Seeded, so that CI sees the same cases every time.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

/// The history of a log that tells of this OOM.
pub fn quoting(oom: &Oom) -> History {
    let mut journal = Journal::new(0, TrackInfo::new(TrackSource::Log));
    journal.event(Change::Oom(Box::new(oom.clone())));
    let mut history = History::default();
    history.extend(journal.drain());
    history
}

pub fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{FIXTURES}/{name}")).unwrap()
}

/// Flips, inserts, removes, repeats and cuts, and swaps numbers for extreme ones.
pub fn mutate(mut bytes: Vec<u8>, random: &mut fastrand::Rng) -> Vec<u8> {
    const EXTREMES: [&[u8]; 7] = [
        b"0",
        b"18446744073709551615",
        b"9223372036854775807",
        b"4294967296",
        b"-1",
        b"\xff\xff\xff\xff\xff\xff\xff\x7f",
        "界\x1b".as_bytes(),
    ];
    for _ in 0..random.usize(1..6) {
        let at = random.usize(..=bytes.len());
        let end = (at + random.usize(..48)).min(bytes.len());
        let digits = (at..bytes.len()).find(|&index| bytes[index].is_ascii_digit()).unwrap_or(at);
        let digits = digits
            ..(digits..bytes.len())
                .find(|&index| !bytes[index].is_ascii_digit())
                .unwrap_or(bytes.len());
        match random.u8(..16) {
            0 => bytes.truncate(at),
            1 => {
                bytes.drain(at..end);
            }
            2 => {
                bytes.splice(at..at, bytes[at..end].repeat(random.usize(1..4)));
            }
            3..7 => {
                bytes.splice(digits, EXTREMES[random.usize(..EXTREMES.len())].iter().copied());
            }
            _ if at == bytes.len() => {}
            7..11 => bytes[at] ^= 1 << random.u8(..8),
            _ => bytes[at] = random.u8(..),
        }
    }
    bytes
}
