//! The built-in lessons.

use gpumem_core::store::History;
use gpumem_formats::{FileContents, LoadProgress, load};

/// Pairs each name with the text of its file.
macro_rules! course {
    ($($name:literal),* $(,)?) => {
        [$(($name, include_str!(concat!("../../../assets/lessons/", $name, ".lesson")))),*]
    };
}

/// Each lesson's name and file, in teaching order.
pub const COURSE: [(&str, &str); 14] = course![
    "first-allocation",
    "reserved-vs-committed",
    "pools",
    "streams",
    "graphs",
    "transfers",
    "fragmentation",
    "noisy-neighbour",
    "training-memory",
    "pinned-ceiling",
    "temporaries",
    "address-exhaustion",
    "host-growth",
    "oversized-temporary",
];

/// The path for a 50-minute class.
pub const CLASS: [&str; 7] = [
    "first-allocation",
    "reserved-vs-committed",
    "pools",
    "fragmentation",
    "noisy-neighbour",
    "temporaries",
    "address-exhaustion",
];

pub fn built_in(name: &str) -> Option<&'static str> {
    COURSE.into_iter().find(|(known, _)| *known == name).map(|(_, text)| text)
}

/// The recording that comes with the course, if it has this name.
pub fn built_in_recording(name: &str) -> Option<History> {
    let bytes: &[u8] = match name {
        "training.rec.gz" => include_bytes!("../../../assets/lessons/training.rec.gz"),
        "training-4.rec.gz" => include_bytes!("../../../assets/lessons/training-4.rec.gz"),
        _ => return None,
    };
    match load(bytes, &LoadProgress::default(), |_| false) {
        Ok(FileContents::History(history)) => Some(history),
        _ => None,
    }
}
