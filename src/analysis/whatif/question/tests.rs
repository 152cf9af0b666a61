use gpumem_core::model::GIB;

use super::*;

#[test]
fn a_limit_is_a_size_or_a_share() {
    for half in ["0.5", ".5", "50%", " 50 % ", "'50.0%'"] {
        assert_eq!(half.parse(), Ok(AskedLimit::Share(0.5)), "{half}");
    }
    assert_eq!("1.0".parse(), Ok(AskedLimit::Share(1.0)));
    assert_eq!(".5G".parse(), Ok(AskedLimit::Size(GIB / 2)));
    assert_eq!("1.5e9".parse(), Ok(AskedLimit::Size(Bytes(1_500_000_000))));
    for neither in ["1.5", "150%", "0%", "-5%", "nan%", "%"] {
        assert_eq!(neither.parse::<AskedLimit>(), Err(WhatIfError::NotAShare(neither.into())));
    }
}

#[test]
fn xlas_variables_are_taken_alone_or_together() {
    let xla = |fraction: Option<f64>, preallocates| {
        Ok(AskedSettings::Xla(XlaSettings {
            fraction: fraction.map(XlaFraction::fixed),
            variable: fraction.map(|_| FractionVariable::Python),
            preallocates,
            unified: None,
        }))
    };
    let fraction = "os.environ['XLA_PYTHON_CLIENT_MEM_FRACTION'] = '.50'";
    let preallocation = "export XLA_PYTHON_CLIENT_PREALLOCATE=false";
    assert_eq!(fraction.parse(), xla(Some(0.5), None));
    assert_eq!(preallocation.parse(), xla(None, Some(false)));
    assert_eq!(format!("{fraction}\n{preallocation}").parse(), xla(Some(0.5), Some(false)));
    assert_eq!(
        "XLA_PYTHON_CLIENT_ALLOCATOR=platform".parse::<AskedSettings>(),
        Err(WhatIfError::OtherVariable("XLA_PYTHON_CLIENT_ALLOCATOR".into()))
    );
}
