//! Parses the debugger's commands, as `debug -x` and the `:` prompt take them.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use gpumem_analysis::debug::{Condition, Direction, EventAction, MemoryEvent, Motion};
use gpumem_core::model::{Bytes, EventId, text};
use gpumem_core::store::Track;
use itertools::Itertools;

use crate::script;

/// Each command's name, its form, and what it does.
const COMMANDS: [(&str, &str, &str); 14] = [
    (
        "break",
        "break size >= SIZE | used > SIZE | FILE:LINE | module NAME | oom",
        "sets a breakpoint",
    ),
    ("delete", "delete [N]", "deletes one breakpoint, or all"),
    ("continue", "continue", "goes on to the next breakpoint"),
    ("reverse-continue", "reverse-continue", "goes back to the last breakpoint"),
    ("step", "step [COUNT]", "goes to the next allocation, free or OOM"),
    ("next", "next [line|phase|iteration|large] [COUNT]", "goes to the next of these"),
    (
        "back",
        "back [line|phase|iteration|large] [COUNT]",
        "goes back by one event, or to one of these",
    ),
    ("birth", "birth", "goes to the allocation of this event's block"),
    ("free", "free", "goes to the free of this event's block"),
    ("goto", "goto N", "goes to the event with that number"),
    ("peak", "peak", "goes to where the most memory was in use"),
    ("hide", "hide SIZE", "hides smaller events, and steps over them; 0 shows all"),
    ("variables", "variables", "lists the names that hold device memory"),
    ("wait", "wait TIME", "leaves the program where it is for that long"),
];
/// These are gdb's and pdb's abbreviations.
const ABBREVIATIONS: [(&str, &str); 6] = [
    ("b", "break"),
    ("c", "continue"),
    ("rc", "reverse-continue"),
    ("s", "step"),
    ("n", "next"),
    ("v", "variables"),
];
const TARGETS: [(&str, MoveTarget); 4] = [
    ("line", MoveTarget::Line),
    ("phase", MoveTarget::Phase),
    ("iteration", MoveTarget::Iteration),
    ("large", MoveTarget::Large),
];
const CONDITIONS: [&str; 4] = ["size", "used", "module", "oom"];
/// A message quotes at most this many characters of a command.
const QUOTED: usize = 60;
const MOST_REPEATS: u64 = 10_000;

/// What a move goes to, as the user names it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MoveTarget {
    Event,
    Line,
    Phase,
    Iteration,
    Large,
    Birth,
    Free,
    Breakpoint,
}

impl MoveTarget {
    /// Returns the motion from a position, while events smaller than `least` are hidden.
    pub fn motion(self, track: &Track, position: EventId, least: Bytes) -> Result<Motion> {
        let block_unless = |action, problem: &'static str| {
            let event = MemoryEvent::before(track, position);
            ensure!(event.is_none_or(|it| it.action != action), problem);
            Ok(event.and_then(|it| it.block).context("this event has no block")?.id)
        };
        Ok(match self {
            Self::Event => Motion::Event(least),
            Self::Line => Motion::Line,
            Self::Phase => Motion::Phase,
            Self::Iteration => Motion::Iteration,
            Self::Large => Motion::large_in(track),
            Self::Birth => Motion::Birth(block_unless(
                EventAction::Alloc,
                "this event is the block's allocation",
            )?),
            Self::Free => {
                Motion::Free(block_unless(EventAction::Free, "this event is the block's free")?)
            }
            Self::Breakpoint => Motion::Breakpoint,
        })
    }
}

/// One command of the debugger.
#[derive(Clone, Debug, PartialEq)]
pub enum DebugCommand {
    Break(Condition),
    /// Deletes the breakpoint with this number, or all.
    Delete(Option<u32>),
    Move(MoveTarget, Direction),
    GoTo(u64),
    Peak,
    Hide(Bytes),
    Variables,
    Wait(Duration),
}

fn full_name(word: &str) -> String {
    let word = word.to_lowercase();
    ABBREVIATIONS.iter().find(|it| it.0 == word).map_or(word, |it| it.1.into())
}

/// Returns a command's form and its purpose.
pub fn usage(word: &str) -> Option<(&'static str, &'static str)> {
    let name = full_name(word);
    COMMANDS.iter().find(|it| it.0 == name).map(|&(_, form, purpose)| (form, purpose))
}

/// Returns the words that the last one of a line may be the start of.
pub fn complete(line: &str) -> Vec<String> {
    let statement = line.rsplit(';').next().unwrap_or_default().trim_start();
    let (verb, start) = statement.rsplit_once(' ').unwrap_or(("", statement));
    let words: Vec<_> = match full_name(verb.trim()).as_str() {
        "" => COMMANDS.iter().map(|it| it.0).collect(),
        "next" | "back" => TARGETS.iter().map(|it| it.0).collect(),
        "break" => CONDITIONS.into(),
        _ => Vec::new(),
    };
    words.into_iter().filter(|word| word.starts_with(start)).map(Into::into).collect()
}

fn unquoted(text: &str) -> &str {
    text.trim().trim_matches(['"', '\'', '`'])
}

