//! Reads the buffer assignments of live executables from XLA's profiler, whose `XSpace` holds one
//! `HloProto` per executable. Only the fields needed to describe a buffer are decoded.

use std::cmp::Reverse;

use gpumem_core::model::{Address, Bytes, Extent, FastMap};
use prost::Message;
use serde::{Deserialize, Deserializer};

/// Bounds the walk up a stack, since damaged data could contain a cycle.
const MAX_STACK_DEPTH: usize = 128;
/// Only this many of an allocation's largest values are examined, since the overlap check is
/// quadratic.
const MAX_VALUES: usize = 2000;
/// Messages give sizes to three digits, and an allocator may round a request up.
const ROUNDING: f64 = 0.01;
/// The names of XLA's `PrimitiveType` values, starting from 1.
const TYPES: [&str; 18] = [
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float16",
    "float32",
    "float64",
    "tuple",
    "opaque",
    "complex64",
    "bfloat16",
    "token",
    "complex128",
];

/// The XLA profiler's top-level `XSpace` message.
#[derive(Message)]
struct XSpace {
    #[prost(message, repeated, tag = 1)]
    planes: Vec<XPlane>,
}

/// The XLA profiler's `XPlane` message, of which only the event metadata is read.
#[derive(Message)]
struct XPlane {
    #[prost(message, repeated, tag = 4)]
    kinds: Vec<XEventMetadataEntry>,
}

/// One entry of an `XPlane`'s `event_metadata` map.
#[derive(Message)]
struct XEventMetadataEntry {
    #[prost(message, required, tag = 2)]
    value: XEventMetadata,
}

/// The XLA profiler's `XEventMetadata` message, whose stats may hold an `HloProto`.
#[derive(Message)]
struct XEventMetadata {
    #[prost(message, repeated, tag = 5)]
    stats: Vec<XStat>,
}

/// The XLA profiler's `XStat` message, of which only the bytes value is read.
#[derive(Message)]
struct XStat {
    #[prost(bytes, tag = 6)]
    bytes: Vec<u8>,
}

/// XLA's `HloProto` message: a compiled module and its buffer assignment.
#[derive(Message)]
struct HloProto {
    #[prost(message, required, tag = 1)]
    module: HloModuleProto,
    #[prost(message, required, tag = 3)]
    assignment: BufferAssignmentProto,
}

/// XLA's `HloModuleProto` message: one executable's computations and stack frames.
#[derive(Message)]
struct HloModuleProto {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(message, repeated, tag = 3)]
    computations: Vec<HloComputationProto>,
    #[prost(message, required, tag = 17)]
    stacks: StackFrameIndexProto,
}

/// XLA's `HloComputationProto` message: a list of instructions, such as a fusion's body.
#[derive(Message)]
struct HloComputationProto {
    #[prost(message, repeated, tag = 2)]
    instructions: Vec<HloInstructionProto>,
    #[prost(int64, tag = 5)]
    id: i64,
}

/// XLA's `HloInstructionProto` message: one operation, with its result shape and source location.
#[derive(Message)]
struct HloInstructionProto {
    #[prost(string, tag = 2)]
    opcode: String,
    #[prost(message, required, tag = 3)]
    shape: ShapeProto,
    #[prost(message, required, tag = 7)]
    source: OpMetadata,
    #[prost(int64, tag = 35)]
    id: i64,
    #[prost(int64, repeated, tag = 38)]
    calls: Vec<i64>,
}

/// XLA's `ShapeProto` message: an array's element type and dimensions, or a tuple of shapes.
#[derive(Message)]
struct ShapeProto {
    #[prost(uint32, tag = 2)]
    element: u32,
    #[prost(uint64, repeated, tag = 3)]
    dimensions: Vec<u64>,
    #[prost(message, repeated, tag = 4)]
    parts: Vec<ShapeProto>,
}

/// XLA's `OpMetadata` message: the JAX operation and source location of an instruction.
#[derive(Message)]
struct OpMetadata {
    /// The operation's name, such as `jit(step)/mul`.
    #[prost(string, tag = 2)]
    operation: String,
    #[prost(string, tag = 3)]
    file: String,
    #[prost(int64, tag = 4)]
    line: i64,
    #[prost(uint32, tag = 15)]
    frame: u32,
}

/// XLA's `StackFrameIndexProto` message: the tables of a module's Python stacks. Ids count from 1.
#[derive(Message)]
struct StackFrameIndexProto {
    #[prost(string, repeated, tag = 1)]
    files: Vec<String>,
    #[prost(string, repeated, tag = 2)]
    functions: Vec<String>,
    #[prost(message, repeated, tag = 3)]
    places: Vec<HloFileLocation>,
    #[prost(message, repeated, tag = 4)]
    frames: Vec<HloStackFrame>,
}

