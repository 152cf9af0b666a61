//! Compiles the regular expressions that are written into this crate, all of which tests compile.

use regex::{Regex, bytes};

pub fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

pub fn byte_pattern(source: &str) -> bytes::Regex {
    bytes::Regex::new(source).expect("the pattern is valid")
}
