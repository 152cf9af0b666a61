use super::*;

#[test]
fn a_fraction_is_fixed_or_a_range_and_prints_as_it_was_written() {
    for (text, start, cap) in
        [("0.5", 0.5, 0.5), ("4", 4.0, 4.0), ("0.75+", 0.75, 1.0), ("0.7-0.85", 0.7, 0.85)]
    {
        assert_eq!(text.parse(), Ok(XlaFraction { start, cap }));
        assert_eq!(XlaFraction { start, cap }.to_string(), text);
    }
    for wrong in ["", "+", "0", "-0.5", "2+", "0.8-0.7", "0.5-2", "inf", "nan+"] {
        assert!(wrong.parse::<XlaFraction>().is_err(), "{wrong}");
    }
}

#[test]
fn only_a_preallocated_pool_of_device_memory_grows() {
    let default = XlaSettings::parse_lenient("memory_fraction_policy=0.75+");
    assert!(default.is_uncapped() && default.variable == Some(FractionVariable::Client));
    let on_demand = XlaSettings { preallocates: Some(false), ..default };
    assert_eq!(on_demand.effective_fraction(), Some(XlaFraction::FIXED_DEFAULT));
    let unified =
        XlaSettings::parse_lenient("memory_fraction_policy=0.75+ TF_FORCE_UNIFIED_MEMORY=1");
    assert_eq!(unified.effective_fraction(), Some(XlaFraction::fixed(1.0)));
    let flagged = XlaSettings::parse_lenient(
        "XLA_CLIENT_MEM_FRACTION=0.5 --xla_gpu_memory_fraction_policy=0.6-0.8",
    );
    assert!(flagged.grows() && flagged.variable == Some(FractionVariable::Flag));
}
