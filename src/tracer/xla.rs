//! Follows XLA's pools on one GPU: buffer by buffer where the library sees them, and otherwise as
//! totals.

use gpumem_core::model::{
    Address, AllocatorLimit, AllocatorState, AllocatorTuning, Bytes, Change, Extent, FastMap,
    Framework, Object, ObjectKind, Oom, OomBasis, OriginId, Pool, PoolKind, RequestedResource,
    XlaSettings, text,
};
use gpumem_core::store::Journal;
use gpumem_protocol::attach::ExistingKind;

use super::allocations::{Allocations, Requester};
use super::bfc::{BfcAllocator, BfcName};
use super::existing::ExistingXla;
use super::message::XlaFigures;
use super::track_writer::TrackWriter;

const MAIN_POOL: &str = "XLA";
const ONLY_TOTALS: &str = "XLA's use was read only at an OOM and at exit. Until then its pool \
    shows as the driver's blocks.";
const SURFACED_LATE: &str =
    "The error surfaced late, so XLA's peak use stands in for its use at the OOM.";

/// A synthetic block or segment, without an address, that stands for XLA memory known only as a
/// total. It appears once the total is above zero.
#[derive(Default)]
struct AggregateObject(Option<Object>);

impl AggregateObject {
    fn set(&mut self, journal: &mut Journal, wanted: Object) {
        match &mut self.0 {
            Some(object) => {
                journal.update(object, |object| *object = Object { id: object.id, ..wanted });
            }
            None if wanted.size.is_zero() => {}
            None => self.0 = Some(journal.add(wanted)),
        }
    }
}

/// XLA's allocators on one GPU of a traced process, with the settings and counters that our Python
/// hook has sent.
#[derive(Default)]
pub struct XlaPools {
    /// The key is the one that the library gave to the allocator.
    allocators: FastMap<u64, BfcAllocator>,
    main: Option<u64>,
    /// This is the main allocator as we attached, until its first call gives its key.
    existing: Option<BfcAllocator>,
    /// The limit, tuning and fraction belong to the main pool, and are known ahead of the queued
    /// events.
    limit: Option<Bytes>,
    tuning: AllocatorTuning,
    /// This is in the form that `XlaSettings::recorded` reads.
    fraction: String,
    figures: Option<XlaFigures>,
    /// This one block stands for all that is in use, if the buffers are not seen.
    in_use: AggregateObject,
    /// This one segment stands for the memory that no driver call accounts for.
    unseen: AggregateObject,
}

impl XlaPools {
    pub fn note_settings(&mut self, limit: Bytes, preallocates: bool, fraction: &str) {
        self.fraction = text::clean(fraction).into();
        self.limit = Some(limit);
        self.tuning.grows_on_demand = !preallocates;
    }

    /// A pool that may grow to the whole GPU reports that as its limit, but it is the driver that
    /// stops it.
    fn own_limit(&self, reported: Bytes) -> AllocatorLimit {
        let preallocates = Some(!self.tuning.grows_on_demand);
        let settings = XlaSettings { preallocates, ..XlaSettings::parse_lenient(&self.fraction) };
        if settings.is_uncapped() {
            AllocatorLimit::Absent
        } else {
            AllocatorLimit::Known(reported)
        }
    }

    pub fn knows(&self, key: u64) -> bool {
        self.allocators.contains_key(&key)
    }

    pub fn block_at(&self, address: Address) -> Option<&Object> {
        self.allocators
            .values()
            .chain(&self.existing)
            .find_map(|allocator| allocator.block_at(address))
    }

    pub fn main_pool(&self, journal: &mut Journal) -> Pool {
        let name = journal.symbol(MAIN_POOL);
        Pool {
            name,
            kind: PoolKind::Xla,
            limit: self.limit,
            settings: self.fraction.clone(),
            tuning: self.tuning,
            ..Pool::default()
        }
    }

    /// Returns the allocator with that key, and announces its pool the first time.
    pub fn allocator(&mut self, journal: &mut TrackWriter, key: u64) -> &mut BfcAllocator {
        let mut pool = Pool::default();
        if !self.knows(key) {
            let text = journal.process.borrow().keys.name(key).to_owned();
            let name = BfcName(&text);
            if name.is_main() {
                self.main = Some(key);
                self.allocators.extend(self.existing.take().map(|it| (key, it)));
                pool = self.main_pool(journal);
            } else if name.is_on_host() {
                pool.kind = PoolKind::XlaHost;
                pool.name = journal.fresh_symbol("XLA pinned");
            } else {
                pool.kind = PoolKind::Xla;
                pool.name = journal.symbol(name.0);
            }
            journal.event(Change::Pool(Box::new(pool.clone())));
        }
        self.allocators.entry(key).or_insert_with(|| BfcAllocator::new(pool))
    }

