use gpumem_core::model::{Annotation, Bytes, EventId, Extent, Object, ObjectKind, Time, TrackInfo};
use gpumem_core::store::Journal;

use crate::query::ranges::{of_columns, wordings};
use crate::query::series::TimelineColumn;

#[test]
fn a_column_shows_the_range_that_its_allocations_share() {
    let mut journal = Journal::new(0, TrackInfo::for_prediction());
    for range in ["a > x", "a > x", "a > x", "a > y", "", "", "b", "b", "b", "b"] {
        let block =
            journal.add(Object::new(ObjectKind::Block, Extent::new(Default::default(), Bytes(1))));
        let range = journal.symbol(range);
        journal.annotate(&block, Annotation { range, ..Annotation::default() });
    }
    let column = |(start, end)| TimelineColumn {
        events: EventId(start)..EventId(end),
        times: Time(0)..Time(0),
        step: None,
    };
    let columns = [(0, 2), (2, 4), (4, 6), (6, 6), (6, 8), (8, 8), (8, 10), (10, 10)].map(column);
    let history = journal.into_history();
    let expected = [Some("a > x"), Some("a"), None, None, Some("b"), Some("b"), Some("b"), None];
    assert_eq!(of_columns(&history.tracks[0], &columns), expected);
}

#[test]
fn a_narrow_range_keeps_its_innermost_name() {
    assert_eq!(wordings("t.py::test_a > load")[..2], ["t.py::test_a > load", "load"]);
    assert_eq!(wordings("t.py::test_a").last().unwrap(), "test_a");
    assert_eq!(wordings("Cell In[3]").last().unwrap(), "In[3]");
}
