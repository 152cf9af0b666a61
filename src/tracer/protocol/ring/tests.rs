//! Has loom try the interleavings of writers and the reader, with every stale value that the memory
//! orderings allow. The tracer's own tests run the ring at its full size.

use std::sync::Arc;

use loom::thread;

use super::*;

/// With its stamp a record takes three words, so two fit in the ring and a third wraps round.
fn record(number: u64) -> [u64; 2] {
    [number, !number]
}

/// Appends the number of each record that has arrived whole, and returns how many were lost.
fn drain(ring: Ring, arrived: &mut Vec<u64>) -> u64 {
    ring.drain(false, |words| {
        assert_eq!(words, record(words[0]), "a record is torn");
        arrived.push(words[0]);
    })
}

/// Each writer pushes its numbers while the reader drains. Returns the numbers that found room.
fn check_delivery(writers: &[&'static [u64]]) -> Vec<u64> {
    let words: Arc<Vec<_>> = Arc::new((0..WORDS).map(|_| AtomicU64::new(0)).collect());
    let spawn = |&numbers: &&'static [u64]| {
        let words = Arc::clone(&words);
        thread::spawn(move || {
            let ring = Ring::new(&words).unwrap();
            Vec::from_iter(numbers.iter().copied().filter(|&number| ring.push(&record(number))))
        })
    };
    let threads: Vec<_> = writers.iter().map(spawn).collect();
    let reader = thread::spawn({
        let words = Arc::clone(&words);
        move || {
            let mut arrived = Vec::new();
            (drain(Ring::new(&words).unwrap(), &mut arrived), arrived)
        }
    });
    let written: Vec<_> = threads.into_iter().map(|thread| thread.join().unwrap()).collect();
    let (mut lost, mut arrived) = reader.join().unwrap();
    lost += drain(Ring::new(&words).unwrap(), &mut arrived);

    for (numbers, written) in writers.iter().zip(&written) {
        let from_writer = arrived.iter().filter(|number| numbers.contains(number));
        assert!(from_writer.eq(written), "{arrived:?} arrived, but {written:?} were written");
    }
    assert_eq!(arrived.len() + lost as usize, writers.concat().len());
    arrived
}

#[test]
fn two_writers_lose_nothing_while_there_is_room() {
    loom::model(|| assert_eq!(check_delivery(&[&[1], &[2]]).len(), 2));
}

#[test]
fn a_writer_that_laps_the_reader_overwrites_nothing_unread() {
    loom::model(|| drop(check_delivery(&[&[1, 2, 3, 4]])));
}

#[test]
fn writers_that_compete_for_the_last_room_deliver_or_count_every_record() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(|| drop(check_delivery(&[&[1, 2], &[3]])));
}
