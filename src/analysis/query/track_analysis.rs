//! Derives phases, roles and allocation sites once for a whole track, so that they can be looked up
//! for single blocks.

use std::ops::Range;

use gpumem_core::model::{
    EventId, LoopStage, Object, ObjectKind, OriginId, Phase, PoolKind, Role, Symbol,
};
use gpumem_core::store::{LiveObject, Revision, Track};
use itertools::Itertools;

use super::frames::{autograd_node, has_stack};
use super::site::{Site, SiteWithCaller};
use super::training::{NoRolesReason, RoleEvidence, StackClue, TrainingAnalysis};

/// A live track is analysed again once it has grown by one part in this many, so that the work
/// stays proportional to the events. Until then, a new block is classified like earlier ones from
/// the same stack.
const GROWTH_BEFORE_RENEWAL: u64 = 32;

/// The properties of a `Track` that make its `TrackAnalysis` outdated as soon as they change: its
/// `Revision`, whether it has had an OOM, and whether it has ended.
type TrackFingerprint = (Revision, bool, bool);

fn fingerprint(track: &Track) -> TrackFingerprint {
    (track.revision(), track.first_failure().is_some(), track.info.ended.is_some())
}

/// The training iterations, phases and block roles (such as gradient) inferred for one process on
/// one GPU. It is computed once, and then gives the role, call site and display name of any block.
pub struct TrackAnalysis {
    training: Result<TrainingAnalysis, NoRolesReason>,
    /// Whether the source itself gives some blocks a role.
    states_roles: bool,
    /// The track's end when it was analysed, and how many events it had in memory.
    end: EventId,
    work: u64,
    fingerprint: TrackFingerprint,
}

/// Returns the autograd node that an object's annotation names. An operation that merely repeats
/// the allocating call is not a node.
fn stated_operation<'a>(track: &'a Track, object: &Object) -> Option<&'a str> {
    let operation = track.names.text(track.annotation(object.id)?.operation);
    (!operation.is_empty() && operation != track.names.call(object.origin)).then_some(operation)
}

impl TrackAnalysis {
    pub fn of(track: &Track) -> Self {
        Self {
            training: TrainingAnalysis::infer(track),
            states_roles: track.annotations().any(|(_, annotation)| annotation.role.is_some()),
            end: track.end(),
            work: track.events_in_memory() as u64,
            fingerprint: fingerprint(track),
        }
    }

    pub fn is_outdated(&self, track: &Track) -> bool {
        self.fingerprint != fingerprint(track)
            || track.end().0.abs_diff(self.end.0) * GROWTH_BEFORE_RENEWAL > self.work
    }

    /// Returns whether the track has events that this has not seen.
    pub fn lags(&self, track: &Track) -> bool {
        self.end < track.end()
    }

    /// Returns whether a phase may have begun among the allocations in `ids`. One can only where
    /// the stacks pass from one kind of code to another.
    pub fn may_begin_stage(track: &Track, ids: Range<EventId>) -> bool {
        let blocks = |ids| track.births(ids).filter(|it| it.object.kind == ObjectKind::Block);
        let last = blocks(EventId::FIRST..ids.start).next_back();
        let origins = last.into_iter().chain(blocks(ids)).map(|it| it.object.origin).unique();
        let mut evidence = origins.map(|it| StackClue::of(&track.names, it).phase_evidence());
        last.is_none() || !evidence.all_equal()
    }

    /// Returns whether a phase may have begun since the track was analysed.
    pub fn may_lack_stage(&self, track: &Track) -> bool {
        self.lags(track) && Self::may_begin_stage(track, self.end..track.end())
    }

    pub fn why_no_roles(&self) -> Option<NoRolesReason> {
        self.training.as_ref().err().copied().filter(|_| !self.states_roles)
    }

    pub fn has_roles(&self) -> bool {
        self.why_no_roles().is_none()
    }

    pub fn infers_roles(&self) -> bool {
        self.training.is_ok()
    }

    /// Returns the stage that the event at `id` lies in.
    pub fn stage_at(&self, id: EventId) -> Option<LoopStage> {
        self.training.as_ref().ok()?.stage_at(id)
    }

    /// Returns each stage with its events, in order. A stage continues through any part of the
    /// track whose events were not kept.
    pub fn stages(&self) -> impl Iterator<Item = (LoopStage, Range<EventId>)> {
        self.training.iter().flat_map(|training| training.stages(self.end))
    }

    /// Returns the phase that the stack of the request at `id` shows. `Between` means the program's
    /// own code, and is the only phase of a program without a model.
    pub fn phase_of(&self, track: &Track, id: EventId, origin: OriginId) -> Option<Phase> {
        match &self.training {
            Ok(training) => training.phase_of(&track.names, id, origin),
            Err(_) => Some(Phase::Between),
        }
    }

    fn role_evidence(&self, block: LiveObject) -> Option<RoleEvidence> {
        Some(self.training.as_ref().ok()?.role_evidence(block.born, block.object.origin))
    }

    fn stated_role(&self, track: &Track, object: &Object) -> Option<Role> {
        if self.states_roles { track.annotation(object.id)?.role } else { None }
    }

