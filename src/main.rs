//! gpumem-tui, a terminal explorer of GPU memory. This crate parses arguments and wires the others.

#![cfg_attr(
    not(target_os = "linux"),
    allow(dead_code, unused_imports, reason = "only Linux has the tracer")
)]

mod cli;

fn main() -> std::process::ExitCode {
    cli::main()
}
