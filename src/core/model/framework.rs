//! The libraries and servers that manage GPU memory, and those of their settings that change a
//! diagnosis.

use super::TorchSettings;

/// A library or server that manages GPU memory, and whose allocator or error messages we recognise.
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

/// The environment variable that holds PyTorch's allocator settings. Every CUDA build reads
/// `PYTORCH_CUDA_ALLOC_CONF`, and prefers it to the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
pub enum AllocConfVariable {
    #[default]
    #[strum(to_string = "PYTORCH_CUDA_ALLOC_CONF")]
    Cuda,
    #[strum(to_string = "PYTORCH_HIP_ALLOC_CONF")]
    Hip,
    #[strum(to_string = "PYTORCH_ALLOC_CONF")]
    General,
}

/// Whether PyTorch's `expandable_segments` setting is on, off, or unavailable to this program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ExpandableSegments {
    #[default]
    Off,
    On,
    /// PyTorch has reported that its platform does not support expandable segments.
    Unsupported,
    /// The OOM message has the wording of a PyTorch before 2.1, which lacks the setting.
    TooOld,
    /// vLLM does not start with expandable segments while it has a KV connector.
    RejectedByServer,
}

/// The allocator settings that change the diagnosis of an OOM or the advice for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AllocatorTuning {
    pub expandable: ExpandableSegments,
    /// XLA's preallocation is off, so its pool grows by regions.
    pub grows_on_demand: bool,
}

impl AllocatorTuning {
    /// Parses a value of `PYTORCH_CUDA_ALLOC_CONF`, ignoring settings that we do not know.
    pub fn from_torch_conf(conf: &str) -> Self {
        let is_on = TorchSettings::parse_lenient(conf).0.expandable;
        Self {
            expandable: if is_on { ExpandableSegments::On } else { ExpandableSegments::Off },
            ..Self::default()
        }
    }
}
