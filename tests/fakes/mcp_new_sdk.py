"""An MCP server on the Python SDK, which speaks the stateless revision.

Usage: mcp_new_sdk.py [FOLDER]. With a folder it serves HTTP behind OAuth, and prints its URL. Each
token that it issues goes into FOLDER/issued, and holds until it is in FOLDER/expired. If there is a
FOLDER/secret, clients cannot register, and the one called "known" has that secret.
"""

import os
import secrets
import signal
import socket
import sys
import time
from pathlib import Path
from typing import Annotated, Any, Literal

import uvicorn
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, AuthorizationParams, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import Context, Elicit, Image, MCPServer, Resolve
from mcp.shared.auth import OAuthClientInformationFull as Client
from mcp.shared.auth import OAuthToken
from pydantic import BaseModel, Field


class KnownClient(Client):
    def validate_redirect_uri(self, redirect_uri: Any) -> Any:
        """Any port of the loopback address will do, as RFC 8252 has it."""
        assert redirect_uri.host == "127.0.0.1", redirect_uri
        return redirect_uri


class Authority:
    """Lets everybody in. The SDK checks PKCE, the redirect address and the client."""

    def __init__(self, folder: Path, resource: str) -> None:
        self.folder, self.resource = folder, resource
        self.clients: dict[str, Client] = {}
        if (secret := folder / "secret").exists():
            self.clients["known"] = KnownClient(
                client_id="known",
                client_secret=secret.read_text(),
                token_endpoint_auth_method="client_secret_basic",
                redirect_uris=["http://127.0.0.1/callback"],
            )
        self.codes: dict[str, AuthorizationCode] = {}
        self.access: dict[str, AccessToken] = {}
        self.refresh: dict[str, RefreshToken] = {}

    async def get_client(self, client_id: str) -> Client | None:
        return self.clients.get(client_id)

    async def register_client(self, client: Client) -> None:
        self.clients[str(client.client_id)] = client

    async def authorize(self, client: Client, params: AuthorizationParams) -> str:
        assert params.resource == self.resource, params.resource
        code = secrets.token_hex(16)
        given = params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = AuthorizationCode(code=code, scopes=[], expires_at=time.time() + 60, client_id=client.client_id, **given)
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, _: Client, code: str) -> AuthorizationCode | None:
        return self.codes.pop(code, None)

    async def load_refresh_token(self, _: Client, token: str) -> RefreshToken | None:
        return self.refresh.pop(token, None)

    async def load_access_token(self, token: str) -> AccessToken | None:
        expired = self.folder / "expired"
        return None if expired.exists() and token in expired.read_text() else self.access.get(token)

    async def issue(self, client: Client, *_: Any) -> OAuthToken:
        access, refresh = secrets.token_hex(16), secrets.token_hex(16)
        self.access[access] = AccessToken(token=access, client_id=client.client_id, scopes=[], resource=self.resource)
        self.refresh[refresh] = RefreshToken(token=refresh, client_id=client.client_id, scopes=[])
        with (self.folder / "issued").open("a") as issued:
            print(access, refresh, file=issued)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)

    exchange_authorization_code = exchange_refresh_token = issue


class Sum(BaseModel):
    total: int


class Booking(BaseModel):
    guests: int = Field(ge=1, le=8)
    room: Literal["bar", "garden"] = "bar"


def ask_for_booking() -> Elicit[Booking]:
    return Elicit("For how many?", Booking)


def furnish(server: MCPServer) -> MCPServer:
    @server.tool()
    def add(a: int, b: int) -> Sum:
        """Add two numbers."""
        return Sum(total=a + b)

    @server.tool()
    def picture() -> Image:
        return Image(data=b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + b"\0\0\0\1" * 2, format="png")

    @server.tool()
    def book(booking: Annotated[Booking, Resolve(ask_for_booking)]) -> str:
        return f"a table for {booking.guests} in the {booking.room}"

    @server.tool()
    async def grow(context: Context) -> str:
        server.add_tool(lambda: "a new leaf", name="leaf")
        await context.notify_tools_changed()
        return "grown"

    @server.tool()
    def whoami() -> str:
        token = get_access_token()
        return f"the bearer of {token and token.token}"

    @server.tool()
    def die() -> str:
        os.kill(os.getpid(), signal.SIGKILL)
        return "unheard"

    @server.resource("menu://today")
    def menu() -> str:
        return "soup and bread"

    @server.prompt()
    def greet(name: str) -> str:
        return f"Greet {name} warmly."

    return server


if len(sys.argv) < 2:
    furnish(MCPServer("new")).run()
else:
    listener = socket.create_server(("127.0.0.1", 0))
    origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
    url = f"{origin}/mcp"
    registration = ClientRegistrationOptions(enabled=not Path(sys.argv[1], "secret").exists())
    auth = AuthSettings(issuer_url=origin, resource_server_url=url, client_registration_options=registration)
    app = furnish(MCPServer("new", auth_server_provider=Authority(Path(sys.argv[1]), url), auth=auth)).streamable_http_app()
    print(url, flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
