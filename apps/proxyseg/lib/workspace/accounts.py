"""Who may use the server."""

import hashlib
import re
import secrets
import time
from dataclasses import dataclass
from functools import cache

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from proxyseg.lib.errors import ConflictError, InputError, NotFoundError
from proxyseg.lib.workspace.database import Workspace

LOGIN_SECONDS = 12 * 3600
SHORTEST_PASSWORD = 8
_HASHER = PasswordHasher()


@dataclass(frozen=True)
class Account:
    name: str
    is_admin: bool


class Accounts:
    def __init__(self, workspace: Workspace) -> None:
        self.db = workspace

    def exist(self) -> bool:
        return self.db.one("SELECT 1 FROM accounts LIMIT 1") is not None

    def all(self) -> list[Account]:
        return [
            Account(name, bool(admin))
            for name, admin in self.db.all("SELECT name, is_admin FROM accounts ORDER BY name")
        ]

    def add(self, name: str, password: str, is_admin: bool) -> None:
        if not re.fullmatch(r"[\w.@-]{1,64}", name):
            raise InputError(f"An account's name is up to 64 letters, digits and . @ _ -, not {name!r}.")
        if not self.db.run(
            "INSERT OR IGNORE INTO accounts VALUES (?, ?, ?)", name, _hashed(password), is_admin
        ).rowcount:
            raise ConflictError(f"There is already an account {name!r}.")

    def set_password(self, name: str, password: str) -> None:
        hashed = _hashed(password)
        with self.db.transaction():
            self._change("UPDATE accounts SET password_hash = ? WHERE name = ?", hashed, name)
            self.db.run("DELETE FROM logins WHERE account = ?", name)

    def remove(self, name: str) -> None:
        self._change("DELETE FROM accounts WHERE name = ?", name)

    def _change(self, sql: str, *values: str) -> None:
        if not self.db.run(sql, *values).rowcount:
            raise NotFoundError(f"There is no account {values[-1]!r}.")

    def log_in(self, name: str, password: str) -> str | None:
        """A token, or None. An unknown name takes as long as a wrong password."""
        row = self.db.one("SELECT password_hash FROM accounts WHERE name = ?", name)
        try:
            _HASHER.verify(row[0] if row else _decoy(), password)
        except VerificationError:
            return None
        token = secrets.token_urlsafe(32)
        with self.db.transaction():
            self.db.run("DELETE FROM logins WHERE expires_at < ?", time.time())
            self.db.run(
                "INSERT INTO logins VALUES (?, ?, ?)",
                _digest(token),
                name,
                time.time() + LOGIN_SECONDS,
            )
        return token

    def log_out(self, token: str) -> None:
        self.db.run("DELETE FROM logins WHERE token_hash = ?", _digest(token))

    def holder(self, token: str) -> Account | None:
        sql = """SELECT name, is_admin FROM logins JOIN accounts ON name = account
            WHERE token_hash = ? AND expires_at > ?"""
        row = self.db.one(sql, _digest(token), time.time())
        return Account(row[0], bool(row[1])) if row else None


def _hashed(password: str) -> str:
    if len(password) < SHORTEST_PASSWORD:
        raise InputError(f"A password needs at least {SHORTEST_PASSWORD} characters.")
    return _HASHER.hash(password)


@cache
def _decoy() -> str:
    return _HASHER.hash(secrets.token_hex())


def _digest(token: str) -> str:
    """Only this is stored, so that a backup lets nobody in."""
    return hashlib.sha256(token.encode()).hexdigest()
