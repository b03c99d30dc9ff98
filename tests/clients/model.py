"""A stand-in for the model APIs of Anthropic, OpenAI and Google. It calls one tool, and then says DONE."""

import json

from connect.peers import Server

# The puppet's tool `big` returns this many of the letter x. Nothing else in a conversation has them.
TOOL, ARGUMENTS, RESULT = "puppet_big", {"size": 321}, "x" * 321


def events(*messages):
    for message in messages:
        name = f"event: {message['type']}\n" if "type" in message else ""
        yield f"{name}data: {json.dumps(message)}\n\n"


def anthropic(body, pick):
    if name := pick(body.get("tools", [])):
        block = {"type": "tool_use", "id": "toolu_1", "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(ARGUMENTS)}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "DONE"}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"], "content": []}
    return events(
        {"type": "message_start", "message": {**message, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use" if name else "end_turn"},
            "usage": usage,
        },
        {"type": "message_stop"},
    )


def openai(body, pick):
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "DONE"}]}
    for group in body.get("tools", []):
        if name := pick(group.get("tools", [])):
            call = {"name": name, "namespace": group["name"], "arguments": json.dumps(ARGUMENTS)}
            item = {"type": "function_call", "call_id": "call_1", **call}
    return events(
        {"type": "response.created", "response": {"id": "r1"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "r1"}},
    )


def google(body, pick):
    tools = [tool for group in body.get("tools", []) for tool in group.get("functionDeclarations", [])]
    name = pick(tools)
    part = {"functionCall": {"name": name, "args": ARGUMENTS}} if name else {"text": "DONE"}
    return events({"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]})


class Model(Server):
    def __init__(self):
        super().__init__(self.answer)
        self.has_called = False

    def pick(self, tools):
        """The name of the tool to call, the first time that it is offered."""
        names = [tool["name"] for tool in tools if tool.get("name", "").endswith(TOOL)]
        if self.has_called or not names:
            return None
        self.has_called = True
        return names[0]

    def forget(self):
        self.seen.clear()
        self.has_called = False

    def answer(self, request):
        apis = {"/messages": anthropic, "/responses": openai, ":streamGenerateContent": google}
        for ending, api in apis.items():
            if request.path.endswith(ending):
                return api(request.json, self.pick)
        return 404, {}

    def was_shown(self, text):
        return any(text.encode() in request.body for request in self.seen)
