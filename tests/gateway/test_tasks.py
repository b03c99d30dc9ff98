"""Tasks: each is reached only with the credential that made it."""

import json
from pathlib import Path

import pytest

import harness
from accounts.people import audit
from gateway.test_conformance import Suite
from harness import wait_for
from harness.client import META, Legacy, Modern, value

TASKS = {"extensions": {META + "tasks": {}}, "elicitation": {}}
each_endpoint = pytest.mark.parametrize("server, prefix", [("jobs", ""), (None, "jobs_")])


@pytest.fixture(scope="module")
def jobs(world):
    world.python("jobs", Path(harness.__file__).with_name("task_server.py"))
    return world.ready("jobs")


def start(client, prefix=""):
    return client.call(prefix + "slow_compute", seconds=600)["result"]["taskId"]


def watch(client, *ids):
    stream = client.start("subscriptions/listen", {"notifications": {"taskIds": ids}})
    return stream, stream.next()["params"]["notifications"].get("taskIds", [])


def test_the_conformance_scenarios_for_tasks_pass(jobs, node_dir, tmp_path):
    suite = Suite(jobs, node_dir, tmp_path)
    scenarios = [word for word in suite.run("list").split() if word.startswith("tasks-")]
    assert len(scenarios) == 10
    for scenario in scenarios:
        suite.test("jobs", "--scenario", scenario)
    assert suite.faults(scenarios) == {}


@each_endpoint
def test_a_task_is_polled_watched_and_cancelled_by_its_maker_alone(jobs, server, prefix):
    owner = jobs.client(Modern, server, capabilities=TASKS)
    other = Modern(owner.url, jobs.gateway.admin("token", "create", "--user", "alice"), TASKS)
    task, others_task = start(owner, prefix), start(other, prefix)
    spliced = f"{task.split('.')[0]}.{others_task.split('.')[1]}"
    for id in [task, spliced, "0", "1"]:
        for method in ["tasks/get", "tasks/update", "tasks/cancel"]:
            assert other.request(method, taskId=id, inputResponses={})["error"]["code"] == -32602
    assert watch(other, task, "0", others_task)[1] == [others_task]
    meta = {META + "relatedTaskIds": [task, "0", others_task]}
    assert len(value(other.request("tools/call", name=prefix + "inspect", _meta=meta))["related"]) == 1

    polled = owner.request("tasks/get", taskId=task)["result"]
    assert (polled["taskId"], polled["status"]) == (task, "working")
    stream, accepted = watch(owner, task)
    assert accepted == [task] and "result" in owner.request("tasks/cancel", taskId=task)
    changed = stream.until("notifications/tasks")["params"]
    assert (changed["taskId"], changed["status"]) == (task, "cancelled")


@each_endpoint
def test_a_tool_that_runs_only_as_a_task_is_hidden_from_a_client_without_tasks(jobs, server, prefix):
    assert prefix + "failing_job" in jobs.client(Modern, server, capabilities=TASKS).names()
    assert prefix + "failing_job" not in jobs.client(Modern, server).names()


def test_how_a_task_ended_is_audited(jobs):
    token = jobs.gateway.admin("token", "create", "--user", "alice", "--label", "poller")
    client = Modern(jobs.endpoint(), token, TASKS)
    task = client.call("jobs_protocol_error_job")["result"]["taskId"]
    wait_for(lambda: client.request("tasks/get", taskId=task)["result"]["status"] == "failed")
    wait_for(
        lambda: "error" in [entry["outcome"] for entry in audit(jobs.gateway, "poller") if "outcome" in entry]
    )


def test_a_token_that_is_limited_to_a_tool_reaches_that_tools_tasks(jobs):
    token = jobs.gateway.admin("token", "create", "--user", "alice", "--tool", "jobs/slow_compute")
    client = Modern(jobs.endpoint(), token, TASKS)
    assert client.request("tasks/get", taskId=start(client, "jobs_"))["result"]["status"] == "working"


def test_an_id_from_before_a_restart_does_not_reach_the_task_that_has_it_now(jobs):
    client = jobs.client(Modern, "jobs", capabilities=TASKS)

    def first_task_of_a_new_process():
        assert "error" in client.call("crash")
        wait_for(lambda: "result" in client.call("greet"), 60)
        return start(client)

    old, new = first_task_of_a_new_process(), first_task_of_a_new_process()
    for method in ["tasks/get", "tasks/cancel"]:
        assert client.request(method, taskId=old)["error"]["code"] == -32602
    assert client.request("tasks/get", taskId=new)["result"]["status"] == "working"


@each_endpoint
def test_a_legacy_client_calls_a_tool_that_runs_only_as_a_task(jobs, server, prefix):
    client = jobs.client(Legacy, server, capabilities={"elicitation": {}})
    tools = {tool["name"]: tool for tool in client.request("tools/list")["result"]["tools"]}
    assert "execution" not in tools[prefix + "confirm_delete"]
    _, response = client.call_answering(prefix + "confirm_delete", {"action": "accept"})
    assert json.loads(response["result"]["content"][0]["text"]) == {"confirm": {"action": "accept"}}
    assert client.call(prefix + "protocol_error_job")["error"]["message"] == "broken"

    stream = client.start_call(prefix + "confirm_delete", id="given up")
    stream.until("elicitation/create")
    client.cancel(stream, "given up")
    wait_for(lambda: value(client.call(prefix + "inspect"))["statuses"][-1] == "cancelled")
