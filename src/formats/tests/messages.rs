//! The messages of the table, what a log's other lines add, and figures that do not add up.

use gpumem_analysis::diagnose;
use gpumem_core::model::{OomCause, Report};

use super::message_examples::EXAMPLES;
use super::read;

fn steps(count: usize) -> String {
    (0..count).map(|step| format!("step {step} loss 0.5\n")).collect()
}

fn report(log: &str) -> Report {
    diagnose::report(&read(log.as_bytes()).unwrap())
}

fn first_advice(log: &str) -> String {
    report(log).verdict.advice.into_iter().next().unwrap_or_default()
}

/// A message of PyTorch's about a GPU of 80 GiB, with sizes in GiB.
pub(super) fn pytorch(request: f64, free: f64, processes: &str, used: f64, idle: f64) -> String {
    format!(
        "CUDA out of memory. Tried to allocate {request:.2} GiB. GPU 0 has a total capacity of 80.00 \
         GiB of which {free:.2} GiB is free. {processes} Of the allocated memory {used:.2} GiB is \
         allocated by PyTorch, and {idle:.2} GiB is reserved by PyTorch but unallocated.\n"
    )
}

pub(super) fn full_gpu() -> String {
    pytorch(2.0, 1.0, "", 78.0, 0.1)
}

#[test]
fn each_message_gets_the_advice_of_its_program() {
    for (message, _, _, words) in EXAMPLES {
        let advice = first_advice(message);
        assert!(
            advice.contains(words) && advice.is_empty() == words.is_empty(),
            "{message}: {advice}"
        );
    }
}

#[test]
fn figures_that_do_not_add_up_are_left_aside() {
    let listed = |sizes: &[&str]| {
        sizes.iter().map(|size| format!("Process 7 has {size} memory in use. ")).collect::<String>()
    };
    let own = "Including non-PyTorch memory, this process has 0 bytes memory in use.";
    for (log, cause, evidence) in [
        (pytorch(2.0, 1.0, own, 75.0, 0.5), OomCause::DeviceFull, "cannot be right"),
        (pytorch(4.0, 2.0, own, 60.0, 17.0), OomCause::Fragmentation, "cannot be right"),
        (pytorch(2.0, 1.0, own, 10.0, 0.5), OomCause::OtherProcess, "cannot be right"),
        (pytorch(2.0, 1.0, &listed(&["79.00 GiB"]), 90.0, 0.5), OomCause::DeviceFull, "unmapped"),
        (
            pytorch(2.0, 1.0, &listed(&["79.00 GiB"]), 20.0, 0.5),
            OomCause::DeviceFull,
            "another library",
        ),
        (
            pytorch(2.0, 1.0, &listed(&["58.00 GiB"]), 20.0, 0.5),
            OomCause::OtherProcess,
            "elsewhere",
        ),
        (
            pytorch(2.0, 1.0, &listed(&["58.00 GiB", "21.00 GiB"]), 20.0, 0.5),
            OomCause::OtherProcess,
            "58.0 GiB other",
        ),
    ] {
        let report = report(&log);
        assert_eq!(report.verdict.cause, cause, "{log}");
        assert!(report.evidence().any(|fact| fact.contains(evidence)), "{:?}", report.verdict);
    }
}

#[test]
fn the_traceback_says_what_the_memory_was_for() {
    for (frame, words) in [
        ("torch/optim/adam.py\", line 9, in _multi_tensor_adam", "fused=True"),
        ("torch/nn/functional.py\", line 9, in cross_entropy", "loss in chunks"),
        ("transformers/modeling_utils.py\", line 9, in from_pretrained", "weights themselves"),
        ("vllm/v1/worker/gpu_model_runner.py\", line 9, in execute", "Lower --gpu-memory-util"),
        (
            "sglang/srt/runner.py\", line 9, in capture_one_batch_size",
            "Lower --mem-fraction-static",
        ),
        ("envs/vllm/lib/train.py\", line 9, in step", "Hold less"),
    ] {
        let advice = first_advice(&format!("  File \"{frame}\n{}", full_gpu()));
        assert!(advice.contains(words), "{frame}: {advice}");
    }
}

#[test]
fn private_pools_that_hold_most_lead_the_advice() {
    let with_pools = ", with 60.00 GiB allocated in private pools (e.g., CUDA Graphs), and";
    let advice = first_advice(&full_gpu().replace(", and", with_pools));
    assert!(advice.contains("CUDA graphs") && advice.contains("60.0 GiB"), "{advice}");
}

