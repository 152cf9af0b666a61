//! Parses PyTorch's OOM messages, from version 1.0 on.

use gpumem_core::model::{
    AllocConfVariable, AllocatorLimit, AllocatorState, Bytes, ExpandableSegments, Framework, GIB,
    Oom, OomBasis, OomCircumstances, PoolKind, RequestedResource, SuggestedSetting,
};

use super::parsed_message::{MessageQuality, ParsedMessage};
use super::span::{LogMatch, LogSpan};

/// The most device memory that a PyTorch process normally holds outside its caching allocator.
const MAX_OVERHEAD: Bytes = Bytes(3 * GIB.0);
/// The least device memory that a process with a CUDA context holds.
const MIN_CONTEXT_SIZE: Bytes = Bytes::mib(200);
/// Figures in one message that differ by less than this are consistent, since they are rounded and
/// not read atomically.
const TOLERANCE: Bytes = Bytes::mib(64);
/// How far to search after the requested size for the GPU's total capacity, which a truncated
/// message lacks.
const UP_TO_TOTAL: usize = 80;
/// How far to search before the requested size for the device type, such as XPU.
const OPENING_WORDS: usize = 20;
/// The length of the longest message, which lists every process on the GPU.
const WHOLE_MESSAGE: usize = 4000;
/// The length of a `cudaMallocAsync` back end's message, allowing for a prefix on each line.
const ASYNC_MESSAGE: usize = 1500;
/// How far to search after the CPU allocator's error for the requested size.
const HOST_MESSAGE: usize = 100;
/// Bounds the search in a log that is full of messages that were cut off.
const MAX_OPENINGS: usize = 1000;

const OPENING: &str = "tried to allocate (?:more than)? SIZE";

fn allocator(limit: AllocatorLimit, used: Option<Bytes>) -> AllocatorState {
    let kind = Some(PoolKind::Torch);
    AllocatorState { kind, limit, used, ..AllocatorState::of(Framework::PyTorch) }
}

/// Infers from a message and the text before it whether expandable segments are on. Advice to set
/// them does not count.
fn expandable_in(before: LogSpan, message: LogSpan) -> ExpandableSegments {
    let mut mentions = before.all(
        r#"(?:pytorch_(?:cuda_|hip_)?)? alloc_conf ["'\]]{0,2} [=:,] [a-z0-9_:.,"'\[\]>]{0,80}?
        expandable_segments:true"#,
    );
    if before.has("expandable_segments not supported") {
        ExpandableSegments::Unsupported
    } else if message.has("^ \\(gpu [0-9]+;") {
        ExpandableSegments::TooOld
    } else if message.has("expandable_segments is enabled")
        || mentions.any(|mention| !mention.span.comes_after("setting"))
    {
        ExpandableSegments::On
    } else if before.widened(0, WHOLE_MESSAGE).has(r"\\lib\\+site-packages") {
        // That is a path on Windows.
        ExpandableSegments::Unsupported
    } else {
        ExpandableSegments::Off
    }
}

/// Finds "tried to allocate" in the first complete message, or else in the first message. "You
/// tried to allocate" comes from the CPU allocator and is skipped.
fn first_opening(text: LogSpan) -> Option<LogMatch> {
    let is_complete =
        |opening: &LogMatch| opening.span.following(UP_TO_TOTAL).until(OPENING).has("total capa");
    let openings =
        || text.all(OPENING).take(MAX_OPENINGS).filter(|opening| !opening.span.comes_after("you"));
    openings().find(is_complete).or_else(|| openings().next())
}

/// The memory figures in a PyTorch OOM message. They may contradict each other.
struct TorchOomFigures {
    total: Option<Bytes>,
    free: Option<Bytes>,
    used: Option<Bytes>,
    committed: Option<Bytes>,
    limit: AllocatorLimit,
    /// The device memory of the whole process, according to NVML.
    own: Option<Bytes>,
    /// The largest error that rounding in the message can cause.
    rounding: Bytes,
    notes: Vec<String>,
}

impl TorchOomFigures {
    fn held(&self) -> Option<Bytes> {
        self.committed.or(self.used)
    }

