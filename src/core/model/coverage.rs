//! What a track can tell. Readers ask this, never which source made the track.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addresses {
    None,
    /// Only its blocks have addresses. Of the segments that hold them, only the sum is known.
    Blocks,
    /// Its objects have addresses, and nothing is known of what lies between them.
    Own,
    /// The process's map was measured, so the gaps are free.
    Whole,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// Its events happened one after another.
    History,
    Instant,
    /// A compiler's plan, which need never have run.
    Plan,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusals {
    Seen,
    /// One could have happened unseen.
    Missed,
    /// Only as a message tells of one.
    Quoted,
    /// This kind of file has no place for one.
    NotRecorded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Coverage {
    /// Allocations are seen, so zero used means none rather than unknown.
    pub blocks: bool,
    pub addresses: Addresses,
    pub time: Timing,
    pub refusals: Refusals,
    /// Its objects can have stacks.
    pub stacks: bool,
    /// It is driven by commands. Readers ask one of the methods that say what follows from that.
    pub steps: bool,
    /// Pinned and host allocations are seen.
    pub host: bool,
    /// The process's figures are read from outside, through NVML and the kernel.
    pub samples: bool,
}

impl Coverage {
    pub const NOTHING: Self = Self {
        blocks: false,
        addresses: Addresses::None,
        time: Timing::Instant,
        refusals: Refusals::NotRecorded,
        stacks: false,
        steps: false,
        host: false,
        samples: false,
    };

    /// A running process that reports nothing itself.
    pub const SAMPLED: Self =
        Self { time: Timing::History, refusals: Refusals::Missed, samples: true, ..Self::NOTHING };

    /// A running process that reports its calls or its tensors.
    pub const TRACED: Self = Self {
        blocks: true,
        addresses: Addresses::Own,
        refusals: Refusals::Seen,
        stacks: true,
        host: true,
        ..Self::SAMPLED
    };

    pub fn has_time(self) -> bool {
        self.time == Timing::History
    }

    /// Whether its time axis is commands. A command's events come in no particular order, and hold
    /// together only at the `Step` that ends them.
    pub fn advances_by_command(self) -> bool {
        self.steps
    }

    /// Whether the GPU is read right after each change, so that the outside figures and the blocks
    /// are of one instant. Otherwise they must be matched with samples.
    pub fn has_exact_readings(self) -> bool {
        self.steps
    }

    /// Whether the user asked for each block, pool and graph one by one, and gave it a name of its own.
    pub fn has_user_names(self) -> bool {
        self.steps
    }

    /// Whether it comes from commands that the user can change and run again here, on any GPU and
    /// with any settings. There is then no program or framework to give advice about.
    pub fn is_rerunnable(self) -> bool {
        self.steps
    }

    /// Whether it ran beside the history's other tracks, on one clock. A script's runs follow one
    /// another, and each has its own clock.
    pub fn shares_clock(self) -> bool {
        !self.steps
    }

    /// Whether an OOM can end its work. A script runs to its end whatever fails.
    pub fn can_stop_at_oom(self) -> bool {
        !self.steps
    }

    /// Whether it shows the allocator's answers and not its workings: no segments, and sizes only
    /// after rounding.
    pub fn lacks_segments(self) -> bool {
        self.addresses == Addresses::Blocks
    }

    /// Whether its objects are ranges of the process's map, with no allocation among them.
    pub fn is_map_only(self) -> bool {
        self.addresses == Addresses::Whole && !self.blocks
    }

    /// Whether it sees all of a real program's allocations, on the host too, rather than one
    /// allocator's share or what commands ask for.
    pub fn sees_whole_program(self) -> bool {
        self.host && !self.steps
    }
}
