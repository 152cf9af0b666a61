//! What a traceback, the words around a message and a pasted table add to a diagnosis.

use gpumem_analysis::diagnose;
use gpumem_core::model::ReasonKind::{
    Activations, Fragmentation, IdlePool, Leak, Limit, Optimizer, OtherProcess, Temporaries,
    Weights,
};
use gpumem_core::model::{OomCause, ReasonKind, Verdict};

use super::messages::{full_gpu, pytorch};
use super::{read, recorded};

const BARE: &str = "RuntimeError: CUDA error: out of memory\n";

fn verdict(log: &str) -> Verdict {
    diagnose::report(&read(log.as_bytes()).unwrap()).verdict
}

fn kinds(verdict: &Verdict) -> Vec<ReasonKind> {
    verdict.reasons.iter().map(|reason| reason.kind).collect()
}

/// `stack` has `PATH:FUNCTION` for each frame, outermost first. A path with a folder is installed.
fn traceback(stack: &str) -> String {
    let frame = |(path, function): (&str, &str)| {
        let folder = if path.contains('/') { "/env/lib/python3.12/site-packages" } else { "/src" };
        format!("  File \"{folder}/{path}\", line 7, in {function}\n    step()\n")
    };
    let frames: String = stack.split(' ').filter_map(|it| it.split_once(':')).map(frame).collect();
    format!("Traceback (most recent call last):\n{frames}")
}

#[test]
fn the_frames_decide_the_first_reason_and_its_fix() {
    for (stack, kind, words) in [
        ("diffusers/pipelines/pipeline_utils.py:to", Weights, "enable_model_cpu_offload"),
        ("a.py:train torch/nn/modules/module.py:_apply", Weights, "batch does not matter"),
        ("a.py:train torch/serialization.py:_load", Weights, "map_location"),
        ("torch/optim/optimizer.py:load_state_dict", Optimizer, "map_location"),
        ("a.py:train torch/optim/adam.py:_init_group", Optimizer, "less state"),
        ("deepspeed/runtime/engine.py:_configure_optimizer", Optimizer, "offload_optimizer"),
        ("a.py:train a.py:validate", Activations, "no_grad"),
        ("a.py:validate torch/utils/_contextlib.py:decorate_context", Activations, "batch size"),
        ("a.py:train_and_evaluate torch/_tensor.py:backward", Activations, "accumulate"),
        ("transformers/trainer.py:evaluation_loop", Activations, "per_device_eval_batch_size"),
        ("transformers/trainer_pt_utils.py:nested_concat", Leak, "eval_accumulation_steps"),
        ("transformers/generation/utils.py:generate", Activations, "max_new_tokens"),
        ("transformers/models/a.py:eager_attention_forward", Temporaries, "sdpa"),
        ("diffusers/models/autoencoders/vae.py:forward", Temporaries, "enable_tiling"),
        ("comfy/samplers.py:sample", Activations, "resolution"),
        ("modules/processing.py:process_images", Activations, "Hires. fix"),
        ("whisper/__init__.py:load_model", Weights, "turbo"),
        ("ultralytics/engine/trainer.py:_do_train", Activations, "imgsz"),
        ("pytorch_lightning/loops/evaluation_loop.py:run", Activations, "loader's batch"),
        ("vllm/model_executor/layers/linear.py:create_weights", Weights, "--tensor-parallel"),
    ] {
        let verdict = verdict(&(traceback(stack) + &full_gpu()));
        assert_eq!(kinds(&verdict).first(), Some(&kind), "{stack}");
        assert_eq!(verdict.reasons[0].fix.as_ref(), verdict.advice.first(), "{stack}");
        assert!(verdict.advice[0].contains(words), "{stack}: {:?}", verdict.advice);
        assert!(verdict.advice.len() <= 3);
        if kind == Weights {
            assert!(!verdict.advice.concat().to_lowercase().contains("lower the batch"), "{stack}");
        }
    }
}

