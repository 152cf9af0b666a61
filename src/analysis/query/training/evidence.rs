//! The kinds of evidence from which a block's role is inferred.

use gpumem_core::model::Role;

use super::clues::AllocatingCode;

/// The evidence for a block's inferred role, such as "allocated by a backward pass and live when it
/// returned". Each variant implies one `Role`, and converts to its explanation for the user.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::IntoStaticStr)]
pub enum RoleEvidence {
    #[strum(to_string = "made as the model was built or loaded, and kept")]
    Weight,
    #[strum(to_string = "kept from before the loop, with the size of a gradient")]
    WeightBySize,
    #[strum(to_string = "made by an update, in place of a weight that it freed")]
    UpdatedWeight,
    #[strum(to_string = "made by a backward pass, and alive when that returned")]
    Gradient,
    #[strum(to_string = "made by a backward pass, with the size of a weight")]
    GradientBySize,
    #[strum(to_string = "DDP's buckets, which the gradients are views of")]
    GradientBuckets,
    #[strum(to_string = "made by the optimizer, and kept after its step")]
    OptimizerState,
    #[strum(to_string = "kept from before the history, as a further copy of each weight")]
    OptimizerStateBySize,
    #[strum(to_string = "made by a forward pass, and kept for the backward pass")]
    SavedForBackward,
    #[strum(to_string = "computed again by checkpointing, for the backward pass")]
    Recomputed,
    #[strum(to_string = "made by a forward pass, and alive at its end")]
    ForwardResult,
    #[strum(to_string = "freed in the phase that made it")]
    ShortLived,
    #[strum(to_string = "made by a phase that did not finish, and like nothing it keeps")]
    Unfinished,
    #[strum(to_string = "FSDP's copy of weights, gathered for one pass")]
    Gathered,
    #[strum(to_string = "made once by a pass and kept, with the size of cuBLAS's workspace")]
    BlasWorkspace,
    #[strum(to_string = "DDP's buckets, into which it copies the gradients")]
    Buckets,
    #[strum(to_string = "made just before a forward pass, outside any module")]
    Batch,
    #[strum(to_string = "made with the model but given no gradient: a buffer, or frozen")]
    Buffer,
    #[strum(to_string = "made before the loop outside any module: data, or a buffer")]
    KeptFromSetup,
    #[strum(to_string = "made in the loop and never freed: a cache, or a leak")]
    Kept,
    #[strum(to_string = "perhaps freed among the events that were lost")]
    AcrossGap,
    #[strum(to_string = "made in a part of the run that is not seen")]
    BeforeHistory,
    #[strum(to_string = "too new to tell")]
    TooRecent,
    #[default]
    #[strum(to_string = "made outside PyTorch's allocator")]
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

    /// Returns the evidence that the allocating code gives by itself, whatever the block's
    /// lifetime.
    pub fn of_code(code: AllocatingCode) -> Option<Self> {
        match code {
            AllocatingCode::Buckets => Some(Self::Buckets),
            AllocatingCode::Gather => Some(Self::Gathered),
            AllocatingCode::OptimizerState => Some(Self::OptimizerState),
            _ => None,
        }
    }
}
