//! What types cannot say about credentials, and about the sandboxes of servers and plugins.

use kiroku_schemas::is_plain_name;
use kiroku_schemas::settings::{ProgramSandbox, Settings};

use crate::{Home, SettingsError, unknown};

type Fault = (Vec<String>, SettingsError);

fn fault(keys: [&str; 3], error: SettingsError) -> Fault {
    (keys.map(str::to_owned).into(), error)
}

/// Makes paths absolute. An error comes with the keys that lead to it.
pub(crate) fn check(settings: &mut Settings, home: &Home) -> Result<(), Fault> {
    let Settings { credentials, executors, teams, mcp, plugins, .. } = settings;
    for (name, credential) in &*credentials {
        let (key, why, hint) = if !is_plain_name(name) {
            (
                "",
                "this is not a name for a credential",
                "use up to 64 letters, digits, `-`, `_` and `.`",
            )
        } else if credential.hosts.is_empty() || credential.hosts.iter().any(|it| it.is_any_host())
        {
            (
                "hosts",
                "a credential needs the hosts that it is for, and `*` is too many",
                "write it like hosts = [\"api.github.com\"]",
            )
        } else if credential.username.as_ref().is_some_and(|it| it.contains(char::is_control)) {
            ("username", "this is not a name", "write it on one line")
        } else {
            continue;
        };
        return Err(fault(["credentials", name, key], SettingsError::new(why, hint)));
    }
    let all_known = |names: &[String]| match names.iter().find(|it| !credentials.contains_key(*it))
    {
        Some(name) => Err(unknown("credential", name, credentials.keys().map(String::as_str))),
        None => Ok(()),
    };
    for (name, team) in &*teams {
        all_known(&team.credentials).map_err(|it| fault(["teams", name, "credentials"], it))?;
    }
    for (name, executor) in &*executors {
        let at = |key, error| fault(["executors", name, key], error);
        all_known(&executor.credentials).map_err(|it| at("credentials", it))?;
        executor.check_list().map_err(|why| {
            let key = if executor.credentials.is_empty() { "network" } else { "credentials" };
            let hint = "use `network = true` or `false`, and `env`; or see `kiroku docs network` for executors that can";
            at(key, SettingsError::new(format!("the executor `{name}` cannot do this: {why}"), hint))
        })?;
        let mut own = executor.credentials.iter().filter_map(|it| credentials.get(it));
        if let Some(both) = own.find(|it| executor.env.contains(&it.env)) {
            let why = format!("{} is a credential's key, and `env` would hand it over", both.env);
            return Err(at("env", SettingsError::new(why, "remove it from `env`")));
        }
    }
    let servers = mcp.iter_mut().map(|(name, it)| ("mcp", name, &mut it.sandbox));
    for (table, name, sandbox) in
        servers.chain(plugins.iter_mut().map(|(name, it)| ("plugins", name, &mut it.sandbox)))
    {
        if let ProgramSandbox::With(grants) = sandbox {
            let mut paths = grants.read.iter_mut().chain(&mut grants.write);
            all_known(&grants.credentials)
                .and_then(|()| paths.try_for_each(|path| home.settle(path)))
                .map_err(|it| fault([table, name, "sandbox"], it))?;
        }
    }
    Ok(())
}

impl crate::Config {
    pub fn require_credential(&self, name: &str) -> Result<(), SettingsError> {
        let all = &self.settings.credentials;
        all.get(name)
            .map(drop)
            .ok_or_else(|| unknown("credential", name, all.keys().map(String::as_str)))
    }
}
