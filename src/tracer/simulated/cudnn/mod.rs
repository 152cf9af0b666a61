//! Simulates cuDNN. Its descriptors keep what they are told, and `workspace` estimates the memory
//! that the real engines would ask for.
//!
//! Every graph has two engines. PyTorch takes the second, which has no tensor cores, if TF32 is off
//! or if the first one's workspace does not fit.

mod rnn;
mod workspace;

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Arc;

use crate::abi::{Out, SUCCESS, Status};
use crate::runtime::take_for_library;

pub const NOT_SUPPORTED: Status = 3000;
const BAD_PARAM: Status = 2000;
const DEVICE_ALLOCATION_FAILED: Status = 4004;
/// A handle takes this much device memory for itself, as measured on an H100.
const HANDLE_SIZE: u64 = 8 << 20;

// These are values of `cudnnBackendAttributeName_t`.
const ENGINEHEUR_OPERATION_GRAPH: c_int = 201;
const ENGINEHEUR_RESULTS: c_int = 202;
const ENGINECFG_ENGINE: c_int = 300;
const ENGINECFG_WORKSPACE_SIZE: c_int = 303;
const ENGINECFG_SHARED_MEMORY_USED: c_int = 304;
const EXECUTION_PLAN_ENGINE_CONFIG: c_int = 401;
const EXECUTION_PLAN_WORKSPACE_SIZE: c_int = 402;
const OPERATIONGRAPH_ENGINE_GLOBAL_COUNT: c_int = 802;
const TENSOR_DATA_TYPE: c_int = 901;
const TENSOR_DIMENSIONS: c_int = 902;
const TENSOR_STRIDES: c_int = 903;
const ENGINE_OPERATION_GRAPH: c_int = 1300;
const ENGINE_GLOBAL_INDEX: c_int = 1301;
const ENGINE_NUMERICAL_NOTE: c_int = 1303;

const TYPE_BACKEND_DESCRIPTOR: c_int = 15;
const NOTE_TENSOR_CORE: u64 = 0;
const ENGINES: u64 = 2;

/// Any of cuDNN's descriptors. The attributes are keyed by `cudnnBackendAttributeName_t`.
#[derive(Clone, Default)]
pub struct Descriptor {
    numbers: BTreeMap<c_int, Vec<u64>>,
    /// These are copies, since the program may destroy a descriptor once it has passed it on.
    parts: BTreeMap<c_int, Vec<Arc<Descriptor>>>,
}

impl Descriptor {
    fn numbers(&self, name: c_int) -> &[u64] {
        self.numbers.get(&name).map_or(&[], Vec::as_slice)
    }

    fn number(&self, name: c_int) -> u64 {
        self.numbers(name).first().copied().unwrap_or(0)
    }

    fn parts(&self, name: c_int) -> &[Arc<Self>] {
        self.parts.get(&name).map_or(&[], Vec::as_slice)
    }

    fn part(&self, name: c_int) -> Option<&Self> {
        self.parts(name).first().map(|part| &**part)
    }

    fn holding(name: c_int, part: Self) -> Self {
        Self { parts: BTreeMap::from([(name, vec![Arc::new(part)])]), ..Self::default() }
    }

    fn set_tensor(&mut self, data_type: u64, dimensions: Vec<u64>, strides: Vec<u64>) {
        self.numbers = BTreeMap::from([
            (TENSOR_DATA_TYPE, vec![data_type]),
            (TENSOR_DIMENSIONS, dimensions),
            (TENSOR_STRIDES, strides),
        ]);
    }

    fn has_tensor_cores(&self) -> bool {
        self.number(ENGINE_GLOBAL_INDEX) == 0
    }

    /// Returns the workspace of a plan or of an engine's configuration.
    fn workspace(&self) -> Option<u64> {
        let configuration = self.part(EXECUTION_PLAN_ENGINE_CONFIG).unwrap_or(self);
        let engine = configuration.part(ENGINECFG_ENGINE)?;
        Some(workspace::of_graph(engine.part(ENGINE_OPERATION_GRAPH)?, engine.has_tensor_cores()))
    }
}

