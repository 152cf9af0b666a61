//! The figures that `expect` checks and lessons quote.

use std::time::Duration;

use crate::diagnose;
use crate::model::{
    Address, Bytes, Cause, Change, Extent, Kind, PoolKind, State, Totals, Verdict, coalesce,
    format_duration, format_rate, holes,
};
use crate::script::{Expectation, Figure, Operator, Quantity};
use crate::store::{History, Moment, Track};

/// The share by which `~` lets a figure differ. It is part of the script language.
const ABOUT: f64 = 0.05;

/// The number of the last step up to `position` that did something, which is what `expect` speaks
/// of.
pub fn last_command(track: &Track, position: usize) -> Option<usize> {
    (0..track.steps_before(position))
        .rev()
        .find(|&number| track.step(number).is_some_and(|step| !step.is_expectation()))
}

fn last_verdict(track: &Track, position: usize) -> Option<Verdict> {
    let events = if track.info.covers.steps {
        track.step_events(last_command(track, position)?)
    } else {
        position.saturating_sub(1)..position
    };
    let (index, _) = track.failures(events).next()?;
    diagnose::verdict_without_advice(track, index)
}

fn of_name(moment: Moment, name: &str, quantity: Quantity) -> Option<Bytes> {
    let pool = moment
        .pool_totals()
        .into_iter()
        .rfind(|(pool, _)| moment.track.names.text(pool.name) == name);
    let (totals, limit) = match pool {
        Some((pool, totals)) if quantity != Quantity::Size => (totals, pool.limit),
        _ => {
            let object = moment.named(name)?.object;
            let inside = moment
                .objects()
                .filter(|alive| alive.object.parent == Some(object.id))
                .map(|alive| alive.object.committed);
            let committed = object.committed + inside.sum();
            let totals = Totals {
                committed,
                reserved: object.size,
                requested: object.requested,
                ..object.totals()
            };
            (totals, None)
        }
    };
    match quantity {
        Quantity::Used => Some(totals.used),
        Quantity::Idle => Some(totals.idle()),
        Quantity::Committed => Some(totals.committed),
        Quantity::Reserved => Some(totals.reserved),
        Quantity::Size => Some(totals.requested),
        _ => limit,
    }
}

fn size(moment: Moment, figure: &Figure) -> Option<Bytes> {
    if let Some(name) = &figure.of {
        return of_name(moment, name, figure.quantity);
    }
    let track = moment.track;
    let totals = moment.totals();
    let reading = moment.reading();
    let others = || {
        moment
            .objects()
            .filter(|alive| alive.object.kind == Kind::Other)
            .map(|alive| alive.object.size)
            .sum::<Bytes>()
    };
    match figure.quantity {
        Quantity::Used => Some(totals.used),
        Quantity::Idle => Some(totals.idle()),
        Quantity::Committed => Some(totals.committed),
        Quantity::Reserved => Some(totals.reserved),
        Quantity::Host => Some(totals.host),
        Quantity::Peak => track.span(0..moment.position()).map(|span| span.high.used),
        Quantity::DeviceUsed => reading.device_used,
        Quantity::DeviceFree => match reading.device_limit {
            Some(limit) => Some(limit.beyond(reading.context? + totals.committed + others())),
            None => reading.device_free,
        },
        Quantity::DeviceTotal => moment.device_total(),
        Quantity::Context => reading.context,
        Quantity::Others => Some(others()),
        Quantity::AddressSpace => reading.address_space,
        Quantity::LargestHole => {
            let taken = coalesce(
                moment
                    .objects()
                    .filter(|alive| alive.object.has_address())
                    .map(|alive| alive.object.extent()),
            );
            holes(Extent::new(Address::NULL, track.info.space?), &taken)
                .iter()
                .map(|hole| hole.size)
                .max()
        }
        Quantity::HostRss => reading.host_rss,
        Quantity::Pinned => reading.pinned,
        Quantity::GraphCommitted => moment
            .pools()
            .find(|pool| pool.kind == PoolKind::Graph)
            .map_or(Some(Bytes::ZERO), |pool| pool.committed),
        Quantity::Requested => last_verdict(track, moment.position())?.requested_bytes,
        Quantity::Shortfall => last_verdict(track, moment.position())?.shortfall_bytes,
        Quantity::Limit
        | Quantity::Size
        | Quantity::Rate
        | Quantity::Milliseconds
        | Quantity::Runs
        | Quantity::FailedRuns => None,
    }
}