/// Splits `>= 1GiB` into the size and whether it is included. With no sign, `is_included` says.
fn comparison(text: &str, is_included: bool) -> Result<(Bytes, bool)> {
    let signs = [(">=", true), ("≥", true), (">", false)];
    let signed =
        signs.into_iter().find_map(|(sign, includes)| Some((text.strip_prefix(sign)?, includes)));
    let (size, is_included) = signed.unwrap_or((text, is_included));
    ensure!(!size.starts_with(['<', '=', '≤', '!']), "only > and >= can be tested");
    ensure!(!size.trim().is_empty(), "it needs a size, such as 1GiB");
    Ok((size.trim().parse()?, is_included))
}

fn condition(text: &str) -> Result<Condition> {
    if let Some((file, line)) = unquoted(text).rsplit_once(':') {
        let line = line.trim().parse().ok().filter(|&line| line > 0);
        let line = line.context("a line is a number from 1, as in train.py:12")?;
        ensure!(!unquoted(file).is_empty(), "it needs a file, as in train.py:12");
        return Ok(Condition::Line { file: unquoted(file).into(), line });
    }
    let (word, rest) =
        text.split_at(text.find([' ', '\t', '>', '≥', '<', '=']).unwrap_or(text.len()));
    match (word.to_lowercase().as_str(), rest.trim()) {
        ("oom", "") => Ok(Condition::Oom),
        ("size", rest) => {
            let (size, is_included) = comparison(rest, true)?;
            Ok(Condition::Size(size + Bytes((!is_included).into())))
        }
        ("used", rest) => {
            let (level, is_included) = comparison(rest, false)?;
            Ok(Condition::Used(level.saturating_sub(Bytes(is_included.into()))))
        }
        ("module", name) => {
            let is_one_word = unquoted(name).split_whitespace().count() == 1;
            ensure!(is_one_word, "it needs one module's path, such as layers.0.mlp");
            // Python reaches `layers.1` as `layers[1]`.
            Ok(Condition::Module(unquoted(name).replace('[', ".").replace([']', '\'', '"'], "")))
        }
        ("" | "oom", _) => bail!("write `{}`", COMMANDS[0].1),
        (word, _) => bail!("write `{}`{}", COMMANDS[0].1, text::suggestion(word, CONDITIONS)),
    }
}

fn target(word: &str, default: MoveTarget) -> Result<MoveTarget> {
    let named = TARGETS.iter().find(|it| it.0.eq_ignore_ascii_case(word)).map(|it| it.1);
    named.or(word.is_empty().then_some(default)).ok_or_else(|| {
        let names = TARGETS.iter().map(|it| it.0);
        anyhow!("it goes by line, phase, iteration or large{}", text::suggestion(word, names))
    })
}

fn parse(statement: &str) -> Result<DebugCommand> {
    use DebugCommand::Move;
    use Direction::{Backward, Forward};
    let (word, rest) = statement.split_once(char::is_whitespace).unwrap_or((statement, ""));
    let Some((form, _)) = usage(word) else {
        let names = COMMANDS.iter().map(|it| it.0);
        match text::suggestion(word, names.clone()).as_str() {
            "" => bail!("the debugger's commands are {}", Vec::from_iter(names).join(", ")),
            suggestion => bail!("the debugger has no such command{suggestion}"),
        }
    };
    let misuse = || anyhow!("write `{form}`");
    Ok(match (full_name(word).as_str(), rest.trim()) {
        ("break", rest) => DebugCommand::Break(condition(rest)?),
        ("delete", "") => DebugCommand::Delete(None),
        ("delete", number) => DebugCommand::Delete(Some(number.parse().map_err(|_| misuse())?)),
        ("continue", "") => Move(MoveTarget::Breakpoint, Forward),
        ("reverse-continue", "") => Move(MoveTarget::Breakpoint, Backward),
        ("step", "") => Move(MoveTarget::Event, Forward),
        ("next", word) => Move(target(word, MoveTarget::Line)?, Forward),
        ("back", word) => Move(target(word, MoveTarget::Event)?, Backward),
        ("birth", "") => Move(MoveTarget::Birth, Backward),
        ("free", "") => Move(MoveTarget::Free, Forward),
        ("goto", number) => {
            DebugCommand::GoTo(number.replace([',', '_'], "").parse().map_err(|_| misuse())?)
        }
        ("peak", "") => DebugCommand::Peak,
        ("hide", size) if !size.is_empty() => DebugCommand::Hide(size.parse()?),
        ("variables", "") => DebugCommand::Variables,
        ("wait", time) if !time.is_empty() => DebugCommand::Wait(script::parse_duration(time)?),
        _ => return Err(misuse()),
    })
}

/// Parses a command, and repeats a move that ends with a count.
fn parse_repeated(statement: &str) -> Result<Vec<DebugCommand>> {
    let counted = statement.rsplit_once(char::is_whitespace).and_then(|(start, count)| {
        let is_counted =
            ["step", "next", "back"].contains(&&*full_name(start.split_whitespace().next()?));
        Some((start.trim_end(), count.parse::<u64>().ok().filter(|_| is_counted)?))
    });
    let (statement, count) = counted.unwrap_or((statement, 1));
    ensure!((1..=MOST_REPEATS).contains(&count), "a count is from 1 to {MOST_REPEATS}");
    Ok(vec![parse(statement)?; count as usize])
}

/// Parses commands that semicolons or line ends separate.
pub fn parse_commands(text: &str) -> Result<Vec<DebugCommand>> {
    let parse = |it| {
        parse_repeated(it).map_err(|problem| anyhow!("`{}`: {problem}", text::excerpt(it, QUOTED)))
    };
    script::lines(text).flat_map(script::statements).map(parse).flatten_ok().collect()
}
