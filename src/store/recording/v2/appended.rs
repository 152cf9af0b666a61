//! Fields at the end of a record, which is written without them where they have nothing to say.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{self, Bytes, ObjectId, OriginId, Time};

/// After a `Step`. It has a kernel or a free.
#[derive(Serialize, Deserialize)]
pub struct Queued {
    stream: u16,
    /// Its length and its end, in nanoseconds.
    kernel: Option<(u64, u64)>,
    free: Option<NonZeroU32>,
}

impl Queued {
    pub fn of(queued: model::Queued) -> Self {
        match queued {
            model::Queued::Kernel { stream, length, ends } => {
                Self { stream, kernel: Some(((Time(0) + length).0, ends.0)), free: None }
            }
            model::Queued::Free { stream, block } => {
                Self { stream, kernel: None, free: Some(block.0) }
            }
        }
    }

    pub fn read(self) -> Option<model::Queued> {
        let stream = self.stream;
        let kernel = self.kernel.map(|(length, ends)| model::Queued::Kernel {
            stream,
            length: Duration::from_nanos(length),
            ends: Time(ends),
        });
        kernel.or(self.free.map(|id| model::Queued::Free { stream, block: ObjectId(id) }))
    }
}

/// After a `Census`: the user and the command of each of its processes, in order.
#[derive(Serialize, Deserialize)]
pub struct Identities(Vec<(Option<String>, Option<String>)>);

impl Identities {
    pub fn of(census: &model::Census) -> Option<Self> {
        let processes = census.processes();
        let all: Vec<_> = processes.map(|each| (each.user.clone(), each.command.clone())).collect();
        all.iter().any(|identity| *identity != (None, None)).then_some(Self(all))
    }

    pub fn add_to(self, census: &mut model::Census) {
        let processes = census.gpus.iter_mut().flat_map(|gpu| gpu.processes.iter_mut().flatten());
        for (process, (user, command)) in processes.zip(self.0) {
            process.user = user;
            process.command = command;
        }
    }
}

/// After a `Refusal`, as a list.
#[derive(Serialize, Deserialize)]
pub struct Temporary {
    size: u64,
    shape: Box<[u64]>,
    dtype: String,
    operation: String,
    origin: u32,
}

impl Temporary {
    pub fn of(model: &model::Temporary) -> Self {
        let model::Temporary { size, shape, dtype, operation, origin } = model.clone();
        Self { size: size.0, shape, dtype, operation, origin: origin.0 }
    }

    pub fn read(self) -> model::Temporary {
        model::Temporary {
            size: Bytes(self.size),
            shape: self.shape,
            dtype: model::text::clean(&self.dtype).into(),
            operation: model::text::clean(&self.operation).into(),
            origin: OriginId(self.origin),
        }
    }
}
