"""A stand-in for Central EGA's user directory. Each user is a file NAME.json in a folder."""

import json
import secrets
import sys
from pathlib import Path

import bcrypt
from aiohttp import ClientSession, encode_basic_auth, web

from sda.local.home import HOST, Home
from sda.output_file import write_private

LOGIN = "fega"
DEMO_USER = "demo@example.org"


def prepare(home: Home) -> dict[str, str]:
    """Give the directory one user, and return the settings."""
    if not (home.path / "users" / f"{DEMO_USER}.json").exists():
        add_user(home.path / "users", DEMO_USER, home.password("demo"))
    return {
        "SDA_DIRECTORY_URL": f"http://{HOST}:{home.port('directory')}/username/{{user}}",
        "SDA_DIRECTORY_USER": LOGIN,
        "SDA_DIRECTORY_PASSWORD": home.password("directory"),
        "SDA_DEMO_USER": DEMO_USER,
        "SDA_DEMO_PASSWORD": home.password("demo"),
    }


async def require_listening(home: Home) -> None:
    async with ClientSession() as http, http.get(f"http://{HOST}:{home.port('directory')}/"):
        pass


def add_user(folder: Path, name: str, password: str, public_keys: list[str] | None = None) -> None:
    hashed = bcrypt.hashpw(password.encode()[:72], bcrypt.gensalt(8)).decode()
    user = {"username": name, "uid": 1, "gecos": name, "passwordHash": hashed, "sshPublicKeys": public_keys or []}
    write_private(folder / f"{name}.json", json.dumps(user, indent=2))


def application(folder: Path, password: str) -> web.Application:
    async def user(request: web.Request) -> web.Response:
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if not secrets.compare_digest(given, encode_basic_auth(LOGIN, password).encode()):
            raise web.HTTPUnauthorized
        for path in folder.glob("*.json"):
            if path.stem == request.match_info["name"]:
                return web.json_response(text=path.read_text("utf-8-sig"))
        raise web.HTTPNotFound

    made = web.Application()
    made.add_routes([web.get("/username/{name}", user)])
    return made


if __name__ == "__main__":
    import os

    folder, port = sys.argv[1:]
    web.run_app(application(Path(folder), os.environ["SDA_DIRECTORY_PASSWORD"]), host=HOST, port=int(port), print=None)
