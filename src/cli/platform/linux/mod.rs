//! Wires the commands to the tracer, which only Linux has.

mod attach;
mod run;
mod supervise;
mod trials;

use gpumem_driver::doctor::TracerFacts;
pub use gpumem_tracer::run_helper_process;
use gpumem_tracer::{INSTALL_ADVICE, RunFolder, find_cupti, try_dry_run};

pub use self::attach::{attach, show as show_attached};
pub use self::run::trace;
pub use self::trials::fit_runner;
use crate::cli::sandbox::{DEFAULT_PROFILE, profile};

pub fn tracer_facts() -> Option<TracerFacts> {
    Some(TracerFacts {
        folder_problem: RunFolder::new().err(),
        is_injection_taken: gpumem_tracer::is_injection_taken(),
        cupti: find_cupti("python3".as_ref()),
        how_to_install: INSTALL_ADVICE,
        dry_run: profile(DEFAULT_PROFILE).map_err(|it| it.to_string()).and_then(try_dry_run),
    })
}
