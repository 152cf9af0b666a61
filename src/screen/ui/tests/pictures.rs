//! Reads the drawn cells back, and holds their edges against the truth.

use gpumem_analysis::query::OwnerBand;
use gpumem_core::model::{Bytes, EventId, ObjectKind, UsageCategory};
use gpumem_core::testing::seeded;
use proptest::prelude::*;
use ratatui::buffer::Cell;
use ratatui::style::Color;

use crate::app::HeadlessApp;
use crate::testing::{TRUE_COLOUR, drawn, explorer, press, text_of};
use crate::ui::paint::{FillClass, FillKind, Shade, hue};
use crate::ui::*;

const EIGHTH: f64 = 0.125;
/// This tolerance allows for rounding in sums of floating-point numbers.
const SLACK: f64 = 1e-6;

pub fn all_stuffs() -> impl Iterator<Item = FillKind> {
    use FillKind::*;
    let rest = [
        Free, Idle, Pending, Rounding, Reserved, Context, Others, Unknown, Pinned, Host, Request,
        Shortfall,
    ];
    gpumem_analysis::query::OwnerBand::all().map(Band).chain(rest)
}

fn stuff_of(colour: Color) -> FillKind {
    let has_it = |stuff: &FillKind| {
        let shades = [Shade::Normal, Shade::Alternate, Shade::Highlighted];
        shades.iter().any(|&shade| TRUE_COLOUR.colour(hue(stuff.shaded(shade))) == colour)
    };
    all_stuffs().find(has_it).unwrap_or(FillKind::Nothing)
}

/// What each eighth of a cell shows, from the left or from below.
fn eighths(cell: &Cell) -> [FillKind; 8] {
    let glyph = cell.symbol().chars().next().unwrap();
    let place = |partials: &str| partials.chars().position(|c| c == glyph).map(|at| at + 1);
    // A ceiling's line is an eighth block too, in a colour that no fill has.
    let is_line = cell.fg != Color::Reset && stuff_of(cell.fg) == FillKind::Nothing;
    let filled = place("▏▎▍▌▋▊▉").or(place("▁▂▃▄▅▆▇")).filter(|_| !is_line).unwrap_or(0);
    let (mut front, mut back) = (stuff_of(cell.fg), stuff_of(cell.bg));
    if cell.modifier.contains(ratatui::style::Modifier::REVERSED) {
        (front, back) = (back, front);
    }
    std::array::from_fn(|eighth| if eighth < filled { front } else { back })
}

pub fn read<'a>(cells: impl Iterator<Item = &'a Cell>) -> Vec<FillKind> {
    cells.flat_map(eighths).collect()
}

fn length(seen: &[FillKind], counts: impl Fn(FillKind) -> bool) -> f64 {
    seen.iter().filter(|&&stuff| counts(stuff)).count() as f64 * EIGHTH
}

/// `truth` is each fill with its length in cells, in order. Every edge must be within a cell. That
/// of a total must be within an eighth, unless its cell has to hold another such edge too.
fn assert_stack(seen: &[FillKind], truth: &[(FillKind, f64)], screen: &str) {
    let truth: Vec<_> = truth.iter().filter(|(_, length)| *length > 0.0).collect();
    let end_of = |count: usize| truth[..count].iter().map(|(_, length)| length).sum::<f64>();
    let class_at = |at: usize| truth.get(at).map_or(FillClass::Empty, |(stuff, _)| stuff.class());
    let totals: Vec<_> = (1..=truth.len()).filter(|&at| class_at(at - 1) != class_at(at)).collect();
    for count in 1..=truth.len() {
        let edge = end_of(count);
        let drawn = length(seen, |stuff| truth[..count].iter().any(|(known, _)| *known == stuff));
        let shares_a_cell =
            |&other: &usize| other != count && end_of(other).floor() == edge.floor();
        let is_exact = totals.contains(&count) && !totals.iter().any(shares_a_cell);
        let allowed = if is_exact { EIGHTH } else { 1.0 };
        assert!(
            (drawn - edge).abs() <= allowed + SLACK,
            "edge {count} of {truth:?} is at {drawn}\n{screen}"
        );
    }
}

