//! Simulates cuDNN's recurrent networks, whose weights PyTorch lays out as cuDNN tells it to.

use std::ffi::c_int;

use super::{Descriptor, TENSOR_DATA_TYPE, TENSOR_DIMENSIONS, element_size};
use crate::abi::{Out, SUCCESS, Status};
use crate::properties::resident_threads;

// These are values of `cudnnRNNMode_t`, `cudnnRNNBiasMode_t` and `cudnnForwardMode_t`.
const LSTM: u64 = 2;
const GRU: u64 = 3;
const NO_BIAS: u64 = 0;
const TRAINING: c_int = 1;
/// A descriptor of a network keeps its settings under this key, which no attribute has.
const SETTINGS: c_int = -1;
/// Dropout's random generators take this many bytes for each thread that the GPU can hold.
const GENERATOR_SIZE: u64 = 24;

/// The shape of a recurrent network. Sizes count elements.
struct Network {
    cell: u64,
    has_bias: bool,
    directions: u64,
    input: u64,
    hidden: u64,
    /// This is the size of a layer's output, which is `hidden` unless an LSTM projects it.
    output: u64,
    layers: u64,
    data_type: u64,
}

impl Network {
    fn of(descriptor: &Descriptor) -> Self {
        let setting = |index: usize| descriptor.numbers(SETTINGS).get(index).copied().unwrap_or(0);
        Self {
            cell: setting(0),
            has_bias: setting(1) != NO_BIAS,
            directions: setting(2) + 1,
            input: setting(3),
            hidden: setting(4),
            output: setting(5),
            layers: setting(6),
            data_type: descriptor.number(TENSOR_DATA_TYPE),
        }
    }

    fn gates(&self) -> u64 {
        match self.cell {
            LSTM => 4,
            GRU => 3,
            _ => 1,
        }
    }

    /// Lists the rows and columns of the matrices of one direction of one layer, in cuDNN's order:
    /// the input's gates, the hidden state's gates, and the projection.
    fn matrices(&self, pseudo_layer: u64) -> Vec<[u64; 2]> {
        let is_first = pseudo_layer < self.directions;
        let input = if is_first { self.input } else { self.output * self.directions };
        let gates = |columns| vec![[self.hidden, columns]; self.gates() as usize];
        let projection = (self.output != self.hidden).then_some([self.output, self.hidden]);
        [gates(input), gates(self.output), Vec::from_iter(projection)].concat()
    }

    /// Returns the elements in the matrices of the first `count` directions of layers.
    fn weights_before(&self, count: u64) -> u64 {
        (0..count).flat_map(|it| self.matrices(it)).map(|[rows, columns]| rows * columns).sum()
    }

    /// The biases follow all the matrices, two for each gate.
    fn bias_offset(&self, pseudo_layer: u64, id: u64) -> u64 {
        let biases = if self.has_bias { pseudo_layer * 2 * self.gates() + id } else { 0 };
        self.weights_before(self.layers * self.directions) + biases * self.hidden
    }

    fn bytes(&self, elements: u64) -> u64 {
        elements * element_size(self.data_type)
    }

    /// Estimates what training keeps for the backward pass, given the tokens in a batch. Dropout's
    /// masks add a bit for each element, which is left out.
    fn reserve(&self, tokens: u64) -> u64 {
        let states = match self.cell {
            LSTM => 5,
            GRU => 6,
            _ => 1,
        };
        self.bytes(tokens * self.hidden * self.directions * ((states + 1) * self.layers - 1))
    }

    /// Estimates the workspace, by a rule that was fitted to cuDNN 9.19 on an H100.
    fn workspace(&self, tokens: u64, batch: u64, is_training: bool) -> u64 {
        let Self { input, hidden, directions, layers, .. } = *self;
        let widest = input.max(if layers > 1 { directions * hidden } else { 0 });
        let gates = if is_training { 3 * input.max(hidden) } else { self.gates() * hidden };
        let elements = self.weights_before(layers * directions)
            + 10 * batch * hidden * directions * layers
            + tokens * directions * (widest + gates);
        (8 << 20) * layers * directions + 3000 * tokens + self.bytes(elements)
    }
}

#[unsafe(no_mangle)]
extern "C" fn cudnnSetRNNDescriptor_v8(
    network: &mut Descriptor,
    _algorithm: u32,
    cell: u32,
    bias: u32,
    direction: u32,
    _input_mode: u32,
    data_type: u32,
    _precision: u32,
    _math: u32,
    input: u32,
    hidden: u32,
    projected: u32,
    layers: u32,
) -> Status {
    let output = if projected == 0 { hidden } else { projected };
    let settings = [cell, bias, direction, input, hidden, output, layers.max(1)];
    network.numbers.insert(SETTINGS, settings.map(u64::from).into());
    network.numbers.insert(TENSOR_DATA_TYPE, vec![data_type.into()]);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cudnnSetRNNDataDescriptor(
    data: &mut Descriptor,
    data_type: u32,
    _layout: u32,
    length: u32,
    batch: u32,
) -> Status {
    data.set_tensor(data_type.into(), vec![length.into(), batch.into()], Vec::new());
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cudnnGetRNNWeightSpaceSize(_: u64, network: &Descriptor, size: Out<u64>) -> Status {
    let network = Network::of(network);
    size.set(network.bytes(network.bias_offset(network.layers * network.directions, 0)))
}

#[unsafe(no_mangle)]
extern "C" fn cudnnGetRNNWeightParams(
    _handle: u64,
    network: &Descriptor,
    pseudo_layer: u32,
    _size: u64,
    weights: u64,
    id: u32,
    matrix: Option<&mut Descriptor>,
    matrix_address: Out<u64>,
    bias: Option<&mut Descriptor>,
    bias_address: Out<u64>,
) -> Status {
    let network = Network::of(network);
    let matrices = network.matrices(pseudo_layer.into());
    let Some(&[rows, columns]) = matrices.get(id as usize) else { return super::BAD_PARAM };
    let describe = |tensor: Option<&mut Descriptor>, columns| {
        let strides = vec![rows * columns, columns, 1];
        if let Some(tensor) = tensor {
            tensor.set_tensor(network.data_type, vec![1, rows, columns], strides);
        }
    };
    describe(matrix, columns);
    describe(bias, 1);
    let earlier: u64 =
        matrices.iter().take(id as usize).map(|[rows, columns]| rows * columns).sum();
    matrix_address
        .set(weights + network.bytes(network.weights_before(pseudo_layer.into()) + earlier));
    bias_address.set(weights + network.bytes(network.bias_offset(pseudo_layer.into(), id.into())))
}

#[unsafe(no_mangle)]
extern "C" fn cudnnGetRNNTempSpaceSizes(
    _handle: u64,
    network: &Descriptor,
    mode: c_int,
    input: &Descriptor,
    workspace: Out<u64>,
    reserve: Out<u64>,
) -> Status {
    let network = Network::of(network);
    let &[length, batch] = input.numbers(TENSOR_DIMENSIONS) else { return super::BAD_PARAM };
    workspace.set(network.workspace(length * batch, batch, mode == TRAINING));
    reserve.set(if mode == TRAINING { network.reserve(length * batch) } else { 0 })
}

#[unsafe(no_mangle)]
extern "C" fn cudnnDropoutGetStatesSize(_handle: u64, size: Out<u64>) -> Status {
    size.set(resident_threads() * GENERATOR_SIZE)
}
