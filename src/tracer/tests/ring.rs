use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gpumem_protocol::record::{Decoded, RawCall, decode};
use gpumem_protocol::ring::{CAPACITY, Ring, WORDS, has_room};

const WRITERS: u64 = 4;
/// With its stamp, each record takes this many words, which do not divide the ring.
const RECORD_WORDS: u64 = 7;
const RINGFUL: u64 = CAPACITY / RECORD_WORDS;

fn empty_words() -> Vec<AtomicU64> {
    (0..WORDS).map(|_| AtomicU64::new(0)).collect()
}

/// Every word depends on the number, so that a record mixed from two equals neither.
fn numbered(writer: u64, number: u64) -> [u64; RECORD_WORDS as usize - 1] {
    [writer, number, !number, number * 3, number + 5, number ^ writer]
}

#[derive(Default)]
struct Tally {
    arrived: u64,
    lost: u64,
    /// For each writer, the lowest number that may still arrive.
    next: [u64; WRITERS as usize],
}

impl Tally {
    /// Checks that each record is whole, and later than the last from its writer.
    fn drain(&mut self, ring: Ring, is_dead: bool) {
        let lost = ring.drain(is_dead, |record| {
            let (writer, number) = (record[0], record[1]);
            assert_eq!(record, numbered(writer, number));
            let next = &mut self.next[writer as usize];
            assert!(number >= *next, "{record:?} came twice or out of order");
            *next = number + 1;
            self.arrived += 1;
        });
        self.lost += lost;
    }
}

/// Has each writer push that many records, and drains all the while.
fn drain_beside_writers(ring: Ring, records_each: u64) -> Tally {
    let mut tally = Tally::default();
    std::thread::scope(|threads| {
        let write = move |writer| {
            for number in 0..records_each {
                ring.push(&numbered(writer, number));
            }
        };
        let writers: Vec<_> = (0..WRITERS).map(|it| threads.spawn(move || write(it))).collect();
        while !writers.iter().all(|writer| writer.is_finished()) {
            tally.drain(ring, false);
        }
    });
    tally.drain(ring, false);
    tally
}

#[test]
fn a_full_ring_counts_what_it_drops_and_has_room_again_once_drained() {
    let words = empty_words();
    let ring = Ring::new(&words).unwrap();
    let mut tally = Tally::default();
    for number in 0..RINGFUL + 7 {
        assert_eq!(ring.push(&numbered(0, number)), number < RINGFUL);
    }
    tally.drain(ring, false);
    assert_eq!((tally.arrived, tally.lost), (RINGFUL, 7));
    ring.push(&numbered(1, 0));
    tally.drain(ring, false);
    assert_eq!((tally.arrived, tally.lost), (RINGFUL + 1, 7));
}

/// The writers go round the ring several times, and may or may not outrun the reader.
#[test]
fn every_record_arrives_once_and_in_order_or_is_counted_as_lost() {
    let words = empty_words();
    let tally = drain_beside_writers(Ring::new(&words).unwrap(), RINGFUL);
    assert_eq!(tally.arrived + tally.lost, WRITERS * RINGFUL);
}

/// Real threads meet this case only now and then.
#[test]
fn a_head_that_the_reader_has_passed_does_not_mean_a_full_ring() {
    assert!(has_room(10, 11, 2));
    assert!(has_room(10 + CAPACITY - 2, 10, 2));
    assert!(!has_room(10 + CAPACITY - 1, 10, 2));
}

/// A round's records would all fit even if none were drained.
#[test]
fn a_ring_that_cannot_be_full_loses_nothing() {
    let words = empty_words();
    let ring = Ring::new(&words).unwrap();
    let each = RINGFUL / WRITERS;
    for _ in 0..4 {
        let tally = drain_beside_writers(ring, each);
        assert_eq!((tally.arrived, tally.lost), (each * WRITERS, 0));
    }
}

#[test]
fn an_unfinished_record_is_awaited_until_its_writer_is_dead() {
    let words = empty_words();
    let ring = Ring::new(&words).unwrap();
    for number in 0..3 {
        ring.push(&numbered(0, number));
    }
    let second_stamp = WORDS - CAPACITY as usize + RECORD_WORDS as usize;
    words[second_stamp].store(0, Relaxed);
    let mut tally = Tally::default();
    tally.drain(ring, false);
    assert_eq!((tally.arrived, tally.lost), (1, 0));
    tally.drain(ring, true);
    assert_eq!((tally.arrived, tally.lost), (2, 1));
}

/// So no other thread's record can come between them.
#[test]
fn a_call_is_one_record_with_its_window_and_its_state() {
    let whole = RawCall {
        range: 21,
        time: 1,
        op: 2,
        function: 3,
        result: 4,
        device: 5,
        arguments: [6, 7, 8, 9],
        stack: 10,
        allocator: 11,
        module: 12,
        sequence: 13,
        node: 14,
        thread: 15,
        context: 16,
        reserved: [17, 18],
        state: [19, 20, 21, 22],
    };
    for call in [whole, RawCall { reserved: [0; 2], state: [0; 4], ..whole }, RawCall::default()] {
        call.encode(|words| assert!(matches!(decode(words), Decoded::Call(read) if read == call)));
    }
}
