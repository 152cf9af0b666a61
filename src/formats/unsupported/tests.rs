//! Each kind is named, and no log is taken for one.

use gpumem_analysis::diagnose;
use gpumem_core::model::OomCause;

use super::UnsupportedFormat;
use crate::export::{ExportFormat, export};
use crate::tests::{read, unpacked};

const ERROR: &str = "RuntimeError: CUDA error: out of memory";
const TABLE: &str = "Tue Mar  3 10:00:00 2026       \n+------+\n| NVIDIA-SMI 580.65  Driver Version: 580.65 \
    |\n|   0  NVIDIA H100  |  80000MiB / 81559MiB |\n+------+\n\n";

fn kind_of(bytes: &[u8]) -> &'static str {
    let error = read(bytes).err().unwrap_or_else(|| panic!("read: {}", bytes.escape_ascii()));
    error.downcast_ref::<UnsupportedFormat>().unwrap_or_else(|| panic!("{error}")).what
}

fn zip_of(name: &str) -> Vec<u8> {
    [&b"PK\x03\x04"[..], &[0; 26], name.as_bytes(), ERROR.as_bytes()].concat()
}

#[test]
fn binary_files_are_named() {
    let mut tar = b"train.log".to_vec();
    tar.resize(257, 0);
    tar.extend(b"ustar\x0000");
    tar.extend(ERROR.repeat(2000).as_bytes());
    for (bytes, words) in [
        (&zip_of("train.log")[..], "zip archive"),
        (&zip_of("model/data.pkl"), "checkpoint"),
        (&zip_of("arr_0.npy"), "NumPy"),
        (&tar, "tar archive"),
        (b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.", "checkpoint"),
        (b"\xfd7zXZ\x00\x00\x04", "xz"),
        (b"BZh91AY&SY", "bzip2"),
        (b"\x28\xb5\x2f\xfd\x04", "zstd"),
        (b"7z\xbc\xaf\x27\x1c\x00\x04", "7z"),
        (b"\x40\0\0\0\0\0\0\0{\"weight\"", "safetensors"),
        (b"\x93NUMPY\x01\0", "NumPy"),
        (b"\x89PNG\r\n\x1a\n", "picture"),
        (b"RIFF\x10\0\0\0WEBPVP8 ", "picture"),
        (b"%PDF-1.7\n", "PDF"),
        (&unpacked("jax/spread.xspace"), "xplane"),
        (b"\n\x90\x01\x08\x01\x12\x0d/device:GPU:0\x1a", "xplane"),
        (b"NVIDIA Tegra Profiler Report 2025@1", "Nsight Systems"),
        (b"NVR\0\x02\0\0\0", "Nsight Compute"),
        (b"SQLite format 3\0\x10\0CREATE TABLE StringIds", "Nsight Systems"),
        (b"SQLite format 3\0\x10\0CREATE TABLE runs", "SQLite database"),
        (b"\x01\x02\x03\x04\x05", "not known"),
        (b"\n", "empty"),
    ] {
        assert!(kind_of(bytes).contains(words), "{words}: {}", kind_of(bytes));
    }
}

#[test]
fn text_of_other_tools_is_named() {
    for (text, words) in [
        ("version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 12\n", "LFS"),
        ("{\n  \"segments\": [],\n  \"device_traces\": [[{\"action\": \"oom\"}]]}", "snapshot"),
        ("{'segments': [{'device': 0}]}", "snapshot"),
        ("[[1700, 1701], [[0, 512], [0, 1024]]]", "export_memory_timeline"),
        ("[[-1, 1, 512, 3], [1700, 2, -512, 3]]", "export_memory_timeline"),
        ("<html>\n<head><title>GPU Memory Timeline HTML</title>", "export_memory_timeline"),
        ("\n<!DOCTYPE html>\n<html><body>Sign in</body></html>", "web page"),
        ("<?xml version=\"1.0\"?>\n<svg></svg>", "SVG"),
        (&format!("```text\n{TABLE}```\n"), "nvidia-smi's table"),
        (TABLE, "nvidia-smi's table"),
        (&format!("me@gpu7:~$ nvidia-smi\n{TABLE}{TABLE}"), "nvidia-smi's table"),
        ("timestamp, memory.used [MiB]\r\n2026/03/03 10:00:00.000, 512 MiB\r\n", "CSV"),
        ("memory.used [MiB]\n512 MiB\n513 MiB\n", "CSV"),
        ("0, NVIDIA H100, 512 MiB, 81559 MiB\n", "CSV"),
        ("\n==============NVSMI LOG==============\n\nAttached GPUs : 1\n", "nvidia-smi"),
        ("|====|\n|  PyTorch CUDA memory summary, device ID 0 |\n| CUDA OOMs: 0 |\n", "summary"),
        ("-----  -----\n  Name    Self CPU %\n-----  -----\naten::mm   1.0%\n", "key_averages"),
        ("HloModule jit_f, entry_computation_layout={}\n", "XLA module"),
    ] {
        assert!(kind_of(text.as_bytes()).contains(words), "{words}: {}", kind_of(text.as_bytes()));
    }
}

#[test]
fn our_own_exports_are_named() {
    for source in [
        "torch/oom-fragmentation.pickle",
        "torch/one-step.pickle",
        "torch/profiler.json.gz",
        "traces/broadcast.rec.gz",
        "jax/buffer-assignment.txt",
        "jax/memory.prof",
    ] {
        let history = read(&unpacked(source)).unwrap();
        for (format, words) in [
            (ExportFormat::Jsonl, "JSON Lines"),
            (ExportFormat::Csv, "CSV export"),
            (ExportFormat::Perfetto, "Perfetto"),
            (ExportFormat::Markdown, "Markdown"),
            (ExportFormat::Folded, "folded"),
        ] {
            let mut bytes = Vec::new();
            export(&history, format, &mut bytes).unwrap();
            assert!(kind_of(&bytes).contains(words), "{source}, {words}: {}", kind_of(&bytes));
        }
    }
}

#[test]
fn a_log_is_read_whatever_it_starts_like() {
    let cause = |text: &str| diagnose::report(&read(text.as_bytes()).unwrap()).verdict.cause;
    for failed in [
        format!("{TABLE}{ERROR}"),
        format!("<html><body><pre>{ERROR}</pre></body></html>"),
        format!("{{\"level\": \"info\"}}\n{{\"level\": \"error\", \"message\": \"{ERROR}\"}}\n"),
        format!("{{\"cells\": [{{\"outputs\": [{{\"traceback\": [\"{ERROR}\"]}}]}}]}}"),
        format!("memory.used [MiB], memory.total [MiB]\n512 MiB, 81559 MiB\n{ERROR}\n"),
        format!("BM25 index built\n{ERROR}"),
    ] {
        assert_eq!(cause(&failed), OomCause::Undetermined, "{failed}");
    }
    for healthy in [
        &format!("{TABLE}epoch 1 of 2\nepoch 2 of 2\n"),
        "step 1\nstep 2\n",
        "{\"step\": 1, \"loss\": 0.5}\n{\"step\": 2, \"loss\": 0.4}\n",
        "MZ-7 loaded\n",
    ] {
        assert_eq!(cause(healthy), OomCause::None, "{healthy}");
    }
}
