//! Compiles this crate's hard-coded regular expressions. An invalid one panics, and tests compile
//! all of them.

use std::ops::Deref;
use std::str::FromStr;
use std::sync::OnceLock;

use regex::{Regex, bytes};

/// A regular expression for a `static`, over text or over bytes. It is compiled on first use.
pub struct LazyPattern<R = Regex> {
    source: &'static str,
    compiled: OnceLock<R>,
}

impl<R> LazyPattern<R> {
    pub const fn new(source: &'static str) -> Self {
        Self { source, compiled: OnceLock::new() }
    }
}

impl<R: FromStr<Err = regex::Error>> Deref for LazyPattern<R> {
    type Target = R;

    fn deref(&self) -> &R {
        self.compiled.get_or_init(|| self.source.parse().expect("the pattern is valid"))
    }
}

pub fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

pub fn byte_pattern(source: &str) -> bytes::Regex {
    bytes::Regex::new(source).expect("the pattern is valid")
}
