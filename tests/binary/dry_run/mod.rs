//! `--dry-run` runs a program on a simulated GPU.

mod guard;
