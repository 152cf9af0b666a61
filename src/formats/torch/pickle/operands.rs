//! Reads an opcode's operands from the part of the pickle that has arrived.

use super::limits::{LONGEST_STRING, Limit};
use super::value::Value;

/// The limit on a newline-terminated operand. These hold only names, and are read only to be quoted
/// in an error.
const LONGEST_LINE: usize = 200;

/// The reason why the unpickler stops before the next opcode.
pub enum Halt {
    /// The bytes end in the middle of an instruction, which has had no effect.
    Starved,
    /// The pickle ended with this top-level value.
    Finished(Value),
    Failed(anyhow::Error),
}

impl From<anyhow::Error> for Halt {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(error)
    }
}

/// A cursor over the bytes that follow a pickle opcode.
#[derive(Clone, Copy)]
pub struct Operands<'a>(pub &'a [u8]);

impl<'a> Operands<'a> {
    #[inline(always)]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Halt> {
        let Some((array, rest)) = self.0.split_first_chunk() else { return Err(Halt::Starved) };
        self.0 = rest;
        Ok(*array)
    }

    /// Reads a little-endian number of `N` bytes.
    #[inline(always)]
    pub fn unsigned<const N: usize>(&mut self) -> Result<usize, Halt> {
        let mut word = [0; size_of::<u64>()];
        word[..N].copy_from_slice(&self.array::<N>()?);
        Ok(u64::from_le_bytes(word).try_into().unwrap_or(usize::MAX))
    }

    /// Reads a byte string with an `N`-byte length prefix.
    #[inline(always)]
    pub fn counted<const N: usize>(&mut self) -> Result<&'a [u8], Halt> {
        let count = self.unsigned::<N>()?;
        if count as u64 > LONGEST_STRING.0 {
            return Err(Limit::String.passed().into());
        }
        let Some((bytes, rest)) = self.0.split_at_checked(count) else { return Err(Halt::Starved) };
        self.0 = rest;
        Ok(bytes)
    }

    /// Reads a length-prefixed little-endian integer in two's complement. It saturates beyond 64
    /// bits.
    pub fn long<const N: usize>(&mut self) -> Result<i64, Halt> {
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
    pub fn names(self) -> Result<[String; 2], Halt> {
        let bytes = &self.0[..self.0.len().min(2 * LONGEST_LINE)];
        let text = String::from_utf8_lossy(bytes);
        if bytes.len() < 2 * LONGEST_LINE && text.matches('\n').count() < 2 {
            return Err(Halt::Starved);
        }
        let mut lines = text.lines();
        Ok(std::array::from_fn(|_| lines.next().unwrap_or_default().into()))
    }
}
