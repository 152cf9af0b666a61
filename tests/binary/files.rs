use serde_json::{Value, json};

use crate::support::*;

fn explain(name: &str) -> Value {
    Place::new().run(&["explain", &fixture(name), "--json"]).last()
}

#[test]
fn real_files_get_their_verdicts() {
    for (name, cause) in [
        ("torch/oom-fragmentation.pickle", "fragmentation"),
        ("torch/oom-fraction.pickle", "allocator-limit"),
        ("torch/train-default.pickle.gz", "none"),
        ("logs/torch211-fragmented.log", "fragmentation"),
        ("logs/jax011-oversized.log", "oversized-request"),
        ("logs/jax011-pinned-pool.log", "pinned-host"),
        ("traces/fragment.rec.gz", "fragmentation"),
        ("traces/fraction.rec.gz", "allocator-limit"),
        ("traces/broadcast.rec.gz", "oversized-request"),
        ("traces/jit.rec.gz", "oversized-request"),
        ("traces/temporaries.rec.gz", "allocator-limit"),
        ("traces/ulimit.rec.gz", "address-space"),
        ("traces/pinfail.rec.gz", "pinned-host"),
        ("traces/hostpool.rec.gz", "pinned-host"),
        ("traces/platform.rec.gz", "other-process"),
    ] {
        let report = explain(name);
        assert_eq!(json!([report["cause"], report["findings"]]), json!([cause, []]), "{name}");
    }
}

#[test]
fn figures_equal_the_frameworks_own() {
    for name in ["torch/train-default.pickle.gz", "traces/train.rec.gz"] {
        let figures = &explain(name)["figures"];
        assert_eq!(
            json!([figures["allocations"], figures["peak_requested"], figures["peak_committed"]]),
            json!([4550, 6_112_661_512u64, 13_046_382_592u64])
        );
    }
    assert_eq!(explain("jax/memory.prof")["figures"]["final_used"], 205_520_896);
    for name in ["jax/buffer-assignment.txt", "jax/memory-usage-report.txt"] {
        assert_eq!(explain(name)["figures"]["peak_requested"], 4_833_874_472u64);
    }
    assert_eq!(
        explain("jax/buffer-assignment.txt")["sites"][0],
        json!(["temporary f32[20000,20000]", 4_800_000_000u64])
    );
}

#[test]
fn leaks_are_found_with_their_site_and_a_pool_that_levels_off_is_not() {
    for name in ["torch/leak-truncated.pickle", "traces/leak.rec.gz"] {
        assert!(
            explain(name)["findings"][0]["site"]
                .as_str()
                .unwrap()
                .starts_with("torch_cases.py:22 evaluate")
        );
    }
    let first = |name| {
        Some(&explain(name)["findings"][0])
            .map(|finding| json!([finding["kind"], finding["memory"]]))
    };
    assert_eq!(first("traces/pinleak.rec.gz"), Some(json!(["growth", "pinned"])));
    assert_eq!(first("traces/upload.rec.gz"), Some(json!(["plateau", "pinned"])));
}

#[test]
fn whatif_predicts_real_reruns_to_the_byte() {
    for real in std::fs::read_to_string(fixture("torch/reruns.jsonl"))
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
    {
        let (file, limit) = (fixture("torch/train-default.pickle.gz"), real["limit"].to_string());
        let arguments = [
            "whatif",
            &file,
            "--json",
            "--conf",
            real["conf"].as_str().unwrap(),
            "--limit",
            &limit,
        ];
        let predicted =
            Place::new().run(&arguments[..if real["limit"].is_null() { 5 } else { 7 }]).last();
        for (key, value) in real.as_object().unwrap() {
            assert_eq!(&predicted[key], value, "{real}");
        }
    }
}

#[test]
fn whatif_gives_the_line_to_paste() {
    let advice = |arguments: &[&str]| Place::new().run(&[&["whatif"], arguments].concat()).out;
    let for_trace = advice(&[&fixture("traces/train.rec.gz")]);
    assert!(
        for_trace.contains("to the byte")
            && for_trace.contains("export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True")
    );
    assert!(
        advice(&[&fixture("jax/buffer-assignment.txt"), "--sim", "rtx4050-wsl2"])
            .contains("export XLA_PYTHON_CLIENT_MEM_FRACTION=0.76")
    );
}

