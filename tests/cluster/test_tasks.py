"""Tasks on three replicas, with each request going to the next."""

from gateway.test_tasks import (  # noqa: F401
    jobs,
    test_a_legacy_client_calls_a_tool_that_runs_only_as_a_task,
    test_a_task_is_polled_watched_and_cancelled_by_its_maker_alone,
)
