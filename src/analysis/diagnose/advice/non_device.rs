//! Advice for when address space, pinned memory or host memory ran out, or the cause is
//! undetermined.

use gpumem_core::model::{
    ExpandableSegments, Framework, OomCause, OomCoverage, OomScenario, PoolKind, RequestedResource,
};

use super::occasions;
use crate::oom::{BEYOND_MOST_HOSTS, OomCase};

fn owned(advice: Vec<&str>) -> Vec<String> {
    advice.into_iter().map(String::from).collect()
}

pub fn for_addresses(case: &OomCase) -> Vec<String> {
    let raise_the_limit = "Raise or remove `ulimit -v`: it limits virtual address space, not memory. Use a cgroup to limit memory.";
    owned(if case.is(PoolKind::Torch) && case.pool.tuning.expandable == ExpandableSegments::On {
        vec![
            raise_the_limit,
            "Each stream's expandable segment reserves more than the GPU's size. Use fewer \
             streams, or from PyTorch 2.16 on, lower expandable_segments_reserve.",
        ]
    } else if case.address_limit.is_some() {
        vec![
            raise_the_limit,
            "Give your own pools a maxSize. The default and graph pools cannot be capped.",
        ]
    } else {
        vec![
            "Reserve less: give pools a maxSize, and synchronise before destroying one. The \
             default and graph pools cannot be capped.",
            "On Linux, check `ulimit -v`. On Windows, turning ASLR off for the program leaves one \
             large hole.",
        ]
    })
}

pub fn for_pinned_memory(case: &OomCase) -> Vec<String> {
    let mut advice = vec![if case.is_from(Framework::Nccl) {
        "Check that the host has that much RAM free and that `ulimit -l` is unlimited, or lower \
         NCCL_BUFFSIZE."
    } else {
        "Pin less at once: copy in pieces, or from pageable memory (pin_memory=False)."
    }];
    let may_fit = case.requested.zip(case.host_available).is_none_or(|(it, room)| it < room);
    if !case.is_at_limit() && may_fit {
        advice.push("Under WSL2, only about 0.5 to 1 GB can be pinned.");
    }
    if case.is(PoolKind::XlaHost) {
        advice.push(
            "XLA_PJRT_GPU_HOST_MEMORY_LIMIT_GB sets this pool's limit. The device's settings do \
             not affect it.",
        );
    }
    owned(advice)
}

pub fn for_host_memory(case: &OomCase) -> Vec<String> {
    let circumstances = case.circumstances;
    owned(vec![match (circumstances.occasion, circumstances.server) {
        _ if case.requested >= Some(BEYOND_MOST_HOSTS) => {
            "More RAM will not help a request of that size. Look for a broadcast or a wrong shape."
        }
        (Some(OomScenario::SharedMemory), _) => {
            "Give /dev/shm more room: Docker's --shm-size or --ipc=host, or in Kubernetes an \
             emptyDir in memory. Fewer loader workers need less of it."
        }
        (Some(OomScenario::PagingFile), _) => {
            "Enlarge the paging file, or let Windows manage its size on a disk with room. Fewer \
             loader workers need less of it."
        }
        (_, Some(Framework::Ray)) => {
            "Run fewer tasks or actors on a node at once, by giving each more num_cpus, or use \
             nodes with more RAM. Raising RAY_memory_usage_threshold only leaves the kill to the \
             kernel."
        }
        (_, Some(Framework::Ollama)) => {
            "Use a smaller model or quantisation, or a shorter context (num_ctx). In a container \
             or under WSL2, raise its memory limit."
        }
        _ => {
            "Ask for more RAM (the job's or the container's limit, WSL2's .wslconfig), or use \
             fewer loader workers and load in pieces."
        }
    }])
}

pub fn for_undetermined(case: &OomCase) -> Vec<String> {
    let mut advice = occasions::advice(OomCause::Undetermined, case);
    let doubt = match case.resource {
        RequestedResource::Device => Some("See"),
        RequestedResource::Unknown => Some("If it is the GPU's memory, see"),
        _ => None,
    };
    if let Some(see) = doubt.filter(|_| advice.is_empty() && case.has_room() != Some(true)) {
        advice.push(format!(
            "{see} whether another process holds the GPU. If none does, hold less at once: lower \
             the batch size if it is above 1, or shrink the model or its inputs."
        ));
    }
    let covers = case.moment.map(|moment| moment.track.info.covers);
    if covers.is_some_and(|covers| covers.ooms == OomCoverage::Seen && covers.samples) {
        advice.push("`gpumem-tui doctor` shows this machine's limits.".into());
        return advice;
    }
    let to_trace = "Run `gpumem-tui run -- PROGRAM`: it records the failing call and the state at \
                    that instant.";
    let to_name = "If you know the GPU, pass --sim PROFILE. `gpumem-tui doctor` shows this \
                   machine's limits.";
    advice.push(to_trace.into());
    advice.extend(case.device_total.is_none().then(|| to_name.into()));
    advice
}
