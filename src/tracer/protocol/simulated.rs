//! Describes a dry run's simulated GPUs to the program, and names the files in which its processes
//! account for them.

use core::fmt;

/// Is set only in a dry run, to the number of iterations after which the hook ends the program, or
/// to 0 if it is to run on.
pub const DRY_RUN_VARIABLE: &str = "GPUMEM_DRY_RUN";
/// Holds a `SimulatedNode` as text.
pub const NODE_VARIABLE: &str = "GPUMEM_SIMULATED_GPUS";
/// Holds the folder of the processes' accounts. Each account is named by its PID, and has one
/// little-endian word for each GPU: the bytes that the process holds there.
pub const ACCOUNTS_VARIABLE: &str = "GPUMEM_SIMULATED_ACCOUNTS";
/// Each line of this file, in the folder of accounts, is a note for the report.
pub const NOTES_FILE: &str = "notes";
pub const MAX_DEVICES: u8 = 64;

/// A simulated machine's GPUs, which are all alike. Sizes are in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SimulatedNode<'a> {
    pub devices: u8,
    pub total: u64,
    /// A process takes this much of each GPU that it uses.
    pub context: u64,
    /// This is the compute capability times ten, as in `sm_89`.
    pub capability: u32,
    pub multiprocessors: u32,
    /// This is the memory's bandwidth in GB/s, by which some libraries choose an algorithm.
    pub bandwidth: u32,
    pub name: &'a str,
}

impl<'a> SimulatedNode<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut fields = text.splitn(7, ',');
        Some(Self {
            devices: fields.next()?.parse().ok().filter(|&count| count <= MAX_DEVICES)?,
            total: fields.next()?.parse().ok()?,
            context: fields.next()?.parse().ok()?,
            capability: fields.next()?.parse().ok()?,
            multiprocessors: fields.next()?.parse().ok()?,
            bandwidth: fields.next()?.parse().ok()?,
            name: fields.next()?,
        })
    }
}

impl fmt::Display for SimulatedNode<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { devices, total, context, capability, multiprocessors, bandwidth, name } = self;
        write!(out, "{devices},{total},{context},{capability},{multiprocessors},{bandwidth},{name}")
    }
}

/// Returns the bytes that an account has for the GPU with this index.
pub fn held_in(account: &[u8], index: u8) -> u64 {
    account.as_chunks().0.get(usize::from(index)).map_or(0, |&word| u64::from_le_bytes(word))
}

/// Returns the byte that fills the UUID of the GPU with this index.
pub fn uuid_byte(index: u8) -> u8 {
    0x11 + index
}

/// The UUID of the simulated GPU with this index, as NVML spells it.
pub struct GpuUuid(pub u8);

impl fmt::Display for GpuUuid {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("GPU")?;
        [4, 2, 2, 2, 6].into_iter().try_for_each(|bytes| {
            out.write_str("-")?;
            (0..bytes).try_for_each(|_| write!(out, "{:02x}", uuid_byte(self.0)))
        })
    }
}
