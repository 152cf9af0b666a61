//! The JSON line that `script --json` and `lesson --json` print for each step.

use std::ops::Range;

use gpumem_core::model::{Bytes, EventId, Finding, Pool, PoolKind, Step, Verdict};
use gpumem_core::store::{Moment, Track};
use serde_json::{Map, Value, json};

/// Returns the JSON row for the track's latest step.
pub fn step_row(track: &Track, verdict: Option<&Verdict>, findings: &[Finding]) -> Value {
    let moment = track.latest();
    let Some(step) = moment.step() else { return Value::Null };
    let events = track.step_events(track.step_count() - 1);
    let pools = moment.pools().map(|pool| (pool.clone(), track.tally(pool.name).now.reserved));
    row(track, step, pools, events, verdict, findings)
}

/// Returns the JSON row for a moment in a recording, where no command was run.
pub fn moment_row(command: &str, moment: Moment) -> Value {
    let step = Step { command: command.into(), reading: moment.reading(), ..Step::default() };
    let pools = moment.pool_totals().into_iter().map(|(pool, totals)| {
        let (committed, used) = (Some(totals.committed), Some(totals.used));
        (Pool { committed, used, ..pool.clone() }, totals.reserved)
    });
    row(moment.track, &step, pools, Range::default(), None, &[])
}

/// Builds a JSON row. `all_pools` pairs each pool with its reserved bytes.
fn row(
    track: &Track,
    step: &Step,
    all_pools: impl Iterator<Item = (Pool, Bytes)>,
    events: Range<EventId>,
    verdict: Option<&Verdict>,
    findings: &[Finding],
) -> Value {
    let mut pools = Map::new();
    let mut graph_committed = Some(Bytes::ZERO);
    for (pool, reserved) in all_pools.filter(|(pool, _)| !pool.destroyed) {
        if pool.kind == PoolKind::Graph {
            graph_committed = pool.committed;
            continue;
        }
        let figures = json!({
            "reserved": reserved,
            "committed": pool.committed,
            "used": pool.used,
            "kind": pool.kind,
            "limit": pool.limit,
        });
        pools.insert(track.names.text(pool.name).into(), figures);
    }
    let transfer = track.transfers(events).next().map(|(_, copy)| {
        json!({
            "bytes": copy.size,
            "direction": copy.direction,
            "gb_per_s": copy.gigabytes_per_second(),
        })
    });
    let reading = &step.reading;
    json!({
        "command": step.command,
        "result": step.outcome.word(),
        "source": track.info.provenance,
        "call": step.calls,
        "micros": step.duration.as_micros() as u64,
        "address": step.address.map(|address| address.hex()),
        "imposed": step.imposed,
        "note": step.note,
        "device_used": reading.device_used,
        "device_free": reading.device_free,
        "device_total": reading.device_total,
        "address_space": reading.address_space,
        "host_rss": reading.host_rss,
        "pinned": reading.pinned,
        "limits": {
            "address": reading.address_limit,
            "device": reading.device_limit,
            "pinned": reading.pinned_limit,
            "host": reading.host_limit,
        },
        "pools": pools,
        "graph_committed": graph_committed,
        "transfer": transfer,
        "verdict": verdict,
        "findings": findings,
    })
}