/// Generates scripts for a 16 GiB GPU. Sizes run from bytes to gigabytes, and each block may be
/// freed later.
fn sandbox() -> impl Strategy<Value = String> {
    let block = (9u32..31, 0.0f64..1.0, any::<bool>(), prop::bool::weighted(0.3));
    (prop::collection::vec(block, 1..7), any::<bool>()).prop_map(|(blocks, has_neighbour)| {
        let mut script = ":limit device 16GiB; alloc first 1500MiB; pool t kind=torch".to_owned();
        for (number, &(bits, share, is_pooled, _)) in blocks.iter().enumerate() {
            let pool = if is_pooled { " pool=t" } else { "" };
            script += &format!(
                "; alloc b{number} {}{pool}",
                (f64::from(1 << bits) * (1.0 + share)) as u64
            );
        }
        for (number, _) in blocks.iter().enumerate().filter(|(_, block)| block.3) {
            script += &format!("; free b{number}");
        }
        script + if has_neighbour { "; other n 1GiB\n" } else { "\n" }
    })
}

fn played(script: &str) -> HeadlessApp {
    let mut explorer = explorer(|_| {});
    press(&mut explorer, script);
    // A highlighted block's label is not in any fill's colour, so wait for the highlight to end.
    while explorer.app.playback.is_flashing() {
        explorer.send(crate::app::AppMessage::Tick);
    }
    explorer
}

/// Computes each area's length in cells from the live objects, independently of the drawing code.
fn gpu_at(app: &App, position: EventId, cells_per_byte: f64) -> Vec<(FillKind, f64)> {
    let track = app.track().unwrap();
    let live_set = track.seek(position);
    let moment = track.moment(&live_set);
    let sum = |kind, band: Option<OwnerBand>| -> Bytes {
        let objects = moment.objects().filter(|alive| alive.object.kind == kind);
        let owned = objects.filter(|alive| {
            band.is_none_or(|band| app.bands().unwrap().of_block(alive.born) == band)
        });
        owned.map(|alive| alive.object.size).sum()
    };
    let committed: Bytes = moment.objects().map(|alive| alive.object.totals().committed).sum();
    let context = moment.reading().context.unwrap_or_default();
    let mut sizes =
        vec![(FillKind::Others, sum(ObjectKind::Other, None)), (FillKind::Context, context)];
    sizes.extend(
        OwnerBand::all().map(|band| (FillKind::Band(band), sum(ObjectKind::Block, Some(band)))),
    );
    sizes.push((FillKind::Idle, committed - sum(ObjectKind::Block, None)));
    sizes.into_iter().map(|(stuff, size)| (stuff, size.0 as f64 * cells_per_byte)).collect()
}

fn row_of(screen: &str, start: &str) -> u16 {
    screen.lines().position(|line| line.starts_with(start)).unwrap_or_else(|| panic!("{screen}"))
        as u16
}

/// The size after "1 cell = " on that row, as the exact one that it is rounded from.
fn stated_cell(line: &str) -> f64 {
    let size: Bytes =
        line.split("1 cell = ").nth(1).unwrap().split(" · ").next().unwrap().parse().unwrap();
    let step = f64::from(size.0.ilog2().saturating_sub(3)).exp2();
    (size.0 as f64 / step).round() * step
}

