//! Decides what each function of NVIDIA's libraries does in a dry run. A function that would return
//! something, and is not simulated, fails and is named in the report.

use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::{LazyLock, Mutex};

use gpumem_protocol::functions::stands_for;

use crate::abi::{
    NOT_SUPPORTED, Out, RTLD_NOLOAD, RTLD_NOW, SUCCESS, Status, dlopen, dlsym, export_returning,
    locked, new_handle,
};
use crate::{cudnn, operations, runtime};

/// This pairs the prefix of each library's functions with its status for "not supported". A longer
/// prefix comes before a shorter one that it starts with.
const LIBRARIES: [(&str, Status); 7] = [
    ("cuda", NOT_SUPPORTED),
    ("__cuda", NOT_SUPPORTED),
    ("cublas", 15),
    ("cudnn", cudnn::NOT_SUPPORTED),
    ("nccl", 5),
    ("cupti", 27),
    ("cu", NOT_SUPPORTED),
];

/// What a function does if this library does not define it.
#[derive(Clone, Copy)]
enum Behaviour {
    /// It does what the function of this name does, whose parameters are its own first ones.
    Like(&'static CStr),
    Nothing,
    /// It returns a new handle through its first parameter.
    MakesHandle,
    /// It needs no GPU, so the real one is left to run.
    Real,
    Unsupported,
}

use Behaviour::{Like, MakesHandle, Nothing, Real, Unsupported};

/// The first row with a name that stands for a function applies. Names are written as in
/// `FUNCTIONS`, and a function in no row is not supported.
const BEHAVIOURS: &[(Behaviour, &str)] = &[
    (Like(c"cuDriverGetVersion"), "cudaDriverGetVersion cudaRuntimeGetVersion"),
    (Like(c"cuDeviceGetAttribute"), "cudaDeviceGetAttribute"),
    (Like(c"cuDeviceGetMemPool"), "cudaDeviceGetDefaultMemPool cudaDeviceGetMemPool"),
    (Like(c"cuMemPoolGetAttribute"), "cudaMemPoolGetAttribute"),
    (Like(c"cuMemFreeAsync"), "cudaFreeAsync"),
    (Like(c"cuMemFree_v2"), "cublasDestroy_v2 cudnnDestroy ncclCommDestroy ncclCommAbort"),
    (Like(c"cuMemFreeHost"), "cudaFreeHost"),
    (Like(c"cudaHostAlloc"), "cudaMallocHost"),
    (Like(c"cudaMemcpy"), "cudaMemcpyAsync"),
    (Like(c"cudaMemset"), "cudaMemsetAsync"),
    (Like(c"cudaStreamCreate"), "cudaStreamCreate*"),
    (Like(c"cudaEventRecord"), "cudaEventRecord*"),
    (Like(c"cudaEventElapsedTime"), "cudaEventElapsedTime*"),
    (Like(c"cudaStreamGetCaptureInfo"), "cudaStreamGetCaptureInfo*"),
    (Like(c"cudaOccupancyMaxActiveBlocksPerMultiprocessor"), "cudaOccupancyMaxActiveBlocks*"),
    (Like(c"cuLaunchKernel"), "cudaLaunch* __cudaLaunchKernel cuLaunch*"),
    (Like(c"cuLaunchKernel"), "ncclAll* ncclReduce* ncclBcast ncclBroadcast* ncclSend ncclRecv"),
    (Like(c"cuLaunchKernel"), "ncclGather* ncclScatter*"),
    (Like(c"ncclCommInitRank"), "ncclCommInitRankConfig"),
    (Like(c"cublasGetMathMode"), "cublasGetPointerMode_v2 cublasGetAtomicsMode"),
    (MakesHandle, "cudaGraphInstantiate* cudaUserObjectCreate __cudaGetKernel cublasLtCreate"),
    (MakesHandle, "cublasLtMatmulDescCreate cublasLtMatmulPreferenceCreate"),
    (MakesHandle, "cublasLtMatrixLayoutCreate cudaEventCreate*"),
    (Real, "cublasGetStatus* cublasLtGetStatus* cublasGetProperty cublasLtGetProperty"),
    (Real, "cublasLtGetVersion cublasGetCudartVersion cublasLtGetCudartVersion"),
    (Real, "cudnnGetVersion cudnnGetCudartVersion cudnnGetProperty cudnnGetErrorString"),
    (Real, "cudnnGetLastErrorString cudnnGetMaxDeviceVersion"),
    (Real, "ncclGetVersion ncclGetErrorString ncclGetLastError"),
    (Real, "cuptiGetVersion cuptiGetResultString cuptiGetErrorMessage"),
    (Like(c"cudnnCreateTensorDescriptor"), "cudnnCreate*"),
    (Like(c"cudnnBackendDestroyDescriptor"), "cudnnDestroy*"),
    (Unsupported, "cublasGet* cublasLtMatmulAlgo* cudnnGet* cudnnFind* cudnnQuery*"),
    (Nothing, "cublas* cudnn* __cuda* cudaFuncSet* cudaKernelSet*"),
    (Nothing, "cudaStreamDestroy cudaStreamQuery cudaEventQuery cudaEventSynchronize"),
    (Nothing, "cudaThreadExchangeStreamCaptureMode cudaGraphDestroy cudaGraphExecDestroy"),
    (Nothing, "cudaGraphRetainUserObject cudaUserObjectRelease cudaGraphUpload cudaProfiler*"),
    (Nothing, "cudaMemPoolSet* cudaMemPoolTrimTo cudaDeviceSet* cudaMemcpyToSymbol*"),
    (Nothing, "cudaMemcpy2D* cuLogs* cuptiActivity* cuptiEnableDomain cuptiFinalize"),
    (Nothing, "ncclGroupStart ncclGroupEnd ncclCommFinalize"),
    (Nothing, "ncclRedOp* ncclCommRegister ncclCommDeregister"),
];

// PyTorch looks these up in the driver with `dlsym`, and insists on finding them.
export_returning!(|_| SUCCESS => cuFuncSetAttribute cuFuncSetCacheConfig cuModuleUnload
    cuTensorMapEncodeTiled);
export_returning!(|name| fail_as(name, NOT_SUPPORTED) => cuMemExportToShareableHandle
    cuMemImportFromShareableHandle cuMemRetainAllocationHandle cuMemsetD32Async cuStreamWriteValue32
    cuMulticastAddDevice cuMulticastBindMem cuMulticastCreate cuMulticastUnbind);

/// This has the name and the failing status of each function that has been given a stub.
static UNSUPPORTED: Mutex<Vec<(String, Status)>> = Mutex::new(Vec::new());
/// A stub has no argument that tells which function was called, so each function gets its own.
const STUBS: [[extern "C" fn() -> Status; 16]; 128] = {
    macro_rules! sixteen {
        ($high:expr; $($low:literal)*) => { [$(stub::<{ $high * 16 + $low }>),*] };
    }
    macro_rules! all {
        ($($row:literal)*) => { [$(
            sixteen!($row * 4; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15),
            sixteen!($row * 4 + 1; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15),
            sixteen!($row * 4 + 2; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15),
            sixteen!($row * 4 + 3; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
        ),*] };
    }
    all!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31)
};

extern "C" fn stub<const NUMBER: usize>() -> Status {
    fail(NUMBER)
}

#[inline(never)]
fn fail(number: usize) -> Status {
    let found = locked(&UNSUPPORTED).get(number).cloned();
    let (name, status) = found.unwrap_or_else(|| ("a CUDA function".into(), NOT_SUPPORTED));
    fail_as(&name, status)
}

fn fail_as(name: &str, status: Status) -> Status {
    operations::unsupported(name);
    if name.starts_with("cuda") { runtime::noted(status) } else { status }
}

extern "C" fn unnamed_stub() -> Status {
    fail(usize::MAX)
}

fn stub_for(name: &str, status: Status) -> usize {
    let mut given = locked(&UNSUPPORTED);
    let number = given.iter().position(|(known, _)| known == name).unwrap_or_else(|| {
        given.push((name.into(), status));
        given.len() - 1
    });
    STUBS.as_flattened().get(number).copied().unwrap_or(unnamed_stub) as usize
}

extern "C" fn do_nothing() -> Status {
    SUCCESS
}

extern "C" fn make_handle(handle: Out<u64>) -> Status {
    handle.set(new_handle())
}

/// Looks a function up in the library that is loaded as the driver, which is this one or wraps it.
fn defined(name: &CStr) -> Option<usize> {
    // SAFETY: the name ends in NUL, and the handle is never closed.
    static DRIVER: LazyLock<usize> = LazyLock::new(|| unsafe {
        dlopen(c"libcuda.so.1".as_ptr(), RTLD_NOW | RTLD_NOLOAD) as usize
    });
    // SAFETY: the handle comes from `dlopen`, and the name ends in NUL.
    let found = (*DRIVER != 0).then(|| unsafe { dlsym(*DRIVER as *mut _, name.as_ptr()) });
    found.filter(|&address| address != 0)
}

/// Returns the address of what replaces a function, or `None` if the real one stays.
pub fn replacement(symbol: &CStr) -> Option<usize> {
    let name = symbol.to_str().ok()?;
    let is_of = |prefix: &str| {
        name.strip_prefix(prefix).is_some_and(|rest| rest.starts_with(char::is_uppercase))
    };
    let &(_, status) = LIBRARIES.iter().find(|(prefix, _)| is_of(prefix))?;
    let plain = CString::new(name.trim_end_matches("_ptsz").trim_end_matches("_ptds")).ok()?;
    if let Some(own) = defined(&plain) {
        return Some(own);
    }
    let row = BEHAVIOURS.iter().find(|(_, names)| names.split(' ').any(|it| stands_for(it, name)));
    match row.map_or(Unsupported, |&(behaviour, _)| behaviour) {
        Like(other) => defined(other),
        Nothing => Some(do_nothing as *const () as usize),
        MakesHandle => Some(make_handle as *const () as usize),
        Real => None,
        Unsupported => Some(stub_for(name, status)),
    }
}

/// Callers name a driver function without its version, and get the newest.
unsafe fn look_up(name: *const c_char, function: Out<usize>, found: Out<c_int>) -> Status {
    // SAFETY: the caller passes a C string.
    let name = unsafe { CStr::from_ptr(name) };
    let newest = CString::new([name.to_bytes(), b"_v2"].concat()).ok();
    let address = newest.and_then(|newest| defined(&newest)).or_else(|| replacement(name));
    found.set(address.is_none().into());
    function.set(address.unwrap_or(0))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGetDriverEntryPoint(
    name: *const c_char,
    function: Out<usize>,
    _flags: u64,
    found: Out<c_int>,
) -> Status {
    // SAFETY: the caller passes a C string.
    unsafe { look_up(name, function, found) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGetDriverEntryPointByVersion(
    name: *const c_char,
    function: Out<usize>,
    _version: u32,
    _flags: u64,
    found: Out<c_int>,
) -> Status {
    // SAFETY: the caller passes a C string.
    unsafe { look_up(name, function, found) }
}

/// Only NVIDIA's own runtime gets this far: it asks for tables that NVIDIA does not document.
#[unsafe(no_mangle)]
extern "C" fn cuGetExportTable() -> Status {
    operations::unsupported(
        "CUDA in JAX, CuPy or a program built with nvcc, nor in a Python that was started with -I, -E or -S",
    );
    NOT_SUPPORTED
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGetProcAddress_v2(
    name: *const c_char,
    function: Out<usize>,
    _version: u32,
    _flags: u64,
    found: Out<c_int>,
) -> Status {
    // SAFETY: the caller passes a C string.
    unsafe { look_up(name, function, found) }
}
