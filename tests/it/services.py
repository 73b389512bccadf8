"""Mocks private channels at five hosted services. Arguments: the port, and the API key to accept."""

import base64
import email
import hashlib
import json
import re
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

PORT = int(sys.argv[1])
KEY = sys.argv[2]
FILES: dict[str, bytes] = {}
STAGED: dict[str, bytes] = {}
# Whether each anaconda package is public.
VISIBILITY: dict[str, bool] = {}


class Handler(BaseHTTPRequestHandler):
    def respond(self, status: int, body: object = None) -> None:
        data = body if isinstance(body, bytes) else json.dumps(body or {}).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def read_body(self) -> bytes:
        if "Content-Length" in self.headers or "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        data = b""
        while size := int(self.rfile.readline(), 16):
            data += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return data

    def parse_form_file(self, body: bytes) -> tuple[str, bytes]:
        form = email.message_from_bytes(f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode() + body)
        part = next(part for part in form.walk() if part.get_param("name", header="Content-Disposition") == "file")
        data = part.get_payload(decode=True)
        assert isinstance(data, bytes)
        return part.get_filename(""), data

    def store_file(self, path: str, data: bytes, response: object = None) -> None:
        self.respond(409 if path in FILES else 200, response)
        FILES.setdefault(path, data)

    def is_read_authorized(self) -> bool:
        authorization = self.headers["Authorization"]
        if self.path.startswith("/get/"):
            return self.headers["X-API-Key"] == KEY
        if self.path.startswith("/conda/"):
            basic = base64.b64encode(f"token:{KEY}".encode()).decode()
            return self.path.startswith(f"/conda/t/{KEY}/") or authorization == f"Basic {basic}"
        return authorization in (f"Bearer {KEY}", f"token {KEY}")

    def do_GET(self) -> None:
        path = self.path.replace(f"/t/{KEY}/", "/")
        directory, _, name = path.rpartition("/")
        listed = {
            other.rpartition("/")[2].removesuffix(".conda"): {"sha256": hashlib.sha256(data).hexdigest()}
            for other, data in FILES.items()
            if other.startswith(f"{directory}/")
        }
        if path == "/visibility":
            self.respond(200, VISIBILITY)
        elif path.startswith("/redirected/"):
            # Another origin, which must not receive the key.
            self.respond(400 if KEY in str(self.headers) else 200, FILES[path.removeprefix("/redirected")])
        elif not self.is_read_authorized():
            self.respond(401)
        elif name == "repodata.json" and listed:
            self.respond(200, {"v3": {"conda": listed}})
        elif path in FILES:
            self.send_response(302)
            self.send_header("Location", f"http://localhost:{PORT}/redirected{path}")
            self.end_headers()
        else:
            self.respond(200 if path in VISIBILITY else 404)

    def do_PATCH(self) -> None:
        VISIBILITY[self.path] = json.loads(self.read_body()).get("public", VISIBILITY[self.path])
        self.respond(200)

    def do_PUT(self) -> None:
        """Artifactory replaces a file unconditionally."""
        body = self.read_body()
        if self.headers["Authorization"] == f"Bearer {KEY}":
            FILES[self.path] = body
            self.respond(201)
        else:
            self.respond(401)

    def do_POST(self) -> None:
        body = self.read_body()
        url = urlsplit(self.path)
        has_bearer_token = self.headers["Authorization"] == f"Bearer {KEY}"
        has_token = self.headers["Authorization"] == f"token {KEY}"
        has_api_key = self.headers["X-API-Key"] == KEY
        storage_url = f"http://127.0.0.1:{PORT}/storage/"
        if url.path.startswith("/storage/"):
            STAGED[url.path.removeprefix("/storage/")] = self.parse_form_file(body)[1]
            self.respond(201)
        elif has_bearer_token and (match := re.fullmatch(r"/api/v1/upload/(\w+)", url.path)):
            name, data = self.parse_form_file(body)
            self.store_file(f"/{match[1]}/linux-64/{name}", data)
        elif has_api_key and (match := re.fullmatch(r"/api/channels/(\w+)/upload/(.+)", url.path)):
            assert parse_qs(url.query) == {"force": ["false"], "sha256": [hashlib.sha256(body).hexdigest()]}
            self.store_file(f"/get/{match[1]}/linux-64/{match[2]}", body)
        elif has_token and url.path.startswith("/package/"):
            VISIBILITY[url.path] = json.loads(body)["public"]
            self.respond(200)
        elif has_token and url.path.startswith("/release/"):
            self.respond(200)
        elif has_token and (match := re.fullmatch(r"/(stage|commit)/(\w+)/[^/]+/[^/]+/(.+)/(.+)", url.path)):
            if match[1] == "stage":
                self.respond(200, {"post_url": storage_url + match[4], "form_data": {}, "dist_id": match[4]})
            else:
                self.store_file(f"/conda/{match[2]}/{match[3]}/{match[4]}", STAGED.pop(json.loads(body)["dist_id"]))
        elif has_api_key and url.path.startswith("/v1/files/"):
            name = json.loads(body)["filename"]
            self.respond(200, {"identifier": name, "upload_url": storage_url + name, "upload_fields": {}})
        elif has_api_key and (match := re.fullmatch(r"/v1/packages/(\w+/\w+)/upload/conda/", url.path)):
            name = json.loads(body)["package_file"]
            self.store_file(f"/conda/{match[1]}/linux-64/{name}", STAGED.pop(name), {"slug": name, "slug_perm": name})
        else:
            self.respond(401)


HTTPServer(("127.0.0.1", PORT), Handler).serve_forever()
