//! Breaks a predicted peak down into its fixed and growing parts, by role and by site.

use std::cmp::Reverse;
use std::hash::Hash;

use gpumem_core::model::{Bytes, FastMap, OwnerGrowth, Role};
use gpumem_core::store::LiveObject;
use strum::EnumCount;

use super::SizePredictor;
use super::growth::GrowthScenario::{Likely, Most};
use super::plan::ScalableBlock;
use crate::query::Site;

const MOST_SITES: usize = 5;

impl SizePredictor {
    fn at_peak(&self, size: u64) -> impl Iterator<Item = &ScalableBlock> {
        let peak = self.plan.peak_at(size, Likely);
        self.plan.blocks.iter().filter(move |planned| peak.includes(&planned.block))
    }

    fn growers<K: Eq + Hash + ToString>(
        &self,
        size: u64,
        key: impl Fn(&ScalableBlock) -> Option<K>,
    ) -> Vec<OwnerGrowth> {
        let mut sums = FastMap::<K, [Bytes; 3]>::default();
        for planned in self.at_peak(size) {
            let Some(key) = key(planned) else { continue };
            for (sum, size) in sums.entry(key).or_default().iter_mut().zip([0, size, size + 1]) {
                *sum += planned.growth.at(size, Likely);
            }
        }
        let grower = |(key, [fixed, bytes, next]): (K, [Bytes; 3])| OwnerGrowth {
            owner: key.to_string(),
            bytes,
            fixed: fixed.min(bytes),
            per_unit: next.saturating_sub(bytes),
        };
        sums.into_iter().map(grower).collect()
    }

    pub(super) fn total_growth(&self, size: u64) -> OwnerGrowth {
        self.growers(size, |_| Some("in all")).pop().unwrap_or_default()
    }

    pub(super) fn by_role(&self, size: u64) -> Option<Vec<OwnerGrowth>> {
        let mut roles = self.growers(size, |planned| planned.block.role);
        roles.retain(|role| !role.bytes.is_zero());
        roles.sort_by_key(|role| (Reverse(role.bytes), role.owner.clone()));
        self.run().analysis.has_roles().then_some(roles)
    }

    pub(super) fn fastest_growing_sites(&self, size: u64) -> Vec<OwnerGrowth> {
        let run = self.run();
        let track = run.track();
        let site = |&ScalableBlock { block, is_guess, .. }: &_| match track.object_at(block.born) {
            _ if is_guess => Some(Site::Named("the rest of the pass, guessed")),
            Some(object) => Some(run.analysis.site(track, LiveObject { object, born: block.born })),
            None => run.analysis.oom_site(track, block.born, block.origin).map(|it| it.site),
        };
        let mut sites = self.growers(size, site);
        sites.retain(|site| !site.per_unit.is_zero());
        sites.sort_by_key(|site| (Reverse(site.per_unit), site.owner.clone()));
        sites.truncate(MOST_SITES);
        sites
    }

    pub(super) fn roles_at_peak(&self, size: u64) -> [Bytes; Role::COUNT] {
        let mut roles = [Bytes::ZERO; Role::COUNT];
        for ScalableBlock { block, growth, .. } in self.at_peak(size) {
            roles[block.role.unwrap_or(Role::Other) as usize] += growth.at(size, Likely);
        }
        roles
    }

    /// Returns the largest share of the peak whose growth may be uncertain, not counting kernels'
    /// workspaces.
    pub(super) fn doubtful_share(&self, size: u64) -> f64 {
        let peak = self.plan.peak_at(size, Most);
        let is_workspace = |it: &ScalableBlock| it.block.is_scratch && !self.run().is_xla();
        let counts = |it: &&ScalableBlock| {
            peak.includes(&it.block) && it.growth.is_doubtful && !is_workspace(it)
        };
        let doubtful = self.plan.blocks.iter().filter(counts).map(|it| it.growth.at(size, Most));
        doubtful.sum::<Bytes>().fraction_of(peak.bytes)
    }
}
