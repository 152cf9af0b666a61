//! Made-up PyTorch runs and loaded fixtures, for the tests of this crate and those above it.

mod made_up_training;
mod torch_run;

use gpumem_core::store::History;
use gpumem_core::testing::fixture;

pub use self::made_up_training::{Layer, MadeUpTraining};
pub use self::torch_run::TorchRun;
use crate::{FileContents, LoadProgress, load};

pub fn fixture_history(name: &str) -> History {
    match load(&fixture(name)[..], &LoadProgress::default(), |_| false).unwrap() {
        FileContents::History(history) => history,
        _ => panic!("{name} is not a history"),
    }
}
