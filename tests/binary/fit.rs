//! `fit`, on runs from an H200 whose largest sizes were found by trial, and on stand-ins.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

const LOOP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/sized_loop.py");

/// `name` has `{}` for the size.
fn runs(name: &str, sizes: &[u64]) -> Vec<String> {
    let file = |size: u64| fixture(&format!("fit/{}.gz", name.replace("{}", &size.to_string())));
    sizes.iter().map(|&size| format!("{size}={}", file(size))).collect()
}

fn fit(runs: &[String], options: &[&str]) -> Outcome {
    let runs: Vec<_> = runs.iter().map(String::as_str).collect();
    Place::new().run(&[&["fit"], &runs[..], options].concat())
}

fn answer(name: &str, sizes: &[u64], options: &[&str]) -> Value {
    fit(&runs(name, sizes), &[options, &["--json"]].concat()).last()
}

fn size(answer: &Value, field: &str) -> u64 {
    answer[field].as_u64().unwrap_or_else(|| panic!("no {field} in {answer}"))
}

const TEN_GIB: [&str; 2] = ["--limit", "10GiB"];

#[test]
fn the_largest_size_is_the_one_that_trial_found() {
    let cases: [(_, &[u64], _); 3] = [
        ("gpt2-{}.pickle", &[4, 8], 30),
        // A line through its reductions' buffers would put them at eight times their size.
        ("encoder-{}.pickle", &[4, 8], 189),
        ("gpt-neo-by-length-{}.pickle", &[64, 128, 192], 1810),
    ];
    for (name, sizes, real) in cases {
        let answer = answer(name, sizes, &TEN_GIB);
        assert_eq!(size(&answer, "largest"), real, "{name}");
        assert!((real * 95 / 100..=real).contains(&size(&answer, "safe")), "{answer}");
        assert!(size(&answer["expandable"], "largest") > real);
    }
}

#[test]
fn a_workspace_that_cudnn_can_do_without_does_not_end_a_replay() {
    let vgg = answer("vgg-{}.pickle", &[4, 8], &TEN_GIB);
    assert!((170..=178).contains(&size(&vgg, "safe")), "{vgg}");

    let is_noted =
        |answer: &Value| answer["notes"].to_string().contains("could not get its workspace");
    assert!(is_noted(&answer("benchmarked-{}.rec", &[4, 8], &TEN_GIB)) && !is_noted(&vgg));
}

#[test]
fn a_recording_knows_its_gpu_and_a_snapshot_says_that_it_does_not() {
    let recorded = answer("llama-{}.rec", &[4, 8], &["--at", "30"]);
    assert_eq!(json!([recorded["largest"], recorded["source"]]), json!([20, "simulated"]));
    let beyond = recorded["predictions"].as_array().unwrap().last().unwrap();
    assert_eq!(json!([beyond["size"], beyond["fits"]]), json!([30, false]));
    assert!(size(beyond, "peak_requested") > size(&recorded, "limit"));
    assert_eq!(size(&answer("llama-{}.rec", &[4, 8], &["--sim", "h100"]), "largest"), 10);

    let unknown = answer("gpt2-{}.pickle", &[4, 8], &[]);
    assert_eq!(json!([unknown["limit"], unknown["largest"]]), json!([null, null]));
    assert!(fit(&runs("gpt2-{}.pickle", &[4, 8]), &[]).out.contains("Pass --limit"));
}

#[test]
fn what_is_allocated_to_time_kernels_does_not_count() {
    let compiled = answer("compiled-{}.rec", &[4, 8], &["--limit", "20GiB"]);
    assert_eq!(json!([compiled["largest"], compiled["warnings"]]), json!([89, []]));
    // The same network fits 464 times in 10 GiB without `cudnn.benchmark`.
    let benchmarked = answer("benchmarked-{}.rec", &[4, 8], &TEN_GIB);
    assert!((440..=464).contains(&size(&benchmarked, "safe")), "{benchmarked}");
    assert!(size(&answer("benchmarked-{}.rec", &[4, 8], &[]), "largest") > 464);
}

