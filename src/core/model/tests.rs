use std::str::FromStr;

use proptest::prelude::*;

use super::*;

#[test]
fn an_event_fits_in_64_bytes() {
    assert!(size_of::<Event>() <= 64);
}

#[test]
fn close_sizes_never_read_as_equal() {
    assert_eq!(
        Bytes(4_843_897_104).format_distinct(Bytes(4_829_478_912)),
        ("4.51 GiB".into(), "4.50 GiB".into())
    );
    assert_eq!(
        (GIB + Bytes(1)).format_distinct(GIB),
        ("1073741825 B".into(), "1073741824 B".into())
    );
}

#[test]
fn sizes_have_three_digits_and_ties_round_to_even() {
    let shown = [5, 1152, 1408, 1536, 10_235, 12_544].map(|size| Bytes(size).to_string());
    assert_eq!(shown, ["5 B", "1.12 KiB", "1.38 KiB", "1.5 KiB", "10.0 KiB", "12.2 KiB"]);
    assert_eq!(Bytes::MAX.to_string(), "16.0 EiB");
}

#[test]
fn torch_settings_round_as_documented() {
    let divided = TorchSettings::from_str("roundup_power2_divisions:4").unwrap();
    assert_eq!(divided.round(Bytes(1200)), Bytes(1536));
    assert_eq!(divided.round(Bytes::mib(33)), Bytes::mib(40));
    let listed =
        TorchSettings::from_str("roundup_power2_divisions:[4:2, 16:4, >:8],max_split_size_mb:64")
            .unwrap();
    assert_eq!(listed.divisions[..7], [2, 2, 2, 0, 4, 8, 8]);
    assert_eq!(listed.max_split, Bytes::mib(64));
    let misspelt = TorchSettings::from_str("expandable_segment:True").unwrap_err();
    assert!(misspelt.to_string().contains("did you mean"));
    assert!(TorchSettings::from_str("max_split_size_mb:8").is_err());
}

#[test]
fn a_stack_cannot_call_itself_or_a_later_one() {
    let frame =
        StackFrame { language: Language::Python, function: Symbol(0), file: Symbol(0), line: 1 };
    let mut names = NameTable::default();
    for caller in [2, 1, 3] {
        names.add_stack(StackNode { caller: StackId(caller), frame });
    }
    let depths = [1, 2, 3, 4].map(|id| names.frames_of_stack(StackId(id)).take(9).count());
    assert_eq!(depths, [1, 2, 1, 0]);
}

#[test]
fn a_file_is_python_unless_it_looks_native() {
    for file in ["", "??", "Blas.cpp", "/src/Python/ceval.c", "/lib/libc.so.6"] {
        assert_eq!(Language::of_file(file), Language::Native, "{file}");
    }
    for file in ["train.py", "<stdin>", "/opt/v1.c/bin/torchrun", "<frozen importlib._bootstrap>"] {
        assert_eq!(Language::of_file(file), Language::Python, "{file}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn an_exit_reads_as_the_system_words_it() {
    use std::os::unix::process::ExitStatusExt;
    let dumped_core = 0x80;
    for raw in (0..=64).chain([11 | dumped_core, 255 << 8]) {
        let status = std::process::ExitStatus::from_raw(raw);
        let exit = ProcessExit::from(status);
        assert_eq!((exit.to_string(), exit.wait_status()), (status.to_string(), raw));
    }
}

#[test]
fn sizes_are_read_as_people_type_them() {
    for gibibytes in ["24GiB", "24 GB", "24gb", " 24\u{a0}G\r\n", "24Gi", "24,576MiB", "24.0g"] {
        assert_eq!(gibibytes.parse(), Ok(GIB * 24), "{gibibytes}");
    }
    for half in [".5G", "536,870,912 bytes", "536_870_912", "524,288.0K"] {
        assert_eq!(half.parse(), Ok(GIB / 2), "{half}");
    }
    assert_eq!("0.5".parse::<Bytes>(), Err(ParseSizeError::PartOfAByte("0.5".into())));
    for word in [".", ".G", "1,5G", "0,500G", "1.024,5M", "G", "-1G"] {
        assert_eq!(word.parse::<Bytes>(), Err(ParseSizeError::NotASize(word.into())));
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded(256))]

    #[test]
    fn a_literal_parses_back(size in any::<u64>(), shift in 0..64u32) {
        let size = Bytes(size >> shift << shift);
        prop_assert_eq!(Bytes::from_str(&size.literal()), Ok(size));
    }

    #[test]
    fn a_size_is_rounded_as_a_float_is_printed(kib in 1024..1024 * 1024u64) {
        let count = kib as f64 / 1024.0;
        let fine = format!("{count:.2}");
        let expected = if fine.len() == 4 && !fine.ends_with('0') { fine } else { format!("{count:.1}") };
        prop_assert_eq!(Bytes(kib << 10).to_string(), expected + " MiB");
    }

    #[test]
    fn holes_and_what_is_taken_fill_an_extent(
        cuts in prop::collection::vec((0..1000u64, 0..100u64), 0..20)
    ) {
        let whole = Extent::new(Address(200), Bytes(600));
        let extent = |(start, size)| Extent::new(Address(start), Bytes(size));
        let taken = coalesce(cuts.into_iter().map(extent));
        let free: Bytes = holes(whole, &taken).iter().map(|hole| hole.size).sum();
        prop_assert_eq!(free + taken.iter().map(|cut| cut.intersection(whole).size).sum(), whole.size);
    }
}
