//! Sessions on the simulator, for tests.

use gpumem_driver::sim::Profile;
use gpumem_formats::script::{Scope, parse_script, with_implied};

use crate::lab::{Session, Target};

pub fn simulator(profile: &str) -> Session {
    Session::start(
        Target::Simulator(Box::new(Profile::load(profile).unwrap())),
        1,
        true,
        Default::default(),
    )
    .unwrap()
}

/// Runs a script on the simulator.
pub fn played(profile: &str, script: &str) -> Session {
    let mut session = simulator(profile);
    for line in with_implied(parse_script(script, &mut Scope::default()).unwrap(), false) {
        session.run(&line, false).unwrap();
    }
    session
}

/// Says whether the script was accepted, and its first lines ran.
pub fn run_script(mut session: Session, text: &str) -> bool {
    let Ok(lines) = parse_script(text, &mut Scope::default()) else { return false };
    let lines = with_implied(lines, false);
    lines.iter().take(300).all(|line| session.run(line, false).is_ok())
}
