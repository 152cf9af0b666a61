//! Builds the path from the root of the allocation tree down to a block.

use gpumem_core::store::LiveObject;

use super::options::{FrameOrder, TreeMoment, TreeOptions};
use crate::query::frames::{CodeKind, SourceLocation, classified_frames};
use crate::query::owner::{Grouping, Owner};
use crate::query::site::Site;

/// One level in a block's path through the allocation tree: its top-level group, its call site, a
/// stack frame or an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, derive_more::Display)]
pub enum PathElement<'a> {
    Owner(Owner<'a>),
    Site(Site<'a>),
    #[display("{_1}")]
    Frame(CodeKind, SourceLocation<'a>),
    /// The operation or autograd node that made the block.
    Operation(&'a str),
}

impl PathElement<'_> {
    fn brief(&self) -> String {
        match self {
            Self::Frame(_, place) | Self::Site(Site::Line(place)) => place.brief(),
            _ => self.to_string(),
        }
    }

    fn is_in(&self, wanted: CodeKind) -> bool {
        matches!(self, Self::Frame(code, _) if *code == wanted)
    }
}

/// Returns the label of a row that merges non-branching path elements. It names the first element
/// and the most informative of the others: the line that allocated the blocks, or the user's line
/// that led there.
pub fn label(steps: &[PathElement], frames: FrameOrder) -> String {
    let [first, rest @ ..] = steps else { return String::new() };
    let Some(last) = rest.last() else { return first.to_string() };
    if frames == FrameOrder::CalleeFirst {
        let caller = rest.iter().find(|step| step.is_in(CodeKind::User)).unwrap_or(last);
        format!("{first} ‹ {}", caller.brief())
    } else {
        let maker = rest.iter().rfind(|step| step.is_in(CodeKind::Library)).unwrap_or(last);
        format!("{} › {maker}", first.brief())
    }
}

/// Returns the path from the user's own line down through the libraries.
fn caller_first<'a>(side: TreeMoment<'a>, block: LiveObject) -> Vec<PathElement<'a>> {
    let (track, analysis) = (side.moment.track, side.analysis);
    let names = &track.names;
    let origin = block.object.origin;
    let mut steps = Vec::new();
    if let Some(Site::Backward(node)) = analysis.backward_site(track, block) {
        steps.push(PathElement::Site(Site::Backward(None)));
        steps.extend(node.map(PathElement::Operation));
    }
    steps.extend(Site::user_line(names, origin).map(PathElement::Site));
    let below = classified_frames(names, origin).take_while(|(code, _)| *code != CodeKind::User);
    let below: Vec<_> = below.filter(|(code, _)| *code != CodeKind::Plumbing).collect();
    steps.extend(below.into_iter().rev().map(|(code, place)| PathElement::Frame(code, place)));
    if steps.is_empty() {
        steps.push(PathElement::Site(analysis.site(track, block)));
    }
    steps
}

/// Returns the path from the line that allocated the block up through its callers.
fn callee_first<'a>(side: TreeMoment<'a>, block: LiveObject) -> Vec<PathElement<'a>> {
    let site = side.analysis.site(side.moment.track, block);
    let callers = classified_frames(&side.moment.track.names, block.object.origin)
        .filter(|(code, _)| matches!(code, CodeKind::User | CodeKind::Library))
        .skip(if matches!(site, Site::Lambda { .. }) { 2 } else { 1 })
        .map(|(code, place)| PathElement::Frame(code, place));
    std::iter::once(PathElement::Site(site)).chain(callers).collect()
}

/// Returns a block's path, from its owner down to its innermost or outermost frame.
pub fn path<'a>(
    side: TreeMoment<'a>,
    block: LiveObject,
    options: &TreeOptions,
) -> Vec<PathElement<'a>> {
    let (track, grouping) = (side.moment.track, options.grouping);
    let mut steps = match options.frames {
        FrameOrder::CallerFirst => caller_first(side, block),
        FrameOrder::CalleeFirst => callee_first(side, block),
        FrameOrder::SiteOnly => vec![PathElement::Site(side.analysis.site(track, block))],
    };
    match grouping.owner(track, side.analysis, block) {
        // The stack is the grouping then, and a level above it would only repeat it.
        Owner::Site(_) if grouping == Grouping::Site => {}
        Owner::Site(site) if steps[0] == PathElement::Site(site) => {}
        owner => steps.insert(0, PathElement::Owner(owner)),
    }
    steps
}
