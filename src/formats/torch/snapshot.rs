//! The file that `torch.cuda.memory._dump_snapshot` writes, from PyTorch 2.0 on.

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;

use anyhow::{Result, ensure};

use super::entry::{Action, Held, TraceEntry};
use super::fields::{Fields, WORDS, number, pool_id};
use super::import::{Device, Importer};
use super::pickle::{self, Heap, Node, Value};
use crate::model::{Address, Bytes, Extent, MIB, OriginId, Source, TorchSettings, TrackInfo, text};
use crate::store::{History, Journal};

/// Far more than a machine has. Each device costs a track.
const MOST_DEVICES: usize = 1024;
/// The values of `max_split_size`, in MiB, that someone set. PyTorch takes none below its large
/// segment of 20 MiB, and one beyond any card means no limit.
const SET_MAX_SPLIT_MIB: Range<u64> = 20..1 << 30;

pub fn read_snapshot(input: impl Read) -> Result<History> {
    let mut heap = Heap::with_words(&WORDS);
    let mut fields = Fields::default();
    let top = pickle::read(input, &mut heap, &mut fields)?;
    let devices = read_devices(top, &heap, &mut fields)?;

    let mut final_state = devices.values().flat_map(|device| &device.own.last);
    let is_expandable = fields.entries.iter().any(|entry| entry.action == Some(Action::SegmentMap))
        || final_state.any(|held| held.entry.action == Action::SegmentMap);
    let conf = conf(&heap, heap.get(top, "allocator_settings"), is_expandable);
    heap.keep_only_text();

    let mut history = History::default();
    for ((index, device), track) in devices.into_iter().zip(0..) {
        let info = TrackInfo {
            label: format!("cuda:{index}"),
            device: Some(index),
            ..TrackInfo::new(Source::Snapshot)
        };
        Importer::new(Journal::new(track, info), &mut history, &heap, &fields).run(&device, &conf);
    }
    Ok(history)
}

/// At least one, by index.
fn read_devices(top: Value, heap: &Heap, fields: &mut Fields) -> Result<BTreeMap<u32, Device>> {
    // `torch.cuda.memory_snapshot()` gives the segments alone.
    let is_bare =
        heap.list(top).first().is_some_and(|&first| heap.get(first, "total_size") != Value::None);
    let segments = if is_bare { top } else { heap.get(top, "segments") };
    ensure!(
        matches!(heap.node(segments), Some(Node::List(_) | Node::EmptyList)),
        "this pickle has no `segments`, so it is not a memory snapshot; a model checkpoint, perhaps"
    );
    // A hostile file could list one shared object over and over.
    let mut budget = heap.container_count();
    let mut spend = |count: usize| {
        ensure!(count <= budget, "it repeats shared objects as no snapshot does");
        budget -= count;
        Ok(())
    };
    let mut devices = BTreeMap::<u32, Device>::new();
    for &segment in heap.list(segments) {
        spend(1 + heap.list(heap.get(segment, "blocks")).len())?;
        let index = number(heap.get(segment, "device")) as u32;
        read_segment(segment, heap, fields, &mut devices.entry(index).or_default().own.last);
    }
    for (&trace, index) in heap.list(heap.get(top, "device_traces")).iter().zip(0..) {
        let entries = heap.list(trace);
        if entries.is_empty() {
            continue;
        }
        spend(entries.len())?;
        devices.entry(index).or_default().own.trace =
            entries.iter().filter_map(|&entry| Fields::position(entry, heap)).collect();
    }
    ensure!(devices.len() <= MOST_DEVICES, "it names more than {MOST_DEVICES} devices");

    // Pinned memory belongs to no device, so it is shown with the first.
    let first = devices.keys().next().copied().unwrap_or(0);
    let host = &mut devices.entry(first).or_default().host;
    for &segment in heap.list(heap.get(top, "host_segments")) {
        spend(1 + heap.list(heap.get(segment, "blocks")).len())?;
        read_segment(segment, heap, fields, &mut host.last);
    }
    let entries = heap.list(heap.get(top, "host_traces"));
    spend(entries.len())?;
    host.trace = entries.iter().filter_map(|&entry| Fields::position(entry, heap)).collect();
    Ok(devices)
}

fn read_segment(segment: Value, heap: &Heap, fields: &mut Fields, state: &mut Vec<Held>) {
    let size = |object, key| Bytes(number(heap.get(object, key)));
    let stack = |object| OriginId(Fields::stack(heap.get(object, "frames"), heap));
    let mut at = Address(number(heap.get(segment, "address")));
    let stream = fields.stream(heap.get(segment, "stream"));
    let action = if heap.get(segment, "is_expandable") == Value::Bool(true) {
        Action::SegmentMap
    } else {
        Action::SegmentAlloc
    };
    let entry = TraceEntry {
        action,
        extent: Extent::new(at, size(segment, "total_size")),
        stream,
        origin: stack(segment),
        pool: pool_id(heap.get(segment, "segment_pool_id"), heap),
    };
    state.push(Held { entry, size: None, pending: false });
    for &block in heap.list(heap.get(segment, "blocks")) {
        // In 2.0 a block has no address, and its stack and request are in a list of their own.
        let past = heap.list(heap.get(block, "history")).first().copied().unwrap_or(Value::None);
        let status = heap.text(heap.get(block, "state"));
        if status.starts_with("active") {
            let sizes =
                [size(block, "requested_size"), size(past, "real_size"), size(block, "size")];
            let requested = sizes.into_iter().find(|size| !size.is_zero()).unwrap_or_default();
            let entry = TraceEntry {
                action: Action::Alloc,
                extent: Extent::new(at, requested),
                // Whichever has a stack, since no stack is 0.
                origin: stack(block).max(stack(past)),
                ..entry
            };
            state.push(Held {
                entry,
                size: Some(size(block, "size")),
                pending: status != "active_allocated",
            });
        }
        at = at + size(block, "size");
    }
}

/// The settings as a string. Those set at run time show only in the separate fields, and before 2.2
/// not at all.
fn conf(heap: &Heap, settings: Value, is_expandable: bool) -> String {
    let field = |key| heap.get(settings, key);
    let text = heap.text(field("PYTORCH_CUDA_ALLOC_CONF"));
    let (stated, _) = TorchSettings::recorded(text);
    let mut parts = Vec::from_iter((!text.is_empty()).then(|| text::clean(text).into_owned()));
    if (is_expandable || field("expandable_segments") == Value::Bool(true)) && !stated.expandable {
        parts.push("expandable_segments:True".into());
    }
    let max_split = number(field("max_split_size")) / MIB.0;
    if SET_MAX_SPLIT_MIB.contains(&max_split) && stated.max_split == Bytes::MAX {
        parts.push(format!("max_split_size_mb:{max_split}"));
    }
    parts.join(",")
}
