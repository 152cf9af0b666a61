//! Finds the Python stack, operator and module of each allocation, from the profiler spans that
//! enclose it on its thread.

use std::cmp::Reverse;

use gpumem_analysis::query::SourceLocation;
use gpumem_core::model::FastMap;

use super::events::{MemoryAction, MemoryEvent, ProfilerSpan, SpanKind, SpanNames};
use super::raw::ProfiledThread;
use crate::InternSet;

/// Python's default limit on recursion. Deeper spans are left out.
const MAX_DEPTH: usize = 1000;
const AUTOGRAD_NODE: &str = "autograd::engine::evaluate_function: ";
const MODULE: &str = "nn.Module: ";
/// The label that encloses a whole profiler step. It is ignored, since its name differs for every
/// step.
const STEP_LABEL: &str = "ProfilerStep#";

/// The profiler spans that enclose an allocation. `stack` is an index into the interned Python
/// calls, and the other fields are indexes into the span names.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct SpanContext {
    stack: Option<u32>,
    operator: Option<u32>,
    label: Option<u32>,
    node: Option<u32>,
    module: Option<u32>,
}

/// A node in the prefix tree of Python stacks: a span name and its caller's index.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct PythonCall {
    caller: Option<u32>,
    name: u32,
}

/// A profiler span that a thread has entered and not yet left.
struct OpenSpan {
    end: u64,
    context: SpanContext,
}

/// The names of the operator, autograd node and module that made an allocation. A name is empty if
/// there was none.
pub struct ContextNames<'a> {
    /// The operator or, if there is none, the `record_function` label.
    pub operator: &'a str,
    /// The autograd node, during the backward pass.
    pub node: &'a str,
    /// The module's class and instance number, such as `Linear_0`.
    pub module: &'a str,
}

/// Parses the name of a `python_function` span, such as `train.py(12): step`.
fn python_frame(name: &str) -> Option<SourceLocation<'_>> {
    let (place, function) = name.rsplit_once("): ")?;
    let (file, line) = place.rsplit_once('(')?;
    Some(SourceLocation { file, line: line.parse().ok()?, function })
}

/// The Python stack, operator and module of every allocation in a profiler trace, interned.
pub struct SpanContexts {
    names: SpanNames,
    calls: InternSet<PythonCall>,
    contexts: InternSet<SpanContext>,
}

impl SpanContexts {
    /// Sets the context of each allocation and OOM in `changes`, which must be sorted by time.
    pub fn assign(
        changes: &mut [MemoryEvent],
        mut spans: Vec<ProfilerSpan>,
        names: SpanNames,
    ) -> Self {
        let mut this = Self { names, calls: InternSet::default(), contexts: InternSet::default() };
        // Of two that start together, the longer encloses the other. Callers are written first.
        spans.sort_by_key(|span| (span.start, Reverse(span.end)));
        let mut spans = spans.into_iter().peekable();
        let mut threads = FastMap::<ProfiledThread, Vec<OpenSpan>>::default();
        for change in changes.iter_mut().filter(|change| change.action != MemoryAction::Free) {
            while let Some(span) = spans.next_if(|span| span.start <= change.time) {
                // A span that has ended encloses neither this request nor a later one.
                if span.end >= change.time {
                    this.enter(threads.entry(span.thread).or_default(), &span, change.time);
                }
            }
            let context = context_at(threads.entry(change.thread).or_default(), change.time);
            change.context = this.contexts.insert_full(context).0 as u32;
        }
        this
    }

    fn enter(&mut self, open: &mut Vec<OpenSpan>, span: &ProfilerSpan, now: u64) {
        let outer = context_at(open, now);
        if open.len() < MAX_DEPTH {
            open.push(OpenSpan { end: span.end, context: self.inside(outer, span) });
        }
    }

    fn inside(&mut self, outer: SpanContext, span: &ProfilerSpan) -> SpanContext {
        let text = self.text(Some(span.name));
        let name = Some(span.name);
        match span.kind {
            SpanKind::Python if text.starts_with(MODULE) => SpanContext { module: name, ..outer },
            SpanKind::Python => {
                let (stack, _) =
                    self.calls.insert_full(PythonCall { caller: outer.stack, name: span.name });
                SpanContext { stack: Some(stack as u32), operator: None, ..outer }
            }
            _ if text.starts_with(STEP_LABEL) => outer,
            SpanKind::Label => SpanContext { label: name, ..outer },
            SpanKind::Operator if text.starts_with(AUTOGRAD_NODE) => {
                SpanContext { node: name, operator: None, ..outer }
            }
            // The program called `aten::linear`, and not the `aten::empty` inside it. Only
            // wrappers, such as autograd's nodes and compiled regions, have no namespace.
            SpanKind::Operator if self.text(outer.operator).contains("::") => outer,
            SpanKind::Operator => SpanContext { operator: name, ..outer },
        }
    }

    fn text(&self, name: Option<u32>) -> &str {
        name.map_or("", |name| &self.names[name as usize])
    }

    pub fn has_stacks(&self) -> bool {
        !self.calls.is_empty()
    }

    pub fn names_of(&self, context: u32) -> ContextNames<'_> {
        let SpanContext { operator, label, node, module, .. } = self.contexts[context as usize];
        let node = self.text(node).trim_start_matches(AUTOGRAD_NODE);
        let operator = self.text(operator.or(label));
        ContextNames {
            operator: if operator == node { "" } else { operator },
            node,
            module: self.text(module).trim_start_matches(MODULE),
        }
    }

    /// Returns a context's Python frames, innermost first.
    pub fn frames(&self, context: u32) -> impl Iterator<Item = SourceLocation<'_>> {
        let call = |stack: Option<u32>| Some(self.calls[stack? as usize]);
        let innermost = call(self.contexts[context as usize].stack);
        let calls = std::iter::successors(innermost, move |inner| call(inner.caller));
        calls.filter_map(|call| python_frame(self.text(Some(call.name))))
    }
}

/// Pops the spans that ended before `now`, and returns the innermost remaining context.
fn context_at(open: &mut Vec<OpenSpan>, now: u64) -> SpanContext {
    while open.pop_if(|span| span.end < now).is_some() {}
    open.last().map(|span| span.context).unwrap_or_default()
}
