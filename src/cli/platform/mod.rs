//! What differs between systems: the locale, and tracing a program for `run`, `attach`, `fit` and `doctor`.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod other;

#[cfg(target_os = "linux")]
pub use self::linux::*;
#[cfg(not(target_os = "linux"))]
pub use self::other::*;

/// Whether the terminal takes more than ASCII. On Unix that needs a UTF-8 locale.
pub fn supports_unicode() -> bool {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(variable).unwrap_or_default();
    !cfg!(unix) || locale.to_lowercase().replace('-', "").contains("utf8")
}
