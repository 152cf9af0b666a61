//! Builds the timeline's lanes: the stacked values of every column, the limit lines, and the OOM
//! markers.

use std::time::Duration;

use gpumem_core::model::{
    Bytes, CapacityKind, EventId, MemoryAccount, ObjectKind, OomGauge, Reading, UsageCategory,
};
use gpumem_core::store::{Moment, Track};

use super::account::sampled_parts;
use super::bands::{OwnerBand, OwnerBands};
use super::external_memory::{sampled_external_memory, sandbox_external_memory};
use super::series::{self, ColumnTotals, TimelineColumn};
use super::slices::SliceOwner;

/// A pool's limit is drawn as the whole lane's limit if the pool has held this share of all
/// committed memory.
const DOMINANT_SHARE: f64 = 0.9;
/// A limit is drawn if it is at most this many times the highest column. A higher one would flatten
/// the chart.
const NEAR: u64 = 3;

/// The quantity that one lane of the timeline plots, such as device memory or pinned host memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum LaneKind {
    Device,
    /// Device memory as a polling monitor would show it.
    #[strum(to_string = "a monitor")]
    Monitor,
    Pinned,
    Host,
    Addresses,
    #[strum(to_string = "other processes")]
    Others,
}

/// The layers of one column of a stacked chart, from the bottom up, each with its owner and size.
pub type StackedColumn = Vec<(SliceOwner, Bytes)>;

fn top(stack: &StackedColumn) -> Bytes {
    stack.iter().map(|&(_, size)| size).sum()
}

/// A labelled horizontal line in a timeline lane that marks a capacity or a limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LimitLine {
    pub label: &'static str,
    pub size: Bytes,
}

/// A request that failed with an OOM, as a timeline lane draws it: the range that it would have
/// occupied.
pub struct OomMarker {
    pub event: EventId,
    pub start: Bytes,
    pub end: Bytes,
    pub request: Bytes,
    /// The limit that the request had to stay under.
    pub bound: Bytes,
}

/// One stacked chart in the timeline, with its limit lines and OOM markers.
pub struct Lane {
    pub measure: LaneKind,
    /// The layers of each column.
    pub stacks: Vec<StackedColumn>,
    /// The limit lines, lowest first.
    pub limits: Vec<LimitLine>,
    pub ooms: Vec<OomMarker>,
}

impl Lane {
    pub fn highest(&self) -> Bytes {
        self.stacks.iter().map(top).max().unwrap_or_default()
    }

    pub fn top_at(&self, column: usize) -> Bytes {
        top(&self.stacks[column])
    }

    pub fn has(&self, holding: SliceOwner) -> bool {
        self.stacks.iter().flatten().any(|&(held, size)| held == holding && !size.is_zero())
    }

    /// Returns the value that the lane's axis must reach. A disproportionately large failed request
    /// is cut off.
    pub fn axis_max(&self) -> Bytes {
        let highest = self.highest();
        let ceilings = self.limits.iter().map(|ceiling| ceiling.size);
        let nearest = ceilings.min().filter(|&size| size <= highest * NEAR);
        let requests = self.ooms.iter().map(|it| it.end.min(it.bound + it.bound / 2));
        requests.chain(nearest).fold(highest, Ord::max)
    }
}

/// The data from which the timeline's lanes are built.
pub struct LaneInputs<'a> {
    /// The moment at the cursor, whose limits are drawn.
    pub moment: Moment<'a>,
    pub account: &'a MemoryAccount,
    pub bands: Option<&'a OwnerBands>,
    pub columns: &'a [TimelineColumn],
    pub totals: &'a [ColumnTotals],
    /// The event of each OOM, with the gauge of the resource that ran out.
    pub oom_gauges: &'a [(EventId, OomGauge)],
}

fn share(share: UsageCategory, size: Option<Bytes>) -> (SliceOwner, Bytes) {
    (SliceOwner::Share(share), size.unwrap_or_default())
}

fn limit_line(word: &'static str, size: Option<Bytes>) -> Option<LimitLine> {
    size.map(|size| LimitLine { label: word, size })
}

