use super::MESSAGES;
use crate::logs::normalize::normalize;
use crate::tests::logs::all_messages;

#[test]
fn every_pattern_of_the_table_has_an_example() {
    let texts: Vec<_> = all_messages().map(|(message, ..)| normalize(message).lower).collect();
    for pattern in MESSAGES.iter().flat_map(|message| &message.patterns) {
        assert!(texts.iter().any(|text| pattern.is_match(text)), "{pattern}");
    }
}
