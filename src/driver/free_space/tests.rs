use gpumem_core::model::{coalesce, holes};

use super::*;

#[test]
fn it_finds_what_trying_every_address_finds() {
    const SIZE: u64 = 300;
    let bounds = Extent::new(Address::NULL, Bytes(SIZE));
    let mut random = fastrand::Rng::with_seed(1);
    let mut space = FreeSpace::new(bounds);
    let mut is_taken = [false; SIZE as usize];
    for _ in 0..2000 {
        let extent = Extent::new(Address(random.u64(..SIZE)), Bytes(random.u64(..20)));
        let takes = random.bool();
        let inside = extent.intersection(bounds);
        is_taken[inside.start.0 as usize..inside.end().0 as usize].fill(takes);
        if takes {
            space.occupy(extent);
        } else {
            space.release(extent);
        }
        let bytes = (0..SIZE).filter(|&byte| is_taken[byte as usize]);
        let taken = coalesce(bytes.map(|byte| Extent::new(Address(byte), Bytes(1))));
        let free = holes(bounds, &taken);
        assert_eq!(space.taken_in(bounds), taken);
        assert_eq!(space.size(), free.iter().map(|hole| hole.size).sum());
        assert_eq!(space.largest(), free.iter().map(|hole| hole.size).max());

        let edge = Address(random.u64(..SIZE));
        let size = Bytes(random.u64(1..25));
        let alignment = Bytes(1 << random.u8(..4));
        let starts = (0..SIZE).step_by(alignment.0 as usize).map(Address);
        let fits: Vec<_> = starts
            .filter(|&start| free.iter().any(|hole| hole.covers(Extent::new(start, size))))
            .collect();
        let lowest = fits.iter().copied().find(|&start| start >= edge);
        let highest = fits.iter().copied().rfind(|&start| start + size <= edge);
        assert_eq!(space.lowest_fit(edge, size, alignment), lowest);
        assert_eq!(space.highest_fit(edge, size, alignment), highest);
    }
}
