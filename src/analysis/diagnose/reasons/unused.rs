//! Blames memory that the program holds but does not use, and names what holds it.

use std::cmp::Reverse;

use foldhash::HashSet;
use gpumem_core::model::text::capitalized;
use gpumem_core::model::{EventId, FastMap, FixKind, HolderKind, Reason, ReasonKind, Role};
use itertools::Itertools;

use super::held_group::{BlockSpan, HeldGroup, NOTABLE_SHARE};
use super::search::{Candidate, Fix, ReasonSearch};
use crate::query::{Site, UnusedKind, UnusedMemory, UnusedSpan, own_frames, request_origin};
use crate::whatif::HistoryEdit;

/// A variable that has merely not been touched lately may be needed again, and a block with no
/// known holder may not be the program's to free. Those must have this share.
const DOUBTFUL_SHARE: f64 = 0.15;
const MOST_HOLDERS: usize = 3;

fn freeing<'a>(
    search: &ReasonSearch,
    spans: impl Iterator<Item = &'a BlockSpan<'a>>,
) -> HistoryEdit {
    let schedule = &search.schedule;
    let mut edit = HistoryEdit::default();
    let mut recorded = FastMap::default();
    for &(index, span) in spans {
        let (block, tick) = (schedule.blocks[index], schedule.tick_from(span.events.start));
        edit.frees.push((index, tick));
        recorded.insert(block.event, tick - block.born.min(tick));
    }
    // A block that continues the failed iteration lives as long as the one that it repeats.
    for (index, block) in schedule.blocks.iter().enumerate().filter(|(_, it)| !it.is_recorded) {
        edit.frees.extend(recorded.get(&block.event).map(|life| (index, block.born + life)));
    }
    edit
}

fn current<'a>(search: &ReasonSearch, spans: &[BlockSpan<'a>]) -> Vec<BlockSpan<'a>> {
    let is_open = |&(index, span): &BlockSpan| {
        span.events.contains(&search.focus) && !search.unclaimed([index]).is_empty()
    };
    spans.iter().copied().filter(is_open).sorted_by_key(|(_, span)| Reverse(span.size)).collect()
}

fn held(search: &mut ReasonSearch, spans: Vec<BlockSpan>) -> Option<Candidate> {
    let holder_of = |span: &UnusedSpan| search.track.annotation(span.described_by?);
    let key = |&(index, span): &BlockSpan| match holder_of(span) {
        Some(note) => Ok((note.held_because, note.scope)),
        None => Err(search.blocks()[index].origin),
    };
    let group = |spans: Vec<_>| {
        let current = current(search, &spans);
        let holder = holder_of(current.first()?.1);
        let size = current.iter().map(|(_, span)| span.size).sum();
        Some(HeldGroup { spans, current, size, holder })
    };
    let is_notable = |group: &HeldGroup| {
        let origin = search.blocks()[group.current[0].0].origin;
        let names = &search.track.names;
        let is_users = match group.holder {
            Some(holder) => holder.holder != Some(HolderKind::Graph),
            None => {
                search.blocks()[group.current[0].0].role != Some(Role::Activation)
                    && Site::allocating_line(names, origin)
                        == own_frames(names, origin).next().map(Site::Line)
            }
        };
        let least = if group.is_doubtful() { DOUBTFUL_SHARE } else { NOTABLE_SHARE };
        is_users && group.size.fraction_of(search.total()) >= least
    };
    let groups = spans.into_iter().into_group_map_by(key).into_values().filter_map(group);
    let groups = groups.filter(is_notable).sorted_by_key(|it| (Reverse(it.size), it.current[0].0));
    let groups = groups.take(MOST_HOLDERS).collect_vec();

    let blocks = groups.iter().flat_map(|it| &it.current).map(|&(index, _)| index).collect_vec();
    let first = groups.first()?;
    let reason = Reason {
        bytes: Some(groups.iter().map(|group| group.size).sum()),
        site: Some(search.site(first.current[0].0).to_string()),
        holder: first.holder.and_then(|it| search.text(it.held_because)).map(String::from),
        ..Reason::new(
            ReasonKind::Unused,
            None,
            groups.iter().map(|it| it.summary(search)).join(" "),
        )
    };
    let text = capitalized(&groups.iter().map(|it| it.instruction(search)).unique().join("; "));
    let mut edit = freeing(search, groups.iter().flat_map(|group| &group.spans));
    edit.frees.extend(groups.iter().flat_map(|group| group.small_blocks(search)));
    let is_estimate = groups.iter().any(|group| group.current[0].1.kind == UnusedKind::View);
    let fix = Fix { is_estimate, ..Fix::exact(FixKind::Del, text, edit) };
    search.claim(&blocks);
    Some(Candidate::waste(reason, vec![fix]))
}

/// Returns the outermost of the user's lines that runs the pass in which a block was allocated.
fn pass_line(search: &ReasonSearch, born: EventId) -> Option<String> {
    let origin = request_origin(search.track, born)?;
    let path = search.statements.path(search.statements.known(origin)?);
    let outside = path.iter().take_while(|frame| frame.function != "forward").last();
    Some(outside.or(path.first())?.brief())
}

fn graph(search: &mut ReasonSearch, spans: &[BlockSpan]) -> Option<Candidate> {
    let blocks = current(search, spans).into_iter().map(|(index, _)| index).collect_vec();
    let main = search.blocks()[search.main_block(&blocks)?];
    let line = pass_line(search, main.event).unwrap_or_else(|| "the model".into());
    let mut reason = search.reason_about(ReasonKind::Unused, &blocks);
    reason.holder.get_or_insert_with(|| "an autograd graph".into());
    reason.summary = format!(
        "The autograd graph of {line} keeps {} for a backward pass that does not come.",
        search.out_of_total(reason.bytes?)
    );
    let mut edit = freeing(search, spans.iter());
    // With no graph, what the pass has yet to make would not stay either.
    let rest = search.all_where(|it| !it.is_recorded && it.role == Some(Role::Activation));
    let unplanned = rest.into_iter().filter(|&it| {
        Some(it) != search.schedule.failed || search.schedule.length > search.tick + 1
    });
    let known: HashSet<_> = edit.frees.iter().map(|&(index, _)| index).collect();
    edit.frees.extend(
        unplanned.filter(|it| !known.contains(it)).map(|it| (it, search.blocks()[it].born + 2)),
    );
    let text = format!("Run {line} under torch.no_grad() or torch.inference_mode()");
    search.claim(&blocks);
    Some(Candidate::waste(reason, vec![Fix::exact(FixKind::NoGrad, text, edit)]))
}

pub fn find(search: &mut ReasonSearch) -> Vec<Candidate> {
    let horizon =
        search.case.map(|_| search.focus).or_else(|| UnusedMemory::horizon_of(search.track));
    let unused = UnusedMemory::with(search.track, search.analysis, &mut search.statements, horizon);
    let spans = unused.spans().iter();
    let spans = spans.filter_map(|span| Some((search.schedule.block_born_at(span.born)?, span)));
    let (of_graphs, others): (Vec<_>, _) = spans.partition(|(_, it)| it.kind == UnusedKind::Graph);
    [graph(search, &of_graphs), held(search, others)].into_iter().flatten().collect()
}
