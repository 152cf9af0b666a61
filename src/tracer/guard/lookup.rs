//! Resolves a path as the kernel would if the overlay were mounted: one component at a time, in the
//! upper layer first, and through symbolic links in either layer.

use std::ffi::c_int;

use gpumem_protocol::guard::{DELETED, LOWER_LINK, MOVED};

use crate::changes::copy_folder_up;
use crate::places::{is_within, places};
use crate::system::{
    AT_FDCWD, EBADF, ELOOP, ENOENT, ENOTDIR, Result, Status, is_folder_without_links, join, lstat,
    read_link, working_folder,
};

/// The kernel follows no more in one path.
const MOST_LINKS: usize = 40;

/// What the upper layer has under an entry's name.
#[derive(Clone, Copy, PartialEq)]
pub enum Upper {
    Nothing,
    /// A link says that the real file is deleted, or that another has been renamed to this.
    Mark,
    /// The file or folder itself is there.
    Copy,
}

/// A name in the overlay, whose folder exists.
pub struct Entry {
    /// The absolute path that the program sees, without symbolic links. The root's is empty.
    pub path: Vec<u8>,
    /// None if nothing has this name.
    pub status: Option<Status>,
    pub upper: Upper,
    /// The real file that has the contents, or the real folder whose entries show through.
    pub real: Option<Vec<u8>>,
    /// The real path that would show here if the upper layer had nothing.
    pub beneath: Option<Vec<u8>>,
}

fn status_if_any(path: &[u8]) -> Result<Option<Status>> {
    match lstat(path) {
        Err(ENOENT) => Ok(None),
        status => status.map(Some),
    }
}

pub fn descriptor_path(descriptor: c_int) -> Vec<u8> {
    format!("/proc/self/fd/{descriptor}").into_bytes()
}

impl Entry {
    /// Stands for a real folder that a walk only passes through.
    fn on_the_way(path: Vec<u8>, upper: Upper) -> Self {
        let (status, real) = (Some(Status::any_folder()), Some(path.clone()));
        Self { path, status, upper, real, beneath: None }
    }

    fn root() -> Self {
        Self::on_the_way(Vec::new(), Upper::Copy)
    }

    /// Takes several steps in one system call, if they lead through real folders only. `steps` has
    /// the next one last.
    fn skip(&self, steps: &[Vec<u8>]) -> Option<Self> {
        let is_real = self.upper == Upper::Nothing && self.is_in_place();
        (is_real && steps.len() > 1 && !steps.iter().any(|it| it == b"." || it == b".."))
            .then_some(())?;
        let path = steps.iter().rfold(self.path.clone(), |path, name| join(&path, name));
        let is_plain = !is_within(&path, &places().upper) && is_folder_without_links(&path);
        is_plain.then(|| Self::on_the_way(path, Upper::Nothing))
    }

    fn child(&self, name: &[u8]) -> Result<Self> {
        let (path, beneath) = (join(&self.path, name), self.real.as_ref().map(|it| join(it, name)));
        let mut child = Self { path, status: None, upper: Upper::Nothing, real: None, beneath };
        let copy = child.upper_path();
        child.status = if self.upper == Upper::Copy { lstat(&copy).ok() } else { None };
        (child.upper, child.real) = match child.status {
            None => (Upper::Nothing, child.beneath.clone()),
            Some(it) if it.is_folder() => (Upper::Copy, read_link(&join(&copy, LOWER_LINK)).ok()),
            Some(it) if it.is_link() => match read_link(&copy)? {
                target if target == DELETED.as_bytes() => (Upper::Mark, None),
                target => match target.strip_prefix(MOVED.as_bytes()) {
                    Some(real) => (Upper::Mark, Some(real.to_vec())),
                    None => (Upper::Copy, None),
                },
            },
            Some(_) => (Upper::Copy, None),
        };
        if child.upper != Upper::Copy {
            child.status = child.real.as_deref().map_or(Ok(None), status_if_any)?;
            // A descriptor must tell a folder's path, which in a renamed folder only a copy can.
            if child.is_folder() && !child.is_in_place() {
                copy_folder_up(&child.path, child.real.as_deref().unwrap_or_default())?;
                child.upper = Upper::Copy;
            }
        }
        Ok(child)
    }

    pub fn is_folder(&self) -> bool {
        self.status.is_some_and(|status| status.is_folder())
    }

