//! Summarises a process's virtual address space as one row of spans, for drawing as a single bar.

use gpumem_core::model::{Bytes, GIB};
use gpumem_core::store::Track;

use super::atlas::{Atlas, Content};
use super::sections::Family;

/// The smallest hole that the bar marks. Smaller ones are gaps between libraries, which do not
/// matter to a pool's reservation.
pub const SMALLEST_HOLE: Bytes = Bytes(16 * GIB.0);
/// The largest virtual address space that is drawn to scale. Reservations can fill a 1 TiB space,
/// as under Windows, but would be invisible in Linux's 128 TiB.
const LARGEST_SMALL_SPACE: Bytes = Bytes(4096 * GIB.0);

/// The size of the track's address space, if it is small enough to draw to scale.
pub fn small_space(track: &Track) -> Option<Bytes> {
    track.info.space.filter(|&space| space <= LARGEST_SMALL_SPACE)
}

/// One span of the bar of reserved address space: consecutive layout pieces that belong to the same
/// `RootGroup`, or a hole.
pub struct Stretch {
    /// The group that the pieces belong to, or `None` for a hole.
    pub family: Option<Family>,
    /// Indexes into `AddressLayout::pieces`.
    pub pieces: Vec<usize>,
    pub size: Bytes,
    pub committed: Bytes,
    /// Whether the span is drawn as a fixed-width mark rather than to scale.
    pub is_folded: bool,
}

impl Stretch {
    fn new(family: Option<Family>) -> Self {
        let (size, committed) = Default::default();
        Self { family, pieces: Vec::new(), size, committed, is_folded: false }
    }

    fn add(&mut self, atlas: &Atlas, index: usize) {
        let piece = &atlas.pieces()[index];
        self.pieces.push(index);
        self.size += piece.extent.size;
        if piece.content.is_committed() {
            self.committed += piece.extent.size;
        }
    }
}

/// Returns the bar's spans in address order.
///
/// Unless `keeps_holes` is set, the largest hole between two of the program's reservations is
/// folded, the other holes are left out, and all `PieceKind::Range` pieces are merged into one last
/// span. `reserved` is the process's total virtual size, of which a trace sees only a part.
pub fn expanse(atlas: &Atlas, reserved: Option<Bytes>, keeps_holes: bool) -> Vec<Stretch> {
    let pieces = atlas.pieces();
    let is_own = |index: &usize| !matches!(pieces[*index].content, Content::Hole | Content::Range);
    let first_own = (0..pieces.len()).find(is_own).unwrap_or(0);
    let between = first_own..(0..pieces.len()).rfind(is_own).unwrap_or(0);
    let holes = between.filter(|&index| pieces[index].content == Content::Hole);
    let folded = holes
        .max_by_key(|&index| pieces[index].extent.size)
        .filter(|&index| !keeps_holes && pieces[index].extent.size >= SMALLEST_HOLE);

    let mut stretches = Vec::<Stretch>::new();
    let mut ranges = Stretch::new(Some(Family::Ranges));
    for (index, piece) in pieces.iter().enumerate() {
        let family = piece.root.map(|root| Family::of(atlas, root));
        match (piece.content, stretches.last_mut()) {
            (Content::Range, _) if !keeps_holes => ranges.add(atlas, index),
            (Content::Hole, _) if !keeps_holes && folded != Some(index) => {}
            (_, Some(last)) if last.family == family => last.add(atlas, index),
            _ => {
                let mut stretch =
                    Stretch { is_folded: folded == Some(index), ..Stretch::new(family) };
                stretch.add(atlas, index);
                stretches.push(stretch);
            }
        }
    }
    let seen = pieces.iter().filter(|piece| piece.content != Content::Hole);
    ranges.size += reserved.unwrap_or_default().beyond(seen.map(|piece| piece.extent.size).sum());
    if !ranges.size.is_zero() && !keeps_holes {
        stretches.push(ranges);
    }
    stretches
}

/// Returns the total reserved bytes and the total committed bytes. Holes count as neither.
pub fn sums(stretches: &[Stretch]) -> (Bytes, Bytes) {
    let held = stretches.iter().filter(|stretch| stretch.family.is_some());
    (held.clone().map(|it| it.size).sum(), held.map(|it| it.committed).sum())
}
