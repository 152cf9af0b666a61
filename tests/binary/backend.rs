//! The real back end, against stand-ins for the driver and NVML.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::*;

const SCRIPT: [&str; 5] = ["script", "-", "--json", "--gpu", "0"];

/// Each process that has used the stand-in driver has an account, which is named by its PID.
fn user_of_driver(place: &Place) -> Option<u32> {
    let account = std::fs::read_dir(place.path("accounts")).unwrap().next()?;
    account.unwrap().file_name().to_str()?.parse().ok()
}

fn worker(place: &Place) -> u32 {
    let mut found = None;
    eventually("a worker", || {
        found = user_of_driver(place);
        found.is_some()
    });
    found.unwrap()
}

#[test]
fn the_map_is_measured_and_an_address_limit_is_real() {
    let rows = Place::with_standins()
        .feed(&SCRIPT, "alloc a 1GiB; pool default; restart; limit address +100GiB; pool default")
        .rows();
    assert_eq!(json!([rows[3]["source"], rows[3]["device_used"]]), json!(["measured", 1524 * MIB]));
    assert_eq!(rows[4]["pools"]["default"]["reserved"], 160 * 1024 * MIB);
    assert_eq!(rows.last().unwrap()["verdict"]["cause"], "address-space");
}

#[test]
fn a_named_gpu_never_falls_back() {
    for (place, gpu) in [
        (Place::new(), "0"),
        (Place::with_standins(), "1"),
        (Place::with_standins().with("CUDA_VISIBLE_DEVICES", ""), "0"),
    ] {
        let outcome = place.feed(&["script", "-", "--gpu", gpu], "sync");
        assert!(
            outcome.code == Some(1) && outcome.out.is_empty() && outcome.err.contains("--gpu"),
            "{}",
            outcome.err
        );
    }
    let by_uuid = ["script", "-", "--json", "--gpu", "GPU-1111"];
    assert_eq!(Place::with_standins().feed(&by_uuid, "sync").last()["result"], "ok");
}

#[test]
fn a_mig_instance_is_found_by_its_older_name_too() {
    let place = Place::with_standins().with("STANDIN_MIG", "1");
    let name = |ids| format!("MIG-GPU-11111111-1111-1111-1111-111111111111/{ids}");
    let watch = |gpu: &str| place.run(&["watch", "--once", "--json", "--gpu", gpu]);
    assert_eq!(watch(&name("8/0")).code, Some(1));
    let by_name = watch(&name("7/0")).last();
    assert!(by_name.to_string().contains("MIG-2222"), "{by_name}");
    let place = place.with("CUDA_VISIBLE_DEVICES", &name("7/0"));
    assert!(place.run(&["watch", "--once", "--json", "--gpu", "0"]).out.contains("MIG-2222"));
}

#[test]
fn memory_is_read_from_a_driver_before_510() {
    let place = Place::with_standins().with("STANDIN_OLD_DRIVER", "1");
    assert_eq!(place.feed(&SCRIPT, "sync").last()["device_used"], 3 * 1024 * MIB);
}

#[test]
fn a_missing_symbol_and_an_unknown_code_are_results() {
    let row = Place::with_standins().feed(&SCRIPT, "managed m 1MiB").last();
    assert_eq!(
        json!([row["result"], row["note"]]),
        json!(["CUDA_ERROR_NOT_SUPPORTED", "this driver has no cuMemAllocManaged"])
    );
    let failing = Place::with_standins().with("STANDIN_ERROR", "12345");
    assert_eq!(failing.feed(&SCRIPT, "alloc a 1").last()["result"], "CUDA_ERROR_12345");
}

#[test]
fn a_toolkit_stub_is_named_and_does_not_hide_the_driver() {
    let real = STANDINS.display();
    let stub = STANDINS.join("stub");
    let on =
        |path: String| Place::with_standins().with("LD_LIBRARY_PATH", &path).feed(&SCRIPT, "sync");
    assert!(on(stub.display().to_string()).err.contains("toolkit's stub"));
    assert_eq!(on(format!("{real}:{}", stub.display())).last()["result"], "ok");
}

#[test]
fn a_figure_that_nvml_lacks_is_null() {
    let place = Place::with_standins();
    place.write("fault", "f");
    let row = place.feed(&SCRIPT, "alloc a 1GiB").last();
    assert_eq!(
        json!([row["result"], row["device_used"], row["device_free"]]),
        json!(["ok", null, (80 * 1024 - 1524) * MIB])
    );
    assert!(place.run(&["watch", "--once"]).out.contains("unknown used"));
}