    /// Returns whether the kernel finds the right file at this entry's own path.
    pub fn is_in_place(&self) -> bool {
        self.real.as_ref() == Some(&self.path)
    }

    /// Returns whether changes go to the real file.
    pub fn is_unguarded(&self) -> bool {
        self.upper == Upper::Nothing
            && self.is_in_place()
            && places().is_unguarded(&self.path, self.status.as_ref())
    }

    pub fn upper_path(&self) -> Vec<u8> {
        [&*places().upper, &self.path].concat()
    }

    /// Returns the path at which the kernel has the entry. A folder that has been copied up stays
    /// the real one, since programs that walk trees check that a folder keeps its inode.
    pub fn location(&self) -> Vec<u8> {
        match &self.real {
            Some(real) if real.is_empty() => b"/".to_vec(),
            Some(real) if self.upper != Upper::Copy || self.is_in_place() => real.clone(),
            _ => self.upper_path(),
        }
    }

    /// Returns whether this is a link in /proc that only the kernel can follow, or one to a file
    /// that is already open for writing, such as the standard output.
    fn is_open_file(&self, target: &[u8]) -> bool {
        let is_for_writing = |status: Status| status.mode & 0o277 == 0o200;
        is_within(&self.path, b"/proc")
            && (target.ends_with(b" (deleted)")
                || (!target.starts_with(b"/") && target.contains(&b':'))
                || self.status.is_some_and(is_for_writing))
    }
}

/// A path as a program gives it.
#[derive(Clone, Copy)]
pub struct Name<'a> {
    /// A relative path starts at this descriptor.
    pub folder: c_int,
    pub path: &'a [u8],
    /// A symbolic link at the end of the path is followed.
    pub follows: bool,
}

fn components(path: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    path.rsplit(|&byte| byte == b'/').filter(|name| !name.is_empty()).map(<[u8]>::to_vec)
}

impl Name<'_> {
    pub fn entry(self) -> Result<Entry> {
        self.walk(&mut false)
    }

    /// Returns the entry, which must exist, or `None` if the overlay has no bearing on the path.
    pub fn redirected(self) -> Result<Option<Entry>> {
        let mut is_redirected = false;
        let entry =
            self.walk(&mut is_redirected).and_then(|it| it.status.map(|_| it).ok_or(ENOENT));
        is_redirected.then_some(entry).transpose()
    }

    pub fn walk(self, is_redirected: &mut bool) -> Result<Entry> {
        let start = match (self.path, self.folder) {
            ([], _) => return Err(ENOENT),
            ([b'/', ..], _) => b"/".to_vec(),
            (_, AT_FDCWD) => working_folder()?,
            (_, folder) => read_link(&descriptor_path(folder)).map_err(|_| EBADF)?,
        };
        if !start.starts_with(b"/") {
            return Err(ENOTDIR);
        }
        let wants_folder = self.path.ends_with(b"/");
        // The next component is the last.
        let mut rest: Vec<_> = components(self.path).chain(components(&start)).collect();
        let (mut entry, mut links) = (Entry::root(), 0..MOST_LINKS);
        while let Some(name) = rest.pop() {
            if !entry.status.ok_or(ENOENT)?.is_folder() {
                return Err(ENOTDIR);
            }
            if name == b".." {
                rest.extend(components(&entry.path).skip(1));
                entry = Entry::root();
            }
            if name == b"." || name == b".." {
                continue;
            }
            let child = entry.child(&name)?;
            // Descriptors and scripts know their paths in the upper layer, which stands for `/`.
            let mut restarts = child.path == places().upper;
            *is_redirected |= restarts || !child.is_in_place();
            let follows = self.follows || wants_folder || !rest.is_empty();
            let is_link = follows && child.status.is_some_and(|status| status.is_link());
            let target = is_link.then(|| read_link(&child.location())).transpose()?;
            match target.filter(|target| !(rest.is_empty() && child.is_open_file(target))) {
                Some(target) => {
                    links.next().ok_or(ELOOP)?;
                    rest.extend(components(&target));
                    restarts = target.starts_with(b"/");
                }
                None => entry = child,
            }
            if restarts {
                entry = Entry::root();
            } else if let Some(folder) = rest.get(1..).and_then(|steps| entry.skip(steps)) {
                entry = folder;
                rest.truncate(1);
            }
        }
        let is_other = entry.status.is_some() && !entry.is_folder();
        if wants_folder && is_other { Err(ENOTDIR) } else { Ok(entry) }
    }
}
