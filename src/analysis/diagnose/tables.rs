//! Formats a report's `Holdings` as tables that every renderer prints alike.

use std::cmp::Reverse;
use std::fmt::Display;

use gpumem_core::model::{
    Bytes, Cause, Holdings, HostFigures, Keeper, Kind, LargeBlock, Reservation, Resource, Role,
    RoleFigures, Table, TableRow, Timing, text,
};
use gpumem_core::store::{Alive, Moment};

use super::focus::Focus;
use super::holdings::{MOST_SITES, sites};
use crate::query::{Grouping, Holder, Site, holders};

/// A site is listed under its role if it holds this share of all that is used. A report that
/// listed more would bury the answer; the Sites view has the rest.
const NOTABLE_SHARE: f64 = 0.05;
const MOST_PARTS: usize = 3;
const MOST_BLOCK_ROWS: usize = 4;
const MOST_VALUE_ROWS: usize = 6;
const MOST_RESERVATIONS: usize = 10;

fn row(size: Bytes, label: impl ToString, remark: impl Into<String>) -> TableRow {
    TableRow { size: Some(size), label: label.to_string(), remark: remark.into(), is_part: false }
}

fn part(size: Bytes, label: impl ToString) -> TableRow {
    TableRow { is_part: true, ..row(size, label, "") }
}

/// Names the report's moment for a table's title, such as "at the failure in cuda:1".
fn when(focus: &Focus) -> String {
    let info = &focus.track.info;
    let moment = match (focus.failure, info.covers.time) {
        (Some(_), _) => "at the failure",
        (None, Timing::Plan) => "while it runs",
        (None, Timing::History) if !focus.track.newest_detail().is_empty() => "at the peak",
        (None, _) => "when the file was written",
    };
    if focus.has_siblings && !info.label.is_empty() {
        format!("{moment} in {}", info.title())
    } else {
        moment.into()
    }
}

fn notable(holders: &[Holder<impl Display>], all: Bytes) -> Vec<TableRow> {
    let notable = holders.iter().filter(|holder| holder.size.share_of(all) >= NOTABLE_SHARE);
    notable.take(MOST_PARTS).map(|holder| part(holder.size, &holder.key)).collect()
}

/// Breaks a role down into its largest sites, or for `other` into the reasons why its blocks have
/// no role.
fn parts_of_role(focus: &Focus, moment: Moment, role: Role) -> Vec<TableRow> {
    let Focus { track, study, .. } = *focus;
    let has_role = |block: Alive| study.role(track, block) == Some(role);
    if role == Role::Other && study.infers_roles() {
        let reason = |block| study.reason(track, block).filter(|_| has_role(block));
        let reasons = holders(moment, Grouping::Role, reason);
        return notable(&reasons, reasons.iter().map(|reason| reason.size).sum());
    }
    let site = |block| has_role(block).then(|| study.site(track, block));
    notable(&holders(moment, Grouping::Role, site), moment.totals().requested)
}

