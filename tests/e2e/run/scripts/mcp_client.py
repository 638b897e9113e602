"""Calls a tool of an MCP server that it starts in a sandbox: mcp_client.py LAUNCHER..."""

import asyncio
import os
import sys

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

SERVER = """
import os
from mcp.server.mcpserver import MCPServer

server = MCPServer("inside")

@server.tool()
def whoami(greeting: str) -> str:
    return f"{greeting} from uid {os.getuid()}"

server.run()
"""


async def main():
    mounts = [f"--mount={it}" for it in {sys.prefix, sys.base_prefix} - {"/usr", "/usr/local"}]
    arguments = [*sys.argv[2:], *mounts, "--", sys.executable, "-c", SERVER]
    server = StdioServerParameters(command=sys.argv[1], args=arguments, env=dict(os.environ))
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        answer = await session.call_tool("whoami", {"greeting": "hello"})
        print(answer.content[0].text)


asyncio.run(main())
