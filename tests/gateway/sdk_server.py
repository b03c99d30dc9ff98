"""A server on the official Python SDK, which speaks both eras and locks to the first that it sees."""

from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("sums")


@server.tool()
async def add(a: int, b: int, context: Context) -> int:
    await context.report_progress(1, 2)
    return a + b


server.run()
