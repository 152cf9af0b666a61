//! Reads XLA's memory plan for one executable: `…-buffer-assignment.txt`, or the coarser
//! `…-memory-usage-report.txt`.

use anyhow::{Context, Result, bail, ensure};
use gpumem_core::model::{
    Address, Annotation, Bytes, Extent, Object, ObjectKind, OriginId, Role, TrackInfo, TrackSource,
    text,
};
use gpumem_core::store::{History, Journal};

use crate::xla_plan::largest_disjoint;

/// The limit on allocations and values together. Each may become a block, which takes a few hundred
/// bytes.
const MAX_ENTRIES: usize = 1_000_000;
/// Longer shapes are truncated, since a tuple's shape can run to pages.
const MAX_SHAPE_LEN: usize = 80;

/// An attribute that says what an XLA allocation is for, with our label and role for it.
struct AllocationPurpose {
    attribute: &'static str,
    word: &'static str,
    role: Option<Role>,
}

const fn purpose(attribute: &'static str, word: &'static str, role: Role) -> AllocationPurpose {
    AllocationPurpose { attribute, word, role: Some(role) }
}

/// The known purposes, in order of priority. A donated argument is both a parameter and an output,
/// and the first match wins.
const PURPOSES: [AllocationPurpose; 5] = [
    purpose("preallocated-temp", "temporary", Role::Temporary),
    purpose("parameter", "parameter", Role::Parameter),
    purpose("maybe-live-out", "output", Role::Output),
    purpose("constant", "constant", Role::Other),
    purpose("thread-local", "thread-local", Role::Temporary),
];
const NO_PURPOSE: AllocationPurpose =
    AllocationPurpose { attribute: "", word: "buffer", role: None };

/// An HLO value in an XLA dump, with its offset and size inside its allocation.
struct DumpValue<'a> {
    place: Extent,
    /// The shape as XLA writes it, such as `f32[8,128]{1,0}`.
    shape: &'a str,
    operation: &'a str,
}

/// A buffer allocation in an XLA dump, with the values assigned to it.
struct DumpAllocation<'a> {
    purpose: &'static AllocationPurpose,
    size: Bytes,
    /// Values with disjoint lifetimes may overlap.
    values: Vec<DumpValue<'a>>,
}

pub fn recognises(start: &str) -> bool {
    let openings = ["BufferAssignment:", "Memory Space:", "Total bytes used:"];
    openings.iter().any(|opening| start.starts_with(opening))
}

fn number_after(line: &str, marker: &str) -> Option<u64> {
    let rest = line.split_once(marker)?.1.trim_start();
    rest[..rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len())].parse().ok()
}

fn count_entry(entries: &mut usize) -> Result<()> {
    *entries += 1;
    ensure!(
        *entries <= MAX_ENTRIES,
        "a dump may list at most {MAX_ENTRIES} allocations and values"
    );
    Ok(())
}

fn parse_buffer_assignment(dump: &str) -> Result<Vec<DumpAllocation<'_>>> {
    let mut allocations: Vec<DumpAllocation> = Vec::new();
    let mut entries = 0;
    for (line, number) in dump.lines().map(str::trim).zip(1..) {
        let figure = |marker| {
            number_after(line, marker)
                .with_context(|| format!("line {number} has no number after `{marker}`"))
        };
        if line.starts_with("Total bytes used:") {
            break;
        } else if line.split_whitespace().next() == Some("allocation") {
            count_entry(&mut entries)?;
            let purpose = PURPOSES.iter().find(|purpose| line.contains(purpose.attribute));
            let purpose = purpose.unwrap_or(&NO_PURPOSE);
            let size = Bytes(figure("size ")?);
            allocations.push(DumpAllocation { purpose, size, values: Vec::new() });
        } else if line.starts_with("value:")
            && let Some(allocation) = allocations.last_mut()
        {
            count_entry(&mut entries)?;
            // value: <27 fusion.5 @0> (size=1600000000,offset=0): f32[20000,20000]{1,0}
            allocation.values.push(DumpValue {
                place: Extent::new(Address(figure("offset=")?), Bytes(figure("(size=")?)),
                shape: line.split_once("): ").map_or("", |(_, shape)| shape),
                operation: line.split(' ').nth(2).unwrap_or_default(),
            });
        }
    }
    Ok(allocations)
}

/// Parses the size and shape in a row of the usage report. Newer releases have a row per value, and
/// older ones a row per allocation.
fn report_row(line: &str) -> Option<(Bytes, &str)> {
    let columns: Vec<_> = line.splitn(6, ';').map(str::trim).collect();
    let (size, shape) = match columns[..] {
        [_, size, _, _, shape] => (size, shape),
        // allocation 1: size 24.0KiB, parameter 0, shape |f32[64,96]| at ShapeIndex {}:
        [_, _, allocation] => {
            let size = allocation.split_once(": size ")?.1.split([',', ':']).next()?;
            (size, allocation.split('|').nth(1).unwrap_or("of unknown shape"))
        }
        _ => return None,
    };
    Some((size.parse().ok()?, shape))
}

