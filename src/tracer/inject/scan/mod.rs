//! The heap scan finds which arrays are alive, what they are called, and what holds them.
//!
//! It is one call that runs no Python code, so no other thread and no signal handler runs while it
//! holds a reference, and it hands back only plain data. It collects and frees nothing. Its time
//! and memory are bounded, and each part goes for the likeliest objects first.

mod budget;
mod buffers;
mod found;
mod heap;
mod holders;
mod listing;
mod paths;
mod references;
mod request;
mod roots;
mod routine;
mod torch;
mod variables;

use std::time::Duration;

use self::budget::ScanBudget;
use self::buffers::{ArrayInfo, BufferTable};
use self::found::FoundObjects;
pub use self::heap::GcLists;
use self::holders::{HolderIndex, Holding};
pub use self::listing::list_variables;
pub use self::request::ScanRequest;
use self::roots::RunningCalls;
pub use self::routine::{request_soon, set_functions as set_routine_functions};
use self::torch::TorchOwners;
use self::variables::VariableSearch;
use super::cpython::PyRef;

const AT_OOM: ScanEnds = ScanEnds {
    walk: 80,
    naming: NamingEnds { rounds: [120, 140, 145], arrays: 210 },
    unnamed: [240, 310, 350],
};
/// A scan as we attach holds up a healthy job.
const BESIDE_WORK: ScanEnds = ScanEnds {
    walk: 30,
    naming: NamingEnds { rounds: [42, 48, 50], arrays: 60 },
    unnamed: [64, 72, 80],
};
const ROUTINE_NAMING: NamingEnds = NamingEnds { rounds: [6, 8, 9], arrays: 20 };

/// When each phase of a whole scan must end, in milliseconds after its start. Time that one leaves
/// goes to the next.
struct ScanEnds {
    walk: u64,
    naming: NamingEnds,
    /// These are for sorting the arrays out, for finding cycles, and for adding the arrays.
    unnamed: [u64; 3],
}

/// When each round of the search, and then the naming of the arrays, must end. They are in
/// milliseconds after the start of a scan.
struct NamingEnds {
    rounds: [u64; 3],
    arrays: u64,
}

/// The state of one scan of the Python heap: its request, its budget and the GPU buffers that it
/// has found.
struct ScanState<'a> {
    request: &'a ScanRequest,
    budget: ScanBudget,
    buffers: BufferTable<'a>,
    owners: Option<TorchOwners<'a>>,
}

impl<'a> ScanState<'a> {
    fn new(request: &'a ScanRequest) -> Self {
        let owners = request.torch.map(TorchOwners::new);
        Self { request, budget: ScanBudget::new(), buffers: BufferTable::new(request), owners }
    }

    fn add_graph(&mut self, array: &PyRef, holding: impl FnOnce() -> Holding) {
        if let Some(owners) = self.owners.as_mut().filter(|it| it.with_graphs) {
            let info = || ArrayInfo { holding: holding(), ..ArrayInfo::default() };
            owners.add_graph(array, info, &mut self.buffers, &mut self.budget);
        }
    }

    /// Names what models, optimizers and variables hold, in that order, and then what their autograd
    /// graphs have saved.
    fn add_named(&mut self, found: &mut FoundObjects, calls: RunningCalls, ends: NamingEnds) {
        let search = VariableSearch::new(self.request, found, &mut self.budget);
        let paths = search.of_all_holders(calls, ends.rounds.map(Duration::from_millis));
        self.budget.allow_until(Duration::from_millis(ends.arrays));
        let mut holders = HolderIndex::new(&paths, &mut self.budget);
        let (buffers, budget) = (&mut self.buffers, &mut self.budget);
        if let Some(owners) = &mut self.owners {
            let mut holding_of = |module: &PyRef| holders.of_object(module.id());
            owners.add_models(&found.modules, &mut holding_of, buffers, budget);
            for optimizer in &found.optimizers {
                owners.add_optimizer(optimizer, buffers, budget);
            }
        }
        let mut on_device = Vec::new();
        for array in paths.arrays() {
            if !budget.has_time() {
                break;
            }
            let info = || ArrayInfo {
                name: array.path(),
                holding: holders.of_node(array.node),
                ..ArrayInfo::default()
            };
            on_device.extend(buffers.add(array.object(), info, budget).then_some(array));
        }
        for array in on_device {
            if !self.budget.has_time() {
                break;
            }
            self.add_graph(array.object(), || holders.of_node(array.node).of_graph());
        }
    }

