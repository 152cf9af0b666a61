//! The main answers, held against figures that are worked out by hand for one short script.

mod indexes;
mod layout;
mod owners;
mod ranges;
mod trends;

use gpumem_core::model::{Bytes, EventId, UsageCategory};
use gpumem_core::store::Track;
use gpumem_sandbox::testing::played;

use super::{account, lifetimes, track_figures};

/// PyTorch's cache puts a, b and c in one segment of 20 MiB, and gives d its own. Freeing b leaves
/// 74 MiB used of 84 MiB committed, after a peak of 78 MiB.
const SCRIPT: &str = "pool p kind=torch; alloc a 2MiB pool=p; alloc b 4MiB pool=p; \
    alloc c 8MiB pool=p; alloc d 64MiB pool=p; free b";

fn scripted() -> Track {
    played("h100", SCRIPT).track().clone()
}

#[test]
fn an_account_divides_the_whole_gpu() {
    let session = played("h100", &format!("limit device 2GiB; {SCRIPT}"));
    let moment = session.track().latest();
    let gpu = account(moment).gpu;
    let context = moment.reading().context.unwrap();
    assert_eq!(gpu.total, Some(Bytes::mib(2048)));
    assert_eq!(
        [UsageCategory::Used, UsageCategory::Idle].map(|it| gpu.size_of(it)),
        [74, 10].map(Bytes::mib)
    );
    assert_eq!(
        (gpu.size_of(UsageCategory::Context), gpu.size_of(UsageCategory::Others)),
        (context, Bytes::ZERO)
    );
    assert_eq!(gpu.free, Some(Bytes::mib(2048 - 84) - context));
}

#[test]
fn the_figures_tell_the_peak_from_the_end() {
    let figures = track_figures(&scripted());
    assert_eq!(figures.allocations, Some(4));
    let sizes = [figures.peak_used, figures.final_used, figures.peak_committed];
    assert_eq!(sizes, [78, 74, 84].map(|size| Some(Bytes::mib(size))));
}

#[test]
fn lifetimes_have_freed_blocks_only_if_they_were_made_in_view() {
    let track = scripted();
    let listed = |in_view, most| {
        let found = lifetimes(track.latest(), in_view, most);
        let lives = found.lifetimes.iter().map(|life| {
            assert_eq!(life.is_alive, life.end.is_none());
            (track.names.text(life.made.object.name), life.is_alive)
        });
        (lives.collect::<Vec<_>>(), found.count)
    };
    assert_eq!(listed(track.all(), 3), (vec![("d", true), ("c", true), ("b", false)], 4));
    assert_eq!(
        listed(EventId::FIRST..EventId::FIRST, 9),
        (vec![("d", true), ("c", true), ("a", true)], 3)
    );
}
