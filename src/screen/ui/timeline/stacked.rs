//! The stacked timeline. Each lane is a chart with its own vertical axis, and its figures at the
//! cursor beside it.

use std::cmp::Reverse;
use std::ops::Range;
use std::time::Duration;

use gpumem_analysis::query::lanes::{Basis, Lane, Measure, Refused};
use gpumem_analysis::query::series::last_look;
use gpumem_analysis::query::{Band, Holding, Slice};
use gpumem_core::model::{Account, Bound, Bytes, GIB, Share};

use super::chart::{Chart, draw_cursor, layers, with_request};
use super::plot::{Plot, Rows};
use super::ticks::{GUTTER, Scale};
use crate::app::View;
use crate::ui::bar::plain_slice;
use crate::ui::canvas::{Line, fit, fit_site, piece};
use crate::ui::legend::{swatch, word_entry};
use crate::ui::paint::{Ribbon, Shade, Stuff};
use crate::ui::theme::Ink;

/// A lane needs a row for its name and two for its chart.
const LEAST_LANE_ROWS: usize = 3;
/// The first lane's weight when sharing the height. Each other lane has a weight of 1.
const LEADING_WEIGHT: usize = 4;
/// The width of a size in the legend.
const SIZE_WIDTH: usize = 10;
/// The height of a lane that has held nothing, and has no ceiling.
const EMPTY_REACH: Bytes = GIB;

/// Returns the lanes that fit, most relevant first: what ran out, else a leak, else device memory.
fn chosen_lanes(plot: &Plot, account: &Account, rows: usize) -> Vec<Lane> {
    let Plot { app, moment, axis, heights, .. } = *plot;
    let shortages = app.diagnosis.shortages();
    let basis =
        Basis { moment, account, bands: app.bands(), columns: &axis.columns, heights, shortages };
    let mut lanes = basis.lanes();
    if let Some(period) = app.presentation().monitor_period {
        lanes.truncate(1);
        lanes.push(basis.monitored(period));
        return lanes;
    }
    if let Some(measure) = app.presentation().only_lane {
        lanes.retain(|lane| lane.measure == measure);
        return lanes;
    }
    lanes.retain(|lane| lane.measure == Measure::Device || !lane.reach().is_zero());
    // The Addresses panel already covers address space, unless it ran out. The host lane includes
    // pinned memory, so one of those two is often enough.
    let has_pageable = lanes.iter().any(|lane| lane.has(Holding::Share(Share::Host)));
    lanes.retain(|lane| match lane.measure {
        _ if !lane.refused.is_empty() => true,
        Measure::Host if !has_pageable => false,
        Measure::Pinned if has_pageable => app.is_story(Measure::Pinned),
        _ if app.view == View::Timeline => true,
        Measure::Addresses => false,
        measure => app.is_story(measure),
    });
    lanes.sort_by_key(|lane| {
        let is_story = app.is_story(lane.measure) && !lane.highest().is_zero();
        let has_run_out = !lane.refused.is_empty()
            || (lane.measure == Measure::Pinned && app.has_run_out_of(Bound::Pinned));
        Reverse((has_run_out, app.is_growing(lane.measure), is_story))
    });
    lanes.truncate((rows.saturating_sub(1) / LEAST_LANE_ROWS).max(1));
    lanes
}

/// Returns each lane's height, including its name. A monitor's lane is as high as the real usage
/// that it is compared with.
fn share_rows(lanes: &[Lane], rows: usize) -> Vec<usize> {
    if lanes.iter().any(|lane| lane.measure == Measure::Monitor) {
        return vec![rows / lanes.len(); lanes.len()];
    }
    let others = lanes.len() - 1;
    let each = (rows / (LEADING_WEIGHT + others)).max(LEAST_LANE_ROWS);
    let mut shares = vec![each; lanes.len()];
    shares[0] = rows.saturating_sub(each * others);
    shares
}

