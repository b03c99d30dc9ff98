"""The single gateway's tests, on PostgreSQL and NATS, with each request going to the next replica."""

# ruff: noqa: F401, F403
from gateway.test_merged import (
    test_an_update_comes_under_the_uri_that_was_subscribed,
    test_prompts_and_resources_are_merged_and_routed,
    test_tools_of_every_page_are_listed_in_order_and_routed,
)
from gateway.test_relay import *
