//! The kinds of evidence from which a block's role is inferred.

use gpumem_core::model::Role;

/// The evidence for a block's inferred role, such as "allocated by a backward pass and live when it
/// returned". Each variant implies one `Role` and has an explanation for the user.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RoleEvidence {
    Weight,
    WeightBySize,
    UpdatedWeight,
    Gradient,
    GradientBySize,
    GradientBuckets,
    OptimizerState,
    OptimizerStateBySize,
    SavedForBackward,
    Recomputed,
    ForwardResult,
    ShortLived,
    Unfinished,
    Gathered,
    BlasWorkspace,
    Buckets,
    Batch,
    Buffer,
    KeptFromSetup,
    Kept,
    AcrossGap,
    BeforeHistory,
    TooRecent,
    #[default]
    OutsidePyTorch,
}

impl RoleEvidence {
    pub fn role(self) -> Role {
        match self {
            Self::Weight | Self::WeightBySize | Self::UpdatedWeight => Role::Parameter,
            Self::Gradient | Self::GradientBySize | Self::GradientBuckets => Role::Gradient,
            Self::OptimizerState | Self::OptimizerStateBySize => Role::Optimizer,
            Self::SavedForBackward | Self::Recomputed | Self::ForwardResult => Role::Activation,
            Self::ShortLived | Self::Unfinished | Self::Gathered => Role::Temporary,
            Self::BlasWorkspace | Self::Buckets => Role::Workspace,
            Self::Batch => Role::Input,
            Self::Buffer
            | Self::KeptFromSetup
            | Self::Kept
            | Self::AcrossGap
            | Self::BeforeHistory
            | Self::TooRecent
            | Self::OutsidePyTorch => Role::Other,
        }
    }

    /// Returns the explanation that is shown to the user.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Weight => "made as the model was built or loaded, and kept",
            Self::WeightBySize => "kept from before the loop, with the size of a gradient",
            Self::UpdatedWeight => "made by an update, in place of a weight that it freed",
            Self::Gradient => "made by a backward pass, and alive when that returned",
            Self::GradientBySize => "made by a backward pass, with the size of a weight",
            Self::GradientBuckets => "DDP's buckets, which the gradients are views of",
            Self::OptimizerState => "made by the optimizer, and kept after its step",
            Self::OptimizerStateBySize => {
                "kept from before the history, as a further copy of each weight"
            }
            Self::SavedForBackward => "made by a forward pass, and kept for the backward pass",
            Self::Recomputed => "computed again by checkpointing, for the backward pass",
            Self::ForwardResult => "made by a forward pass, and alive at its end",
            Self::ShortLived => "freed in the phase that made it",
            Self::Unfinished => "made by a phase that did not finish, and like nothing it keeps",
            Self::Gathered => "FSDP's copy of weights, gathered for one pass",
            Self::BlasWorkspace => {
                "made once by a pass and kept, with the size of cuBLAS's workspace"
            }
            Self::Buckets => "DDP's buckets, into which it copies the gradients",
            Self::Batch => "made just before a forward pass, outside any module",
            Self::Buffer => "made with the model but given no gradient: a buffer, or frozen",
            Self::KeptFromSetup => "made before the loop outside any module: data, or a buffer",
            Self::Kept => "made in the loop and never freed: a cache, or a leak",
            Self::AcrossGap => "perhaps freed among the events that were lost",
            Self::BeforeHistory => "made in a part of the run that is not seen",
            Self::TooRecent => "too new to tell",
            Self::OutsidePyTorch => "made outside PyTorch's allocator",
        }
    }
}
