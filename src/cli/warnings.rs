//! Prints a line to standard error when a running job's memory starts to grow.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use gpumem_analysis::diagnose::{GrowthWarning, GrowthWatch};
use serde_json::json;

use super::output::Output;

const SHORTEST_PERIOD: Duration = Duration::from_secs(2);
/// Checks take at most one part in so many of the time.
const TIME_PARTS: u32 = 50;

/// Checks for growth now and then, for a command that has no screen.
pub struct WarningPrinter {
    watch: GrowthWatch,
    due: Instant,
    /// The job is only seen from outside, so a warning says how to find its site.
    offers_attach: bool,
}

impl WarningPrinter {
    pub fn new(offers_attach: bool) -> Self {
        Self { watch: GrowthWatch::default(), due: Instant::now() + SHORTEST_PERIOD, offers_attach }
    }

    pub fn print_due(
        &mut self,
        output: &Output,
        check: impl FnOnce(&mut GrowthWatch) -> Vec<GrowthWarning>,
    ) {
        let began = Instant::now();
        if began < self.due {
            return;
        }
        for warning in check(&mut self.watch) {
            let mut line = format!("warning: {}: {}", warning.process, warning.finding.summary);
            if let Some(pid) = warning.pid.filter(|_| self.offers_attach) {
                line += &format!(" `gpumem-tui attach {pid}` finds the line.");
            }
            match output.is_json {
                true => _ = writeln!(io::stderr(), "{}", json!({"warning": warning})),
                false => output.print_stderr(&line),
            }
        }
        self.due = Instant::now() + SHORTEST_PERIOD.max(began.elapsed() * TIME_PARTS);
    }
}
