//! Decides when growth in a running job is worth a line in its log.

use std::time::Duration;

use gpumem_core::model::{
    Bytes, EventId, FastMap, Finding, FindingKind, GpuInventory, MemoryKind, Reading,
    format_duration,
};
use gpumem_core::store::{History, Track};
use serde::Serialize;

use super::growth_so_far;
use crate::query::{Trend, same_gpu, trend};

/// A warning is repeated when the time left has fallen to one part in so many.
const REPEAT_AT_PART: u64 = 4;
/// Sampled memory is judged again once it has risen by this much.
const SAMPLED_STEP: Bytes = Bytes::mib(8);

/// Memory that has begun to grow in one process.
#[derive(Debug, Serialize)]
pub struct GrowthWarning {
    pub process: String,
    pub pid: Option<u32>,
    #[serde(flatten)]
    pub finding: Finding,
}

/// How a track stood at the last check.
#[derive(Default)]
struct CheckedTrack {
    end: EventId,
    /// These are the lowest used and pinned memory between the last two checks.
    floors: [Bytes; 2],
    /// These are the device and host memory of the last sample that was judged.
    sampled: [Bytes; 2],
    findings: Vec<Finding>,
}

impl CheckedTrack {
    /// Judging a long history takes time, which a job that is level is spared.
    fn may_have_grown(&mut self, track: &Track) -> bool {
        let span = track.span(std::mem::replace(&mut self.end, track.end())..track.end());
        let floors = span.map_or(self.floors, |it| [it.low.used, it.low.pinned]);
        let earlier = std::mem::replace(&mut self.floors, floors);
        let Reading { process_device, host_rss, .. } = track.latest().reading();
        let sampled = [process_device, host_rss].map(Option::unwrap_or_default);
        let has_risen =
            |it: usize| floors[it] > earlier[it] || sampled[it] > self.sampled[it] + SAMPLED_STEP;
        let may_have = (0..floors.len()).any(has_risen);
        if may_have {
            self.sampled = sampled;
        }
        may_have
    }
}

/// Finds growth again and again as a history gets longer, and tells each once.
#[derive(Default)]
pub struct GrowthWatch {
    tracks: FastMap<usize, CheckedTrack>,
    /// This has the seconds that were left at each warning, by process, memory and site.
    told: FastMap<(String, MemoryKind, Option<String>), Option<u64>>,
}

impl GrowthWatch {
    fn is_news(&mut self, warning: &GrowthWarning) -> bool {
        let Finding { memory, ref site, seconds_left, .. } = warning.finding;
        let key = (warning.process.clone(), memory, site.clone());
        let is_nearer = |then: &Option<u64>| {
            seconds_left.zip(*then).is_some_and(|(now, then)| now < then / REPEAT_AT_PART)
        };
        let is_news = self.told.get(&key).is_none_or(is_nearer);
        if is_news {
            self.told.insert(key, seconds_left);
        }
        is_news
    }

    /// Returns what has grown further since the check that first found it. One pass of a model can
    /// look like a leak for a moment.
    pub fn check_tracks(&mut self, history: &History) -> Vec<GrowthWarning> {
        let mut warnings = Vec::new();
        for (number, track) in history.tracks.iter().enumerate() {
            let checked = self.tracks.entry(number).or_default();
            if track.info.ended.is_some() || !checked.may_have_grown(track) {
                continue;
            }
            let earlier = std::mem::replace(&mut checked.findings, growth_so_far(track));
            let has_grown = |now: &&Finding| {
                let is_same =
                    |then: &&Finding| (then.memory, &then.site) == (now.memory, &now.site);
                // A sampled rise is that of a period which moves on, so it need not get larger.
                earlier
                    .iter()
                    .find(is_same)
                    .is_some_and(|it| it.site.is_none() || it.bytes < now.bytes)
            };
            warnings.extend(checked.findings.iter().filter(has_grown).map(|finding| {
                GrowthWarning {
                    process: track.info.title(),
                    pid: track.info.pid,
                    finding: finding.clone(),
                }
            }));
        }
        warnings.retain(|warning| self.is_news(warning));
        warnings
    }

    /// Returns the processes whose memory is rising, as NVML lists them.
    pub fn check_gpus(&mut self, inventories: &[GpuInventory]) -> Vec<GrowthWarning> {
        let Some(latest) = inventories.last() else { return Vec::new() };
        let mut warnings = Vec::new();
        for gpu in &latest.gpus {
            for process in gpu.processes.iter().flatten() {
                let own = |it: &GpuInventory| same_gpu(it, gpu)?.memory_of_process(process.pid);
                let rising = trend(inventories, latest.time, own);
                let Trend::Rising { per_minute, over } = rising else { continue };
                let left = gpu.free.and_then(|free| rising.time_to_fill(free));
                let until = left.map(|it| {
                    format!(" At that rate it is full in about {}.", format_duration(it))
                });
                let summary = format!(
                    "Its memory on GPU {} keeps rising, by {per_minute} a minute.{}",
                    gpu.index,
                    until.unwrap_or_default()
                );
                let rise = per_minute.scaled(over.div_duration_f64(Duration::from_secs(60)));
                let finding = Finding::new(FindingKind::Growth, MemoryKind::Device, rise, summary);
                warnings.push(GrowthWarning {
                    process: format!("{} {}", process.title().unwrap_or("process"), process.pid),
                    pid: Some(process.pid),
                    finding: Finding { seconds_left: left.map(|it| it.as_secs()), ..finding },
                });
            }
        }
        warnings.retain(|warning| self.is_news(warning));
        warnings
    }
}
