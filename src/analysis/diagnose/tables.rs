//! Formats a report's `MemoryHolders` as tables that every renderer prints alike.

use std::cmp::Reverse;
use std::fmt::Display;

use gpumem_core::model::{
    Bytes, HostFigures, LargeBlock, MemoryHolders, ObjectKind, OomCause, ProcessEnd, ReportRow,
    ReportTable, RequestedResource, ReservationGroup, Retainer, Role, RoleBytes, TimeCoverage,
    text,
};
use gpumem_core::store::{LiveObject, Moment};
use itertools::Itertools;

use super::holdings::{MAX_SITES, ReportMoment, sites};
use crate::query::{Grouping, OwnerTotal, Site, holders};

/// A site is listed under its role if it holds this share of all that is used. A report that
/// listed more would bury the answer; the Sites view has the rest.
const NOTABLE_SHARE: f64 = 0.05;
const MAX_PARTS: usize = 3;
const MAX_BLOCK_ROWS: usize = 4;
const MAX_VALUE_ROWS: usize = 6;
const MAX_RESERVATIONS: usize = 10;

fn row(size: Bytes, label: impl ToString, remark: impl Into<String>) -> ReportRow {
    ReportRow { size: Some(size), label: label.to_string(), remark: remark.into(), is_part: false }
}

fn part(size: Bytes, label: impl ToString) -> ReportRow {
    ReportRow { is_part: true, ..row(size, label, "") }
}

/// Returns a row's label, with the number of things that the row stands for if there are several.
pub fn counted(label: &str, count: u64) -> String {
    if count > 1 { format!("{label} ×{count}") } else { label.into() }
}

/// Names the report's moment for a table's title, such as "at the failure in cuda:1".
fn when(focus: &ReportMoment) -> String {
    let info = &focus.track.info;
    let moment = match (focus.failure, info.covers.time) {
        (Some(_), _) => "at the failure",
        (None, TimeCoverage::Plan) => "while it runs",
        (None, TimeCoverage::History) if !focus.track.newest_detail().is_empty() => "at the peak",
        (None, _) if info.ended == Some(ProcessEnd::Detached) => "now",
        (None, _) => "when the file was written",
    };
    let is_named = focus.has_siblings && !info.label.is_empty();
    if is_named { format!("{moment} in {}", info.title()) } else { moment.into() }
}

fn notable(holders: &[OwnerTotal<impl Display>], all: Bytes) -> Vec<ReportRow> {
    let notable = holders.iter().filter(|holder| holder.size.fraction_of(all) >= NOTABLE_SHARE);
    notable.take(MAX_PARTS).map(|holder| part(holder.size, &holder.key)).collect()
}

/// Breaks a role down into its largest sites, or for `other` into the reasons why its blocks have
/// no role.
fn parts_of_role(focus: &ReportMoment, moment: Moment, role: Role) -> Vec<ReportRow> {
    let ReportMoment { track, analysis, .. } = *focus;
    let has_role = |block: LiveObject| analysis.role(track, block) == Some(role);
    if role == Role::Other && analysis.infers_roles() {
        let reason = |block| analysis.role_reason(track, block).filter(|_| has_role(block));
        let reasons = holders(moment, Grouping::Role, reason);
        return notable(&reasons, reasons.iter().map(|reason| reason.size).sum());
    }
    let site = |block| has_role(block).then(|| analysis.site(track, block));
    notable(&holders(moment, Grouping::Role, site), moment.totals().requested)
}

fn role_rows(focus: &ReportMoment, at: Moment, role: Role, figures: RoleBytes) -> Vec<ReportRow> {
    let size = figures.bytes.unwrap_or_default();
    let mut parts = parts_of_role(focus, at, role);
    let mut remarks = Vec::new();
    if let Some(only) = parts.pop_if(|part| Bytes::or_unknown(part.size) == size.to_string()) {
        remarks.push(only.label);
    }
    if figures.most.to_string() != size.to_string() {
        remarks.push(format!("{} at its most", figures.most));
    }
    parts.insert(0, row(size, role, remarks.join("; ")));
    parts
}

