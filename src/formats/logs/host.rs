//! Parses host memory failures: OOM kills by the kernel or a scheduler, and failed host
//! allocations.

use gpumem_core::model::{Bytes, KIB, Oom, RequestedResource};

use super::parsed_message::{MessageQuality, ParsedMessage};
use super::span::LogSpan;

/// How far to search after a kill keyword for a negation, as in `"OOMKilled": false`.
const NEGATION: usize = 16;
/// How far to search after a kill message. The kernel lists memory statistics and every task before
/// it names the victim.
const KERNEL_REPORT: usize = 20_000;
/// How far to search after an exception's name for the first words of its text.
const EXCEPTION_TEXT: usize = 40;

const KILL: &str = r"
    memory cgroup out of memory | out of memory: kill | invoked oom-killer | oom-kill:constraint
    | oom[-_]kill event | oomkilled | exceeded (?:job|step) memory limit
    | (?:job|step) [0-9.]+ exceeded memory limit | out_of_memory \|? 0:125 | out_of_me\+ | state[:=] out_of_memory
    | task [0-9]+: out of memory | is killed by signal: killed";

fn host_oom(note: &str) -> Oom {
    Oom { notes: vec![note.into()], ..Oom::new("", RequestedResource::Host, None) }
}

/// Parses a kill for lack of host memory, as the kernel, a container runtime or Slurm reports it.
pub fn kill(text: LogSpan) -> Option<ParsedMessage> {
    let is_denied =
        |span: LogSpan| span.following(NEGATION).has(r#"^ (?:"?[:=] false | at some point)"#);
    let found = text.all(KILL).find(|found| !is_denied(found.span))?;
    let message = found.span.following(KERNEL_REPORT);
    let note = if text.has("constraint_memcg | memory cgroup out | oomkilled") {
        "The kernel killed it at its cgroup's limit, as set for a container or a job."
    } else if text.has("constraint_none | out of memory: kill") {
        "The kernel killed it because the whole machine was out of memory."
    } else if text.has("slurm | srun | out_of_me") {
        "Slurm reports a kill at the job's memory limit."
    } else {
        "The process was killed, as happens when host memory runs out."
    };
    let host_used = message
        .find("anon-rss: SIZE, file-rss: SIZE (?:, shmem-rss: SIZE)?")
        .map(|sizes| (1..=3).filter_map(|group| sizes.size(group)).sum());
    let host_limit = message.size("memory: usage [0-9]+ kb, limit SIZE");
    let oom = Oom { host_used, host_limit, ..host_oom(note) };
    let quality =
        if found.span.has("signal") { MessageQuality::Bare } else { MessageQuality::Full };
    ParsedMessage::at(quality, found.span, oom)
}

/// Parses `MemoryError`, `std::bad_alloc` and similar errors. An address-space limit causes these
/// too, so any more specific message takes priority.
pub fn allocation_error(text: LogSpan) -> Option<ParsedMessage> {
    // RMM and Thrust wrap the GPU's errors in the same exceptions.
    let is_wrapped = |span: LogSpan| span.following(EXCEPTION_TEXT).has("cuda | rmm");
    let mut errors = text.all(
        r"(?:^|[^f]) memoryerror | std::bad_alloc | cannot allocate memory | : bad allocation",
    );
    let found = errors.find(|found| !is_wrapped(found.span))?;
    let note = "This is the host's own error, and names no size. An address-space limit \
                (ulimit -v) can cause it too.";
    ParsedMessage::at(MessageQuality::Hint, found.span, host_oom(note))
}

/// Returns the virtual address space limit (`ulimit -v`), if the log shows it.
pub fn address_limit(text: LogSpan) -> Option<Bytes> {
    text.size(r"ulimit -s?v ([0-9]+) | virtual memory \(kbytes, -v\) ([0-9]+)")
        .map(|kibibytes| KIB * kibibytes.0)
}
