//! The input to the OOM rules: one out-of-memory error and the figures derived from it.

use std::ops::Deref;

use gpumem_core::model::{
    Account, AllocatorState, Basis, Bytes, Cause, EventId, Evidence, FractionVariable, Framework,
    Limit, Occasion, Part, PoolKind, ProcessLimit, Refusal, Resource, Share, Topic, Verdict,
    XlaSettings,
};
use gpumem_core::store::{Moment, Track};

use super::apart::Apart;
use crate::query::account_at_refusal;

/// An amount counts as a cause of an OOM, rather than ordinary slack, from this share of the GPU or
/// of a limit upwards.
pub const REAL_SHARE: f64 = 0.10;
/// The assumed size of a CUDA context, since a failed creation does not report one. On an H100 it
/// is 527 MiB.
const CONTEXT: Bytes = Bytes::mib(512);
/// The driver needs some room beyond a request, for page tables and its own rounding.
pub const DRIVER_SLACK: Bytes = Bytes::mib(64);
/// A message's figures are rounded and were read after the failure, so they need a wider margin:
/// this much, or this share of the request if that is more.
const MESSAGE_SLACK: Bytes = Bytes::mib(256);
const MESSAGE_SLACK_SHARE: f64 = 0.1;

/// The position whose state is that at the refusal at `id`. In the lab, a step's readings come
/// with the event that ends it.
pub fn position_of_state(track: &Track, id: EventId) -> EventId {
    if track.info.covers.advances_by_command() {
        track.step_events(track.steps_before(id)).end
    } else {
        id
    }
}

/// One out-of-memory error, with the allocator's state and the GPU's account at that moment. Every
/// diagnosis rule reads one. It dereferences to the recorded `Oom`.
pub struct Case<'a> {
    refusal: &'a Refusal,
    /// The state of the allocator that failed. It is empty if the request went straight to the
    /// driver.
    pub pool: AllocatorState,
    pub account: Account,
    pub apart: Apart,
    /// The track's state at the OOM, if it is known.
    pub moment: Option<Moment<'a>>,
}

impl Deref for Case<'_> {
    type Target = Refusal;
    fn deref(&self) -> &Refusal {
        self.refusal
    }
}

impl<'a> Case<'a> {
    pub fn new(refusal: &'a Refusal, moment: Option<Moment<'a>>) -> Self {
        let direct = || AllocatorState { limit: Limit::Absent, ..AllocatorState::default() };
        let pool = refusal.allocator.clone().unwrap_or_else(direct);
        let apart = Apart::of(refusal, moment);
        let mut account = account_at_refusal(moment, refusal);
        let parts = &mut account.card.parts;
        if let Some(at) = parts.iter().position(|part| part.share == Share::Idle)
            && !apart.private_idle.is_zero()
        {
            let private = apart.private_idle.min(parts[at].size);
            parts[at].size -= private;
            parts.insert(at, Part::new(Share::Idle, "idle in private pools", private));
            parts.retain(|part| !part.size.is_zero());
        }
        Self { refusal, pool, account, apart, moment }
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
        XlaSettings { preallocates, ..XlaSettings::recorded(&pool.settings) }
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
            && (self.circumstances.occasion == Some(Occasion::UnifiedMemory)
                || self.xla_settings().is_unified()
                || beyond_gpu.is_some_and(|(limit, total)| limit > total + DRIVER_SLACK))
    }

    /// The GPU's total memory. If that is not recorded, it is what the allocator holds plus what is
    /// free.
    pub fn card(&self) -> Option<Bytes> {
        self.device_total.or_else(|| Some(self.held()? + self.device_free?))
    }

    pub fn is_about_device(&self) -> bool {
        matches!(self.resource, Resource::Device | Resource::Context)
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
        self.resource == Resource::Context
            && self.basis == Basis::Exact
            && self.own > Some(Bytes::ZERO)
            && !self.call.is_empty()
            && !self.is_rerunnable()
    }

    /// The bytes that had to come from the driver to serve the request.
    pub fn needed(&self) -> Option<Bytes> {
        let context = (self.resource == Resource::Context).then_some(CONTEXT);
        self.pool.needed.or(self.requested).or(context)
    }

    /// The allocator's committed bytes, or its used bytes if only those are known.
    pub fn held(&self) -> Option<Bytes> {
        self.pool.committed.or(self.pool.used)
    }

    /// The allocator's idle bytes, excluding other private pools, whose memory the request can
    /// neither use nor release.
    pub fn idle(&self) -> Bytes {
        self.pool.idle().unwrap_or_default().beyond(self.apart.private_idle)
    }