#[test]
fn xlas_temporaries_are_doubted_until_they_grow_in_proportion() {
    let tiny = answer("jax-{}.rec", &[4, 8], &[]);
    assert!(tiny["warnings"].to_string().contains("whether growth is linear"));
    assert!(size(&tiny, "safe") <= 236 && size(&tiny, "largest") > 236, "{tiny}");
    let larger = answer("jax-{}.rec", &[64, 128], &[]);
    assert_eq!(json!([larger["largest"], larger["warnings"]]), json!([236, []]));
    // Its pool is not also counted as memory outside it, which a smaller GPU would show.
    assert!(size(&answer("jax-{}.rec", &[64, 128], &["--sim", "t4"]), "largest") > 10);
    assert!(fit(&runs("jax-{}.rec", &[64]), &[]).err.contains("Give two runs"));
}

#[test]
fn a_failed_run_alone_gives_an_estimate() {
    let llama = [format!("21={}", fixture("traces/llama-batch-21.rec.gz"))];
    assert_eq!(fit(&llama, &["--json"]).last()["estimate"]["high"], 20);
    assert!(fit(&llama, &[]).out.starts_with("Estimate: "));
    let range = &answer("gpt2-{}.pickle", &[45], &[])["estimate"];
    assert!((size(range, "low")..=size(range, "high")).contains(&30), "{range}");
}

#[test]
fn the_text_has_the_chart_and_in_ascii_nothing_else() {
    let text = fit(&runs("llama-{}.rec", &[4, 8]), &["--ascii"]).out;
    assert!(text.starts_with("Size 20 is the largest that fits") && text.is_ascii(), "{text}");
    for words in ["limit 139.0 GiB", "size 20 fits", "activation", "modeling_llama.py:175 forward"]
    {
        assert!(text.contains(words), "no {words} in\n{text}");
    }
}

#[test]
fn wrong_input_is_named() {
    let [four, eight] = &runs("gpt2-{}.pickle", &[4, 8])[..] else { unreachable!() };
    let other = &runs("encoder-{}.pickle", &[8])[0];
    let log = format!("4={}", fixture("logs/torch211-fragmented.log"));
    let cases: [(&[&str], _); 9] = [
        (&[four, other], "not of the same program"),
        (&[&log, eight], "no history"),
        (&[&four[2..], eight], "as in 8=run.pickle"),
        (&["0=a", eight], "a size is a whole number"),
        (&["4=missing.pickle", eight], "missing.pickle"),
        (&[four, eight, "--conf", "XLA_PYTHON_CLIENT_MEM_FRACTION=0.5"], "--conf"),
        (&[four, eight, "--verify"], "cannot be used with"),
        (&["--", "true"], "put {} where the size goes"),
        (&["--record", "r.rec", "--", "true", "{}"], "run-{}.rec"),
    ];
    for (words, wanted) in cases {
        let outcome = Place::new().run(&[&["fit"], words].concat());
        assert_eq!(outcome.code, Some(2), "{words:?}");
        assert!(outcome.err.contains(wanted), "{words:?}: {}", outcome.err);
    }
}

#[test]
fn the_screen_changes_the_size_and_leaves_the_answer_behind() {
    let runs = runs("llama-{}.rec", &[4, 8]);
    let mut terminal = Place::new().terminal(&["fit", "--open", &runs[0], &runs[1]]);
    terminal.shows("size 20 fits").press("\x1b[C").shows("predicted, size 21").press("q");
    assert_eq!(terminal.ends(), 0);
    terminal.shows("runs out of memory");
}

fn with_jax() -> Place {
    Place::with_standins().with("PYTHONPATH", &format!("{}/site-packages", STANDINS.display()))
}

fn have_ended(children: &str) -> bool {
    children.lines().all(|pid| state(pid.parse().unwrap()).is_none())
}

