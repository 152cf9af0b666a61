//! Sets up a dry run, in which the program gets simulated GPUs and cannot change the user's files.

mod gpus;
mod guard;
mod probe;

use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use gpumem_core::model::{DryRunNotes, Provenance, TrackInfo, text};
use gpumem_driver::sim::GpuProfile;
use gpumem_protocol::environment::CUPTI_VARIABLE;
use gpumem_protocol::simulated::{
    ACCOUNTS_VARIABLE, DRY_RUN_VARIABLE, NODE_VARIABLE, NOTES_FILE, SimulatedNode,
};
use itertools::Itertools;

pub use self::gpus::SimulatedGpus;
use self::guard::Guard;
pub use self::probe::try_dry_run;
use super::environment::EnvironmentChanges;

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libgpumem_simulated.so"));
/// The hook's dry_run.py looks for the library in this folder, and under this name.
const LIBRARIES: &str = "lib";
const DRIVER: &str = "libcuda.so.1";
const OTHER_NAMES: [&str; 3] = ["libcuda.so", "libnvidia-ml.so.1", "libnvidia-ml.so"];
const ACCOUNTS: &str = "accounts";
/// A copy reads and writes each byte, and reaches about five sixths of the bandwidth.
const BANDWIDTH_PER_COPY_RATE: f64 = 2.4;
const LD_LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

/// The simulated machine of a dry run, as the command line gives it.
#[derive(Clone)]
pub struct DryRunOptions {
    pub profile: GpuProfile,
    pub devices: u8,
    /// The program is ended after so many iterations, or with 0 it runs on.
    pub iterations: u32,
}

/// The files of one dry run, which lie in the run's folder.
pub struct DryRun {
    options: DryRunOptions,
    libraries: PathBuf,
    guard: Guard,
    pub gpus: SimulatedGpus,
}

impl DryRun {
    pub fn new(options: &DryRunOptions, folder: &Path) -> io::Result<Self> {
        let (libraries, accounts) = (folder.join(LIBRARIES), folder.join(ACCOUNTS));
        fs::create_dir(&libraries)?;
        fs::write(libraries.join(DRIVER), LIBRARY)?;
        OTHER_NAMES.iter().try_for_each(|name| symlink(DRIVER, libraries.join(name)))?;
        fs::create_dir(&accounts)?;
        fs::write(accounts.join(NOTES_FILE), "")?;
        let GpuProfile { name, constants, .. } = &options.profile;
        let (name, count, total) = (text::clean(name).into(), options.devices, constants.total);
        let gpus = SimulatedGpus { name, count, total, accounts };
        Ok(Self { options: options.clone(), libraries, guard: Guard::new(folder)?, gpus })
    }

    fn node(&self) -> SimulatedNode<'_> {
        let profile = &self.options.profile;
        SimulatedNode {
            devices: self.gpus.count,
            total: self.gpus.total.0,
            context: (profile.constants.init_device + profile.constants.context_device).0,
            capability: profile.capability().unwrap_or_default(),
            multiprocessors: profile.constants.multiprocessors.unwrap_or_default().into(),
            bandwidth: (profile.constants.on_device_rate * BANDWIDTH_PER_COPY_RATE) as u32,
            name: &self.gpus.name,
        }
    }

    /// These changes come after the tracer's, and replace some of them.
    pub fn environment(&self) -> EnvironmentChanges {
        let mut search_path = OsString::from(&self.libraries);
        if let Some(own) = env::var_os(LD_LIBRARY_PATH).filter(|own| !own.is_empty()) {
            search_path.extend([":".into(), own]);
        }
        let mut changes = vec![
            (DRY_RUN_VARIABLE, Some(self.options.iterations.to_string().into())),
            (NODE_VARIABLE, Some(self.node().to_string().into())),
            (ACCOUNTS_VARIABLE, Some(self.gpus.accounts.clone().into())),
            (LD_LIBRARY_PATH, Some(search_path)),
            (CUPTI_VARIABLE, Some(self.libraries.join(DRIVER).into())),
            // The user's own value selects among real GPUs.
            ("CUDA_VISIBLE_DEVICES", None),
            // The hook's work on the CPU is in small pieces, which spinning threads only slow down.
            ("OMP_WAIT_POLICY", Some("PASSIVE".into())),
            ("USE_PYTORCH_KERNEL_CACHE", Some("0".into())),
        ];
        changes.extend(self.guard.environment());
        changes
    }

    pub fn confine(&self, command: &mut Command) {
        self.guard.confine(command);
    }

    /// Marks a track as simulated.
    pub fn describe(&self, info: &mut TrackInfo) {
        info.provenance = Provenance::Simulated;
        info.unmeasured = !self.options.profile.total_is_measured;
        info.dry_run = Some(DryRunNotes::default());
    }

    /// Says what has been kept from the user's files and from the network.
    pub fn held_back(&self) -> Vec<String> {
        self.guard.held_back()
    }

    /// Returns what the simulated library has noted, such as calls that it does not support.
    pub fn library_notes(&self) -> Vec<String> {
        let notes = fs::read(self.gpus.accounts.join(NOTES_FILE)).unwrap_or_default();
        String::from_utf8_lossy(&notes).lines().unique().map(|it| text::clean(it).into()).collect()
    }
}
