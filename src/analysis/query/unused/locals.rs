//! Works out when Python would have freed a tensor that no autograd graph had saved, from the stacks
//! that made and last used it.

use gpumem_core::model::{EventId, LastUse, OriginId, StackFrame, VariableMention};
use gpumem_core::store::{LiveObject, Track};

use crate::query::statements::request_origin;

/// At most this many events after a last use are searched for the end of its call.
const LONGEST_CALL: usize = 4096;

fn frames_from_outside(track: &Track, origin: OriginId) -> Vec<StackFrame> {
    let mut frames: Vec<_> = track.names.frames(origin).copied().collect();
    frames.reverse();
    frames
}

fn is_same_function(one: &StackFrame, other: &StackFrame) -> bool {
    (one.file, one.function) == (other.file, other.function)
}

/// Returns the depth at which a function has started over between two stacks, if one has.
fn restart(earlier: &[StackFrame], later: &[StackFrame]) -> Option<usize> {
    let (depth, (old, new)) =
        earlier.iter().zip(later).enumerate().find(|(_, (old, new))| old != new)?;
    (is_same_function(old, new) && new.line < old.line).then_some(depth)
}

/// Returns the last line of a function on which its variable holds a tensor that was assigned at
/// `made` and used at `used`. With no later assignment, that is the function's end. If the variable
/// is not known, or another must have taken the tensor over, it is the line of the use.
fn last_line_held(track: &Track, made: &StackFrame, used: &StackFrame) -> u32 {
    let source = track.sources.get(track.names.text(made.file));
    let all = source.map_or(&[][..], |source| &source.variables);
    let from_here =
        all[all.partition_point(|it| it.line < made.line)..].iter().filter(|it| it.is_assignment);
    let names = from_here.clone().take_while(|it| it.line == made.line);
    let next_assignment = |first: &VariableMention| {
        let next = from_here.clone().find(|it| it.line > made.line && it.name == first.name);
        next.map_or(u32::MAX, |it| it.line)
    };
    names.map(next_assignment).min().unwrap_or(0).max(used.line)
}

/// Returns the first request by which the block would have been freed. The innermost function that
/// both made and used it holds it: in a variable until that is assigned again, or else until the
/// call that it was passed to returns.
pub fn release_without_graph(
    track: &Track,
    block: LiveObject,
    last_use: LastUse,
) -> Option<EventId> {
    let made = frames_from_outside(track, block.object.origin);
    let mut previous = frames_from_outside(track, last_use.origin);
    let used = previous.clone();
    let depth = made.iter().zip(&used).take_while(|(one, other)| one == other).count();
    let holder =
        made.get(depth).zip(used.get(depth)).filter(|(made, used)| is_same_function(made, used));
    let lines = holder.map(|(made, used)| match made.line < used.line {
        true => used.line..=last_line_held(track, made, used),
        // An earlier call of the same function made it, so it is this call's argument.
        false => used.line..=u32::MAX,
    });
    let mut is_held = |current: Vec<StackFrame>| {
        let restarted = restart(&std::mem::replace(&mut previous, current.clone()), &current);
        let in_holder = current.get(depth).zip(used.get(depth));
        let in_holder = in_holder.filter(|(now, used)| is_same_function(now, used));
        let Some((now, _)) = in_holder.filter(|_| current[..depth] == used[..depth]) else {
            return false;
        };
        match &lines {
            // A loop on the last line assigns the variable anew for each call that it makes.
            Some(lines) => {
                lines.contains(&now.line)
                    && restarted.is_none_or(|at| at > depth && now.line < *lines.end())
            }
            None => restarted.is_none(),
        }
    };
    let mut later = track.ids(last_use.before..EventId::NEVER).take(LONGEST_CALL);
    later.find(|&id| {
        request_origin(track, id).is_some_and(|it| !is_held(frames_from_outside(track, it)))
    })
}
