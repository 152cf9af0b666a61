//! Reads a driver call's arguments, as the table of functions describes them.

use gpumem_protocol::functions::{
    ANY_NODE_OFFSET, ArgumentSource, BATCH_3D_EXTENT_OFFSET, BATCH_3D_STRIDE, CopyLayout,
    CudaArrayKind, copy_direction,
};

use super::system::{WORD, read_field};

// These are values of `CUmemorytype`.
const CU_MEMORYTYPE_HOST: u32 = 1;
const CU_MEMORYTYPE_DEVICE: u32 = 2;
const CU_MEMORYTYPE_ARRAY: u32 = 3;
const CU_GRAPH_NODE_TYPE_MEM_ALLOC: u32 = 10;
const CU_GRAPH_NODE_TYPE_MEM_FREE: u32 = 11;
/// With `CUDA_ARRAY3D_LAYERED` or `CUDA_ARRAY3D_CUBEMAP`, the depth counts layers, which every
/// mipmap level has.
const HAS_LAYERS: u32 = 0x05;
/// With `CUDA_ARRAY3D_SPARSE` or `CUDA_ARRAY3D_DEFERRED_MAPPING`, the memory comes from
/// `cuMemCreate`.
const HAS_NO_MEMORY: u32 = 0xc0;
/// An element of a planar or compressed format is assumed to have this many bytes.
const USUAL_ELEMENT: u64 = 4;

/// The address of the structure that holds a driver call's arguments, which CUPTI keeps alive
/// during its callback.
#[derive(Clone, Copy)]
pub struct Arguments(pub usize);

/// Returns `None` for the planar and compressed values of `CUarray_format`.
fn bytes_per_channel(format: u32) -> Option<u64> {
    match format {
        0x01 | 0x08 => Some(1),
        0x02 | 0x09 | 0x10 => Some(2),
        0x03 | 0x0a | 0x20 => Some(4),
        _ => None,
    }
}

/// # Safety
/// `start` must point to `count` words that are readable during this call.
unsafe fn product(start: usize, count: usize) -> u64 {
    // SAFETY: the caller guarantees `count` readable words at `start`, and `index` is below that.
    let lengths = (0..count).map(|index| unsafe { read_field::<u64>(start, index * WORD) });
    lengths.fold(1, u64::saturating_mul)
}

/// # Safety
/// `copy` must point to a structure of that layout.
unsafe fn direction(copy: usize, layout: &CopyLayout) -> u64 {
    // SAFETY: the caller guarantees that `copy` has this layout, so both offsets are of
    // `CUmemorytype` fields.
    match unsafe { (read_field(copy, layout.source_type), read_field(copy, layout.target_type)) } {
        (CU_MEMORYTYPE_HOST, CU_MEMORYTYPE_HOST) => copy_direction::ON_HOST,
        (CU_MEMORYTYPE_HOST, CU_MEMORYTYPE_DEVICE | CU_MEMORYTYPE_ARRAY) => {
            copy_direction::TO_DEVICE
        }
        (CU_MEMORYTYPE_DEVICE | CU_MEMORYTYPE_ARRAY, CU_MEMORYTYPE_HOST) => copy_direction::TO_HOST,
        (
            CU_MEMORYTYPE_DEVICE | CU_MEMORYTYPE_ARRAY,
            CU_MEMORYTYPE_DEVICE | CU_MEMORYTYPE_ARRAY,
        ) => copy_direction::ON_DEVICE,
        _ => copy_direction::UNKNOWN,
    }
}

impl Arguments {
    /// # Safety
    /// The argument must be a `T`, and those before it a word each.
    pub unsafe fn at<T>(self, position: usize) -> T {
        // SAFETY: CUPTI keeps the structure alive during its callback, and the caller guarantees a
        // `T` at this position.
        unsafe { read_field(self.0, position * WORD) }
    }

