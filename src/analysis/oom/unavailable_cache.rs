//! Memory in PyTorch's cache that a request may not use: other private pools' and other streams'.

use gpumem_core::model::{Bytes, Object, ObjectKind, Oom, PoolKind, Symbol, TorchSettings};
use gpumem_core::store::Moment;

use crate::query::address_layout::{AddressLayout, LayoutObject, PieceKind};

/// The memory in PyTorch's cache that a failed request was not allowed to use, because it belongs
/// to another private pool or another stream.
#[derive(Clone, Copy, Default)]
pub struct UnavailableCache {
    /// Memory committed by the private pools of CUDA graphs and `MemPool`s, excluding the request's
    /// own pool.
    pub private_committed: Bytes,
    /// The idle part of `private_committed`.
    pub private_idle: Bytes,
    /// The size of an idle piece that would have served the request if it had been on the request's
    /// stream.
    pub on_other_stream: Option<Bytes>,
}

impl UnavailableCache {
    pub fn of(oom: &Oom, moment: Option<Moment>) -> Self {
        let circumstances = oom.circumstances;
        let cache = oom.allocator.as_ref().filter(|state| state.kind == Some(PoolKind::Torch));
        let moment = moment.filter(|moment| moment.track.info.covers.blocks);
        let Some((cache, moment)) = cache.zip(moment) else {
            let private_committed = circumstances.in_private_pools.unwrap_or_default();
            return Self { private_committed, ..Self::default() };
        };
        let is_private = |segment: &Object| {
            segment.private_pool().is_some_and(|pool| pool != circumstances.private_pool)
        };
        let mut private_committed = Bytes::ZERO;
        let mut private_used = Bytes::ZERO;
        // No sandbox command creates a private pool, so a script's objects need not be scanned.
        let objects = (!moment.track.info.covers.is_rerunnable()).then(|| moment.objects());
        let objects = objects.into_iter().flatten().map(|alive| alive.object);
        for object in objects.filter(|object| object.pool == cache.pool) {
            let segment = || Some(moment.object(object.parent?)?.object);
            match object.kind {
                ObjectKind::Segment if is_private(object) => private_committed += object.committed,
                ObjectKind::Block if segment().is_some_and(is_private) => {
                    private_used += object.size
                }
                _ => {}
            }
        }
        let private_idle = private_committed.saturating_sub(private_used);
        let has_piece = cache.largest_idle >= oom.requested;
        let on_other_stream = has_piece.then(|| on_other_stream(oom, moment, cache.pool)).flatten();
        Self { private_committed, private_idle, on_other_stream }
    }
}

/// Returns the size of the largest idle piece in another stream's cache, if it could hold the
/// request.
///
/// PyTorch would have used a large enough piece of the request's own stream unless
/// `max_split_size_mb` forbade it, so streams are compared only when that option is set.
fn on_other_stream(oom: &Oom, moment: Moment, pool: Symbol) -> Option<Bytes> {
    let circumstances = oom.circumstances;
    let conf = &moment.pools().find(|it| it.name == pool)?.settings;
    let (settings, _) = TorchSettings::parse_lenient(conf);
    let request = settings.round(oom.requested?);
    if TorchSettings::is_small(request) || circumstances.private_pool != Symbol::default() {
        return None;
    }
    let is_other = |LayoutObject { object: segment, .. }: &LayoutObject| {
        let is_shared = segment.pool == pool && segment.private_pool().is_none();
        let is_apart = settings.max_split == Bytes::MAX
            || circumstances.stream.is_some_and(|stream| stream != segment.stream);
        is_shared && is_apart && segment.size > TorchSettings::SMALL_SEGMENT
    };
    let layout = AddressLayout::of(moment);
    let idle = layout.pieces().iter().filter(|piece| piece.content == PieceKind::Idle);
    let pieces = idle.filter(|piece| layout.root_of(piece).is_some_and(is_other));
    pieces.map(|piece| piece.extent.size).max().filter(|&size| size >= request)
}
