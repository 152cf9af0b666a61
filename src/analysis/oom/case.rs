//! The input to the OOM rules: one out-of-memory error and the figures derived from it.

use gpumem_core::model::{
    AllocatorLimit, AllocatorState, Bytes, EventId, Evidence, EvidenceTopic, FractionVariable,
    Framework, MemoryAccount, NameTable, Oom, OomBasis, OomCause, OomCoverage, OomScenario,
    OriginId, PoolKind, ProcessLimit, RequestedResource, UsageCategory, UsagePart, Verdict,
    XlaSettings,
};
use gpumem_core::store::{Moment, Track};

use super::unavailable_cache::UnavailableCache;
use crate::query::account_at_oom;

/// An amount counts as a cause of an OOM, rather than ordinary slack, from this share of the GPU or
/// of a limit upwards.
pub const SIGNIFICANT_SHARE: f64 = 0.10;
/// The assumed size of a CUDA context, since a failed creation does not report one. On an H100 it
/// is 527 MiB.
const CONTEXT_SIZE: Bytes = Bytes::mib(512);
/// The driver needs some room beyond a request, for page tables and its own rounding.
pub const DRIVER_SLACK: Bytes = Bytes::mib(64);
/// A message's figures are rounded and were read after the failure, so they need a wider margin:
/// this much, or this share of the request if that is more.
const MESSAGE_SLACK: Bytes = Bytes::mib(256);
const MESSAGE_SLACK_SHARE: f64 = 0.1;

/// Returns the inference server whose code is in a stack.
pub fn server_in_stack(names: &NameTable, origin: OriginId) -> Option<Framework> {
    names.frames(origin).find_map(|frame| match names.text(frame.file) {
        file if file.contains("/sglang/") => Some(Framework::Sglang),
        file if file.contains("/vllm/") => Some(Framework::Vllm),
        _ => None,
    })
}

/// Returns the position that has the state at the OOM at `id`. In the sandbox, a step's readings
/// come with the event that ends it.
pub fn position_of_state(track: &Track, id: EventId) -> EventId {
    if track.info.covers.advances_by_command() {
        track.step_events(track.steps_before(id)).end
    } else {
        id
    }
}

/// One out-of-memory error, with the allocator's state and a breakdown of memory at that moment.
/// Every diagnosis rule reads one. It dereferences to the recorded `Oom`.
#[derive(derive_more::Deref)]
pub struct OomCase<'a> {
    #[deref]
    oom: &'a Oom,
    /// The state of the allocator that failed. It is empty if the request went straight to the
    /// driver.
    pub pool: AllocatorState,
    pub account: MemoryAccount,
    pub unavailable: UnavailableCache,
    /// The track's state at the OOM, if it is known.
    pub moment: Option<Moment<'a>>,
    /// The names of the frames at `origin`. It is `None` unless the OOM is known only from a message.
    pub traceback: Option<&'a NameTable>,
}

impl<'a> OomCase<'a> {
    pub fn new(oom: &'a Oom, moment: Option<Moment<'a>>) -> Self {
        let direct = || AllocatorState { limit: AllocatorLimit::Absent, ..Default::default() };
        let pool = oom.allocator.clone().unwrap_or_else(direct);
        let apart = UnavailableCache::of(oom, moment);
        let mut account = account_at_oom(moment, oom);
        let parts = &mut account.gpu.parts;
        if let Some(at) = parts.iter().position(|part| part.category == UsageCategory::Idle)
            && !apart.private_idle.is_zero()
        {
            let private = apart.private_idle.min(parts[at].size);
            parts[at].size -= private;
            parts.insert(at, UsagePart::new(UsageCategory::Idle, "idle in private pools", private));
            parts.retain(|part| !part.size.is_zero());
        }
        Self { oom, pool, account, unavailable: apart, moment, traceback: None }
    }

    /// Returns the case with its traceback, if its track has one.
    pub fn in_track(self, track: &'a Track) -> Self {
        let is_quoted = track.info.covers.ooms == OomCoverage::Quoted;
        Self { traceback: is_quoted.then_some(&track.names), ..self }
    }

    pub fn is_from_a_message(&self) -> bool {
        self.traceback.is_some()
    }

    /// Returns the inference server that the message names or the traced stack shows, or else the
    /// allocator's framework.
    pub fn server(&self) -> Option<Framework> {
        let traced = self.moment.filter(|_| !self.is_from_a_message());
        let in_stack = || server_in_stack(&traced?.track.names, self.origin);
        self.circumstances.server.or_else(in_stack).or(self.pool.framework)
    }

