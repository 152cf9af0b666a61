//! The stored forms of what is known of a track, and of its names.

use serde::{Deserialize, Serialize};

use super::codes::{Coded, Codes, Stored};
use crate::model::{self, Bytes, StackId, Symbol};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TrackInfo {
    label: String,
    source: u8,
    covers: Coverage,
    provenance: u8,
    framework: Option<u8>,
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
    ended: Option<Ending>,
}

impl Stored for TrackInfo {
    type Model = model::TrackInfo;

    fn of(model: &Self::Model) -> Self {
        Self {
            label: model.label.clone(),
            source: model.source.code(),
            covers: Coverage::of(&model.covers),
            provenance: model.provenance.code(),
            framework: model.framework.map(Coded::code),
            rank: model.rank,
            host: model.host.clone(),
            pid: model.pid,
            device: model.device,
            device_name: model.device_name.clone(),
            device_total: model.device_total.map(|size| size.0),
            space: model.space.map(|size| size.0),
            unmeasured: model.unmeasured,
            is_cut_off: model.is_cut_off,
            notes: model.notes.clone(),
            ended: model.ended.as_ref().map(Ending::of),
        }
    }

    fn read(self, codes: &mut Codes) -> Self::Model {
        model::TrackInfo {
            label: self.label,
            source: codes.read(self.source).unwrap_or(model::Source::Trace),
            covers: self.covers.read(codes),
            // What is not known to be measured must not pass for it.
            provenance: codes.read(self.provenance).unwrap_or(model::Provenance::Simulated),
            framework: self.framework.and_then(|code| codes.read(code)),
            rank: self.rank,
            host: self.host,
            pid: self.pid,
            device: self.device,
            device_name: self.device_name,
            device_total: self.device_total.map(Bytes),
            space: self.space.map(Bytes),
            unmeasured: self.unmeasured,
            is_cut_off: self.is_cut_off,
            notes: self.notes,
            ended: self.ended.map(|stored| stored.read(codes)),
            nvml_pid: None,
            device_uuid: None,
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Coverage {
    blocks: bool,
    addresses: u8,
    time: u8,
    refusals: u8,
    stacks: bool,
    steps: bool,
    host: bool,
    samples: bool,
}

impl Stored for Coverage {
    type Model = model::Coverage;

    fn of(model: &Self::Model) -> Self {
        Self {
            blocks: model.blocks,
            addresses: model.addresses.code(),
            time: model.time.code(),
            refusals: model.refusals.code(),
            stacks: model.stacks,
            steps: model.steps,
            host: model.host,
            samples: model.samples,
        }
    }

    fn read(self, codes: &mut Codes) -> Self::Model {
        model::Coverage {
            blocks: self.blocks,
            addresses: codes.read(self.addresses).unwrap_or(model::Addresses::None),
            time: codes.read(self.time).unwrap_or(model::Timing::Instant),
            refusals: codes.read(self.refusals).unwrap_or(model::Refusals::Missed),
            stacks: self.stacks,
            steps: self.steps,
            host: self.host,
            samples: self.samples,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Ending {
    code: u8,
    exit: Option<Exit>,
}

impl Stored for Ending {
    type Model = model::Ending;

    fn of(model: &Self::Model) -> Self {
        match model {
            model::Ending::Exited(exit) => Self { code: 0, exit: Some(Exit::of(exit)) },
            model::Ending::Gone => Self { code: 1, exit: None },
            model::Ending::OutlivedMain => Self { code: 2, exit: None },
            model::Ending::WorkerDied(exit) => Self { code: 3, exit: Some(Exit::of(exit)) },
            model::Ending::Measured => Self { code: 4, exit: None },
            model::Ending::Preempted => Self { code: 5, exit: None },
        }
    }

    fn read(self, codes: &mut Codes) -> Self::Model {
        match (self.code, self.exit) {
            (0, Some(exit)) => model::Ending::Exited(exit.read(codes)),
            (1, _) => model::Ending::Gone,
            (2, _) => model::Ending::OutlivedMain,
            (3, Some(exit)) => model::Ending::WorkerDied(exit.read(codes)),
            (4, _) => model::Ending::Measured,
            (5, _) => model::Ending::Preempted,
            _ => codes.unknown(model::Ending::Gone),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Exit {
    number: i32,
    is_signal: bool,
    dumped_core: bool,
}

impl Stored for Exit {
    type Model = model::Exit;

    fn of(model: &Self::Model) -> Self {
        match *model {
            model::Exit::Code(number) => Self { number, is_signal: false, dumped_core: false },
            model::Exit::Signal { number, dumped_core } => {
                Self { number, is_signal: true, dumped_core }
            }
        }
    }

    fn read(self, _: &mut Codes) -> Self::Model {
        let Self { number, is_signal, dumped_core } = self;
        if is_signal {
            model::Exit::Signal { number, dumped_core }
        } else {
            model::Exit::Code(number)
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct StackNode {
    caller: u32,
    frame: Frame,
}

impl Stored for StackNode {
    type Model = model::StackNode;

    fn of(model: &Self::Model) -> Self {
        Self { caller: model.caller.0, frame: Frame::of(&model.frame) }
    }

    fn read(self, codes: &mut Codes) -> Self::Model {
        model::StackNode { caller: StackId(self.caller), frame: self.frame.read(codes) }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Frame {
    language: u8,
    function: u32,
    file: u32,
    line: u32,
}

impl Stored for Frame {
    type Model = model::Frame;

    fn of(model: &Self::Model) -> Self {
        Self {
            language: model.language.code(),
            function: model.function.0,
            file: model.file.0,
            line: model.line,
        }
    }

    fn read(self, codes: &mut Codes) -> Self::Model {
        model::Frame {
            language: codes.read(self.language).unwrap_or(model::Language::Native),
            function: Symbol(self.function),
            file: Symbol(self.file),
            line: self.line,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Origin {
    call: u32,
    stack: u32,
}

impl Stored for Origin {
    type Model = model::Origin;

    fn of(model: &Self::Model) -> Self {
        Self { call: model.call.0, stack: model.stack.0 }
    }

    fn read(self, _: &mut Codes) -> Self::Model {
        model::Origin { call: Symbol(self.call), stack: StackId(self.stack) }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Annotation {
    role: Option<u8>,
    module: u32,
    shape: Option<Box<[u64]>>,
    dtype: u32,
    operation: u32,
    held_because: u32,
}

impl Stored for Annotation {
    type Model = model::Annotation;

    fn of(model: &Self::Model) -> Self {
        Self {
            role: model.role.map(Coded::code),
            module: model.module.0,
            shape: model.shape.clone(),
            dtype: model.dtype.0,
            operation: model.operation.0,
            held_because: model.held_because.0,
        }
    }

    fn read(self, codes: &mut Codes) -> Self::Model {
        model::Annotation {
            role: self.role.and_then(|code| codes.read(code)),
            module: Symbol(self.module),
            shape: self.shape,
            dtype: Symbol(self.dtype),
            operation: Symbol(self.operation),
            held_because: Symbol(self.held_because),
            name: Symbol::default(),
            is_garbage: false,
        }
    }
}
