//! A dry run that cannot work says why, and a run that finds no GPU suggests one.

use crate::support::*;

/// A place with just enough of a package `torch` to have this version, built for this CUDA.
fn with_pytorch(version: &str, cuda: &str) -> Place {
    let place = Place::new();
    std::fs::create_dir(place.path("torch")).unwrap();
    place.write("torch/__init__.py", "import torch._C");
    place.write("torch/_C.py", "");
    place.write("torch/version.py", format!("__version__, cuda = '{version}', {cuda}"));
    let folder = place.path("");
    place.with("PYTHONPATH", &folder)
}

#[test]
fn a_pytorch_that_cannot_be_used_is_named_even_if_the_import_is_in_a_try() {
    let program = "try:\n import torch\nexcept BaseException:\n print('went on')";
    for (version, cuda, cause) in [
        ("2.11.0+cpu", "None", "PyTorch 2.11.0+cpu is built for the CPU only"),
        ("2.7.0+cu118", "'11.8'", "is built for CUDA 11.8"),
        ("2.4.1", "'12.1'", "needs PyTorch 2.6 or later, and this is PyTorch 2.4.1"),
    ] {
        let place = with_pytorch(version, cuda);
        let outcome = place.run(&["run", "--dry-run", "--plain", "python3", "-c", program]);
        assert_eq!((outcome.code, outcome.out.as_str()), (Some(2), ""), "{}", outcome.err);
        assert!(outcome.err.contains(cause), "{}", outcome.err);

        let checks = place.run(&["doctor", "--json"]).rows();
        let check = checks.iter().find(|check| check["check"] == "dry run").unwrap();
        assert_eq!(check["ok"], false);
        assert!(check["found"].as_str().unwrap().contains(cause), "{check}");
    }
}

#[test]
fn only_a_real_run_that_finds_no_gpu_suggests_a_dry_run() {
    let suggests =
        |place: Place, words: &[&str]| place.run(words).err.contains("With --dry-run, a PyTorch");
    let has_gpu = Place::new().run(&["watch", "--once", "--json"]).last()["gpus"][0].is_object();
    assert_eq!(suggests(Place::new(), &["run", "--plain", "true"]), !has_gpu);
    assert!(!suggests(Place::new(), &["run", "--plain", "--dry-run", "true"]));
    assert!(!suggests(Place::with_standins(), &["run", "--plain", "true"]));
}

#[test]
fn flags_that_cannot_work_are_rejected_before_the_program_starts() {
    let place = Place::new();
    for (flags, cause) in [
        ("run --dry-run --sim rtx409", "rtx4090"),
        ("run --dry-run --sim 24", "a size such as 24GiB"),
        ("run --dry-run --devices 0", "--devices"),
        ("run --dry-run --no-python", "--no-python"),
        ("run --devices 2", "--dry-run"),
        ("run --iterations 2", "--dry-run"),
        ("fit --verify --sim t4", "without --dry-run"),
    ] {
        let words = Vec::from_iter(flags.split(' ').chain(["--", "echo", "started {}"]));
        let Outcome { code, out, err } = place.run(&words);
        assert_eq!((code, out.as_str()), (Some(2), ""), "{flags}: {err}");
        assert!(err.contains(cause), "{flags}: {err}");
    }
}
