//! Lists what a process has reserved its virtual address space for.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gpumem_core::model::{Bytes, ObjectKind, ReservationGroup};
use gpumem_core::store::Moment;

/// Groups the reservations that are live at `moment` by name and call, largest first. `reserved` is
/// the process's total virtual size; the part that the trace did not see becomes one more entry.
pub fn reservations(moment: Moment, reserved: Option<Bytes>) -> Vec<ReservationGroup> {
    let names = &moment.track.names;
    let mut groups = BTreeMap::<(&str, &str), Vec<Bytes>>::new();
    for object in moment.objects().map(|alive| alive.object) {
        if object.totals().reserved.is_zero() {
            continue;
        }
        let name = match names.text(object.name) {
            "" => object.kind.noun(),
            name => name,
        };
        // The driver's own ranges come from many calls, and are one thing to the user.
        let call = if object.kind == ObjectKind::Range { "" } else { names.call(object.origin) };
        groups.entry((name, call)).or_default().push(object.size);
    }
    let mut reservations = Vec::new();
    for ((name, call), sizes) in groups {
        reservations.push(ReservationGroup {
            name: name.into(),
            call: (!call.is_empty()).then(|| call.into()),
            count: sizes.len(),
            reserved: sizes.into_iter().sum(),
        });
    }
    let seen = moment.totals().reserved;
    if let Some(reserved) = reserved.filter(|&reserved| reserved > seen) {
        let name = "the program, its libraries and the driver's own ranges".into();
        reservations.push(ReservationGroup {
            name,
            call: None,
            count: 1,
            reserved: reserved - seen,
        });
    }
    reservations.sort_by_key(|reservation| Reverse(reservation.reserved));
    reservations
}
