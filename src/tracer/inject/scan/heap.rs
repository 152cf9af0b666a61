//! Reads the garbage collector's lists of objects where they lie, and changes nothing in them.

use std::ops::ControlFlow::{Break, Continue};

use super::budget::ScanBudget;
use super::holders::Holding;
use super::request::ScanRequest;
use crate::cpython::{PyRef, PyType, api};
use crate::keys::GOLDEN_RATIO;
use crate::system::read_field;

/// A `PyGC_Head` lies just before its object. Its second word points to the one before it.
const GC_HEAD: usize = 16;
const GC_PREV: usize = 8;
/// The low bits of that word are flags.
const GC_FLAGS: usize = 3;
/// This many of the newest objects are searched for garbage first. Each round takes four times
/// more.
const FIRST_ROUND: usize = 1 << 15;
/// This covers an object's address, its count, its holder, and two slots in the index.
const BYTES_PER_OBJECT: usize = 24;
/// An array's holder is sought at most this many references up.
const LONGEST_CLIMB: usize = 32;
const NOWHERE: u32 = u32::MAX;

/// The heads of the circular lists of Python's garbage collector, the youngest first, and then
/// zeros. Our Python hook has checked them. All are zero where the lists cannot be read.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct GcLists(pub [usize; 4]);

impl GcLists {
    /// Returns the address of every object that the collector tracks, the newest first.
    ///
    /// # Safety
    /// The GIL must be held, and no object may die or change its list, while the iterator is used.
    pub unsafe fn objects(self) -> impl Iterator<Item = usize> {
        // SAFETY: the caller keeps the lists unchanged, so each link leads to the `PyGC_Head` of a
        // live object, or to the list's head.
        let before = |link: usize| unsafe { read_field::<usize>(link, GC_PREV) } & !GC_FLAGS;
        self.0.into_iter().filter(|&head| head != 0).flat_map(move |head| {
            let links = std::iter::successors(Some(before(head)), move |&link| Some(before(link)));
            links.take_while(move |&link| link != head).map(|link| link + GC_HEAD)
        })
    }
}

/// The count is 0 for an object that another thread is in the middle of freeing.
///
/// # Safety
/// `object` must be tracked, in a build with the GIL.
pub unsafe fn reference_count(object: usize) -> u32 {
    // SAFETY: the object begins with its count, and an immortal one's is large in these bits too.
    unsafe { read_field(object, 0) }
}

/// A subset of the heap's objects that is searched for garbage, at 24 bytes an object.
struct GcSubset {
    objects: Vec<usize>,
    /// This hash table with open addressing holds indexes into `objects`.
    index: Vec<u32>,
    /// This counts each object's references from outside the subset, and stays 0 only for garbage.
    outside: Vec<u32>,
}

impl GcSubset {
    fn new(objects: Vec<usize>, budget: &mut ScanBudget) -> Option<Self> {
        let index = vec![NOWHERE; 2 * objects.len() + 1];
        let mut subset = Self { outside: Vec::with_capacity(objects.len()), objects, index };
        for position in 0..subset.objects.len() {
            budget.has_time_for_step().then_some(())?;
            let object = subset.objects[position];
            let slot = subset.slot_of(object);
            subset.index[slot] = position as u32;
            // SAFETY: the object came from the collector's lists, and nothing has been freed since.
            subset.outside.push(unsafe { reference_count(object) });
        }
        Some(subset)
    }

    fn slot_of(&self, object: usize) -> usize {
        let hash = (object as u64).wrapping_mul(GOLDEN_RATIO);
        let mut slot = ((u128::from(hash) * self.index.len() as u128) >> u64::BITS) as usize;
        while self.objects.get(self.index[slot] as usize).is_some_and(|&it| it != object) {
            slot = if slot + 1 == self.index.len() { 0 } else { slot + 1 };
        }
        slot
    }

    fn position_of(&self, object: usize) -> Option<usize> {
        Some(self.index[self.slot_of(object)]).filter(|&it| it != NOWHERE).map(|it| it as usize)
    }

    /// Visits the objects of the subset that one of them refers to. Returns `None` if time ran out.
    fn referents(
        &mut self,
        position: usize,
        budget: &mut ScanBudget,
        mut visit: impl FnMut(&mut u32, usize),
    ) -> Option<()> {
        let object = self.objects[position];
        let each = |referent| {
            if let Some(position) = self.position_of(referent) {
                visit(&mut self.outside[position], position);
            }
            if budget.has_time_for_step() { Continue(()) } else { Break(()) }
        };
        // SAFETY: the object is alive, since the GIL is held and nothing is freed while a subset
        // exists.
        unsafe { PyType::of(object).traverse(object, each) };
        budget.has_time_for_step().then_some(())
    }

