//! Compares a loop's iterations, and blames one whose input is far larger than usual, or inputs that
//! grow.

use gpumem_core::model::{
    Bytes, FastMap, FixKind, IterationPeak, OriginId, ReasonKind, ReportRow, ReportTable,
};
use itertools::Itertools;

use super::model::fixes_for_activations;
use super::search::{Candidate, Fix, ReasonSearch};
use crate::whatif::HistoryEdit;

/// Fewer iterations than this show no usual size.
const MIN_ITERATIONS: usize = 3;
/// Only this many of the last iterations are listed, and this many spread over the run compared.
const MOST_LISTED: usize = 200;
const MOST_COMPARED: usize = 256;
/// An iteration is an outlier from this many times the usual size. Batches vary in any healthy run,
/// so there it must be the second factor times every other.
const OUTLIER_FACTOR: f64 = 1.5;
const HEALTHY_OUTLIER_FACTOR: f64 = 4.0;
/// Inputs grow if this share of the iterations is no smaller than the one before, and the last is
/// this many times the first.
const RISING_SHARE: f64 = 0.9;
const GROWTH_FACTOR: f64 = 1.5;
/// The table has this many of the iterations just before the last.
const ROWS_BEFORE: usize = 2;

/// The largest request of each stack in one iteration.
type LargestRequests = FastMap<OriginId, Bytes>;

fn largest_requests(search: &ReasonSearch, iteration: usize) -> LargestRequests {
    let blocks = &search.blocks()[search.schedule.blocks_of(&search.iterations, iteration)];
    blocks
        .iter()
        .map(|block| (block.origin, block.size))
        .into_grouping_map()
        .max()
        .into_iter()
        .collect()
}

pub fn peaks(search: &ReasonSearch) -> Vec<IterationPeak> {
    let count = match search.case {
        Some(_) => search.iterations.index_of(search.focus).map_or(0, |index| index + 1),
        None => search.iterations.count(),
    };
    let peak = |iteration: usize| {
        let blocks = search.schedule.blocks_of(&search.iterations, iteration);
        let largest = blocks.clone().rev().max_by_key(|&it| search.blocks()[it].size)?;
        let size = search.blocks()[largest].size;
        let mut alike = blocks.clone().filter(|&it| search.blocks()[it].size == size);
        Some(IterationPeak {
            iteration: iteration + 1,
            peak_requested: blocks.map(|it| search.levels[search.blocks()[it].born]).max()?,
            largest_bytes: size,
            largest_shape: alike.find_map(|it| search.array_type(it)),
            largest_site: search.site(largest).to_string(),
        })
    };
    let focus = search.iterations.index_of(search.focus).filter(|&it| it + MOST_LISTED < count);
    focus.into_iter().chain(count.saturating_sub(MOST_LISTED)..count).filter_map(peak).collect()
}

/// Builds a table of the first, the median and the highest iteration, and of those just before that.
pub fn table(peaks: &[IterationPeak]) -> Option<ReportTable> {
    let by_peak = (0..peaks.len()).sorted_by_key(|&it| peaks[it].peak_requested).collect_vec();
    let (median, highest) = (*by_peak.get(peaks.len() / 2)?, *by_peak.last()?);
    let shown = [0, median].into_iter().chain(highest.saturating_sub(ROWS_BEFORE)..=highest);
    let row = |index: usize| {
        let peak = &peaks[index];
        let label = format!(
            "iteration {}{}",
            peak.iteration,
            if index == median { " (median)" } else { "" }
        );
        let shape = peak.largest_shape.as_ref().map(|it| format!(" {it}")).unwrap_or_default();
        let remark = format!("largest {}{shape} at {}", peak.largest_bytes, peak.largest_site);
        ReportRow { size: Some(peak.peak_requested), label, remark, is_part: false }
    };
    let rows = shown.sorted().dedup().map(row).collect();
    Some(ReportTable { title: "Peak of each iteration".into(), rows })
}

