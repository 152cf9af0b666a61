//! Allocator settings as people paste them: from a shell, Python, a Dockerfile or our own advice.

use std::sync::LazyLock;

use regex::Regex;

const QUOTES: [char; 7] = ['"', '\'', '`', '“', '”', '‘', '’'];

/// A variable of PyTorch's or XLA's allocator, whatever stands between it and its value, and the
/// value. That has white space only round its colons and commas, and no full stop at its end.
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r#"(?x)
        (?<unset> \b unset \s+ )?
        (?<variable> --xla_gpu_memory_fraction_policy | \b TF_FORCE_UNIFIED_MEMORY
            | \b PYTORCH_(?:CUDA_|HIP_)?ALLOC_CONF | \b XLA_(?:PYTHON_)?CLIENT_[A-Z_]+ )
        (?: ["'“”‘’]? \]? \s* [=:,] | \s ) \s* ["'“”‘’]? \s*
        (?<value> (?: \s* [:,] \s* | \.* [^\s:,.;"'`“”‘’)\#] )* )"#,
    )
    .expect("the pattern is valid")
});

/// Each variable that the text sets, with its value, which is empty where it is unset.
pub fn assignments(pasted: &str) -> Vec<(String, String)> {
    // The last variable needs something after it too.
    let pasted = format!("{pasted} ");
    let assignment = |found: regex::Captures| {
        let value = if found.name("unset").is_some() { "" } else { &found["value"] };
        let value: String = value.split_whitespace().collect();
        (found["variable"].to_owned(), value.trim_end_matches(',').to_owned())
    };
    ASSIGNMENT.captures_iter(&pasted).map(assignment).collect()
}

pub fn unquoted(pasted: &str) -> &str {
    pasted.trim_matches(|c: char| c.is_whitespace() || QUOTES.contains(&c))
}

/// The value for PyTorch's variable, whether or not the text names that. As in a shell, the last
/// assignment counts.
pub fn torch_conf(pasted: &str) -> String {
    let assigned = assignments(pasted).into_iter().rfind(|(name, _)| name.starts_with("PYTORCH"));
    assigned.map_or_else(|| unquoted(pasted).split_whitespace().collect(), |(_, value)| value)
}

#[cfg(test)]
mod tests;