/// The unbroken series of runs, ending at `run`, that bear its label.
fn like_runs(history: &History, run: usize) -> impl Iterator<Item = &Track> {
    history.tracks[..=run]
        .iter()
        .rev()
        .take_while(move |track| track.info.label == history.tracks[run].info.label)
}

fn value(history: &History, run: usize, position: usize, figure: &Figure) -> Option<f64> {
    let track = history.tracks.get(run)?;
    let command = last_command(track, position);
    let at = |position| {
        let ledger = track.seek(position);
        size(track.moment(&ledger), figure).map(|size| size.0 as f64)
    };
    match figure.quantity {
        Quantity::Rate => track.events()[track.step_events(command?)].iter().find_map(|event| {
            match &event.change {
                Change::Transfer(transfer) => transfer.gigabytes_per_second(),
                _ => None,
            }
        }),
        Quantity::Milliseconds => {
            track.step(command?).map(|step| step.duration.as_secs_f64() * 1e3)
        }
        Quantity::Runs => Some(like_runs(history, run).count() as f64),
        Quantity::FailedRuns => {
            Some(like_runs(history, run).filter(|track| track.first_failure().is_some()).count()
                as f64)
        }
        _ if figure.change => {
            let before = match at(track.step_events(command?).start) {
                // A name that did not exist before had nothing.
                None if figure.of.is_some() => 0.0,
                before => before?,
            };
            Some(at(position)? - before)
        }
        _ => at(position),
    }
}

fn show(figure: &Figure, value: f64) -> String {
    match figure.quantity {
        Quantity::Rate => format_rate(value),
        Quantity::Milliseconds => {
            format_duration(Duration::try_from_secs_f64(value / 1e3).unwrap_or_default())
        }
        Quantity::Runs | Quantity::FailedRuns => format!("{value}"),
        _ => Bytes(value.abs() as u64).to_string(),
    }
}

/// A figure in words, without its sign.
pub fn describe_figure(
    history: &History,
    run: usize,
    position: usize,
    figure: &Figure,
) -> Option<String> {
    value(history, run, position, figure).map(|value| show(figure, value))
}

/// Whether the expectation holds at the end of the latest run, and what was found.
pub(super) fn check(history: &History, expectation: &Expectation) -> (bool, String) {
    let Some(track) = history.tracks.last() else { return (false, "nothing has run".into()) };
    let found_to_be = |holds: bool, found: &str| (holds, format!("it is {found}"));
    match expectation {
        // A script names a result as the driver does, so words are compared.
        Expectation::Result(wanted) => {
            let step = last_command(track, track.len()).and_then(|number| track.step(number));
            let found = step.map_or("", |step| step.outcome.word());
            found_to_be(found == wanted, found)
        }
        Expectation::Cause(wanted) => {
            let found = last_verdict(track, track.len()).map_or(Cause::None, |found| found.cause);
            found_to_be(found == *wanted, found.word())
        }
        Expectation::Finding(wanted) => {
            let found = diagnose::growth_so_far(track).first().map(|found| found.kind);
            found_to_be(found == *wanted, found.map_or("none", Into::into))
        }
        Expectation::Live(name) => {
            let named = track.latest().named(name);
            let is_live = named.is_some_and(|alive| alive.object.state != State::Pending);
            found_to_be(is_live, if is_live { "there" } else { "not there" })
        }
        Expectation::Figure { figure, operator, negative, value: wanted } => {
            let Some(found) = value(history, history.tracks.len() - 1, track.len(), figure) else {
                return found_to_be(false, "unknown");
            };
            let wanted = wanted.number(track.latest().device_total().unwrap_or_default());
            let wanted = if *negative { -wanted } else { wanted };
            let holds = match operator {
                Operator::Equal => found == wanted,
                Operator::NotEqual => found != wanted,
                Operator::Below => found < wanted,
                Operator::AtMost => found <= wanted,
                Operator::Above => found > wanted,
                Operator::AtLeast => found >= wanted,
                Operator::About => (found - wanted).abs() <= wanted.abs() * ABOUT,
            };
            let sign = if found < 0.0 { "-" } else { "" };
            let exact = if holds { String::new() } else { format!(" ({found})") };
            found_to_be(holds, &format!("{sign}{}{exact}", show(figure, found)))
        }
    }
}
