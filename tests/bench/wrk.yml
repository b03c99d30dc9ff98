# For selene, the Lua linter: the globals that wrk offers, the hooks that it calls, and our two counters.
base: lua51
globals:
  wrk: { any: true }
  setup: { property: full-write }
  init: { property: full-write }
  request: { property: full-write }
  response: { property: full-write }
  done: { property: full-write }
  good: { property: full-write }
  bad: { property: full-write }
