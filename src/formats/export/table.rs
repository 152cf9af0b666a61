//! Exports one row per event, as JSON Lines or CSV.

use std::io::{self, Write};

use gpumem_analysis::query::{Site, TrackAnalysis};
use gpumem_core::model::{
    Bytes, Change, Event, EventId, FastMap, Object, ObjectId, ObjectKind, ObjectState, Phase,
    Provenance, Role, Time, Totals, text,
};
use gpumem_core::store::{History, LiveObject, Track};
use serde::Serialize;

/// The value of an exported row's `event` column.
#[derive(Clone, Copy, Default, PartialEq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(super) enum RowEvent {
    Create,
    Change,
    Remove,
    Transfer,
    Retry,
    #[serde(rename = "refusal")]
    #[strum(to_string = "refusal")]
    Oom,
    Step,
    Gap,
    #[default]
    Sample,
}

/// One event or sample, flattened for export. The field names are the CSV columns and JSON keys.
#[derive(Default, Serialize)]
pub(super) struct ExportRow {
    pub track: usize,
    pub pid: Option<u32>,
    pub device: Option<u32>,
    pub source: Provenance,
    pub time_ns: u64,
    pub event: RowEvent,
    pub id: Option<u32>,
    pub kind: Option<ObjectKind>,
    pub state: Option<ObjectState>,
    pub name: String,
    pub pool: String,
    pub address: Option<String>,
    pub size: Option<Bytes>,
    pub requested: Option<Bytes>,
    pub stream: Option<u16>,
    pub call: String,
    pub site: String,
    pub result: String,
    pub total_used: Option<Bytes>,
    pub total_committed: Option<Bytes>,
    pub total_pinned: Option<Bytes>,
    pub device_used: Option<Bytes>,
    pub host_rss: Option<Bytes>,
    pub role: Option<Role>,
    pub iteration: Option<u32>,
    pub phase: Option<Phase>,
    /// On a block's `create` row, this is the id of the first block allocated after its last use.
    pub last_used_before: Option<u32>,
}

/// Converts the events of one process on one GPU to export rows, keeping running totals.
struct RowBuilder<'a> {
    number: usize,
    track: &'a Track,
    analysis: TrackAnalysis,
    /// The event that created each live object.
    created_at: FastMap<ObjectId, EventId>,
    totals: Totals,
}

/// Formats the `site` column. It is empty for a site that is only a name or a call, since those
/// have their own columns.
fn site_cell(site: Site) -> String {
    match site {
        Site::Named(_) | Site::Call(_) | Site::Unknown => String::new(),
        site => site.to_string(),
    }
}

