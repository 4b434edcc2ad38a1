//! Which texts answer a query best: BM25 over the texts, summed for each group of them, such as a run's.

use std::collections::BTreeMap;

/// A hit with less than this share of the best one's score is only noise.
const WEAKEST: f64 = 0.2;
/// A text of this size counts in full. A longer one has more words by chance.
const USUAL_BYTES: f64 = 300.0;

/// `G` names a group, and `T` a text in it. Of two that score alike, the greater goes first.
pub struct Ranking<G, T> {
    texts: usize,
    /// Each group's best text for each clue, summed; and each of its texts' own sum.
    groups: BTreeMap<G, (f64, BTreeMap<T, f64>)>,
}

impl<G: Ord + Clone, T: Ord + Clone> Ranking<G, T> {
    /// Among about so many texts.
    pub fn among(texts: usize) -> Self {
        Self { texts, groups: BTreeMap::new() }
    }

    /// Takes all that one clue has found, each with its size in bytes.
    pub fn add(&mut self, weight: f64, found: Vec<(G, T, usize)>) {
        let (all, some) = (self.texts.max(found.len()) as f64, found.len() as f64);
        let rarity = (1.0 + (all - some + 0.5) / (some + 0.5)).ln();
        let mut best = BTreeMap::<G, f64>::new();
        for (group, text, bytes) in found {
            let score = weight * rarity * 2.2 / (1.6 + 0.6 * (bytes as f64 / USUAL_BYTES).sqrt());
            *self.groups.entry(group.clone()).or_default().1.entry(text).or_default() += score;
            let most = best.entry(group).or_default();
            *most = most.max(score);
        }
        for (group, score) in best {
            self.groups.entry(group).or_default().0 += score;
        }
    }

    /// The best text of each group, and only then their others, so that no long conversation fills the list.
    pub fn best_first(self) -> Vec<(G, T)> {
        let mut all = vec![];
        for (group, (sum, texts)) in self.groups {
            let mut texts: Vec<_> = texts.into_iter().collect();
            texts.sort_by(|one, other| other.1.total_cmp(&one.1).then(other.0.cmp(&one.0)));
            // Words that stand together count for more than those that are scattered.
            let scored = texts.into_iter().enumerate().map(|(place, (text, own))| {
                (place == 0, if place == 0 { sum + own / 2.0 } else { own }, group.clone(), text)
            });
            all.extend(scored);
        }
        let top = all.iter().map(|it| it.1).fold(0.0, f64::max);
        all.retain(|it| it.1 >= top * WEAKEST);
        all.sort_by(|one, other| {
            other
                .0
                .cmp(&one.0)
                .then(other.1.total_cmp(&one.1))
                .then((&other.2, &other.3).cmp(&(&one.2, &one.3)))
        });
        all.into_iter().map(|(_, _, group, text)| (group, text)).collect()
    }
}