#[test]
fn whatif_gives_a_line_only_for_a_gain_and_quotes_it() {
    let advice = |file: &str, flags: &[&str]| {
        Place::new().run(&[&["whatif", &fixture(file)], flags].concat()).out
    };
    let train = "torch/train-default.pickle.gz";
    assert!(!advice(train, &["--conf", "max_split_size_mb:128"]).contains("export"));
    let with_signs = "expandable_segments:True,roundup_power2_divisions:[256:1,>:8]";
    assert!(advice(train, &["--conf", with_signs]).contains(&format!("='{with_signs}'")));
    assert!(
        advice(train, &["--limit", "1GiB"])
            .contains("With expandable_segments:True the run fits in")
    );
    let crowded = advice("traces/platform.rec.gz", &[]);
    assert!(!crowded.contains(" yes ") && crowded.contains("Other processes held"), "{crowded}");
    assert!(
        advice("traces/temporaries.rec.gz", &["--conf", "XLA_CLIENT_MEM_FRACTION=0.5"])
            .contains(" yes ")
    );
}

#[test]
fn a_paste_is_not_taken_for_a_script_nor_a_script_for_a_paste() {
    let place = Place::new();
    assert_eq!(
        place.feed(&["explain", "--json"], "init done\nCUDA error: out of memory").last()["cause"],
        "undetermined"
    );
    assert!(
        place
            .feed(&["explain"], "init\naloc a 1\nexpect CUDA_ERROR_OUT_OF_MEMORY")
            .err
            .contains("`alloc`?")
    );
    place.write("a.gpumem", "aloc a 1");
    assert!(place.run(&["open", "a.gpumem"]).err.contains("`alloc`?"));
}

#[test]
fn wrong_files_exit_with_2_and_are_named() {
    for (contents, words) in [
        (&b"PK\x03\x04archive/data.pkl"[..], "checkpoint"),
        (b"\x80\x02cos\nsystem\n(S'touch ran'\ntR.", "os.system"),
        (b"\x80\x04}\x94(\x8c\x08segm", "cut off"),
        (b"\x80\x02}q\x00.", "no `segments`"),
        (b"\x89GPUMEM\r\n\x1a\x09\x00", "newer"),
        (b"", "nothing in it"),
    ] {
        let outcome = Place::new().feed(&["explain"], contents);
        assert!(outcome.code == Some(2) && outcome.err.contains(words), "{words}: {}", outcome.err);
    }
}

#[test]
fn hostile_names_stay_text_everywhere() {
    let place = Place::new();
    let name = "=cmd|<img src=x>\x1b]0;x\x07[a](http://e)\u{9b}";
    place.write(
        "dump.txt",
        format!(
            "BufferAssignment:\nallocation 0: size 8:\n value: <1 a @0> (size=8,offset=0): {name}\n"
        ),
    );
    let outputs = ["csv", "markdown", "jsonl", "perfetto", "folded"]
        .map(|format| place.run(&["export", "dump.txt", "--to", format]).out);
    for output in outputs.iter().chain([&place.run(&["explain", "dump.txt"]).out]) {
        assert!(output.contains("cmd") && !output.contains(['\x1b', '\x07', '\u{9b}']), "{output}");
    }
    assert!(
        !outputs[1].contains("<img")
            && !outputs[1].contains("[a](")
            && outputs[1].contains("cmd\\|")
    );
    assert!(
        serde_json::from_str::<Value>(&outputs[3]).unwrap()["traceEvents"]
            .as_array()
            .unwrap()
            .len()
            > 2
    );
    assert!(place.feed(&["export", "-", "--to", "csv"], "alloc -x 1").out.contains("\"'-x\""));
}

#[test]
fn what_is_printed_as_json_is_not_taken_for_a_log() {
    let place = Place::new();
    let file = fixture("torch/oom-fraction.pickle");
    let script = fixture("scripts/torch-plus-plain.gpumem");
    let [small, large] =
        [4, 8].map(|n| format!("{n}={}", fixture(&format!("fit/vgg-{n}.pickle.gz"))));
    for command in [
        &["explain", &file][..],
        &["open", &file],
        &["whatif", &file],
        &["compare", &file, &file],
        &["fit", &small, &large, "--limit", "8G"],
        &["script", &script, "--sim", "h100"],
        &["lesson"],
    ] {
        let printed = place.run(&[command, &["--json"]].concat()).out;
        let outcome = place.feed(&["explain"], printed);
        assert!(outcome.code == Some(2) && outcome.err.contains("--json"), "{command:?}");
    }
}