fn site_rows(focus: &ReportMoment, moment: Moment) -> Vec<ReportRow> {
    let sites = sites(focus, moment);
    let (listed, rest) = sites.split_at(sites.len().min(MAX_SITES));
    let mut rows: Vec<_> = listed.iter().map(|site| row(site.size, site.key, "")).collect();
    if !rest.is_empty() {
        rows.push(row(rest.iter().map(|site| site.size).sum(), format!("{} more", rest.len()), ""));
    }
    rows
}

fn alive(focus: &ReportMoment, moment: Moment, holdings: &MemoryHolders) -> ReportTable {
    let mut title = format!("Alive {}", when(focus));
    let Some(roles) = &holdings.roles else {
        return ReportTable { title, rows: site_rows(focus, moment) };
    };
    if let Some(stage) = focus.analysis.stage_at(focus.event) {
        title += &format!(": {stage}");
    }
    if holdings.roles_inferred {
        title += " (inferred)";
    }
    let roles = roles.iter().sorted_by_key(|(_, figures)| Reverse((figures.bytes, figures.most)));
    let rows = roles.flat_map(|(&role, &figures)| role_rows(focus, moment, role, figures));
    ReportTable { title, rows: rows.collect() }
}

fn block_row(alike: &[LargeBlock], is_cut_short: bool) -> ReportRow {
    let block = &alike[0];
    let words = block.role.map(|role| role.to_string()).into_iter().chain(block.array_type());
    let label = words.reduce(|role, array| format!("{role} {array}")).unwrap_or("block".into());
    let more = if is_cut_short && alike.len() > 1 { " or more" } else { "" };
    let mut remark = block.site.clone();
    if let Some(module) = &block.module
        && block.name.is_none()
        && alike.iter().all(|other| other.module == block.module)
    {
        remark += &format!(" in {module}");
    }
    if let Some(caller) = &block.called_from {
        remark += &format!(", from {caller}");
    }
    if let Some(name) = &block.name {
        remark = format!("{name}{}: {remark}", if alike.len() > 1 { ", …" } else { "" });
    }
    row(block.bytes, counted(&label, alike.len() as u64) + more, remark)
}

/// Whether two blocks differ only in their module or variable name, and so share a row.
fn are_alike(one: &LargeBlock, other: &LargeBlock) -> bool {
    let plain = |block: &LargeBlock| LargeBlock { module: None, name: None, ..block.clone() };
    plain(one) == plain(other)
}

fn temporaries(values: &[LargeBlock]) -> ReportTable {
    let mut groups: Vec<(&LargeBlock, u64)> = Vec::new();
    for value in values {
        match groups.iter_mut().find(|(first, _)| *first == value) {
            Some((_, count)) => *count += 1,
            None => groups.push((value, 1)),
        }
    }
    groups.sort_by_key(|&(value, count)| Reverse(value.bytes * count));
    let value_row = |(value, count): (&LargeBlock, u64)| {
        let label = counted(&value.array_type().unwrap_or_default(), count);
        let operation = value.operation.as_deref().unwrap_or_default();
        let caller = value.called_from.as_ref().map(|caller| format!(", from {caller}"));
        let remark = format!("{operation} at {}{}", value.site, caller.unwrap_or_default());
        row(value.bytes, label, remark)
    };
    let rows = groups.into_iter().take(MAX_VALUE_ROWS).map(value_row).collect();
    ReportTable { title: "What the failed request was for".into(), rows }
}

fn keepers(keepers: &[Retainer], all: Bytes) -> ReportTable {
    let notable = keepers.iter().filter(|keeper| keeper.bytes.fraction_of(all) >= NOTABLE_SHARE);
    let rows = notable.take(MAX_PARTS).map(|keeper| {
        let blocks = text::count(keeper.blocks, "block");
        let mostly = if keeper.blocks > 1 { "mostly " } else { "" };
        row(keeper.bytes, &keeper.held_by, format!("{blocks}, {mostly}{}", keeper.site))
    });
    ReportTable { title: "Held by".into(), rows: rows.collect() }
}

fn ranges(ranges: &[(String, Bytes)]) -> ReportTable {
    let rows = ranges.iter().map(|(name, size)| row(*size, name, ""));
    ReportTable { title: "Allocated in".into(), rows: rows.collect() }
}