#[test]
fn a_setting_is_advised_as_the_users_version_reads_it() {
    let fragmented = pytorch(4.0, 1.0, "", 40.0, 38.0);
    let suggests = |name: &str| format!("try setting {name}=expandable_segments:True\n");
    let old = "CUDA out of memory. Tried to allocate 2.00 GiB (GPU 0; 16.00 GiB total capacity; 8.00 \
               GiB already allocated; 1.00 GiB free; 14.50 GiB reserved in total by PyTorch)";
    for (log, words) in [
        (suggests("PYTORCH_CUDA_ALLOC_CONF") + &fragmented, "Set PYTORCH_CUDA_ALLOC_CONF="),
        (fragmented.clone() + &suggests("PYTORCH_ALLOC_CONF"), "Set PYTORCH_ALLOC_CONF="),
        (fragmented.clone() + &suggests("PYTORCH_HIP_ALLOC_CONF"), "Set PYTORCH_HIP_ALLOC_CONF="),
        (
            format!("$ PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True python\n{fragmented}"),
            "already on",
        ),
        (
            format!("expandable_segments not supported on this platform\n{fragmented}"),
            "has no expandable",
        ),
        (format!("File \"C:\\env\\Lib\\site-packages\\a.py\"\n{fragmented}"), "has no expandable"),
        (old.into(), "this version rejects"),
    ] {
        assert!(first_advice(&log).contains(words), "{log}");
    }
}

#[test]
fn expandable_segments_are_seen_as_set_however_that_was_done() {
    for line in [
        "PYTORCH_CUDA_ALLOC_CONF: expandable_segments: True",
        "os.environ['PYTORCH_CUDA_ALLOC_CONF'] = 'expandable_segments:True'",
        "PYTORCH_ALLOC_CONF=roundup_power2_divisions:[256:1,>:8],expandable_segments:True",
    ] {
        let log = format!("{line}\n{}", pytorch(4.0, 1.0, "", 40.0, 38.0));
        assert!(first_advice(&log).contains("already on"), "{line}");
    }
}

#[test]
fn the_largest_of_xlas_buffers_is_named() {
    let log = "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 1073741824 bytes.
        Peak buffers:
        Buffer 1:
        Size: 2.00GiB
        Operator: op_name=\"jit(f)/mul\" source_file=\"/src/MyModel.py\" source_line=12
        Shape: f32[512,1048576]
        Buffer 2:
        Size: 1.00GiB
        Shape: f32[256,1048576]";
    let largest = "Its largest buffer is f32[512,1048576] (2.0 GiB), from MyModel.py:12.";
    assert!(report(log).evidence().any(|fact| fact == largest));
}

#[test]
fn the_failure_that_matters_is_the_same_at_any_length() {
    let probe = pytorch(100.0, 79.0, "", 0.0, 0.0);
    let autotuner = "No valid triton configs. OutOfMemoryError: out of resource: triton_mm Required: \
                     147456 Hardware limit:101376\n";
    for count in [3, 5000, 100_000] {
        let work = steps(count);
        let report =
            report(&[autotuner, &work, &probe, &work, &probe, &work, &full_gpu()].concat());
        let listed: Vec<_> =
            report.failures.iter().map(|it| (it.cause, it.count, it.survived)).collect();
        assert_eq!(
            listed,
            [(OomCause::OversizedRequest, 2, true), (OomCause::DeviceFull, 1, false)]
        );
        assert_eq!(report.verdict.cause, OomCause::DeviceFull);
    }
}

#[test]
fn a_warning_that_the_program_got_past_is_no_failure() {
    let warning =
        "Can't reduce memory use below 20.00GiB by rematerialization (only reduced to 21.00GiB)\n";
    assert_eq!(report(warning).verdict.cause, OomCause::DeviceFull);
    assert_eq!(report(&[warning, &steps(3)].concat()).verdict.cause, OomCause::None);
}

#[test]
fn other_ranks_progress_does_not_show_that_a_rank_survived() {
    let log = format!("{}[rank1]: {}", steps(9).replace("step", "[rank0]: step"), full_gpu());
    assert!(!report(&log).failures[0].survived);
}

#[test]
fn only_progress_after_a_failure_shows_that_it_was_survived() {
    for (line, is_progress) in [
        ("{'loss': 0.5, 'epoch': 0.N}", true),
        ("Epoch [1/100] Step [N/500]", true),
        (" 10%|#   | N/90 [00:01<00:09, 9.0it/s]", true),
        (" 10%|#   | 7/90 [00:01<00:09, 9.0it/s]", false),
        ("slurmstepd: error: *** STEP 12N.0 ON node CANCELLED ***", false),
        ("Retrying in Ns after a connection error", false),
    ] {
        let lines: String =
            (1..5).map(|count| line.replace('N', &count.to_string()) + "\n").collect();
        assert_eq!(report(&(full_gpu() + &lines)).failures[0].survived, is_progress, "{line}");
    }
}