/// Stacks `own` on top of `outside`, and trims `outside` if together they exceed the GPU's
/// capacity. It is known only from samples, which are from other instants than the column's peak.
fn stack_within_capacity(
    gpu: Option<Bytes>,
    mut outside: StackedColumn,
    own: StackedColumn,
) -> StackedColumn {
    let mut excess = gpu.map_or(Bytes::ZERO, |gpu| (top(&outside) + top(&own)).saturating_sub(gpu));
    for (_, size) in &mut outside {
        let cut = excess.min(*size);
        *size -= cut;
        excess -= cut;
    }
    [outside, own].concat()
}

/// Corrects a column's used memory with the figure from an OOM. An allocator that is only polled
/// may have used more at the OOM than at its last poll.
fn restate_used(stack: &mut StackedColumn, gauge: &OomGauge) {
    let stated = gauge
        .parts
        .iter()
        .filter(|part| part.category == UsageCategory::Used)
        .map(|part| part.size);
    let seen = stack.iter().filter(|layer| matches!(layer.0, SliceOwner::Band(_))).map(|it| it.1);
    let missed = stated.sum::<Bytes>().saturating_sub(seen.sum());
    if let Some(idle) =
        stack.iter().position(|layer| layer.0 == SliceOwner::Share(UsageCategory::Idle))
    {
        let missed = missed.min(stack[idle].1);
        stack[idle].1 -= missed;
        stack.insert(idle, (SliceOwner::Band(OwnerBand::REST), missed));
    }
}

/// Returns the limit of the allocator that holds nearly all of the track's memory, if that limit is
/// below the GPU's capacity.
pub fn allocator_limit(moment: Moment) -> Option<Bytes> {
    let track = moment.track;
    let all = track.highest().committed;
    let mut dominant = moment
        .pools()
        .filter(|pool| track.tally(pool.name).peak.committed >= all.scaled(DOMINANT_SHARE));
    let limit = dominant.find_map(|pool| pool.limit.filter(|_| !pool.is_on_host()))?;
    moment.device_total().is_none_or(|gpu| limit < gpu).then_some(limit)
}

/// Returns the total size of the objects of one kind after each event that changed it.
fn size_over_time(track: &Track, kind: ObjectKind) -> Vec<(EventId, Bytes)> {
    let mut held = Bytes::ZERO;
    let mut changes = Vec::new();
    for id in track.ids(track.all()) {
        let (old, new) = track.versions(id);
        if new.or(old).is_some_and(|object| object.kind == kind) {
            held = held - old.map_or(Bytes::ZERO, |old| old.size)
                + new.map_or(Bytes::ZERO, |new| new.size);
            changes.push((id, held));
        }
    }
    changes
}

