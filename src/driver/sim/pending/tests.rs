use super::*;

const WINDOW: Extent = Extent { start: Address(64), size: Bytes(4096) };
const STREAMS: usize = 3;

/// The same rules for one stream, by going through every free each time.
#[derive(Default)]
struct Exhaustive {
    holes: BestFitList,
    frees: Vec<(Time, Extent)>,
}

impl Exhaustive {
    fn waiting(&self, now: Time) -> Vec<Extent> {
        coalesce(self.frees.iter().filter(|&&(time, _)| time > now).map(|&(_, block)| block))
    }

    fn hand_over(&mut self, free: &mut PoolFreeList, now: Time) {
        let waiting = self.waiting(now);
        for hole in std::mem::take(&mut self.holes).all().into_iter().rev() {
            let have_run = holes(hole, &waiting);
            for part in holes(hole, &have_run) {
                self.holes.add(part);
            }
            for part in have_run {
                free.add_backed(part);
            }
        }
    }

    fn take_finished(&mut self, size: Bytes, now: Time) -> Option<Address> {
        let waiting = self.waiting(now);
        let serves = |hole: &Extent| hole.size >= size && holes(*hole, &waiting) == [*hole];
        let hole = self.holes.all().into_iter().filter(serves).min_by_key(|hole| hole.size)?;
        Some(self.holes.take(hole, size))
    }
}

#[test]
fn looking_only_at_frees_that_have_run_hands_out_the_same_addresses() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut pending = PoolPendingFrees::default();
        let mut model: [Exhaustive; STREAMS] = Default::default();
        let [mut free, mut model_free] = [(); 2].map(|()| PoolFreeList::new(WINDOW, Bytes(8)));
        let mut busy_until = [Time(0); STREAMS];
        let mut now = Time(0);
        let mut blocks = Vec::new();
        for step in 0..500 {
            // Few sizes, so that holes are often equal and their order decides.
            let size = Bytes(random.u64(1..3));
            let stream = random.usize(..STREAMS).min(random.usize(..STREAMS));
            let mut starts = [None; 2];
            match if step < 100 { 0 } else { random.u8(..12) } {
                0 => {
                    starts = [&mut free, &mut model_free]
                        .map(|list| Some(list.take_any(size, |wanted| wanted)?.start));
                }
                1 => starts = [&mut free, &mut model_free].map(|list| list.take_backed(size)),
                2 => starts = [pending.take_own(stream, size), model[stream].holes.take_best(size)],
                3 | 4 => {
                    let expected = model.iter_mut().find_map(|it| it.take_finished(size, now));
                    starts = [pending.take_finished(size, now), expected];
                }
                5 => {
                    let only = random.bool().then_some(stream);
                    pending.collect_into(only, &mut free, now);
                    for queue in &mut model[only.map_or(0..STREAMS, |only| only..only + 1)] {
                        queue.hand_over(&mut model_free, now);
                    }
                }
                6 => now = Time(now.0 + random.u64(..8)),
                _ if blocks.is_empty() => {}
                _ => {
                    let block = blocks.swap_remove(random.usize(..blocks.len()));
                    busy_until[stream] = Time(busy_until[stream].max(now).0 + random.u64(..4));
                    pending.add(stream, block, busy_until[stream]);
                    model[stream].holes.add(block);
                    model[stream].frees.push((busy_until[stream], block));
                }
            }
            assert_eq!(starts[0], starts[1], "seed {seed}, step {step}");
            blocks.extend(starts[0].map(|start| Extent::new(start, size)));
        }
    }
}
