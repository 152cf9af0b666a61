//! Classifies stack frames as user, library or framework code, which decides the frames that are
//! worth showing.

mod location;
mod native;
mod python;
#[cfg(test)]
mod tests;

use gpumem_core::model::{Language, NameTable, OriginId, StackFrame};

use self::native::NativeStack;

pub use self::location::{CodeKind, SourceLocation};

/// Returns whether a frame is native code rather than Python.
///
/// Snapshots do not mark a frame's language, and an unwinder may name any file for native code,
/// such as an object file or the interpreter itself. Such frames have no line number, while Python
/// frames always do.
pub fn is_native(names: &NameTable, frame: &StackFrame) -> bool {
    frame.language == Language::Native
        || (frame.line == 0 && !names.text(frame.file).ends_with(".py"))
        || names.text(frame.function).contains("::")
}

/// Returns whether any stack frame was recorded for `origin`.
pub fn has_stack(names: &NameTable, origin: OriginId) -> bool {
    names.frames(origin).next().is_some()
}

/// Returns a stack's frames, innermost first, each with the kind of code that it is in.
pub fn classified_frames(
    names: &NameTable,
    origin: OriginId,
) -> impl Iterator<Item = (CodeKind, SourceLocation<'_>)> + Clone {
    let stack =
        names.frames(origin).map(|it| (is_native(names, it), SourceLocation::of(names, it)));
    // Most stacks have no native frames, and most callers want only the first few.
    let mut context = None;
    stack.clone().map(move |(is_native, place)| {
        let code = if is_native {
            context.get_or_insert_with(|| NativeStack::of(stack.clone())).classify(place)
        } else {
            python::classify(place, stack.clone().filter(|it| !it.0).map(|(_, place)| place))
        };
        (code, place)
    })
}

/// Returns the frames of the user's own code, innermost first. Native code does not show whose it
/// is, so in a stack without Python every frame that has a line of its own counts.
pub fn own_frames(names: &NameTable, origin: OriginId) -> impl Iterator<Item = SourceLocation<'_>> {
    let is_all_native = names.frames(origin).all(|frame| is_native(names, frame));
    let own = if is_all_native { CodeKind::Library } else { CodeKind::User };
    classified_frames(names, origin).filter(move |it| it.0 == own).map(|(_, place)| place)
}

/// Returns the autograd node that was running, such as `AddmmBackward0`, if the stack has native
/// frames that show it.
pub fn autograd_node(names: &NameTable, origin: OriginId) -> Option<&str> {
    let node = |frame: &StackFrame| {
        let (owner, _) = names.text(frame.function).split_once("::apply(")?;
        owner.strip_prefix("torch::autograd::")?.rsplit("::").next()
    };
    names.frames(origin).filter(|frame| is_native(names, frame)).find_map(node)
}
