//! Summarises a process's virtual address space as one row of spans, for drawing as a single bar.

use gpumem_core::model::{Bytes, GIB};
use gpumem_core::store::Track;

use super::address_layout::{AddressLayout, PieceKind};
use super::sections::RootGroup;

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

/// One span of the bar of reserved address space: consecutive address ranges that belong to the
/// same `RootGroup`, such as a pool, or a hole.
#[derive(Default)]
pub struct ReservationSpan {
    /// The group that the pieces belong to, or `None` for a hole.
    pub family: Option<RootGroup>,
    /// Indexes into `AddressLayout::pieces`.
    pub pieces: Vec<usize>,
    pub size: Bytes,
    pub committed: Bytes,
    /// Whether the span is drawn as a fixed-width mark rather than to scale.
    pub is_folded: bool,
}

impl ReservationSpan {
    fn add(&mut self, layout: &AddressLayout, index: usize) {
        let piece = &layout.pieces()[index];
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
pub fn reservation_spans(
    layout: &AddressLayout,
    reserved: Option<Bytes>,
    keeps_holes: bool,
) -> Vec<ReservationSpan> {
    let pieces = layout.pieces();
    let is_own = |&at: &usize| !matches!(pieces[at].content, PieceKind::Hole | PieceKind::Range);
    let first_own = (0..pieces.len()).find(is_own).unwrap_or(0);
    let between = first_own..(0..pieces.len()).rfind(is_own).unwrap_or(0);
    let holes = between.filter(|&index| pieces[index].content == PieceKind::Hole);
    let largest = holes.max_by_key(|&index| pieces[index].extent.size);
    let folded = largest.filter(|&at| !keeps_holes && pieces[at].extent.size >= SMALLEST_HOLE);

    let mut spans = Vec::<ReservationSpan>::new();
    let mut ranges = ReservationSpan { family: Some(RootGroup::Ranges), ..Default::default() };
    for (index, piece) in pieces.iter().enumerate() {
        let family = piece.root.map(|root| RootGroup::of(layout, root));
        match (piece.content, spans.last_mut()) {
            (PieceKind::Range, _) if !keeps_holes => ranges.add(layout, index),
            (PieceKind::Hole, _) if !keeps_holes && folded != Some(index) => {}
            (_, Some(last)) if last.family == family => last.add(layout, index),
            _ => {
                let is_folded = folded == Some(index);
                let mut span = ReservationSpan { family, is_folded, ..Default::default() };
                span.add(layout, index);
                spans.push(span);
            }
        }
    }
    let seen = pieces.iter().filter(|piece| piece.content != PieceKind::Hole);
    ranges.size += reserved.unwrap_or_default().saturating_sub(seen.map(|it| it.extent.size).sum());
    if !ranges.size.is_zero() && !keeps_holes {
        spans.push(ranges);
    }
    spans
}

/// Returns the total reserved bytes and the total committed bytes. Holes count as neither.
pub fn reserved_and_committed(spans: &[ReservationSpan]) -> (Bytes, Bytes) {
    let held = spans.iter().filter(|span| span.family.is_some());
    (held.clone().map(|it| it.size).sum(), held.map(|it| it.committed).sum())
}
