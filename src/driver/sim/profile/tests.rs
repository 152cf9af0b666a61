use super::*;

#[test]
fn only_the_hopper_gpus_are_measured() {
    let is_measured = |name: &&str| GpuProfile::load(name).unwrap().total_is_measured;
    assert_eq!(Vec::from_iter(built_in_names().into_iter().filter(is_measured)), ["h100", "h200"]);
}

#[test]
fn a_size_is_a_profile() {
    for spelling in ["24GiB", "24 gib", "24576MiB"] {
        let GpuProfile { constants, total_is_measured, .. } = GpuProfile::load(spelling).unwrap();
        assert_eq!((constants.total, total_is_measured), (GIB * 24, false), "{spelling}");
    }
    for wrong in ["24", "4090", "0GiB", "-1GiB"] {
        assert!(GpuProfile::load(wrong).unwrap_err().to_string().contains("such as 24GiB"));
    }
}

#[test]
fn a_bad_profile_names_its_fault() {
    let fault = |constants: &str| {
        let text = format!("name = 'x'\nbase = 't4'\n[assumed]\n{constants}");
        GpuProfile::parse(&text).unwrap_err().to_string()
    };
    assert!(fault("totl = 1").contains("totl"));
    assert!(fault("total = '3 parsecs'").contains("not a size"));
    assert!(fault("total = -1").contains("total"));
    assert!(fault("pool_chunk = 0").contains("multiple of 2 MiB"));
    assert!(fault("compute_capability = 0.9").contains("such as 8.9"));
    assert!(fault("pin_rate = 0").contains("above 0"));
    assert!(fault("total =").starts_with("line 4"));
}
