//! Compiles this crate's hard-coded regular expressions. An invalid one panics, and tests compile
//! all of them.

use regex::{Regex, bytes};

pub fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

pub fn byte_pattern(source: &str) -> bytes::Regex {
    bytes::Regex::new(source).expect("the pattern is valid")
}
