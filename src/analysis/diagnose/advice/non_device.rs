//! Advice for when address space, pinned memory or host memory ran out, or the cause is
//! undetermined.

use gpumem_core::model::{OomCause, OomCoverage};

use crate::oom::{OomCase, Topic, known_advice};

pub fn for_other_memory(cause: OomCause, case: &OomCase) -> Vec<String> {
    let topics = [Topic::Program, Topic::Environment, Topic::Limit];
    topics.into_iter().flat_map(|topic| known_advice(topic, cause, case)).collect()
}

pub fn for_undetermined(case: &OomCase) -> Vec<String> {
    let mut advice = known_advice(Topic::Program, OomCause::Undetermined, case);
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
