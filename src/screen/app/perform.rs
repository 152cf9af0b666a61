//! Runs a batch of commands in the sandbox, on the thread that owns the session.

use anyhow::anyhow;
use gpumem_sandbox::lab::{Session, check_profiles};

use super::log::Ran;
use super::message::{Batch, Message};

/// Runs a batch, and sends the outcome and the records of each line.
pub fn perform(
    session: &mut Session,
    Batch { lines, confirmed, typed }: Batch,
    always_yes: bool,
    send: &mut impl FnMut(Message),
) {
    if let Some(typed) = typed
        && let Err(mistake) = check_profiles(&lines)
    {
        return send(Message::Rejected { typed, problem: mistake.message });
    }
    for (index, line) in lines.iter().enumerate() {
        let is_first = index == 0;
        if session.is_interrupted() && !(is_first && line.is_restart()) {
            return send(Message::Done(Err(anyhow!("it was abandoned"))));
        }
        let is_allowed = always_yes || (is_first && confirmed);
        if let Some(question) = session.caution(line).filter(|_| !is_allowed) {
            return send(Message::Caution { question, lines: lines[index..].to_vec() });
        }
        let before = latest_step(session);
        let result = session.run(line, true);
        let (run, step) = latest_step(session);
        // A line that had no process to run in produces no step.
        if (run, step) != before
            && let Some(made) = session.track().step(step)
        {
            let outcome = made.outcome.clone();
            send(Message::Ran(vec![Ran { line: line.clone(), run, step, outcome }]));
        }
        send(Message::Records(session.take_records()));
        if let Err(error) = result {
            return send(Message::Done(Err(error.into())));
        }
    }
    send(Message::Done(Ok(())));
}

/// Merges the messages of consecutive steps. The app recomputes its views after each message, which
/// takes time in proportion to the number of live objects.
pub fn joined(messages: impl IntoIterator<Item = Message>) -> Vec<Message> {
    let mut joined = Vec::new();
    for message in messages {
        match (joined.as_mut_slice(), message) {
            ([.., Message::Ran(all), Message::Records(_)], Message::Ran(ran)) => all.extend(ran),
            ([.., Message::Records(all)], Message::Records(records)) => all.extend(records),
            (_, message) => joined.push(message),
        }
    }
    joined
}

/// Returns the numbers of the last track and of its last step. A session always has both.
fn latest_step(session: &Session) -> (usize, usize) {
    (session.history().tracks.len() - 1, session.track().step_count() - 1)
}
