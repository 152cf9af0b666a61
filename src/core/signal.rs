//! Signal numbers and exit codes that the screen, the tracer and the reports share.

/// SIGHUP, SIGINT, SIGQUIT and SIGTERM, which end any program on a terminal. Their numbers are the
/// same on every Unix.
pub const TERMINATING: [i32; 4] = [1, 2, 3, 15];
/// A shell reports a death by signal as this plus the signal's number.
pub(crate) const EXIT_CODE_BASE: i32 = 128;

/// The exit code that a shell expects of a program which this signal ended.
pub fn exit_code(number: i32) -> u8 {
    (EXIT_CODE_BASE + number) as u8
}
