//! Compiles the libraries that traced programs load, which the binary then carries. Cargo installs
//! only binaries, and cannot yet depend on a library as a file, so this calls rustc itself.

use std::env;
use std::path::PathBuf;
use std::process::Command;

/// Each one's folder, and what it does about a panic. The shell's has no std to unwind with.
const LIBRARIES: [(&str, &str); 2] = [("inject", "unwind"), ("shell", "abort")];

fn compile(name: &str, on_panic: &str) {
    let variable = |name| env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}"));
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.arg(format!("{name}/lib.rs")).arg(format!("--crate-name=gpumem_{name}"));
    rustc.args(["--crate-type=cdylib", "--edition=2024", "--target"]).arg(variable("TARGET"));
    rustc.arg("-o").arg(PathBuf::from(variable("OUT_DIR")).join(format!("libgpumem_{name}.so")));
    rustc.arg(format!("-Cpanic={on_panic}")).args([
        "-Copt-level=3",
        "-Clto",
        "-Cstrip=symbols",
        "-Ccodegen-units=1",
        "-Clink-arg=-Wl,-z,nodelete",
    ]);
    // A wheel is linked against an old glibc, and the library must be too.
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    assert!(rustc.status().expect("rustc runs").success(), "src/tracer/{name} did not compile");
}

fn main() {
    for (name, on_panic) in LIBRARIES {
        println!("cargo::rerun-if-changed={name}");
        if env::var("CARGO_CFG_TARGET_OS").as_deref() == Ok("linux") {
            compile(name, on_panic);
        }
    }
}
