//! Compiles the injected library, which the binary then carries. Cargo installs only binaries, and
//! cannot yet depend on a library as a file, so this calls rustc itself.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=src/trace/inject");
    if env::var("CARGO_CFG_TARGET_OS").as_deref() != Ok("linux") {
        return;
    }
    let variable = |name| env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}"));
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args([
        "src/trace/inject/lib.rs",
        "--crate-name=gpumem_inject",
        "--crate-type=cdylib",
        "--edition=2024",
        "--target",
    ]);
    rustc
        .arg(variable("TARGET"))
        .arg("-o")
        .arg(PathBuf::from(variable("OUT_DIR")).join("libgpumem_inject.so"));
    rustc.args([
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
    assert!(rustc.status().expect("rustc runs").success(), "the injected library did not compile");
}
