//! A server's circuit breaker. Only failures of the transport come here.

use std::time::Duration;

use kiroku_schemas::Timestamp;
use kiroku_schemas::events::BreakerState;

#[derive(Clone, Debug, Default)]
pub(super) struct Breaker {
    pub(super) state: BreakerState,
    /// Unless it is closed: until when no call gets through. A probe that is never heard of again
    /// is followed by another then.
    pub(super) until: Option<Timestamp>,
    failures: u32,
}

impl Breaker {
    /// Lets a call through, or says how much longer none will be.
    pub(super) fn admit(&mut self, now: Timestamp, pause: Duration) -> Result<(), Duration> {
        match self.until {
            Some(until) if now < until => return Err(until.since(now)),
            Some(_) => (self.state, self.until) = (BreakerState::HalfOpen, Some(now.plus(pause))),
            None => {}
        }
        Ok(())
    }

    pub(super) fn succeed(&mut self) {
        *self = Self::default();
    }

    pub(super) fn fail(&mut self, now: Timestamp, limit: u32, pause: Duration) {
        self.failures = self.failures.saturating_add(1);
        if self.failures >= limit && self.state != BreakerState::Open {
            (self.state, self.until) = (BreakerState::Open, Some(now.plus(pause)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_opens_on_failures_in_a_row_and_lets_one_probe_through() {
        let (mut breaker, pause) = (Breaker::default(), Duration::from_secs(60));
        let at = |seconds: u64| Timestamp(0).plus(Duration::from_secs(seconds));
        (0..2).for_each(|_| breaker.fail(at(0), 3, pause));
        breaker.succeed();
        (0..2).for_each(|_| breaker.fail(at(0), 3, pause));
        assert_eq!(breaker.admit(at(0), pause), Ok(()));
        breaker.fail(at(0), 3, pause);
        assert_eq!(breaker.admit(at(20), pause), Err(Duration::from_secs(40)));

        assert_eq!((breaker.admit(at(60), pause), breaker.state), (Ok(()), BreakerState::HalfOpen));
        assert!(breaker.admit(at(61), pause).is_err());
        breaker.fail(at(62), 3, pause);
        assert!(breaker.admit(at(121), pause).is_err() && breaker.admit(at(122), pause).is_ok());
        breaker.succeed();
        assert_eq!((breaker.admit(at(122), pause), breaker.state), (Ok(()), BreakerState::Closed));
    }
}
