//! Parses sizes as people type and paste them, such as `512`, `2MiB` or `1,024 bytes`.

use std::str::FromStr;

use super::Bytes;

/// Every number of this many digits fits in 64 bits.
const MAX_DIGITS: usize = 19;
/// A longer exponent is far beyond any size.
const MAX_EXPONENT_DIGITS: usize = 2;
const DIGITS_IN_A_GROUP: usize = 3;

/// Why a text could not be parsed as a size in bytes.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ParseSizeError {
    #[error("`{0}` is too large or has too many digits: sizes end below 16 EiB")]
    TooManyDigits(String),
    #[error("`{0}` is too large: sizes end below 16 EiB")]
    TooLarge(String),
    #[error("`{0}` is not a size; write it like 512, 2MiB or 1.5G")]
    NotASize(String),
    #[error("`{0}` is not a whole number of bytes; give it a unit, as in 1.5GiB")]
    PartOfAByte(String),
}

/// Rewrites a size into the form that parse-size accepts: `1,024 bytes` as `1024 b`, and `.5G` as
/// `0.5g`. A decimal comma is kept, and so rejected, or `1,50G` and `1,500G` would be a thousand
/// times apart.
fn normalise(text: &str) -> String {
    // Web pages and spreadsheets put non-breaking and thin spaces into numbers.
    let text = text.trim().to_lowercase().replace(['\u{a0}', '\u{202f}', '\u{2009}'], " ");
    let text = text.replace("bytes", "b").replace("byte", "b");
    let whole = text.split(|c: char| !c.is_ascii_digit() && c != ',').next().unwrap_or_default();
    let (first, groups) = whole.split_once(',').unwrap_or((whole, ""));
    let has_thousands = (1..=DIGITS_IN_A_GROUP).contains(&first.len())
        && !first.starts_with('0')
        && groups.split(',').all(|group| group.len() == DIGITS_IN_A_GROUP);
    let commas = if has_thousands { whole.matches(',').count() } else { 0 };
    let text = text.replacen(',', "", commas);
    let lacks_its_zero = text.strip_prefix('.').is_some_and(|it| it.starts_with(char::is_numeric));
    if lacks_its_zero { format!("0{text}") } else { text }
}

impl FromStr for Bytes {
    type Err = ParseSizeError;

    fn from_str(text: &str) -> Result<Self, ParseSizeError> {
        let plain = normalise(text);
        // parse-size overflows on some numbers of twenty digits, and on long exponents.
        let exponent = plain.split_once('e').map_or("", |(_, rest)| rest);
        let digits = |part: &str| part.bytes().filter(u8::is_ascii_digit).count();
        let is_too_long = digits(&plain) > MAX_DIGITS && plain.parse::<u64>().is_err();
        if is_too_long || digits(exponent) > MAX_EXPONENT_DIGITS {
            return Err(ParseSizeError::TooManyDigits(text.into()));
        }
        match parse_size::Config::new().with_binary().parse_size(&plain) {
            // parse-size would round a fractional byte count, though a unit or a fraction was
            // surely meant.
            Ok(_) if plain.parse::<f64>().is_ok_and(|bytes| bytes.fract() != 0.0) => {
                Err(ParseSizeError::PartOfAByte(text.into()))
            }
            Ok(size) => Ok(Self(size)),
            Err(parse_size::Error::PosOverflow) => Err(ParseSizeError::TooLarge(text.into())),
            Err(_) => Err(ParseSizeError::NotASize(text.into())),
        }
    }
}
