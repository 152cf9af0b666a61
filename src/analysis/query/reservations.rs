//! Lists what a process has reserved its virtual address space for.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gpumem_core::model::{Bytes, ObjectKind, ReservationGroup};
use gpumem_core::store::Moment;
use itertools::Itertools;

/// Groups the reservations that are live at `moment` by name and call, largest first. `reserved` is
/// the process's total virtual size; the part that the trace did not see becomes one more entry.
pub fn reservations(moment: Moment, reserved: Option<Bytes>) -> Vec<ReservationGroup> {
    let names = &moment.track.names;
    let mut groups = BTreeMap::<(&str, &str), Vec<Bytes>>::new();
    let objects = moment.objects().map(|alive| alive.object);
    for object in objects.filter(|object| !object.totals().reserved.is_zero()) {
        let name = match names.text(object.name) {
            "" => object.kind.noun(),
            name => name,
        };
        // The driver's own ranges come from many calls, and are one thing to the user.
        let call = if object.kind == ObjectKind::Range { "" } else { names.call(object.origin) };
        groups.entry((name, call)).or_default().push(object.size);
    }
    let seen = moment.totals().reserved;
    let unseen = reserved.filter(|&reserved| reserved > seen).map(|reserved| vec![reserved - seen]);
    let rest = ("the program, its libraries and the driver's own ranges", "");
    let groups = groups.into_iter().chain(unseen.map(|sizes| (rest, sizes)));
    let groups = groups.map(|((name, call), sizes)| ReservationGroup {
        name: name.into(),
        call: (!call.is_empty()).then(|| call.into()),
        count: sizes.len(),
        reserved: sizes.into_iter().sum(),
    });
    groups.sorted_by_key(|group| Reverse(group.reserved)).collect()
}
