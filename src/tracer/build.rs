//! Compiles the libraries that traced programs load, which the binary then carries. Cargo installs
//! only binaries, and cannot yet depend on a library as a file, so this calls rustc itself.

use std::env;
use std::process::{Child, Command};

/// Each library's folder and panic strategy. The shell's library has no std to unwind with.
const LIBRARIES: [(&str, &str); 4] =
    [("guard", "abort"), ("inject", "unwind"), ("shell", "abort"), ("simulated", "abort")];

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}

/// The command that compiles the crate in a folder into `OUT_DIR`.
fn rustc(folder: &str) -> Command {
    println!("cargo::rerun-if-changed={folder}");
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.arg(format!("{folder}/lib.rs")).arg(format!("--crate-name=gpumem_{folder}"));
    rustc.args(["--edition=2024", "-Copt-level=3", "-Ccodegen-units=1"]);
    rustc.args(["--target", &variable("TARGET"), "--out-dir", &variable("OUT_DIR")]);
    rustc
}

fn start_linking((folder, on_panic): (&str, &str)) -> Child {
    let mut rustc = rustc(folder);
    rustc.args(["--crate-type=cdylib", "--extern=gpumem_protocol", "-L", &variable("OUT_DIR")]);
    rustc.args(["-Clto", "-Cstrip=symbols", "-Clink-arg=-Wl,-z,nodelete"]);
    if folder == "simulated" {
        // Its calls to its own functions must not reach NVIDIA's, which have the same names.
        rustc.arg("-Clink-arg=-Wl,-Bsymbolic,-soname,libcuda.so.1");
    }
    // A wheel is linked against an old glibc, and the library must be too.
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.arg(format!("-Cpanic={on_panic}")).spawn().expect("rustc runs")
}

fn main() {
    if variable("CARGO_CFG_TARGET_OS") != "linux" {
        return;
    }
    let protocol = rustc("protocol").arg("--crate-type=rlib").status();
    assert!(protocol.expect("rustc runs").success(), "the protocol crate did not compile");
    for mut library in LIBRARIES.map(start_linking) {
        assert!(library.wait().expect("rustc runs").success(), "a library did not compile");
    }
}
