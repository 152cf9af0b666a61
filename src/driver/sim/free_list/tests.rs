use super::*;

impl BestFitList {
    /// Returns every hole, oldest first.
    pub fn all(&self) -> Vec<Extent> {
        self.overlapping(std::iter::once(Extent::EVERYWHERE))
    }
}

const CHUNK: Bytes = Bytes(8);
const WINDOW: Extent = Extent { start: Address(64), size: Bytes(480) };

/// The same rules, by going through every hole each time.
#[derive(Default)]
struct Exhaustive {
    backed: BestFitList,
    unbacked: BestFitList,
    mapped: ExtentSet,
}

impl Exhaustive {
    fn gather(&mut self) {
        for hole in std::mem::take(&mut self.backed).all() {
            self.unbacked.add(hole);
        }
    }

    fn sort_out(&mut self) {
        for hole in self.unbacked.all() {
            if self.mapped.missing_from(hole).is_empty() {
                self.unbacked.remove(hole.start);
                self.backed.add(hole);
            }
        }
    }

    /// Unmaps idle chunks, hole by hole, and gives their size.
    fn unmap(&mut self, wanted: Bytes, is_from_the_top: bool) -> Bytes {
        let mut holes = self.unbacked.all();
        holes.sort();
        if is_from_the_top {
            holes.reverse();
        }
        let mut idle = Vec::new();
        for hole in holes {
            let runs = Vec::from_iter(self.mapped.present_in(hole.narrowed(CHUNK)));
            idle.extend(runs.into_iter().rev());
        }
        let drawn = take_from_top(idle, wanted);
        for &run in &drawn {
            self.mapped.remove(run);
        }
        total(&drawn)
    }

    fn take_any(&mut self, size: Bytes, available: Bytes) -> Option<Extent> {
        self.gather();
        let mut served = self.unbacked.take_best(size).map(|start| Extent::new(start, size));
        if let Some(block) = served {
            let missing = self.mapped.missing_from(block.widened(CHUNK));
            let needed = total(&missing);
            let obtained = needed.min(self.unmap(needed, true) + available);
            for run in take_from_top(missing, obtained) {
                self.mapped.insert(run);
            }
            if obtained < needed {
                self.unbacked.add(block);
                served = None;
            }
        }
        self.sort_out();
        served
    }

    fn release(&mut self, keep: Bytes) -> Bytes {
        self.gather();
        let released = self.unmap(self.mapped.size().saturating_sub(keep), false);
        self.sort_out();
        released
    }
}

#[test]
fn looking_only_at_what_changed_leaves_the_same_holes_in_the_same_order() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut list = PoolFreeList::new(WINDOW, CHUNK);
        let mut model = Exhaustive { unbacked: BestFitList::of(WINDOW), ..Exhaustive::default() };
        let mut blocks = Vec::new();
        for _ in 0..400 {
            // Few sizes, so that holes are often equal and their order decides.
            let size = Bytes(random.u64(1..6) * 4);
            let chunks = CHUNK * random.u64(..4);
            match random.u8(..10) {
                0..2 => {
                    let start = list.take_backed(size);
                    assert_eq!(start, model.backed.take_best(size));
                    blocks.extend(start.map(|start| Extent::new(start, size)));
                }
                2..5 => {
                    let block = list.take_any(size, |wanted| wanted.min(chunks));
                    assert_eq!(block, model.take_any(size, chunks));
                    blocks.extend(block);
                }
                5..9 if !blocks.is_empty() => {
                    let block = blocks.swap_remove(random.usize(..blocks.len()));
                    list.add_backed(block);
                    model.backed.add(block);
                }
                _ => {
                    let keep = list.committed().saturating_sub(chunks);
                    assert_eq!(list.release(keep), model.release(keep));
                }
            }
            assert_eq!(list.backed.all(), model.backed.all());
            assert_eq!(list.unbacked.all(), model.unbacked.all());
            assert!(list.mapped.ranges().eq(model.mapped.ranges()));
        }
    }
}