/// Returns a row for the failed request, to list among the largest blocks.
fn failed_request_row(focus: &ReportMoment) -> Option<ReportRow> {
    let oom = focus.track.failure(focus.event)?;
    let size = oom.requested.filter(|_| oom.resource == RequestedResource::Device)?;
    let place = focus.analysis.oom_site(focus.track, focus.event, oom.origin);
    Some(row(size, "failed", place.map_or_else(String::new, |place| place.to_string())))
}

/// Builds the table of the largest blocks. Returns `None` if each site is one block, as in the
/// sandbox, because the list of sites already shows them.
fn largest(focus: &ReportMoment, moment: Moment, holdings: &MemoryHolders) -> Option<ReportTable> {
    let blocks = moment.objects().filter(|alive| alive.object.kind == ObjectKind::Block).count();
    let has_names = holdings.largest.iter().any(|block| block.name.is_some());
    let is_listed = holdings.roles.is_none() && !has_names && blocks <= holdings.sites.len();
    if is_listed || moment.track.info.covers.has_user_names() {
        return None;
    }
    let mut rows = Vec::new();
    let mut listed = 0;
    for alike in holdings.largest.chunk_by(are_alike).take(MAX_BLOCK_ROWS) {
        listed += alike.len();
        rows.push(block_row(alike, listed == holdings.largest.len() && listed < blocks));
    }
    let is_among = |failed: &ReportRow| rows.iter().any(|row| row.size <= failed.size);
    if let Some(failed) = failed_request_row(focus).filter(is_among) {
        rows.insert(rows.partition_point(|row| row.size >= failed.size), failed);
    }
    Some(ReportTable { title: "Largest blocks".into(), rows })
}

fn reservations(focus: &ReportMoment, reservations: &[ReservationGroup]) -> ReportTable {
    let (listed, rest) = reservations.split_at(reservations.len().min(MAX_RESERVATIONS));
    let mut rows = Vec::new();
    for ReservationGroup { name, call, count, reserved } in listed {
        rows.push(row(*reserved, counted(name, *count as u64), call.clone().unwrap_or_default()));
    }
    if !rest.is_empty() {
        let size = rest.iter().map(|reservation| reservation.reserved).sum();
        rows.push(row(size, format!("{} smaller ones", rest.len()), ""));
    }
    ReportTable { title: format!("Address space reserved {}", when(focus)), rows }
}

fn host(focus: &ReportMoment, figures: &HostFigures) -> ReportTable {
    let then = figures.then;
    let of = |total: Option<Bytes>| total.map_or_else(String::new, |total| format!("of {total}"));
    let mut rows = Vec::from_iter(then.resident.map(|size| row(size, "resident", of(then.total))));
    rows.extend(then.available.map(|size| row(size, "available", "")));
    if let Some(pinned) = then.pinned {
        let remark = match figures.most_pinned.filter(|&most| most > pinned) {
            Some(most) => format!("{most} at its most"),
            None => of(then.pinned_limit),
        };
        rows.push(row(pinned, "pinned", remark));
    }
    if let Some(moment) = focus.moment.filter(|_| then.pinned.is_some()) {
        let site = |block: LiveObject<'_>| {
            (block.object.kind == ObjectKind::Pinned)
                .then(|| Site::nearest_user_line(&focus.track.names, block.object))
        };
        rows.extend(notable(&holders(moment, Grouping::Site, site), moment.totals().pinned));
    }
    ReportTable { title: format!("Host memory {}", when(focus)), rows }
}

/// Builds a report's tables, starting with the resource that ran out.
pub fn tables(focus: &ReportMoment, holdings: &MemoryHolders) -> Vec<ReportTable> {
    let mut tables = vec![temporaries(&holdings.temporaries)];
    tables.extend(holdings.reservations.as_ref().map(|list| reservations(focus, list)));
    // Device blocks are irrelevant when virtual address space ran out.
    if let Some(moment) = focus.moment.filter(|_| holdings.reservations.is_none()) {
        tables.push(alive(focus, moment, holdings));
        tables.push(keepers(&holdings.keepers, moment.totals().used));
        tables.push(ranges(&holdings.ranges));
        tables.extend(largest(focus, moment, holdings));
    }
    if let Some(figures) = &holdings.host {
        let ran_out = matches!(focus.failure, Some(OomCause::PinnedHost | OomCause::HostMemory));
        tables.insert(if ran_out { 0 } else { tables.len() }, host(focus, figures));
    }
    tables.retain(|table| !table.rows.is_empty());
    tables
}
