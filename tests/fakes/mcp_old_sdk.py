"""An MCP server on the last Python SDK from before the stateless revision."""

from mcp.server.fastmcp import Context, FastMCP
from pydantic import BaseModel

server = FastMCP("old")


class Consent(BaseModel):
    sure: bool


@server.tool()
def shout(text: str) -> str:
    """Say it louder."""
    return text.upper()


@server.tool()
async def erase(context: Context) -> str:
    answer = await context.elicit("Erase it all?", Consent)
    return f"sure: {answer.data.sure}" if answer.action == "accept" else answer.action


server.run()
