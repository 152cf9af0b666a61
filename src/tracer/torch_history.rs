//! Replays PyTorch's own memory history, for versions whose allocator the library cannot track.

use gpumem_core::model::{Extent, OriginId};
use gpumem_formats::torch::{PoolId, StateEntry, TraceAction, TraceEntry, state_before_trace};

use super::allocations::Allocations;
use super::message::{RawEntry, RawStateEntry, Stack, TorchDevice};
use super::torch::TorchCache;
use super::track_writer::TrackWriter;

/// Converts the entries of PyTorch's memory history that our Python hook sent, and interns each
/// stack once.
struct EntryReader<'a> {
    stacks: &'a [Stack],
    /// This holds each stack's id, once an entry has used the stack.
    origins: Vec<Option<OriginId>>,
}

impl EntryReader<'_> {
    fn entry(&mut self, journal: &mut TrackWriter, raw: &RawEntry) -> Option<TraceEntry> {
        let origin = raw.stack.and_then(|stack| {
            let known = self.origins.get_mut(stack)?;
            Some(*known.get_or_insert_with(|| journal.history_origin(&self.stacks[stack])))
        });
        Some(TraceEntry {
            origin: origin.unwrap_or_default(),
            action: raw.action?,
            extent: Extent::new(raw.address, raw.size),
            stream: journal.stream(raw.stream),
            pool: PoolId::default(),
        })
    }

    fn state(&mut self, journal: &mut TrackWriter, held: &[RawStateEntry]) -> Vec<StateEntry> {
        let read = |raw: &RawStateEntry| {
            let entry = TraceEntry {
                pool: PoolId(raw.pool.0, raw.pool.1),
                ..self.entry(journal, &raw.entry)?
            };
            Some(StateEntry { entry, size: raw.true_size, pending: raw.is_pending })
        };
        held.iter().filter_map(read).collect()
    }
}

/// Returns what one device held as we attached. Only a program that records a history of its own has
/// stacks for that, and the rest gets the origin `unknown`.
pub fn existing_state(
    journal: &mut TrackWriter,
    (part, stacks): (&TorchDevice, &[Stack]),
    unknown: OriginId,
) -> Vec<StateEntry> {
    let origins = stacks.iter().map(|stack| stack.is_empty().then_some(unknown)).collect();
    EntryReader { stacks, origins }.state(journal, &part.state)
}

/// A free that completes at once is one entry.
fn join_frees(entries: &mut Vec<TraceEntry>) {
    entries.dedup_by(|next, request| {
        let completes = request.action == TraceAction::FreeRequested
            && next.action == TraceAction::FreeCompleted
            && request.extent.start == next.extent.start;
        if completes {
            request.action = TraceAction::FreeCompleted;
        }
        completes
    });
}

/// Brings the cache up to one device's part of a history.
pub fn replay(
    journal: &mut TrackWriter,
    driver: &mut Allocations,
    torch: &mut TorchCache,
    part: &TorchDevice,
    stacks: &[Stack],
) {
    let mut reader = EntryReader { stacks, origins: vec![None; stacks.len()] };
    let mut entries = part.entries.iter().filter_map(|raw| reader.entry(journal, raw)).collect();
    join_frees(&mut entries);
    let state = reader.state(journal, &part.state);
    if part.lost > 0 {
        torch.reconcile(
            journal,
            driver,
            &state_before_trace(&state, entries.iter().copied()),
            part.lost as u64,
        );
    }
    for entry in &entries {
        torch.apply_entry(journal, driver, entry);
    }
    torch.reconcile(journal, driver, &state, 0);
}
