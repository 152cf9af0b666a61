use super::*;

#[test]
fn every_boundary_is_found_from_any_start() {
    for last in 0..70 {
        for start in 1..70 {
            assert_eq!(boundary(start, |size| size <= last), last);
            assert_eq!(boundary_below(start, |size| size <= last), last.min(start));
        }
    }
    assert_eq!(boundary(3, |_| true), MAX_SIZE);
}

#[test]
fn failure_begins_at_the_lowest_that_is_near_and_one_far_below_is_only_unlucky() {
    let attempt = |size| {
        if [50, 51, 90, 97].contains(&size) { SizeOutcome::Fails } else { SizeOutcome::BarelyFits }
    };
    assert_eq!(
        failure_threshold(100, 100, attempt),
        FailureThreshold { largest: 89, unlucky: vec![50, 51] }
    );
}
