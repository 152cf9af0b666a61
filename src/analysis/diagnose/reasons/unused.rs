//! Blames memory that the program holds but does not use, and names what holds it.

use std::cmp::Reverse;

use foldhash::HashSet;
use gpumem_core::model::{
    Annotation, Bytes, EventId, FastMap, FixKind, HolderKind, Reason, ReasonKind, Role,
};
use itertools::Itertools;

use super::search::{Candidate, Fix, ReasonSearch};
use crate::query::{
    Site, SourceLocation, UnusedKind, UnusedMemory, UnusedSpan, own_frames, request_origin,
};
use crate::whatif::{HistoryEdit, Tick};

/// A holder is worth a statement of its own if it has this share of the total unused.
const NOTABLE_SHARE: f64 = 0.03;
/// A variable that has merely not been touched lately may be needed again, and a block with no
/// known holder may not be the program's to free. Those must have this share.
const DOUBTFUL_SHARE: f64 = 0.15;
const MOST_HOLDERS: usize = 3;

/// A span of unused memory, with the index of its block in the schedule.
type BlockSpan<'a> = (usize, &'a UnusedSpan);

/// The unused blocks of one holder, or of one line if their holder is not known.
struct HeldGroup<'a> {
    /// These are from the whole run.
    spans: Vec<BlockSpan<'a>>,
    /// These are the ones that are unused at the focus, the largest first.
    current: Vec<BlockSpan<'a>>,
    size: Bytes,
    holder: Option<&'a Annotation>,
}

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

impl<'a> HeldGroup<'a> {
    fn is_doubtful(&self) -> bool {
        let (_, span) = self.current[0];
        self.holder.is_none_or(|it| {
            !span.is_final
                && span.kind == UnusedKind::Held
                && it.holder == Some(HolderKind::Variable)
        })
    }

    /// Returns the live blocks that a heap scan found with this holder, other than the unused ones.
    fn other_blocks(&self, search: &ReasonSearch) -> Vec<usize> {
        let key = |note: &Annotation| (note.held_because, note.scope);
        let unused: HashSet<_> = self.current.iter().map(|&(index, _)| index).collect();
        let mut blocks = search.unclaimed(0..search.blocks().len());
        blocks.retain(|index| !unused.contains(index) && self.holder.is_some());
        blocks.retain(|&index| search.annotation(index).map(key) == self.holder.map(key));
        blocks
    }

    /// Whether a notable part of what the holder has is used later. A graph keeps its own activations.
    fn is_partly_used(&self, search: &ReasonSearch) -> bool {
        let mut blocks = self.other_blocks(search);
        blocks.retain(|&index| {
            search.blocks()[index].role != Some(Role::Activation) && is_watched(search, index)
        });
        search.size_of(&blocks).fraction_of(self.size) >= NOTABLE_SHARE
    }

    /// Returns the frees of the holder's blocks that are too small to be watched, which go with the
    /// others.
    fn small_blocks(&self, search: &ReasonSearch) -> Vec<(usize, Tick)> {
        let from =
            self.current.iter().map(|(_, span)| search.schedule.tick_from(span.events.start));
        let tick = from.max().unwrap_or(search.tick);
        let small = self.other_blocks(search).into_iter().filter(|&it| !is_watched(search, it));
        small.map(|index| (index, tick)).collect()
    }

    /// Returns the user's frames at the last use of any of the blocks, the outermost first.
    fn last_path<'s>(&self, search: &'s ReasonSearch<'a>) -> Option<&'s [SourceLocation<'a>]> {
        let uses = self.current.iter().filter_map(|&(index, _)| search.annotation(index)?.last_use);
        let last = uses.max_by_key(|it| it.before)?;
        let own = search
            .statements
            .known(last.origin)
            .filter(|&it| !search.statements.path(it).is_empty());
        Some(search.statements.path(own.or_else(|| search.statements.at(last.before - 1))?))
    }

