use gpumem_core::model::{Address, GIB};

use super::*;

#[test]
fn shared_zero_pages_count_as_pinned_only_beside_cuda() {
    let mapping = |gib: u64, path: &str| Mapping {
        extent: Extent::new(Address(gib << 30), GIB),
        inaccessible: false,
        shared: true,
        path: path.into(),
    };
    let mut maps = vec![mapping(1, "/dev/zero (deleted)"), mapping(2, "/dev/zero (deleted)")];
    assert_ne!(describe_ranges(&maps)[0].1, MappingKind::Pinned);
    maps.push(mapping(9, "/usr/lib/libcuda.so.1"));
    assert_eq!(
        describe_ranges(&maps)[0],
        (Extent::new(Address(1 << 30), GIB * 2), MappingKind::Pinned)
    );
}