#[test]
fn other_tracebacks_and_neighbours_do_not_change_the_advice() {
    for before in [
        "  File \"m.py\", line 9, in from_pretrained\nOSError: no such model\nRuntimeError: ",
        "  File \"c.py\", line 9, in clip_grad_norm_\n    torch._foreach_norm(grads)\nRuntimeError: ",
        "(ollama) $ python train.py\n",
    ] {
        assert!(
            first_advice(&(before.to_owned() + &full_gpu())).starts_with("Hold less"),
            "{before}"
        );
    }
}

#[test]
fn of_very_many_failures_the_last_is_still_found() {
    let skipped = pytorch(100.0, 79.0, "", 0.0, 0.0) + "skipping the batch\n";
    let report = report(&(skipped.repeat(500) + &full_gpu()));
    assert_eq!(report.verdict.cause, OomCause::DeviceFull);
    assert!(report.notes[0].contains("only the first and the last"));
}

#[test]
fn a_count_that_the_process_has_no_room_for_is_not_resident() {
    let named = "this process has 30.00 GiB memory in use. Process 7 has 49.00 GiB memory in use.";
    let report_of = |processes, used| report(&pytorch(2.0, 1.0, processes, used, 0.5));
    for used in [40.0, 70.0] {
        let report = report_of(named, used);
        assert_eq!(report.verdict.cause, OomCause::OtherProcess);
        assert!(report.verdict.summary.contains("49.0 GiB"), "{}", report.verdict.summary);
        assert!(report.evidence().any(|fact| fact.contains("holds only 30.0 GiB")));
    }
    let by_pid = "Process 6 has 30.00 GiB memory in use. Process 7 has 49.00 GiB memory in use.";
    assert!(report_of(by_pid, 70.0).evidence().any(|fact| fact.contains("at most 49.0 GiB")));
}

#[test]
fn more_in_use_than_the_gpu_has_is_a_spill_whatever_the_cause() {
    for (request, cause) in [(2.0, OomCause::DeviceFull), (100.0, OomCause::OversizedRequest)] {
        let report = report(&pytorch(request, 0.0, "", 100.0, 0.0));
        assert_eq!(report.verdict.cause, cause);
        let spills = report.evidence().filter(|fact| fact.contains("20.0 GiB has spilled"));
        assert_eq!(spills.count(), 1);
    }
    assert!(report(&full_gpu()).evidence().all(|fact| !fact.contains("spilled")));
}

#[test]
fn an_assertion_about_nvml_is_an_oom_only_in_the_allocator() {
    let cause = |file: &str| {
        let error = format!("NVML_SUCCESS == r INTERNAL ASSERT FAILED at \"c10/cuda/{file}\":9");
        report(&format!("{}RuntimeError: {error}\n{}", steps(50_000), steps(3))).verdict.cause
    };
    assert_eq!(cause("CUDACachingAllocator.cpp"), OomCause::Undetermined);
    assert_eq!(cause("PeerToPeerAccess.cpp"), OomCause::None);
}

const IN_VLLM: &str = "  File \"/env/vllm/v1/worker/gpu_worker.py\", line 9, in execute_model\n";

#[test]
fn the_limit_that_vllm_sets_is_raised_by_a_smaller_kv_cache() {
    let capped = "this process has 77.00 GiB memory in use. 20.00 GiB allowed;";
    for (used, idle) in [(19.0, 0.1), (16.0, 3.5)] {
        let report = report(&format!("{IN_VLLM}{}", pytorch(2.0, 3.0, capped, used, idle)));
        let advice = report.verdict.advice.join(" ");
        assert!(advice.contains("Lower --gpu-memory-utilization"), "{advice}");
        for wrong in ["per_process_memory_fraction", "raise --gpu", "TensorFlow"] {
            assert!(!advice.contains(wrong), "{advice}");
        }
        assert!(report.evidence().any(|fact| fact.contains("KV cache")));
    }
    assert!(first_advice(&pytorch(2.0, 3.0, capped, 19.0, 0.1)).contains("memory_fraction"));
}

#[test]
fn vllm_with_a_kv_connector_is_not_told_to_use_expandable_segments() {
    let verdict = |before: &str| {
        report(&format!("{before}\n{IN_VLLM}{}", pytorch(4.0, 2.0, "", 60.0, 17.0))).verdict
    };
    let advises_them = |advice: &[String]| advice.iter().any(|it| it.contains("expandable"));
    for connector in [
        "KVTransferConfig(kv_connector='NixlConnector', kv_role='kv_both')",
        r#"--kv-transfer-config '{"kv_connector": "LMCacheConnectorV1"}'"#,
        "Creating v1 connector with name: NixlConnector",
    ] {
        assert!(!advises_them(&verdict(connector).advice), "{connector}");
    }
    let unknown = verdict("KVTransferConfig(kv_connector=None)");
    assert!(advises_them(&unknown.advice));
    assert!(unknown.warnings.iter().any(|warning| warning.contains("KV connector")));
}
