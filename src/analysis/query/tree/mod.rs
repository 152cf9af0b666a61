//! The allocation tree: live memory by owner, then by call site, down to single blocks. With a
//! mark, it shows what differs between two moments, which may be from different tracks.

mod group;
mod options;
mod path;

use std::cmp::Reverse;
use std::time::Duration;

use gpumem_core::model::{Bytes, FastMap};

use self::group::{PathGroup, TreeBlock};
pub use self::options::{FrameOrder, TreeBlockId, TreeMoment, TreeOptions, TreeOrder};
use self::path::PathElement;
use super::other_processes::OtherProcess;
use super::owner::OwnerKey;

/// Whether a row of the allocation tree is expanded, collapsed, or has no children.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RowState {
    Open,
    Closed,
    /// A single block or another process, which cannot be expanded.
    #[default]
    Leaf,
}

/// One visible row of the allocation tree, with its totals: a group such as a module or a pool, a
/// call site, or a block.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TreeRow {
    /// Identifies the row at every moment, so that it stays expanded and selected while the cursor
    /// moves.
    pub key: OwnerKey,
    pub depth: usize,
    pub label: String,
    pub state: RowState,
    /// The bytes at the cursor.
    pub now: Bytes,
    /// The bytes at the mark, or zero if there is no mark.
    pub before: Bytes,
    pub blocks: usize,
    /// The largest block, which gives the row its age, colour and details. `None` for another
    /// process's row.
    pub largest: Option<TreeBlockId>,
    pub age: Option<Duration>,
    /// For the row of another process that is present at the cursor, its index among them.
    pub other_process: Option<usize>,
}

impl TreeRow {
    /// Returns the row's size or, with a mark, the size of its change.
    pub fn amount(&self) -> Bytes {
        self.now.abs_diff(self.before)
    }

    fn of<'b>(
        key: OwnerKey,
        depth: usize,
        blocks: impl Iterator<Item = &'b TreeBlock> + Clone,
    ) -> Option<Self> {
        let weight = |block: &&TreeBlock| (block.now.abs_diff(block.before), Reverse(block.id));
        let largest = blocks.clone().max_by_key(weight)?;
        Some(Self {
            key,
            depth,
            now: blocks.clone().map(|block| block.now).sum(),
            before: blocks.clone().map(|block| block.before).sum(),
            blocks: blocks.count(),
            largest: Some(largest.id),
            age: largest.age,
            ..Self::default()
        })
    }
}

/// A row of the allocation tree together with the blocks beneath it.
struct Subtree<'a> {
    row: TreeRow,
    groups: Vec<&'a PathGroup<'a>>,
    /// How many path elements the row and its ancestors cover.
    steps: usize,
}

/// Returns the end of the path elements that share a row with element `first`. An owner always has
/// a row to itself.
fn end_of_row(groups: &[&PathGroup], first: usize) -> usize {
    let path = &groups[0].path;
    if matches!(path[first], PathElement::Owner(_)) {
        return first + 1;
    }
    let is_shared = |&at: &usize| groups.iter().all(|group| group.path.get(at) == path.get(at));
    (first + 1..path.len()).take_while(is_shared).last().unwrap_or(first) + 1
}

fn branch<'a>(
    parent: &Subtree,
    groups: Vec<&'a PathGroup<'a>>,
    depth: usize,
    options: &TreeOptions,
) -> Option<Subtree<'a>> {
    let end = end_of_row(&groups, parent.steps);
    let steps = &groups[0].path[parent.steps..end];
    let key = OwnerKey::of((parent.row.key, steps[0]));
    let mut row = TreeRow::of(key, depth, groups.iter().flat_map(|group| &group.blocks))?;
    let is_owner = matches!(steps[0], PathElement::Owner(_));
    if row.blocks > 1 || is_owner {
        // A search has left few blocks, and they are what the user wants to see.
        let begins_open = is_owner || !options.search.is_empty();
        let is_open = begins_open != options.toggled.contains(&key);
        row.state = if is_open { RowState::Open } else { RowState::Closed };
    }
    row.label = path::label(steps, options.frames);
    Some(Subtree { row, groups, steps: end })
}

fn children<'a>(parent: &Subtree<'a>, depth: usize, options: &TreeOptions) -> Vec<Subtree<'a>> {
    let mut groups = FastMap::<PathElement, Vec<&PathGroup>>::default();
    let mut children = Vec::new();
    for &group in &parent.groups {
        if let Some(&step) = group.path.get(parent.steps) {
            groups.entry(step).or_default().push(group);
            continue;
        }
        for block in &group.blocks {
            let row = TreeRow::of(OwnerKey::of(block.id), depth, std::iter::once(block));
            let row = row.map(|row| TreeRow { label: "block".into(), ..row });
            children.extend(row.map(|row| Subtree { row, groups: Vec::new(), steps: 0 }));
        }
    }
    children.extend(groups.into_values().filter_map(|group| branch(parent, group, depth, options)));
    children.retain(|child| !child.row.amount().is_zero());
    children.sort_by_key(|child| (Reverse(child.row.amount()), child.row.largest));
    match options.order {
        TreeOrder::Size => {}
        TreeOrder::Count => children.sort_by_key(|child| Reverse(child.row.blocks)),
        TreeOrder::Age => children.sort_by_key(|it| Reverse(it.row.age.unwrap_or(Duration::MAX))),
        TreeOrder::Name => children.sort_by(|a, b| a.row.label.cmp(&b.row.label)),
    }
    children
}

fn other_process_rows(now: TreeMoment, mark: Option<TreeMoment>, search: &str) -> Vec<TreeRow> {
    let size_in = |side: TreeMoment, label: &str| {
        side.other_processes.iter().filter(|it| it.label == label).map(|it| it.size).sum()
    };
    let mut rows = Vec::<TreeRow>::new();
    let processes = [now].into_iter().chain(mark).flat_map(|side| side.other_processes);
    for (index, OtherProcess { label, .. }) in processes.enumerate() {
        let row = TreeRow {
            key: OwnerKey::of(label),
            label: label.clone(),
            now: size_in(now, label),
            before: mark.map_or(Bytes::ZERO, |mark| size_in(mark, label)),
            other_process: (index < now.other_processes.len()).then_some(index),
            ..TreeRow::default()
        };
        let is_found = label.to_lowercase().contains(&search.to_lowercase());
        if is_found && !row.amount().is_zero() && rows.iter().all(|it| it.key != row.key) {
            rows.push(row);
        }
    }
    rows
}

/// Returns the visible rows, from top to bottom. The children of collapsed rows are not computed.
pub fn rows(now: TreeMoment, mark: Option<TreeMoment>, options: &TreeOptions) -> Vec<TreeRow> {
    let groups = group::path_groups(now, mark, options);
    let all = groups.iter().flat_map(|group| &group.blocks);
    let others = other_process_rows(now, mark, &options.search);
    let Some(row) = TreeRow::of(OwnerKey::default(), 0, all) else { return others };
    let root = Subtree { row, groups: groups.iter().collect(), steps: 0 };
    // Use an explicit stack rather than recursion, since the input file decides how deep the tree
    // is.
    let mut waiting = children(&root, 0, options);
    waiting.reverse();
    let mut rows = Vec::new();
    while let Some(branch) = waiting.pop() {
        if branch.row.state == RowState::Open {
            waiting.extend(children(&branch, branch.row.depth + 1, options).into_iter().rev());
        }
        rows.push(branch.row);
    }
    rows.extend(others);
    rows
}