    /// Returns the sum of the array's mipmap levels, without the driver's padding.
    ///
    /// # Safety
    /// The call's second argument must point to a descriptor of that kind, which the driver has
    /// just read.
    unsafe fn array_size(self, array: CudaArrayKind) -> u64 {
        // SAFETY: a descriptor has its lengths, and then its format, its channels and, unless it is
        // flat, its flags.
        let (lengths, [format, channels], flags, levels) = unsafe {
            let descriptor: usize = self.at(1);
            if array == CudaArrayKind::Flat {
                let [width, height] = read_field(descriptor, 0);
                ([width, height, 1], read_field(descriptor, 2 * WORD), 0, 1)
            } else {
                let levels = if array == CudaArrayKind::Mipmapped { self.at(2) } else { 1 };
                let flags: u32 = read_field(descriptor, 4 * WORD);
                (read_field(descriptor, 0), read_field(descriptor, 3 * WORD), flags, levels)
            }
        };
        let element = match bytes_per_channel(format) {
            Some(_) if flags & HAS_NO_MEMORY != 0 => return 0,
            Some(bytes) => bytes * u64::from(channels),
            None => USUAL_ELEMENT,
        };
        let [width, height, depth]: [u64; 3] = lengths;
        let size_of_level = |level: u32| {
            let depth = if flags & HAS_LAYERS != 0 { depth } else { depth >> level };
            let lengths = [width >> level, height >> level, depth];
            lengths.iter().fold(element, |size, &length| size.saturating_mul(length.max(1)))
        };
        // The driver stops at the level that has one element.
        let most_levels = width.max(height).max(depth).max(1).ilog2() + 1;
        (0..most_levels.min(levels).max(1)).map(size_of_level).fold(0, u64::saturating_add)
    }

    /// # Safety
    /// The field must be one that the table gives for this function, and the call must have ended
    /// well or for lack of memory. Pointers are followed only because the driver has just done so.
    pub unsafe fn read(self, wanted: ArgumentSource, succeeded: bool) -> u64 {
        // SAFETY: `FUNCTIONS` matches cuda.h, so each position has the type that is read. The
        // program keeps its pointers valid until the call returns, which is after this callback.
        unsafe {
            match wanted {
                ArgumentSource::Fixed(value) => value,
                ArgumentSource::Word(position) => self.at(position),
                ArgumentSource::Result(..) if !succeeded => 0,
                ArgumentSource::Result(position, offset)
                | ArgumentSource::Input(position, offset) => {
                    let pointer: usize = self.at(position);
                    if pointer == 0 { 0 } else { read_field(pointer, offset) }
                }
                ArgumentSource::FreedByNode(position) => match self.node_type(position) {
                    CU_GRAPH_NODE_TYPE_MEM_FREE => read_field(self.at(position), ANY_NODE_OFFSET),
                    _ => 0,
                },
                ArgumentSource::ArraySize(array) => self.array_size(array),
                ArgumentSource::CopySize(layout) => {
                    product(self.at::<usize>(0) + layout.width, layout.dimensions)
                }
                ArgumentSource::CopyDirection(layout) => direction(self.at(0), layout),
                ArgumentSource::BatchSize => {
                    let size = |index: usize| read_field::<u64>(self.at(2), index * WORD);
                    (0..self.at(3)).map(size).fold(0, u64::saturating_add)
                }
                ArgumentSource::Operation3dSize => {
                    product(self.at::<usize>(0) + BATCH_3D_EXTENT_OFFSET, 3)
                }
                ArgumentSource::Batch3dSize => {
                    let first = self.at::<usize>(1) + BATCH_3D_EXTENT_OFFSET;
                    let size = |index: usize| product(first + index * BATCH_3D_STRIDE, 3);
                    (0..self.at(0)).map(size).fold(0, u64::saturating_add)
                }
            }
        }
    }

    /// # Safety
    /// The argument must be null, or point to a `CUgraphNodeParams`.
    unsafe fn node_type(self, position: usize) -> u32 {
        // SAFETY: the parameters of any node begin with its type, and null is not followed.
        unsafe { self.read(ArgumentSource::Input(position, 0), true) as u32 }
    }

    /// Returns whether the node makes or frees an allocation. `cuGraphAddNode` adds every type.
    ///
    /// # Safety
    /// The fields must be those of a function that adds a node.
    pub unsafe fn is_allocation_node(self, fields: &[ArgumentSource]) -> bool {
        let Some(&ArgumentSource::FreedByNode(position)) = fields.last() else { return true };
        // SAFETY: the table has this field only for a pointer to a `CUgraphNodeParams`.
        let kind = unsafe { self.node_type(position) };
        matches!(kind, CU_GRAPH_NODE_TYPE_MEM_ALLOC | CU_GRAPH_NODE_TYPE_MEM_FREE)
    }
}
