//! What is known about an OOM or a stack, in the form that signs are matched against.

use gpumem_core::model::{
    Framework, NameTable, OomCause, OomScenario, OriginId, RequestedResource,
};
use serde::Deserialize;

use crate::oom::case::{OomCase, server_in_stack};
use crate::query::{CodeKind, classified_frames};

/// What ran out, as far as it decides which advice can help.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Shortage {
    /// The GPU's memory or an allocator's share of it, unless another process is the cause.
    Gpu,
    OtherProcess,
    /// A message shows that the GPU had room, but not what did run out.
    NotTheGpu,
    /// A message shows that the driver or a context could not start.
    StartUp,
    Host,
    Pinned,
    Addresses,
    Nothing,
}

impl Shortage {
    fn of(cause: OomCause, case: &OomCase) -> Self {
        let is_open = cause == OomCause::Undetermined && case.is_from_a_message();
        match cause {
            OomCause::None => Self::Nothing,
            OomCause::OtherProcess => Self::OtherProcess,
            OomCause::AddressSpace => Self::Addresses,
            OomCause::PinnedHost => Self::Pinned,
            OomCause::HostMemory => Self::Host,
            _ if case.circumstances.occasion == Some(OomScenario::Killed) => Self::Host,
            _ if is_open && case.resource == RequestedResource::Context => Self::StartUp,
            _ if is_open && case.has_room() == Some(true) => Self::NotTheGpu,
            _ => Self::Gpu,
        }
    }
}

/// A stack frame, with its path made comparable across systems.
pub struct Frame<'a> {
    /// The path is in lower case, and has a forward slash before each part. For an installed
    /// package it starts at the package, since an environment is often named after some other library.
    pub path: String,
    pub function: &'a str,
    pub is_users: bool,
}

fn frames(names: &NameTable, origin: OriginId) -> Vec<Frame<'_>> {
    let frames = classified_frames(names, origin).map(|(code, place)| {
        let path = place.file.replace('\\', "/").to_lowercase();
        let path = format!("/{}", path.rsplit("-packages/").next().unwrap_or_default());
        // IPython puts the class before a method's name.
        let function = place.function.rsplit('.').next().unwrap_or_default();
        Frame { path, function, is_users: code == CodeKind::User }
    });
    frames.collect()
}

/// The evidence about one OOM, or about one stack that allocated memory.
pub struct Observations<'a> {
    pub shortage: Shortage,
    pub frames: Vec<Frame<'a>>,
    pub server: Option<Framework>,
    /// The OOM and its cause. It is `None` for a stack.
    pub oom: Option<(&'a OomCase<'a>, OomCause)>,
}

impl<'a> Observations<'a> {
    /// A traced OOM's frames are left out, because a history shows what filled the GPU, and the
    /// line that failed may have nothing to do with it.
    pub fn of(cause: OomCause, case: &'a OomCase<'a>) -> Self {
        Self {
            shortage: Shortage::of(cause, case),
            frames: case.traceback.map(|names| frames(names, case.origin)).unwrap_or_default(),
            server: case.server(),
            oom: Some((case, cause)),
        }
    }

    pub fn of_stack(names: &'a NameTable, origin: OriginId) -> Self {
        let server = server_in_stack(names, origin);
        Self { shortage: Shortage::Gpu, frames: frames(names, origin), server, oom: None }
    }
}
