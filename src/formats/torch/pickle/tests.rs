//! The machine on pickles written by hand.

use anyhow::Result;
use gpumem_core::testing::seeded;
use proptest::prelude::*;

use super::limits::{MAX_DEPTH, MAX_ITEMS, MAX_OBJECTS, MAX_STRING_LEN};
use super::opcode as op;
use super::{Condenser, PickleHeap, PickleValue, Unpickler};

#[derive(Default)]
struct Verbatim;

impl Condenser for Verbatim {
    fn dict(&mut self, _: &[PickleValue], _: &mut PickleHeap) -> Result<Option<PickleValue>> {
        Ok(None)
    }

    fn list(&mut self, _: &[PickleValue], _: &mut PickleHeap) -> Result<Option<PickleValue>> {
        Ok(None)
    }

    fn extend(&mut self, _: PickleValue, _: &[PickleValue], _: &mut PickleHeap) -> Result<()> {
        unreachable!("nothing is condensed")
    }
}

fn machine() -> Unpickler<Verbatim> {
    Unpickler::default()
}

/// Feeds the pickle `step` bytes at a time.
fn run(pickle: &[u8], step: usize) -> (PickleHeap, PickleValue) {
    let mut machine = machine();
    let top = pickle.chunks(step).find_map(|bytes| machine.feed(bytes).unwrap());
    (machine.heap, top.unwrap())
}

fn oom(mut machine: Unpickler<Verbatim>, pickle: &[u8]) -> String {
    machine.feed(pickle).unwrap_err().to_string()
}

/// An instruction that pushes a number, and what it must read as.
fn number() -> impl Strategy<Value = (Vec<u8>, u64)> {
    let of = |opcode: &[u8], bytes: &[u8], number: i64| {
        ([opcode, bytes].concat(), number.max(0).cast_unsigned())
    };
    prop_oneof![
        any::<u8>().prop_map(move |it| of(&[op::BININT1], &[it], it.into())),
        any::<u16>().prop_map(move |it| of(&[op::BININT2], &it.to_le_bytes(), it.into())),
        any::<i32>().prop_map(move |it| of(&[op::BININT], &it.to_le_bytes(), it.into())),
        (any::<i64>(), 1..=8_u8).prop_map(move |(wide, width)| {
            let it = wide >> (64 - 8 * width);
            of(&[op::LONG1, width], &it.to_le_bytes()[..width.into()], it)
        }),
        Just(of(&[op::LONG1, 0], &[], 0)),
        Just(of(&[op::LONG1, 9], &[1; 9], i64::MAX)),
    ]
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn numbers_read_the_same_wherever_the_bytes_are_cut(
        numbers in prop::collection::vec(number(), 1..40),
        step in 1..100_usize,
    ) {
        let (instructions, expected): (Vec<_>, Vec<_>) = numbers.into_iter().unzip();
        let (heap, top) = run(&[b"](", &instructions.concat()[..], b"e."].concat(), step);
        let read: Vec<_> = heap.list(top).iter().map(|value| value.number()).collect();
        prop_assert_eq!(read, expected);
    }
}

#[test]
fn a_container_is_recalled_with_what_it_got_after_it_was_memoised() {
    // {"first": ["text", 7], "again": the same list}, memoised as protocols 4 and 2 do.
    let pickle = b"}\x94(\x8c\x05first]q\x01\x8c\x04texta(K\x07e\x8c\x05againh\x01u.";
    for step in 1..=pickle.len() {
        let (heap, top) = run(pickle, step);
        let &[text, number] = heap.list(heap.get(top, "again")) else { panic!("cut at {step}") };
        assert_eq!((&*heap.text(text), number.number()), ("text", 7));
    }
}

#[test]
fn an_object_is_named_and_not_built() {
    for pickle in [&b"cposix\nsystem\n"[..], b"\x8c\x05posix\x8c\x06system\x93"] {
        assert!(oom(machine(), pickle).contains("(posix.system)"));
    }
}

#[test]
fn nesting_is_limited_with_marks_and_without() {
    let nested = |depth| [b"]".repeat(depth), b"a".repeat(depth - 1), b".".into()].concat();
    assert!(machine().feed(&nested(MAX_DEPTH)).unwrap().is_some());
    for pickle in [nested(MAX_DEPTH + 1), b"](".repeat(MAX_DEPTH + 1)] {
        assert!(oom(machine(), &pickle).contains("100 levels of nesting"));
    }
}

#[test]
fn a_long_string_is_rejected_before_it_is_read() {
    let announced = |length: u64| [&[op::BINUNICODE8], &length.to_le_bytes()[..]].concat();
    assert!(machine().feed(&announced(MAX_STRING_LEN.0)).unwrap().is_none());
    for length in [MAX_STRING_LEN.0 + 1, u64::MAX] {
        assert!(oom(machine(), &announced(length)).contains("16 MiB in one string"));
    }
}

#[test]
fn objects_count_even_if_they_are_dropped() {
    let mut machine = machine();
    machine.objects = MAX_OBJECTS - 1;
    machine.feed(b"]0").unwrap();
    assert!(oom(machine, b"]0").contains("250 million objects"));
}

#[test]
fn empty_lists_count_as_items() {
    let mut machine = machine();
    machine.feed(b"]]a").unwrap();
    machine.heap.charge(MAX_ITEMS - 100).unwrap();
    assert!(oom(machine, &b"]a".repeat(100)).contains("100 million items"));
}