    /// Returns a block's role, preferring the one that the source states to the inferred one. Only
    /// device blocks have roles.
    pub fn role(&self, track: &Track, block: LiveObject) -> Option<Role> {
        if !self.has_roles() || block.object.kind != ObjectKind::Block {
            return None;
        }
        let inferred = || self.role_evidence(block).map(RoleEvidence::role);
        Some(self.stated_role(track, block.object).or_else(inferred).unwrap_or(Role::Other))
    }

    /// Explains why a block has its role, if the role was inferred.
    pub fn role_reason(&self, track: &Track, block: LiveObject) -> Option<&'static str> {
        let is_inferred = block.object.kind == ObjectKind::Block
            && self.stated_role(track, block.object).is_none();
        self.role_evidence(block).filter(|_| is_inferred).map(Into::into)
    }

    fn is_in_backward_pass(&self, id: EventId) -> bool {
        self.stage_at(id).is_some_and(|stage| stage.phase == Phase::Backward)
    }

    pub fn is_from_backward(&self, track: &Track, block: LiveObject) -> bool {
        match self.role_evidence(block) {
            // An annotated operation is an autograd node, except for the planned values of an XLA
            // dump.
            None | Some(RoleEvidence::OutsidePyTorch) => {
                block.object.has_address() && stated_operation(track, block.object).is_some()
            }
            Some(ground) if track.is_restated(block.born) => ground == RoleEvidence::GradientBySize,
            // For a block newer than the analysis there is only the stack, and autograd's threads have
            // none.
            Some(_) if block.born >= self.end => !has_stack(&track.names, block.object.origin),
            Some(_) => self.is_in_backward_pass(block.born),
        }
    }

    pub fn backward_site<'a>(&self, track: &'a Track, block: LiveObject) -> Option<Site<'a>> {
        if !self.is_from_backward(track, block) {
            return None;
        }
        let stated = stated_operation(track, block.object);
        Some(Site::Backward(stated.or_else(|| autograd_node(&track.names, block.object.origin))))
    }

    /// Returns the stack that started the backward pass, if the event at `id` lies in one.
    pub fn backward_origin(&self, id: EventId) -> Option<OriginId> {
        self.training
            .as_ref()
            .ok()?
            .first_origin_of_stage(id)
            .filter(|_| self.is_in_backward_pass(id))
    }

    /// The line that started the backward pass in which the event at `id` lies.
    fn backward_call<'a>(&self, track: &'a Track, id: EventId) -> Option<Site<'a>> {
        Site::outer_line(&track.names, self.training.as_ref().ok()?.first_origin_of_stage(id)?)
    }

    /// Returns a block's allocation site, or `None` if only its name or its driver call is known.
    pub fn known_site<'a>(&self, track: &'a Track, block: LiveObject) -> Option<Site<'a>> {
        let origin = block.object.origin;
        Site::allocating_line(&track.names, origin)
            .or_else(|| self.backward_site(track, block))
            .or_else(|| Site::in_framework(&track.names, origin))
    }

    pub fn site<'a>(&self, track: &'a Track, block: LiveObject) -> Site<'a> {
        self.known_site(track, block).unwrap_or_else(|| Site::fallback(&track.names, block.object))
    }

    /// Returns an object's display name: its own name, or else its allocation site.
    pub fn name(&self, track: &Track, alive: LiveObject) -> String {
        let object = alive.object;
        let own = track.names.text(object.name);
        let is_pooled = object.pool != Symbol::default();
        let covers = track.info.covers;
        let is_users_pool =
            || covers.has_user_names() && track.pool_kind(object.pool) != Some(PoolKind::Graph);
        match object.kind {
            ObjectKind::ReservedRange if is_pooled && is_users_pool() => format!("pool {own}"),
            ObjectKind::Stream | ObjectKind::Graph => format!("{} {own}", object.kind.noun()),
            ObjectKind::Other => format!("other {own}"),
            ObjectKind::Segment if covers.lacks_segments() => format!("all {own} segments"),
            ObjectKind::Segment if is_pooled => format!("{own} segment").trim_start().into(),
            ObjectKind::Host if is_pooled => format!("{own} index"),
            _ if own.is_empty() => {
                let site = self.known_site(track, alive);
                site.map_or_else(|| object.kind.noun().into(), |site| site.to_string())
            }
            _ => own.into(),
        }
    }

    fn with_caller<'a>(
        &self,
        track: &'a Track,
        site: Site<'a>,
        id: EventId,
        origin: OriginId,
    ) -> SiteWithCaller<'a> {
        let caller = match site {
            Site::Backward(_) => self.backward_call(track, id),
            _ => Site::user_line(&track.names, origin).filter(|&own| own != site),
        };
        SiteWithCaller { site, caller }
    }

    pub fn site_with_caller<'a>(&self, track: &'a Track, block: LiveObject) -> SiteWithCaller<'a> {
        self.with_caller(track, self.site(track, block), block.born, block.object.origin)
    }

    /// Returns the site of the request that failed with the OOM at `id`.
    pub fn oom_site<'a>(
        &self,
        track: &'a Track,
        id: EventId,
        origin: OriginId,
    ) -> Option<SiteWithCaller<'a>> {
        let names = &track.names;
        let is_backward = self.is_in_backward_pass(id);
        let site = Site::allocating_line(names, origin)
            .or_else(|| is_backward.then(|| Site::Backward(autograd_node(names, origin))))
            .or_else(|| Site::in_framework(names, origin))?;
        Some(self.with_caller(track, site, id, origin))
    }
}
