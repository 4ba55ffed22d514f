"""A depot on the official Python SDK 2.x, which asks before it ships: `depot.py DIRECTORY [SOCKET]`."""

import sys
from pathlib import Path
from typing import Annotated

import uvicorn
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel, Field

DIRECTORY = Path(sys.argv[1])
depot = MCPServer("depot", log_level="WARNING")


class Door(BaseModel):
    door: str
    floor: int = 1


def which_door(city: str) -> Elicit[Door]:
    return Elicit(f"Which door in {city}?", Door)


@depot.tool()
def ship(
    city: Annotated[str, Field(json_schema_extra={"x-mcp-header": "City"})],
    door: Annotated[Door, Resolve(which_door)],
) -> str:
    """Ships to a door, again each time."""
    with (DIRECTORY / "shipments").open("a") as file:
        print(city, door.door, door.floor, file=file)
    return "shipped"


@depot.tool()
async def ship_and_ask(city: str, ctx: Context) -> str:
    """Ships, and then asks in the way of the older revisions."""
    with (DIRECTORY / "shipments").open("a") as file:
        print(city, file=file)
    await ctx.elicit("Which door?", Door)
    return "shipped"


@depot.resource("depot://shipments")
def shipments() -> str:
    path = DIRECTORY / "shipments"
    return path.read_text() if path.exists() else "none"


@depot.tool()
async def announce(ctx: Context) -> str:
    """Says that the shipments have changed."""
    await ctx.notify_resource_updated("depot://shipments")
    return "announced"


if len(sys.argv) > 2:
    uvicorn.run(depot.streamable_http_app(), uds=sys.argv[2], log_level="warning")
else:
    depot.run()
