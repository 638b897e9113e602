"""Calls each tool of `portcullis mcp`: client.py SERVER..."""

import asyncio
import contextlib
import os
import sys

from mcp import Client, ClientSession, MCPError, StdioServerParameters
from mcp.client.stdio import stdio_client

SERVER = StdioServerParameters(command=sys.argv[1], args=sys.argv[2:], env=dict(os.environ))


def caller(client):
    async def call(tool, fails=False, **arguments):
        result = await client.call_tool(tool, arguments)
        assert result.is_error == fails, result
        return "\n".join(it.text for it in result.content)

    return call


async def code_and_commands(call):
    assert await call("run_code", code="x = 6; print('a'); x * 7") == "a\n\n42"
    assert "ZeroDivisionError" in await call("run_code", True, code="1 / 0")
    assert "TimeoutError" in await call("run_code", True, code="while 1: 0", timeout=0.2)
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(call("run_code", code="while 1: 0", timeout=999), 1)
    assert await call("run_code", code="x") == "6"
    assert "bytes left out" in await call("run_code", code="print('x' * 99_999)")
    assert "unknown field `cod`" in await call("run_code", True, cod="1")

    said = await call("run_command", True, command="echo a >&2; exit 3")
    assert said == "stderr:\na\n\nExit status 3.", said
    waits = "yes | head -c 9000000; touch flooded; until rm go; do sleep 0.1; done; echo went; sleep 999"
    said = await call("run_command", command=f"exec 2>&-; {waits}", background=True)
    assert said.endswith("Command 1 is running.")
    await call("run_command", command="until [ -e flooded ]; do sleep 0.1; done")
    await call("check_command", number=1)
    await call("write_file", path="go", content="")
    while "went" not in await call("check_command", number=1):
        await asyncio.sleep(0.1)
    assert await call("check_command", number=1, stop=True) == "Exit status 137."
    assert "no command 1" in await call("check_command", True, number=1)
    assert "refused attacker.example:80" in await call(
        "run_command", command="curl attacker.example"
    )


async def files(call):
    await call("write_file", path="in/long", content="é" * 9000)
    await call("write_file", path="in/raw", content="AP8=", base64=True)
    assert await call("list_files", path="in") == "long 18000\nraw 2\n"
    assert "The next offset is 16384" in await call("read_file", path="in/long")
    assert await call("read_file", path="in/long", offset=16384) == "é" * 808
    assert "neither UTF-8" in await call("read_file", True, path="in/raw")
    assert "No such file" in await call("read_file", True, path="/etc/shadow")


async def main():
    async with Client(SERVER) as client:
        tools = {it.name: it for it in (await client.list_tools()).tools}
        assert "Vous ne pouvez joindre que :\n\n- `allowed.test`" in tools["run_code"].description
        assert "et 100 processus." in tools["run_code"].description
        assert tools["run_code"].input_schema["required"] == ["code"]
        await code_and_commands(caller(client))
        await files(caller(client))
        with contextlib.suppress(MCPError):
            await client.call_tool("allow", {"host": "attacker.example"})
            raise AssertionError("a tool that is not listed was called")

    # By the handshake of earlier revisions.
    async with stdio_client(SERVER) as streams, ClientSession(*streams) as session:
        assert "allowed.test" in (await session.initialize()).instructions
        call = caller(session)
        assert "has ended" in await call("run_code", True, code="import os; os.kill(-1, 9)")
        # A new one would have a new session, with no quarantine and a whole budget.
        assert "restart this MCP server" in await call("run_code", True, code="1")
    print("served")


asyncio.run(main())
