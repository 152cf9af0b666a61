//! The Pools panel, which shows each pool's settings and its reserved, committed, used and idle
//! memory.

use gpumem_analysis::query::used_slices;
use gpumem_core::model::{Bytes, Pool, PoolKind, Totals, UsageCategory};
use gpumem_core::store::Moment;
use itertools::Itertools;
use ratatui::layout::Rect;

use super::bar::{self, plain_slice};
use super::canvas::{
    Canvas, accent, faint, fit_width, join_caption, plain, split_left, split_top, styled,
    visible_rows, warning,
};
use super::paint::FillKind;
use super::theme::TextStyle;
use crate::app::{App, UserAction, View};

/// The width of the marker and four sizes of 11 columns.
const FIGURES_WIDTH: usize = 45;
/// A pool takes at least a row of figures and a row for its bar.
const LEAST_ROWS_EACH: usize = 2;
const MOST_ROWS_EACH: usize = 3;

/// Returns the least and the most rows that the panel can use.
pub fn rows(moment: Moment) -> (usize, usize) {
    let count = moment.pools().count();
    (1 + LEAST_ROWS_EACH * count.min(1), 1 + MOST_ROWS_EACH * count)
}

/// Returns a pool's limit. A pinned pool is also bounded by the system's limit on pinned memory.
fn limit(pool: &Pool, moment: Moment) -> Option<Bytes> {
    let ceiling = moment.reading().pinned_limit.filter(|_| pool.is_on_host());
    pool.limit.into_iter().chain(ceiling).min()
}

fn setup(pool: &Pool, moment: Moment) -> String {
    let keep = pool.keep.map(|keep| match keep {
        Bytes::MAX => "keeps all".into(),
        Bytes::ZERO => "keeps nothing after a sync".into(),
        keep => format!("keeps {keep}"),
    });
    let parts = [
        pool.destroyed.then(|| "destroyed, still held".into()),
        limit(pool, moment).map(|limit| format!("limit {limit}")),
        keep.filter(|_| !pool.destroyed),
        Some(pool.settings.clone()),
    ];
    parts.into_iter().flatten().filter(|part| !part.is_empty()).join(", ")
}

/// Returns the index of the pool to keep visible: the selected one, a highlighted one, or else the
/// newest.
fn focus(app: &App, moment: Moment, pools: &[(&Pool, Totals)]) -> usize {
    let lit = app.lesson.highlighted_names();
    let is_lit = |pool: &Pool| lit.iter().any(|name| name == moment.track.names.text(pool.name));
    let highlighted = pools.iter().position(|(pool, _)| is_lit(pool));
    if app.view == View::Pools { app.row } else { highlighted.unwrap_or(pools.len()) }
}

fn heading(pool: &Pool, moment: Moment) -> String {
    let name = moment.track.names.text(pool.name);
    let kind = pool.kind.title();
    let name = if kind.starts_with(&format!("{name} ")) { "" } else { name };
    join_caption([name, kind, &setup(pool, moment)])
}

pub fn draw(canvas: &mut Canvas, area: Rect, moment: Moment) {
    let app = canvas.app;
    let pools = moment.pool_totals();
    let has_torch = pools.iter().any(|(pool, _)| pool.kind == PoolKind::Torch);
    // The rule and the heading take a row each.
    let height = usize::from(area.height).saturating_sub(2);
    let each = (height / pools.len().max(1)).clamp(LEAST_ROWS_EACH, MOST_ROWS_EACH);
    let shown = visible_rows(pools.len(), focus(app, moment, &pools), height / each);
    let remark = match pools.len() - shown.len() {
        0 if has_torch => "PyTorch says reserved for committed, allocated for used".into(),
        0 => String::new(),
        hidden => format!("{hidden} more"),
    };
    let inside = canvas.panel(area, "Pools", &remark);
    if pools.is_empty() {
        let covers = moment.track.info.covers;
        let words = match (covers.is_rerunnable(), covers.blocks) {
            (true, _) => "No pool yet. Even the default one exists only once it is looked up.",
            (_, true) => "No pool is seen at this moment.",
            _ => "Unknown: pools cannot be seen from outside. `gpumem-tui run` shows them.",
        };
        return canvas.note(inside, words);
    }
    let width = usize::from(inside.width);
    let name_width = width.saturating_sub(FIGURES_WIDTH);
    let words = ["reserved", "committed", "used", "idle"].map(|word| format!("{word:>11}"));
    canvas.right_aligned(inside, 0, &[faint(words.concat())]);
    let most = |(pool, totals): &(&Pool, Totals)| {
        totals.committed.max(totals.used).max(moment.track.tally(pool.name).peak.committed)
    };
    let scale = pools.iter().map(most).max().unwrap_or_default();
    let owners = app.bands().map(|bands| (bands, bands.by_pool(moment)));
    let lacks_segments = moment.track.info.covers.lacks_segments();
    let is_chosen = |index| app.view == View::Pools && index == app.row.min(pools.len() - 1);
    for (place, index) in shown.enumerate() {
        let (pool, totals) = pools[index];
        let row = 1 + place * each;
        let size = |style, size: Bytes| styled(style, format!("{size:>11}"));
        let name = fit_width(&heading(pool, moment), name_width);
        let line = [
            accent(if is_chosen(index) { "▸" } else { " " }),
            if pool.destroyed { warning(name) } else { plain(name) },
            if lacks_segments || (totals.reserved.is_zero() && !totals.committed.is_zero()) {
                faint("    unknown")
            } else {
                size(TextStyle::ColourOf(FillKind::Reserved), totals.reserved)
            },
            size(TextStyle::Strong, totals.committed),
            size(TextStyle::Plain, totals.used),
            size(TextStyle::ColourOf(FillKind::Idle), totals.idle()),
        ];
        canvas.line(inside, row, &line);
        let mut slices = match &owners {
            Some((bands, by_pool)) if by_pool.contains_key(&pool.name) => {
                used_slices(totals.used, bands, &by_pool[&pool.name])
            }
            _ if pool.is_on_host() => vec![plain_slice(UsageCategory::Pinned, "used", totals.used)],
            _ => vec![plain_slice(UsageCategory::Used, "used", totals.used)],
        };
        slices.push(plain_slice(UsageCategory::Idle, "idle", totals.idle()));
        slices.push(plain_slice(UsageCategory::Free, "", scale.saturating_sub(totals.committed)));
        let lines = bar::lines(&slices, scale, width - 1, each - 1);
        canvas.lines(split_left(split_top(inside, row + 1).1, 1).1, &lines);
        canvas.target(inside, row, UserAction::SelectRow(index));
    }
}
