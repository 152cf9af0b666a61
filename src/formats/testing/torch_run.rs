//! Writes the history of a made-up PyTorch program, with our model of the allocator serving it.

use gpumem_core::model::{
    Address, Annotation, Bytes, Change, Extent, FastMap, OriginId, TorchSettings, TrackInfo,
    TrackSource,
};
use gpumem_core::store::{History, Journal};
use gpumem_driver::allocators::{Allocator, TorchAllocator};
use gpumem_driver::{Call, Driver, DriverError, Handle};

use crate::torch::{PoolId, TorchCacheMirror, TraceAction, TraceEntry};

/// A driver that notes its segments as they come and go.
struct Gpu {
    free: Bytes,
    next: Address,
    segments: FastMap<Address, Bytes>,
    calls: Vec<(TraceAction, Extent)>,
}

impl Driver for Gpu {
    fn call(&mut self, call: Call) -> Result<u64, DriverError> {
        match call {
            Call::Alloc(size) if size > self.free => return Err(DriverError::OUT_OF_MEMORY),
            Call::Alloc(size) => {
                self.free -= size;
                self.next = self.next.saturating_sub(size);
                self.segments.insert(self.next, size);
                self.calls.push((TraceAction::SegmentAlloc, Extent::new(self.next, size)));
            }
            Call::Free(start) => {
                self.free += self.segments[&start];
                self.calls
                    .push((TraceAction::SegmentFree, Extent::new(start, self.segments[&start])));
            }
            _ => {}
        }
        Ok(self.next.0)
    }
}

pub struct TorchRun {
    gpu: Gpu,
    allocator: TorchAllocator,
    journal: Journal,
    cache: TorchCacheMirror,
}

impl TorchRun {
    pub fn under(gpu: Bytes) -> Self {
        let info = TrackInfo { device_total: Some(gpu), ..TrackInfo::new(TrackSource::Snapshot) };
        let mut journal = Journal::new(0, info);
        Self {
            gpu: Gpu {
                free: gpu,
                next: Address(1 << 44),
                segments: FastMap::default(),
                calls: Vec::new(),
            },
            allocator: TorchAllocator::new(TorchSettings::default(), gpu, None),
            cache: TorchCacheMirror::new(&mut journal, ""),
            journal,
        }
    }

    fn enter(&mut self, action: TraceAction, extent: Extent, origin: OriginId) {
        self.journal.now = self.journal.now + std::time::Duration::from_millis(1);
        let entry = TraceEntry { action, extent, stream: 0, origin, pool: PoolId::default() };
        if let Some(oom) = self.cache.apply(&mut self.journal, &entry) {
            self.journal.event(Change::Oom(Box::new(oom)));
        }
    }

    /// `stack` has the outermost frame first, as in "a.py:3 main > b.py:7 step". An OOM gives `None`.
    pub fn alloc(&mut self, stack: &str, mebibytes: u64) -> Option<Extent> {
        let frames = stack.rsplit(" > ").filter_map(|frame| {
            let (place, function) = frame.split_once(' ')?;
            let (file, line) = place.split_once(':')?;
            Some(self.journal.frame(function, file, line.parse().ok()?))
        });
        let frames = frames.collect();
        let origin = self.journal.origin("", frames);
        let size = Bytes::mib(mebibytes);
        let block = self.allocator.allocate(&mut self.gpu, size, Handle(0)).ok();
        for (action, extent) in std::mem::take(&mut self.gpu.calls) {
            self.enter(action, extent, origin);
        }
        let (action, start) = match block {
            Some(block) => (TraceAction::Alloc, block.start),
            None => (TraceAction::OutOfMemory, Address(self.gpu.free.0)),
        };
        self.enter(action, Extent::new(start, size), origin);
        block
    }

    pub fn free(&mut self, blocks: impl IntoIterator<Item = Extent>) {
        for block in blocks {
            self.allocator.free(&mut self.gpu, block.start, Handle(0)).unwrap();
            self.enter(TraceAction::FreeCompleted, block, OriginId::default());
        }
    }

    pub fn lose_events(&mut self) {
        self.journal.now = self.journal.now + std::time::Duration::from_secs(1);
        self.journal.event(Change::Gap(Some(1000)));
    }

    pub fn annotate(&mut self, block: Option<Extent>, annotation: Annotation) {
        let object = *self.cache.block_at(block.unwrap().start).unwrap();
        self.journal.annotate(&object, annotation);
    }

    /// On a GPU of 100 MiB: a small block pins a large segment, and a larger request fails.
    pub fn fragment_and_fail(&mut self) {
        let large = self.alloc("a.py:2 f", 60);
        self.free(large);
        self.alloc("a.py:3 f", 2);
        assert_eq!(self.alloc("a.py:4 f", 70), None);
    }

    pub fn history(mut self) -> History {
        let mut history = History::default();
        history.extend(self.journal.drain());
        history
    }
}
