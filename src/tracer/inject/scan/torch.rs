//! Finds what owns PyTorch's tensors: modules, optimizers and autograd graphs.

use std::collections::{HashMap, HashSet};
use std::ffi::CStr;

use super::budget::ScanBudget;
use super::buffers::{ArrayInfo, BufferTable};
use super::request::TorchClasses;
use crate::cpython::{PyRef, PyType};

/// This bounds the recursion for a model that is a long chain of modules.
const DEEPEST_MODEL: usize = 64;
/// The raw form runs no unpacking hook, which under checkpointing would compute again.
const SAVED: &str = "_raw_saved_";
/// This covers a node's Python object, and its slots in the table and on the stack.
const BYTES_PER_NODE: usize = 160;

/// Returns the entries of a dictionary that is one of an object's own attributes.
fn entries_of(owner: &PyRef, name: &CStr) -> impl Iterator<Item = (PyRef, PyRef)> + use<> {
    owner.instance_dict().and_then(|it| it.get(name)).into_iter().flat_map(PyRef::entries)
}

/// Names tensors after the modules, optimizers and autograd graphs that own them, and visits each
/// owner once.
pub struct TorchOwners<'a> {
    torch: &'a TorchClasses,
    seen_modules: HashSet<usize>,
    /// The visited autograd nodes are kept alive here, so that their ids are not used again.
    nodes: HashMap<usize, PyRef>,
    saved_names: HashMap<PyType, Vec<PyRef>>,
    /// This is the `scope` of the names that are added next.
    pub scope: Option<usize>,
    /// A paused backward pass can be in the middle of freeing a gradient, which must then not be
    /// read.
    pub with_gradients: bool,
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
        }
    }

    /// Names a module's tensors as `named_parameters` would, without calling that, since a subclass
    /// can override it.
    pub fn add_module(
        &mut self,
        module: &PyRef,
        path: &mut Vec<String>,
        buffers: &mut BufferTable,
        budget: &mut ScanBudget,
    ) {
        if path.len() > DEEPEST_MODEL
            || !self.seen_modules.insert(module.id())
            || !budget.has_time()
        {
            return;
        }
        let info = |name: &PyRef, ending: &str, role| {
            let own = [name.text().unwrap_or("?").to_owned() + ending];
            let owner =
                if path.is_empty() { module.class().class_name() } else { Some(path.join(".")) };
            ArrayInfo {
                name: [path, &own[..]].concat().join("."),
                module: owner.unwrap_or_default(),
                role,
                scope: self.scope,
                ..ArrayInfo::default()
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
                buffers.add(&gradient, || info(&name, ".grad", "gradient"), budget);
            }
        }
        for (name, buffer) in entries_of(module, c"_buffers") {
            buffers.add(&buffer, || info(&name, "", ""), budget);
        }
        for (name, child) in entries_of(module, c"_modules") {
            path.push(name.text().unwrap_or("?").into());
            self.add_module(&child, path, buffers, budget);
            path.pop();
        }
    }

    /// Starts from each of the modules that is no part of another, the oldest first.
    pub fn add_models(
        &mut self,
        modules: &[PyRef],
        buffers: &mut BufferTable,
        budget: &mut ScanBudget,
    ) {
        let in_time = modules.iter().take_while(|_| budget.has_time_for_step());
        let parts: HashSet<_> =
            in_time.flat_map(|it| entries_of(it, c"_modules")).map(|(_, part)| part.id()).collect();
        for model in modules.iter().rev().filter(|module| !parts.contains(&module.id())) {
            self.add_module(model, &mut Vec::new(), buffers, budget);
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
        self.node_of(tensor).is_some_and(|node| !self.nodes.contains_key(&node.id()))
    }

    /// Returns the tensors that a node has saved for the backward pass, unless that has freed them.
    fn saved_by(&mut self, node: &PyRef) -> Vec<PyRef> {
        let names = self.saved_names.entry(node.class()).or_insert_with(|| {
            let names = node.names_in_class().into_iter().flat_map(PyRef::items);
            names.filter(|name| name.text().is_some_and(|it| it.starts_with(SAVED))).collect()
        });
        let saved = names.iter().filter_map(|name| node.attribute_named(name));
        let saved = saved
            .flat_map(|it| if it.length().is_some() { it.items().collect() } else { vec![it] });
        saved.filter_map(|variable| variable.attribute(c"data")).collect()
    }

    pub fn add_graph(
        &mut self,
        tensor: &PyRef,
        info: &ArrayInfo,
        buffers: &mut BufferTable,
        budget: &mut ScanBudget,
    ) {
        let mut waiting = Vec::from_iter(self.node_of(tensor));
        while let Some(node) = waiting.pop() {
            if self.nodes.contains_key(&node.id()) {
                continue;
            }
            if !budget.has_time() || !budget.take(BYTES_PER_NODE, 0) {
                return;
            }
            for saved in self.saved_by(&node) {
                buffers.add(&saved, || info.clone(), budget);
            }
            let edges = node.attribute(c"next_functions").into_iter().flat_map(PyRef::items);
            waiting.extend(edges.filter_map(|edge| edge.item(0)).filter(|it| !it.is_none()));
            self.nodes.insert(node.id(), node);
        }
    }
}
