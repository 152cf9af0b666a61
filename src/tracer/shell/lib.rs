//! This library is preloaded into a traced shell and into wrappers such as `env`, and into no other
//! program.
//!
//! Python finds the hook through `PYTHONPATH`. A launcher that saw our entry there would lose the
//! default of `${PYTHONPATH:-src}`, and one that sets the variable would lose the hook. So the
//! shell sees neither that nor this library, and the entry is added as it starts each program. The
//! library is linked against nothing, so that it loads whichever C library the shell has.
#![cfg(target_os = "linux")]
#![cfg_attr(not(test), no_std)]
#![allow(unsafe_code)]

use core::ffi::{CStr, c_char, c_int, c_long};

use gpumem_protocol::environment::{LD_PRELOAD, LIBRARY_VARIABLE, PYTHONPATH, SITE_VARIABLE};
use gpumem_protocol::launcher::Launcher;

const SYS_EXECVE: c_long = if cfg!(target_arch = "x86_64") { 59 } else { 221 };
const R_OK: c_int = 4;
/// An environment with more entries, or a longer variable, is passed on as it is.
const MOST_ENTRIES: usize = 8192;
const LONGEST_ENTRY: usize = 32 << 10;

/// A null-terminated array of C strings, as `argv` and `envp` are.
type CStringArray = *const *const c_char;

unsafe extern "C" {
    static environ: *mut *mut c_char;
    static program_invocation_short_name: *const c_char;
    fn access(path: *const c_char, mode: c_int) -> c_int;
    fn execvpe(file: *const c_char, words: CStringArray, environment: CStringArray) -> c_int;
    fn syscall(number: c_long, ...) -> c_long;
    #[cfg(not(test))]
    safe fn abort() -> !;
}

#[cfg(not(test))]
#[panic_handler]
fn on_panic(_: &core::panic::PanicInfo) -> ! {
    abort()
}

/// # Safety
/// `list` must be null, or C strings that outlive the iterator and end with a null pointer.
unsafe fn strings<'a>(list: CStringArray) -> impl Iterator<Item = &'a CStr> {
    // SAFETY: the caller guarantees that the array ends with a null pointer, and `take_while` below
    // stops there.
    let pointers = (0..).map_while(move |index| unsafe { list.as_ref().map(|_| *list.add(index)) });
    // SAFETY: the caller guarantees that each pointer before the null one is a C string that
    // outlives the iterator.
    pointers.take_while(|it| !it.is_null()).map(|it| unsafe { CStr::from_ptr(it) })
}

fn value_in<'a>(entry: &'a CStr, name: &str) -> Option<&'a [u8]> {
    entry.to_bytes().strip_prefix(name.as_bytes())?.strip_prefix(b"=")
}

/// # Safety
/// The environment must be null, or a null-terminated array of C strings that stay valid while the
/// result is used.
unsafe fn variable<'a>(environment: CStringArray, name: &str) -> Option<&'a [u8]> {
    // SAFETY: the caller guarantees that `environment` is valid for as long as the result is used.
    unsafe { strings(environment) }.find_map(|entry| value_in(entry, name))
}

/// Takes this library off the end of `LD_PRELOAD`, before the shell reads its environment.
///
/// # Safety
/// Nothing else may be using the environment.
unsafe fn hide() -> Option<()> {
    // SAFETY: the C library has set both variables, and the first environment can be written.
    unsafe {
        Launcher::named(CStr::from_ptr(program_invocation_short_name).to_bytes())?;
        let list: CStringArray = environ.cast();
        let index = strings(list).position(|entry| value_in(entry, LD_PRELOAD).is_some())?;
        let others = variable(list, LD_PRELOAD)?.strip_suffix(variable(list, LIBRARY_VARIABLE)?)?;
        match others.len() {
            0 => environ.add(index + 1).copy_to(environ.add(index), strings(list).count() - index),
            // The colon before our path ends the entry.
            length => (*environ.add(index)).add(LD_PRELOAD.len() + length).write(0),
        }
    }
    Some(())
}

#[used]
#[cfg_attr(not(test), unsafe(link_section = ".init_array"))]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn at_load() {
        // SAFETY: the loader runs this before `main`, so no other thread is using the environment.
        unsafe { hide() };
    }
    at_load
};

/// A buffer for one `NAME=a:b` entry of an environment, which lies on the stack because `vfork`
/// forbids allocating.
struct EnvironmentEntry([u8; LONGEST_ENTRY]);

