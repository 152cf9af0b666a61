//! Reads the pickle that `torch.cuda.memory._dump_snapshot` writes, from PyTorch 2.0 on.

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;

use anyhow::{Result, anyhow, ensure};
use gpumem_core::model::{
    Address, Bytes, Extent, MIB, OriginId, TorchSettings, TrackInfo, TrackSource, text,
};
use gpumem_core::store::{History, Journal};
use strum::VariantNames;

use super::device::SnapshotDevice;
use super::entry::{StateEntry, TraceAction, TraceEntry};
use super::import::SnapshotImporter;
use super::pickle::{PickleHeap, PickleValue, Unpickler, ValueTag};
use super::pipeline::{BatchSender, run_pipeline};
use super::tables::{DictKey, SnapshotTables};
use super::traces::{SharedEntryChunks, SnapshotTrace};

/// Bytes go to the parser in batches of this size, which a core's own cache holds.
const BATCH: usize = 256 << 10;
/// A sanity limit, far above any real machine, since each device becomes a track.
const MAX_DEVICES: usize = 1024;
/// The values of `max_split_size`, in MiB, that mean the user set it. PyTorch accepts none below
/// its 20 MiB large segment, and one larger than any GPU means no limit.
const SET_MAX_SPLIT_MIB: Range<u64> = 20..1 << 30;

pub fn read_snapshot(input: impl Read) -> Result<History> {
    let mut unpickler = Unpickler::new(PickleHeap::with_strings(DictKey::VARIANTS));
    let top = parse(input, &mut unpickler)?;
    let Unpickler { mut heap, condenser: mut tables, objects, .. } = unpickler;
    let devices = read_devices(top, &heap, &mut tables, VisitBudget(objects))?;

    let mut final_state = devices.values().flat_map(|device| &device.own.final_state);
    let is_expandable =
        tables.has_maps || final_state.any(|held| held.entry.action == TraceAction::SegmentMap);
    let conf = conf(&heap, heap.get(top, "allocator_settings"), is_expandable);
    heap.keep_only_text();

    let import = |outbox: &BatchSender<_>| {
        for ((index, device), track) in devices.into_iter().zip(0..) {
            let info = TrackInfo {
                label: format!("cuda:{index}"),
                device: Some(index),
                ..TrackInfo::new(TrackSource::Snapshot)
            };
            SnapshotImporter::new(Journal::new(track, info), outbox, &heap, &tables)
                .run(device, &conf);
        }
    };
    let mut history = History::default();
    run_pipeline(import, |records| {
        history.extend(records.drain(..));
        true
    })?;
    Ok(history)
}

/// Returns the pickle's top-level value. The input is read and decompressed on one thread while
/// another parses it.
fn parse(mut input: impl Read, unpickler: &mut Unpickler<SnapshotTables>) -> Result<PickleValue> {
    let read = |outbox: &BatchSender<u8>| {
        let mut batch = Vec::new();
        loop {
            batch.reserve_exact(BATCH);
            let count = input.by_ref().take(BATCH as u64).read_to_end(&mut batch);
            let count = count.map_err(|error| anyhow!("it cannot be read to its end: {error}"))?;
            if !outbox.send(&mut batch) || count < BATCH {
                return anyhow::Ok(());
            }
        }
    };
    let mut top = Ok(None);
    let reading = run_pipeline(read, |bytes| {
        top = unpickler.feed(bytes);
        matches!(top, Ok(None))
    })?;
    // What follows the pickle's end does not matter.
    if let Some(top) = top? {
        return Ok(top);
    }
    reading.and(Err(anyhow!("the pickle is cut off")))
}

/// The number of pickle objects that may still be visited. It stops a hostile file that lists one
/// shared object over and over.
struct VisitBudget(usize);

impl VisitBudget {
    fn spend(&mut self, count: usize) -> Result<()> {
        ensure!(count <= self.0, "it repeats shared objects as no snapshot does");
        self.0 -= count;
        Ok(())
    }
}

