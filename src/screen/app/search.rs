//! Finds an object by its name, its call site or an address.

use std::cmp::Reverse;

use gpumem_analysis::query::classified_frames;
use gpumem_core::model::{Address, Object};
use gpumem_core::store::Moment;

/// How well an object matches a search. Better matches sort first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum MatchQuality {
    /// The whole name matches, or the object is the innermost one at the address.
    Close,
    Loose,
}

/// Returns the best match for a query. Ties go to the largest object, and then to the oldest.
pub(super) fn find(moment: Moment, query: &str) -> Option<Object> {
    let names = &moment.track.names;
    let words = query.to_lowercase();
    let digits = words.strip_prefix("0x").map(|digits| digits.replace('_', ""));
    let address = digits.and_then(|digits| u64::from_str_radix(&digits, 16).ok());
    let fit = |object: &Object| {
        if let Some(address) = address {
            let fit =
                if object.parent.is_some() { MatchQuality::Close } else { MatchQuality::Loose };
            return object.extent().contains(Address(address)).then_some(fit);
        }
        let name = names.text(object.name).to_lowercase();
        if name == words {
            return Some(MatchQuality::Close);
        }
        let mut frames =
            classified_frames(names, object.origin).map(|(_, place)| place.to_string());
        let is_mentioned =
            name.contains(&words) || frames.any(|frame| frame.to_lowercase().contains(&words));
        is_mentioned.then_some(MatchQuality::Loose)
    };
    let found = moment.objects().filter_map(|alive| {
        let rank = (fit(alive.object)?, Reverse(alive.object.size), alive.born);
        Some((rank, alive.object))
    });
    found.min_by_key(|&(rank, _)| rank).map(|(_, object)| *object)
}