/// Returns the size of a `cudnnDataType_t` in bytes.
fn element_size(data_type: u64) -> u64 {
    match data_type {
        1 | 10 => 8,
        0 | 4 => 4,
        2 | 9 => 2,
        _ => 1,
    }
}

/// Returns the size of a `cudnnBackendAttributeType_t` in bytes. Most are enumerations.
fn attribute_size(kind: c_int) -> usize {
    match kind {
        0 | 3 | 5 | 6 | 26 => 8,
        2 | 24 => 1,
        _ => 4,
    }
}

/// # Safety
/// `start` must point to `count` little-endian numbers of `size` bytes, which is at most 8.
unsafe fn read_numbers(start: *const u8, count: i64, size: usize) -> Vec<u64> {
    let read = |index| {
        let mut word = [0; 8];
        // SAFETY: the caller guarantees this number's bytes.
        unsafe { word.as_mut_ptr().copy_from(start.add(index * size), size) };
        u64::from_le_bytes(word)
    };
    (0..count.max(0) as usize).map(read).collect()
}

/// # Safety
/// `start` must be null, or have room for `room` numbers of `size` bytes, which is at most 8.
unsafe fn write_numbers(start: *mut u8, room: i64, size: usize, numbers: &[u64]) {
    let room = if start.is_null() { 0 } else { room.max(0) as usize };
    for (index, number) in numbers.iter().take(room).enumerate() {
        // SAFETY: the index is below the room that the caller guarantees.
        unsafe { start.add(index * size).copy_from(number.to_le_bytes().as_ptr(), size) };
    }
}

#[unsafe(no_mangle)]
extern "C" fn cudnnCreate(handle: Out<u64>) -> Status {
    handle.set_ok(take_for_library(HANDLE_SIZE).ok_or(DEVICE_ALLOCATION_FAILED))
}

#[unsafe(no_mangle)]
extern "C" fn cudnnGetStream(_handle: u64, stream: Out<u64>) -> Status {
    stream.set(0)
}

#[unsafe(no_mangle)]
extern "C" fn cudnnCreateTensorDescriptor(made: Out<Box<Descriptor>>) -> Status {
    made.set(Box::default())
}

#[unsafe(no_mangle)]
extern "C" fn cudnnBackendCreateDescriptor(_kind: c_int, made: Out<Box<Descriptor>>) -> Status {
    made.set(Box::default())
}

