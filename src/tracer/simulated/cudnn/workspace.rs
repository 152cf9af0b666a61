//! Estimates cuDNN's workspaces. The rules were fitted to cuDNN 9.19 on an H100, and the manual's
//! page on dry runs gives their errors.

use std::ffi::c_int;

use super::{Descriptor, TENSOR_DATA_TYPE, TENSOR_DIMENSIONS, TENSOR_STRIDES, element_size};
use crate::node::NODE;

// These are values of `cudnnBackendAttributeName_t`.
const CONVOLUTION_FILTER_STRIDES: c_int = 103;
const OPERATIONGRAPH_OPS: c_int = 801;
const MATMUL_A_AND_B: [c_int; 2] = [1520, 1521];
const SDPA_BACKWARD_Q_AND_K: [c_int; 2] = [2851, 2852];
/// This has each pass with its attributes for the convolution, its input, its filter and its output.
const CONVOLUTIONS: [(Pass, [c_int; 4]); 3] = [
    (Pass::Forward, [702, 704, 703, 705]),
    (Pass::Data, [708, 710, 709, 711]),
    (Pass::Filter, [714, 716, 715, 717]),
];
/// The partial sums of a filter's gradient take at most so many copies of it, and so many bytes.
const PARTIAL_SUMS: (u64, u64) = (64, 7 << 20);
/// Attention always asks for at least this many bytes.
const LEAST_FOR_ATTENTION: u64 = 256;
const FLOAT: u64 = 4;

/// What a convolution computes: its output, or the gradient of its input or of its filter.
#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Forward,
    Data,
    Filter,
}

impl Descriptor {
    fn dimension(&self, index: usize) -> u64 {
        self.numbers(TENSOR_DIMENSIONS).get(index).map_or(1, |&size| size.max(1))
    }

    /// Returns the product of a tensor's dimensions, from that index on.
    fn elements_from(&self, index: usize) -> u64 {
        self.numbers(TENSOR_DIMENSIONS).iter().skip(index).product()
    }

    fn element_size(&self) -> u64 {
        element_size(self.number(TENSOR_DATA_TYPE))
    }

    fn bytes(&self) -> u64 {
        self.elements_from(0) * self.element_size()
    }

    fn is_channels_last(&self) -> bool {
        self.numbers(TENSOR_STRIDES).get(1) == Some(&1)
    }
}

/// Tensor cores need the channels last and padded, so other tensors are copied.
fn of_convolution(
    pass: Pass,
    [convolution, x, w, y]: [&Descriptor; 4],
    wants_tensor_cores: bool,
) -> u64 {
    let (element, is_last) = (x.element_size(), x.is_channels_last() && y.is_channels_last());
    let groups = (x.dimension(1) / w.dimension(1)).max(1);
    let (inputs, outputs) = (w.dimension(1), (w.dimension(0) / groups).max(1));
    let taps = w.elements_from(2);
    let is_depthwise = groups > 1 && inputs == 1;
    let is_first_layer = groups == 1
        && inputs <= 4
        && ((pass == Pass::Forward && taps < 49) || (element == FLOAT && !is_last));
    let has_tensor_cores =
        wants_tensor_cores && (element < FLOAT || (element == FLOAT && NODE.capability >= 80));
    if is_depthwise || (has_tensor_cores && is_first_layer) {
        return 0;
    }
    if !has_tensor_cores {
        return u64::from(is_last && element >= FLOAT && pass != Pass::Filter)
            * (x.bytes() + w.bytes() + y.bytes());
    }
    let padded = |channels: u64| match channels {
        ..32 if groups > 1 => channels.next_power_of_two(),
        _ => channels.next_multiple_of(16 / element),
    };
    let copy = |tensor: &Descriptor, channels| match is_last && padded(channels) == channels {
        true => 0,
        false => tensor.bytes() * padded(channels) / channels,
    };
    let gradient = u64::from(pass == Pass::Filter) * w.elements_from(0) * FLOAT;
    let filter = u64::from(!is_last && taps > 1) * w.bytes();
    let sums = (PARTIAL_SUMS.0 * gradient).min(PARTIAL_SUMS.1);
    let all = copy(x, inputs) + copy(y, outputs) + filter + sums;
    let is_strided = convolution.numbers(CONVOLUTION_FILTER_STRIDES).iter().any(|&it| it > 1);
    let is_matmul = taps == 1 && groups == 1 && !is_strided && y.elements_from(2).is_multiple_of(2);
    if is_matmul && !is_last { all.min(x.dimension(0) * gradient) } else { all }
}

/// The backward pass sums the query's gradient in floats, and has one more float for each row.
fn query_gradient(query: &Descriptor) -> u64 {
    FLOAT * (query.elements_from(0) + query.elements_from(0) / query.dimension(3))
}

/// With grouped queries, the key's and the value's gradients are first made for every head.
fn grouped_gradients([query, key]: [&Descriptor; 2]) -> u64 {
    let group = query.dimension(1) / key.dimension(1);
    if group > 1 { 2 * key.bytes() * group } else { 0 }
}

fn parts_of<const N: usize>(operation: &Descriptor, names: [c_int; N]) -> Option<[&Descriptor; N]> {
    Vec::from_iter(names.into_iter().map_while(|name| operation.part(name))).try_into().ok()
}

pub fn of_graph(graph: &Descriptor, wants_tensor_cores: bool) -> u64 {
    let operations = || graph.parts(OPERATIONGRAPH_OPS).iter();
    for (pass, names) in CONVOLUTIONS {
        if let Some(parts) = operations().find_map(|it| parts_of(it, names)) {
            return of_convolution(pass, parts, wants_tensor_cores);
        }
    }
    // Any other graph is attention, as one operation or spelt out. A backward pass that is spelt
    // out has over two matmuls, the first of the query and the key, and PyTorch adds the query's
    // gradient to its workspace.
    let matmuls: Vec<_> = operations().filter_map(|it| parts_of(it, MATMUL_A_AND_B)).collect();
    let gradients = match operations().find_map(|it| parts_of(it, SDPA_BACKWARD_Q_AND_K)) {
        Some(parts @ [query, _]) => query_gradient(query) + grouped_gradients(parts),
        None if matmuls.len() > 2 => grouped_gradients(matmuls[0]),
        None => 0,
    };
    gradients + LEAST_FOR_ATTENTION
}

/// Only a tensor with its channels last needs a workspace, of about a byte for each twelve elements.
pub fn of_batch_norm(input: &Descriptor) -> u64 {
    u64::from(input.is_channels_last()) * input.elements_from(0) / 12
}