fn role_rows(focus: &Focus, moment: Moment, role: Role, figures: RoleFigures) -> Vec<TableRow> {
    let size = figures.bytes.unwrap_or_default();
    let mut parts = parts_of_role(focus, moment, role);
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

fn site_rows(focus: &Focus, moment: Moment) -> Vec<TableRow> {
    let sites = sites(focus, moment);
    let (listed, rest) = sites.split_at(sites.len().min(MOST_SITES));
    let mut rows: Vec<_> = listed.iter().map(|site| row(site.size, site.key, "")).collect();
    if !rest.is_empty() {
        rows.push(row(rest.iter().map(|site| site.size).sum(), format!("{} more", rest.len()), ""));
    }
    rows
}

fn alive(focus: &Focus, moment: Moment, holdings: &Holdings) -> Table {
    let mut title = format!("Alive {}", when(focus));
    let Some(roles) = &holdings.roles else {
        return Table { title, rows: site_rows(focus, moment) };
    };
    if let Some(stage) = focus.study.stage_at(focus.event) {
        title += &format!(": {stage}");
    }
    if holdings.roles_inferred {
        title += " (inferred)";
    }
    let mut roles: Vec<_> = roles.iter().collect();
    roles.sort_by_key(|(_, figures)| Reverse((figures.bytes, figures.most)));
    let rows =
        roles.into_iter().flat_map(|(&role, &figures)| role_rows(focus, moment, role, figures));
    Table { title, rows: rows.collect() }
}

fn block_row(alike: &[LargeBlock], is_cut_short: bool) -> TableRow {
    let block = &alike[0];
    let count = match (alike.len(), is_cut_short) {
        (1, _) => String::new(),
        (count, false) => format!(" ×{count}"),
        (count, true) => format!(" ×{count} or more"),
    };
    let role = block.role.map(|role| role.to_string());
    let words: Vec<_> = role.into_iter().chain(block.array_type()).collect();
    let label = if words.is_empty() { "block".into() } else { words.join(" ") };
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
    row(block.bytes, label + &count, remark)
}

/// Whether two blocks differ only in their module or variable name, and so share a row.
fn are_alike(one: &LargeBlock, other: &LargeBlock) -> bool {
    let plain = |block: &LargeBlock| LargeBlock { module: None, name: None, ..block.clone() };
    plain(one) == plain(other)
}

fn temporaries(values: &[LargeBlock]) -> Table {
    let mut groups: Vec<(&LargeBlock, u64)> = Vec::new();
    for value in values {
        match groups.iter_mut().find(|(first, _)| *first == value) {
            Some((_, count)) => *count += 1,
            None => groups.push((value, 1)),
        }
    }
    groups.sort_by_key(|&(value, count)| Reverse(value.bytes * count));
    let value_row = |(value, count): (&LargeBlock, u64)| {
        let mut label = value.array_type().unwrap_or_default();
        if count > 1 {
            label += &format!(" ×{count}");
        }
        let operation = value.operation.as_deref().unwrap_or_default();
        let caller = value.called_from.as_ref().map(|caller| format!(", from {caller}"));
        row(
            value.bytes,
            label,
            format!("{operation} at {}{}", value.site, caller.unwrap_or_default()),
        )
    };
    let rows = groups.into_iter().take(MOST_VALUE_ROWS).map(value_row).collect();
    Table { title: "What the failed request was for".into(), rows }
}

fn keepers(keepers: &[Keeper], all: Bytes) -> Table {
    let notable = keepers.iter().filter(|keeper| keeper.bytes.share_of(all) >= NOTABLE_SHARE);
    let rows = notable.take(MOST_PARTS).map(|keeper| {
        let blocks = text::count(keeper.blocks, "block");
        row(keeper.bytes, &keeper.held_by, format!("{blocks}, mostly {}", keeper.site))
    });
    Table { title: "Held by".into(), rows: rows.collect() }
}

/// Returns a row for the failed request, to list among the largest blocks.
fn refused_row(focus: &Focus) -> Option<TableRow> {
    let refusal = focus.track.failure(focus.event)?;
    let size = refusal.requested.filter(|_| refusal.resource == Resource::Device)?;
    let place = focus.study.whence_refused(focus.track, focus.event, refusal.origin);
    Some(row(size, "failed", place.map_or_else(String::new, |place| place.to_string())))
}

/// Builds the table of the largest blocks. Returns `None` if each site is one block, as in the
/// sandbox, because the list of sites already shows them.
fn largest(focus: &Focus, moment: Moment, holdings: &Holdings) -> Option<Table> {
    let blocks = moment.objects().filter(|alive| alive.object.kind == Kind::Block).count();
    let has_names = holdings.largest.iter().any(|block| block.name.is_some());
    let is_listed = holdings.roles.is_none() && !has_names && blocks <= holdings.sites.len();
    if is_listed || moment.track.info.covers.has_user_names() {
        return None;
    }
    let mut rows = Vec::new();
    let mut listed = 0;
    for alike in holdings.largest.chunk_by(are_alike).take(MOST_BLOCK_ROWS) {
        listed += alike.len();
        rows.push(block_row(alike, listed == holdings.largest.len() && listed < blocks));
    }
    if let Some(refused) =
        refused_row(focus).filter(|refused| rows.iter().any(|row| row.size <= refused.size))
    {
        rows.insert(rows.partition_point(|row| row.size >= refused.size), refused);
    }
    Some(Table { title: "Largest blocks".into(), rows })
}

fn reservations(focus: &Focus, reservations: &[Reservation]) -> Table {
    let (listed, rest) = reservations.split_at(reservations.len().min(MOST_RESERVATIONS));
    let mut rows = Vec::new();
    for Reservation { name, call, count, reserved } in listed {
        let label = if *count > 1 { format!("{name} ×{count}") } else { name.clone() };
        rows.push(row(*reserved, label, call.clone().unwrap_or_default()));
    }
    if !rest.is_empty() {
        let size = rest.iter().map(|reservation| reservation.reserved).sum();
        rows.push(row(size, format!("{} smaller ones", rest.len()), ""));
    }
    Table { title: format!("Address space reserved {}", when(focus)), rows }
}

fn host(focus: &Focus, figures: &HostFigures) -> Table {
    let then = figures.then;
    let of = |total: Option<Bytes>| total.map_or_else(String::new, |total| format!("of {total}"));
    let mut rows = Vec::new();
    if let Some(resident) = then.resident {
        rows.push(row(resident, "resident", of(then.total)));
    }
    if let Some(available) = then.available {
        rows.push(row(available, "available", ""));
    }
    if let Some(pinned) = then.pinned {
        let remark = match figures.most_pinned.filter(|&most| most > pinned) {
            Some(most) => format!("{most} at its most"),
            None => of(then.pinned_limit),
        };
        rows.push(row(pinned, "pinned", remark));
    }
    if let Some(moment) = focus.moment.filter(|_| then.pinned.is_some()) {
        let site = |block: Alive<'_>| {
            (block.object.kind == Kind::Pinned)
                .then(|| Site::nearest_own(&focus.track.names, block.object))
        };
        rows.extend(notable(&holders(moment, Grouping::Site, site), moment.totals().pinned));
    }
    Table { title: format!("Host memory {}", when(focus)), rows }
}

/// Builds a report's tables, starting with the resource that ran out.
pub fn tables(focus: &Focus, holdings: &Holdings) -> Vec<Table> {
    let mut tables = vec![temporaries(&holdings.temporaries)];
    if let Some(list) = &holdings.reservations {
        tables.push(reservations(focus, list));
    }
    // Device blocks are irrelevant when virtual address space ran out.
    if let Some(moment) = focus.moment.filter(|_| holdings.reservations.is_none()) {
        tables.push(alive(focus, moment, holdings));
        tables.push(keepers(&holdings.keepers, moment.totals().used));
        tables.extend(largest(focus, moment, holdings));
    }
    if let Some(figures) = &holdings.host {
        let ran_out = matches!(focus.failure, Some(Cause::PinnedHost | Cause::HostMemory));
        tables.insert(if ran_out { 0 } else { tables.len() }, host(focus, figures));
    }
    tables.retain(|table| !table.rows.is_empty());
    tables
}
