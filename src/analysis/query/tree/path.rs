//! Builds the path from the root of the allocation tree down to a block.

use std::fmt;

use gpumem_core::store::{Alive, Track};

use super::layout::{Frames, Layout};
use crate::query::frames::{Code, Place, places};
use crate::query::owner::{Grouping, Owner};
use crate::query::site::Site;
use crate::query::study::Study;

/// One level in a block's path through the allocation tree: its owner, its allocation site, a stack
/// frame or an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step<'a> {
    Owner(Owner<'a>),
    Site(Site<'a>),
    Frame(Code, Place<'a>),
    /// The operation or autograd node that made the block.
    Operation(&'a str),
}

impl fmt::Display for Step<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Owner(owner) => owner.fmt(f),
            Self::Site(site) => site.fmt(f),
            Self::Frame(_, place) => place.fmt(f),
            Self::Operation(name) => f.write_str(name),
        }
    }
}

impl Step<'_> {
    fn brief(&self) -> String {
        match self {
            Self::Frame(_, place) | Self::Site(Site::Line(place)) => place.brief(),
            _ => self.to_string(),
        }
    }

    fn is_in(&self, wanted: Code) -> bool {
        matches!(self, Self::Frame(code, _) if *code == wanted)
    }
}

/// Returns the label of a row that merges non-branching path elements. It names the first element
/// and the most informative of the others: the line that allocated the blocks, or the user's line
/// that led there.
pub fn label(steps: &[Step], frames: Frames) -> String {
    let [first, rest @ ..] = steps else { return String::new() };
    let Some(last) = rest.last() else { return first.to_string() };
    if frames == Frames::CalleeFirst {
        let caller = rest.iter().find(|step| step.is_in(Code::Own)).unwrap_or(last);
        format!("{first} ‹ {}", caller.brief())
    } else {
        let maker = rest.iter().rfind(|step| step.is_in(Code::Library)).unwrap_or(last);
        format!("{} › {maker}", first.brief())
    }
}

/// Returns the path from the user's own line down through the libraries.
fn caller_first<'a>(track: &'a Track, study: &Study, block: Alive) -> Vec<Step<'a>> {
    let names = &track.names;
    let origin = block.object.origin;
    let mut steps = Vec::new();
    if let Some(Site::Backward(node)) = study.backward_site(track, block) {
        steps.push(Step::Site(Site::Backward(None)));
        steps.extend(node.map(Step::Operation));
    }
    steps.extend(Site::own(names, origin).map(Step::Site));
    let below = places(names, origin).take_while(|(code, _)| *code != Code::Own);
    let below: Vec<_> = below.filter(|(code, _)| *code != Code::Plumbing).collect();
    steps.extend(below.into_iter().rev().map(|(code, place)| Step::Frame(code, place)));
    if steps.is_empty() {
        steps.push(Step::Site(study.site(track, block)));
    }
    steps
}

/// Returns the path from the line that allocated the block up through its callers.
fn callee_first<'a>(track: &'a Track, study: &Study, block: Alive) -> Vec<Step<'a>> {
    let site = study.site(track, block);
    let callers = places(&track.names, block.object.origin)
        .filter(|(code, _)| matches!(code, Code::Own | Code::Library))
        .skip(if matches!(site, Site::Lambda { .. }) { 2 } else { 1 });
    std::iter::once(Step::Site(site))
        .chain(callers.map(|(code, place)| Step::Frame(code, place)))
        .collect()
}

pub fn path<'a>(track: &'a Track, study: &Study, block: Alive, layout: &Layout) -> Vec<Step<'a>> {
    let grouping = layout.grouping;
    let mut steps = match layout.frames {
        Frames::CallerFirst => caller_first(track, study, block),
        Frames::CalleeFirst => callee_first(track, study, block),
        Frames::SiteOnly => vec![Step::Site(study.site(track, block))],
    };
    match Owner::of(track, study, grouping, block) {
        // The stack is the grouping then, and a level above it would only repeat it.
        Owner::Site(_) if grouping == Grouping::Site => {}
        Owner::Site(site) if steps[0] == Step::Site(site) => {}
        owner => steps.insert(0, Step::Owner(owner)),
    }
    steps
}
