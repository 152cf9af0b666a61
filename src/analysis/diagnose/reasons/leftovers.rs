//! Blames blocks from before the history began that only a traceback, IPython's results or garbage
//! hold. No use of theirs was seen, but no variable of the program leads to them either.

use std::cmp::Reverse;

use gpumem_core::model::{FixKind, HolderKind, ReasonKind};
use itertools::Itertools;

use super::search::{Candidate, Fix, ReasonSearch};
use crate::whatif::HistoryEdit;

const MOST_HOLDERS: usize = 3;

/// Returns what holds a block and the statement that releases it, if the block is such a leftover.
fn holder_of<'a>(search: &ReasonSearch<'a>, index: usize) -> Option<(&'a str, &'a str)> {
    let is_earlier = search.track.is_restated(search.blocks()[index].event);
    let note = search.annotation(index).filter(|_| is_earlier)?;
    let release = match note.holder? {
        HolderKind::Traceback | HolderKind::History => search.text(note.release)?,
        HolderKind::Garbage => "import gc; gc.collect()",
        _ => return None,
    };
    Some((search.text(note.held_because)?, release))
}

pub fn find(search: &mut ReasonSearch) -> Vec<Candidate> {
    let blocks = search.unclaimed(0..search.blocks().len()).into_iter();
    let groups = blocks.filter_map(|it| Some((holder_of(search, it)?, it))).into_group_map();
    let groups =
        groups.into_iter().sorted_by_key(|(key, all)| (Reverse(search.size_of(all)), *key));
    let candidate = |((holder, release), blocks): ((&str, &str), Vec<usize>)| {
        let mut reason = search.reason_about(ReasonKind::Unused, &blocks);
        reason.summary = format!("{} is held only by {holder}.", search.size_of(&blocks));
        search.claim(&blocks);
        let fix =
            Fix::exact(FixKind::Del, format!("Run `{release}`"), HistoryEdit::scaling(blocks, 0.0));
        Candidate::waste(reason, vec![fix])
    };
    groups.take(MOST_HOLDERS).map(candidate).collect()
}
