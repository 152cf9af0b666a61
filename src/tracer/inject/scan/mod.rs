//! The heap scan finds which arrays are alive, what they are called, and what holds them.
//!
//! It is one call that runs no Python code, so no other thread and no signal handler runs while it
//! holds a reference, and it hands back only plain data. It collects and frees nothing. Its time
//! and memory are bounded, and each part goes for the likeliest objects first.

mod budget;
mod buffers;
mod found;
mod heap;
mod listing;
mod request;
mod torch;
mod variables;

use std::time::Duration;

use self::budget::ScanBudget;
use self::buffers::{ArrayInfo, BufferTable};
use self::found::FoundObjects;
pub use self::heap::GcLists;
pub use self::listing::list_variables;
pub use self::request::ScanRequest;
use self::torch::TorchOwners;
use super::cpython::PyRef;

// Each phase must end this long after the start. Time that one leaves goes to the next.
const WALK_ENDS: Duration = Duration::from_millis(80);
const SEARCH_ENDS: Duration = Duration::from_millis(130);
const NAMING_ENDS: Duration = Duration::from_millis(210);
const SORTING_ENDS: Duration = Duration::from_millis(240);
const CYCLES_END: Duration = Duration::from_millis(310);
const SCAN_ENDS: Duration = Duration::from_millis(350);

/// The state of one scan of the Python heap: its request, its budget and the GPU buffers that it
/// has found.
struct ScanState<'a> {
    request: &'a ScanRequest,
    budget: ScanBudget,
    buffers: BufferTable<'a>,
    owners: Option<TorchOwners<'a>>,
}

impl ScanState<'_> {
    /// Adds an array, and with `of_graph` what its autograd graph has saved.
    fn add(&mut self, array: &PyRef, info: &ArrayInfo, of_graph: &ArrayInfo) {
        if self.buffers.add(array, || info.clone(), &mut self.budget)
            && let Some(owners) = &mut self.owners
        {
            owners.add_graph(array, of_graph, &mut self.buffers, &mut self.budget);
        }
    }

    /// Names what models, optimizers and variables hold. Returns every array that the walk met.
    fn add_named(&mut self) -> Vec<PyRef> {
        self.budget.allow_until(WALK_ENDS);
        let mut found = FoundObjects::in_heap(self.request, &mut self.budget);
        self.budget.allow_until(SEARCH_ENDS);
        let variables = variables::search(self.request, &mut found, &mut self.budget);
        self.budget.allow_until(NAMING_ENDS);
        if let Some(owners) = &mut self.owners {
            owners.add_models(&found.modules, &mut self.buffers, &mut self.budget);
            for optimizer in &found.optimizers {
                owners.add_optimizer(optimizer, &mut self.buffers, &mut self.budget);
            }
        }
        for found in variables.arrays() {
            if !self.budget.has_time() {
                break;
            }
            let (array, name) = (found.object(), found.path());
            // A container is what can pile arrays up.
            let (holder, index) = name.split_once('[').unwrap_or((&name, ""));
            let held = if index.is_empty() { String::new() } else { format!("`{holder}`") };
            let of_graph = ArrayInfo {
                held: format!("the autograd graph of `{holder}`"),
                ..ArrayInfo::default()
            };
            self.add(array, &ArrayInfo { name, held, ..ArrayInfo::default() }, &of_graph);
        }
        found.arrays
    }

    /// Adds the arrays that no name leads to. Garbage comes last, since it may share its buffer.
    fn add_unnamed(&mut self, mut arrays: Vec<PyRef>) {
        self.budget.allow_until(SORTING_ENDS);
        arrays.retain(|array| {
            let address = self.budget.has_time().then(|| self.buffers.address_of(array)).flatten();
            let has_graph = || self.owners.as_ref().is_some_and(|it| it.has_unseen_graph(array));
            address.is_some_and(|it| self.buffers.info_at(it).is_none() || has_graph())
        });
        self.budget.allow_until(CYCLES_END);
        let cycles = heap::find_cycles(self.request.heap, &arrays, &mut self.budget);
        self.budget.allow_until(SCAN_ENDS);
        let mut arrays: Vec<_> = arrays.into_iter().zip(cycles).collect();
        arrays.sort_by_key(|(_, cycle)| cycle.is_some());
        let of_live_graph = ArrayInfo { held: "an autograd graph".into(), ..ArrayInfo::default() };
        for (array, cycle) in arrays {
            if !self.budget.has_time() {
                break;
            }
            let is_garbage = cycle.is_some();
            let info = ArrayInfo { garbage: cycle.unwrap_or_default(), ..ArrayInfo::default() };
            self.add(&array, &info, if is_garbage { &info } else { &of_live_graph });
        }
    }
}

/// A guard that disables Python's garbage collector, and turns it back on when dropped, also after
/// a panic.
struct PausedCollector<'a>(Option<&'a PyRef>);

impl<'a> PausedCollector<'a> {
    fn new([is_enabled, disable, enable]: &'a [PyRef; 3]) -> Self {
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
pub fn run(request: &ScanRequest) -> bool {
    let _paused = PausedCollector::new(&request.collector);
    let owners = request.torch.map(TorchOwners::new);
    let mut scan = ScanState {
        request,
        budget: ScanBudget::new(),
        buffers: BufferTable::new(request),
        owners,
    };
    let arrays = scan.add_named();
    scan.add_unnamed(arrays);
    scan.buffers.write_results();
    !scan.budget.was_exceeded
}
