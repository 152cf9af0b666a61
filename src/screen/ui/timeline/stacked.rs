//! The stacked timeline. Each lane is a chart with its own vertical axis, and its figures at the
//! cursor beside it.

use std::cmp::Reverse;
use std::ops::Range;
use std::time::Duration;

use gpumem_analysis::query::lanes::{Lane, LaneInputs, LaneKind, LimitLine, OomMarker};
use gpumem_analysis::query::series::last_poll_time;
use gpumem_analysis::query::{BarSlice, OwnerBand, SliceOwner};
use gpumem_core::model::{Bytes, CapacityKind, GIB, MemoryAccount, UsageCategory};
use itertools::Itertools;

use super::chart::{StackedChart, draw_cursor, layers, with_request};
use super::plot::{TimelineContext, TimelineRows};
use super::ticks::{ByteAxis, GUTTER};
use crate::app::View;
use crate::ui::bar::plain_slice;
use crate::ui::canvas::{StyledLine, fit_width, plain};
use crate::ui::legend::{self, word_entry};
use crate::ui::paint::{CellRow, FillKind, Shade};
use crate::ui::theme::TextStyle;

/// A lane needs a row for its name and two for its chart.
const LEAST_LANE_ROWS: usize = 3;
/// The first lane's weight when sharing the height. Each other lane has a weight of 1.
const LEADING_WEIGHT: usize = 4;

/// The height of a lane that has held nothing, and has no ceiling.
const EMPTY_REACH: Bytes = GIB;

/// Returns the lanes that fit, most relevant first: what ran out, else a leak, else device memory.
fn chosen_lanes(plot: &TimelineContext, account: &MemoryAccount, rows: usize) -> Vec<Lane> {
    let TimelineContext { app, moment, axis, heights: totals, .. } = *plot;
    let oom_gauges = app.diagnosis.shortages();
    let (bands, columns) = (app.bands(), &axis.columns);
    let inputs = LaneInputs { moment, account, bands, columns, totals, oom_gauges };
    let mut lanes = inputs.lanes();
    if let Some(period) = app.lesson.player().and_then(|it| it.slide().monitor) {
        lanes.truncate(1);
        lanes.push(inputs.monitored(period));
        return lanes;
    }
    if let Some(measure) = app.lesson.player().and_then(|it| it.slide().lane) {
        lanes.retain(|lane| lane.measure == measure);
        return lanes;
    }
    lanes.splice(1..1, app.owners.unused().map(|unused| inputs.unused(unused)));
    lanes.retain(|lane| lane.measure == LaneKind::Device || !lane.axis_max().is_zero());
    // The Addresses panel already covers address space, unless it ran out. The host lane includes
    // pinned memory, so one of those two is often enough.
    let has_pageable = lanes.iter().any(|lane| lane.has(SliceOwner::Share(UsageCategory::Host)));
    lanes.retain(|lane| match lane.measure {
        _ if !lane.ooms.is_empty() => true,
        LaneKind::Host if !has_pageable => false,
        LaneKind::Pinned if has_pageable => app.is_relevant(LaneKind::Pinned),
        _ if app.view == View::Timeline => true,
        LaneKind::Addresses => false,
        measure => app.is_relevant(measure),
    });
    lanes.sort_by_key(|lane| {
        let is_relevant = app.is_relevant(lane.measure) && !lane.highest().is_zero();
        let has_run_out = !lane.ooms.is_empty()
            || (lane.measure == LaneKind::Pinned && app.has_run_out_of(CapacityKind::Pinned));
        Reverse((has_run_out, app.is_growing(lane.measure), is_relevant))
    });
    lanes.truncate((rows.saturating_sub(1) / LEAST_LANE_ROWS).max(1));
    lanes
}

/// Returns each lane's height, including its name. A monitor's lane is as high as the real usage
/// that it is compared with.
fn share_rows(lanes: &[Lane], rows: usize) -> Vec<usize> {
    if lanes.iter().any(|lane| lane.measure == LaneKind::Monitor) {
        return vec![rows / lanes.len(); lanes.len()];
    }
    let others = lanes.len() - 1;
    let each = (rows / (LEADING_WEIGHT + others)).max(LEAST_LANE_ROWS);
    let mut shares = vec![each; lanes.len()];
    shares[0] = rows.saturating_sub(each * others);
    shares
}

