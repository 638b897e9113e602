"""The analysis of analysis.py, by a real MCP client: analysis_mcp.py SERVER..."""

import asyncio
import os
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters


async def main():
    server = StdioServerParameters(command=sys.argv[1], args=sys.argv[2:], env=dict(os.environ))
    async with Client(server) as client:

        async def call(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            assert not result.is_error, result
            return result.content

        tools = {it.name: it for it in (await client.list_tools()).tools}
        assert "`index.test`" in tools["run_code"].description
        await call("pip_install", packages=["pandas", "matplotlib"])
        sales = Path(__file__).with_name("sales.csv").read_text()
        await call("write_file", path="sales.csv", content=sales)
        await call("run_code", code="import pandas as pd\nsales = pd.read_csv('sales.csv')")
        [totals] = await call("run_code", code="sales.groupby('region').amount.sum()")
        assert "north    42" in totals.text, totals
        [picture] = await call("run_code", code="sales.plot().figure.savefig('plot.png')")
        [saved] = await call("read_file", path="plot.png")
        assert picture.mime_type == saved.mime_type == "image/png"

        code = "pd.read_csv('https://docs.test/more.csv')"
        refused = await client.call_tool("run_code", {"code": code})
        assert refused.is_error and "The gate refused docs.test:443" in refused.content[-1].text
    print("analysed")


asyncio.run(main())
