//! A training loop whose blocks follow from its batch, served by our model of PyTorch's allocator.

use gpumem_core::model::{Bytes, Extent};
use gpumem_core::store::History;

use super::TorchRun;

const CALL: &str = "train.py:9 main > /site-packages/torch/nn/modules/module.py:1 _call_impl";
const BUILD: &str = "train.py:5 main > /site-packages/torch/nn/modules/linear.py:1 __init__";
const SEED: &str = "train.py:10 main > /site-packages/torch/autograd/__init__.py:1 _make_grads";
const STATE: &str = "train.py:11 main > /site-packages/torch/optim/adam.py:1 _init_group";

/// In MiB.
#[derive(Clone, Debug)]
pub struct Layer {
    pub weight: u64,
    pub per_sample: u64,
    pub per_sample_squared: u64,
}

#[derive(Clone, Debug)]
pub struct MadeUpTraining {
    pub layers: Vec<Layer>,
    /// Each iteration's batch is the given one, and so many more.
    pub extras: Vec<u64>,
    /// Of the first layer's call, in model.py.
    pub first_line: usize,
    pub gpu: Bytes,
    /// So many MiB of each sample are never freed.
    pub kept: u64,
}

impl MadeUpTraining {
    /// Three iterations, from each layer's weight and what it keeps of a sample.
    pub fn of(layers: &[(u64, u64)]) -> Self {
        let layer = |&(weight, per_sample)| Layer { weight, per_sample, per_sample_squared: 0 };
        let layers = layers.iter().map(layer).collect();
        Self { layers, extras: vec![0; 3], first_line: 20, gpu: Bytes::mib(4096), kept: 0 }
    }

    /// `None` once a request has run out of memory.
    fn train(&self, run: &mut TorchRun, batch: u64) -> Option<()> {
        for layer in &self.layers {
            run.alloc(BUILD, layer.weight)?;
        }
        for (iteration, extra) in self.extras.iter().enumerate() {
            let batch = batch + extra;
            let kept = |it: &Layer| (it.per_sample + it.per_sample_squared * batch) * batch;
            let mut activations = Vec::new();
            for (layer, line) in self.layers.iter().zip(self.first_line..) {
                activations
                    .push(run.alloc(&format!("{CALL} > model.py:{line} forward"), kept(layer))?);
            }
            if self.kept > 0 {
                run.alloc(&format!("{CALL} > model.py:99 forward"), self.kept * batch)?;
            }
            let seed = run.alloc(SEED, 1)?;
            let mut gradients = Vec::<Extent>::new();
            for layer in self.layers.iter().rev() {
                let passed_back = run.alloc("", kept(layer))?;
                gradients.push(run.alloc("", layer.weight)?);
                run.free(activations.pop().into_iter().chain([passed_back]));
            }
            run.free([seed]);
            for layer in self.layers.iter().filter(|_| iteration == 0) {
                run.alloc(STATE, layer.weight)?;
            }
            run.free(gradients);
        }
        Some(())
    }

    pub fn history(&self, batch: u64) -> History {
        let mut run = TorchRun::under(self.gpu);
        self.train(&mut run, batch);
        run.history()
    }

    /// By trial: the last batch before the first that fails.
    pub fn largest(&self) -> u64 {
        (1..).find(|&batch| self.train(&mut TorchRun::under(self.gpu), batch).is_none()).unwrap()
            - 1
    }
}
