//! Small helper processes run beside a traced program. Each is this binary, started again.
//!
//! None has our name as its title, so that `pkill gpumem-tui` leaves them to do their job.

use std::os::unix::process::CommandExt;
use std::process::Command;

use gpumem_driver::observe::process::own_program;

/// The kinds of helper process, each of which is selected by a hidden subcommand.
#[derive(Clone, Copy, strum::Display, strum::EnumString)]
pub enum HelperProcess {
    /// Tells a signal for the whole group from one for the supervisor alone.
    #[strum(serialize = "__signal_probe")]
    SignalProbe,
    /// Keeps the program's terminal open if the supervisor dies.
    #[strum(serialize = "__session")]
    SessionLeader,
    /// Kills a measuring run if `fit` dies.
    #[strum(serialize = "__watchdog")]
    Watchdog,
}

impl HelperProcess {
    pub(super) fn command(self) -> Command {
        let mut command = Command::new(own_program().unwrap_or_default());
        let title = match self {
            Self::SignalProbe => "signals-for",
            Self::SessionLeader => "terminal-for",
            Self::Watchdog => "guard-for",
        };
        command.arg0(title).arg(self.to_string());
        command
    }
}