#[test]
fn each_form_of_traceback_gives_the_users_line() {
    let error = format!("torch.OutOfMemoryError: {}", full_gpu());
    let outer = "  File \"C:\\My Work\\main.py\", line 3, in <module>\n    validate()\n";
    let inner = "  File \"C:\\My Work\\loop.py\", line 12, in validate\n    y = net(x)\n";
    let rich = "│ /src/main.py:3 in <module>   │\n│ ❱ 3 validate() │\n│ /src/lo │\n\
                │ op.py:12 in │\n│ validate │\n│ ❱ 12 │ y = net(x) │\n╰──────╯\n";
    let ipython = "Cell In[2], line 1\n----> 1 validate()\n\n\
                   File /src/loop.py:12, in Runner.validate(self)\n---> 12 y = net(x)\n\n";
    let old_ipython = "<ipython-input-2-ab12> in <module>\n----> 1 validate()\n\n\
                       /src/loop.py in validate(net)\n     11 x = f()\n---> 12 y = net(x)\n\n";
    let plain = format!("{outer}{inner}{error}");
    for log in [
        plain.lines().map(|line| format!("[rank1]: {line}\n[rank0]: waiting\n")).collect(),
        plain.replace('\n', " "),
        serde_json::to_string(&plain).unwrap(),
        format!("{error}{outer}{inner}"),
        format!("{error}{inner}{outer}"),
        format!("{rich}{error}"),
        format!("{ipython}{error}"),
        format!("{old_ipython}{error}"),
        plain,
    ] {
        let site = verdict(&log).reasons.first().and_then(|reason| reason.site.clone());
        let site = site.unwrap_or_default();
        assert!(site.starts_with("loop.py:12 ") && site.ends_with("validate"), "{site}: {log}");
    }
}

#[test]
fn a_windows_path_has_no_escapes() {
    let frame = r#"File "C:\env\site-packages\transformers\trainer.py", line 7, in train"#;
    let log = format!("{frame}\n{}", full_gpu());
    for log in [serde_json::to_string(&log).unwrap(), log] {
        assert!(verdict(&log).advice[0].contains("per_device_train_batch_size"), "{log}");
    }
}

#[test]
fn only_the_marked_source_line_counts() {
    let kinds_of = |source: &str| kinds(&verdict(&format!("{source}\n{}", full_gpu())));
    assert_eq!(kinds_of("│ ❱ 8 │ p = attn_scores.exp() │\n│ 9 │ │\n│ 10 │ f(p) │"), [Temporaries]);
    assert_eq!(kinds_of("/a.py in f()\n  8 p = attn_scores.exp()\n----> 9 f(p)"), []);
}

#[test]
fn another_errors_traceback_is_not_the_ooms() {
    let other = traceback("a.py:validate") + "KeyError: 'x'\n";
    for log in [other.clone() + &full_gpu(), full_gpu() + &other] {
        assert_eq!(kinds(&verdict(&log)), [], "{log}");
    }
}

#[test]
fn a_cause_that_is_a_reason_comes_first() {
    let training = traceback("a.py:train");
    let private = ", with 60.00 GiB allocated in private pools (e.g., CUDA Graphs), and";
    for (message, expected) in [
        (pytorch(4.0, 1.0, "", 40.0, 38.0), &[Fragmentation, Activations][..]),
        (pytorch(2.0, 50.0, "20.00 GiB allowed;", 19.0, 0.1), &[Limit, Activations]),
        (pytorch(2.0, 1.0, "", 10.0, 0.1), &[OtherProcess]),
        (full_gpu().replace(", and", private), &[IdlePool, Activations]),
    ] {
        assert_eq!(kinds(&verdict(&(training.clone() + &message))), expected, "{message}");
    }
}

#[test]
fn idle_memory_is_not_blamed_where_more_was_to_come() {
    let (gathering, loading) =
        ("transformers/trainer_pt_utils.py:nested_concat", "a.py:load_model");
    for (stack, idle, cause) in [
        (gathering, 30.0, OomCause::DeviceFull),
        (loading, 5.0, OomCause::DeviceFull),
        (loading, 30.0, OomCause::Fragmentation),
    ] {
        let log = traceback(stack) + &pytorch(4.0, 1.0, "", 78.0 - idle, idle);
        let report = diagnose::report(&read(log.as_bytes()).unwrap());
        assert_eq!((report.verdict.cause, report.failures[0].cause), (cause, cause), "{log}");
    }
}

