//! Between the protocol's types and Kiroku's.

use std::path::Path;

use agent_client_protocol::v1::schema::{
    ContentBlock, Diff, EmbeddedResourceResource, McpServer, PermissionOption,
    PermissionOptionKind, ToolCall, ToolCallLocation, ToolCallUpdate, ToolCallUpdateFields,
    ToolKind,
};
use kiroku_schemas::api::ApprovalObject;
use kiroku_schemas::events::Decision;
use kiroku_schemas::requests::NewMessage;
use kiroku_schemas::settings::McpSettings;
use kiroku_schemas::text::{clip, fenced, word};
use kiroku_schemas::timeline::Call;
use kiroku_schemas::{CallId, Image, RunId};
use serde_json::{Map, Value, json};

use super::{Fault, saying};

const TITLE_BYTES: usize = 200;

pub(super) const CHOICES: [(Decision, &str, PermissionOptionKind); 3] = [
    (Decision::Approve, "Allow once", PermissionOptionKind::AllowOnce),
    (Decision::Always, "Allow in this conversation", PermissionOptionKind::AllowAlways),
    (Decision::Deny, "Deny", PermissionOptionKind::RejectOnce),
];

fn unfit(why: impl Into<String>) -> Fault {
    saying(Fault::invalid_params(), why)
}

pub(super) fn message(blocks: Vec<ContentBlock>) -> Result<NewMessage, Fault> {
    let mut message = NewMessage::default();
    for block in blocks {
        match block {
            ContentBlock::Text(it) => message.prompt += &it.text,
            ContentBlock::Image(it) => {
                message.images.push(Image { media_type: it.mime_type, data: it.data })
            }
            ContentBlock::ResourceLink(it) => {
                message.prompt += &format!("[{}]({})", it.name, it.uri)
            }
            ContentBlock::Resource(ref it)
                if let EmbeddedResourceResource::TextResourceContents(file) = &it.resource =>
            {
                message.prompt += &format!("\n\n{}:\n{}\n\n", file.uri, fenced(&file.text))
            }
            ContentBlock::Resource(ref it)
                if let EmbeddedResourceResource::BlobResourceContents(file) = &it.resource =>
            {
                message.prompt += &format!(
                    "\n\n[{} was attached. It is not text, so it is not shown.]\n\n",
                    file.uri
                )
            }
            _ => return Err(unfit("a prompt takes text, images, links and text files")),
        }
    }
    Ok(message)
}

pub(super) fn server(server: McpServer, folder: &Path) -> Result<(String, McpSettings), Fault> {
    let (name, table) = match server {
        McpServer::Stdio(it) => {
            let env: Map<_, _> = it.env.into_iter().map(|it| (it.name, it.value.into())).collect();
            (
                it.name,
                json!({ "command": it.command.to_str(), "args": it.args, "env": env, "cwd": folder.to_str() }),
            )
        }
        McpServer::Http(it) => {
            let headers: Map<_, _> =
                it.headers.into_iter().map(|it| (it.name, it.value.into())).collect();
            (it.name, json!({ "url": it.url, "headers": headers }))
        }
        _ => return Err(unfit("an MCP server must speak over stdio or streamable HTTP")),
    };
    let settings = serde_json::from_value(table)
        .map_err(|why| unfit(format!("the MCP server `{name}` cannot be used: {why}")))?;
    Ok((name, settings))
}

/// It is also the id of its request for approval.
pub(super) fn call_id(run: RunId, call: CallId) -> String {
    format!("{run}.{call}")
}

fn kind_of(tool: &str) -> ToolKind {
    match tool {
        "read_file" | "read_result" | "skill_view" | "vision_analyze" => ToolKind::Read,
        "write_file" | "patch" => ToolKind::Edit,
        "search_files" | "session_search" | "tool_search" | "web_search" => ToolKind::Search,
        "terminal" | "execute_code" | "process" => ToolKind::Execute,
        "web_extract" => ToolKind::Fetch,
        "todo" => ToolKind::Think,
        _ => ToolKind::Other,
    }
}

pub(super) fn tool_call(run: RunId, call: Call, folder: &Path) -> ToolCall {
    let title = format!("{}: {}", call.tool, clip(&call.subject, TITLE_BYTES));
    let shown = ToolCall::new(call_id(run, call.call), title)
        .kind(kind_of(&call.tool))
        .raw_input(serde_json::from_str::<Value>(&call.arguments).ok());
    let Some(edit) = call.edit else { return shown };
    let path = folder.join(edit.path);
    shown
        .locations(vec![ToolCallLocation::new(&path)])
        .content(vec![Diff::new(path, edit.new).old_text(edit.old).into()])
}

/// Its title has all of what is asked, however long.
pub(super) fn permission(request: &ApprovalObject) -> (ToolCallUpdate, Vec<PermissionOption>) {
    let fields = ToolCallUpdateFields::new()
        .title(format!("{}: {}", request.tool, request.whole_text()))
        .kind(kind_of(&request.tool))
        .raw_input(serde_json::from_str::<Value>(&request.arguments).ok());
    let options = CHOICES.map(|(decision, name, kind)| match (decision, &request.always) {
        (Decision::Always, Some(scope)) => {
            PermissionOption::new(word(decision), format!("{name}: {scope}"), kind)
        }
        _ => PermissionOption::new(word(decision), name, kind),
    });
    (ToolCallUpdate::new(request.id.clone(), fields), options.into())
}
