use gpumem_core::model::MIB;

use super::*;

#[test]
fn a_slice_beyond_the_scale_is_cut_off_and_still_named() {
    let slices = [plain_slice(Share::Used, "all", Bytes::MAX)];
    let bar = Bar::new(&slices, Measure::new(MIB, 40), 40, 1, Light::default());
    assert_eq!((bar.rows[0].width(), bar.unnamed.len()), (40, 0));
}
