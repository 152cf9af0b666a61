//! `PYTORCH_CUDA_ALLOC_CONF`, and the sizing rules that follow from it (PyTorch 2.11 to 2.16).
//! Scripts, the allocator and the snapshot reader all need these.

use std::str::FromStr;

use super::{Bytes, MIB, text};

/// PyTorch keeps `roundup_power2_divisions` for this many powers of two, from 1 MiB up.
const DIVISION_SLOTS: usize = 16;
const DEFAULT_LARGE_SEGMENT: Bytes = Bytes::mib(20);
/// The largest block that the small pool serves.
const LARGEST_SMALL: Bytes = MIB;
/// From this size on, a request gets a segment of its own size.
const OWN_SEGMENT_FROM: Bytes = Bytes::mib(10);
const KEYS: [&str; 8] = [
    "expandable_segments",
    "max_split_size_mb",
    "roundup_power2_divisions",
    "garbage_collection_threshold",
    "per_process_memory_fraction",
    "max_non_split_rounding_mb",
    "large_segment_size_mb",
    "throw_on_cudamalloc_oom",
];
/// The settings that only affect where blocks are placed, so a replay may swap them for others.
const PLACEMENT_KEYS: [&str; 4] = [
    "expandable_segments:",
    "max_split_size_mb:",
    "roundup_power2_divisions:",
    "max_non_split_rounding_mb:",
];
/// The settings that can fail a request for which the GPU has room.
const LIMIT_KEYS: [&str; 2] = ["per_process_memory_fraction:", "throw_on_cudamalloc_oom:"];
/// Prefixes of settings that PyTorch accepts but that do not affect device blocks.
const IGNORED_KEYS: [&str; 4] = [
    "release_lock_on_",
    "graph_capture_record_stream_reuse",
    "pinned_",
    "expandable_segments_reserve",
];

/// Why a value of `PYTORCH_CUDA_ALLOC_CONF` is invalid or cannot be modelled.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum AllocConfError {
    #[error("`{text}` needs the form {form}")]
    Form { text: String, form: &'static str },
    #[error("{key} needs a whole number, not `{value}`")]
    NotWhole { key: String, value: String },
    #[error("{key} must lie between 0 and 1, not `{value}`")]
    NotAShare { key: String, value: String },
    #[error("{key} is exactly True or False, not `{value}`")]
    NotASwitch { key: String, value: String },
    #[error("roundup_power2_divisions needs powers of two, not `{0}`")]
    NotAPowerOfTwo(String),
    #[error("only backend:native is modelled, not `{0}`")]
    OtherBackend(String),
    #[error("`{key}` is not a PyTorch allocator setting{}", text::suggestion(.key, KEYS))]
    UnknownKey { key: String },
    #[error("large_segment_size_mb must be above 10")]
    SegmentTooSmall,
    #[error("max_split_size_mb and max_non_split_rounding_mb must be at least {least_mib}")]
    SplitTooSmall { least_mib: u64 },
}

/// The settings of PyTorch's caching allocator, parsed from `PYTORCH_CUDA_ALLOC_CONF`.
#[derive(Clone, Debug, PartialEq)]
pub struct TorchSettings {
    pub expandable: bool,
    pub large_segment: Bytes,
    pub max_split: Bytes,
    pub max_non_split_rounding: Bytes,
    pub garbage_collection_threshold: Option<f64>,
    /// The value of `per_process_memory_fraction`, if it is below 1.
    pub fraction: Option<f64>,
    /// A request that would exceed the GPU's memory fails at once, without emptying the cache. This
    /// has no effect under a memory fraction.
    pub throw_on_cudamalloc_oom: bool,
    /// The value of `roundup_power2_divisions` for each power of two, from 1 MiB up.
    pub divisions: [u64; DIVISION_SLOTS],
}

