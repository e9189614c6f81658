"""A dev server with a page, a script and a WebSocket. It prints each request that reaches it."""
import base64
import hashlib
import http.server

PAGE = b'<!doctype html><title>dev</title><body>Hello from the session.<script src="/app.js"></script>'
SCRIPT = b"""
const socket = new WebSocket(`ws://${location.host}/socket`);
socket.onopen = () => socket.send("ping");
socket.onmessage = ({ data }) => {
  document.body.append(` ${data}`);
  if (data === "re: ping") socket.send("again");
};
"""
WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
TEXT_FRAME = 0x81


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        print(self.path, self.headers, flush=True)
        if self.headers["Upgrade"]:
            return self.echo()
        body, kind = (SCRIPT, "text/javascript") if self.path.endswith(".js") else (PAGE, "text/html")
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def echo(self) -> None:
        """Answers short text frames."""
        digest = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode()).digest()
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(digest).decode())
        self.end_headers()
        self.close_connection = True
        while (head := self.rfile.read(6)) and head[0] == TEXT_FRAME:
            text = bytes(byte ^ head[2 + i % 4] for i, byte in enumerate(self.rfile.read(head[1] & 0x7F)))
            self.wfile.write(bytes([TEXT_FRAME, len(text) + 4]) + b"re: " + text)


http.server.ThreadingHTTPServer(("127.0.0.1", 3000), Handler).serve_forever()