    /// Whether the GPU clearly had enough free memory for the request. A near miss does not count.
    pub fn has_room(&self) -> Option<bool> {
        let needed = self.needed()?;
        let slack = match self.basis {
            Basis::Exact => DRIVER_SLACK,
            Basis::Message { .. } => MESSAGE_SLACK.max(needed.scaled(MESSAGE_SLACK_SHARE)),
        };
        Some(self.device_free? > needed + slack)
    }

    /// Whether the request would have taken the allocator past its own limit.
    pub fn is_at_limit(&self) -> bool {
        let crosses = |limit| {
            self.held()
                .zip(self.needed())
                .is_some_and(|(held, needed)| held + needed + self.basis.rounding() > limit)
        };
        self.pool.stopped_at_limit || self.pool.limit.known().is_some_and(crosses)
    }

    /// The limit on the whole process, if that is what the request crossed. MPS's variable does
    /// nothing without its daemon, so a limit counts only where a full GPU cannot explain the failure.
    pub fn crossed_process_limit(&self) -> Option<ProcessLimit> {
        let limit = self.account.card.limit.filter(|_| self.is_about_device())?;
        let crosses = self.own? + self.needed()? + DRIVER_SLACK > limit.room();
        // Inside a cgroup, NVML may give the limit as the GPU's size.
        let is_the_total = self.device_total.is_some_and(|it| it.distance(limit.size) <= CONTEXT);
        let explains = self.has_room() != Some(false) || is_the_total;
        (crosses && explains && !self.is_at_limit()).then_some(limit)
    }

    /// The memory of this process that no traced allocation explains, if it is large enough to be a
    /// cause.
    pub fn unattributed(&self) -> Option<Bytes> {
        let size = self.account.card.size_of(Share::Unattributed);
        (size.share_of(self.card()?) >= REAL_SHARE).then_some(size)
    }

    /// Names the request as the subject of a sentence, such as "The request of 2 GiB".
    pub fn request_text(&self) -> String {
        match self.requested {
            Some(size) => format!("The request of {size}"),
            None if self.is_of_unknown_size() => format!("The memory for {}", self.call),
            None if self.resource == Resource::Context => "A new context".into(),
            None => "The request".into(),
        }
    }

    /// Returns a sentence about spilling to system memory, if the allocator has handed out more
    /// than the GPU has.
    pub fn spill(&self) -> Option<String> {
        let (used, total) = self.pool.used.zip(self.device_total)?;
        (self.is_about_device() && used > total).then(|| {
            format!(
                "{used} is in use on a GPU of {total}, so at least {} has spilled into system \
                 memory. Windows, WSL2 and managed memory allow that, at the speed of PCIe.",
                used - total
            )
        })
    }

    /// Returns the GPU's memory as a one-line sum, or `None` if the figures cannot add up.
    pub fn device_line(&self) -> Option<Evidence> {
        let card = &self.account.card;
        let total = card.total.filter(|_| self.spill().is_none())?;
        let mut terms: Vec<_> =
            card.parts.iter().map(|part| format!("{} {}", part.size, part.word)).collect();
        terms.push(format!("{} free", card.free?));
        let mut text = format!("Card: {total} = {}.", terms.join(" + "));
        if card.not_resident > DRIVER_SLACK {
            let size = card.not_resident;
            text += &format!(" Another {size} counts as allocated, but is not on the GPU.");
        }
        Some(Evidence { text, topic: Topic::Card })
    }

    /// Builds a verdict whose first evidence is the shortfall: the bytes wanted against the bytes
    /// available, each with its label.
    pub fn short(
        &self,
        cause: Cause,
        summary: String,
        (wanted, want): (Bytes, &str),
        (there, have): (Bytes, &str),
    ) -> Verdict {
        let mut verdict = Verdict::new(cause, summary);
        if self.is_of_unknown_size() {
            let text =
                format!("The driver does not say how much it needed, against {there} {have}.");
            verdict.evidence.push(Evidence { text, topic: Topic::Shortfall });
            return verdict;
        }
        let (left, right) = wanted.apart(there);
        verdict.shortfall_bytes = (wanted > there).then(|| wanted - there);
        let text = match verdict.shortfall_bytes {
            Some(shortfall) => format!("{left} {want} - {right} {have} = {shortfall} short."),
            None => {
                format!("{left} {want} against {right} {have}: too close to fit after rounding.")
            }
        };
        verdict.evidence.push(Evidence { text, topic: Topic::Shortfall });
        verdict
    }
}
