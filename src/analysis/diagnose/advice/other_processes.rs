//! Advice about memory outside the program's allocations: other processes, which may belong to the
//! same job, limits on a shared GPU, and memory that no traced call explains.

use gpumem_core::model::{Bytes, Framework, ProcessLimit, ProcessLimitSource, Verdict, text};
use gpumem_core::store::{Moment, Track};

use super::remedy::{AdviceContext, Remedy};
use crate::oom::{GpuTable, OomCase};

/// Two processes count as being on one GPU if their NVML readings differ by at most this share of
/// it. They are sampled together, but usage changes quickly around an OOM.
const READING_TOLERANCE: f64 = 0.05;
const MAX_NAMED: usize = 3;
const OWN_GPU_EACH: &str = "Give each rank a GPU of its own: call \
    torch.cuda.set_device(LOCAL_RANK) first, load checkpoints with map_location, and start no more \
    ranks than there are GPUs.";

/// Returns what another traced process had committed on the same GPU. Device numbers can differ
/// between processes, so the GPU is matched by UUID, or else by its NVML readings.
fn held_by(other: &Track, moment: Moment, others: Bytes) -> Option<Bytes> {
    let (ours, theirs) = (&moment.track.info, &other.info);
    if theirs.pid == ours.pid || theirs.host != ours.host || other.period().end < moment.time() {
        return None;
    }
    let held = other.totals_at(other.position_at(moment.time())).committed;
    let is_same_gpu = match ours.device_uuid.as_ref().zip(theirs.device_uuid.as_ref()) {
        Some((ours, theirs)) => ours == theirs,
        None => {
            let gpu_used = |track: &Track| track.sample_at(moment.time())?.reading.device_used;
            let (seen_by_us, seen_by_them) = gpu_used(moment.track).zip(gpu_used(other))?;
            let slack = ours.device_total?.scaled(READING_TOLERANCE);
            seen_by_us.abs_diff(seen_by_them) <= slack && held <= others + slack
        }
    };
    (is_same_gpu && !held.is_zero()).then_some(held)
}

/// Lists the job's other processes on this GPU, if they account for most of what other processes
/// hold.
fn own_job(case: &OomCase, context: &AdviceContext) -> Option<String> {
    let (moment, others) = case.moment.zip(case.others)?;
    let with_held = |track| Some((track, held_by(track, moment, others)?));
    let siblings: Vec<_> = context.history.tracks.iter().filter_map(with_held).collect();
    let held: Bytes = siblings.iter().map(|&(_, held)| held).sum();
    let names = siblings.iter().map(|(track, held)| format!("{} ({held})", track.info.title()));
    (held > others / 2).then(|| text::list(names, MAX_NAMED))
}

/// Advises from a pasted table, which can name a free GPU and the processes in the way.
fn from_table(table: GpuTable) -> Vec<String> {
    let moving = table.free_gpu().map(|index| {
        format!(
            "Use GPU {index}, which is free: set CUDA_VISIBLE_DEVICES={index}, and if the GPUs \
             differ, CUDA_DEVICE_ORDER=PCI_BUS_ID."
        )
    });
    let index = table.index;
    let ending =
        |list| format!("End what holds GPU {index} if it is yours, or wait for it: {list}.");
    moving.into_iter().chain(table.holders().map(ending)).collect()
}

pub fn advice(verdict: &mut Verdict, case: &OomCase, context: &AdviceContext) -> Vec<String> {
    if case.is_rerunnable() {
        return vec!["End the other process, or ask for less.".into()];
    }
    if let Some(siblings) = own_job(case, context) {
        verdict.add_evidence([format!("The others belong to this same job: {siblings}.")]);
        return vec![OWN_GPU_EACH.into()];
    }
    let is_rank = case.circumstances.is_of_a_rank
        || case.moment.is_some_and(|moment| moment.track.info.rank.is_some());
    let listed = GpuTable::of(&case.log).filter(|_| !is_rank).map(from_table).unwrap_or_default();
    let general = if is_rank {
        format!(
            "See who holds it with `gpumem-tui watch`: it may be this job's other ranks. {OWN_GPU_EACH}"
        )
    } else {
        "See who holds it with `gpumem-tui watch`; end that process if it is yours, or pick \
         another GPU with CUDA_VISIBLE_DEVICES."
            .into()
    };
    let mut advice = if listed.is_empty() { vec![general] } else { listed };
    if case.is_from(Framework::Vllm) {
        advice.push("Or lower --gpu-memory-utilization to the share that is free.".into());
    }
    advice
}

pub fn raise_the_limit(ProcessLimit { by, .. }: ProcessLimit) -> String {
    match by {
        ProcessLimitSource::Mps => format!("Raise or unset {by}."),
        ProcessLimitSource::Cgroup => {
            format!("Ask for a larger share of the GPU: {by} is the job's.")
        }
    }
}

pub fn unattributed(case: &OomCase) -> Option<Remedy> {
    let stake = case.unattributed()?;
    let advice = if case.is_rerunnable() {
        format!("Free any managed memory, whose pages migrate to the GPU: {stake} is at stake.")
    } else {
        format!(
            "Find what takes device memory with no allocation call: {stake} is at stake. Look for \
             a kernel with large local arrays (nvcc -Xptxas -v shows its stack frame), a raised \
             cudaLimitStackSize or heap size, graph allocations that are never freed, or managed \
             memory."
        )
    };
    let fact = format!("{stake} of this process comes from no traced allocation.");
    Some(Remedy { stake, fact, advice })
}
