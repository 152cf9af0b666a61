//! The stored forms of what is known of a track, and of its names.

use serde::{Deserialize, Serialize};

use super::codes::OptionalCode;
use super::stored::{Codes, Stored, stored_struct};
use crate::model;

stored_struct! {
    /// The on-disk form of the process, GPU and source that a series of events belongs to.
    struct TrackInfo {
        label: String,
        source: u8,
        covers: Coverage,
        provenance: u8,
        framework: OptionalCode,
        rank: Option<u32>,
        host: Option<String>,
        pid: Option<u32>,
        device: Option<u32>,
        device_name: String,
        device_total: Option<u64>,
        space: Option<u64>,
        unmeasured: bool,
        is_cut_off: bool,
        notes: Vec<String>,
        ended: Option<ProcessEnd>,
    }
    without { nvml_pid, device_uuid, local_memory, dry_run }
}

stored_struct! {
    /// The on-disk form of what a source of data could see, such as blocks, addresses and OOMs.
    struct Coverage {
        blocks: bool,
        addresses: u8,
        time: u8,
        ooms: u8,
        stacks: bool,
        steps: bool,
        host: bool,
        samples: bool,
    }
}

/// The on-disk form of how a process ended: a code for the variant, and an exit status.
#[derive(Serialize, Deserialize)]
pub struct ProcessEnd {
    code: u8,
    exit: Option<Exit>,
}

impl Stored<model::ProcessEnd> for ProcessEnd {
    fn of(model: &model::ProcessEnd) -> Self {
        match model {
            model::ProcessEnd::Exited(exit) => Self { code: 0, exit: Some(Exit::of(exit)) },
            model::ProcessEnd::Gone => Self { code: 1, exit: None },
            model::ProcessEnd::OutlivedMain => Self { code: 2, exit: None },
            model::ProcessEnd::WorkerDied(exit) => Self { code: 3, exit: Some(Exit::of(exit)) },
            model::ProcessEnd::Measured => Self { code: 4, exit: None },
            model::ProcessEnd::Preempted => Self { code: 5, exit: None },
            model::ProcessEnd::Detached => Self { code: 6, exit: None },
        }
    }

    fn read(self, codes: &mut Codes) -> model::ProcessEnd {
        match (self.code, self.exit) {
            (0, Some(exit)) => model::ProcessEnd::Exited(exit.read(codes)),
            (1, _) => model::ProcessEnd::Gone,
            (2, _) => model::ProcessEnd::OutlivedMain,
            (3, Some(exit)) => model::ProcessEnd::WorkerDied(exit.read(codes)),
            (4, _) => model::ProcessEnd::Measured,
            (5, _) => model::ProcessEnd::Preempted,
            (6, _) => model::ProcessEnd::Detached,
            _ => codes.unknown(model::ProcessEnd::Gone),
        }
    }
}

/// The on-disk form of an exit code, or of the number of the signal that killed a process.
#[derive(Serialize, Deserialize)]
pub struct Exit {
    number: i32,
    is_signal: bool,
    dumped_core: bool,
}

impl Stored<model::ProcessExit> for Exit {
    fn of(model: &model::ProcessExit) -> Self {
        match *model {
            model::ProcessExit::Code(number) => {
                Self { number, is_signal: false, dumped_core: false }
            }
            model::ProcessExit::Signal { number, dumped_core } => {
                Self { number, is_signal: true, dumped_core }
            }
        }
    }

    fn read(self, _: &mut Codes) -> model::ProcessExit {
        let Self { number, is_signal, dumped_core } = self;
        if is_signal {
            model::ProcessExit::Signal { number, dumped_core }
        } else {
            model::ProcessExit::Code(number)
        }
    }
}

stored_struct! {
    /// The on-disk form of a call stack: its innermost frame, and the id of its caller's stack.
    struct StackNode {
        caller: u32,
        frame: StackFrame,
    }
}

stored_struct! {
    /// The on-disk form of a stack frame: a function, a file and a line.
    struct StackFrame {
        language: u8,
        function: u32,
        file: u32,
        line: u32,
    }
}

stored_struct! {
    /// The on-disk form of the call that made an allocation or other object, and of its stack.
    struct Origin {
        call: u32,
        stack: u32,
    }
}

stored_struct! {
    /// The on-disk form of what was learnt about a block after its allocation, such as its shape.
    struct Annotation {
        role: OptionalCode,
        module: u32,
        shape: Option<Box<[u64]>>,
        dtype: u32,
        operation: u32,
        held_because: u32,
    }
    without { name, forward, holder, held_at, release, scope, viewed, last_use, range }
}
