//! Lists the variables that a history knows of, and the memory that no variable accounts for.

use std::cmp::Reverse;

use foldhash::HashSet;
use gpumem_core::model::{Bytes, EventId, FastMap, ObjectKind, Variable, VariableList};
use gpumem_core::store::Moment;
use itertools::Itertools;

use crate::query::{Grouping, Owner, OwnerTotal, TrackAnalysis, holders, largest_blocks};

const FROM_A_SCAN: &str = "These names were read later, at an OOM or at exit.";
const ONLY_LIVE: &str = "Variables are read where a live program stops.";

/// The live blocks of one owner that no listed variable holds.
pub struct UnnamedBlocks {
    pub owner: String,
    pub bytes: Bytes,
    pub count: usize,
    /// The event that allocated the largest.
    pub largest: EventId,
}

/// Returns the variable that an expression such as `cache['k'][0]` starts with.
pub fn root_of(expression: &str) -> &str {
    expression.split(['.', '[']).next().unwrap_or_default()
}

/// Returns the live blocks that a heap scan has named, with the items of a container together.
pub fn recorded_variables(moment: Moment) -> VariableList {
    let track = moment.track;
    let mut by_name = FastMap::<&str, Variable>::default();
    let mut blocks = Vec::new();
    let has_names = track.annotations().next().is_some();
    let live = if has_names { largest_blocks(moment) } else { Vec::new() };
    for block in live.into_iter().map(|alive| alive.object) {
        // What a model or an optimizer owns is named by its path, which is no variable.
        let Some(note) = track.annotation(block.id).filter(|note| note.role.is_none()) else {
            continue;
        };
        let name = track.names.text(note.name);
        if name.is_empty() {
            continue;
        }
        let dtype = Some(track.names.text(note.dtype).to_owned());
        let container = name.split('[').next().unwrap_or_default();
        let first = || Variable {
            name: name.into(),
            shape: note.shape.clone(),
            dtype: dtype.clone(),
            block: Some(block.id),
            ..Variable::default()
        };
        let variable = by_name.entry(container).or_insert_with(first);
        if variable.tensors > 0 {
            (variable.name, variable.shape) = (container.into(), None);
            variable.dtype.take_if(|known| Some(&*known) != dtype.as_ref());
        }
        variable.tensors += 1;
        variable.bytes += block.requested;
        blocks.push(block.id);
    }
    let variables = by_name.into_values().sorted_by_key(|it| (Reverse(it.bytes), it.name.clone()));
    let note = if blocks.is_empty() { ONLY_LIVE } else { FROM_A_SCAN };
    VariableList { variables: variables.collect(), blocks, note: Some(note.into()) }
}

/// Returns the device memory in use that the list leaves out, by owner, the largest first.
pub fn unnamed_blocks(
    moment: Moment,
    analysis: &TrackAnalysis,
    grouping: Grouping,
    list: &VariableList,
) -> Vec<UnnamedBlocks> {
    let named: HashSet<_> = list.blocks.iter().collect();
    let totals = holders(moment, Grouping::Role, |alive| {
        let is_left = alive.object.kind == ObjectKind::Block && !named.contains(&alive.object.id);
        is_left.then(|| grouping.owner(moment.track, analysis, alive))
    });
    let row = |total: OwnerTotal<Owner>| UnnamedBlocks {
        owner: total.key.to_string(),
        bytes: total.size,
        count: total.count,
        largest: total.largest.born,
    };
    totals.into_iter().map(row).collect()
}
