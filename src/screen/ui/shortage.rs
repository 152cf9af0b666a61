//! Charts of an OOM: the request sticking out of the memory that it had to fit in, or beside the
//! free pieces that were each too small.

use gpumem_core::model::{Bytes, EventId, Gaps, Gauge, Kind, Obstacle, Share, text};

use super::bar::{Bar, Light, Measure};
use super::canvas::{Line, fit_site, piece};
use super::gauge::arranged;
use super::legend;
use super::paint::{Blend, Ribbon, Shade, Stuff};
use super::theme::{Ink, Tone};
use crate::app::App;

/// The columns kept on the right for "◂ addresses 1024.0 GiB", or for the shortfall.
const MARGIN: usize = 20;
/// A request of more than this many times the capacity is cut off, so that the capacity stays
/// visible.
const MOST_TIMES: u64 = 4;
/// Returns a scale on which `room` ends at a cell's edge, so that even the smallest shortfall shows
/// beyond it.
fn measure_for(room: Bytes, end: Bytes, width: usize) -> Measure {
    let whole = end.clamp(room, room * MOST_TIMES);
    Measure::new(room, ((room.share_of(whole) * width as f64) as usize).max(1))
}

/// Draws the request from `start` to `end`. The part beyond `room` is the shortfall.
fn request_row(
    measure: Measure,
    width: usize,
    [start, end, room]: [Bytes; 3],
    words: [String; 2],
) -> Ribbon {
    let edge = room.clamp(start, end.max(start));
    let is_cut_off = end > room * MOST_TIMES;
    let shown = measure.range(start..end.min(room * MOST_TIMES));
    let mut blend = Blend::row(width);
    blend.add(measure.range(start..edge), Stuff::Request);
    blend.add(measure.cells(edge)..shown.end, Stuff::Shortfall);
    let mut ribbon = Ribbon::new(blend.take());
    let after = shown.end.ceil() as usize;
    let [request, mut outcome] = words;
    if is_cut_off {
        outcome += " ▶";
    }
    if ribbon.label(measure.cells(edge)..shown.end, Tone::Strong, &[outcome.clone()]).is_none()
        && !ribbon.overwrite(after, Ink::Bad, &format!(" {outcome}"))
    {
        ribbon.annotate(shown.start as usize, Ink::Bad, &outcome);
    }
    if ribbon.label(shown.clone(), Tone::Strong, std::slice::from_ref(&request)).is_none() {
        let before = (shown.start as usize).saturating_sub(request.chars().count() + 1);
        ribbon.overwrite(before, Ink::Bad, &request);
    }
    ribbon
}

/// Returns a bar of what ran out in `rows` rows, the request under it if `with_request`, and a
/// legend. `position` is the moment just after the OOM.
pub fn gauge_lines(
    app: &App,
    gauge: &Gauge,
    position: EventId,
    width: usize,
    rows: usize,
    with_request: bool,
) -> Vec<Line> {
    let neighbours = app.moment().map(|moment| app.named_neighbours(moment)).unwrap_or_default();
    let mut slices = app.slices(&gauge.parts, position, &neighbours);
    let left = slices.pop();
    let mut slices = arranged(slices, app.moment());
    slices.extend(left);
    let request = gauge.request.filter(|_| with_request);
    let end = if request.is_some() { gauge.reach.end } else { gauge.total };
    let measure = measure_for(gauge.total, end.max(gauge.taken()), width.saturating_sub(MARGIN));
    let mut bar = Bar::new(&slices, measure, width, rows, Light::default());
    let (total, asked) = gauge.total.apart(request.unwrap_or_default());
    let noun = gauge.word_for_total();
    if let Some(row) = bar.rows.last_mut() {
        let column = measure.cells(gauge.total.max(gauge.taken())).ceil() as usize;
        row.overwrite(column, Ink::Plain, &format!("◂ {noun} {total}"));
    }
    let mut lines = bar.lines();
    if request.is_some() {
        let outcome = match gauge.reach.end.beyond(gauge.total) {
            Bytes::ZERO => "failed anyway".into(),
            shortfall => format!("{shortfall} short"),
        };
        let places = [gauge.reach.start, gauge.reach.end, gauge.total];
        lines.push(
            request_row(measure, width, places, [format!("request {asked}"), outcome]).line(),
        );
    }
    lines.extend(legend::flowed(legend::entries(bar.unnamed), width, 1));
    lines
}

/// Returns bars for as many of the largest free pieces as fit in `rows` rows, and the request under
/// them.
pub fn gap_lines(app: &App, gaps: &Gaps, width: usize, rows: usize) -> Vec<Line> {
    let (word, noun) =
        if gaps.share == Share::Idle { ("idle", "idle piece") } else { ("hole", "hole") };
    let largest = gaps.largest[0].size;
    let measure = measure_for(largest, gaps.request, width.saturating_sub(MARGIN));
    let all = gaps.count.unwrap_or(usize::MAX);
    let count = if all < rows { all } else { rows.saturating_sub(2).max(1) };
    let shown = &gaps.largest[..count.min(gaps.largest.len())];

    let mut lines = Vec::new();
    for (number, gap) in shown.iter().enumerate() {
        let mut blend = Blend::row(width);
        let end = measure.cells(gap.size);
        let stuff = if gaps.share == Share::Idle { Stuff::Idle } else { Stuff::Context };
        blend.add(0.0..end, stuff.shaded(Shade::in_turn(number)));
        let obstacle = gap.obstacle.as_ref().map(|obstacle| {
            let cells = end..end + measure.cells(obstacle.size);
            (obstacle, Stuff::of_object(Kind::Block, obstacle.born, app.bands()), cells)
        });
        if let Some((_, stuff, cells)) = &obstacle {
            blend.add(cells.clone(), *stuff);
        }
        let mut ribbon = Ribbon::new(blend.take());
        let words = [format!("{word} {}", gap.size)];
        if ribbon.label(0.0..end, Tone::Strong, &words).is_none() {
            ribbon.label(end..width as f64, Tone::Plain, &words);
        }
        if let Some((Obstacle { name, size, .. }, _, cells)) = obstacle {
            let room = (width as f64 - cells.start) as usize;
            let name = fit_site(name, room.saturating_sub("◂ held by , 1023.0 MiB ".len()));
            let words = format!("held by {}, {size}", name.trim_end());
            if ribbon.label(cells.clone(), Tone::Strong, std::slice::from_ref(&words)).is_none() {
                ribbon.label(cells.end..width as f64, Tone::Plain, &[format!("◂ {words}")]);
            }
        }
        lines.push(ribbon.line());
    }
    let rest = gaps.rest_beyond(shown.len());
    if !rest.is_zero() && rows > shown.len() + 1 {
        let pieces =
            gaps.count.map_or(format!("{noun}s"), |all| text::count(all - shown.len(), noun));
        lines.push(vec![piece(Ink::Faint, format!(" and {rest} in {pieces}, none larger"))]);
    }
    // A larger piece may belong to another stream, or be one that the settings keep whole.
    let outcome = match gaps.request.beyond(largest) {
        Bytes::ZERO => "failed anyway".into(),
        excess => format!("{excess} too long"),
    };
    let words = [format!("request {}", gaps.request), outcome];
    lines.push(request_row(measure, width, [Bytes::ZERO, gaps.request, largest], words).line());
    lines
}