impl RowBuilder<'_> {
    fn blank(&self, event: RowEvent, time: Time) -> ExportRow {
        let info = &self.track.info;
        ExportRow {
            track: self.number,
            pid: info.pid,
            device: info.device,
            source: info.provenance,
            time_ns: time.0,
            event,
            ..ExportRow::default()
        }
    }

    fn next_after_last_use(&self, object: &Object) -> Option<u32> {
        let last_use = self.track.annotation(object.id)?.last_use.filter(|it| !it.may_be_hidden)?;
        let mut later = self.track.births(last_use.before..last_use.until);
        Some(later.find(|it| it.object.kind == ObjectKind::Block)?.object.id.0.get())
    }

    fn of_object(&mut self, object: &Object, at: EventId, blank: ExportRow) -> ExportRow {
        let born = *self.created_at.entry(object.id).or_insert(at);
        if blank.event == RowEvent::Remove {
            self.created_at.remove(&object.id);
        }
        let names = &self.track.names;
        let alive = LiveObject { object, born };
        ExportRow {
            id: Some(object.id.0.get()),
            kind: Some(object.kind),
            state: Some(object.state),
            name: names.text(object.name).into(),
            pool: names.text(object.pool).into(),
            address: object.has_address().then(|| object.address.hex()),
            size: Some(object.size),
            requested: Some(object.requested),
            stream: Some(object.stream),
            call: names.call(object.origin).into(),
            site: site_cell(self.analysis.site(self.track, alive)),
            role: self.analysis.role(self.track, alive),
            last_used_before: self.next_after_last_use(object).filter(|_| born == at),
            ..blank
        }
    }

    /// Returns the row for an event, or `None` for a metadata event that is not exported.
    fn of_event(&mut self, at: EventId, event: &Event) -> Option<ExportRow> {
        let track = self.track;
        let (old, new) = track.versions(at);
        self.totals.replace(old, new);
        let blank = |kind| self.blank(kind, event.time);
        let row = match (&event.change, old, new) {
            (_, None, Some(new)) => self.of_object(new, at, blank(RowEvent::Create)),
            (_, Some(_), Some(new)) => self.of_object(new, at, blank(RowEvent::Change)),
            (_, Some(old), None) => self.of_object(old, at, blank(RowEvent::Remove)),
            (Change::Transfer(copy), ..) => ExportRow {
                name: copy.direction.label().into(),
                size: Some(copy.size),
                ..blank(RowEvent::Transfer)
            },
            (Change::Oom(oom), ..) => {
                let found = self.analysis.oom_site(track, at, oom.origin);
                ExportRow {
                    requested: oom.requested,
                    call: oom.call.clone(),
                    site: found.map_or_else(String::new, |found| site_cell(found.site)),
                    ..blank(if oom.recovered { RowEvent::Retry } else { RowEvent::Oom })
                }
            }
            (Change::Step(step), ..) => ExportRow {
                name: step.command.clone(),
                call: step.calls.clone(),
                result: step.outcome.word().into(),
                device_used: step.reading.device_used,
                host_rss: step.reading.host_rss,
                ..blank(RowEvent::Step)
            },
            (Change::Gap(_), ..) => blank(RowEvent::Gap),
            _ => return None,
        };
        let totals = (track.info.covers.blocks && track.has_detail(at + 1)).then_some(self.totals);
        let stage = self.analysis.stage_at(at);
        Some(ExportRow {
            total_used: totals.map(|totals| totals.used),
            total_committed: totals.map(|totals| totals.committed),
            total_pinned: totals.map(|totals| totals.pinned),
            iteration: stage.and_then(|stage| stage.iteration),
            phase: stage.map(|stage| stage.phase),
            ..row
        })
    }
}

/// Visits each track's events, and then its samples.
pub(super) fn each_row(
    history: &History,
    mut visit: impl FnMut(ExportRow) -> io::Result<()>,
) -> io::Result<()> {
    for (number, track) in history.tracks.iter().enumerate() {
        let analysis = TrackAnalysis::of(track);
        let (created_at, totals) = Default::default();
        let mut rows = RowBuilder { number, track, analysis, created_at, totals };
        for row in track.events(track.all()).filter_map(|(at, event)| rows.of_event(at, event)) {
            visit(row)?;
        }
        for sample in track.samples() {
            visit(ExportRow {
                device_used: sample.reading.device_used,
                host_rss: sample.reading.host_rss,
                total_pinned: sample.reading.pinned,
                ..rows.blank(RowEvent::Sample, sample.time)
            })?;
        }
    }
    Ok(())
}

pub fn write_json_lines(history: &History, output: &mut impl Write) -> io::Result<()> {
    each_row(history, |row| writeln!(output, "{}", text::clean(&serde_json::to_string(&row)?)))
}

/// Prevents CSV injection: a spreadsheet evaluates a cell that starts like a formula, unless an
/// apostrophe marks it as text.
fn escape_formula(cell: &mut String) {
    *cell = text::clean(cell).into();
    if cell.trim_start().starts_with(['=', '+', '-', '@']) {
        cell.insert(0, '\'');
    }
}

pub fn write_csv(history: &History, output: &mut impl Write) -> io::Result<()> {
    let mut writer =
        csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(output);
    each_row(history, |mut row| {
        for cell in [&mut row.name, &mut row.pool, &mut row.call, &mut row.site, &mut row.result] {
            escape_formula(cell);
        }
        writer.serialize(row).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        })
    })?;
    writer.flush()
}
