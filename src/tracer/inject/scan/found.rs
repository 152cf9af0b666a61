//! Walks the garbage collector's lists for arrays, modules and optimizers.

use std::collections::HashSet;

use super::budget::ScanBudget;
use super::heap;
use super::request::ScanRequest;
use crate::cpython::{PyRef, PyType};

/// This covers an object's slot in a list that doubles as it grows, and in the tables that are made
/// from that.
const BYTES_PER_FIND: usize = 64;
/// This is enough for the classes that follow one another in a data set.
const REMEMBERED_CLASSES: usize = 64;

/// The arrays, modules and optimizers that a heap scan has met, the newest first.
#[derive(Default)]
pub struct FoundObjects {
    pub arrays: Vec<PyRef>,
    pub modules: Vec<PyRef>,
    pub optimizers: Vec<PyRef>,
    owner_ids: HashSet<usize>,
}

impl FoundObjects {
    pub fn add_if_owner(&mut self, request: &ScanRequest, object: &PyRef) {
        let Some(torch) = request.torch else { return };
        for (class, list) in
            [(torch.module, &mut self.modules), (torch.optimizer, &mut self.optimizers)]
        {
            if object.class().extends(class) && self.owner_ids.insert(object.id()) {
                list.push(object.clone());
            }
        }
    }

    pub fn in_heap(request: &ScanRequest, budget: &mut ScanBudget) -> Self {
        let mut found = Self::default();
        let owners = request.torch.iter().flat_map(|torch| [torch.module, torch.optimizer]);
        let wanted: Vec<PyType> = owners.chain([request.array]).collect();
        let mut passed_over = [PyType(0); REMEMBERED_CLASSES];
        let reserve = budget.bytes_left() / 4 * 3;
        // SAFETY: the hook has checked the heads, the GIL is held and the collector is off. This
        // loop only reads objects and takes references, so none is freed.
        for address in unsafe { request.heap.objects() } {
            if !budget.has_time_for_step() {
                break;
            }
            // SAFETY: a tracked object has its type, and is alive unless its count is 0.
            let (class, is_alive) =
                unsafe { (PyType::of(address), heap::reference_count(address) != 0) };
            let remembered = &mut passed_over[(class.0 >> 4) % REMEMBERED_CLASSES];
            if *remembered == class || !is_alive {
                continue;
            }
            if !wanted.iter().any(|&base| class.extends(base)) {
                *remembered = class;
                continue;
            }
            if !budget.take(BYTES_PER_FIND, reserve) {
                break;
            }
            // SAFETY: the GIL is held, and the object's reference count was just seen not to be 0.
            let Some(object) = (unsafe { PyRef::at(address) }) else { continue };
            found.add_if_owner(request, &object);
            if class.extends(request.array) {
                found.arrays.push(object);
            }
        }
        found
    }
}
