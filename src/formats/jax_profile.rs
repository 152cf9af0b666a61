//! Reads the pprof file of live arrays that `jax.profiler.save_device_memory_profile` writes.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};
use gpumem_core::model::{
    Address, Bytes, Extent, FastMap, Object, ObjectKind, TrackInfo, TrackSource,
};
use gpumem_core::store::{History, Journal};
use prost::Message;

/// The size limit in bytes. Decoding can take 40 times a file's size. A real profile has one sample
/// per stack, and stays far below this.
pub const MAX_FILE_SIZE: u64 = 32 << 20;
/// Beyond this many objects, a sample's equal buffers are shown as one.
const MAX_OBJECTS: u64 = 1_000_000;
/// A sanity limit, far above any real machine, since each device becomes a track.
const MAX_DEVICES: usize = 1024;
/// Python's default limit on recursion.
const MAX_STACK_DEPTH: usize = 1000;

/// The fields that we read of pprof's top-level `Profile` message.
#[derive(Message)]
struct PprofProfile {
    #[prost(message, repeated, tag = 2)]
    samples: Vec<PprofSample>,
    #[prost(message, repeated, tag = 4)]
    locations: Vec<PprofLocation>,
    #[prost(message, repeated, tag = 5)]
    functions: Vec<PprofFunction>,
    #[prost(string, repeated, tag = 6)]
    strings: Vec<String>,
}

/// pprof's `Sample` message: the live buffers that share one stack and one set of labels.
#[derive(Message)]
struct PprofSample {
    #[prost(uint64, repeated, tag = 1)]
    locations: Vec<u64>,
    /// The number of buffers, then their total size in bytes.
    #[prost(int64, repeated, tag = 2)]
    values: Vec<i64>,
    #[prost(message, repeated, tag = 3)]
    labels: Vec<PprofLabel>,
}

/// pprof's `Label` message. Its key and value are indexes into the string table.
#[derive(Message)]
struct PprofLabel {
    #[prost(uint64, tag = 1)]
    key: u64,
    #[prost(uint64, tag = 2)]
    text: u64,
}

/// pprof's `Line` message: a function id and a source line number.
#[derive(Message)]
struct PprofLine {
    #[prost(uint64, tag = 1)]
    function: u64,
    #[prost(uint64, tag = 2)]
    number: u64,
}

/// pprof's `Location` message: one stack frame, which samples refer to by id.
#[derive(Message)]
struct PprofLocation {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(message, repeated, tag = 4)]
    lines: Vec<PprofLine>,
}

/// pprof's `Function` message. Its name and file are indexes into the string table.
#[derive(Message)]
struct PprofFunction {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(uint64, tag = 2)]
    name: u64,
    #[prost(uint64, tag = 4)]
    file: u64,
}

impl PprofProfile {
    fn string(&self, index: u64) -> &str {
        self.strings.get(index as usize).map_or("", String::as_str)
    }

    /// Returns the value of a sample's label, or an empty string if it has none.
    fn label(&self, sample: &PprofSample, key: &str) -> &str {
        let label = sample.labels.iter().find(|label| self.string(label.key) == key);
        label.map_or("", |label| self.string(label.text))
    }
}

fn open_track(track: usize, device: &str) -> Journal {
    let note = "A profile lists live arrays only: no temporaries, pool, addresses or times. An \
        XLA dump shows the temporaries.";
    let info = TrackInfo { label: device.into(), ..TrackInfo::new(TrackSource::Profile) };
    Journal::new(track as u32, TrackInfo { notes: vec![note.into()], ..info })
}

pub fn read(bytes: &[u8]) -> Result<History> {
    let profile = PprofProfile::decode(bytes).map_err(|error| {
        anyhow!("this is a damaged JAX profile, or binary data of another kind ({error})")
    })?;
    let has = |word: &str| profile.strings.iter().any(|known| known == word);
    let is_of_memory = has("allocations") && has("space");
    ensure!(is_of_memory, "this is not a JAX device memory profile, or it is cut off");
    let samples = profile.samples.len() as u64;
    ensure!(samples <= MAX_OBJECTS, "a profile may have at most {MAX_OBJECTS} samples");
    let functions: FastMap<_, _> =
        profile.functions.iter().map(|function| (function.id, function)).collect();
    let lines = profile.locations.iter().filter_map(|it| Some((it.id, it.lines.first()?)));
    let lines: FastMap<_, _> = lines.collect();

    let mut history = History::default();
    let mut journals = BTreeMap::new();
    let mut objects = 0;
    for sample in &profile.samples {
        let &[count, size] = &sample.values[..] else { continue };
        // The only other kind of sample is a compiled executable.
        let is_buffer = matches!(profile.label(sample, "kind"), "buffer" | "");
        if !is_buffer || count < 1 || size < 0 {
            continue;
        }
        let track = journals.len();
        ensure!(track <= MAX_DEVICES, "it names more than {MAX_DEVICES} devices");
        let device = profile.label(sample, "device");
        let journal = journals.entry(device).or_insert_with(|| open_track(track, device));
        let frame = |id| {
            let line = lines.get(id)?;
            let function = functions.get(&line.function)?;
            let name = profile.string(function.name);
            Some(journal.frame(name, profile.string(function.file), line.number as u32))
        };
        let frames = sample.locations.iter().take(MAX_STACK_DEPTH).filter_map(frame).collect();
        let origin = journal.origin("", frames);

        let count = count as u64;
        let size = size as u64;
        let can_split = size.is_multiple_of(count) && objects + count <= MAX_OBJECTS;
        let blocks = if can_split { count } else { 1 };
        objects += blocks;
        let extent = Extent::new(Address::NULL, Bytes(size / blocks));
        for _ in 0..blocks {
            journal.add(Object { origin, ..Object::backed(ObjectKind::Block, extent) });
        }
        history.extend(journal.drain());
    }
    if journals.is_empty() {
        history.extend(open_track(0, "no live arrays").drain());
    }
    Ok(history)
}
