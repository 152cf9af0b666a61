//! Blames what lies outside the program's blocks: idle pools, local memory, other processes, a
//! limit, and fragmentation.

use gpumem_core::model::{Bytes, FixKind, OomCause, Reason, ReasonKind, UsageCategory, Verdict};

use super::search::{Candidate, Fix, ReasonSearch};
use crate::diagnose::advice::{OutsideAdvice, Remedy, higher_limit_helps};
use crate::oom::OomCase;
use crate::query::own_frames;
use crate::whatif::HistoryEdit;

fn releasing(text: &str, released: Bytes) -> Fix {
    let edit = Some(HistoryEdit { released, ..HistoryEdit::default() });
    Fix { edit, ..Fix::untried(FixKind::Release, text) }
}

fn idle_pool(Remedy { stake, fact, advice }: Remedy) -> Candidate {
    Candidate::waste(
        Reason::new(ReasonKind::IdlePool, Some(stake), fact),
        vec![releasing(&advice, stake)],
    )
}

/// Blames the kernel with the most local memory. Its size follows from the kernel's attributes, so
/// after an OOM it counts only as far as the GPU shows memory that no allocation explains.
pub fn local_memory(search: &ReasonSearch) -> Option<Candidate> {
    let local = search.track.info.local_memory.as_ref()?;
    let size = match search.case {
        Some(case) if !case.is_of_unknown_size() => {
            local.size().min(case.account.gpu.size_of(UsageCategory::Unattributed))
        }
        _ => local.size(),
    };
    // nvcc generates a host function of the kernel's own name, which makes the launch.
    let mut own = own_frames(&search.track.names, local.origin);
    let site = own.find(|it| !it.function.contains(&local.kernel)).map(|it| it.to_string());
    let launched = site.as_ref().map(|site| format!(", launched at {site},")).unwrap_or_default();
    let kernel = if local.kernel.is_empty() { "in a CUDA graph" } else { &local.kernel };
    let summary = format!(
        "The kernel {kernel}{launched} has {} of local memory for each thread. The driver reserves that \
         for all {} threads that the GPU can hold, which is {}, and keeps it.",
        local.per_thread,
        local.threads,
        local.size()
    );
    let text = format!(
        "Shrink the local arrays of the kernel {kernel}, or move them to a buffer that you allocate; \
         nvcc -Xptxas -v shows its stack frame"
    );
    let reason = Reason { site, ..Reason::new(ReasonKind::LocalMemory, Some(size), summary) };
    Some(Candidate::waste(reason, vec![releasing(&text, size)]))
}

/// Returns the reason that the cause itself is, if it is a limit or fragmentation, with the settings
/// that address it.
fn of_allocator(verdict: &Verdict, case: &OomCase, settings: Vec<String>) -> Option<Candidate> {
    let reason = match verdict.cause {
        OomCause::Fragmentation => {
            Reason::new(ReasonKind::Fragmentation, Some(case.idle()), verdict.summary.clone())
        }
        cause if higher_limit_helps(cause, case) => {
            Reason::new(ReasonKind::Limit, None, verdict.summary.clone())
        }
        // Another cause can have enough idle memory for a setting to get past it.
        _ if !settings.is_empty() => {
            let summary = format!("{} holds {} of idle memory.", case.pool.name, case.idle());
            Reason::new(ReasonKind::Fragmentation, Some(case.idle()), summary)
        }
        _ => return None,
    };
    let fixes = settings.iter().map(|text| Fix::untried(FixKind::Setting, text));
    Some(Candidate::need(reason, fixes.collect()))
}

pub fn find(
    verdict: &Verdict,
    case: &OomCase,
    advice: OutsideAdvice,
    is_allocators_fault: bool,
) -> Vec<Candidate> {
    let OutsideAdvice { settings, recoverable, other_processes, .. } = advice;
    let mut found: Vec<_> = recoverable.into_iter().map(idle_pool).collect();
    if verdict.cause == OomCause::OtherProcess {
        let reason = Reason::new(ReasonKind::OtherProcess, case.others, verdict.summary.clone());
        let fixes = other_processes.iter().map(|text| Fix::untried(FixKind::Release, text));
        found.push(Candidate::waste(reason, fixes.collect()));
    }
    let untested = if is_allocators_fault { settings.trailing } else { Vec::new() };
    let settings = [settings.leading, settings.marginal, untested].concat();
    found.extend(of_allocator(verdict, case, settings));
    found
}
