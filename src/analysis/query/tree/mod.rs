//! The allocation tree: live memory by owner, then by call site, down to single blocks. With a
//! mark, it shows what differs between two moments, which may be from different tracks.

mod bundle;
mod layout;
mod path;

use std::cmp::Reverse;
use std::time::Duration;

use gpumem_core::model::{Bytes, FastMap};

use self::bundle::{Block, Bundle};
pub use self::layout::{BlockId, Frames, Layout, Order, Side};
use self::path::Step;
use super::neighbours::Neighbour;
use super::owner::Key;

/// Whether a row of the allocation tree is expanded, collapsed, or has no children.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fold {
    Open,
    Closed,
    /// A single block or another process, which cannot be expanded.
    Leaf,
}

/// One visible row of the allocation tree: an owner, a call site or a block, with its totals.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    /// Identifies the row at every moment, so that it stays expanded and selected while the cursor
    /// moves.
    pub key: Key,
    pub depth: usize,
    pub label: String,
    pub fold: Fold,
    /// The bytes at the cursor.
    pub now: Bytes,
    /// The bytes at the mark, or zero if there is no mark.
    pub before: Bytes,
    pub blocks: usize,
    /// The largest block, which gives the row its age, colour and details. `None` for another
    /// process's row.
    pub largest: Option<BlockId>,
    pub age: Option<Duration>,
}

impl Row {
    /// Returns the row's size or, with a mark, the size of its change.
    pub fn amount(&self) -> Bytes {
        self.now.distance(self.before)
    }

    fn of<'b>(
        key: Key,
        depth: usize,
        blocks: impl Iterator<Item = &'b Block> + Clone,
    ) -> Option<Self> {
        let weight = |block: &&Block| (block.now.distance(block.before), Reverse(block.id));
        let largest = blocks.clone().max_by_key(weight)?;
        Some(Self {
            key,
            depth,
            label: String::new(),
            fold: Fold::Leaf,
            now: blocks.clone().map(|block| block.now).sum(),
            before: blocks.clone().map(|block| block.before).sum(),
            blocks: blocks.count(),
            largest: Some(largest.id),
            age: largest.age,
        })
    }
}

/// A row of the allocation tree together with the blocks beneath it.
struct Branch<'b, 'a> {
    row: Row,
    bundles: Vec<&'b Bundle<'a>>,
    /// How many path elements the row and its ancestors cover.
    steps: usize,
}

/// Returns the end of the path elements that share a row with element `first`. An owner always has
/// a row to itself.
fn end_of_row(bundles: &[&Bundle], first: usize) -> usize {
    let path = &bundles[0].path;
    if matches!(path[first], Step::Owner(_)) {
        return first + 1;
    }
    let is_shared = |&at: &usize| bundles.iter().all(|bundle| bundle.path.get(at) == path.get(at));
    (first + 1..path.len()).take_while(is_shared).last().unwrap_or(first) + 1
}

fn branch<'b, 'a>(
    parent: &Branch,
    bundles: Vec<&'b Bundle<'a>>,
    depth: usize,
    layout: &Layout,
) -> Option<Branch<'b, 'a>> {
    let end = end_of_row(&bundles, parent.steps);
    let steps = &bundles[0].path[parent.steps..end];
    let key = Key::of((parent.row.key, steps[0]));
    let mut row = Row::of(key, depth, bundles.iter().flat_map(|bundle| &bundle.blocks))?;
    let is_owner = matches!(steps[0], Step::Owner(_));
    if row.blocks > 1 || is_owner {
        // A search has left few blocks, and they are what the user wants to see.
        let begins_open = is_owner || !layout.search.is_empty();
        row.fold =
            if begins_open != layout.toggled.contains(&key) { Fold::Open } else { Fold::Closed };
    }
    row.label = path::label(steps, layout.frames);
    Some(Branch { row, bundles, steps: end })
}

fn children<'b, 'a>(parent: &Branch<'b, 'a>, depth: usize, layout: &Layout) -> Vec<Branch<'b, 'a>> {
    let mut groups = FastMap::<Step, Vec<&Bundle>>::default();
    let mut children = Vec::new();
    for &bundle in &parent.bundles {
        if let Some(&step) = bundle.path.get(parent.steps) {
            groups.entry(step).or_default().push(bundle);
            continue;
        }
        for block in &bundle.blocks {
            let row = Row::of(Key::of(block.id), depth, std::iter::once(block));
            let row = row.map(|row| Row { label: "block".into(), ..row });
            children.extend(row.map(|row| Branch { row, bundles: Vec::new(), steps: 0 }));
        }
    }
    children.extend(groups.into_values().filter_map(|group| branch(parent, group, depth, layout)));
    children.retain(|child| !child.row.amount().is_zero());
    children.sort_by_key(|child| (Reverse(child.row.amount()), child.row.largest));
    match layout.order {
        Order::Size => {}
        Order::Count => children.sort_by_key(|child| Reverse(child.row.blocks)),
        Order::Age => children.sort_by_key(|child| Reverse(child.row.age.unwrap_or(Duration::MAX))),
        Order::Name => children.sort_by(|a, b| a.row.label.cmp(&b.row.label)),
    }
    children
}

fn neighbour_rows(now: Side, mark: Option<Side>, search: &str) -> Vec<Row> {
    let size_in = |side: Side, label: &str| {
        side.neighbours.iter().filter(|other| other.label == label).map(|other| other.size).sum()
    };
    let mut rows = Vec::<Row>::new();
    for Neighbour { label, .. } in [now].into_iter().chain(mark).flat_map(|side| side.neighbours) {
        let row = Row {
            key: Key::of(label),
            depth: 0,
            label: label.clone(),
            fold: Fold::Leaf,
            now: size_in(now, label),
            before: mark.map_or(Bytes::ZERO, |mark| size_in(mark, label)),
            blocks: 0,
            largest: None,
            age: None,
        };
        let is_found = label.to_lowercase().contains(&search.to_lowercase());
        if is_found && !row.amount().is_zero() && !rows.contains(&row) {
            rows.push(row);
        }
    }
    rows
}

/// Returns the visible rows, from top to bottom. The children of collapsed rows are not computed.
pub fn rows(now: Side, mark: Option<Side>, layout: &Layout) -> Vec<Row> {
    let bundles = bundle::bundles(now, mark, layout);
    let all = bundles.iter().flat_map(|bundle| &bundle.blocks);
    let neighbours = neighbour_rows(now, mark, &layout.search);
    let Some(row) = Row::of(Key::default(), 0, all) else { return neighbours };
    let root = Branch { row, bundles: bundles.iter().collect(), steps: 0 };
    // Use an explicit stack rather than recursion, since the input file decides how deep the tree
    // is.
    let mut waiting = children(&root, 0, layout);
    waiting.reverse();
    let mut rows = Vec::new();
    while let Some(branch) = waiting.pop() {
        if branch.row.fold == Fold::Open {
            waiting.extend(children(&branch, branch.row.depth + 1, layout).into_iter().rev());
        }
        rows.push(branch.row);
    }
    rows.extend(neighbours);
    rows
}