/// What each of the lane's layers holds at the cursor, from the top down.
fn figures(plot: &Plot, lane: &Lane, account: &Account) -> Vec<Slice> {
    let app = plot.app;
    let host = account.host;
    let known = |share, word, size: Option<Bytes>| size.map(|size| plain_slice(share, word, size));
    let pinned = known(Share::Pinned, "pinned", host.pinned);
    let mut slices = match lane.measure {
        Measure::Device | Measure::Others => {
            app.slices(&account.card.parts, plot.moment.position(), &[])
        }
        Measure::Monitor => vec![plain_slice(Share::Unknown, "its most", lane.highest())],
        Measure::Pinned => Vec::from_iter(pinned),
        Measure::Host => {
            let pageable = known(Share::Host, "pageable", host.resident.map(|_| host.pageable()));
            pinned.into_iter().chain(pageable).collect()
        }
        Measure::Addresses => {
            Vec::from_iter(known(Share::Reserved, "reserved", account.addresses.reserved))
        }
    };
    if let Some(bands) = app.bands().filter(|_| lane.measure == Measure::Device) {
        let absent = Band::all().filter(|&band| {
            band != Band::REST && slices.iter().all(|slice| slice.holding != Holding::Band(band))
        });
        let absent: Vec<_> =
            absent.map(|band| Slice::of_band(band, bands, &Default::default())).collect();
        slices.extend(absent);
    }
    slices.retain(|slice| lane.has(slice.holding));
    let order = lane.stacks.iter().max_by_key(|stack| stack.len()).cloned().unwrap_or_default();
    slices.sort_by_key(|slice| Reverse(order.iter().position(|layer| layer.0 == slice.holding)));
    slices
}

/// Returns a legend spread over `rows` rows. If there are too many slices, the smallest are
/// dropped.
pub fn legend(mut slices: Vec<Slice>, width: usize, rows: usize) -> Vec<Line> {
    while slices.len() > rows
        && let Some(smallest) = (0..slices.len()).min_by_key(|&index| slices[index].size)
    {
        slices.remove(smallest);
    }
    let apart = if slices.len() * 2 <= rows { 2 } else { 1 };
    let mut lines = vec![Line::new(); rows - (slices.len() * apart).saturating_sub(apart - 1)];
    for slice in slices {
        let label = fit_site(&slice.label, width.saturating_sub(SIZE_WIDTH + 3));
        let size = format!("{:>SIZE_WIDTH$}", slice.size);
        let ink = if slice.size.is_zero() { Ink::Faint } else { Ink::Strong };
        let words = [piece(Ink::Plain, format!(" {label} ")), piece(ink, size)];
        lines.push([&[swatch(slice.holding.into())][..], &words].concat());
        lines.extend(vec![Line::new(); apart - 1]);
    }
    lines.truncate(rows);
    lines
}

/// Returns the columns for a failed request: the later half of its step's columns, so that the
/// state before it shows too.
fn request_columns(plot: &Plot, refused: &Refused) -> Range<usize> {
    let columns = plot.axis.columns_of(refused.event + 1);
    columns.start + columns.len() / 2..columns.end
}

fn chart(plot: &Plot, lane: &Lane, reach: Bytes, rows: usize) -> (Chart, Vec<String>) {
    let scale = Scale::new(reach, rows);
    let ceiling = lane.ceilings.first().map(|ceiling| ceiling.size);
    // What is free ends with a row, since an edge would leave no room for the ceiling's line.
    let ceiling = ceiling.map(|size| scale.measure().cells(size)).filter(|&top| top <= rows as f64);
    let ceiling = ceiling.map(f64::round);
    let column = |(column, stack)| {
        let shade = if column < plot.future { Shade::Usual } else { Shade::Deep };
        layers(stack, shade)
    };
    let mut columns: Vec<_> = lane.stacks.iter().enumerate().map(column).collect();
    for refused in &lane.refused {
        for column in request_columns(plot, refused) {
            columns[column] = with_request(&lane.stacks[column], refused);
        }
    }
    let mut chart = Chart::new(&columns, scale, rows, ceiling.unwrap_or(0.0));
    // Where there are several, the one at the cursor has its label first.
    let mut refused: Vec<_> =
        lane.refused.iter().map(|it| (request_columns(plot, it), it)).collect();
    refused.sort_by_key(|(_, it)| it.event.0.abs_diff(plot.moment.position().0));
    if let Some((columns, refused)) = refused.into_iter().find(|(columns, _)| !columns.is_empty()) {
        chart.name_request(columns, refused);
    }
    let mut above = Vec::new();
    for &ceiling in &lane.ceilings {
        if !chart.draw_ceiling(ceiling) {
            above.push(format!("{} {} ↑", ceiling.word, ceiling.size));
        }
    }
    if let Some(column) = plot.cursor {
        draw_cursor(&mut chart.rows, column);
    }
    (chart, above)
}

