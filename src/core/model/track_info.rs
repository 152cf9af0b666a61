//! What is known about a track as a whole.

use serde::Serialize;
use strum::Display;

use super::{
    AddressCoverage, Bytes, Coverage, Framework, OomCoverage, OriginId, ProcessEnd, TimeCoverage,
};

/// Whether figures were measured on a real GPU or simulated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, Serialize)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Provenance {
    #[default]
    Measured,
    Simulated,
}

/// The command or kind of file that the events came from. It is for display: code that reads them
/// asks their `Coverage` instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[strum(serialize_all = "lowercase")]
pub enum TrackSource {
    /// The sandbox.
    #[strum(to_string = "lab")]
    Sandbox,
    /// A program traced by `run`.
    Trace,
    /// A process sampled from outside.
    Watch,
    /// A PyTorch memory snapshot.
    Snapshot,
    /// A JAX memory profile, which lists the live arrays at one instant, without addresses.
    Profile,
    /// An XLA dump, which holds the compiler's plan for one executable.
    Dump,
    Log,
    /// A trace written by torch.profiler.
    #[strum(to_string = "profiler trace")]
    Profiler,
}

impl TrackSource {
    /// Returns the screen's label for this kind of file, if another tool wrote it.
    pub fn badge(self) -> Option<&'static str> {
        match self {
            Self::Sandbox | Self::Trace | Self::Watch => None,
            Self::Snapshot => Some("SNAPSHOT"),
            Self::Profile => Some("JAX PROFILE"),
            Self::Dump => Some("XLA DUMP"),
            Self::Log => Some("LOG"),
            Self::Profiler => Some("PROFILER TRACE"),
        }
    }

    /// Returns what this source's tracks cover when they open. A trace covers more once the program
    /// reports.
    fn coverage(self) -> Coverage {
        match self {
            Self::Sandbox => Coverage {
                addresses: AddressCoverage::Whole,
                stacks: false,
                steps: true,
                ..Coverage::TRACED
            },
            Self::Trace => Coverage::SAMPLED,
            Self::Watch => Coverage { addresses: AddressCoverage::Whole, ..Coverage::SAMPLED },
            Self::Snapshot => Coverage { host: false, samples: false, ..Coverage::TRACED },
            Self::Profiler => {
                Coverage { addresses: AddressCoverage::Blocks, ..Self::Snapshot.coverage() }
            }
            Self::Profile => Coverage { blocks: true, stacks: true, ..Coverage::NOTHING },
            Self::Dump => Coverage { blocks: true, time: TimeCoverage::Plan, ..Coverage::NOTHING },
            Self::Log => Coverage { ooms: OomCoverage::Quoted, ..Coverage::NOTHING },
        }
    }

    /// Returns the framework that writes this kind of file.
    fn framework(self) -> Option<Framework> {
        match self {
            Self::Snapshot | Self::Profiler => Some(Framework::PyTorch),
            Self::Profile | Self::Dump => Some(Framework::Xla),
            Self::Sandbox | Self::Trace | Self::Watch | Self::Log => None,
        }
    }
}

/// The local memory of the kernel that needed most. The driver reserves it for every thread that
/// the GPU can hold, and keeps it after the launch.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LocalMemory {
    pub kernel: String,
    pub per_thread: Bytes,
    pub threads: u64,
    /// The stack of the kernel's first launch.
    pub origin: OriginId,
}

impl LocalMemory {
    pub fn size(&self) -> Bytes {
        Bytes(self.per_thread.0.saturating_mul(self.threads))
    }
}

/// What a dry run adds to a track, whose program ran on a simulated GPU. Each item is a sentence.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct DryRunNotes {
    /// These name the lines at which made-up values decided a shape or a branch.
    pub doubts: Vec<String>,
    /// These name the writes and requests that were kept from the user's files and the network.
    pub held_back: Vec<String>,
}

/// The metadata of a track, which is the history of one process on one device: its source, process
/// and GPU, what the source could see, and how it ended.
#[derive(Clone, Debug, PartialEq)]
pub struct TrackInfo {
    pub label: String,
    pub source: TrackSource,
    pub covers: Coverage,
    pub provenance: Provenance,
    /// The framework whose memory this is, where the track holds nothing else.
    pub framework: Option<Framework>,
    /// The process's number in a distributed job.
    pub rank: Option<u32>,
    /// The name of the machine that the process ran on.
    pub host: Option<String>,
    pub pid: Option<u32>,
    /// The PID under which NVML lists the process, if that differs from `pid`. In a container it is
    /// the host's PID.
    pub nvml_pid: Option<u32>,
    /// The device's ordinal in the program, which need not be NVML's index.
    pub device: Option<u32>,
    /// The UUID of the GPU or MIG instance, as NVML spells it.
    pub device_uuid: Option<String>,
    pub device_name: String,
    pub device_total: Option<Bytes>,
    /// The size of the process's whole address space.
    pub space: Option<Bytes>,
    pub local_memory: Option<LocalMemory>,
    pub dry_run: Option<DryRunNotes>,
    /// The simulator's profile is based on others' reports rather than on measurement.
    pub unmeasured: bool,
    /// The track's recording ends early or is damaged.
    pub is_cut_off: bool,
    /// What this track cannot tell, and why.
    pub notes: Vec<String>,
    pub ended: Option<ProcessEnd>,
}

impl TrackInfo {
    /// Returns the label, with the rank and host for one rank of a job: "python 812, rank 1 on
    /// gpu7".
    pub fn title(&self) -> String {
        match (self.rank, &self.host) {
            (Some(rank), Some(host)) => format!("{}, rank {rank} on {host}", self.label),
            (Some(rank), None) => format!("{}, rank {rank}", self.label),
            (None, _) => self.label.clone(),
        }
    }

    /// Returns whether durations may be shown. A dry run's are the host's, with no kernel in them.
    pub fn has_real_times(&self) -> bool {
        self.covers.has_time() && self.dry_run.is_none()
    }

    /// Adds a note about what the track cannot tell, once.
    pub fn add_note(&mut self, note: &str) {
        if !self.notes.iter().any(|known| known == note) {
            self.notes.push(note.into());
        }
    }

    /// Creates the metadata of a simulated replay. It covers what a snapshot does: one allocator's
    /// blocks and segments, with their stacks.
    pub fn for_prediction() -> Self {
        Self { provenance: Provenance::Simulated, ..Self::new(TrackSource::Snapshot) }
    }

    pub fn new(source: TrackSource) -> Self {
        Self {
            label: String::new(),
            source,
            covers: source.coverage(),
            provenance: Provenance::Measured,
            framework: source.framework(),
            rank: None,
            host: None,
            pid: None,
            nvml_pid: None,
            device: None,
            device_uuid: None,
            device_name: String::new(),
            device_total: None,
            space: None,
            local_memory: None,
            dry_run: None,
            unmeasured: false,
            is_cut_off: false,
            notes: Vec::new(),
            ended: None,
        }
    }
}

impl Default for TrackInfo {
    fn default() -> Self {
        Self::new(TrackSource::Sandbox)
    }
}
