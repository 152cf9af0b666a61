//! Growth at the end of a lab's run, asked for after every step at the cost of that step's events.

use std::ops::Range;

use gpumem_core::model::{Bytes, Finding, Kind, ObjectId, PoolKind, Symbol, Totals};
use gpumem_core::store::Track;

use super::floors::{self, FEWEST_ALLOCATIONS, SLICES, Survivors};
use super::{LONGEST_SCAN, MEMORIES, SMALLEST_RISE, allocates, each_memory};
use crate::query::Ranking;

/// A figure for each of `MEMORIES`.
type Amounts = [Bytes; MEMORIES.len()];

fn lower(one: Amounts, other: Amounts) -> Amounts {
    std::array::from_fn(|memory| one[memory].min(other[memory]))
}

/// The amounts after each event, then the lower of each two of those, and so on.
#[derive(Default)]
struct Lows(Vec<Vec<Amounts>>);

impl Lows {
    fn len(&self) -> usize {
        self.0.first().map_or(0, Vec::len)
    }

    fn push(&mut self, mut amounts: Amounts) {
        for level in &mut self.0 {
            level.push(amounts);
            if !level.len().is_multiple_of(2) {
                return;
            }
            amounts = lower(level[level.len() - 2], amounts);
        }
        self.0.push(vec![amounts]);
    }

    fn over(&self, events: Range<usize>) -> Option<Amounts> {
        let mut lowest = *self.0.first()?[events.clone()].first()?;
        let Range { mut start, mut end } = events;
        for level in &self.0 {
            if start >= end {
                break;
            }
            // What lies between the ends is left to the next level.
            lowest = lower(lowest, lower(level[start], level[end - 1]));
            start = start.div_ceil(2);
            end /= 2;
        }
        Some(lowest)
    }
}

pub struct RunningGrowth {
    totals: Totals,
    lows: Lows,
    /// The events of the first few.
    allocations: Vec<usize>,
    /// The regions and indexes of pinned pools, which are few.
    staging: Vec<ObjectId>,
    /// For each memory, one for each of its windows.
    survivors: [[Ranking; 2]; MEMORIES.len()],
}

impl Default for RunningGrowth {
    fn default() -> Self {
        Self {
            totals: Totals::default(),
            lows: Lows::default(),
            allocations: Vec::new(),
            staging: Vec::new(),
            survivors: MEMORIES.map(|memory| std::array::from_fn(|_| Ranking::new(memory.kind))),
        }
    }
}

impl RunningGrowth {
    fn catch_up(&mut self, track: &Track) {
        for index in self.lows.len()..track.len() {
            let (old, new) = track.versions(index);
            self.totals.replace(old, new);
            self.lows.push(MEMORIES.map(|memory| (memory.of_totals)(&self.totals)));
            if self.allocations.len() < FEWEST_ALLOCATIONS
                && index < LONGEST_SCAN
                && allocates(track, index)
            {
                self.allocations.push(index);
            }
            match (old, new) {
                (None, Some(new))
                    if new.kind != Kind::Staging
                        && track.pool_kind(new.pool) == Some(PoolKind::XlaHost) =>
                {
                    self.staging.push(new.id);
                }
                (Some(old), None) if matches!(old.kind, Kind::Pinned | Kind::Host) => {
                    self.staging.retain(|&id| id != old.id);
                }
                _ => {}
            }
        }
    }

    /// What `growth_so_far` gives. The track must be the same each time, and never thinned.
    pub fn findings(&mut self, track: &Track) -> Vec<Finding> {
        self.catch_up(track);
        if self.allocations.len() < FEWEST_ALLOCATIONS {
            return Vec::new();
        }
        let windows = floors::windows(self.allocations[0]..track.len()).map(|window| {
            let lows = (0..SLICES).filter_map(|it| self.lows.over(floors::slice(&window, it)));
            (lows.collect::<Vec<_>>(), floors::after_warm_up(&window))
        });
        let windows: Vec<_> = windows.collect();
        each_memory(|number, memory| {
            let mut with_rankings = windows.iter().zip(&mut self.survivors[number]);
            let (rise, since, ranking) = with_rankings.find_map(|((lows, since), ranking)| {
                let lows: Vec<_> = lows.iter().map(|amounts| amounts[number]).collect();
                Some((floors::steady_rise(&lows, SMALLEST_RISE)?, *since, ranking))
            })?;
            let regions = self.staging.iter().filter_map(|&id| track.latest().object(id));
            if floors::is_from_staging(memory, rise, regions.filter(|it| it.born >= since)) {
                return None;
            }
            let ranked = ranking.at_end(track, since, Symbol::default());
            let survivors = Survivors::new(rise, ranked.size(), ranked.all(), ranked.repeated());
            Some(survivors.finding(memory, rise))
        })
    }
}
