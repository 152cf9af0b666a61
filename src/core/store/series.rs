//! Keeps samples and inventories bounded, by lowering the resolution of the older ones.

use super::track::Track;
use crate::model::{Bytes, GpuInventory, Reading, Sample};

/// The most samples that a track keeps, which is several for each column of the widest timeline.
const MAX_SAMPLES: usize = 2048;
/// When the series is full, this many of the oldest samples are merged into at most `SLICES`.
const OLDER_SAMPLES: usize = MAX_SAMPLES * 3 / 4;
const SLICES: u64 = MAX_SAMPLES as u64 / 4;

/// Fewer inventories are kept than samples, since each lists every process.
const MAX_INVENTORIES: usize = MAX_SAMPLES / 2;
const OLDER_INVENTORIES: usize = MAX_INVENTORIES * 3 / 4;
/// Each time slice keeps two inventories.
const INVENTORY_SLICES: u64 = MAX_INVENTORIES as u64 / 4;

/// Appends an inventory. If the series is full, each equal slice of the older time keeps only its
/// fullest inventory, so that a spike survives, and its last, which is valid until the next.
pub(super) fn push_inventory(inventories: &mut Vec<GpuInventory>, mut inventory: GpuInventory) {
    if inventories.len() >= MAX_INVENTORIES {
        let start = inventories[0].time.0;
        let slice = (inventories[OLDER_INVENTORIES].time.0 - start) / INVENTORY_SLICES + 1;
        let slice_of = |inventory: &GpuInventory| (inventory.time.0 - start) / slice;
        let used = |inventory: &GpuInventory| {
            inventory.gpus.iter().filter_map(|gpu| gpu.used).sum::<Bytes>()
        };
        let mut stays = Vec::new();
        for alike in inventories[..OLDER_INVENTORIES].chunk_by(|a, b| slice_of(a) == slice_of(b)) {
            let fullest = (0..alike.len()).max_by_key(|&index| used(&alike[index]));
            let last = alike.len() - 1;
            stays.extend((0..=last).map(|index| index == last || Some(index) == fullest));
        }
        // The first says when watching began.
        stays[0] = true;
        let mut stays = stays.into_iter();
        inventories.retain(|_| stays.next().unwrap_or(true));
    }
    inventory.time =
        inventory.time.max(inventories.last().map(|last| last.time).unwrap_or_default());
    inventories.push(inventory);
}

/// Merges two samples into one. It keeps the higher figures, so that a spike survives downsampling.
fn merged(earlier: Sample, later: Sample) -> Sample {
    let a = earlier.reading;
    let b = later.reading;
    let fuller = if b.device_used >= a.device_used { b } else { a };
    let reading = Reading {
        process_device: a.process_device.max(b.process_device),
        address_space: a.address_space.max(b.address_space),
        host_rss: a.host_rss.max(b.host_rss),
        pinned: a.pinned.max(b.pinned),
        ..fuller
    };
    Sample { time: earlier.time, reading }
}

impl Track {
    pub(super) fn push_sample(&mut self, mut sample: Sample) {
        if self.samples.len() >= MAX_SAMPLES {
            self.downsample();
        }
        // A live process always has resident memory, so zero means that it was sampled while
        // exiting.
        let reading = &mut sample.reading;
        if reading.host_rss.take_if(|resident| resident.is_zero()).is_some() {
            reading.address_space.take_if(|size| size.is_zero());
        }
        sample.time =
            sample.time.max(self.samples.last().map(|last| last.time).unwrap_or_default());
        self.samples.push(sample);
    }

    /// Merges the older samples into even slices of time, so that the whole period keeps its shape.
    fn downsample(&mut self) {
        let recent = self.samples.split_off(OLDER_SAMPLES);
        let start = self.samples[0].time.0;
        let slice = (recent[0].time.0 - start) / SLICES + 1;
        self.samples.dedup_by(|next, kept| {
            let same = (next.time.0 - start) / slice == (kept.time.0 - start) / slice;
            if same {
                *kept = merged(*kept, *next);
            }
            same
        });
        self.samples.extend(recent);
    }
}