impl EnvironmentEntry {
    /// Returns `None` if the entry is too long. The buffer is left empty if both parts are.
    fn set(&mut self, name: &str, first: &[u8], second: &[u8]) -> Option<()> {
        let colon: &[u8] = if first.is_empty() || second.is_empty() { b"" } else { b":" };
        let text = [name.as_bytes(), b"=", first, colon, second, b"\0"];
        let mut places = self.0.iter_mut();
        let mut bytes = text.into_iter().flatten().filter(|_| first.len() + second.len() > 0);
        bytes.try_for_each(|&byte| places.next().map(|place| *place = byte))
    }

    fn pointer(&self) -> Option<*const c_char> {
        (self.0[0] != 0).then_some(self.0.as_ptr().cast())
    }
}

/// Calls `exec` with the environment that the program is to have. Returns `None` without that if
/// the old one has to do, as once the run is over.
///
/// # Safety
/// The environment must be null, or a null-terminated array of C strings that stay valid while the
/// result is used.
unsafe fn with_hook(
    program: impl FnOnce() -> Option<Launcher>,
    old: CStringArray,
    exec: impl FnOnce(CStringArray) -> c_int,
) -> Option<c_int> {
    let (mut paths, mut libraries) =
        (EnvironmentEntry([0; LONGEST_ENTRY]), EnvironmentEntry([0; LONGEST_ENTRY]));
    let mut new = [core::ptr::null(); MOST_ENTRIES];
    // SAFETY: the caller guarantees that `old` is valid during this call. `library` is the tail of
    // one of its strings, so a NUL follows it.
    unsafe {
        let (site, library) = (variable(old, SITE_VARIABLE)?, variable(old, LIBRARY_VARIABLE)?);
        (access(library.as_ptr().cast(), R_OK) == 0).then_some(())?;
        let launcher = program();
        let given = variable(old, PYTHONPATH).unwrap_or_default();
        let own = given.strip_prefix(site).map(|rest| rest.strip_prefix(b":").unwrap_or(rest));
        let is_shell = launcher == Some(Launcher::Shell);
        paths.set(PYTHONPATH, if is_shell { b"" } else { site }, own.unwrap_or(given))?;
        // The library comes last, so that other preloaded ones pass their calls on to it.
        let preloaded = variable(old, LD_PRELOAD).unwrap_or_default();
        if launcher.is_some() && !preloaded.ends_with(library) {
            libraries.set(LD_PRELOAD, preloaded, library)?;
        }
        let is_replaced = |entry: &&CStr| {
            let has_new_paths = paths.pointer().is_some() || own.is_some();
            (has_new_paths && value_in(entry, PYTHONPATH).is_some())
                || (libraries.pointer().is_some() && value_in(entry, LD_PRELOAD).is_some())
        };
        let kept = strings(old).filter(|entry| !is_replaced(entry)).map(CStr::as_ptr);
        let added = [paths.pointer(), libraries.pointer(), Some(core::ptr::null())];
        let mut places = new.iter_mut();
        for pointer in kept.chain(added.into_iter().flatten()) {
            *places.next()? = pointer;
        }
    }
    Some(exec(new.as_ptr()))
}

/// # Safety
/// The arguments must be valid for libc's `execve`, which this replaces.
#[cfg_attr(not(test), unsafe(no_mangle))]
pub unsafe extern "C" fn execve(
    path: *const c_char,
    words: CStringArray,
    old: CStringArray,
) -> c_int {
    // SAFETY: `execve`'s contract makes the caller keep `path`, `words` and `old` valid during the
    // call.
    unsafe {
        let exec =
            |environment: CStringArray| syscall(SYS_EXECVE, path, words, environment) as c_int;
        with_hook(|| Launcher::at(CStr::from_ptr(path)), old, exec).unwrap_or_else(|| exec(old))
    }
}

/// # Safety
/// The arguments must be valid for libc's `execvp`, which this replaces. libc's `execvpe` does not
/// call back into this library.
#[cfg_attr(not(test), unsafe(no_mangle))]
pub unsafe extern "C" fn execvp(file: *const c_char, words: CStringArray) -> c_int {
    // SAFETY: `execvp`'s contract makes the caller keep `file`, `words` and `environ` valid during
    // the call.
    unsafe {
        let name = CStr::from_ptr(file);
        let program = || match name.to_bytes().contains(&b'/') {
            true => Launcher::at(name),
            false => Launcher::named(name.to_bytes()),
        };
        let exec = |environment: CStringArray| execvpe(file, words, environment);
        with_hook(program, environ.cast(), exec).unwrap_or_else(|| exec(environ.cast()))
    }
}