impl Default for TorchSettings {
    fn default() -> Self {
        Self {
            expandable: false,
            large_segment: DEFAULT_LARGE_SEGMENT,
            max_split: Bytes::MAX,
            max_non_split_rounding: DEFAULT_LARGE_SEGMENT,
            garbage_collection_threshold: None,
            fraction: None,
            throw_on_cudamalloc_oom: false,
            divisions: [0; DIVISION_SLOTS],
        }
    }
}

impl TorchSettings {
    const MIN_BLOCK: Bytes = Bytes(512);
    pub const SMALL_SEGMENT: Bytes = Bytes::mib(2);

    /// Parses settings that a real PyTorch has accepted, perhaps a later version than we know. Also
    /// returns the settings that had to be left out.
    pub fn parse_lenient(conf: &str) -> (Self, Vec<String>) {
        // Whether a split is too small depends on another setting.
        let is_known = |setting: &String| {
            matches!(setting.parse::<Self>(), Ok(_) | Err(AllocConfError::SplitTooSmall { .. }))
        };
        let (known, unknown): (Vec<_>, Vec<_>) =
            split_settings(conf).into_iter().partition(is_known);
        match known.join(",").parse() {
            Ok(settings) => (settings, unknown),
            Err(_) => (Self::default(), split_settings(conf)),
        }
    }

    /// Returns `conf` with its block placement settings replaced by those in `placement`.
    pub fn with_placement(conf: &str, placement: &str) -> String {
        let mut settings = split_settings(conf);
        settings.retain(|setting| !PLACEMENT_KEYS.iter().any(|key| setting.starts_with(key)));
        settings.extend(split_settings(placement));
        settings.join(",")
    }

    /// Returns `conf` without the settings that can fail a request for which the GPU has room.
    pub fn without_limits(conf: &str) -> String {
        let mut settings = split_settings(conf);
        settings.retain(|setting| !LIMIT_KEYS.iter().any(|key| setting.starts_with(key)));
        settings.join(",")
    }

    /// Rounds a request up to a block size, as PyTorch's `round_size` does.
    #[inline]
    pub fn round(&self, requested: Bytes) -> Bytes {
        let power = requested.0.max(1).ilog2();
        // Sizes below 1 MiB share the first slot, and the largest sizes the last.
        let slot = power.saturating_sub(MIB.0.ilog2()) as usize;
        let divisions = self.divisions[slot.min(DIVISION_SLOTS - 1)];
        if divisions > 1 && requested > Self::MIN_BLOCK * divisions {
            return requested.round_up(Bytes(1 << power) / divisions);
        }
        requested.round_up(Self::MIN_BLOCK).max(Self::MIN_BLOCK)
    }

    /// Returns whether a block of this rounded size comes from the small pool.
    pub fn is_small(rounded: Bytes) -> bool {
        rounded <= LARGEST_SMALL
    }

    /// Returns the size of the segment that is allocated when no idle block fits this rounded size.
    pub fn segment_size(&self, rounded: Bytes) -> Bytes {
        if Self::is_small(rounded) {
            Self::SMALL_SEGMENT
        } else if rounded < OWN_SEGMENT_FROM {
            self.large_segment
        } else {
            rounded.round_up(Self::SMALL_SEGMENT)
        }
    }

    /// Returns whether the remainder of an idle block is split off, as in PyTorch's `should_split`.
    #[inline]
    pub fn should_split(&self, rounded: Bytes, remainder: Bytes) -> bool {
        if Self::is_small(rounded) || self.expandable {
            remainder >= Self::MIN_BLOCK
        } else {
            rounded < self.max_split && remainder > LARGEST_SMALL
        }
    }
}

/// Splits a value into settings as PyTorch does: white space is ignored, and a list in brackets is
/// one value.
fn split_settings(conf: &str) -> Vec<String> {
    let conf: String = conf.split_whitespace().collect();
    let mut in_list = false;
    let between_settings = |c| {
        match c {
            '[' => in_list = true,
            ']' => in_list = false,
            _ => {}
        }
        c == ',' && !in_list
    };
    conf.split(between_settings).filter(|setting| !setting.is_empty()).map(String::from).collect()
}

impl FromStr for TorchSettings {
    type Err = AllocConfError;

