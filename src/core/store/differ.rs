//! Turns successive snapshots of a set of objects into events.

use std::collections::BTreeMap;

use super::journal::Journal;
use crate::model::Object;

/// The last recorded snapshot of a set of objects. Given the next snapshot, it records only the
/// differences as events.
pub struct ObjectDiffer<K> {
    objects: BTreeMap<K, Object>,
}

impl<K> Default for ObjectDiffer<K> {
    fn default() -> Self {
        Self { objects: BTreeMap::new() }
    }
}

impl<K: Ord> ObjectDiffer<K> {
    pub fn objects(&self) -> &BTreeMap<K, Object> {
        &self.objects
    }

    /// Removes what is not `wanted`, and shrinks what has got smaller. Doing this before any `grow`
    /// keeps the totals from showing a peak that never was.
    pub fn shrink(&mut self, journal: &mut Journal, wanted: &BTreeMap<K, Object>) {
        self.objects.retain(|key, object| shrink(journal, object, wanted.get(key)));
    }

    /// Works like `shrink`, for a source that lists only the changed objects. `None` removes an
    /// object.
    pub fn shrink_among(&mut self, journal: &mut Journal, stated: &BTreeMap<K, Option<Object>>) {
        for (key, wanted) in stated {
            if let Some(object) = self.objects.get_mut(key)
                && !shrink(journal, object, wanted.as_ref())
            {
                self.objects.remove(key);
            }
        }
    }

    /// Adds the objects that are new, and updates the others.
    pub fn grow(&mut self, journal: &mut Journal, wanted: impl IntoIterator<Item = (K, Object)>) {
        for (key, new) in wanted {
            match self.objects.get_mut(&key) {
                Some(object) => revise(journal, object, &new),
                None => {
                    self.objects.insert(key, journal.add(new));
                }
            }
        }
    }

    pub fn set(&mut self, journal: &mut Journal, wanted: BTreeMap<K, Object>) {
        self.shrink(journal, &wanted);
        self.grow(journal, wanted);
    }
}

/// Removes or shrinks one object, and returns whether it still exists.
fn shrink(journal: &mut Journal, object: &mut Object, wanted: Option<&Object>) -> bool {
    match wanted {
        None => journal.remove(object),
        Some(new) if new.size < object.size || new.committed < object.committed => {
            revise(journal, object, new)
        }
        Some(_) => {}
    }
    wanted.is_some()
}

fn revise(journal: &mut Journal, object: &mut Object, new: &Object) {
    journal
        .update(object, |object| *object = Object { id: object.id, origin: object.origin, ..*new });
}