    /// Adds the main pool as it was when we attached.
    pub fn add_existing(
        &mut self,
        journal: &mut Journal,
        driver: &mut Allocations,
        ExistingXla { figures, regions, buffers }: ExistingXla,
        origin: OriginId,
    ) {
        let mut allocator = BfcAllocator::new(self.main_pool(journal));
        let owner = Requester::Xla(allocator.pool.name);
        for region in regions {
            driver.add_existing(journal, (ExistingKind::Device, region), owner, origin);
        }
        self.existing = buffers.map(|buffers| {
            allocator.add_existing(journal, driver, (&buffers, figures.bytes_in_use), origin);
            allocator
        });
        self.apply(journal, driver, figures);
    }

    pub fn apply(&mut self, journal: &mut Journal, driver: &mut Allocations, figures: XlaFigures) {
        self.figures = Some(figures);
        let mut pool = self.main_pool(journal);
        let name = pool.name;
        let committed = figures.pool_bytes.unwrap_or_default();
        let seen = |driver: &Allocations| driver.regions_of(name).map(|it| it.size).sum::<Bytes>();
        // With `cuda_async` there is no pool of XLA's own, and the driver's calls show the buffers.
        let has_own_pool = !committed.is_zero() && !driver.pools.is_default_in_use();
        let has_only_totals = self.main.is_none() && self.existing.is_none();
        if has_only_totals {
            if !has_own_pool {
                return;
            }
            journal.note(ONLY_TOTALS);
            driver.give_to_xla(journal, name, committed.saturating_sub(seen(driver)));
            pool.used = Some(figures.bytes_in_use);
            pool.committed = figures.pool_bytes;
            pool.peak_used = figures.peak_bytes_in_use;
        }
        journal.event(Change::Pool(Box::new(pool)));
        // A count that is read while the pool grows is ahead of the calls, so it is used only if
        // none were seen.
        let is_unseen = has_only_totals || seen(driver).is_zero();
        let unseen = if is_unseen { committed.saturating_sub(seen(driver)) } else { Bytes::ZERO };
        let unseen = Object::backed(ObjectKind::Segment, Extent::new(Address::NULL, unseen));
        self.unseen.set(journal, Object { name, pool: name, ..unseen });
        if has_only_totals {
            let buffers = journal.symbol("XLA's buffers");
            let in_use =
                Object::new(ObjectKind::Block, Extent::new(Address::NULL, figures.bytes_in_use));
            self.in_use.set(journal, Object { name: buffers, pool: name, ..in_use });
        }
    }

    /// Adds the pool's limit to an OOM of the main allocator.
    pub fn add_limit(&self, key: u64, oom: &mut Oom) {
        if let Some(state) = oom.allocator.as_mut().filter(|_| self.main == Some(key)) {
            state.limit =
                self.limit.map_or(AllocatorLimit::Unrecorded, |limit| self.own_limit(limit));
            state.committed = state.committed.or(self.figures.and_then(|it| it.pool_bytes));
        }
    }

    /// Adds the pool's last counters to an OOM that only an exception reported.
    pub fn complete(&self, journal: &mut Journal, mut oom: Oom) -> Oom {
        let Some(figures) = self.figures.filter(|_| oom.resource == RequestedResource::Device)
        else {
            return oom;
        };
        let request = oom.requested.unwrap_or_default();
        let limit = figures.bytes_limit;
        let largest_idle = figures.largest_free_block_bytes.filter(|size| !size.is_zero());
        let mut used = figures.bytes_in_use;
        // The error can surface after the buffers that caused it are gone.
        let would_fit = used + request <= limit && largest_idle.is_none_or(|idle| idle >= request);
        if would_fit
            && let Some(peak) = figures.peak_bytes_in_use
            && peak + request > limit
        {
            used = peak;
            oom.notes.push(SURFACED_LATE.into());
        }
        let state = AllocatorState {
            kind: Some(PoolKind::Xla),
            pool: journal.symbol(MAIN_POOL),
            limit: self.own_limit(limit),
            committed: figures.pool_bytes,
            used: Some(used),
            largest_idle,
            ..AllocatorState::of(Framework::Xla)
        };
        Oom { allocator: Some(state), basis: OomBasis::Exact, ..oom }
    }
}
