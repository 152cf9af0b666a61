//! Allocation sites: where in the program a block was requested.

use std::fmt;

use gpumem_core::model::{NameTable, Object, OriginId};

use super::frames::{CodeKind, SourceLocation, classified_frames, own_frames};

/// Where a block was requested: a source line if one is known, or else the best available
/// description.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Site<'a> {
    /// A line of a named function.
    Line(SourceLocation<'a>),
    /// A lambda or comprehension. One often serves many callers, so the caller is part of the site.
    Lambda { caller: SourceLocation<'a>, body: SourceLocation<'a> },
    /// The backward pass, with the autograd node if that is known.
    Backward(Option<&'a str>),
    /// The object's own name.
    Named(&'a str),
    /// A driver call, with no stack.
    Call(&'a str),
    /// Nothing about the request was recorded.
    Unknown,
}

impl<'a> Site<'a> {
    fn innermost(names: &'a NameTable, origin: OriginId, wanted: &[CodeKind]) -> Option<Self> {
        let chosen = classified_frames(names, origin).filter(|(code, _)| wanted.contains(code));
        let mut chosen = chosen.map(|(_, place)| place);
        let body = chosen.next()?;
        let caller = if body.is_anonymous() { chosen.next() } else { None };
        Some(caller.map_or(Self::Line(body), |caller| Self::Lambda { caller, body }))
    }

    /// Returns the innermost line in user or library code, skipping the framework's own frames.
    pub fn allocating_line(names: &'a NameTable, origin: OriginId) -> Option<Self> {
        Self::innermost(names, origin, &[CodeKind::User, CodeKind::Library])
    }

    /// The innermost line of the user's own code.
    pub fn user_line(names: &'a NameTable, origin: OriginId) -> Option<Self> {
        Self::innermost(names, origin, &[CodeKind::User])
    }

    /// Returns the innermost line in framework code, for a stack with no user or library frames, as
    /// on a framework's own thread.
    pub fn in_framework(names: &'a NameTable, origin: OriginId) -> Option<Self> {
        Self::innermost(names, origin, &[CodeKind::Framework])
    }

    /// Returns the site of an object that has no user or library frame: a framework line, its name,
    /// or its driver call.
    pub fn fallback(names: &'a NameTable, object: &Object) -> Self {
        let line = Self::in_framework(names, object.origin);
        line.unwrap_or_else(|| match (names.text(object.name), names.call(object.origin)) {
            ("", "") => Self::Unknown,
            ("", call) => Self::Call(call),
            (name, _) => Self::Named(name),
        })
    }

    /// Returns the innermost line of the user's own code, or else of a library.
    pub fn outer_line(names: &'a NameTable, origin: OriginId) -> Option<Self> {
        Self::user_line(names, origin).or_else(|| Self::allocating_line(names, origin))
    }

    /// Returns the line that the user can change, or else the best available site.
    pub fn nearest_user_line(names: &'a NameTable, object: &Object) -> Self {
        Self::outer_line(names, object.origin).unwrap_or_else(|| Self::fallback(names, object))
    }
}

impl fmt::Display for Site<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Line(place) => place.fmt(f),
            Self::Lambda { caller, body } => write!(f, "{caller} → {body}"),
            Self::Backward(None) => f.write_str("backward pass"),
            Self::Backward(Some(node)) => write!(f, "backward pass, {node}"),
            Self::Named(name) => f.write_str(name),
            Self::Call(call) => write!(f, "{call}, no Python stack"),
            Self::Unknown => f.write_str("no stack recorded"),
        }
    }
}

/// An allocation site, with the line of user code that led to it if that is a different line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SiteWithCaller<'a> {
    pub site: Site<'a>,
    pub caller: Option<Site<'a>>,
}

impl<'a> SiteWithCaller<'a> {
    /// Returns the user's line that allocated a retained object, with that line's caller. It is
    /// more often the caller that holds on to the result.
    pub fn of_retained(names: &'a NameTable, object: &Object) -> Self {
        let site = Site::nearest_user_line(names, object);
        let caller = own_frames(names, object.origin).map(Site::Line).nth(1);
        Self { site, caller: caller.filter(|_| matches!(site, Site::Line(_))) }
    }
}

impl fmt::Display for SiteWithCaller<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.caller {
            Some(caller) => write!(f, "{}, from {caller}", self.site),
            None => self.site.fmt(f),
        }
    }
}