    /// Whether vLLM itself limited PyTorch. From version 0.36 on, it sets PyTorch's memory fraction
    /// after sizing its KV cache.
    pub fn is_capped_by_vllm(&self) -> bool {
        let has_limit = self.pool.limit.known().is_some() || self.has_room() == Some(true);
        self.server() == Some(Framework::Vllm) && self.is(PoolKind::Torch) && has_limit
    }

    /// Whether the OOM comes from sandbox commands, so that advice should name commands rather than
    /// changes to a program.
    pub fn is_rerunnable(&self) -> bool {
        self.moment.is_some_and(|moment| moment.track.info.covers.is_rerunnable())
    }

    /// The settings of XLA's main pool, as far as they are known.
    pub fn xla_settings(&self) -> XlaSettings {
        let pools = self.moment.into_iter().flat_map(Moment::pools);
        let pools = pools.filter(|pool| pool.kind == PoolKind::Xla && !pool.settings.is_empty());
        let Some(pool) = pools.max_by_key(|pool| pool.name == self.pool.pool) else {
            return XlaSettings::default();
        };
        let preallocates = Some(!pool.tuning.grows_on_demand);
        XlaSettings { preallocates, ..XlaSettings::parse_lenient(&pool.settings) }
    }

    /// Returns the variable that changes XLA's memory fraction and nothing else, if it is known.
    pub fn fraction_variable(&self) -> Option<FractionVariable> {
        let settings = self.xla_settings();
        if settings.grows() { Some(FractionVariable::Flag) } else { settings.variable }
    }

    /// Whether the request went to an XLA pool of managed memory, which alone can exceed the GPU.
    pub fn is_unified(&self) -> bool {
        let beyond_gpu = self.pool.limit.known().zip(self.device_total);
        self.is(PoolKind::Xla)
            && (self.circumstances.occasion == Some(OomScenario::UnifiedMemory)
                || self.xla_settings().is_unified()
                || beyond_gpu.is_some_and(|(limit, total)| limit > total + DRIVER_SLACK))
    }

    /// The GPU's total memory. If that is not recorded, it is what the allocator holds plus what is
    /// free.
    pub fn gpu_size(&self) -> Option<Bytes> {
        self.device_total.or_else(|| Some(self.held()? + self.device_free?))
    }

    pub fn is_about_device(&self) -> bool {
        matches!(self.resource, RequestedResource::Device | RequestedResource::Context)
    }

    pub fn is(&self, kind: PoolKind) -> bool {
        self.pool.kind == Some(kind)
    }

    pub fn is_from(&self, framework: Framework) -> bool {
        self.pool.framework == Some(framework)
    }

    /// Whether a traced kernel launch or module load failed in a process that already has its
    /// context. The driver does not report how much such a call needed.
    pub fn is_of_unknown_size(&self) -> bool {
        self.resource == RequestedResource::Context
            && self.basis == OomBasis::Exact
            && self.own > Some(Bytes::ZERO)
            && !self.call.is_empty()
            && !self.is_rerunnable()
    }

    /// The bytes that had to come from the driver to serve the request.
    pub fn needed(&self) -> Option<Bytes> {
        let context = (self.resource == RequestedResource::Context).then_some(CONTEXT_SIZE);
        self.pool.needed.or(self.requested).or(context)
    }

    /// The allocator's committed bytes, or its used bytes if only those are known.
    pub fn held(&self) -> Option<Bytes> {
        self.pool.committed.or(self.pool.used)
    }

    /// The allocator's idle bytes, excluding other private pools, whose memory the request can
    /// neither use nor release.
    pub fn idle(&self) -> Bytes {
        self.pool.idle().unwrap_or_default().saturating_sub(self.unavailable.private_idle)
    }

    /// Whether the GPU clearly had enough free memory for the request. A near miss does not count.
    pub fn has_room(&self) -> Option<bool> {
        let needed = self.needed()?;
        let slack = match self.basis {
            OomBasis::Exact => DRIVER_SLACK,
            OomBasis::Message { .. } => MESSAGE_SLACK.max(needed.scaled(MESSAGE_SLACK_SHARE)),
        };
        Some(self.device_free? > needed + slack)
    }

    /// Whether the request would have taken the allocator past its own limit.
    pub fn is_at_limit(&self) -> bool {
        let wanted = self.held().zip(self.needed()).map(|(held, needed)| held + needed);
        let crosses = |limit| wanted.is_some_and(|wanted| wanted + self.basis.rounding() > limit);
        self.pool.stopped_at_limit || self.pool.limit.known().is_some_and(crosses)
    }

