use gpumem_core::model::MIB;

use super::*;

#[test]
fn a_slice_beyond_the_scale_is_cut_off_and_still_named() {
    let slices = [plain_slice(UsageCategory::Used, "all", Bytes::MAX)];
    let bar = StackedBar::new(&slices, CellScale::new(MIB, 40), 40, 1, BarHighlights::default());
    assert_eq!((bar.rows[0].width(), bar.unnamed.len()), (40, 0));
}