fn area_of(drawn: &DrawResult, is_it: fn(&MouseTarget) -> bool) -> Rect {
    drawn.targets.iter().find(|(_, target)| is_it(target)).unwrap().0
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn the_gauge_is_to_scale(script in sandbox(), width in 60u16..220, height in 20u16..61) {
        let explorer = played(&script);
        let app = &explorer.app;
        let (buffer, _) = drawn(app, &TRUE_COLOUR, width, height);
        let screen = text_of(&buffer);
        let row = row_of(&screen, " Device") + 1;
        let seen = read((1..width - 1).map(|x| &buffer[(x, row)]));
        let cells_per_byte = f64::from(width - 2) / Bytes::mib(16 * 1024).0 as f64;
        assert_stack(&seen, &gpu_at(app, app.position(), cells_per_byte), &screen);
        prop_assert!(!seen.contains(&FillKind::Nothing), "{}", screen);
    }

    #[test]
    fn each_column_of_the_timeline_is_as_high_as_its_axis_says(
        script in sandbox(), width in 70u16..220, height in 20u16..61,
    ) {
        let explorer = played(&(script + "3"));
        let app = &explorer.app;
        let (buffer, drawn) = drawn(app, &TRUE_COLOUR, width, height);
        let screen = text_of(&buffer);
        let lines: Vec<_> = screen.lines().collect();
        let top = row_of(&screen, " device") + 1;
        let is_heading =
            |row: &u16| lines[usize::from(*row)].chars().nth(1).is_some_and(char::is_alphabetic);
        let bottom = (top..)
            .find(|row| is_heading(row) || lines[usize::from(*row)].contains(" 0▔"))
            .unwrap();
        let tick = |row: u16| {
            Some((lines[usize::from(row)].split_once('▔')?.0.trim().parse::<Bytes>().ok()?, row))
        };
        let (size, row) = (top..bottom).find_map(tick).unwrap_or_else(|| panic!("{screen}"));
        let cells_per_byte = f64::from(bottom - row) / size.0 as f64;
        let Some((area, MouseTarget::Timeline(positions))) =
            drawn.targets.iter().find(|(_, target)| matches!(target, MouseTarget::Timeline(_)))
        else {
            panic!("{screen}")
        };
        for (x, &position) in (area.x..).zip(positions) {
            let seen = read((top..bottom).rev().map(|y| &buffer[(x, y)]));
            assert_stack(&seen, &gpu_at(app, position, cells_per_byte), &screen);
        }
    }

    /// Each row that has an address beside it must show what lies from there on.
    #[test]
    fn the_map_shows_at_each_address_what_lies_there(
        blocks in prop::collection::vec((1u64..40_000, any::<bool>()), 2..12),
        zoom in 0usize..4, width in 102u16..220, height in 20u16..61,
    ) {
        let mut script = ":pool t kind=torch; alloc all 512MiB pool=t; free all".to_owned();
        for (number, (kibibytes, _)) in blocks.iter().enumerate() {
            script += &format!("; alloc b{number} {}KiB pool=t", 1025 + kibibytes);
        }
        for (number, _) in blocks.iter().enumerate().filter(|(_, block)| block.1) {
            script += &format!("; free b{number}");
        }
        let explorer = played(&format!("{script}\n2{}", "+".repeat(zoom)));
        let app = &explorer.app;
        let (buffer, drawn) = drawn(app, &TRUE_COLOUR, width, height);
        let screen = text_of(&buffer);
        let lines: Vec<_> = screen.lines().collect();
        let area = area_of(&drawn, |target| matches!(target, MouseTarget::Map));
        let cell = stated_cell(lines[usize::from(area.y - 1)]);
        let objects: Vec<_> = app
            .moment()
            .unwrap()
            .objects()
            .filter(|it| it.object.pool != Default::default())
            .collect();
        let mut checked = 0;
        for y in area.y..area.bottom() {
            let Some(digits) = lines[usize::from(y)].strip_prefix(" 0x") else { continue };
            let start = u64::from_str_radix(&digits[..14].replace('_', ""), 16).unwrap() as f64;
            for (column, x) in
                (area.x..area.right()).enumerate().filter(|&(_, x)| buffer[(x, y)].symbol() != "◆")
            {
                let low = start + column as f64 * cell;
                let overlap = |object: &gpumem_core::model::Object| {
                    let (from, to) = (object.address.0 as f64, object.extent().end().0 as f64);
                    (to.min(low + cell) - from.max(low)).max(0.0) / cell
                };
                let share = |kind| {
                    objects
                        .iter()
                        .filter(|it| it.object.kind == kind)
                        .map(|it| overlap(it.object))
                        .sum::<f64>()
                };
                let seen = eighths(&buffer[(x, y)]);
                let used = length(&seen, |stuff| matches!(stuff, FillKind::Band(_) | FillKind::Rounding));
                let committed = length(&seen, |stuff| stuff != FillKind::Nothing);
                let has_one_edge = share(ObjectKind::Segment) > 1.0 - SLACK || share(ObjectKind::Block) == 0.0;
                let allowed = if has_one_edge { EIGHTH } else { 1.0 } + SLACK;
                prop_assert!((used - share(ObjectKind::Block)).abs() <= allowed, "{x},{y}\n{screen}");
                prop_assert!(
                    (committed - share(ObjectKind::Segment)).abs() <= allowed,
                    "{x},{y}\n{screen}"
                );
                for stuff in seen.into_iter().filter(|stuff| matches!(stuff, FillKind::Band(_))) {
                    let mut there = objects
                        .iter()
                        .filter(|it| it.object.kind == ObjectKind::Block && overlap(it.object) > 0.0);
                    prop_assert!(
                        there
                            .any(|it| FillKind::Band(app.bands().unwrap().of_block(it.born)) == stuff)
                    );
                }
                checked += 1;
            }
        }
        prop_assert!(
            checked > usize::from(area.width) * usize::from(area.height) / 2,
            "{}",
            screen
        );
    }

    #[test]
    fn all_that_is_committed_has_its_area_in_the_map_and_in_the_addresses_over_time(
        script in sandbox(), width in 100u16..220, height in 24u16..61,
    ) {
        let mut explorer = played(&(script + "2"));
        let committed = explorer.app.moment().unwrap().totals().committed.0 as f64;
        let is_committed = |stuff| matches!(stuff, FillKind::Band(_) | FillKind::Idle | FillKind::Rounding);

        let (buffer, map) = drawn(&explorer.app, &TRUE_COLOUR, width, height);
        let screen = text_of(&buffer);
        let area = area_of(&map, |target| matches!(target, MouseTarget::Map));
        let cell = stated_cell(screen.lines().nth(usize::from(area.y - 1)).unwrap());
        let seen = read(area.positions().map(|at| &buffer[at]));
        // Each section's last cell may be off, and so may the one under the cursor.
        let sections = explorer
            .app
            .map
            .layout
            .roots()
            .iter()
            .filter(|it| it.object.kind == ObjectKind::Segment)
            .count()
            + 2;
        prop_assert!(
            (length(&seen, is_committed) - committed / cell).abs() <= sections as f64,
            "{}",
            screen
        );
        prop_assert!(
            length(&seen, is_committed) * 3.0
                > f64::from(area.width) * f64::from(area.height) / sections as f64
        );

        press(&mut explorer, "3s");
        let (buffer, chart) = drawn(&explorer.app, &TRUE_COLOUR, width, height);
        let screen = text_of(&buffer);
        let area = area_of(&chart, |target| matches!(target, MouseTarget::Timeline(_)));
        let row: Bytes =
            screen.split("1 row = ").nth(1).unwrap().split(" · ").next().unwrap().parse().unwrap();
        let seen = read((area.y..area.bottom()).map(|y| &buffer[(area.right() - 1, y)]));
        prop_assert!(
            (length(&seen, is_committed) - committed / row.0 as f64).abs() <= 1.5,
            "{}",
            screen
        );
    }
}

#[test]
fn thirteen_used_and_five_idle_is_not_drawn_as_eighteen_used() {
    let script = ":pool t kind=torch; alloc a 13GiB pool=t; alloc b 5GiB pool=t; free b\n";
    let explorer = played(script);
    let (buffer, drawn) = drawn(&explorer.app, &TRUE_COLOUR, 100, 32);
    let area = area_of(&drawn, |target| matches!(target, MouseTarget::Timeline(_)));
    let seen = read((area.y..area.bottom()).map(|y| &buffer[(area.right() - 1, y)]));
    let ratio = length(&seen, FillKind::is_used)
        / length(&seen, |stuff| stuff == UsageCategory::Idle.into());
    assert!((ratio - 13.0 / 5.0).abs() < 0.4, "{ratio}\n{}", text_of(&buffer));
}
