//! The log of the script lines that the sandbox has run, by track and step.

use gpumem_core::model::Outcome;
use gpumem_formats::script::{Command, Line, Restart, Scope};

/// A script line that the sandbox has run, with the step that it produced and its outcome.
pub struct Ran {
    pub(super) line: Line,
    pub(super) run: usize,
    pub(super) step: usize,
    pub(super) outcome: Outcome,
}

/// Every line that the sandbox has run. Undo, branching and saving a script replay it.
#[derive(Default)]
pub(super) struct Log {
    /// The lines, sorted by track and then by step.
    entries: Vec<Ran>,
}

impl Log {
    pub fn extend(&mut self, ran: Vec<Ran>) {
        self.entries.extend(ran);
    }

    /// Returns the entries for a track's first `steps` steps.
    fn first(&self, run: usize, steps: usize) -> &[Ran] {
        let before = |step| self.entries.partition_point(|ran| (ran.run, ran.step) < (run, step));
        &self.entries[before(0)..before(steps)]
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Returns the lines that repeat a track's first `steps` steps, beginning with a `restart`.
    pub fn lines(&self, run: usize, steps: usize) -> Vec<Line> {
        with_opening(self.first(run, steps).iter().map(|ran| ran.line.clone()).collect())
    }

    /// Returns the names that are defined after a track's first `steps` steps.
    pub fn scope(&self, run: usize, steps: usize) -> Scope {
        scope_of(self.first(run, steps).iter().filter(|ran| ran.outcome == Outcome::Ok))
    }

    /// Returns the defined names together with those whose creation failed. A command that uses one
    /// of the latter is skipped instead of rejected.
    pub fn scope_with_failed(&self, run: usize, steps: usize) -> Scope {
        scope_of(self.first(run, steps).iter().filter(|ran| match ran.outcome {
            Outcome::Ok => true,
            Outcome::Error(_) => ran.line.command.defines().is_some(),
            _ => false,
        }))
    }

    /// Whether any `restart` has named a machine.
    pub fn has_switched_machine(&self) -> bool {
        let names_one = |ran: &Ran| {
            matches!(ran.line.command, Command::Restart(Restart { profile: Some(_), .. }))
        };
        self.entries.iter().any(names_one)
    }
}

/// Prepends a plain `restart` unless the lines begin with one. A session's first track starts
/// without it.
pub(super) fn with_opening(mut lines: Vec<Line>) -> Vec<Line> {
    if !lines.first().is_some_and(Line::is_restart) {
        lines.insert(0, Line::restart());
    }
    lines
}

fn scope_of<'a>(entries: impl Iterator<Item = &'a Ran>) -> Scope {
    let mut scope = Scope::default();
    for ran in entries {
        // The sandbox has already accepted the line, so an error here can be ignored.
        scope.admit(&ran.line.command).ok();
    }
    scope
}
