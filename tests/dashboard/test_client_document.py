"""A client whose id is the URL of its metadata, in a network namespace with no way out."""

import json
from http.server import BaseHTTPRequestHandler

from accounts.people import Chromium
from dashboard.sites import App, Callback, Owner, Site
from harness import Broker, needs_root
from harness.background_server import BackgroundServer
from harness.client import Legacy, value
from harness.tls import Authority
from sandbox.internet import NAMES, ip, namespace

# A public address, which here is one of the namespace's loopback interface.
ADDRESS = NAMES["api.example.com"]
ID = f"https://{ADDRESS}/client.json"


class Document(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.dumps(self.server.metadata).encode()
        self.send_response_only(200)
        self.send_header("content-length", len(body))
        self.end_headers()
        self.wfile.write(body)


@needs_root
def test_a_client_signs_in_by_its_document_and_calls_a_tool(stack, binaries, node_dir):
    stack.enter_context(namespace())
    ip(["link set lo up", f"address add {ADDRESS} dev lo"])
    broker, callback = stack.enter_context(Broker(binaries)), stack.enter_context(Callback())
    authority = Authority(broker.top)
    publisher = stack.enter_context(BackgroundServer((ADDRESS, 443), Document, bind_and_activate=False))
    # `server_bind` would ask a resolver for this address's name.
    publisher.socket.bind((ADDRESS, 443))
    publisher.server_activate()
    publisher.socket = authority.server(address=ADDRESS).wrap_socket(publisher.socket, server_side=True)
    publisher.metadata = {"client_id": ID, "client_name": "Published", "redirect_uris": [callback.url]}
    publisher.start()
    broker.env["BROKER_CA_FILE"] = str(authority.file)
    site, page = Site(broker, "plain"), Chromium(broker, node_dir)
    owner = Owner(stack, site).serve("notes")

    page.fresh()
    site.sign_in(page, owner.name)
    app = App(site.url, callback)
    app.id = ID
    assert app.ask(page) == 200
    page.see("Published asks to use")
    assert page.all("dd")[1] == ADDRESS
    page.press("Allow")
    tokens = app.redeem(callback.visits[-1]["code"], redirect_uri=callback.url)
    client = Legacy(owner.endpoint(), app.refresh(tokens["refresh_token"])["access_token"])
    assert value(client.call("notes_search", query="a")) == {"query": "a"}
