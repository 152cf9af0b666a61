//! Fills in `{figure}` placeholders in a lesson's text, so that the words never contradict the
//! screen.

use gpumem_formats::script::Figure;

use super::fit_spec;
use super::lesson::LetDefinition;

/// Replaces each `{name}` by what `value` gives. `{{` is a brace.
pub fn fill<E>(text: &str, mut value: impl FnMut(&str) -> Result<String, E>) -> Result<String, E> {
    let mut filled = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('{') {
        filled += before;
        if let Some(after_brace) = after.strip_prefix('{') {
            filled.push('{');
            rest = after_brace;
        } else if let Some((name, after_name)) = after.split_once('}') {
            filled += &value(name.trim())?;
            rest = after_name;
        } else {
            filled.push('{');
            rest = after;
        }
    }
    Ok(filled + rest)
}

/// Checks the figures in a text, and returns the names of the objects that they refer to.
pub fn names(text: &str, values: &[LetDefinition], has_fit: bool) -> anyhow::Result<Vec<String>> {
    let mut names = Vec::new();
    fill(text, |word| {
        let is_defined = values.iter().any(|definition| definition.name == word)
            || (has_fit && fit_spec::is_figure(word));
        if !is_defined && let Some(name) = Figure::parse(word)?.of {
            names.push(name);
        }
        anyhow::Ok(String::new())
    })?;
    Ok(names)
}
