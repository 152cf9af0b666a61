//! Which frame of a stack becomes its site.

use gpumem_core::model::TrackInfo;
use gpumem_core::store::{History, Journal};

use crate::query::Site;

const CALL: &str = "/env/site-packages/torch/nn/modules/module.py:9 _call_impl";
const THREAD: &str = "/usr/lib/python3.12/threading.py:1010 run";

/// `stack` has the outermost frame first. The site may be a framework's frame, if there is no
/// other.
fn site(stack: &[&str]) -> Option<String> {
    let mut journal = Journal::new(0, TrackInfo::default());
    let frame = |text: &&str| {
        let (place, function) = text.split_once(' ').unwrap();
        let (file, line) = place.rsplit_once(':').unwrap();
        journal.frame(function, file, line.parse().unwrap())
    };
    let frames = stack.iter().rev().map(frame).collect();
    let origin = journal.origin("", frames);
    let mut history = History::default();
    history.extend(journal.drain());
    let names = &history.tracks[0].names;
    let site = Site::allocating_line(names, origin).or_else(|| Site::in_framework(names, origin));
    site.map(|site| site.to_string())
}

#[test]
fn a_python_line_comes_before_any_native_frame() {
    for native in [
        "/build/python-3.13.1/Objects/descrobject.c:365 method_vectorcall_VARARGS",
        "typeobject.c:9 slot_tp_call",
        "/pytorch/build/aten/RegisterCUDA.cpp:70 operator()",
        "/src/extension.cu:5 fused_forward(at::Tensor const&)",
        "<artificial>:0 cfunction_call.lto_priv.0",
        "python3.11:0 run_mod",
    ] {
        let stack = ["start.S:115 _start", native, "/app/net.py:12 forward", native];
        assert_eq!(site(&stack).as_deref(), Some("net.py:12 forward"), "{native}");
    }
}

#[test]
fn the_interpreter_is_no_site_where_python_frames_are_missing() {
    let through_ctypes = [
        "../Python/thread_pthread.h:237 pythread_wrapper",
        "../Modules/_ctypes/_ctypes.c:4167 PyCFuncPtr_call",
        "../Modules/_ctypes/callproc.c:931 _call_function_pointer",
        "/env/lib/libffi.so.8:0 ffi_call_unix64",
    ];
    assert_eq!(site(&through_ctypes), None);
    let into_own_library = [&through_ctypes[..], &["/src/solver.c:40 grow"]].concat();
    assert_eq!(site(&into_own_library).as_deref(), Some("solver.c:40 grow"));
}

#[test]
fn the_start_of_a_thread_is_no_site() {
    for entry in [
        "thread48.o:0 execute_native_thread_routine",
        "/conda-bld/gcc/libstdc++-v3/src/c++11/thread.cc:82 run_it",
        "../../../src/libgomp/team.c:129 gomp_thread_start",
        "/usr/lib/libstdc++.so.6:0 execute_native_thread_routine",
    ] {
        let stack = [
            "../sysdeps/unix/sysv/linux/x86_64/clone3.S:81 clone3",
            "pthread_create.c:447 start_thread",
            entry,
            "??:0 tsl::thread::Worker::Loop()",
        ];
        assert_eq!(site(&stack), None, "{entry}");
    }
}

#[test]
fn a_native_programs_own_frames_are_sites() {
    for own in [
        "/src/Modules/grid.c:7 grow",
        "/src/image.cu:7 Pyramid::build",
        "/src/buffer.cuh:7 Buffer<std::complex<float> >::resize",
        "/src/model.cpp:7 run(at::Tensor const&, std::vector<int>)",
        "/tmp/build/main.cu:7 Mat::create",
    ] {
        let stack = [
            "./nptl/pthread_create.c:447 start_thread",
            "/src/main.cu:3 worker",
            own,
            "/tmp/tmpxft_0000_00-6_main.cudafe1.stub.c:13 launch",
            "/cuda/include/thrust/vector.h:9 thrust::resize",
            "/torch/aten/Empty.cpp:9 at::Tensor at::native::empty<float>(int)",
        ];
        assert_eq!(site(&stack).as_deref(), own.rsplit('/').next(), "{own}");
    }
}

#[test]
fn a_file_that_a_library_wrote_to_a_temporary_folder_is_no_site() {
    for (program, generated) in [
        ("/app/train.py", "/tmp/jit_kernels/attention.py"),
        ("/app/train.py", "/var/tmp/__autograph_generated_fileq1.py"),
        ("/tmp/train.py", "/tmp/tmpk3j9x_2a/module.py"),
        ("/tmp/ipykernel_7/train.py", "/tmp/unsloth_compiled_cache/linear.py"),
    ] {
        let stack = [&format!("{program}:5 <module>"), CALL, &format!("{generated}:9 forward")];
        assert_eq!(site(&stack).as_deref(), Some("train.py:5 <module>"), "{generated}");
    }
    let on_a_thread = [THREAD, "/tmp/torchinductor_me/ab/graph.py:9 call"];
    assert_eq!(site(&on_a_thread).as_deref(), Some("threading.py:1010 run"));
}

#[test]
fn a_program_in_a_temporary_folder_keeps_its_sites() {
    for stack in [
        &["/tmp/train.py:5 <module>", CALL, "/tmp/net.py:9 forward"][..],
        &["/tmp/tmpa1b2c3d4/train.py:5 <module>", CALL, "/tmp/tmpa1b2c3d4/net.py:9 forward"],
        &["/app/train.py:5 <module>", "/tmp/checkout/net.py:9 forward"],
        &["/app/go.py:1 main", THREAD, "/tmp/a/t.py:5 <module>", CALL, "/tmp/a/net.py:9 forward"],
        &["/env/bin/pytest:8 <module>", CALL, "/tmp/checkout/net.py:9 forward"],
        &[THREAD, "/tmp/ray/session/net.py:9 forward"],
    ] {
        assert_eq!(site(stack).as_deref(), Some("net.py:9 forward"), "{stack:?}");
    }
}

#[test]
fn a_framework_outside_site_packages_is_not_the_program() {
    for file in ["/opt/deps/jax/_src/dispatch.py", "/opt/deps/torch/functional.py"] {
        let stack = ["/app/net.py:12 forward", &format!("{file}:89 apply")];
        assert_eq!(site(&stack).as_deref(), Some("net.py:12 forward"), "{file}");
    }
}
