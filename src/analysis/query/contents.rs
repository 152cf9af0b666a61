//! Sums up the blocks inside a segment or a reserved range.

use gpumem_core::model::{Bytes, Object, ObjectKind, ObjectState};

use super::address_layout::LayoutObject;

/// The totals of the blocks inside one segment or reserved range.
#[derive(Default)]
pub struct SegmentContents<'a> {
    pub committed: Bytes,
    /// The bytes in blocks that are in use.
    pub used: Bytes,
    pub blocks: usize,
    /// The bytes in blocks that were freed but still wait for a stream.
    pub pending: Bytes,
    /// The block in use, if there is exactly one.
    pub only: Option<&'a Object>,
}

impl<'a> SegmentContents<'a> {
    pub fn of(whole: &Object, children: &'a [LayoutObject]) -> Self {
        let mut contents = Self { committed: whole.committed, ..Self::default() };
        for child in children.iter().map(|child| &child.object) {
            contents.committed += child.committed;
            match (child.kind, child.state) {
                (ObjectKind::Segment, _) => {}
                (_, ObjectState::Pending) => contents.pending += child.size,
                _ => {
                    contents.used += child.size;
                    contents.blocks += 1;
                    contents.only = (contents.blocks == 1).then_some(child);
                }
            }
        }
        contents
    }
}