/// What each of the lane's layers holds at the cursor, from the top down.
fn figures(plot: &TimelineContext, lane: &Lane, account: &MemoryAccount) -> Vec<BarSlice> {
    let app = plot.app;
    let host = account.host;
    let known = |share, word, size: Option<Bytes>| size.map(|size| plain_slice(share, word, size));
    let pinned = known(UsageCategory::Pinned, "pinned", host.pinned);
    let mut slices = match lane.measure {
        LaneKind::Device | LaneKind::Others => {
            app.slices(&account.gpu.parts, plot.moment.position(), &[])
        }
        LaneKind::Monitor => vec![plain_slice(UsageCategory::Unknown, "its most", lane.highest())],
        LaneKind::Unused => {
            let size = app.unused_at(plot.moment.position());
            vec![BarSlice {
                owner: SliceOwner::Unused,
                ..plain_slice(UsageCategory::Used, "not used", size)
            }]
        }
        LaneKind::Pinned => Vec::from_iter(pinned),
        LaneKind::Host => {
            let pageable =
                known(UsageCategory::Host, "pageable", host.resident.map(|_| host.pageable()));
            pinned.into_iter().chain(pageable).collect()
        }
        LaneKind::Addresses => {
            Vec::from_iter(known(UsageCategory::Reserved, "reserved", account.addresses.reserved))
        }
    };
    if let Some(bands) = app.bands().filter(|_| lane.measure == LaneKind::Device) {
        for band in OwnerBand::all().filter(|&band| band != OwnerBand::REST) {
            if slices.iter().all(|slice| slice.owner != SliceOwner::Band(band)) {
                slices.push(BarSlice::of_band(band, bands, &Default::default()));
            }
        }
    }
    slices.retain(|slice| lane.has(slice.owner));
    let order = lane.stacks.iter().max_by_key(|stack| stack.len()).cloned().unwrap_or_default();
    slices.sort_by_key(|slice| Reverse(order.iter().position(|layer| layer.0 == slice.owner)));
    slices
}

/// Returns a legend spread over `rows` rows. If there are too many slices, the smallest are
/// dropped.
pub fn legend(mut slices: Vec<BarSlice>, width: usize, rows: usize) -> Vec<StyledLine> {
    while slices.len() > rows
        && let Some(smallest) = (0..slices.len()).min_by_key(|&index| slices[index].size)
    {
        slices.remove(smallest);
    }
    let apart = if slices.len() * 2 <= rows { 2 } else { 1 };
    let mut lines =
        vec![StyledLine::new(); rows - (slices.len() * apart).saturating_sub(apart - 1)];
    for slice in slices {
        let style = if slice.size.is_zero() { TextStyle::Faint } else { TextStyle::Strong };
        lines.push(legend::row(slice.owner.into(), &slice.label, slice.size, style, width));
        lines.extend(vec![StyledLine::new(); apart - 1]);
    }
    lines.truncate(rows);
    lines
}

/// Returns the columns for a failed request: the later half of its step's columns, so that the
/// state before it shows too.
fn request_columns(plot: &TimelineContext, oom: &OomMarker) -> Range<usize> {
    let columns = plot.axis.columns_of(oom.event + 1);
    columns.start + columns.len() / 2..columns.end
}

/// Renders a lane's chart, and returns it with the words for the limits that lie above it.
fn chart(plot: &TimelineContext, lane: &Lane, reach: Bytes, rows: usize) -> (StackedChart, String) {
    let scale = ByteAxis::new(reach, rows);
    let ceiling = lane.limits.first().map(|ceiling| ceiling.size);
    // What is free ends with a row, since an edge would leave no room for the ceiling's line.
    let ceiling =
        ceiling.map(|size| scale.cell_scale().cells(size)).filter(|&top| top <= rows as f64);
    let ceiling = ceiling.map(f64::round);
    let column = |(column, stack)| {
        let shade = if column < plot.future { Shade::Normal } else { Shade::Alternate };
        layers(stack, shade)
    };
    let mut columns: Vec<_> = lane.stacks.iter().enumerate().map(column).collect();
    for oom in &lane.ooms {
        for column in request_columns(plot, oom) {
            columns[column] = with_request(&lane.stacks[column], oom);
        }
    }
    let mut chart = StackedChart::new(&columns, scale, rows, ceiling.unwrap_or(0.0));
    // Where there are several, the one at the cursor has its label first.
    let mut oom: Vec<_> = lane.ooms.iter().map(|it| (request_columns(plot, it), it)).collect();
    oom.sort_by_key(|(_, it)| it.event.0.abs_diff(plot.moment.position().0));
    if let Some((columns, oom)) = oom.into_iter().find(|(columns, _)| !columns.is_empty()) {
        chart.name_request(columns, oom);
    }
    let levels =
        plot.app.debugger.breakpoints.levels().filter(|_| lane.measure == LaneKind::Device);
    let limits = lane
        .limits
        .iter()
        .copied()
        .chain(levels.map(|size| LimitLine { label: "break above", size }));
    let above = limits.filter(|&limit| !chart.draw_ceiling(limit));
    let above = above.map(|limit| format!("{} {} ↑", limit.label, limit.size)).join("  ");
    draw_cursor(&mut chart.rows, plot.cursor);
    (chart, above)
}

