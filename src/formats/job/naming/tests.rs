use super::*;

fn ranks_of(paths: &[&str]) -> Vec<Option<u32>> {
    ranks(&labels(&paths.iter().map(Path::new).collect_vec()))
}

#[test]
fn a_rank_is_the_number_after_the_word_or_the_one_that_counts_from_zero() {
    assert_eq!(ranks_of(&["7b_Rank-12_s5.pkl", "7b_rank3_s5.pkl"]), [Some(12), Some(3)]);
    assert_eq!(ranks_of(&["job/2026/1/mem.pickle", "job/2026/0/mem.pickle"]), [Some(1), Some(0)]);
    assert_eq!(ranks_of(&["step1_0.rec", "step1_1.rec"]), [Some(0), Some(1)]);
    assert_eq!(ranks_of(&["batch-4.rec", "batch-8.rec"]), [None, None]);
    assert_eq!(ranks_of(&["a.rec", "a.rec"]), [None, None]);
}