#[test]
fn crowding_a_shared_gpu_needs_a_yes() {
    let place = Place::with_standins().with("STANDIN_NEIGHBOUR", "1");
    let rows = place.feed(&SCRIPT, "alloc small 1GiB; alloc big 60GiB").rows();
    assert_eq!(json!([rows[3]["result"], rows[4]["result"]]), json!(["ok", "refused"]));
    assert_eq!(
        place.feed(&[&SCRIPT[..], &["--yes"]].concat(), "alloc big 60GiB").last()["result"],
        "ok"
    );
    place
        .terminal(&[])
        .shows("LIVE")
        .press(":alloc big 60GiB\r")
        .shows("Other processes use this GPU")
        .press("y")
        .shows("device +60.0 GiB");
}

#[test]
fn no_worker_outlives_the_screen_even_inside_a_call() {
    for ending in [Signal::SIGKILL, Signal::SIGHUP, Signal::SIGTERM] {
        let place = Place::with_standins().with("STANDIN_HANG", "1");
        let mut screen = place.terminal(&[]);
        screen.shows("LIVE");
        assert_eq!(user_of_driver(&place), None, "no context before the first command");
        screen.press("a\r").shows("2 context");
        let worker = worker(&place);
        signal(screen.pid(), ending);
        eventually("the worker's end", || state(worker).is_none());
    }
}

#[test]
fn a_worker_that_dies_in_mid_call_is_reported_and_can_be_reset() {
    let place = Place::with_standins().with("STANDIN_HANG", "1");
    let mut screen = place.terminal(&[]);
    screen.shows("LIVE").press("a\r").shows("2 context");
    signal(worker(&place), Signal::SIGKILL);
    screen
        .shows("the worker process died")
        .press("R")
        .shows("Nothing is allocated")
        .press("a\r")
        .shows("waiting for `alloc")
        .press("R")
        .shows("Nothing is allocated");
    assert_eq!(screen.press("q").ends(), 0);
}

#[test]
fn the_screen_outlasts_nvml_hanging_and_failing() {
    let place = Place::with_standins();
    let mut screen = place.terminal(&["--interval", "20ms"]);
    screen.shows("LIVE").press("a\r").shows("NVML 8692 MiB");
    place.write("fault", "h");
    screen.shows("NVML NOT ANSWERING").press(":alloc b 2GiB\r").shows("device +2.0 GiB");
    place.write("fault", "f");
    screen.shows("LIVE").shows("NVML unknown");
    assert_eq!(screen.press("q").ends(), 0);
}

#[test]
fn watch_maps_a_process_and_notices_its_end() {
    let place = Place::with_standins();
    let mut program = place
        .command(
            "python3",
            &[&format!("{ROOT}/tests/programs/driver_cases.py"), "hold", "1024", "600"],
        )
        .spawn()
        .unwrap();
    let pid = worker(&place);
    let account = || std::fs::read(place.path(&format!("accounts/{pid}"))).unwrap();
    eventually("its allocation", || account().starts_with(&(1524 * MIB).to_le_bytes()));
    let process = &place.run(&["watch", &pid.to_string(), "--once", "--json"]).last()["process"];
    assert_eq!(process["device"], 1524 * MIB);
    assert!(
        process["ranges"]
            .as_array()
            .unwrap()
            .iter()
            .any(|range| range["inferred"] == "device memory or reserved")
    );
    let mut screen = place.terminal(&["watch", "--interval", "20ms"]);
    screen.shows("1.49 GiB").press("\r").shows("this process 1.49 GiB");
    signal(pid, Signal::SIGKILL);
    program.wait().unwrap();
    screen.shows("ENDED");
    assert_eq!(place.run(&["watch", &pid.to_string()]).code, Some(2));
}

#[test]
fn doctor_gives_advice_for_each_problem() {
    let checks = Place::new().run(&["doctor", "--json"]).rows();
    assert!(checks.iter().any(|check| check["check"] == "driver" && check["ok"] == false));
    assert!(checks.iter().all(|check| check["ok"] == true || check["advice"].is_string()));
    assert_eq!(
        Place::with_standins().run(&["doctor", "--json"]).rows()[0]["found"],
        "CUDA 13.9, Stand-in GPU"
    );
}
