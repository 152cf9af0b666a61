//! Writes one track's events, with its own numbers for the stacks and streams that calls name.

use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::rc::Rc;

use gpumem_core::model::{FastMap, Language, OriginId, StackFrame};
use gpumem_core::store::Journal;
use gpumem_formats::TextFrame;

use super::call::Call;
use super::key_table::KeyTable;
use super::nvml_identity::NvmlMatches;

/// These handles are the null stream, `CU_STREAM_LEGACY` and `CU_STREAM_PER_THREAD`.
const DEFAULT_STREAMS: RangeInclusive<i128> = 0..=2;

/// The state that one traced process shares across its GPUs. No borrow of it outlasts one method.
#[derive(Default)]
pub struct ProcessContext {
    pub keys: KeyTable,
    /// This holds the settings of PyTorch's allocator, in the syntax of `PYTORCH_CUDA_ALLOC_CONF`.
    pub torch_conf: String,
    pub is_driver_traced: bool,
    /// Every launch and copy is reported, and every block before its first use.
    pub tracks_uses: bool,
    pub found: Rc<RefCell<NvmlMatches>>,
}

/// Records the events of one traced process on one GPU, and interns the stacks and streams that
/// they name.
#[derive(derive_more::Deref, derive_more::DerefMut)]
pub struct TrackWriter {
    #[deref]
    #[deref_mut]
    pub journal: Journal,
    pub process: Rc<RefCell<ProcessContext>>,
    /// The key is a driver function's name and a stack's key.
    origins: FastMap<(&'static str, u64), OriginId>,
    streams: FastMap<i128, u16>,
}

fn frame(journal: &mut Journal, language: Language, raw: &TextFrame) -> StackFrame {
    StackFrame { language, ..journal.frame(&raw.function, &raw.file, raw.line.max(0) as u32) }
}

impl TrackWriter {
    pub fn new(journal: Journal, process: Rc<RefCell<ProcessContext>>) -> Self {
        Self { journal, process, origins: FastMap::default(), streams: FastMap::default() }
    }

    /// Forgets the interned ids, because the program after an exec uses the same keys anew.
    pub fn forget_ids(&mut self) {
        (self.origins, self.streams) = Default::default();
    }

    pub fn origin_of(&mut self, call: &Call) -> OriginId {
        self.origin_of_stack(call.function_name(), call.stack)
    }

    /// Most frees have no stack, and then no origin either.
    pub fn origin_of_free(&mut self, call: &Call) -> OriginId {
        if call.stack == 0 { OriginId::default() } else { self.origin_of(call) }
    }

    pub fn origin_of_stack(&mut self, function: &'static str, stack: u64) -> OriginId {
        *self.origins.entry((function, stack)).or_insert_with(|| {
            let raw = self.process.borrow_mut().keys.frames(stack);
            let frames = raw.iter().map(|(language, raw)| frame(&mut self.journal, *language, raw));
            let frames = frames.collect();
            self.journal.origin(function, frames)
        })
    }

    pub fn python_origin<'s>(
        &mut self,
        stack: impl IntoIterator<Item = &'s TextFrame>,
    ) -> OriginId {
        let frames = stack.into_iter().map(|raw| frame(&mut self.journal, Language::Python, raw));
        let frames = frames.collect();
        self.journal.origin("", frames)
    }

    /// The program may have asked PyTorch's history for native frames too, which only their files tell.
    pub fn history_origin(&mut self, stack: &[TextFrame]) -> OriginId {
        let frames =
            stack.iter().map(|it| frame(&mut self.journal, Language::of_file(&it.file), it));
        let frames = frames.collect();
        self.journal.origin("", frames)
    }

    /// Streams are numbered as they appear, with 0 the default. Once the numbers have run out,
    /// all share the last.
    pub fn stream(&mut self, handle: impl Into<i128>) -> u16 {
        let handle = handle.into();
        let streams = &mut self.streams;
        if DEFAULT_STREAMS.contains(&handle) {
            return 0;
        }
        match u16::try_from(streams.len() + 1) {
            Ok(next) if next < u16::MAX => *streams.entry(handle).or_insert(next),
            _ => u16::MAX,
        }
    }
}
