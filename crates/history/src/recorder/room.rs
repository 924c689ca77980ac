//! Shares the cap on history's size between namespaces.

/// What is kept free for the growth between two updates.
const SPARE_PERCENT: usize = 10;

/// The most that one namespace may take, beside others of these sizes. That is never less than an equal part of the cap,
/// and is more where others leave room.
pub(super) fn room_beside(mut others: Vec<usize>, cap: usize) -> usize {
    others.sort_unstable();
    let mut left = cap - cap / 100 * SPARE_PERCENT;
    let mut sharing = others.len() + 1;
    for size in others {
        if size >= left / sharing {
            break;
        }
        left -= size;
        sharing -= 1;
    }
    left / sharing
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_gets_what_smaller_ones_leave_and_an_equal_part_beside_larger_ones() {
        assert_eq!(room_beside(vec![], 1000), 900);
        assert_eq!(room_beside(vec![100, 50], 1000), 750);
        assert_eq!(room_beside(vec![100, 5000], 1000), 400);
        assert_eq!(room_beside(vec![5000, 5000], 1000), 300);
    }
}
