"""Who is served, without accounts and with them."""

import io
import re
import subprocess

import pytest
import requests
from monailabel.client import MONAILabelClient
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient

from harness import BIN, Server
from proxyseg.lib.server.guard import Guard
from proxyseg.lib.workspace.accounts import Accounts
from proxyseg.lib.workspace.database import open_workspace
from support import block, cli, save, tiny_scan

PASSWORD = "correct horse"
TINY = tiny_scan()


@pytest.mark.parametrize(
    ("address", "status"),
    [
        ("127.0.0.1", 200),
        ("::1", 200),
        ("::ffff:127.0.0.1", 200),
        ("203.0.113.9", 403),
        ("10.0.0.2", 403),
        ("", 403),
    ],
)
def test_only_this_machine_is_served(address, status, tmp_path):
    """The address is forged within this process; nothing is sent anywhere."""
    accounts = Accounts(open_workspace(str(tmp_path)))
    client = TestClient(
        Guard(PlainTextResponse("ok"), accounts, 100), "http://localhost:8000", client=(address, 1)
    )
    assert client.get("/info/").status_code == status
    accounts.add("ann", PASSWORD, is_admin=False)
    assert client.get("/info/").status_code == 401
    assert (
        client.get(
            "/info/", headers={"authorization": f"Bearer {accounts.log_in('ann', PASSWORD)}"}
        ).status_code
        == 200
    )


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://localhost:{port}"}, 200),
        ({"Host": "[::1]:{port}"}, 200),
        ({"Origin": "https://evil.example"}, 403),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "evil.example:{port}", "Origin": "http://evil.example:{port}"}, 403),
        ({"Host": "localhost.evil.example"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "no-cors"}, 403),
        ({"X-Forwarded-For": "127.0.0.1"}, 403),
        ({"Forwarded": "for=127.0.0.1"}, 403),
    ],
)
def test_foreign_pages_and_proxies_are_refused(headers, status, server):
    reply = requests.get(
        f"{server.url}/info/", headers={key: value.format(port=server.port) for key, value in headers.items()}
    )
    assert reply.status_code == status and (
        status == 200 or "access-control-allow-origin" not in reply.headers
    )


def test_a_body_without_a_stated_length_is_limited_too(server):
    opening = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a.nii"\r\n\r\n'
    chunks = iter([opening, *[bytes(1 << 20)] * 17])
    reply = requests.post(
        f"{server.url}/infer/auto", chunks, headers={"content-type": "multipart/form-data; boundary=x"}
    )
    assert reply.status_code == 413


def test_our_pages_ask_nothing_of_other_hosts(server):
    for path in ("/", "/docs", "/login"):
        assert "//" not in requests.get(server.url + path).text


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    studies = tmp_path_factory.mktemp("team with spaces")
    save(studies / "a.nii.gz", TINY.voxels, TINY.grid)
    with Server(studies, own_command=True) as server:
        server.studies, server.schema = studies, requests.get(f"{server.url}/openapi.json").json()
        for account in (["ann"], ["bo"], ["guessed"], ["root", "--admin"]):
            subprocess.run(
                [BIN / "proxyseg", "accounts", "add", studies, *account],
                input=PASSWORD,
                text=True,
                check=True,
            )
        yield server


def log_in(server, name, password=PASSWORD):
    return requests.post(f"{server.url}/auth/token", {"username": name, "password": password})


def bearer(server, name):
    return {"Authorization": f"Bearer {log_in(server, name).json()['access_token']}"}


def test_every_route_needs_a_login(team):
    routes = {
        (method, re.sub(r"\{.*?\}", "x", path))
        for path, methods in team.schema["paths"].items()
        for method in methods
    }
    routes |= {
        ("get", path)
        for path in ("/", "/docs", "/openapi.json", "/ohif/", "/static/favicon.ico", "/proxy/dicom/x")
    }
    routes |= {("post", "/reload"), ("get", "/auth/../info/"), ("get", "/login/x")}
    served = {route for route in routes if requests.request(route[0], team.url + route[1]).status_code != 401}
    assert len(routes) > 30 and served == {("get", "/auth/")}


def test_slicers_login_works_and_signs_the_work(team, capsys, tmp_path):
    client = MONAILabelClient(team.url, str(tmp_path), "user-xyz")
    assert client.auth_enabled() and not client.auth_valid_token()
    client.update_auth(client.auth_token("ann", PASSWORD))
    assert client.auth_valid_token() and client.info()["name"] == "ProxySeg"
    client.save_label(
        "a", str(save(tmp_path / "label.nii.gz", block(TINY.grid.shape), TINY.grid)), params={"user": "root"}
    )
    assert " ann " in cli(capsys, "labels", "list", team.studies)[1]
    assert PASSWORD.encode() not in b"".join(
        file.read_bytes() for file in (team.studies / ".proxyseg").glob("*.db*")
    )


@pytest.mark.parametrize(
    ("wanted", "reached"), [("/info/", "/info/"), ("//evil.example", "/"), ("https://evil.example", "/")]
)
def test_a_browser_gets_a_page_and_a_cookie(wanted, reached, team):
    browser = requests.Session()
    assert 'type="password"' in browser.get(f"{team.url}/info/", headers={"Accept": "text/html"}).text
    reply = browser.post(
        f"{team.url}/login",
        {"username": "bo", "password": PASSWORD},
        params={"next": wanted},
        allow_redirects=False,
    )
    assert reply.headers["location"] == reached and "HttpOnly" in reply.headers["set-cookie"]
    cookies = browser.cookies.get_dict()
    assert browser.get(f"{team.url}/info/").ok
    assert browser.get(f"{team.url}/info/", headers={"Origin": "https://evil.example"}).status_code == 403
    browser.post(f"{team.url}/logout")
    assert requests.get(f"{team.url}/info/", cookies=cookies).status_code == 401


def test_some_things_need_an_administrator(team):
    calls = [
        ("get", "/logs/"),
        ("put", "/model/auto"),
        ("delete", "/datastore/image?id=x"),
        ("delete", "/datastore/label?id=x&tag=final"),
    ]
    for name, expected in (("ann", [403] * 4), ("root", [200, 405, 404, 404])):
        headers = bearer(team, name)
        assert [
            requests.request(method, team.url + path, headers=headers).status_code for method, path in calls
        ] == expected


def test_a_new_password_or_a_removed_account_ends_its_logins(team, capsys, monkeypatch):
    for action in ("password", "remove"):
        headers = bearer(team, "bo")
        monkeypatch.setattr("sys.stdin", io.StringIO(PASSWORD))
        assert cli(capsys, "accounts", action, team.studies, "bo")[0] == 0
        assert requests.get(f"{team.url}/info/", headers=headers).status_code == 401
    assert cli(capsys, "accounts", "list", team.studies)[1].split() == [
        "ann",
        "annotator",
        "guessed",
        "annotator",
        "root",
        "administrator",
    ]


def test_failed_logins_are_throttled(team):
    assert [log_in(team, "guessed", "wrong").status_code for _ in range(6)] == [401] * 5 + [429]
    assert log_in(team, "guessed").status_code == 429 and log_in(team, "ann").ok