pub fn find(search: &mut ReasonSearch) -> Option<Candidate> {
    let now = search.iterations.index_of(search.focus).filter(|_| !search.blocks().is_empty())?;
    let count = if search.case.is_some() { now } else { search.iterations.count() };
    let compared = (0..count).step_by(count.div_ceil(MOST_COMPARED).max(1)).filter(|&it| it != now);
    let others = compared.map(|index| largest_requests(search, index)).collect_vec();
    let alive = search.unclaimed(search.schedule.blocks_of(&search.iterations, now));
    let current = largest_requests(search, now);

    // Only the stacks that most iterations share are compared, since other code has other sizes.
    let usual_size = |origin| {
        let sizes = others.iter().filter_map(|it| it.get(&origin).copied()).collect_vec();
        let is_common = sizes.len() >= MIN_ITERATIONS.max(others.len() / 2);
        Some((origin, Bytes::median(sizes.into_iter()).filter(|_| is_common)?))
    };
    let origins = alive.iter().map(|&index| search.blocks()[index].origin).unique();
    let usual: LargestRequests = origins.filter_map(usual_size).collect();
    let relative_size = |requests: &LargestRequests| {
        let sizes =
            usual.iter().map(|(origin, &usual)| requests.get(origin).copied().unwrap_or(usual));
        sizes.sum::<Bytes>().0 as f64 / usual.values().copied().sum::<Bytes>().0.max(1) as f64
    };
    let factor = relative_size(&current);
    let series = others.iter().map(relative_size).chain([factor]).collect_vec();
    let rises = series.iter().tuple_windows().filter(|(one, next)| next >= one).count();
    let distinct = series.iter().dedup().count();
    let is_growing = search.case.is_some()
        && distinct > MIN_ITERATIONS
        && rises as f64 >= others.len() as f64 * RISING_SHARE
        && factor >= series[0] * GROWTH_FACTOR;
    // A first iteration that fitted is a warm-up or a prompt's prefill.
    let is_outlier = match search.case {
        Some(_) => factor >= OUTLIER_FACTOR,
        None => {
            now > 0 && series.iter().rev().skip(1).all(|it| it * HEALTHY_OUTLIER_FACTOR <= factor)
        }
    };
    // If an iteration this large has come before and fitted, its size is not the reason.
    let is_largest = series.iter().filter(|&&it| it >= factor).count() == 1;
    (is_largest && (is_growing || is_outlier)).then_some(())?;

    let usual_of = |index: usize| {
        let block = &search.blocks()[index];
        usual.get(&block.origin).copied().filter(|&usual| usual < block.size)
    };
    let blocks = alive.into_iter().filter(|&index| usual_of(index).is_some()).collect_vec();
    let main = search.main_block(&blocks)?;
    let mut reason = search.reason_about(ReasonKind::Outlier, &blocks);
    let (site, size) = (search.site(main), search.blocks()[main].size);
    let shape = blocks
        .iter()
        .filter(|&&it| search.blocks()[it].size == size)
        .find_map(|&it| search.array_type(it));
    let shape = shape.map(|it| format!(" ({it})")).unwrap_or_default();
    let (number, origin) = (now + 1, search.blocks()[main].origin);
    let first = others.iter().find_map(|it| it.get(&origin))?;
    let text = if is_growing {
        reason.summary = format!(
            "The inputs grow from one iteration to the next: {site} asked for {first} at first, and \
             for {size}{shape} in iteration {number}."
        );
        format!("Cap the size of what reaches {site}: truncate it, or shrink the batch as it grows")
    } else {
        reason.summary = format!(
            "Iteration {number} asks for {factor:.1} times the usual memory: {site} asked for \
             {size}{shape}, against a median of {}.",
            usual[&origin]
        );
        format!("Skip, truncate or split the input of iteration {number}, and any other that large")
    };

    // Every block of the outlier shrinks, also at stacks that it had yet to reach. Growing inputs
    // are capped in every iteration.
    let start = search.schedule.blocks_of(&search.iterations, now).start;
    let end = if search.case.is_some() {
        search.blocks().len()
    } else {
        search.schedule.blocks_of(&search.iterations, now).end
    };
    let all_usual: LargestRequests = search.blocks()[start..end]
        .iter()
        .map(|it| it.origin)
        .unique()
        .filter_map(usual_size)
        .collect();
    let scale = |index: usize| {
        let block = &search.blocks()[index];
        let usual = all_usual.get(&block.origin).filter(|&&usual| usual < block.size)?;
        Some((index, usual.fraction_of(block.size)))
    };
    let scales = (if is_growing { 0 } else { start }..end).filter_map(scale).collect();
    let fix =
        Fix::estimated(FixKind::CapInputs, text, HistoryEdit { scales, ..Default::default() });
    // The large input may be meant, so after an OOM the ways to make room for it are offered too.
    let mut fixes = vec![fix];
    fixes.extend(search.case.map_or(Vec::new(), |_| fixes_for_activations(search, &blocks)));
    search.claim(&blocks);
    Some(Candidate::waste(reason, fixes))
}
