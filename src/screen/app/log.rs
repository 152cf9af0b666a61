//! The lines that have run in each of the lab's runs.

use gpumem_core::model::Outcome;
use gpumem_formats::script::{Command, Line, Restart, Scope};

/// A line, and the step that it made.
pub struct Ran {
    pub(super) line: Line,
    pub(super) run: usize,
    pub(super) step: usize,
    pub(super) outcome: Outcome,
}

#[derive(Default)]
pub(super) struct Log {
    /// In order of run and step.
    entries: Vec<Ran>,
}

impl Log {
    pub fn extend(&mut self, ran: Vec<Ran>) {
        self.entries.extend(ran);
    }

    /// What ran in a run's first steps.
    fn first(&self, run: usize, steps: usize) -> &[Ran] {
        let before = |step| self.entries.partition_point(|ran| (ran.run, ran.step) < (run, step));
        &self.entries[before(0)..before(steps)]
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The lines that repeat a run's first steps, from a `restart` on.
    pub fn lines(&self, run: usize, steps: usize) -> Vec<Line> {
        with_opening(self.first(run, steps).iter().map(|ran| ran.line.clone()).collect())
    }

    /// The names after a run's first steps.
    pub fn scope(&self, run: usize, steps: usize) -> Scope {
        scope_of(self.first(run, steps).iter().filter(|ran| ran.outcome == Outcome::Ok))
    }

    /// Also the names whose creation failed: a command that uses one is skipped, not a mistake.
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

/// A session's first run begins with no line, so a plain `restart` stands in for its start.
pub(super) fn with_opening(mut lines: Vec<Line>) -> Vec<Line> {
    if !lines.first().is_some_and(Line::is_restart) {
        lines.insert(0, Line::restart());
    }
    lines
}

fn scope_of<'a>(entries: impl Iterator<Item = &'a Ran>) -> Scope {
    let mut scope = Scope::default();
    for ran in entries {
        // The lab has accepted the line, so an objection to it has no one to go to.
        scope.admit(&ran.line.command).ok();
    }
    scope
}