/// Returns the size that a lane's axis must reach. The device lane and its monitor share one. A
/// simulated GPU size is small on purpose, so all of it shows from the start.
fn axis_top(plot: &TimelineContext, lane: &Lane, lanes: &[Lane]) -> Bytes {
    let lane = if lane.measure == LaneKind::Monitor { &lanes[0] } else { lane };
    let ceiling = lane.limits.first().map(|ceiling| ceiling.size);
    let simulated_size = ceiling.filter(|&size| Some(size) == plot.moment.reading().device_limit);
    match lane.axis_max() {
        Bytes::ZERO => ceiling.unwrap_or(EMPTY_REACH),
        reach => reach.max(simulated_size.unwrap_or_default()),
    }
}

/// Marks the times at which a monitor with this period took a sample.
fn mark_samples(heading: &mut CellRow, plot: &TimelineContext, period: Duration) {
    let mut last = None;
    for (number, column) in plot.axis.columns.iter().enumerate() {
        let poll = Some(last_poll_time(plot.moment.track, column.times.end, period));
        if poll != last && !heading.overwrite(number, TextStyle::Warning, "▾ polls") {
            heading.overwrite(number, TextStyle::Warning, "▾");
        }
        last = poll;
    }
}

pub fn rows(plot: &TimelineContext, rows: usize, legend_width: usize) -> TimelineRows {
    let app = plot.app;
    let account = app.account(plot.moment);
    let lanes = chosen_lanes(plot, &account, rows);
    let shares = share_rows(&lanes, rows);
    // The lowest chart must end on the axis, so rows that are left over go on top.
    let spare = vec![StyledLine::new(); rows.saturating_sub(shares.iter().sum())];
    let mut all = TimelineRows { charts: spare.clone(), legend: spare };
    for (number, (lane, rows)) in lanes.iter().zip(shares).enumerate() {
        // A short panel needs every row for the chart, and its title already names it. A lesson has
        // no cursor to show in a heading.
        let has_heading = lanes.len() > 1
            || lane.measure != LaneKind::Device
            || (rows > 4 && !app.is_guided())
            || rows > 12;
        let reach = axis_top(plot, lane, &lanes);
        let (chart, above) = chart(plot, lane, reach, rows.saturating_sub(has_heading.into()));
        if has_heading {
            let mut heading = match (number, lane.measure) {
                (0, LaneKind::Device) => plot.marks(plot.used_label()),
                (0, _) => plot.marks(None),
                _ => CellRow::blank(plot.axis.columns.len()),
            };
            if let Some(period) =
                app.lesson.player().and_then(|it| it.slide().monitor).filter(|_| number > 0)
            {
                mark_samples(&mut heading, plot, period);
            }
            let name = lane.measure.to_string();
            let (in_gutter, rest) = name.split_at(name.len().min(GUTTER));
            heading.overwrite(0, TextStyle::Plain, rest);
            let column = heading.width().saturating_sub(above.chars().count() + 1);
            heading.overwrite(column, TextStyle::Faint, &format!(" {above}"));
            all.charts.push(heading.after(plain(fit_width(in_gutter, GUTTER))));
        }
        all.charts.extend(chart.lines());
        let has_key = lane.has(SliceOwner::TotalOnly) && rows > 1;
        let figures = figures(plot, lane, &account);
        all.legend.extend(legend(figures, legend_width, rows - usize::from(has_key)));
        all.legend.extend(has_key.then(|| word_entry(FillKind::TotalOnly, "used, total only")));
    }
    all
}