#[unsafe(no_mangle)]
extern "C" fn cudnnBackendDestroyDescriptor(_descriptor: Option<Box<Descriptor>>) -> Status {
    SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudnnBackendSetAttribute(
    descriptor: Option<&mut Descriptor>,
    name: c_int,
    kind: c_int,
    count: i64,
    values: *const u8,
) -> Status {
    let Some(descriptor) = descriptor else { return BAD_PARAM };
    let count = if values.is_null() { 0 } else { count };
    // SAFETY: the caller passes `count` values of that kind, and descriptors are live or null.
    unsafe {
        if kind == TYPE_BACKEND_DESCRIPTOR {
            let handles = read_numbers(values, count, size_of::<usize>()).into_iter();
            let parts = handles.filter_map(|handle| (handle as *const Descriptor).as_ref());
            descriptor.parts.insert(name, parts.cloned().map(Arc::new).collect());
        } else {
            descriptor.numbers.insert(name, read_numbers(values, count, attribute_size(kind)));
        }
    }
    SUCCESS
}

/// An attribute that was never set, such as an engine's knobs, is an empty list.
#[unsafe(no_mangle)]
unsafe extern "C" fn cudnnBackendGetAttribute(
    descriptor: Option<&Descriptor>,
    name: c_int,
    kind: c_int,
    room: i64,
    count: Out<i64>,
    values: *mut u8,
) -> Status {
    let Some(descriptor) = descriptor else { return BAD_PARAM };
    let room = if values.is_null() { 0 } else { room };
    if kind == TYPE_BACKEND_DESCRIPTOR {
        let mut parts = match (name, descriptor.part(ENGINEHEUR_OPERATION_GRAPH)) {
            (ENGINEHEUR_RESULTS, Some(graph)) => Vec::from_iter((0..ENGINES).map(|index| {
                let mut engine = Descriptor::holding(ENGINE_OPERATION_GRAPH, graph.clone());
                engine.numbers.insert(ENGINE_GLOBAL_INDEX, vec![index]);
                Arc::new(Descriptor::holding(ENGINECFG_ENGINE, engine))
            })),
            _ => descriptor.parts(name).to_vec(),
        };
        // With no room, the caller asks how many there are, and else how many it has received.
        if room > 0 {
            parts.truncate(room as usize);
        }
        // SAFETY: the caller passes `room` descriptors of its own, which receive the results.
        unsafe {
            let handles = read_numbers(values, room.min(parts.len() as i64), size_of::<usize>());
            for (handle, part) in handles.into_iter().zip(&parts) {
                if let Some(place) = (handle as *mut Descriptor).as_mut() {
                    place.clone_from(part);
                }
            }
        }
        return count.set(parts.len() as i64);
    }
    let numbers = match name {
        ENGINECFG_WORKSPACE_SIZE | EXECUTION_PLAN_WORKSPACE_SIZE => {
            vec![descriptor.workspace().unwrap_or(0)]
        }
        OPERATIONGRAPH_ENGINE_GLOBAL_COUNT => vec![ENGINES],
        ENGINE_NUMERICAL_NOTE if descriptor.has_tensor_cores() => vec![NOTE_TENSOR_CORE],
        ENGINECFG_SHARED_MEMORY_USED => vec![0],
        _ => descriptor.numbers(name).to_vec(),
    };
    // SAFETY: the caller has room for so many values of that kind.
    unsafe { write_numbers(values, room, attribute_size(kind), &numbers) };
    count.set(numbers.len() as i64)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudnnSetTensorNdDescriptor(
    tensor: &mut Descriptor,
    data_type: u32,
    rank: c_int,
    dimensions: *const u8,
    strides: *const u8,
) -> Status {
    // SAFETY: the caller passes `rank` integers in each array.
    let read = |array| unsafe { read_numbers(array, rank.into(), size_of::<c_int>()) };
    tensor.set_tensor(data_type.into(), read(dimensions), read(strides));
    SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudnnGetTensorNdDescriptor(
    tensor: &Descriptor,
    room: c_int,
    data_type: Out<u32>,
    rank: Out<c_int>,
    dimensions: *mut u8,
    strides: *mut u8,
) -> Status {
    for (array, name) in [(dimensions, TENSOR_DIMENSIONS), (strides, TENSOR_STRIDES)] {
        // SAFETY: the caller has room for so many integers in each array.
        unsafe { write_numbers(array, room.into(), size_of::<c_int>(), tensor.numbers(name)) };
    }
    data_type.set(tensor.number(TENSOR_DATA_TYPE) as u32);
    rank.set(tensor.numbers(TENSOR_DIMENSIONS).len() as c_int)
}

#[unsafe(no_mangle)]
extern "C" fn cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(
    _handle: u64,
    _mode: c_int,
    _operations: c_int,
    input: &Descriptor,
    _z: u64,
    _y: u64,
    _scale: u64,
    _activation: u64,
    size: Out<u64>,
) -> Status {
    size.set(workspace::of_batch_norm(input))
}

#[unsafe(no_mangle)]
extern "C" fn cudnnGetBatchNormalizationBackwardExWorkspaceSize(
    _handle: u64,
    _mode: c_int,
    _operations: c_int,
    input: &Descriptor,
    _y: u64,
    _dy: u64,
    _dz: u64,
    _dx: u64,
    _scale: u64,
    _activation: u64,
    size: Out<u64>,
) -> Status {
    size.set(workspace::of_batch_norm(input))
}

/// Only a fused activation needs a reserve space, and PyTorch fuses none.
#[unsafe(no_mangle)]
extern "C" fn cudnnGetBatchNormalizationTrainingExReserveSpaceSize(
    _handle: u64,
    _mode: c_int,
    _operations: c_int,
    _activation: u64,
    _input: u64,
    size: Out<u64>,
) -> Status {
    size.set(0)
}
