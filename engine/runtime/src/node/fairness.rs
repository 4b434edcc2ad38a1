//! Whose runs a server takes next. Users take turns: the next free worker goes to whoever has the
//! fewest at work here, and of those to whoever was served longest ago.

use std::collections::BTreeMap;

use kiroku_schemas::access::Owner;

/// Users with nothing at work are forgotten beyond this many, and then count as new.
const MAX_REMEMBERED: usize = 10_000;

#[derive(Default)]
pub(super) struct Fairness {
    users: BTreeMap<Owner, Served>,
    count: u64,
}

/// The least goes first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Served {
    working: u32,
    last: u64,
}

impl Fairness {
    /// How many of the free workers each of these users is offered, the most deserving first.
    pub(super) fn shares(&self, waiting: &[Owner], free: u32) -> Vec<(Owner, u32)> {
        let served = |owner| self.users.get(owner).copied().unwrap_or_default();
        let mut shares: Vec<_> = waiting.iter().map(|owner| (served(owner), owner, 0)).collect();
        for turn in 1..=free {
            let Some((served, _, share)) = shares.iter_mut().min() else { break };
            *served = Served { working: served.working + 1, last: self.count + u64::from(turn) };
            *share += 1;
        }
        // A team at its limit gets one place at a time, which goes to whoever asks first.
        shares.sort_by_key(|(_, owner, _)| served(owner));
        shares
            .into_iter()
            .filter(|it| it.2 > 0)
            .map(|(_, owner, share)| (owner.clone(), share))
            .collect()
    }

    pub(super) fn started(&mut self, owner: &Owner) {
        if self.users.len() > MAX_REMEMBERED {
            self.users.retain(|_, it| it.working > 0);
        }
        self.count += 1;
        let served = self.users.entry(owner.clone()).or_default();
        *served = Served { working: served.working + 1, last: self.count };
    }

    pub(super) fn ended(&mut self, owner: &Owner) {
        if let Some(served) = self.users.get_mut(owner) {
            served.working = served.working.saturating_sub(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use kiroku_schemas::UserId;

    use super::*;

    fn users() -> [Owner; 3] {
        ["ann", "bob", "eve"].map(|it| Owner { user: Some(UserId(it.to_owned())), team: None })
    }

    #[test]
    fn one_worker_goes_round() {
        let (mut fairness, users) = (Fairness::default(), users());
        for expected in users.iter().cycle().take(7) {
            assert_eq!(fairness.shares(&users, 1), [(expected.clone(), 1)]);
            fairness.started(expected);
            fairness.ended(expected);
        }
    }

    #[test]
    fn free_workers_even_out_what_users_have() {
        let (mut fairness, [ann, bob, eve]) = (Fairness::default(), users());
        (0..4).for_each(|_| fairness.started(&ann));
        assert_eq!(fairness.shares(&users(), 6), [(bob.clone(), 3), (eve.clone(), 3)]);
        assert_eq!(fairness.shares(&users(), 11), [(bob, 5), (eve, 5), (ann, 1)]);
    }
}
