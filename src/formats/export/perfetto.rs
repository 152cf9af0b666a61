//! Exports the trace-event JSON that Perfetto and chrome://tracing open.

use std::io::{self, Write};

use gpumem_core::model::{Bytes, FastMap, ObjectKind, Time, text};
use gpumem_core::store::History;
use itertools::Itertools;
use serde_json::{Value, json};

use super::table::{ExportRow, RowEvent, each_row};

// The format's event types, which it calls phases (`ph`).
const METADATA: &str = "M";
const COUNTER: &str = "C";
const SPAN_BEGIN: &str = "b";
const SPAN_END: &str = "e";
const INSTANT: &str = "i";
/// An instant with this scope is drawn across its whole process.
const PROCESS_SCOPE: &str = "p";

pub fn write(history: &History, output: &mut impl Write) -> io::Result<()> {
    let start = history.tracks.iter().map(|track| track.period().start).min().unwrap_or_default();
    output.write_all(b"{\"displayTimeUnit\":\"ms\",\"traceEvents\":[")?;
    let mut writer =
        PerfettoWriter { output, start, separator: "", last_values: FastMap::default() };
    for (number, track) in history.tracks.iter().enumerate() {
        let info = &track.info;
        let parts = [info.title(), info.device_name.clone(), format!("({:?})", info.provenance)];
        let name = parts.iter().filter(|part| !part.is_empty()).join(" ");
        writer.emit(json!({
            "ph": METADATA, "name": "process_name", "pid": pid(number), "tid": 0,
            "args": {"name": name},
        }))?;
    }
    each_row(history, |row| {
        writer.counters(&row)?;
        writer.event(&row)
    })?;
    output.write_all(b"\n]}\n")
}

/// Each track is shown as a process, numbered from 1.
fn pid(track: usize) -> usize {
    track + 1
}

/// Converts export rows to trace events and writes them as JSON.
struct PerfettoWriter<'a, W> {
    output: &'a mut W,
    start: Time,
    /// What goes before the next event.
    separator: &'static str,
    /// The track number and size last written for each counter. Only changes are written.
    last_values: FastMap<&'static str, (usize, Bytes)>,
}

impl<W: Write> PerfettoWriter<'_, W> {
    fn emit(&mut self, event: Value) -> io::Result<()> {
        write!(self.output, "{}\n{}", self.separator, text::clean(&event.to_string()))?;
        self.separator = ",";
        Ok(())
    }

    /// Returns the row's time in microseconds since the start of the history, clamped to 0.
    fn timestamp(&self, row: &ExportRow) -> f64 {
        row.time_ns.saturating_sub(self.start.0) as f64 / 1e3
    }

    fn counters(&mut self, row: &ExportRow) -> io::Result<()> {
        let counters = [
            ("used", row.total_used),
            ("committed", row.total_committed),
            ("pinned", row.total_pinned),
            ("device used", row.device_used),
            ("host resident", row.host_rss),
        ];
        for (name, size) in counters {
            let Some(size) = size else { continue };
            let value = (row.track, size);
            if self.last_values.insert(name, value) == Some(value) {
                continue;
            }
            self.emit(json!({
                "ph": COUNTER, "name": name, "pid": pid(row.track), "tid": 0,
                "ts": self.timestamp(row), "args": {"bytes": size},
            }))?;
        }
        Ok(())
    }

    fn event(&mut self, row: &ExportRow) -> io::Result<()> {
        match row.event {
            RowEvent::Create => self.span_edge(row, SPAN_BEGIN),
            RowEvent::Remove => self.span_edge(row, SPAN_END),
            RowEvent::Change | RowEvent::Sample => Ok(()),
            _ => self.instant(row),
        }
    }

    /// Writes the begin or end event of the async span that shows an object's lifetime.
    fn span_edge(&mut self, row: &ExportRow, phase: &str) -> io::Result<()> {
        let Some(kind) = row.kind.filter(|&kind| kind != ObjectKind::Range) else { return Ok(()) };
        let name = best_name(row).unwrap_or(kind.noun());
        self.emit(json!({
            "ph": phase, "cat": kind, "id2": {"local": row.id}, "name": name,
            "pid": pid(row.track), "tid": 0, "ts": self.timestamp(row), "args": details(row),
        }))
    }

    fn instant(&mut self, row: &ExportRow) -> io::Result<()> {
        let event: &str = row.event.into();
        let name = format!("{event}: {}", best_name(row).unwrap_or(event));
        self.emit(json!({
            "ph": INSTANT, "s": PROCESS_SCOPE, "name": name,
            "pid": pid(row.track), "tid": 0, "ts": self.timestamp(row), "args": details(row),
        }))
    }
}

fn best_name(row: &ExportRow) -> Option<&str> {
    [&row.site, &row.name, &row.call].into_iter().map(String::as_str).find(|text| !text.is_empty())
}

fn details(row: &ExportRow) -> Value {
    json!({
        "size": row.size, "requested": row.requested, "address": row.address, "result": row.result,
    })
}
