//! Every question about a history is answered here, once. Screens, text and JSON only render the
//! answers.

pub mod diagnose;
pub mod fit;
pub mod query;
pub mod whatif;
