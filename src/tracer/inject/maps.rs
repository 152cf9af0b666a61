//! Reads the process's own virtual address space, into buffers that were allocated beforehand.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::sync::Mutex;

use super::system::{self, RLIMIT_AS, getpagesize};

/// User addresses end here. The maps also list [vsyscall], which lies beyond.
const TOP: u64 = if cfg!(target_arch = "aarch64") { 1 << 48 } else { 1 << 47 };
/// The driver reserves addresses in steps of 32 MiB, so nothing smaller is a pool's range.
const SMALLEST_RESERVATION: u64 = 32 << 20;
/// This is meant to be more ranges than a process has, once those that lie close together are
/// joined.
const MOST_RANGES: usize = 8192;

/// This holds the ranges from before the current call, joined where no pool's range could lie
/// between them. Its lock is only ever tried, because a traced thread must not wait for another.
static BEFORE: Mutex<Vec<Range<u64>>> = Mutex::new(Vec::new());

pub fn prepare() {
    if let Ok(mut ranges) = BEFORE.lock() {
        ranges.reserve_exact(MOST_RANGES);
    }
}

/// Returns the bytes from `from` up to `to`. There may be none, because the maps can change while
/// they are read.
fn distance(from: u64, to: u64) -> u64 {
    to.saturating_sub(from)
}

/// Visits each mapping in order. A line begins `START-END ` in hex. It is parsed a byte at a time,
/// since a read can end anywhere in it.
fn each_range(mut visit: impl FnMut(Range<u64>)) {
    let Ok(mut file) = File::open("/proc/self/maps") else { return };
    let mut buffer = [0; 4096];
    let mut range = 0..0;
    let mut separators = 0;
    while let Ok(length @ 1..) = file.read(&mut buffer) {
        for &byte in &buffer[..length] {
            if byte == b'\n' {
                if range.end <= TOP {
                    visit(range);
                }
                range = 0..0;
                separators = 0;
                continue;
            }
            match char::from(byte).to_digit(16).map(u64::from) {
                Some(digit) if separators == 0 => range.start = range.start << 4 | digit,
                Some(digit) if separators == 1 => range.end = range.end << 4 | digit,
                Some(_) => {}
                None => separators += 1,
            }
        }
    }
}

pub fn remember() {
    let Ok(mut ranges) = BEFORE.try_lock() else { return };
    ranges.clear();
    each_range(|range| {
        // Growing would allocate, so a full list stretches its last range instead.
        let is_full = ranges.len() == ranges.capacity();
        if let Some(last) = ranges.last_mut()
            && (is_full || distance(last.end, range.start) < SMALLEST_RESERVATION)
        {
            last.end = range.end;
        } else if !is_full {
            ranges.push(range);
        }
    });
}

/// Returns the largest range that `remember` did not see, if it is large enough to be a pool's.
pub fn largest_new_range() -> Option<Range<u64>> {
    let before = BEFORE.try_lock().ok()?;
    if before.is_empty() {
        return None;
    }
    let mut largest = 0..0;
    let mut consider = |new: Range<u64>| {
        if distance(new.start, new.end) > distance(largest.start, largest.end) {
            largest = new;
        }
    };
    // The kernel merges neighbouring ranges, so the new one may be only a part of a mapping.
    each_range(|range| {
        let first = before.partition_point(|old| old.end <= range.start);
        let mut start = range.start;
        for old in before[first..].iter().take_while(|old| old.start < range.end) {
            consider(start..old.start);
            start = old.end;
        }
        consider(start..range.end);
    });
    (distance(largest.start, largest.end) >= SMALLEST_RESERVATION).then_some(largest)
}

pub fn resident_bytes() -> Option<u64> {
    let mut buffer = [0; 128];
    let length = File::open("/proc/self/statm").ok()?.read(&mut buffer).ok()?;
    let text = std::str::from_utf8(&buffer[..length]).ok()?;
    // The first figure is the size of the address space, and the second what is resident.
    let pages: u64 = text.split(' ').nth(1)?.parse().ok()?;
    Some(pages.saturating_mul(getpagesize() as u64))
}

/// Returns the figures for `RawCall::state`.
pub fn state() -> [u64; 4] {
    let mut used = 0;
    let mut largest_hole = 0;
    let mut last_end = 0;
    each_range(|range| {
        used += distance(range.start, range.end);
        largest_hole = largest_hole.max(distance(last_end, range.start));
        last_end = range.end;
    });
    largest_hole = largest_hole.max(distance(last_end, TOP));
    [used, system::limit(RLIMIT_AS).unwrap_or(0), largest_hole, resident_bytes().unwrap_or(0)]
}
