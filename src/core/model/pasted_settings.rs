//! Extracts allocator settings from text that people paste from a shell, Python, a Dockerfile or
//! our own advice.

use std::sync::LazyLock;

use regex::Regex;

const QUOTES: [char; 7] = ['"', '\'', '`', '“', '”', '‘', '’'];

/// Matches a variable of PyTorch's or XLA's allocator, the separator after it, and its value. The
/// value has white space only around its colons and commas, and does not end in a full stop.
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

/// Returns each variable that the text sets, with its value. The value is empty for `unset`.
pub fn assignments(pasted: &str) -> Vec<(String, String)> {
    // The pattern needs a separator after every variable, including one at the end of the text.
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

/// Returns the value for `PYTORCH_CUDA_ALLOC_CONF`, whether or not the text names the variable. As
/// in a shell, the last assignment wins.
pub fn torch_conf(pasted: &str) -> String {
    let assigned = assignments(pasted).into_iter().rfind(|(name, _)| name.starts_with("PYTORCH"));
    assigned.map_or_else(|| unquoted(pasted).split_whitespace().collect(), |(_, value)| value)
}

#[cfg(test)]
mod tests;
