//! Lists what the variables of a paused program hold, for the debugger. Unlike a heap scan, it
//! names each array by the variable that leads to it, and does not look for unreachable ones.

use std::time::Duration;

use super::PausedCollector;
use super::budget::ScanBudget;
use super::buffers::{ArrayInfo, BufferTable};
use super::found::FoundObjects;
use super::holders::Holding;
use super::request::ScanRequest;
use super::torch::{ModelWalk, TorchOwners};
use super::variables::VariableSearch;

// The program's next step waits for the GIL, so these are short.
const SEARCH_ENDS: Duration = Duration::from_millis(100);
const LISTING_ENDS: Duration = Duration::from_millis(250);

/// Returns whether the list is complete. Where a buffer has several names, a model's wins over a
/// container's, and a container's over an autograd graph's.
pub fn list_variables(request: &ScanRequest, with_autograd: bool) -> bool {
    let _paused = PausedCollector::new(&request.collector);
    let (mut budget, mut buffers) = (ScanBudget::new(), BufferTable::new(request));
    let found = VariableSearch::new(request, &mut FoundObjects::default(), &mut budget)
        .of_requested_scopes(SEARCH_ENDS);
    budget.allow_until(LISTING_ENDS);
    let mut owners = request.torch.map(TorchOwners::new);
    if let Some(owners) = &mut owners {
        (owners.with_gradients, owners.with_graphs) = (with_autograd, with_autograd);
        // A model belongs to the outermost scope that has it, and not to each layer's `self`.
        let mut modules: Vec<_> = found.modules().collect();
        modules.sort_by_key(|module| module.scope());
        for module in modules {
            owners.scope = Some(module.scope());
            let mut walk = ModelWalk { path: vec![module.path()], holding_of: &mut |_| None };
            owners.add_module(
                module.object(),
                &Holding::default(),
                &mut walk,
                &mut buffers,
                &mut budget,
            );
        }
    }
    let info =
        |name, scope, role| ArrayInfo { name, role, scope: Some(scope), ..ArrayInfo::default() };
    let mut on_device = Vec::new();
    for array in found.arrays() {
        if !budget.has_time() {
            break;
        }
        let named = || info(array.path(), array.scope(), "");
        let has_buffer = match array.is_variable() {
            true => buffers.add_alias(array.object(), named(), &mut budget),
            false => buffers.add(array.object(), named, &mut budget),
        };
        on_device.extend(has_buffer.then_some(array));
    }
    if let Some(owners) = owners.as_mut().filter(|_| with_autograd) {
        for array in on_device {
            if budget.has_time() && owners.has_unseen_graph(array.object()) {
                let saved = || info(array.path() + ".grad_fn", array.scope(), "activation");
                owners.add_graph(array.object(), saved, &mut buffers, &mut budget);
            }
        }
    }
    buffers.write_results(false);
    !budget.was_exceeded
}
