//! YARN's fair shares of one resource, solved exactly in integers.

use sparkquota_footprint::Amount;

#[derive(Clone, Copy)]
pub(crate) struct Sibling {
    pub weight: Amount,
    pub min: Amount,
    pub max: Amount,
}

/// Each sibling gets weight × level, lifted to its minimum and cut at its maximum, at the level where the sum reaches
/// `total`. Shares are rounded down, so equals stay equal and no more than `total` is handed out.
/// The minimums must fit in `total`.
pub(crate) fn water_fill(total: Amount, siblings: &[Sibling]) -> impl Iterator<Item = Amount> {
    // The levels, as amount ÷ weight, at which a sibling starts and stops rising.
    let mut steps = Vec::new();
    let (mut fixed, mut rising): (Amount, Amount) = (0, 0);
    for sibling in siblings {
        fixed += sibling.min;
        if sibling.weight > 0 && sibling.min < sibling.max {
            if sibling.min == 0 {
                rising += sibling.weight;
            } else {
                steps.push((sibling.min, sibling.weight, 1));
            }
            if sibling.max < total {
                steps.push((sibling.max, sibling.weight, -1));
            }
        }
    }
    steps.sort_unstable_by(|a, b| (a.0 * b.1).cmp(&(b.0 * a.1)));

    // The level, as a fraction. Where nobody is rising it stays at the last step.
    let mut level = (0, 1);
    for (amount, weight, direction) in steps {
        if amount * rising >= (total - fixed) * weight {
            break;
        }
        fixed -= direction * amount;
        rising += direction * weight;
        level = (amount, weight);
    }
    if rising > 0 {
        level = (total - fixed, rising);
    }
    siblings.iter().map(move |sibling| (sibling.weight * level.0 / level.1).min(sibling.max).max(sibling.min))
}
