use gpumem_core::model::GIB;

use super::*;

fn gpu() -> GpuIdentity {
    GpuIdentity { uuid: "GPU-7ce23cd8-5c91".into(), pci_address: "00000000:17:00.0".parse().ok() }
}

#[test]
fn an_mps_limit_names_its_gpu_by_ordinal_or_uuid() {
    let limit = |value: &str, ordinal| {
        let settings = GpuEnvironment::read(&format!("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT={value}\0"));
        settings.mps_limit(ordinal, Some(&gpu())).map(|limit| limit.size)
    };
    assert_eq!(limit("0=1G,1=512MB", 1), Some(Bytes::mib(512)));
    assert_eq!(limit("GPU-ffff=1G,GPU-7ce2=2G", 0), Some(GIB * 2));
    for value in ["1=1G", "1G", "0=lots", "=", ""] {
        assert_eq!(limit(value, 0), None, "{value}");
    }
}

#[test]
fn a_cgroups_limit_is_found_by_pci_address_and_shared_with_its_other_processes() {
    let limit = |address: &str, size, used| DmemLimit {
        gpu: address.parse().unwrap(),
        size: GIB * size,
        used: GIB * used,
    };
    let limits =
        [limit("0000:65:00.0", 1, 0), limit("0000:17:00.0", 8, 3), limit("0000:17:00.0", 20, 18)];
    let found = cgroup_limit(&limits, &gpu(), Some(GIB * 3)).unwrap();
    assert_eq!((found.size, found.room()), (GIB * 20, GIB * 5));
}
