use super::*;

#[test]
fn only_the_hopper_gpus_are_measured() {
    let measured = BUILT_IN.map(|(name, _)| GpuProfile::load(name).unwrap().total_is_measured);
    assert_eq!(measured, [true, true, false, false, false, false, false]);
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
    assert!(fault("pin_rate = 0").contains("above 0"));
    assert!(fault("total =").starts_with("line 4"));
}