    fn from_str(conf: &str) -> Result<Self, AllocConfError> {
        let mut settings = Self::default();
        let mut rounding = None;
        for setting in &split_settings(conf) {
            let (key, value) = setting
                .split_once(':')
                .ok_or_else(|| AllocConfError::Form { text: setting.into(), form: "key:value" })?;
            let not_whole = |_| AllocConfError::NotWhole { key: key.into(), value: value.into() };
            let megabytes = || value.parse().map(Bytes::mib).map_err(not_whole);
            let share = |allowed: fn(f64) -> bool| {
                value.parse().ok().filter(|&x| allowed(x)).ok_or_else(|| {
                    AllocConfError::NotAShare { key: key.into(), value: value.into() }
                })
            };
            let switch = || match value {
                "True" | "False" => Ok(value == "True"),
                _ => Err(AllocConfError::NotASwitch { key: key.into(), value: value.into() }),
            };
            match (key, value) {
                ("expandable_segments", _) => settings.expandable = switch()?,
                ("throw_on_cudamalloc_oom", _) => settings.throw_on_cudamalloc_oom = switch()?,
                ("large_segment_size_mb", _) => settings.large_segment = megabytes()?,
                ("max_split_size_mb", _) => settings.max_split = megabytes()?,
                ("max_non_split_rounding_mb", _) => rounding = Some(megabytes()?),
                ("garbage_collection_threshold", _) => {
                    settings.garbage_collection_threshold = Some(share(|x| x > 0.0 && x < 1.0)?)
                }
                ("per_process_memory_fraction", _) => {
                    let fraction = share(|x| (0.0..=1.0).contains(&x))?;
                    // A fraction of 1 is no limit.
                    settings.fraction = (fraction < 1.0).then_some(fraction);
                }
                ("roundup_power2_divisions", _) => settings.divisions = parse_divisions(value)?,
                ("backend", "native") => {}
                ("backend", _) => return Err(AllocConfError::OtherBackend(value.into())),
                _ if IGNORED_KEYS.iter().any(|ignored| key.starts_with(ignored)) => {}
                _ => return Err(AllocConfError::UnknownKey { key: key.into() }),
            }
        }
        settings.max_non_split_rounding = rounding.unwrap_or(settings.large_segment);
        if settings.large_segment <= OWN_SEGMENT_FROM {
            return Err(AllocConfError::SegmentTooSmall);
        }
        if settings.max_split.min(settings.max_non_split_rounding) < settings.large_segment {
            let least_mib = settings.large_segment.0 / MIB.0;
            return Err(AllocConfError::SplitTooSmall { least_mib });
        }
        Ok(settings)
    }
}

/// Parses `roundup_power2_divisions`: one number for all sizes, or a list such as
/// `[256:1,512:2,>:4]`.
fn parse_divisions(value: &str) -> Result<[u64; DIVISION_SLOTS], AllocConfError> {
    let power_of_two = |word: &str| {
        let number =
            word.parse::<u64>().ok().filter(|number| *number == 0 || number.is_power_of_two());
        number.ok_or_else(|| AllocConfError::NotAPowerOfTwo(word.into()))
    };
    let Some(list) = value.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) else {
        return Ok([power_of_two(value)?; DIVISION_SLOTS]);
    };
    let mut slots = [0; DIVISION_SLOTS];
    let mut next = 0;
    for entry in list.split(',') {
        let (size, divisions) = entry
            .split_once(':')
            .ok_or_else(|| AllocConfError::Form { text: entry.into(), form: "MiB:divisions" })?;
        let divisions = power_of_two(divisions)?;
        if size == ">" {
            slots[next..].fill(divisions);
            continue;
        }
        let slot = (power_of_two(size)?.max(1).ilog2() as usize).min(DIVISION_SLOTS - 1);
        // The first entry also covers every smaller size.
        let first = if next == 0 { 0 } else { slot };
        slots[first..=slot].fill(divisions);
        next = slot + 1;
    }
    Ok(slots)
}