    /// Returns the device memory in use that the `listed` processes do not account for.
    fn unlisted(&self, listed: &[Bytes]) -> Option<Bytes> {
        let device_used = self.total?.saturating_sub(self.free?);
        Some(device_used.saturating_sub(listed.iter().copied().sum()))
    }

    /// Finds this process's memory among the `listed` sizes. In a container it is listed under its
    /// host PID, so it has to be matched by size. It is assumed to be in the list unless enough
    /// memory is unaccounted for.
    fn own_among(&self, listed: &[Bytes]) -> Option<Bytes> {
        let held = self.held()?;
        let large_enough = listed.iter().copied().filter(|&size| size + self.rounding >= held);
        let least = large_enough.min();
        if least.is_some_and(|least| least < held + MAX_OVERHEAD) {
            return least;
        }
        let unlisted = self.unlisted(listed)?;
        match listed {
            _ if unlisted >= held + MIN_CONTEXT_SIZE => None,
            &[only] => Some(only),
            _ => least,
        }
    }

    /// Resolves a message in which the process holds less than its allocator, which is impossible,
    /// by dropping the figure that the GPU's totals contradict. `listed` has the sizes of the
    /// processes named by PID.
    fn reconcile(&mut self, listed: &[Bytes]) {
        let Some(held) = self.held() else { return };
        let own = self.own.filter(|own| !own.is_zero());
        if own.is_some_and(|own| own + TOLERANCE >= held) {
            return;
        }
        // The process holds at most what the others leave, unless it is listed among them under its
        // host PID.
        let unlisted = self.unlisted(listed);
        let may_be_ours = |size: &Bytes| own.is_none() || size.abs_diff(held) < MAX_OVERHEAD;
        let most =
            unlisted.map(|it| listed.iter().copied().filter(may_be_ours).fold(it, Bytes::max));
        let has_figures = own.is_some() || !listed.is_empty();
        if let Some(most) = most.filter(|&most| has_figures && most + TOLERANCE < held) {
            let holds = own.map_or_else(|| format!("at most {most}"), |own| format!("only {own}"));
            self.notes.push(format!(
                "PyTorch counts {held}, but the process holds {holds}. It still counts memory that \
                 a custom allocator has unmapped, as vLLM's does in sleep mode."
            ));
            self.used = None;
            self.committed = None;
        } else if let Some(own) = self.own.take() {
            self.notes.push(format!(
                "The message says that the process holds {own}, which cannot be right, so that \
                 figure is left aside."
            ));
        }
    }

    fn of(message: LogSpan) -> Self {
        let mut rounding = Bytes(1);
        let mut figure = |source| {
            let found = message.find(source)?;
            let size = found.first_size()?;
            rounding += found.rounding();
            Some(size)
        };
        let used = figure("SIZE already allocated | SIZE is allocated by pytorch");
        let idle = figure("SIZE cached | SIZE is reserved by pytorch but");
        let committed =
            figure("SIZE reserved in total").or(used.zip(idle).map(|(used, idle)| used + idle));
        let limit = AllocatorLimit::or_absent(figure("SIZE allowed"));
        let mut figures = Self {
            total: message.size("SIZE total capacity | total capaci?ty of SIZE"),
            free: message.size("SIZE free | SIZE is free"),
            used,
            committed,
            // Only a message with its figures would have shown a limit.
            limit: if used.is_some() { limit } else { AllocatorLimit::Unrecorded },
            own: message.size("this process has SIZE"),
            rounding,
            notes: Vec::new(),
        };
        if message.has("has 17179869184") {
            let note = "17179869184 GiB is 2^64 bytes: the driver's way of saying that it has no \
                        figure, as under WSL2.";
            figures.notes.push(note.into());
        }
        let listed = message.all("process [0-9]+ has SIZE memory").filter_map(|it| it.size(1));
        let listed: Vec<_> = listed.filter(|size| !size.is_zero()).collect();
        if !message.has("this process has") {
            figures.own = figures.own_among(&listed);
        }
        figures.reconcile(&listed);
        figures
    }
}

/// Returns the `*_ALLOC_CONF` variable to recommend: the one that the log shows to be set, since it
/// would override the others, or else the one that the message names.
fn variable_in(before: LogSpan, message: LogSpan) -> AllocConfVariable {
    if before.has("pytorch_cuda_alloc_conf =") {
        AllocConfVariable::Cuda
    } else if message.has("pytorch_hip_alloc_conf") {
        AllocConfVariable::Hip
    } else if message.has("pytorch_alloc_conf") || before.last(OPENING_WORDS).has("xpu out of") {
        AllocConfVariable::General
    } else {
        AllocConfVariable::Cuda
    }
}

