//! Finds what owns PyTorch's tensors: modules, optimizers and autograd graphs.

use std::collections::{HashMap, HashSet};
use std::ffi::CStr;

use super::budget::ScanBudget;
use super::buffers::{ArrayInfo, BufferTable};
use super::holders::Holding;
use super::request::TorchClasses;
use crate::cpython::{PyRef, PyType};

/// This bounds the recursion for a model that is a long chain of modules.
const DEEPEST_MODEL: usize = 64;
/// The raw form runs no unpacking hook, which under checkpointing would compute again.
const SAVED: &str = "_raw_saved_";
/// An `AccumulateGrad` node has its leaf tensor under this name.
const LEAF: &str = "variable";
/// This covers a node's Python object, and its slots in the table and on the stack.
const BYTES_PER_NODE: usize = 320;

/// Returns the entries of a dictionary that is one of an object's own attributes.
fn entries_of(owner: &PyRef, name: &CStr) -> impl Iterator<Item = (PyRef, PyRef)> + use<> {
    owner.instance_dict().and_then(|it| it.get(name)).into_iter().flat_map(PyRef::entries)
}

/// A walk through a model's modules.
pub struct ModelWalk<'a> {
    /// These are the names of the modules that lead to the current one.
    pub path: Vec<String>,
    pub holding_of: &'a mut dyn FnMut(&PyRef) -> Option<Holding>,
}

/// An autograd node that has been read.
struct GraphNode {
    /// The node's Python object is kept alive, so that its id is not used again.
    _object: PyRef,
    saved_addresses: Vec<i64>,
    next: Vec<PyRef>,
    holding: Holding,
}

/// Names tensors after the modules, optimizers and autograd graphs that own them, and visits each
/// owner once.
pub struct TorchOwners<'a> {
    torch: &'a TorchClasses,
    seen_modules: HashSet<usize>,
    nodes: HashMap<usize, GraphNode>,
    saved_names: HashMap<PyType, Vec<PyRef>>,
    /// This is the `scope` of the names that are added next.
    pub scope: Option<usize>,
    /// A backward pass can be in the middle of freeing a gradient, which must then not be read.
    pub with_gradients: bool,
    /// Any operation on another thread can be in the middle of changing a tensor's graph.
    pub with_graphs: bool,
}

impl<'a> TorchOwners<'a> {
    pub fn new(torch: &'a TorchClasses) -> Self {
        Self {
            torch,
            seen_modules: HashSet::new(),
            nodes: HashMap::new(),
            saved_names: HashMap::new(),
            scope: None,
            with_gradients: true,
            with_graphs: true,
        }
    }

    /// Names a module's tensors as `named_parameters` would, without calling that, since a subclass
    /// can override it. The holder of the outermost module that has one is their main holder.
    pub fn add_module(
        &mut self,
        module: &PyRef,
        outer: &Holding,
        walk: &mut ModelWalk,
        buffers: &mut BufferTable,
        budget: &mut ScanBudget,
    ) {
        if walk.path.len() > DEEPEST_MODEL
            || !self.seen_modules.insert(module.id())
            || !budget.has_time()
        {
            return;
        }
        let mut holding = outer.clone();
        holding.join(&(walk.holding_of)(module).unwrap_or_default());
        let path = &walk.path;
        let info = |name: &PyRef, ending: &str, role| {
            let own = [name.text().unwrap_or("?").to_owned() + ending];
            let owner =
                if path.is_empty() { module.class().class_name() } else { Some(path.join(".")) };
            ArrayInfo {
                name: [path, &own[..]].concat().join("."),
                module: owner.unwrap_or_default(),
                role,
                scope: self.scope,
                holding: holding.clone(),
            }
        };
        for (name, weight) in entries_of(module, c"_parameters") {
            let ask = |getter: &PyRef| getter.call(Some(&weight));
            if budget.has_time()
                && buffers.add(&weight, || info(&name, "", "parameter"), budget)
                && self.with_gradients
                && ask(&self.torch.is_leaf).and_then(|it| it.integer()) == Some(1)
                && let Some(gradient) = ask(&self.torch.grad)
            {
                let mut info = info(&name, ".grad", "gradient");
                info.holding.join(&(walk.holding_of)(&weight).unwrap_or_default());
                buffers.add(&gradient, || info, budget);
            }
        }
        for (name, buffer) in entries_of(module, c"_buffers") {
            buffers.add(&buffer, || info(&name, "", ""), budget);
        }
        for (name, child) in entries_of(module, c"_modules") {
            walk.path.push(name.text().unwrap_or("?").into());
            self.add_module(&child, &holding, walk, buffers, budget);
            walk.path.pop();
        }
    }

