//! Reads the garbage collector's lists of objects where they lie, and changes nothing in them.

use std::ops::ControlFlow::{Break, Continue};

use super::budget::ScanBudget;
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
/// The owner of an array's cycle is sought at most this many references up.
const LONGEST_CLIMB: usize = 8;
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

    /// Returns, for each piece of garbage, the index of another that refers to it.
    fn holders(&mut self, budget: &mut ScanBudget) -> Option<Vec<u32>> {
        let mut holders = vec![NOWHERE; self.objects.len()];
        for position in 0..self.objects.len() {
            if self.outside[position] == 0 {
                self.referents(position, budget, |_, held| holders[held] = position as u32)?;
            }
        }
        Some(holders)
    }

    /// Names the nearest holder that a programmer would recognise.
    fn describe_cycle(&self, position: usize, holders: &[u32]) -> String {
        let above =
            |&it: &usize| Some(holders[it]).filter(|&it| it != NOWHERE).map(|it| it as usize);
        let climb = std::iter::successors(above(&position), above).take(LONGEST_CLIMB);
        // SAFETY: the GIL is held, and nothing is freed while a subset exists.
        let mut holders = climb.filter_map(|it| unsafe { PyRef::at(self.objects[it]) });
        let through = holders.find_map(|holder| {
            if holder.is_a(api().PyFunction_Type) {
                return Some(format!(
                    " through the function {}",
                    holder.attribute(c"__qualname__")?.text()?
                ));
            }
            Some(format!(" through an object of class {}", holder.class().class_name()?))
        });
        format!("a reference cycle{}", through.unwrap_or_default())
    }
}

/// Describes the reference cycle that holds each array which a collection would free. The scan must
/// hold no other reference to the arrays, or to what holds them.
pub fn find_cycles(
    heap: GcLists,
    arrays: &[PyRef],
    budget: &mut ScanBudget,
) -> Vec<Option<String>> {
    let mut cycles = vec![None; arrays.len()];
    let mut wanted = FIRST_ROUND;
    while cycles.contains(&None) {
        let room = budget.bytes_left() / BYTES_PER_OBJECT;
        let mut objects = Vec::with_capacity(wanted.min(room));
        // SAFETY: the hook has checked the heads. The GIL is held, the collector is off, and
        // nothing here frees an object.
        let mut newest = unsafe { heap.objects().filter(|&it| reference_count(it) != 0) };
        objects.extend(
            newest.by_ref().take(wanted.min(room)).take_while(|_| budget.has_time_for_step()),
        );
        let is_whole = newest.next().is_none();
        let Some(mut subset) = GcSubset::new(objects, budget) else { break };
        let Some(holders) = subset.mark(arrays, budget).and_then(|()| subset.holders(budget))
        else {
            break;
        };
        for (array, cycle) in
            arrays.iter().zip(&mut cycles).take_while(|_| budget.has_time_for_step())
        {
            let garbage = subset.position_of(array.id()).filter(|&it| subset.outside[it] == 0);
            *cycle = garbage.map(|position| subset.describe_cycle(position, &holders));
        }
        if is_whole || wanted >= room {
            budget.was_exceeded |= !is_whole && cycles.contains(&None);
            break;
        }
        wanted *= 4;
    }
    cycles
}
