//! Describes the unused blocks of one holder, and says how and where to release them.

use foldhash::HashSet;
use gpumem_core::model::{Annotation, Bytes, HolderKind, Role};

use super::search::ReasonSearch;
use crate::query::{SourceLocation, UnusedKind, UnusedSpan};
use crate::whatif::Tick;

/// A holder is worth a statement of its own if it has this share of the total unused.
pub const NOTABLE_SHARE: f64 = 0.03;

/// A span of unused memory, with the index of its block in the schedule.
pub type BlockSpan<'a> = (usize, &'a UnusedSpan);

/// The unused blocks of one holder, or of one line if their holder is not known.
pub struct HeldGroup<'a> {
    /// These are from the whole run.
    pub spans: Vec<BlockSpan<'a>>,
    /// These are the ones that are unused at the focus, the largest first.
    pub current: Vec<BlockSpan<'a>>,
    pub size: Bytes,
    pub holder: Option<&'a Annotation>,
}

impl<'a> HeldGroup<'a> {
    pub fn is_doubtful(&self) -> bool {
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
    pub fn small_blocks(&self, search: &ReasonSearch) -> Vec<(usize, Tick)> {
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

    /// Says where to drop a variable. Python code can read it with no kernel, as for a shape or
    /// another item, and a `del` before such a read would raise an error.
    fn place_in_scope(&self, search: &ReasonSearch<'a>) -> Option<String> {
        let last = self.last_line(search)?;
        let variable = self.holder.and_then(|it| search.text(it.held_because)).unwrap_or_default();
        let source = search.track.sources.get(last.file);
        let read = source.and_then(|it| it.last_read_after(last.line, variable.trim_matches('`')));
        let Some(line) = read else { return Some(format!(" after {}", last.brief())) };
        let read = SourceLocation { line, ..last }.brief();
        let current = search.statements.path(search.statements.at(search.focus)?);
        let is_between = |it: &SourceLocation| {
            (it.file, it.function) == (last.file, last.function)
                && (last.line + 1..=line).contains(&it.line)
        };
        Some(match current.iter().any(is_between) {
            true => format!(" after {}, having copied out what {read} reads of it", last.brief()),
            false => format!(" after {read}"),
        })
    }

    /// Says where to release the blocks. A cache or a traceback may get them only after their last
    /// use, so its place is before the statement that is running at the focus.
    fn place(&self, search: &ReasonSearch<'a>) -> Option<String> {
        if self.holder.is_none_or(|it| it.holder == Some(HolderKind::Variable)) {
            return self.place_in_scope(search);
        }
        let current = search.statements.path(search.statements.at(search.focus)?);
        let (later, _) =
            current.iter().zip(self.last_path(search)?).find(|(one, other)| one != other)?;
        Some(format!(" before {}", later.brief()))
    }

    /// Returns the user's line that last used any of the blocks.
    fn last_line(&self, search: &ReasonSearch<'a>) -> Option<SourceLocation<'a>> {
        let scope = self.holder.filter(|it| it.holder == Some(HolderKind::Variable));
        let scope = scope.map(|it| search.text(it.scope).unwrap_or("<module>"));
        let path = self.last_path(search)?;
        let in_scope = path.iter().rfind(|frame| Some(frame.function) == scope);
        in_scope.or(path.last()).copied()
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

    pub fn summary(&self, search: &ReasonSearch<'a>) -> String {
        let (subject, (_, span)) = (self.subject(search), self.current[0]);
        let holder = self.holder.and_then(|it| search.text(it.held_because));
        if let Some((holder, viewed)) = holder.zip(self.holder.and_then(|it| it.viewed)) {
            return format!("{subject} is kept alive by a view of {viewed} in {holder}.");
        }
        let line = self.last_line(search).map_or("its allocation".into(), |it| it.brief());
        let unused = match span.is_final {
            true => format!("{subject} is not used after {line}"),
            false => format!("{subject} has not been touched since {line}"),
        };
        match holder.filter(|holder| !subject.starts_with(holder.trim_end_matches('`'))) {
            Some(holder) => format!("{unused}. It is held by {holder}."),
            None => unused + ".",
        }
    }

    pub fn instruction(&self, search: &ReasonSearch<'a>) -> String {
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
