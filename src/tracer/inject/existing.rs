//! Lists the driver's allocations that were made before we attached.
//!
//! The driver has no call for that, but tells of any address what lies there. Its memory comes in
//! pages of 2 MiB, so one question a page finds all but the small allocations that share one.

use std::collections::BTreeSet;
use std::ffi::{c_int, c_void};
use std::ops::Range;

use gpumem_protocol::attach::ExistingKind;
use gpumem_protocol::record::{RawCall, op};

use super::system::{find_symbol, loaded_driver, now};
use super::{uses, writer};

const PAGE: u64 = 2 << 20;
/// The driver puts allocations up to this size into shared pages, among its modules' own variables.
const LARGEST_SHARING: u64 = 1 << 20;
/// `cuMemAlloc` aligns to this, and CuPy rounds its sizes up to it.
const GRANULE: u64 = 512;
const CUDA_SUCCESS: u32 = 0;
const CU_MEMORYTYPE_HOST: u64 = 1;
/// These values of `CUpointer_attribute` are `MEMORY_TYPE`, `DEVICE_ORDINAL`, `IS_MANAGED`,
/// `RANGE_START_ADDR`, `RANGE_SIZE`, `MAPPING_BASE_ADDR`, `MAPPING_SIZE` and `MEMPOOL_HANDLE`.
const ATTRIBUTES: [c_int; 8] = [2, 9, 8, 11, 12, 19, 18, 17];

/// The signature of `cuPointerGetAttributes`, which needs no current context.
type GetAttributes = unsafe extern "C" fn(u32, &[c_int; 8], &[*mut u64; 8], u64) -> u32;
/// The signature of `cuDeviceGetCount`.
type GetCount = unsafe extern "C" fn(&mut c_int) -> u32;

/// What the driver has at one address.
struct Allocation {
    kind: ExistingKind,
    device: u16,
    extent: Range<u64>,
    /// This is wider than the extent for a mapping from `cuMemMap`.
    range: Range<u64>,
}

pub fn has_cuda_started() -> bool {
    let count = |driver: *mut c_void| {
        // SAFETY: the handle is the driver's, and the type is that of cuda.h. Before `cuInit` the
        // function only fails.
        unsafe { Some(find_symbol::<GetCount>(driver, c"cuDeviceGetCount")?(&mut 0)) }
    };
    loaded_driver().and_then(count) == Some(CUDA_SUCCESS)
}

fn allocation_at(get: GetAttributes, address: u64) -> Option<Allocation> {
    let mut values = [0; ATTRIBUTES.len()];
    let places = values.each_mut().map(std::ptr::from_mut);
    // SAFETY: no attribute is wider than its word, and the driver only looks the address up.
    let result = unsafe { get(ATTRIBUTES.len() as u32, &ATTRIBUTES, &places, address) };
    let [memory, device, is_managed, start, size, mapped_at, mapped, pool] = values;
    let range = start..start.saturating_add(size);
    let mapping = start.max(mapped_at)..range.end.min(mapped_at.saturating_add(mapped));
    // A pool's allocation can lie across several of its mappings.
    let extent = if pool == 0 { mapping } else { range.clone() };
    let kind = match memory {
        CU_MEMORYTYPE_HOST => ExistingKind::Pinned,
        _ if is_managed != 0 => ExistingKind::Managed,
        _ => ExistingKind::Device,
    };
    let is_there = result == CUDA_SUCCESS && memory != 0 && extent.contains(&address);
    is_there.then_some(Allocation { kind, device: device as u16, extent, range })
}

/// Returns the mappings that can be the driver's: anonymous ones without access, and shared ones.
fn candidate_ranges() -> Vec<Range<u64>> {
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    let range_of = |line: &str| {
        let mut fields = line.split_ascii_whitespace();
        let ((start, end), access) = (fields.next()?.split_once('-')?, fields.next()?);
        let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
        let file = fields.nth(3);
        let is_shared = access == "rw-s" && file.is_some_and(|it| it.starts_with("/dev/"));
        (is_shared || (access == "---p" && file.is_none())).then_some(range)
    };
    String::from_utf8_lossy(&maps).lines().filter_map(range_of).collect()
}

fn report(kind: ExistingKind, device: u16, extent: &Range<u64>) {
    let arguments = [extent.start, extent.end - extent.start, 0, 0];
    let (time, function) = (now(), kind as u16);
    let call =
        RawCall { time, op: op::EXISTING, function, device, arguments, ..RawCall::default() };
    writer::report(&call);
}

impl Allocation {
    fn size(&self) -> u64 {
        self.extent.end - self.extent.start
    }

    fn report(&self) {
        report(self.kind, self.device, &self.extent);
    }
}

/// Reports the allocations of a shared page that can be `cuMemAlloc`'s, and so no module's variables.
fn report_page(get: GetAttributes, page: u64) {
    let mut next = page;
    while next < page + PAGE {
        let found = allocation_at(get, next);
        next = found.as_ref().map_or(next + 1, |it| it.extent.end).next_multiple_of(GRANULE);
        let is_aligned =
            |it: &Allocation| (it.extent.start | it.extent.end).is_multiple_of(GRANULE);
        found.filter(is_aligned).inspect(Allocation::report);
    }
}

/// Reports the large allocations, and the small ones that hold one of `addresses`. `with_small` adds
/// the others in the shared pages that come to light.
pub fn report_all(addresses: &[u64], with_small: bool) -> Option<()> {
    // SAFETY: the handle is the driver's, and the type is that of cuda.h.
    let get: GetAttributes = unsafe { find_symbol(loaded_driver()?, c"cuPointerGetAttributes")? };
    let (mut next, mut reservation, mut shared_pages) = (0, 0..0, BTreeSet::new());
    for range in candidate_ranges() {
        next = next.max(range.start.next_multiple_of(PAGE));
        while next < range.end {
            let found = allocation_at(get, next);
            shared_pages.extend(found.as_ref().filter(|it| it.size() < PAGE).map(|_| next));
            let Some(found) = found.filter(|it| it.size() > LARGEST_SHARING) else {
                next += PAGE;
                continue;
            };
            if found.range != found.extent && found.range != reservation {
                reservation = found.range.clone();
                report(ExistingKind::Reservation, found.device, &reservation);
            }
            found.report();
            uses::watch_existing(&found.extent);
            next = found.extent.end.next_multiple_of(PAGE);
        }
    }
    let held = addresses.iter().filter_map(|&address| allocation_at(get, address));
    for small in held.filter(|it| it.size() < PAGE) {
        shared_pages.insert(small.extent.start / PAGE * PAGE);
        small.report();
    }
    shared_pages.into_iter().filter(|_| with_small).for_each(|page| report_page(get, page));
    Some(())
}
