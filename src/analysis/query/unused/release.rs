//! Finds the first moment after a block's last use at which a statement could have dropped it.

use gpumem_core::model::{EventId, HolderKind};

use super::UnusedSearch;
use crate::query::statements::{Execution, StatementId};

/// At most this many statements after a last use are examined, which bounds the cost.
const MOST_STATEMENTS: usize = 2048;

impl UnusedSearch<'_, '_> {
    /// Returns the statement that last used a block, or that made it if none did. A use with no
    /// stack is put down to the statement of the request before it.
    pub(super) fn last_statement(&mut self, index: usize) -> Option<StatementId> {
        let last_use = self.blocks[index].last_use;
        let own = self.statements.of_origin(last_use.origin);
        match self.statements.path(own) {
            [] => self.statements.at(last_use.before - 1),
            _ => Some(own),
        }
    }

    /// Returns how many of a statement's outer frames lie outside or at the holder's scope. A
    /// `del` there can run only once the calls from that frame have returned.
    fn holder_depth(&self, index: usize, statement: StatementId) -> usize {
        let tracked = &self.blocks[index];
        let path = self.statements.path(statement);
        let Some((_, note)) = tracked.holder.filter(|it| it.1.holder == Some(HolderKind::Variable))
        else {
            return path.len();
        };
        let scope = self.track.names.text(note.scope);
        let later = self.statements.executions(tracked.last_use.before..tracked.end);
        let leaves_top_level =
            |it: &Execution| self.statements.path(it.statement).first() != path.first();
        match path.iter().rposition(|frame| frame.function == scope) {
            Some(depth) => depth + 1,
            None if scope.is_empty()
                && later.iter().take(MOST_STATEMENTS).any(leaves_top_level) =>
            {
                1
            }
            None => path.len(),
        }
    }

    /// Returns the first request by which the block could have been dropped. A statement that also
    /// ran before the last use is part of the loop that uses the block, so it counts only once the
    /// block has been idle for as long as it was in use.
    pub(super) fn release(&mut self, index: usize) -> Option<EventId> {
        let statement = self.last_statement(index)?;
        let tracked = &self.blocks[index];
        let in_use = tracked.block.born..tracked.last_use.before;
        let path = self.statements.path(statement);
        if tracked.last_use.may_be_hidden || path.is_empty() {
            return None;
        }
        let depth = self.holder_depth(index, statement);
        let long_idle = in_use.end + (in_use.end - in_use.start);
        let is_elsewhere = |it: &&Execution| {
            let other = self.statements.path(it.statement);
            !other.is_empty() && !other.starts_with(&path[..depth])
        };
        let is_outside_loop = |it: &&Execution| {
            it.start >= long_idle || self.statements.starts(it.statement, in_use.clone()).is_empty()
        };
        let first_among = |events| {
            let later = self.statements.executions(events).iter().take(MOST_STATEMENTS);
            later.filter(is_elsewhere).find(is_outside_loop).map(|it| it.start)
        };
        first_among(in_use.end..tracked.end).or_else(|| first_among(long_idle..tracked.end))
    }
}
