//! A dry run sees its own changes, and leaves the user's files and services as they were.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::mpsc::{Receiver, channel};

use crate::support::*;

/// A place whose download caches are its own.
fn project() -> Place {
    let place = Place::new();
    let caches = place.path("caches");
    place.with("HF_HUB_CACHE", &format!("{caches}/hub")).with("TORCH_HOME", &caches)
}

fn dry_run(place: &Place, words: &[&str]) -> Outcome {
    let outcome = place.run(&[&["run", "--dry-run", "--plain", "--"], words].concat());
    assert_eq!(outcome.code, Some(0), "{}{}", outcome.out, outcome.err);
    outcome
}

fn for_real(place: &Place, words: &[&str]) -> String {
    let outcome = Outcome::of(place.command(words[0], &words[1..]).output().unwrap());
    assert_eq!(outcome.code, Some(0), "{}", outcome.err);
    outcome.out
}

fn assert_reports(outcome: &Outcome, sentence: &str) {
    let report = outcome.err.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(report.contains(sentence), "{}", outcome.err);
}

/// Starts an HTTP server, and returns its address and the first line of each request.
fn server() -> (String, Receiver<String>) {
    let (listener, (sender, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            head.into_iter().take(1).for_each(|line| _ = sender.send(line));
            let _ = stream.write_all(b"HTTP/1.0 200 OK\r\n\r\nweights");
        }
    });
    (address, requests)
}

#[test]
fn random_file_operations_observe_what_real_ones_do_and_change_nothing() {
    let program = format!("{ROOT}/tests/programs/file_operations.py");
    let [make, change, show] = ["make", "change", "show"].map(|it| ["python3", &program, it]);
    let (real, guarded) = (project(), project());
    for_real(&real, &make);
    for_real(&guarded, &make);
    let before = for_real(&guarded, &show);
    let (expected, seen) = (for_real(&real, &change), dry_run(&guarded, &change).out);
    for (number, (expected, seen)) in expected.lines().zip(seen.lines()).enumerate() {
        assert_eq!(seen, expected, "in line {number}");
    }
    assert_eq!(seen.lines().count(), expected.lines().count());
    assert_eq!(for_real(&guarded, &show), before);
}

#[test]
fn a_shell_sees_its_changes_and_the_report_names_them() {
    let place = project();
    for_real(&place, &["sh", "-c", "mkdir old; echo real | tee old/model log.txt"]);
    let script = "rm -rf old; mkdir -p out/logs; cd out; echo 1 | tee a logs/b >> ../log.txt
        printf '#!/bin/sh\\ncat ../log.txt' > show; chmod +x show; ./show; ls ..; ls > $TMPDIR/x";
    let outcome = dry_run(&place, &["sh", "-ec", script]);
    assert_eq!(outcome.out, "real\n1\ncaches\nlog.txt\nout\n");
    assert_reports(&outcome, "unchanged: writes to log.txt, out/ (3 files); deletion of old/.");
    assert_eq!([place.read("old/model"), place.read("log.txt")], ["real\n", "real\n"]);
    assert!(!Path::new(&place.path("out")).exists());
}

#[test]
fn a_descriptor_for_reading_cannot_change_the_real_file() {
    let place = project();
    place.write("model", "real");
    let status = ["stat", "-c", "%a %y %z", "model"];
    let before = for_real(&place, &status);
    let program = "import os
file = os.open('model', os.O_RDONLY)
os.fchmod(file, 0o700), os.utime(file, (1, 1))
open(f'/dev/fd/{file}', 'w').write('garbage')
print(open('model').read(), oct(os.stat('model').st_mode))";
    assert_eq!(dry_run(&place, &["python3", "-c", program]).out, "garbage 0o100700\n");
    assert_eq!((place.read("model"), for_real(&place, &status)), ("real".into(), before));
}

#[test]
fn a_large_file_is_not_copied_to_be_renamed_or_overwritten_and_the_scratch_folder_goes() {
    let place = project();
    for_real(&place, &["truncate", "-s", "1G", "a", "b"]);
    let script = "ulimit -f 100; mv a c; echo > b; stat -c %s b c; echo $GPUMEM_GUARD_SCRATCH";
    let outcome = dry_run(&place, &["sh", "-ec", script]);
    let scratch = outcome.out.strip_prefix("1\n1073741824\n/").unwrap();
    assert!(!Path::new("/").join(scratch.trim()).exists());
}

