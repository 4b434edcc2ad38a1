//! What a run may reach beyond its settings.

use std::collections::{BTreeMap, BTreeSet};

use kiroku_schemas::events::{Blocked, Connections, Peer};
use kiroku_schemas::grants::Grant;
use kiroku_schemas::network::KnownUrls;
use kiroku_schemas::{CallId, Version};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    pub grants: BTreeSet<Grant>,
    /// Those of them that have come with a message.
    pub given: BTreeSet<Grant>,
    /// Those that no call has been made with yet.
    pub just_approved: Vec<Approved>,
    pub known_urls: KnownUrls,
    /// In the newest turn, since nobody was there.
    pub refused: BTreeSet<Grant>,
    /// In the newest turn, by a person, who is not asked twice.
    pub(crate) denied: BTreeSet<Grant>,
    /// What has been recorded of the commands that may have more.
    pub(crate) traffic: BTreeMap<(CallId, Peer, Option<Blocked>), Connections>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Approved {
    /// Of the answer.
    pub at: Version,
    pub grant: Grant,
    /// The one that it is for too.
    pub project: Option<String>,
}