    /// Adds the arrays that no variable leads to. Garbage comes last, since it may share its buffer.
    fn add_unnamed(&mut self, mut arrays: Vec<PyRef>, ends: [u64; 3]) {
        let [sorting_ends, cycles_end, scan_ends] = ends.map(Duration::from_millis);
        self.budget.allow_until(sorting_ends);
        arrays.retain(|array| {
            let address = self.budget.has_time().then(|| self.buffers.address_of(array)).flatten();
            let has_graph = || self.owners.as_ref().is_some_and(|it| it.has_unseen_graph(array));
            let is_held = |info: &ArrayInfo| info.holding.holder.is_some();
            address.is_some_and(|it| !self.buffers.info_at(it).is_some_and(is_held) || has_graph())
        });
        self.budget.allow_until(cycles_end);
        let holdings = heap::find_holders(self.request, &arrays, &mut self.budget);
        self.budget.allow_until(scan_ends);
        let mut arrays: Vec<_> = arrays.into_iter().zip(holdings).collect();
        arrays.sort_by_key(|(_, holding)| holding.is_garbage());
        let of_live_graph = Holding::unnamed("graph", "an autograd graph".into());
        for (array, holding) in arrays {
            if !self.budget.has_time() {
                break;
            }
            let info = || ArrayInfo { holding: holding.clone(), ..ArrayInfo::default() };
            if self.buffers.add(&array, info, &mut self.budget) {
                let known = || holding.holder.as_ref().map(|_| holding.of_graph());
                self.add_graph(&array, || known().unwrap_or_else(|| of_live_graph.clone()));
            }
        }
    }

    /// Leaves out what other threads may be changing without the GIL.
    fn keep_clear_of(&mut self, calls: &RunningCalls) {
        if let Some(owners) = &mut self.owners {
            owners.with_gradients = !calls.is_in_backward;
            owners.with_graphs = !calls.may_change_graphs;
        }
    }

    /// Returns whether all that variables lead to was named, and whether the scan ran to its end.
    fn add_whole_heap(mut self, calls: RunningCalls, ends: ScanEnds) -> (bool, bool) {
        self.budget.allow_until(Duration::from_millis(ends.walk));
        let mut found = FoundObjects::in_heap(self.request, &mut self.budget);
        let has_cut_walk = std::mem::take(&mut self.budget.was_exceeded);
        self.add_named(&mut found, calls, ends.naming);
        let has_named_all = !self.budget.was_exceeded;
        self.budget.was_exceeded |= has_cut_walk;
        // Garbage can be told only once the scan has dropped the modules and optimizers.
        let arrays = std::mem::take(&mut found.arrays);
        drop(found);
        self.add_unnamed(arrays, ends.unnamed);
        (has_named_all, self.finish())
    }

    /// Hands the results to the hook, and returns whether the scan ran to its end.
    fn finish(self) -> bool {
        let is_complete = !self.budget.was_exceeded;
        self.buffers.write_results(is_complete);
        is_complete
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

/// Scans the whole heap. Returns whether the scan ran to its end within its budget.
pub fn run(request: &ScanRequest) -> bool {
    let _paused = PausedCollector::new(&request.collector);
    ScanState::new(request).add_whole_heap(RunningCalls::find(request), AT_OOM).1
}

/// Works like `run` in a program that may be in the middle of its work. The search for garbage
/// seldom ends in the time that a busy one can spare, so this returns whether the names are complete.
pub fn run_attached(request: &ScanRequest, is_idle: bool) -> bool {
    let _paused = PausedCollector::new(&request.collector);
    let mut scan = ScanState::new(request);
    let calls = RunningCalls::find(request);
    scan.keep_clear_of(&calls);
    scan.add_whole_heap(calls, if is_idle { AT_OOM } else { BESIDE_WORK }).0
}

/// Names only what the program's scopes lead to. Returns whether that ran to its end.
pub fn run_routine(request: &ScanRequest) -> bool {
    let _paused = PausedCollector::new(&request.collector);
    let mut scan = ScanState::new(request);
    let calls = RunningCalls::find(request);
    scan.keep_clear_of(&calls);
    scan.add_named(&mut FoundObjects::default(), calls, ROUTINE_NAMING);
    scan.finish()
}
