//! Adds up the live blocks by the lines of source that allocated them.

use std::collections::BTreeMap;

use gpumem_core::model::{Bytes, FastMap, NameTable, ObjectKind, OriginId, StackId, Symbol};
use gpumem_core::store::{LiveObject, Moment};

use super::stack::user_line;
use crate::query::{BANDS, Grouping, OwnerBands, TrackAnalysis, holders};

/// The live bytes that were allocated under one line, as requested.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LineBytes {
    pub function: Symbol,
    /// The bytes of each owner, at the index of its band.
    pub bands: [Bytes; BANDS],
}

impl LineBytes {
    pub fn total(&self) -> Bytes {
        self.bands.iter().copied().sum()
    }
}

/// Returns a stack for each of the user's lines that have live blocks, with their bytes, the largest
/// first. Unlike in the gutter, a block counts only for its innermost line.
pub fn largest_lines(moment: Moment, analysis: &TrackAnalysis) -> Vec<(OriginId, Bytes)> {
    let names = &moment.track.names;
    let mut lines = FastMap::default();
    // A block of autograd's thread counts for the line that called `backward`.
    let mut place_of = |alive: LiveObject| {
        let mut with_line = |origin| {
            let line = || user_line(names, origin).map(|it| (it.file, it.line));
            Some((origin, (*lines.entry(origin).or_insert_with(line))?))
        };
        with_line(alive.object.origin).or_else(|| with_line(analysis.backward_origin(alive.born)?))
    };
    let totals = holders(moment, Grouping::Role, |alive| Some(place_of(alive)?.1));
    totals.iter().filter_map(|it| Some((place_of(it.largest)?.0, it.size))).collect()
}

/// Finds the frames of one file in any stack of a track, without walking the stack's other frames.
#[derive(Default)]
pub struct FileIndex {
    pub file: String,
    /// This maps each `StackId` to the part of that stack which ends at its innermost frame in `file`.
    /// A stack with no frame in `file` maps to the empty stack.
    nearest: Vec<StackId>,
}

impl FileIndex {
    pub fn new(file: &str) -> Self {
        Self { file: file.into(), nearest: vec![StackId::default()] }
    }

    fn nearest(&self, stack: StackId) -> StackId {
        self.nearest.get(stack.0 as usize).copied().unwrap_or_default()
    }

    fn catch_up(&mut self, names: &NameTable) {
        for node in names.stacks().iter().skip(self.nearest.len().saturating_sub(1)) {
            let own = StackId(self.nearest.len() as u32);
            let is_in_file = names.text(node.frame.file) == self.file;
            self.nearest.push(if is_in_file { own } else { self.nearest(node.caller) });
        }
    }

    /// Returns the live bytes by line. A block counts once for each line of the file in its stack,
    /// and a block of autograd's thread for the line that called `backward`.
    pub fn line_bytes(
        &mut self,
        moment: Moment,
        analysis: &TrackAnalysis,
        bands: &OwnerBands,
    ) -> BTreeMap<u32, LineBytes> {
        let names = &moment.track.names;
        self.catch_up(names);
        let mut has_lines = FastMap::default();
        let mut by_frame = FastMap::<StackId, [Bytes; BANDS]>::default();
        for alive in moment.objects() {
            let (object, own) = (alive.object, alive.object.origin);
            if !matches!(object.kind, ObjectKind::Block | ObjectKind::Managed) {
                continue;
            }
            let mut frame = self.nearest(names.stack(own));
            if frame == StackId::default()
                && let Some(caller) = analysis.backward_origin(alive.born)
                && !*has_lines.entry(own).or_insert_with(|| user_line(names, own).is_some())
            {
                frame = self.nearest(names.stack(caller));
            }
            by_frame.entry(frame).or_default()[bands.of_block(alive.born).index()] +=
                Grouping::Role.charge(object);
        }
        let mut lines = BTreeMap::<u32, LineBytes>::new();
        let mut counted = Vec::new();
        for (innermost, sizes) in by_frame {
            counted.clear();
            let callers = std::iter::successors(names.node(innermost), |it| {
                names.node(self.nearest(it.caller))
            });
            for frame in callers.map(|node| node.frame) {
                // A recursive function has one line many times in a stack.
                if !counted.contains(&frame.line) {
                    counted.push(frame.line);
                    let line = lines.entry(frame.line).or_default();
                    line.function = frame.function;
                    line.bands.iter_mut().zip(sizes).for_each(|(sum, size)| *sum += size);
                }
            }
        }
        lines.retain(|_, line| !line.total().is_zero());
        lines
    }
}