/// Returns the size that a lane's axis must reach. The device lane and its monitor share one. A
/// simulated GPU size is small on purpose, so all of it shows from the start.
fn reach(plot: &Plot, lane: &Lane, lanes: &[Lane]) -> Bytes {
    let lane = if lane.measure == Measure::Monitor { &lanes[0] } else { lane };
    let ceiling = lane.ceilings.first().map(|ceiling| ceiling.size);
    let acted_out = ceiling.filter(|&size| Some(size) == plot.moment.reading().device_limit);
    match lane.reach() {
        Bytes::ZERO => ceiling.unwrap_or(EMPTY_REACH),
        reach => reach.max(acted_out.unwrap_or_default()),
    }
}

/// Marks the times at which a monitor with this period took a sample.
fn mark_looks(heading: &mut Ribbon, plot: &Plot, period: Duration) {
    let mut last = None;
    for (number, column) in plot.axis.columns.iter().enumerate() {
        let look = Some(last_look(plot.moment.track, column.times.end, period));
        if look != last && !heading.overwrite(number, Ink::Warning, "▾ polls") {
            heading.overwrite(number, Ink::Warning, "▾");
        }
        last = look;
    }
}

pub fn rows(plot: &Plot, rows: usize, legend_width: usize) -> Rows {
    let app = plot.app;
    let account = app.account(plot.moment);
    let lanes = chosen_lanes(plot, &account, rows);
    let shares = share_rows(&lanes, rows);
    // The lowest chart must end on the axis, so rows that are left over go on top.
    let spare = vec![Line::new(); rows.saturating_sub(shares.iter().sum())];
    let mut all = Rows { pictures: spare.clone(), legend: spare };
    for (number, (lane, rows)) in lanes.iter().zip(shares).enumerate() {
        // A short panel needs every row for the chart, and its title already names it. A lesson has
        // no cursor to show in a heading.
        let has_heading = lanes.len() > 1
            || lane.measure != Measure::Device
            || (rows > 4 && app.presentation().marks_selection)
            || rows > 12;
        let (chart, above) =
            chart(plot, lane, reach(plot, lane, &lanes), rows.saturating_sub(has_heading.into()));
        if has_heading {
            let mut heading = match (number, lane.measure) {
                (0, Measure::Device) => plot.marks(plot.used_in_words()),
                (0, _) => plot.marks(None),
                _ => Ribbon::blank(plot.axis.columns.len()),
            };
            if let Some(period) = app.presentation().monitor_period.filter(|_| number > 0) {
                mark_looks(&mut heading, plot, period);
            }
            let name = lane.measure.to_string();
            let (in_gutter, rest) = name.split_at(name.len().min(GUTTER));
            heading.overwrite(0, Ink::Plain, rest);
            let above = format!(" {}", above.join("  "));
            heading.overwrite(
                heading.width().saturating_sub(above.chars().count()),
                Ink::Faint,
                &above,
            );
            all.pictures
                .push([vec![piece(Ink::Plain, fit(in_gutter, GUTTER))], heading.line()].concat());
        }
        all.pictures.extend(chart.lines());
        let has_key = lane.has(Holding::Outlined) && rows > 1;
        all.legend.extend(legend(
            figures(plot, lane, &account),
            legend_width,
            rows - usize::from(has_key),
        ));
        all.legend.extend(has_key.then(|| word_entry(Stuff::Outlined, "used, in outline")));
    }
    all
}
