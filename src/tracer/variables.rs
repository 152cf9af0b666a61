//! Turns the arrays that a paused program has listed into its variables.

use std::cmp::Reverse;

use foldhash::HashSet;
use gpumem_analysis::debug::root_of;
use gpumem_core::model::{Address, Bytes, ObjectId, Role, Variable, VariableList, text};
use itertools::Itertools;
use serde::Deserialize;

/// The Python hook's answer to a request for variables.
#[derive(Deserialize)]
pub struct VariableScan {
    /// This is the number of the request.
    pub number: u64,
    /// Each is a function, its file, and whether that is the user's. The outermost comes first.
    scopes: Vec<(String, String, bool)>,
    /// There is a list of types, and one of arrays, for each framework.
    dtypes: Vec<Vec<String>>,
    #[serde(skip)]
    pub arrays: Vec<Vec<NamedArray>>,
    note: Option<String>,
}

/// An array, with the expression that leads to it.
#[derive(Deserialize)]
pub struct NamedArray {
    pub address: Address,
    pub shape: Box<[u64]>,
    pub bytes: Bytes,
    dtype: usize,
    scope: usize,
    #[serde(default)]
    name: String,
    role: Option<Role>,
}

/// An array with the block that it keeps alive, and the bytes that it is charged for that.
struct HeldBlock<'a> {
    array: &'a NamedArray,
    dtype: &'a str,
    block: ObjectId,
    bytes: Bytes,
}

/// Returns the longest expression that all of these begin with.
fn common_prefix<'a>(held: &[HeldBlock<'a>]) -> &'a str {
    let first = held[0].array.name.as_str();
    let ends = first.match_indices(['.', '[']).map(|(at, _)| at).chain([first.len()]);
    let is_shared = |prefix: &&str| {
        let mut rests = held.iter().map(|it| it.array.name.strip_prefix(prefix));
        let is_between_steps = prefix.matches('[').count() == prefix.matches(']').count();
        is_between_steps
            && rests.all(|rest| rest.is_some_and(|it| it.is_empty() || it.starts_with(['.', '['])))
    };
    ends.map(|end| &first[..end]).rfind(is_shared).unwrap_or(first)
}

impl VariableScan {
    /// Iterates over the arrays with their types.
    pub fn typed_arrays(&self) -> impl Iterator<Item = (&NamedArray, &str)> {
        self.arrays.iter().zip(&self.dtypes).flat_map(|(arrays, dtypes)| {
            arrays.iter().map(|array| (array, dtypes.get(array.dtype).map_or("", String::as_str)))
        })
    }

    /// Makes one variable of arrays that share a root, the largest first.
    fn variable(&self, held: &[HeldBlock]) -> Variable {
        let HeldBlock { array, block, .. } = held[0];
        let (function, file, _) = self.scopes.get(array.scope).cloned().unwrap_or_default();
        let ending =
            if array.role == Some(Role::Gradient) && held.len() > 1 { ".*.grad" } else { "" };
        let is_one_tensor = held.len() == 1 && array.role != Some(Role::Activation);
        let name = match array.role {
            Some(Role::Activation) if !held.iter().map(|it| &it.array.name).all_equal() => {
                format!("{}.*.grad_fn", common_prefix(held))
            }
            _ => format!("{}{ending}", common_prefix(held)),
        };
        Variable {
            name: text::clean(if is_one_tensor { &name } else { name.trim_end_matches("[...]") })
                .into(),
            function: text::clean(&function).into(),
            file: text::clean(&file).into(),
            bytes: held.iter().map(|it| it.bytes).sum(),
            tensors: held.len(),
            shape: is_one_tensor.then(|| array.shape.clone()),
            dtype: held
                .iter()
                .map(|it| it.dtype)
                .all_equal_value()
                .ok()
                .map(|it| text::clean(it).into()),
            block: Some(block),
            is_shared: false,
        }
    }

    /// `block_of` gives the block that an array lies in and the bytes that it holds of it, or `None`
    /// for an array on another GPU.
    pub fn list(
        &self,
        block_of: impl Fn(&NamedArray) -> Option<(ObjectId, Bytes)>,
    ) -> VariableList {
        let held = self.typed_arrays().filter_map(|(array, dtype)| {
            block_of(array).map(|(block, bytes)| HeldBlock { array, dtype, block, bytes })
        });
        // Gradients and saved tensors are listed apart from their variable's own data.
        let groups = held.into_group_map_by(|&HeldBlock { array, .. }| {
            let part = array.role.filter(|role| matches!(role, Role::Gradient | Role::Activation));
            (array.scope, root_of(&array.name), part)
        });
        let mut parts = Vec::new();
        for mut group in groups.into_values() {
            group.sort_by_key(|it| (Reverse(it.bytes), &it.array.name));
            let all: Bytes = group.iter().map(|it| it.bytes).sum();
            let is_plain = group.iter().all(|it| it.array.role.is_none());
            // A container is often large for one tensor, as a model's output is for its logits.
            if is_plain && group.len() > 1 && group[0].bytes > all / 2 {
                parts.push(vec![group.remove(0)]);
            }
            parts.push(group);
        }
        let mut variables: Vec<_> = parts.iter().map(|held| (self.variable(held), held)).collect();
        variables.sort_by_cached_key(|(variable, held)| {
            let scope = held[0].array.scope;
            let is_own = self.scopes.get(scope).is_some_and(|&(.., is_own)| is_own);
            (Reverse((is_own, scope, variable.bytes)), variable.name.clone())
        });
        let mut seen = HashSet::default();
        for (variable, held) in &mut variables {
            let is_new = held.iter().filter(|it| seen.insert(it.array.address)).count() > 0;
            variable.is_shared = !is_new;
        }
        VariableList {
            blocks: parts.iter().flatten().map(|it| it.block).collect(),
            variables: variables.into_iter().map(|(variable, _)| variable).collect(),
            note: self.note.clone(),
        }
    }
}
