//! Where a block was asked for.

use std::fmt;

use gpumem_core::model::{Names, Object, OriginId};

use super::frames::{Code, Place, places};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Site<'a> {
    Line(Place<'a>),
    /// One lambda often serves many callers, so it is told apart by its caller.
    Lambda {
        caller: Place<'a>,
        body: Place<'a>,
    },
    /// With its autograd node, where that is known.
    Backward(Option<&'a str>),
    Named(&'a str),
    /// A driver call, with no stack.
    Call(&'a str),
    Unknown,
}

impl<'a> Site<'a> {
    fn innermost(names: &'a Names, origin: OriginId, wanted: &[Code]) -> Option<Self> {
        let chosen = places(names, origin).filter(|(code, _)| wanted.contains(code));
        let mut chosen = chosen.map(|(_, place)| place);
        let body = chosen.next()?;
        let caller = if body.is_anonymous() { chosen.next() } else { None };
        Some(caller.map_or(Self::Line(body), |caller| Self::Lambda { caller, body }))
    }

    /// The line that made it: the innermost that is not the framework's own.
    pub fn making(names: &'a Names, origin: OriginId) -> Option<Self> {
        Self::innermost(names, origin, &[Code::Own, Code::Library])
    }

    /// The innermost line of the user's own code.
    pub fn own(names: &'a Names, origin: OriginId) -> Option<Self> {
        Self::innermost(names, origin, &[Code::Own])
    }

    /// For a stack that has neither of those, as on a framework's own thread.
    pub fn in_framework(names: &'a Names, origin: OriginId) -> Option<Self> {
        Self::innermost(names, origin, &[Code::Framework])
    }

    /// What is left to say of an object without a line of the user's or a library's.
    pub fn fallback(names: &'a Names, object: &Object) -> Self {
        let line = Self::in_framework(names, object.origin);
        line.unwrap_or_else(|| match (names.text(object.name), names.call(object.origin)) {
            ("", "") => Self::Unknown,
            ("", call) => Self::Call(call),
            (name, _) => Self::Named(name),
        })
    }

    /// The line that the user can change, or else the best that there is.
    pub fn nearest_own(names: &'a Names, object: &Object) -> Self {
        let line = Self::own(names, object.origin).or_else(|| Self::making(names, object.origin));
        line.unwrap_or_else(|| Self::fallback(names, object))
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

/// A site with the user's own line that led to it, where that is another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Whence<'a> {
    pub site: Site<'a>,
    pub caller: Option<Site<'a>>,
}

impl<'a> Whence<'a> {
    /// The user's line that made an object, and the one that called that. What keeps a result is
    /// more often the caller.
    pub fn of_kept(names: &'a Names, object: &Object) -> Self {
        let site = Site::nearest_own(names, object);
        let own = places(names, object.origin).filter(|(code, _)| *code == Code::Own);
        let caller = own.map(|(_, place)| Site::Line(place)).nth(1);
        Self { site, caller: caller.filter(|_| matches!(site, Site::Line(_))) }
    }
}

impl fmt::Display for Whence<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.caller {
            Some(caller) => write!(f, "{}, from {caller}", self.site),
            None => self.site.fmt(f),
        }
    }
}
