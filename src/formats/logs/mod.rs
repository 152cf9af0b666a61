//! Parses OOM messages from logs and pasted text. The parsers only extract figures; `diagnose`
//! interprets them.

mod abridge;
mod context;
mod cuda_errors;
mod episodes;
mod fallback;
mod gpu_tables;
mod host;
mod keywords;
mod libraries;
mod normalize;
mod parsed_message;
mod pytorch;
mod span;
mod table;
mod traceback;
mod xla;

use std::io::Read;

use anyhow::{Result, anyhow};
use gpumem_core::model::{Change, LogContext, Oom, TrackInfo, TrackSource};
use gpumem_core::store::{History, Journal};

use self::episodes::{LogEpisode, episodes};
use self::normalize::{NormalizedLog, normalize};
use self::parsed_message::{MessageQuality, ParsedMessage};
use self::span::LogSpan;
use self::traceback::{Traceback, TracebackFrame};

/// Messages this close together are taken to be about one failure.
const SAME_FAILURE: usize = 150;
/// How many episodes are parsed at each end of a log. It is limited because each episode searches
/// all the text before it.
const EPISODES_AT_ENDS: usize = 25;

/// Parsers for the messages that need more than a regex. The others are described in messages.toml.
const PARSERS: [fn(LogSpan) -> Option<ParsedMessage>; 18] = [
    pytorch::caching_allocator,
    pytorch::async_allocator,
    pytorch::host_allocator,
    xla::bfc_dump,
    xla::async_allocator,
    xla::pinned_retries,
    xla::request_only,
    xla::statistics_only,
    xla::device_retries,
    libraries::cupy,
    libraries::ggml,
    libraries::pinned_fallback,
    libraries::vllm,
    libraries::rmm,
    libraries::onnx_runtime,
    cuda_errors::cuda_error,
    host::kill,
    host::allocation_error,
];

/// Returns the most informative message of an episode. Ties go to the earliest.
fn best_message(text: &NormalizedLog, episode: &LogEpisode) -> Option<ParsedMessage> {
    let span = LogSpan::new(text, episode.span.clone());
    let all: Vec<_> =
        PARSERS.iter().filter_map(|format| format(span)).chain(table::messages(span)).collect();
    let errors = all.iter().filter(|found| found.quality <= MessageQuality::Bare);
    let first = errors.map(|found| found.at).min();
    let best = all.into_iter().min_by_key(|found| (found.quality, found.at));
    let mut found = best.or_else(|| fallback::running_out(span))?;
    if first.is_some_and(|first| first + SAME_FAILURE < found.at) {
        let note = "An earlier out-of-memory error in this text gives too little to go on, so this \
                    is about a later one.";
        found.oom.notes.push(note.into());
    }
    context::add_to(&mut found, span);
    let oom = &mut found.oom;
    oom.recovered |= found.only_warns && episode.is_followed_by_work;
    oom.circumstances.is_followed_by_work = episode.is_followed_by_work;
    oom.circumstances.is_of_a_rank = text.has_ranks;
    Some(found)
}

/// Returns the OOM that a short text describes, if any.
pub fn parse_oom(message: &str) -> Option<Oom> {
    let text = normalize(message);
    let whole = LogEpisode { span: 0..text.lower.len(), is_followed_by_work: false };
    let found = best_message(&text, &whole)?;
    (found.quality != MessageQuality::Lookalike).then_some(found.oom)
}

/// Returns at most one OOM per episode with its traceback, and whether any episodes were skipped.
fn ooms(raw: &str) -> (Vec<(Oom, Vec<TracebackFrame>)>, bool) {
    let text = normalize(raw);
    let whole = LogSpan::new(&text, 0..text.lower.len());
    let mut episodes = episodes(&text);
    let middle = EPISODES_AT_ENDS..episodes.len().saturating_sub(EPISODES_AT_ENDS);
    let is_cut = !middle.is_empty();
    if is_cut {
        episodes.drain(middle);
    }
    let mut all: Vec<_> =
        episodes.iter().filter_map(|episode| best_message(&text, episode)).collect();
    if all.is_empty() {
        all.extend(fallback::last_resort(raw, whole));
    }
    // An error that only looks like ours must not stand in for a real one.
    if all.iter().any(|found| found.quality < MessageQuality::Lookalike && !found.oom.recovered) {
        all.retain(|found| found.quality != MessageQuality::Lookalike);
    }
    let address_limit = host::address_limit(whole);
    let gpus = if all.is_empty() { Vec::new() } else { gpu_tables::gpus(raw) };
    let complete = |found: ParsedMessage| {
        let message = whole.point(found.at);
        let Traceback { frames, last_frame } = Traceback::of(message);
        let log = LogContext { last_frame, gpus: gpus.clone(), ..context::around(message) };
        (Oom { address_limit, log, ..found.oom }, frames)
    };
    (all.into_iter().map(complete).collect(), is_cut)
}

/// Reads a log as a history with one track, whose events are the log's OOMs.
pub fn read(input: impl Read) -> Result<History> {
    let log = abridge::abridge(input)
        .map_err(|error| anyhow!("it cannot be read to its end: {error}"))?;
    let (ooms, is_cut) = ooms(&log.text);
    let device_total = ooms.iter().rev().find_map(|(oom, _)| oom.device_total);
    let mut journal =
        Journal::new(0, TrackInfo { device_total, ..TrackInfo::new(TrackSource::Log) });
    if is_cut || log.has_overflowed {
        journal.note("It has so many messages that only the first and the last were read.");
    }
    for (mut oom, frames) in ooms {
        if !frames.is_empty() {
            let frames = frames.iter().map(|it| journal.frame(&it.function, &it.file, it.line));
            let frames = frames.collect();
            oom.origin = journal.origin("", frames);
        }
        // A warning gets no verdict, so its notes would otherwise not be shown.
        for note in oom.notes.iter().filter(|_| oom.recovered) {
            journal.note(note);
        }
        journal.event(Change::Oom(Box::new(oom)));
    }
    Ok(journal.into_history())
}
