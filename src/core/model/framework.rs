//! The libraries and servers that manage memory, and the settings of theirs that change a diagnosis.

use super::TorchSettings;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Framework {
    PyTorch,
    #[strum(to_string = "XLA")]
    Xla,
    TensorFlow,
    #[strum(to_string = "vLLM")]
    Vllm,
    CuPy,
    #[strum(to_string = "RMM")]
    Rmm,
    #[strum(to_string = "ONNX Runtime")]
    OnnxRuntime,
    #[strum(to_string = "llama.cpp")]
    LlamaCpp,
    #[strum(to_string = "SGLang")]
    Sglang,
    Ollama,
    Ray,
    #[strum(to_string = "PyTorch's MPS back end")]
    Mps,
    #[strum(to_string = "XLA")]
    XlaTpu,
    Paddle,
    #[strum(to_string = "CUDA.jl")]
    CudaJl,
    #[strum(to_string = "TensorRT")]
    TensorRt,
    #[strum(to_string = "NCCL")]
    Nccl,
}

/// The variable that holds the settings of PyTorch's allocator. Every version for CUDA reads the
/// first, and prefers it to the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
pub enum ConfVariable {
    #[default]
    #[strum(to_string = "PYTORCH_CUDA_ALLOC_CONF")]
    Cuda,
    #[strum(to_string = "PYTORCH_HIP_ALLOC_CONF")]
    Hip,
    #[strum(to_string = "PYTORCH_ALLOC_CONF")]
    General,
}

/// PyTorch's expandable segments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Expandable {
    #[default]
    Off,
    On,
    /// PyTorch has said that its platform lacks them.
    Unsupported,
    /// Its message has the wording of a version before 2.1.
    TooOld,
    /// vLLM does not start with them while it has a KV connector.
    RejectedByServer,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tuning {
    pub expandable: Expandable,
    /// XLA's preallocation is off, so its pool grows by regions.
    pub grows_on_demand: bool,
}

impl Tuning {
    /// From `PYTORCH_CUDA_ALLOC_CONF`, which may also hold settings that we do not know.
    pub fn of_torch_conf(conf: &str) -> Self {
        let is_on = TorchSettings::recorded(conf).0.expandable;
        Self { expandable: if is_on { Expandable::On } else { Expandable::Off }, ..Self::default() }
    }
}
