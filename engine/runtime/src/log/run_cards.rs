//! The cards of runs that have used or taught something.

use std::collections::{BTreeMap, BTreeSet};

use kiroku_schemas::access::Scope;
use kiroku_schemas::api::RunOutcome;
use kiroku_schemas::{Digest, RunId};
use kiroku_skills::RunCard;
use kiroku_store::IndexCard;

use crate::{Error, Log};

const SHELF: &str = "run/";

/// Runs share one if they have the same owner, have used the same revisions, and have fared alike.
fn shelf_of(card: &RunCard) -> Result<String, Error> {
    let used: BTreeSet<_> =
        card.uses.iter().map(|(it, _)| (&it.lesson, it.root, it.revision)).collect();
    let likeness = (&card.user, &card.team, used, card.outcome() == RunOutcome::Succeeded);
    Ok(format!("{SHELF}{:.16}/", Digest::of(&serde_json::to_vec(&likeness)?)))
}

pub(super) fn index_card(card: &RunCard) -> Result<IndexCard, Error> {
    let time = card.uses.iter().map(|(_, time)| *time).max().unwrap_or(card.created_at);
    Ok(IndexCard { shelf: shelf_of(card)?, body: serde_json::to_vec(card)?, time })
}

impl Log {
    /// Oldest first.
    pub async fn run_cards(&self, scope: &Scope) -> Result<Vec<RunCard>, Error> {
        let mut cards = self.cards::<RunCard>(SHELF).await?;
        cards.retain(|it| scope.covers(&it.owner()));
        cards.sort_by_key(|it| it.id);
        Ok(cards)
    }

    /// For counting. Of the runs that are alike only the newest are read, and one of those stands for the
    /// `others`. The runs in `wanted` each stand for themselves.
    pub async fn sample_of_run_cards(
        &self,
        scope: &Scope,
        wanted: BTreeSet<RunId>,
    ) -> Result<Vec<RunCard>, Error> {
        let (parse, mut named) = (
            |body: &Vec<u8>| serde_json::from_slice::<RunCard>(body).ok(),
            BTreeMap::<_, Vec<_>>::new(),
        );
        for run in wanted {
            if let Some(card) = self.store.card(&run.into()).await?.as_ref().and_then(parse) {
                named.entry(shelf_of(&card)?).or_default().push(card);
            }
        }
        let mut sample = vec![];
        for (shelf, count, newest) in self.store.shelves(SHELF).await? {
            let since = async |time| {
                Ok::<Vec<_>, Error>(
                    self.store.cards_since(&shelf, time).await?.iter().filter_map(parse).collect(),
                )
            };
            let mut cards = since(newest).await?;
            // Any run since the newest one's first use may have been the last to use that skill.
            if let Some(first) = cards
                .iter()
                .flat_map(|it| &it.uses)
                .map(|(_, time)| *time)
                .min()
                .filter(|it| *it < newest)
            {
                cards = since(first).await?;
            }
            cards.extend(named.remove(&shelf).unwrap_or_default());
            cards.sort_by_key(|it| it.id);
            cards.dedup_by_key(|it| it.id);
            let others = count.saturating_sub(cards.len());
            cards.iter_mut().take(1).for_each(|it| it.others = others);
            sample.extend(cards.into_iter().filter(|it| scope.covers(&it.owner())));
        }
        sample.sort_by_key(|it| it.id);
        Ok(sample)
    }
}