    /// Starts from each of the modules that is no part of another, the oldest first.
    pub fn add_models(
        &mut self,
        modules: &[PyRef],
        holding_of: &mut dyn FnMut(&PyRef) -> Option<Holding>,
        buffers: &mut BufferTable,
        budget: &mut ScanBudget,
    ) {
        let in_time = modules.iter().take_while(|_| budget.has_time_for_step());
        let parts: HashSet<_> =
            in_time.flat_map(|it| entries_of(it, c"_modules")).map(|(_, part)| part.id()).collect();
        let mut walk = ModelWalk { path: Vec::new(), holding_of };
        for model in modules.iter().rev().filter(|module| !parts.contains(&module.id())) {
            self.add_module(model, &Holding::default(), &mut walk, buffers, budget);
        }
    }

    pub fn add_optimizer(
        &self,
        optimizer: &PyRef,
        buffers: &mut BufferTable,
        budget: &mut ScanBudget,
    ) {
        for (weight, state) in entries_of(optimizer, c"state") {
            if !budget.has_time() {
                return;
            }
            let known = buffers.address_of(&weight).and_then(|it| buffers.info_at(it)).cloned();
            for (key, value) in state.entries() {
                let key = key.text().unwrap_or("state");
                let (name, module) = match &known {
                    Some(weight) => (format!("{key} of {}", weight.name), weight.module.clone()),
                    None => (key.into(), String::new()),
                };
                buffers.add(
                    &value,
                    || ArrayInfo { name, module, role: "optimizer", ..ArrayInfo::default() },
                    budget,
                );
            }
        }
    }

    /// A view's `grad_fn` is made anew if its base has changed, so the base's is taken.
    fn node_of(&self, tensor: &PyRef) -> Option<PyRef> {
        let base = self.torch.base.call(Some(tensor))?;
        self.torch
            .grad_fn
            .call(Some(if base.is_none() { tensor } else { &base }))
            .filter(|node| !node.is_none())
    }

    pub fn has_unseen_graph(&self, tensor: &PyRef) -> bool {
        self.with_graphs
            && self.node_of(tensor).is_some_and(|node| !self.nodes.contains_key(&node.id()))
    }

    /// Returns the tensors that a node has saved for the backward pass, unless that has freed them.
    fn saved_by(&mut self, node: &PyRef) -> Vec<PyRef> {
        let names = self.saved_names.entry(node.class()).or_insert_with(|| {
            let names = node.names_in_class().into_iter().flat_map(PyRef::items);
            names
                .filter(|name| name.text().is_some_and(|it| it.starts_with(SAVED) || it == LEAF))
                .collect()
        });
        let saved = names.iter().filter_map(|name| node.attribute_named(name));
        if matches!(&names[..], [name] if name.text() == Some(LEAF)) {
            return saved.collect();
        }
        let saved = saved
            .flat_map(|it| if it.length().is_some() { it.items().collect() } else { vec![it] });
        saved.filter_map(|variable| variable.attribute(c"data")).collect()
    }

    /// Adds what a tensor's graph has saved. Where graphs meet, the first one's `info` stays, and the
    /// shared tensors gain the holders of the others.
    pub fn add_graph(
        &mut self,
        tensor: &PyRef,
        info: impl FnOnce() -> ArrayInfo,
        buffers: &mut BufferTable,
        budget: &mut ScanBudget,
    ) {
        let Some(first) = self.node_of(tensor) else { return };
        let (info, mut waiting) = (info(), vec![first]);
        while let Some(node) = waiting.pop().filter(|_| budget.has_time()) {
            if let Some(known) = self.nodes.get_mut(&node.id()) {
                if known.holding.join(&info.holding) {
                    known.saved_addresses.iter().for_each(|&it| buffers.join(it, &info.holding));
                    waiting.extend(known.next.iter().cloned());
                }
                continue;
            }
            if !budget.take(BYTES_PER_NODE, 0) {
                return;
            }
            let mut saved_addresses = Vec::new();
            for saved in self.saved_by(&node) {
                let Some(address) = buffers.address_of(&saved) else { continue };
                buffers.add_at(address, &saved, &info, budget);
                saved_addresses.push(address);
            }
            let edges = node.attribute(c"next_functions").into_iter().flat_map(PyRef::items);
            let next: Vec<_> =
                edges.filter_map(|it| it.item(0)).filter(|it| !it.is_none()).collect();
            waiting.extend(next.iter().cloned());
            let holding = info.holding.clone();
            self.nodes
                .insert(node.id(), GraphNode { _object: node, saved_addresses, next, holding });
        }
    }
}