/// Returns a note if the process holds much more than PyTorch's cache and the usual overhead. The
/// likely owner depends on the server.
pub fn note_on_non_torch_memory(oom: &Oom) -> Option<String> {
    let state = oom.allocator.as_ref().filter(|it| it.kind == Some(PoolKind::Torch))?;
    let outside = oom.own?.saturating_sub(state.committed?);
    let place = match oom.circumstances.server {
        Some(Framework::Vllm) => "vLLM's KV cache (from 0.36 on)",
        _ => "another library",
    };
    (outside > MAX_OVERHEAD).then(|| {
        format!(
            "This process holds {outside} outside PyTorch's cache: in {place}, NCCL's buffers or \
             CUDA graphs."
        )
    })
}

fn suggested_setting_in(message: LogSpan) -> Option<SuggestedSetting> {
    if message.has("expandable_segments:true") {
        Some(SuggestedSetting::ExpandableSegments)
    } else if message.has("max_split_size_mb") {
        Some(SuggestedSetting::MaxSplitSize)
    } else {
        None
    }
}

/// Parses the native caching allocator's "CUDA out of memory. Tried to allocate" message.
pub fn caching_allocator(text: LogSpan) -> Option<ParsedMessage> {
    let opening = first_opening(text)?;
    let message = opening.span.following(WHOLE_MESSAGE).until(OPENING);
    let before = opening.span.all_before();
    let TorchOomFigures { total, free, used, committed, limit, own, rounding, notes } =
        TorchOomFigures::of(message);
    let mut state = AllocatorState { committed, ..allocator(limit, used) };
    state.tuning.expandable = expandable_in(before, message);
    let device_used = total.zip(free).map(|(total, free)| total.saturating_sub(free));
    let oom = Oom {
        device_total: total,
        device_free: free,
        own,
        others: device_used.zip(own).map(|(all, own)| all.saturating_sub(own)),
        allocator: Some(state),
        basis: OomBasis::Message { rounding },
        recommends: suggested_setting_in(message),
        notes,
        circumstances: OomCircumstances {
            in_private_pools: message.size("with SIZE allocated in private pools"),
            variable: variable_in(before, message),
            ..OomCircumstances::default()
        },
        ..Oom::new("PyTorch", RequestedResource::Device, opening.size(1))
    };
    let quality = if total.is_some() { MessageQuality::Full } else { MessageQuality::Partial };
    ParsedMessage::at(quality, opening.span, oom)
}

/// The `cudaMallocAsync` back end says "would exceed allowed memory" whatever the cause.
pub fn async_allocator(text: LogSpan) -> Option<ParsedMessage> {
    let opening = text.find("currently allocated: SIZE")?;
    let message = opening.span.following(ASYNC_MESSAGE);
    let limit = AllocatorLimit::or_absent(message.size(r"memory fraction\).{0,120}?: SIZE"));
    let requested = message.size("requested: SIZE")?;
    let oom = Oom {
        device_total: message.size("device limit: SIZE"),
        device_free: message.size(r"free \(according to cuda\): SIZE"),
        allocator: Some(allocator(limit, opening.size(1))),
        basis: OomBasis::Message { rounding: opening.rounding() + Bytes(1) },
        ..Oom::new("cudaMallocAsync", RequestedResource::Device, Some(requested))
    };
    ParsedMessage::at(MessageQuality::Full, opening.span, oom)
}

pub fn host_allocator(text: LogSpan) -> Option<ParsedMessage> {
    let opening = text.find(
        "defaultcpuallocator: (?:can.?t allocate|not enough) memory
         | unable to allocate [0-9.]+ [kmgtpe]ib for an array",
    )?;
    let stated = opening.span.following(HOST_MESSAGE).size("you tried to allocate SIZE");
    let requested = stated.or_else(|| opening.span.size("SIZE for"));
    let oom = Oom::new("the CPU allocator", RequestedResource::Host, requested);
    ParsedMessage::at(MessageQuality::Full, opening.span, oom)
}
