//! Recognises known situations, such as a library that loads its weights, from an OOM's traceback,
//! text and figures. situations.toml lists them, each with its advice.

mod observations;
mod signs;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use gpumem_core::model::{NameTable, OomCause, OriginId, ReasonKind};
use serde::Deserialize;

use self::observations::{Observations, Shortage};
use self::signs::Sign;
use super::case::OomCase;

/// A question that situations answer. An OOM has at most one situation of each topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Topic {
    /// The operation that failed, such as attention.
    Operation,
    /// What the program is, and what it was doing.
    Program,
    /// The platform and the tools around the program.
    Environment,
    /// How the allocator's own limit is raised.
    Limit,
}

/// One entry of situations.toml.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Situation {
    #[serde(default = "only_the_gpu")]
    ran_out: Vec<Shortage>,
    #[serde(default)]
    when: Vec<String>,
    #[serde(default)]
    unless: Vec<String>,
    /// The advice names no library's settings, so a trace's own figures give better.
    #[serde(default)]
    is_general: bool,
    /// The kinds of memory that the advice reduces. A message is blamed on the first.
    #[serde(default)]
    kinds: Vec<ReasonKind>,
    /// Why the GPU was full, for a message.
    reason: Option<String>,
    /// The best comes first.
    pub advice: Vec<String>,
    /// The page that the advice was checked against. It is for maintainers only.
    #[serde(rename = "source")]
    _source: Option<String>,
}

fn only_the_gpu() -> Vec<Shortage> {
    vec![Shortage::Gpu]
}

impl Situation {
    /// The kind of memory that filled the GPU, and a sentence that says so.
    pub fn reason(&self) -> Option<(ReasonKind, &str)> {
        self.kinds.first().copied().zip(self.reason.as_deref())
    }

    fn applies(&self, seen: &Observations) -> bool {
        let holds = |name: &String| CATALOGUE.signs.get(name).is_some_and(|sign| sign.holds(seen));
        self.ran_out.contains(&seen.shortage)
            && self.when.iter().all(holds)
            && !self.unless.iter().any(holds)
    }
}

/// The contents of situations.toml.
#[derive(Deserialize)]
struct Catalogue {
    signs: BTreeMap<String, Sign>,
    #[serde(flatten)]
    topics: BTreeMap<Topic, Vec<Situation>>,
}

static CATALOGUE: LazyLock<Catalogue> = LazyLock::new(|| {
    toml::from_str(include_str!("situations.toml")).expect("the catalogue is valid")
});

/// Returns an OOM's situation of one topic, given its cause.
pub fn situation(topic: Topic, cause: OomCause, case: &OomCase) -> Option<&'static Situation> {
    let seen = Observations::of(cause, case);
    CATALOGUE.topics.get(&topic)?.iter().find(|situation| situation.applies(&seen))
}

/// Returns the advice of an OOM's situation of one topic.
pub fn known_advice(topic: Topic, cause: OomCause, case: &OomCase) -> Vec<String> {
    situation(topic, cause, case).map(|situation| situation.advice.clone()).unwrap_or_default()
}

/// Returns the kind of memory that a message's traceback blames, supposing that the GPU was full.
pub(super) fn blamed_by_traceback(case: &OomCase) -> Option<ReasonKind> {
    case.traceback?;
    let reason = |topic| situation(topic, OomCause::DeviceFull, case)?.reason();
    Some(reason(Topic::Operation).or_else(|| reason(Topic::Program))?.0)
}

/// Returns a library's own fix for memory of this kind that was allocated at this stack.
pub fn known_fix(names: &NameTable, origin: OriginId, kind: ReasonKind) -> Option<&'static str> {
    let seen = Observations::of_stack(names, origin);
    let situations = CATALOGUE.topics.values().flatten();
    let mut suited = situations.filter(|it| !it.is_general && it.kinds.contains(&kind));
    suited.find(|situation| situation.applies(&seen))?.advice.first().map(String::as_str)
}
