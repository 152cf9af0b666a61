//! Pinned memory that rose and then stayed level.

use gpumem_core::model::{Bytes, Change, EventId, Finding, FindingKind, MemoryKind};
use gpumem_core::store::Track;

use super::memory::{LONGEST_SCAN, allocates};

/// Usage must hold through the last quarter of the program's work to count as a plateau.
const PLATEAU_PARTS: u64 = 4;
/// Less pinned memory than this is not worth a finding.
const SMALLEST_PLATEAU: Bytes = Bytes::mib(64);

/// Reports pinned memory that a traced program allocated early and then kept without adding to it.
pub fn plateau(track: &Track) -> Option<Finding> {
    if !(track.info.covers.sees_whole_program() && track.info.covers.samples) {
        return None;
    }
    let mut newest = track.events(track.all()).rev().take(LONGEST_SCAN);
    let (last, _) = newest
        .find(|&(id, it)| allocates(track, id) || matches!(it.change, Change::Transfer(_)))?;
    let last_part = EventId(last.0 * (PLATEAU_PARTS - 1) / PLATEAU_PARTS)..last + 1;
    let kept = Some(track.span(last_part)?.low.pinned).filter(|&kept| kept > SMALLEST_PLATEAU)?;
    let summary = format!(
        "{kept} of pinned host memory stayed until the program's work ended. It had levelled off, \
         as a staging pool does."
    );
    Some(Finding::new(FindingKind::Plateau, MemoryKind::Pinned, kept, summary))
}
