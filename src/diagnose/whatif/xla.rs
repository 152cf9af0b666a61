//! Tries shares of the card for XLA's pool.

use super::error::WhatIfError;
use super::question::Question;
use super::replay::Replay;
use super::workload::Workload;
use crate::allocators::Bfc;
use crate::driver::PAGE;
use crate::model::Bytes;
use crate::model::{Answer, Variant};

/// What XLA takes when `XLA_CLIENT_MEM_FRACTION` is not set.
const DEFAULT_FRACTION: f64 = 0.75;

/// Replays under the limit or fraction asked for, or else finds the smallest fraction that fits.
pub fn compare(
    workload: Workload,
    question: &Question,
    asked: Option<f64>,
) -> Result<Answer, WhatIfError> {
    let bounds = workload.bounds.on(question.card);
    let card = bounds.card.ok_or(WhatIfError::XlaNeedsCard)?;
    let replay = |fraction: f64, preallocate| {
        let conf = format!("XLA_CLIENT_MEM_FRACTION={fraction:.2}");
        let limit = Some(card.scaled(fraction).round_up(PAGE));
        let mut pool = Bfc::device(card, fraction, preallocate);
        let result = Replay::run(&workload, &mut pool, bounds.room);
        Variant { conf, limit, recorded: limit == workload.bounds.limit, ..result }
    };
    // Half a page less, so that rounding up gives the same limit back.
    let fraction_for = |limit: Bytes| limit.beyond(PAGE / 2).share_of(card);
    let own_fraction = match workload.bounds.limit {
        Some(limit) if question.card.is_none() => fraction_for(limit),
        _ => DEFAULT_FRACTION,
    };
    let own = replay(own_fraction, workload.preallocates);
    let mut answer = Answer {
        fidelity: workload.fidelity(Ok(own.clone())),
        caveats: workload.caveats.clone(),
        floor: workload.peak_requested,
        ..Answer::default()
    };
    if let Some(fraction) = question.limit.map(fraction_for).or(asked) {
        answer.variants.push(replay(fraction, true));
        return Ok(answer);
    }

    let least_percent = (workload.peak_requested.share_of(card) * 100.0).max(1.0) as u32;
    let smallest = (least_percent..=100)
        .map(|percent| f64::from(percent) / 100.0)
        .map(|fraction| (fraction, replay(fraction, true)))
        .find(|(_, variant)| variant.fits);
    match smallest {
        Some((fraction, variant)) => {
            answer.conclusion.push(format!(
                "The smallest fraction that fits is {fraction:.2}: a limit of {}.",
                variant.peak_committed
            ));
            answer.line_to_paste = Some(format!("export {}", variant.conf));
            answer.saving = workload.saving(&variant, &own).filter(|_| !own.fits);
            answer.variants.push(Variant { smallest_limit: variant.limit, ..variant });
        }
        None => answer.conclusion.push(format!(
            "No fraction fits: {} is alive at once, on a card of {card}.",
            workload.peak_requested
        )),
    }
    if answer.variants.iter().all(|variant| variant.limit != own.limit) {
        answer.variants.push(own);
    }
    Ok(answer)
}
