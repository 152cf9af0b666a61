//! Finds the lines of a Python file that assign to plain variables.

use std::sync::LazyLock;

use indexmap::IndexSet;
use regex::Regex;

/// This matches `x = `, `x: T = ` and `x, y = `. A keyword argument has no spaces round its sign in
/// formatted code, and ends its line with a comma if it has.
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^\s*\(?(\w+(?:\s*,\s*\*?\w+)*)\)?(?:: [^=]+)? = .*[^,\s]\s*$")
        .expect("it is valid")
});

/// Returns each such line's number, from 1, once for each variable, with a number for its name.
pub fn assignments(text: &str) -> Vec<(u32, u32)> {
    let mut names = IndexSet::new();
    let targets = (1..).zip(text.lines()).filter_map(|(line, code)| {
        let targets = ASSIGNMENT.captures(code)?.get(1)?.as_str();
        Some(targets.split(',').map(move |name| (line, name.trim_matches([' ', '*']))))
    });
    targets.flatten().map(|(line, name)| (line, names.insert_full(name).0 as u32)).collect()
}
