//! Reads an opcode's operands from the part of the pickle that has arrived.

use super::limits::{MAX_STRING_LEN, PickleLimit};
use super::value::PickleValue;

/// The limit on a newline-terminated operand. These hold only names, and are read only to be quoted
/// in an error.
const MAX_LINE_LEN: usize = 200;

/// The reason why the unpickler stops before the next opcode.
#[derive(derive_more::From)]
pub enum UnpicklerStop {
    /// The bytes end in the middle of an instruction, which has had no effect.
    NeedsInput,
    /// The pickle ended with this top-level value.
    Finished(PickleValue),
    #[from]
    Failed(anyhow::Error),
}

/// A cursor over the bytes that follow a pickle opcode.
#[derive(Clone, Copy)]
pub struct Operands<'a>(pub &'a [u8]);

impl<'a> Operands<'a> {
    #[inline(always)]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], UnpicklerStop> {
        let Some((array, rest)) = self.0.split_first_chunk() else {
            return Err(UnpicklerStop::NeedsInput);
        };
        self.0 = rest;
        Ok(*array)
    }

    /// Reads a little-endian number of `N` bytes.
    #[inline(always)]
    pub fn unsigned<const N: usize>(&mut self) -> Result<usize, UnpicklerStop> {
        let mut word = [0; size_of::<u64>()];
        word[..N].copy_from_slice(&self.array::<N>()?);
        Ok(u64::from_le_bytes(word).try_into().unwrap_or(usize::MAX))
    }

    /// Reads a byte string with an `N`-byte length prefix.
    #[inline(always)]
    pub fn counted<const N: usize>(&mut self) -> Result<&'a [u8], UnpicklerStop> {
        let count = self.unsigned::<N>()?;
        if count as u64 > MAX_STRING_LEN.0 {
            return Err(PickleLimit::String.exceeded().into());
        }
        let Some((bytes, rest)) = self.0.split_at_checked(count) else {
            return Err(UnpicklerStop::NeedsInput);
        };
        self.0 = rest;
        Ok(bytes)
    }

    /// Reads a length-prefixed little-endian integer in two's complement. It saturates beyond 64
    /// bits.
    pub fn long<const N: usize>(&mut self) -> Result<i64, UnpicklerStop> {
        let bytes = self.counted::<N>()?;
        let is_negative = bytes.last().is_some_and(|top| top.cast_signed() < 0);
        let mut number: i64 = if is_negative { -1 } else { 0 };
        for &byte in bytes.iter().rev() {
            let Some(shifted) = number.checked_mul(1 << 8) else { return Ok(i64::MAX) };
            number = shifted | i64::from(byte);
        }
        Ok(number)
    }

    /// Reads the two lines, module and name, with which `GLOBAL` and `INST` name a Python object.
    pub fn names(self) -> Result<[String; 2], UnpicklerStop> {
        let bytes = &self.0[..self.0.len().min(2 * MAX_LINE_LEN)];
        let text = String::from_utf8_lossy(bytes);
        if bytes.len() < 2 * MAX_LINE_LEN && text.matches('\n').count() < 2 {
            return Err(UnpicklerStop::NeedsInput);
        }
        let mut lines = text.lines();
        Ok(std::array::from_fn(|_| lines.next().unwrap_or_default().into()))
    }
}
