use super::*;
use crate::model::{Language, NameTable, Symbol};

#[test]
fn each_stack_is_defined_once_and_gives_its_frames_back() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut stacks = StackInterner::default();
    let mut names = NameTable::default();
    let frame = |line| StackFrame {
        language: Language::Python,
        function: Symbol(1),
        file: Symbol(2),
        line,
    };
    for _ in 0..500 {
        let frames: Vec<_> = (0..random.usize(..7)).map(|_| frame(random.u32(..3))).collect();
        let id = stacks.intern(&frames, |node| names.add_stack(node));
        assert!(names.frames_of_stack(id).eq(&frames));
    }
    let distinct: foldhash::HashSet<_> = names.stacks().iter().collect();
    assert_eq!(distinct.len(), names.stacks().len());
}
