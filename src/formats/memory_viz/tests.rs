use base64::Engine;
use gpumem_core::testing::seeded;
use proptest::prelude::*;

use super::*;
use crate::tests::{read, unpacked};

const SNAPSHOTS: [&str; 3] =
    ["torch/oom-fraction.pickle", "torch/one-step.pickle", "torch/probe-then-fine.pickle"];

/// PyTorch pads each pickle with zeros, so that its base64 needs no padding.
pub fn page_of(pickles: &[Vec<u8>]) -> String {
    let file = |pickle: &Vec<u8>| {
        let padded = [&pickle[..], &vec![0; 3 - pickle.len() % 3]].concat();
        format!(r#"{{"name": "snapshot.pickle", "base64": "{}"}}"#, STANDARD.encode(padded))
    };
    let files = pickles.iter().map(file).collect::<Vec<_>>().join(", ");
    format!("\n<!DOCTYPE html>\n<script type=\"module\">\nconst local_files = [{files}]\n</script>")
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn a_page_reads_as_its_pickles_do(
        names in prop::collection::vec(prop::sample::select(&SNAPSHOTS[..]), 1..4),
        markup in "[a-z \"<>=\r\n]{0,40}",
    ) {
        let pickles: Vec<_> = names.into_iter().map(unpacked).collect();
        let mut expected = History::default();
        for pickle in &pickles {
            expected.append(read(pickle).unwrap());
        }
        let page = page_of(&pickles).replace("<script", &format!("{markup}<script"));
        prop_assert!(read(page.as_bytes()).unwrap().records().eq(expected.records()));
    }
}

#[test]
fn a_page_without_a_sound_snapshot_says_what_is_wrong() {
    let pickle = unpacked(SNAPSHOTS[1]);
    let page = page_of(std::slice::from_ref(&pickle));
    let mut of_a_profile = pickle.clone();
    let at = memchr::memmem::find(&pickle, b"train.py").unwrap();
    let length = pickle[..at].iter().rposition(|&byte| byte == 0x8c).unwrap() + 1;
    of_a_profile.splice(length..at + "train.py".len(), *b"\x04none");
    for (page, words) in [
        (page[..page.len() / 2].to_owned(), "cut off"),
        (page_of(&[]), "holds no snapshot"),
        (page_of(&[b"some text".to_vec()]), "not a pickle"),
        (page_of(&vec![pickle; MAX_SNAPSHOTS + 1]), "at most 64"),
        (page_of(&[of_a_profile]), "export_chrome_trace"),
    ] {
        let message = format!("{:#}", read(page.as_bytes()).unwrap_err());
        assert!(message.contains(words), "{words}: {message}");
    }
}
