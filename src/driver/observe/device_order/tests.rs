use super::*;

fn choice(models: [&str; 2], visible: &str, by_pci: bool, uuid: Option<&str>) -> String {
    let name = |uuid: &str| GpuIdentity { uuid: uuid.into(), pci_address: None };
    let gpu = |uuid, model: &str| PhysicalGpu {
        identity: name(uuid),
        model: model.into(),
        instances: if model == "MIG" { vec![name("MIG-cc"), name("MIG-dd")] } else { vec![] },
    };
    let numbering = DeviceOrder { visible: Some(visible.into()), is_by_pci_address: by_pci };
    let found =
        candidates(&[gpu("GPU-aa", models[0]), gpu("GPU-bb", models[1])], &numbering, 0, uuid);
    let uuids: Vec<_> = found.gpus.iter().map(|gpu| gpu.uuid.as_str()).collect();
    uuids.join(" ") + if found.is_first_likely { "" } else { "?" }
}

#[test]
fn a_number_is_trusted_only_where_both_orders_agree() {
    assert_eq!(choice(["H100", "H100"], "1,0", false, None), "GPU-bb GPU-aa");
    assert_eq!(choice(["T4", "H100"], "0", false, None), "GPU-aa GPU-bb?");
    assert_eq!(choice(["T4", "H100"], "0", true, None), "GPU-aa GPU-bb");
    assert_eq!(choice(["T4", "H100"], "GPU-b", false, None), "GPU-bb");
    assert_eq!(choice(["T4", "H100"], "0", false, Some("GPU-bb")), "GPU-bb");
}

#[test]
fn a_partitioned_gpu_stands_for_its_instances() {
    assert_eq!(choice(["T4", "MIG"], "1", true, None), "MIG-cc MIG-dd GPU-aa?");
    assert_eq!(choice(["T4", "MIG"], "1", false, Some("GPU-bb")), "MIG-cc MIG-dd?");
    assert_eq!(choice(["T4", "MIG"], "MIG-dd", false, Some("GPU-bb")), "MIG-dd");
    assert_eq!(choice(["T4", "MIG"], "1", false, Some("GPU-dd")), "MIG-dd");
}
