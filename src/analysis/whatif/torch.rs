//! The settings of PyTorch's cache that are worth trying, and the least memory that each needs.

use gpumem_core::model::{Bytes, TorchSettings};
use gpumem_driver::PAGE;

use super::replay::ReplayEnvironment;
use super::row::WhatIfRow;
use super::workload::{AllocatorSetup, MemoryBounds};

/// What is tried when no settings are asked about.
const USUAL: [&str; 6] = [
    "",
    "expandable_segments:True",
    "roundup_power2_divisions:4",
    "roundup_power2_divisions:16",
    "max_split_size_mb:128",
    "max_split_size_mb:512",
];
/// The search for a limit stops within 1% of the answer, because each step is a whole replay.
const PRECISION_PARTS: u64 = 100;
/// The search also stops at this gap. In a narrower one the midpoint, rounded up to a page, could
/// equal the upper end, and the search would never finish.
const NARROWEST_GAP: Bytes = Bytes(2 * PAGE.0);

pub fn is_same(conf: &str, other: &str) -> bool {
    TorchSettings::parse_lenient(conf).0 == TorchSettings::parse_lenient(other).0
}

/// Replays each usual placement setting, combined with the rest of the recorded settings and their
/// limit.
pub fn placement_rows(
    environment: ReplayEnvironment,
    cache: usize,
    conf: &str,
    limit: Option<Bytes>,
) -> Vec<WhatIfRow> {
    let others = USUAL.iter().map(|placing| TorchSettings::with_placement(conf, placing));
    let others = others.filter(|other| !is_same(other, conf));
    others
        .map(|conf| WhatIfRow::of(environment, cache, AllocatorSetup::Torch { conf, limit }))
        .collect()
}

/// Replays the recorded settings without their limit, if they have one and the GPU's room is known.
pub fn unlimited(
    environment: ReplayEnvironment,
    cache: usize,
    conf: &str,
    limit: Option<Bytes>,
) -> Option<WhatIfRow> {
    let freer = TorchSettings::without_limits(conf);
    let conf = if is_same(&freer, conf) { limit.and(Some(conf.into()))? } else { freer };
    environment.bounds.room?;
    Some(WhatIfRow::of(environment, cache, AllocatorSetup::Torch { conf, limit: None }))
}

/// Returns the most that the row's cache could commit in this environment.
fn ceiling(environment: ReplayEnvironment, row: &WhatIfRow) -> Option<Bytes> {
    let fraction = TorchSettings::parse_lenient(row.conf()?).0.fraction;
    let share = fraction.zip(environment.bounds.gpu).map(|(fraction, gpu)| gpu.scaled(fraction));
    let room =
        environment.bounds.room.map(|room| room.saturating_sub(environment.workload.most_outside));
    row.limit().or(share).into_iter().chain(room).min()
}

/// Finds by bisection the smallest limit under which a row fits. Fitting is not strictly monotonic
/// in the limit, but the result was replayed and does fit, and it agrees with the row's outcome
/// under its own ceiling.
pub fn smallest_limit(environment: ReplayEnvironment, row: &WhatIfRow) -> Option<Bytes> {
    let AllocatorSetup::Torch { conf, .. } = &row.setup else { return None };
    let conf = TorchSettings::without_limits(conf);
    let ceiling = ceiling(environment, row);
    let bounds = MemoryBounds { room: None, ..environment.bounds };
    let environment = ReplayEnvironment { bounds, keeps_limits: false, ..environment };
    let under =
        |limit| environment.replay(row.cache, &AllocatorSetup::Torch { conf: conf.clone(), limit });
    let fits = |limit| under(Some(limit)).fits;
    let cache = &environment.workload.caches[row.cache];
    let unlimited = Some(under(None)).filter(|outcome| outcome.fits)?.peak_committed;
    let mut low = cache.peak_requested;
    if row.cache == 0 {
        low = low.max(environment.workload.live_peak);
    }
    let unlimited = unlimited.max(low);
    let lower = ceiling.filter(|&ceiling| row.outcome.fits && ceiling < unlimited);
    // The limit is tested against a whole segment even when fewer pages get mapped.
    let known = lower.into_iter().chain([unlimited, unlimited + cache.largest_request]);
    let mut high = known.into_iter().find(|&limit| fits(limit))?;
    // If the request that failed was outside the cache, the ceiling is no lower bound: a limit
    // would have forced the cache to release memory.
    let workload = environment.workload;
    let was_short = !row.outcome.fits
        && (workload.failure.is_none() || workload.failed_cache() == Some(row.cache));
    if let Some(failed) = ceiling.filter(|&ceiling| was_short && ceiling < high) {
        low = low.max(failed);
    }
    while high.saturating_sub(low) > (high / PRECISION_PARTS).max(NARROWEST_GAP) {
        let middle = (low + (high - low) / 2).round_up(PAGE);
        if fits(middle) {
            high = middle;
        } else {
            low = middle;
        }
    }
    Some(high)
}