/// A source location in a `StackFrameIndexProto`: file id, function id and line.
#[derive(Message)]
struct HloFileLocation {
    #[prost(uint32, tag = 1)]
    file: u32,
    #[prost(uint32, tag = 2)]
    function: u32,
    #[prost(int64, tag = 3)]
    line: i64,
}

/// A frame in a `StackFrameIndexProto`: the ids of its location and its caller.
#[derive(Message)]
struct HloStackFrame {
    #[prost(uint32, tag = 1)]
    place: u32,
    #[prost(uint32, tag = 2)]
    caller: u32,
}

/// XLA's `BufferAssignmentProto` message: which logical buffers lie in which allocations.
#[derive(Message)]
struct BufferAssignmentProto {
    #[prost(message, repeated, tag = 1)]
    buffers: Vec<LogicalBufferProto>,
    #[prost(message, repeated, tag = 3)]
    allocations: Vec<BufferAllocationProto>,
}

/// XLA's `LogicalBufferProto` message: one value that needs memory.
#[derive(Message)]
struct LogicalBufferProto {
    #[prost(int64, tag = 1)]
    id: i64,
    #[prost(message, required, tag = 3)]
    defined_at: LogicalBufferLocation,
}

/// The instruction that defines a logical buffer, and the buffer's index within that instruction's
/// tuple shape.
#[derive(Message)]
struct LogicalBufferLocation {
    #[prost(uint32, repeated, tag = 3)]
    part: Vec<u32>,
    #[prost(int64, tag = 4)]
    instruction: i64,
}

/// XLA's `BufferAllocationProto` message: one device allocation and the buffers assigned to it.
#[derive(Message)]
struct BufferAllocationProto {
    #[prost(uint64, tag = 2)]
    size: u64,
    #[prost(bool, tag = 5)]
    is_parameter: bool,
    #[prost(message, repeated, tag = 9)]
    slices: Vec<AssignedBuffer>,
}

/// A logical buffer's offset and size within a `BufferAllocationProto`.
#[derive(Message)]
struct AssignedBuffer {
    #[prost(int64, tag = 1)]
    buffer: i64,
    #[prost(uint64, tag = 2)]
    offset: u64,
    #[prost(uint64, tag = 3)]
    size: u64,
}

/// A stack frame with its function and file as text, before they are interned.
#[derive(Clone, Deserialize)]
pub struct TextFrame {
    pub function: String,
    pub file: String,
    pub line: i64,
}

/// Deserializes a size through a float, because a mistaken shape can overflow 64 bits.
fn saturating_size<'de, D: Deserializer<'de>>(input: D) -> Result<Bytes, D::Error> {
    f64::deserialize(input).map(|size| Bytes(size as u64))
}

/// A value that a compiled function computes, from XLA's buffer assignment or from JAX's jaxpr.
#[derive(Clone, Deserialize)]
pub struct PlannedValue {
    #[serde(deserialize_with = "saturating_size")]
    pub size: Bytes,
    pub shape: Box<[u64]>,
    pub dtype: String,
    pub operation: String,
    /// The frames inside the compiled function, innermost first.
    pub stack: Vec<TextFrame>,
}

/// Returns an allocation's values, largest first, without those that reuse the bytes of a larger
/// one.
pub fn largest_disjoint<T>(mut values: Vec<T>, place: impl Fn(&T) -> Extent) -> Vec<T> {
    values.sort_by_key(|value| Reverse(place(value).size));
    let mut kept = Vec::new();
    for value in values.into_iter().take(MAX_VALUES) {
        if !kept.iter().any(|other| place(other).overlaps(place(&value))) {
            kept.push(value);
        }
    }
    kept
}

/// Looks up an id that counts from 1.
fn by_id<T>(list: &[T], id: u32) -> Option<&T> {
    list.get((id as usize).checked_sub(1)?)
}

impl HloModuleProto {
    /// Returns an instruction's source location. A fusion without one takes that of its last fused
    /// instruction that has one.
    fn source_of<'a>(&'a self, instruction: &'a HloInstructionProto) -> &'a OpMetadata {
        let called = self.computations.iter().filter(|it| instruction.calls.contains(&it.id));
        let parts = called.flat_map(|computation| computation.instructions.iter().rev());
        let mut sources = std::iter::once(instruction).chain(parts).map(|it| &it.source);
        sources.find(|it| it.frame != 0 || it.line != 0).unwrap_or(&instruction.source)
    }