/// Returns each device's data, keyed by device index. There is always at least one.
fn read_devices(
    top: PickleValue,
    heap: &PickleHeap,
    tables: &mut SnapshotTables,
    mut budget: VisitBudget,
) -> Result<BTreeMap<u32, SnapshotDevice>> {
    // `torch.cuda.memory_snapshot()` gives the segments alone.
    let is_segment = |&value: &PickleValue| heap.get(value, "total_size") != PickleValue::NONE;
    let is_bare = heap.list(top).first().is_some_and(is_segment);
    let segments = if is_bare { top } else { heap.get(top, "segments") };
    ensure!(
        segments.is(ValueTag::List) || segments.is(ValueTag::EmptyList),
        "this pickle has no `segments`, so it is not a memory snapshot; a model checkpoint, perhaps"
    );
    let entries = std::mem::take(&mut tables.entries).share();
    let mut devices = BTreeMap::<u32, SnapshotDevice>::new();
    for &segment in heap.list(segments) {
        budget.spend(1 + heap.list(heap.get(segment, "blocks")).len())?;
        let index = heap.get(segment, "device").number() as u32;
        read_segment(segment, heap, tables, &mut device_at(&mut devices, index)?.own.final_state);
    }
    for (&list, index) in heap.list(heap.get(top, "device_traces")).iter().zip(0..) {
        let trace = read_trace(list, heap, tables, &entries, &mut budget)?;
        if !trace.is_empty() || !heap.list(list).is_empty() {
            device_at(&mut devices, index)?.own.trace = trace;
        }
    }

    // Pinned memory belongs to no device, so it is shown with the first.
    let first = devices.keys().next().copied().unwrap_or(0);
    let host = &mut devices.entry(first).or_default().host;
    for &segment in heap.list(heap.get(top, "host_segments")) {
        budget.spend(1 + heap.list(heap.get(segment, "blocks")).len())?;
        read_segment(segment, heap, tables, &mut host.final_state);
    }
    host.trace = read_trace(heap.get(top, "host_traces"), heap, tables, &entries, &mut budget)?;
    Ok(devices)
}

fn device_at(
    devices: &mut BTreeMap<u32, SnapshotDevice>,
    index: u32,
) -> Result<&mut SnapshotDevice> {
    ensure!(
        devices.len() < MAX_DEVICES || devices.contains_key(&index),
        "it has more than {MAX_DEVICES} devices, which is the limit for a snapshot"
    );
    Ok(devices.entry(index).or_default())
}

fn read_trace(
    list: PickleValue,
    heap: &PickleHeap,
    tables: &SnapshotTables,
    entries: &SharedEntryChunks,
    budget: &mut VisitBudget,
) -> Result<SnapshotTrace> {
    let ranges = tables.entry_ranges(list, heap)?;
    let count: usize = ranges.iter().map(Range::len).sum();
    budget.spend(count.max(heap.list(list).len()))?;
    entries.trace(&ranges)
}

fn read_segment(
    segment: PickleValue,
    heap: &PickleHeap,
    tables: &mut SnapshotTables,
    state: &mut Vec<StateEntry>,
) {
    let size = |object, key| Bytes(heap.get(object, key).number());
    let stack = |object| OriginId(SnapshotTables::stack(heap.get(object, "frames")));
    let mut at = Address(heap.get(segment, "address").number());
    let stream = tables.stream(heap.get(segment, "stream"));
    let is_expandable = heap.get(segment, "is_expandable") == PickleValue::TRUE;
    let action = if is_expandable { TraceAction::SegmentMap } else { TraceAction::SegmentAlloc };
    let entry = TraceEntry {
        action,
        extent: Extent::new(at, size(segment, "total_size")),
        stream,
        origin: stack(segment),
        pool: tables.pool(heap.get(segment, "segment_pool_id")),
    };
    state.push(StateEntry { entry, size: None, pending: false });
    for &block in heap.list(heap.get(segment, "blocks")) {
        // In 2.0 a block has no address, and its stack and request are in a list of their own.
        let past =
            heap.list(heap.get(block, "history")).first().copied().unwrap_or(PickleValue::NONE);
        let status = heap.text(heap.get(block, "state"));
        if status.starts_with("active") {
            let sizes =
                [size(block, "requested_size"), size(past, "real_size"), size(block, "size")];
            let requested = sizes.into_iter().find(|size| !size.is_zero()).unwrap_or_default();
            let entry = TraceEntry {
                action: TraceAction::Alloc,
                extent: Extent::new(at, requested),
                // A missing stack is 0, so `max` picks the one that is present.
                origin: stack(block).max(stack(past)),
                ..entry
            };
            let pending = status != "active_allocated";
            state.push(StateEntry { entry, size: Some(size(block, "size")), pending });
        }
        at = at + size(block, "size");
    }
}

/// Returns the allocator settings as a `PYTORCH_CUDA_ALLOC_CONF` string. Settings changed at run
/// time appear only in separate fields, and not at all before PyTorch 2.2.
fn conf(heap: &PickleHeap, settings: PickleValue, is_expandable: bool) -> String {
    let field = |key| heap.get(settings, key);
    let text = &heap.text(field("PYTORCH_CUDA_ALLOC_CONF"));
    let (stated, _) = TorchSettings::parse_lenient(text);
    let mut parts = Vec::from_iter((!text.is_empty()).then(|| text::clean(text).into_owned()));
    if (is_expandable || field("expandable_segments") == PickleValue::TRUE) && !stated.expandable {
        parts.push("expandable_segments:True".into());
    }
    let max_split = field("max_split_size").number() / MIB.0;
    if SET_MAX_SPLIT_MIB.contains(&max_split) && stated.max_split == Bytes::MAX {
        parts.push(format!("max_split_size_mb:{max_split}"));
    }
    parts.join(",")
}
