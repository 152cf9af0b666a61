//! Parses OOM messages from logs and pasted text. The parsers only extract figures; `diagnose`
//! interprets them.

mod abridge;
mod bare;
mod context;
mod episodes;
mod found;
mod host;
mod libraries;
mod pytorch;
mod signs;
mod squeeze;
mod squeezed;
mod table;
mod vague;
mod xla;

use std::io::Read;

use anyhow::{Result, anyhow};
use gpumem_core::model::{Change, Refusal, Source, TrackInfo};
use gpumem_core::store::{History, Journal};

use self::episodes::{Episode, episodes};
use self::found::{Found, Rank};
use self::squeeze::{Text, squeeze};
use self::squeezed::Squeezed;
#[cfg(test)]
pub(super) use self::table::patterns_without;

/// Messages this close together are taken to be about one failure.
const SAME_FAILURE: usize = 150;
/// How many episodes are parsed at each end of a log. It is limited because each episode searches
/// all the text before it.
const EPISODES_AT_ENDS: usize = 25;

/// Parsers for the messages that need more than a regex. The others are described in messages.toml.
const FORMATS: [fn(Squeezed) -> Option<Found>; 19] = [
    pytorch::caching_allocator,
    pytorch::async_allocator,
    pytorch::host_allocator,
    xla::bfc_dump,
    xla::async_allocator,
    xla::pinned_ladder,
    xla::request_only,
    xla::device_ladder,
    libraries::cupy,
    libraries::ggml,
    libraries::pinned_fallback,
    libraries::vllm,
    libraries::rmm,
    libraries::onnx_runtime,
    bare::cuda_error,
    host::kill,
    host::allocation_error,
    host::sigkill,
    host::slurm_warning,
];

/// Returns the most informative message of an episode. Ties go to the earliest.
fn search(text: &Text, episode: &Episode) -> Option<Found> {
    let span = Squeezed::new(text, episode.span.clone());
    let all: Vec<_> =
        FORMATS.iter().filter_map(|format| format(span)).chain(table::messages(span)).collect();
    let first = all.iter().filter(|found| found.rank <= Rank::Bare).map(|found| found.at).min();
    let best = all.into_iter().min_by_key(|found| (found.rank, found.at));
    let mut found = best.or_else(|| vague::running_out(span))?;
    if first.is_some_and(|first| first + SAME_FAILURE < found.at) {
        found.refusal.notes.push(
            "An earlier out-of-memory error in this text gives too little to go on, so this is \
             about a later one."
                .into(),
        );
    }
    context::add_to(&mut found, span);
    let refusal = &mut found.refusal;
    refusal.recovered |= found.only_warns && episode.is_followed_by_work;
    refusal.circumstances.is_followed_by_work = episode.is_followed_by_work;
    refusal.circumstances.is_of_a_rank = text.has_ranks;
    Some(found)
}

/// Returns the OOM that a short text describes, if any.
pub fn refusal_in(message: &str) -> Option<Refusal> {
    let text = squeeze(message);
    let whole = Episode { span: 0..text.lower.len(), is_followed_by_work: false };
    let found = search(&text, &whole).filter(|found| found.rank != Rank::Lookalike)?;
    Some(found.refusal)
}

/// Returns at most one OOM per episode, and whether any episodes were skipped.
fn refusals(raw: &str) -> (Vec<Refusal>, bool) {
    let text = squeeze(raw);
    let whole = Squeezed::new(&text, 0..text.lower.len());
    let mut episodes = episodes(&text);
    let middle = EPISODES_AT_ENDS..episodes.len().saturating_sub(EPISODES_AT_ENDS);
    let is_cut = !middle.is_empty();
    if is_cut {
        episodes.drain(middle);
    }
    let mut all: Vec<_> = episodes.iter().filter_map(|episode| search(&text, episode)).collect();
    if all.is_empty() {
        all.extend(vague::anything(raw, whole));
    }
    // An error that only looks like ours must not stand in for a real one.
    if all.iter().any(|found| found.rank < Rank::Lookalike && !found.refusal.recovered) {
        all.retain(|found| found.rank != Rank::Lookalike);
    }
    let address_limit = host::address_limit(whole);
    (all.into_iter().map(|found| Refusal { address_limit, ..found.refusal }).collect(), is_cut)
}

/// Reads a log as a history with one track, whose events are the log's OOMs.
pub fn read(input: impl Read) -> Result<History> {
    let log = abridge::abridge(input)
        .map_err(|error| anyhow!("it cannot be read to its end: {error}"))?;
    let (refusals, is_cut) = refusals(&log.text);
    let device_total = refusals.iter().rev().find_map(|refusal| refusal.device_total);
    let mut journal = Journal::new(0, TrackInfo { device_total, ..TrackInfo::new(Source::Log) });
    if is_cut || log.has_overflowed {
        journal.note("It has so many messages that only the first and the last were read.");
    }
    for refusal in refusals {
        // A warning gets no verdict, so its notes would otherwise not be shown.
        for note in refusal.notes.iter().filter(|_| refusal.recovered) {
            journal.note(note);
        }
        journal.event(Change::Refusal(Box::new(refusal)));
    }
    let mut history = History::default();
    history.extend(journal.drain());
    Ok(history)
}
