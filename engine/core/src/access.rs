//! What a run has been given, shown and refused, and what its commands have connected to.

use kiroku_schemas::events::{
    Connections, Decision, Grants, NoFacts, Peer, Prompt, Request, RunEvent, ToolOutput,
};
use kiroku_schemas::grants::{Grant, in_words};
use kiroku_schemas::network::KnownUrls;
use kiroku_schemas::{CallId, Version};

use crate::state::{Approved, Run};

/// Those whose results are pages, and have no words of the model's but its arguments.
const WEB_TOOLS: [&str; 2] = ["web_extract", "web_search"];

/// `totals` are since each command began. Only what is new is recorded.
pub(crate) fn connections(run: &Run, totals: Vec<(Connections, Peer)>) -> Vec<RunEvent> {
    let news = |(total, peer): (Connections, Peer)| {
        let known = run.access.traffic.get(&(total.call, peer.clone(), total.reason));
        let known = known.copied().unwrap_or_default();
        let facts = Connections {
            count: total.count.saturating_sub(known.count),
            bytes_sent: total.bytes_sent.saturating_sub(known.bytes_sent),
            bytes_received: total.bytes_received.saturating_sub(known.bytes_received),
            ..total
        };
        let content = Some(peer);
        ((facts.count, facts.bytes_sent, facts.bytes_received) != (0, 0, 0)).then(|| {
            match facts.reason {
                None => RunEvent::ConnectionAllowed { facts, content },
                Some(_) => RunEvent::ConnectionRefused { facts, content },
            }
        })
    };
    totals.into_iter().filter_map(news).collect()
}

pub(crate) fn connected(run: &mut Run, facts: Connections, peer: Peer) {
    run.has_read_untrusted |= facts.untrusted;
    let total = run.access.traffic.entry((facts.call, peer, facts.reason)).or_default();
    total.count = total.count.saturating_add(facts.count);
    total.bytes_sent = total.bytes_sent.saturating_add(facts.bytes_sent);
    total.bytes_received = total.bytes_received.saturating_add(facts.bytes_received);
}

pub(crate) fn refusal(run: &Run, mut grants: Vec<Grant>) -> Option<RunEvent> {
    grants.retain(|it| !run.access.refused.contains(it));
    (!grants.is_empty())
        .then_some(RunEvent::AccessRefused { facts: NoFacts {}, content: Some(Grants { grants }) })
}

/// For the model.
pub(crate) fn nobody_to_ask(grants: &[Grant]) -> String {
    let way_on = match grants.first() {
        Some(Grant::Fetch(_)) => {
            "Fetch only URLs that you were given, or that a search or a page has shown word for word. The user can allow more in `web.allow_hosts`"
        }
        _ => "Go on without it if you can. The user can grant it in the executor's settings",
    };
    format!(
        "Not run: it needs {}, and nobody is there to approve that. {way_on}.",
        in_words(grants)
    )
}

pub(crate) fn message_queued(run: &mut Run, prompt: &Prompt) {
    // The first words of a subagent or a card are a model's, and a schedule's may quote one.
    let origin = &run.origin;
    let is_a_models = run.is_subagent()
        || origin.added_by.is_some()
        || (origin.schedule.is_some() && origin.lineage.is_none());
    if !is_a_models || run.turns > 0 {
        KnownUrls::find(&prompt.text).for_each(|url| run.access.known_urls.learn(url));
    }
    for grant in &prompt.grants {
        match grant {
            Grant::Url(url) => run.access.known_urls.learn(url),
            _ => {
                _ = (
                    run.access.given.insert(grant.clone()),
                    run.access.grants.insert(grant.clone()),
                )
            }
        }
    }
}

pub(crate) fn answered(
    run: &mut Run,
    at: Version,
    request: Request,
    decision: Decision,
    text: &str,
) {
    KnownUrls::find(text).for_each(|url| run.access.known_urls.learn(url));
    let project = request.project.filter(|_| decision == Decision::Always);
    for grant in request.grants {
        if decision == Decision::Deny {
            run.access.denied.insert(grant);
        } else {
            run.access.grants.insert(grant.clone());
            run.access.just_approved.push(Approved { at, grant, project: project.clone() });
        }
    }
}

/// To be told before the call is closed.
pub(crate) fn call_finished(run: &mut Run, call: CallId, output: &ToolOutput) {
    let made = run.call(call).filter(|it| WEB_TOOLS.contains(&it.name.as_str()));
    if let Some(made) = made.filter(|_| run.dispatched_at(call).is_some()) {
        // A search engine may repeat what it was asked.
        let own = made.arguments.replace("\\/", "/").to_lowercase();
        let shown = KnownUrls::find(output.whole.as_ref().unwrap_or(&output.text));
        shown
            .filter(|url| !own.contains(&url.to_lowercase()))
            .for_each(|url| run.access.known_urls.learn(url));
    }
    let background = &output.shell.as_ref().unwrap_or(&run.shell).background;
    run.access.traffic.retain(|(call, ..), _| background.iter().any(|job| job.call == *call));
}

impl Run {
    /// The URLs in a model's words that this run knows, for a run that is to be told those words.
    pub fn known_urls_in(&self, text: &str) -> Vec<Grant> {
        let is_known = |it: &&str| {
            kiroku_schemas::network::parse_url(it).is_ok_and(|url| self.access.known_urls.has(&url))
        };
        KnownUrls::find(text).filter(is_known).map(|it| Grant::Url(it.to_owned())).collect()
    }

    /// A line for whoever gets the result.
    pub fn about_refusals(&self) -> Option<String> {
        kiroku_schemas::grants::about_refusals(&self.access.refused)
    }
}
