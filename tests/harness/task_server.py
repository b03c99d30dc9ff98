"""A modern stdio server with the tools that the conformance suite's scenarios for tasks call.

Its ids are easy to guess, and begin again with each process.
"""

import json
import os
import sys
import threading
from datetime import UTC, datetime

META = "io.modelcontextprotocol/"
TASKS = META + "tasks"
REQUIRED = ["failing_job", "protocol_error_job", "confirm_delete", "multi_input", "test_tool_with_task"]
QUESTION = {
    "method": "elicitation/create",
    "params": {"message": "Go on?", "requestedSchema": {"type": "object", "properties": {}}},
}
tasks, answers, listens, lock = {}, {}, {}, threading.RLock()


class Failure(Exception):
    pass


def send(**message):
    with lock:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(words):
    return {"content": [{"type": "text", "text": words}]}


def change(task, status, **members):
    with lock:
        if task["status"] not in ("working", "input_required"):
            return
        task.pop("inputRequests", None)
        task.update(status=status, **members)
        for id, watched in listens.items():
            if task["taskId"] in watched:
                send(method="notifications/tasks", params={**task, "_meta": {META + "subscriptionId": id}})


def create(seconds, status, **members):
    now = datetime.now(UTC).isoformat()
    id = str(len(tasks))
    times = {"createdAt": now, "lastUpdatedAt": now, "ttlMs": 600_000, "pollIntervalMs": 100}
    task = tasks[id] = {"taskId": id, "status": "working", **times}
    created = {**task, "resultType": "task"}
    timer = threading.Timer(seconds, change, (task, status), members)
    timer.daemon = True
    timer.start()
    return created


def require(has_tasks):
    if not has_tasks:
        data = {"requiredCapabilities": {"extensions": {TASKS: {}}}}
        raise Failure({"code": -32021, "message": "tasks are needed", "data": data})


def call(params, has_tasks):
    name, arguments = params["name"], params.get("arguments", {})
    if name in REQUIRED:
        require(has_tasks)
    match name:
        case "greet":
            return text(f"Hello, {arguments.get('name')}!")
        case "inspect":
            statuses = [task["status"] for task in tasks.values()]
            return text(
                json.dumps({"statuses": statuses, "related": params["_meta"].get(META + "relatedTaskIds")})
            )
        case "crash":
            os._exit(1)
        case "slow_compute" if has_tasks:
            return create(arguments["seconds"], "completed", result=text("computed"))
        case "slow_compute":
            return text("computed")
        case "failing_job":
            return create(0.2, "completed", result={**text("failed"), "isError": True})
        case "protocol_error_job":
            return create(0.2, "failed", error={"code": -32603, "message": "broken"})
        case "confirm_delete":
            return create(0, "input_required", inputRequests={"confirm": QUESTION})
        case "multi_input":
            return create(0, "input_required", inputRequests={"one": QUESTION, "two": QUESTION})
        case "test_tool_with_task" if "inputResponses" in params:
            return create(0, "completed", result=text(json.dumps(params["inputResponses"])))
        case "test_tool_with_task":
            return {"resultType": "input_required", "inputRequests": {"user_name": QUESTION}}
    raise Failure({"code": -32602, "message": "no such tool"})


def about_task(method, params):
    if (task := tasks.get(params["taskId"])) is None:
        raise Failure({"code": -32602, "message": "no such task"})
    if method == "tasks/get":
        return task
    if method == "tasks/cancel":
        change(task, "cancelled")
    elif task["status"] == "input_required":
        given = answers.setdefault(task["taskId"], {})
        given.update(params["inputResponses"])
        if left := {key: asked for key, asked in task["inputRequests"].items() if key not in given}:
            change(task, "input_required", inputRequests=left)
        else:
            change(task, "completed", result=text(json.dumps(given)))
    return {}


def answer(id, method, params):
    has_tasks = TASKS in params["_meta"][META + "clientCapabilities"].get("extensions", {})
    match method:
        case "server/discover":
            return {
                "supportedVersions": ["2026-07-28"],
                "capabilities": {"tools": {}, "extensions": {TASKS: {}}},
            }
        case "tools/list":
            tools = [{"name": name, "execution": {"taskSupport": "required"}} for name in REQUIRED]
            tools += [{"name": name} for name in ["greet", "slow_compute", "inspect", "crash"]]
            return {"tools": [{**tool, "inputSchema": {"type": "object"}} for tool in tools]}
        case "tools/call":
            return call(params, has_tasks)
        case "tasks/get" | "tasks/update" | "tasks/cancel":
            require(has_tasks)
            return about_task(method, params)
        case "subscriptions/listen":
            require(has_tasks)
            listens[id] = params["notifications"]["taskIds"]
            accepted = {"notifications": {"taskIds": listens[id]}, "_meta": {META + "subscriptionId": id}}
            return send(method="notifications/subscriptions/acknowledged", params=accepted)
    raise Failure({"code": -32601, "message": "no such method"})


for line in sys.stdin:
    message = json.loads(line)
    with lock:
        try:
            if "id" not in message:
                listens.pop(message.get("params", {}).get("requestId"), None)
            elif (result := answer(message["id"], message["method"], message["params"])) is not None:
                send(id=message["id"], result={"resultType": "complete", **result})
        except Failure as failure:
            send(id=message["id"], error=failure.args[0])
