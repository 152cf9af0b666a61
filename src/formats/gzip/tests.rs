use std::io::Write;

use super::*;

#[test]
fn past_the_allowance_only_what_packs_like_a_real_file_is_unpacked() {
    let unpack_late = |bytes: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        encoder.write_all(bytes).unwrap();
        let packed = encoder.finish().unwrap();
        let mut late = GzipReader { decompressed: ALLOWANCE, ..GzipReader::new(&packed[..]) };
        io::copy(&mut late, &mut io::sink())
    };
    let log: String = (0..20_000).map(|step| format!("step {step} loss 0.5\n")).collect();
    assert_eq!(unpack_late(log.as_bytes()).unwrap(), log.len() as u64);
    assert!(unpack_late(&[b'a'; 1 << 20]).unwrap_err().to_string().contains("zcat"));
}
