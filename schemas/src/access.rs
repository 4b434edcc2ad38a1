//! Who may do what. [`authorize`] is the one rule, for every entrance.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::envelope::Actor;
use crate::{ApiError, ErrorCode, TeamId, Timestamp, UserId};

/// The name of the token that a server is started with.
pub const ADMIN_TOKEN: &str = "admin";

/// It is set for the commands that an agent runs, so that a `kiroku` among them knows who is asking.
pub const AGENT_VARIABLE: &str = "KIROKU_AGENT";

/// What a token may do. With a team, the role holds within that team.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Read `/metrics`, and nothing else.
    Metrics,
    /// Read runs, events and schedules.
    Read,
    /// Start runs in fresh workspaces, and read and direct them. Without a team, only its own.
    Submit,
    /// Also run workflows, set schedules, answer approvals and manage tokens.
    Admin,
}

impl Role {
    pub const ALL: [Self; 4] = [Self::Metrics, Self::Read, Self::Submit, Self::Admin];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Metrics => "metrics",
            Self::Read => "read",
            Self::Submit => "submit",
            Self::Admin => "admin",
        }
    }
}

/// Whoever is asking, whether they came with a token, a chat account or the home.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Principal {
    pub actor: Actor,
    pub role: Role,
    pub team: Option<TeamId>,
    /// One of Kiroku's own agents is acting with this principal's rights.
    pub is_agent: bool,
    /// It has come through the MCP server, and so is likely some other agent.
    pub is_mcp_client: bool,
    pub expires_at: Option<Timestamp>,
    /// Of someone at this machine: the project that they are in.
    pub project: Option<crate::files::Project>,
}

/// Whose a run, a schedule or a memory is. With no user, it belongs to the owner of the home.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    pub user: Option<UserId>,
    pub team: Option<TeamId>,
}

/// Whose things a principal sees. Every list, feed, search and sum is filtered by it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    #[default]
    Everyone,
    Team(TeamId),
    User(Option<UserId>),
}

/// From `Submit` on, each takes more than the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    ReadMetrics,
    Read,
    /// Read what concerns the whole server.
    ReadServer,
    /// Start and direct ordinary runs.
    Submit,
    /// Run workflows, set schedules, manage tokens, and act for another user.
    Manage,
    /// Consent to what an agent has asked for.
    Approve,
    /// Reach the server's machine, or change what all teams share.
    Administer,
}

