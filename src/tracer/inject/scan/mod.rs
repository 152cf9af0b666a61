//! The heap scan finds which arrays are alive, what they are called, and what holds them.
//!
//! It is one call that runs no Python code, so no other thread and no signal handler runs while it
//! holds a reference, and it hands back only plain data. It collects and frees nothing. Its time
//! and memory are bounded, and each part goes for the likeliest objects first.

mod budget;
mod buffers;
mod found;
mod heap;
mod request;
mod torch;
mod variables;

use std::time::Duration;

use self::budget::Budget;
use self::buffers::{Buffers, Facts};
use self::found::Found;
pub use self::heap::Generations;
pub use self::request::Request;
use self::torch::Owners;
use super::cpython::Object;

// Each phase must end this long after the start. Time that one leaves goes to the next.
const WALK_ENDS: Duration = Duration::from_millis(80);
const SEARCH_ENDS: Duration = Duration::from_millis(130);
const NAMING_ENDS: Duration = Duration::from_millis(210);
const SORTING_ENDS: Duration = Duration::from_millis(240);
const CYCLES_END: Duration = Duration::from_millis(310);
const SCAN_ENDS: Duration = Duration::from_millis(350);

/// The state of one heap scan: its request, its budget and the buffers that it has found.
struct Scan<'a> {
    request: &'a Request,
    budget: Budget,
    buffers: Buffers<'a>,
    owners: Option<Owners<'a>>,
}

impl Scan<'_> {
    /// Adds an array, and with `of_graph` what its autograd graph has saved.
    fn add(&mut self, array: &Object, facts: &Facts, of_graph: &Facts) {
        if self.buffers.add(array, || facts.clone(), &mut self.budget)
            && let Some(owners) = &mut self.owners
        {
            owners.add_graph(array, of_graph, &mut self.buffers, &mut self.budget);
        }
    }

    /// Names what models, optimizers and variables hold. Returns every array that the walk met.
    fn add_named(&mut self) -> Vec<Object> {
        self.budget.allow_until(WALK_ENDS);
        let mut found = Found::in_heap(self.request, &mut self.budget);
        self.budget.allow_until(SEARCH_ENDS);
        let variables = variables::search(self.request, &mut found, &mut self.budget);
        self.budget.allow_until(NAMING_ENDS);
        if let Some(owners) = &mut self.owners {
            owners.add_models(&found.modules, &mut self.buffers, &mut self.budget);
            for optimizer in &found.optimizers {
                owners.add_optimizer(optimizer, &mut self.buffers, &mut self.budget);
            }
        }
        for (array, path) in variables.arrays() {
            if !self.budget.has_time() {
                break;
            }
            let name = path();
            // A container is what can pile arrays up.
            let (holder, index) = name.split_once('[').unwrap_or((&name, ""));
            let held = if index.is_empty() { String::new() } else { format!("`{holder}`") };
            let of_graph =
                Facts { held: format!("the autograd graph of `{holder}`"), ..Facts::default() };
            self.add(array, &Facts { name, held, ..Facts::default() }, &of_graph);
        }
        found.arrays
    }

    /// Adds the arrays that no name leads to. Garbage comes last, since it may share its buffer.
    fn add_unnamed(&mut self, mut arrays: Vec<Object>) {
        self.budget.allow_until(SORTING_ENDS);
        arrays.retain(|array| {
            let address = self.budget.has_time().then(|| self.buffers.address_of(array)).flatten();
            let has_graph = || self.owners.as_ref().is_some_and(|it| it.has_unseen_graph(array));
            address.is_some_and(|it| self.buffers.facts_at(it).is_none() || has_graph())
        });
        self.budget.allow_until(CYCLES_END);
        let cycles = heap::find_cycles(self.request.heap, &arrays, &mut self.budget);
        self.budget.allow_until(SCAN_ENDS);
        let mut arrays: Vec<_> = arrays.into_iter().zip(cycles).collect();
        arrays.sort_by_key(|(_, cycle)| cycle.is_some());
        let of_live_graph = Facts { held: "an autograd graph".into(), ..Facts::default() };
        for (array, cycle) in arrays {
            if !self.budget.has_time() {
                break;
            }
            let is_garbage = cycle.is_some();
            let facts = Facts { garbage: cycle.unwrap_or_default(), ..Facts::default() };
            self.add(&array, &facts, if is_garbage { &facts } else { &of_live_graph });
        }
    }
}

/// A guard that disables Python's garbage collector, and turns it back on when dropped, also after
/// a panic.
struct PausedCollector<'a>(Option<&'a Object>);

impl<'a> PausedCollector<'a> {
    fn new([is_enabled, disable, enable]: &'a [Object; 3]) -> Self {
        let was_enabled = is_enabled.call(None).and_then(|it| it.integer()) == Some(1);
        disable.call(None);
        Self(was_enabled.then_some(enable))
    }
}

impl Drop for PausedCollector<'_> {
    fn drop(&mut self) {
        self.0.and_then(|enable| enable.call(None));
    }
}

/// Returns whether the scan ran to its end within its budget.
pub fn run(request: &Request) -> bool {
    let _paused = PausedCollector::new(&request.collector);
    let owners = request.torch.map(Owners::new);
    let mut scan = Scan { request, budget: Budget::new(), buffers: Buffers::new(request), owners };
    let arrays = scan.add_named();
    scan.add_unnamed(arrays);
    scan.buffers.hand_over();
    !scan.budget.was_exceeded
}
