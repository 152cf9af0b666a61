//! Recognises unsupported binary files by their first bytes.

use std::sync::LazyLock;

use infer::MatcherType;
use regex::bytes::RegexSet;

use super::{PASTE_AS_TEXT, RECORD_A_RUN, UnsupportedFormat, unsupported};
use crate::detect::is_binary;

const UNPACK: &str = "Unpack it, and open what is inside; only gzip is read as it is";
const CHECKPOINT: UnsupportedFormat = unsupported(
    "a model checkpoint from torch.save, which holds no history of memory",
    RECORD_A_RUN,
);

/// Signatures of machine-learning and profiler formats, which the `infer` crate does not know.
const SIGNATURES: [(&str, UnsupportedFormat); 13] = [
    (r"^PK\x03\x04.{0,512}data\.pkl", CHECKPOINT),
    // Before 1.6, torch.save began with a pickle of this number.
    (r"^\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19", CHECKPOINT),
    (
        r"^(?:\(dp0\n|\}q\x00\()",
        unsupported("a pickle of protocol 0 or 1", "Save it again with protocol 2 or later"),
    ),
    // A safetensors file starts with the length of its JSON header, in 64 bits.
    (r"^.{4}\x00{4}\{", unsupported("a safetensors model", RECORD_A_RUN)),
    (r"^GGUF[\x00-\x09]", unsupported("a GGUF model", RECORD_A_RUN)),
    (r"^\x89HDF", unsupported("an HDF5 file, probably a model", RECORD_A_RUN)),
    (r"^\x93NUMPY", unsupported("a NumPy array", RECORD_A_RUN)),
    (r"^PK\x03\x04.{26,256}\.npy", unsupported("an archive of NumPy arrays", RECORD_A_RUN)),
    // This matches the first XPlane's length, its optional id, and its name.
    (
        r"^\n.{1,5}(?:\x08.{1,10})?\x12.(?:/host:|/device:|Task Environment)",
        unsupported(
            "an xplane profile, for XProf or TensorBoard",
            "Use jax.profiler.save_device_memory_profile(path) for the live arrays, or \
             `gpumem-tui run -- PROGRAM` for their history",
        ),
    ),
    (r"^.{12,32}brain\.Event:", unsupported("a TensorBoard event file", RECORD_A_RUN)),
    (r"^NVIDIA Tegra Profiler Report", unsupported("an Nsight Systems report", RECORD_A_RUN)),
    (r"^NVR\x00", unsupported("an Nsight Compute report", RECORD_A_RUN)),
    (
        r"^SQLite format 3\x00.*(?:StringIds|CUPTI_ACTIVITY_KIND)",
        unsupported("an SQLite export of Nsight Systems or nvprof", RECORD_A_RUN),
    ),
];

static PATTERNS: LazyLock<RegexSet> = LazyLock::new(|| {
    let patterns = SIGNATURES.map(|(pattern, _)| format!("(?s-u){pattern}"));
    RegexSet::new(patterns).expect("the patterns are valid")
});

/// Recognises model, array and profiler formats.
pub fn by_signature(head: &[u8]) -> Option<UnsupportedFormat> {
    PATTERNS.matches(head).iter().next().map(|index| SIGNATURES[index].1)
}

/// Recognises general formats, such as archives, images and executables.
pub fn by_magic(head: &[u8]) -> Option<UnsupportedFormat> {
    let found = infer::get(head)?;
    Some(match (found.extension(), found.matcher_type()) {
        ("zip", _) => unsupported("a zip archive", UNPACK),
        ("tar", _) => unsupported("a tar archive", UNPACK),
        ("7z", _) => unsupported("a 7z archive", UNPACK),
        ("xz", _) => unsupported("compressed with xz", UNPACK),
        ("bz2", _) => unsupported("compressed with bzip2", UNPACK),
        ("zst", _) => unsupported("compressed with zstd", UNPACK),
        ("gz", _) => unsupported("compressed with gzip twice", "Unpack it once"),
        ("pdf", _) => unsupported("a PDF document", PASTE_AS_TEXT),
        ("png" | "jpg", _) => unsupported("a picture", PASTE_AS_TEXT),
        ("elf", _) => unsupported("a program, or its core dump", RECORD_A_RUN),
        // Some of the remaining formats have a two-letter magic number that a log could also start
        // with.
        _ if !is_binary(head) => return None,
        ("sqlite", _) => unsupported("an SQLite database", RECORD_A_RUN),
        (_, MatcherType::Archive) => unsupported("an archive", UNPACK),
        (_, MatcherType::Image | MatcherType::Video) => unsupported("a picture", PASTE_AS_TEXT),
        (_, MatcherType::Doc) => unsupported("an office document", PASTE_AS_TEXT),
        (_, MatcherType::App) => unsupported("a program", RECORD_A_RUN),
        _ => return None,
    })
}