#[test]
fn whatif_takes_the_lines_that_it_prints() {
    let replay = |file: &str, flags: &[&str]| {
        Place::new().run(&[&["whatif", &fixture(file), "--json"], flags].concat()).last()
    };
    let line = "    export PYTORCH_CUDA_ALLOC_CONF='expandable_segments: True'";
    assert_eq!(
        replay("torch/one-step.pickle", &["--conf", line])["conf"],
        "expandable_segments:True"
    );
    let committed = |line| {
        let flags = ["--sim", "h100", "--conf", line];
        replay("jax/buffer-assignment.txt", &flags)["peak_committed"].as_u64().unwrap()
    };
    let preallocated = committed("export XLA_PYTHON_CLIENT_MEM_FRACTION=0.75");
    assert!(committed("export XLA_PYTHON_CLIENT_PREALLOCATE=false") < preallocated / 2);
}

#[test]
fn a_limit_can_be_a_share_of_a_gpu_that_is_known() {
    let place = Place::new();
    let file = fixture("torch/one-step.pickle");
    let total = &place.feed(&["script", "-", "--sim", "t4", "--json"], "init\ncontext").last()["device_total"];
    let half = total.as_u64().unwrap() / 2;
    let [small, large] =
        [4, 8].map(|n| format!("{n}={}", fixture(&format!("fit/vgg-{n}.pickle.gz"))));
    for share in ["0.5", "50%"] {
        for command in [&["whatif", &file, "--conf", ""][..], &["fit", &small, &large]] {
            let flags = ["--limit", share, "--sim", "t4", "--json"];
            assert_eq!(place.run(&[command, &flags].concat()).last()["limit"], half, "{command:?}");
        }
        let outcome = place.run(&["whatif", &file, "--limit", share]);
        assert!(outcome.code == Some(2) && outcome.err.contains("--sim"), "{}", outcome.err);
    }
}

#[test]
fn whatif_replays_the_device_that_is_chosen_and_says_which() {
    let file = fixture("torch/two-devices.pickle");
    let run = |flags: &[&str]| Place::new().run(&[&["whatif", &file], flags].concat());
    for device in [0, 1] {
        let gpu = device.to_string();
        assert_eq!(run(&["--gpu", &gpu, "--json"]).last()["device"], device);
        assert!(run(&["--gpu", &gpu]).out.contains(&format!("only. cuda:{device}")));
    }
    assert_eq!(run(&["--track", "2", "--sim", "h100", "--json"]).last()["device"], 1);
    assert!(run(&["--gpu", "5"]).err.contains("no GPU 5, only 0, 1"));
    assert!(run(&["--track", "3"]).err.contains("1 cuda:0, 2 cuda:1"));
}

#[test]
fn a_script_takes_sizes_and_settings_as_they_are_typed() {
    let script = "pool p keep=ALL max=2 GiB\nalloc a .5G pool=p\n\
        pool t kind=torch conf=PYTORCH_ALLOC_CONF=expandable_segments: True\nalloc b 1,025MiB pool=t";
    let pools =
        &Place::new().feed(&["script", "-", "--sim", "h100", "--json"], script).last()["pools"];
    assert_eq!(pools["p"]["used"], 512 << 20);
    // An expandable segment grows in steps of 20 MiB.
    assert_eq!(pools["t"]["committed"], 1040 << 20);
}

#[test]
fn a_printed_report_is_not_read_as_a_log_with_no_failure() {
    let place = Place::new();
    for name in ["job", "logs/torch211-fragmented.log", "torch/train-default.pickle.gz"] {
        let outcome = place.feed(&["explain"], place.run(&["explain", &fixture(name)]).out);
        assert!(outcome.code == Some(2) && outcome.err.contains("has printed"), "{}", outcome.out);
    }
}

#[test]
fn a_replay_under_other_settings_keeps_the_limit_that_the_program_set() {
    let conf = ["whatif", &fixture("job"), "--conf", "expandable_segments:True", "--json"];
    assert_eq!(Place::new().run(&conf).last()["limit"].as_u64().map(|it| it / MIB), Some(5726));
}

#[test]
fn an_empty_snapshot_says_so() {
    let report = Place::new().feed(&["explain"], b"\x80\x02}X\x08\0\0\0segments]s.").out;
    assert!(report.starts_with("undetermined") && report.contains("It is empty"), "{report}");
}
