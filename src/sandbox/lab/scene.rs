//! The objects that the sandbox has recorded in its track. A step updates only those that it may
//! have changed.

use std::collections::BTreeMap;

use gpumem_core::model::{Address, Bytes, Extent, Kind, Object, OriginId, Symbol, coalesce};
use gpumem_core::store::{Journal, Mirror};

use super::address_map::AddressMap;
use super::cover::Cover;

/// The identity of a recorded object from one step to the next. Objects without an address are told
/// apart by name.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    address: Address,
    kind: u8,
    name: Symbol,
}

impl Key {
    fn of(object: &Object) -> Self {
        // Pinning turns host memory into another kind, and it stays the same object.
        let kind = if object.kind == Kind::Pinned { Kind::Host } else { object.kind };
        Self { address: object.address, kind: kind as u8, name: object.name }
    }
}

/// A set of recorded objects at one level of nesting, with the changes that the current step has
/// yet to record.
#[derive(Default)]
pub(super) struct Layer {
    shown: Mirror<Key>,
    /// The changed objects as they should be after this step. `None` marks one to remove.
    stated: BTreeMap<Key, Option<Object>>,
}

impl Layer {
    pub fn put(&mut self, object: Object) {
        self.stated.insert(Key::of(&object), Some(object));
    }

    pub fn withdraw(&mut self, object: &Object) {
        self.stated.insert(Key::of(object), None);
    }

    /// Returns the recorded objects that start at or below `address`, highest first.
    fn down_from(&self, address: Address) -> impl Iterator<Item = &Object> {
        let beyond = Key { address: address + Bytes(1), ..Key::default() };
        let below = self.shown.objects().range(..beyond).rev().map(|(_, object)| object);
        below.take_while(|object| object.has_address())
    }

    /// Stages the removal of the recorded objects that touch `place` and pass `chosen`. Returns
    /// their extents.
    fn withdraw_at(&mut self, place: Extent, chosen: impl Fn(&Object) -> bool) -> Vec<Extent> {
        let touching = self.down_from(place.end()).take_while(|it| it.extent().touches(place));
        let objects: Vec<_> = touching.filter(|object| chosen(object)).copied().collect();
        for object in &objects {
            self.withdraw(object);
        }
        objects.iter().map(Object::extent).collect()
    }

    /// Returns each staged object, as it is recorded and as it should be.
    fn changes(&self) -> impl Iterator<Item = (Option<&Object>, Option<&Object>)> {
        self.stated.iter().map(|(key, new)| (self.shown.objects().get(key), new.as_ref()))
    }
}

/// The top-level objects and mapped ranges that the sandbox has recorded in its track, kept so that
/// a step emits only the differences. Blocks inside pools and shared pages are recorded separately,
/// as they come and go.
#[derive(Default)]
pub(super) struct Scene {
    /// The objects that have no parent.
    pub roots: Layer,
    /// The mapped ranges and graph allocation nodes, which lie inside roots.
    pub runs: Layer,
    /// The addresses of the roots that commands created, as opposed to plain ranges of the address
    /// map.
    known: Cover,
    committed: Bytes,
}

impl Scene {
    pub fn is_taken(&self, extent: Extent) -> bool {
        self.known.overlaps(extent)
    }

    pub fn committed(&self) -> Bytes {
        self.committed
    }

    /// Returns `object` with its parent set to the root that contains it.
    pub fn in_root(&self, object: Object) -> Object {
        let before = self.roots.down_from(object.address).next();
        let root = before.filter(|root| root.extent().contains(object.address));
        Object { parent: root.map(|root| root.id), ..object }
    }

    /// Stages the removal of a pool's roots and mappings that touch `place`.
    pub fn withdraw_pool_at(&mut self, place: Extent, pool: Symbol) {
        for layer in [&mut self.roots, &mut self.runs] {
            layer.withdraw_at(place, |object| object.pool == pool);
        }
    }

    /// Updates `known` from the staged roots. Returns the regions where it has changed.
    fn cover_roots(&mut self) -> Vec<Extent> {
        let extent = |root: Option<&Object>| root.filter(|it| it.has_address()).map(Object::extent);
        let mut regions = Vec::new();
        for (old, new) in self.roots.changes() {
            if extent(old) == extent(new) {
                continue;
            }
            if let Some(old) = extent(old) {
                regions.extend(self.known.remove(old));
            }
            if let Some(new) = extent(new) {
                regions.extend(self.known.add(new));
            }
        }
        regions
    }

    /// Stages the parts of the address map that no known object covers as plain ranges, so that the
    /// roots add up to the whole process.
    fn restate_ranges(&mut self, journal: &mut Journal, map: &AddressMap, changed: Vec<Extent>) {
        // A range that touches a change may be cut or joined, so it is worked out again whole.
        let mut regions = coalesce(changed);
        for region in regions.clone() {
            regions.extend(self.roots.withdraw_at(region, |root| root.kind == Kind::Range));
        }
        let process = journal.symbol("process");
        let driver = journal.symbol("driver");
        for region in coalesce(regions) {
            for (range, origin) in map.labels_in(region) {
                let name = if origin == OriginId::default() { process } else { driver };
                for part in self.known.bare_in(range.overlap(region)) {
                    self.roots.put(Object { name, origin, ..Object::new(Kind::Range, part) });
                }
            }
        }
    }

    /// Records the staged changes. `remapped` is where the address map has changed. Mappings are
    /// removed before their roots and added after them, so that none is ever without its parent.
    pub fn show(&mut self, journal: &mut Journal, map: &AddressMap, mut remapped: Vec<Extent>) {
        remapped.extend(self.cover_roots());
        self.restate_ranges(journal, map, remapped);
        let committed = |object: Option<&Object>| object.map(|it| it.totals().committed);
        for (old, new) in self.roots.changes().chain(self.runs.changes()) {
            self.committed += committed(new).unwrap_or_default();
            self.committed -= committed(old).unwrap_or_default();
        }

        let roots = std::mem::take(&mut self.roots.stated);
        let runs = std::mem::take(&mut self.runs.stated);
        self.runs.shown.shrink_among(journal, &runs);
        self.roots.shown.shrink_among(journal, &roots);
        self.roots.shown.grow(journal, roots.into_iter().filter_map(|(key, it)| Some((key, it?))));
        let runs = runs.into_iter().filter_map(|(key, run)| Some((key, self.in_root(run?))));
        let runs: Vec<_> = runs.collect();
        self.runs.shown.grow(journal, runs);
    }

    /// Records the removal of every object.
    pub fn clear(mut self, journal: &mut Journal) {
        self.runs.shown.set(journal, BTreeMap::new());
        self.roots.shown.set(journal, BTreeMap::new());
    }
}
