//! The JSON line that `script --json` and `lesson --json` print for each step.

use std::ops::Range;

use gpumem_core::model::{Bytes, EventId, Finding, Pool, PoolKind, Step, Verdict};
use gpumem_core::store::{Moment, Track};
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Map, json};

/// One line of `script --json`: a sandbox command, its result, and the memory usage after it.
struct StepRow<'a> {
    track: &'a Track,
    step: Step,
    /// Each pool, with its reserved bytes.
    pools: Vec<(Pool, Bytes)>,
    events: Range<EventId>,
    verdict: Option<&'a Verdict>,
    findings: &'a [Finding],
}

/// Returns the JSON row for the track's latest step, which is null if there is none.
pub fn step_row<'a>(
    track: &'a Track,
    verdict: Option<&'a Verdict>,
    findings: &'a [Finding],
) -> Option<impl Serialize> {
    let step = track.latest().step()?.clone();
    let events = track.step_events(track.step_count() - 1);
    let with_reserved = |pool: &Pool| (pool.clone(), track.tally(pool.name).now.reserved);
    let pools = track.latest().pools().map(with_reserved).collect();
    Some(StepRow { track, step, pools, events, verdict, findings })
}

/// Returns the JSON row for a moment in a recording, where no command was run.
pub fn moment_row(command: &str, moment: Moment) -> impl Serialize {
    let step = Step { command: command.into(), reading: moment.reading(), ..Step::default() };
    let pools = moment.pool_totals().into_iter().map(|(pool, totals)| {
        let (committed, used) = (Some(totals.committed), Some(totals.used));
        (Pool { committed, used, ..pool.clone() }, totals.reserved)
    });
    let (track, pools) = (moment.track, pools.collect());
    StepRow { track, step, pools, events: Range::default(), verdict: None, findings: &[] }
}

impl Serialize for StepRow<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { track, step, .. } = self;
        let mut pools = Map::new();
        let mut graph_committed = Some(Bytes::ZERO);
        for (pool, reserved) in self.pools.iter().filter(|(pool, _)| !pool.destroyed) {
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
        let transfer = track.transfers(self.events.clone()).next().map(|(_, copy)| {
            json!({
                "bytes": copy.size,
                "direction": copy.direction,
                "gb_per_s": copy.gigabytes_per_second(),
            })
        });
        let reading = &step.reading;
        let limits = json!({
            "address": reading.address_limit,
            "device": reading.device_limit,
            "pinned": reading.pinned_limit,
            "host": reading.host_limit,
        });
        let mut row = serializer.serialize_map(None)?;
        row.serialize_entry("command", &step.command)?;
        row.serialize_entry("result", step.outcome.word())?;
        row.serialize_entry("source", &track.info.provenance)?;
        row.serialize_entry("call", &step.calls)?;
        row.serialize_entry("micros", &step.duration.as_micros())?;
        row.serialize_entry("address", &step.address.map(|address| address.hex()))?;
        row.serialize_entry("imposed", &step.imposed)?;
        row.serialize_entry("note", &step.note)?;
        row.serialize_entry("device_used", &reading.device_used)?;
        row.serialize_entry("device_free", &reading.device_free)?;
        row.serialize_entry("device_total", &reading.device_total)?;
        row.serialize_entry("address_space", &reading.address_space)?;
        row.serialize_entry("host_rss", &reading.host_rss)?;
        row.serialize_entry("pinned", &reading.pinned)?;
        row.serialize_entry("limits", &limits)?;
        row.serialize_entry("pools", &pools)?;
        row.serialize_entry("graph_committed", &graph_committed)?;
        row.serialize_entry("transfer", &transfer)?;
        row.serialize_entry("verdict", &self.verdict)?;
        row.serialize_entry("findings", &self.findings)?;
        row.end()
    }
}