#[derive(Clone, Copy, Debug)]
pub enum Resource<'a> {
    /// Nobody's in particular, or not yet made.
    Server,
    /// A run, a schedule or a token.
    Work(&'a Owner),
    Memory(&'a Owner),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denial {
    /// The principal must not learn that it exists.
    Hidden,
    /// With who may.
    Forbidden(&'static str),
}

pub fn authorize(
    principal: &Principal,
    action: Action,
    resource: Resource<'_>,
) -> Result<(), Denial> {
    use Role::{Admin, Metrics, Read, Submit};
    let is_visible = match resource {
        Resource::Server => true,
        Resource::Work(owner) => principal.scope().covers(owner),
        Resource::Memory(owner) => principal.memory_scope().covers(owner),
    };
    let (role, sees_all) = (principal.role, principal.scope() == Scope::Everyone);
    let (is_allowed, who) = match action {
        _ if !is_visible => return Err(Denial::Hidden),
        Action::ReadMetrics => {
            (role == Metrics || sees_all, "the role `metrics`, or `read` with no team,")
        }
        Action::Read => (matches!(role, Read | Submit | Admin), "the role `read`"),
        Action::ReadServer => (sees_all, "the role `read` or `admin`, with no team,"),
        Action::Submit => (matches!(role, Submit | Admin), "the role `submit`"),
        Action::Approve if principal.is_agent => (false, "a person, and no agent,"),
        Action::Manage | Action::Approve => (role == Admin, "the role `admin`"),
        Action::Administer => {
            (role == Admin && principal.team.is_none(), "the role `admin`, with no team,")
        }
    };
    if is_allowed { Ok(()) } else { Err(Denial::Forbidden(who)) }
}

/// For what is nobody's in particular. `to` names the action for the error.
pub fn require(by: &Principal, action: Action, to: &str) -> Result<(), ApiError> {
    authorize(by, action, Resource::Server).map_err(|denial| {
        let who = if let Denial::Forbidden(who) = denial { who } else { "another role" };
        let has = match &by.team {
            _ if by.is_agent && action == Action::Approve => {
                "this request comes from one of Kiroku's agents, or with a token that they are granted".to_owned()
            }
            Some(team) => format!("this token has `{}` in the team {team}", by.role.as_str()),
            None => format!("this token has `{}`", by.role.as_str()),
        };
        ApiError::new(ErrorCode::Forbidden, format!("it takes {who} to {to}, and {has}"))
    })
}

impl Actor {
    /// Whoever has the home or its token is its owner, and no user.
    pub fn user(&self) -> Option<UserId> {
        match self {
            Self::Token(name) if name != ADMIN_TOKEN => Some(UserId(self.to_string())),
            Self::Remote(user) => Some(user.clone()),
            _ => None,
        }
    }
}

impl Principal {
    pub fn new(actor: Actor, role: Role) -> Self {
        Self {
            actor,
            role,
            team: None,
            is_agent: false,
            is_mcp_client: false,
            expires_at: None,
            project: None,
        }
    }

    /// Of what it makes.
    pub fn owner(&self) -> Owner {
        Owner { user: self.actor.user(), team: self.team.clone() }
    }

    pub fn scope(&self) -> Scope {
        match (&self.team, self.role) {
            (Some(team), _) => Scope::Team(team.clone()),
            (None, Role::Read | Role::Admin) => Scope::Everyone,
            (None, Role::Metrics | Role::Submit) => Scope::User(self.actor.user()),
        }
    }

    /// Only admins reach other users' memories.
    pub fn memory_scope(&self) -> Scope {
        if self.role == Role::Admin { self.scope() } else { Scope::User(self.actor.user()) }
    }

    /// Whether a command of theirs is as good as approved.
    pub fn vouches(&self) -> bool {
        self.may(Action::Approve) && !self.is_mcp_client
    }

    pub fn may(&self, action: Action) -> bool {
        authorize(self, action, Resource::Server).is_ok()
    }
}

impl Scope {
    pub fn covers(&self, owner: &Owner) -> bool {
        match self {
            Self::Everyone => true,
            Self::Team(team) => owner.team.as_ref() == Some(team),
            Self::User(user) => owner.user == *user,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token(name: &str, role: Role, team: Option<&str>) -> Principal {
        let team = team.map(|it| TeamId(it.to_owned()));
        Principal { team, ..Principal::new(Actor::Token(name.to_owned()), role) }
    }

    #[test]
    fn a_role_holds_within_its_team_and_submit_alone_only_for_itself() {
        let red = token("ann", Role::Submit, Some("red")).owner();
        let sees = |who: Principal| authorize(&who, Action::Read, Resource::Work(&red));
        assert_eq!(sees(token("bob", Role::Read, Some("red"))), Ok(()));
        assert_eq!(sees(token("bob", Role::Read, None)), Ok(()));
        assert_eq!(sees(token("bob", Role::Admin, Some("blue"))), Err(Denial::Hidden));
        assert_eq!(sees(token("bob", Role::Submit, None)), Err(Denial::Hidden));
    }

    #[test]
    fn a_memory_is_its_users_and_their_admins() {
        let ann = token("ann", Role::Submit, Some("red"));
        let sees = |who: &Principal| authorize(who, Action::Read, Resource::Memory(&ann.owner()));
        assert_eq!(sees(&ann), Ok(()));
        assert_eq!(sees(&token("bob", Role::Admin, Some("red"))), Ok(()));
        assert_eq!(sees(&token("bob", Role::Submit, Some("red"))), Err(Denial::Hidden));
        assert_eq!(sees(&token("bob", Role::Read, None)), Err(Denial::Hidden));
    }

    #[test]
    fn an_agent_has_all_of_its_principals_rights_but_to_approve() {
        let agent = Principal { is_agent: true, ..token(ADMIN_TOKEN, Role::Admin, None) };
        assert!(agent.may(Action::Administer) && !agent.may(Action::Approve));
    }
}