#[test]
fn new_downloads_stay_in_the_cache_and_old_ones_are_guarded() {
    let place = project();
    for_real(&place, &["sh", "-c", "mkdir -p caches/hub; echo real > caches/hub/old"]);
    let script = "cd $HF_HUB_CACHE; mkdir blobs; echo 1 > part; echo 2 >> part; mv part blobs/new
        echo garbage > old; echo garbage > part; mv part old";
    assert_reports(&dry_run(&place, &["sh", "-ec", script]), "writes to caches/hub/old.");
    assert_eq!(place.read("caches/hub/blobs/new"), "1\n2\n");
    assert_eq!(place.read("caches/hub/old"), "real\n");
}

/// safetensors saves in this way.
#[test]
fn a_temporary_file_can_be_renamed_without_the_c_library() {
    let place = project();
    place.write("model", "real");
    let source = r#"
        #include <fcntl.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int main(void) {
            write(open(".tmpAbC123", O_WRONLY | O_CREAT | O_EXCL, 0600), "garbage", 7);
        #ifdef __x86_64__
            register long to __asm__("r10") = (long)"model", result __asm__("rax") = SYS_renameat;
            __asm__ volatile("syscall" : "+r"(result)
                : "D"(AT_FDCWD), "S"(".tmpAbC123"), "d"(AT_FDCWD), "r"(to) : "rcx", "r11", "memory");
        #else
            register long result __asm__("x0") = AT_FDCWD, from __asm__("x1") = (long)".tmpAbC123",
                folder __asm__("x2") = AT_FDCWD, to __asm__("x3") = (long)"model",
                number __asm__("x8") = SYS_renameat;
            __asm__ volatile("svc 0" : "+r"(result)
                : "r"(from), "r"(folder), "r"(to), "r"(number) : "memory");
        #endif
            return result;
        }"#;
    place.write("save.c", source);
    for_real(&place, &["cc", "-fPIE", "-pie", "-o", "save", "save.c"]);
    assert_eq!(dry_run(&place, &["sh", "-ec", "./save; cat model"]).out, "garbage");
    assert_eq!(place.read("model"), "real");
}

#[test]
fn the_kernel_denies_writes_that_bypass_the_library() {
    let place = project();
    let version = "import ctypes; print(ctypes.CDLL(None).syscall(444, 0, 0, 1))";
    if for_real(&place, &["python3", "-c", version]).trim().parse::<i32>().unwrap() < 2 {
        return eprintln!("skipped: this kernel has no Landlock that allows renames");
    }
    place.write("model", "real");
    let script = "env -i sh -c 'echo garbage > model || rm model || echo denied'";
    assert_eq!(dry_run(&place, &["sh", "-c", script]).out, "denied\n");
    assert_eq!(place.read("model"), "real");
}

#[test]
fn python_can_download_but_not_upload() {
    let (address, requests) = server();
    let program = "import sys, urllib.request as request
fetch = request.build_opener(request.ProxyHandler({})).open
print(fetch(f'http://{sys.argv[1]}/model').read().decode())
try:
    fetch(f'http://{sys.argv[1]}/log', b'loss=nan')
except OSError as error:
    print(error)";
    let outcome = dry_run(&project(), &["python3", "-c", program, &address]);
    assert!(outcome.out.starts_with("weights\n") && outcome.out.contains("a dry run held back"));
    assert_reports(&outcome, &format!("Held back: requests to {address}."));
    assert_eq!(Vec::from_iter(requests.try_iter()), ["GET /model HTTP/1.1"]);
}

#[test]
fn native_code_connects_only_within_the_run() {
    let (address, requests) = server();
    let program = "import socket, subprocess, sys
own = socket.create_server(('127.0.0.1', 0))
for port in own.getsockname()[1], sys.argv[1].split(':')[1]:
    print(subprocess.call(['bash', '-c', f'echo native > /dev/tcp/127.0.0.1/{port}']))
socket.create_connection(own.getsockname()).sendall(b'python')
print(own.accept()[0].recv(6), own.accept()[0].recv(6))";
    let outcome = dry_run(&project(), &["python3", "-c", program, &address]);
    assert_eq!(outcome.out, "0\n1\nb'native' b'python'\n");
    assert_reports(&outcome, &format!("Held back: requests to {address}."));
    assert_eq!(requests.try_iter().count(), 0);
}
