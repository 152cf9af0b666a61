//! What kinds of information a track contains. Readers ask this, never which source made the track.

/// Which virtual addresses a source of data reveals, from none to the process's whole address map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressCoverage {
    None,
    /// Only blocks have addresses. Of the segments that hold them, only the total size is known.
    Blocks,
    /// The track's objects have addresses, but nothing is known about what lies between them.
    Own,
    /// The process's whole address map was measured, so the gaps between objects are free.
    Whole,
}

/// Whether a source of data describes a period of time, a single instant or a compiler's plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeCoverage {
    /// The events happened one after another.
    History,
    /// The events describe the state at one instant.
    Instant,
    /// The events are a compiler's plan, which may never have run.
    Plan,
}

/// Whether a source of data would show an out-of-memory error if one had happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OomCoverage {
    /// OOMs are observed directly.
    Seen,
    /// An OOM could have happened without being seen.
    Missed,
    /// OOMs are known only from error messages.
    Quoted,
    /// The file format cannot record an OOM.
    NotRecorded,
}

/// What kinds of information a source of data gives, such as single blocks, addresses, time, OOMs
/// and stacks. It lets readers tell "none" from "unknown".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Coverage {
    /// Allocations are seen, so zero used means none rather than unknown.
    pub blocks: bool,
    pub addresses: AddressCoverage,
    pub time: TimeCoverage,
    pub ooms: OomCoverage,
    /// Objects can have call stacks.
    pub stacks: bool,
    /// The track is driven by sandbox commands. Readers call one of the methods that say what
    /// follows from that.
    pub steps: bool,
    /// Pinned and host allocations are seen.
    pub host: bool,
    /// The process's figures are read from outside, through NVML and the kernel.
    pub samples: bool,
}

impl Coverage {
    pub const NOTHING: Self = Self {
        blocks: false,
        addresses: AddressCoverage::None,
        time: TimeCoverage::Instant,
        ooms: OomCoverage::NotRecorded,
        stacks: false,
        steps: false,
        host: false,
        samples: false,
    };

    /// The coverage of a running process that is sampled from outside and reports nothing itself.
    pub const SAMPLED: Self = Self {
        time: TimeCoverage::History,
        ooms: OomCoverage::Missed,
        samples: true,
        ..Self::NOTHING
    };

    /// The coverage of a running process that reports its calls or its tensors.
    pub const TRACED: Self = Self {
        blocks: true,
        addresses: AddressCoverage::Own,
        ooms: OomCoverage::Seen,
        stacks: true,
        host: true,
        ..Self::SAMPLED
    };

    pub fn has_time(self) -> bool {
        self.time == TimeCoverage::History
    }

    /// Returns whether the time axis is commands. A command's events come in no particular order,
    /// and the state is consistent only at the `Step` that ends them.
    pub fn advances_by_command(self) -> bool {
        self.steps
    }

    /// Returns whether the GPU is read right after each change, so that readings and blocks
    /// describe the same instant. Otherwise blocks must be matched with samples.
    pub fn has_exact_readings(self) -> bool {
        self.steps
    }

    /// Returns whether the user created and named each block, pool and graph individually.
    pub fn has_user_names(self) -> bool {
        self.steps
    }

    /// Returns whether the track comes from commands that the user can change and run again here,
    /// on any GPU and with any settings. There is then no program or framework to give advice
    /// about.
    pub fn is_rerunnable(self) -> bool {
        self.steps
    }

    /// Returns whether the track ran concurrently with the history's other tracks, on one clock. A
    /// script's runs follow one another, and each has its own clock.
    pub fn shares_clock(self) -> bool {
        !self.steps
    }

    /// Returns whether an OOM can end the work. A script runs to its end whatever fails.
    pub fn can_stop_at_oom(self) -> bool {
        !self.steps
    }

    /// Returns whether the track shows only the blocks that the allocator returned, with no
    /// segments and with sizes only after rounding.
    pub fn lacks_segments(self) -> bool {
        self.addresses == AddressCoverage::Blocks
    }

    /// Returns whether the objects are just ranges of the process's address map, with no
    /// allocations.
    pub fn is_map_only(self) -> bool {
        self.addresses == AddressCoverage::Whole && !self.blocks
    }

    /// Returns whether the track sees all of a real program's allocations, on the host too, rather
    /// than one allocator's share or what commands ask for.
    pub fn sees_whole_program(self) -> bool {
        self.host && !self.steps
    }
}
