//! These need an idle H100 or H200:
//! `cargo test --locked -- --ignored --test-threads 1 --nocapture`.

use serde_json::Value;

use crate::support::*;

/// Sizes from 256 B to 1 GiB on up to three pools and streams, with frees, synchronises and trims.
fn walk(seed: u64, streams: usize) -> String {
    let (mut random, mut live) = (fastrand::Rng::with_seed(seed), Vec::new());
    let mut script = String::from("pool p\npool k keep=512MiB\npool default\nstream s\nstream t\n");
    for step in 0..400 {
        let (pool, stream) = (
            ["p", "k", "default"][random.usize(..=seed as usize % 3)],
            ["default", "s", "t"][random.usize(..streams)],
        );
        script += &match random.u8(..100) {
            52..90 if !live.is_empty() => {
                format!("free a{}\n", live.swap_remove(random.usize(..live.len())))
            }
            90..98 => format!("sync {stream}\n"),
            98.. => format!("trim {pool}\n"),
            _ => {
                live.push(step);
                format!(
                    "alloc a{step} {} pool={pool} stream={stream}\n",
                    (8.0 + 22.0 * random.f64()).exp2() as u64
                )
            }
        };
    }
    script
}

#[test]
#[ignore = "needs a GPU"]
fn a_calibrated_simulator_predicts_fresh_pool_walks() {
    let place = Place::with_real_gpu();
    assert_eq!(place.run(&["calibrate", "-o", "gpu.toml"]).code, Some(0));
    let share_exact = |streams: usize| {
        let (mut exact, mut all) = (0, 0);
        for script in (1000..1012).map(|seed| walk(seed, streams)) {
            let [real, simulated] = [["--gpu", "0"], ["--sim", "gpu.toml"]]
                .map(|on| place.feed(&["script", "-", "--json", on[0], on[1]], &script).rows());
            exact += real
                .iter()
                .zip(&simulated)
                .filter(|(real, simulated)| real["pools"] == simulated["pools"])
                .count();
            all += real.len();
        }
        println!("{streams} stream(s): exact on {exact} of {all} steps");
        exact * 100 / all
    };
    assert!(share_exact(1) >= 95 && share_exact(3) >= 95);
}

#[test]
#[ignore = "needs a GPU"]
fn every_lesson_holds_on_a_real_gpu() {
    let place = Place::with_real_gpu();
    for lesson in place.run(&["lesson", "--json"]).rows() {
        assert_eq!(
            place.run(&["lesson", lesson["name"].as_str().unwrap(), "--gpu", "0", "--json"]).rows()
                [0]["source"],
            "measured"
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_screen_agrees_with_nvidia_smi_and_leaves_nothing_behind() {
    let place = Place::with_real_gpu();
    let used = || {
        String::from_utf8(
            place
                .command(
                    "nvidia-smi",
                    &["--query-gpu=memory.used", "--format=csv,noheader", "-i", "0"],
                )
                .output()
                .unwrap()
                .stdout,
        )
        .unwrap()
    };
    let (before, mut screen) = (used(), place.terminal(&["--gpu", "0"]));
    screen
        .shows("Press a")
        .press("a\r")
        .shows("cuMemAlloc")
        .shows(&format!("NVML {}", used().trim()));
    screen
        .press(":pool default\r")
        .shows("never released")
        .press("\r")
        .shows("2.0 × the GPU")
        .press("q");
    screen
        .press("R")
        .shows("Nothing is allocated")
        .press(":limit address +100GiB; pool default\r")
        .shows("address-space");
    signal(screen.pid(), nix::sys::signal::Signal::SIGKILL);
    eventually("free memory", || used() == before);
}

#[test]
#[ignore = "needs a GPU and CUPTI"]
fn a_real_drivers_failures_are_traced() {
    for (case, cause) in [
        ("fill_the_card", "device-full"),
        ("pin_too_much", "pinned-host"),
        ("leak_pinned_memory", "none"),
    ] {
        let outcome = Place::with_real_gpu().run(&[
            "run",
            "--json",
            "python3",
            &format!("{ROOT}/tests/programs/driver_cases.py"),
            case,
        ]);
        assert_eq!(serde_json::from_str::<Value>(&outcome.err).unwrap()["cause"], cause);
    }
}