#[test]
fn errors_with_few_figures_get_a_step_that_suits_them() {
    for (log, words) in [
        ("Error occurred when executing Sampler:\nAllocation on device".into(), "resolution"),
        ("RuntimeError: CUDA failed with error out of memory".into(), "int8"),
        ("cuInit failed: CUDA_ERROR_OUT_OF_MEMORY".into(), "CUDA_VISIBLE_DEVICES"),
        ("RESOURCE_EXHAUSTED: Out of memory allocating 4096 bytes".into(), "MEM_FRACTION"),
        (traceback("torch/nn/modules/module.py:to") + BARE, "another process"),
        (pytorch(0.1, 30.0, "", 40.0, 0.1), "paging file"),
        (pytorch(9e7, 30.0, "", 40.0, 0.1), "Rebuild"),
        (format!("Cell In[3], line 1\n{}", full_gpu()), "Restart the kernel"),
    ] {
        let advice = verdict(&log).advice.concat();
        assert!(advice.contains(words), "{log}: {advice}");
    }
}

#[test]
fn tracing_is_not_advised_on_windows() {
    let advises_run = |path: &str| {
        let log = format!("  File \"{path}\", line 1, in f\n{BARE}");
        verdict(&log).advice.concat().contains("gpumem-tui run")
    };
    assert!(advises_run("/src/a.py") && !advises_run("C:\\src\\a.py"));
}

#[test]
fn the_end_of_a_dump_gives_tensorflows_limit() {
    let dump = |limit: u64| {
        format!(
            "tensorflow/core/bfc_allocator.cc Stats:\nLimit: {limit}\nInUse: 512\nMaxInUse: 512"
        )
    };
    let crowded = verdict(&dump(100 << 20));
    assert_eq!(crowded.cause, OomCause::OtherProcess);
    assert!(crowded.summary.contains("100.0 MiB"), "{}", crowded.summary);
    assert_eq!(verdict(&dump(10 << 30)).cause, OomCause::Undetermined);
}

/// A table of three GPUs of 16000 MiB, with a row for each process.
fn nvidia_smi(used: [u32; 3], processes: &str) -> String {
    let gpu = |(index, used)| {
        format!(
            "|   {index}  Some GPU 16GB    Off  | 00000000:0{index}:00.0 Off |     N/A |\n\
             | 30%   40C    P2    60W / 250W |  {used}MiB / 16000MiB |   0%   Default |\n"
        )
    };
    used.into_iter().enumerate().map(gpu).collect::<String>() + processes
}

#[test]
fn a_table_names_a_free_gpu_and_who_holds_the_full_one() {
    let old = "|    0       900      G   Xorg      40MiB |\n|    0      1234      C   python3   15500MiB |\n";
    let new = "|    0   N/A  N/A      1234    C+G   python3    15500MiB |\n";
    for processes in [old, new] {
        let verdict = verdict(&(nvidia_smi([15600, 9000, 3], processes) + BARE));
        assert_eq!((kinds(&verdict), verdict.inferred), (vec![OtherProcess], true));
        assert!(verdict.advice[0].contains("CUDA_VISIBLE_DEVICES=2"), "{:?}", verdict.advice);
        assert!(verdict.advice[1].ends_with(": PID 1234 (python3, 15.1 GiB)."), "{verdict:?}");
    }
    let gpustat = "[0] Some GPU | 40'C,  9 % | 15600 / 16000 MB |\n[1] Some GPU | 30'C,  0 % |  0 / 16000 MB |\n";
    assert!(verdict(&format!("{BARE}{gpustat}")).advice[0].contains("GPU 1"));
}

#[test]
fn a_table_blames_others_only_where_it_can() {
    let table = nvidia_smi([15600, 3, 3], "");
    for before in ["CUDA_VISIBLE_DEVICES=1 python a.py\n".into(), traceback("a.py:validate")] {
        assert_eq!(verdict(&format!("{before}{BARE}{table}")).cause, OomCause::Undetermined);
    }
    assert_eq!(verdict(&(full_gpu() + &table)), verdict(&full_gpu()));
}

#[test]
fn a_recording_of_a_log_keeps_what_was_around_the_message() {
    let processes = "|    0   N/A  N/A   12    C   a\x07b    15500MiB |\n";
    let log = traceback("a.py:main") + BARE + &nvidia_smi([15600, 3, 3], processes);
    let history = read(log.as_bytes()).unwrap();
    assert!(read(&recorded(&history)).unwrap().records().eq(history.records()));
    assert!(!format!("{:?}", verdict(&log)).contains("\\u{7}"));
}