#[test]
fn it_makes_the_runs_ends_them_cleanly_and_verifies_the_answer() {
    let place = with_jax();
    let options = ["fit", "--json", "--verify", "--record", "run-{}.rec", "--"];
    let outcome = place.run(&[&options[..], &["python3", LOOP, "{}"]].concat());
    let answer = outcome.last();
    let largest = (size(&answer, "limit") / MIB - 1024) / 400;
    let verified = answer["verified"].as_array().unwrap();
    let verified: Vec<_> = verified.iter().map(|run| json!([run["size"], run["fits"]])).collect();
    assert_eq!(verified, [json!([largest, true]), json!([largest + 1, false])]);
    assert_eq!(place.read("ended.txt"), "");
    assert!(have_ended(&place.read("children.txt")));
    assert!(outcome.err.contains("size 8: running python3") && !outcome.err.contains("noise"));
    let again = place.run(&["fit", "4=run-4.rec", "8=run-8.rec", "--json"]).last();
    assert_eq!(again["largest"], largest);
}

#[test]
fn a_program_that_fails_for_another_reason_has_its_last_words_shown() {
    let outcome = with_jax().run(&["fit", "--", "python3", "-c", "raise KeyError({})"]);
    assert_eq!(outcome.code, Some(1));
    assert!(outcome.err.contains("| KeyError: 4") && outcome.err.contains("exit status: 1"));
    let idle = with_jax().run(&["fit", "--", "true", "{}"]);
    assert!(idle.err.contains("no device memory was seen"), "{}", idle.err);
}

#[test]
fn an_answer_that_cannot_be_verified_is_printed_all_the_same() {
    let options = ["fit", "--verify", "--limit", "500GiB", "--", "python3", LOOP, "{}"];
    let outcome = with_jax().run(&options);
    assert_eq!(outcome.code, Some(1));
    assert!(outcome.out.starts_with("Size 1277 is the largest"), "{}", outcome.out);
    assert!(outcome.err.contains("cannot be verified"));
}

#[test]
fn an_interrupt_ends_the_run_under_way_and_makes_no_other() {
    let place = with_jax();
    let arguments = ["fit", "--iterations", "60000", "--", "python3", LOOP, "{}"];
    let mut child = place.command(PROGRAM, &arguments).spawn().unwrap();
    eventually("the program", || !place.read("children.txt").is_empty());
    signal(child.id(), Signal::SIGINT);
    assert_eq!(child.wait().unwrap().code(), Some(130));
    let children = place.read("children.txt");
    assert!(children.lines().count() == 2 && have_ended(&children));
}

#[test]
fn a_run_that_leaks_gets_a_warning_and_one_that_does_not_gets_none() {
    for (rank, leaks) in [(5, true), (0, false)] {
        let run = format!("16={}", fixture(&format!("job/rank{rank}.rec.gz")));
        let answer = Place::new().run(&["fit", &run, "--json"]).last();
        assert_eq!(answer["warnings"].to_string().contains("keeps rising"), leaks, "{answer}");
    }
}

#[test]
fn a_traced_jax_whose_pool_grows_is_advised_a_policy_and_not_a_cap() {
    let program = "import sys, types, jax\n\
        options = lambda: {'memory_fraction_policy': '0.05+'}\n\
        client = types.SimpleNamespace(generate_pjrt_gpu_plugin_options=options)\n\
        sys.modules['jaxlib.xla_client'] = client\n\
        array = jax.Array(1 << 28)";
    let place = with_jax();
    place.run(&["run", "--plain", "--record", "run.rec", "--", "python3", "-c", program]);
    let rows = place.run(&["whatif", "run.rec", "--json"]).rows();
    let is_policy = |row: &Value| row["conf"].to_string().contains("memory_fraction_policy=0.");
    assert!(rows.len() == 2 && rows.iter().all(is_policy), "{rows:?}");
}
