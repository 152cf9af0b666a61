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
