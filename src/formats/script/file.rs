//! Parses whole scripts: strips comments, unrolls loops, and inserts the implied `init` and
//! `context`.

use std::fmt::Display;

use anyhow::{Result, anyhow, bail};

use super::{Command, ScriptLine, ScriptScope, parse_line};

// Loops are unrolled before anything runs, so these bound the time, memory and stack that a
// mistaken script can take. They are meant to lie well above what a lesson or experiment needs.
const MAX_COMMANDS: usize = 1_000_000;
const MAX_LOOP_DEPTH: usize = 8;
const MAX_STATEMENT_LEN: usize = 1000;
/// Loop iterations are limited too, or an empty loop would never be stopped. Nested loops have more
/// iterations than commands, so this many are allowed per command.
const ROUNDS_PER_COMMAND: usize = 2;

/// An error in a script or a lesson, with its line number.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{line}: {message}")]
pub struct ScriptError {
    pub line: usize,
    pub message: String,
}

impl ScriptError {
    pub fn new(line: usize, problem: impl Display) -> Self {
        Self { line, message: problem.to_string() }
    }
}

/// Splits a line into statements: `#` starts a comment and `;` is the separator.
pub fn statements(line: &str) -> impl Iterator<Item = &str> {
    let code = line.split('#').next().unwrap_or_default();
    code.split(';').map(str::trim).filter(|statement| !statement.is_empty())
}

/// Splits text into lines at LF, CR LF or a bare CR.
pub fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.strip_suffix('\r').unwrap_or(text).lines().flat_map(|line| line.split('\r'))
}

pub fn parse_script(text: &str, scope: &mut ScriptScope) -> Result<Vec<ScriptLine>, ScriptError> {
    let of_line = |(number, line)| statements(line).map(move |statement| (number, statement));
    let numbered: Vec<_> = (1..).zip(lines(text)).flat_map(of_line).collect();
    expand(&numbered, scope)
}

/// Unrolls loops, parses, and checks names.
pub fn expand(
    statements: &[(usize, &str)],
    scope: &mut ScriptScope,
) -> Result<Vec<ScriptLine>, ScriptError> {
    if let Some(&(line, _)) = statements.iter().find(|(_, text)| text.len() > MAX_STATEMENT_LEN) {
        let problem = format!("a command has at most {MAX_STATEMENT_LEN} characters");
        return Err(ScriptError::new(line, problem));
    }
    let mut unroller = LoopUnroller { scope, counters: Vec::new(), lines: Vec::new(), rounds: 0 };
    unroller.unroll(statements)?;
    Ok(unroller.lines)
}

/// Expands `repeat` loops into a flat list of parsed, name-checked commands.
struct LoopUnroller<'a> {
    scope: &'a mut ScriptScope,
    /// The counter of each enclosing loop, such as `$i`, with its current value, outermost first.
    counters: Vec<(String, usize)>,
    lines: Vec<ScriptLine>,
    rounds: usize,
}

impl LoopUnroller<'_> {
    /// Substitutes the loop counters. If two loops use the same letter, the inner one wins.
    fn with_counters_filled_in(&self, statement: &str) -> String {
        let mut text = statement.to_owned();
        for (counter, round) in self.counters.iter().rev() {
            text = text.replace(counter, &round.to_string());
        }
        text
    }

    fn unroll(&mut self, mut rest: &[(usize, &str)]) -> Result<(), ScriptError> {
        while let Some((&(number, statement), after)) = rest.split_first() {
            let mistake = |problem: anyhow::Error| ScriptError::new(number, problem);
            let text = self.with_counters_filled_in(statement);
            rest = after;
            match *text.split_whitespace().collect::<Vec<_>>() {
                ["repeat", ref words @ ..] => {
                    let (count, counter) = loop_header(words).map_err(mistake)?;
                    let length = body_length(rest).map_err(mistake)?;
                    self.repeat(number, count, counter, &rest[..length])?;
                    rest = &rest[length + 1..];
                }
                ["end", ..] => return Err(mistake(anyhow!("this `end` has no `repeat`"))),
                _ => {
                    let line = parse_line(&text, number).map_err(mistake)?;
                    self.scope.check_and_apply(&line.command).map_err(mistake)?;
                    self.lines.push(line);
                    self.check_length(number)?;
                }
            }
        }
        Ok(())
    }

    fn repeat(
        &mut self,
        line: usize,
        count: usize,
        counter: String,
        body: &[(usize, &str)],
    ) -> Result<(), ScriptError> {
        if self.counters.len() == MAX_LOOP_DEPTH {
            return Err(ScriptError::new(
                line,
                format!("loops nest at most {MAX_LOOP_DEPTH} deep"),
            ));
        }
        for round in 1..=count {
            self.rounds += 1;
            self.check_length(line)?;
            self.counters.push((counter.clone(), round));
            self.unroll(body)?;
            self.counters.pop();
        }
        Ok(())
    }

    fn check_length(&self, line: usize) -> Result<(), ScriptError> {
        let length = self.lines.len().max(self.rounds / ROUNDS_PER_COMMAND);
        if length > MAX_COMMANDS {
            let problem = format!("a script runs at most {MAX_COMMANDS} commands");
            return Err(ScriptError::new(line, problem));
        }
        Ok(())
    }
}

fn loop_header(words: &[&str]) -> Result<(usize, String)> {
    let (count, letter) = match *words {
        [count] => (count, "i"),
        [count, letter] if letter.len() == 1 && letter.chars().all(|c| c.is_ascii_lowercase()) => {
            (count, letter)
        }
        _ => bail!("write `repeat N`, or `repeat N j` to count with $j"),
    };
    let count = count.parse().map_err(|_| anyhow!("`{count}` is not a number of rounds"))?;
    Ok((count, format!("${letter}")))
}

/// Returns how many of the statements after a `repeat` come before its `end`.
fn body_length(statements: &[(usize, &str)]) -> Result<usize> {
    let mut inner_loops = 0;
    for (position, &(_, statement)) in statements.iter().enumerate() {
        if statement.split_whitespace().next() == Some("repeat") {
            inner_loops += 1;
        } else if statement == "end" {
            if inner_loops == 0 {
                return Ok(position);
            }
            inner_loops -= 1;
        }
    }
    bail!("this `repeat` has no `end`")
}

/// Puts `init` and `context` before the first command of each run that has no `init` of its own.
/// `begun` says that the current run has already had commands.
pub fn with_implied(lines: Vec<ScriptLine>, mut begun: bool) -> Vec<ScriptLine> {
    let mut complete = Vec::with_capacity(lines.len() + 2);
    for run in lines.split_inclusive(ScriptLine::is_restart) {
        let explicit = run.iter().any(|line| line.command == Command::Init);
        if !begun && !explicit && !run[0].is_restart() {
            complete.extend(ScriptLine::implied());
        }
        complete.extend_from_slice(run);
        begun = false;
    }
    complete
}