    /// The limit on the whole process, if that is what the request crossed. MPS's variable does
    /// nothing without its daemon, so a limit counts only where a full GPU cannot explain the
    /// failure.
    pub fn crossed_process_limit(&self) -> Option<ProcessLimit> {
        let limit = self.account.gpu.limit.filter(|_| self.is_about_device())?;
        let crosses = self.own? + self.needed()? + DRIVER_SLACK > limit.room();
        // Inside a cgroup, NVML may give the limit as the GPU's size.
        let is_the_total =
            self.device_total.is_some_and(|it| it.abs_diff(limit.size) <= CONTEXT_SIZE);
        let explains = self.has_room() != Some(false) || is_the_total;
        (crosses && explains && !self.is_at_limit()).then_some(limit)
    }

    /// The memory of this process that no traced allocation explains, if it is large enough to be a
    /// cause.
    pub fn unattributed(&self) -> Option<Bytes> {
        let size = self.account.gpu.size_of(UsageCategory::Unattributed);
        (size.fraction_of(self.gpu_size()?) >= SIGNIFICANT_SHARE).then_some(size)
    }

    /// Names the request as the subject of a sentence, such as "The request of 2 GiB".
    pub fn request_text(&self) -> String {
        match self.requested {
            Some(size) => format!("The request of {size}"),
            None if self.is_of_unknown_size() => format!("The memory for {}", self.call),
            None if self.resource == RequestedResource::Context => "A new context".into(),
            None => "The request".into(),
        }
    }

    /// Returns a sentence about spilling to system memory, if the allocator has handed out more
    /// than the GPU has.
    pub fn spill_note(&self) -> Option<String> {
        let (used, total) = self.pool.used.zip(self.device_total)?;
        let spilled = (self.is_about_device() && used > total).then(|| used - total)?;
        Some(format!(
            "{used} is in use on a GPU of {total}, so at least {spilled} has spilled into system \
             memory. Windows, WSL2 and managed memory allow that, at the speed of PCIe."
        ))
    }

    /// Returns the GPU's memory as a one-line sum, or `None` if the figures cannot add up.
    pub fn device_line(&self) -> Option<Evidence> {
        let gpu = &self.account.gpu;
        let total = gpu.total.filter(|_| self.spill_note().is_none())?;
        let terms = gpu.parts.iter().map(|part| format!("{} {} + ", part.size, part.label));
        let mut text = format!("GPU: {total} = {}{} free.", String::from_iter(terms), gpu.free?);
        if gpu.not_resident > DRIVER_SLACK {
            let size = gpu.not_resident;
            text += &format!(" Another {size} counts as allocated, but is not on the GPU.");
        }
        Some(Evidence { text, topic: EvidenceTopic::Gpu })
    }

    /// Builds a verdict whose first evidence is the shortfall: the bytes wanted against the bytes
    /// available, each with its label.
    pub fn shortfall(
        &self,
        cause: OomCause,
        summary: String,
        (wanted, want): (Bytes, &str),
        (available, have): (Bytes, &str),
    ) -> Verdict {
        let mut verdict = Verdict::new(cause, summary);
        let is_short = wanted > available && !self.is_of_unknown_size();
        verdict.shortfall_bytes = is_short.then(|| wanted - available);
        let (left, right) = wanted.format_distinct(available);
        let text = match verdict.shortfall_bytes {
            Some(shortfall) => format!("{left} {want} - {right} {have} = {shortfall} short."),
            None if self.is_of_unknown_size() => {
                format!("The driver does not say how much it needed; {available} was {have}.")
            }
            None => {
                format!("{left} {want} against {right} {have}: too close to fit after rounding.")
            }
        };
        verdict.evidence.push(Evidence { text, topic: EvidenceTopic::Shortfall });
        verdict
    }

    /// Builds the verdict that the request alone exceeds `bound`, which `what` names in the
    /// summary.
    pub fn oversized(&self, request: Bytes, what: &str, bound: (Bytes, &str)) -> Verdict {
        let (left, right) = request.format_distinct(bound.0);
        let summary = format!("One request of {left} is larger than {what} of {right}.");
        self.shortfall(OomCause::OversizedRequest, summary, (request, "asked"), bound)
    }

    /// Builds the verdict that `more` on top of the `held` bytes would cross a limit.
    pub fn past_limit(&self, summary: String, held: Bytes, more: Bytes, limit: Bytes) -> Verdict {
        let want = format!("({held} held + {more} more)");
        self.shortfall(OomCause::AllocatorLimit, summary, (held + more, &want), (limit, "limit"))
    }
}

/// Marks a verdict as deduced from what the evidence leaves out.
pub fn inferred(verdict: Verdict) -> Verdict {
    Verdict { inferred: true, ..verdict }
}

/// Returns the verdict with more evidence.
pub fn citing(mut verdict: Verdict, facts: impl IntoIterator<Item: Into<Evidence>>) -> Verdict {
    verdict.add_evidence(facts);
    verdict
}
