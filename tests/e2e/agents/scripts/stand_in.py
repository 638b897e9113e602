"""Stands in for the model APIs, GitHub and a package index: stand_in.py FOLDER ADDRESS.

The model runs the command that follows `run:` in the prompt, and then repeats the command's output.
Each request is added to FOLDER/requests.jsonl. A request to a model without the key `KEY` gets 401.
"""

import base64
import hashlib
import io
import json
import re
import ssl
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import github

folder, address = Path(sys.argv[1]), sys.argv[2]
WHEEL = "greeting-1.0-py3-none-any.whl"
log_lock = threading.Lock()


def wheel():
    info = "greeting-1.0.dist-info"
    files = {
        "greeting.py": "TEXT = 'hello from the index'\n",
        f"{info}/METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return packed.getvalue()


def next_step(history, result_mark):
    """The command to run, or else the text to answer with."""
    text = json.dumps(history)
    asked = list(re.finditer(r"run: (.+?) EOC", text))
    if not asked:
        return None, "The stand-in is listening."
    after = text[asked[-1].end() :]
    if result_mark not in after:
        return asked[-1][1], None
    return None, "Finished: " + " ".join(re.findall(r"RESULT=([\w-]+)", after)[:1])


def anthropic(body):
    names = [tool["name"] for tool in body.get("tools", [])]
    shell = next((name for name in names if name.lower() == "bash"), None)
    command, text = next_step(body["messages"], "tool_result")
    if command and shell:
        block = {"type": "tool_use", "id": f"toolu_{len(body['messages'])}", "name": shell}
        arguments = json.dumps({"command": command, "description": "Do the job"})
        start = {**block, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": arguments}
    else:
        # With no tools it is aider, which takes an edit.
        edit = "notes.txt\n```\n<<<<<<< SEARCH\n=======\nfrom the model\n>>>>>>> REPLACE\n```\n"
        text = text or edit
        start, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": text}
    usage = {"input_tokens": 1, "output_tokens": 1}
    stop = "tool_use" if command and shell else "end_turn"
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"]}
    if not body.get("stream"):
        content = [{"type": "text", "text": "A short answer"}]
        return {**message, "content": content, "stop_reason": "end_turn", "usage": usage}
    return [
        {"type": "message_start", "message": {**message, "content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": start},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]


def openai(body):
    command, text = next_step(body["input"], "_call_output")
    if not command:
        content = [{"type": "output_text", "text": text}]
        item = {"type": "message", "role": "assistant", "id": "msg_1", "content": content}
    else:
        arguments = json.dumps({"cmd": command, "login": False, "yield_time_ms": 30000})
        item = {"type": "function_call", "name": "exec_command", "call_id": "call_1"}
        item["arguments"] = arguments
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    return [
        {"type": "response.created", "response": {"id": "resp_1"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "resp_1", "usage": usage}},
    ]


def gemini(body, streams):
    command, text = next_step(body["contents"], "functionResponse")
    if not streams:
        part = {"text": json.dumps({"complexity_reasoning": "none", "complexity_score": 1})}
    elif command:
        part = {"functionCall": {"name": "run_shell_command", "args": {"command": command}}}
    else:
        part = {"text": text}
    return {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def serve(self):
        host, path = self.headers["Host"], self.path.split("?")[0]
        body = self.read_body()
        carriers = ("x-api-key", "x-goog-api-key", "authorization")
        key = " ".join(f"{name}: {self.headers[name]}" for name in carriers if self.headers[name])
        record = {"host": host, "method": self.command, "path": path, "key": key}
        with log_lock, open(folder / "requests.jsonl", "a") as log:
            print(json.dumps({**record, "body": body.decode(errors="replace")}), file=log)
        if host.endswith(".test"):
            return self.serve_index(path)
        if host.endswith("github.com"):
            return self.send(200, *github.serve(folder, self, body))
        # Elsewhere Codex falls back to HTTP, so that both ways are tested.
        if self.headers["Upgrade"] and host == "api.openai.com":
            return self.converse()
        if self.headers["Upgrade"]:
            return self.send(426, b"")
        if self.command == "POST" and (folder / "KEY").read_text() not in key:
            return self.send(401, b'{"error": {"message": "wrong key"}}')
        self.serve_model(path, body)

    do_GET = do_HEAD = do_POST = do_PUT = serve

    def converse(self):
        """OpenAI's Responses over a WebSocket, where a message has only what is new."""
        accept = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        digest = hashlib.sha1(accept.encode()).digest()
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(digest).decode())
        self.end_headers()
        self.close_connection = True
        history = []
        while (start := self.rfile.read(2)) and start[0] == 0x81:
            size = start[1] & 0x7F
            size = int.from_bytes(self.rfile.read({126: 2, 127: 8}[size])) if size > 125 else size
            mask = self.rfile.read(4)
            message = json.loads(
                bytes(b ^ mask[i % 4] for i, b in enumerate(self.rfile.read(size)))
            )
            history += message["input"]
            events = openai({"input": history})
            for event in events if message.get("generate", True) else events[::2]:
                text = json.dumps(event).ljust(126).encode()
                self.wfile.write(b"\x81\x7e" + len(text).to_bytes(2) + text)

    def serve_index(self, path):
        name = path.strip("/").rpartition("/")[2]
        if name.endswith(".whl") and (folder / "wheels" / name).exists():
            return self.send(200, (folder / "wheels" / name).read_bytes(), "application/zip")
        if real := list(folder.glob(f"wheels/{name.replace('-', '_')}-*.whl")):
            link = f'<a href="https://files.test/{real[0].name}">{real[0].name}</a>'
            return self.send(200, link.encode(), "text/html")
        if path.endswith(".whl"):
            return self.send(200, wheel(), "application/zip")
        link = f'<a href="https://files.test/{WHEEL}">{WHEEL}</a>'
        self.send(200, link.encode(), "text/html")

    def serve_model(self, path, body):
        streams = path.endswith(":streamGenerateContent")
        if path == "/v1/messages":
            answer = anthropic(json.loads(body))
        elif path.endswith("/responses"):
            answer = openai(json.loads(body))
        elif path.startswith("/v1internal") and "enerateContent" in path:
            answer = {"response": gemini(json.loads(body)["request"], streams)}
        elif "enerateContent" in path:
            answer = gemini(json.loads(body), streams)
        elif path.endswith("/accounts/check"):
            routing = {"workspace_backend_origin": "https://chatgpt.com"}
            account = {"id": "made-up", "account_routing_override": "NO_CONSTRAINT", **routing}
            answer = {"accounts": [account]}
        elif path.startswith("/api/claude_code/"):
            return self.send(404, b"{}")
        elif path.endswith(":loadCodeAssist"):
            answer = {"currentTier": {"id": "free-tier"}, "cloudaicompanionProject": "made-up"}
        else:
            answer = {"models": [], "data": []}
        if streams:
            self.send(200, f"data: {json.dumps(answer)}\n\n".encode(), "text/event-stream")
        elif isinstance(answer, list):
            events = "".join(f"event: {it['type']}\ndata: {json.dumps(it)}\n\n" for it in answer)
            self.send(200, events.encode(), "text/event-stream")
        else:
            self.send(200, json.dumps(answer).encode())

    def read_body(self):
        if not self.headers["Transfer-Encoding"]:
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def send(self, status, body, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(folder / "origin.pem", folder / "origin.key")
secure = ThreadingHTTPServer((address, 443), Handler)
secure.socket = tls.wrap_socket(secure.socket, server_side=True, do_handshake_on_connect=False)
plain = ThreadingHTTPServer((address, 80), Handler)
threading.Thread(target=plain.serve_forever, daemon=True).start()
print("stand-in ready", file=sys.stderr, flush=True)
secure.serve_forever()
