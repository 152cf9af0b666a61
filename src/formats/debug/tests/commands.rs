use gpumem_analysis::debug::Condition;
use gpumem_analysis::debug::Direction::{Backward, Forward};
use gpumem_core::model::Bytes;
use gpumem_core::testing::seeded;
use proptest::prelude::*;

use crate::debug::DebugCommand::{self, Break, Move};
use crate::debug::{MoveTarget, complete, parse_commands};

const GIB: Bytes = Bytes::mib(1024);

fn line(file: &str, line: u32) -> DebugCommand {
    Break(Condition::Line { file: file.into(), line })
}

#[test]
fn a_command_is_read_as_people_type_it() {
    let module = || Break(Condition::Module("layers.1.up".into()));
    for (typed, meant) in [
        ("break size >= 1GiB", Break(Condition::Size(GIB))),
        ("  B Size>=1 GiB ;", Break(Condition::Size(GIB))),
        ("break size ≥ 1073741824", Break(Condition::Size(GIB))),
        ("break size > 1GiB", Break(Condition::Size(GIB + Bytes(1)))),
        ("break used 1G", Break(Condition::Used(GIB))),
        ("break used >= 1GiB", Break(Condition::Used(GIB - Bytes(1)))),
        ("break train.py:12", line("train.py", 12)),
        ("break 'my model.py: 7'", line("my model.py", 7)),
        (r"break C:\work\k.cu:3", line(r"C:\work\k.cu", 3)),
        ("break module \"layers.1.up\"", module()),
        ("break module layers[1].up", module()),
        ("break OOM\r\n", Break(Condition::Oom)),
        ("n", Move(MoveTarget::Line, Forward)),
        ("next\tPhase", Move(MoveTarget::Phase, Forward)),
        ("back", Move(MoveTarget::Event, Backward)),
        ("rc", Move(MoveTarget::Breakpoint, Backward)),
        ("goto 12,000", DebugCommand::GoTo(12_000)),
        ("peak", DebugCommand::Peak),
    ] {
        assert_eq!(parse_commands(typed).unwrap(), [meant], "{typed}");
    }
}

#[test]
fn a_count_repeats_a_move() {
    assert_eq!(parse_commands("step 2").unwrap(), parse_commands("s; s").unwrap());
    let iterations = vec![Move(MoveTarget::Iteration, Forward); 3];
    assert_eq!(parse_commands("next iteration 3").unwrap(), iterations);
}

#[test]
fn a_breakpoint_is_shown_as_it_was_typed() {
    for typed in ["size >= 1 GiB", "size > 1 GiB", "used > 3 MiB", "used >= 3 MiB", "a.py:3"] {
        let [Break(condition)] = &parse_commands(&format!("b {typed}")).unwrap()[..] else {
            panic!("{typed} is no breakpoint")
        };
        assert_eq!(condition.to_string(), typed);
    }
}

#[test]
fn a_mistake_is_named() {
    for (typed, words) in [
        ("step; contnue", "`contnue`: the debugger has no such command; did you mean `continue`?"),
        ("break size < 1GiB", "only > and >="),
        ("break used >", "needs a size"),
        ("break train.py:0", "a number from 1"),
        ("break :12", "needs a file"),
        ("break 12", "FILE:LINE"),
        ("break modul a", "did you mean `module`?"),
        ("next epoch", "line, phase, iteration or large"),
        ("step 0", "a count is from 1"),
        ("wait", "wait TIME"),
    ] {
        let problem = parse_commands(typed).unwrap_err().to_string();
        assert!(problem.contains(words), "{typed}: {problem}");
    }
}

#[test]
fn the_last_word_is_completed() {
    assert_eq!(complete("step; rev"), ["reverse-continue"]);
    assert_eq!(complete("n l"), ["line", "large"]);
    assert_eq!(complete("break m"), ["module"]);
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn any_line_gives_commands_or_a_message_that_quotes_it(
        line in "(break|b|next|step|goto|hide|wait) (size|used|module|)[ >=≥:'é0-9a-zA-Z.\\[-]{0,14}",
    ) {
        match parse_commands(&line) {
            Ok(commands) => prop_assert!(!commands.is_empty()),
            Err(problem) => prop_assert!(problem.to_string().starts_with('`')),
        }
    }
}
