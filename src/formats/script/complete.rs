//! Tab completion for script commands at the prompt.

use gpumem_core::model::OomCause;
use strum::VariantNames;

use super::command::GRAMMAR;
use super::{DEFAULT, LimitKind, NameKind, ScriptScope};

/// Returns the syntax and purpose of the command that starts with `verb`.
pub fn usage(verb: &str) -> Option<(&'static str, &'static str)> {
    GRAMMAR.into_iter().find(|(form, _)| form.split(' ').next() == Some(verb))
}

/// Returns every word that can begin a statement.
pub(super) fn verbs() -> impl Iterator<Item = &'static str> {
    let commands = GRAMMAR.iter().filter_map(|(form, _)| form.split(' ').next());
    commands.chain(["repeat", "end"])
}

/// Returns the possible completions of the last word of `line`, sorted.
pub fn complete(line: &str, scope: &ScriptScope) -> Vec<String> {
    let statement = line.rsplit(';').next().unwrap_or_default().trim_start();
    let (before, word) = statement.rsplit_once(' ').unwrap_or(("", statement));
    let names = |prefix: &str, kinds: &[NameKind]| {
        scope.live(kinds).map(|name| format!("{prefix}{name}")).collect()
    };
    let words = |words: &[&str]| words.iter().map(|&word| word.to_owned()).collect::<Vec<_>>();
    let streams = || names("stream=", &[NameKind::Stream]);
    let mut candidates: Vec<String> = match *before.split_whitespace().collect::<Vec<_>>() {
        [] => verbs().map(String::from).collect(),
        ["free"] => names("", NameKind::FREEABLE),
        ["destroy"] => names("", NameKind::DESTROYABLE),
        ["trim"] => [names("", NameKind::POOLS), words(&["graphs"])].concat(),
        ["busy" | "sync"] => names("", &[NameKind::Stream]),
        ["launch"] => names("", &[NameKind::Graph]),
        ["map" | "unmap"] => names("", &[NameKind::Reservation]),
        ["touch" | "pin" | "unpin"] => names("", NameKind::TOUCHABLE),
        ["copy"] | ["copy", _] => names("", NameKind::BUFFERS),
        ["copy", ..] => names("via=", &[NameKind::HostPool]),
        ["free" | "launch", _] => streams(),
        ["alloc", _, _, ..] => {
            [names("pool=", NameKind::POOLS), vec![format!("pool={DEFAULT}")], streams()].concat()
        }
        ["host", _, _] => words(&["pinned"]),
        ["pool"] => words(&[DEFAULT]),
        ["pool", _, "kind=torch"] => {
            words(&["conf=expandable_segments:True", "conf=max_split_size_mb:"])
        }
        ["pool", _, "kind=xla", ..] => words(&["fraction=", "preallocate=false"]),
        ["pool", ..] => words(&["max=", "keep=all", "kind=torch", "kind=xla", "kind=xla-host"]),
        ["limit"] => words(LimitKind::VARIANTS),
        ["restart", ..] => words(&["sim=", "seed=", "aslr=off", "as="]),
        ["expect"] => words(&["ok", "oom", "cause", "finding", "live"]),
        ["expect", "cause"] => words(&OomCause::ALL.map(OomCause::word)),
        _ => Vec::new(),
    };
    candidates.retain(|candidate| candidate.starts_with(word));
    candidates.sort();
    candidates.dedup();
    candidates
}
