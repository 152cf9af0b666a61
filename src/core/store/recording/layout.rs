//! The header and the limits that every version of the recording format shares.

pub const MAGIC: &[u8; 10] = b"\x89GPUMEM\r\n\x1a";
pub const VERSION: u16 = 2;
pub const HEADER: usize = MAGIC.len() + size_of::<u16>();
/// The most bytes in a frame's payload.
pub const LARGEST_FRAME: usize = 64 << 20;
pub const MAX_TRACKS: u32 = 1 << 16;

/// Returns the first bytes of a file in the current version.
pub fn header() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat()
}
