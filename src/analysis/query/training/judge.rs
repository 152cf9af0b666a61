//! What the rules for each phase share: the run's outline, and the grounds found so far.

use gpumem_core::model::{EventId, FastMap, OriginId, Phase};

use gpumem_core::store::{EventMap, Track};

use super::ground::Ground;
use super::passes::Pass;
use super::requests::Request;

/// A run's requests and passes.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub requests: &'a [Request],
    pub passes: &'a [Pass],
}

impl<'a> Run<'a> {
    /// Each pass of that phase, with its number.
    pub fn passes_of(self, phase: Phase) -> impl Iterator<Item = (usize, &'a [Request])> {
        let chosen =
            (0..self.passes.len()).filter(move |&number| self.passes[number].phase == phase);
        chosen.map(move |number| (number, self.members(number)))
    }

    pub fn members(self, pass: usize) -> &'a [Request] {
        &self.requests[self.passes[pass].requests.clone()]
    }

    pub fn last_of(self, pass: usize) -> &'a Request {
        &self.requests[self.passes[pass].requests.end - 1]
    }

    /// The event at which a pass begins, if there is such a pass.
    pub fn start_of(self, pass: usize) -> Option<EventId> {
        Some(self.requests[self.passes.get(pass)?.requests.start].born)
    }

    /// The first forward pass after this pass.
    pub fn next_forward(self, pass: usize) -> Option<usize> {
        let iteration = self.passes[pass].iteration;
        let later = self.passes.partition_point(|other| other.iteration <= iteration);
        (later..self.passes.len()).find(|&number| self.passes[number].phase == Phase::Forward)
    }

    pub fn is_in_last_iteration(self, pass: usize) -> bool {
        self.passes.last().is_some_and(|last| last.iteration == self.passes[pass].iteration)
    }

    /// Whether a block was still there at the last request. What a program frees as it exits or
    /// unwinds comes after that, and says nothing about the block.
    pub fn keeps(self, block: &Request) -> bool {
        self.requests.last().is_none_or(|last| block.outlives(last.born))
    }
}

pub struct Grounds {
    /// By the event that made the block.
    pub by_birth: EventMap<Ground>,
    /// What became of the blocks from each stack, for those whose own fate is not in the history.
    pub precedents: FastMap<OriginId, Ground>,
}

impl Grounds {
    pub fn new(track: &Track) -> Self {
        Self {
            by_birth: EventMap::filled(track, Ground::default()),
            precedents: FastMap::default(),
        }
    }

    pub fn set(&mut self, block: &Request, ground: Ground) {
        self.by_birth[block.born] = ground;
    }

    /// For a block whose whole life was seen. One line can make blocks that are kept and blocks
    /// that are not, as in a stack of layers, and then the kept ones are the precedent.
    pub fn establish(&mut self, block: &Request, ground: Ground) {
        self.set(block, ground);
        let precedent = self.precedents.entry(block.origin).or_insert(ground);
        if ground != Ground::ShortLived {
            *precedent = ground;
        }
    }

    pub fn precedent(&self, block: &Request) -> Option<Ground> {
        self.precedents.get(&block.origin).copied()
    }
}
