//! `--dry-run` runs a program on a simulated GPU. Tests with a real PyTorch are in tests/pytorch/.

mod guard;
mod messages;
