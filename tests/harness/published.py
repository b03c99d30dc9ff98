"""The packages that npx and uvx fetch while a test runs, because that fetching is under test."""

EVERYTHING = "@modelcontextprotocol/server-everything@2026.8.31"
FILESYSTEM = "@modelcontextprotocol/server-filesystem@2026.8.31"
MEMORY = "@modelcontextprotocol/server-memory@2026.8.31"
OLD_MEMORY = "@modelcontextprotocol/server-memory@0.6.2"
GIT = "mcp-server-git==2026.10.19"
TIME = "mcp-server-time==2026.10.19"

# npx and uvx take no lock file. With these variables they ignore whatever was published after this time,
# which fixes the versions of the packages' dependencies.
CUTOFF = "2027-01-01T00:00:00Z"
PINNING = {"NPM_CONFIG_BEFORE": CUTOFF, "UV_EXCLUDE_NEWER": CUTOFF}
