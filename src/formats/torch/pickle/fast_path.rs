//! A fast path for the opcodes that only push a number or a memoised value.
//!
//! Keys, actions and frames all come from the memo, so these are 80% of a snapshot's opcodes. A
//! dedicated loop keeps its state in registers and needs no jump table.

use super::opcode as op;
use super::value::{MemoValue, PickleValue};

/// The longest instruction handled here: an opcode, a length byte and a 64-bit number.
const MAX_INSTRUCTION_LEN: usize = 10;

/// The operand width in bytes of each fixed-width integer opcode, and 0 for other opcodes.
const WIDTHS: [u8; 256] = {
    let mut widths = [0; 256];
    widths[op::BININT1 as usize] = 1;
    widths[op::BININT2 as usize] = 2;
    widths[op::BININT as usize] = 4;
    widths
};

/// Returns the value that the first instruction pushes, and the instruction's length.
#[inline(always)]
fn decode(bytes: &[u8; MAX_INSTRUCTION_LEN], memo: &[MemoValue]) -> Option<(PickleValue, usize)> {
    let opcode = bytes[0];
    let operand = u32::from_le_bytes(*bytes[1..].first_chunk()?);
    match opcode {
        op::LONG_BINGET => Some(((*memo.get(operand as usize)?).into(), 1 + size_of::<u32>())),
        op::BINGET => Some(((*memo.get(usize::from(bytes[1]))?).into(), 1 + size_of::<u8>())),
        op::LONG1 => {
            let [_, width @ 1..=8, word @ ..] = *bytes else { return None };
            let spare_bits = i64::BITS - u8::BITS * u32::from(width);
            let number = i64::from_le_bytes(word) << spare_bits >> spare_bits;
            Some((PickleValue::of_number(number), 2 + usize::from(width)))
        }
        _ => {
            let width @ 1.. = WIDTHS[usize::from(opcode)] else { return None };
            let spare_bits = u32::BITS - u8::BITS * u32::from(width);
            // Only the 4-byte `BININT` is signed.
            let number = (operand << spare_bits >> spare_bits).cast_signed();
            Some((PickleValue::of_number(number.into()), 1 + usize::from(width)))
        }
    }
}

/// Executes instructions until one needs the full unpickler, and returns the remaining bytes. It
/// stops at any other opcode, at an error, near the end of the input, and when the stack is full.
#[inline(always)]
pub fn run_fast_path<'a>(
    mut bytes: &'a [u8],
    memo: &[MemoValue],
    stack: &mut Vec<PickleValue>,
) -> &'a [u8] {
    let mut local = std::mem::take(stack);
    while local.len() != local.capacity()
        && let Some((value, length)) = bytes.first_chunk().and_then(|first| decode(first, memo))
    {
        local.push(value);
        bytes = &bytes[length..];
    }
    *stack = local;
    bytes
}
