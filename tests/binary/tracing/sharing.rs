//! Whose the memory is that no traced call explains, which GPU it is on, and limits on a process.

use super::*;

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/sharing_cases.py");
/// Above any PID that Linux gives.
const NEIGHBOUR: &str = "4500000";
/// NVML with our own PIDs, and as it is in a container that shows the host's.
const NAMESPACES: [&[&str]; 2] = [&[], &["STANDIN_HOST_PIDS"]];

fn machine(quirks: &[&str]) -> Place {
    let place = Place::with_standins();
    let other = place.path("other");
    quirks.iter().fold(place.with("STANDIN_OTHER", &other), |place, quirk| place.with(quirk, "1"))
}

/// The cause, and the sum of the GPU's memory.
fn verdict(place: &Place, arguments: &[&str]) -> (String, String) {
    let report = trace(place, &[&["python3", PROGRAMS], arguments].concat());
    let mut evidence = report["evidence"].as_array().unwrap().iter().filter_map(Value::as_str);
    let sum = evidence.find(|line| line.starts_with("GPU: ")).unwrap_or_else(|| panic!("{report}"));
    (report["cause"].as_str().unwrap().into(), sum.into())
}

#[test]
fn memory_that_nvml_charges_to_the_process_is_its_own() {
    for quirks in NAMESPACES {
        let (cause, sum) = verdict(&machine(quirks), &["local_memory"]);
        assert_eq!(cause, "device-full", "{sum}");
        assert!(
            sum.contains("GiB unattributed, in this process") && !sum.contains("other"),
            "{sum}"
        );
    }
}

#[test]
fn a_neighbour_that_was_there_first_is_named() {
    for quirks in NAMESPACES.into_iter().chain([&["STANDIN_NO_SIZES"][..]]) {
        let place = machine(quirks);
        place.write("other", format!("{NEIGHBOUR} {}", 40 * GIB));
        let (cause, sum) = verdict(&place, &["fill"]);
        assert_eq!(cause, "other-process", "{sum}");
        assert!(sum.contains("40.0 GiB other processes"), "{sum}");
    }
}

#[test]
fn a_neighbour_that_arrives_later_is_named_even_if_nvml_hides_it() {
    for quirks in NAMESPACES {
        for pid in [NEIGHBOUR, "0"] {
            let (cause, sum) = verdict(&machine(quirks), &["neighbour_arrives", pid]);
            assert_eq!(cause, "other-process", "{sum}");
            assert!(sum.contains("40.0 GiB other processes"), "{sum}");
        }
    }
}

#[test]
fn a_small_neighbour_is_not_given_the_process_s_own_memory() {
    for quirks in NAMESPACES {
        let place = machine(quirks);
        place.write("other", format!("{NEIGHBOUR} {}", 600 * MIB));
        let (cause, sum) = verdict(&place, &["local_memory"]);
        assert_eq!(cause, "device-full", "{sum}");
        assert!(sum.contains("in this process + 600.0 MiB other processes"), "{sum}");
    }
}

#[test]
fn without_sizes_for_each_process_the_owner_is_said_to_be_unknown() {
    let (cause, sum) = verdict(&machine(&["STANDIN_NO_SIZES"]), &["local_memory"]);
    assert_eq!(cause, "undetermined", "{sum}");
    assert!(sum.contains("GiB this process or others"), "{sum}");
}

#[test]
fn the_gpu_is_the_one_that_the_process_appears_on() {
    for quirk in ["STANDIN_SLOW_GPU", "STANDIN_MIG"] {
        for other in ["", "STANDIN_HOST_PIDS", "STANDIN_NO_SIZES"] {
            let quirks: Vec<_> = [quirk, other].into_iter().filter(|it| !it.is_empty()).collect();
            let (cause, sum) = verdict(&machine(&quirks), &["fill"]);
            assert_eq!(cause, "device-full", "{quirks:?}: {sum}");
            assert!(sum.starts_with("GPU: 80.0 GiB = 76.0 GiB used"), "{quirks:?}: {sum}");
        }
    }
}

#[test]
fn watch_numbers_gpus_as_cuda_does() {
    let listed = machine(&["STANDIN_SLOW_GPU"]).run(&["watch", "--once", "--json", "--gpu", "0"]);
    assert!(listed.out.contains("GPU-1111") && !listed.out.contains("GPU-3333"), "{}", listed.out);
}

#[test]
fn a_limit_of_mps_is_named_only_where_it_is_enforced() {
    let limited = |quirks| machine(quirks).with("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT", "0=10240M");
    let report = trace(&limited(&[]), &["python3", PROGRAMS, "fill_after_a_sample"]);
    assert_eq!(report["cause"], "allocator-limit", "{report}");
    let summary = report["summary"].as_str().unwrap();
    assert!(summary.contains("10.0 GiB that CUDA_MPS_PINNED_DEVICE_MEM_LIMIT allows"), "{summary}");
    assert!(report["evidence"].to_string().contains("71.5 GiB free"), "{report}");
    assert_eq!(verdict(&limited(&["STANDIN_NO_MPS"]), &["fill"]).0, "device-full");
}

#[test]
fn no_block_outlives_an_exec() {
    for (case, left) in [("replace_itself", 2 * GIB), ("become_sleep", 0)] {
        let figures = &trace(&machine(&[]), &["python3", PROGRAMS, case])["figures"];
        assert_eq!([&figures["peak_used"], &figures["final_used"]], [3 * GIB, left], "{case}");
    }
}

#[test]
fn a_replay_stays_within_the_limit_on_a_run_that_did_not_fail() {
    let place = machine(&[]).with("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT", "0=10240M");
    for gib in ["1", "2"] {
        trace(&place, &["--record", &format!("{gib}.rec"), "python3", PROGRAMS, "hold", gib]);
    }
    let answer = place.run(&["fit", "1=1.rec", "2=2.rec", "--json"]).last();
    assert_eq!(answer["largest"], 9, "{answer}");
}
