//! The settings of PyTorch's cache that are worth trying, and the least memory that each needs.

use gpumem_core::model::{Bytes, TorchSettings};
use gpumem_driver::PAGE;

use super::replay::{ReplayEnvironment, ReplayOutcome};
use super::row::WhatIfRow;
use super::workload::{AllocatorSetup, MemoryBounds, torch_fraction};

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

/// Returns each usual placement setting that differs from `own`, combined with the rest of its
/// settings and its limit.
pub fn placements(own: &AllocatorSetup) -> impl Iterator<Item = AllocatorSetup> {
    let (conf, limit) = (own.conf().unwrap_or_default(), own.limit());
    let others = USUAL.iter().map(|placing| TorchSettings::with_placement(conf, placing));
    others.filter(|it| !is_same(it, conf)).map(move |conf| AllocatorSetup::Torch { conf, limit })
}

/// Returns the setup without its limit, if it has one.
pub fn unlimited(own: &AllocatorSetup) -> Option<AllocatorSetup> {
    let conf = own.conf()?;
    let freer = TorchSettings::without_limits(conf);
    let conf = if is_same(&freer, conf) { own.limit().and(Some(conf.into()))? } else { freer };
    Some(AllocatorSetup::Torch { conf, limit: None })
}

/// Returns the most that the row's cache could commit in its environment.
fn ceiling(row: &WhatIfRow) -> Option<Bytes> {
    let ReplayEnvironment { workload, bounds, .. } = row.environment;
    let share = torch_fraction(row.setup.conf()?).zip(bounds.gpu).map(|(it, gpu)| gpu.scaled(it));
    let room = bounds.room.map(|room| room.saturating_sub(workload.most_outside));
    row.limit().or(share).into_iter().chain(room).min()
}

/// Replays the row with `limit` as the only bound on its cache.
fn replay_under(row: &WhatIfRow, limit: Option<Bytes>) -> Option<ReplayOutcome> {
    let conf = TorchSettings::without_limits(row.setup.conf()?);
    let bounds = MemoryBounds { room: None, ..row.environment.bounds };
    let environment = ReplayEnvironment { bounds, keeps_limits: false, ..row.environment };
    Some(environment.replay(row.cache, &AllocatorSetup::Torch { conf, limit }))
}

/// Whether `other` fails under a limit that `row` never reaches.
/// A replay ends at its first failure, so this is far quicker than finding both smallest limits.
pub fn clearly_needs_less(row: &WhatIfRow, other: &WhatIfRow) -> bool {
    let outcome = row.outcome.ample_limit.and_then(|limit| replay_under(other, Some(limit)));
    outcome.is_some_and(|outcome| !outcome.fits)
}

/// Finds by bisection the smallest limit under which a row fits. Fitting is not strictly monotonic
/// in the limit, but the result was replayed and does fit, and it agrees with the row's outcome
/// under its own ceiling.
pub fn smallest_limit(row: &WhatIfRow) -> Option<Bytes> {
    let ceiling = ceiling(row);
    let fits = |limit| replay_under(row, Some(limit)).is_some_and(|outcome| outcome.fits);
    let (workload, cache) = (row.environment.workload, row.recorded());
    let live_peak = if row.cache == 0 { workload.live_peak } else { Bytes::ZERO };
    let mut low = cache.peak_requested.max(live_peak);
    let unlimited = replay_under(row, None).filter(|outcome| outcome.fits)?.peak_committed.max(low);
    let lower = ceiling.filter(|&ceiling| row.outcome.fits && ceiling < unlimited);
    // The limit is tested against a whole segment even when fewer pages get mapped.
    let mut known = lower.into_iter().chain([unlimited, unlimited + cache.largest_request]);
    let mut high = known.find(|&limit| fits(limit))?;
    // If the request that failed was outside the cache, the ceiling is no lower bound: a limit
    // would have forced the cache to release memory.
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
