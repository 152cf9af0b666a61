//! Builds a histogram of device blocks and idle pieces by size, which shows whether the idle memory
//! suits the sizes that are requested.

use gpumem_core::model::{Address, Bytes, MIB, ObjectKind};

use super::address_layout::{AddressLayout, PieceKind};
use super::bands::{BandTotals, OwnerBands};

/// Each class's blocks are up to four times as large as those of the one before.
const BITS_PER_CLASS: u32 = 2;

/// One bucket of the histogram of sizes: the used device blocks and the idle pieces of up to
/// `up_to` bytes that fit no smaller bucket.
#[derive(Default)]
pub struct SizeClass {
    pub up_to: Bytes,
    pub blocks: usize,
    pub used: Bytes,
    /// The used bytes by owner.
    pub owners: BandTotals,
    pub idle_pieces: usize,
    pub idle: Bytes,
}

impl SizeClass {
    pub fn total(&self) -> Bytes {
        self.used + self.idle
    }
}

/// Returns the non-empty size classes, smallest first. The smallest class ends at 1 MiB, the limit
/// of PyTorch's small blocks.
pub fn size_classes(layout: &AddressLayout, bands: &OwnerBands) -> Vec<SizeClass> {
    let mut classes = Vec::<SizeClass>::new();
    for piece in layout.pieces() {
        let is_used = piece.content == PieceKind::Used;
        let block = piece.block.filter(|block| is_used && block.kind == ObjectKind::Block);
        // Idle memory without an address is a sum of pieces whose sizes are not known.
        let is_idle_piece = piece.content == PieceKind::Idle && piece.extent.start != Address::NULL;
        if block.is_none() && !is_idle_piece {
            continue;
        }
        let size = piece.extent.size;
        let bits = size.0.div_ceil(MIB.0).next_power_of_two().ilog2();
        let number = bits.div_ceil(BITS_PER_CLASS) as usize;
        while classes.len() <= number {
            let up_to = MIB * (1 << (classes.len() as u32 * BITS_PER_CLASS));
            classes.push(SizeClass { up_to, ..SizeClass::default() });
        }
        let class = &mut classes[number];
        if let Some(block) = block {
            class.blocks += 1;
            class.used += size;
            class.owners[bands.of_block(block.born).index()] += size;
        } else {
            class.idle_pieces += 1;
            class.idle += size;
        }
    }
    classes.retain(|class| class.blocks + class.idle_pieces > 0);
    classes
}