    /// Says where to release the blocks. A cache or a traceback may get them only after their last
    /// use, so its place is before the statement that is running at the focus.
    fn place(&self, search: &ReasonSearch<'a>) -> Option<String> {
        if self.holder.is_none_or(|it| it.holder == Some(HolderKind::Variable)) {
            return Some(format!(" after {}", self.last_line(search)?));
        }
        let current = search.statements.path(search.statements.at(search.focus)?);
        let (later, _) =
            current.iter().zip(self.last_path(search)?).find(|(one, other)| one != other)?;
        Some(format!(" before {}", later.brief()))
    }

    /// Returns the user's line that last used any of the blocks.
    fn last_line(&self, search: &ReasonSearch<'a>) -> Option<String> {
        let scope = self.holder.filter(|it| it.holder == Some(HolderKind::Variable));
        let scope = scope.map(|it| search.text(it.scope).unwrap_or("<module>"));
        let path = self.last_path(search)?;
        let in_scope = path.iter().rfind(|frame| Some(frame.function) == scope);
        Some(in_scope.or(path.last())?.brief())
    }

    /// Returns the subject of a sentence, such as "`outputs.logits`, 1000 MiB,".
    fn subject(&self, search: &ReasonSearch) -> String {
        let (index, _) = self.current[0];
        let is_one = search.blocks()[index].size > self.size.scaled(0.9);
        let is_variable = |it: &&Annotation| it.holder == Some(HolderKind::Variable);
        let name = self.holder.filter(is_variable).filter(|it| is_one && it.viewed.is_none());
        match name.and_then(|it| search.text(it.name)) {
            Some(name) => format!("`{name}`, {},", self.size),
            None => format!("{} from {}", self.size, search.site(index)),
        }
    }

    fn summary(&self, search: &ReasonSearch<'a>) -> String {
        let (subject, (_, span)) = (self.subject(search), self.current[0]);
        let holder = self.holder.and_then(|it| search.text(it.held_because));
        if let Some((holder, viewed)) = holder.zip(self.holder.and_then(|it| it.viewed)) {
            return format!("{subject} is kept alive by a view of {viewed} in {holder}.");
        }
        let line = self.last_line(search).unwrap_or_else(|| "its allocation".into());
        let unused = match span.is_final {
            true => format!("{subject} is not used after {line}"),
            false => format!("{subject} has not been touched since {line}"),
        };
        match holder.filter(|holder| !subject.starts_with(holder.trim_end_matches('`'))) {
            Some(holder) => format!("{unused}. It is held by {holder}."),
            None => unused + ".",
        }
    }

    fn instruction(&self, search: &ReasonSearch<'a>) -> String {
        let (index, span) = self.current[0];
        let place = self.place(search).unwrap_or_default();
        let field = |pick: fn(&Annotation) -> _| search.text(pick(self.holder?));
        let change = match (field(|it| it.release), field(|it| it.held_because)) {
            _ if span.kind == UnusedKind::View
                && let Some(name) = field(|it| it.name) =>
            {
                return format!("make `{name}` a .clone() of the view");
            }
            // The function may still be called, so dropping it is only the second choice.
            (release, Some(holder))
                if self.holder.is_some_and(|it| it.holder == Some(HolderKind::Closure)) =>
            {
                let or_drop = release.map(|it| format!(", or run `{it}` after its last call"));
                let or_drop = or_drop.unwrap_or_default();
                return format!(
                    "let go of {holder}: capture only what the function needs{or_drop}"
                );
            }
            (Some(statement), _) => format!("run `{statement}`{place}"),
            (None, Some(holder)) => format!("drop what {holder} holds{place}"),
            (None, None) => format!("free what {} allocates{place}", search.site(index)),
        };
        match self.is_doubtful() && !span.is_final {
            true => format!("{change} if it is done with, or else move it to the host"),
            false if self.is_partly_used(search) => {
                format!("{change}, but keep the part that later kernels may use")
            }
            false => change,
        }
    }
}

fn is_watched(search: &ReasonSearch, index: usize) -> bool {
    search.annotation(index).is_some_and(|note| note.last_use.is_some())
}

fn capitalized(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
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