/// Parses a memory usage report. Its sizes are rounded, and only its totals are exact.
fn parse_usage_report(report: &str) -> Result<Vec<DumpAllocation<'_>>> {
    let mut spaces = Vec::<DumpAllocation>::new();
    let mut entries = 0;
    for line in report.lines().map(str::trim) {
        let total =
            number_after(line, "Total bytes:").or_else(|| number_after(line, "Total bytes used:"));
        if let Some(size) = total.map(Bytes) {
            count_entry(&mut entries)?;
            spaces.push(DumpAllocation { purpose: &NO_PURPOSE, size, values: Vec::new() });
        } else if let Some((size, shape)) = report_row(line)
            && let Some(space) = spaces.last_mut()
        {
            count_entry(&mut entries)?;
            let start = space.values.last().map_or(Address::NULL, |value| value.place.end());
            space.values.push(DumpValue { place: Extent::new(start, size), shape, operation: "" });
        }
    }
    spaces.retain(|space| !space.values.is_empty());
    Ok(spaces)
}

/// Parses the dtype and dimensions of one array. Returns `None` for a tuple or a list of shapes.
fn type_and_dimensions(shape: &str) -> Option<(&str, Box<[u64]>)> {
    // The usage report counts the values that have a shape: `2×f32[8]`.
    let shape = shape.split_once('×').map_or(shape, |(_, shape)| shape);
    let (dtype, dimensions) = shape.strip_suffix(']')?.split_once('[')?;
    let dimensions = dimensions.split_terminator(',').map(|length| length.parse().ok());
    let is_a_word = dtype.bytes().all(|byte| byte.is_ascii_alphanumeric());
    Some((dtype, dimensions.collect::<Option<_>>()?)).filter(|_| is_a_word)
}

fn add_block(
    journal: &mut Journal,
    purpose: &AllocationPurpose,
    origin: OriginId,
    value: &DumpValue,
) {
    let without_layout = value.shape.split('{').next().unwrap_or_default();
    let shape = if value.shape.starts_with('(') { value.shape } else { without_layout };
    let name = journal.symbol(&format!("{} {}", purpose.word, text::excerpt(shape, MAX_SHAPE_LEN)));
    let block = Object::backed(ObjectKind::Block, Extent::new(Address::NULL, value.place.size));
    let block = journal.add(Object { name, origin, ..block });
    let (dtype, shape) = type_and_dimensions(shape).unzip();
    let annotation = Annotation {
        role: purpose.role,
        shape,
        dtype: journal.symbol(dtype.unwrap_or_default()),
        operation: journal.symbol(value.operation),
        ..Annotation::default()
    };
    journal.annotate(&block, annotation);
}

/// Adds an allocation as blocks: its largest non-overlapping values, plus a remainder so that the
/// sizes add up.
fn add_allocation(journal: &mut Journal, number: usize, allocation: DumpAllocation) {
    let DumpAllocation { purpose, size, values } = allocation;
    let origin = journal.origin(&format!("allocation {number}"), Vec::new());
    let mut rest = size;
    for mut value in largest_disjoint(values, |value| value.place) {
        if !rest.is_zero() {
            value.place.size = value.place.size.min(rest);
            rest -= value.place.size;
            add_block(journal, purpose, origin, &value);
        }
    }
    if !rest.is_zero() {
        let place = Extent::new(Address::NULL, rest);
        let padding = DumpValue { place, shape: "padding and smaller values", operation: "" };
        add_block(journal, purpose, origin, &padding);
    }
}

pub fn read(dump: &str) -> Result<History> {
    let is_exact = dump.trim_start().starts_with("BufferAssignment:");
    let allocations =
        if is_exact { parse_buffer_assignment(dump)? } else { parse_usage_report(dump)? };
    if allocations.is_empty() {
        bail!(
            "this XLA dump lists no allocations; open the one whose name ends in \
             -buffer-assignment.txt"
        );
    }
    let info = TrackInfo { label: "XLA executable".into(), ..TrackInfo::new(TrackSource::Dump) };
    let mut journal = Journal::new(0, info);
    journal.note(
        "This is the compiler's plan for one executable. Its temporaries are asked for as one \
         block at each call.",
    );
    if !is_exact {
        journal.note(
            "Only the total is exact. The -buffer-assignment.txt file has exact sizes, and roles.",
        );
    }
    for (number, allocation) in allocations.into_iter().enumerate() {
        add_allocation(&mut journal, number, allocation);
    }
    Ok(journal.into_history())
}
