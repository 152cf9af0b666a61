//! Replaces the functions that run or load a file, which the program may have written itself.

use std::arch::naked_asm;
use std::ffi::c_int;

use super::{Next, Opaque, Text, at, bytes, read};
use crate::system::{AT_FDCWD, Result, c_string};

/// Like `read`, but leaves a name without a slash for the C library to search for.
///
/// # Safety
/// `file` must be null or a C string.
unsafe fn search(file: Text, call: impl FnOnce(Text) -> Result<c_int>) -> Result<c_int> {
    // SAFETY: the caller gives the same guarantee.
    unsafe { if bytes(file).contains(&b'/') { read(file, call) } else { call(file) } }
}

// The functions for spawning return their errors.
replace! {
    execve (path: Text, words: Opaque, environment: Opaque) -> c_int {
        read(path, |path| next!(execve(path, words, environment)))
    }
    execv (path: Text, words: Opaque) -> c_int { read(path, |path| next!(execv(path, words))) }
    execvp (file: Text, words: Opaque) -> c_int { search(file, |file| next!(execvp(file, words))) }
    execvpe (file: Text, words: Opaque, environment: Opaque) -> c_int {
        search(file, |file| next!(execvpe(file, words, environment)))
    }
    posix_spawn (
        id: Opaque, path: Text, actions: Opaque, options: Opaque, words: Opaque, environment: Opaque
    ) -> c_int {
        read(path, |path| next!(posix_spawn(id, path, actions, options, words, environment)))
            .or_else(|error| Ok(error.0))
    }
    posix_spawnp (
        id: Opaque, file: Text, actions: Opaque, options: Opaque, words: Opaque, environment: Opaque
    ) -> c_int {
        search(file, |file| next!(posix_spawnp(id, file, actions, options, words, environment)))
            .or_else(|error| Ok(error.0))
    }
    posix_spawn_file_actions_addchdir_np (actions: Opaque, path: Text) -> c_int {
        read(path, |path| next!(posix_spawn_file_actions_addchdir_np(actions, path)))
            .or_else(|error| Ok(error.0))
    }
}

/// A function and its first argument, which are returned in two registers.
#[repr(C)]
struct Jump(Text, Opaque);

/// The path of a library that the program wrote is leaked, since nothing runs after the jump.
///
/// # Safety
/// `path` must be null or a C string.
unsafe extern "C" fn prepare_dlopen(path: Text) -> Jump {
    static DLOPEN: Next = Next::new("dlopen\0");
    // SAFETY: the caller gives the same guarantee.
    let name = unsafe { at(AT_FDCWD, path, 0) };
    let is_plain = name.path.contains(&b'/') && !name.path.contains(&b'$');
    let entry = is_plain.then(|| name.redirected().ok()).flatten().flatten();
    let path = entry.map_or(path, |entry| c_string(&entry.location()).into_raw());
    Jump(path, DLOPEN.get().unwrap_or_default())
}

/// This jumps to the C library's function, which finds the caller's `RUNPATH` and `$ORIGIN` by its
/// return address.
#[unsafe(no_mangle)]
#[unsafe(naked)]
unsafe extern "C" fn dlopen(path: Text, flags: c_int) -> Opaque {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("push rsi", "call {}", "pop rsi", "mov rdi, rax", "jmp rdx", sym prepare_dlopen);
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        "stp x1, x30, [sp, #-16]!",
        "bl {}",
        "mov x16, x1",
        "ldp x1, x30, [sp], #16",
        "br x16",
        sym prepare_dlopen
    );
}