impl LaneInputs<'_> {
    fn track(&self) -> &Track {
        self.moment.track
    }

    fn each(
        &self,
        stack: impl Fn(&TimelineColumn, &ColumnTotals) -> StackedColumn,
    ) -> Vec<StackedColumn> {
        self.columns.iter().zip(self.totals).map(|(column, height)| stack(column, height)).collect()
    }

    /// Returns the column's reading: that of its last step in the sandbox, or else the sample in
    /// which `figure` is highest.
    fn reading(&self, column: &TimelineColumn, figure: fn(&Reading) -> Option<Bytes>) -> Reading {
        let track = self.track();
        match track.step_before(column.events.end) {
            Some(step) => step.reading,
            None => series::highest_reading(track, &column.times, figure),
        }
    }

    /// Returns the layers of this process's allocations: the owners at the column's peak, then idle
    /// memory.
    fn own(&self, height: &ColumnTotals) -> StackedColumn {
        let track = self.track();
        let high = height.span.high;
        if !track.has_detail(height.peak) {
            return vec![
                (SliceOwner::Outlined, high.used),
                share(UsageCategory::Idle, Some(high.idle())),
            ];
        }
        let mut sums = self.bands.map(|bands| bands.at(track, height.peak)).unwrap_or_default();
        let unowned = high.used.saturating_sub(sums.into_iter().sum());
        sums[OwnerBand::REST.index()] += unowned;
        let order = self.bands.into_iter().flat_map(OwnerBands::in_order);
        let mut stack: StackedColumn =
            order.map(|band| (SliceOwner::Band(band), sums[band.index()])).collect();
        stack.push(share(UsageCategory::Idle, Some(high.idle())));
        stack
    }

    /// Returns each column's layers of external memory: other processes, then what this process
    /// holds beside its allocations.
    fn external(&self) -> Vec<StackedColumn> {
        let track = self.track();
        let is_exact = track.info.covers.has_exact_readings();
        let over_time = |kind| if is_exact { size_over_time(track, kind) } else { Vec::new() };
        let [started, managed] = [ObjectKind::Other, ObjectKind::Managed].map(over_time);
        self.each(|column, _| {
            let end = column.events.end;
            let size = |changes: &[(EventId, Bytes)]| {
                let known = &changes[..changes.partition_point(|&(id, _)| id < end)];
                known.last().map_or(Bytes::ZERO, |&(_, size)| size)
            };
            let beside = if is_exact {
                let reading = self.reading(column, |reading| reading.device_used);
                let committed = track.totals_at(end).committed;
                sandbox_external_memory(track, &reading, committed, size(&started), || {
                    size(&managed)
                })
            } else {
                // The tracer has already left managed memory out of its figure for other processes.
                sampled_external_memory(track, Some(column.times.end), Bytes::default)
            };
            let [context, unattributed, others, unknown] = beside.parts();
            let layers = [others, unknown, context, unattributed];
            layers.map(|part| share(part.category, Some(part.size))).into()
        })
    }

    fn lane(
        &self,
        measure: LaneKind,
        stacks: Vec<StackedColumn>,
        ceilings: &[Option<LimitLine>],
    ) -> Lane {
        let mut lane = Lane {
            measure,
            stacks,
            limits: ceilings.iter().flatten().copied().collect(),
            ooms: Vec::new(),
        };
        for (id, gauge) in self.oom_gauges {
            let column = self.columns.iter().position(|column| column.events.contains(id));
            let Some(column) = column else { continue };
            let belongs = match gauge.capacity {
                CapacityKind::Gpu | CapacityKind::InReach | CapacityKind::Limit => LaneKind::Device,
                CapacityKind::Addresses => LaneKind::Addresses,
                CapacityKind::Pinned => LaneKind::Pinned,
                CapacityKind::Host => LaneKind::Host,
            };
            let Some(request) = gauge.request.filter(|_| belongs == measure) else { continue };
            let (mut start, mut end, mut bound) =
                (gauge.request_span.start, gauge.request_span.end, gauge.total);
            let is_drawn = lane.limits.iter().any(|ceiling| ceiling.size == bound);
            if !is_drawn && gauge.capacity == CapacityKind::Limit {
                // The limit belongs to one pool among several, whose memory is stacked on top of
                // the others'.
                let base = lane.top_at(column).saturating_sub(gauge.taken());
                [start, end, bound] = [start, end, bound].map(|height| height + base);
            } else if !is_drawn {
                lane.limits.push(LimitLine { label: gauge.total_label(), size: bound });
            }
            if measure == LaneKind::Device {
                restate_used(&mut lane.stacks[column], gauge);
            }
            lane.ooms.push(OomMarker { event: *id, start, end, request, bound });
        }
        lane.limits.sort_by_key(|ceiling| ceiling.size);
        lane
    }

    /// Builds the device lane. It includes external memory if the GPU's capacity is the effective
    /// limit; otherwise other processes get a lane of their own.
    fn device(&self) -> Vec<Lane> {
        let track = self.track();
        let gpu = self.account.gpu.total;
        let (own, outside) = if track.info.covers.blocks {
            (self.each(|_, height| self.own(height)), self.external())
        } else {
            self.sampled_device()
        };
        let stated =
            self.oom_gauges.iter().find(|(_, gauge)| gauge.capacity == CapacityKind::Limit);
        let stated = stated
            .map(|(_, gauge)| gauge.total)
            .filter(|_| !track.info.covers.has_exact_readings());
        let has_filled_gpu =
            self.oom_gauges.iter().any(|(_, gauge)| gauge.capacity == CapacityKind::Gpu);
        let limit = allocator_limit(self.moment).or(stated);
        let ceilings = [limit_line("limit", limit), limit_line("GPU", gpu)];
        let highest = own.iter().map(top).max().unwrap_or_default();
        let is_near_gpu = gpu.is_some_and(|gpu| gpu <= highest * NEAR);
        if has_filled_gpu || (limit.is_none() && (is_near_gpu || track.info.covers.is_rerunnable()))
        {
            let stacks = outside
                .into_iter()
                .zip(own)
                .map(|(below, own)| stack_within_capacity(gpu, below, own));
            return vec![self.lane(LaneKind::Device, stacks.collect(), &ceilings[1..])];
        }
        let (mut own, mut others) = (own, outside);
        for (own, others) in own.iter_mut().zip(&mut others) {
            others.retain(|&(holding, _)| holding != SliceOwner::Share(UsageCategory::Context));
            own.extend(
                others.pop_if(|layer| layer.0 == SliceOwner::Share(UsageCategory::Unattributed)),
            );
        }
        vec![self.lane(LaneKind::Device, own, &ceilings), self.lane(LaneKind::Others, others, &[])]
    }

    /// Returns the layers of this process and of the others from samples alone, for tracks whose
    /// allocations are not traced.
    fn sampled_device(&self) -> (Vec<StackedColumn>, Vec<StackedColumn>) {
        let stacks = self.each(|column, _| {
            let figure = |reading: &Reading| reading.process_device.or(reading.device_used);
            let parts = sampled_parts(&self.reading(column, figure));
            parts.into_iter().map(|part| share(part.category, Some(part.size))).collect()
        });
        let is_own =
            |layer: &(SliceOwner, Bytes)| layer.0 != SliceOwner::Share(UsageCategory::Others);
        stacks.into_iter().map(|stack| stack.into_iter().partition(is_own)).unzip()
    }

    fn host(&self) -> [Lane; 2] {
        let host = self.account.host;
        let covers = self.track().info.covers;
        let pinned = |column: &TimelineColumn, height: &ColumnTotals| match covers.host {
            true => Some(height.span.high.pinned),
            false => self.reading(column, |reading| reading.pinned).pinned,
        };
        let resident = self.each(|column, height| {
            let pinned = pinned(column, height);
            let sampled = self.reading(column, |reading| reading.host_rss).host_rss;
            let all = height.span.high.host.max(sampled.unwrap_or_default());
            let pageable = all.saturating_sub(pinned.unwrap_or_default());
            vec![share(UsageCategory::Pinned, pinned), share(UsageCategory::Host, Some(pageable))]
        });
        let pinned =
            self.each(|column, height| vec![share(UsageCategory::Pinned, pinned(column, height))]);
        [
            self.lane(LaneKind::Pinned, pinned, &[limit_line("limit", host.pinned_limit)]),
            self.lane(LaneKind::Host, resident, &[limit_line("host", host.total)]),
        ]
    }

    fn addresses(&self) -> Lane {
        let stacks = self.each(|column, height| {
            let sampled = self.reading(column, |reading| reading.address_space).address_space;
            let seen = height.span.high.reserved;
            let is_known = self.track().info.covers.samples;
            vec![share(
                UsageCategory::Reserved,
                is_known.then(|| seen.max(sampled.unwrap_or_default())),
            )]
        });
        let addresses = self.account.addresses;
        let bound =
            limit_line("limit", addresses.limit).or(limit_line("all addresses", addresses.space));
        self.lane(LaneKind::Addresses, stacks, &[bound])
    }

    /// Returns all lanes, starting with the device's. Any of them may be empty.
    pub fn lanes(&self) -> Vec<Lane> {
        let mut lanes = self.device();
        lanes.extend(self.host());
        lanes.push(self.addresses());
        lanes
    }

    /// Returns the lane that a monitor would show if it polled device memory once per `period` and
    /// held each value.
    pub fn monitored(&self, period: Duration) -> Lane {
        let track = self.track();
        let stacks = self.each(|column, _| {
            let position =
                track.position_at(series::last_poll_time(track, column.times.end, period));
            let step = track.step_before(position);
            let context = step.and_then(|step| step.reading.context).unwrap_or_default();
            vec![share(UsageCategory::Unknown, Some(context + track.totals_at(position).committed))]
        });
        self.lane(LaneKind::Monitor, stacks, &[limit_line("GPU", self.account.gpu.total)])
    }
}
