"""Programs as version managers and package managers install them."""

import pytest

from census.account import MANAGED_PYTHON, NODE, RELOCATED

PYPROJECT = '[project]\nname = "tool"\nversion = "1"\nrequires-python = ">=3.12"\n'
WHICH_PYTHON = "import sys; print(sys.base_prefix)"


@pytest.mark.parametrize("python", [MANAGED_PYTHON, ".pyenv/versions/3.12.0", "elsewhere"])
def test_uv_runs_a_project_whose_python_is_in_the_home(account, python):
    account.install_uv()
    prefix = account.install_python(python)
    tool = account.write("tool/pyproject.toml", PYPROJECT).parent
    script = account.write("tool/server.py", WHICH_PYTHON)
    account.shell("uv", "sync", "--offline", "--python", prefix / "bin/python", cwd=tool)
    account.add("a", "uv", "--directory", tool, "run", "server.py")
    assert account.inside("a") == str(prefix)
    if python != "elsewhere":
        account.add("b", "uv", "run", "--python", "3.12", script, env={"UV_PYTHON_DOWNLOADS": "never"})
        assert account.inside("b") == str(prefix)
    if python == MANAGED_PYTHON:
        account.add("c", "uv", "run", "--no-project", "python", "-c", WHICH_PYTHON)
        assert account.inside("c") == str(prefix)


def test_a_virtualenv_with_a_space_in_its_path(account):
    prefix = account.install_python(".pyenv/versions/3.12.0")
    account.shell(prefix / "bin/python", "-m", "venv", "--without-pip", "my env")
    # As pip writes it.
    start = f"#!/bin/sh\n'''exec' \"{account.home}/my env/bin/python\" \"$0\" \"$@\"\n' '''\n"
    account.add("a", account.write("my env/bin/tool", start + WHICH_PYTHON, 0o755))
    assert account.inside("a") == str(prefix)


def test_pip_install_user_and_a_module_beside_the_script(account):
    site = account.shell("/usr/bin/python3", "-c", "import site; print(site.USER_SITE)").strip()
    account.write(f"{site}/installed.py", "A = 1")
    account.write("tool/beside.py", "B = 2")
    script = account.write("tool/main.py", "import installed\nimport beside\nprint(installed.A + beside.B)")
    account.add("a", "/usr/bin/python3", script)
    assert account.inside("a") == "3"


@pytest.mark.parametrize("manager", ["asdf", "volta"])
def test_a_shim_is_replaced_by_what_its_manager_names(account, manager):
    """The managers are stand-ins, in the layout of the real ones."""
    real = account.write(f".{manager}/installs/tool/1/bin/tool", "#!/bin/sh\necho real", 0o755)
    account.write(f".{manager}/bin/{manager}", f'#!/bin/sh\n[ "$*" = "which tool" ] && echo {real}', 0o755)
    account.put_on_path(f".{manager}/bin")
    if manager == "asdf":
        account.write(
            ".asdf/shims/tool", '#!/bin/sh\n# asdf-plugin: tool 1\nexec asdf exec "tool" "$@"', 0o755
        )
        account.put_on_path(".asdf/shims")
    else:
        shim = account.write(".volta/bin/volta-shim", "#!/bin/sh\nexit 1", 0o755)
        shim.with_name("tool").symlink_to(shim)
    account.add("a", "tool")
    assert account.inside("a") == "real"


@pytest.mark.long
def test_mise(account, runtimes):
    account.broker.env["MISE_OFFLINE"] = "1"
    account.install_node(".local/share/mise/installs/node/22.0.0")
    account.write(".config/mise/config.toml", '[tools]\nnode = "22.0.0"')
    account.shell(runtimes / "bin/mise", "reshim")
    account.put_on_path(".local/share/mise/shims")
    account.add("a", "npx", "--version", env=RELOCATED)
    assert account.inside("a") == account.shell("npx", "--version").strip()


@pytest.mark.long
@pytest.mark.parametrize("version", ["10.18.0", "12.31.0"])
def test_pnpms_global_folder(account, version):
    account.install_node()
    account.put_on_path(f"{NODE}/bin")
    account.broker.env["PNPM_HOME"] = str(account.home / ".local/share/pnpm")
    for folder in [".local/share/pnpm", ".local/share/pnpm/bin"]:
        account.put_on_path(folder)
    account.shell("npx", "-y", f"pnpm@{version}", "add", "--global", "cowsay@1.6.0")
    account.add("a", "cowsay", "hello", env=RELOCATED)
    assert "< hello >" in account.inside("a")


@pytest.mark.long
def test_java_has_temporary_files_and_a_home(account, runtimes):
    folders = 'java.io.File.createTempFile("abc", "").getParent() + " " + System.getProperty("user.home")'
    body = f"System.out.println({folders});"
    source = f"class Main {{ public static void main(String[] a) throws Exception {{ {body} }} }}"
    account.add("a", runtimes / "bin/java", account.write("tool/Main.java", source))
    assert account.inside("a") == f"{account.state}/homes/a/tmp {account.state}/homes/a"


@pytest.mark.long
def test_deno_runs_a_project_with_a_package(account, runtimes):
    account.write("tool/deno.jsonc", '{"imports": {"is-number": "npm:is-number@7.0.0"}}')
    script = account.write("tool/main.ts", 'import isNumber from "is-number"; console.log(`${isNumber(1)}`);')
    quiet = {"DENO_NO_UPDATE_CHECK": "1", "DENO_TLS_CA_STORE": "system"}
    account.shell(runtimes / "bin/deno", "install", cwd=script.parent, env=quiet)
    account.add("a", runtimes / "bin/deno", "run", "--allow-all", script, env=quiet)
    assert account.inside("a") == "true"
