//! Tries settings of PyTorch's cache, and ranks them.

use std::cmp::Reverse;

use super::error::WhatIfError;
use super::question::Question;
use super::replay::Replay;
use super::workload::{Bounds, Workload};
use crate::allocators::Torch;
use crate::driver::PAGE;
use crate::model::{Answer, Variant};
use crate::model::{Bytes, GIB, TorchSettings};

/// What is tried when no settings are asked about.
const SENSIBLE: [&str; 6] = [
    "",
    "expandable_segments:True",
    "roundup_power2_divisions:4",
    "roundup_power2_divisions:16",
    "max_split_size_mb:128",
    "max_split_size_mb:512",
];
/// Only sizes an expandable segment's reservation when the card is not known.
const AMPLE: Bytes = Bytes(4096 * GIB.0);
/// Each step of the search for a limit is a whole replay, so it stops within one part in this many.
const PRECISION_PARTS: u64 = 100;
/// In a narrower gap the middle, rounded up to a page, could be the upper end, for ever.
const NARROWEST_GAP: Bytes = Bytes(2 * PAGE.0);

pub fn compare(mut workload: Workload, question: &Question) -> Result<Answer, WhatIfError> {
    if workload.conf.is_none() {
        workload.caveats.push(
            "PyTorch did not serve these requests. The rows show what its cache would make of \
             them."
                .into(),
        );
    }
    let own_conf = workload.conf.clone().unwrap_or_default();
    let own = replay(&workload, &own_conf, workload.bounds);
    let fidelity = workload.fidelity(own.clone());

    let bounds = bounds_asked(&workload, question);
    let variant_for = |conf: &str| {
        if bounds == workload.bounds && conf == own_conf {
            own.clone()
        } else {
            replay(&workload, conf, bounds)
        }
    };
    let mut confs = vec![question.conf.as_deref().unwrap_or(&own_conf)];
    if question.conf.is_none() {
        confs.extend(SENSIBLE.iter().filter(|&&conf| conf != own_conf));
    }
    let mut variants = confs.into_iter().map(variant_for).collect::<Result<Vec<_>, _>>()?;
    // Those that fit come first, then those that got furthest, then the lowest peaks.
    variants.sort_by_key(|variant| {
        (!variant.fits, Reverse(variant.allocations), variant.peak_committed)
    });

    let mut conclusion = Vec::new();
    if question.conf.is_none() {
        find_smallest_limits(&workload, &mut variants, bounds.card);
        for (rank, variant) in variants.iter().enumerate() {
            let is_best = rank == 0;
            if (is_best || variant.recorded)
                && let Some(sentence) = fit_in_words(variant, is_best)
            {
                conclusion.push(sentence);
            }
        }
    }
    conclusion.push(format!(
        "No setting can go below {}, the most that was alive at once.",
        workload.peak_requested
    ));

    let candidate =
        variants.first().filter(|best| best.fits && !best.recorded && workload.conf.is_some());
    // Under other bounds the recorded settings take a replay of their own.
    let compared = candidate.and_then(|best| Some((best, variant_for(&own_conf).ok()?)));
    let gain = compared.filter(|(best, own)| !own.fits || best.peak_committed < own.peak_committed);
    let line_to_paste = gain.as_ref().map(|(best, _)| export_line(&best.conf));
    let saving = gain.and_then(|(best, own)| workload.saving(best, &own));
    let floor = workload.peak_requested;
    Ok(Answer {
        fidelity,
        variants,
        conclusion,
        line_to_paste,
        saving,
        floor,
        caveats: workload.caveats,
    })
}

/// The recorded limit belongs to the recorded card and settings, and does not carry over to others.
fn bounds_asked(workload: &Workload, question: &Question) -> Bounds {
    let is_same_run = question.card.is_none() && question.conf.is_none();
    let recorded_limit = if is_same_run { workload.bounds.limit } else { None };
    Bounds { limit: question.limit.or(recorded_limit), ..workload.bounds.on(question.card) }
}

fn replay(workload: &Workload, conf: &str, bounds: Bounds) -> Result<Variant, WhatIfError> {
    let Bounds { limit, room, card } = bounds;
    let settings: TorchSettings = conf.parse()?;
    if settings.fraction.is_some() && card.or(room).or(limit).is_none() {
        return Err(WhatIfError::TorchNeedsCard);
    }
    let mut cache = Torch::new(settings, card.or(room).unwrap_or(AMPLE), limit);
    Ok(Variant {
        conf: conf.into(),
        limit,
        recorded: workload.is_recorded(conf),
        ..Replay::run(workload, &mut cache, room)
    })
}

/// Searches for the best variant and the recorded one. Where none fits, the peaks are only where
/// each stopped and rank nothing, so it searches for all and ranks them by the result.
fn find_smallest_limits(workload: &Workload, variants: &mut [Variant], card: Option<Bytes>) {
    let none_fits = variants.iter().all(|variant| !variant.fits);
    for (rank, variant) in variants.iter_mut().enumerate() {
        if rank == 0 || variant.recorded || none_fits {
            variant.smallest_limit = smallest_limit(workload, &variant.conf, card);
        }
    }
    if none_fits {
        variants.sort_by_key(|variant| variant.smallest_limit.unwrap_or(Bytes::MAX));
    }
}

/// Bisects. Fitting is not strictly monotonic, but the result was replayed and does fit.
fn smallest_limit(workload: &Workload, conf: &str, card: Option<Bytes>) -> Option<Bytes> {
    let fitting_under = |limit| {
        let bounds = Bounds { limit, room: None, card };
        replay(workload, conf, bounds).ok().filter(|variant| variant.fits)
    };
    let fits = |limit| fitting_under(Some(limit)).is_some();
    let unlimited = fitting_under(None)?.peak_committed;
    // The limit is tested against a whole segment even when fewer pages get mapped.
    let mut high =
        [unlimited, unlimited + workload.largest_request].into_iter().find(|&limit| fits(limit))?;
    let mut low = workload.peak_requested;
    while high.beyond(low) > (high / PRECISION_PARTS).max(NARROWEST_GAP) {
        let middle = (low + (high - low) / 2).round_up(PAGE);
        if fits(middle) {
            high = middle;
        } else {
            low = middle;
        }
    }
    Some(high)
}

fn fit_in_words(variant: &Variant, is_best: bool) -> Option<String> {
    let which = match (is_best, variant.recorded) {
        (true, true) => "The recorded settings are the best: with them".into(),
        (true, false) if variant.conf.is_empty() => "With the default settings".into(),
        (true, false) => format!("With {}", variant.conf),
        (false, _) => "With the recorded settings".to_owned(),
    };
    let least = variant.smallest_limit?;
    let excess = if variant.fits { "" } else { " That is more than it had." };
    Some(format!("{which} the run fits in {least}, plus the context.{excess}"))
}

/// A line for a shell, quoted where it has to be.
fn export_line(conf: &str) -> String {
    match conf {
        "" => "unset PYTORCH_CUDA_ALLOC_CONF".into(),
        _ if conf.chars().all(|c| c.is_ascii_alphanumeric() || "_:,.".contains(c)) => {
            format!("export PYTORCH_CUDA_ALLOC_CONF={conf}")
        }
        _ => format!("export PYTORCH_CUDA_ALLOC_CONF='{}'", conf.replace('\'', r"'\''")),
    }
}