    fn frames_of(&self, source: &OpMetadata) -> Vec<TextFrame> {
        let stacks = &self.stacks;
        let first = by_id(&stacks.frames, source.frame);
        if first.is_none() && source.line != 0 {
            let file = source.file.clone();
            return vec![TextFrame { function: String::new(), file, line: source.line }];
        }
        let describe = |frame: &HloStackFrame| {
            let place = by_id(&stacks.places, frame.place)?;
            let function = by_id(&stacks.functions, place.function)?.rsplit('.').next()?;
            let file = by_id(&stacks.files, place.file)?.clone();
            Some(TextFrame { function: function.into(), file, line: place.line })
        };
        let outwards = std::iter::successors(first, |it| by_id(&stacks.frames, it.caller));
        let mut frames: Vec<_> = outwards.take(MAX_STACK_DEPTH).filter_map(describe).collect();
        let compiled = self.name.trim_start_matches("jit_");
        if let Some(last) = frames.iter().rposition(|frame| frame.function == compiled) {
            frames.truncate(last + 1);
        }
        frames
    }

    fn describe(
        &self,
        instruction: &HloInstructionProto,
        part: &[u32],
        size: Bytes,
    ) -> Option<PlannedValue> {
        let shape =
            part.iter().try_fold(&instruction.shape, |it, &at| it.parts.get(at as usize))?;
        let source = self.source_of(instruction);
        let operation = source.operation.rsplit('/').next().filter(|name| !name.is_empty());
        Some(PlannedValue {
            size,
            shape: shape.dimensions.as_slice().into(),
            dtype: by_id(&TYPES, shape.element).copied().unwrap_or_default().into(),
            operation: operation.unwrap_or(&instruction.opcode).into(),
            stack: self.frames_of(source),
        })
    }
}

impl HloProto {
    /// Returns the allocation that is nearest to a size, if it is within `margin` of it.
    fn allocation_of(&self, size: Bytes, margin: Bytes) -> Option<&BufferAllocationProto> {
        let distance = |it: &&BufferAllocationProto| it.size.abs_diff(size.0);
        let allocations = self.assignment.allocations.iter().filter(|it| !it.is_parameter);
        allocations.min_by_key(distance).filter(|it| distance(it) <= margin.0)
    }

    /// Returns an allocation's values, largest first. Values that reuse the same bytes count once,
    /// so the sizes add up.
    fn values_in(&self, allocation: &BufferAllocationProto) -> Vec<PlannedValue> {
        let instructions = self.module.computations.iter().flat_map(|it| &it.instructions);
        let instructions: FastMap<_, _> = instructions.map(|it| (it.id, it)).collect();
        let buffers = self.assignment.buffers.iter();
        let buffers: FastMap<_, _> = buffers.map(|it| (it.id, &it.defined_at)).collect();
        let locate = |slice: &AssignedBuffer| {
            let defined = buffers.get(&slice.buffer)?;
            let place = Extent::new(Address(slice.offset), Bytes(slice.size));
            Some((place, instructions.get(&defined.instruction)?, &defined.part))
        };
        let values = allocation.slices.iter().filter_map(locate).collect();
        largest_disjoint(values, |&(place, ..)| place)
            .into_iter()
            .filter_map(|(place, instruction, part)| {
                self.module.describe(instruction, part, place.size)
            })
            .collect()
    }
}

/// Returns the values planned in the XLA allocation of size `request`, largest first. An executable
/// that the error `message` names may match a rounded size. Otherwise the size must be exact, and
/// the result is empty if different functions have such an allocation.
pub fn values_planned_in(space: &[u8], request: Bytes, message: &str) -> Vec<PlannedValue> {
    // The profiler appends a zero byte, which is not valid protobuf.
    let space = XSpace::decode(space).or_else(|error| match space {
        [whole @ .., 0] => XSpace::decode(whole),
        _ => Err(error),
    });
    let kinds = space.unwrap_or_default().planes.into_iter().flat_map(|plane| plane.kinds);
    let stats = kinds.flat_map(|kind| kind.value.stats);
    let plans = stats.filter_map(|stat| HloProto::decode(stat.bytes.as_slice()).ok());
    let plans: Vec<_> = plans.collect();
    let words: Vec<_> = message.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
    let named = plans.iter().filter(|plan| words.contains(&plan.module.name.as_str()));
    let margin = request.scaled(ROUNDING);
    let nearest = named
        .filter_map(|plan| Some((plan, plan.allocation_of(request, margin)?)))
        .min_by_key(|(_, allocation)| allocation.size.abs_diff(request.0));
    let exact = || {
        let exact =
            plans.iter().filter_map(|it| Some((it, it.allocation_of(request, Bytes::ZERO)?)));
        let exact: Vec<_> = exact.collect();
        // One function is compiled again for each GPU, and for each new weak type or sharding.
        let &(last, allocation) = exact.last()?;
        exact.iter().all(|(it, _)| it.module.name == last.module.name).then_some((last, allocation))
    };
    nearest.or_else(exact).map(|(plan, allocation)| plan.values_in(allocation)).unwrap_or_default()
}

#[cfg(test)]
mod tests;