    /// Marks as the collector does: an object with more references than the others account for is
    /// held from outside, and whatever those do not lead to is garbage. That holds for any subset.
    fn mark(&mut self, held_by_us: &[PyRef], budget: &mut ScanBudget) -> Option<()> {
        for position in
            held_by_us.iter().filter_map(|it| self.position_of(it.id())).collect::<Vec<_>>()
        {
            self.outside[position] -= 1;
        }
        for position in 0..self.objects.len() {
            self.referents(position, budget, |count, _| *count = count.wrapping_sub(1))?;
        }
        let mut waiting = Vec::with_capacity(self.objects.len());
        waiting
            .extend((0..).zip(&self.outside).filter(|(_, count)| **count != 0).map(|(at, _)| at));
        while let Some(position) = waiting.pop() {
            self.referents(position as usize, budget, |count, reached| {
                if *count == 0 {
                    *count = 1;
                    waiting.push(reached as u32);
                }
            })?;
        }
        Some(())
    }

    /// Returns, for each object, the index of another that refers to it. That of a live object is
    /// alive too.
    fn referrers(&mut self, budget: &mut ScanBudget) -> Option<Vec<u32>> {
        let mut referrers = vec![NOWHERE; self.objects.len()];
        for position in 0..self.objects.len() {
            let is_garbage = self.outside[position] == 0;
            self.referents(position, budget, |count, held| {
                if is_garbage == (*count == 0) && held != position {
                    referrers[held] = position as u32;
                }
            })?;
        }
        Some(referrers)
    }

    /// Names the nearest referrer that a programmer would recognise. For a model's tensor, that is
    /// whatever has the model, or else the model itself.
    fn describe(&self, position: usize, referrers: &[u32], request: &ScanRequest) -> Holding {
        let above =
            |&it: &usize| Some(referrers[it]).filter(|&it| it != NOWHERE).map(|it| it as usize);
        let climb = std::iter::successors(above(&position), above).take(LONGEST_CLIMB);
        let mut nearest = None;
        // SAFETY: the GIL is held, and nothing is freed while a subset exists.
        for referrer in climb.filter_map(|it| unsafe { PyRef::at(self.objects[it]) }) {
            let known = recognise(&referrer, request);
            let is_model = request.torch.is_some_and(|it| referrer.class().extends(it.module));
            let is_final = known.is_some() && !is_model;
            nearest = known.or(nearest);
            if is_final {
                break;
            }
        }
        if self.outside[position] == 0 {
            let through = nearest.map(|(_, it)| format!(" through {it}")).unwrap_or_default();
            return Holding::unnamed("garbage", format!("a reference cycle{through}"));
        }
        nearest.map(|(kind, phrase)| Holding::unnamed(kind, phrase)).unwrap_or_default()
    }
}

/// Returns the kind of holder that an object is and a phrase for it, unless it is as common as a
/// list or a cell.
fn recognise(object: &PyRef, request: &ScanRequest) -> Option<(&'static str, String)> {
    let (class, types) = (object.class(), &request.types);
    let name = |key| Some(object.instance_dict()?.get(key)?.text()?.to_owned());
    Some(if class.0 == api().PyFunction_Type {
        ("closure", format!("the function {}", object.attribute(c"__qualname__")?.text()?))
    } else if class == types.cache {
        ("cache", format!("the `lru_cache` of `{}`", name(c"__name__")?))
    } else if class == types.traceback {
        ("traceback", "the traceback of an exception".into())
    } else if class.extends(types.module) {
        ("variable", format!("a global of the module `{}`", name(c"__name__")?))
    } else if object.is_a(api().PyType_Type) {
        ("variable", format!("the class {}", PyType(object.id()).class_name()?))
    } else if class.is_on_heap() || !object.is_a(api().PyDict_Type) {
        ("variable", format!("an object of class {}", class.class_name()?))
    } else {
        return None;
    })
}

/// Describes what holds each array that no variable leads to: a reference cycle if a collection
/// would free it, and otherwise its nearest referrer. The scan must hold no other reference to the
/// arrays, or to what holds them.
pub fn find_holders(
    request: &ScanRequest,
    arrays: &[PyRef],
    budget: &mut ScanBudget,
) -> Vec<Holding> {
    let mut holdings = vec![Holding::default(); arrays.len()];
    let mut wanted = FIRST_ROUND;
    while !holdings.iter().all(Holding::is_garbage) {
        let room = budget.bytes_left() / BYTES_PER_OBJECT;
        let mut objects = Vec::with_capacity(wanted.min(room));
        // SAFETY: the hook has checked the heads. The GIL is held, the collector is off, and
        // nothing here frees an object.
        let mut newest = unsafe { request.heap.objects().filter(|&it| reference_count(it) != 0) };
        objects.extend(
            newest.by_ref().take(wanted.min(room)).take_while(|_| budget.has_time_for_step()),
        );
        let is_whole = newest.next().is_none();
        let Some(mut subset) = GcSubset::new(objects, budget) else { break };
        let Some(referrers) = subset.mark(arrays, budget).and_then(|()| subset.referrers(budget))
        else {
            break;
        };
        for (array, holding) in
            arrays.iter().zip(&mut holdings).take_while(|_| budget.has_time_for_step())
        {
            if let Some(position) = subset.position_of(array.id()) {
                *holding = subset.describe(position, &referrers, request);
            }
        }
        if is_whole || wanted >= room {
            budget.was_exceeded |= !is_whole && !holdings.iter().all(Holding::is_garbage);
            break;
        }
        wanted *= 4;
    }
    holdings
}
