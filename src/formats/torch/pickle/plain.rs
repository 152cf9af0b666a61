//! A short cut through the opcodes that only push a number or something from the memo.
//!
//! Keys, actions and frames are all recalled, so these are four in five of a snapshot's opcodes. A
//! loop that knows nothing else keeps its state in registers, and needs no jump table.

use super::opcode as op;
use super::value::{Packed, Value};

/// An opcode, a length, and the bytes of a 64-bit number.
const LONGEST: usize = 10;

/// By opcode, the bytes of a number that has a fixed width, or else 0.
const WIDTHS: [u8; 256] = {
    let mut widths = [0; 256];
    widths[op::BININT1 as usize] = 1;
    widths[op::BININT2 as usize] = 2;
    widths[op::BININT as usize] = 4;
    widths
};

/// The value that the first instruction pushes, and the instruction's length.
#[inline(always)]
fn decode(bytes: &[u8; LONGEST], memo: &[Packed]) -> Option<(Value, usize)> {
    let opcode = bytes[0];
    let operand = u32::from_le_bytes(*bytes[1..].first_chunk()?);
    match opcode {
        op::LONG_BINGET => Some(((*memo.get(operand as usize)?).into(), 1 + size_of::<u32>())),
        op::BINGET => Some(((*memo.get(usize::from(bytes[1]))?).into(), 1 + size_of::<u8>())),
        op::LONG1 => {
            let [_, width @ 1..=8, word @ ..] = *bytes else { return None };
            let spare_bits = i64::BITS - u8::BITS * u32::from(width);
            let number = i64::from_le_bytes(word) << spare_bits >> spare_bits;
            Some((Value::of_number(number), 2 + usize::from(width)))
        }
        _ => {
            let width @ 1.. = WIDTHS[usize::from(opcode)] else { return None };
            let spare_bits = u32::BITS - u8::BITS * u32::from(width);
            // Only the widest has a sign.
            let number = (operand << spare_bits >> spare_bits).cast_signed();
            Some((Value::of_number(number.into()), 1 + usize::from(width)))
        }
    }
}

/// Returns the bytes from the first instruction that it leaves to the machine: any other opcode,
/// anything wrong, and whatever is near the end of the bytes or of the stack's room.
#[inline(always)]
pub fn push_plain<'a>(mut bytes: &'a [u8], memo: &[Packed], stack: &mut Vec<Value>) -> &'a [u8] {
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
