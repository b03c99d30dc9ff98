"""Every page, light and dark, on a desktop and a phone: axe finds nothing, and nothing overflows.

With BROKER_TEST_SCREENSHOTS set to a folder, a picture of each is saved there.
"""

from accounts.people import PASSWORD, Login, local
from dashboard.sites import App, Owner
from harness import TOOLS, wait_for
from harness.client import Legacy
from harness.sso import Provider
from harness.stack import Gateway
from harness.world import PYTHON

EVERYTHING = TOOLS / "node/node_modules/@modelcontextprotocol/server-everything/dist/index.js"


def test_axe_would_notice(site, page, axe):
    page.open(site.url)
    page.evaluate("document.querySelector('label').remove()")
    assert [fault.split(":")[0] for fault in page.axe(axe)] == ["critical label"]


def test_the_pages_of_a_newcomer(site, page, inspect):
    page.open(site.url + local(site.admin("user", "invite")))
    page.fill("Name", "robin")
    page.fill("Password", "short")
    page.press("Create account")
    inspect("invited")
    page.fill("Password", PASSWORD)
    page.press("Create account")
    inspect("first-steps")
    for path in ["clients", "account", "device", "people"]:
        page.open(f"{site.url}/{path}")
        inspect(f"newcomer-{path}")
    page.open(f"{site.url}/device?code={Login(site.url).code}")
    inspect("confirm")
    page.forgetCookies()
    page.open(site.url)
    inspect("sign-in")
    page.open(site.url + local(site.admin("user", "link", "robin")))
    inspect("recovery")


def test_the_pages_of_single_sign_on(broker, page, inspect):
    port = broker.reserve_port()
    provider = Provider(broker, f"http://localhost:{port}")
    gateway = Gateway(broker, *provider.options, port=port, public_url=f"http://localhost:{port}")
    provider.set("248289761001", groups=["admins"])
    provider.set("kim")
    provider.signed_in(gateway.url, "kim")
    gateway.admin("user", "add", "robin")
    page.open(gateway.url)
    inspect("sso-sign-in")
    page.open(gateway.admin("user", "link", "robin"))
    page.fill("New password", PASSWORD)
    page.press("Set password and sign in")
    page.open(f"{gateway.url}/account")
    inspect("sso-not-connected")
    page.fill("Your password", PASSWORD)
    page.press("Connect")
    inspect("sso-connect")
    page.press("Continue")
    page.fill("Account", "248289761001")
    page.press("Continue")
    page.see("so this account has no password")
    inspect("sso-connected")
    page.press("People")
    page.press("kim")
    page.see("Their role is set there")
    assert "at the provider too" in page.pressAndCancel("Remove")
    inspect("sso-person")
    page.open(f"{gateway.url}/login/oidc/callback")
    page.see("That sign-in has expired")
    inspect("sso-expired")


def test_the_pages_of_servers(stack, site, owner, page, inspect):
    reads = owner.grants[1::2]
    owner.device.add("weather", PYTHON, owner.script, "keyed", read=reads, remote_env=["KEY", "REGION"])
    owner.node("everything", EVERYTHING)
    site.gateway.request_server(owner.device.key, "refused", "sh", "{TOKEN}")
    owner.approve("weather", "everything", "refused")
    owner.serve("notes").ready("everything").client(Legacy).call("notes_search")
    member = Owner(stack, site).serve("files")
    site.gateway.request_server(member.device.key, "files", "npx", "-y", "another-server")
    page.see("Failed")
    page.see("In place of")
    inspect("servers")
    lines = "(box => box.getBoundingClientRect().height / 20)(document.querySelector('.endpoint code'))"
    assert page.evaluate(lines) < 1.5

    for name, sign in [("weather", "KEY is not set"), ("refused", "policy refused it"), ("notes", "6 tools")]:
        owner.open(page, name)
        page.see(sign)
        inspect(f"server-{name}")
    page.press("Edit")
    inspect("edit-server")
    page.press("Cancel")
    page.press("Try search")
    page.fill("query", "a word")
    page.fill("end", "soon")
    page.press("Call")
    inspect("try")
    owner.open(page, "everything")
    page.press("Try get-tiny-image")
    page.press("Call")
    inspect("result")
    page.reload()
    inspect("sent-already")
    for path in ["servers/new", "devices"]:
        page.open(f"{site.url}/{path}")
        inspect(path.replace("/", "-"))


def test_the_pages_of_sharing_and_the_catalog(site, owner, page, inspect):
    owner.serve("notes").open(page, "notes")
    page.press("Share")
    page.fill("Share with", colleague := site.add_user())
    page.check("Limit tools")
    page.press("Share")
    page.see("Choose at least one tool")
    inspect("share")
    page.click('[name="tool"][value="search"]')
    page.press("Share")
    page.see("broker ctl server grant notes --shareable")
    inspect("shared-with")
    page.press("Catalog")
    page.press("Add entry")
    page.fill("Name", "wiki")
    page.fill("Program", "npx")
    page.fill("Arguments", "wiki-server\n{KEY}")
    page.press("Save")
    assert "list KEY as a secret" in page.error("Secrets")
    inspect("catalog-form")
    page.fill("Secrets", "KEY")
    page.press("Save")
    page.press("Edit wiki")
    page.fill("Description", "The team's pages")
    page.press("Save")
    page.see("The team's pages")
    inspect("catalog")
    site.sign_in(page, colleague)
    page.see("only search")
    inspect("shared-with-you")


def test_the_pages_of_clients_and_people(site, owner, page, callback, inspect):
    owner.serve("mail", "notes")
    app = App(site.url, callback)
    app.ask(page)
    page.check("Limit tools of notes")
    page.click('[name="tool.notes"][value="search"]')
    page.press("Allow")
    client = Legacy(owner.endpoint(), app.token())
    for tool in ["notes_search", "mail_report", "notes_erase"]:
        client.call(tool)
    app.ask(page)
    inspect("consent")
    app.ask(page, resource=owner.endpoint("none"))
    inspect("consent-wrong")
    page.open(f"{site.url}/clients/token")
    inspect("token-form")
    page.fill("Label", "editor")
    page.press("Create token")
    inspect("token")
    page.press("Done")
    inspect("clients")
    page.press("Edit Notebook")
    inspect("edit-client")
    page.press("People")
    page.fill("Who is it for?", "the auditor")
    page.press("Invite")
    inspect("invitation")
    page.press("Done")
    inspect("people")
    page.click(f".rows a:text-is('{owner.name}')")
    page.see("OAuth clients")
    inspect("person")
    wait_for(lambda: page.open(f"{site.url}/audit?q=notebook") and "denied" in page.read("tbody"))
    inspect("audit")
