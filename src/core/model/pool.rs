//! Memory pools: CUDA's own, and the caching allocators of frameworks.

use serde::Serialize;

use super::{Bytes, Symbol, Totals, Tuning};

/// Which allocator runs a pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum PoolKind {
    #[default]
    Cuda,
    Graph,
    Torch,
    Xla,
    XlaHost,
}

impl PoolKind {
    pub fn title(self) -> &'static str {
        match self {
            Self::Cuda => "CUDA pool",
            Self::Graph => "graph memory",
            Self::Torch => "PyTorch cache",
            Self::Xla => "XLA BFC",
            Self::XlaHost => "XLA pinned pool",
        }
    }
}

/// An allocator that commits memory in bulk and hands out blocks of it, with its settings.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pool {
    pub name: Symbol,
    pub kind: PoolKind,
    pub limit: Option<Bytes>,
    /// The release threshold.
    pub keep: Option<Bytes>,
    /// The step in which it commits memory, where that is fixed.
    pub chunk: Option<Bytes>,
    /// As the user gave them. For PyTorch's cache that is the value of `PYTORCH_CUDA_ALLOC_CONF`,
    /// and for a traced XLA the assignment of its fraction.
    pub settings: String,
    pub tuning: Tuning,
    pub destroyed: bool,
    /// The allocator's own figures, where it was asked. Otherwise its objects give them.
    pub committed: Option<Bytes>,
    pub used: Option<Bytes>,
    pub peak_used: Option<Bytes>,
}

impl Pool {
    pub fn is_on_host(&self) -> bool {
        self.kind == PoolKind::XlaHost
    }

    /// From the `sum` over its objects, and the allocator's own figures where it gave them.
    pub fn totals(&self, sum: Totals) -> Totals {
        let committed = self.committed.unwrap_or(sum.committed);
        Totals { committed, used: self.used.unwrap_or(sum.used), ..sum }
    }

    /// Whether it is known only by totals that were polled, as XLA's is in a trace.
    pub fn is_polled(&self) -> bool {
        self.peak_used.is_some()
    }
}
