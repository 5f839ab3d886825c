"""The server's two pages of its own."""

from html import escape

STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 30rem; margin: 12vh auto; padding: 0 1rem }
label, input, button { display: block; width: 100%; box-sizing: border-box; font: inherit }
input, button { padding: .5rem; margin: .2rem 0 1rem }
[role=alert] { color: #c62828 }
"""


def _page(body: str) -> str:
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    head += f"<title>ProxySeg</title><style>{STYLE}</style>"
    return f'<!doctype html><html lang="en">{head}<h1>ProxySeg</h1>{body}</html>'


def login_page(problem: str = "") -> str:
    return _page(
        f"""<p role="alert">{escape(problem)}</p>
        <form method="post">
          <label>Name <input name="username" autocomplete="username" required autofocus></label>
          <label>Password
            <input name="password" type="password" autocomplete="current-password" required></label>
          <button>Log in</button>
        </form>"""
    )


def home_page(info: dict, account: str | None) -> str:
    counts = info["datastore"]
    leave = (
        f'<form method="post" action="logout"><button>Log out {escape(account)}</button></form>'
        if account
        else ""
    )
    return _page(
        f"""<p>{escape(info["description"])}</p>
        <p>{counts["total"]} scans, {counts["completed"]} labelled, {counts["problems"]} unreadable
        (<a href="datastore/?output=all">list</a>).</p>
        <p><a href="./">The viewer</a> opens as soon as there is a scan for you. 3D Slicer's MONAI Label
        module takes the same address as its server. Programs can start from
        <a href="openapi.json">the OpenAPI schema</a>.</p>{leave}"""
    )
